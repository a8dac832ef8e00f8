"""The scaled Lasso (Sun and Zhang 2012), whose alpha follows the size of its own residual."""

from typing import Any

import numpy as np

from jaxlasso.api.solve import solve
from jaxlasso.backend.arrays import divide, namespace
from jaxlasso.backend.flow import while_loop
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


@pytree
class _Trial:
    """The Lasso at the alpha that belongs to a noise `variance`."""

    coef: PerFeature
    variance: Scalar
    mean_square: Scalar
    """Of its residual."""
    next_variance: Scalar
    steps: Scalar


def scaled_lasso(data: Data, penalty_weights: Array, strength: Array, least_share: Any) -> Array:
    """Coefficients on the design's scale, at an alpha of `strength` times the residual's size.

    The residual's variance counts as at least `least_share` of the target's.
    """
    xp, null = namespace(penalty_weights), 2 * data.loss.null_value
    # These weights put the penalty on the design's own unit columns.
    norm = xp.where(data.design.scaling.norm > 0, data.design.scaling.norm, 1)
    options = PenaltyOptions(xp.ones_like(null), penalty_weights * norm, has_ridge=False)

    def step(last: _Trial) -> _Trial:
        variance = last.next_variance
        problem = penalise(data, options, (strength * variance**0.5)[None])
        coef = solve(problem, last.coef, _CONTROL).coef[0]
        mean_square = 2 * data.loss.evaluate(data.design, coef)[1].value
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
        _Trial(xp.zeros_like(norm), null + np.inf, null, null, xp.zeros((), "int32")),
    ).coef
