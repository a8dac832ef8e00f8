"""The few operations that NumPy and JAX spell differently.

The mathematics is written once and runs two ways. On JAX arrays it traces into one XLA program.
On NumPy arrays it runs at once, which is how estimators avoid copying `X` and compiling for every
new shape.
"""

import dataclasses
import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, ParamSpec, TypeAlias, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Array: TypeAlias = Any
"""A NumPy array, a JAX array or a tracer."""

T = TypeVar("T")
P = ParamSpec("P")

_HOST_TYPES = (np.ndarray, np.generic, bool, int, float)


def on_host(array: Array) -> bool:
    return isinstance(array, _HOST_TYPES)


def namespace(array: Array) -> ModuleType:
    return np if isinstance(array, _HOST_TYPES) else jnp


def static(**options: Any) -> Any:
    """Declare a field of a `pytree` whose value is part of the compiled program."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass that JAX can see into."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


class cached_on_host(functools.cached_property[T]):
    """A property that is computed once for NumPy data. A tracer must not outlive its trace."""

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        value = self.func(instance)
        if on_host(value):
            vars(instance)[self.attrname] = value
        return value


def exact_numerics(function: Callable[P, T], *, cpu_only: bool = False) -> Callable[P, T]:
    """Trace `function` without TF32, and unaffected by the caller's promotion rules."""

    @functools.wraps(function)
    def traced(*args: P.args, **kwargs: P.kwargs) -> T:
        # A CPU has no TF32, and there "highest" can make a matrix-vector product ten times slower.
        on_cpu = cpu_only or jax.default_backend() == "cpu"
        with (
            jax.default_matmul_precision("default" if on_cpu else "highest"),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            return function(*args, **kwargs)

    return traced


@functools.cache
def epsilon(dtype: np.dtype) -> float:
    return float(np.finfo(dtype).eps)


@functools.cache
def huge(dtype: np.dtype) -> float:
    """A number above every correlation, whose square is still finite."""
    return float(np.finfo(dtype).max) ** 0.5 / 2


def divide(numerator: Array, denominator: Array, otherwise: Array = 0) -> Array:
    """`numerator / denominator` where the denominator is positive, with no NaN in the gradient."""
    xp, positive = namespace(denominator), denominator > 0
    if xp is np and np.count_nonzero(positive) == np.size(positive):
        return numerator / denominator
    return xp.where(positive, numerator / xp.where(positive, denominator, 1), otherwise)


def root(square: Array) -> Array:
    """The square root, with a zero derivative at 0 in place of an infinite one."""
    if on_host(square):
        return np.sqrt(square)
    return jnp.where(square == 0, 0, jnp.sqrt(jnp.where(square == 0, 1, square)))


def while_loop(keep_going: Callable[[T], Array], step: Callable[[T], T], state: T) -> T:
    going = keep_going(state)
    if not on_host(going):
        return lax.while_loop(keep_going, step, state)
    while going:
        state = step(state)
        going = keep_going(state)
    return state


def cond(predicate: Array, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    if on_host(predicate):
        return if_true() if predicate else if_false()
    return lax.cond(predicate, if_true, if_false)


def choose(predicate: Array, if_true: T, if_false: T) -> T:
    """One of two pytrees that have both been computed, by a scalar predicate."""
    if on_host(predicate):
        return if_true if predicate else if_false
    return jax.tree.map(functools.partial(jnp.where, predicate), if_true, if_false)


def stack_map(function: Callable[[Array], T], indices: Array) -> T:
    """`function` of each index in turn, stacked along a new first axis."""
    if on_host(indices):
        return jax.tree.map(lambda *leaves: np.array(leaves), *map(function, indices))
    return lax.map(function, indices)


def take(array: Array, index: Array, axis: int = -1) -> Array:
    """`np.take`. Under a trace, an index past the end gives 0."""
    if on_host(array):
        return array.take(index, axis)
    return jnp.take(array, index, axis, mode="fill", fill_value=0)


def put(array: Array, index: Array, values: Array) -> Array:
    """`array` with `values` in rows `index`. A NumPy array is changed in place.

    Under a trace, an index past the end is ignored: that is how fixed-size batches are padded.
    """
    if on_host(array):
        array[index] = values
        return array
    return array.at[index].set(values, mode="drop")


def spread_out(values: Array, index: Array, size: int) -> Array:
    """The inverse of `take`: zeros of length `size`, with `values` at `index`."""
    if on_host(values):
        spread = np.zeros((*values.shape[:-1], size), values.dtype)
        spread[..., index] = values
        return spread
    zeros = jnp.zeros((*values.shape[:-1], size), values.dtype)
    return zeros.at[..., index].set(values, mode="drop")


def padded(array: Array, size: int, value: Any = 0) -> Array:
    """A vector, lengthened to `size` with `value`."""
    if len(array) == size:
        return array
    return put(namespace(array).full(size, value, array.dtype), slice(len(array)), array)


def largest(scores: Array, count: Array, limit: int | None = None) -> Array:
    """Indices of the `count` largest scores, best first: or of `limit`, if `count` is traced."""
    if on_host(scores):
        best = scores.argpartition(-count)[len(scores) - count :]
        return best[(-scores[best]).argsort()]
    # XLA's top_k is ten times faster in float32, which is enough to rank by.
    return lax.top_k(scores.astype(jnp.float32), limit or count)[1]


def with_leaves(tree: T, replacements: dict[int, Array]) -> T:
    """`tree`, with the leaves at some positions replaced."""
    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, [replacements.get(i, x) for i, x in enumerate(leaves)])


def jvp_of_perturbed(function: Callable[..., T], primals: tuple, tangents: tuple) -> tuple[T, T]:
    """`jax.jvp` for a `custom_jvp` rule, skipping symbolic zeros so that no zero `X` is built."""
    leaves = jax.tree.leaves(primals)
    moving = {
        position: tangent
        for position, tangent in enumerate(jax.tree.leaves(tangents))
        if not isinstance(tangent, jax.custom_derivatives.SymbolicZero)
        and tangent.dtype != jax.dtypes.float0
    }

    def of_moving(values: dict[int, Array]) -> T:
        return function(*with_leaves(primals, values))

    return jax.jvp(of_moving, ({position: leaves[position] for position in moving},), (moving,))
