"""A loss that the user wrote, whose derivatives come from JAX."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxlasso.backend.closures import Closure, on_either_backend
from jaxlasso.backend.types import Array, pytree
from jaxlasso.objective.families import Family

# A kink is a rise in the slope, above the second number, within the first as a share of the target.
_KINK_WIDTH = 1e-14
_LEAST_JUMP = 1e-9


@pytree
class Custom(Family):
    name: ClassVar[str] = "custom"

    function: Closure

    @classmethod
    def of(cls, function: Callable[..., Any], n_rows: int, dtype: Any) -> "Custom":
        """For data of `dtype`. Solves use float64; steps and derivatives may use float32."""
        closure = Closure.of(function, [(n_rows,), (n_rows,)], in_float32=dtype == np.float32)
        if (shape := getattr(closure.result, "shape", closure.result)) != (n_rows,):
            raise ValueError(
                f"loss(predictions, targets) must return one value per row, shape {(n_rows,)}, "
                f"not {shape}. Leave out the mean or the sum."
            )
        return cls(closure)

    def has_kink_at(self, y: Array) -> bool:
        """Whether in every row the slope jumps at the target, as the absolute error's does."""
        near = _KINK_WIDTH * np.where(y == 0, _KINK_WIDTH, abs(y))

        def rise(width: Array) -> Array:
            return self.derivatives(y - width, y)[0] - self.derivatives(y + width, y)[0]

        # A smooth slope rises in proportion to the width, or as some power of it.
        wide = rise(100 * near)
        return bool(((wide > _LEAST_JUMP) & (rise(near) > 0.99 * wide)).all())

    @on_either_backend
    def loss(self, eta: Array, y: Array) -> Array:
        return jnp.vectorize(self.function, signature="(n),(n)->(n)")(eta, y)

    @on_either_backend
    def derivatives(self, eta: Array, y: Array) -> tuple[Array, Array]:
        def total_slope(eta: Array) -> tuple[Array, Array]:
            slope = jax.grad(lambda eta: self.loss(eta, y).sum())(eta)
            return slope.sum(), slope

        second, slope = jax.grad(total_slope, has_aux=True)(eta)
        # Where it is infinite, as for |x|**1.5 at 0, the line search has to do without.
        return -slope, jnp.where(jnp.isfinite(second), jnp.maximum(second, 0), 0)
