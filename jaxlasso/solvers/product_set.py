"""The working set that needs only products with its columns: for large supports, and for ridge.

FISTA finds the support, and a Newton step by conjugate gradients finishes on it.
"""

import functools
from typing import Any, Self

import numpy as np

from jaxlasso.backend.arrays import namespace
from jaxlasso.backend.flow import choose, cond, known, while_loop
from jaxlasso.backend.indexing import room_for
from jaxlasso.backend.reductions import count, largest, maximum, peak
from jaxlasso.backend.types import Array, Scalar, pytree, replace
from jaxlasso.designs.base import Design
from jaxlasso.designs.linear import Krylov, conjugate_gradients, curvature_on
from jaxlasso.designs.preconditioners import Diagonal, Preconditioner
from jaxlasso.objective.optimality import RESOLUTION, Sensitivity, imbalance, rounding
from jaxlasso.objective.problem import Problem
from jaxlasso.solvers.candidates import Candidates
from jaxlasso.solvers.plan import Stage
from jaxlasso.solvers.steps import Iterate, Objective, proximal_gradient_step
from jaxlasso.solvers.working_set import ModelStep, Proposal, StepFromImbalance, Task, WorkingSet

# Features beyond twice the support that a round looks at. More save rounds, and slow each step.
_MIN_CANDIDATES = 1024
# A round takes FISTA steps until the violation has shrunk by this factor, or this many are taken.
_REDUCTION = 0.05
_MAX_STEPS = 200
# While more than this share of the support changes in a round, another round is sure to follow.
# Its Newton step then shrinks the imbalance by only this factor.
_SETTLED_SHARE = 0.002
_ROUGH_REDUCTION = 0.005
# The least curvature that conjugate gradients meet may overstate the true one by this factor.
_CURVATURE_DOUBT = 10
# Curvature that they never met could hide an error behind any larger imbalance than this.
_UNBALANCED = 1e-12
# They give up on a support once this share of it has changed sign.
_CROSSING_SHARE = 0.05
# A step that changes signs is halved, down to this, until it lowers the objective.
_SHORTEST_STEP = 2**-10
# A step on another loss's model stops at this share of the error that the model is likely to have.
_MODEL_ERROR = 0.3


@pytree
class ProductSet(WorkingSet):
    flattest: Scalar
    """The least curvature that the last Newton step met."""

    @classmethod
    def start(cls, problem: Problem, stage: Stage, previous: Any) -> "ProductSet":
        xp = namespace(problem.alpha)
        return cls(xp.arange(stage.capacity, dtype="int32"), xp.ones(()))

    def selected(self, problem: Problem, stage: Stage, candidates: Candidates) -> Self:
        size = 2 * candidates.n_support + _MIN_CANDIDATES
        if not problem.loss.is_quadratic:
            # Its rounds are many and short, so a feature that is left out is not missed for long.
            likely = candidates.n_support + 2 * candidates.n_violators + _MIN_CANDIDATES // 4
            size = namespace(size).minimum(size, likely)
        size = room_for(size, stage.capacity)
        features = problem.design.fitting(largest(candidates.score, size))
        return replace(self, features=problem.penalty.separable(features))

    @property
    def size(self) -> int:
        return len(self.features)

    def columns(self, problem: Problem, stage: Stage) -> Design:
        return problem.design if stage.complete else problem.design.restricted(self.features)

    def can_start_from(self, coef: Array) -> Any:
        """Never: it keeps nothing, so every step may as well have a new Hessian."""
        return np.False_

    def solved(self, problem: Problem, stage: Stage, task: Task) -> tuple[Self, Proposal]:
        design = self.columns(problem, stage)
        solved, coef, step_from = self._after_step(problem, design, task, least_reduction=0)

        def sensitivity(imbalance: Array) -> Sensitivity:
            _, step, amplification, _ = step_from(imbalance[0])
            return Sensitivity(
                step[None], amplification[None], task.penalty.curvature + 0 * imbalance
            )

        residual, evaluation = problem.loss.evaluate(design, coef[None])
        return solved, Proposal(coef[None], residual, evaluation, sensitivity)

    def stepped(
        self, model: Problem, stage: Stage, task: Task
    ) -> tuple[Self, Array, StepFromImbalance]:
        # The model itself is off by about the square of the imbalance.
        unbalanced = peak(imbalance(task.penalty, task.coef, task.correlation)[0])
        reduction = namespace(unbalanced).minimum(unbalanced / model.loss.size(task.coef), 1)
        return self._after_step(model, self.columns(model, stage), task, _MODEL_ERROR * reduction)

    def _after_step(
        self, problem: Problem, design: Design, task: Task, least_reduction: Any
    ) -> tuple[Self, Array, StepFromImbalance]:
        xp, loss, penalty = namespace(task.coef), problem.loss, task.penalty.row(0)
        objective, start = Objective(design, loss, penalty), task.coef
        ridges = penalty.hessian_diagonal(start)
        support = design.identifiable(~penalty.excluded, penalty)
        if not penalty.smooth:
            state = _descended(objective, start)
            support = design.identifiable(penalty.movable(state.coef), penalty)
            inverse = design.preconditioner(penalty.hessian_diagonal(state.coef), support)
        elif penalty.ridges is None:
            # A few free features, for `alpha_max`, are not worth a factor of the whole design.
            state, inverse = Iterate.at_rest(objective, start), Diagonal.of(ridges, support)
        else:
            inverse = problem.preconditioner or design.preconditioner(ridges, support)
            guess = choose(task.is_first, support * inverse.ridge_guess(design, loss.target), start)
            state = Iterate.at_rest(objective, guess)
        n_changes = count(penalty.basic(start) != support)
        is_rough = (n_changes > _SETTLED_SHARE * count(support)) & (not penalty.smooth)
        reduction = xp.maximum(is_rough * _ROUGH_REDUCTION, least_reduction)
        coef, met = _newton(objective, state, support, inverse, reduction)
        # On the same support, a later round may have only rounding error left to learn from.
        is_same = ~task.is_first & (n_changes == 0)
        flattest = xp.minimum(xp.minimum(met, inverse.flattest), choose(is_same, self.flattest, 1))

        def step_from(imbalance: Array) -> ModelStep:
            unbalanced, size = peak(imbalance), loss.size(coef)
            step = _CURVATURE_DOUBT * unbalanced / flattest
            if not known(step < RESOLUTION * peak(coef)):
                doubt = 1 + _CURVATURE_DOUBT * inverse.excess / flattest
                step = xp.minimum(step, doubt * peak(inverse.apply(design, imbalance)))
            step = xp.where(unbalanced <= _UNBALANCED * size, step, xp.maximum(step, size))
            return ModelStep(unbalanced, step, 1 / flattest, None)

        return replace(self, flattest=flattest), coef, step_from


