"""The design over an `Operator`, which is reached only through its two products.

Exact norms would take a product for each column. But the norms only choose the solvers' units, and
no answer depends on those, so they are estimated: a column's product with random numbers of
variance 1 has its squared norm as its variance.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlasso.backend.arrays import as_type, divide, namespace
from jaxlasso.backend.closures import on_either_backend
from jaxlasso.backend.flow import scan, stack_map
from jaxlasso.backend.sharding import varying_with
from jaxlasso.backend.transforms import in_float64
from jaxlasso.backend.types import Array, pytree
from jaxlasso.designs.base import Scaling, UncentredDesign
from jaxlasso.designs.operator import Operator, probe

# Each pair costs three products. With 16, a norm is off by 12%, and one in 10^5 by a factor of 2.
_PROBE_PAIRS = 16
# Norms are powers of this. Being discrete, they rightly have no derivative, although FISTA's steps
# depend on them.
_NORM_RATIO = 1.1
# A column whose products are within this factor of their own rounding error is 0, or constant.
_NOISE_MARGIN = 32
# A Gram matrix costs two products a row, and a solve without one may take tens for each feature if
# they overlap much. So it may have this many entries for each row and column, within these sizes.
_GRAM_SHARE = 32
_LEAST_GRAM = 512
_MOST_GRAM = 4096


@pytree
class OperatorDesign(UncentredDesign):
    @property
    def gram_limit(self) -> int:
        return min(max(math.isqrt(_GRAM_SHARE * sum(self.X.shape)), _LEAST_GRAM), _MOST_GRAM)

    def values(self, cache: Any, features: Array) -> Array:
        # One at a time, since all their coefficients at once could be as large as X.
        return stack_map(lambda feature: self.apply(self.unit_coef(feature)), features)

    def coordinate(self, feature: Array, residual: Array) -> tuple[Array, Array]:
        raise ValueError(
            'solver="cd" and cd_step read every column in each sweep, which an Operator cannot '
            'afford. Use solver="auto", solver="fista" or fista_step.'
        )


def operator_design(X: Operator, weights: Array, fit_intercept: bool) -> OperatorDesign:
    """The design of `X`, in the type of `weights`. Its norms are NaN if `X` is not linear."""
    xp = namespace(weights)
    offset = X.transposed_times(weights) if fit_intercept else xp.zeros(X.shape[1], weights.dtype)
    norm = _norms(X, weights, xp.asarray(fit_intercept))
    return OperatorDesign(Scaling(offset, norm, divide(1, norm), None), weights, X, offset)


@on_either_backend
def _norms(X: Operator, weights: Array, centred: Array) -> Array:
    """In float64 even for a float32 derivative, which must keep the columns that the solve did."""
    return in_float64(_estimated_norms)(*lax.stop_gradient((X, weights, centred)))


def _estimated_norms(X: Operator, given_weights: Array, centred: Array) -> Array:
    weights = as_type(given_weights, np.float64)
    roots, shares = jnp.sqrt(weights), centred * weights / weights.sum()

    def correlations(pulls: Array) -> Array:
        return X.transposed_times(pulls - shares * pulls.sum())

    def add_pair(sizes: tuple[Array, Array], seed: Array) -> tuple[tuple[Array, Array], Any]:
        first, second = (roots * probe(2 * seed + i, len(roots)) for i in range(2))
        one, other, both = lax.map(correlations, jnp.stack([first, second, first + second]))
        # An FFT leaves rounding error in a column of zeros. Unlike a product, that does not add up.
        signal, noise = sizes
        return (signal + one**2 + other**2, noise + (one + other - both) ** 2), None

    zeros = jnp.zeros(X.shape[1])
    signal, noise = scan(
        add_pair, varying_with((zeros, zeros), X, weights), jnp.arange(_PROBE_PAIRS)
    )[0]
    norm = _NORM_RATIO ** jnp.round(
        jnp.log(signal / (2 * _PROBE_PAIRS)) / (2 * math.log(_NORM_RATIO))
    )
    norm = jnp.where(signal < _NOISE_MARGIN**2 * noise, 0, norm)
    # The transpose knows nothing of a constant term, even if that is NaN.
    is_invalid = X.faults().any() | X.times(zeros).any()
    return jnp.where(is_invalid, np.nan, norm).astype(given_weights.dtype)
