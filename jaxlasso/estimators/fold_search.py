"""What the estimators that choose alpha by cross-validation share."""

import numbers
import operator
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.model_selection import StratifiedKFold, check_cv
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing

from jaxlasso.api.inputs import Inputs
from jaxlasso.api.options import Model
from jaxlasso.api.solution import Solution
from jaxlasso.api.values import require_one_of
from jaxlasso.backend.types import Array
from jaxlasso.estimators.caller import warn
from jaxlasso.estimators.engine import Engine
from jaxlasso.estimators.scoring import HeldOutScorer
from jaxlasso.estimators.search import AlphaScorer, SearchEstimator
from jaxlasso.estimators.validation import checked_weights, for_splitter
from jaxlasso.selection.cross_validation import Rule, chosen_index, mean_and_error, validate_fold
from jaxlasso.selection.folds import Folds, Splits, class_labels, part_moments
from jaxlasso.selection.search import Curve
from jaxlasso.solvers.control import Control, Status

# A longer grid must lower the loss by this share of it, or it is put down to a flat curve.
_WORTHWHILE_SHARE = 1e-4
_FOLDS = 5


def each(name: str, values: Any) -> list[dict[str, float]]:
    """The choices of an option that may be one number or a list."""
    return [{name: value} for value in np.ravel(values).tolist()]


def _fold_losses(
    inputs: Inputs,
    folds: Folds,
    parts: Any,
    fold: Array,
    model: Model,
    alphas: Array,
    control: Control,
) -> tuple[Array, Solution]:
    return validate_fold(Splits(inputs, folds, parts), fold, model, alphas, control)


class _FoldScorer(AlphaScorer):
    def __init__(
        self,
        engine: Engine,
        inputs: Inputs,
        folds: Folds,
        control: Control,
        scorer: HeldOutScorer | None,
    ) -> None:
        self.engine, self.control, self.solves_per_alpha = engine, control, len(folds)
        self.splits = Splits(inputs, folds, engine.run(part_moments, inputs, folds))
        self.inputs, self.scorer = self.splits.whole, scorer
        self.empty_model_score = 0.0

    def _fold(self, fold: int, model: Model, alphas: Array) -> tuple[Array, Array]:
        inputs, folds, parts = self.splits.inputs, self.splits.folds, self.splits.parts
        arguments = inputs, folds, parts, np.int32(fold), model, alphas, self.control
        losses, path = self.engine.run(_fold_losses, *arguments, solves=len(alphas))
        if self.scorer is not None and not (path.status == Status.INVALID).any():
            counted = True if inputs.sample_weight is None else inputs.sample_weight > 0
            losses = self.scorer.losses(path, np.asarray(folds.test[fold] * counted))
        return losses, path.status

    def scores(self, model: Model, path: Solution) -> tuple[Array, Array]:
        results = [self._fold(fold, model, path.alpha) for fold in range(len(self.splits.folds))]
        losses, statuses = (np.stack(values, axis=-1) for values in zip(*results, strict=True))
        if self.scorer is not None and np.isnan(losses).all():
            raise ValueError("scoring gave NaN in every fold. Do their held-out rows lack a class?")
        self.empty_model_score = max(
            self.empty_model_score, np.nan_to_num(abs(losses[0]), posinf=0).mean()
        )
        return losses, statuses.max(axis=-1)

    def worthwhile_gain(self, score: Array) -> Array | float:
        size = abs(float(score))
        if self.inputs.family.has_classes:
            # Where the classes are separable, the loss falls for ever, towards 0.
            return _WORTHWHILE_SHARE * max(size, self.empty_model_score)
        return _WORTHWHILE_SHARE * size + self.inputs.error_floor * (self.scorer is None)


def _trainable(inputs: Inputs, folds: Folds) -> Folds:
    """Those whose training rows have a finite intercept. If all rows have none, a solve says so."""
    family = inputs.family
    weights = 1.0 if inputs.sample_weight is None else inputs.sample_weight
    y = np.nan_to_num(inputs.y)
    kept = np.array([family.has_intercept_for(y, weights * rows) for rows in folds.train])
    if kept.all() or not family.has_intercept_for(y, weights * np.ones(y.shape[-1])):
        return folds
    lack = "a class" if family.has_classes else "any count above 0"
    if not kept.any():
        raise ValueError(f"The training rows of every fold lack {lack}. Use stratified folds.")
    warn(
        f"{(~kept).sum()} of {len(kept)} folds are left out, since their training rows lack {lack}."
    )
    return Folds(folds.train[kept], folds.test[kept])


def _require_weight_in(folds: Folds, weights: Array) -> None:
    if not (folds.train @ weights > 0).all() or not (folds.test @ weights > 0).any():
        raise ValueError("A fold's sample weights are all zero. Drop those rows, or shuffle.")


