"""The working set for a loss that is not quadratic: proximal Newton steps (Lee et al. 2014).

Each step hands a quadratic model of the loss to one of the other working sets. The model has the
true gradient, but keeps its Hessian from step to step and from alpha to alpha, until a new one
would cost less than the steps that it saves.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from jaxlasso.backend.arrays import epsilon, namespace
from jaxlasso.backend.flow import choose, known, scan, updated_if, while_loop
from jaxlasso.backend.reductions import peak
from jaxlasso.backend.types import Array, PerSlot, Scalar, pytree, replace, row_of
from jaxlasso.designs.base import Columns
from jaxlasso.designs.curvature import Curvature
from jaxlasso.objective.curved import VANISHED, Expansion
from jaxlasso.objective.losses import Evaluation, SquaredError
from jaxlasso.objective.optimality import RESOLUTION, Sensitivity, certify, imbalance
from jaxlasso.objective.penalties import Penalty
from jaxlasso.objective.problem import Problem
from jaxlasso.objective.separation import perfect_fit
from jaxlasso.solvers.candidates import Candidates
from jaxlasso.solvers.line_search import Position, line_search
from jaxlasso.solvers.mixing import Mixing
from jaxlasso.solvers.plan import Stage, hessian_cost, newton_steps
from jaxlasso.solvers.working_set import Proposal, Task, WorkingSet

# Steps that an alpha takes even with a new Hessian. Only those beyond count against an old one.
_USUAL_STEPS = 2
# A Hessian is replaced at once if a step leaves this share of the error, or if it overstates some
# row's curvature by this factor.
_SLOW = 0.5
_DISTORTED = 30
# While features are missing from the set, an answer need only be this close, relatively.
_ROUGH = 0.03
# A fitted value that still moves by this much may be on its way to infinity.
_RUNAWAY_MOVE = 0.5
# Each new Hessian has this share of the last one's damping. After a step that was too long, it has
# at least the second number times the mean curvature.
_DAMPING_DECAY = 0.1
_LEAST_DAMPING = 1e-3
# Damping that is this share of the least curvature may hide how far off an answer is.
_HIDING = 0.1
_ROUNDING_ULPS = 32


@pytree
class NewtonSet(WorkingSet):
    inner: Any
    curvature: Curvature
    """That of the model, over `unit`, so that its Gram matrix has a diagonal of about 1."""
    unit: Scalar
    damping: Scalar
    """What the model adds to each row's curvature, for a user's loss that has flat parts."""
    alpha: Scalar
    """The largest whose ridge term the model's Hessian may hold."""
    excess_steps: Scalar
    """Those that a new Hessian would have saved so far: infinite if one is needed now."""
    is_lacking: Scalar
    """Whether a feature outside the set is known to violate."""

    @classmethod
    def around(cls, kind: Any, problem: Problem, stage: Stage, previous: Any) -> "NewtonSet":
        """The set for a new stage, whose inner solver is of that `kind`."""
        xp, loss = namespace(problem.alpha), problem.loss
        if previous is None:
            null = loss.expanded(xp.zeros(problem.design.n_rows), differentiable=False)
            zero, damping = xp.zeros(()), xp.asarray(loss.least_curvature)
            fields = *loss.model_curvature(null.curvature, damping), damping, zero, zero, zero > 0
            previous = cls(zero, None, *fields)
        return previous._holding(kind.start(problem, stage, previous.inner))

    def _holding(self, inner: Any) -> Self:
        return replace(self, inner=inner, features=inner.features)

    def _model(self, problem: Problem) -> Problem:
        return problem.with_hessian(self.curvature, self.unit)

    def rebuilt_if_needed(
        self,
        problem: Problem,
        stage: Stage,
        alpha: Array,
        stale: Array,
        candidates: Candidates | None,
    ) -> tuple[Self, Any]:
        xp, model = namespace(alpha), self._model(problem)
        inner, _ = self.inner.rebuilt_if_needed(model, stage, alpha, stale, candidates)
        return replace(self._holding(inner), alpha=xp.maximum(self.alpha, alpha)), 0.0

    def selected(self, problem: Problem, stage: Stage, candidates: Candidates) -> Self:
        result = self._holding(self.inner.selected(self._model(problem), stage, candidates))
        if len(problem.alpha) > 1:
            return result
        is_lacking = candidates.best_outside(result.features) > candidates.alpha
        return replace(result, is_lacking=is_lacking & (stage.method != "products"))

    def solved(self, problem: Problem, stage: Stage, task: Task) -> tuple[Self, Proposal]:
        xp, loss = namespace(task.coef), problem.loss
        columns = self.inner.columns(problem, stage)
        fitted = columns.apply(task.coef)
        expansion = loss.expanded(fitted, task.intercept, differentiable=False)
        position = Position(task.coef, fitted, expansion)
        perfect = perfect_fit(loss)
        unknown = Sensitivity(loss.size(task.coef)[None], xp.ones(1), 0 * task.coef[None])
        correlation, mixing = columns.correlate(expansion.residual), Mixing.empty(task.coef)
        start = _Descent(self, position, correlation, mixing, unknown, np.int32(0), np.False_)

        def solve_alpha(state: _Descent, item: tuple) -> tuple[_Descent, tuple]:
            is_wanted, alpha, thresholds, ridges, is_above = item
            penalty = replace(task.penalty, thresholds=thresholds, ridges=ridges)
            aim = _Aim(problem, stage, columns, task, alpha, penalty, is_above | self.is_lacking)

            def unfinished(state: _Descent) -> Array:
                coef, _, expansion = state.position
                goes_on = ~state.finished & (state.steps < newton_steps(stage))
                if known(~goes_on | (expansion.value >= perfect)):
                    return goes_on
                return goes_on & ((expansion.value >= perfect) | (penalty.value(coef) > 0))

            state = while_loop(
                unfinished,
                lambda state: _step(aim, state),
                state._replace(steps=np.int32(0), finished=~is_wanted),
            )
            coef, _, expansion = state.position
            sensitivity = row_of(state.sensitivity, 0)
            sensitivity = replace(sensitivity, step=sensitivity.step + is_above * loss.size(coef))
            evaluation = loss.evaluation(expansion, state.correlation, state.owner.unit)
            # With every feature in the set, no pass over X will need the residual.
            residual = None if stage.complete else expansion.residual
            return state, (coef, residual, evaluation, sensitivity)

        is_wanted = xp.arange(len(task.alphas), dtype="int32") < task.n_alphas
        is_above = (task.thresholds != task.penalty.thresholds).any(-1)
        items = is_wanted, task.alphas, task.thresholds, task.penalty.ridges, is_above
        end, (*answers, sensitivity) = scan(solve_alpha, start, items)
        return end.owner, Proposal(*answers, lambda imbalance: sensitivity)  # type: ignore[call-arg]


