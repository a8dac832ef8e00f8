"""Special functions, on NumPy and JAX arrays alike."""

from typing import Any

import jax.scipy.special
import scipy.special

from jaxlasso.backend.arrays import on_host
from jaxlasso.backend.types import Array


def log_choose(n: Any, k: Array) -> Array:
    """The log of the binomial coefficient."""
    log_gamma = (scipy.special if on_host(k) else jax.scipy.special).gammaln
    return log_gamma(0 * k + n + 1) - log_gamma(k + 1) - log_gamma(n - k + 1)
