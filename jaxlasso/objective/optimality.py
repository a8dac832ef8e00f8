"""The duality gap, and the one test that decides whether an `"auto"` answer is right.

At the optimum, each non-zero coefficient's correlation balances the penalty's gradient, and no
other correlation exceeds its threshold. A small gap does not show that the coefficients are close
to it: along nearly dependent columns, very different ones have almost the same objective. So the
test also bounds how far each could still move, by the inverse Hessian, with rounding counted in.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxlasso.backend.arrays import divide, epsilon, namespace
from jaxlasso.backend.flow import jit_on_device, known
from jaxlasso.backend.indexing import put
from jaxlasso.backend.reductions import maximum, reduced
from jaxlasso.backend.types import Array, PerAlpha, PerAlphaAndSlot, Scalar, abs, pytree, replace
from jaxlasso.objective.losses import Evaluation, Loss
from jaxlasso.objective.penalties import Penalty
from jaxlasso.objective.problem import Problem

# Units in the last place that a computed correlation may be off by, for 4- and 8-byte numbers.
# Too few stall a solve and too many blunt it, which only the float32 step functions have to fear.
_ROUNDING_ULPS = {4: 2, 8: 32}
# The share of `tol` that each of the separate sources of error may take.
_SHARE_OF_TOL = 0.25
# A threshold must be this many times the doubt in a correlation before a tie with it is believed.
# Once the support has full rank every column is dependent, and chance ties are far more likely.
_TIE_MARGIN = 1e2
_TIE_MARGIN_AT_FULL_RANK = 1e6
# Nor is it believed unless the doubt is below this share of y. A wider one, as from huge
# coefficients that cancel, could hide a column that is only nearly dependent.
_TIE_RESOLUTION = 2e-11
_CONSTANT_TARGET = 1e-6
# A near copy's correlation differs by about its difference times the residual. So once the doubt is
# above this share of the residual, a tie has to hold after the support's Newton step too.
_COPY_RESOLUTION = 1e-10

RESOLUTION = 1e-10
"""The relative precision that float64 is asked for. A smaller `tol` is met as far as it allows."""
DEPENDENT = 1e-13
"""A column counts as dependent if others explain all but this share of its variance."""


def rounding(loss: Loss, coef: Array) -> Array:
    """The most that the floating-point type can change a correlation at `coef`."""
    ulps, curvature = _ROUNDING_ULPS[coef.dtype.itemsize], loss.null_curvature  # type: ignore
    return ulps * epsilon(coef.dtype) * curvature * loss.size(coef)


def imbalance(penalty: Penalty, coef: Array, correlation: Array) -> Array:
    """Minus the objective's gradient in the basic coefficients, and 0 for the others."""
    return (correlation - penalty.gradient(coef)) * penalty.basic(coef)


def relative(loss: Loss, gap: Array) -> Array:
    """`gap` over the objective at 0, with 0/0 = 0."""
    if known((loss.null_value > 0).all()):
        return gap / loss.null_value
    return divide(gap, loss.null_value, otherwise=namespace(gap).where(gap == 0, gap, np.inf))


def duality_gap(
    loss: Loss, penalty: Penalty, coef: Array, evaluation: Evaluation, slack: Array
) -> Array:
    """The relative gap whose dual point is the residual, scaled until feasible within `slack`."""
    slack, correlation = slack[..., None], evaluation.correlation
    scale = penalty.dual_scale(coef, correlation, slack)
    gap = penalty.dual_gap(coef, scale[..., None] * correlation, slack)
    return relative(loss, gap + loss.dual_gap(evaluation, scale))


@pytree
class Sensitivity:
    """What an inner solver's inverse Hessian says of its answers."""

    step: PerAlpha
    """The largest entry of a Newton step on the support."""
    amplification: PerAlpha
    """The size of the inverse: how far a change in a correlation can move a coefficient."""
    pivots: PerAlphaAndSlot
    """The curvature along each zero coefficient, if the support adjusts: at least this."""
    shift: Array | None = None
    """What that step adds to each zero's correlation: NaN where unknown, None if it always is.

    An error in the fitted values reaches a dependent column as it does the support, so the step
    cancels it.
    """


