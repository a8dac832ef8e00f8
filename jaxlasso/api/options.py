"""Options, checked and gathered into pytrees whose numbers are traced."""

import numbers
import operator
from typing import Any, Literal

import numpy as np

from jaxlasso.api.structure import bounds_from, groups_from
from jaxlasso.api.values import as_count, as_flag, as_numbers, as_optional, require_one_of
from jaxlasso.backend.arrays import is_traced
from jaxlasso.backend.types import Array, Scalar, pytree, static
from jaxlasso.objective.problem import PenaltyOptions
from jaxlasso.solvers.control import Control, SolverName, Stopping
from jaxlasso.solvers.plan import forced_plan

PilotKind = Literal["ridge", "ols", "lasso"]

# Far more than any path needs. A longer grid is a mistake, which would fill the memory.
_MAX_ALPHAS = 10**7

OLS_NEEDS_ROWS = (
    'pilot="ols" needs at least as many rows as unknowns (the features and the intercept). '
    'Use pilot="ridge", which works with any number of rows.'
)


@pytree
class Adaptation:
    nu: Scalar
    weight_eps: Scalar | None
    pilot_alpha: Scalar
    pilot_coef: Array | None
    pilot: PilotKind | None = static()


@pytree
class Model:
    penalty: PenaltyOptions
    adaptation: Adaptation | None
    fit_intercept: bool = static()


@pytree
class Grid:
    """`count` alphas, from `alpha_max` down to `eps` times it."""

    eps: Array | None
    count: int = static()


def length_of(grid: Grid | Array) -> int:
    return grid.count if isinstance(grid, Grid) else grid.size


def model_from(
    n_features: int,
    l1_ratio: Any,
    penalty_weights: Any,
    fit_intercept: bool,
    standardize: bool,
    positive: bool,
    bounds: Any = None,
    feature_groups: Any = None,
    adaptation: Adaptation | None = None,
) -> Model:
    l1_ratio = as_numbers("l1_ratio", l1_ratio)
    known = None if is_traced(l1_ratio) else float(l1_ratio)
    penalty = PenaltyOptions(
        l1_ratio=l1_ratio,
        weights=as_optional("penalty_weights", penalty_weights, (n_features,)),
        standardize=as_flag("standardize", standardize),
        bounds=bounds_from(bounds, as_flag("positive", positive), n_features),
        groups=groups_from(feature_groups, n_features),
        has_l1=known != 0,
        has_ridge=known != 1,
    )
    if penalty.groups and penalty.bounds:
        raise ValueError(
            "feature_groups cannot be combined with bounds or positive: a bound would hold some of "
            "a group at 0, or cut it short, while the rest is in the model. Use one or the other."
        )
    return Model(penalty, adaptation, as_flag("fit_intercept", fit_intercept))


def adaptation_from(
    coef_shape: tuple[int, ...],
    nu: Any = 1.0,
    weight_eps: Any = None,
    pilot: Any = "ridge",
    pilot_alpha: Any = 0.01,
) -> Adaptation:
    named = isinstance(pilot, str) or pilot is None
    if named:
        require_one_of("pilot, unless it is an array of coefficients,", pilot, PilotKind)
    kind: Any = pilot if named else None
    return Adaptation(
        nu=as_numbers("nu", nu),
        weight_eps=as_optional("weight_eps", weight_eps),
        pilot_alpha=as_numbers("pilot_alpha", pilot_alpha),
        pilot_coef=None if named else as_numbers("pilot", pilot, coef_shape),
        pilot=kind,
    )


def control_from(
    dtype: Any,
    solver: SolverName = "auto",
    tol: Any = 1e-4,
    max_iter: Any = 1000,
    stopping: Stopping = "gap",
    max_support: Any = None,
) -> Control:
    require_one_of("solver", solver, SolverName)
    require_one_of("stopping", stopping, Stopping)
    if solver == "auto" and stopping != "gap":
        raise ValueError('stopping="coef_change" needs solver="cd" or solver="fista".')
    if max_support is not None:
        max_support = as_count("max_support", max_support)
        if solver != "auto":
            raise ValueError('max_support needs solver="auto": the others have no working set.')
    tol, max_iter = as_numbers("tol", tol), as_numbers("max_iter", max_iter)
    return Control(tol, max_iter, solver, stopping, max_support, np.dtype(dtype), forced_plan())


def grid_from(alphas: Any, eps: Any) -> Grid | Array:
    """An automatic grid if `alphas` is a count, and otherwise the alphas themselves."""
    count = int(alphas) if isinstance(alphas, numbers.Integral) else operator.length_hint(alphas)
    if count > _MAX_ALPHAS:
        raise ValueError(
            f"alphas must count at most {_MAX_ALPHAS:,} points, not {count:,}. 100 is usual."
        )
    if isinstance(alphas, numbers.Integral):
        if alphas < 1:
            raise ValueError(f"alphas must count at least 1 point, not {alphas}.")
        return Grid(as_optional("eps", eps), count)
    alphas = as_numbers("alphas", alphas, shape=None)
    if alphas.ndim != 1 or not alphas.size:
        raise ValueError(
            "alphas must be a Python integer (a count, which cannot be traced) or a vector of at "
            f"least one value, but has shape {alphas.shape}."
        )
    return alphas
