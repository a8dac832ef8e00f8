"""Linear systems in the Hessian on a solution's support, which its derivatives need."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlasso.backend.arrays import as_type, divide, epsilon
from jaxlasso.backend.indexing import spread_out, take
from jaxlasso.backend.linalg import cholesky, cholesky_solve
from jaxlasso.backend.reductions import count, peak, positions
from jaxlasso.backend.transforms import batched_as_rows
from jaxlasso.backend.types import Array, replace
from jaxlasso.designs.linear import conjugate_gradients, curvature_on, residual_above
from jaxlasso.objective.penalties import Penalty
from jaxlasso.objective.problem import Problem
from jaxlasso.solvers.plan import Stage, plan_for

# The residual, relative to the right-hand side, at which conjugate gradients stop.
_RESIDUAL = 2e-15
# A coefficient repeats others if they leave it less than this share of its curvature.
_REPEATED = 1e-11


def solve_newton_systems(
    max_support: int | None,
    rhs: Array,
    problem: Problem,
    coef: Array,
    supports: Array,
    curvatures: Array | None,
) -> Array:
    """For each of `problem.alpha`, solve for that row of `rhs` on that row of `supports`.

    `curvatures` are the loss's at `coef` in each row of the data, or None for squared error.
    """

    # A batch of right-hand sides, as in a Jacobian, shares each factor.
    @batched_as_rows
    def each_alpha(rhs: Array, problem: Problem, *per_alpha: Any) -> Array:
        plan = plan_for(problem, max_support)
        # Any support fits the last stage's products, without a subset of the columns.
        stages = [stage for stage in plan[:-1] if stage.method != "products"] + [plan[-1]]
        routes = [(stage, size) for stage in stages for size in stage.capacities]
        branches = [functools.partial(_solve_on_stage, *route) for route in routes]
        capacities = np.array([size for _, size in routes[:-1]], "int32")

        def one_alpha(row: tuple) -> Array:
            rhs, alpha, coef, support, curvature = row
            own = replace(problem, alpha=alpha)
            if curvature is not None:
                curvature, unit = problem.loss.model_curvature(curvature, 0)
                own, rhs = own.with_hessian(curvature, unit), rhs / unit
            return lax.switch(count(count(support) > capacities), branches, rhs, own, coef, support)

        # Conjugate gradients square their input, which a very large or small tangent cannot bear.
        size = peak(rhs)[..., None]
        rows = divide(rhs, size).swapaxes(0, 1), problem.alpha, *per_alpha
        return size * lax.map(one_alpha, rows).swapaxes(0, 1)

    wide_rhs, *per_alpha = as_type((rhs[None], coef, supports, curvatures), np.float64)
    return each_alpha(wide_rhs, problem.widened(), *per_alpha)[0].astype(rhs.dtype)


def _solve_on_stage(
    stage: Stage, capacity: int, rhs: Array, problem: Problem, coef: Array, support: Array
) -> Array:
    design = (problem.summarised() if stage.gram else problem).design
    penalty = problem.penalty.times(problem.alpha)
    if stage.method == "products":
        return _by_products(design, penalty, coef, support, rhs)
    features = positions(support, capacity)
    is_vacant, identity = features == len(support), jnp.eye(capacity)
    of_penalty = penalty.subset(features).hessian_times(take(coef, features), identity)
    matrix = design.gram(features)[1] + of_penalty + identity * is_vacant
    # Just enough to factorise a singular matrix. The second solve undoes it where it matters.
    jitter = 2 * epsilon(np.float64) * (count(support) + 4) * jnp.diag(matrix.diagonal())
    lower, rhs = cholesky(matrix + jitter), take(rhs, features).T
    if penalty.groups:
        # Copies of a group may all be in the model. Holding one coefficient of each later copy
        # still keeps a float32 tangent's rounding error from moving them far apart.
        matrix += identity * (lower.diagonal() ** 2 < _REPEATED * matrix.diagonal())
        lower = cholesky(matrix + jitter)
    solution = cholesky_solve(lower, rhs)
    solution += cholesky_solve(lower, rhs - matrix @ solution)
    return spread_out(solution.T, features, len(support))


def _by_products(design: Any, penalty: Penalty, coef: Array, support: Array, rhs: Array) -> Array:
    inverse = design.preconditioner(penalty.hessian_diagonal(coef), support)
    operator = curvature_on(design, support, functools.partial(penalty.hessian_times, coef))

    def solve(rhs: Array) -> Array:
        unfinished = residual_above(_RESIDUAL * peak(rhs))
        return conjugate_gradients(
            operator, rhs, unfinished, lambda r: support * inverse.apply(design, r)
        ).solution

    return lax.map(solve, rhs)
