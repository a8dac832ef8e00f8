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


def batched_together(function: Callable[..., Any], when: Callable[..., bool]) -> Callable[..., Any]:
    """`function`, under plain `vmap` if `when` holds of the flags that mark batched arguments."""
    batchable = custom_vmap(exact_numerics(function))

    @batchable.def_vmap
    @exact_numerics
    def rule(size: int, in_batched: list, *args: Any) -> tuple[Any, Any]:
        if not when(*in_batched):
            return _all_batched(_one_at_a_time(batchable, in_batched, args))
        axes = jax.tree.map(lambda batched: 0 if batched else None, tuple(in_batched))
        return _all_batched(jax.vmap(function, axes)(*args))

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
        if any_batched(in_batched[1:]):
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
    """

    def widened(*args: Any) -> T:
        with jax.enable_x64(True):
            return function(*args)

    sealed = custom_vmap(widened)

    @sealed.def_vmap
    def rule(size: int, in_batched: list, *args: Any) -> tuple[Any, Any]:
        varies: list[Any] = []
        # Only a batching rule is told which results vary. Those that do not must stay shared.
        observed = custom_vmap(lambda results: results)

        @observed.def_vmap
        def observe(size: int, flags: list, results: Any) -> tuple[Any, Any]:
            varies.append(flags[0])
            return results, flags[0]

        def batched(*args: Any) -> Any:
            axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(in_batched))
            results = jax.vmap(lambda *row: observed(function(*row)), axes)(*args)
            varies.append(varies[0] if varies else jax.tree.map(lambda _: False, results))
            return jax.tree.map(lambda x, flag: x if flag else x[0], results, varies[0])

        return in_float64(batched)(*args), varies[0]

    return sealed
