"""Sums over the rows of a large matrix, one block at a time."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxlasso.problem.arrays import Array, exact_numerics, jvp_of_perturbed, on_host
from jaxlasso.problem.batching import batched_together

# Entries in a block. Smaller stays in the cache; larger spreads the cost of each step.
_CPU_BLOCK = 2**16
_GPU_BLOCK = 2**26
# With several devices each block costs an exchange, and may have to fit on one of them.
_BLOCKS_PER_DEVICE = 2
# A Fortran-ordered block needs this many rows to use the cache lines that it reads.
_FORTRAN_ROWS = 64

PRODUCT_ROWS = 2048
"""Rows in a block that let a matrix product run at full speed."""


def sum_over_rows(
    term: Callable[..., Any], rows: tuple[Array, ...], shared: tuple = (), min_rows: int = 4
) -> Any:
    """`term(*rows, *shared)`, for a `term` that is a sum over the rows of the arrays `rows`.

    This avoids a centred copy of the whole matrix, and XLA's column sums on CPU, which can be
    ten times slower than a loop over blocks. `term` must not close over traced values.
    """
    if not on_host(rows[0]):
        return _traced_sum(term, min_rows, rows, shared)
    n_rows, width = rows[0].shape
    size = max(min_rows, _CPU_BLOCK // width, _FORTRAN_ROWS * rows[0].flags.f_contiguous)
    blocks = (term(*(x[i : i + size] for x in rows), *shared) for i in range(0, n_rows, size))
    return functools.reduce(_add, blocks)


def _add(total: Any, part: Any) -> Any:
    return jax.tree.map(operator.iadd, total, part)


def _loop_over_blocks(term: Callable[..., Any], min_rows: int, rows: tuple, shared: tuple) -> Any:
    n_rows, width = rows[0].shape
    size = max(min_rows, (_CPU_BLOCK if jax.default_backend() == "cpu" else _GPU_BLOCK) // width)
    # The rows may be sharded. A block takes the same few from each share, so that none has to move.
    n_shares = math.gcd(n_rows, jax.device_count())
    share = n_rows // n_shares
    if jax.device_count() > 1:
        size = -(-share // (_BLOCKS_PER_DEVICE * jax.device_count()))
    if size >= share:
        return term(*rows, *shared)

    def block(start: Array, length: int) -> Any:
        def cut(x: Array) -> Array:
            shares = x.reshape(n_shares, share, *x.shape[1:])
            return lax.dynamic_slice_in_dim(shares, start, length, 1).reshape(-1, *x.shape[1:])

        return term(*map(cut, rows), *shared)

    n_blocks, left_over = divmod(share, size)
    if left_over:
        total = block(n_blocks * size, left_over)
    else:
        total = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: block(0, size)))
    return lax.fori_loop(0, n_blocks, lambda i, total: _add(total, block(i * size, size)), total)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _traced_sum(term: Callable[..., Any], min_rows: int, rows: tuple, shared: tuple) -> Any:
    # A batch of matrices or of shifts would make a copy of each block for every element at once.
    loop = functools.partial(_loop_over_blocks, term, min_rows)
    return batched_together(loop, lambda in_rows, in_shared: not (in_rows[0] or any(in_shared)))(
        rows, shared
    )


@functools.partial(_traced_sum.defjvp, symbolic_zeros=True)
@exact_numerics
def _traced_sum_jvp(
    term: Callable[..., Any], min_rows: int, primals: tuple, tangents: tuple
) -> Any:
    # Reverse mode through the loop would touch the whole matrix once per block.
    _, tangent = jvp_of_perturbed(lambda rows, shared: term(*rows, *shared), primals, tangents)
    return _traced_sum(term, min_rows, *primals), tangent
