"""The Lasso, the elastic net and ridge regression."""

from typing import Any

import jax
from jax.typing import ArrayLike

from jaxlasso.api.execution import call
from jaxlasso.api.inputs import Inputs
from jaxlasso.api.model import prepare_model
from jaxlasso.api.options import Grid, Model, control_from, grid_from, length_of, model_from
from jaxlasso.api.solution import Solution
from jaxlasso.api.targets import LossOption
from jaxlasso.api.values import as_numbers, as_optional
from jaxlasso.backend.arrays import divide, namespace
from jaxlasso.backend.types import Array, row_of
from jaxlasso.solvers.control import Control, SolverName, Stopping


def solve_model(
    inputs: Inputs, model: Model, grid: Any, init: Array | None, control: Control
) -> Any:
    single = not isinstance(grid, Grid) and grid.ndim == 0
    prepared = prepare_model(inputs.prepared_for(model, control, length_of(grid)), model, control)
    path = prepared.solve(grid[None] if single else prepared.alphas(grid, control), init, control)
    return row_of(path, 0) if single else path


def solve_at(inputs: Inputs, model: Model, grid: Grid | Array, init: Any, control: Control) -> Any:
    """One solution if `grid` is a single alpha, and otherwise a path."""
    init = as_optional("init", init, inputs.coef_shape)
    return call(solve_model, inputs, model, grid, init, control)


def solve_lasso(
    X: Any,
    y: ArrayLike | None,
    alpha: ArrayLike,
    *,
    loss: LossOption = "squared",
    offset: ArrayLike | None = None,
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
) -> Solution:
    """Solve the Lasso, or with `l1_ratio < 1` the elastic net.

    With sample weights `s` and penalty weights `v`, this minimises

        sum(s * loss(offset + intercept + X @ coef, y)) / sum(s)
            + alpha * sum(v * (l1_ratio * |coef| + (1 - l1_ratio) / 2 * coef**2))

    It works under `jit`, `vmap` and `scan`, and differentiates. Numbers are traced, so new values
    compile nothing; a bad value gives `Status.INVALID` and NaN coefficients.

    Args:
        X: A dense matrix (which may be sharded), a `BCOO`, `BCSR`, SciPy or `SparseMatrix`
            sparse one, an `Operator`, or `Moments`.
        y: The target, one value per row. `None` with `Moments`.
        alpha: The strength of the penalty. At 0 the fit is unpenalised.
        loss: `"squared"` is half the squared error. `"logistic"` takes `y` between 0 and 1, and
            `"poisson"` takes counts or rates. For `"multinomial"`, `y` has a column per class, and
            `coef` a row. Or any convex, differentiable `loss(predictions, targets)` that gives one
            value per row, such as `optax.huber_loss`.
        offset: A known part of the linear predictor, in the shape of `y`: for counts, the log of
            each row's exposure.
        l1_ratio: The share of the penalty that is L1. 0 is ridge.
        penalty_weights: One per feature, used as given. 0 frees a feature and `inf` excludes it.
        sample_weight: One per row. A whole number acts as that many copies of the row.
        fit_intercept: Whether to fit an unpenalised intercept.
        standardize: Whether to penalise columns as if each had a standard deviation of 1.
            Coefficients come back in the units of `X` either way.
        positive: Whether to keep every coefficient non-negative.
        bounds: `(lower, upper)` for the coefficients, in the units of `X`: each a number, one per
            feature, or None for no bound. They must have 0 between them.
        feature_groups: A label for each feature. Those with the same label enter and leave the
            model together: their `sum(|coef|)` becomes `sqrt(size) * norm(coef)`. They need equal
            `penalty_weights`, and no bounds. The labels cannot be traced.
        solver: `"auto"` is exact and the fastest. `"cd"` and `"fista"` are the textbook methods.
        tol: The largest relative duality gap to accept and, with `"auto"`, the largest error in a
            standardised coefficient, relative to the largest.
        max_iter: The most rounds (`"auto"`), sweeps (`"cd"`) or steps (`"fista"`) for one alpha.
        stopping: With `"cd"` or `"fista"`, `"coef_change"` stops once no coefficient moves by
            `tol`, which certifies nothing.
        init: Coefficients to start from, in the units of `X`. If one is not finite, the start is 0.
        max_support: The most non-zero coefficients that are of interest, like glmnet's `dfmax`.
            The working set has room for only a few more, which saves compilation and memory. An
            alpha that needs more gets `Status.MAX_SUPPORT`.

    Raises:
        ValueError: If a shape or an option is wrong.

    Examples:
        >>> X = jax.numpy.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
        >>> solution = solve_lasso(X, 10 + X @ jax.numpy.array([3, 0.5]), 1.0)
        >>> solution.coef.tolist(), solution.intercept.item(), solution.converged.item()
        ([2.0, 0.0], 10.0, True)
    """
    inputs = Inputs.of(X, y, sample_weight, loss, offset)
    options = fit_intercept, standardize, positive, bounds, feature_groups
    model = model_from(inputs.n_features, l1_ratio, penalty_weights, *options)
    control = control_from(inputs.dtype, solver, tol, max_iter, stopping, max_support)
    return solve_at(inputs, model, as_numbers("alpha", alpha), init, control)