class CrossValidatedEstimator(SearchEstimator):
    _needs_rows = True
    _effort = 100

    cv: Any
    rule: Rule
    # Estimators that were pickled before this option existed read it here.
    scoring: Any = None

    def _fit_on_folds(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, groups: Any, params: dict[str, Any]
    ) -> Self:
        if isinstance(self.cv, np.ndarray) and self.cv.ndim == 1:
            raise ValueError("cv looks like a fold label per row. Pass PredefinedSplit(labels).")
        metadata = {} if groups is None else {"groups": groups}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", sample_weight=sample_weight, **params)
            metadata |= routed.splitter.split
        elif params:
            raise ValueError(
                f"{type(self).__name__}.fit can pass {sorted(params)} to its splitter only after "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        return self._fit_afresh(
            X, y, sample_weight, offset, given=(X, y, sample_weight), metadata=metadata
        )

    def get_metadata_routing(self) -> MetadataRouter:
        """Route to `fit` whatever the splitter requests, as scikit-learn's `LassoCV` does."""
        own = super().get_metadata_routing()
        # `fit` names `groups`, but it is for the splitter to ask for them.
        if own.fit.requests.get("groups", False) is None:
            own.fit.add_request(param="groups", alias=UNUSED)
        mapping = MethodMapping().add(caller="fit", callee="split")
        router = MetadataRouter(owner=type(self).__name__).add_self_request(own)
        return router.add(splitter=self._splitter(), method_mapping=mapping)

    def _splitter(self) -> Any:
        """None if `cv` is the folds themselves, which `check_cv` would read to their end."""
        is_pairs = isinstance(self.cv, Iterable) and not hasattr(self.cv, "split")
        return None if is_pairs else check_cv(self.cv)

    def _given_target(self, y: Any, n_rows: int) -> np.ndarray:
        """`y` as splitters and scorers take it."""
        y = for_splitter(y)
        return np.ravel(y) if y.shape == (n_rows, 1) else y

    def _splitter_for(self, inputs: Inputs, y: np.ndarray) -> tuple[Any, np.ndarray]:
        """The splitter, and the target to give it. A number of folds shares out each class."""
        is_count = self.cv is None or isinstance(self.cv, numbers.Integral)
        if not (is_count and inputs.family.has_classes and inputs.n_targets == 1):
            return self._splitter(), y
        labels = np.asarray(class_labels(inputs.y[0]))
        largest_class = max(np.unique_counts(labels).counts.max(), 2)
        return StratifiedKFold(min(_FOLDS, largest_class) if self.cv is None else self.cv), labels

    def _folds(self, inputs: Inputs, X: Any, y: np.ndarray, metadata: dict[str, Any]) -> Folds:
        (splitter, y), n_rows = self._splitter_for(inputs, y), inputs.X.shape[0]
        if splitter is None:
            return Folds.from_pairs(self.cv, n_rows, lambda: operator.length_hint(self.cv))
        X = for_splitter(X)
        pairs, groups = splitter.split(X, y, **metadata), metadata.get("groups")
        return Folds.from_pairs(pairs, n_rows, lambda: splitter.get_n_splits(X, y, groups))

    def _fit(self, engine: Engine, inputs: Inputs, **context: Any) -> dict[str, Any]:
        require_one_of("rule", self.rule, Rule)
        (X, y, sample_weight), n_rows = context["given"], inputs.X.shape[0]
        y = self._given_target(y, n_rows)
        folds = self._folds(inputs, X, y, context["metadata"])
        if inputs.sample_weight is not None and inputs.sample_weight.any():
            _require_weight_in(folds, inputs.sample_weight)

        def scorer_of(target: int) -> _FoldScorer:
            own, scorer = inputs.of_target(target), None
            if self.scoring is not None:
                rows = y[:, target] if y.ndim == 2 else y
                weights = checked_weights(self, sample_weight, n_rows)
                scorer = HeldOutScorer(self, for_splitter(X), rows, weights, inputs.offset)
            needs_finite_intercept = self.fit_intercept and own.family.is_likelihood
            usable = _trainable(own, folds) if needs_finite_intercept else folds
            return _FoldScorer(engine, own, usable, self._control(inputs), scorer)

        return self._search(engine, inputs, scorer_of)

    def _choose(self, curve: Curve) -> int:
        return int(chosen_index(curve.path.alpha, *mean_and_error(curve.scores), self.rule))

    def _curve_attributes(self, best: Curve, curves: list[Curve]) -> dict[str, Any]:
        alphas, (mean, error) = best.path.alpha, mean_and_error(best.scores)
        several, scores = len(curves) > 1, np.stack([c.scores for c in curves]).squeeze()
        name = "mse_path_" if self.loss == "squared" else "deviance_path_"
        return {
            "alphas_": np.stack([c.path.alpha for c in curves])
            if several and self._automatic
            else alphas,
            **({name: scores} if self.scoring is None else {"scores_": -scores}),
            "alpha_min_": alphas[chosen_index(alphas, mean, error, "min")],
            "alpha_one_se_": alphas[chosen_index(alphas, mean, error, "one_se")],
            "path_loss_": mean,
            "path_standard_error_": error,
        }
