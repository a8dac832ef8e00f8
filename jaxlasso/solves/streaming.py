"""The statistics of a host matrix, read a batch at a time so that it is never loaded whole."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxlasso.problem.arrays import Array
from jaxlasso.problem.blocks import PRODUCT_ROWS
from jaxlasso.problem.moments import Moments, dense_moments

# Entries of X in a batch, 32 MiB in float64, and rows past which a batch gains nothing.
_BATCH = 2**22
_MAX_ROWS = 2**14


def batches(X: Array, rows: Array | None = None) -> Iterator[Any]:
    """Indices that cover sorted `rows` (all by default). Runs are slices, which copy nothing."""
    size = max(PRODUCT_ROWS, min(_BATCH // X.shape[1], _MAX_ROWS))
    for start in range(0, len(X if rows is None else rows), size):
        if rows is None:
            yield slice(start, start + size)
            continue
        batch = rows[start : start + size]
        yield slice(batch[0], batch[-1] + 1) if batch[-1] - batch[0] < len(batch) else batch


def moments_in_batches(
    X: Array, y: Array, sample_weight: Array | None, dtype: Any, rows: Array | None = None
) -> Moments:
    def of_batch(batch: Any) -> Moments:
        weights = None if sample_weight is None else np.asarray(sample_weight[batch], dtype)
        return dense_moments(np.asarray(X[batch], dtype), np.asarray(y[..., batch], dtype), weights)

    return functools.reduce(Moments.merge, map(of_batch, batches(X, rows)))
