"""The options that give the penalty a structure: `feature_groups`, `bounds` and `positive`."""

import itertools
from collections.abc import Mapping, Set
from typing import Any

import jax
import numpy as np

from jaxlasso.api.values import as_numbers
from jaxlasso.backend.arrays import is_traced, namespace
from jaxlasso.backend.types import Array
from jaxlasso.objective.bounds import Bounds
from jaxlasso.objective.groups import Groups

_ONE_LABEL_EACH = 'feature_groups must give each of the {} features a label, as in ["a", "a", "b"]'
_TRACED = "feature_groups cannot be traced. Close over it, or make it static."
_ARRAYS = np.generic, np.ndarray, jax.Array


def labels_from(feature_groups: Any, n_features: int) -> list:
    """One label for each feature, as Python values."""
    wanted = _ONE_LABEL_EACH.format(n_features)
    if callable(feature_groups):
        raise ValueError(
            f"{wanted}. A function of a column's name needs an estimator, and X as a data frame "
            "whose column names are text."
        )
    if isinstance(feature_groups, str | Mapping | Set) or not hasattr(feature_groups, "__len__"):
        raise ValueError(f"{wanted}, but is of type {type(feature_groups).__name__}.")
    is_list = isinstance(feature_groups, list | tuple | range)
    if is_traced(feature_groups):
        raise ValueError(_TRACED)
    labels = list(feature_groups) if is_list else np.asarray(feature_groups).tolist()
    kinds = set(map(type, labels))
    if any(issubclass(kind, jax.core.Tracer) for kind in kinds):
        raise ValueError(_TRACED)
    if any(issubclass(kind, _ARRAYS) for kind in kinds):
        labels = [label.tolist() if isinstance(label, _ARRAYS) else label for label in labels]
        kinds = set(map(type, labels))
    if kinds & {list, range, set, dict}:
        raise ValueError(f"{wanted}, and not list the features of each group.")
    if len(labels) != n_features:
        raise ValueError(f"{wanted}, but has {len(labels)} entries.")
    return labels


def groups_from(feature_groups: Any, n_features: int) -> Groups | None:
    """None if every feature is alone, which is the Lasso."""
    if feature_groups is None:
        return None
    labels = labels_from(feature_groups, n_features)
    numbers = dict(zip(dict.fromkeys(labels), itertools.count()))
    # A missing value is not equal to itself, or, in pandas, does not know whether it is.
    if any(label is None or (label == label) is not True for label in numbers):
        raise ValueError("feature_groups has a missing label. Give a lone feature one of its own.")
    index = np.fromiter(map(numbers.__getitem__, labels), int, n_features)
    return None if len(numbers) == n_features else Groups.of(index)


def bounds_from(bounds: Any, positive: bool, n_features: int) -> Bounds | None:
    """None if there are known to be none."""
    if bounds is None and not positive:
        return None
    pair = (None, None) if bounds is None else bounds
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise ValueError(
            "bounds must be a pair (lower, upper), each a number, one per feature, or None."
        )
    lower = _bound("lower", -np.inf if pair[0] is None else pair[0], n_features)
    upper = _bound("upper", np.inf if pair[1] is None else pair[1], n_features)
    if positive:
        lower = namespace(lower).where(lower < 0, 0, lower)
    if is_traced(lower) or is_traced(upper):
        return Bounds(lower, upper, has_caps=True)
    both = np.append(-lower, upper)
    if (both == np.inf).all():
        return None
    return Bounds(lower, upper, has_caps=bool(((both != 0) & (both != np.inf)).any()))


def _bound(name: str, value: Any, n_features: int) -> Array:
    array = as_numbers(f"The {name} bound", value, None)
    if array.shape not in ((), (n_features,)):
        raise ValueError(
            f"The {name} bound must be one number or have shape {(n_features,)}, but has shape "
            f"{array.shape}."
        )
    return namespace(array).full(n_features, array, array.dtype)
