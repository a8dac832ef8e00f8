"""Losses: how badly the fitted values miss the target."""

from typing import Any, ClassVar

from jaxlasso.backend.arrays import epsilon, namespace, root
from jaxlasso.backend.reductions import dot
from jaxlasso.backend.types import Array, Scalar, pytree, replace
from jaxlasso.designs.base import Columns
from jaxlasso.objective.families import SQUARED, Family


@pytree
class Evaluation:
    """A loss at some coefficients. With several rows of those, each field has a row for each."""

    value: Array
    correlation: Array
    """Minus the gradient: for squared error, each column's correlation with the residual."""
    noise: Array
    """The rounding error in `correlation`, besides what comes from that in the fitted values."""
    # Squared error has no need of the rest.
    intercept: Array | None = None
    """The best one, for the design's centred columns."""
    pearson: Array | None = None
    """The mean of each row's squared residual over its curvature."""
    residual_size: Array | None = None
    unit: Array | None = None
    """The rows' mean curvature, which turns a change in a coefficient into one in a correlation."""


@pytree
class Loss:
    """A mean loss over the rows. With several targets, each array has a leading axis over them."""

    is_quadratic: ClassVar[bool] = False
    """Whether the Gram matrix is the exact Hessian, so that it can stand in for the rows."""

    null_intercept: Array
    """The intercept of the model with no features."""
    target: Array
    null_value: Array
    """The loss of that model."""
    null_correlation: Array
    """Minus its gradient."""

    def residual(self, fitted: Array) -> Array:
        """Minus each row's derivative in its fitted value."""
        raise NotImplementedError

    def evaluate(self, columns: Columns, coef: Array) -> tuple[Array, Evaluation]:
        """The residual of `coef` on `columns`, and what follows from it."""
        raise NotImplementedError

    def dual_gap(self, evaluation: Evaluation, scale: Any) -> Array:
        """The loss's share of the duality gap, if the dual point is `scale` times the residual."""
        raise NotImplementedError

    def residual_size(self, evaluation: Evaluation) -> Array:
        """Its root mean square."""
        raise NotImplementedError

    def null_noise(self, coef: Array) -> Array:
        """`Evaluation.noise` at `coef`, were its residual as large as the null model's."""
        raise NotImplementedError

    def size(self, coef: Array) -> Array:
        """The size of the numbers that a residual is the difference of, as fitted values."""
        raise NotImplementedError


@pytree
class SquaredError(Loss):
    """Half the weighted mean squared error."""

    is_quadratic: ClassVar[bool] = True
    family: ClassVar[Family] = SQUARED
    null_curvature: ClassVar[float] = 1.0

    def residual(self, fitted: Array) -> Array:
        return self.target - fitted

    def value(self, coef: Array, residual: Array, columns: Any) -> Array:
        return dot(residual * columns.weights, residual) / 2

    def noise(self, coef: Array, value: Array) -> Array:
        return epsilon(value.dtype) * root(2 * value)

    @property
    def null_residual_size(self) -> Array:
        return root(2 * self.null_value)

    def null_noise(self, coef: Array) -> Array:
        return self.noise(coef, self.null_value)

    def evaluate(self, columns: Columns, coef: Array) -> tuple[Array, Evaluation]:
        residual = self.residual(columns.apply(coef))
        value = self.value(coef, residual, columns)
        return residual, Evaluation(value, columns.correlate(residual), self.noise(coef, value))

    def dual_gap(self, evaluation: Evaluation, scale: Any) -> Array:
        return (1 - scale) ** 2 * evaluation.value

    def residual_size(self, evaluation: Evaluation) -> Array:
        return (2 * evaluation.value) ** 0.5

    def size(self, coef: Array) -> Array:
        return self.null_residual_size + root(dot(coef, coef))

    def of_target(self, target: Any) -> "SquaredError":
        """The loss of one of several targets."""
        names = "null_intercept", "target", "null_value", "null_correlation"
        return replace(self, **{name: getattr(self, name)[target] for name in names})

    def summarised(self, precision: Any) -> "SummarisedError":
        """The loss as a Gram matrix sees it, whose entries may be off by `precision`."""
        intercept, correlation = self.null_intercept, self.null_correlation
        return SummarisedError(intercept, correlation, self.null_value, correlation, precision)


@pytree
class SummarisedError(SquaredError):
    """The same on a Gram matrix, where the target and the residual are their correlations."""

    precision: Scalar

    def value(self, coef: Array, residual: Array, columns: Columns) -> Array:
        xp = namespace(coef)
        explained = dot(coef, columns.correlate(self.target + residual)) / 2
        return xp.maximum(self.null_value - explained, 0)

    def noise(self, coef: Array, value: Array) -> Array:
        return self.precision * self.size(coef)
