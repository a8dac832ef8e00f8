"""Matrix products and factors, each in the form that its backend runs fastest."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
import scipy.sparse
from jax import lax

from jaxlasso.backend.arrays import namespace, on_host
from jaxlasso.backend.types import Array

# The rows of a triangular matrix that LAPACK inverts on one thread.
_BLOCK = 48
# Multiplications that take less time than building a sparse matrix does.
_CHEAP_PRODUCT = 2**19


def times_transposed(few: Array, many: Array) -> Array:
    """`few @ many.T`, for a vector or a few rows, and a matrix of many."""
    if on_host(many) or few.ndim == 1 or len(few) == 1:
        return (many @ few.T).T
    # XLA on a CPU would fuse the transposition into the product, and be up to ten times slower.
    return lax.optimization_barrier(many @ lax.optimization_barrier(few.T)).T


def is_uniform(weights: Array) -> bool:
    """Whether the weights are known to be all the same."""
    return on_host(weights) and bool(weights.min() == weights.max())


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


def cholesky(matrix: Array) -> Array:
    """The lower factor, or NaN if the matrix is not positive definite."""
    if not on_host(matrix):
        return lax.linalg.cholesky(jnp.asarray(matrix), symmetrize_input=False)
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return np.full_like(matrix, np.nan)


def inverse(matrix: Array) -> Array:
    """That of a positive definite matrix. Any other gives NaN, or nonsense."""
    if not on_host(matrix):
        return cholesky_solve(cholesky(matrix), jnp.eye(len(matrix), dtype=matrix.dtype))
    try:
        return np.linalg.inv(matrix)
    except np.linalg.LinAlgError:
        return np.full_like(matrix, np.nan)


def cholesky_solve(lower: Array, rhs: Array) -> Array:
    if not on_host(rhs):
        return jax.scipy.linalg.cho_solve((lower.T, False), rhs)
    # `cho_solve` is slower, and wakes SciPy's BLAS threads, which then compete with NumPy's.
    solve = scipy.linalg.blas.dtrsv
    return solve(lower.T, solve(lower.T, rhs, trans=1))


def lower_solve(lower: Array, rhs: Array) -> Array:
    """The inverse of a lower triangular matrix times another matrix."""
    if not on_host(rhs):
        return jax.scipy.linalg.solve_triangular(lower, rhs, lower=True)
    # SciPy's own routine would wake its threads too. Blocks leave the large products to NumPy.
    result = np.empty(rhs.shape)
    for start in range(0, len(lower), _BLOCK):
        block = slice(start, start + _BLOCK)
        rest = rhs[block] - lower[block, :start] @ result[:start] if start else rhs[block]
        result[block] = scipy.linalg.lapack.dtrtri(lower[block, block], lower=True)[0] @ rest
    return result


def plus_diagonal(matrix: Array, diagonal: Any) -> Array:
    if not on_host(matrix):
        return matrix + jnp.eye(len(matrix), dtype=matrix.dtype) * diagonal
    result = np.array(matrix)
    result.flat[:: len(matrix) + 1] += diagonal
    return result


def combine_rows(rows: Array, shares: Array, index: Array, count: int) -> Array:
    """For each `index` from 0 to `count - 1`, the sum of its rows times their `shares`."""
    if not on_host(rows):
        return jax.ops.segment_sum(rows * shares[:, None], index, count)
    if count * rows.size < _CHEAP_PRODUCT:
        return ((index == np.arange(count)[:, None]) * shares) @ rows
    starts = np.arange(len(rows) + 1, dtype=index.dtype)
    return scipy.sparse.csc_array((shares, index, starts), (count, len(rows))) @ rows


def solve_small(matrix: Array, rhs: Array) -> Array:
    """For a positive definite matrix that is too small to wake any threads."""
    if on_host(rhs):
        return scipy.linalg.lapack.dposv(matrix, rhs)[1]
    return cholesky_solve(cholesky(matrix), rhs)


def probe_like(vector: Array) -> Array:
    """A fixed vector of numbers near 1 with no pattern, so that it has a part in any direction."""
    xp = namespace(vector)
    return xp.cos(xp.arange(len(vector), dtype=vector.dtype) ** 1.5)
