"""Information criteria along a path."""

from typing import Any, Literal

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxlasso.api.execution import call
from jaxlasso.api.inputs import Inputs
from jaxlasso.api.solution import Solution
from jaxlasso.api.structure import groups_from
from jaxlasso.api.targets import LossOption, loss_name
from jaxlasso.api.values import as_optional, require_one_of
from jaxlasso.backend.arrays import namespace
from jaxlasso.backend.flow import cond
from jaxlasso.backend.special import log_choose
from jaxlasso.backend.types import Array, PerFeature, pytree, static
from jaxlasso.objective.data import Data
from jaxlasso.objective.families import FAMILIES
from jaxlasso.objective.groups import Groups
from jaxlasso.objective.problem import groups_of
from jaxlasso.selection.choices import Choices
from jaxlasso.selection.deviance_bic import deviance_bic
from jaxlasso.selection.g_prior import g_prior_bic
from jaxlasso.solvers.control import Status

Criterion = Literal["auto", "aic", "bic", "mbic", "ebic"]


NAMES = {"auto": "g-prior BIC", "aic": "AIC", "bic": "BIC", "mbic": "mBIC", "ebic": "EBIC"}

# Least squares on all features leaves too few rows to tell noise from signal, unless it leaves this
# share of them and this many more.
_SPARE_SHARE = 0.1
_SPARE_ROWS = 5


@pytree
class Scoring:
    penalty_weights: PerFeature | None
    groups: Groups | None
    criterion: Criterion = static()
    fit_intercept: bool | None = static(default=None)
    """None if it must be read from the path."""


def _published(
    criterion: Criterion, data: Data, coef: Array, error: Array, choices: Choices
) -> Array:
    xp, n, (candidates, free, _) = namespace(error), data.n_rows, choices
    n_chosen, n_choices = (choices.among(x, error.dtype) for x in (coef != 0, candidates | free))
    k, p, n_free = (x.sum(-1).astype(error.dtype) for x in (coef != 0, candidates | free, free))
    bic = k * xp.log(n)
    penalty = {
        "aic": 2 * k,
        "bic": bic,
        "mbic": bic * xp.maximum(xp.log(xp.log(xp.maximum(p, 2))), 1),
        "ebic": bic + 2 * log_choose(n_choices, n_chosen),
    }[criterion]
    # These formulas fall without bound as a model uses up the rows.
    crowded = p > (1 - _SPARE_SHARE) * n - _SPARE_ROWS
    too_many = ((coef != 0) & candidates).sum(-1) > xp.maximum(n - n_free, 0) / 2
    fit = n * (xp.log(error) if data.loss.is_quadratic else error)
    return xp.where(crowded & too_many, np.inf, fit + penalty)


def name_of(criterion: Criterion, loss: str) -> str:
    return "refit EBIC" if criterion == "auto" and loss != "squared" else NAMES[criterion]


def require_criteria_for(loss: str) -> None:
    if loss not in FAMILIES:
        raise ValueError(
            "An information criterion needs a likelihood, which a loss function does not give. "
            "Use a named loss, or cross-validation."
        )


def score_path(inputs: Inputs, path: Solution, scoring: Scoring) -> Array:
    xp, solved = namespace(path.coef), path.status != Status.MAX_SUPPORT.value
    floor = inputs.error_floor + xp.finfo(path.coef.dtype).tiny
    error = xp.maximum(inputs.mean_deviance(path.coef, path.intercept), floor)
    models = path.coef.reshape(solved.size, -1) * solved.reshape(-1, 1), xp.atleast_1d(error)

    def scores(fit_intercept: bool) -> Array:
        data = inputs.prepared(fit_intercept, n_fits=0)
        choices = Choices(
            *data.feature_roles(scoring.penalty_weights), groups_of(data, scoring.groups)
        )
        if scoring.criterion == "auto":
            default = g_prior_bic if inputs.family.is_squared else deviance_bic
            return default(inputs, data, *models, choices)
        return _published(scoring.criterion, data, *models, choices)

    known = scoring.fit_intercept
    has_intercept = path.intercept.any() if known is None else known
    values = cond(has_intercept, lambda: scores(True), lambda: scores(False))
    # An invalid model's NaN error must reach its score.
    return xp.where(solved, values.reshape(error.shape) + 0 * error, np.inf)


def information_criterion(
    X: Any,
    y: ArrayLike | None,
    path: Solution,
    criterion: Criterion = "auto",
    *,
    loss: LossOption | None = None,
    offset: ArrayLike | None = None,
    penalty_weights: ArrayLike | None = None,
    feature_groups: Any = None,
    sample_weight: ArrayLike | None = None,
) -> jax.Array:
    """A criterion for each model of a path, or for one model. Smaller is better.

    `"auto"` aims at the true set of features, at any shape of `X`. It scores least squares on each
    model's support, by a form of BIC that holds with few rows.

    The others are `n * log(RSS / n)` of the model itself, plus a penalty on its `k` non-zero
    coefficients out of the `p` that are neither constant nor excluded. They would favour a model
    that uses up the `n` rows. So where `p > 0.9 * n - 5`, any with `k > n / 2` scores infinity.

    Under the logistic, Poisson and multinomial losses, the deviance takes the place of
    `n * log(RSS / n)`. `"auto"` then scores each support's refit, and allows for overdispersion.

    Args:
        X: The data that `path` was fitted on, in any form that `solve_lasso` takes.
        y: Its target.
        path: The fitted models. If all their intercepts are 0, they are taken to have none.
        criterion: The penalty is `2 * k` for `"aic"`, and `k * log(n)` for `"bic"`. `"mbic"`
            (Wang, Li and Leng 2009) multiplies BIC's by `max(1, log(log(p)))`, and `"ebic"` adds
            `2 * log(comb(p, k))` to it.
        loss: The path's, which is the default. A loss function has no criterion.
        offset: The path's.
        penalty_weights: Its penalty weights, which tell the free and the excluded features.
        feature_groups: Its groups. `"auto"` and `"ebic"` then count the models that whole groups
            can make. Each non-zero coefficient still costs as much as before.
        sample_weight: Its sample weights. They are relative: scaling them changes nothing.
    """
    require_one_of("criterion", criterion, Criterion)
    if loss is not None and loss_name(loss) != path.loss:
        raise ValueError(f"The path was fitted under the {path.loss} loss, not {loss_name(loss)}.")
    require_criteria_for(path.loss)
    inputs = Inputs.of(X, y, sample_weight, path.loss, offset)
    if path.coef.shape[-1] != inputs.n_features:
        raise ValueError(f"X has {inputs.n_features} columns, but the path {path.coef.shape[-1]}.")
    weights = as_optional("penalty_weights", penalty_weights, (inputs.n_features,))
    groups = groups_from(feature_groups, inputs.n_features)
    return call(score_path, inputs, path, Scoring(weights, groups, criterion))
