"""Reading and writing parts of arrays. Each helper means the same on NumPy and on JAX.

None changes its arguments. JAX needs fixed shapes, so index vectors may be padded with an index
past the end: reading there gives 0, and writing does nothing.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlasso.backend.arrays import on_host
from jaxlasso.backend.types import Array, axes_by_field, replace


def at(array: Array, index: Any, axis: int = 0) -> Array:
    """One entry along `axis`, for an index known to be in range: that spares a loop the checks."""
    if on_host(array):
        return array[:, index] if axis else array[index]
    return lax.dynamic_index_in_dim(array, index, axis, False, allow_negative_indices=False)


def with_row(array: Array, index: Any, row: Array, axis: int = 0) -> Array:
    """`array` with `row` in place of its entry at `index`, which is known to be in range."""
    if on_host(array):
        return put(array, (slice(None),) * axis + (index,), row)
    return lax.dynamic_update_index_in_dim(array, row, index, axis, allow_negative_indices=False)


def take(array: Array, index: Array | None, axis: int = -1) -> Array:
    """The entries at `index` along `axis`, or all of them if it is None."""
    if index is None:
        return array
    if not on_host(array):
        inside = jnp.expand_dims(
            index < array.shape[axis], range(1, array.ndim - axis % array.ndim)
        )
        # XLA itself clamps an index that is out of range.
        where = (slice(None),) * (axis % array.ndim) + (index,)
        taken = (
            jnp.asarray(array).at[where].get(mode="promise_in_bounds", wrap_negative_indices=False)
        )
        return jnp.where(inside, taken, array.dtype.type(0))
    try:
        return array.take(index, axis)
    except IndexError:
        zeros = np.zeros_like(array.take(np.zeros(1, int), axis))
        return np.concatenate([array, zeros], axis).take(index, axis, mode="clip")


def put(array: Array, index: Any, values: Any) -> Array:
    """`array` with `values` at the positions `index` along its first axis."""
    if not on_host(array):
        return array.at[index].set(values, mode="drop", wrap_negative_indices=False)  # type: ignore
    result = array.copy()
    try:
        result[index] = values
    except IndexError:
        inside = index < len(array)
        result[index[inside]] = values[inside] if np.ndim(values) else values
    return result


def spread_out(values: Array, index: Array | None, size: int) -> Array:
    """The inverse of `take` along the last axis: zeros of length `size`, `values` at `index`."""
    if index is None:
        return values
    if not on_host(values):
        zeros = jnp.zeros((*values.shape[:-1], size), values.dtype)
        return zeros.at[..., index].set(values, mode="drop", wrap_negative_indices=False)
    spread = np.zeros((*values.shape[:-1], size + 1), values.dtype)
    spread[..., index] = values
    return spread[..., :size]


def padded(array: Array, shape: tuple[int, ...], value: Any = 0) -> Array:
    """`array`, extended with `value` at the end of each axis."""
    if array.shape == shape:
        return array
    if not on_host(array):
        widths = [(0, new - old, 0) for new, old in zip(shape, array.shape, strict=True)]
        return lax.pad(array, jnp.asarray(value, array.dtype), widths)
    result = np.full(shape, value, array.dtype) if value else np.zeros(shape, array.dtype)
    result[tuple(map(slice, array.shape))] = array
    return result


def in_chunks(array: Array, size: int) -> Array:
    """The first axis split into chunks of at most `size`, after padding with zeros."""
    n_chunks, size = -(-len(array) // size), min(size, len(array))
    rest = array.shape[1:]
    return padded(array, (n_chunks * size, *rest)).reshape(n_chunks, size, *rest)


def resized[T](state: T, **lengths: int) -> T:
    """A dataclass with the named axes of its arrays cut short, or padded with zeros."""
    changes = {}
    for name, axes in axes_by_field(state).items():
        if axes and (array := getattr(state, name)) is not None:
            shape = tuple(
                lengths.get(axis, old) for axis, old in zip(axes, array.shape, strict=True)
            )
            if shape != array.shape:
                changes[name] = padded(array[tuple(map(slice, shape))], shape)
    return replace(state, **changes)


def with_rows_and_columns(matrix: Array, index: Array, rows: Array, corner: Array) -> Array:
    """A symmetric matrix with `rows` as its rows and columns `index`, and `corner` where they meet.

    It grows to the length of `rows`, if all its new rows are among those given. If it is longer
    than they are, the rest of it is kept.
    """
    size = rows.shape[1]
    if on_host(matrix):
        result = np.empty((size, size))
        result[: len(matrix), : len(matrix)] = matrix
        result[index], result[:, index] = rows, rows.T
        result[index[:, None], index] = corner
        return result
    rows = jnp.asarray(rows).at[:, index].set(corner, mode="drop", wrap_negative_indices=False)

    # XLA would transpose the whole matrix to scatter into its columns.
    def put_one(i: Array, matrix: Array) -> Array:
        row, place = at(rows, i), (at(index, i), np.int32(0))
        matrix = lax.dynamic_update_slice(matrix, row[None], place, allow_negative_indices=False)
        return lax.dynamic_update_slice(
            matrix, row[:, None], place[::-1], allow_negative_indices=False
        )

    return lax.fori_loop(np.int32(0), (index < size).sum(dtype="int32"), put_one, matrix)


def room_for(needed: Any, limit: int) -> int:
    """A length of at most `limit` that holds `needed` items: the least that the backend allows."""
    return min(int(needed), limit) if on_host(needed) else limit


def first_indices(index: Array, count: Any) -> Array:
    """The first `count` of some indices. JAX pads them with one that is past every end."""
    if on_host(index):
        return index[:count]
    return jnp.where(jnp.arange(len(index), dtype="int32") < count, index, np.iinfo("int32").max)


def without(index: Array, dropped: Array, length: int) -> Array:
    """Indices into `length` entries, less the `dropped` ones. JAX puts `length` in their place."""
    return index[~dropped] if on_host(index) else jnp.where(dropped, length, index)
