"""Sufficient statistics of tall data, and the design that needs nothing else."""

from typing import Self

from jaxlasso.problem.arrays import (
    Array,
    cond,
    divide,
    exact_numerics,
    namespace,
    on_host,
    pytree,
    take,
)
from jaxlasso.problem.batching import anywhere_in_batch
from jaxlasso.problem.blocks import PRODUCT_ROWS, sum_over_rows
from jaxlasso.problem.design import Design, Response, Scaling, variance_from
from jaxlasso.problem.memory import require_room

# A solve holds the statistics, their scaled copy, the tableau and a temporary.
_GRAM_COPIES = 4
# A mean of up to this many standard deviations can be subtracted after a product.
_HARMLESS_OFFSET = 4
# Rows that are enough to tell whether a mean is that small.
_SAMPLE_ROWS = 64


def require_room_for_gram(size: int, itemsize: int) -> None:
    require_room(
        _GRAM_COPIES * size**2 * itemsize,
        f"Working with a {size:,} x {size:,} Gram matrix",
        "Pass X itself, dense, sparse or sharded, to `Lasso.fit` or `solve_lasso`, which need no "
        "such matrix.",
    )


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
    """

    weight: Array
    n_rows: Array
    x_mean: Array
    y_mean: Array
    xx: Array
    xy: Array
    yy: Array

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
        return type(self)(
            weight=weight,
            n_rows=self.n_rows + other.n_rows,
            x_mean=x_mean,
            y_mean=y_mean,
            xx=own * self.xx + theirs * other.xx + (own * theirs * dx)[:, None] * dx,
            xy=own * self.xy + theirs * other.xy + (own * theirs * dy)[..., None] * dx,
            yy=own * self.yy + theirs * other.yy + own * theirs * dy**2,
        )

    @exact_numerics
    def mean_squared_error(self, coef: Array, intercept: Array) -> Array:
        """The weighted mean squared error of one model, or of a path, on these rows."""
        bias = self.y_mean - intercept - coef @ self.x_mean
        variance = self.yy + ((coef @ self.xx - 2 * self.xy) * coef).sum(-1)
        return namespace(self.xx).maximum(variance, 0) + bias**2


def centre(y: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted mean along the last axis, and `y` less that: exactly 0 if `y` is constant."""
    mean = y @ weights
    mean = mean + (y - mean[..., None]) @ weights
    return mean, y - mean[..., None]


def dense_moments(X: Array, y: Array, sample_weight: Array | None) -> Moments:
    """The statistics of a dense `X`, and of `y` of shape `(n,)` or `(targets, n)`."""
    xp = namespace(X)
    given = xp.ones(len(X), X.dtype) if sample_weight is None else sample_weight
    weight = given.sum()
    weights = divide(given, weight)
    y_mean, centred = centre(y, weights)
    mean, xx = covariance(X, weights)
    variance = xx.diagonal()
    return Moments(
        weight=weight,
        n_rows=(given > 0).sum().astype(X.dtype),
        x_mean=mean,
        y_mean=y_mean,
        xx=xx,
        xy=centred_products(X, centred * weights, mean, variance) * (variance != 0),
        yy=(centred * centred) @ weights,
    )


def covariance(X: Array, weights: Array) -> tuple[Array, Array]:
    """The means and the covariance matrix, in which a constant column is exactly 0."""
    require_room_for_gram(X.shape[1], X.dtype.itemsize)
    # As one block, this is a plain product that `vmap` does not turn into a transposed copy.
    shift = weights @ X if on_host(X) else sum_over_rows(_column_sums, (X, weights), (), len(X))
    if on_host(X) and is_uniform(weights) and not far_from_zero(shift, X[:_SAMPLE_ROWS].var(0)):
        return shift, weighted_gram(X, weights) - shift[:, None] * shift
    drift, xx = sum_over_rows(_shifted_moments, (X, weights), (shift,), PRODUCT_ROWS)
    varies = variance_from(drift, xx.diagonal()) != 0
    xx -= drift[:, None] * drift
    xx *= varies[:, None] & varies
    return shift + drift, xx


