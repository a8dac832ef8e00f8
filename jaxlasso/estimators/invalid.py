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


def require_allowed_targets(estimator: Any, inputs: Inputs) -> None:
    family, y, weights = inputs.family, np.asarray(inputs.y), inputs.sample_weight
    require_finite(estimator, "y", y.reshape(-1, y.shape[-1]).T, weights)
    counted = True if weights is None else np.asarray(weights) > 0
    for *target, row in np.argwhere(~family.allows(y) & counted)[:1]:
        remedy = " For class labels, use LassoClassifier." * family.has_classes
        raise ValueError(
            f'With loss="{family.name}", y must be {family.targets}, but row {row} holds '
            f"{y[*target, row]:g}.{remedy}"
        )


def explain_invalid(estimator: Any, inputs: Inputs) -> NoReturn:
    """Raise the error that says why a solve found its input invalid."""
    weights, family = inputs.sample_weight, inputs.family
    if not isinstance(inputs.X, Moments):
        require_finite(estimator, "X", inputs.X, weights)
        require_allowed_targets(estimator, inputs)
    if inputs.offset is not None:
        require_finite(estimator, "offset", np.asarray(inputs.offset)[:, None], weights)
    if not inputs.weight > 0:
        raise ValueError("Sample weights must contain at least one non-zero number.")
    if family.is_likelihood and estimator.fit_intercept:
        weights = np.ones(np.shape(inputs.y)[-1]) if weights is None else weights
        if not np.all(family.has_intercept_for(np.where(weights > 0, inputs.y, 0), weights)):
            cause = "y has only one class" if family.has_classes else "every count is 0"
            raise ValueError(f"No finite intercept fits: {cause} in the rows of positive weight.")
    if family.name == "custom":
        raise ValueError(
            "The loss or its derivative is not finite for a constant prediction. It must be "
            "defined for every real prediction, 0 included, and for every target in y."
        )
    raise ValueError(
        "The data or an option is too large for float64: its square overflows. Rescale it. "
        '(With pilot="ols", there may instead be more unknowns than rows.)'
    )
