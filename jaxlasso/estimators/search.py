"""What the estimators that choose alpha share: a grid that grows until its best point is inside."""

import dataclasses
import math
import numbers
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxlasso.api.inputs import Inputs
from jaxlasso.api.model import prepare_model
from jaxlasso.api.options import Grid, Model, grid_from
from jaxlasso.api.solution import Solution
from jaxlasso.backend.memory import require_room
from jaxlasso.backend.types import Array, row_of
from jaxlasso.estimators.base import LinearEstimator
from jaxlasso.estimators.engine import Engine
from jaxlasso.selection.cross_validation import mean_and_error
from jaxlasso.solvers.control import Control, Status

# An extension adds a third as many points, at the same spacing: one decade on the default grid.
_EXTENSION_SHARE = 3
_MAX_EXTENSIONS = 12


def _path(
    inputs: Inputs, model: Model, grid: Grid | Array, control: Control
) -> tuple[Solution, Array, Array]:
    """The path, the objective at 0, and whether its last model leaves a clear signal unfitted."""
    n_alphas = grid.count if isinstance(grid, Grid) else len(grid)
    prepared = prepare_model(inputs.prepared_for(model, control, n_alphas), model, control)
    path = prepared.solve(prepared.alphas(grid, control), None, control)
    problem, n_rows = prepared.problem(path.alpha[-1]), prepared.data.n_rows
    coef, penalty = path.coef[-1] * problem.design.scaling.norm, problem.penalty
    last = problem.loss.evaluate(problem.design, coef)[1]
    # Noise alone seldom correlates with any column by more than this.
    noise = (math.sqrt(2 * math.log(2 * len(coef))) + 1) * (2 * last.value / n_rows) ** 0.5
    unfitted = (penalty.pull(last.correlation) * ~penalty.excluded).max() > noise
    unfitted &= (2 * last.value > inputs.error_floor) & ((coef != 0).sum() < n_rows / 2)
    unfitted &= path.status[-1] != Status.MAX_SUPPORT.value
    return path, problem.loss.null_value, unfitted


class Judge:
    """Scores the alphas of a path that was fitted on `inputs`."""

    inputs: Inputs
    solves_per_alpha = 0

    def scores(self, model: Model, path: Solution) -> tuple[Array, Array]:
        """Scores of shape `(alphas, folds)`, and the worst status behind each alpha's."""
        raise NotImplementedError

    def worthwhile_gain(self, score: Array) -> Array | float:
        """How far below `score` a new best must be to justify a longer grid."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class Curve:
    """One candidate's path and scores, from the largest alpha down."""

    options: dict[str, float]
    path: Solution
    scores: Array
    status: Array
    null_objective: Array
    unfitted: bool
    """Whether a signal has yet to enter, as when one column's units dwarf the others'."""

    @property
    def mean(self) -> Array:
        return mean_and_error(self.scores)[0]

    def followed_by(self, other: "Curve") -> "Curve":
        parts = ((curve.path, curve.scores, curve.status) for curve in (self, other))
        path, scores, status = jax.tree.map(lambda *rows: np.concatenate(rows), *parts)
        return Curve(self.options, path, scores, status, self.null_objective, other.unfitted)


