"""The statistics of some rows. A host matrix is read a batch at a time, and never loaded whole."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlasso.backend.arrays import on_host
from jaxlasso.backend.blocks import PRODUCT_ROWS
from jaxlasso.backend.indexing import take
from jaxlasso.backend.types import Array
from jaxlasso.designs.moments import Moments, moments_of

# Entries of X in a batch, 32 MiB in float64, and rows past which a batch gains nothing.
_BATCH = 2**22
_MAX_ROWS = 2**14


def batches(X: Array, rows: Array | None = None, min_rows: int = PRODUCT_ROWS) -> Iterator[Any]:
    """Indices that cover sorted `rows` (all by default). Runs are slices, which copy nothing."""
    size = max(min_rows, min(_BATCH // X.shape[1], _MAX_ROWS))
    for start in range(0, len(X if rows is None else rows), size):
        if rows is None:
            yield slice(start, start + size)
            continue
        batch = rows[start : start + size]
        yield slice(batch[0], batch[-1] + 1) if batch[-1] - batch[0] < len(batch) else batch


def moments_in_batches(
    X: Array, y: Array, sample_weight: Array | None, rows: Array | None = None
) -> Moments:
    def of_batch(batch: Any) -> Moments:
        weights = None if sample_weight is None else np.asarray(sample_weight[batch], float)
        return moments_of(np.asarray(X[batch], float), np.asarray(y[..., batch], float), weights)

    return functools.reduce(Moments.merge, map(of_batch, batches(X, rows)))


def moments_of_part(
    X: Array, y: Array, sample_weight: Array | None, rows: Array, size: int
) -> Moments:
    """The statistics of the `rows` that are not 0 in a mask, of which there are at most `size`."""
    if on_host(X):
        return moments_in_batches(X, y, sample_weight, np.flatnonzero(rows))
    weights = rows * (jnp.ones_like(y) if sample_weight is None else sample_weight)
    # Picking rows out of a sharded matrix would move them between devices.
    if jax.device_count() > 1:
        return moments_of(X, y, weights)
    index = jnp.argsort(rows == 0, stable=True)[:size]
    return moments_of(take(X, index, 0), take(y, index), take(weights, index))
