"""The working set that holds whole groups. `group_steps.py` solves on it."""

from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxlasso.backend.arrays import divide, namespace
from jaxlasso.backend.flow import choose, known, scan, updated_if
from jaxlasso.backend.indexing import room_for, take
from jaxlasso.backend.reductions import count, largest, peak, sums_by_index
from jaxlasso.backend.types import Array, PerSlot, Scalar, pytree, replace
from jaxlasso.designs.base import Columns
from jaxlasso.designs.ridge_systems import RidgeSystem
from jaxlasso.objective.optimality import RESOLUTION, Sensitivity
from jaxlasso.objective.penalties import Penalty
from jaxlasso.objective.problem import Problem
from jaxlasso.solvers.candidates import Candidates
from jaxlasso.solvers.group_steps import descend
from jaxlasso.solvers.group_systems import Goal, Systems
from jaxlasso.solvers.plan import Stage
from jaxlasso.solvers.working_set import ModelStep, Proposal, StepFromImbalance, Task, WorkingSet

# Slots beyond the support that a round may always fill. More save rounds, and slow each step.
_MIN_CANDIDATES = 64
# Steps aim at this share of `tol`.
_AIM = 0.24
# Steps on another loss's model stop at this share of the way that they have come.
_MODEL_ERROR = 0.05
# An alpha starts along the trend of the last two if it is above this share of the last.
_TREND_REACH = 0.7
# A step on old systems may fall short of the true one by this factor.
_STALENESS = 2


class _Reached(NamedTuple):
    """The answer at the last alpha of a run."""

    systems: Systems
    coef: PerSlot
    correlation: PerSlot
    alpha: Scalar
    """0 at the start of a run, which has no trend yet."""
    rate: PerSlot
    """How fast the coefficients grew on the way there, as alpha fell."""

    def ahead(self, penalty: Penalty, alpha: Array) -> tuple[Array, Array]:
        """The coefficients and correlations that this trend leads to, if `alpha` is near."""
        fall = (self.alpha - alpha) * (alpha > _TREND_REACH * self.alpha)
        if known((fall <= 0) | ~self.rate.any()):
            return self.coef, self.correlation
        coef = penalty.short_of_kinks(self.coef, self.coef + fall * self.rate)
        return coef, self.correlation - self.systems.ridge.times(coef - self.coef)


