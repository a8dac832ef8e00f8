"""What all estimators share: the course of a fit, prediction, and the summary."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import jax
import numpy as np
import scipy.sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from jaxlasso.api.inputs import Inputs
from jaxlasso.api.options import Model, adaptation_from, control_from, model_from
from jaxlasso.api.solution import AdaptiveSolution, Solution
from jaxlasso.backend.arrays import as_type
from jaxlasso.backend.process import require_unforked
from jaxlasso.backend.types import Array, replace, row_of
from jaxlasso.designs.mapped import product_in_blocks
from jaxlasso.designs.moments import Moments
from jaxlasso.estimators.caller import warn
from jaxlasso.estimators.engine import Engine, devices_on, running
from jaxlasso.estimators.invalid import explain_invalid, require_finite
from jaxlasso.estimators.validation import (
    check_numbers,
    is_on_device,
    prediction_matrix,
    training_inputs,
)
from jaxlasso.inference.debiased import debias_selected
from jaxlasso.inference.refit import refit_selected
from jaxlasso.inference.request import checked_level, request_from
from jaxlasso.inference.summary import Summary, Table
from jaxlasso.solvers.control import Control, Status


class LinearEstimator(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """The base of every estimator. A subclass stores its parameters, and defines `_fit`."""

    _adaptive: ClassVar[bool] = False
    _needs_rows: ClassVar[bool] = False
    _effort: ClassVar[int] = 1
    _ravels_y: ClassVar[bool] = False

    # scikit-learn's own estimators are routed sample weights without having to ask.
    __metadata_request__fit: ClassVar = {"sample_weight": True}
    __metadata_request__partial_fit: ClassVar = {"sample_weight": True}
    __metadata_request__score: ClassVar = {"sample_weight": True}

    # Parameters that only some subclasses have are read through these.
    l1_ratio: Any = 1.0
    nu: Any
    weight_eps: Any
    pilot: Any
    pilot_alpha: Any
    penalty_weights: Any
    fit_intercept: bool
    standardize: bool
    positive: bool
    solver: Any
    tol: float
    max_iter: int
    stopping: Any
    # Estimators that were pickled before this option existed read it here.
    max_support: int | None = None
    device: Any
    gpu_memory_cleanup: bool
    compute_inference: bool | str
    verbose: bool | int
    # What the last fit stored, for the next to delete. Pickles from before 0.3 have no such list,
    # and these are their only attributes that a fit may not replace.
    _fitted_names: tuple[str, ...] = ("inference_", "moments_")

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep the arguments of `__init__` as they are, which is scikit-learn's rule."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    def __getstate__(self) -> dict[str, Any]:
        """A `jax.Device` cannot be pickled, so its platform and its number stand for it."""
        state = super().__getstate__()
        if isinstance(device := state.get("device"), jax.Device):
            return state | {"device": device.platform, "_device_id": device.id}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Where that device is missing, `device` stays the name of its platform."""
        super().__setstate__(state)
        if (number := self.__dict__.pop("_device_id", None)) is not None:
            self.device = next((d for d in devices_on(self.device) if d.id == number), self.device)

    def __sklearn_clone__(self) -> Self:
        """A `jax.Device` cannot be copied either, so clones share it."""
        if not isinstance(self.device, jax.Device):
            return super().__sklearn_clone__()
        stand_in = copy.copy(self)
        stand_in.device = "auto"
        twin = stand_in.__sklearn_clone__()
        twin.device = self.device
        return twin

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _fit(self, engine: Engine, inputs: Inputs, **context: Any) -> dict[str, Any]:
        """The fitted attributes, each with a leading axis over the targets."""
        raise NotImplementedError

    @contextlib.contextmanager
    def _fitting(self) -> Iterator[Engine]:
        """An error or a Ctrl-C leaves the estimator as it was."""
        before = dict(vars(self))
        check_numbers(before)
        try:
            with running(
                self.gpu_memory_cleanup, bool(self.verbose), self.solver != "auto"
            ) as engine:
                yield engine
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    def _fit_afresh(self, X: Any, y: Any, sample_weight: Any, **context: Any) -> Self:
        with self._fitting() as engine:
            # Sandwich errors need each row's residual.
            needs_rows = self._needs_rows or (sample_weight is not None and self.compute_inference)
            inputs, y_is_matrix = training_inputs(
                self, X, y, sample_weight, reset=True, needs_rows=bool(needs_rows)
            )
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
        if len(fitted["coef_"]) == 1:
            # As in scikit-learn, one column of y is a vector everywhere but in the intercept.
            kept = (
                {"intercept_": fitted["intercept_"]} if y_is_matrix and not self._ravels_y else {}
            )
            fitted = {name: _only(value) for name, value in fitted.items()} | kept
        if not self.fit_intercept:
            fitted["intercept_"] = 0.0
        for stale in self._fitted_names:
            self.__dict__.pop(stale, None)
        self.__dict__.update(fitted, _fitted_names=tuple(fitted))

    def _model(self, inputs: Inputs, **chosen: Any) -> Model:
        """The options, with `chosen` values for those that a search varies."""
        size, adaptation = inputs.n_features, None
        if self._adaptive:
            nu = chosen.get("nu", self.nu)
            adaptation = adaptation_from(size, nu, self.weight_eps, self.pilot, self.pilot_alpha)
        l1_ratio = chosen.get("l1_ratio", self.l1_ratio)
        flags = self.fit_intercept, self.standardize, self.positive
        return model_from(size, l1_ratio, self.penalty_weights, *flags, adaptation)

    def _control(self, inputs: Inputs) -> Control:
        limits = self.tol, self.max_iter, self.stopping, self.max_support
        return control_from(inputs.dtype, self.solver, *limits)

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

    def _check_status(self, inputs: Inputs, status: Array) -> None:
        """Raise if the input was invalid, and warn if a solve fell short."""
        if not status.any():
            return
        if (status == Status.INVALID).any():
            explain_invalid(self, inputs)
        if status.max() == Status.MAX_SUPPORT:
            cause = f"it needs more than max_support={self.max_support} features"
            remedy = "Raise max_support, or alpha"
        elif status.max() == Status.STALLED:
            narrow = self.solver != "auto" or self.tol < np.finfo(inputs.dtype).eps
            dtype = inputs.dtype if narrow else "float64"
            cause = f"{dtype} is not precise enough to reach tol={self.tol:g} on this data"
            remedy = "Raise tol, or " + (
                "pass float64 data"
                if dtype == np.float32
                else "raise alpha, or drop columns that nearly repeat others"
            )
        else:
            cause = f"max_iter={self.max_iter} ran out before tol={self.tol:g} was reached"
            remedy = "Raise max_iter" + ("" if self.solver == "auto" else ', or use solver="auto"')
        share = f" in {np.count_nonzero(status)} of {status.size} solves" if status.size > 1 else ""
        message = f"{type(self).__name__} did not converge{share}: {cause}. {remedy}."
        warn(message, ConvergenceWarning)

    def _infer(self, engine: Engine, inputs: Inputs, coef: Array) -> Any:
        method = refit_selected if self.compute_inference == "refit" else debias_selected
        options = self.penalty_weights, self.fit_intercept
        results = [
            engine.run(method, one_target(inputs, target), request_from(len(row), row, *options))
            for target, row in enumerate(coef)
        ]
        return jax.tree.map(lambda *fields: np.stack(fields), *results)

    def predict(self, X: Any) -> np.ndarray:
        """Predictions for the rows of `X`, with a column per target if there are several."""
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

    def summary(self, level: float = 0.95) -> Summary:
        """The table of `inference_`, which needs `compute_inference`, at this `level`."""
        check_is_fitted(self)
        if not hasattr(self, "inference_"):
            raise ValueError("summary() needs inference: set compute_inference=True and fit again.")
        names, several = getattr(self, "feature_names_in_", None), self.coef_.ndim == 2
        results, coef = self.inference_.at_level(checked_level(level)), np.atleast_2d(self.coef_)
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


def one_target(inputs: Inputs, target: int) -> Inputs:
    if isinstance(inputs.X, Moments):
        own = {name: getattr(inputs.X, name)[target] for name in ("y_mean", "xy", "yy")}
        return replace(inputs, X=replace(inputs.X, **own))
    return replace(inputs, y=inputs.y[target])


def _only(values: Any) -> Any:
    """The entry of the only target, as a plain number if it is one."""
    value = values[0] if isinstance(values, list | np.ndarray) else row_of(values, 0)
    return value.item() if isinstance(value, np.integer) else value
