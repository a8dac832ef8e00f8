"""The state of the step functions, its gap, and one step of accelerated proximal gradient."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlasso.backend.arrays import divide, namespace
from jaxlasso.backend.flow import choose, cond, scan, while_loop
from jaxlasso.backend.linalg import probe_like
from jaxlasso.backend.reductions import peak
from jaxlasso.backend.types import Array, PerFeature, PerRow, Scalar, pytree, replace
from jaxlasso.designs.base import Design
from jaxlasso.designs.linear import conjugate_gradients, curvature_on, residual_above
from jaxlasso.objective.losses import Evaluation
from jaxlasso.objective.optimality import duality_gap, relative, rounding
from jaxlasso.objective.penalties import Penalty

# Curvatures are powers of this, and each step tries the next one down: longer steps, against more
# backtracking. Being discrete, they do not change when the data is perturbed.
_CURVATURE_RATIO = 1.05
# After a failed step the curvature is set this far above the one that was met.
_CURVATURE_MARGIN = 1.25
# Where curvature changes with the fit, one met far away says little. So it rises by at most this.
_CURVATURE_LEAP = 4
# Nor does it leave this range around the null model's.
_CURVATURE_RANGE = 1e12
# A step is lost in rounding below this many times the error in a correlation.
_LOST = 2
# Enough to find half of the steepest curvature, which is what a stable step needs.
_POWER_STEPS = 8
# A column's is 1, unless its norm was only estimated.
_MOST_SQUARED_NORM = 16


@pytree
class Objective:
    """A problem at one alpha."""

    design: Design
    loss: Any
    """A `SquaredError` or a `CurvedLoss`."""
    penalty: Penalty


@pytree
class Iterate:
    """Scaled coefficients, with the products that the next step would otherwise repeat."""

    coef: PerFeature
    residual: PerRow
    correlation: PerFeature
    last_move: PerFeature
    last_correlation_move: PerFeature
    momentum: Scalar
    curvature: Scalar
    """Over that of the rows in the null model."""

    @classmethod
    def at_rest(cls, objective: Objective, coef: Array, residual: Array | None = None) -> Self:
        xp, design = namespace(coef), objective.design
        residual = objective.loss.residual(design.apply(coef)) if residual is None else residual
        zeros, one = xp.zeros_like(coef), xp.ones((), coef.dtype)
        return cls(coef, residual, design.correlate(residual), zeros, zeros, one, one)


def gap_at(objective: Objective, state: Iterate) -> Array:
    """The relative gap, with the residual first projected off every unpenalised column."""
    design, loss, penalty, coef = objective.design, objective.loss, objective.penalty, state.coef
    slack, hessian = lax.stop_gradient(rounding(loss, coef)), design
    if loss.is_quadratic:
        evaluation = Evaluation(loss.value(coef, state.residual, design), state.correlation, slack)
    else:
        expansion = loss.expanded(design.apply(coef))
        evaluation = loss.evaluation(expansion, state.correlation, loss.null_curvature)
        hessian = loss.hessian_at(design, expansion)
    free = penalty.movable(coef) & penalty.free
    tilt = free * state.correlation

    def solve(operator: Any, rhs: Array) -> Array:
        enough = jnp.minimum(slack / 2, 1e-3 * peak(rhs))
        return conjugate_gradients(operator, free * rhs, residual_above(enough)).solution

    def after_projection() -> Array:
        move = lax.custom_linear_solve(curvature_on(hessian, free), tilt, solve, symmetric=True)
        gain, projected = move @ tilt / 2, ~free * (state.correlation - hessian.gram_product(move))
        rest = replace(evaluation, value=evaluation.value - gain, correlation=projected)
        # Beyond a parabola, the gain is only bounded, by Pearson's statistic of the move.
        gain *= 1 if loss.is_quadratic else 2
        return duality_gap(loss, penalty, coef, rest, slack) + relative(loss, abs(gain))

    return cond(
        peak(tilt) > slack,
        after_projection,
        lambda: duality_gap(loss, penalty, coef, evaluation, slack),
    )


def step_of_curvature(
    objective: Objective, state: Iterate, curvature: Array
) -> tuple[Iterate, Array]:
    """A FISTA step of length `1 / curvature`, and the curvature that it met.

    It restarts on overshoot, as in O'Donoghue and Candès (2015).
    """
    momentum = (1 + (1 + 4 * state.momentum**2) ** 0.5) / 2
    inertia = (state.momentum - 1) / momentum
    design, loss = objective.design, objective.loss
    ahead, unit = state.coef + inertia * state.last_move, loss.null_curvature
    if loss.is_quadratic:
        # Correlations are linear in the coefficients, so looking ahead needs no product.
        ahead_correlation = state.correlation + inertia * state.last_correlation_move
    else:
        ahead_correlation = design.correlate(loss.residual(design.apply(ahead)))
    coef = objective.penalty.prox(curvature * unit * ahead + ahead_correlation, curvature * unit)
    residual = loss.residual(design.apply(coef))
    correlation = design.correlate(residual)

    step, move = coef - ahead, coef - state.coef
    length, noise = step @ step, rounding(loss, ahead)
    met = divide(step @ (ahead_correlation - correlation) - noise * length**0.5, length * unit)
    momentum = choose(step @ move < 0, namespace(coef).ones_like(momentum), momentum)
    moves = move, correlation - state.correlation
    return Iterate(coef, residual, correlation, *moves, momentum, curvature), met


def proximal_gradient_step(objective: Objective, state: Iterate) -> Iterate:
    """A FISTA step (Beck and Teboulle 2009), whose length is found by backtracking."""
    xp, is_quadratic = namespace(state.coef), objective.loss.is_quadratic
    # Under squared error, no curvature exceeds the sum of the columns' squared norms.
    trace = _MOST_SQUARED_NORM * len(state.coef)
    least, most = (1, trace) if is_quadratic else (1 / _CURVATURE_RANGE, _CURVATURE_RANGE)

    def attempt(trial: tuple[Iterate, Any]) -> tuple[Iterate, Any]:
        new, met = step_of_curvature(objective, state, trial[0].curvature)
        # The test is false for NaN, too.
        too_long = (met > new.curvature) & (new.curvature < most)
        highest = most if is_quadratic else _CURVATURE_LEAP * new.curvature
        wanted = _CURVATURE_MARGIN * xp.clip(met, least, highest)
        wanted = _CURVATURE_RATIO ** xp.ceil(xp.log(wanted) / float(np.log(_CURVATURE_RATIO)))
        return replace(new, curvature=choose(too_long, wanted, new.curvature)), too_long

    untried = replace(state, curvature=xp.fmax(state.curvature / _CURVATURE_RATIO, least))
    return while_loop(lambda trial: trial[1], attempt, (untried, np.True_))[0]


def differentiable_step(objective: Objective, state: Iterate) -> Iterate:
    """A FISTA step whose derivatives stay stable, however many follow the optimum.

    Once steps are lost in rounding they meet no curvature, and never restart. Long steps with full
    momentum then leave the coefficients in place, but would make their derivatives grow.
    """
    # The length is one of a fixed set, so the search for it has no derivative.
    fixed, start = lax.stop_gradient((objective, state))
    tried = proximal_gradient_step(fixed, start)
    force = peak(tried.last_move) * tried.curvature * fixed.loss.null_curvature
    is_lost = force <= _LOST * rounding(fixed.loss, start.coef)
    curvature = cond(
        is_lost, lambda: _steepest_curvature(fixed, tried.coef), lambda: tried.curvature
    )
    state = replace(state, momentum=jnp.where(is_lost, 1, state.momentum))
    return step_of_curvature(objective, state, jnp.maximum(curvature, tried.curvature))[0]


def _steepest_curvature(objective: Objective, coef: Array) -> Array:
    """On the support, by the power method."""
    design, loss, support = objective.design, objective.loss, objective.penalty.movable(coef)
    if not loss.is_quadratic:
        design = loss.hessian_at(design, loss.expanded(design.apply(coef), differentiable=False))

    def power_step(vector: Array, _: Array) -> tuple[Array, Array]:
        product = curvature_on(design, support)(vector)
        return divide(product, peak(product)), peak(product)

    probe = support * probe_like(coef)
    steepest = scan(power_step, probe, jnp.arange(_POWER_STEPS))[1][-1]
    return _CURVATURE_MARGIN * steepest / loss.null_curvature
