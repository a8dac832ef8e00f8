"""Which backend an array belongs to, its floating-point type, and safe arithmetic on it."""

import functools
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlasso.backend.types import Array

_HOST_TYPES = (np.ndarray, np.generic, bool, int, float)
# XLA shares a NumPy buffer that is aligned to this many bytes, and copies any other, slowly.
_ALIGNMENT = 64


def on_host(array: Any) -> bool:
    return isinstance(array, _HOST_TYPES)


def is_traced(array: Any) -> bool:
    return isinstance(array, jax.core.Tracer)


def is_under_trace(tree: Any) -> bool:
    """Whether work on `tree` would be traced. Inside `jit`, even that on constants is."""
    return any(map(is_traced, jax.tree.leaves((tree, jax.device_put(False)))))


def compiles_for_cpu() -> bool:
    return jax.default_backend() == "cpu"


def namespace(array: Any) -> ModuleType:
    return np if isinstance(array, _HOST_TYPES) else jnp


def exact_numerics[**P, T](function: Callable[P, T], *, cpu_only: bool = False) -> Callable[P, T]:
    """Trace `function` without TF32, and unaffected by the caller's promotion rules."""

    @functools.wraps(function)
    def traced(*args: P.args, **kwargs: P.kwargs) -> T:
        # A CPU has no TF32, and there "highest" can make a matrix-vector product ten times slower.
        plain = cpu_only or compiles_for_cpu()
        with (
            jax.default_matmul_precision("default" if plain else "highest"),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            return function(*args, **kwargs)

    return traced


@functools.cache
def epsilon(dtype: Any) -> float:
    return float(np.finfo(dtype).eps)


@functools.cache
def huge(dtype: Any) -> float:
    """A number above every correlation, whose square is still finite."""
    return float(np.finfo(dtype).max) ** 0.5 / 2


def as_type[T](tree: T, dtype: Any) -> T:
    """`tree` with its floating-point arrays in `dtype`."""

    def converted(leaf: Any) -> Any:
        is_float = hasattr(leaf, "dtype") and leaf.dtype.kind == "f"
        return leaf.astype(dtype) if is_float and leaf.dtype != dtype else leaf

    return jax.tree.map(converted, tree)


def divide(numerator: Any, denominator: Any, otherwise: Any = 0) -> Array:
    """`numerator / denominator` where the denominator is positive, with no NaN in the gradient."""
    xp, positive = namespace(denominator), denominator > 0
    if positive is np.True_ or (xp is np and np.count_nonzero(positive) == np.size(positive)):
        return numerator / denominator
    return xp.where(positive, numerator / xp.where(positive, denominator, 1), otherwise)


def root(square: Array) -> Array:
    """The square root, with a zero derivative at 0 in place of an infinite one."""
    return np.sqrt(square) if on_host(square) else _root(square)


_root = jax.custom_jvp(jax.lax.sqrt)
_root.defjvps(lambda tangent, result, _: tangent * divide(0.5, result))


def shareable(array: np.ndarray, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """A copy, padded with zeros to `shape`, that XLA can use where it lies."""
    shape = shape or array.shape
    n_bytes = math.prod(shape) * array.itemsize
    spare = (np.empty if shape == array.shape else np.zeros)(n_bytes + _ALIGNMENT, np.uint8)
    start = -spare.ctypes.data % _ALIGNMENT
    result = spare[start : start + n_bytes].view(array.dtype).reshape(shape)
    result[tuple(map(slice, array.shape))] = array
    return result


class cached_on_host[T](functools.cached_property[T]):
    """A property that is computed once for NumPy data. A tracer must not outlive its trace."""

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        value = self.func(instance)
        if on_host(value):
            vars(instance)[self.attrname] = value
        return value