def _descended(objective: Objective, coef: Array) -> Iterate:
    """FISTA from `coef`, for long enough to improve on its support."""
    xp, penalty = namespace(coef), objective.penalty

    def violation(state: Iterate) -> Array:
        unbalanced = abs(state.correlation - penalty.gradient(state.coef))
        excess = penalty.excess_at(state.coef, state.correlation)
        return xp.where(penalty.basic(state.coef), unbalanced, excess).max()

    state = Iterate.at_rest(objective, coef)
    enough = xp.maximum(_REDUCTION * violation(state), rounding(objective.loss, coef))
    return while_loop(
        lambda run: (run[1] < _MAX_STEPS) & (violation(run[0]) > enough),
        lambda run: (proximal_gradient_step(objective, run[0]), run[1] + 1),
        (state, np.int32(0)),
    )[0]


def _newton(
    objective: Objective, state: Iterate, support: Array, inverse: Preconditioner, reduction: Any
) -> tuple[Array, Array]:
    """A Newton step on `support` that stops at kinks, and the least curvature met.

    It shrinks the imbalance by the factor `reduction`, or to rounding error.
    """
    design, loss, penalty, coef = objective.design, objective.loss, objective.penalty, state.coef
    xp, rhs = namespace(coef), support * (state.correlation - penalty.gradient(coef))
    enough = xp.maximum(rounding(loss, coef) / 2, reduction * peak(rhs))
    max_crossings = _CROSSING_SHARE * count(support)

    def crossed(move: Array) -> Array:
        return penalty.overshoot(coef, move) > 1

    def unfinished(run: Krylov) -> Array:
        unsolved = peak(run.residual) > enough
        return (
            unsolved
            if penalty.smooth
            else unsolved & (count(crossed(run.solution)) <= max_crossings)
        )

    curvature = curvature_on(design, support, functools.partial(penalty.hessian_times, coef))
    run = conjugate_gradients(
        curvature, rhs, unfinished, lambda r: support * inverse.apply(design, r)
    )
    if penalty.smooth:
        return coef + run.solution, run.flattest

    def moved(length: Array) -> Array:
        return penalty.stopped_at_kinks(coef, length * run.solution)

    def objective_at(coef: Array, residual: Array) -> Array:
        return loss.value(coef, residual, design) + penalty.value(coef)

    def shortened() -> Array:
        before = objective_at(coef, state.residual)

        def worse(length: Array) -> Array:
            after = objective_at(moved(length), loss.residual(design.apply(moved(length))))
            return (length >= _SHORTEST_STEP) & ~(after <= before)

        length = while_loop(worse, lambda length: length / 2, 1 + 0 * before)
        # Failing that, stop just past the first kink, which always descends.
        first = 1 / maximum(penalty.overshoot(coef, run.solution))
        return moved(
            choose(length >= xp.maximum(first, _SHORTEST_STEP), length, first * (1 + 1e-12))
        )

    # The curvature of a support that turned out wrong says nothing about the right one.
    signs_fail = crossed(run.solution).any()
    return cond(signs_fail, shortened, lambda: coef + run.solution), choose(
        signs_fail, 1, run.flattest
    )
