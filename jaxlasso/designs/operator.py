"""An `X` that is a function: its two products, and the checks that it stands for a matrix."""

import numbers
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxlasso.backend.arrays import is_under_trace, on_host
from jaxlasso.backend.closures import Closure, nested_jaxprs
from jaxlasso.backend.flow import program
from jaxlasso.backend.sharding import varying_with
from jaxlasso.backend.types import Array

# The shares of a product's size by which it may differ from what its transpose says of it, and from
# its float32 form. Both are far above rounding error, and far below what a wrong function gives.
_TRANSPOSE_ERROR = 1e-9
_FLOAT32_ERROR = 1e-2
# A function is also tried at this size, in case it is linear only up to some limit.
_FAR = 2.0**100

_NOT_LINEAR = (
    "An Operator's function must be linear in coef, but {}. Pass a constant term as `offset`, and "
    "apply anything else to the arrays that the function closes over, or put it in the `loss`."
)
_NOT_FLOAT64 = (
    "An Operator's function must compute in float64 when it is given float64, but {}. Cast the "
    "arrays that it meets with `.astype(coef.dtype)`, and never `coef` itself."
)
_FAULTS = (
    _NOT_LINEAR.format("it is not 0 at 0"),
    _NOT_LINEAR.format("its values disagree with its derivative"),
    "An Operator's function must be the same in float32 and in float64, but this one is not. If it "
    "draws random numbers, give them a dtype.",
)


@jax.tree_util.register_pytree_node_class
class Operator:
    """An `X` that is known only as a linear JAX function of `coef`, and is never formed.

    Pass it as `X` to the solves, `cross_validate`, `make_problem` or `Solution.predict`. JAX gives
    its transpose. It is a pytree of the arrays that the function closes over, and solves
    differentiate in those.

    Args:
        function: Takes a vector of `n_features` coefficients to a vector with an entry for each
            row. It is traced here. Solves give it float64, even with x64 off.
        n_features: The number of columns.

    Attributes:
        shape: That of the matrix which it stands for.

    Raises:
        ValueError: If the function is not linear, or does not compute in float64. Under a trace,
            one that is not linear gives `Status.INVALID` instead.

    Examples:
        >>> from jaxlasso import solve_lasso
        >>> steps = Operator(jnp.cumsum, 4)
        >>> solve_lasso(steps, [1, 1, 5, 5], 0.25).coef.tolist()
        [0.0, 0.0, 3.0, 0.0]
    """

    shape: tuple[int, int]
    _function: Closure

    def __init__(self, function: Callable[[jax.Array], jax.Array], n_features: int) -> None:
        if not callable(function):
            raise ValueError(f"Operator needs a function of coef, not {type(function).__name__}.")
        if not isinstance(n_features, numbers.Integral) or n_features < 1:
            raise ValueError(f"n_features must be a positive Python integer, not {n_features!r}.")
        self._function = _closure_of(function, int(n_features))
        self.shape = self._function.result.shape[0], int(n_features)
        with jax.enable_x64(True):
            _require_float64.eval_shape(self)  # type: ignore
            if not is_under_trace(self):
                for message in np.compress(self.faults(), _FAULTS):
                    raise ValueError(str(message))

    def tree_flatten(self) -> tuple[tuple[Closure], tuple[int, int]]:
        return (self._function,), self.shape

    @classmethod
    def tree_unflatten(cls, shape: tuple[int, int], children: Any) -> Self:
        operator = object.__new__(cls)
        (operator._function,), operator.shape = children, shape
        return operator

    def __repr__(self) -> str:
        return f"Operator(shape={self.shape})"

    @property
    def dtype(self) -> np.dtype:
        """The widest floating-point type that it closes over. With none, it leaves that to `y`."""
        types = (x.dtype for x in jax.tree.leaves(self) if x.dtype.kind in "fc")
        return np.result_type(bool, *(np.finfo(dtype).dtype for dtype in types))

    @property
    def needs_x64(self) -> bool:
        """Whether it was built with x64 on, and so has no form for a float32 program."""
        return not self._function.has_float32

    def times(self, coef: Array) -> Array:
        """`coef @ X.T`, in the type of `coef`, which may have leading axes."""
        return _for_each_vector(_times, self, coef, self.shape[0])

    def transposed_times(self, values: Array) -> Array:
        """`values @ X`, likewise."""
        return _for_each_vector(_transposed_times, self, values, self.shape[1])

    def faults(self) -> jax.Array:
        """Which of the things that only values can show are wrong with it. x64 must be on."""
        return _faults(jax.lax.stop_gradient(self))


