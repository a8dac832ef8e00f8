"""Designs over a dense matrix, on one device or sharded across several."""

import dataclasses

import jax
import numpy as np

from jaxlasso.problem.arrays import (
    Array,
    cached_on_host,
    cond,
    on_host,
    put,
    pytree,
    static,
    take,
)
from jaxlasso.problem.blocks import PRODUCT_ROWS, sum_over_rows
from jaxlasso.problem.design import Design, Response, RowDesign, Scaling, variance_from
from jaxlasso.problem.moments import (
    GramDesign,
    Moments,
    centred_products,
    covariance,
    far_from_zero,
    gram_design,
    is_uniform,
)

# A Gram matrix of this many columns is allowed even where it is larger than X.
_MODEST_GRAM = 4096
# From this many rows, gathering columns is most of a small solve.
_LONG_COLUMN = 2**15


@pytree
class DenseDesign(RowDesign):
    """The caller's matrix, never copied: centring and scaling are folded into each product.

    That loses digits where a column's mean dwarfs its spread, so these products only screen
    columns. The working set's columns are cached exactly centred, and decide the answer.
    """

    X: Array
    fit_intercept: bool = static()

    @property
    def gram_limit(self) -> int:
        return max(_MODEST_GRAM, int(self.X.size**0.5))

    @property
    def can_summarise(self) -> bool:
        return len(self.X) >= self.n_features

    @property
    def has_long_columns(self) -> bool:
        return len(self.X) >= _LONG_COLUMN

    def apply(self, coef: Array) -> Array:
        slopes = coef * self.scaling.inverse_norm
        return slopes @ self.X.T - (slopes @ self.scaling.offset)[..., None]

    def correlate(self, residual: Array) -> Array:
        weighted = residual * self.weights
        products = weighted @ self.X - weighted.sum(-1, keepdims=True) * self.scaling.offset
        return products * self.scaling.inverse_norm

    def for_products(self) -> "CentredDesign":
        columns = self._scaled((self.X - self.scaling.offset).T, self.scaling.inverse_norm)
        return CentredDesign(self.scaling, self.weights, columns)

    def restricted(self, features: Array) -> "CentredDesign":
        scaling = jax.tree.map(lambda values: values[features], self.scaling)
        return CentredDesign(scaling, self.weights, self._columns(features))

    def summarised(self, response: Response) -> tuple[Design, Response]:
        if not self.can_summarise:
            return self, response
        gram = GramDesign(self.scaling, self._whole_gram)
        if self.X.dtype == np.float64:
            return gram, dataclasses.replace(response, target=response.correlation)
        return RefinedDesign(self.scaling, self.weights, self.X, self.fit_intercept, gram), response

    @cached_on_host
    def _whole_gram(self) -> Array:
        """Kept, because each of several targets may come to need it."""
        mean, xx = covariance(self.X, self.weights)
        return GramDesign.of(mean, xx, self.fit_intercept, self.scaling).matrix

    def new_cache(self, capacity: int) -> Array:
        return (np.empty if on_host(self.X) else jax.numpy.zeros)(
            (capacity, len(self.X)), self.X.dtype
        )

    def admit(self, cache: Array, features: Array, slots: Array) -> tuple[Array, Array]:
        columns = self._columns(features[slots])
        cache = put(cache, slots, columns)
        return cache, (cache[: len(features)] @ (columns * self.weights).T).T

    def evaluate_set(
        self, response: Response, cache: Array, features: Array, coef: Array
    ) -> tuple[Array, Array]:
        columns = cache[: len(features)]
        residual = response.target - coef @ columns
        inside = columns @ (residual * self.weights).T
        correlation = put(self.correlate(residual), (..., features), inside.T)
        return correlation, self.mean_square(response, coef, residual)

    def _columns(self, features: Array) -> Array:
        # NumPy copies whole columns three times as fast as it takes from each row.
        columns = self.X.T[features] if on_host(self.X) else take(self.X, features).T
        columns -= take(self.scaling.offset, features)[:, None]
        return self._scaled(columns, take(self.scaling.inverse_norm, features))

    def _scaled(self, columns: Array, inverse_norm: Array) -> Array:
        # A large offset, rounded to float32, leaves part of the mean behind.
        if self.fit_intercept and columns.dtype.itemsize < 8:
            columns -= (columns @ self.weights)[:, None]
        columns *= inverse_norm[:, None]
        return columns


