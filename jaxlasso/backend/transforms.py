"""Rules for `vmap` and `jvp`.

Plain `vmap` runs both sides of every branch, and every loop for as long as its slowest element
needs. These rules take the elements one at a time instead, except where a batch can share work.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.custom_batching import custom_vmap

from jaxlasso.backend.arrays import exact_numerics
from jaxlasso.backend.sharding import COPIED_ENTRIES, custom_vmap_on_mesh, in_shares
from jaxlasso.backend.types import Array


def _with_leaves[T](tree: T, replacements: dict[int, Array]) -> T:
    """`tree`, with the leaves at some positions replaced."""
    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, [replacements.get(i, x) for i, x in enumerate(leaves)])


def is_perturbed(tangent: Any) -> bool:
    """Whether a tangent that a `custom_jvp` rule was given may be anything but 0."""
    return any(
        not isinstance(leaf, jax.custom_derivatives.SymbolicZero)
        and leaf.dtype != jax.dtypes.float0
        for leaf in jax.tree.leaves(tangent)
    )


def jvp_of_perturbed[T](function: Callable[..., T], primals: tuple, tangents: tuple) -> tuple[T, T]:
    """`jax.jvp` for a `custom_jvp` rule, skipping symbolic zeros so that no zero `X` is built."""
    leaves = jax.tree.leaves(primals)
    moving = {i: leaf for i, leaf in enumerate(jax.tree.leaves(tangents)) if is_perturbed(leaf)}

    def of_moving(values: dict[int, Array]) -> T:
        return function(*_with_leaves(primals, values))

    return jax.jvp(of_moving, ({position: leaves[position] for position in moving},), (moving,))


def with_derivative_of[T](fast: Callable[..., T], plain: Callable[..., T]) -> Callable[..., T]:
    """`fast`, differentiated as if it were `plain`, which must compute the same values."""
    function = jax.custom_jvp(fast)

    @functools.partial(function.defjvp, symbolic_zeros=True)
    @exact_numerics
    def rule(primals: tuple, tangents: tuple) -> tuple[T, T]:
        return function(*primals), jvp_of_perturbed(plain, primals, tangents)[1]

    return function


def any_batched(flags: Any) -> bool:
    return any(jax.tree.leaves(flags))


def _one_at_a_time(function: Callable[..., Any], in_batched: list, args: tuple) -> Any:
    flags = jax.tree.leaves(in_batched)
    varying = {i: leaf for i, leaf in enumerate(jax.tree.leaves(args)) if flags[i]}
    return lax.map(lambda element: function(*_with_leaves(args, element)), varying)


def _all_batched(outputs: Any) -> tuple[Any, Any]:
    return outputs, jax.tree.map(lambda _: True, outputs)


def _in_axes(in_batched: list) -> tuple:
    return jax.tree.map(lambda batched: 0 if batched else None, tuple(in_batched))


def batched_together(function: Callable[..., Any], when: Callable[..., bool]) -> Callable[..., Any]:
    """`function`, under plain `vmap` if `when` holds of the flags that mark batched arguments."""

    @exact_numerics
    def rule(in_batched: list, args: tuple, axes: tuple[str, ...]) -> tuple[Any, Any]:
        if when(*in_batched):
            return _all_batched(jax.vmap(function, _in_axes(in_batched))(*args))

        def of_share(*args: Any) -> tuple[Any, None]:
            return _one_at_a_time(batchable, in_batched, args), None

        return _all_batched(in_shares(of_share, in_batched, args, axes)[0])

    batchable = custom_vmap_on_mesh(exact_numerics(function), rule)
    return batchable


def batched_as_rows(
    function: Callable[..., Any],
    share: Callable[[int, list, tuple], tuple] = lambda size, *batch: batch,
) -> Callable[..., Any]:
    """`function(rows, *rest)`, whose results have one row for each of `rows`.

    A batch of `rows` alone becomes one call with more rows. Before any other is taken one element
    at a time, `share` may rewrite its flags and arguments, to do once what every element needs.
    """
    batchable = custom_vmap(exact_numerics(function))

    @batchable.def_vmap
    @exact_numerics
    def rule(size: int, in_batched: list, rows: Array, *rest: Any) -> tuple[Any, Any]:
        if size == 0 or any_batched(in_batched[1:]):
            return _all_batched(_one_at_a_time(batchable, *share(size, in_batched, (rows, *rest))))
        outputs = batchable(rows.reshape(-1, *rows.shape[2:]), *rest)
        return _all_batched(
            jax.tree.map(lambda x: x.reshape(*rows.shape[:2], *x.shape[1:]), outputs)
        )

    return batchable


def in_float64[T](function: Callable[..., T]) -> Callable[..., T]:
    """`function`, traced with x64 on even in a float32 program, and under `vmap` too.

    JAX rewrites operations after tracing them, when x64 may be off again and float64 would be cut
    short. As one `custom_vmap` they are never rewritten. The result has no derivative rule.
    Each device takes its own share of a sharded batch.
    """

    def widened(*args: Any) -> T:
        with jax.enable_x64(True):
            return function(*args)

    def rule(in_batched: list, args: tuple, axes: tuple[str, ...]) -> tuple[Any, Any]:
        def whole_batch(*args: Any) -> tuple[Any, Any]:
            of_share = jax.vmap(_split_by_batch(function), _in_axes(in_batched), (0, None))
            return in_shares(of_share, in_batched, args, axes, COPIED_ENTRIES)

        return _joined(*in_float64(whole_batch)(*args))

    return custom_vmap_on_mesh(widened, rule)


def _split_by_batch(function: Callable[..., Any]) -> Callable[..., tuple[Any, Any]]:
    """`function` for `vmap`: the results that vary, and the others, each with None for the rest."""

    def split(*args: Any) -> tuple[Any, Any]:
        results = function(*args)
        varies = jax.tree.map(lambda _: False, results)
        # Only a batching rule is told which results vary. Those that do not must stay shared.
        observed = custom_vmap(lambda results: results)

        @observed.def_vmap
        def observe(size: int, flags: list, results: Any) -> tuple[Any, Any]:
            nonlocal varies
            varies = flags[0]
            return results, varies

        results = observed(results)
        return (
            jax.tree.map(lambda x, flag: x if flag else None, results, varies),
            jax.tree.map(lambda x, flag: None if flag else x, results, varies),
        )

    return split


def _joined(varying: Any, shared: Any) -> tuple[Any, Any]:
    """The results that `_split_by_batch` parted, and flags that mark those which vary."""
    results = jax.tree.map(
        lambda a, b: b if a is None else a, varying, shared, is_leaf=lambda x: x is None
    )
    return results, jax.tree.map(lambda _, part: part is not None, results, varying)
