"""The design over a sparse matrix, which is never made dense or centred."""

from typing import Any

import jax
import numpy as np

from jaxlasso.problem.arrays import Array, divide, namespace, pytree, take
from jaxlasso.problem.chunks import ColumnSubset
from jaxlasso.problem.design import Response, RowDesign, Scaling
from jaxlasso.problem.host_sparse import HostSparse
from jaxlasso.problem.moments import Moments, centre, require_room_for_gram
from jaxlasso.problem.sparse_matrix import SparseMatrix

# Past this many columns, products alone are faster than a Gram matrix.
_GRAM_LIMIT = 512
# Columns with less than this share of their entries filled overlap too little to be nearly
# collinear, so their Gram matrix is given up sooner: on the host, and under a trace.
_DENSE_SHARE = 0.02
_SPARSE_GRAM_LIMIT = 192
_TRACED_SPARSE_GRAM_LIMIT = 64
# Under a trace each row of a Gram matrix costs a pass over X. This many entries' worth is allowed.
_GRAM_WORK = 2**23
# A traced subset holds a small share of the columns, with room for twice their average size. Few
# supports need more than this many, so beyond it the share is smaller.
_AMPLE_SUBSET = 2048
# Below these many columns in the subset, or entries in X, it does not repay its compilation.
_MIN_SUBSET = 128
_MIN_SUBSET_ENTRIES = 2**16


