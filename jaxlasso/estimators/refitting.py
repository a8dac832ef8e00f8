"""An estimator's inference, which is always in float64."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxlasso.estimators.engine import Engine
from jaxlasso.inference.refit import Inference, Refit, refit_selected
from jaxlasso.problem.arrays import Array
from jaxlasso.problem.host_sparse import HostSparse
from jaxlasso.problem.sparse_matrix import SparseMatrix
from jaxlasso.solves.inputs import Inputs

_PER_FEATURE = ("coef", "stderr", "tvalues", "pvalues", "conf_int")


def refit_in_float64(engine: Engine, inputs: Inputs, selected: Array, intercept: bool) -> Inference:
    """In float32, the inverse of a Gram matrix can be too wrong for standard errors."""
    options = Refit(np.float64(0.95), intercept, int(selected.sum()) or 1)
    if inputs.dtype == np.float64:
        return engine.run(refit_selected, inputs, selected, options)

    X, columns = inputs.X, np.flatnonzero(selected) if selected.any() else np.arange(1)
    if isinstance(X, SparseMatrix):
        X, columns = X.map(lambda values: values.astype(float)), np.arange(len(selected))
    elif isinstance(X, HostSparse):
        X = HostSparse.of(X.columns(columns).matrix, float)
    else:
        X = X[:, columns].astype(float)
    y, weights = jax.tree.map(lambda values: values.astype(float), (inputs.y, inputs.sample_weight))
    result = engine.run(refit_selected, Inputs(X, y, weights), selected[columns], options)

    def in_place(values: Array) -> Any:
        full = np.full((len(selected), *values.shape[1:]), np.nan)
        full[columns] = values
        return full

    return dataclasses.replace(
        result, **{name: in_place(getattr(result, name)) for name in _PER_FEATURE}
    )
