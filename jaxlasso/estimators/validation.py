"""Checking what users pass to an estimator, with errors that name the cause."""

import math
import numbers
from typing import Any, NamedTuple, get_args

import jax
import numpy as np
import scipy.sparse
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from jaxlasso.api.inputs import Inputs, float_type
from jaxlasso.api.options import grid_from
from jaxlasso.api.structure import labels_from
from jaxlasso.api.targets import family_from
from jaxlasso.api.values import as_numbers
from jaxlasso.backend.types import Array
from jaxlasso.designs.entries import require_numbers
from jaxlasso.designs.forms import devices_of
from jaxlasso.designs.host_sparse import HostSparse
from jaxlasso.designs.mapped import is_integer_map
from jaxlasso.designs.moments import Moments, moments_of
from jaxlasso.designs.operator import Operator
from jaxlasso.designs.streaming import moments_in_batches
from jaxlasso.estimators.invalid import explain_invalid, require_finite
from jaxlasso.inference.result import Method
from jaxlasso.objective.custom import Custom
from jaxlasso.objective.problem import PenaltyOptions
from jaxlasso.solvers.plan import MAX_SHARED_GRAM

_FLOATS = (np.float64, np.float32)

# Each number's lowest and highest value.
_RANGES = {
    "alpha": (0, math.inf),
    "l1_ratio": (0, 1),
    "nu": (0, math.inf),
    "weight_eps": (0, math.inf),
    "pilot_alpha": (0, math.inf),
    "tol": (0, math.inf),
    "max_iter": (1, math.inf),
    "alphas": (0, math.inf),
    "false_selections": (0, math.inf),
    "weakness": (math.ulp(0), 1),
    "threshold": (0.5, 1),
    "eps": (math.ulp(0), 1),
}


class Targets(NamedTuple):
    values: np.ndarray
    """With a leading axis over the targets, and the rows on the last."""
    weights: Array | None
    loss: Any
    was_matrix: bool = False


def check_numbers(parameters: dict[str, Any]) -> None:
    if "alphas" in parameters:
        # Their number first, since the loop below reads each.
        grid_from(parameters["alphas"], None)
    for name, (low, high) in _RANGES.items():
        value: Any = parameters.get(name)
        if value is None and (name.endswith("eps") or name not in parameters):
            continue
        single = isinstance(value, numbers.Real)
        values: Any = [value] if single else as_numbers(name, value, shape=None).ravel().tolist()
        if not values or not all(low <= x <= high and math.isfinite(x) for x in values):
            bounds = f"at least {low}" if high == math.inf else f"between {low} and {high}"
            bounds = f"above 0 and at most {high}" if low == math.ulp(0) else bounds
            raise ValueError(f"{name} must be finite and {bounds}, not {value!r}.")
    inference = parameters.get("compute_inference", False)
    if not (isinstance(inference, bool | np.bool_) or str(inference) in get_args(Method)):
        raise ValueError(f'compute_inference must be True, False or "refit", not {inference!r}.')
    weights, pilot = parameters.get("penalty_weights"), parameters.get("pilot", "")
    if weights is not None and not (as_numbers("penalty_weights", weights, None) >= 0).all():
        raise ValueError("penalty_weights must not be negative or NaN. 0 frees, and inf excludes.")
    coef = 0.0 if isinstance(pilot, str | None) else np.asarray(as_numbers("pilot", pilot, None))
    if not np.isfinite(coef).all():
        raise ValueError("pilot contains NaN or infinity. Use 0 to exclude a feature.")


def check_structure(penalty: PenaltyOptions) -> None:
    bounds, groups = penalty.bounds, penalty.groups
    if bounds and not bounds.is_valid:
        raise ValueError(
            "bounds must have lower <= 0 <= upper, and no NaN. To keep a coefficient away from 0, "
            "move that much of its column into the offset."
        )
    if groups and penalty.weights is not None and not groups.is_constant(penalty.weights):
        raise ValueError("penalty_weights must be equal within each of feature_groups.")


