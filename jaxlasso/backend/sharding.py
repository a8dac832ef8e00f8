"""Arrays on a mesh of devices, whose axes may be automatic, explicit or manual."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jax.sharding import AbstractMesh, AxisType, get_abstract_mesh, use_abstract_mesh

from jaxlasso.backend.types import Array

COPIED_ENTRIES = 2**24
"""The largest matrix that is sent to every device, so that each can take a share of a batch."""


def _mesh_of(array: Any) -> Any:
    return jax.typeof(array).sharding.mesh


def n_sharing_devices() -> int:
    """The most devices that an array may be spread over. In `shard_map` each has its own."""
    mesh = get_abstract_mesh()
    return jax.device_count() // math.prod(mesh.shape[axis] for axis in mesh.manual_axes)


def with_automatic_sharding(function: Callable[..., Any], *args: Any) -> Any:
    """Explicit sharding would have every product name its layout. Leave that to the compiler."""
    mesh = next((mesh for mesh in map(_mesh_of, jax.tree.leaves(args)) if mesh.explicit_axes), None)
    if mesh is not None:
        with use_abstract_mesh(mesh):
            return jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=jax.P())(
                *args
            )
    # With no mesh in the context, `in_shares` knows that no layout was stated.
    with use_abstract_mesh(_without_automatic_axes(get_abstract_mesh())):
        return function(*jax.tree.map(jnp.asarray, args))


def on_no_mesh() -> Any:
    """A context in which what is traced names no mesh, unless it is inside `shard_map`."""
    mesh = get_abstract_mesh()
    return use_abstract_mesh(mesh if mesh.manual_axes else AbstractMesh((), ()))


def _varying_axes(tree: Any) -> frozenset[str]:
    return frozenset().union(*(jax.typeof(x).mat.varying for x in jax.tree.leaves(tree)))


def varying_with[T](tree: T, *others: Any) -> T:
    """`tree`, with each array typed as differing between devices wherever any array given does.

    `shard_map` requires that of a loop's constant start, and of a branch's constant result.
    """
    if not get_abstract_mesh().manual_axes:
        return tree
    axes = _varying_axes((tree, others))
    return jax.tree.map(lambda x: lax.pcast(x, tuple(axes - _varying_axes(x)), to="varying"), tree)


def custom_vmap_on_mesh(function: Callable[..., Any], rule: Callable[..., Any]) -> Any:
    """`custom_vmap`, with a `rule(in_batched, args, axes)` that may call `in_shares`.

    `axes` are the explicit mesh axes that the batch is sharded on.
    """

    def batchable(*args: Any) -> Any:
        mesh = get_abstract_mesh()

        @custom_vmap
        def probed(probe: Array | None, *args: Any) -> Any:
            with use_abstract_mesh(mesh):
                return function(*args)

        @probed.def_vmap
        def _(size: int, in_batched: list, probes: Array | None, *args: Any) -> tuple[Any, Any]:
            axes = None if probes is None else jax.typeof(probes).sharding.spec[0]
            with use_abstract_mesh(mesh):
                return rule(in_batched[1:], args, tuple(jax.tree.leaves(axes)))

        probe = _layout_probe(mesh, args) if mesh.are_all_axes_auto else None
        # Under an automatic mesh, `vmap` would keep its axes from the rule's `shard_map`.
        with use_abstract_mesh(_without_automatic_axes(mesh)):
            return probed(probe, *args)

    return batchable


def _without_automatic_axes(mesh: AbstractMesh) -> AbstractMesh:
    return AbstractMesh((), ()) if mesh.are_all_axes_auto else mesh


def _layout_probe(mesh: AbstractMesh, args: Any) -> Array:
    """An empty array that is batched if any of `args` is, with the batch's axes in its type.

    Their own types lose those in `with_automatic_sharding`, but `vmap` remembers them.
    """
    ends = [jnp.asarray(x)[None][:0].ravel().astype(bool) for x in jax.tree.leaves(args)]
    probe, explicit = jnp.concatenate(ends), dict.fromkeys(mesh.axis_names, AxisType.Explicit)
    with use_abstract_mesh(mesh.update_axis_types(explicit)):
        return jax.reshard(probe, jax.P())


def in_shares(
    function: Callable[..., tuple[Any, Any]],
    in_batched: list,
    args: tuple,
    axes: tuple[str, ...],
    copied_entries: int = 0,
) -> tuple[Any, Any]:
    """`function(*args)` of a batch, with each device taking its own share if it is sharded.

    Left to the compiler, a loop over the batch would gather it, and run all of it on each device.

    Args:
        function: It returns the results that have a batch axis, and those that have none.
        in_batched: Flags that mark the arguments which have a batch axis.
        args: The arguments.
        axes: The explicit mesh axes that the batch is sharded on.
        copied_entries: The largest shared matrix that may be gathered, if nothing tells whether
            it or the batch is sharded.
    """
    mesh = get_abstract_mesh()
    if mesh.empty:
        mesh, axes = _likely_layout(in_batched, args, copied_entries)
    if not axes:
        return function(*args)
    specs = jax.tree.map(lambda batched: jax.P(axes) if batched else jax.P(), tuple(in_batched))
    with use_abstract_mesh(mesh):
        return jax.shard_map(
            function,
            in_specs=specs,
            out_specs=(jax.P(axes), jax.P()),
            axis_names=set(axes),
            check_vma=bool(_varying_axes(args)),
        )(*args)


def _likely_layout(in_batched: list, args: tuple, copied_entries: int) -> tuple[Any, tuple]:
    """A mesh and axes for a batch. A type on an automatic mesh tells only that it is on it."""
    flagged = list(zip(jax.tree.leaves(args), jax.tree.leaves(in_batched), strict=True))
    batch = [x for x, batched in flagged if batched]
    large = [x for x, batched in flagged if not batched and x.ndim > 1 and x.size > copied_entries]
    mesh = next((mesh for mesh in map(_mesh_of, batch) if mesh.are_all_axes_auto), None)
    if mesh is None or any(not _mesh_of(x).empty for x in large):
        return mesh, ()
    axes, share = [], len(batch[0])
    for axis, size in mesh.shape.items():
        if 1 < size <= share and share % size == 0:
            axes.append(axis)
            share //= size
    return mesh, tuple(axes)
