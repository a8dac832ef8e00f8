"""Linear systems in the Gram matrix of a design, by conjugate gradients."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxlasso.backend.arrays import divide, namespace
from jaxlasso.backend.flow import while_loop
from jaxlasso.backend.reductions import peak
from jaxlasso.backend.types import Array, PerFeature, Scalar, pytree
from jaxlasso.designs.base import Columns

LinearMap = Callable[[Array], Array]

# Rounding makes conjugate gradients take several times the steps that exact arithmetic needs.
_STEPS_PER_UNKNOWN = 10
_MAX_STEPS = 10_000


def curvature_on(columns: Columns, support: Array, extra: LinearMap | None = None) -> LinearMap:
    """The product with `Z'Z`, and any `extra` matrix, for vectors that are 0 off `support`."""

    def times(vector: Array) -> Array:
        product = columns.correlate(columns.apply(vector))
        return support * (product if extra is None else product + extra(vector))

    return times


@pytree
class Krylov:
    """The state of conjugate gradients."""

    solution: PerFeature
    residual: PerFeature
    direction: PerFeature
    energy: Scalar
    flattest: Scalar
    """The least curvature met: an estimate, from above, of the matrix's least eigenvalue."""
    steps: Scalar


def conjugate_gradients(
    operator: LinearMap,
    rhs: Array,
    unfinished: Callable[[Krylov], Any],
    precondition: LinearMap = lambda residual: residual,
) -> Krylov:
    """Solve `operator(x) = rhs` for as long as `unfinished` says, within a bounded run."""
    xp = namespace(rhs)
    max_steps = min(_MAX_STEPS, _STEPS_PER_UNKNOWN * len(rhs))

    def step(state: Krylov) -> Krylov:
        smoothed = precondition(state.residual)
        energy = state.residual @ smoothed
        direction = smoothed + divide(energy, state.energy) * state.direction
        image = operator(direction)
        length = divide(energy, direction @ image)
        met = divide(state.residual @ state.residual, length * energy)
        return Krylov(
            solution=state.solution + length * direction,
            residual=state.residual - length * image,
            direction=direction,
            energy=energy,
            flattest=xp.minimum(state.flattest, met),
            steps=state.steps + 1,
        )

    zeros, one = xp.zeros_like(rhs), xp.ones((), rhs.dtype)
    return while_loop(
        lambda state: (state.steps < max_steps) & (state.flattest > 0) & unfinished(state),
        step,
        Krylov(zeros, rhs, zeros, one, one, np.int32(0)),  # type: ignore
    )


def residual_above(threshold: Any) -> Callable[[Krylov], Any]:
    return lambda state: peak(state.residual) > threshold
