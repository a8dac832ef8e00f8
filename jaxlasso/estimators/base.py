"""What all estimators share: their options, and how a fit succeeds or fails."""

import contextlib
import copy
from collections.abc import Generator
from typing import Any, ClassVar, Self, cast

import jax
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from jaxlasso.api.inputs import Inputs
from jaxlasso.api.options import Model, adaptation_from, control_from, model_from
from jaxlasso.backend.types import Array
from jaxlasso.estimators.caller import warn
from jaxlasso.estimators.engine import Engine, devices_on, running
from jaxlasso.estimators.invalid import explain_invalid
from jaxlasso.estimators.validation import Targets, check_numbers, check_structure, checked_vector
from jaxlasso.solvers.control import Control, Status

_NO_OPTIMUM = (
    "there is no optimum, since unpenalised features fit some rows perfectly, as when they "
    "separate the classes",
    'Penalise them: use an alpha and penalty_weights above 0, and a pilot other than "ols"',
)


class Estimator(BaseEstimator):
    """The base of every estimator."""

    _adaptive: Any = False
    _effort: ClassVar[int] = 1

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
    # Estimators that were pickled before these options existed read them here.
    loss: Any = "squared"
    max_support: int | None = None
    bounds: Any = None
    feature_groups: Any = None
    device: Any
    gpu_memory_cleanup: bool
    verbose: bool | int

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep the arguments of `__init__` as they are, which is scikit-learn's rule."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    def __getstate__(self) -> dict[str, Any]:
        """A `jax.Device` cannot be pickled, so its platform and its number stand for it."""
        state = cast(dict[str, Any], super().__getstate__())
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

    @contextlib.contextmanager
    def _fitting(self) -> Generator[Engine]:
        """An error or a Ctrl-C leaves the estimator as it was."""
        before = dict(vars(self))
        check_numbers(before)
        try:
            needs_xla = self.solver != "auto" or callable(self.loss)
            with running(self.gpu_memory_cleanup, bool(self.verbose), needs_xla) as engine:
                yield engine
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    def _targets(self, y: Any, weights: Array | None, n_rows: int) -> Targets:
        y = checked_vector(self, y, "y", n_rows)
        values = np.ascontiguousarray(y.reshape(n_rows, -1).T, float)
        return Targets(values, weights, self.loss, was_matrix=y.ndim == 2)

    def _model(self, inputs: Inputs, **chosen: Any) -> Model:
        """The options, with `chosen` values for those that a search varies."""
        size, adaptation = inputs.n_features, None
        if self._adaptive:
            nu, pilot, shape = chosen.get("nu", self.nu), self.pilot, inputs.coef_shape
            if np.shape(pilot) == (1, *shape):
                # As a classifier of two classes has its coefficients.
                pilot = np.asarray(pilot)[0]
            adaptation = adaptation_from(shape, nu, self.weight_eps, pilot, self.pilot_alpha)
        l1_ratio = chosen.get("l1_ratio", self.l1_ratio)
        options = self.fit_intercept, self.standardize, self.positive, self.bounds
        labels = getattr(self, "feature_groups_", None)
        model = model_from(size, l1_ratio, self.penalty_weights, *options, labels, adaptation)
        check_structure(model.penalty)
        return model

    def _control(self, inputs: Inputs) -> Control:
        limits = self.tol, self.max_iter, self.stopping, self.max_support
        return control_from(inputs.dtype, self.solver, *limits)

    def _require_optimum(self, status: Array) -> None:
        """Raise if a fit that is to be returned has none, since its coefficients mean nothing."""
        if (status == Status.NO_OPTIMUM).any():
            raise ValueError("{} failed: {}. {}.".format(type(self).__name__, *_NO_OPTIMUM))

    def _check_status(self, inputs: Inputs, status: Array) -> None:
        """Raise if the input was invalid, and warn if a solve fell short."""
        if not status.any():
            return
        if (status == Status.INVALID).any():
            explain_invalid(self, inputs)
        if status.max() == Status.NO_OPTIMUM:
            cause, remedy = _NO_OPTIMUM
        elif status.max() == Status.MAX_SUPPORT:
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
