"""The data arguments of the pure functions: their forms, shapes and types."""

from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
import scipy.sparse

from jaxlasso.api import tape
from jaxlasso.api.options import OLS_NEEDS_ROWS, Model
from jaxlasso.api.targets import family_from, loss_name, offset_from, target_from
from jaxlasso.api.values import as_real
from jaxlasso.backend.arrays import epsilon, namespace
from jaxlasso.backend.flow import jit_on_device
from jaxlasso.backend.process import require_unforked
from jaxlasso.backend.types import Array, pytree, replace, static
from jaxlasso.designs import forms
from jaxlasso.designs.base import centre
from jaxlasso.designs.entries import require_numbers
from jaxlasso.designs.forms import Matrix
from jaxlasso.designs.host_sparse import HostSparse
from jaxlasso.designs.mapped import is_integer_map
from jaxlasso.designs.moments import Moments
from jaxlasso.designs.operator import Operator
from jaxlasso.designs.sparse_matrix import SparseMatrix
from jaxlasso.designs.statistics import finite_where_ignored
from jaxlasso.objective.data import Data, data_from_moments, data_from_rows, with_rows
from jaxlasso.objective.deviance import mean_deviance
from jaxlasso.objective.families import SQUARED, Family
from jaxlasso.solvers.control import Control
from jaxlasso.solvers.plan import gram_pays

# Units in the last place that a computed error may be off by.
_ERROR_ULPS = 64

MOMENTS_NEED_SQUARED_ERROR = (
    'Moments and partial_fit need loss="squared": no statistics of a fixed size can stand in for '
    "the rows under another loss. Pass X itself, which may be sparse, sharded or memory-mapped."
)


def as_matrix(X: Any) -> Matrix:
    """Any supported form of `X`, as a 2-D array or one of the other kinds of `Matrix`."""
    # Every pure function that takes data begins here.
    require_unforked()
    if isinstance(X, SparseMatrix | Moments):
        return X
    if isinstance(X, Operator):
        if X.needs_x64 and jax.dtypes.canonicalize_dtype(float) == np.float32:
            raise ValueError("This Operator was built with x64 on. Build it again with x64 off.")
        return X
    if scipy.sparse.issparse(X):
        return HostSparse.of(X, X.dtype if X.dtype in (np.float32, np.float64) else float)
    # BCOO and BCSR. Naming them would mean importing `jax.experimental.sparse` for everyone.
    if hasattr(type(X), "nse"):
        return forms.from_jax_sparse(X)
    if is_integer_map(X) and X.ndim == 2:
        return X
    if not isinstance(X, jax.Array):
        require_numbers("X", X)
        X = np.asarray(X)
        X = X.astype(float) if X.dtype == object else X
    if X.ndim != 2:
        raise ValueError(
            f"X must have rows and columns, but has shape {X.shape}. For one feature use "
            "X[:, None], and for several data sets use vmap."
        )
    return as_real("X", X, None)


def float_type(*arrays: Any) -> np.dtype:
    """JAX's promotion of the arrays' types, raised to at least float32."""
    types = (array.dtype for array in arrays if array.dtype.kind in "fV")
    return jax.dtypes.canonicalize_dtype(
        max((np.dtype(f"f{max(dtype.itemsize, 4)}") for dtype in types), default=np.dtype(float))
    )


