"""Control flow: Python's where the values are known, and `lax`'s under a trace."""

import collections
import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlasso.backend.arrays import exact_numerics, is_traced, on_host
from jaxlasso.backend.indexing import in_chunks, padded
from jaxlasso.backend.sharding import varying_with
from jaxlasso.backend.types import Array, pytree, static

_PROGRAMS: list[Any] = []


def program[T](function: Callable[..., T], **options: Any) -> Callable[..., T]:
    """`jax.jit`, on a list from which `forget_programs` can drop what it compiled."""
    _PROGRAMS.append(jax.jit(exact_numerics(function), **options))
    return _PROGRAMS[-1]


def forget_programs() -> None:
    for compiled in _PROGRAMS:
        compiled.clear_cache()


def jit_on_device[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Run `function` as it is if its first argument holds NumPy arrays, and otherwise compiled.

    On a device that makes one program of many operations. A trace visits it once for each shape.
    """

    @program
    @functools.wraps(function)
    def compiled(*args: Any) -> tuple[list, "_Layout"]:
        # XLA would copy an argument that is returned as it is, and that may be `X`.
        given = {id(leaf): position for position, leaf in enumerate(jax.tree.leaves(args))}
        leaves, structure = jax.tree.flatten(function(*args))  # type: ignore
        sources = tuple(given.get(id(leaf)) for leaf in leaves)
        computed = [x if i is None else None for x, i in zip(leaves, sources, strict=True)]
        return computed, _Layout(structure, sources)

    @functools.wraps(function)
    def staged(*args: Any) -> T:
        if not isinstance(_first_field(args[0]), jax.Array):
            return function(*args)  # type: ignore
        given, (leaves, layout) = jax.tree.leaves(args), compiled(*args)
        leaves = [x if i is None else given[i] for x, i in zip(leaves, layout.sources, strict=True)]
        return layout.structure.unflatten(leaves)

    return staged  # type: ignore


def _first_field(state: Any) -> Any:
    while fields := getattr(state, "__match_args__", None):
        state = getattr(state, fields[0])
    return state


@pytree
class _Layout:
    structure: Any = static()
    sources: tuple[int | None, ...] = static()
    """For each result, the argument that it is, if any."""


def known(predicate: Any) -> bool:
    """Whether `predicate` is known to hold, so that work which could change nothing can be skipped.

    A trace knows nothing, and does the work: that is cheaper to compile than a branch.
    """
    return (type(predicate) is np.bool or not is_traced(predicate)) and bool(predicate)


def cond[T](predicate: Any, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    if is_traced(predicate):
        return lax.cond(predicate, *_typed_alike(predicate, [if_true, if_false]))
    return if_true() if predicate else if_false()


def _typed_alike[T](selector: Any, branches: list[Callable[[], T]]) -> list[Callable[[], T]]:
    return [lambda branch=branch: varying_with(branch(), selector) for branch in branches]


def choose(predicate: Any, if_true: Any, if_false: Any) -> Any:
    """One of two pytrees that have both been computed, by a scalar predicate."""
    if on_host(predicate):
        return if_true if predicate else if_false
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(predicate, a, b), if_true, if_false)


def while_loop[T](keep_going: Callable[[T], Any], step: Callable[[T], T], state: T) -> T:
    """Under a trace, the scalars of each type are carried as one array.

    XLA compiles and launches a kernel for each array that a loop updates, however small.
    """
    structure: Any
    leaves, structure = jax.tree_util.tree_flatten(state)
    if not any(map(is_traced, leaves)):
        while keep_going(state):
            state = step(state)
        return state

    types, groups = [jnp.result_type(leaf) for leaf in leaves], collections.defaultdict(list)
    for position, leaf in enumerate(leaves):
        groups[position if jnp.ndim(leaf) else types[position].name].append(position)

    def pack(state: T) -> list[Array]:
        leaves = list(map(jnp.asarray, structure.flatten_up_to(state), types))
        parts = ([leaves[i] for i in group] for group in groups.values())
        return [jnp.stack(part) if len(part) > 1 else part[0] for part in parts]

    def unpack(packed: list[Array]) -> T:
        leaves: dict[int, Array] = {}
        for group, array in zip(groups.values(), packed, strict=True):
            leaves.update(zip(group, list(array) if len(group) > 1 else [array], strict=True))
        return structure.unflatten([leaves[i] for i in range(len(types))])

    return unpack(
        traced_loop(lambda c: keep_going(unpack(c)), lambda c: pack(step(unpack(c))), pack(state))
    )


def traced_loop[T](keep_going: Callable[[T], Any], step: Callable[[T], T], state: T) -> T:
    """`lax.while_loop`, for a state that may be partly constant inside `shard_map`."""
    return lax.while_loop(keep_going, lambda c: varying_with(step(c), c), varying_with(state))


def computed_once(*value: Any) -> tuple:
    """Values that XLA would otherwise compute again in each kernel. The first is an array."""
    return lax.optimization_barrier(value) if is_traced(value[0]) else value


def scan[T](step: Callable[[T, Any], tuple[T, Any]], state: T, items: Any) -> tuple[T, Any]:
    """The state after `step` on each row of `items` in turn, and the steps' outputs, stacked."""
    structure: Any
    leaves, structure = jax.tree_util.tree_flatten(items)
    if any(map(is_traced, leaves)):

        def typed_step(state: T, row: Any) -> tuple[T, Any]:
            after, output = step(state, row)
            return varying_with(after, state), output

        return lax.scan(typed_step, varying_with(state, items), items)
    outputs = []
    for row in zip(*leaves, strict=True):
        state, output = step(state, structure.unflatten(row))
        outputs.append(output)
    return state, jax.tree_util.tree_map(
        lambda *x: np.array(x) if on_host(x[0]) else jnp.stack(x), *outputs
    )


def stack_map[T](function: Callable[[Any], T], items: Any) -> T:
    """`function` of each row of `items` in turn, stacked along a new first axis."""
    return scan(lambda _, row: (None, function(row)), None, items)[1]


def map_in_chunks[T](function: Callable[[Any], T], items: Any, size: int) -> T:
    """`function` of `size` rows of `items` at a time, joined. The last are padded with zeros."""
    length = len(jax.tree.leaves(items)[0])
    results = stack_map(function, jax.tree.map(lambda x: in_chunks(x, size), items))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:length], results)