def unwrapped(data: Any) -> Any:
    """A torch tensor, or a JAX array on one CPU, as a NumPy array."""
    if hasattr(type(data), "detach"):
        return data.numpy(force=True)
    return np.asarray(data) if isinstance(data, jax.Array) and not is_on_device(data) else data


def for_splitter(data: Any) -> Any:
    """`X` or `y` as scikit-learn's `LassoCV` passes it on: an array, or sparse rows."""
    if scipy.sparse.issparse(data):
        return data.tocsr()
    data = unwrapped(data)
    return data if isinstance(data, np.ndarray | jax.Array) else np.asarray(data, float)


def is_on_device(X: Any) -> bool:
    """Whether `X` is a JAX array on an accelerator, or spread over several devices."""
    return isinstance(X, jax.Array) and bool(devices_of(X))


def _is_matrix(X: Any) -> bool:
    return X.ndim == 2 and X.size > 0 and X.dtype.kind in "biuf"


def _checked_matrix(estimator: Any, X: Any, *, reset: bool, keep_mapped: bool) -> Any:
    """`X` in floating point, except where converting would mean loading or moving it."""
    X = unwrapped(X)
    ready = type(X) is np.ndarray and X.dtype in _FLOATS
    if ready and reset and _is_matrix(X):
        # `validate_data` would take a twentieth of a small fit to find that there are no names.
        vars(estimator).pop("feature_names_in_", None)
        estimator.n_features_in_ = X.shape[1]
        return X
    stays = is_on_device(X) or is_integer_map(X) or (keep_mapped and isinstance(X, np.memmap))
    if isinstance(X, Operator):
        raise ValueError(
            f"{type(estimator).__name__} takes arrays, and not an Operator. Use the functions: "
            "solve_lasso, lasso_path, cross_validate and Solution.predict."
        )
    if not (ready or isinstance(X, jax.Array) or scipy.sparse.issparse(X)):
        require_numbers("X", X, type(estimator).__name__)
    return validate_data(
        estimator,
        X,
        reset=reset,
        skip_check_array=(ready or stays) and _is_matrix(X),
        # Other formats become the first, whose size does not grow with the number of columns.
        accept_sparse=("coo", "csc", "csr"),
        dtype=_FLOATS,
        # A NaN reaches the sums that a fit takes anyway. `explain_invalid` then names it.
        ensure_all_finite=False,
    )


def checked_vector(estimator: Any, values: Any, name: str, n_rows: int) -> np.ndarray:
    values = np.asarray(values) if isinstance(values, jax.Array) else unwrapped(values)
    if not (type(values) is np.ndarray and values.dtype in _FLOATS and values.ndim in (1, 2)):
        if not scipy.sparse.issparse(values):
            require_numbers(name, values, type(estimator).__name__)
        values = check_array(
            values,
            ensure_2d=False,
            dtype=_FLOATS,
            ensure_all_finite=False,
            input_name=name,
            estimator=estimator,
        )
    if len(values) != n_rows or not values.size:
        raise ValueError(f"{name} has shape {values.shape}, but X has {n_rows} rows.")
    return np.asarray(values)


def _per_row(values: Any, n_rows: int) -> Any:
    return np.full(n_rows, float(values)) if isinstance(values, numbers.Real) else values


