"""Sums over the rows or columns of a large matrix, one block at a time."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlasso.backend.arrays import compiles_for_cpu, on_host
from jaxlasso.backend.linalg import is_uniform
from jaxlasso.backend.sharding import n_sharing_devices, varying_with
from jaxlasso.backend.transforms import batched_together, with_derivative_of
from jaxlasso.backend.types import Array

# Entries in a block. Smaller stays in the cache; larger spreads the cost of each step.
CPU_BLOCK = 2**16
_GPU_BLOCK = 2**26
# With several devices each block costs an exchange, and may have to fit on one of them.
_BLOCKS_PER_DEVICE = 2
# XLA on a CPU sums this many rows fastest, when the additions are written out.
_UNROLLED_ROWS = 8

PRODUCT_ROWS = 2048
"""Rows in a block that let a matrix product run at full speed."""


def sum_over_blocks(
    term: Callable[..., Any],
    X: Array,
    along: tuple[Array, ...],
    shared: tuple = (),
    *,
    axis: int = 0,
    size: int | None = None,
) -> Any:
    """`term(X, *along, *shared)`, for a `term` that is a sum over the rows or columns of `X`.

    This avoids a centred or widened copy of the whole matrix.

    Args:
        term: It must not close over traced values, and must ignore a line whose `along` are 0.
        X: The matrix.
        along: Arrays with one entry for each of its lines.
        shared: Arrays that every block needs whole.
        axis: 0 to sum over rows, and 1 over columns.
        size: The fewest lines in a block, for a `term` made of matrix products. Any other should
            be made of `weighted_sums`.
    """
    if on_host(X):
        size = max(size or _UNROLLED_ROWS, CPU_BLOCK // X.shape[1 - axis])
        if size >= X.shape[axis]:
            return term(X, *along, *shared)
        parts = (slice(start, start + size) for start in range(0, X.shape[axis], size))
        blocks = (term(X[:, s] if axis else X[s], *(x[s] for x in along), *shared) for s in parts)
        return functools.reduce(_add, blocks)

    # A batch of matrices or of shifts would make a copy of each block for every element at once.
    loop = batched_together(
        functools.partial(_loop_over_blocks, term, axis, size),
        lambda in_X, in_along, in_shared: not (in_X or any(jax.tree.leaves(in_shared))),
    )
    # Reverse mode through the loop would touch the whole matrix once per block.
    whole = with_derivative_of(loop, lambda X, along, shared: term(X, *along, *shared))
    return whole(X, along, shared)


def weighted_sums(weights: Array, block: Array) -> Array:
    """`weights.T @ block`, for weights of shape `(rows,)` or `(rows, m)`."""
    if on_host(block) or len(block) > _UNROLLED_ROWS:
        return weights.T @ block
    # These fuse with whatever made the block. A product or a reduction is several times slower.
    terms = weights[..., None] * (block if weights.ndim == 1 else block[:, None])
    return functools.reduce(operator.add, jnp.split(terms, len(terms)))[0]


def weighted_squares(weights: Array, block: Array) -> Array:
    """`weights @ block**2`."""
    if not on_host(block):
        return weighted_sums(weights, block * block)
    # NumPy needs no temporary this way, and is twice as fast without the weights.
    if not is_uniform(weights):
        return np.einsum("i,ij,ij->j", weights, block, block)
    by_column = block.flags.f_contiguous  # type: ignore
    squares = np.vecdot(block.T, block.T) if by_column else np.einsum("ij,ij->j", block, block)
    return squares * weights[0]


def _add(total: Any, part: Any) -> Any:
    return tuple(map(operator.add, total, part)) if isinstance(total, tuple) else total + part


def _loop_over_blocks(
    term: Callable[..., Any], axis: int, size: int | None, X: Array, along: tuple, shared: tuple
) -> Any:
    # The lines may be sharded. A block takes the same few from each share, so none has to move.
    n_devices = n_sharing_devices()
    n_shares = math.gcd(X.shape[axis], n_devices)
    share = X.shape[axis] // n_shares
    if n_devices > 1:
        size = -(-share // (_BLOCKS_PER_DEVICE * n_devices))
    elif size is None and compiles_for_cpu():
        size = _UNROLLED_ROWS if X.size > CPU_BLOCK // 8 else share
    else:
        size = max(
            size or 1, (CPU_BLOCK if compiles_for_cpu() else _GPU_BLOCK) // X.shape[1 - axis]
        )
    if size >= share:
        return term(X, *along, *shared)
    n_blocks = -(-share // size)
    size = -(-share // n_blocks)

    def block(index: Array) -> Any:
        start = jnp.minimum(index * size, share - size) if share % size else index * size

        def part_of(x: Array, axis: int) -> Array:
            return lax.dynamic_slice_in_dim(x, start, size, axis, allow_negative_indices=False)

        def cut(x: Array, axis: int = 0) -> Array:
            if n_shares == 1:
                return part_of(x, axis)
            before, after = x.shape[:axis], x.shape[axis + 1 :]
            shares = x.reshape(*before, n_shares, share, *after)
            return part_of(shares, axis + 1).reshape(*before, -1, *after)

        parts = [cut(x) for x in along]
        if share % size:
            # The last block overlaps the one before.
            is_new = jnp.tile(start + jnp.arange(size, dtype="int32") >= index * size, n_shares)
            parts = [(x.T * is_new).T for x in parts]
        return term(cut(X, axis), *parts, *shared)

    totals = jax.eval_shape(term, X, *along, *shared)
    zeros = jax.tree.map(lambda total: jnp.zeros(total.shape, total.dtype), totals)
    steps = np.int32(0), np.int32(n_blocks)
    return lax.fori_loop(
        *steps, lambda i, total: _add(total, block(i)), varying_with(zeros, X, along, shared)
    )
