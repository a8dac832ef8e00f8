"""Stability selection (Meinshausen and Bühlmann 2010), on complementary halves of the rows.

If a rule picks at most `q` of `p` features on each half, then on average at most
`q**2 / ((2 * threshold - 1) * p)` noise features are picked in a share `threshold` of the halves.
With `feature_groups`, all of these count groups.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxlasso.api.inputs import Inputs
from jaxlasso.api.options import Grid, Model
from jaxlasso.backend.reductions import first_of_each
from jaxlasso.backend.types import Array, replace
from jaxlasso.objective.families import FAMILIES
from jaxlasso.objective.groups import Groups
from jaxlasso.selection.criteria import Scoring, score_path
from jaxlasso.selection.folds import class_labels
from jaxlasso.selection.search import FittedPath, fit_path
from jaxlasso.solvers.control import Control, Status

# Alphas in each half's grid.
N_ALPHAS = 100
# A path on all rows may take this many times a half's features, to see if the signals need more.
_ROOM_TO_LOOK = 3


def feature_roles(inputs: Inputs, model: Model) -> tuple[Array, Array, Array]:
    """The features that compete to enter, the free ones, and whether the data is valid."""
    data = inputs.prepared(model.fit_intercept, n_fits=0)
    roles = data.feature_roles(model.penalty.weights)
    return roles[0][: inputs.n_features], roles[1][: inputs.n_features], data.valid


@dataclasses.dataclass(frozen=True)
class Picking:
    """The rule that each half follows: take the first `n_picked` groups to enter the path."""

    group: Array
    """Each feature's, which is its own unless there are `feature_groups`."""
    candidates: Array
    n_free: int
    n_picked: int
    bound: float
    """On the mean number of false selections."""

    @classmethod
    def within(
        cls,
        false_selections: float,
        threshold: float,
        candidates: Array,
        free: Array,
        groups: Groups | None,
        n_rows: int,
    ) -> "Picking":
        """The rule that picks most while its bound is at most `false_selections`."""
        group = np.arange(len(free)) if groups is None else groups.index
        n_candidates = len(np.unique(group[candidates]))
        kind = "feature" if groups is None else "group"
        if n_candidates < 2:
            raise ValueError(f"There are {n_candidates} {kind}(s) to choose from. It takes two.")
        scale = (2 * threshold - 1) * n_candidates
        # Rounding must not take a whole square below its root.
        allowed = math.isqrt(int(false_selections * scale * (1 + 1e-12)))
        if not allowed:
            raise ValueError(
                f"With {n_candidates} {kind}s to choose from, false_selections="
                f"{false_selections:g} lets a half pick none. Raise it, or threshold."
            )
        # A path has no more features than rows. And were over half of the candidates picked, noise
        # would be picked more often than not.
        n_picked = min(allowed, n_rows // 2 - 1, n_candidates // 2)
        return cls(group, candidates, int(free.sum()), n_picked, n_picked**2 / scale)

    def on_halves(
        self,
        run: Callable[..., Any],
        inputs: Inputs,
        model: Model,
        control: Control,
        n_halves: int,
        weakness: float,
        random: np.random.RandomState,
    ) -> tuple[Array, Array, int]:
        """Each feature's frequency, the statuses behind those, and the most rounds for an alpha.

        `run(computation, inputs, *args)` runs a computation where the data is.
        """
        control = self._with_room_for(self.n_picked, inputs, control)
        counts, statuses, n_iter = np.zeros(inputs.n_features), [], 0
        for half in _halves(strata(inputs), n_halves, random):
            own = self._randomised(model, weakness, random)
            fitted = run(
                fit_path, replace(inputs, sample_weight=half), own, _grid_for(model), control
            )
            picked, n_alphas = self._first_to_enter(fitted)
            counts += self.candidates & np.isin(self.group, picked)
            statuses.append(fitted.solution.status[:n_alphas])
            n_iter = max(n_iter, int(fitted.solution.n_iter.max()))
        status = np.concatenate(statuses)
        return counts / n_halves, status[status != Status.MAX_SUPPORT], n_iter

    def is_outnumbered(
        self, run: Callable[..., Any], inputs: Inputs, model: Model, control: Control
    ) -> bool:
        """Whether the default criterion finds more signals than a half may pick."""
        if inputs.family.name not in FAMILIES:
            return False
        control = self._with_room_for(_ROOM_TO_LOOK * self.n_picked, inputs, control)
        kept = np.atleast_2d(run(_best_model, inputs, model, control)).any(0)
        return len(np.unique(self.group[kept & self.candidates])) > self.n_picked

    def _with_room_for(self, n_groups: int, inputs: Inputs, control: Control) -> Control:
        n_features = self.n_free + int(np.sort(np.bincount(self.group))[::-1][:n_groups].sum())
        return replace(control, max_support=n_features * math.prod(inputs.coef_shape[:-1]))

    def _randomised(self, model: Model, weakness: float, random: np.random.RandomState) -> Model:
        """The model with each candidate's penalty divided by a number between `weakness` and 1."""
        given, competing = model.penalty.weights, np.unique(self.group[self.candidates])
        divisors = np.ones(len(self.group))
        divisors[competing] = random.uniform(weakness, 1, len(competing))
        weights = (1 if given is None else given) / divisors[self.group]
        return replace(model, penalty=replace(model.penalty, weights=weights))

    def _first_to_enter(self, fitted: FittedPath) -> tuple[Array, int]:
        """The groups to pick from a path, and how many of its alphas it took to find them."""
        coef = np.asarray(fitted.solution.coef)
        # A feature enters a multinomial model with its first class.
        coef = abs(coef).max(1) if coef.ndim == 3 else coef
        entered = np.flatnonzero(self.candidates & coef.any(0))
        entry = (coef[:, entered] != 0).argmax(0)
        # Of those that enter between two alphas, the one that has grown most probably came first.
        size = abs(coef[entry, entered]) * fitted.feature_std[entered]
        first = first_of_each(self.group[entered], np.lexsort((-size, entry)))[: self.n_picked]
        n_alphas = len(coef) if len(first) < self.n_picked else 1 + entry[first].max(initial=0)
        return self.group[entered[first]], n_alphas


def _grid_for(model: Model) -> Grid:
    """A path ends once it has enough features, so a grid can reach far down at no cost."""
    return Grid(np.array(1e-5 if model.adaptation is None else 1e-8), N_ALPHAS)


def strata(inputs: Inputs) -> Array:
    """A label for each row, such that a half without some label might have no finite intercept."""
    y = np.asarray(inputs.y)
    if inputs.family.has_classes:
        return np.asarray(class_labels(y))
    is_rare = inputs.family.is_likelihood and np.count_nonzero(y) < len(y) / 2
    return y > 0 if is_rare else np.zeros(len(y))


def _halves(strata: Array, count: int, random: np.random.RandomState) -> Iterator[Array]:
    """Row weights of 0 and 1, in disjoint pairs (Shah and Samworth 2013), halving each stratum."""
    n_rows = len(strata)
    for index in range(count):
        if index % 2 == 0:
            places = random.permutation(n_rows)
            half_of_row = places // (n_rows // 2)
            if np.ptp(1.0 * strata):
                half_of_row[np.lexsort((places, strata))] = np.arange(n_rows) % 2
        yield (half_of_row == index % 2).astype(float)


def _best_model(inputs: Inputs, model: Model, control: Control) -> Array:
    path = fit_path(inputs, model, _grid_for(model), control).solution
    scoring = Scoring(model.penalty.weights, model.penalty.groups, "auto", model.fit_intercept)
    return path.coef[score_path(inputs, path, scoring).argmin()]
