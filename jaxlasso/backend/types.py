"""Array types that carry their shapes, and the frozen dataclasses that hold them."""

import builtins
import dataclasses
import functools
import typing
from collections.abc import Callable
from typing import Annotated, Any, dataclass_transform

import chex
import jax
import numpy as np

type Array = jax.Array | np.ndarray

abs: Callable[[Any], Array] = builtins.abs
"""The built-in, whose result a type checker cannot work out for that union."""

# Each string names the axes. `assert_shapes` holds equal names to equal lengths.
type Scalar = Annotated[Array, ""]
type PerRow = Annotated[Array, "rows"]
type PerFeature = Annotated[Array, "features"]
type PerSlot = Annotated[Array, "slots"]
"""One entry for each place in a working set."""
type PerAlpha = Annotated[Array, "alphas"]
type PerAlphaAndSlot = Annotated[Array, "alphas slots"]
type PerAlphaAndFeature = Annotated[Array, "alphas features"]


def static(**options: Any) -> Any:
    """Declare a field of a `pytree` whose value is part of the compiled program."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree[T](cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass that JAX can see into."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


def replace[T](instance: T, **changes: Any) -> T:
    """`dataclasses.replace`, whose checks would be a tenth of a small fit."""
    fields, copy = vars(instance), object.__new__(type(instance))
    vars(copy).update(fields, **changes)
    assert len(vars(copy)) == len(fields), f"no such field among {list(changes)}"
    return copy


def row_of[T](tree: T, index: Any) -> T:
    """The same row of every array in `tree`."""
    return jax.tree_util.tree_map(lambda field: field[index], tree)


@functools.cache
def _axes_by_field(cls: Any) -> dict[str, list[str]]:
    hints = typing.get_type_hints(cls, include_extras=True).items()
    meant = ((name, getattr(hint, "__value__", hint)) for name, hint in hints)
    return {name: h.__metadata__[0].split() for name, h in meant if hasattr(h, "__metadata__")}


def axes_by_field(state: Any) -> dict[str, list[str]]:
    """The names of the axes of each array in a dataclass."""
    return _axes_by_field(state.__class__)


def assert_shapes(*states: Any) -> None:
    """Check dataclasses against the axes in their annotations, and against each other.

    Only JAX arrays are checked. That happens while tracing, so a solve pays nothing for it.
    """
    lengths: dict[str, int] = {}
    for state in states:
        for name, axes in axes_by_field(state).items():
            array = getattr(state, name)
            if isinstance(array, np.ndarray):
                return
            if isinstance(array, jax.Array):
                chex.assert_rank(array, len(axes))
                expected = tuple(map(lengths.setdefault, axes, array.shape))
                chex.assert_shape(array, expected, custom_message=f"{type(state).__name__}.{name}")
