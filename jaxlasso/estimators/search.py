"""What the estimators that choose alpha share."""

import functools
import math
import numbers
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxlasso.api.inputs import Inputs
from jaxlasso.api.lasso import solve_model
from jaxlasso.api.options import Grid, Model, grid_from, length_of
from jaxlasso.api.solution import Solution
from jaxlasso.backend.memory import require_room
from jaxlasso.backend.types import Array, row_of
from jaxlasso.estimators.engine import Engine
from jaxlasso.estimators.linear import LinearEstimator
from jaxlasso.selection.search import Curve, best_curve, extended, fit_path
from jaxlasso.solvers.control import Status


class AlphaScorer:
    """Scores the alphas of a path that was fitted on `inputs`."""

    inputs: Inputs
    solves_per_alpha = 0

    def scores(self, model: Model, path: Solution) -> tuple[Array, Array]:
        """Scores of shape `(alphas, folds)`, and the worst status behind each alpha's."""
        raise NotImplementedError

    def worthwhile_gain(self, score: Array) -> Array | float:
        """How far below `score` a new best must be to justify a longer grid."""
        raise NotImplementedError


class SearchEstimator(LinearEstimator):
    alphas: Any
    eps: float | None
    path_coef_: Any
    path_features_: Any

    def _option_grid(self) -> list[dict[str, float]]:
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
            path = np.zeros((*coef.shape[:-1], self.n_features_in_), coef.dtype)
            path[..., features] = coef
            return path

        return jax.tree.map(expanded, self.path_features_, self.path_coef_)

    def _search(
        self, engine: Engine, inputs: Inputs, scorer_of: Callable[[int], AlphaScorer]
    ) -> dict[str, Any]:
        fitted = [self._search_one(engine, scorer_of(target)) for target in range(inputs.n_targets)]
        # Grids differ between targets, so what lies along them is kept in lists.
        ragged = ("alphas_", "mse_path_", "deviance_path_", "scores_", "criterion_", "path_")
        return {
            name: (list if name.startswith(ragged) else np.stack)([one[name] for one in fitted])
            for name in fitted[0]
        }

    def _search_one(self, engine: Engine, scorer: AlphaScorer) -> dict[str, Any]:
        inputs = scorer.inputs
        grid = grid_from(self.alphas, self.eps)
        grid = grid if isinstance(grid, Grid) else -np.sort(-np.asarray(grid))
        curve_at = functools.partial(self._curve, engine, scorer)
        curves = [curve_at(options, grid) for options in self._option_grid()]
        if self._automatic:
            curves = extended(curves, curve_at, scorer.worthwhile_gain)
        best = best_curve(curves)
        # Models beyond `max_support` only lose, unless there is no other.
        status = np.concatenate([curve.status for curve in curves])
        counted = (status != Status.MAX_SUPPORT) | (best.status == Status.MAX_SUPPORT).all()
        self._check_status(inputs, status[counted])

        solution = row_of(best.path, self._choose(best))
        self._require_optimum(solution.status)
        if not inputs.family.is_squared and self.solver == "auto" and solution.converged:
            # Along a path, Newton's steps stop at `tol`. At one alpha they go much further.
            model, control = self._model(inputs, **best.options), self._control(inputs)
            exact = engine.run(solve_model, inputs, model, solution.alpha, solution.coef, control)
            solution = exact if exact.converged else solution
        entered = np.flatnonzero(best.path.coef.reshape(-1, inputs.n_features).any(axis=0))
        return {
            **self._attributes(solution, best.fitted.null_objective),
            **self._curve_attributes(best, curves),
            **{f"{name}_": value for name, value in best.options.items()},
            "path_alphas_": best.path.alpha,
            "path_features_": entered,
            "path_coef_": best.path.coef[..., entered],
            "path_std_": best.fitted.feature_std[entered],
        }

    def _curve(
        self, engine: Engine, scorer: AlphaScorer, options: dict[str, float], grid: Any
    ) -> Curve:
        inputs, count = scorer.inputs, length_of(grid)
        job = f"A path of {count:,} alphas over {inputs.n_features:,} features"
        require_room(4 * count * math.prod(inputs.coef_shape) * 8, job, "Use fewer alphas.")
        model = self._model(inputs, **options)
        engine.expect(count * (1 + scorer.solves_per_alpha))
        fitted = engine.run(fit_path, inputs, model, grid, self._control(inputs), solves=count)
        path = fitted.solution
        if (path.status == Status.INVALID).any():
            self._check_status(inputs, path.status)
        if self._automatic:
            self._require_optimum(path.status)
        scores, status = scorer.scores(model, path)
        return Curve(options, fitted, scores, np.maximum(status, path.status))