def is_uniform(weights: Array) -> bool:
    return weights.min() == weights.max()


def far_from_zero(mean: Array, variance: Array) -> Array:
    """Whether subtracting some column's mean after a product, and not before, would lose digits."""
    far = (mean * mean > _HARMLESS_OFFSET**2 * variance).any()
    return far if on_host(far) else anywhere_in_batch(far)


def centred_products(X: Array, vectors: Array, mean: Array, variance: Array) -> Array:
    """`vectors @ (X - mean)`, in one plain product where that is accurate."""
    return cond(
        far_from_zero(mean * (variance > 0), variance),
        lambda: sum_over_rows(_shifted_products, (X, vectors.T), (mean,)),
        lambda: vectors @ X - vectors.sum(-1, keepdims=True) * mean,
    )


def _column_sums(X: Array, weights: Array) -> Array:
    return weights @ X


def _shifted_products(X: Array, vectors: Array, shift: Array) -> Array:
    return vectors.T @ (X - shift)


def _shifted_moments(X: Array, weights: Array, shift: Array) -> tuple[Array, Array]:
    shifted = X - shift
    return weights @ shifted, weighted_gram(shifted, weights)


def weighted_gram(rows: Array, weights: Array) -> Array:
    """`rows.T @ diag(weights) @ rows`."""
    if not on_host(rows):
        # A square root has no derivative at a weight of 0, and XLA makes no use of symmetry.
        return rows.T @ (rows * weights[:, None])
    # With the same array on both sides, NumPy computes only half of the product.
    if is_uniform(weights):
        return rows.T @ rows * weights[0]
    rows = rows * weights[:, None] ** 0.5
    return rows.T @ rows


@pytree
class GramDesign(Design):
    """A design known by its Gram matrix. A residual here is its correlation with each column."""

    matrix: Array

    @classmethod
    def of(cls, mean: Array, xx: Array, fit_intercept: bool, scaling: Scaling) -> Self:
        """From the columns' means and their covariance matrix."""
        matrix = (xx if fit_intercept else xx + mean[:, None] * mean) * scaling.inverse_norm
        matrix *= scaling.inverse_norm[:, None]
        return cls(scaling, matrix)

    def apply(self, coef: Array) -> Array:
        return coef @ self.matrix

    def correlate(self, residual: Array) -> Array:
        return residual

    def mean_square(self, response: Response, coef: Array, residual: Array) -> Array:
        explained = (coef * (response.correlation + residual)).sum(-1)
        return namespace(explained).maximum(response.mean_square - explained, 0)

    def coordinate(self, feature: Array, residual: Array) -> tuple[Array, Array]:
        return self.matrix[feature], residual[feature]

    def admit(self, cache: Array, features: Array, slots: Array) -> tuple[Array, Array]:
        return cache, take(take(self.matrix, features[slots], axis=0), features)

    def evaluate_set(
        self, response: Response, cache: Array, features: Array, coef: Array
    ) -> tuple[Array, Array]:
        if 4 * len(features) > self.n_features:
            return super().evaluate_set(response, cache, features, coef)
        correlation = response.correlation - coef @ take(self.matrix, features, axis=0)
        explained = (coef * take(response.correlation + correlation, features)).sum(-1)
        return correlation, namespace(coef).maximum(response.mean_square - explained, 0)


def gram_design(moments: Moments, fit_intercept: bool) -> tuple[GramDesign, Response]:
    xy, yy, y_offset = moments.xy, moments.yy, moments.y_mean
    scaling = Scaling.of(moments.x_mean, moments.xx.diagonal(), fit_intercept)
    if not fit_intercept:
        xy = xy + y_offset[..., None] * moments.x_mean
        yy, y_offset = yy + y_offset**2, 0 * y_offset
    correlation = xy * scaling.inverse_norm
    design = GramDesign.of(moments.x_mean, moments.xx, fit_intercept, scaling)
    return design, Response(y_offset, correlation, correlation, yy)
