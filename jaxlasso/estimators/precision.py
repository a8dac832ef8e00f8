"""Where an estimator leaves float32 for float64: for inference, small data, and a stalled fit."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxlasso.estimators.engine import Engine
from jaxlasso.estimators.validation import batch_moments
from jaxlasso.inference.refit import Inference, Refit, refit_selected
from jaxlasso.problem.arrays import Array
from jaxlasso.problem.data import suits_gram
from jaxlasso.problem.host_sparse import HostSparse
from jaxlasso.problem.memory import total_memory
from jaxlasso.problem.sparse_matrix import SparseMatrix
from jaxlasso.solves.inputs import Inputs

_PER_FEATURE = ("coef", "stderr", "tvalues", "pvalues", "conf_int")
_FINEST_FLOAT32_TOL = 1e-6
# Both copies of X, and as much again to work in.
_BYTES_PER_ENTRY = 24
# Entries whose copy costs less than the rounds that polish a float32 answer.
_SMALL = 2**18


class Float32Stalled(Exception):
    """A fit in float32 fell short of a tolerance that one in float64 can meet."""


def float64_would_help(inputs: Inputs, tol: float) -> bool:
    """No result in float32 can meet a `tol` near its precision, and the copy of `X` must fit."""
    if inputs.dtype != np.float32 or tol < _FINEST_FLOAT32_TOL:
        return False
    return _BYTES_PER_ENTRY * inputs.X.size < total_memory()


def cheaply_in_float64(inputs: Inputs, tol: float, needs_rows: bool) -> Inputs | None:
    """Float32 data in float64, if it is on the host and gains nothing by staying as it is.

    Tables are where columns agree to more digits than float32 can notice, like powers of a year.
    """
    X = inputs.X
    if not (isinstance(X, np.ndarray | HostSparse) and float64_would_help(inputs, tol)):
        return None
    if X.size <= _SMALL:
        return in_float64(inputs)
    if suits_gram(X, shared=False) and not needs_rows:
        return Inputs(batch_moments(inputs), None, None)
    return None


def in_float64(inputs: Inputs) -> Inputs:
    def widened(part: Any) -> Any:
        if isinstance(part, HostSparse):
            return HostSparse.of(part.matrix, float)
        return part.astype(float) if part.dtype.kind == "f" else part

    return jax.tree.map(widened, inputs)


def in_float32(fitted: dict[str, Any]) -> dict[str, Any]:
    return jax.tree.map(
        lambda x: x.astype(np.float32) if getattr(x, "dtype", None) == np.float64 else x, fitted
    )


def refit_in_float64(engine: Engine, inputs: Inputs, selected: Array, intercept: bool) -> Inference:
    """In float32, the inverse of a Gram matrix can be too wrong for standard errors."""
    options = Refit(np.float64(0.95), intercept, int(selected.sum()) or 1)
    if inputs.dtype == np.float64:
        return engine.run(refit_selected, inputs, selected, options)

    X, columns = inputs.X, np.flatnonzero(selected) if selected.any() else np.arange(1)
    if isinstance(X, SparseMatrix):
        columns = np.arange(len(selected))
    else:
        X = X.columns(columns) if isinstance(X, HostSparse) else X[:, columns]
    narrow = in_float64(Inputs(X, inputs.y, inputs.sample_weight))
    result = engine.run(refit_selected, narrow, selected[columns], options)

    def in_place(values: Array) -> Any:
        full = np.full((len(selected), *values.shape[1:]), np.nan)
        full[columns] = values
        return full

    return dataclasses.replace(
        result, **{name: in_place(getattr(result, name)) for name in _PER_FEATURE}
    )
