"""Sufficient statistics of tall data."""

from typing import Annotated, Any, Self

from jaxlasso.backend.arrays import divide, epsilon, exact_numerics, namespace
from jaxlasso.backend.reductions import peak
from jaxlasso.backend.types import Array, PerFeature, Scalar, pytree
from jaxlasso.designs.base import Scaling, centre
from jaxlasso.designs.gram import GramDesign, require_room_for_gram
from jaxlasso.designs.sparse import Sparse, sparse_design
from jaxlasso.designs.statistics import column_statistics, cross_products, finite_where_ignored

# The share of a mean's rounding error that merging batches passes on to the covariances.
_MERGING_ERROR = 0.05


@pytree
class Moments:
    """All that a least-squares fit needs to know about some rows. Built by `moments`.

    Products are taken about the means, so they stay accurate when means dwarf spreads.
    Pass one as `X`, with `y=None`, to any solve.

    Attributes:
        weight: The sum of the row weights: without any, the number of rows.
        n_rows: The number of rows of positive weight.
        x_mean: Column means.
        y_mean: The mean of `y`.
        xx: The covariance matrix of `X`, with divisor `weight`.
        xy: The covariance of each column with `y`.
        yy: The variance of `y`.
        heaviest: The largest row weight.
        effective_rows: Kish's count: as many rows of equal weight give a mean that is as precise.
    """

    weight: Scalar
    n_rows: Scalar
    x_mean: PerFeature
    y_mean: Array
    xx: Annotated[Array, "features features"]
    xy: Array
    yy: Array
    heaviest: Scalar
    effective_rows: Scalar

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickles from 0.2 and earlier hold only the weights' sum. Their rows count as equal.
        if "heaviest" not in state:
            rows = state["n_rows"]
            state = state | {"heaviest": divide(state["weight"], rows), "effective_rows": rows}
        vars(self).update(state)

    @exact_numerics
    def merge(self, other: Self) -> Self:
        """The statistics of both sets of rows together. The order does not matter."""
        if self.xy.shape != other.xy.shape:
            raise ValueError(
                f"Cannot merge moments of shapes {self.xy.shape} and {other.xy.shape}: "
                "every batch needs the same columns and the same number of targets."
            )
        xp = namespace(self.xx)
        weight = self.weight + other.weight
        own, theirs = divide(self.weight, weight), divide(other.weight, weight)
        dx, dy = other.x_mean - self.x_mean, other.y_mean - self.y_mean
        # Stepping from the heavier side's mean keeps it exact when the other side is empty.
        x_mean = xp.where(own >= theirs, self.x_mean + theirs * dx, other.x_mean - own * dx)
        y_mean = xp.where(own >= theirs, self.y_mean + theirs * dy, other.y_mean - own * dy)
        squares = divide(own**2, self.effective_rows) + divide(theirs**2, other.effective_rows)
        return type(self)(
            weight=weight,
            n_rows=self.n_rows + other.n_rows,
            x_mean=x_mean,
            y_mean=y_mean,
            xx=own * self.xx + theirs * other.xx + (own * theirs * dx)[:, None] * dx,
            xy=own * self.xy + theirs * other.xy + (own * theirs * dy)[..., None] * dx,
            yy=own * self.yy + theirs * other.yy + own * theirs * dy**2,
            heaviest=xp.maximum(self.heaviest, other.heaviest),
            effective_rows=divide(1, squares),
        )

    @exact_numerics
    def mean_squared_error(self, coef: Array, intercept: Array) -> Array:
        """The weighted mean squared error of one model, or of a path, on these rows."""
        bias = self.y_mean - intercept - coef @ self.x_mean
        variance = self.yy + ((coef @ self.xx - 2 * self.xy) * coef).sum(-1)
        return namespace(self.xx).maximum(variance, 0) + bias**2


def moments_of(X: Array | Sparse, y: Array, sample_weight: Array | None) -> Moments:
    """The statistics of `X` and of `y`, which has shape `(n,)` or `(targets, n)`, in `y`'s type."""
    require_room_for_gram(X.shape[1])
    xp, weighted = namespace(y), sample_weight is not None
    given = xp.ones(X.shape[0], y.dtype) if sample_weight is None else sample_weight
    weights = divide(given, given.sum())
    y_mean, centred = centre(finite_where_ignored(y, weights) if weighted else y, weights)
    if isinstance(X, Sparse):
        design = sparse_design(X, weights, True, weighted)
        mean, norm = design.scaling.offset, design.scaling.norm
        xx = design.gram(None)[1] * norm * norm[:, None]
        xy = design.correlate(centred) * norm
    else:
        columns = column_statistics(X, centred, weights, weighted)
        mean, xy = columns.mean, columns.covariance
        xx = cross_products(X, weights, mean, columns.variance**0.5, weighted)
    return Moments(
        # A NaN weight survives every merge, and makes the solve invalid.
        weight=xp.where(given.min() >= 0, given.sum(), float("nan"))[()],
        n_rows=(given > 0).sum().astype(y.dtype),
        x_mean=mean,
        y_mean=y_mean,
        xx=xx,
        xy=xy,
        yy=(centred * weights * centred).sum(-1),
        heaviest=given.max(),
        effective_rows=divide(1, weights @ weights),
    )


def gram_design(moments: Moments, fit_intercept: bool, stored_as: Any) -> GramDesign:
    """The design of `moments`, which have been through the type `stored_as`."""
    mean, xx = moments.x_mean, moments.xx
    scaling = Scaling.of(mean, xx.diagonal(), fit_intercept)
    matrix = (xx if fit_intercept else xx + mean[:, None] * mean) * scaling.inverse_norm
    matrix *= scaling.inverse_norm[:, None]
    offset = peak(scaling.offset * scaling.inverse_norm)
    return GramDesign(scaling, matrix, epsilon(stored_as) * (1 + _MERGING_ERROR * offset))
