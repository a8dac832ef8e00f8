"""The default criterion for a likelihood: an extended BIC, on the refit of each support."""

from typing import NamedTuple

import numpy as np

from jaxlasso.api import tape
from jaxlasso.api.inputs import Inputs
from jaxlasso.backend.arrays import divide, namespace
from jaxlasso.backend.flow import cond, known, scan
from jaxlasso.backend.reductions import count
from jaxlasso.backend.types import Array, abs
from jaxlasso.inference.linearised import (
    has_whole_targets,
    prior_alpha,
    refitted,
    strong_fit,
)
from jaxlasso.objective.data import Data
from jaxlasso.selection.choices import Choices
from jaxlasso.selection.g_prior import search_cost, shrinkage_cost


class _Progress(NamedTuple):
    best_score: Array
    last_refit: Array


def deviance_bic(
    inputs: Inputs, data: Data, coef: Array, deviance: Array, choices: Choices
) -> Array:
    """The deviance of each support's refit, over the dispersion, plus the cost of its features.

    Arguments are those of `g_prior_bic`. A model whose features alone cost more than a better one
    scores in all is not refitted, and is scored as it is.
    """
    if tape.is_replaying():
        raise ValueError(
            'criterion="auto" has no derivative under this loss. Use "bic", or lax.stop_gradient.'
        )
    xp, n, alpha = namespace(deviance), 1.0 * inputs.effective_rows, prior_alpha(data)
    coef = xp.nan_to_num(coef) * data.design.scaling.norm
    candidates, free, _ = choices
    supports = (coef != 0) & candidates
    n_choices, n_chosen = (choices.among(x, deviance.dtype) for x in (candidates, supports))
    costs = supports.sum(-1).astype(deviance.dtype) * xp.log(n) + search_cost(
        n, n_choices, n_chosen
    )
    scale = 1 / tape.unrecorded(lambda: _chance_gain(inputs, data, candidates | free, free))
    as_fitted = deviance + 2 * alpha * abs(coef).sum(-1)

    def refit(progress: _Progress, model: tuple) -> tuple[_Progress, Array]:
        own, is_new, cost, unrefitted = model

        def objective() -> Array:
            fit = refitted(data, (own != 0) | free, alpha, own).coef[0]
            return 2 * (data.loss.evaluate(data.design, fit)[1].value + alpha * abs(fit).sum())

        could_win = is_new & (cost < progress.best_score)
        value = cond(could_win, objective, lambda: xp.where(is_new, np.inf, progress.last_refit))
        value = xp.minimum(value, unrefitted)
        return _Progress(xp.fmin(progress.best_score, scale * value + cost), value), value

    # Neighbours on a path often share their support.
    is_new = xp.append(True, (supports[1:] != supports[:-1]).any(-1))
    start = _Progress(xp.asarray(np.inf), xp.asarray(np.inf))
    refits = tape.unrecorded(lambda: scan(refit, start, (coef, is_new, costs, as_fitted))[1])
    shrinkage = xp.log1p(xp.maximum(scale * (as_fitted - refits), 0))
    return scale * (refits - 2 * data.loss.null_value) + costs + shrinkage_cost(shrinkage)


def _chance_gain(inputs: Inputs, data: Data, searched: Array, free: Array) -> Array:
    """How far a noise feature lowers the mean deviance: its score's variance over the curvature.

    That is 1/n for labels, and at least 1/n for counts. It does not depend on the models scored.
    """
    xp, loss, is_whole = namespace(searched), data.loss, has_whole_targets(data)
    nominal = xp.asarray(1 / inputs.effective_rows)
    is_labelled = is_whole & loss.family.has_classes
    if known(is_labelled):
        return nominal
    coef = strong_fit(inputs, data, searched, free)[1].coef[0]
    expansion = loss.expanded(data.design.apply(coef))
    residual = expansion.residual.reshape(loss.target.shape)
    curvature = loss.curvature_from(expansion.curvature).mean
    # The fit follows the rows that weigh most, and so hides their noise.
    shares = loss.weights * expansion.curvature
    left_out = residual * (1 + (count(coef) + 1) * divide(shares, shares.sum()))
    measured = divide(loss.mean_square(left_out * loss.weights**0.5), curvature)
    least = nominal * xp.where(is_whole, 1, inputs.error_floor + np.finfo(float).tiny)
    return xp.where(is_labelled, nominal, xp.maximum(measured, least))
