"""The estimators that choose alpha by cross-validation."""

import operator
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing

from jaxlasso.api.inputs import Inputs
from jaxlasso.api.options import Model, require_one_of
from jaxlasso.api.solution import Solution
from jaxlasso.backend.types import Array
from jaxlasso.estimators.engine import Engine
from jaxlasso.estimators.search import AlphaScorer, SearchEstimator
from jaxlasso.estimators.validation import for_splitter
from jaxlasso.selection.cross_validation import Rule, chosen_index, mean_and_error, validate_fold
from jaxlasso.selection.folds import Folds, Splits, part_moments
from jaxlasso.selection.search import Curve
from jaxlasso.solvers.control import Control, SolverName, Stopping

# A longer grid must lower the loss by this share of it, or it is put down to a flat curve.
_WORTHWHILE_SHARE = 1e-4


def _fold_losses(
    inputs: Inputs,
    folds: Folds,
    parts: Any,
    fold: Array,
    model: Model,
    alphas: Array,
    control: Control,
) -> tuple[Array, Array]:
    losses, path = validate_fold(Splits(inputs, folds, parts), fold, model, alphas, control)
    return losses, path.status


class _FoldScorer(AlphaScorer):
    def __init__(self, engine: Engine, inputs: Inputs, folds: Folds, control: Control) -> None:
        self.engine, self.control, self.solves_per_alpha = engine, control, len(folds)
        self.splits = Splits(inputs, folds, engine.run(part_moments, inputs, folds))
        self.inputs = self.splits.whole

    def scores(self, model: Model, path: Solution) -> tuple[Array, Array]:
        results = [
            self.engine.run(
                _fold_losses,
                self.splits.inputs,
                self.splits.folds,
                self.splits.parts,
                np.int32(fold),
                model,
                path.alpha,
                self.control,
                solves=len(path.alpha),
            )
            for fold in range(len(self.splits.folds))
        ]
        losses, statuses = (np.stack(values, axis=-1) for values in zip(*results, strict=True))
        return losses, statuses.max(axis=-1)

    def worthwhile_gain(self, score: Array) -> Array | float:
        return _WORTHWHILE_SHARE * score + self.inputs.error_floor


def _require_weight_in(folds: Folds, weights: Array) -> None:
    if not (folds.train @ weights > 0).all() or not (folds.test @ weights > 0).any():
        raise ValueError("A fold's sample weights are all zero. Drop those rows, or shuffle.")


class CrossValidatedEstimator(SearchEstimator):
    _needs_rows = True
    _effort = 100
    _ravels_y = True

    cv: Any
    rule: Rule

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """Choose alpha, and fit on all rows.

        Args:
            X: An array, data frame, tensor or SciPy sparse matrix.
            y: The target, or several as columns, each of which gets its own alpha.
            sample_weight: One per row, used in the fits and in the held-out losses.
            groups: Passed to the splitter, for `GroupKFold` and the like.
            **params: Other metadata that the splitter requests, if scikit-learn's metadata routing
                is enabled.
        """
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
        return self._fit_afresh(X, y, sample_weight, given=(X, y), metadata=metadata)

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

    def _folds(self, inputs: Inputs, given: tuple[Any, Any], metadata: dict[str, Any]) -> Folds:
        splitter, n_rows = self._splitter(), inputs.X.shape[0]
        if splitter is None:
            return Folds.from_pairs(self.cv, n_rows, lambda: operator.length_hint(self.cv))
        X, y = map(for_splitter, given)
        y = np.ravel(y) if y.shape == (n_rows, 1) else y
        pairs, groups = splitter.split(X, y, **metadata), metadata.get("groups")
        return Folds.from_pairs(pairs, n_rows, lambda: splitter.get_n_splits(X, y, groups))

    def _fit(self, engine: Engine, inputs: Inputs, **context: Any) -> dict[str, Any]:
        require_one_of("rule", self.rule, Rule)
        folds = self._folds(inputs, **context)
        if inputs.sample_weight is not None and inputs.sample_weight.any():
            _require_weight_in(folds, inputs.sample_weight)
        return self._search(
            engine,
            inputs,
            lambda target: _FoldScorer(
                engine, inputs.of_target(target), folds, self._control(inputs)
            ),
        )

    def _choose(self, curve: Curve) -> int:
        return int(chosen_index(curve.path.alpha, *mean_and_error(curve.scores), self.rule))

    def _curve_attributes(self, best: Curve, curves: list[Curve]) -> dict[str, Any]:
        alphas, (mean, error) = best.path.alpha, mean_and_error(best.scores)
        several = len(curves) > 1
        return {
            "alphas_": np.stack([c.path.alpha for c in curves])
            if several and self._automatic
            else alphas,
            "mse_path_": np.stack([c.scores for c in curves]).squeeze(),
            "alpha_min_": alphas[chosen_index(alphas, mean, error, "min")],
            "alpha_one_se_": alphas[chosen_index(alphas, mean, error, "one_se")],
            "path_loss_": mean,
            "path_standard_error_": error,
        }


