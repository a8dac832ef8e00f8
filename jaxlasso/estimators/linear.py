"""What regressors and classifiers share: the fit's course, the linear predictor and the summary."""

from typing import Any, ClassVar, Self

import jax
import numpy as np
import scipy.sparse
from sklearn import get_config
from sklearn.utils.validation import check_is_fitted

from jaxlasso.api.inputs import Inputs
from jaxlasso.api.solution import AdaptiveSolution, Solution
from jaxlasso.backend.arrays import as_type
from jaxlasso.backend.process import require_unforked
from jaxlasso.backend.types import Array, replace, row_of
from jaxlasso.designs.mapped import product_in_blocks
from jaxlasso.estimators.base import Estimator
from jaxlasso.estimators.caller import warn
from jaxlasso.estimators.engine import Engine
from jaxlasso.estimators.invalid import require_finite
from jaxlasso.estimators.validation import (
    is_on_device,
    prediction_matrix,
    training_inputs,
)
from jaxlasso.inference.debiased import debias_selected
from jaxlasso.inference.linearised import require_inference_for
from jaxlasso.inference.refit import refit_selected
from jaxlasso.inference.request import request_from
from jaxlasso.inference.summary import NO_REFIT, Summary, Table


class LinearEstimator(Estimator):
    """A subclass stores its parameters, and defines `_fit`."""

    _needs_rows: ClassVar[bool] = False
    # Set on the copy that a scorer is given, since a scorer cannot pass an offset.
    _held_out_offset: Array | None = None

    # scikit-learn's own estimators are routed sample weights without having to ask.
    __metadata_request__fit: ClassVar = {"sample_weight": True}
    __metadata_request__partial_fit: ClassVar = {"sample_weight": True}
    __metadata_request__score: ClassVar = {"sample_weight": True}

    compute_inference: bool | str
    coef_: Any
    # What the last fit stored, for the next to delete. Pickles from 0.2 and earlier have no such
    # list, and these are their only attributes that a fit may not replace.
    _fitted_names: tuple[str, ...] = ("inference_", "moments_")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _fit(self, engine: Engine, inputs: Inputs, **context: Any) -> dict[str, Any]:
        """The fitted attributes, each with a leading axis over the targets."""
        raise NotImplementedError

    def _fit_afresh(
        self, X: Any, y: Any, sample_weight: Any, offset: Any = None, **context: Any
    ) -> Self:
        with self._fitting() as engine:
            # Standard errors may need each row's residual.
            unweighted_refit = self.compute_inference == "refit" and sample_weight is None
            needs_rows = self._needs_rows or (self.compute_inference and not unweighted_refit)
            needs_rows = bool(needs_rows) or self.loss != "squared"
            inputs, y_is_matrix = training_inputs(
                self, X, y, sample_weight, offset, reset=True, needs_rows=needs_rows
            )
            if self.compute_inference:
                require_inference_for(inputs.family)
            inputs = engine.place(inputs, self.device, self._effort, stays=isinstance(X, jax.Array))
            self._fit_and_store(engine, inputs, y_is_matrix, **context)
        return self

    def _fit_and_store(
        self, engine: Engine, inputs: Inputs, y_is_matrix: bool, **context: Any
    ) -> None:
        fitted = self._fit(engine, inputs, **context)
        if inputs.dtype != np.float64:
            fitted = as_type(fitted, inputs.dtype)
        if self.compute_inference:
            fitted["inference_"] = self._infer(engine, inputs, fitted["coef_"])
        fitted = self._shaped(fitted, y_is_matrix)
        for stale in self._fitted_names:
            self.__dict__.pop(stale, None)
        self.__dict__.update(fitted, _fitted_names=tuple(fitted))

    def _shaped(self, fitted: dict[str, Any], y_is_matrix: bool) -> dict[str, Any]:
        """The attributes as users see them. Here, those of the only target."""
        return {name: _only(value) for name, value in fitted.items()}

    def _attributes(self, solution: Solution, null_objective: Array) -> dict[str, Any]:
        attributes = {
            "alpha_": solution.alpha,
            "coef_": solution.coef,
            "intercept_": solution.intercept,
            "n_iter_": solution.n_iter,
            "dual_gap_": solution.gap * null_objective,
        }
        if isinstance(solution, AdaptiveSolution):
            attributes |= {"pilot_coef_": solution.pilot_coef, "weights_": solution.weights}
        return {name: np.array(value) for name, value in attributes.items()}

    def _infer(self, engine: Engine, inputs: Inputs, coef: Array) -> Any:
        method = refit_selected if self.compute_inference == "refit" else debias_selected
        options = self.penalty_weights, getattr(self, "feature_groups_", None), self.fit_intercept
        requests = (request_from(len(row), row, *options) for row in coef)
        results = [
            engine.run(method, inputs.of_target(target), replace(request, n_targets=len(coef)))
            for target, request in enumerate(requests)
        ]
        if not inputs.family.is_squared and any(np.isnan(one.df_resid) for one in results):
            warn(f"{NO_REFIT} Use compute_inference=True, or a larger alpha.")
        return jax.tree.map(lambda *fields: np.stack(fields), *results)

    def _linear_predictor(self, X: Any) -> np.ndarray:
        """With a column for each row of `coef_`, if that is a matrix."""
        check_is_fitted(self)
        X, slopes = prediction_matrix(self, X), self.coef_.T
        with np.errstate(all="ignore"):
            if is_on_device(X):
                require_unforked()
                with jax.enable_x64(True):
                    products = np.asarray(jax.numpy.matmul(X, slopes, precision="highest"))
            elif isinstance(X, np.memmap):
                products = product_in_blocks(self.coef_, X.T).T
            else:
                products = X @ slopes
            # A NaN in any column reaches its row's product, even through a coefficient of 0.
            if not np.isfinite(products.sum()):
                require_finite(self, "X", X)
        return products + self.intercept_

    @property
    def sparse_coef_(self) -> Any:
        """`coef_` as a sparse matrix, with a row per target."""
        arrays = get_config().get("sparse_interface") == "sparray"
        return (scipy.sparse.csr_array if arrays else scipy.sparse.csr_matrix)(
            np.atleast_2d(self.coef_)
        )

    @property
    def _has_several_targets(self) -> bool:
        return False

    def summary(self, level: float = 0.95) -> Summary:
        """The table of `inference_`, which needs `compute_inference`, at this `level`."""
        check_is_fitted(self)
        if not hasattr(self, "inference_"):
            raise ValueError("summary() needs inference: set compute_inference=True and fit again.")
        names, several = getattr(self, "feature_names_in_", None), self._has_several_targets
        results, coef = self.inference_.at_level(level), np.atleast_2d(self.coef_)
        intercepts = np.broadcast_to(self.intercept_, len(coef))
        tables = [
            Table.of(
                self._title(target) + several * f", target {target}",
                row_of(results, target) if several else results,
                coef[target],
                intercepts[target],
                names,
            )
            for target in range(len(coef))
        ]
        return Summary(tables, results.method)

    def _title(self, target: int) -> str:
        return f"{type(self).__name__}, alpha = {np.ravel(self.alpha_)[target]:.4g}"


def _only(values: Any) -> Any:
    """The entry of the only target, as a plain number if it is one."""
    value = values[0] if isinstance(values, list | np.ndarray) else row_of(values, 0)
    return value.item() if isinstance(value, np.integer) else value
