"""Student's t distribution, which JAX lacks. A callback to SciPy could not be exported."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import lax
from jax.scipy.special import ndtr, ndtri

from jaxlasso.backend.arrays import as_type, exact_numerics, on_host
from jaxlasso.backend.flow import scan
from jaxlasso.backend.transforms import in_float64
from jaxlasso.backend.types import Array

# Above these degrees of freedom, Hill's series has more digits than the continued fraction.
_SERIES_DF = 1e4
# With these the distribution is normal, to every digit.
_NORMAL_DF = 1e30
# Enough for 10 digits, at any degrees of freedom.
_FRACTION_TERMS = 100
_NEWTON_STEPS = 5


def upper_tail(df: Array, t: Array) -> Array:
    """The probability of exceeding `t`, which is at least 0. It differentiates in `t` alone."""
    return scipy.special.stdtr(df, -t) if on_host(t) else _traced_tail(df, t)


@jax.custom_jvp
def _traced_tail(df: Array, t: Array) -> Array:
    return _in_jax(_upper_tail, df, t)


@_traced_tail.defjvp
def _tail_rule(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    df, t = primals
    # An unreported feature's NaN would spread to every gradient.
    is_known = jnp.isfinite(t) & (df > 0)
    df, t = jnp.where(is_known, jnp.minimum(df, _NORMAL_DF), 1), jnp.where(is_known, t, 0)
    log_density = _in_jax(_log_density, df, 0 * t) - (df + 1) / 2 * jnp.log1p(t**2 / df)
    return _traced_tail(*primals), -jnp.exp(log_density) * jnp.where(is_known, tangents[1], 0)


def upper_quantile(df: Array, tail: Array) -> Array:
    """The value that is exceeded with probability `tail`, at most a half. It has no derivative."""
    return -scipy.special.stdtrit(df, tail) if on_host(tail) else _in_jax(_quantile, df, tail)


@jax.jit(static_argnums=0)
@exact_numerics
def _in_jax(function: Callable[[Array, Array], Array], df: Array, x: Array) -> Array:
    def widened(df: Array, x: Array) -> Array:
        df, wide = as_type((df, x), np.float64)
        return function(jnp.where(df > 0, jnp.minimum(df, _NORMAL_DF), np.nan), wide).astype(
            x.dtype
        )

    return in_float64(widened)(*lax.stop_gradient((df, x)))


def _log_density(df: Array, t: Array) -> Array:
    """Its peak is held still above `_SERIES_DF`, which changes it by less than 1e-4."""
    half = jnp.minimum(df, _SERIES_DF) / 2
    log_peak = lax.lgamma(half + 0.5) - lax.lgamma(half) - jnp.log(2 * np.pi * half) / 2
    return log_peak - (df + 1) / 2 * jnp.log1p(t**2 / df)


def _upper_tail(df: Array, t: Array) -> Array:
    # The fraction converges quickly for the tail if t is large, and otherwise for the centre.
    is_central = t**2 * (df + 2) < 3 * df
    a, b = jnp.where(is_central, 0.5, df / 2), jnp.where(is_central, df / 2, 0.5)
    x = jnp.where(is_central, t**2, df) / (df + t**2)
    mass = jnp.exp(_log_density(df, t) + jnp.log(t)) / (2 * a * _beta_fraction(a, b, x))
    exact = jnp.where(is_central, 0.5 - mass, jnp.where(jnp.isinf(t) & (df > 0), 0, mass))
    return jnp.where(df > _SERIES_DF, ndtr(-_normal_deviate(df, t)), exact)


def _beta_fraction(a: jax.Array, b: jax.Array, x: Array) -> Array:
    """The incomplete beta function's continued fraction.

    JAX's `betainc` cannot be compiled in float64 as part of a float32 program.
    """

    def with_term(fraction: Array, k: jax.Array) -> tuple[Array, None]:
        m = k // 2
        numerator = jnp.where(k == 2 * m, m * (b - m), -(a + m) * (a + b + m))
        return 1 + numerator * x / ((a + k - 1) * (a + k) * fraction), None

    return scan(with_term, jnp.ones_like(x), jnp.arange(_FRACTION_TERMS, 0, -1, dtype="int32"))[0]


def _normal_deviate(df: Array, t: Array) -> Array:
    """The normal value with the same tail, by Hill's series (1970)."""
    # The tail is 0 long before this limit, and beyond it the series fails.
    y, b = jnp.minimum((df - 0.5) * jnp.log1p(t**2 / df), 2000), 48 * (df - 0.5) ** 2
    rest = (((-0.4 * y - 3.3) * y - 24) * y - 85.5) / (0.8 * y**2 + 100 + b)
    return ((rest + y + 3) / b + 1) * jnp.sqrt(y)


def _quantile(df: Array, tail: Array) -> Array:
    """By Newton's method on the tail's logarithm, which is concave in that of `t`."""

    def step(t: Array, _: Array) -> tuple[Array, None]:
        log_tail = jnp.log(_upper_tail(df, t))
        move = (log_tail - jnp.log(tail)) * jnp.exp(log_tail - _log_density(df, t)) / t
        return jnp.where(jnp.isfinite(move), t * jnp.exp(move), t), None

    start = jnp.sqrt(df * jnp.expm1(ndtri(tail) ** 2 / df))
    return scan(step, start, jnp.arange(_NEWTON_STEPS, dtype="int32"))[0]
