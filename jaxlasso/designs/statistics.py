"""Means, variances and cross products of a dense matrix, in the type of the row weights.

Rows are shifted before they are multiplied, so a mean that dwarfs its spread costs no digits. They
are read in blocks, so a float32 matrix is summed in float64 without a copy.
"""

import functools
from typing import Any

import numpy as np

from jaxlasso.backend.arrays import huge, namespace, on_host
from jaxlasso.backend.blocks import (
    CPU_BLOCK,
    PRODUCT_ROWS,
    sum_over_blocks,
    weighted_squares,
    weighted_sums,
)
from jaxlasso.backend.indexing import take
from jaxlasso.backend.linalg import is_uniform, weighted_gram
from jaxlasso.backend.reductions import largest
from jaxlasso.backend.types import Array, PerFeature, Scalar, abs, pytree
from jaxlasso.designs.gram import require_room_for_gram
from jaxlasso.designs.mapped import holds_integers

# A mean of up to this many standard deviations can be subtracted after a product.
_HARMLESS_OFFSET = 4
# Entries that cost less to shift than to find out whether they need it.
_SMALL = 2**13
# Rows and columns that are looked at to guess whether they do.
_CORNER = 32
# Multiplications in one call of NumPy, during which Python cannot see a Ctrl-C.
_LONGEST_PRODUCT = 2**35


@pytree
class ColumnStatistics:
    mean: PerFeature
    variance: PerFeature
    """Exactly 0 for a constant column."""
    covariance: Array
    """With each target."""
    finite: Scalar
    """False if some row holds a NaN or an infinity, even one of weight 0."""


def finite_where_ignored(values: Array, weights: Array) -> Array:
    """`values`, with 0 for those of weight 0 that would spoil a sum, such as NaN."""
    if on_host(weights) and weights.all():
        return values
    return namespace(values).where((weights > 0) | (abs(values) < huge(weights.dtype)), values, 0)


def shifted(block: Array, weights: Array, shift: Array, masked: bool) -> Array:
    """`block - shift`. If `masked`, its rows of weight 0 may hold anything."""
    block = block - shift
    return finite_where_ignored(block, weights[:, None]) if masked else block


def is_near_zero(mean: Array, variance: Array) -> bool:
    """Whether every mean is known to be small enough to subtract after a product."""
    return on_host(mean) and bool((mean * mean <= _HARMLESS_OFFSET**2 * variance).all())


def column_statistics(X: Array, targets: Array, weights: Array, weighted: bool) -> ColumnStatistics:
    """For `targets` of shape `(rows,)` or `(targets, rows)`. Unless `weighted`, no weight is 0."""
    xp, pulls, finite = namespace(X), targets * weights, np.True_
    if on_host(X) and X.size > _SMALL and _looks_centred(X):
        # NumPy's plain products are twice as fast as shifted ones.
        mean, squares, products = _unshifted_sums(X, weights, pulls.T)
        variance = squares - mean * mean
        if is_near_zero(mean, variance):
            covariance = products - pulls.sum(-1, keepdims=True) * mean
            return ColumnStatistics(mean, variance, covariance, finite)  # type: ignore
    row = X[:1]
    if weighted:
        finite = finite if holds_integers(X) else xp.isfinite(weights.astype(X.dtype) @ X).all()
        row = take(X, largest(weights, 1), axis=0)
    # Shifted by one of its own values, a constant column is exactly 0.
    shift = row[0].astype(weights.dtype)
    sums = functools.partial(_shifted_sums, masked=weighted)
    drift, squares, products = sum_over_blocks(sums, X, (weights, pulls.T), (shift,))
    covariance = products - pulls.sum(-1, keepdims=True) * drift
    variance = xp.maximum(squares - drift * drift, 0)
    return ColumnStatistics(shift + drift, variance, covariance, finite)  # type: ignore


def _looks_centred(X: Array) -> bool:
    """A guess from one corner, to spare most uncentred data a pass that it could not use."""
    corner = X[:_CORNER, :_CORNER].astype(float, copy=False)
    highest, lowest = corner.max(0), corner.min(0)
    return not (abs(highest + lowest) > _HARMLESS_OFFSET * (highest - lowest)).any()


def _sums(X: Array, weights: Array, pulls: Array) -> Any:
    X = X.astype(weights.dtype, copy=False)
    return weighted_sums(weights, X), weighted_squares(weights, X), weighted_sums(pulls, X)


def _unshifted_sums(X: Any, weights: Array, pulls: Array) -> Any:
    """`_sums` of a NumPy matrix. A narrower type is widened a block at a time, in memory order."""
    if X.dtype == weights.dtype:
        return _sums(X, weights, pulls)
    if not X.flags.f_contiguous:
        return sum_over_blocks(_sums, X, (weights, pulls))
    blocks = np.array_split(X, min(1 + X.size // CPU_BLOCK, X.shape[1]), axis=1)
    parts = zip(*(_sums(block, weights, pulls) for block in blocks), strict=True)
    return [np.concatenate(part, axis=-1) for part in parts]


def _shifted_sums(X: Array, weights: Array, pulls: Array, shift: Array, masked: bool) -> Any:
    return _sums(shifted(X, weights, shift, masked), weights, pulls)


def cross_products(X: Array, weights: Array, offset: Array, spread: Array, masked: bool) -> Array:
    """The weighted mean products of the columns of `X - offset`. `offset` is their mean, or 0."""
    require_room_for_gram(X.shape[1])
    if X.dtype == weights.dtype and is_uniform(weights) and is_near_zero(offset, spread * spread):
        size = max(PRODUCT_ROWS, _LONGEST_PRODUCT // X.shape[1] ** 2)
        return sum_over_blocks(weighted_gram, X, (weights,), size=size) - offset[:, None] * offset
    products = functools.partial(_shifted_products, masked=masked)
    return sum_over_blocks(products, X, (weights,), (offset,), size=PRODUCT_ROWS)


def _shifted_products(X: Array, weights: Array, shift: Array, masked: bool) -> Array:
    return weighted_gram(shifted(X, weights, shift, masked), weights)
