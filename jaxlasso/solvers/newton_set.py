"""The working set for a loss that is not quadratic: proximal Newton (Lee, Sun and Saunders 2014).

It holds one of the other working sets, and the Hessian of the quadratic model that this is given.
`newton_steps.py` solves each alpha.
"""

from typing import Any, Self

import numpy as np

from jaxlasso.backend.arrays import divide, namespace
from jaxlasso.backend.flow import scan
from jaxlasso.backend.types import Array, Scalar, pytree, replace
from jaxlasso.objective.optimality import Sensitivity
from jaxlasso.objective.problem import Problem
from jaxlasso.solvers.candidates import Candidates
from jaxlasso.solvers.newton_state import Aim, Descent, QuadraticModel, Trend
from jaxlasso.solvers.newton_steps import descend
from jaxlasso.solvers.plan import Stage
from jaxlasso.solvers.working_set import Proposal, Task, WorkingSet


@pytree
class NewtonSet(WorkingSet):
    model: QuadraticModel
    best_outside: Scalar
    """For a single alpha, that at which a feature outside the set would enter. Otherwise 0."""
    trend: Trend = ()

    @classmethod
    def around(cls, kind: Any, problem: Problem, stage: Stage, previous: Any) -> "NewtonSet":
        """The set for a new stage, whose inner solver is of that `kind`."""
        model = QuadraticModel.of_no_features(problem) if previous is None else previous.model
        inner = kind.start(model.as_problem(problem), stage, model.inner)
        return cls(inner.features, replace(model, inner=inner), 0 * model.unit)

    def _holding(self, inner: Any, **changes: Any) -> Self:
        model = replace(self.model, inner=inner, **changes)
        return replace(self, features=inner.features, model=model)

    def rebuilt_if_needed(
        self,
        problem: Problem,
        stage: Stage,
        alpha: Array,
        stale: Array,
        candidates: Candidates | None,
    ) -> tuple[Self, Any]:
        model = self.model
        inner, _ = model.inner.rebuilt_if_needed(
            model.as_problem(problem), stage, alpha, stale, candidates
        )
        return self._holding(inner, alpha=namespace(alpha).maximum(model.alpha, alpha)), 0.0

    def selected(self, problem: Problem, stage: Stage, candidates: Candidates) -> Self:
        result = self._holding(
            self.model.inner.selected(self.model.as_problem(problem), stage, candidates)
        )
        if len(problem.alpha) > 1 or stage.method == "products":
            return result
        return replace(result, best_outside=candidates.best_outside(result.features))

    def solved(self, problem: Problem, stage: Stage, task: Task) -> tuple[Self, Proposal]:
        xp, loss = namespace(task.coef), problem.loss
        columns = self.model.inner.columns(problem, stage)

        def solve_alpha(state: Descent, item: tuple) -> tuple[Descent, tuple]:
            is_wanted, alpha, thresholds, ridges, is_above = item
            penalty = replace(task.penalty, thresholds=thresholds, ridges=ridges)
            lack = divide(self.best_outside - alpha, self.best_outside)
            aim = Aim(problem, stage, columns, task, alpha, penalty, is_above | (lack > 0), lack)
            state = descend(aim, state, is_wanted)
            (coef, _, expansion), unit = state.position, state.model.unit
            evaluation = loss.evaluation(expansion, state.correlation, unit)
            # With every feature in the set, no pass over X will need the residual.
            residual = None if stage.complete else expansion.residual
            error = xp.where(is_above, loss.size(coef), state.accuracy.bound)
            return state, (coef, residual, evaluation, error, state.accuracy.amplification)

        is_wanted = xp.arange(len(task.alphas), dtype="int32") < task.n_alphas
        is_above = (task.thresholds != task.penalty.thresholds).any(-1)
        items = is_wanted, task.alphas, task.thresholds, task.penalty.ridges, is_above
        end, (coef, residual, evaluation, *bounds) = scan(
            solve_alpha, Descent.start(problem, columns, task, self.model, self.trend), items
        )
        pivots = task.penalty.curvature / evaluation.unit[:, None] + np.zeros(coef.shape)
        proposal = Proposal(coef, residual, evaluation, lambda _: Sensitivity(*bounds, pivots))  # type: ignore
        return replace(self, model=end.model, trend=end.trend), proposal
