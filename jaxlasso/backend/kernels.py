"""Running one compiled function on NumPy arrays of many shapes."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxlasso.backend.arrays import exact_numerics, shareable
from jaxlasso.backend.indexing import padded
from jaxlasso.backend.types import axes_by_field, replace


def compiled_for_numpy[T](function: Callable[[Any], T]) -> Callable[[Any, dict[str, int]], T]:
    """`function` of one dataclass, run by XLA on NumPy arrays.

    Those are first padded with zeros, along the named axes, to the lengths that the caller gives.
    One program then serves many shapes.
    """
    compiled = jax.jit(exact_numerics(function, cpu_only=True))

    def call(argument: Any, lengths: dict[str, int]) -> T:
        fields: dict[str, Any] = {}
        actual: dict[str, int] = {}
        for name, axes in axes_by_field(argument).items():
            if axes and (array := getattr(argument, name)) is not None:
                actual.update(zip(axes, array.shape, strict=True))
                pad: Any = shareable if axes[0] == axes[-1] and len(axes) > 1 else padded
                fields[name] = pad(array, tuple(lengths[axis] for axis in axes))
        result: Any = compiled(replace(argument, **fields))
        trimmed = {
            name: np.asarray(getattr(result, name))[tuple(slice(actual[axis]) for axis in axes)]
            for name, axes in axes_by_field(result).items()
            if getattr(result, name) is not None
        }
        return replace(result, **trimmed)

    return call
