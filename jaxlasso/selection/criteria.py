"""Information criteria along a path."""

from typing import Any, Literal

import jax
from jax.typing import ArrayLike

from jaxlasso.api.execution import call
from jaxlasso.api.inputs import Inputs
from jaxlasso.api.options import require_one_of
from jaxlasso.api.solution import Solution
from jaxlasso.backend.arrays import namespace
from jaxlasso.backend.special import log_gamma
from jaxlasso.backend.types import Array, pytree, static
from jaxlasso.solvers.control import Status

Criterion = Literal["auto", "aic", "bic", "mbic", "ebic"]


@pytree
class Scoring:
    criterion: Criterion = static()


def score_path(inputs: Inputs, path: Solution, scoring: Scoring) -> Array:
    coef, intercept = path.coef, path.intercept
    xp, dtype = namespace(coef), coef.dtype
    n, p = xp.asarray(inputs.weight, dtype), inputs.n_features
    k = (coef != 0).sum(-1).astype(dtype)
    floor = inputs.error_floor + xp.finfo(dtype).tiny
    fit = n * xp.log(xp.maximum(inputs.mean_squared_error(coef, intercept), floor))

    bic = k * xp.log(n)
    log_models = log_gamma(k * 0 + p + 1) - log_gamma(k + 1) - log_gamma(p - k + 1)
    penalty = {
        "aic": 2 * k,
        "bic": bic,
        "mbic": bic * xp.maximum(xp.log(xp.log(xp.asarray(max(p, 2), dtype))), 1),
        "ebic": bic + 2 * log_models,
        "auto": bic + 2 * log_models * (p >= n),
    }[scoring.criterion]
    ruled_out = ((p >= n) & (k > n / 2)) | (path.status == Status.MAX_SUPPORT.value)
    return xp.where(ruled_out, float("inf"), fit + penalty)


def information_criterion(
    X: Any,
    y: ArrayLike | None,
    path: Solution,
    criterion: Criterion = "auto",
    *,
    sample_weight: ArrayLike | None = None,
) -> jax.Array:
    """A criterion for each model of a path, or for one model. Smaller is better.

    With `k` non-zero coefficients out of `p`, and `n` the sum of the sample weights, each is
    `n * log(RSS / n)` plus a penalty. Where `p >= n` a model can fit the noise exactly, so any with
    `k > n / 2` scores infinity.

    Args:
        X: The data that `path` was fitted on, in any form that `solve_lasso` takes.
        y: Its target.
        path: The fitted models.
        criterion: The penalty is `2 * k` for `"aic"`, and `k * log(n)` for `"bic"`. `"mbic"`
            (Wang, Li and Leng 2009) multiplies BIC's by `max(1, log(log(p)))`, and `"ebic"` adds
            `2 * log(comb(p, k))` to it. `"auto"` is `"ebic"` where `p >= n`, and otherwise `"bic"`.
        sample_weight: Its sample weights.
    """
    require_one_of("criterion", criterion, Criterion)
    inputs = Inputs.of(X, y, sample_weight)
    if path.coef.shape[-1] != inputs.n_features:
        raise ValueError(f"X has {inputs.n_features} columns, but the path {path.coef.shape[-1]}.")
    return call(score_path, inputs, path, Scoring(criterion))
