"""The default criterion: a form of BIC that holds with few rows, on the refit of each support."""

from typing import Any

import numpy as np

from jaxlasso.api.inputs import Inputs
from jaxlasso.backend.arrays import divide, namespace, root
from jaxlasso.backend.flow import known
from jaxlasso.backend.special import log_choose
from jaxlasso.backend.types import Array
from jaxlasso.objective.data import Data
from jaxlasso.selection.choices import Choices
from jaxlasso.selection.refit_errors import refit_errors

# The most that shrinkage adds to a score: enough to pick the least shrunk model of one support, and
# little beside the cost of a feature.
_SHRINKAGE_COST = 0.25
# Rows on the scale of unit columns are equal if they differ by no more than this.
_SAME_ROW = 1e-10


def search_cost(n: Any, p: Array, k: Array) -> Array:
    """EBIC's count of models. Where features outnumber rows, its full weight would miss much."""
    xp = namespace(k)
    weight = 1 + xp.minimum(xp.log(n) / xp.log(xp.maximum(p, 2)), 1)
    return weight * log_choose(p, xp.minimum(k, p // 2))


def shrinkage_cost(shrinkage: Array) -> Array:
    return _SHRINKAGE_COST * shrinkage / (1 + shrinkage)


def g_prior_bic(inputs: Inputs, data: Data, coef: Array, error: Array, choices: Choices) -> Array:
    """Minus twice the log of each support's posterior odds against the free features alone.

    The likelihood is the exact one under Zellner's g-prior, of which BIC is the limit for many
    rows. Unlike BIC it gives no credit for fitting the last few.

    Args:
        inputs: The data as given.
        data: The same, prepared.
        coef: A row for each model.
        error: Their mean squared errors.
        choices: What the models chose from.
    """
    candidates, free, _ = choices
    xp, supports = namespace(error), (coef != 0) & candidates
    k, p, n_free = (x.sum(-1).astype(error.dtype) for x in (supports, candidates, free))
    n_choices, n_chosen = (choices.among(x, error.dtype) for x in (candidates, supports))
    unknowns, floor = n_free + data.fit_intercept, inputs.error_floor + xp.finfo(error.dtype).tiny

    def leaves_freedom(n: Array) -> Array:
        return (k == 0) | (k + unknowns + 2 <= n)

    supports = supports & leaves_freedom(data.n_rows)[:, None]
    errors = xp.maximum(refit_errors(data, xp.concatenate([free[None], supports | free])), floor)
    unexplained = xp.minimum(errors[1:] / errors[0], 1)
    shrinkage = xp.log(xp.maximum(error / errors[1:], 1))

    def scores(n: Array) -> Array:
        m = n - unknowns
        # The g that suits the data best is the F statistic less 1. Its floor makes one weak feature
        # cost as much as in BIC, where g is n, and many of them less.
        best = divide((1 - unexplained) * (m - k), unexplained * k) - 1
        g = xp.maximum(n / xp.maximum(k, 1), best)
        fit = m * xp.log1p(g * unexplained) - (m - k) * xp.log1p(g)
        total = fit + search_cost(n, n_choices, n_chosen) + shrinkage_cost(shrinkage)
        return xp.where(leaves_freedom(n), total, np.inf)

    most = _independent_rows(data, p + n_free)
    least = xp.minimum(inputs.effective_rows, most)
    if inputs.sample_weight is None or known(least == most):
        return scores(least)
    first_choice = coef[xp.argsort(scores(least))[0]]
    return scores(xp.clip(_rows_behind_residual(data, first_choice), least, most))


def _rows_behind_residual(data: Data, coef: Array) -> Array:
    """How many equal rows the weighted ones are worth.

    That is their number if the noise falls with the weight, and Kish's count if it does not.
    """
    rows, loss = data.most_exact
    squares = rows.weights * loss.residual(rows.apply(coef * rows.scaling.norm)) ** 2
    squares = namespace(squares).where(rows.weights > 0, squares, 0)
    return divide(squares.sum(), squares @ rows.weights)


def _independent_rows(data: Data, n_features: Array) -> Array:
    """The number of rows, without repeats if the features can fit every other row exactly.

    Fitting a repeat, as in a bootstrap sample, is then no evidence for a model.
    """
    if not data.has_rows:
        return data.n_rows
    rows, loss = data.most_exact
    xp, dtype = namespace(rows.weights), rows.weights.dtype

    def distinct(keys: Array) -> Array:
        keys = xp.sort(xp.where(rows.weights > 0, keys, np.nan))
        return 1 + (xp.diff(keys) > _SAME_ROW).sum().astype(dtype)

    # One arbitrary combination of the columns tells their rows apart.
    keys = rows.apply(xp.cos(xp.arange(rows.n_features, dtype=dtype)))
    of_X, with_y = distinct(keys), distinct(keys + divide(loss.target, root(loss.null_value)))
    return xp.where((n_features > of_X) & (of_X == with_y), of_X, data.n_rows)
