"""The forms that `X` comes in: moving each between NumPy and JAX, and predicting from it."""

import functools
from typing import Any

import jax
import numpy as np
import scipy.sparse

from jaxlasso.backend.arrays import divide, is_traced, namespace, on_host
from jaxlasso.backend.blocks import sum_over_blocks
from jaxlasso.backend.types import Array, replace
from jaxlasso.designs.host_sparse import HostSparse
from jaxlasso.designs.mapped import holds_integers, is_integer_map, product_in_blocks
from jaxlasso.designs.moments import Moments
from jaxlasso.designs.operator import Operator
from jaxlasso.designs.sparse import Sparse
from jaxlasso.designs.sparse_matrix import SparseMatrix
from jaxlasso.designs.statistics import finite_where_ignored
from jaxlasso.designs.streaming import batches

type Matrix = Any
"""A dense array, a `SparseMatrix`, a `HostSparse`, an `Operator`, or `Moments`."""

# Predictions that the host holds at once when it scores a path by products.
_MAX_PREDICTIONS = 2**21
# Rows that are scored together, so that a path's coefficients are read for many at once.
_SCORED_ROWS = 256


def devices_of(X: Matrix) -> set:
    """The devices that hold `X`: none if it is in the memory that NumPy reads."""
    if isinstance(X, Operator):
        return set().union(*map(devices_of, jax.tree.leaves(X)))
    array = X if isinstance(X, np.ndarray | jax.Array) else jax.tree_util.tree_leaves(X)[0]
    if not isinstance(array, jax.Array):
        return set()
    devices: Any = array.sharding.device_set
    return devices if len(devices) > 1 or next(iter(devices)).platform != "cpu" else set()


def from_jax_sparse(matrix: Any) -> Sparse:
    """A `BCOO` or `BCSR` matrix. One on the CPU goes to SciPy, which needs no compilation."""
    arrays = jax.tree_util.tree_leaves(matrix)
    if matrix.n_batch or matrix.n_dense or any(map(is_traced, arrays)) or devices_of(arrays[0]):
        return SparseMatrix.from_jax(matrix)
    values, indices = np.asarray(matrix.data), np.asarray(matrix.indices)
    if hasattr(matrix, "indptr"):
        # Entries after the last row's are padding, which lands one row past the end.
        rows = np.searchsorted(np.asarray(matrix.indptr), np.arange(len(values)), side="right") - 1
        indices = np.column_stack([rows, indices])
    stored = (indices < matrix.shape).all(axis=1)
    dtype = values.dtype if values.dtype == np.float64 or values.dtype.kind == "c" else np.float32
    dtype = float if values.dtype.kind in "biu" else dtype
    entries = scipy.sparse.coo_array(
        (values[stored].astype(dtype), indices[stored].T), matrix.shape
    )
    return HostSparse.of(entries, dtype)


def for_numpy(X: Matrix) -> Matrix:
    if isinstance(X, SparseMatrix):
        return X.to_host(float)
    if isinstance(X, HostSparse):
        # SciPy would convert narrower values for each product.
        return X if X.dtype == np.float64 else X.map(lambda values: values.astype(float))
    if isinstance(X, Moments):
        return jax.tree.map(np.asarray, X)
    if isinstance(X, Operator):
        # Its products are compiled, and each would copy a NumPy array again.
        return jax.device_put(X)
    if is_integer_map(X):
        return X
    X = np.asarray(X)
    return X if X.flags.forc else np.ascontiguousarray(X)


def for_jax(X: Matrix) -> Matrix:
    if isinstance(X, Operator):
        # A trace that held one of its NumPy arrays would fix that array's type, even with x64 on.
        return jax.tree.map(lambda leaf: leaf.view() if on_host(leaf) else leaf, X)
    if is_integer_map(X):
        # JAX reads only the machine's own byte order.
        return X.astype(X.dtype.newbyteorder("="), copy=False)
    return SparseMatrix.from_scipy(X.matrix) if isinstance(X, HostSparse) else X


def in_floats(X: Matrix, dtype: Any) -> Matrix:
    """`X` for computing in `dtype`. The bulk of it keeps its type, if a float or memory-mapped."""
    if isinstance(X, Moments):
        # The covariances' type tells how many digits all of them have.
        return replace(jax.tree.map(lambda x: x.astype(dtype, copy=False), X), xx=X.xx)
    if X.dtype in (np.float32, np.float64) or is_integer_map(X) or isinstance(X, Operator):
        return X
    exact = np.float32 if X.dtype.itemsize <= 2 else dtype
    return X.map(lambda values: values.astype(exact)) if isinstance(X, Sparse) else X.astype(exact)


def linear_prediction(X: Matrix, coef: Array, intercept: Array) -> Array:
    if holds_integers(X):
        return product_in_blocks(coef, X.T) + intercept[..., None]
    products = X.times(coef) if isinstance(X, Sparse | Operator) else coef @ X.T
    return products + intercept[..., None]


def mean_squared_error(
    X: Matrix, y: Array, sample_weight: Array | None, coef: Array, intercept: Array
) -> Array:
    """The weighted mean squared error of one model, or of a path."""
    if isinstance(X, Moments):
        return X.mean_squared_error(coef, intercept)
    weights = namespace(y).ones_like(y) if sample_weight is None else sample_weight
    if is_integer_map(X):
        # Picking out the rows that count would load them all at once.
        parts = batches(X, np.flatnonzero(weights), min_rows=1)
        squares = (_squares(X[part], y[part], weights[part], coef, intercept) for part in parts)
        return divide(sum(squares, 0 * intercept), weights.sum())
    if on_host(X) and not weights.all():
        X, y, weights = (x[weights != 0] for x in (X, y, weights))
    if isinstance(X, Sparse | Operator):
        return divide(_squares_by_products(X, y, weights, coef, intercept), weights.sum())
    if not len(y):
        return 0 * intercept
    squares = sum_over_blocks(_squares, X, (y, weights), (coef, intercept), size=_SCORED_ROWS)
    return divide(squares, weights.sum())


def _squares(X: Matrix, y: Array, weights: Array, coef: Array, intercept: Array) -> Array:
    return finite_where_ignored(y - linear_prediction(X, coef, intercept), weights) ** 2 @ weights


def _squares_by_products(
    X: Sparse | Operator, y: Array, weights: Array, coef: Array, intercept: Array
) -> Array:
    if not on_host(coef) or coef.ndim == 1:
        return _squares(X, y, weights, coef, intercept)
    # Few columns ever enter a path. The others count only if they hold a NaN.
    if isinstance(X, HostSparse) and np.isfinite(X.matrix.data.sum()):
        entered = np.flatnonzero(coef.any(0))
        X, coef = X.columns(entered), coef[:, entered]
    squares = functools.partial(_squares, X, y, weights)
    n_parts = min(1 + len(coef) * len(y) // _MAX_PREDICTIONS, len(coef))
    return np.concatenate([*map(squares, *(np.array_split(x, n_parts) for x in (coef, intercept)))])