class _Aim(NamedTuple):
    """What stays the same while one alpha is solved."""

    problem: Problem
    stage: Stage
    columns: Columns
    task: Task
    alpha: Array
    penalty: Penalty
    is_rough: Array


class _Descent(NamedTuple):
    owner: NewtonSet
    position: Position
    correlation: PerSlot
    mixing: Mixing
    sensitivity: Sensitivity
    """Of the position, with an axis of one alpha, in the model's unit."""
    steps: Any
    finished: Any


def _with_new_hessian(aim: _Aim, state: _Descent) -> _Descent:
    owner, coef = state.owner, state.position.coef
    damping = _DAMPING_DECAY * owner.damping
    curvature, unit = aim.problem.loss.model_curvature(state.position.expansion.curvature, damping)
    owner = replace(owner, curvature=curvature, unit=unit, damping=damping, alpha=aim.alpha)
    inner = owner.inner.with_new_gram(owner._model(aim.problem), aim.stage, aim.alpha, coef)
    owner = replace(owner, inner=inner, excess_steps=np.float64(0))
    return state._replace(owner=owner, mixing=Mixing.empty(coef))


def _step(aim: _Aim, state: _Descent) -> _Descent:
    """Solve the model, move towards its answer, and judge the point that is reached."""
    problem, loss, start = aim.problem, aim.problem.loss, state.position
    xp, owner = namespace(start.coef), state.owner
    cost = hessian_cost(problem.design.n_rows, owner.inner.size)
    is_new = (owner.excess_steps >= cost) | ~owner.inner.can_start_from(start.coef)
    state = updated_if(is_new, lambda state: _with_new_hessian(aim, state), state)

    owner, size = state.owner, loss.size(start.coef)
    model_penalty = aim.penalty.over(owner.unit).times(xp.ones(1))
    inner, answer, sensitivity_of = _model_answer(aim, state, model_penalty, size)
    mixing = state.mixing.after(start.coef, answer, (state.steps > 0) & ~is_new)
    is_mixed = mixing.count > 0
    target = answer if known(~is_mixed) else mixing.mixed()
    position, length = line_search(loss, aim.columns, aim.penalty, start, target, is_mixed)
    coef, expansion = position.coef, position.expansion
    correlation = aim.columns.correlate(expansion.residual)

    # The model's Newton step understates the true one by at most the ratio of their curvatures.
    unbalanced = imbalance(aim.penalty, coef, correlation) / owner.unit
    of_model = sensitivity_of(unbalanced[None])
    distortion = _distortion(aim, owner, expansion, of_model.amplification[0])
    # The model says nothing of a point that has another support than its answer.
    is_unknown = (length < 1) & (xp.sign(coef) != xp.sign(answer)).any()
    if loss.family.is_likelihood:
        is_unknown |= owner.unit < VANISHED * loss.null_curvature
    else:
        is_hidden = owner.damping / owner.unit * of_model.amplification[0] > _HIDING
        is_unknown |= is_hidden & (peak(unbalanced) > RESOLUTION * size)
    error, largest = choose(is_unknown, size, distortion * of_model.step[0]), peak(coef)

    finished = aim.is_rough & (peak(answer - start.coef) <= _ROUGH * largest)
    is_far = error > xp.maximum(aim.task.tol, RESOLUTION) * largest + RESOLUTION * size
    if loss.family.is_likelihood and not known(is_far):
        move = owner.curvature.relative((position.fitted - start.fitted).reshape(loss.target.shape))
        error = choose((abs(move) * (loss.weights > 0)).max() > _RUNAWAY_MOVE, size, error)
    sensitivity = Sensitivity(error[None], of_model.amplification, of_model.pivots / distortion)
    if not known(is_far | finished):
        evaluation = loss.evaluation(expansion, correlation, owner.unit)
        finished |= _is_certified(aim, coef, evaluation, sensitivity)
        finished |= peak(answer - start.coef) <= _ROUNDING_ULPS * epsilon(float) * size

    is_slow = (state.steps > 0) & ~finished & (error > _SLOW * state.sensitivity.step[0])
    must_renew = is_slow | (length < 1) | (distortion > _DISTORTED)
    excess_steps = owner.excess_steps + (state.steps >= _USUAL_STEPS)
    owner = replace(owner, inner=inner, excess_steps=choose(must_renew, np.inf, excess_steps))
    if not loss.family.is_likelihood:
        more = xp.maximum(owner.damping, _LEAST_DAMPING * owner.unit) / _DAMPING_DECAY
        too_long = (length < 1) & ~is_mixed
        damping = choose(too_long, more / xp.maximum(length, _LEAST_DAMPING), owner.damping)
        owner = replace(owner, damping=damping)
    return _Descent(owner, position, correlation, mixing, sensitivity, state.steps + 1, finished)


