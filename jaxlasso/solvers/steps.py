"""One sweep of coordinate descent, and one step of accelerated proximal gradient."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlasso.backend.arrays import divide, namespace
from jaxlasso.backend.flow import choose, cond, while_loop
from jaxlasso.backend.reductions import peak
from jaxlasso.backend.types import Array, PerFeature, PerRow, Scalar, pytree, replace
from jaxlasso.designs.base import Design
from jaxlasso.designs.linear import conjugate_gradients, curvature_on, residual_above
from jaxlasso.objective.losses import Loss
from jaxlasso.objective.optimality import duality_gap, relative, rounding
from jaxlasso.objective.penalties import Penalty

# Curvatures are powers of this, and each step tries the next one down: longer steps, against more
# backtracking. Being discrete, they do not change when the data is perturbed.
_CURVATURE_RATIO = 1.05
# After a failed step the curvature is set this far above the one that was met.
_CURVATURE_MARGIN = 1.25
# Coordinates that a sweep can pass over at once. More make each visit dearer.
_LOOKAHEAD = 32


@pytree
class Objective:
    """A problem at one alpha."""

    design: Design
    loss: Loss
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

    @classmethod
    def at_rest(cls, objective: Objective, coef: Array, residual: Array | None = None) -> Self:
        xp, design = namespace(coef), objective.design
        residual = objective.loss.residual(design.apply(coef)) if residual is None else residual
        zeros, one = xp.zeros_like(coef), xp.ones((), coef.dtype)
        return cls(coef, residual, design.correlate(residual), zeros, zeros, one, one)


def gap_at(objective: Objective, state: Iterate) -> Array:
    """The relative gap, with the residual first projected off every unpenalised column."""
    design, loss, penalty, coef = objective.design, objective.loss, objective.penalty, state.coef
    value, slack = loss.value(coef, state.residual, design), lax.stop_gradient(rounding(loss, coef))
    free = penalty.movable(coef) & (penalty.thresholds == 0) & (penalty.curvature == 0)
    tilt = free * state.correlation

    def solve(operator: Any, rhs: Array) -> Array:
        enough = jnp.minimum(slack / 2, 1e-3 * peak(rhs))
        return conjugate_gradients(operator, free * rhs, residual_above(enough)).solution

    def after_projection() -> Array:
        move = lax.custom_linear_solve(curvature_on(design, free, 0), tilt, solve, symmetric=True)
        gain, projected = move @ tilt / 2, ~free * (state.correlation - design.gram_product(move))
        gap = duality_gap(loss, penalty, coef, value - gain, projected, slack)
        return gap + relative(loss, abs(gain))

    return cond(
        peak(tilt) > slack,
        after_projection,
        lambda: duality_gap(loss, penalty, coef, value, state.correlation, slack),
    )


def _minimised(objective: Objective, j: Array, old: Array, residual: Array) -> tuple[Array, ...]:
    """Coordinate `j`'s best value, the residual there, and its correlation before."""
    column, correlation = objective.design.coordinate(j, residual)
    # Columns have unit norm, so none appears here.
    new = objective.penalty.prox(correlation + old, 1, j)
    return new, residual - (new - old) * column, correlation


def textbook_sweep(objective: Objective, state: Iterate) -> Iterate:
    """Minimise over each coordinate in turn."""

    def update(residual: Array, item: tuple[Array, Array]) -> tuple[Array, Array]:
        new, residual, _ = _minimised(objective, *item, residual)
        return residual, new

    features = jnp.arange(len(state.coef), dtype="int32")
    residual, coef = lax.scan(update, state.residual, (features, state.coef))
    return Iterate.at_rest(objective, coef, residual)


@pytree
class _Sweep:
    feature: Scalar
    coef: PerFeature
    residual: PerRow
    travel: Scalar
    """The mean square of the residual's change since the sweep began."""


def coordinate_sweep(objective: Objective, state: Iterate) -> Iterate:
    """`textbook_sweep`, passing over the coordinates that provably stay at 0.

    No correlation can change by more than the residual has, so those are the ones with more room
    than that below their thresholds.
    """
    room = jnp.where(state.coef == 0, -objective.penalty.excess(state.correlation), 0)
    room, last = jnp.pad(jnp.maximum(room, 0) ** 2, (0, _LOOKAHEAD)), len(room) - 1

    def update(sweep: _Sweep) -> _Sweep:
        ahead = lax.dynamic_slice_in_dim(room, sweep.feature, _LOOKAHEAD) > sweep.travel
        skipped = jnp.where(ahead, _LOOKAHEAD, jnp.arange(_LOOKAHEAD, dtype="int32")).min()
        j = jnp.minimum(sweep.feature + skipped, last)
        # A sweep visits each coordinate once. Reading the old array lets XLA write in place.
        new, residual, correlation = _minimised(objective, j, state.coef[j], sweep.residual)
        move = new - state.coef[j]
        travel = sweep.travel + move * (move + 2 * (state.correlation[j] - correlation))
        return _Sweep(j + 1, jnp.asarray(sweep.coef).at[j].set(new), residual, travel)

    start = _Sweep(jnp.int32(0), state.coef, state.residual, jnp.zeros((), room.dtype))
    end = lax.while_loop(lambda sweep: sweep.feature <= last, update, start)
    return Iterate.at_rest(objective, end.coef, end.residual)


def step_of_curvature(
    objective: Objective, state: Iterate, curvature: Array
) -> tuple[Iterate, Array]:
    """A FISTA step of length `1 / curvature`, and the curvature that it met.

    It restarts on overshoot, as in O'Donoghue and Candès (2015).
    """
    momentum = (1 + (1 + 4 * state.momentum**2) ** 0.5) / 2
    inertia = (state.momentum - 1) / momentum
    # Correlations are linear in the coefficients, so looking ahead needs no product.
    ahead = state.coef + inertia * state.last_move
    ahead_correlation = state.correlation + inertia * state.last_correlation_move
    coef = objective.penalty.prox(curvature * ahead + ahead_correlation, curvature)
    residual = objective.loss.residual(objective.design.apply(coef))
    correlation = objective.design.correlate(residual)

    step, move = coef - ahead, coef - state.coef
    length, noise = step @ step, rounding(objective.loss, ahead)
    met = divide(step @ (ahead_correlation - correlation) - noise * length**0.5, length)
    momentum = choose(step @ move < 0, namespace(coef).ones_like(momentum), momentum)
    moves = move, correlation - state.correlation
    return Iterate(coef, residual, correlation, *moves, momentum, curvature), met


def proximal_gradient_step(objective: Objective, state: Iterate) -> Iterate:
    """A FISTA step (Beck and Teboulle 2009), whose length is found by backtracking."""
    xp, n_features = namespace(state.coef), len(state.coef)

    def attempt(trial: tuple[Iterate, Any]) -> tuple[Iterate, Any]:
        new, met = step_of_curvature(objective, state, trial[0].curvature)
        # No curvature exceeds the number of unit columns. The test is false for NaN, too.
        too_long = (met > new.curvature) & (new.curvature < n_features)
        wanted = _CURVATURE_MARGIN * xp.clip(met, 1, n_features)
        wanted = _CURVATURE_RATIO ** xp.ceil(xp.log(wanted) / float(np.log(_CURVATURE_RATIO)))
        return replace(new, curvature=choose(too_long, wanted, new.curvature)), too_long

    untried = replace(state, curvature=xp.fmax(state.curvature / _CURVATURE_RATIO, 1))
    return while_loop(lambda trial: trial[1], attempt, (untried, np.True_))[0]
