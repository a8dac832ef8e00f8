"""The scaled Lasso (Sun and Zhang 2012), whose alpha follows the size of its own residual."""

from typing import Any

import numpy as np

from jaxlasso.api.solve import solve
from jaxlasso.backend.arrays import divide, namespace
from jaxlasso.backend.flow import while_loop
from jaxlasso.backend.reductions import count
from jaxlasso.backend.types import Array, PerFeature, Scalar, pytree
from jaxlasso.objective.data import Data
from jaxlasso.objective.problem import PenaltyOptions, penalise
from jaxlasso.solvers.control import Control

# The search ends once the variance would stay above this share of itself.
_SETTLED = 0.95
# One step lowers it to no less than this share, since a small alpha is slow to solve for.
_LONGEST_STEP = 1 / 16
_MAX_STEPS = 20
_CONTROL = Control(np.array(1e-4), np.array(1000.0))
# The strength of the Lasso of `y`, as a share of the largest correlation that noise would have with
# a column. Less lowers the bias, and understates the noise.
_TARGET_STRENGTH = 0.8
# The share of the variance of `y` that it must leave.
_TARGET_FLOOR = 1e-12


@pytree
class _Trial:
    """The Lasso at the alpha that belongs to a noise `variance`."""

    coef: PerFeature
    variance: Scalar
    mean_square: Scalar
    """Of its residual."""
    next_variance: Scalar
    steps: Scalar


def noise_level(searched: Array, n_rows: Any) -> Array:
    """The largest correlation that noise is likely to have with any of the `searched` columns."""
    xp = namespace(searched)
    return (2 * xp.log(xp.maximum(count(searched), 2.0)) / n_rows) ** 0.5


def search_weights(searched: Array, free: Array) -> Array:
    return namespace(searched).where(searched, 1.0 - free, np.inf)


def strong_features(data: Data, searched: Array, free: Array, n_rows: Any) -> Array:
    """Scaled coefficients that are not 0 for the features which stand out from the noise."""
    strength = _TARGET_STRENGTH * noise_level(searched, n_rows)
    return scaled_lasso(data, search_weights(searched, free), strength, _TARGET_FLOOR)


def unit_penalty(data: Data, penalty_weights: Array) -> PenaltyOptions:
    """The Lasso's, on the design's own unit columns, with a weight for each coefficient."""
    xp, norm = namespace(penalty_weights), data.design.scaling.norm
    weights = (penalty_weights * xp.where(norm > 0, norm, 1)).reshape(data.design.coef_shape)
    return PenaltyOptions(xp.ones_like(data.weight), weights, has_ridge=False)


def scaled_lasso(data: Data, penalty_weights: Array, strength: Array, least_share: Any) -> Array:
    """Coefficients on the design's scale, at an alpha of `strength` times the residual's size.

    The residual's variance counts as at least `least_share` of the target's.
    """
    xp, loss = namespace(penalty_weights), data.loss
    null, options = loss.null_residual_size**2, unit_penalty(data, penalty_weights)

    def step(last: _Trial) -> _Trial:
        variance = last.next_variance
        problem = penalise(data, options, (strength * variance**0.5)[None])
        coef = solve(problem, last.coef, _CONTROL).coef[0]
        mean_square = loss.residual_size(loss.evaluate(data.design, coef)[1]) ** 2
        # On one support the mean square is linear in the variance: a secant finds where they meet.
        slope = divide(last.mean_square - mean_square, last.variance - variance)
        meeting = divide(mean_square - slope * variance, 1 - slope)
        lowest = xp.maximum(_LONGEST_STEP * variance, least_share * null)
        return _Trial(coef, variance, mean_square, xp.maximum(meeting, lowest), last.steps + 1)

    return while_loop(
        lambda trial: (
            (trial.next_variance < _SETTLED * trial.variance) & (trial.steps < _MAX_STEPS)
        ),
        step,
        _Trial(xp.zeros(data.design.n_features), null + np.inf, null, null, xp.zeros((), "int32")),
    ).coef
