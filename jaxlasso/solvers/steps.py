"""One step of coordinate descent, and one of accelerated proximal gradient."""

import dataclasses

import jax.numpy as jnp
from jax import lax

from jaxlasso.problem.arrays import Array, choose, divide, namespace, pytree, while_loop
from jaxlasso.problem.certificate import projected_gap
from jaxlasso.problem.objective import Problem

# Each step tries a curvature this much below the last: longer steps, against more backtracking.
_CURVATURE_DECAY = 0.95
# After a failed step the curvature is set this far above the one that was met.
_CURVATURE_MARGIN = 1.25
# Coordinates that a sweep can pass over at once. More make each visit dearer.
_LOOKAHEAD = 32


@pytree
class State:
    """Where a solver stands. Built by `init_state`, and advanced by `cd_step` or `fista_step`."""

    scaled_coef: Array
    inverse_norm: Array
    residual: Array
    correlation: Array
    last_move: Array
    last_correlation_move: Array
    momentum: Array
    curvature: Array

    @property
    def coef(self) -> Array:
        """The coefficients, in the user's units."""
        return self.scaled_coef * self.inverse_norm


def shrink(z: Array, threshold: Array, positive: bool = False) -> Array:
    xp = namespace(z)
    return z - xp.minimum(z if positive else xp.maximum(z, -threshold), threshold)


def state_at(problem: Problem, coef: Array) -> State:
    """The state at scaled coefficients `coef`, with no momentum."""
    return _at_rest(problem, coef, problem.response.target - problem.design.apply(coef))


def _at_rest(problem: Problem, coef: Array, residual: Array) -> State:
    xp, design = namespace(coef), problem.design
    zeros, one = xp.zeros_like(coef), xp.ones((), coef.dtype)
    correlation = design.correlate(residual)
    return State(coef, design.scaling.inverse_norm, residual, correlation, zeros, zeros, one, one)


def mean_square(problem: Problem, state: State) -> Array:
    return problem.design.mean_square(problem.response, state.scaled_coef, state.residual)


def gap_at(problem: Problem, state: State) -> Array:
    return projected_gap(problem, state.scaled_coef, state.correlation, mean_square(problem, state))


@pytree
class _Sweep:
    feature: Array
    coef: Array
    residual: Array
    travel: Array
    """The mean square of the residual's change since the sweep began."""


def coordinate_sweep(problem: Problem, state: State) -> State:
    """Minimise over each coordinate in turn. Columns have unit norm, so none appears here.

    No correlation can change by more than the residual has, so a coordinate at 0 with more room
    than that below its threshold would stay there, and is passed over.
    """
    thresholds, ridges, last = problem.thresholds, problem.ridges, len(state.correlation) - 1
    room = jnp.where(state.scaled_coef == 0, thresholds - problem.pull(state.correlation), 0)
    room = jnp.pad(jnp.maximum(room, 0) ** 2, (0, _LOOKAHEAD))

    def update(sweep: _Sweep) -> _Sweep:
        ahead = lax.dynamic_slice_in_dim(room, sweep.feature, _LOOKAHEAD) > sweep.travel
        skipped = jnp.where(ahead, _LOOKAHEAD, jnp.arange(_LOOKAHEAD, dtype="int32")).min()
        j = jnp.minimum(sweep.feature + skipped, last)
        column, correlation = problem.design.coordinate(j, sweep.residual)
        # A sweep visits each coordinate once. Reading the old array lets XLA write in place.
        old = state.scaled_coef[j]
        new = shrink(correlation + old, thresholds[j], problem.positive) / (1 + ridges[j])
        move = new - old
        travel = sweep.travel + move * (move + 2 * (state.correlation[j] - correlation))
        return _Sweep(j + 1, sweep.coef.at[j].set(new), sweep.residual - move * column, travel)

    start = _Sweep(jnp.int32(0), state.scaled_coef, state.residual, jnp.zeros((), room.dtype))
    end = lax.while_loop(lambda sweep: sweep.feature <= last, update, start)
    return _at_rest(problem, end.coef, end.residual)


@pytree
class _Trial:
    coef: Array
    residual: Array
    correlation: Array
    curvature: Array
    accepted: Array


def proximal_gradient_step(problem: Problem, state: State) -> State:
    """FISTA, with a backtracked step length and O'Donoghue and Candes's gradient restart."""
    xp, design = namespace(state.scaled_coef), problem.design
    thresholds, ridges = problem.thresholds, problem.ridges
    momentum = (1 + (1 + 4 * state.momentum**2) ** 0.5) / 2
    inertia = (state.momentum - 1) / momentum
    # Correlations are linear in the coefficients, so looking ahead needs no product.
    ahead = state.scaled_coef + inertia * state.last_move
    ahead_correlation = state.correlation + inertia * state.last_correlation_move
    noise = problem.rounding(ahead)

    def attempt(trial: _Trial) -> _Trial:
        curvature = trial.curvature
        coef = shrink(curvature * ahead + ahead_correlation, thresholds, problem.positive)
        coef /= curvature + ridges
        residual = problem.response.target - design.apply(coef)
        correlation = design.correlate(residual)
        step = coef - ahead
        length = step @ step
        met = divide(step @ (ahead_correlation - correlation) - noise * length**0.5, length)
        # No curvature exceeds the number of unit columns. The test is false for NaN, too.
        too_long = (met > curvature) & (curvature < len(coef))
        curvature = choose(too_long, _CURVATURE_MARGIN * xp.minimum(met, len(coef)), curvature)
        return _Trial(coef, residual, correlation, curvature, ~too_long)

    curvature = xp.maximum(_CURVATURE_DECAY * state.curvature, 1)
    untried = _Trial(ahead, state.residual, state.correlation, curvature, xp.zeros((), bool))
    trial = while_loop(lambda trial: ~trial.accepted, attempt, untried)
    move = trial.coef - state.scaled_coef
    overshot = (ahead - trial.coef) @ move > 0
    return dataclasses.replace(
        state,
        scaled_coef=trial.coef,
        residual=trial.residual,
        correlation=trial.correlation,
        last_move=move,
        last_correlation_move=trial.correlation - state.correlation,
        momentum=xp.where(overshot, 1, momentum),
        curvature=trial.curvature,
    )