@pytree
class GroupSet(WorkingSet):
    index: PerSlot
    """Each slot's group, numbered within the set."""
    cache: Any
    systems: Any
    best_outside: Scalar
    """The alpha at which a group outside the set would enter: negative until the set is built."""

    @classmethod
    def start(cls, problem: Problem, stage: Stage, previous: Any) -> "GroupSet":
        """On NumPy it starts with no slots. On JAX it has all, and zeros for what they hold."""
        xp = namespace(problem.alpha)
        features = xp.arange(room_for(xp.zeros((), "int32"), stage.capacity), dtype="int32")
        empty = cls(features, features, None, None, -xp.ones(()))
        if not len(features):
            return empty
        shapes = jax.eval_shape(lambda problem: empty._holding(problem, features), problem)
        zeros = jax.tree.map(lambda x: xp.zeros(x.shape, x.dtype), shapes)
        # A design may fill its cache at once, and never again.
        cache = problem.design.resized_cache(None, stage.capacity)
        return replace(zeros, cache=cache, best_outside=empty.best_outside)

    @property
    def size(self) -> int:
        return len(self.features)

    def _holding(self, problem: Problem, features: Array) -> Self:
        xp, design, groups = namespace(features), problem.design, problem.penalty.groups
        assert groups is not None
        slots, index = xp.arange(len(features), dtype="int32"), take(groups.index, features)
        is_held = sums_by_index((features < design.n_features) + 0.0, index, groups.count) > 0
        index = xp.maximum(take(is_held.cumsum(dtype="int32"), index) - 1, 0)
        n_groups = room_for(count(is_held), min(groups.count, len(slots)))
        cache = design.cached(design.resized_cache(self.cache, len(slots)), features, slots)
        systems = Systems.unfactorised(RidgeSystem.of(design, cache, features), n_groups)
        return type(self)(features, index, cache, systems, xp.zeros(()))

    def rebuilt_if_needed(
        self,
        problem: Problem,
        stage: Stage,
        alpha: Array,
        stale: Array,
        candidates: Candidates | None,
    ) -> tuple[Self, Any]:
        if not stage.complete:
            return self, 0.0
        features = namespace(alpha).arange(stage.capacity, dtype="int32")
        is_needed = stale | (self.best_outside < 0)
        return updated_if(is_needed, lambda old: old._holding(problem, features), self), 0.0

    def selected(self, problem: Problem, stage: Stage, candidates: Candidates) -> Self:
        xp, penalty = namespace(candidates.score), problem.penalty
        # A run of alphas also draws in groups that do not violate yet.
        wanted = candidates.n_violators * (1 + (len(problem.alpha) > 1) / 2) + _MIN_CANDIDATES // 2
        wanted = xp.minimum(wanted, xp.maximum(candidates.n_support, _MIN_CANDIDATES))
        size = room_for(candidates.n_support + wanted + penalty.largest_group, stage.capacity)
        result = self._holding(problem, penalty.separable(largest(candidates.score, size)))
        if len(problem.alpha) > 1:
            return result
        return replace(result, best_outside=candidates.best_outside(result.features))

    def columns(self, problem: Problem, stage: Stage) -> Columns:
        return problem.design.columns(self.cache, self.features)

    def _goal(self, problem: Problem, task: Task, penalty: Any, precision: Any) -> Goal:
        allowed = ~penalty.excluded
        return Goal(
            index=self.index,
            n_groups=len(self.systems.radial.active),
            thresholds=penalty.thresholds * allowed,
            inverse_thresholds=divide(allowed, penalty.thresholds),
            ridges=penalty.curvature,
            allowed=allowed,
            start=task.coef,
            correlation=task.correlation,
            precision=precision,
            gap=precision * problem.loss.null_value,
            slack=task.slack,
        )

    def solved(self, problem: Problem, stage: Stage, task: Task) -> tuple[Self, Proposal]:
        xp, columns = namespace(task.coef), self.columns(problem, stage)
        # One alpha alone is worth a few more steps: they make the answer all but exact.
        tol = task.tol if len(problem.alpha) > 1 else xp.minimum(task.tol, task.tol**2)

        # Old systems can make a flat direction, as of a repeated group, look only nearly flat.
        is_repeat = ~task.is_first

        def solve_alpha(last: _Reached, item: tuple) -> tuple[_Reached, tuple]:
            is_wanted, is_rough, alpha, thresholds, ridges = item
            penalty = replace(task.penalty, thresholds=thresholds, ridges=ridges)
            start, correlation = last.ahead(penalty, alpha)
            goal = self._goal(problem, task, penalty, _AIM * xp.maximum(tol, RESOLUTION))
            goal = goal._replace(start=start, correlation=correlation, is_rough=is_rough)
            end = descend(goal, last.systems, is_wanted, must_refresh=is_repeat & (last.alpha == 0))
            amplification, shortfall = end.systems.conditioning(goal)
            error = _error(goal, end.error * shortfall, end.unbalanced, amplification)
            error = choose(end.is_done & ~is_rough, error, problem.loss.size(start))
            rate = divide(end.coef - last.coef, last.alpha - alpha)
            return _Reached(end.systems, end.coef, end.correlation, alpha, rate), (
                end.coef,
                error,
                amplification,
            )

        is_wanted = xp.arange(len(task.alphas), dtype="int32") < task.n_alphas
        # An answer for which groups are missing only prepares the next round. Those that tie, as
        # copies do, may seem to be missing for ever.
        is_above = (task.thresholds != task.penalty.thresholds).any(-1)
        is_rough = (is_above | (self.best_outside > task.alphas)) & ~task.is_retry
        thresholds = choose(task.is_retry, task.penalty.thresholds, task.thresholds)
        # Outside the last working set, the round's own correlations were only screened.
        correlation = problem.loss.evaluate(columns, task.coef)[1].correlation
        start = _Reached(self.systems, task.coef, correlation, xp.zeros(()), 0 * task.coef)
        items = is_wanted, is_rough, task.alphas, thresholds, task.penalty.ridges
        (systems, *_), (coef, errors, amplification) = scan(solve_alpha, start, items)
        residual, evaluation = problem.loss.evaluate(columns, coef)

        def sensitivity(imbalance: Array) -> Sensitivity:
            step = xp.maximum(errors, peak(imbalance))
            return Sensitivity(step, amplification, task.penalty.curvature + 0 * imbalance)

        return replace(self, systems=systems), Proposal(coef, residual, evaluation, sensitivity)

    def can_start_from(self, coef: Array) -> Any:
        return np.True_

    def with_new_gram(self, model: Problem, stage: Stage, alpha: Array, coef: Array) -> Self:
        ridge = RidgeSystem.of(model.design, self.cache, self.features)
        return replace(self, systems=self.systems._replace(ridge=ridge))

    def stepped(
        self, model: Problem, stage: Stage, task: Task
    ) -> tuple[Self, Array, StepFromImbalance]:
        xp, penalty = namespace(task.coef), task.penalty.row(0)
        goal = self._goal(model, task, penalty, 0.0)._replace(reduction=_MODEL_ERROR)
        end = descend(goal, self.systems)
        amplification, shortfall = end.systems.conditioning(goal)

        def step_from(imbalance: Array) -> ModelStep:
            compliance, _ = goal.compliance(end.radii)
            unbalanced, step = peak(imbalance), end.systems.newton_step(goal, compliance, imbalance)
            length = xp.maximum(_STALENESS * shortfall * peak(step), unbalanced)
            error = _error(goal, length, unbalanced, amplification)
            return ModelStep(unbalanced, error, amplification, None)

        return replace(self, systems=end.systems), end.coef, step_from


def _error(goal: Goal, step: Array, unbalanced: Array, amplification: Array) -> Array:
    """Once only rounding is left, steps along exactly flat directions say nothing of the error."""
    rounding = choose(unbalanced <= goal.slack, unbalanced * amplification, np.inf)
    return namespace(step).minimum(step, rounding)
