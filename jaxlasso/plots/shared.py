"""What the plots share: their axes, fitted attributes, names and units."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from jaxlasso.backend.types import row_of
from jaxlasso.inference.result import Inference
from jaxlasso.inference.summary import printable

_MAX_LABEL_LENGTH = 32

AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Text properties under which no character of a feature's name means anything."""


def axes_or_new(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def fitted(model: Any, name: str, target: int, remedy: str) -> Any:
    """One target's part of a fitted attribute."""
    check_is_fitted(model)
    if not hasattr(model, name):
        raise ValueError(f"This {type(model).__name__} has no {name}. {remedy}")
    value = getattr(model, name)
    if not getattr(model, "_has_several_targets", False):
        if target != 0:
            raise ValueError(f"target is {target}, but the model was fitted on one target.")
        return value
    return row_of(value, target) if isinstance(value, Inference) else value[target]


def labels_of(source: Any, names: Sequence[Any] | None, n_features: int, chosen: Any) -> list[str]:
    """The labels of the `chosen` features: their names, or `x0`, `x1` and so on."""
    names = getattr(source, "feature_names_in_", None) if names is None else list(names)
    if names is not None and len(names) != n_features:
        raise ValueError(f"There are {len(names)} feature names for {n_features} features.")
    labels = (f"x{j}" if names is None else printable(names[j]) for j in chosen)
    return [x if len(x) <= _MAX_LABEL_LENGTH else x[: _MAX_LABEL_LENGTH - 1] + "…" for x in labels]


def scale_and_label(std: Any, per_std: bool, what: str) -> tuple[Any, str]:
    """What to multiply coefficients by, and what they then are. `std` is NaN if it is unknown."""
    if per_std and not np.isnan(std).any():
        return np.asarray(std), f"{what} per standard deviation"
    return 1.0, f"{what} per unit"