def checked_weights(estimator: Any, sample_weight: Any, n_rows: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = checked_vector(estimator, _per_row(sample_weight, n_rows), "sample_weight", n_rows)
    if not np.isfinite(weights).all():
        require_finite(estimator, "sample_weight", weights.reshape(n_rows, -1))
    if weights.ndim != 1 or weights.min() < 0:
        raise ValueError("sample_weight must be one number per row, and none may be negative.")
    return weights


def checked_offset(estimator: Any, offset: Any, n_rows: int) -> Array | None:
    if offset is None:
        return None
    offset = checked_vector(estimator, _per_row(offset, n_rows), "offset", n_rows)
    if offset.size != n_rows:
        raise ValueError(f"offset must be one number per row, but has shape {offset.shape}.")
    return offset.ravel().astype(float)


def _require_feature_order(estimator: Any) -> None:
    names = list(getattr(estimator, "feature_names_in_", ()))
    if not names:
        return
    by_feature = ("penalty_weights", "pilot", "feature_groups")
    given = [(option, getattr(estimator, option, None)) for option in by_feature]
    if isinstance(estimator.bounds, tuple | list):
        given += [(f"bounds[{i}]", bound) for i, bound in enumerate(estimator.bounds)]
    for option, values in given:
        labels = list(values.keys()) if hasattr(values, "keys") else names
        if labels != names and set(labels) == set(names):
            raise ValueError(f"{option} is used by position. Reorder it with {option}[X.columns].")


def _store_group_labels(estimator: Any) -> None:
    """`feature_groups` may be a function of a column's name. `feature_groups_` is the labels."""
    vars(estimator).pop("feature_groups_", None)
    given, size = estimator.feature_groups, estimator.n_features_in_
    if callable(given) and hasattr(estimator, "feature_names_in_"):
        given = [given(name) for name in estimator.feature_names_in_]
    if given is not None:
        estimator.feature_groups_ = np.fromiter(labels_from(given, size), object, size)


def training_inputs(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    offset: Any,
    *,
    reset: bool,
    needs_rows: bool,
) -> tuple[Inputs, bool]:
    """The data with `y` as `(targets, rows)`, and whether `y` was a matrix.

    Unless `needs_rows`, a tall memory-mapped `X` is streamed into its statistics.
    """
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    streams = (
        isinstance(X, np.memmap) and not needs_rows and X.shape[-1] <= min(len(X), MAX_SHARED_GRAM)
    )
    X = _checked_matrix(estimator, X, reset=reset, keep_mapped=streams)
    _require_feature_order(estimator)
    _store_group_labels(estimator)
    n_rows = X.shape[0]
    targets = estimator._targets(y, checked_weights(estimator, sample_weight, n_rows), n_rows)
    y, weights, offset = targets.values, targets.weights, checked_offset(estimator, offset, n_rows)
    if streams:
        moments = batch_moments(estimator, Inputs(X, y, weights, np.dtype(float), offset=offset))
        return Inputs(moments, None, None, np.dtype(float)), targets.was_matrix

    dtype = np.dtype(X.dtype if X.dtype in _FLOATS else float_type(X))
    if scipy.sparse.issparse(X):
        X = HostSparse.of(X, float)
    elif is_on_device(X):
        X = X.astype(dtype)
    weights = None if weights is None else weights.astype(float, copy=False)
    family = family_from(targets.loss, n_rows, dtype)
    if isinstance(family, Custom) and family.has_kink_at(y[0]):
        raise ValueError(
            "loss has a kink where a prediction equals its target, so a fit would not converge. "
            "Round it off, as optax.huber_loss does the absolute error."
        )
    return Inputs(X, y, weights, dtype, family=family, offset=offset), targets.was_matrix


def batch_moments(estimator: Any, inputs: Inputs) -> Moments:
    """The statistics of a checked batch, in float64 and on the host."""
    if isinstance(inputs.X, Moments):
        return inputs.X
    X, y, weights = inputs.X, inputs.y, inputs.sample_weight
    y = y if inputs.offset is None else y - inputs.offset
    if isinstance(X, HostSparse):
        moments = moments_of(X, y, weights)
    else:
        moments = moments_in_batches(X, y, weights)
    if not math.isfinite(moments.xx.trace() + moments.yy.sum()):
        explain_invalid(estimator, inputs)
    return moments


def prediction_matrix(estimator: Any, X: Any) -> Any:
    fitted = list(getattr(estimator, "feature_names_in_", ()))
    given = list(getattr(X, "columns", ())) if fitted else []
    if given != fitted and len(given) == len(fitted) and set(given) == set(fitted):
        moved = [(new, old) for new, old in zip(given, fitted, strict=True) if new != old][:10]
        raise ValueError(
            "The feature names should match those that were passed during fit.\n"
            "Feature names must be in the same order as they were in fit.\n"
            + "".join(f"- {new!r} stands where {old!r} stood\n" for new, old in moved)
            + "Reorder them with X[list(model.feature_names_in_)]."
        )
    return _checked_matrix(estimator, X, reset=False, keep_mapped=True)
