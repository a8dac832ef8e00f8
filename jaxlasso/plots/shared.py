"""What the plots share: their axes, fitted attributes, names and units."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from jaxlasso.api.structure import labels_from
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
    return [_shortened(f"x{j}" if names is None else printable(names[j])) for j in chosen]


def _shortened(label: str) -> str:
    return label if len(label) <= _MAX_LABEL_LENGTH else label[: _MAX_LABEL_LENGTH - 1] + "…"


def owners_and_names(
    source: Any, feature_names: Any, feature_groups: Any, n_features: int
) -> tuple[np.ndarray, Any]:
    """For each feature, the first of its group or else itself, and the names to show for those."""
    given = getattr(source, "feature_groups_", None) if feature_groups is None else feature_groups
    if given is None:
        return np.arange(n_features), feature_names
    labels, first = labels_from(given, n_features), {}
    return np.array([first.setdefault(label, j) for j, label in enumerate(labels)]), labels


def scale_and_label(std: Any, per_std: bool, what: str) -> tuple[Any, str]:
    """What to multiply coefficients by, and what they then are. `std` is NaN if it is unknown."""
    if per_std and not np.isnan(std).any():
        return np.asarray(std), f"{what} per standard deviation"
    return 1.0, f"{what} per unit"
