"""Special functions, on NumPy and JAX arrays alike."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.special
from jax import lax

from jaxlasso.backend.arrays import on_host
from jaxlasso.backend.types import Array


def log_choose(n: Any, k: Array) -> Array:
    """The log of the binomial coefficient."""
    log_gamma = (scipy.special if on_host(k) else jax.scipy.special).gammaln
    return log_gamma(0 * k + n + 1) - log_gamma(k + 1) - log_gamma(n - k + 1)


def from_scipy(function: Callable[..., Any], parameter: Array, x: Array) -> Array:
    """One of SciPy's functions of two arguments that JAX lacks. It has no derivative."""
    dtype = x.dtype
    if on_host(x):
        return function(parameter, x)

    # A callback's thread does not see `jax.enable_x64`, so the numbers travel as raw bytes.
    def call(raw: Array) -> Array:
        pairs = np.ascontiguousarray(raw).view(dtype).astype(float)
        values = function(pairs[..., 0, :], pairs[..., 1, :])
        return np.ascontiguousarray(values, dtype).view(np.uint8)

    pairs = lax.stop_gradient(jnp.stack(jnp.broadcast_arrays(parameter.astype(dtype), x), axis=-1))
    result = jax.ShapeDtypeStruct((*x.shape, dtype.itemsize), np.uint8)
    raw = jax.pure_callback(
        call, result, lax.bitcast_convert_type(pairs, np.uint8), vmap_method="expand_dims"
    )
    return lax.bitcast_convert_type(raw, dtype)