@pytree
class Outside:
    """The features that are not in the working set, and so are 0."""

    excess: PerAlpha
    """The most by which a correlation exceeds its threshold."""
    error: PerAlpha
    """How far that may be off, if the correlations were only screened."""
    threshold: PerAlpha
    """The least of their `tie_thresholds`."""
    is_crowded_out: Scalar
    """Whether a round has already taken in as many of those that tie as there is room for."""


@jit_on_device
def outside_of(
    problem: Problem,
    features: Array,
    alphas: Array,
    correlation: Array,
    error: Array,
    is_crowded_out: Array,
) -> Outside:
    """What the test needs of the features that are not among `features`."""
    xp, ignored = namespace(alphas), put(problem.penalty.excluded, features, True)
    excess = maximum(
        replace(problem.penalty, ridges=None, excluded=ignored).times(alphas).excess(correlation)
    )
    if known((abs(excess) > error + (RESOLUTION * problem.loss.null_value) ** 0.5).all()):
        return Outside(excess, error, 0 * alphas, is_crowded_out)  # None is near enough to tie.
    least = -maximum(xp.where(ignored, -np.inf, -problem.penalty.tie_thresholds()))
    return Outside(excess, error, xp.where(alphas > 0, alphas * least, np.inf), is_crowded_out)


@pytree
class Verdict:
    certified: PerAlpha
    gap: PerAlpha
    """The gap on the working set, which is the whole gap of a certified answer."""
    objective: PerAlpha
    defect: PerAlpha
    """How far the answer is from passing, to tell whether rounds still help."""
    slack: PerAlpha
    """The violation that the next round should put down to rounding."""


def certify(
    problem: Problem,
    penalty: Penalty,
    coef: Array,
    evaluation: Evaluation,
    sensitivity: Callable[[Array], Sensitivity],
    outside: Outside | None,
    tol: Array,
) -> Verdict:
    """Judge each row of `coef`, given per slot of a working set, at its row of `penalty`.

    `sensitivity` is the inner solver's, as a function of the imbalance.
    """
    loss, rank, unit = problem.loss, problem.data.rank, evaluation.unit
    if unit is None:
        return _verdict(
            loss, loss.null_value, rank, penalty, coef, evaluation, sensitivity, outside, tol
        )
    # The test, like an inner solver, takes the Hessian to have a diagonal of about 1.
    names = "value", "noise", "pearson"
    scaled = {name: getattr(evaluation, name) / unit for name in names}
    evaluation = replace(evaluation, correlation=evaluation.correlation / unit[:, None], **scaled)
    if outside is not None:
        sizes = outside.excess / unit, outside.error / unit, outside.threshold / unit
        outside = Outside(*sizes, outside.is_crowded_out)
    loss, penalty = replace(loss, null_value=loss.null_value / unit), penalty.over(unit)
    # Even a constant target leaves rounding error, where squared error has centred it away.
    variance = loss.null_value + _CONSTANT_TARGET * loss.null_size**2
    verdict = _verdict(loss, variance, rank, penalty, coef, evaluation, sensitivity, outside, tol)
    return replace(verdict, objective=verdict.objective * unit, slack=verdict.slack * unit)


