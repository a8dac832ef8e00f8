"""From prepared data and a model's options to a solution: pilot, weights, grid and solve."""

from typing import Any

import numpy as np

from jaxlasso.api.options import OLS_NEEDS_ROWS, Adaptation, Grid, Model
from jaxlasso.api.solution import AdaptiveSolution, Solution
from jaxlasso.api.solve import solve
from jaxlasso.api.tape import is_replaying
from jaxlasso.backend.arrays import divide, epsilon, huge, is_traced, namespace, root
from jaxlasso.backend.flow import choose, cond, jit_on_device
from jaxlasso.backend.types import Array, PerFeature, Scalar, abs, pytree, replace
from jaxlasso.objective.bounds import Bounds
from jaxlasso.objective.data import Data
from jaxlasso.objective.optimality import rounding
from jaxlasso.objective.problem import PenaltyOptions, Problem, groups_of, penalise
from jaxlasso.solvers.control import Control, Fit, Status

# No alpha zeroes a ridge fit. As in glmnet, its grid is that of this L1 ratio.
_MIN_GRID_L1_RATIO = 1e-3
_DEFAULT_GRID_EPS = 1e-3
# The default `weight_eps`, as a share of the coefficient that would explain all of `y`'s spread.
_RELATIVE_WEIGHT_EPS = 1e-8
# `alpha_max` is raised by this many rounding errors, so that any solve at it finds nothing.
_ROUNDED_UP = 6
# Rounds for fitting the free features. The user's `max_iter` may count sweeps, or be tiny.
_FREE_ROUNDS = 100


def weights_from(pilot: Array, nu: Array, eps: Array) -> Array:
    xp, size = namespace(pilot), abs(pilot) + eps
    # An overflow is masked before the power, whose derivative it would turn into NaN.
    infinite = (nu > 0) & (size**nu < 1 / huge(size.dtype))
    return xp.where(infinite, np.inf, xp.where(infinite | (size == 0), 1, size) ** -nu)


@pytree
class Pilot:
    coef: PerFeature
    weights: PerFeature
    status: Scalar
    nu: Scalar


@pytree
class PreparedModel:
    """A model on some data, with everything settled but alpha."""

    data: Data
    penalty: PenaltyOptions
    pilot: Pilot | None = None

    def problem(self, alphas: Array) -> Problem:
        return penalise(self.data, self.penalty, alphas)

    def alpha_max(self, control: Control, if_no_optimum: float = 0) -> Array:
        """`alpha_max` at `l1_ratio=1`. Divide by `l1_ratio` for other values.

        If no alpha has an optimum, the default gives a grid, on which the solves can say so.
        """
        xp, loss = namespace(self.data.weight), self.data.loss
        one = xp.ones((), self.data.weight.dtype)
        problem = penalise(
            self.data, replace(self.penalty, l1_ratio=one, has_l1=True, has_ridge=False), one[None]
        )
        penalty, correlation = problem.penalty, loss.null_correlation
        coef = xp.zeros_like(correlation)
        exists: Any = True
        if self.penalty.weights is not None:
            # Regress out the free features. With none, `max_iter=0` leaves `coef` at 0 at no cost.
            free = (penalty.thresholds == 0) & ~penalty.excluded
            effort = Control(control.tol, xp.where(free.any(), _FREE_ROUNDS, 0))
            fit = solve(replace(problem, penalty=penalty.of_free_features()), None, effort)
            coef, exists = fit.coef[0], fit.status[0] != Status.NO_OPTIMUM.value
            columns = problem.design.differentiable() if is_replaying() else problem.design
            correlation = cond(
                free.any(), lambda: loss.evaluate(columns, coef)[1].correlation, lambda: correlation
            )
        noise = rounding(loss, coef) + loss.null_noise(coef)
        pull = penalty.pull(correlation)
        if penalty.groups:
            noise = penalty.pull(noise + 0 * correlation)
        pull = xp.where(penalty.excluded | (pull <= noise), 0, pull + _ROUNDED_UP * noise)
        top = divide(pull, penalty.thresholds).max() * (1 + epsilon(control.dtype))
        return xp.where(problem.valid, choose(exists, top, if_no_optimum), np.nan)

    def alphas(self, grid: Grid | Array, control: Control) -> Array:
        """The alphas of an automatic grid, or those given."""
        if not isinstance(grid, Grid):
            return grid
        top = self.alpha_max(control)
        xp = namespace(top)
        eps: Any = grid.eps
        top = xp.where(top == 0, 1, top / xp.maximum(self.penalty.l1_ratio, _MIN_GRID_L1_RATIO))
        if eps is None:
            eps = _DEFAULT_GRID_EPS ** (1 if self.pilot is None else 1 + self.pilot.nu)
        eps = xp.where((eps > 0) & (eps <= 1), eps, np.nan).astype(top.dtype)
        return top * eps ** np.linspace(0, 1, grid.count, dtype=top.dtype)

    def solve(self, alphas: Array, init: Array | None, control: Control) -> Solution:
        """The path at `alphas`, from coefficients `init` in the user's units."""
        problem = self.problem(alphas)
        fit = solve(problem, None if init is None else problem.starting_point(init), control)
        return _solution_of(problem, fit, self.penalty.bounds, self.pilot, control)