def capacity_for(needed: Any, capacities: tuple[int, ...]) -> Any:
    """The least of `capacities` that holds `needed` items, or the last. NumPy has every length."""
    if on_host(needed):
        return min(int(needed), capacities[-1])
    size: Any = np.int32(capacities[-1])
    for capacity in capacities[-2::-1]:
        size = jnp.where(needed <= capacity, capacity, size)
    return size


def at_capacity[T](function: Callable[[int], T], size: Any, capacities: tuple[int, ...]) -> T:
    """`function(size)`, for a `size` from `capacity_for`. A trace compiles it for each capacity."""
    if on_host(size):
        return function(int(size))
    index = sum((size > capacity).astype("int32") for capacity in capacities[:-1])
    branches = [functools.partial(function, capacity) for capacity in capacities]
    return lax.switch(index, _typed_alike(index, branches))


def updated_if[T](predicate: Any, update: Callable[[T], T], state: T) -> T:
    """`update(state)` or `state`. XLA copies what passes a branch, but not a loop."""
    if not is_traced(predicate):
        return update(state) if predicate else state
    return traced_loop(lambda c: c[0], lambda c: (np.False_, update(c[1])), (predicate, state))[1]


@pytree
class Log[T]:
    """Rows of results, written in order. Adding some copies none of the earlier ones."""

    blocks: tuple[T, ...]
    """On NumPy, the rows as they were added. On JAX, one block with room for all."""

    @classmethod
    def empty(cls, no_rows: T, room: int) -> Self:
        """A log with `room` rows, of the kind that `no_rows` has none of."""
        if on_host(_first_field(no_rows)):
            return cls((no_rows,))
        return cls((jax.tree.map(lambda x: padded(x, (room, *x.shape[1:])), no_rows),))

    def extended(self, length: Any, rows: Callable[[Any], T], count: Any) -> Self:
        """The log with `count` rows after its first `length`. `rows(part)` gives some of them."""
        if on_host(count):
            return type(self)((*self.blocks, rows(slice(count)))) if count else self

        def written(block: Array, new: Array) -> Array:
            return lax.dynamic_update_slice_in_dim(
                block, new, length, 0, allow_negative_indices=False
            )

        return type(self)((jax.tree.map(written, self.blocks[0], rows(slice(None))),))

    def first(self, size: int) -> T:
        """The first `size` rows. Those that were never written hold arbitrary finite numbers."""
        if len(self.blocks) == 2 and len(_first_field(self.blocks[1])) == size:
            return self.blocks[1]

        def joined(*blocks: Array) -> Array:
            rows = np.concatenate(blocks) if on_host(blocks[0]) else blocks[0][:size]
            return padded(rows, (size, *rows.shape[1:]))

        return jax.tree.map(joined, *self.blocks)
