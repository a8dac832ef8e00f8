"""The estimators that choose alpha by an information criterion."""

import dataclasses
from typing import Any

import numpy as np

from jaxlasso.api.inputs import Inputs
from jaxlasso.api.options import Model
from jaxlasso.api.solution import Solution
from jaxlasso.api.targets import LossName, loss_name
from jaxlasso.api.values import require_one_of
from jaxlasso.backend.types import Array
from jaxlasso.designs.moments import Moments, moments_of
from jaxlasso.estimators.engine import Engine
from jaxlasso.estimators.search import AlphaScorer, SearchEstimator
from jaxlasso.estimators.streaming import StreamingEstimator
from jaxlasso.selection.criteria import (
    NAMES,
    Criterion,
    Scoring,
    name_of,
    require_criteria_for,
    score_path,
)
from jaxlasso.selection.search import Curve
from jaxlasso.solvers.control import SolverName, Status, Stopping

# A longer grid must lower the criterion by this much, far less than a feature costs.
_WORTHWHILE_GAIN = 0.01


def _shared_moments(inputs: Inputs) -> Moments | None:
    """Tall data is read once, for the path, its scores and any extension."""
    tall = inputs.suits_gram(float("inf"))
    return moments_of(inputs.X, inputs.y, inputs.sample_weight) if tall else None


class _CriterionScorer(AlphaScorer):
    def __init__(self, engine: Engine, inputs: Inputs, criterion: Criterion) -> None:
        self.engine, self.criterion = engine, criterion
        self.inputs = dataclasses.replace(inputs, moments=engine.run(_shared_moments, inputs))

    def scores(self, model: Model, path: Solution) -> tuple[Array, Array]:
        scoring = Scoring(
            model.penalty.weights, model.penalty.groups, self.criterion, model.fit_intercept
        )
        scores = self.engine.run(score_path, self.inputs, path, scoring)
        return scores[:, None], path.status

    def worthwhile_gain(self, score: Array) -> Array | float:
        return _WORTHWHILE_GAIN


class CriterionEstimator(SearchEstimator, StreamingEstimator):
    _effort = 20

    criterion: Criterion
    criterion_name_: Any

    def _fit(self, engine: Engine, inputs: Inputs, **context: Any) -> dict[str, Any]:
        require_one_of("criterion", self.criterion, Criterion)
        require_criteria_for(inputs.family.name)
        return self._search(
            engine,
            inputs,
            lambda target: _CriterionScorer(engine, inputs.of_target(target), self.criterion),
        )

    def _choose(self, curve: Curve) -> int:
        if (curve.scores == np.inf).all() and (curve.status != Status.MAX_SUPPORT).any():
            raise ValueError(
                f"At each of its alphas, {type(self).__name__} has so many features that they use "
                "up the rows. Give it larger alphas, or a number of them to space for itself."
            )
        return super()._choose(curve)

    def _curve_attributes(self, best: Curve, curves: list[Curve]) -> dict[str, Any]:
        return {
            "alphas_": best.path.alpha,
            "criterion_": best.scores[:, 0],
            "criterion_name_": name_of(self.criterion, loss_name(self.loss)),
        }

    def _title(self, target: int) -> str:
        return f"{super()._title(target)}, chosen by {np.ravel(self.criterion_name_)[target]}"

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "criterion_" in state and "criterion_name_" not in state:
            # In 0.2 and earlier, "auto" meant one of these two.
            name = "BIC or EBIC" if self.criterion == "auto" else NAMES[self.criterion]
            self.criterion_name_ = name if self.coef_.ndim == 1 else [name] * len(self.coef_)


class LassoIC(CriterionEstimator):
    """`Lasso`, with alpha chosen by `information_criterion` along one path.

    The grid, and `alpha_`, `alphas_` and `coef_path_`, are as in `LassoCV`.

    Args:
        criterion: `"auto"` aims at the true set of features, at any shape of `X`. `"aic"`, `"bic"`,
            `"mbic"` and `"ebic"` are the published formulas.

    Attributes:
        criterion_: The criterion at each of `alphas_`.
        criterion_name_: What it is called.
    """

    def __init__(
        self,
        *,
        loss: LossName = "squared",
        criterion: Criterion = "auto",
        alphas: Any = 100,
        eps: float = 1e-3,
        penalty_weights: Any = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        positive: bool = False,
        bounds: Any = None,
        feature_groups: Any = None,
        solver: SolverName = "auto",
        tol: float = 1e-4,
        max_iter: int = 1000,
        stopping: Stopping = "gap",
        max_support: int | None = None,
        device: Any = "auto",
        gpu_memory_cleanup: bool = False,
        compute_inference: bool | str = False,
        verbose: bool = False,
    ) -> None:
        self._store(locals())


class AdaptiveLassoIC(CriterionEstimator):
    """`LassoIC` for the Adaptive Lasso. `eps` is by default `1e-3 ** (1 + nu)`."""

    _adaptive = True

    def __init__(
        self,
        *,
        loss: LossName = "squared",
        criterion: Criterion = "auto",
        nu: float = 1.0,
        weight_eps: float | None = None,
        pilot: Any = "ridge",
        pilot_alpha: float = 0.01,
        l1_ratio: float = 1.0,
        alphas: Any = 100,
        eps: float | None = None,
        penalty_weights: Any = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        positive: bool = False,
        bounds: Any = None,
        feature_groups: Any = None,
        solver: SolverName = "auto",
        tol: float = 1e-4,
        max_iter: int = 1000,
        stopping: Stopping = "gap",
        max_support: int | None = None,
        device: Any = "auto",
        gpu_memory_cleanup: bool = False,
        compute_inference: bool | str = False,
        verbose: bool = False,
    ) -> None:
        self._store(locals())
