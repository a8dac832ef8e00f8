"""The search for alpha, on a grid that grows until its best point is inside."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxlasso.api.inputs import Inputs
from jaxlasso.api.model import prepare_model
from jaxlasso.api.options import Grid, Model, length_of
from jaxlasso.api.solution import Solution
from jaxlasso.backend.types import Array, PerFeature, Scalar, pytree
from jaxlasso.selection.cross_validation import mean_and_error
from jaxlasso.solvers.control import Control, Status

# An extension adds a third as many points, at the same spacing: one decade on the default grid.
_EXTENSION_SHARE = 3
_MAX_EXTENSIONS = 12
# With less than this share of the deviance left, the classes are as good as separated.
_SEPARATED = 1e-3


@pytree
class FittedPath:
    """A path on all rows, with what a search needs to know of its data."""

    solution: Solution
    null_objective: Scalar
    feature_std: PerFeature
    unfitted: Scalar
    """Whether a signal has yet to enter, as when one column's units dwarf the others'."""


def fit_path(inputs: Inputs, model: Model, grid: Grid | Array, control: Control) -> FittedPath:
    prepared = prepare_model(inputs.prepared_for(model, control, length_of(grid)), model, control)
    path = prepared.solve(prepared.alphas(grid, control), None, control)
    problem, n_rows = prepared.problem(path.alpha[-1]), prepared.data.n_rows
    design, loss, penalty = problem.design, problem.loss, problem.penalty
    coef = path.coef[-1].ravel() * design.scaling.norm
    last = loss.evaluate(design, coef)[1]
    # Noise alone seldom correlates with any column by more than this.
    noise = (math.sqrt(2 * math.log(2 * len(coef))) + 1) * loss.residual_size(last) / n_rows**0.5
    pull = abs(last.correlation) if penalty.groups else penalty.pull(last.correlation)
    can_grow = ~penalty.excluded & ((coef == 0) | penalty.basic(coef))
    unfitted = (pull * can_grow).max() > noise
    unfitted &= (2 * last.value > inputs.error_floor) & ((coef != 0).sum() < n_rows / 2)
    if loss.family.has_classes:
        unfitted &= last.value > _SEPARATED * loss.null_value
    unfitted &= path.status[-1] != Status.MAX_SUPPORT.value
    return FittedPath(path, loss.null_value, design.scaling.spread[: inputs.n_features], unfitted)


@dataclasses.dataclass(frozen=True)
class Curve:
    """The path and its scores for one choice of the other options, from the largest alpha down."""

    options: dict[str, float]
    fitted: FittedPath
    scores: Array
    """Of shape `(alphas, folds)`. Smaller is better."""
    status: Array
    """The worst behind each alpha's scores."""

    @property
    def path(self) -> Solution:
        return self.fitted.solution

    @property
    def mean(self) -> Array:
        return mean_and_error(self.scores)[0]

    def followed_by(self, other: "Curve") -> "Curve":
        parts = ((curve.path, curve.scores, curve.status) for curve in (self, other))
        path, scores, status = jax.tree.map(lambda *rows: np.concatenate(rows), *parts)
        return Curve(self.options, dataclasses.replace(other.fitted, solution=path), scores, status)


def best_curve(curves: list[Curve]) -> Curve:
    return min(curves, key=lambda curve: curve.mean.min())


def extended(
    curves: list[Curve],
    curve_at: Callable[[dict[str, float], Array], Curve],
    worthwhile_gain: Callable[[Array], Any],
) -> list[Curve]:
    """Lengthen every curve's geometric grid alike, and keep as much as brought a better score.

    Args:
        curves: On grids of one length.
        curve_at: The curve for some options and alphas.
        worthwhile_gain: How far below a score a new best must be to justify a longer grid.
    """
    kept, n_alphas = curves, len(curves[0].scores)
    steps = np.arange(1, 1 + max(1, n_alphas // _EXTENSION_SHARE))
    for _ in range(_MAX_EXTENSIONS if n_alphas > 1 else 0):
        best = best_curve(curves)
        downwards = best.fitted.unfitted or best.mean.argmin() == len(best.scores) - 1
        if not downwards and (best.mean.argmin() > 0 or curves is not kept):
            break
        longer = []
        for curve in curves:
            alphas = curve.path.alpha
            ratios = (alphas[1] / alphas[0]) ** steps
            grid = alphas[-1] * ratios if downwards else alphas[0] / ratios[::-1]
            more = curve_at(curve.options, grid)
            longer.append(curve.followed_by(more) if downwards else more.followed_by(curve))
        curves, score = longer, best_curve(kept).mean.min()
        if best_curve(curves).mean.min() < score - worthwhile_gain(score):
            kept = curves
        elif not best_curve(curves).fitted.unfitted:
            break
    return kept