@pytree
class SparseDesign(RowDesign):
    """A sparse matrix, with centring and scaling folded into each product."""

    X: SparseMatrix
    remainder: Array
    """What is still to be subtracted from each stored column."""

    @property
    def gram_limit(self) -> int:
        limit = _GRAM_LIMIT if self._is_dense else _TRACED_SPARSE_GRAM_LIMIT
        return min(limit, _GRAM_WORK // self.X.size)

    @property
    def _is_dense(self) -> bool:
        return self.X.size > _DENSE_SHARE * self.X.shape[0] * self.X.shape[1]

    def apply(self, coef: Array) -> Array:
        slopes = coef * self.scaling.inverse_norm
        return self.X.times(slopes) - (slopes @ self.remainder)[..., None]

    def correlate(self, residual: Array) -> Array:
        weighted = residual * self.weights
        products = self.X.transposed_times(weighted)
        products -= weighted.sum(-1, keepdims=True) * self.remainder
        products *= self.scaling.inverse_norm
        return products

    @property
    def subset_size(self) -> int | None:
        size = min(self.n_features // 16, max(self.n_features // 64, _AMPLE_SUBSET))
        return size if size >= _MIN_SUBSET and self.X.size >= _MIN_SUBSET_ENTRIES else None

    def subset_shares(self) -> Array:
        return self.X.by_column.counts() / self._subset_chunks

    @property
    def _subset_chunks(self) -> int:
        return 2 * len(self.X.by_column.values) * (self.subset_size or 0) // self.n_features

    def restricted(self, features: Array) -> "SparseDesign":
        scaling = jax.tree.map(lambda values: take(values, features), self.scaling)
        return type(self)(
            scaling, self.weights, self._columns(features), take(self.remainder, features)
        )

    def _columns(self, features: Array) -> Any:
        chunks = self.X.by_column.of_lines(features, self._subset_chunks)
        return ColumnSubset(chunks, len(self.weights))

    def coordinate(self, feature: Array, residual: Array) -> tuple[Array, Array]:
        column = self.X.column(feature) - self.remainder[feature]
        column *= self.scaling.inverse_norm[feature]
        return column, column @ (residual * self.weights)


@pytree
class HostSparseDesign(SparseDesign):
    """The same over SciPy's storage, where columns can be picked out at the cost of their size."""

    X: HostSparse  # type: ignore[assignment]

    @property
    def gram_limit(self) -> int:
        return _GRAM_LIMIT if self._is_dense else _SPARSE_GRAM_LIMIT

    def for_device(self) -> SparseDesign:
        matrix = SparseMatrix.from_scipy(self.X.matrix)
        return SparseDesign(self.scaling, self.weights, matrix, self.remainder)

    def _columns(self, features: Array) -> Any:
        return self.X.columns(features)

    def admit(self, cache: Array, features: Array, slots: Array) -> tuple[Array, Array]:
        held: Any = self.restricted(features)
        new = held.X.transposed[slots]
        new.data *= self.weights[new.indices]
        means, remainder = held.X.transposed_times(self.weights), held.remainder
        rows = (new @ held.X.matrix).toarray()
        rows -= means[slots, None] * remainder + remainder[slots, None] * (means - remainder)
        rows *= held.scaling.inverse_norm[slots, None] * held.scaling.inverse_norm
        return cache, rows

    def evaluate_set(
        self, response: Response, cache: Array, features: Array, coef: Array
    ) -> tuple[Array, Array]:
        held = self.restricted(features)
        residual = response.target - held.apply(coef)
        return self.correlate(residual), self.mean_square(response, coef, residual)


def sparse_design(
    X: SparseMatrix | HostSparse,
    target: Array,
    weights: Array,
    fit_intercept: bool,
    *,
    weighted: bool = True,
) -> tuple[SparseDesign, Array]:
    """The design of `X`, and its columns' correlations with `target`."""
    shift = namespace(weights).zeros(X.shape[1], X.dtype)
    if _may_have_full_column(X, weights, weighted):
        shift = _shift_for_full_columns(X, weights)
        X = X.shifted(shift)
    mean = X.transposed_times(weights)
    mean_square = X.map(lambda values: values * values).transposed_times(weights)
    variance = namespace(weights).maximum(mean_square - mean**2, 0)
    scaling = Scaling.of(shift + mean, variance, fit_intercept)
    kind = HostSparseDesign if isinstance(X, HostSparse) else SparseDesign
    design = kind(scaling, weights, X, mean if fit_intercept else -shift)  # type: ignore[arg-type]
    return design, design.correlate(target)


def _may_have_full_column(X: SparseMatrix | HostSparse, weights: Array, weighted: bool) -> bool:
    """Rows of weight 0 do not count, and a trace cannot tell which they are."""
    if isinstance(X, HostSparse):
        return X.longest_column >= int(np.count_nonzero(weights))
    return weighted or X.may_have_full_column


def _shift_for_full_columns(X: SparseMatrix | HostSparse, weights: Array) -> Array:
    """One of its own values for each column without a zero, and 0 for the others.

    Only a full column's mean can dwarf its spread, and only a full column can be shifted without
    filling it in. A constant one becomes exactly 0.
    """
    xp = namespace(weights)
    counted = (weights > 0).astype(weights.dtype)
    entries = X.map(lambda values: (values != 0).astype(X.dtype)).transposed_times(counted)
    heaviest = (xp.arange(len(weights)) == weights.argmax()).astype(X.dtype)
    return xp.where(entries == counted.sum(), X.transposed_times(heaviest), 0)


def sparse_moments(X: SparseMatrix | HostSparse, y: Array, sample_weight: Array | None) -> Moments:
    """The statistics of a sparse `X`, and of `y` of shape `(n,)` or `(targets, n)`."""
    xp = namespace(y)
    require_room_for_gram(X.shape[1], X.dtype.itemsize)
    given = xp.ones(X.shape[0], X.dtype) if sample_weight is None else sample_weight
    weights = divide(given, given.sum())
    y_mean, centred = centre(y, weights)
    design, correlation = sparse_design(X, centred, weights, fit_intercept=True)
    norm = design.scaling.norm
    return Moments(
        weight=given.sum(),
        n_rows=(given > 0).sum().astype(X.dtype),
        x_mean=design.scaling.offset,
        y_mean=y_mean,
        xx=design.gram(xp.arange(X.shape[1])) * norm * norm[:, None],
        xy=correlation * norm,
        yy=(centred * centred) @ weights,
    )
