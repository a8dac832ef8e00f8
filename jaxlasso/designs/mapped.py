"""Reading a memory map of integers in place. As floats it would be up to eight times as large."""

from typing import Any

import numpy as np

from jaxlasso.backend.blocks import CPU_BLOCK
from jaxlasso.backend.types import Array

# Rows or columns in a block, at least, so that a block outweighs the sum that it is added to.
_MIN_LINES = 8


def holds_integers(X: Any) -> bool:
    return isinstance(X, np.ndarray) and X.dtype.kind in "biu"


def is_integer_map(X: Any) -> bool:
    return isinstance(X, np.memmap) and holds_integers(X)


def product_in_blocks(vectors: Array, X: Any) -> np.ndarray:
    """`vectors @ X`, for a host matrix that is converted a block at a time, in memory order."""
    X, dtype = np.asarray(X), np.result_type(vectors, X)
    axis = int(abs(X.strides[0]) < abs(X.strides[1]))
    size = max(_MIN_LINES, CPU_BLOCK // X.shape[1 - axis])
    blocks = (slice(start, start + size) for start in range(0, X.shape[axis], size))
    product = np.zeros((*vectors.shape[:-1], X.shape[1]), dtype)
    for block in blocks:
        if axis:
            product[..., block] = vectors @ X[:, block].astype(dtype, copy=False)
        else:
            product += vectors[..., block] @ X[block].astype(dtype, copy=False)
    return product