@pytree
class CentredDesign(RowDesign):
    """A centred and scaled copy, for solvers that make hundreds of products."""

    columns: Array
    """`Z.T`, so that each column is contiguous."""

    def apply(self, coef: Array) -> Array:
        return coef @ self.columns

    def correlate(self, residual: Array) -> Array:
        return (self.columns @ (residual * self.weights).T).T

    def coordinate(self, feature: Array, residual: Array) -> tuple[Array, Array]:
        column = take(self.columns.T, feature[None])[:, 0]
        return column, column @ (residual * self.weights)


@pytree
class RefinedDesign(DenseDesign):
    """Tall float32 data, whose Gram matrix finds each answer but has too few digits to check it."""

    summary: GramDesign

    @property
    def can_summarise(self) -> bool:
        return False

    @property
    def has_long_columns(self) -> bool:
        return False

    def evaluate(self, response: Response, coef: Array) -> tuple[Array, Array]:
        rows = (self.X, response.target, self.weights)
        slopes = coef * self.scaling.inverse_norm
        products, error = sum_over_rows(_residual_products, rows, (self.scaling.offset, slopes))
        return products * self.scaling.inverse_norm, error

    def gram_product(self, coef: Array) -> Array:
        return self.summary.gram_product(coef)

    def new_cache(self, capacity: int) -> Array:
        return None

    def admit(self, cache: Array, features: Array, slots: Array) -> tuple[Array, Array]:
        return self.summary.admit(cache, features, slots)

    evaluate_set = Design.evaluate_set


def _residual_products(
    X: Array, target: Array, weights: Array, offset: Array, slopes: Array
) -> tuple[Array, Array]:
    centred = X - offset
    residual = target - slopes @ centred.T
    return (residual * weights) @ centred, (residual * residual) @ weights


def tall_design(
    X: Array, y: Array, weights: Array, fit_intercept: bool, moments: Moments
) -> tuple[Design, Response]:
    """The design of rows whose `moments` are known."""
    gram, response = gram_design(moments, fit_intercept)
    if X.dtype == np.float64:
        return gram, response
    response = dataclasses.replace(response, target=y - response.offset[..., None])
    return RefinedDesign(gram.scaling, weights, X, fit_intercept, gram), response


def dense_design(
    X: Array, target: Array, weights: Array, fit_intercept: bool
) -> tuple[DenseDesign, Array]:
    """The design of `X`, and its columns' correlations with `target`."""
    weighted_target, mean = target * weights, weights @ X
    variance = (
        sum_over_rows(_squares, (X, weights), (), PRODUCT_ROWS if on_host(X) else 16) - mean**2
    )

    def after_centring() -> tuple[Array, Array]:
        drift, squares = sum_over_rows(_shifted_sums, (X, weights), (mean,))
        return mean + drift, variance_from(drift, squares)

    mean, variance = cond(far_from_zero(mean, variance), after_centring, lambda: (mean, variance))
    scaling = Scaling.of(mean, variance, fit_intercept)
    products = centred_products(X, weighted_target, scaling.offset, variance)
    return DenseDesign(scaling, weights, X, fit_intercept), products * scaling.inverse_norm


def _squares(X: Array, weights: Array) -> Array:
    if not on_host(X):
        return weights @ (X * X)
    # NumPy needs no temporary this way, and is twice as fast without the weights.
    if is_uniform(weights):
        return np.einsum("ij,ij->j", X, X) * weights[0]
    return np.einsum("i,ij,ij->j", weights, X, X)


def _shifted_sums(X: Array, weights: Array, shift: Array) -> tuple[Array, Array]:
    shifted = X - shift
    return weights @ shifted, _squares(shifted, weights)
