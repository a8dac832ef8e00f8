"""One sweep of coordinate descent."""

from typing import Any

import jax.numpy as jnp
from jax import lax

from jaxlasso.backend.arrays import epsilon
from jaxlasso.backend.flow import traced_loop
from jaxlasso.backend.transforms import with_derivative_of
from jaxlasso.backend.types import Array, PerFeature, PerRow, Scalar, pytree
from jaxlasso.solvers.line_search import Position, line_search
from jaxlasso.solvers.steps import Iterate, Objective

# Coordinates that a sweep can pass over at once. More make each visit dearer.
_LOOKAHEAD = 32


def sweep(objective: Objective, state: Iterate) -> Iterate:
    if objective.penalty.groups:
        raise ValueError(
            "Coordinate descent cannot take feature_groups, since no coordinate can move a group "
            'from 0 alone. Use solver="auto", solver="fista" or fista_step.'
        )
    if not objective.loss.is_quadratic:
        return _newton_sweep(objective, state)
    # Reverse mode cannot follow a loop that skips coordinates. The other has the same iterates.
    return with_derivative_of(_skipping_sweep, _textbook_sweep)(objective, state)


def _minimised(
    objective: Objective, j: Array, old: Array, residual: Array, hessian: Any = None
) -> tuple[Array, ...]:
    """Coordinate `j`'s best value, the residual there, and its correlation before."""
    column, correlation = objective.design.coordinate(j, residual)
    # Under squared error, columns have unit norm.
    response = column
    curvature: Any = 1
    if hessian is not None:
        response = hessian.response(column)
        curvature = (response * column) @ hessian.beneath.weights
        curvature = jnp.maximum(curvature, epsilon(old.dtype) * hessian.curvature.mean)
    new = objective.penalty.prox(correlation + curvature * old, curvature, j)
    return new, residual - (new - old) * response, correlation


def _each_in_turn(objective: Objective, state: Iterate, hessian: Any = None) -> tuple[Array, Array]:
    """The residual and the coefficients after minimising over each coordinate."""

    def update(residual: Array, item: tuple[Array, Array]) -> tuple[Array, Array]:
        new, residual, _ = _minimised(objective, *item, residual, hessian)
        return residual, new

    features = jnp.arange(len(state.coef), dtype="int32")
    return lax.scan(update, state.residual, (features, state.coef))


def _textbook_sweep(objective: Objective, state: Iterate) -> Iterate:
    residual, coef = _each_in_turn(objective, state)
    return Iterate.at_rest(objective, coef, residual)


def _newton_sweep(objective: Objective, state: Iterate) -> Iterate:
    """A sweep over the loss's quadratic model, as in glmnet, shortened until it descends."""
    loss, fitted = objective.loss, objective.design.apply(state.coef)
    start = Position(state.coef, fitted, loss.expanded(fitted))
    _, coef = _each_in_turn(objective, state, loss.hessian_at(objective.design, start.expansion))
    # The length is one of a fixed set, so the search for it has no derivative.
    fixed = lax.stop_gradient((loss, objective.design, objective.penalty, start, coef))
    length = line_search(*fixed, lax.stop_gradient(loss.size(state.coef)))[1]
    return Iterate.at_rest(objective, coef + (1 - length) * (state.coef - coef))


@pytree
class _Sweep:
    feature: Scalar
    coef: PerFeature
    residual: PerRow
    travel: Scalar
    """The mean square of the residual's change since the sweep began."""


def _skipping_sweep(objective: Objective, state: Iterate) -> Iterate:
    """`_textbook_sweep`, passing over the coordinates that provably stay at 0.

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
    end = traced_loop(lambda sweep: sweep.feature <= last, update, start)
    return Iterate.at_rest(objective, end.coef, end.residual)
