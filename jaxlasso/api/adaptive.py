"""The Adaptive Lasso: a pilot estimate, weights from it, and a weighted Lasso."""

from typing import Any

from jax.typing import ArrayLike

from jaxlasso.api.inputs import Inputs
from jaxlasso.api.lasso import solve_at
from jaxlasso.api.options import PilotKind, adaptation_from, control_from, grid_from, model_from
from jaxlasso.api.solution import AdaptiveSolution
from jaxlasso.api.targets import LossOption
from jaxlasso.api.values import as_numbers
from jaxlasso.solvers.control import SolverName, Stopping


def solve_adaptive_lasso(
    X: Any,
    y: ArrayLike | None,
    alpha: ArrayLike,
    *,
    loss: LossOption = "squared",
    offset: ArrayLike | None = None,
    nu: ArrayLike = 1.0,
    weight_eps: ArrayLike | None = None,
    pilot: PilotKind | ArrayLike = "ridge",
    pilot_alpha: ArrayLike = 0.01,
    l1_ratio: ArrayLike = 1.0,
    penalty_weights: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    positive: bool = False,
    bounds: Any = None,
    feature_groups: Any = None,
    solver: SolverName = "auto",
    tol: ArrayLike = 1e-4,
    max_iter: ArrayLike = 1000,
    stopping: Stopping = "gap",
    init: ArrayLike | None = None,
    max_support: int | None = None,
) -> AdaptiveSolution:
    """Solve the Adaptive Lasso (Zou 2006). Other arguments are `solve_lasso`'s.

    Each feature's L1 penalty is multiplied by `1 / (|pilot| + weight_eps)**nu`, and a penalised
    feature whose pilot is exactly 0 is excluded. Derivatives pass through the pilot.

    Args:
        nu: How strongly the pilot steers the penalty.
        weight_eps: Keeps the weights finite. A number is used as given. By default it has no
            units: 1e-8 of the coefficient at which a column would explain all of `y`'s spread.
        pilot: `"ridge"` (glmnet's, on standardised columns), `"ols"`, `"lasso"`, or coefficients
            in the units of `X`. It is fitted under the same `loss`, and `"ols"` with no penalty.
        pilot_alpha: The ridge pilot's alpha, or the Lasso pilot's as a share of its `alpha_max`.

    Examples:
        >>> X = [[1, 1], [1, -1], [-1, 1], [-1, -1]]
        >>> solution = solve_adaptive_lasso(X, [2.5, 1.5, -1.5, -2.5], 1.0, pilot="ols")
        >>> [round(value, 3) for value in solution.coef.tolist()]
        [1.5, 0.0]
    """
    inputs = Inputs.of(X, y, sample_weight, loss, offset)
    adaptation = adaptation_from(inputs.coef_shape, nu, weight_eps, pilot, pilot_alpha)
    options = fit_intercept, standardize, positive, bounds, feature_groups
    model = model_from(inputs.n_features, l1_ratio, penalty_weights, *options, adaptation)
    control = control_from(inputs.dtype, solver, tol, max_iter, stopping, max_support)
    return solve_at(inputs, model, as_numbers("alpha", alpha), init, control)


def adaptive_lasso_path(
    X: Any,
    y: ArrayLike | None,
    alphas: int | ArrayLike = 100,
    *,
    loss: LossOption = "squared",
    offset: ArrayLike | None = None,
    eps: ArrayLike | None = None,
    nu: ArrayLike = 1.0,
    weight_eps: ArrayLike | None = None,
    pilot: PilotKind | ArrayLike = "ridge",
    pilot_alpha: ArrayLike = 0.01,
    l1_ratio: ArrayLike = 1.0,
    penalty_weights: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    positive: bool = False,
    bounds: Any = None,
    feature_groups: Any = None,
    solver: SolverName = "auto",
    tol: ArrayLike = 1e-4,
    max_iter: ArrayLike = 1000,
    stopping: Stopping = "gap",
    init: ArrayLike | None = None,
    max_support: int | None = None,
) -> AdaptiveSolution:
    """`solve_adaptive_lasso` at many alphas, with one pilot. The grid is as in `lasso_path`.

    Args:
        eps: By default `1e-3 ** (1 + nu)`. The weights stretch the range of useful alphas, and on
            the Lasso's grid a weak signal would never enter.
    """
    inputs = Inputs.of(X, y, sample_weight, loss, offset)
    adaptation = adaptation_from(inputs.coef_shape, nu, weight_eps, pilot, pilot_alpha)
    options = fit_intercept, standardize, positive, bounds, feature_groups
    model = model_from(inputs.n_features, l1_ratio, penalty_weights, *options, adaptation)
    control = control_from(inputs.dtype, solver, tol, max_iter, stopping, max_support)
    return solve_at(inputs, model, grid_from(alphas, eps), init, control)
