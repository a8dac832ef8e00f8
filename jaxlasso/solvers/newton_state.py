"""The state of proximal Newton steps on a working set."""

from typing import Any, NamedTuple

import numpy as np

from jaxlasso.backend.arrays import epsilon, namespace
from jaxlasso.backend.types import Array, PerSlot, Scalar, pytree
from jaxlasso.designs.base import Columns
from jaxlasso.designs.curvature import Curvature
from jaxlasso.objective.penalties import Penalty
from jaxlasso.objective.problem import Problem
from jaxlasso.solvers.line_search import Position
from jaxlasso.solvers.mixing import Mixing
from jaxlasso.solvers.plan import Stage
from jaxlasso.solvers.working_set import Task

ROUNDING = 32 * epsilon(float)
"""The error in a correlation, over the model's unit, for each unit of the data's size."""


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
    # The rest spare NumPy some calls. A trace cannot know when they apply.
    newton_step: Array | None = None
    """The model's next step, if it keeps the support."""
    trend_move: Array | None = None
    """A first move for this alpha, which goes on as the path has."""
    trend: tuple[tuple[Array, Array], ...] = ()
    """The last two alphas, with their answers."""

    @classmethod
    def start(
        cls, problem: Problem, columns: Columns, task: Task, model: QuadraticModel
    ) -> "Descent":
        coef, loss, fitted = task.coef, problem.loss, columns.apply(task.coef)
        expansion = loss.expanded(fitted, task.intercept, differentiable=False)
        position, size = Position(coef, fitted, expansion), loss.size(coef)
        unknown = Accuracy(size, size, 1 + 0 * size, 1 + 0 * size, np.False_)
        correlation = columns.correlate(expansion.residual)
        return cls(model, position, correlation, Mixing.empty(coef), unknown)
