"""From the data, in whichever form it comes, to a design and a response."""

from typing import Any, TypeAlias

import jax
import numpy as np

from jaxlasso.problem.arrays import Array, divide, namespace, on_host, pytree, static
from jaxlasso.problem.dense import dense_design, tall_design
from jaxlasso.problem.design import Design, Response
from jaxlasso.problem.host_sparse import HostSparse
from jaxlasso.problem.moments import Moments, centre, dense_moments, gram_design
from jaxlasso.problem.sparse import sparse_design, sparse_moments
from jaxlasso.problem.sparse_matrix import SparseMatrix

Matrix: TypeAlias = Any
"""A dense array, a `SparseMatrix`, a `HostSparse`, or `Moments`."""

# Up to this many columns, or products, the whole Gram matrix costs less than a few rounds.
_FEW_COLUMNS = 96
_FEW_GPU_COLUMNS = 256
_CHEAP_GRAM = 2**25
# Up to this many columns, it pays as soon as there are several fits to share it.
SHARED_GRAM = 4096
# A small fit costs about as much as this many entries of a Gram matrix, and this many per column.
_SMALL_FIT = 12_000
_SMALL_FIT_PER_COLUMN = 15
# Predictions that the host holds at once when it scores a path.
_MAX_PREDICTIONS = 2**21


def is_sparse(X: Matrix) -> bool:
    return isinstance(X, SparseMatrix | HostSparse)


def count_features(X: Matrix) -> int:
    return X.x_mean.shape[0] if isinstance(X, Moments) else X.shape[1]


def suits_gram(X: Matrix, shared: bool) -> bool:
    """Whether to go by the Gram matrix from the start. `shared` says that many fits will use it."""
    if isinstance(X, Moments) or is_sparse(X):
        return False
    n_rows, n_features = X.shape
    on_cpu = on_host(X) or jax.default_backend() == "cpu"
    cheap = (
        n_features <= (_FEW_COLUMNS if on_cpu else _FEW_GPU_COLUMNS)
        or n_rows * n_features**2 <= _CHEAP_GRAM
    )
    return n_features <= min(n_rows, SHARED_GRAM) and (shared or cheap)


def repays_gram(n_targets: int, n_features: int) -> bool:
    """Whether so many fits cost more than tall data's Gram matrix, however few they select."""
    cost = n_targets * (_SMALL_FIT + _SMALL_FIT_PER_COLUMN * n_features)
    return n_features <= SHARED_GRAM and cost > n_features**2


def moments_of(X: Matrix, y: Array, sample_weight: Array | None) -> Moments:
    return (sparse_moments if is_sparse(X) else dense_moments)(X, y, sample_weight)


def linear_prediction(X: Matrix, coef: Array, intercept: Array) -> Array:
    return (X.times(coef) if is_sparse(X) else coef @ X.T) + intercept[..., None]


def mean_squared_error(
    X: Matrix, y: Array, sample_weight: Array | None, coef: Array, intercept: Array
) -> Array:
    """The weighted mean squared error of one model, or of a path."""
    if isinstance(X, Moments):
        return X.mean_squared_error(coef, intercept)
    if on_host(coef) and coef.ndim == 2 and len(coef) > 1 and len(coef) * len(y) > _MAX_PREDICTIONS:
        halves = zip(np.array_split(coef, 2), np.array_split(intercept, 2), strict=True)
        return np.concatenate([mean_squared_error(X, y, sample_weight, *half) for half in halves])
    squares = (y - linear_prediction(X, coef, intercept)) ** 2
    if sample_weight is None:
        return squares.mean(-1)
    return divide(squares @ sample_weight, sample_weight.sum())


@pytree
class Data:
    """The data of a fit, ready for any penalty."""

    design: Design
    response: Response
    weight: Array
    """The sum of the sample weights."""
    n_rows: Array
    """The number of rows of positive weight."""
    valid: Array
    """False if anything is NaN or infinite, a weight is negative, or every weight is 0."""
    fit_intercept: bool = static()


def prepare(
    X: Matrix,
    y: Array,
    sample_weight: Array | None,
    fit_intercept: bool,
    *,
    shared: bool = False,
    moments: Moments | None = None,
) -> Data:
    """Read the data once. `y` has shape `(n,)` or, on the host, `(targets, n)`.

    `shared` says that many fits will follow, and `moments` are those of the data, if known.
    """
    design: Design
    if isinstance(X, Moments):
        design, response = gram_design(X, fit_intercept)
        return _checked(design, response, X.weight, X.n_rows, X.weight > 0, fit_intercept)

    xp = namespace(y)
    given = xp.ones(y.shape[-1], y.dtype) if sample_weight is None else sample_weight
    weight = given.sum()
    weights = given / weight
    if moments is None and suits_gram(X, shared):
        moments = dense_moments(X, y, sample_weight)
    if moments is not None:
        design, response = tall_design(X, y, weights, fit_intercept, moments)
    else:
        offset, target = centre(y, weights) if fit_intercept else (0 * y[..., 0], y)
        if is_sparse(X):
            weighted = sample_weight is not None
            design, correlation = sparse_design(
                X, target, weights, fit_intercept, weighted=weighted
            )
        else:
            design, correlation = dense_design(X, target, weights, fit_intercept)
        response = Response(offset, target, correlation, (target * target) @ weights)
    valid = (given.min() >= 0) & (weight > 0) & xp.isfinite(weight)
    return _checked(design, response, weight, (given > 0).sum(), valid, fit_intercept)


def _checked(
    design: Design,
    response: Response,
    weight: Array,
    n_rows: Array,
    valid: Array,
    fit_intercept: bool,
) -> Data:
    # One NaN or infinity anywhere reaches these sums, so X needs no pass of its own.
    sums = design.scaling.norm.sum() + response.mean_square.sum() + response.offset.sum()
    valid = valid & namespace(design.scaling.norm).isfinite(sums)
    return Data(design, response, weight, n_rows, valid, fit_intercept)