def lasso_path(
    X: Any,
    y: ArrayLike | None,
    alphas: int | ArrayLike = 100,
    *,
    loss: LossOption = "squared",
    offset: ArrayLike | None = None,
    eps: ArrayLike = 1e-3,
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
) -> Solution:
    """Solve at many alphas, each from the one before. Other arguments are `solve_lasso`'s.

    Args:
        alphas: The alphas, in any order, or how many to space geometrically from `alpha_max`
            (1 where that is 0) down to `eps` times it.
        eps: The smallest alpha of an automatic grid, over the largest.

    Returns:
        A `Solution` whose fields have a leading axis, in the order of `alphas`.

    Examples:
        >>> X = jax.numpy.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
        >>> lasso_path(X, X @ jax.numpy.array([3, 1.5]), [1.0, 4.0, 2.0]).coef.tolist()
        [[2.0, 0.5], [0.0, 0.0], [1.0, 0.0]]
    """
    inputs = Inputs.of(X, y, sample_weight, loss, offset)
    options = fit_intercept, standardize, positive, bounds, feature_groups
    model = model_from(inputs.n_features, l1_ratio, penalty_weights, *options)
    control = control_from(inputs.dtype, solver, tol, max_iter, stopping, max_support)
    return solve_at(inputs, model, grid_from(alphas, eps), init, control)


def _alpha_max(inputs: Inputs, model: Model, control: Control) -> Array:
    prepared = prepare_model(inputs.prepared(model.fit_intercept, 0), model, control)
    top = prepared.alpha_max(control, if_no_optimum=float("nan"))
    for_ridge = namespace(top).where(top > 0, float("inf"), top)
    return divide(top, model.penalty.l1_ratio, otherwise=for_ridge)


def alpha_max(
    X: Any,
    y: ArrayLike | None,
    *,
    loss: LossOption = "squared",
    offset: ArrayLike | None = None,
    l1_ratio: ArrayLike = 1.0,
    penalty_weights: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    positive: bool = False,
    bounds: Any = None,
    feature_groups: Any = None,
) -> jax.Array:
    """The smallest alpha at which every penalised coefficient is 0. Arguments are `solve_lasso`'s.

    Free features are regressed out first. It is infinite for ridge. It is NaN for invalid input,
    and where free features leave no optimum.
    """
    inputs = Inputs.of(X, y, sample_weight, loss, offset)
    options = fit_intercept, standardize, positive, bounds, feature_groups
    model = model_from(inputs.n_features, l1_ratio, penalty_weights, *options)
    return call(_alpha_max, inputs, model, control_from(inputs.dtype))


def solve_ridge(
    X: Any,
    y: ArrayLike | None,
    alpha: ArrayLike,
    *,
    loss: LossOption = "squared",
    offset: ArrayLike | None = None,
    penalty_weights: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    solver: SolverName = "auto",
    tol: ArrayLike = 1e-4,
    max_iter: ArrayLike = 1000,
    stopping: Stopping = "gap",
) -> Solution:
    """Solve ridge regression: scikit-learn's `Ridge(n * alpha)`. Arguments are `solve_lasso`'s.

    `"auto"` factorises the smaller side of a dense `X`, and uses conjugate gradients on a sparse
    one. For non-negative ridge, use `solve_lasso` with `l1_ratio=0`.
    """
    inputs = Inputs.of(X, y, sample_weight, loss, offset)
    model = model_from(inputs.n_features, 0.0, penalty_weights, fit_intercept, standardize, False)
    control = control_from(inputs.dtype, solver, tol, max_iter, stopping)
    return solve_at(inputs, model, as_numbers("alpha", alpha), None, control)
