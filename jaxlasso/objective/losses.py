"""Losses: how badly the fitted values miss the target."""

from typing import Any, ClassVar

from jaxlasso.backend.arrays import epsilon, namespace, root
from jaxlasso.backend.reductions import dot
from jaxlasso.backend.types import Array, Scalar, pytree, replace
from jaxlasso.designs.base import Columns


@pytree
class Evaluation:
    """A loss at some coefficients. With several rows of those, each field has a row for each."""

    value: Array
    correlation: Array
    """Minus the gradient: for squared error, each column's correlation with the residual."""
    noise: Array
    """The rounding error in `correlation`, besides what comes from that in the fitted values."""


@pytree
class Loss:
    """A mean loss over the rows. With several targets, each array has a leading axis over them.

    The solvers take their gradients from `evaluate`. They use the design's Gram matrix as the
    Hessian, which for any loss but squared error is an approximation that later rounds correct.
    """

    is_quadratic: ClassVar[bool] = False
    """Whether the Gram matrix is the exact Hessian, so that it can stand in for the rows."""

    offset: Array
    """The intercept of the model with no features."""
    target: Array
    null_value: Array
    """The loss of that model."""
    null_correlation: Array
    """Minus its gradient."""

    def residual(self, fitted: Array) -> Array:
        """Minus each row's derivative in its fitted value."""
        raise NotImplementedError

    def value(self, coef: Array, residual: Array, columns: Columns) -> Array:
        raise NotImplementedError

    def dual_gap(self, value: Array, scale: Any) -> Array:
        """The loss's share of the duality gap, if the dual point is `scale` times the residual."""
        raise NotImplementedError

    def noise(self, coef: Array, value: Array) -> Array:
        return epsilon(value.dtype) * root(2 * value)

    def size(self, coef: Array) -> Array:
        """The size of the numbers that a residual is the difference of."""
        return root(2 * self.null_value) + root(dot(coef, coef))

    def evaluate(self, columns: Columns, coef: Array) -> tuple[Array, Evaluation]:
        """The residual of `coef` on `columns`, and what follows from it."""
        residual = self.residual(columns.apply(coef))
        value = self.value(coef, residual, columns)
        return residual, Evaluation(value, columns.correlate(residual), self.noise(coef, value))

    def of_target(self, target: Any) -> "Loss":
        """The loss of one of several targets."""
        names = "offset", "target", "null_value", "null_correlation"
        return replace(self, **{name: getattr(self, name)[target] for name in names})

    def summarised(self, precision: Any) -> "Loss":
        """A quadratic loss as a Gram matrix sees it, whose entries may be off by `precision`."""
        correlation = self.null_correlation
        return SummarisedError(self.offset, correlation, self.null_value, correlation, precision)


@pytree
class SquaredError(Loss):
    """Half the weighted mean squared error."""

    is_quadratic: ClassVar[bool] = True

    def residual(self, fitted: Array) -> Array:
        return self.target - fitted

    def value(self, coef: Array, residual: Array, columns: Any) -> Array:
        return dot(residual * columns.weights, residual) / 2

    def dual_gap(self, value: Array, scale: Any) -> Array:
        return (1 - scale) ** 2 * value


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
