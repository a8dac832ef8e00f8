"""Linear systems in the Gram matrix of a design."""

from collections.abc import Callable

import jax.scipy.linalg
import scipy.linalg

from jaxlasso.problem.arrays import Array, divide, namespace, on_host, pytree, while_loop
from jaxlasso.problem.design import Design

Operator = Callable[[Array], Array]

# Rounding makes conjugate gradients take several times the steps that exact arithmetic needs.
_STEPS_PER_UNKNOWN = 10
_MAX_STEPS = 10_000


def curvature_on(design: Design, support: Array, ridges: Array) -> Operator:
    """The product with `Z'Z + diag(ridges)` on `support`, for vectors that are 0 elsewhere."""
    return lambda vector: support * (design.gram_product(vector) + ridges * vector)


def cholesky_solve(lower: Array, rhs: Array) -> Array:
    if not on_host(rhs):
        return jax.scipy.linalg.cho_solve((lower.T, False), rhs)
    # `cho_solve` is slower, and wakes SciPy's BLAS threads, which then compete with NumPy's.
    solve = scipy.linalg.get_blas_funcs("trsv", [lower])
    return solve(lower.T, solve(lower.T, rhs, trans=1))


@pytree
class Krylov:
    """The state of conjugate gradients."""

    solution: Array
    residual: Array
    direction: Array
    energy: Array
    flattest: Array
    """The least curvature met along any direction: an estimate of the smallest eigenvalue."""
    steps: Array


def conjugate_gradients(
    operator: Operator,
    rhs: Array,
    unfinished: Callable[[Krylov], Array],
    precondition: Operator = lambda residual: residual,
) -> Krylov:
    """Solve `operator(x) = rhs` for as long as `unfinished` says, within a bounded run."""
    xp = namespace(rhs)
    max_steps = min(_MAX_STEPS, _STEPS_PER_UNKNOWN * len(rhs))

    def step(state: Krylov) -> Krylov:
        smoothed = precondition(state.residual)
        energy = state.residual @ smoothed
        direction = smoothed + divide(energy, state.energy) * state.direction
        image = operator(direction)
        curvature = direction @ image
        length = divide(energy, curvature)
        return Krylov(
            solution=state.solution + length * direction,
            residual=state.residual - length * image,
            direction=direction,
            energy=energy,
            flattest=xp.minimum(state.flattest, divide(curvature, direction @ direction)),
            steps=state.steps + 1,
        )

    zeros, one = xp.zeros_like(rhs), xp.ones((), rhs.dtype)
    return while_loop(
        lambda state: (state.steps < max_steps) & (state.flattest > 0) & unfinished(state),
        step,
        Krylov(zeros, rhs, zeros, one, one, xp.zeros((), "int32")),
    )


def residual_above(threshold: Array) -> Callable[[Krylov], Array]:
    return lambda state: abs(state.residual).max() > threshold
