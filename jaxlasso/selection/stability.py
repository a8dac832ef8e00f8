"""Stability selection (Meinshausen and Bühlmann 2010), on complementary halves of the rows.

If a rule picks at most `q` of `p` features on each half, then on average at most
`q**2 / ((2 * threshold - 1) * p)` noise features are picked in a share `threshold` of the halves.
"""

import math
from collections.abc import Iterator

import numpy as np

from jaxlasso.api.inputs import Inputs
from jaxlasso.api.options import Grid, Model
from jaxlasso.backend.types import Array, replace
from jaxlasso.selection.criteria import Scoring, score_path
from jaxlasso.selection.search import FittedPath, fit_path
from jaxlasso.solvers.control import Control


def candidate_features(inputs: Inputs, model: Model) -> tuple[Array, Array, Array]:
    """The features that compete to enter, the free ones, and whether the data is valid."""
    data = inputs.prepared(model.fit_intercept, n_fits=0)
    return *data.feature_roles(model.penalty.weights), data.valid


def allowed_support(
    false_selections: float, threshold: float, n_candidates: int, n_rows: int
) -> int:
    """The most features that a half may pick, if the bound is to be `false_selections`."""
    square = false_selections * (2 * threshold - 1) * n_candidates
    # Rounding must not take a whole square below its root.
    allowed = math.isqrt(int(square * (1 + 1e-12)))
    # A path has no more features than rows. And were half of the candidates picked, noise would be
    # picked more often than not.
    return min(allowed, n_rows // 2 - 1, n_candidates // 2)


def false_selection_bound(support: int, threshold: float, n_candidates: int) -> float:
    return support**2 / ((2 * threshold - 1) * n_candidates)


def grid_for(model: Model) -> Grid:
    """A path ends once it has enough features, so a grid can reach far down at no cost."""
    return Grid(np.array(1e-5 if model.adaptation is None else 1e-8), 100)


def halves(n_rows: int, count: int, random: np.random.RandomState) -> Iterator[Array]:
    """Row weights of 0 and 1, in disjoint pairs (Shah and Samworth 2013)."""
    for index in range(count):
        if index % 2 == 0:
            half_of_row = random.permutation(n_rows) // (n_rows // 2)
        yield (half_of_row == index % 2).astype(float)


def randomised(
    model: Model, candidates: Array, weakness: float, random: np.random.RandomState
) -> Model:
    """The model with each candidate's penalty divided by a number between `weakness` and 1."""
    given = model.penalty.weights
    weights = np.ones(len(candidates)) if given is None else np.array(given)
    weights[candidates] /= random.uniform(weakness, 1, np.count_nonzero(candidates))
    return replace(model, penalty=replace(model.penalty, weights=weights))


def first_to_enter(fitted: FittedPath, candidates: Array, count: int) -> tuple[Array, int]:
    """The first `count` candidates on a path, and how many of its alphas it took to find them."""
    coef = np.asarray(fitted.solution.coef)
    entered = np.flatnonzero(candidates & coef.any(0))
    entry = (coef[:, entered] != 0).argmax(0)
    # Of those that enter between two alphas, the one that has grown most probably came first.
    size = abs(coef[entry, entered]) * fitted.feature_std[entered]
    first = np.lexsort((-size, entry))[:count]
    return entered[first], len(coef) if len(first) < count else 1 + entry[first].max(initial=0)


def clear_signals(inputs: Inputs, model: Model, control: Control) -> Array:
    """How many penalised features the default criterion keeps, on all rows."""
    path, weights = (
        fit_path(inputs, model, grid_for(model), control).solution,
        model.penalty.weights,
    )
    best = path.coef[
        score_path(inputs, path, Scoring(weights, "auto", model.fit_intercept)).argmin()
    ]
    return ((best != 0) & (True if weights is None else weights > 0)).sum()