def _each(name: str, values: Any) -> list[dict[str, float]]:
    return [{name: value} for value in np.ravel(values).tolist()]


class LassoCV(CrossValidatedEstimator):
    """`Lasso`, with alpha chosen by cross-validation.

    Centring and scaling are fitted again in each fold. If the best alpha is at an end of an
    automatic grid, the grid is extended for as long as that lowers the loss.

    Args:
        alphas: The alphas to try, or how many to space from `alpha_max` down to `eps` times it.
        eps: The smallest alpha of an automatic grid, over the largest.
        cv: A number of unshuffled folds (5 by default), a scikit-learn splitter, or pairs of train
            and test indices.
        rule: `"min"` takes the alpha of least mean loss, and `"one_se"` the largest alpha within
            one standard error of that loss.

    Attributes:
        alpha_: The chosen alpha.
        alpha_min_: The alpha that `"min"` chooses.
        alpha_one_se_: The alpha that `"one_se"` chooses.
        alphas_: The grid, in descending order.
        mse_path_: Held-out mean squared errors, of shape `(alphas, folds)`. As in scikit-learn, an
            axis of length 1 is dropped.
        path_alphas_: The grid of the chosen `l1_ratio` or `nu`. For the Lasso, `alphas_`.
        path_loss_: The mean held-out loss at each of those.
        path_standard_error_: Its standard error.
        coef_path_: The coefficients at each of those, fitted on all rows.
    """

    def __init__(
        self,
        *,
        alphas: Any = 100,
        eps: float = 1e-3,
        cv: Any = None,
        rule: Rule = "min",
        penalty_weights: Any = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        positive: bool = False,
        solver: SolverName = "auto",
        tol: float = 1e-4,
        max_iter: int = 1000,
        stopping: Stopping = "gap",
        max_support: int | None = None,
        device: Any = "auto",
        gpu_memory_cleanup: bool = False,
        compute_inference: bool | str = False,
        verbose: bool = False,
        precompute: Any = "auto",
        copy_X: bool = True,
        selection: str = "cyclic",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())


class ElasticNetCV(CrossValidatedEstimator):
    """`LassoCV` for the elastic net. `l1_ratio` may be a list, of which the best is `l1_ratio_`.

    With a list, `mse_path_` and an automatic `alphas_` have a leading axis over it.
    """

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        alphas: Any = 100,
        eps: float = 1e-3,
        cv: Any = None,
        rule: Rule = "min",
        penalty_weights: Any = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        positive: bool = False,
        solver: SolverName = "auto",
        tol: float = 1e-4,
        max_iter: int = 1000,
        stopping: Stopping = "gap",
        max_support: int | None = None,
        device: Any = "auto",
        gpu_memory_cleanup: bool = False,
        compute_inference: bool | str = False,
        verbose: bool = False,
        precompute: Any = "auto",
        copy_X: bool = True,
        selection: str = "cyclic",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    def _option_grid(self) -> list[dict[str, float]]:
        return _each("l1_ratio", self.l1_ratio)


class AdaptiveLassoCV(CrossValidatedEstimator):
    """`LassoCV` for the Adaptive Lasso. `nu` may be a list, of which the best is `nu_`.

    The pilot and its weights are fitted again in each fold, so that no held-out row steers them.
    A pilot given as an array cannot be, so it must come from other rows. `eps` is by default
    `1e-3 ** (1 + nu)`.
    """

    _adaptive = True

    def __init__(
        self,
        *,
        nu: Any = 1.0,
        weight_eps: float | None = None,
        pilot: Any = "ridge",
        pilot_alpha: float = 0.01,
        l1_ratio: float = 1.0,
        alphas: Any = 100,
        eps: float | None = None,
        cv: Any = None,
        rule: Rule = "min",
        penalty_weights: Any = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        positive: bool = False,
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

    def _option_grid(self) -> list[dict[str, float]]:
        return _each("nu", self.nu)
