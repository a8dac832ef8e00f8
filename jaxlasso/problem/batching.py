"""Rules for `vmap`.

Plain `vmap` runs both sides of every branch, and every loop for as long as its slowest element
needs. These rules take the elements one at a time instead, except where a batch can share work.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.custom_batching import custom_vmap

from jaxlasso.problem.arrays import Array, exact_numerics, with_leaves


def any_batched(flags: Any) -> bool:
    return any(jax.tree.leaves(flags))


def _one_at_a_time(function: Callable[..., Any], in_batched: list, args: tuple) -> Any:
    flags = jax.tree.leaves(in_batched)
    varying = {i: leaf for i, leaf in enumerate(jax.tree.leaves(args)) if flags[i]}
    return lax.map(lambda element: function(*with_leaves(args, element)), varying)


def _all_batched(outputs: Any) -> tuple[Any, Any]:
    return outputs, jax.tree.map(lambda _: True, outputs)


@custom_vmap
def anywhere_in_batch(flag: Array) -> Array:
    """`flag`, or under `vmap` whether any element's is, so that a `cond` on it stays a branch."""
    return flag


@anywhere_in_batch.def_vmap
def _anywhere_rule(size: int, in_batched: list, flags: Array) -> tuple[Array, bool]:
    return anywhere_in_batch(flags.any()), False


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
    share: Callable[[int, list, tuple], tuple[list, tuple]] = lambda size, *batch: batch,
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
