"""The best intercept for given fitted values, by Newton's method with safeguards."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxlasso.backend.arrays import epsilon, namespace
from jaxlasso.backend.flow import choose, known, while_loop
from jaxlasso.backend.types import Array, abs
from jaxlasso.designs.curvature import Curvature

# Enough to double a step, and then halve it, through the whole range that data is likely to have.
_MAX_STEPS = 400
_ROUNDING_ULPS = 8

Derivatives = Callable[[Array], tuple[Array, Curvature]]
"""The residuals and the curvature at an intercept."""


class Trial(NamedTuple):
    intercept: Array
    residual: Array
    curvature: Curvature
    pull: Array
    """The mean residual, which is 0 at the best intercept."""
    step: Array
    """Newton's."""

    @classmethod
    def at(cls, derivatives: Derivatives, intercept: Array) -> "Trial":
        residual, curvature = derivatives(intercept)
        pull = residual @ curvature.weights
        return cls(intercept, residual, curvature, pull, curvature.intercept_step(pull))

    def finished(self) -> tuple[Array, Array]:
        """The intercept after one more step, and the residuals there, to first order."""
        return self.intercept + self.step, self.residual - self.curvature.times(
            self.step[..., None]
        )


class _Search(NamedTuple):
    trial: Trial
    reach: Array
    """How far ahead the pull is known to have the other sign."""
    longest: Array
    """The longest step that may be taken."""
    steps: Any


def search(derivatives: Derivatives, guess: Array, tolerance: Any) -> Trial:
    """A trial whose step is below `tolerance`, or so small that `finished` is exact."""
    xp, first = namespace(guess), Trial.at(derivatives, guess)
    if known((abs(first.step) < tolerance).all()):
        return first
    eps, size = epsilon(guess.dtype), (abs(first.residual) @ first.curvature.weights).max()

    def unfinished(state: _Search) -> Any:
        trial = state.trial
        pull, step, intercept = (abs(x).max() for x in (trial.pull, trial.step, trial.intercept))
        is_near = (step <= 2 * eps**0.5) & (pull <= 2 * eps**0.5 * size)
        noise = _ROUNDING_ULPS * eps * (size + trial.curvature.mean * intercept)
        is_found = is_near | (step < tolerance) | (pull <= noise) | (state.reach <= eps * intercept)
        return ~is_found & (state.steps < _MAX_STEPS) & (size < np.inf)

    def bracketed(state: _Search) -> _Search:
        """One intercept: a loss with no curvature is searched by doubling, and then bisection."""
        trial = state.trial
        length = choose(trial.curvature.mean > 0, abs(trial.step), state.longest)
        length = xp.minimum(length, state.longest)
        length = choose(length < state.reach, length, state.reach / 2)
        new = Trial.at(derivatives, trial.intercept + xp.sign(trial.pull) * length)
        reach = choose(xp.sign(new.pull) == xp.sign(trial.pull), state.reach - length, length)
        # A step into an overflow, or out of the loss's domain, is taken back.
        new = choose(xp.isfinite(new.pull), new, trial)
        return _Search(new, reach, 2 * state.longest, state.steps + 1)

    def damped(state: _Search) -> _Search:
        """Several: a curvature changes by at most exp(length), so this step always descends."""
        step = state.trial.step
        length = step.max() - step.min() + eps
        new = Trial.at(derivatives, state.trial.intercept + step * (xp.log1p(length) / length))
        return state._replace(trial=new, steps=state.steps + 1)

    one = xp.ones((), guess.dtype)
    start = _Search(first, np.inf * one, 2 * one, np.int32(0))
    return while_loop(unfinished, damped if guess.ndim else bracketed, start).trial
