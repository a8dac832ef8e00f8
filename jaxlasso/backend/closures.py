"""A function that the user wrote, as a pytree of the arrays that it closes over.

The function is traced when it is given. Those arrays then pass through `jit`, `vmap` and the
derivative rules as the data does.
"""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from jaxlasso.backend.arrays import exact_numerics, on_host
from jaxlasso.backend.sharding import on_no_mesh, varying_with
from jaxlasso.backend.types import Array, pytree, static


def nested_jaxprs(jaxpr: Any) -> Iterator[Any]:
    """`jaxpr`, and those of its loops, branches and calls, at any depth."""
    yield jaxpr
    for inner in jax.extend.core.subjaxprs(jaxpr):
        yield from nested_jaxprs(inner)


def _digest(jaxpr: Any) -> bytes:
    """A hash of its text, and of the arrays inside it, which the text leaves out."""
    digest = hashlib.sha256(str(jaxpr).encode())
    for part in nested_jaxprs(jaxpr):
        operands = (operand for equation in part.eqns for operand in equation.invars)
        literals = (operand.val for operand in operands if isinstance(operand, Literal))
        for array in (*part.consts, *literals):
            digest.update(np.asarray(_stored(array)).tobytes())
    return digest.digest()


def _calls_python(jaxpr: Any) -> bool:
    """Whether it holds a derivative rule or a callback, which no digest can tell from another."""
    names = (equation.primitive.name for part in nested_jaxprs(jaxpr) for equation in part.eqns)
    return any("custom" in name or "callback" in name for name in names)


def _evaluated(jaxpr: Any, arguments: Iterable[Array]) -> list[Array]:
    """`eval_jaxpr`, on the mesh that is in force now, and for arguments that may vary over it."""
    variables = *jaxpr.constvars, *jaxpr.invars
    values = dict(zip(variables, (*jaxpr.consts, *arguments), strict=True))

    def read(atom: Any) -> Array:
        return atom.val if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        primitive, results = equation.primitive, varying_with([*map(read, equation.invars)])
        if primitive.name == "jit":
            results = _evaluated(equation.params["jaxpr"], results)
        elif primitive.name != "pvary":
            result = primitive.bind(*results, **primitive.get_bind_params(equation.params))
            results = result if primitive.multiple_results else [result]
        values.update(zip(equation.outvars, results, strict=True))
    return [*map(read, jaxpr.outvars)]


@dataclasses.dataclass(frozen=True)
class _Program:
    """The function for one type. Equal to another if one compilation serves both."""

    digest: bytes
    positions: tuple[int, ...]
    """Where each of its constants is among the closure's."""
    function_id: int | None
    """None where the digest tells all, so that a new lambda for each call compiles nothing."""
    function: Any = dataclasses.field(compare=False)
    """Held so that no other function gets its id."""
    jaxpr: Any = dataclasses.field(compare=False)


@pytree
class Closure:
    """A function of arrays of one shape and type, with one result."""

    constants: list
    """Each is here once, whichever programs use it, so that it has one derivative."""
    programs: tuple[_Program, ...] = static()
    """For float64, and then perhaps for float32."""
    result: Any = static()
    """The shape and type of what it returns for float64."""

    @classmethod
    def of(
        cls, function: Callable[..., Any], shapes: Sequence[tuple[int, ...]], in_float32: bool
    ) -> Self:
        """Solves use float64. With x64 off, or if `in_float32`, it is traced for float32 too."""
        constants: list = []
        with jax.enable_x64(True):
            wide, result = _traced(function, shapes, np.float64, constants)
        if not (in_float32 or jax.dtypes.canonicalize_dtype(float) == np.float32):
            return cls(constants, (wide,), result)
        return cls(constants, (wide, _traced(function, shapes, np.float32, constants)[0]), result)

    @property
    def has_float32(self) -> bool:
        return len(self.programs) > 1

    def __call__(self, *arguments: Array) -> Array:
        """The result, in the type of the arguments."""
        dtype = arguments[0].dtype
        program = self.programs[-1 if dtype == np.float32 else 0]
        operands = *(self.constants[position] for position in program.positions), *arguments
        jaxpr = program.jaxpr
        typed = map(_restored, operands, (aval.dtype for aval in jaxpr.in_avals))
        return jnp.asarray(_evaluated(jaxpr, typed)[0], dtype)


def _traced(
    function: Callable[..., Any], shapes: Sequence[tuple[int, ...]], dtype: Any, constants: list
) -> tuple[_Program, Any]:
    """The program and its result's shape. What `constants` lacks is appended to it."""
    arguments = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    # A new lambda, since JAX would not trace a function that it has seen before.
    with on_no_mesh():
        closed, result = jax.make_jaxpr(lambda *a: function(*a), return_shape=True)(*arguments)
        jaxpr = _with_constants_as_arguments(closed, arguments)
    earlier, positions = list(constants), []
    for constant in map(_stored, closed.consts):
        found = (i for i, other in enumerate(earlier) if _is_same(other, constant))
        positions.append(next(found, len(constants)))
        if positions[-1] == len(constants):
            constants.append(constant)
    identity = (id(function), function) if _calls_python(jaxpr) else (None, None)
    return _Program(_digest(jaxpr), tuple(positions), *identity, jaxpr), result


def _with_constants_as_arguments(closed: Any, arguments: list) -> Any:
    """While any jaxpr holds a NumPy array, JAX gives it that one's type, with x64 on or off."""
    try:
        jax.extend.core.check_jaxpr(closed)
    except TypeError as error:
        raise ValueError(
            "The function closes over a 64-bit NumPy array that a jitted function also holds, so "
            "JAX cannot trace it for both float32 and float64. Convert the array with jnp.asarray."
        ) from error
    return jax.make_jaxpr(lambda held, *a: jax.core.eval_jaxpr(closed, held, *a))(
        [variable.aval for variable in closed.constvars], *arguments
    )


def _is_same(wide: Array, narrow: Array) -> bool:
    """With x64 off, JAX has rounded a NumPy array by the time that it is a constant."""
    if on_host(wide) and on_host(narrow) and wide.dtype.kind == narrow.dtype.kind:
        return np.array_equal(wide.astype(narrow.dtype), narrow, equal_nan=True)
    return wide is narrow


def _is_key(dtype: Any) -> bool:
    return jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def _stored(constant: Any) -> Array:
    """An array of numbers, which is what the leaves of the data are taken to be."""
    if not isinstance(constant, jax.Array):
        return np.array(constant)
    return jax.random.key_data(constant) if _is_key(constant.dtype) else constant


def _restored(constant: Array, dtype: Any) -> Array:
    if _is_key(dtype):
        return jax.random.wrap_key_data(jnp.asarray(constant), dtype=dtype)
    return jnp.asarray(constant, dtype)


def on_either_backend(method: Callable[..., Any]) -> Callable[..., Any]:
    """A method written in JAX, compiled. It returns NumPy arrays if its first argument is one."""
    compiled = jax.jit(exact_numerics(method))

    @functools.wraps(method)
    def call(self: Any, array: Array, *others: Any) -> Any:
        result = compiled(self, array, *others)
        return jax.tree.map(np.asarray, result) if on_host(array) else result

    return call