def _model_answer(aim: _Aim, state: _Descent, penalty: Penalty, size: Array) -> tuple[Any, ...]:
    """The inner set after it has solved the model, its answer, and that answer's sensitivity."""
    owner, (coef, fitted, expansion) = state.owner, state.position
    model, loss = owner._model(aim.problem), aim.problem.loss
    # Least squares on this working response is the model, as in iteratively reweighted fitting.
    response = fitted + expansion.residual / (owner.unit * owner.curvature.rows.ravel())
    squares: Any = SquaredError(loss.null_intercept, response, loss.null_size**2 / 2, coef)
    model = replace(model, data=replace(model.data, loss=squares), alpha=aim.alpha[None])
    task = aim.task._replace(
        alphas=model.alpha,
        penalty=penalty,
        thresholds=penalty.thresholds,
        n_alphas=np.int32(1),
        coef=coef,
        correlation=state.correlation / owner.unit,
        slack=_ROUNDING_ULPS * epsilon(float) * size,
        is_first=np.False_,
    )
    return owner.inner.stepped(model, aim.stage, task)


def _distortion(aim: _Aim, owner: NewtonSet, expansion: Expansion, amplification: Array) -> Array:
    """The most by which the model's Hessian may exceed the true one, as a factor."""
    xp, model = namespace(amplification), owner.curvature
    # A curvature that is below the Hessian's least counts for too little to matter.
    ratios = model.rows * (model.weights > 0) / (expansion.curvature + owner.unit / amplification)
    ratio = ratios.max() * owner.unit
    if aim.penalty.ridges is not None:
        has_ridge = aim.problem.penalty.ridges.any() & (owner.alpha > aim.alpha)  # type: ignore[union-attr]
        ratio = xp.maximum(ratio, choose(has_ridge, owner.alpha / aim.alpha, 1.0))
    return xp.maximum(ratio, 1)


def _is_certified(
    aim: _Aim, coef: Array, evaluation: Evaluation, sensitivity: Sensitivity
) -> Array:
    """Whether the answer passes on the working set."""
    penalty, rows = aim.penalty.times(namespace(coef).ones(1)), row_of(evaluation, None)
    verdict = certify(
        aim.problem, penalty, coef[None], rows, lambda _: sensitivity, None, aim.task.tol
    )
    return verdict.certified[0]
