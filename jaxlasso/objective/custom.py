"""A loss that the user wrote, whose derivatives come from JAX.

The function is traced when it is given. The values that it closes over then become arrays of a
pytree, and pass through `jit`, `vmap` and the derivative rules as the data does.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxlasso.backend.arrays import exact_numerics, on_host
from jaxlasso.backend.types import Array, pytree, static
from jaxlasso.objective.families import Family

# A kink is a rise in the slope, above the second number, within the first as a share of the target.
_KINK_WIDTH = 1e-14
_LEAST_JUMP = 1e-9


@dataclasses.dataclass(frozen=True)
class _Program:
    """Equal to another if one compilation serves both. A global may have changed in between."""

    function_id: int
    text: str
    function: Any = dataclasses.field(compare=False)
    """Held so that no other function gets its id."""
    jaxpr: Any = dataclasses.field(compare=False)


@pytree
class _Traced:
    """The function for predictions of one type."""

    constants: list
    program: _Program = static()

    @classmethod
    def of(cls, function: Callable[..., Any], n_rows: int, dtype: Any) -> "_Traced":
        rows = jax.ShapeDtypeStruct((n_rows,), dtype)
        # A new lambda, since JAX would not trace a function that it has seen before.
        closed, result = jax.make_jaxpr(lambda *a: function(*a), return_shape=True)(rows, rows)
        if getattr(result, "shape", None) != (n_rows,):
            raise ValueError(
                f"loss(predictions, targets) must return one value per row, shape {(n_rows,)}, "
                f"not {getattr(result, 'shape', result)}. Leave out the mean or the sum."
            )
        program = _Program(id(function), str(closed.jaxpr), function, closed.jaxpr)
        return cls(
            [x if isinstance(x, jax.Array) else np.asarray(x) for x in closed.consts], program
        )

    def __call__(self, eta: Array, y: Array) -> Array:
        jaxpr = self.program.jaxpr
        types = (variable.aval.dtype for variable in jaxpr.constvars)
        constants = list(map(jnp.asarray, self.constants, types))
        return jax.core.eval_jaxpr(jaxpr, constants, eta, y)[0].astype(eta.dtype)


def _on_either_backend(method: Callable[..., Any]) -> Callable[..., Any]:
    compiled = jax.jit(exact_numerics(method))

    @functools.wraps(method)
    def call(family: "Custom", eta: Array, y: Array) -> Any:
        result = compiled(family, eta, y)
        return jax.tree.map(np.asarray, result) if on_host(eta) else result

    return call


@pytree
class Custom(Family):
    name: ClassVar[str] = "custom"

    by_type: dict[str, _Traced]

    @classmethod
    def of(cls, function: Callable[..., Any], n_rows: int, dtype: Any) -> "Custom":
        """For data of `dtype`. Solves use float64; steps and derivatives may use float32."""
        by_type = {}
        if dtype == np.float32 or jax.dtypes.canonicalize_dtype(float) == np.float32:
            by_type["float32"] = _Traced.of(function, n_rows, np.float32)
        with jax.enable_x64(True):
            return cls(by_type | {"float64": _Traced.of(function, n_rows, np.float64)})

    def has_kink_at(self, y: Array) -> bool:
        """Whether in every row the slope jumps at the target, as the absolute error's does."""
        near = _KINK_WIDTH * np.where(y == 0, _KINK_WIDTH, abs(y))

        def rise(width: Array) -> Array:
            return self.derivatives(y - width, y)[0] - self.derivatives(y + width, y)[0]

        # A smooth slope rises in proportion to the width, or as some power of it.
        wide = rise(100 * near)
        return bool(((wide > _LEAST_JUMP) & (rise(near) > 0.99 * wide)).all())

    @_on_either_backend
    def loss(self, eta: Array, y: Array) -> Array:
        return jnp.vectorize(self.by_type[eta.dtype.name], signature="(n),(n)->(n)")(eta, y)

    @_on_either_backend
    def derivatives(self, eta: Array, y: Array) -> tuple[Array, Array]:
        def total_slope(eta: Array) -> tuple[Array, Array]:
            slope = jax.grad(lambda eta: self.loss(eta, y).sum())(eta)
            return slope.sum(), slope

        second, slope = jax.grad(total_slope, has_aux=True)(eta)
        # Where it is infinite, as for |x|**1.5 at 0, the line search has to do without.
        return -slope, jnp.where(jnp.isfinite(second), jnp.maximum(second, 0), 0)