@jit_on_device
def _solution_of(
    problem: Problem, fit: Fit, bounds: Bounds | None, pilot: Pilot | None, control: Control
) -> Solution:
    xp, status = namespace(fit.coef), fit.status
    coef, intercept = problem.in_user_units(fit.coef, fit.intercept)
    if bounds and bounds.has_caps:
        # Scaling there and back would leave a coefficient one rounding error off its bound.
        sides = problem.penalty.cap_sides(fit.coef).reshape(coef.shape)
        coef = bounds.pinned(bounds.clipped(coef), sides)
    if control.solver == "auto" and control.dtype != np.float64:
        # Rounding the answer to the type of the results can alone miss a very small `tol`.
        missed = (control.tol < epsilon(control.dtype) / 2) & fit.coef.any(-1)
        status = xp.where(missed & (status == Status.CONVERGED.value), Status.STALLED.value, status)
    invalid, gap = status == Status.INVALID.value, fit.gap
    if is_traced(invalid) or invalid.any():
        coef, intercept, gap = (xp.where(invalid, np.nan, x.T).T for x in (coef, intercept, gap))
    fields: dict[str, Any] = {"coef": coef, "intercept": intercept, "alpha": problem.alpha}
    fields |= {"gap": gap, "n_iter": fit.n_iter, "loss": problem.loss.family.name}
    fields["status"] = status if pilot is None else xp.maximum(status, pilot.status)
    if pilot is None:
        return Solution(**fields)
    pilot_coef, weights = (
        xp.broadcast_to(x.reshape(coef.shape[1:]), coef.shape) for x in (pilot.coef, pilot.weights)
    )
    return AdaptiveSolution(**fields, pilot_coef=pilot_coef, weights=weights)


def prepare_model(data: Data, model: Model, control: Control) -> PreparedModel:
    """Fit the pilot, if the model has one, and put its weights in the penalty."""
    adaptation, penalty, scaling = model.adaptation, model.penalty, data.design.scaling
    if adaptation is None:
        return PreparedModel(data, penalty)
    xp = namespace(scaling.norm)
    coef, status = adaptation.pilot_coef, xp.zeros((), "int32")
    if coef is None:
        fitted = _fit_pilot(data, penalty.weights, adaptation, control)
        coef, status = fitted.coef[0], fitted.status[0]
    coef = data.per_coefficient(coef)
    unit = scaling.spread if penalty.standardize else 1
    eps, nu = adaptation.weight_eps, adaptation.nu
    if eps is None:
        spread = root(2 * data.loss.null_value / data.loss.null_curvature)
        eps = _RELATIVE_WEIGHT_EPS * spread * scaling.inverse_norm * unit
    size = coef * unit
    if groups := groups_of(data, penalty.groups):
        size = groups.root_mean_square(size)
        eps = groups.root_mean_square(eps) if adaptation.weight_eps is None else eps
    weights = weights_from(size, nu, eps)
    valid = data.valid & (xp.isfinite(coef + eps + nu) & (eps >= 0) & (nu >= 0)).all()
    if not is_replaying():
        # The weights put alpha in the units of y squared, and the solvers square it again.
        valid &= data.loss.null_value < huge(float)
    return PreparedModel(
        replace(data, valid=valid),
        replace(
            penalty, adaptive_weights=xp.where((size if groups else coef) == 0, np.inf, weights)
        ),
        Pilot(coef, weights, status, nu),
    )


def _fit_pilot(
    data: Data, penalty_weights: Array | None, adaptation: Adaptation, control: Control
) -> Solution:
    xp, alpha = namespace(data.weight), adaptation.pilot_alpha[None]
    if penalty_weights is not None:
        # Only freeing and excluding reach the pilot.
        ordinary = (penalty_weights > 0) & xp.isfinite(penalty_weights)
        penalty_weights = xp.where(ordinary, 1, penalty_weights)
    is_lasso = adaptation.pilot == "lasso"
    l1_ratio = xp.asarray(is_lasso, alpha.dtype)
    options = PenaltyOptions(
        l1_ratio, penalty_weights, standardize=True, has_l1=is_lasso, has_ridge=not is_lasso
    )
    model = PreparedModel(data, options)
    # A plain solver's gap is about the square of its error, and the weights need the error small.
    aim = control.tol**2 if control.solver != "auto" and control.stopping == "gap" else control.tol
    inner = replace(control, tol=aim, max_support=None)

    if is_lasso:
        alpha = alpha * model.alpha_max(control)
    elif adaptation.pilot == "ols":
        alpha = xp.zeros_like(alpha)
        used = ~model.problem(alpha).penalty.excluded.reshape(-1, data.design.coef_shape[-1])[0]
        determined = used.sum() + data.fit_intercept <= data.n_rows
        if not is_traced(determined) and not determined and data.valid:
            raise ValueError(OLS_NEEDS_ROWS)
        model = PreparedModel(replace(data, valid=data.valid & determined), options)
    pilot = model.solve(alpha, None, inner)
    good_enough = (aim < control.tol) & (pilot.gap <= control.tol)
    return replace(pilot, status=xp.where(good_enough, 0, pilot.status))
