"""Steps of the quadratic model without safeguards, which on NumPy cost more than the step itself.

Near an optimum each step is far shorter than the last. While that holds, steps *coast*: nothing
evaluates the loss or bounds the error. The point that they reach is only a proposal, which
`newton_steps.py` then puts to its line search and its test of accuracy.
"""

import math
from typing import Any

import numpy as np

from jaxlasso.backend.reductions import peak
from jaxlasso.backend.types import Array, abs, replace
from jaxlasso.solvers.newton_accuracy import allowed_error
from jaxlasso.solvers.newton_state import Aim, Descent, Move
from jaxlasso.solvers.tableau import newton_step

# Coasting stops if a step is above this share of the last, or after so many.
_SLOW = 0.8
_MAX_STEPS = 12
# A step is expected to leave this many times the share of the error that the last one left, and at
# least the second share. Stopping too soon costs several steps' time.
_CAUTION = 3
_LEAST_SHARE = 0.1
# An alpha starts along the trend of the last two if it is above this share of the last. It goes at
# most the second number times as far as they were apart.
_TREND_REACH = 0.7
_TREND_LENGTH = 2


def along_trend(state: Descent, alpha: Array) -> Move | None:
    """A first move that goes on as the path has, without changing a sign."""
    if state.steps or len(state.trend) < 2:
        return None
    (first_alpha, first), (last_alpha, last) = state.trend
    if not (last.any() and first_alpha > last_alpha > alpha > _TREND_REACH * last_alpha):
        return None
    length = min(math.log(alpha / last_alpha) / math.log(last_alpha / first_alpha), _TREND_LENGTH)
    ahead = last + length * (last - first)
    ahead = np.where(ahead * last > 0, ahead, last)
    return Move(state.model.inner, ahead, ahead, state.mixing, np.True_, steps=0)


def coasted(aim: Aim, state: Descent, move: Move, size: Array) -> Move:
    """`move`, continued until its error is likely to be small enough, or steps stop shrinking."""
    loss, columns, penalty, model = aim.problem.loss, aim.columns, aim.penalty, state.model
    start, inner, coef, mixing = state.position, move.inner, move.target, move.mixing
    last_length = peak(move.answer - start.coef) if move.steps else np.inf
    allowed = allowed_error(aim, peak(coef), size)
    if last_length <= allowed:
        return move
    # The duality gap is about the imbalance times this sum.
    allowed_imbalance = aim.task.tol * loss.null_value / (2 * abs(coef).sum() + allowed)
    slopes = loss.intercept_slopes(start.expansion)
    origin = start.expansion.intercept - start.fitted.dot(slopes)
    drift: Any = 0
    steps, previous, sign, basic = move.steps, None, inner.sign, abs(inner.sign)

    while steps < _MAX_STEPS and not inner.worn:
        fitted = columns.apply(coef)
        linear = origin + fitted.dot(slopes)
        intercept, residual = loss.residual_near(fitted, linear + drift)
        correlation = columns.correlate(residual)
        imbalance = correlation - penalty.gradient(coef)
        change = newton_step(inner.tableau, basic, imbalance)
        step = change * basic / model.unit
        answer, length = coef + step, peak(step)
        if not length <= _SLOW * last_length:
            break
        if not np.where(sign, sign * answer, -penalty.excess(correlation + change)).min() > 0:
            # A feature enters or leaves.
            here = start._replace(coef=coef)
            inner, answer, _ = replace(model, inner=inner).solved(aim, here, correlation, size)
            sign, basic, length = inner.sign, abs(inner.sign), peak(answer - coef)
        mixing = mixing.after(coef, answer, np.bool(steps > 0))
        share = max(_CAUTION * length / last_length, _LEAST_SHARE) if steps else 1
        previous, drift, steps, last_length = (coef, fitted), intercept - linear, steps + 1, length
        coef = mixing.mixed(penalty)
        if share * length <= allowed and share * peak(imbalance * basic) <= allowed_imbalance:
            break
    if previous is None:
        return move
    return Move(inner, coef, coef, mixing, np.True_, steps, drift, previous)
