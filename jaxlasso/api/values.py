"""Checks of single arguments: choices, flags, counts and arrays of numbers."""

import numbers
from typing import Any, get_args

import jax
import numpy as np

from jaxlasso.backend.arrays import is_traced
from jaxlasso.backend.types import Array
from jaxlasso.designs.entries import require_numbers


def require_one_of(name: str, value: Any, choices: Any) -> None:
    if not (isinstance(value, str) and value in get_args(choices)):
        raise ValueError(f"{name} must be one of {get_args(choices)}, not {value!r}.")


def as_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def as_count(name: str, value: Any, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < least:
        raise ValueError(
            f"{name} must be a Python integer (it cannot be traced) of at least {least}, "
            f"not {value!r}."
        )
    return int(value)


def as_real(name: str, value: Any, shape: tuple[int, ...] | None) -> Array:
    """`value` as an array of real numbers, in its own type."""
    array = value
    if not isinstance(value, jax.Array):
        traced = isinstance(value, list | tuple) and any(map(is_traced, value))
        if not (traced or isinstance(value, float | int)):
            require_numbers(name, value)
        array = (jax.numpy if traced else np).asarray(value)
    if array.dtype.kind in "OUScMm":
        raise ValueError(f"{name} must hold real numbers, but has type {array.dtype}.")
    if shape is not None and array.shape != shape:
        wanted = f"have shape {shape}" if shape else "be one number (use vmap for several)"
        raise ValueError(f"{name} must {wanted}, but has shape {array.shape}.")
    if array.dtype.kind in "fV" and array.dtype not in (np.float32, np.float64):
        return array.astype(np.float32 if array.dtype.itemsize <= 4 else np.float64)
    return array if array.dtype.isnative else array.astype(float)


def as_numbers(name: str, value: Any, shape: tuple[int, ...] | None = ()) -> Array:
    """An option in floating point: float64 if it is known, so that its type never recompiles."""
    array = as_real(name, value, shape)
    if not is_traced(array):
        return np.asarray(array, np.float64)
    return array.astype(array.dtype if array.dtype.kind == "f" else float)


def as_optional(name: str, value: Any, shape: tuple[int, ...] = ()) -> Array | None:
    return None if value is None else as_numbers(name, value, shape)