def _closure_of(function: Callable[..., Any], n_features: int) -> Closure:
    try:
        closure = Closure.of(function, [(n_features,)], in_float32=False)
    except TypeError as error:
        # `lax` does not promote types. Any other error is raised again here, as it is.
        jax.eval_shape(lambda coef: function(coef), jax.ShapeDtypeStruct((n_features,), "float32"))
        raise ValueError(_NOT_FLOAT64.format("it fails on float64")) from error
    result = closure.result
    if getattr(result, "ndim", None) != 1 or result.dtype.kind == "c":
        raise ValueError(
            f"An Operator's function must return one real vector, not {result}. Use ravel for an "
            "image, and concatenate the real and imaginary parts of complex values."
        )
    if result.dtype != np.float64:
        raise ValueError(_NOT_FLOAT64.format(f"it returns {result.dtype}"))
    return closure


@program
def _times(operator: Operator, coef: Array) -> Array:
    return operator._function(coef)


@program
def _transposed_times(operator: Operator, values: Array) -> Array:
    # `linear_transpose` cannot pass a loop. XLA drops the product at 0, which nothing reads.
    zeros = varying_with(jnp.zeros(operator.shape[1], values.dtype), operator, values)
    return jax.vjp(operator._function, zeros)[1](varying_with(values, zeros))[0]


def _for_each_vector(
    product: Callable[..., Array], operator: Operator, vectors: Array, length: int
) -> Array:
    if not on_host(vectors):
        return jnp.vectorize(lambda x: product(operator, x), signature="(a)->(b)")(vectors)
    # One at a time, since each new shape of a batch would be compiled.
    results = np.empty((*vectors.shape[:-1], length), vectors.dtype)
    for index in np.ndindex(vectors.shape[:-1]):
        results[index] = product(operator, vectors[index])
    return results


@program
def _require_float64(operator: Operator) -> None:
    """Tracing this is the check, so JAX's cache makes it once for each program."""
    n_rows, n_features = operator.shape
    pullback = jax.vjp(operator._function, jnp.zeros(n_features))[1]
    # This has only the operations that the coefficients pass through.
    for jaxpr in nested_jaxprs(jax.make_jaxpr(pullback)(jnp.zeros(n_rows)).jaxpr):
        for dtype in (x.aval.dtype for equation in jaxpr.eqns for x in equation.outvars):
            if jnp.issubdtype(dtype, jnp.inexact) and jnp.finfo(dtype).bits < 64:
                raise ValueError(_NOT_FLOAT64.format(f"it passes through {dtype}"))


@program
def _faults(operator: Operator) -> jax.Array:
    """A flag for each of `_FAULTS`. A NaN sets none: that is bad data, not a bad function."""
    coef, values = (probe(seed, length) for seed, length in enumerate(operator.shape[::-1]))
    at_zero, fitted = operator.times(0 * coef), operator.times(coef)
    both = jnp.stack([fitted, operator.times(_FAR * coef) / _FAR])
    terms = both * values, coef * operator.transposed_times(values)
    mismatch = abs(terms[0].sum(-1) - terms[1].sum()).max()
    is_mistransposed = mismatch > _TRANSPOSE_ERROR * sum(abs(term).max() for term in terms)
    drift = 0 if operator.needs_x64 else operator.times(coef.astype("float32")) - fitted
    changes_with_type = jnp.abs(drift).max() > _FLOAT32_ERROR * abs(fitted).max()
    return jnp.stack([(abs(at_zero) > 0).any(), is_mistransposed, changes_with_type])


def probe(seed: Any, length: int) -> jax.Array:
    """Pseudo-random float64 numbers of mean 0 and variance 1, which are the same in every call."""
    # SplitMix64 (Steele, Lea and Flood 2014), which compiles far faster than `jax.random`.
    bits = jnp.arange(1, length + 1, dtype="uint64") + (jnp.asarray(seed, "uint64") << 32)
    bits *= np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits = (bits ^ (bits >> shift)) * np.uint64(factor)
    return (bits / 2.0**64 - 0.5) * 12**0.5
