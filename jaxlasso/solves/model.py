"""From prepared data and a model's options to a solution: pilot, weights, grid and solve.

Pure functions trace this code and estimators run it on NumPy arrays.
"""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxlasso.problem.arrays import Array, divide, huge, namespace, on_host, pytree
from jaxlasso.problem.data import Data
from jaxlasso.problem.objective import Penalty, Problem, penalise
from jaxlasso.solvers.control import Control, Fit, Status
from jaxlasso.solves.core import solve, solve_without_l1
from jaxlasso.solves.options import OLS_NEEDS_ROWS, Adaptation, Grid, Model
from jaxlasso.solves.solution import AdaptiveSolution, Solution

# No alpha zeroes a ridge fit. As in glmnet, its grid is that of this L1 ratio.
_MIN_GRID_L1_RATIO = 1e-3
_DEFAULT_GRID_EPS = 1e-3
# `alpha_max` is raised by this many rounding errors, so that any solve at it finds nothing.
_ROUNDED_UP = 6


def weights_from(pilot: Array, nu: Array, eps: Array) -> Array:
    xp, size = namespace(pilot), abs(pilot) + eps
    # An overflow is masked before the power, whose derivative it would turn into NaN.
    infinite = (nu > 0) & (size**nu < 1 / huge(size.dtype))
    return xp.where(infinite, float("inf"), xp.where(infinite | (size == 0), 1, size) ** -nu)


@pytree
class Pilot:
    coef: Array
    weights: Array
    status: Array
    nu: Array


@pytree
class Posed:
    """A model on some data, with everything settled but alpha."""

    data: Data
    penalty: Penalty
    pilot: Pilot | None = None

    def problem(self, alphas: Array) -> Problem:
        return penalise(self.data, self.penalty, alphas)

    def alpha_max(self, control: Control) -> Array:
        """For `l1_ratio = 1`. Any other divides this by itself."""
        xp, norm = namespace(self.data.design.scaling.norm), self.data.design.scaling.norm
        penalty = dataclasses.replace(self.penalty, l1_ratio=xp.ones((), norm.dtype))
        problem = penalise(self.data, penalty, xp.ones(1, norm.dtype))
        coef, correlation = xp.zeros_like(norm), problem.response.correlation
        if penalty.weights is not None:
            free_only = dataclasses.replace(problem, excluded=problem.excluded | (problem.l1 > 0))
            coef = solve(free_only, None, Control(control.tol, control.max_iter)).coef[0]
            correlation, _ = problem.design.evaluate(problem.response, coef)
        pull, rounding = problem.pull(correlation), problem.rounding(coef)
        pull = xp.where(problem.excluded | (pull <= rounding), 0, pull + _ROUNDED_UP * rounding)
        return xp.where(problem.valid, divide(pull, problem.l1).max(), float("nan"))

    def alphas(self, grid: Grid | Array, control: Control) -> Array:
        """The alphas of an automatic grid, or those given."""
        if not isinstance(grid, Grid):
            return grid
        top = self.alpha_max(control)
        xp, eps = namespace(top), grid.eps
        top = xp.where(top == 0, 1, top / xp.maximum(self.penalty.l1_ratio, _MIN_GRID_L1_RATIO))
        if eps is None:
            eps = _DEFAULT_GRID_EPS ** (1 if self.pilot is None else 1 + self.pilot.nu)
        eps = xp.where((eps > 0) & (eps <= 1), eps, float("nan")).astype(top.dtype)
        return top * eps ** xp.linspace(0, 1, grid.count, dtype=top.dtype)

    def solve(self, alphas: Array, init: Array | None, control: Control) -> Solution:
        """The path at `alphas`, from coefficients `init` in the user's units."""
        problem = self.problem(alphas)
        if init is not None:
            valid = problem.valid & namespace(init).isfinite(init).all()
            problem = dataclasses.replace(problem, valid=valid)
            init = problem.feasible(init * problem.design.scaling.norm)
        return solution_of(problem, solve(problem, init, control), self.pilot)


