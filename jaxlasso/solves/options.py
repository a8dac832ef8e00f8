"""Options, checked and gathered into pytrees whose numbers are traced."""

import numbers
from typing import Any, Literal, get_args

import jax
import numpy as np

from jaxlasso.problem.arrays import Array, pytree, static
from jaxlasso.problem.objective import Penalty
from jaxlasso.solvers.control import Control, Solver, Stopping

PilotKind = Literal["ridge", "ols", "lasso"]

OLS_NEEDS_ROWS = (
    'pilot="ols" needs at least as many rows as unknowns (the features and the intercept). '
    'Use pilot="ridge", which works with any number of rows.'
)


@pytree
class Adaptation:
    nu: Array
    weight_eps: Array
    pilot_alpha: Array
    pilot_coef: Array | None
    pilot: PilotKind | None = static()


@pytree
class Model:
    penalty: Penalty
    adaptation: Adaptation | None
    fit_intercept: bool = static()


@pytree
class Grid:
    """`count` alphas, from `alpha_max` down to `eps` times it."""

    eps: Array | None
    count: int = static()


def require_one_of(name: str, value: Any, choices: Any) -> None:
    if not (isinstance(value, str) and value in get_args(choices)):
        raise ValueError(f"{name} must be one of {get_args(choices)}, not {value!r}.")


def as_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def as_numbers(name: str, value: Any, dtype: Any, shape: tuple[int, ...] | None = ()) -> Array:
    """`value` in `dtype`. A Python number gets the same type as an array, so neither recompiles."""
    array = value
    if not isinstance(value, jax.Array):
        traced = isinstance(value, list | tuple) and any(isinstance(x, jax.Array) for x in value)
        array = (jax.numpy if traced else np).asarray(value)
    if array.dtype.kind in "OUScMm":
        raise ValueError(f"{name} must hold real numbers, but has type {array.dtype}.")
    if shape is not None and array.shape != shape:
        wanted = f"have shape {shape}" if shape else "be one number (use vmap for several)"
        raise ValueError(f"{name} must {wanted}, but has shape {array.shape}.")
    if array.dtype == dtype and not getattr(array, "weak_type", False):
        return array
    return array.astype(dtype)


def as_optional(name: str, value: Any, dtype: Any, shape: tuple[int, ...] = ()) -> Array | None:
    return None if value is None else as_numbers(name, value, dtype, shape)


def model_from(
    dtype: Any,
    n_features: int,
    l1_ratio: Any,
    penalty_weights: Any,
    fit_intercept: bool,
    standardize: bool,
    positive: bool,
    adaptation: Adaptation | None = None,
) -> Model:
    penalty = Penalty(
        l1_ratio=as_numbers("l1_ratio", l1_ratio, dtype),
        weights=as_optional("penalty_weights", penalty_weights, dtype, (n_features,)),
        standardize=as_flag("standardize", standardize),
        positive=as_flag("positive", positive),
    )
    return Model(penalty, adaptation, as_flag("fit_intercept", fit_intercept))


def adaptation_from(
    dtype: Any,
    n_features: int,
    nu: Any = 1.0,
    weight_eps: Any = 1e-8,
    pilot: Any = "ridge",
    pilot_alpha: Any = 0.01,
) -> Adaptation:
    named = isinstance(pilot, str) or pilot is None
    if named:
        require_one_of("pilot, unless it is an array of coefficients,", pilot, PilotKind)
    return Adaptation(
        nu=as_numbers("nu", nu, dtype),
        weight_eps=as_numbers("weight_eps", weight_eps, dtype),
        pilot_alpha=as_numbers("pilot_alpha", pilot_alpha, dtype),
        pilot_coef=None if named else as_numbers("pilot", pilot, dtype, (n_features,)),
        pilot=pilot if named else None,
    )


def control_from(
    dtype: Any, solver: Solver, tol: Any, max_iter: Any, stopping: Stopping = "gap"
) -> Control:
    require_one_of("solver", solver, Solver)
    require_one_of("stopping", stopping, Stopping)
    if solver == "auto" and stopping != "gap":
        raise ValueError('stopping="coef_change" needs solver="cd" or solver="fista".')
    if isinstance(max_iter, numbers.Real):
        max_iter = min(max_iter, 2**31 - 1)
    return Control(
        as_numbers("tol", tol, dtype), as_numbers("max_iter", max_iter, np.int32), solver, stopping
    )


def grid_from(dtype: Any, alphas: Any, eps: Any) -> Grid | Array:
    """An automatic grid if `alphas` is a count, and otherwise the alphas themselves."""
    if isinstance(alphas, numbers.Integral):
        if alphas < 1:
            raise ValueError(f"alphas must count at least 1 point, not {alphas}.")
        return Grid(as_optional("eps", eps, dtype), int(alphas))
    alphas = as_numbers("alphas", alphas, dtype, shape=None)
    if alphas.ndim != 1 or not alphas.size:
        raise ValueError(
            "alphas must be a Python integer (a count, which cannot be traced) or a vector of at "
            f"least one value, but has shape {alphas.shape}."
        )
    return alphas