@pytree
class Inputs:
    """`X`, `y`, the sample weights and the loss, of matching shapes and with every digit."""

    X: Matrix
    y: Any
    sample_weight: Array | None
    dtype: np.dtype = static()
    """The type of the results."""
    moments: Moments | None = None
    """Those of the rows above, where they are already known."""
    family: Family = SQUARED
    offset: Array | None = None
    """Like `y`, it has the rows on its last axis."""

    @classmethod
    def of(
        cls, X: Any, y: Any, sample_weight: Any, loss: Any = "squared", offset: Any = None
    ) -> "Inputs":
        X = as_matrix(X)
        if isinstance(X, Moments):
            if loss_name(loss) != "squared":
                raise ValueError(MOMENTS_NEED_SQUARED_ERROR)
            if y is not None or sample_weight is not None or offset is not None:
                raise ValueError(
                    "Moments already hold y and the sample weights: pass None for both. An offset "
                    "must be subtracted from y before they are taken."
                )
            if X.xy.ndim != 1:
                raise ValueError("These Moments hold several targets or batches. Use vmap.")
            return cls(X, None, None, float_type(X.xx))
        if 0 in X.shape:
            raise ValueError(f"X needs at least one row and one column, but has shape {X.shape}.")
        rows = X.shape[:1]
        y = target_from(y, X.shape[0], loss)
        weights = None if sample_weight is None else as_real("sample_weight", sample_weight, rows)
        dtype = float_type(X, y)
        family = family_from(loss, X.shape[0], dtype)
        return cls(X, y, weights, dtype, family=family, offset=offset_from(offset, y.shape))

    @property
    def coef_shape(self) -> tuple[int, ...]:
        classes = self.y.shape[-2:-1] if self.family.has_class_axis else ()
        return *classes, self.n_features

    @property
    def n_features(self) -> int:
        return self.X.x_mean.shape[0] if isinstance(self.X, Moments) else self.X.shape[1]

    @property
    def n_targets(self) -> int:
        """For an estimator's data, whose `y` has a leading axis over them."""
        return len(self.X.yy if isinstance(self.X, Moments) else self.y)

    def of_target(self, target: int) -> Self:
        """One target of an estimator's data."""
        if isinstance(self.X, Moments):
            own = {name: getattr(self.X, name)[target] for name in ("y_mean", "xy", "yy")}
            return replace(self, X=replace(self.X, **own))
        return replace(self, y=self.y[target])

    @property
    def devices(self) -> set:
        """Those that hold `X`, unless NumPy can read it where it is."""
        return forms.devices_of(self.X)

    def require_columns(self, reader: str) -> None:
        """Refuse an `Operator`, for a `reader` that needs more than products."""
        if isinstance(self.X, Operator):
            raise ValueError(
                f"{reader} needs every column of X, which an Operator does not give. If they fit "
                "in memory, pass the matrix: jax.jacfwd(function)(jnp.zeros(n_features))."
            )

    def for_numpy(self) -> Self:
        return replace(self._with_rows(np.asarray), X=forms.for_numpy(self.X))

    def _with_rows(self, convert: Callable[[Array], Array]) -> Self:
        names = "y", "sample_weight", "offset"
        given = {name: x for name in names if (x := getattr(self, name)) is not None}
        return replace(self, **{name: convert(x) for name, x in given.items()})

    def for_jax(self) -> Self:
        return replace(self, X=forms.for_jax(self.X))

    def in_type(self, dtype: Any) -> Self:
        """The inputs for computing in `dtype`. A floating-point matrix stays as it is."""
        inputs = self._with_rows(lambda x: x.astype(dtype, copy=False))
        if self.offset is not None and self.family.is_squared:
            inputs = replace(inputs, y=inputs.y - inputs.offset, offset=None)
        return replace(inputs, X=forms.in_floats(self.X, dtype))

    def suits_gram(self, n_fits: float) -> bool:
        """Whether so many fits should share the Gram matrix of dense rows from the start."""
        # A replay needs only a few products, and a Gram matrix in its type may lack digits.
        dense = isinstance(self.X, jax.Array | np.ndarray)
        return (
            dense
            and self.family.is_squared
            and n_fits > 0
            and gram_pays(self.X.shape[0], self.X.shape[1], n_fits)
            and not tape.is_replaying()
        )

    def prepared(self, fit_intercept: bool, n_fits: float = 1) -> Data:
        """Read the data once, for so many fits."""
        return _prepared(self, _Reading(fit_intercept, self.suits_gram(n_fits)))

    def prepared_for(self, model: Model, control: Control, n_fits: float = 1) -> Data:
        adaptation = model.adaptation
        pilot = adaptation and adaptation.pilot
        if pilot and isinstance(self.X, Operator):
            raise ValueError(
                f'pilot="{pilot}" standardises every column, which an Operator cannot. Pass '
                "coefficients, such as pilot=solve_ridge(X, y, alpha).coef."
            )
        known_size = self.y is not None and model.penalty.weights is None
        if (
            pilot == "ols"
            and known_size
            and self.n_features + model.fit_intercept > self.X.shape[0]
        ):
            raise ValueError(OLS_NEEDS_ROWS)
        # A forced plan says for itself where to use the Gram matrix.
        return self.prepared(
            model.fit_intercept, 0 if control.plan else np.inf if pilot else n_fits
        )

    def mean_deviance(self, coef: Array, intercept: Array) -> Array:
        """The weighted mean deviance, such as the squared error, of one model or of a path."""
        if not self.family.is_squared:
            rows = self.X, self.y, self.offset, self.sample_weight
            return mean_deviance(self.family, *rows, coef, intercept)
        X = self.moments or self.X
        return forms.mean_squared_error(X, self.y, self.sample_weight, coef, intercept)

    @property
    def error_floor(self) -> Array:
        """The mean deviance below which differences are only rounding."""
        if isinstance(self.X, Moments):
            return _ERROR_ULPS * epsilon(self.X.xx.dtype) * self.X.yy
        if not self.family.is_squared:
            return _ERROR_ULPS * epsilon(float) * namespace(self.y).nan_to_num(abs(self.y)).mean()
        # An error taken from float64 moments has the type's precision; from residuals, its square.
        share = max(_ERROR_ULPS * epsilon(float), (_ERROR_ULPS * epsilon(self.dtype)) ** 2)
        weights = (
            namespace(self.y).ones_like(self.y)
            if self.sample_weight is None
            else self.sample_weight
        )
        weights = weights / weights.sum()
        return share * (centre(finite_where_ignored(self.y, weights), weights)[1] ** 2 @ weights)

    @property
    def n_rows(self) -> Any:
        """The number of rows of positive weight."""
        if isinstance(self.X, Moments):
            return self.X.n_rows
        return self.X.shape[0] if self.sample_weight is None else (self.sample_weight > 0).sum()

    @property
    def effective_rows(self) -> Any:
        """Kish's count: as many rows of equal weight would give a mean that is as precise."""
        if isinstance(self.X, Moments):
            return self.X.effective_rows
        if self.sample_weight is None:
            return self.X.shape[0]
        return 1 / ((self.sample_weight / self.weight) ** 2).sum()

    @property
    def weight(self) -> Any:
        """The sum of the sample weights."""
        if isinstance(self.X, Moments):
            return self.X.weight
        return self.X.shape[0] if self.sample_weight is None else self.sample_weight.sum()


@pytree
class _Reading:
    fit_intercept: bool = static()
    summarise: bool = static()


@jit_on_device
def _prepared(inputs: Inputs, reading: _Reading) -> Data:
    X, y, weights = inputs.X, inputs.y, inputs.sample_weight
    if isinstance(X, Moments):
        return data_from_moments(
            replace(X, xx=X.xx.astype(X.weight.dtype, copy=False)),
            reading.fit_intercept,
            X.xx.dtype,
        )
    if inputs.moments is not None:
        return with_rows(
            data_from_moments(inputs.moments, reading.fit_intercept, float), X, y, weights
        )
    data = data_from_rows(X, y, weights, reading.fit_intercept, inputs.family, inputs.offset)
    return data.summarised() if reading.summarise else data
