"""The design over a sparse matrix, which is never made dense or centred."""

from typing import Any

import numpy as np

from jaxlasso.backend.arrays import huge, namespace
from jaxlasso.backend.indexing import take
from jaxlasso.backend.reductions import largest
from jaxlasso.backend.types import Array, abs, pytree
from jaxlasso.designs.base import Columns, Design, Scaling, UncentredDesign
from jaxlasso.designs.chunks import ColumnSubset
from jaxlasso.designs.host_sparse import HostSparse
from jaxlasso.designs.sparse_matrix import SparseMatrix

Sparse = SparseMatrix | HostSparse

# Past this many columns, products alone are faster than a Gram matrix.
_GRAM_LIMIT = 512
# Columns with less than this share of their entries filled overlap too little to be nearly
# collinear, so their Gram matrix is given up sooner: on the host, and under a trace.
_DENSE_SHARE = 0.02
_SPARSE_GRAM_LIMIT = 256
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
class SparseDesign(UncentredDesign):
    """A sparse matrix, whose columns can be read one by one."""

    @property
    def gram_limit(self) -> int:
        limit = _GRAM_LIMIT if self._is_well_filled else _TRACED_SPARSE_GRAM_LIMIT
        return min(limit, _GRAM_WORK // self.X.size)

    @property
    def _is_well_filled(self) -> bool:
        return self.X.size > _DENSE_SHARE * self.X.shape[0] * self.X.shape[1]

    def coordinate(self, feature: Array, residual: Array) -> tuple[Array, Array]:
        column = self.X.column(feature) - self.remainder[feature]
        column *= self.scaling.inverse_norm[feature]
        return column, column @ (residual * self.weights)

    @property
    def subset_size(self) -> int:
        size = min(self.n_features // 16, max(self.n_features // 64, _AMPLE_SUBSET))
        return size if size >= _MIN_SUBSET and self.X.size >= _MIN_SUBSET_ENTRIES else 0

    def _subset_chunks(self, size: int) -> int:
        return max(2 * len(self.X.by_column.values) * size // self.n_features, 1)

    def fitting(self, features: Array) -> Array:
        fits = take(self.X.by_column.counts(), features).cumsum() <= self._subset_chunks(
            len(features)
        )
        return namespace(features).where(fits, features, self.n_features)

    def restricted(self, features: Array) -> "SparseDesign":
        scaling, remainder = self.scaling.subset(features), take(self.remainder, features)
        return type(self)(scaling, self.weights, self._stored_columns(features), remainder)

    def _stored_columns(self, features: Array) -> Any:
        chunks = self.X.by_column.of_lines(features, self._subset_chunks(len(features)))
        return ColumnSubset(chunks, self.n_rows)


@pytree
class HostSparseDesign(SparseDesign):
    """The same over SciPy's storage, where columns can be picked out at the cost of their size."""

    @property
    def gram_limit(self) -> int:
        # Any columns are nearly dependent once they fill the rows, and products then crawl.
        fills_rows = self.n_rows <= _GRAM_LIMIT
        return _GRAM_LIMIT if self._is_well_filled or fills_rows else _SPARSE_GRAM_LIMIT

    @property
    def subset_size(self) -> int:
        return self.n_features

    def for_device(self) -> Design:
        matrix = SparseMatrix.from_scipy(self.X.matrix)
        return SparseDesign(self.scaling, self.weights, matrix, self.remainder)

    def fitting(self, features: Array) -> Array:
        # In order, so that they are read in one pass through memory.
        return np.sort(features)

    def _stored_columns(self, features: Array) -> Any:
        return self.X.columns(features)

    def cached(self, cache: Any, features: Array, slots: Array) -> Any:
        return self.restricted(features)

    def gram_rows(self, cache: Any, features: Array, slots: Array | None) -> Array:
        slots = np.arange(len(features)) if slots is None else slots
        new = cache.X.transposed[slots]
        new.data *= self.weights[new.indices]
        means, remainder = cache.X.transposed_times(self.weights), cache.remainder
        rows = (new @ cache.X.matrix).toarray()
        rows -= means[slots, None] * remainder + remainder[slots, None] * (means - remainder)
        rows *= cache.scaling.inverse_norm[slots, None] * cache.scaling.inverse_norm
        return rows

    def columns(self, cache: Any, features: Array) -> Columns:
        return cache or self.restricted(features)


def sparse_design(X: Sparse, weights: Array, fit_intercept: bool, weighted: bool) -> SparseDesign:
    """The design of `X`, in the type of `weights`. Unless `weighted`, none of those is 0."""
    xp, dtype = namespace(weights), weights.dtype
    shift, spoiled = xp.zeros(X.shape[1], dtype), 0
    if weighted:
        X, spoiled = _without_ignored_nan(X, weights)
    if X.may_fill_a_column(weights if weighted else None):
        shift = _shift_for_full_columns(X, weights)
        X = X.shifted(shift)
    mean = X.transposed_times(weights)
    mean_square = X.map(lambda values: values.astype(dtype, copy=False) ** 2).transposed_times(
        weights
    )
    variance = xp.maximum(mean_square - mean**2, 0) + spoiled
    scaling = Scaling.of(shift + mean, variance, fit_intercept)
    kind = HostSparseDesign if isinstance(X, HostSparse) else SparseDesign
    return kind(scaling, weights, X, mean if fit_intercept else -shift)


def _without_ignored_nan(X: Sparse, weights: Array) -> tuple[Sparse, Any]:
    """`X` with 0 for each NaN, and NaN if one of them was in a row that counts, or else 0."""
    xp, limit = namespace(weights), min(huge(weights.dtype), float(np.finfo(X.dtype).max))
    is_bad = X.map(lambda values: (~(abs(values) < limit)).astype(values.dtype))
    spoiled = xp.where(is_bad.transposed_times(weights).any(), np.nan, 0)
    return X.map(lambda values: xp.where(abs(values) < limit, values, 0)), spoiled


def _shift_for_full_columns(X: Sparse, weights: Array) -> Array:
    """One of its own values for each column without a zero, and 0 for the others.

    Only a full column's mean can dwarf its spread, and only a full column can be shifted without
    filling it in. A constant one becomes exactly 0.
    """
    xp, rows = namespace(weights), namespace(weights).arange(len(weights), dtype="int32")
    counted = (weights > 0).astype(weights.dtype)
    entries = X.map(lambda values: (values != 0).astype(X.dtype)).transposed_times(counted)
    heaviest = rows == largest(weights, 1)[0]
    values = X.transposed_times(heaviest.astype(weights.dtype))
    return xp.where(entries == counted.sum(), values, 0)
