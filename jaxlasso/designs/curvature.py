"""How sharply a loss bends in each row, and how its intercept follows the fitted values."""

from typing import Annotated, Self

from jaxlasso.backend.arrays import divide, epsilon, namespace
from jaxlasso.backend.linalg import inverse
from jaxlasso.backend.types import Array, PerRow, Scalar, pytree, replace

# Rounding errors that are added to the intercepts' Hessian, in case some classes lie far apart.
_JITTER_ULPS = 64


@pytree
class Curvature:
    """The second derivative of each row's loss. Changes may have leading batch axes."""

    rows: PerRow
    weights: PerRow
    """The sample weights, which sum to 1."""
    mean: Scalar

    @classmethod
    def of(cls, rows: Array, weights: Array) -> "Curvature":
        return cls(rows, weights, rows @ weights)

    def normalised(self) -> Self:
        return replace(self, rows=self.rows / self.mean, mean=self.mean / self.mean)

    def times(self, change: Array) -> Array:
        """How far the residuals fall when the fitted values rise by `change`."""
        return self.rows * change

    def intercept_step(self, pull: Array) -> Array:
        """The rise in the intercept that cancels a mean residual of `pull`."""
        return divide(pull, self.mean)

    def centred(self, change: Array) -> Array:
        """`change`, once the intercept has moved to make up for it."""
        return change - self.intercept_step(self.times(change) @ self.weights)[..., None]

    def relative(self, change: Array) -> Array:
        """`change`, less any part that no row's loss can see."""
        return change


@pytree
class ClassCurvature(Curvature):
    """The multinomial's: in each row, a variance over the classes, weighted by their `rows`."""

    rows: Annotated[Array, "classes rows"]
    shares: Annotated[Array, "classes rows"]
    """`rows` over their sum: the probabilities."""
    intercepts_inverse: Annotated[Array, "classes classes"]

    @classmethod
    def of(cls, rows: Array, weights: Array) -> "ClassCurvature":
        xp, shares = namespace(rows), rows / rows.sum(0)
        # The diagonal is a sum of the other entries, since p * (1 - p) has no digits near p = 1.
        coupling = (rows * weights) @ shares.T * (1 - xp.eye(len(rows), dtype=rows.dtype))
        diagonal = coupling.sum(0) + xp.finfo(rows.dtype).tiny ** 0.5
        hessian = xp.diag((1 + _JITTER_ULPS * epsilon(rows.dtype)) * diagonal) - coupling
        # Moving every intercept alike changes nothing, so that direction is given a curvature.
        hessian += diagonal / diagonal.sum() * diagonal[:, None]
        return cls(rows, weights, diagonal.mean(), shares, inverse(hessian))

    def normalised(self) -> Self:
        return replace(super().normalised(), intercepts_inverse=self.intercepts_inverse * self.mean)

    def times(self, change: Array) -> Array:
        # The first subtraction leaves a likely class only rounding error, which the second removes.
        return self.rows * self.relative(self.relative(change))

    def intercept_step(self, pull: Array) -> Array:
        return pull @ self.intercepts_inverse

    def relative(self, change: Array) -> Array:
        return change - (self.shares * change).sum(-2, keepdims=True)
