"""Why a fit or a prediction was not finite. Data is searched only once that has happened."""

from collections.abc import Iterator
from typing import Any, NoReturn

import jax
import numpy as np
import scipy.sparse

from jaxlasso.api.inputs import Inputs
from jaxlasso.backend.types import Array
from jaxlasso.designs import forms
from jaxlasso.designs.host_sparse import HostSparse
from jaxlasso.designs.moments import Moments
from jaxlasso.designs.sparse_matrix import SparseMatrix
from jaxlasso.designs.streaming import batches


def _non_finite(X: Any, counted: Array) -> Iterator[tuple[int, int, float]]:
    """The row, column and value of some of the NaNs and infinities in the `counted` rows."""
    if isinstance(X, HostSparse | SparseMatrix):
        X = forms.for_numpy(X).matrix
    if scipy.sparse.issparse(X):
        entries = X.tocoo()
        for i in np.flatnonzero(~np.isfinite(entries.data) & counted[entries.row]):
            yield entries.row[i], entries.col[i], entries.data[i]
        return
    for batch in batches(X):
        block = jax.device_get(X[batch])
        bad = ~np.isfinite(block) & counted[batch, None]
        if bad.any():
            row, column = divmod(int(bad.argmax()), X.shape[1])
            yield batch.start + row, column, block[row, column]


def require_finite(estimator: Any, name: str, values: Any, weights: Array | None = None) -> None:
    """Raise for a NaN or an infinity in a matrix, other than in a row of weight 0."""
    counted = np.ones(values.shape[0], bool) if weights is None else np.asarray(weights) > 0
    for row, column, value in _non_finite(values, counted):
        labels = getattr(estimator, "feature_names_in_", None) if name == "X" else None
        label = int(column) if labels is None else str(labels[column])
        where = f"column {label!r}, " if name == "X" or values.shape[1] > 1 else ""
        raise ValueError(
            f"Input {name} contains {'NaN' if np.isnan(value) else 'infinity'} in {where}row "
            f"{row}. {type(estimator).__name__} needs finite numbers: fill in or drop such rows."
        )


def explain_invalid(estimator: Any, inputs: Inputs) -> NoReturn:
    """Raise the error that says why a solve found its input invalid."""
    if not isinstance(inputs.X, Moments):
        require_finite(estimator, "X", inputs.X, inputs.sample_weight)
        require_finite(estimator, "y", np.atleast_2d(inputs.y).T, inputs.sample_weight)
    if not inputs.weight > 0:
        raise ValueError("Sample weights must contain at least one non-zero number.")
    raise ValueError(
        "The data or an option is too large for float64: its square overflows. Rescale it. "
        '(With pilot="ols", there may instead be more unknowns than rows.)'
    )
