"""Sums, maxima and rankings, in the forms that XLA compiles and runs fastest."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlasso.backend.arrays import on_host
from jaxlasso.backend.indexing import padded, room_for
from jaxlasso.backend.types import Array, abs


def reduced(maxima: tuple = (), sums: tuple = ()) -> tuple[Array, ...]:
    """Along the last axis, the maximum of each of `maxima`, then the sum of each of `sums`.

    XLA compiles three kernels for each ordinary reduction, and one for all of these together.
    The result has no reverse-mode derivative.
    """
    if on_host((maxima or sums)[0]):
        return *map(maximum, maxima), *(x.sum(-1) for x in sums)
    return _reduced(maxima, sums)


# As a `jit`, it is traced and lowered once for each shape.
@jax.jit
def _reduced(maxima: tuple, sums: tuple) -> tuple[Array, ...]:
    arrays = list(jnp.broadcast_arrays(*maxima, *sums))
    starts = [np.array(-np.inf if i < len(maxima) else 0, x.dtype) for i, x in enumerate(arrays)]
    operations = [lax.max] * len(maxima) + [lax.add] * len(sums)
    if len(arrays) == 1:
        # A lone one would be an ordinary reduction again, so it goes as two halves.
        (array,), half = arrays, -(-arrays[0].shape[-1] // 2)
        halves = tuple(jnp.split(padded(array, (*array.shape[:-1], 2 * half), starts[0]), 2, -1))
        return (operations[0](*(reduced(halves) if maxima else reduced(sums=halves))),)

    def combine(left: list, right: list) -> list:
        return [op(a, b) for op, a, b in zip(operations, left, right, strict=True)]

    return tuple(lax.reduce(arrays, starts, combine, [arrays[0].ndim - 1]))


def count(flags: Array) -> Array:
    """How many of a vector's entries are not 0, as an int32."""
    if on_host(flags):
        return np.int32(np.count_nonzero(flags))  # type: ignore
    return reduced(sums=((flags != 0).astype("int32"),))[0]


def maximum(values: Array) -> Array:
    """The largest value along the last axis."""
    if on_host(values):
        return np.maximum.reduce(values, -1)
    return _maximum(values)


def peak(values: Array) -> Array:
    """The largest magnitude along the last axis."""
    return maximum(abs(values))


def total(values: Array) -> Array:
    """The sum along the last axis."""
    return np.add.reduce(values, -1) if on_host(values) else _total(values)


def dot(left: Array, right: Array) -> Array:
    """The inner product along the last axis."""
    return np.vecdot(left, right) if on_host(left) and on_host(right) else _total(left * right)


_total = jax.custom_jvp(lambda values: reduced(sums=(values,))[0])
_total.defjvps(lambda tangent, total, values: tangent.sum(-1))
_maximum = jax.custom_jvp(lambda values: reduced((values,))[0])
_maximum.defjvps(lambda tangent, _, values: jax.jvp(lambda x: x.max(-1), (values,), (tangent,))[1])


def least(values: Array) -> tuple[Array, Any]:
    """The least of some float64 values, and its position."""
    if on_host(values):
        return values[position := values.argmin()], position

    # One kernel, where `min` and `argmin` would be two.
    def lesser(left: tuple, right: tuple) -> tuple:
        first = (left[0] < right[0]) | ((left[0] == right[0]) & (left[1] < right[1]))
        return lax.min(left[0], right[0]), lax.select(first, left[1], right[1])

    positions = jnp.arange(len(values), dtype="int32")
    return lax.reduce((values, positions), (np.float64("inf"), np.int32(0)), lesser, [0])


def largest(scores: Array, size: int) -> Array:
    """The positions of the `size` largest scores, best first, and equal ones in order.

    NumPy takes any of those that tie for the last place. JAX ranks only to float32's precision.
    """
    if not on_host(scores):
        # XLA's top_k is ten times faster in float32.
        return lax.top_k(scores.astype(jnp.float32), size)[1]
    if not 0 < 2 * size <= len(scores):
        return (-scores).argsort(stable=True)[:size]
    best = np.sort(scores.argpartition(-size)[len(scores) - size :])
    return best[(-scores[best]).argsort(stable=True)]


def positions(flags: Array, size: int | None = None) -> Array:
    """Where a vector is true, in order, padded to `size` with an index past its end.

    By default `size` is the least that the backend allows.
    """
    size = room_for(count(flags), len(flags)) if size is None else size
    if on_host(flags):
        return padded(np.flatnonzero(flags)[:size], (size,), len(flags))
    index = largest(flags, min(size, len(flags)))
    return padded(jnp.where(flags[index], index, len(flags)), (size,), len(flags))


def sums_by_index(values: Array, index: Array, count: int) -> Array:
    """Along the last axis, the sum of the values at each `index` that is below `count`."""
    shape = *values.shape[:-1], count
    if not (on_host(values) and on_host(index)):
        zeros = jnp.zeros(shape, values.dtype)
        return zeros.at[..., index].add(values, mode="drop", wrap_negative_indices=False)
    if values.ndim == 1:
        return np.bincount(index, values, count)[:count]
    n_sums = math.prod(shape[:-1]) * (count + 1)
    places = np.minimum(index, count) + np.arange(0, n_sums, count + 1)[:, None]
    return np.bincount(places.ravel(), values.ravel(), n_sums).reshape(*shape[:-1], count + 1)[
        ..., :count
    ]


def worth_keeping(flags: Array) -> Array | None:
    """Where a vector is true, or None to keep all: on JAX, and where none would be left."""
    return np.flatnonzero(flags) if on_host(flags) and flags.any() else None


def first_of_each(labels: Array, order: Array) -> Array:
    """On NumPy, the entries of `order` that come before all others with their label."""
    return order[np.sort(np.unique(labels[order], return_index=True)[1])]
