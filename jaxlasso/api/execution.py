"""How a pure function runs: at once on known values, or as part of the caller's trace.

Either way it computes in float64, and returns JAX's type. A computation is a function of `Inputs`
and of other pytrees. Estimators run the same computations.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxlasso.api.derivatives import differentiable
from jaxlasso.api.inputs import Inputs
from jaxlasso.backend.arrays import as_type, exact_numerics, is_traced, is_under_trace, shareable
from jaxlasso.backend.flow import program
from jaxlasso.backend.sharding import varying_with, with_automatic_sharding
from jaxlasso.backend.types import replace

Computation = Callable[..., Any]

# XLA takes no time worth saving to fold a constant with fewer entries.
_SLOW_TO_FOLD = 2**16


def call(computation: Computation, inputs: Inputs, *args: Any) -> Any:
    """`computation(inputs, *args)` as a pure function, which gives JAX arrays of `inputs.dtype`."""
    x64 = jax.dtypes.canonicalize_dtype(float) == np.float64
    with jax.enable_x64(True):
        if is_under_trace((inputs, args)):
            copies = jax.tree.map(_own_copy, (inputs.for_jax(), *args))
            is_constant = not any(map(is_traced, jax.tree.leaves(inputs.X)))
            return _transformable(computation, x64, is_constant, *copies)
        result = run_now(computation, inputs, *jax.tree.map(_as_numpy, args))
        with np.errstate(over="ignore"):
            return jax.block_until_ready(
                jax.device_put(jax.tree.map(_own_copy, as_type(result, inputs.dtype)))
            )


def _own_copy(leaf: Any) -> Any:
    """JAX may read a NumPy array after the call that it was given to has returned."""
    return shareable(leaf) if isinstance(leaf, np.ndarray) and leaf.ndim else leaf


def run_now(computation: Computation, inputs: Inputs, *args: Any) -> Any:
    """Run a computation where its data is, with the Python driver. x64 must be on."""
    devices = inputs.devices
    if not devices:
        with np.errstate(all="ignore"):
            return computation(inputs.for_numpy().in_type(np.float64), *args)
    if len(devices) > 1:
        # As one program, the compiler decides what each device holds and sends.
        return _whole(computation, inputs.for_jax(), *args)
    with jax.default_device(next(iter(devices))):
        return _in_type(
            exact_numerics(computation), np.float64, *jax.device_put((inputs.for_jax(), *args))
        )


def _as_numpy(leaf: Any) -> Any:
    return as_type(np.asarray(leaf), np.float64) if isinstance(leaf, jax.Array) else leaf


def _in_type(computation: Computation, dtype: Any, inputs: Inputs, *args: Any) -> Any:
    return computation(inputs.in_type(dtype), *as_type(args, dtype))


@functools.partial(program, static_argnums=0)
def _whole(computation: Computation, *args: Any) -> Any:
    return with_automatic_sharding(functools.partial(_in_type, computation, np.float64), *args)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
@exact_numerics
def _transformable(
    computation: Computation, x64: bool, is_constant: bool, inputs: Inputs, *args: Any
) -> Any:
    def typed(dtype: Any, inputs: Inputs, *args: Any) -> Any:
        result = as_type(_in_type(computation, dtype, inputs, *args), inputs.dtype)
        return varying_with(result, inputs)

    if is_constant and any(x.size > _SLOW_TO_FOLD for x in jax.tree.leaves(inputs.X)):
        # `jit` makes such an X an argument. `jax.export` embeds it, and XLA would constant-fold it.
        inputs = replace(inputs, X=lax.optimization_barrier(inputs.X))
    return with_automatic_sharding(differentiable(typed, x64), *varying_with((inputs, *args)))


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jit`, for arguments that may be sharded in either of JAX's ways."""

    @functools.wraps(function)
    def traced(*args: Any, **kwargs: Any) -> Any:
        return with_automatic_sharding(
            lambda a, k: varying_with(function(*a, **k), a, k), *varying_with((args, kwargs))
        )

    return functools.wraps(function)(jax.jit(exact_numerics(traced)))