def solution_of(problem: Problem, fit: Fit, pilot: Pilot | None = None) -> Solution:
    xp = namespace(fit.coef)
    coef, intercept = problem.in_user_units(fit.coef)
    invalid = fit.status == Status.INVALID.value
    gap = fit.gap
    if not on_host(coef) or np.count_nonzero(invalid):
        coef = xp.where(invalid[:, None], float("nan"), coef)
        intercept, gap = (xp.where(invalid, float("nan"), x) for x in (intercept, gap))
    if pilot is None:
        return Solution(coef, intercept, problem.alpha, gap, fit.n_iter, fit.status)
    return AdaptiveSolution(
        coef,
        intercept,
        problem.alpha,
        gap,
        fit.n_iter,
        status=xp.maximum(fit.status, pilot.status),
        pilot_coef=xp.broadcast_to(pilot.coef, coef.shape),
        weights=xp.broadcast_to(pilot.weights, coef.shape),
    )


def row_of(path: Any, index: Array) -> Any:
    return jax.tree.map(lambda field: field[index], path)


def pose(data: Data, model: Model, control: Control) -> Posed:
    """Fit the pilot, if the model has one, and put its weights in the penalty."""
    adaptation, penalty, scaling = model.adaptation, model.penalty, data.design.scaling
    if adaptation is None:
        return Posed(data, penalty)
    xp = namespace(scaling.norm)
    coef, status = adaptation.pilot_coef, xp.zeros((), "int32")
    if coef is None:
        fitted = _fit_pilot(data, penalty.weights, adaptation, control)
        coef, status = fitted.coef[0], fitted.status[0]
    size = coef * scaling.spread if penalty.standardize else coef
    weights = weights_from(size, adaptation.nu, adaptation.weight_eps)
    valid = data.valid & xp.isfinite(coef).all() & (adaptation.weight_eps >= 0)
    valid &= (adaptation.nu >= 0) & xp.isfinite(adaptation.nu + adaptation.weight_eps)
    return Posed(
        dataclasses.replace(data, valid=valid),
        dataclasses.replace(penalty, adaptive_weights=xp.where(coef == 0, float("inf"), weights)),
        Pilot(coef, weights, status, adaptation.nu),
    )


def _fit_pilot(
    data: Data, penalty_weights: Array | None, adaptation: Adaptation, control: Control
) -> Solution:
    xp, alpha = namespace(data.design.scaling.norm), adaptation.pilot_alpha[None]
    if penalty_weights is not None:
        # Only freeing and excluding reach the pilot.
        ordinary = (penalty_weights > 0) & xp.isfinite(penalty_weights)
        penalty_weights = xp.where(ordinary, 1, penalty_weights)
    l1_ratio = xp.asarray(adaptation.pilot == "lasso", alpha.dtype)
    posed = Posed(data, Penalty(l1_ratio, penalty_weights, standardize=True))
    # A plain solver's gap is about the square of its error, and the weights need the error small.
    aim = control.tol**2 if control.solver != "auto" and control.stopping == "gap" else control.tol
    inner = Control(aim, control.max_iter, control.solver, control.stopping)

    if adaptation.pilot == "lasso":
        pilot = posed.solve(alpha * posed.alpha_max(control), None, inner)
    else:
        problem = posed.problem(alpha if adaptation.pilot == "ridge" else xp.zeros_like(alpha))
        if adaptation.pilot == "ols":
            determined = (~problem.excluded).sum() + data.fit_intercept <= data.n_rows
            if on_host(determined) and not determined:
                raise ValueError(OLS_NEEDS_ROWS)
            problem = dataclasses.replace(problem, valid=problem.valid & determined)
        pilot = solution_of(problem, solve_without_l1(problem, inner))
    good_enough = (aim < control.tol) & (pilot.gap <= control.tol)
    return dataclasses.replace(pilot, status=xp.where(good_enough, 0, pilot.status))