class SearchEstimator(LinearEstimator):
    alphas: Any
    eps: float | None
    path_coef_: Any
    path_features_: Any

    def _candidates(self) -> list[dict[str, float]]:
        """The values to try for options other than alpha."""
        return [{}]

    def _choose(self, curve: Curve) -> int:
        return int(curve.mean.argmin())

    def _curve_attributes(self, best: Curve, curves: list[Curve]) -> dict[str, Any]:
        raise NotImplementedError

    @property
    def _automatic(self) -> bool:
        return isinstance(self.alphas, numbers.Integral)

    @property
    def coef_path_(self) -> Any:
        """The coefficients at each of `path_alphas_`. Only features that enter are stored."""

        def expanded(features: Array, coef: Array) -> Array:
            path = np.zeros((len(coef), self.n_features_in_), coef.dtype)
            path[:, features] = coef
            return path

        return jax.tree.map(expanded, self.path_features_, self.path_coef_)

    def _search(
        self, engine: Engine, inputs: Inputs, judge_of: Callable[[int], Judge]
    ) -> dict[str, Any]:
        fitted = [self._search_one(engine, judge_of(target)) for target in range(inputs.n_targets)]
        # Grids differ between targets, so what lies along them is kept in lists.
        ragged = ("alphas_", "mse_path_", "criterion_", "path_")
        return {
            name: (list if name.startswith(ragged) else np.stack)([one[name] for one in fitted])
            for name in fitted[0]
        }

    def _search_one(self, engine: Engine, judge: Judge) -> dict[str, Any]:
        inputs = judge.inputs
        grid = grid_from(self.alphas, self.eps)
        grid = grid if isinstance(grid, Grid) else -np.sort(-np.asarray(grid))
        curves = [self._curve(engine, judge, options, grid) for options in self._candidates()]
        if self._automatic:
            curves = self._extended(engine, judge, curves)
        best = _best(curves)
        # Models beyond `max_support` only lose, unless there is no other.
        status = np.concatenate([curve.status for curve in curves])
        counted = (status != Status.MAX_SUPPORT) | (best.status == Status.MAX_SUPPORT).all()
        self._check_status(inputs, status[counted])

        solution = row_of(best.path, self._choose(best))
        entered = np.flatnonzero(best.path.coef.any(axis=0))
        return {
            **self._attributes(solution, best.null_objective),
            **self._curve_attributes(best, curves),
            **{f"{name}_": value for name, value in best.options.items()},
            "path_alphas_": best.path.alpha,
            "path_features_": entered,
            "path_coef_": best.path.coef[:, entered],
        }

    def _curve(self, engine: Engine, judge: Judge, options: dict[str, float], grid: Any) -> Curve:
        inputs, count = judge.inputs, grid.count if isinstance(grid, Grid) else len(grid)
        job = f"A path of {count:,} alphas over {inputs.n_features:,} features"
        require_room(4 * count * inputs.n_features * 8, job, "Use fewer alphas.")
        model = self._model(inputs, **options)
        engine.expect(count * (1 + judge.solves_per_alpha))
        path, null, unfitted = engine.run(
            _path, inputs, model, grid, self._control(inputs), solves=count
        )
        if (path.status == Status.INVALID).any():
            self._check_status(inputs, path.status)
        scores, status = judge.scores(model, path)
        return Curve(options, path, scores, np.maximum(status, path.status), null, bool(unfitted))

    def _extended(self, engine: Engine, judge: Judge, curves: list[Curve]) -> list[Curve]:
        """Lengthen every candidate's grid alike, and keep as much as brought a better score."""
        steps = np.arange(1, 1 + max(1, self.alphas // _EXTENSION_SHARE))
        kept = curves
        for _ in range(_MAX_EXTENSIONS if self.alphas > 1 else 0):
            best = _best(curves)
            downwards = best.unfitted or best.mean.argmin() == len(best.scores) - 1
            if not downwards and (best.mean.argmin() > 0 or curves is not kept):
                break
            longer = []
            for curve in curves:
                alphas = curve.path.alpha
                ratios = (alphas[1] / alphas[0]) ** steps
                grid = alphas[-1] * ratios if downwards else alphas[0] / ratios[::-1]
                more = self._curve(engine, judge, curve.options, grid)
                longer.append(curve.followed_by(more) if downwards else more.followed_by(curve))
            curves, score = longer, _best(kept).mean.min()
            if _best(curves).mean.min() < score - judge.worthwhile_gain(score):
                kept = curves
            elif not _best(curves).unfitted:
                break
        return kept


def _best(curves: list[Curve]) -> Curve:
    return min(curves, key=lambda curve: curve.mean.min())
