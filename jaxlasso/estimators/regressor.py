"""What the regressors share: their targets, predictions and score."""

from typing import Any, ClassVar

import jax
import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score

from jaxlasso.api.inputs import Inputs
from jaxlasso.api.targets import family_from, loss_name
from jaxlasso.estimators.invalid import require_allowed_targets, require_finite
from jaxlasso.estimators.linear import LinearEstimator
from jaxlasso.estimators.validation import Targets, checked_offset, checked_weights
from jaxlasso.objective.deviance import deviance_explained
from jaxlasso.objective.families import link_of


class Regressor(MultiOutputMixin, RegressorMixin, LinearEstimator):
    _ravels_y: ClassVar[bool] = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss in ("logistic", "poisson")
        return tags

    @property
    def _has_several_targets(self) -> bool:
        return self.coef_.ndim == 2

    def _targets(self, y: Any, weights: Any, n_rows: int) -> Targets:
        if loss_name(self.loss) == "multinomial":
            raise ValueError(
                f'{type(self).__name__} fits each column of y alone. For loss="multinomial", use '
                "a classifier such as LassoClassifier, or lasso_path and information_criterion."
            )
        return super()._targets(y, weights, n_rows)

    def _shaped(self, fitted: dict[str, Any], y_is_matrix: bool) -> dict[str, Any]:
        if len(fitted["coef_"]) == 1:
            # As in scikit-learn, one column of y is a vector everywhere but in the intercept.
            keeps_axis = y_is_matrix and not self._ravels_y
            kept = {"intercept_": fitted["intercept_"]} if keeps_axis else {}
            fitted = super()._shaped(fitted, y_is_matrix) | kept
        return fitted if self.fit_intercept else fitted | {"intercept_": 0.0}

    def _with_offset(self, eta: np.ndarray, offset: Any) -> np.ndarray:
        offset = checked_offset(self, self._held_out_offset if offset is None else offset, len(eta))
        if offset is None:
            return eta
        require_finite(self, "offset", offset[:, None])
        return (eta.T + offset).T.astype(eta.dtype)

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """The predicted mean of `y` in each row, with a column per target if there are several.

        Args:
            X: The rows.
            offset: One per row, added to the linear predictor. None is 0, whatever `fit` was given.
        """
        eta = self._with_offset(self._linear_predictor(X), offset)
        return np.asarray(link_of(loss_name(self.loss)).prediction(eta))

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """The share of the deviance that is explained, which for squared error is R².

        That is measured against the best constant, with the same offset. Several targets count
        equally.
        """
        if self.loss == "squared" and offset is None and self._held_out_offset is None:
            return float(r2_score(y, self.predict(X), sample_weight=sample_weight))
        eta = self._linear_predictor(X).astype(float)
        etas, base = (self._with_offset(x, offset).reshape(len(eta), -1).T for x in (eta, 0 * eta))
        weights = checked_weights(self, sample_weight, len(eta))
        y = self._targets(y, weights, len(eta)).values
        if len(y) != len(etas):
            raise ValueError(f"y has {len(y)} columns, but the model was fitted on {len(etas)}.")
        with jax.enable_x64(True), np.errstate(all="ignore"):
            family = family_from(self.loss, len(eta), float)
            require_allowed_targets(self, Inputs(None, y, weights, y.dtype, family=family))
            targets = zip(y, etas, base, strict=True)
            return float(np.mean([deviance_explained(family, *own, weights) for own in targets]))