def _verdict(
    loss: Loss,
    variance: Array,
    rank: Array,
    penalty: Penalty,
    coef: Array,
    evaluation: Evaluation,
    sensitivity: Callable[[Array], Sensitivity],
    outside: Outside | None,
    tol: Array,
) -> Verdict:
    """`variance` is the square of the target's size, as a fitted value."""
    xp, size, eps = namespace(coef), loss.size(coef), epsilon(np.float64)
    objective, floor = evaluation.value + penalty.value(coef), _ROUNDING_ULPS[8] * eps * size
    if outside is not None and known(outside.excess[0] > RESOLUTION * size[0] + outside.error[0]):
        # A feature outside violates, so nothing is certified, and the gap is never read.
        return Verdict(xp.zeros(len(coef), bool), objective, objective, outside.excess, floor)

    # A coefficient that a bound holds is judged as a zero is: both rest at a kink.
    at_kink, imbalances = ~penalty.basic(coef), imbalance(penalty, coef, evaluation.correlation)
    excess = xp.where(at_kink, penalty.excess_at(coef, evaluation.correlation), -np.inf)
    largest, unbalanced, worst, n_at_kinks = reduced(
        (abs(coef), abs(imbalances), excess), (at_kink + 0.0,)
    )
    inverse = sensitivity(imbalances)
    allowed = _SHARE_OF_TOL * xp.maximum(tol, RESOLUTION) * largest + 4 * floor

    # The support: neither a Newton step nor rounding may move it far. An error in the fitted values
    # is like one in y, so it is amplified by only the square root of the inverse.
    root_amplification = xp.sqrt(inverse.amplification)
    blur = evaluation.noise * inverse.amplification + eps * size * root_amplification
    passes = (blur <= allowed) & (inverse.step <= _SHARE_OF_TOL * tol * largest + floor + blur)

    # A zero: its correlation is clear of the threshold, or so close that it could barely move, or
    # it ties. A tie is a dependent column, such as a copy, so the solution is not unique.
    doubt = floor + 2 * (evaluation.noise + unbalanced)

    # Finishing the support's last digits would change the other correlations by up to this much.
    drift = 2 * xp.sqrt(inverse.step * unbalanced) + evaluation.noise * root_amplification

    def is_tie(excess: Array, threshold: Array, band: Array) -> Array:
        """For arrays with the alphas on their last axis, and correlations known within `band`."""
        margin = xp.where(coef.shape[-1] - n_at_kinks < rank, _TIE_MARGIN, _TIE_MARGIN_AT_FULL_RANK)
        is_narrow = (band / _TIE_RESOLUTION) ** 2 <= variance
        return is_narrow & (abs(excess) <= band) & (threshold > margin * band)

    def is_clear(excess: Array, pivots: Any, band: Array) -> Array:
        return excess + band + drift <= allowed * xp.maximum(pivots, 0)

    def hides_copies(band: Array) -> Array:
        return (band / _COPY_RESOLUTION) ** 2 > 2 * evaluation.value

    next_slack, is_blunt = floor, hides_copies(doubt) & (inverse.shift is not None)
    if not known((worst + doubt + drift <= 0).all()):
        thresholds, pivots = penalty.tie_thresholds().T, inverse.pivots.T
        dependent = pivots <= DEPENDENT * inverse.amplification
        stays, hidden = is_tie(excess.T, thresholds, doubt), xp.zeros_like(dependent)
        if inverse.shift is not None and not known(~is_blunt.any()):
            band = _ROUNDING_ULPS[8] * (1 + root_amplification) * evaluation.noise
            band += DEPENDENT**0.5 * root_amplification * (eps * size + unbalanced)
            sharp = penalty.excess_at(coef, evaluation.correlation + inverse.shift).T
            stays &= ~is_blunt | (thresholds == np.inf)
            stays |= (
                is_blunt & ~hides_copies(band) & ((sharp < -band) | is_tie(sharp, thresholds, band))
            )
            hidden, next_slack = dependent & at_kink.T & (sharp > band), xp.minimum(band, floor)
        moves = ~(dependent & stays) & ~is_clear(excess.T, pivots, doubt)
        any_moves, any_hidden = reduced(((moves.T + 0.0), (hidden & is_blunt).T + 0.0))
        passes, next_slack = passes & (any_moves == 0), xp.where(any_hidden > 0, next_slack, floor)
    if outside is not None:
        band = doubt + outside.error
        ties = is_tie(outside.excess, outside.threshold, band)
        ties &= ~is_blunt | outside.is_crowded_out | (outside.threshold == np.inf)
        passes &= ties | is_clear(outside.excess, 0, band)
        worst = xp.maximum(worst, outside.excess)

    slack = xp.minimum(doubt, RESOLUTION * size + 2 * evaluation.noise)
    gap = duality_gap(loss, penalty, coef, evaluation, slack)
    defect = xp.maximum(worst, inverse.step + blur)
    return Verdict(passes & (gap <= tol), gap, objective, defect, next_slack)
