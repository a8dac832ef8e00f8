"""From class labels to the targets and weights of a logistic or multinomial fit."""

from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from jaxlasso.designs.per_class import require_room_for_classes
from jaxlasso.estimators.validation import Targets, unwrapped

_NUMBERS = int | float | np.number | np.bool


def checked_labels(y: Any, n_rows: int) -> np.ndarray:
    if np.ma.is_masked(y):
        raise ValueError("y has masked labels. Fill in or drop them.")
    given, y = y, np.asarray(unwrapped(y))
    # Among text in a list, NumPy turns a NaN into the label "nan".
    is_list = y.dtype.kind == "U" and isinstance(given, list | tuple)
    y = column_or_1d(np.asarray(given, object) if is_list else y, warn=True)
    if len(y) != n_rows:
        raise ValueError(f"y has shape {y.shape}, but X has {n_rows} rows.")
    if y.dtype == object:
        # A frame's column may hold numbers or booleans as objects, and marks gaps in several ways.
        labels = y.tolist()
        kinds = set(map(type, labels))
        if not any(all(issubclass(kind, own) for kind in kinds) for own in (str, _NUMBERS)):
            raise ValueError(
                "y must be all text or all numbers, with no missing labels, but it holds "
                f"{' and '.join(sorted(kind.__name__ for kind in kinds))}. "
                "Fill in or drop those that are missing, and convert others with astype(str)."
            )
        y = np.array(labels) if is_list or not isinstance(labels[0], str) else y
    if y.dtype.kind == "f":
        assert_all_finite(y, input_name="y")
    if y.dtype.kind not in "biu":
        check_classification_targets(y)
    return y


def targets_from_labels(
    estimator: Any, y: Any, weights: Any, n_rows: int, class_weight: Any = None
) -> tuple[np.ndarray, Targets]:
    """The classes that have any weight, in order, and the targets that stand for them."""
    y = checked_labels(y, n_rows)
    classes, codes = np.unique(y, return_inverse=True)
    if weights is not None and not weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number.")
    if class_weight is not None:
        weights = _class_weights(class_weight, classes, codes, weights)
    kept = np.flatnonzero(np.bincount(codes, weights))
    if len(kept) < 2:
        which = f": {classes[kept].tolist()[0]!r}" if len(kept) else ""
        where = "" if len(kept) == len(classes) else " among the rows of positive weight"
        raise ValueError(
            f"{type(estimator).__name__} needs two classes or more, but y has "
            f"{'only one class' if len(kept) else 'no class'}{where}{which}."
        )
    if len(kept) == 2:
        return classes[kept], Targets(1.0 * (codes == kept[1])[None], weights, "logistic")
    require_room_for_classes(len(kept), n_rows)
    return classes[kept], Targets(1.0 * (codes == kept[:, None])[None], weights, "multinomial")


def _class_weights(class_weight: Any, classes: np.ndarray, codes: np.ndarray, weights: Any) -> Any:
    """The sample weights, times those of their classes."""
    weights = np.ones(len(codes)) if weights is None else weights
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(codes, weights)
        return weights / np.where(totals > 0, totals, 1)[codes]
    own = compute_class_weight(class_weight, classes=classes, y=classes)
    if not (np.isfinite(own) & (own >= 0)).all():
        raise ValueError(f"class_weight must be finite and not negative, not {class_weight!r}.")
    return weights * own[codes]
