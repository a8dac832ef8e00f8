"""The classifiers: logistic regression for two classes, and multinomial for more."""

from typing import Any, Self

import numpy as np
import scipy.special
from sklearn.base import ClassifierMixin

from jaxlasso.estimators.fixed_alpha import FixedAlphaEstimator
from jaxlasso.estimators.fold_search import CrossValidatedEstimator, each
from jaxlasso.estimators.labels import checked_labels, targets_from_labels
from jaxlasso.estimators.linear import LinearEstimator
from jaxlasso.estimators.validation import Targets
from jaxlasso.selection.cross_validation import Rule
from jaxlasso.solvers.control import SolverName, Stopping

# The attributes that keep a leading axis with two classes, as `LogisticRegression`'s do.
_PER_CLASS = "coef_", "intercept_", "pilot_coef_", "weights_"


class Classifier(ClassifierMixin, LinearEstimator):
    # More classes than two make it multinomial.
    loss = "logistic"
    class_weight: Any

    def _targets(self, y: Any, weights: Any, n_rows: int) -> Targets:
        self.classes_, targets = targets_from_labels(self, y, weights, n_rows, self.class_weight)
        return targets

    def _shaped(self, fitted: dict[str, Any], y_is_matrix: bool) -> dict[str, Any]:
        names = ("n_iter_", *_PER_CLASS) if len(self.classes_) == 2 else ("n_iter_",)
        kept = {name: value for name, value in fitted.items() if name in names}
        return super()._shaped(fitted, y_is_matrix) | kept

    def decision_function(self, X: Any) -> np.ndarray:
        """The log odds of the second class or, with more than two, a score for each."""
        scores = self._linear_predictor(X)
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def _class_scores(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        return np.column_stack([np.zeros_like(scores), scores]) if scores.ndim == 1 else scores

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row."""
        likeliest = self._class_scores(X).argmax(1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probabilities, with a column for each of `classes_`."""
        return scipy.special.softmax(self._class_scores(X), axis=1)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Their logarithms, which stay finite where a probability rounds to 0."""
        return scipy.special.log_softmax(self._class_scores(X), axis=1)


class _FixedAlphaClassifier(FixedAlphaEstimator, Classifier):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Args:
            X: An array, data frame, tensor, SciPy sparse matrix or memory-mapped array.
            y: A label for each row: numbers, booleans or text.
            sample_weight: One per row. A whole number acts as that many copies of the row.
        """
        return self._fit_afresh(X, y, sample_weight)


class _CrossValidatedClassifier(CrossValidatedEstimator, Classifier):
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """Choose alpha, and fit on all rows. `y` holds labels. The rest are as in `LassoCV.fit`."""
        return self._fit_on_folds(X, y, sample_weight, None, groups, params)

    def _given_target(self, y: Any, n_rows: int) -> np.ndarray:
        return checked_labels(y, n_rows)


class LassoClassifier(_FixedAlphaClassifier):
    """Logistic regression, or with more classes multinomial, under the Lasso's penalty.

    It minimises the mean log loss plus `alpha * sum(|coef|)`. That is `LogisticRegression` with an
    L1 penalty and `C = 1 / (n * alpha)`. Parameters that are not described here are `Lasso`'s.

    Args:
        alpha: The strength of the penalty.
        l1_ratio: The share of the penalty that is L1, as in `ElasticNet`.
        class_weight: A weight for each label, as a dictionary, or `"balanced"` to give every class
            the same total. Weights are relative, and multiply `sample_weight`.
        compute_inference: As in `Lasso`, for two classes only.

    Attributes:
        classes_: The labels, sorted. One whose rows all have weight 0 is left out.
        coef_: Of shape `(1, features)` for two classes, and otherwise `(classes, features)`.
        intercept_: Of shape `(1,)`, or `(classes,)` with a sum of 0.

    Examples:
        >>> model = LassoClassifier(0.1).fit([[0, 1], [1, 0], [2, 1], [3, 0]], [*"aabb"])
        >>> model.predict([[0.5, 0], [2.5, 1]]).tolist(), (model.coef_ != 0).tolist()
        (['a', 'b'], [[True, False]])
    """

    def __init__(
        self,
        alpha: float = 0.01,
        *,
        l1_ratio: float = 1.0,
        class_weight: Any = None,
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
        warm_start: bool = False,
        device: Any = "auto",
        gpu_memory_cleanup: bool = False,
        compute_inference: bool | str = False,
        verbose: bool = False,
    ) -> None:
        self._store(locals())


class AdaptiveLassoClassifier(_FixedAlphaClassifier):
    """`LassoClassifier` with the penalty of `AdaptiveLasso`. The pilot is a classifier too.

    Attributes:
        pilot_coef_: The pilot estimate, in the shape of `coef_`.
        weights_: The adaptive weight of each coefficient.
    """

    _adaptive = True

    def __init__(
        self,
        alpha: float = 0.01,
        *,
        nu: float = 1.0,
        weight_eps: float | None = None,
        pilot: Any = "ridge",
        pilot_alpha: float = 0.01,
        l1_ratio: float = 1.0,
        class_weight: Any = None,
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
        warm_start: bool = False,
        device: Any = "auto",
        gpu_memory_cleanup: bool = False,
        compute_inference: bool | str = False,
        verbose: bool = False,
    ) -> None:
        self._store(locals())


class LassoClassifierCV(_CrossValidatedClassifier):
    """`LassoClassifier`, with alpha chosen as in `LassoCV`, whose attributes it has too.

    `l1_ratio` may be a list, of which the best is `l1_ratio_`. With more than two classes,
    `coef_path_` has the shape `(alphas, classes, features)`.

    Args:
        cv: A number of stratified, unshuffled folds, a scikit-learn splitter, or pairs of train and
            test indices. By default there are 5, or fewer if no class has that many rows.
        scoring: A scikit-learn scorer or its name, such as `"roc_auc"`. By default the held-out
            deviance is minimised, which is twice the log loss.
    """

    def __init__(
        self,
        *,
        l1_ratio: Any = 1.0,
        class_weight: Any = None,
        alphas: Any = 100,
        eps: float = 1e-3,
        cv: Any = None,
        scoring: Any = None,
        rule: Rule = "min",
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

    def _option_grid(self) -> list[dict[str, float]]:
        return each("l1_ratio", self.l1_ratio)


class AdaptiveLassoClassifierCV(_CrossValidatedClassifier):
    """`LassoClassifierCV` for the Adaptive Lasso. Its further options are `AdaptiveLassoCV`'s."""

    _adaptive = True

    def __init__(
        self,
        *,
        nu: Any = 1.0,
        weight_eps: float | None = None,
        pilot: Any = "ridge",
        pilot_alpha: float = 0.01,
        l1_ratio: float = 1.0,
        class_weight: Any = None,
        alphas: Any = 100,
        eps: float | None = None,
        cv: Any = None,
        scoring: Any = None,
        rule: Rule = "min",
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

    def _option_grid(self) -> list[dict[str, float]]:
        return each("nu", self.nu)
