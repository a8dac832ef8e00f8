"""Information criteria along a path."""

import math
from typing import Any, Literal

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxlasso.api.execution import call
from jaxlasso.api.inputs import Inputs
from jaxlasso.api.options import require_one_of
from jaxlasso.api.solution import Solution
from jaxlasso.backend.arrays import divide, namespace, root
from jaxlasso.backend.flow import cond
from jaxlasso.backend.special import log_gamma
from jaxlasso.backend.types import Array, pytree, static
from jaxlasso.designs.base import RowDesign
from jaxlasso.objective.data import Data
from jaxlasso.selection.refit_errors import refit_errors
from jaxlasso.solvers.control import Status

Criterion = Literal["auto", "aic", "bic", "mbic", "ebic"]


NAMES = {"auto": "g-prior BIC", "aic": "AIC", "bic": "BIC", "mbic": "mBIC", "ebic": "EBIC"}

# Least squares on all features leaves too few rows to tell noise from signal, unless it leaves this
# share of them and this many more.
_SPARE_SHARE = 0.1
_SPARE_ROWS = 5
# The most that shrinkage adds to a score: enough to pick the least shrunk model of one support, and
# too little to sway the choice between supports.
_SHRINKAGE_COST = 0.25
# Rows on the scale of unit columns are equal if they differ by no more than this.
_SAME_ROW = 1e-10


@pytree
class Scoring:
    criterion: Criterion = static()


def _log_choose(p: int, k: Array) -> Array:
    return log_gamma(k * 0 + p + 1) - log_gamma(k + 1) - log_gamma(p - k + 1)


def _published(criterion: Criterion, error: Array, k: Array, n: Array, p: int) -> Array:
    xp, bic = namespace(k), k * namespace(k).log(n)
    penalty = {
        "aic": 2 * k,
        "bic": bic,
        "mbic": bic * max(math.log(math.log(max(p, 2))), 1),
        "ebic": bic + 2 * _log_choose(p, k),
    }[criterion]
    # These formulas fall without bound as a model uses up the rows.
    may_interpolate = (p > (1 - _SPARE_SHARE) * n - _SPARE_ROWS) & (k > n / 2)
    return xp.where(may_interpolate, np.inf, n * xp.log(error) + penalty)


def _distinct_rows(data: Data) -> Array:
    """How many rows of `X` and `y` differ, by one arbitrary combination of their columns."""
    design, loss = data.most_exact
    if not isinstance(design, RowDesign):
        return data.n_rows
    xp, dtype = namespace(design.weights), design.weights.dtype
    keys = design.apply(xp.cos(xp.arange(design.n_features, dtype=dtype)))
    keys += divide(loss.target, root(loss.null_value))
    keys = xp.sort(xp.where(design.weights > 0, keys, np.nan))
    return 1 + (xp.diff(keys) > _SAME_ROW).sum().astype(dtype)


def _g_prior_bic(data: Data, supports: Array, error: Array, floor: Array) -> Array:
    """Minus twice the log of each support's posterior odds against the empty model.

    The likelihood is the exact one under Zellner's g-prior, of which BIC is the limit for many
    rows. Unlike BIC it gives no credit for fitting the last few.
    """
    xp, p, distinct = namespace(error), supports.shape[-1], _distinct_rows(data)
    # Where the features can fit every row, fitting a repeat of one is no evidence.
    n = xp.where(p >= distinct, distinct, data.n_rows)
    k, m = supports.sum(-1).astype(error.dtype), n - data.fit_intercept
    allowed = (k == 0) | (k <= m - 2)
    k = k * allowed
    null_error = xp.maximum(2 * data.loss.null_value, floor)
    refitted = xp.clip(refit_errors(data, supports & allowed[:, None]), floor, null_error)
    unexplained = refitted / null_error

    # The g that suits the data best is the F statistic less 1. At least n, it penalises like BIC.
    g = xp.maximum(n, divide((1 - unexplained) * (m - k), unexplained * k) - 1)
    fit = m * xp.log1p(g * unexplained) - (m - k) * xp.log1p(g)
    # EBIC's count of models. Where features outnumber rows, its full weight would miss too much.
    weight = 1 + xp.minimum(xp.log(n) / math.log(max(p, 2)), 1)
    search = weight * _log_choose(p, xp.minimum(k, p // 2))
    shrinkage = xp.log(xp.maximum(error / refitted, 1))
    return xp.where(allowed, fit + search + _SHRINKAGE_COST * shrinkage / (1 + shrinkage), np.inf)


def score_path(inputs: Inputs, path: Solution, scoring: Scoring) -> Array:
    coef, intercept, xp = path.coef, path.intercept, namespace(path.coef)
    floor = inputs.error_floor + xp.finfo(coef.dtype).tiny
    error = xp.maximum(inputs.mean_squared_error(coef, intercept), floor)
    solved = path.status != Status.MAX_SUPPORT.value

    def by_refits(fit_intercept: bool) -> Array:
        supports = xp.atleast_2d((coef != 0) & solved[..., None])
        data = inputs.prepared(fit_intercept, n_fits=0)
        scores = _g_prior_bic(data, supports, xp.atleast_1d(error), floor)
        return scores.reshape(error.shape) + 0 * error

    if scoring.criterion == "auto":
        scores = cond(intercept.any(), lambda: by_refits(True), lambda: by_refits(False))
    else:
        k, n = (xp.asarray(x, coef.dtype) for x in ((coef != 0).sum(-1), inputs.n_rows))
        scores = _published(scoring.criterion, error, k, n, inputs.n_features)
    return xp.where(solved, scores, np.inf)


def information_criterion(
    X: Any,
    y: ArrayLike | None,
    path: Solution,
    criterion: Criterion = "auto",
    *,
    sample_weight: ArrayLike | None = None,
) -> jax.Array:
    """A criterion for each model of a path, or for one model. Smaller is better.

    `"auto"` aims at the true set of features, at any shape of `X`. It scores least squares on each
    model's support, by a form of BIC that holds with few rows.

    The others are `n * log(RSS / n)` of the model itself, plus a penalty on its `k` non-zero
    coefficients out of `p`. They would favour a model that uses up the `n` rows. So where
    `p > 0.9 * n - 5`, any with `k > n / 2` scores infinity.

    Args:
        X: The data that `path` was fitted on, in any form that `solve_lasso` takes.
        y: Its target.
        path: The fitted models.
        criterion: The penalty is `2 * k` for `"aic"`, and `k * log(n)` for `"bic"`. `"mbic"`
            (Wang, Li and Leng 2009) multiplies BIC's by `max(1, log(log(p)))`, and `"ebic"` adds
            `2 * log(comb(p, k))` to it.
        sample_weight: Its sample weights. They are relative: `n` counts the positive ones.
    """
    require_one_of("criterion", criterion, Criterion)
    inputs = Inputs.of(X, y, sample_weight)
    if path.coef.shape[-1] != inputs.n_features:
        raise ValueError(f"X has {inputs.n_features} columns, but the path {path.coef.shape[-1]}.")
    return call(score_path, inputs, path, Scoring(criterion))
