"""Bounding the error after a Newton step, and deciding whether to take another.

The bound is what the test of optimality is given. The decision only forecasts that test, cheaply
and a little strictly: if it is wrong, the next round takes more steps.
"""

from typing import Any

import numpy as np

from jaxlasso.backend.arrays import divide, namespace
from jaxlasso.backend.flow import choose, known
from jaxlasso.backend.reductions import maximum, peak
from jaxlasso.backend.types import Array, abs
from jaxlasso.objective.curved import VANISHED
from jaxlasso.objective.optimality import RESOLUTION, duality_gap, imbalance
from jaxlasso.solvers.newton_state import ROUNDING, Accuracy, Aim, Descent
from jaxlasso.solvers.working_set import ModelStep

MAX_DISTORTION = 30
"""A model that overstates some row's curvature by more than this bounds nothing."""

# Steps aim at this share of `tol`.
_AIM = 0.2
# While features are missing from the set, an answer need only be this close, relatively.
_ROUGH = 0.01
# A fitted value that still moves by this much may be on its way to infinity.
_RUNAWAY_MOVE = 0.5
# Damping that is this share of the least curvature may hide how far off an answer is.
_HIDING = 0.1
# Correlations that are known to this share of the data's size can be told to tie.
_TIED = 1e-13


def allowed_error(aim: Aim, largest: Array, size: Array) -> Array:
    """That in any coefficient, beside the `largest` one."""
    # One alpha alone is worth a few more steps: they make the answer all but exact.
    xp, tol = namespace(size), aim.task.tol
    close = tol if len(aim.problem.alpha) > 1 else xp.minimum(tol, tol * tol)
    return _AIM * xp.maximum(close, RESOLUTION) * largest + ROUNDING * size


def accuracy_of(
    aim: Aim, start: tuple, state: Descent, step: ModelStep, size: Array, has_support: Any
) -> Accuracy:
    """That of `state`, which was reached by one step.

    Args:
        start: The coefficients and fitted values before it.
        step: The model's Newton step from there.
        size: `loss.size`, which also stands for an error that is unknown.
        has_support: Whether the position has the support of the model's answer.
    """
    xp, (coef, _, expansion) = namespace(size), state.position
    coef_before, fitted_before = start
    estimate = step.length + expansion.error * step.amplification
    largest, unbalanced = peak(coef), step.unbalanced + expansion.error
    is_blind = ~has_support | _is_blind(aim, state, step.amplification, unbalanced / size)
    estimate = choose(is_blind, size, xp.minimum(estimate, size))
    suffices = aim.is_rough & (estimate <= _ROUGH * largest)
    if not known(~aim.is_rough | suffices):
        # The support need be no nearer to balance than the missing features are.
        off = divide(imbalance(aim.penalty, coef, state.correlation), aim.penalty.thresholds)
        suffices |= (aim.lack > 0) & (peak(off) <= aim.lack) & has_support

    allowed = allowed_error(aim, largest, size)
    is_rounding = unbalanced <= ROUNDING * size
    if known((estimate > allowed) & ~is_rounding):
        return Accuracy(estimate, size, step.amplification, 1.0, suffices)

    distortion = _distortion(aim, state, step.amplification)
    if not aim.problem.loss.family.is_likelihood:
        # With no support there is no step to distort, even where the loss has no curvature.
        distortion = choose(largest > 0, distortion, 1.0)
    is_unbounded = (distortion > MAX_DISTORTION) | _may_run_away(
        aim, fitted_before, state, distortion
    )
    bound = choose(is_unbounded, size, xp.minimum(estimate * distortion, size))
    is_close = bound <= allowed
    if not known(~is_close):
        is_close &= _would_pass(aim, state, bound, unbalanced, size)
    is_still = peak(coef - coef_before) <= ROUNDING * size * step.amplification
    is_stuck = is_still & is_rounding & has_support & (distortion <= MAX_DISTORTION)
    return Accuracy(estimate, bound, step.amplification, distortion, suffices | is_close | is_stuck)


def _is_blind(aim: Aim, state: Descent, amplification: Array, unbalanced: Array) -> Array:
    """Whether the model's least curvature is only what was added to keep it positive."""
    loss, model = aim.problem.loss, state.model
    if loss.family.is_likelihood:
        return model.unit < VANISHED * loss.null_curvature
    return (model.damping / model.unit * amplification > _HIDING) & (unbalanced > RESOLUTION)


def _may_run_away(aim: Aim, before: Array, state: Descent, distortion: Array) -> Any:
    """Without an optimum, each true Newton step moves some fitted value by 1 or more."""
    loss = aim.problem.loss
    if not loss.family.is_likelihood:
        return np.False_
    move = (state.position.fitted - before).reshape(loss.target.shape)
    move = abs(state.model.curvature.relative(move)) * (loss.weights > 0)
    return move.max() * distortion > _RUNAWAY_MOVE


def _distortion(aim: Aim, state: Descent, amplification: Array) -> Array:
    """The most by which the model's Hessian may exceed the true one, as a factor."""
    xp, model, ridges = namespace(amplification), state.model, aim.problem.penalty.ridges
    # Up to `MAX_DISTORTION`, a curvature this far below the Hessian's least is too small to matter.
    negligible = model.unit / (2 * MAX_DISTORTION * amplification)
    own = model.curvature.rows * (model.curvature.weights > 0)
    ratios = own / (state.position.expansion.curvature + negligible)
    ratio = xp.maximum(ratios.max() * model.unit, 1)
    if ridges is None:
        return ratio
    is_larger = ridges.any() & (model.alpha > aim.alpha)
    return xp.maximum(ratio, choose(is_larger, model.alpha / aim.alpha, 1.0))


def _would_pass(aim: Aim, state: Descent, bound: Array, unbalanced: Array, size: Array) -> Array:
    """Whether the gap is small, and no zero is so near its threshold that it needs more digits."""
    loss, penalty, unit = aim.problem.loss, aim.penalty, state.model.unit
    xp, (coef, _, expansion) = namespace(size), state.position
    excess = penalty.excess_at(coef, state.correlation)
    excess = maximum(xp.where(penalty.basic(coef), -np.inf, excess)) / unit
    doubt = 4 * (unbalanced + (bound * unbalanced) ** 0.5)
    slack = unit * xp.minimum(2 * unbalanced + ROUNDING * size, RESOLUTION * size)
    evaluation = loss.evaluation(expansion, state.correlation, unit)
    is_tight = duality_gap(loss, penalty, coef, evaluation, slack) <= aim.task.tol
    is_resolved = xp.maximum(excess, unbalanced) <= _TIED * size
    return is_tight & ((excess < -doubt) | is_resolved)
