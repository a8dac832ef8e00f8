"""The data arguments of the pure functions: their forms, shapes, precision and sharding."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from jaxlasso.problem.arrays import Array, epsilon, exact_numerics, pytree
from jaxlasso.problem.data import Data, Matrix, count_features, mean_squared_error, prepare
from jaxlasso.problem.moments import Moments, centre
from jaxlasso.problem.sparse_matrix import SparseMatrix
from jaxlasso.solves.options import OLS_NEEDS_ROWS, Model, as_numbers, as_optional

T = TypeVar("T")
P = ParamSpec("P")

# Units in the last place that a computed error may be off by.
_ERROR_ULPS = 64


def as_matrix(X: Any) -> Matrix:
    """Any supported form of `X`, as a 2-D array, a `SparseMatrix` or `Moments`."""
    if isinstance(X, SparseMatrix | Moments):
        return X
    if scipy.sparse.issparse(X):
        return SparseMatrix.from_scipy(X)
    # BCOO and BCSR. Naming them would mean importing `jax.experimental.sparse` for everyone.
    if hasattr(X, "n_batch"):
        return SparseMatrix.from_jax(X)
    if not isinstance(X, jax.Array):
        X = np.asarray(X)
        if X.dtype == object:
            X = X.astype(float)
    if X.ndim != 2:
        raise ValueError(
            f"X must have rows and columns, but has shape {X.shape}. For one feature use "
            "X[:, None], and for several data sets use vmap."
        )
    return X


def float_type(*arrays: Any) -> np.dtype:
    """JAX's promotion of the arrays' types, raised to at least float32."""
    types = (array.dtype for array in arrays if array.dtype.kind in "fV")
    return jax.dtypes.canonicalize_dtype(
        max((np.dtype(f"f{max(dtype.itemsize, 4)}") for dtype in types), default=np.dtype(float))
    )


@pytree
class Inputs:
    """`X`, `y` and the sample weights, of matching shapes and one floating-point type."""

    X: Matrix
    y: Array
    sample_weight: Array | None
    moments: Moments | None = None
    """Those of the three above, where they are already known."""

    @classmethod
    def of(cls, X: Any, y: Any, sample_weight: Any) -> "Inputs":
        X = as_matrix(X)
        if isinstance(X, Moments):
            if y is not None or sample_weight is not None:
                raise ValueError(
                    "Moments already hold y and the sample weights: pass None for both."
                )
            if X.xy.ndim != 1:
                raise ValueError("These Moments hold several targets or batches. Use vmap.")
            return cls(jax.tree.map(lambda x: x.astype(float_type(X.xx)), X), None, None)
        if 0 in X.shape:
            raise ValueError(f"X needs at least one row and one column, but has shape {X.shape}.")
        if y is None:
            raise ValueError("y is None, which only Moments allow.")
        y = y if isinstance(y, jax.Array) else np.asarray(y)
        dtype, rows = float_type(X, y), X.shape[:1]
        if y.shape != rows:
            raise ValueError(
                f"y must have one entry per row of X, shape {rows}, but has shape {y.shape}. "
                "For several targets use vmap."
            )
        if isinstance(X, SparseMatrix):
            X = X if X.dtype == dtype else X.map(lambda values: values.astype(dtype))
        else:
            X = as_numbers("X", X, dtype, X.shape)
        weights = as_optional("sample_weight", sample_weight, dtype, rows)
        return cls(X, as_numbers("y", y, dtype, rows), weights)

    @property
    def dtype(self) -> np.dtype:
        return (self.X.xx if isinstance(self.X, Moments) else self.X).dtype

    @property
    def n_features(self) -> int:
        return count_features(self.X)

    @property
    def n_targets(self) -> int:
        """For an estimator's data, whose `y` has a leading axis over them."""
        return len(self.X.yy if isinstance(self.X, Moments) else self.y)

    def prepared(self, model: Model, *, shared: bool = False) -> Data:
        adaptation = model.adaptation
        is_ols = adaptation is not None and adaptation.pilot == "ols"
        known_size = self.y is not None and model.penalty.weights is None
        if is_ols and known_size and self.n_features + model.fit_intercept > self.X.shape[0]:
            raise ValueError(OLS_NEEDS_ROWS)
        shared |= adaptation is not None and adaptation.pilot is not None
        data = self.X, self.y, self.sample_weight
        return prepare(*data, model.fit_intercept, shared=shared, moments=self.moments)

    def mean_squared_error(self, coef: Array, intercept: Array) -> Array:
        if self.moments is not None and self.dtype == np.float64:
            return self.moments.mean_squared_error(coef, intercept)
        return mean_squared_error(self.X, self.y, self.sample_weight, coef, intercept)

    @property
    def error_floor(self) -> Array:
        """The mean squared error below which differences are only rounding."""
        if isinstance(self.X, Moments):
            return _ERROR_ULPS * epsilon(self.dtype) * self.X.yy
        # An error taken from float64 moments has the type's precision; from residuals, its square.
        share = max(
            _ERROR_ULPS * epsilon(np.dtype(float)), (_ERROR_ULPS * epsilon(self.dtype)) ** 2
        )
        weights = self.y * 0 + (1 if self.sample_weight is None else self.sample_weight)
        weights = weights / weights.sum()
        return share * (centre(self.y, weights)[1] ** 2 @ weights)

    @property
    def weight(self) -> Array:
        """The sum of the sample weights."""
        if isinstance(self.X, Moments):
            return self.X.weight
        return self.X.shape[0] if self.sample_weight is None else self.sample_weight.sum()


def compiled(function: Callable[P, T]) -> Callable[P, T]:
    """`jit`, for arguments that may be sharded in either of JAX's ways.

    The result's `__wrapped__` is `function` itself, which estimators call on NumPy arrays.
    """

    @exact_numerics
    @functools.wraps(function)
    def traced(*args: Any, **kwargs: Any) -> T:
        meshes = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves((args, kwargs)))
        mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
        if mesh is None:
            return function(*jax.tree.map(jnp.asarray, args), **kwargs)
        # Explicit sharding would have every product name its layout. Leave that to the compiler.
        with jax.sharding.use_abstract_mesh(mesh):
            return jax.sharding.auto_axes(function, out_sharding=jax.P())(*args, **kwargs)

    return functools.wraps(function)(jax.jit(traced))
