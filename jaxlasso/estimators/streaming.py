"""Fitting from sufficient statistics, a batch of rows at a time."""

from typing import Any, Self

import numpy as np

from jaxlasso.api.inputs import MOMENTS_NEED_SQUARED_ERROR, Inputs
from jaxlasso.estimators.caller import warn
from jaxlasso.estimators.regressor import Regressor
from jaxlasso.estimators.validation import batch_moments, prediction_matrix, training_inputs


class StreamingEstimator(Regressor):
    """A regressor that, under squared error, needs only the sufficient statistics of its data."""

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        check_input: bool = True,
        *,
        offset: Any = None,
    ) -> Self:
        """Fit the model.

        Args:
            X: An array, data frame, tensor, SciPy sparse matrix or memory-mapped array.
            y: The target, or several as columns, which are fitted independently.
            sample_weight: One per row. In the objective, a whole number acts as that many copies
                of the row. In criteria and inference, weights are relative.
            check_input: Accepted, as in scikit-learn. The input is always checked.
            offset: One per row, added to the linear predictor: for counts, the log of the exposure.
        """
        return self._fit_afresh(X, y, sample_weight, offset)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """Add a batch of rows, and fit exactly on all batches so far. It needs squared error.

        Only `moments_`, of size `features x features` and in float64, is kept. `fit` keeps none,
        so its rows do not count: the first `partial_fit` after it starts again, and warns.
        """
        if self.loss != "squared":
            raise ValueError(MOMENTS_NEED_SQUARED_ERROR)
        earlier = getattr(self, "moments_", None)
        if earlier is None and hasattr(self, "coef_"):
            prediction_matrix(self, X)
            warn(
                "partial_fit starts again: `fit` kept no statistics of its rows. "
                "To count them, pass them to partial_fit."
            )
        with self._fitting() as engine:
            inputs, y_is_matrix = training_inputs(
                self, X, y, sample_weight, offset, reset=earlier is None, needs_rows=False
            )
            moments = batch_moments(self, inputs)
            moments = moments if earlier is None else earlier.merge(moments)
            inputs = engine.place(
                Inputs(moments, None, None, np.dtype(float)), self.device, self._effort, stays=False
            )
            self._fit_and_store(engine, inputs, y_is_matrix)
            self.moments_ = moments
            self._fitted_names += ("moments_",)
        return self
