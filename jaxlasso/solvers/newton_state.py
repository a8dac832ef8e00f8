"""The state of proximal Newton steps on a working set."""

from typing import Any, NamedTuple

import numpy as np

from jaxlasso.backend.arrays import epsilon, namespace
from jaxlasso.backend.indexing import padded
from jaxlasso.backend.types import Array, PerSlot, Scalar, pytree, replace
from jaxlasso.designs.base import Columns
from jaxlasso.designs.curvature import Curvature
from jaxlasso.objective.losses import SquaredError
from jaxlasso.objective.penalties import Penalty
from jaxlasso.objective.problem import Problem
from jaxlasso.solvers.line_search import Position
from jaxlasso.solvers.mixing import Mixing
from jaxlasso.solvers.plan import Stage
from jaxlasso.solvers.working_set import StepFromImbalance, Task

ROUNDING = 32 * epsilon(float)
"""The error in a correlation, over the model's unit, for each unit of the data's size."""

type Trend = tuple[tuple[Array, Array], ...]
"""On NumPy, the last two alphas of a path, with their answers."""


@pytree
class QuadraticModel:
    """The Hessian that steps are taken with."""

    inner: Any
    """The working set whose Gram matrix it is."""
    curvature: Curvature
    """Each row's, over `unit`, so that the matrix has a diagonal of about 1."""
    unit: Scalar
    damping: Scalar
    """What it adds to each row's curvature, for a user's loss that has flat parts."""
    alpha: Scalar
    """The largest whose ridge term it may hold."""
    excess_steps: Any
    """Those that a new one would have saved so far: infinite if one is needed now."""

    @classmethod
    def of_no_features(cls, problem: Problem) -> "QuadraticModel":
        xp, loss = namespace(problem.alpha), problem.loss
        null = loss.expanded(xp.zeros(problem.design.n_rows), differentiable=False)
        zero, damping = xp.zeros(()), xp.asarray(loss.least_curvature)
        curvature, unit = loss.model_curvature(null.curvature, damping)
        return cls(None, curvature, unit, damping, zero, zero)

    def as_problem(self, problem: Problem) -> Problem:
        return problem.with_hessian(self.curvature, self.unit)

    def solved(
        self, aim: "Aim", start: Position, correlation: Array, size: Array
    ) -> tuple[Any, Array, StepFromImbalance]:
        """What the inner set's `stepped` gives, for the model that has this `correlation`."""
        (coef, fitted, expansion), loss = start, aim.problem.loss
        problem = replace(self.as_problem(aim.problem), alpha=aim.alpha[None])
        if aim.stage.method == "products":
            # Least squares on this response is the model. Pivots need only its correlations.
            response = fitted + expansion.residual / (self.unit * self.curvature.rows.ravel())
            squares = SquaredError(loss.null_intercept, response, loss.null_size**2 / 2, coef)
            problem = replace(problem, data=replace(problem.data, loss=squares))
        penalty = aim.penalty.over(self.unit[None])
        task = aim.task._replace(
            penalty=penalty,
            thresholds=penalty.thresholds,
            n_alphas=np.int32(1),
            coef=coef,
            correlation=correlation / self.unit,
            slack=ROUNDING * size,
            is_first=np.False_,
        )
        return self.inner.stepped(problem, aim.stage, task)


class Aim(NamedTuple):
    """What stays the same while one alpha is solved."""

    problem: Problem
    stage: Stage
    columns: Columns
    task: Task
    alpha: Array
    penalty: Penalty
    is_rough: Array
    """Whether features are missing from the set, so that another round is sure to follow."""
    lack: Array
    """The share of its correlation by which the strongest missing feature exceeds its threshold."""


class Move(NamedTuple):
    """Where a step is headed."""

    inner: Any
    """The working set, on the support of `answer`."""
    answer: PerSlot
    """The model's."""
    target: PerSlot
    """The same, after mixing."""
    mixing: Mixing
    is_speculative: Any
    """Whether the way to `target` may lead uphill, so that only the whole move is worth trying."""
    steps: int = 1
    """Those of the model that it stands for."""
    drift: Any = 0
    """How far the best intercept there is expected to be from its first-order guess."""
    previous: tuple[Array, Array] | None = None
    """After coasting, the coefficients and fitted values that the last step set out from."""


class Accuracy(NamedTuple):
    """How near a position is to the optimum on the working set."""

    estimate: Scalar
    """The largest entry of the model's Newton step."""
    bound: Scalar
    """An upper bound on that of the true one."""
    amplification: Scalar
    """As in `Sensitivity`, in the model's unit."""
    distortion: Any
    """The most by which the model overstates a curvature. NumPy has 1 until it is needed."""
    suffices: Any


class Descent(NamedTuple):
    model: QuadraticModel
    position: Position
    correlation: PerSlot
    mixing: Mixing
    accuracy: Accuracy
    steps: Any = np.int32(0)
    """Those of the model, at this alpha."""
    trend: Trend = ()

    @classmethod
    def start(
        cls, problem: Problem, columns: Columns, task: Task, model: QuadraticModel, trend: Trend
    ) -> "Descent":
        coef, loss, fitted = task.coef, problem.loss, columns.apply(task.coef)
        expansion = loss.expanded(fitted, task.intercept, differentiable=False)
        position, size = Position(coef, fitted, expansion), loss.size(coef)
        unknown = Accuracy(size, size, 1 + 0 * size, 1 + 0 * size, np.False_)
        correlation = columns.correlate(expansion.residual)
        trend = tuple((alpha, padded(old[: len(coef)], coef.shape)) for alpha, old in trend)
        # A round may set out from another point, or have its features in other slots.
        trend = trend if trend and (trend[-1][1] == coef).all() else ()
        return cls(model, position, correlation, Mixing.empty(coef), unknown, trend=trend)
