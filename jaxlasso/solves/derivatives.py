"""Implicit derivatives of a solve.

With its support `S` and signs held fixed, a solution `w` is a root of the imbalance

    F(w, problem) = correlation(w)[S] - ridges[S] * w[S] - thresholds[S] * sign(w[S])

whose derivative in `w` is `-(Z'Z + diag(ridges))[S, S]`. So a tangent of the problem moves `w` by
that matrix's inverse times the tangent of `F`. No solver iteration is differentiated, and since
the rule is itself made of differentiable parts, it applies to any order.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxlasso.problem.arrays import (
    Array,
    divide,
    epsilon,
    exact_numerics,
    jvp_of_perturbed,
    largest,
    spread_out,
    take,
)
from jaxlasso.problem.batching import batched_as_rows
from jaxlasso.problem.design import Design
from jaxlasso.problem.linear import (
    Operator,
    cholesky_solve,
    conjugate_gradients,
    curvature_on,
    residual_above,
)
from jaxlasso.problem.objective import Problem
from jaxlasso.solvers.control import Fit
from jaxlasso.solvers.ladder import capacities
from jaxlasso.solvers.ridge import RidgeFactor, for_factoring

# Units in the last place, relative to the right-hand side, to which tangents are solved.
_RESIDUAL_ULPS = 8
# With a Cholesky factor, more steps than this mean a singular support, and would only grow.
_MAX_FACTORED_STEPS = 12

LinearSolve = Callable[[Array, Problem, Array], Array]
"""Solves for right-hand sides `(m, features)`, given a problem at one alpha and its support."""


def _threshold(rhs: Array) -> Array:
    return _RESIDUAL_ULPS * epsilon(rhs.dtype) * abs(rhs).max()


def _solve_by_factor(rhs: Array, problem: Problem, support: Array, capacity: int) -> Array:
    features = largest(support, capacity)
    features = jnp.where(support[features], features, len(support))
    diagonal = jnp.where(features < len(support), take(problem.ridges, features), 1)
    matrix = problem.design.gram(features) + jnp.diag(diagonal)
    jitter = 2 * epsilon(rhs.dtype) * (support.sum() + 4) * jnp.diag(matrix.diagonal())
    precondition: Operator = functools.partial(cholesky_solve, jnp.linalg.cholesky(matrix + jitter))

    def solve(rhs: Array) -> Array:
        inexact = residual_above(_threshold(rhs))
        return conjugate_gradients(
            lambda vector: matrix @ vector,
            rhs,
            lambda run: inexact(run) & (run.steps < _MAX_FACTORED_STEPS),
            precondition,
        ).solution

    return spread_out(jax.vmap(solve)(take(rhs, features)), features, len(support))


def _solve_by_products(rhs: Array, problem: Problem, support: Array) -> Array:
    operator = curvature_on(problem.design, support, problem.ridges)
    return lax.map(
        lambda rhs: conjugate_gradients(operator, rhs, residual_above(_threshold(rhs))).solution,
        rhs,
    )


def solve_on_support(rhs: Array, problem: Problem, support: Array) -> Array:
    """By the smallest Gram matrix that holds the support, or without one if none does."""
    rungs = capacities(problem.design, padded=False)
    branches: list[LinearSolve] = [functools.partial(_solve_by_factor, capacity=k) for k in rungs]
    if len(support) not in rungs:
        branches.append(_solve_by_products)
    rung = (support.sum() > jnp.array(rungs, int)).sum()
    return lax.switch(rung, branches, rhs, problem, support)


def solve_on_all(rhs: Array, problem: Problem, support: Array) -> Array:
    """For a ridge problem, whose support is every feature that is not excluded."""
    problem = for_factoring(problem)
    factor = RidgeFactor.of(problem.design, problem.ridges, problem.excluded)
    return lax.map(lambda rhs: factor.solve(problem, rhs, _threshold(rhs)), rhs)


def differentiable(solve: Callable[..., Fit], linear_solve: LinearSolve) -> Callable[..., Fit]:
    """`solve(problem, *settings)`, with derivatives in `problem` and none in the settings."""

    @batched_as_rows
    def solve_each_alpha(rhs: Array, problem: Problem, supports: Array) -> Array:
        # Conjugate gradients square their input, which a very large or small tangent cannot bear.
        size = abs(rhs).max(-1, keepdims=True)
        return size * lax.map(
            lambda row: linear_solve(row[0], problem.at(row[1]), row[2]),
            (divide(rhs, size).swapaxes(0, 1), problem.alpha, supports),
        ).swapaxes(0, 1)

    solve_implicitly = jax.custom_jvp(solve)

    @functools.partial(solve_implicitly.defjvp, symbolic_zeros=True)
    @exact_numerics
    def rule(primals: tuple, tangents: tuple) -> tuple[Fit, Any]:
        problem, fit = primals[0], solve_implicitly(*primals)
        smooth = (problem.thresholds == 0) & (not problem.positive)
        support = (fit.coef != 0) | smooth

        def imbalance(problem: Problem) -> Array:
            correlation, _ = Design.evaluate(problem.design, problem.response, fit.coef)
            penalty = problem.ridges * fit.coef + problem.thresholds * jnp.sign(fit.coef)
            return jnp.where(support, correlation - penalty, 0)

        curvature = curvature_on(problem.design, support, problem.ridges)
        tangent = lax.custom_linear_solve(
            lambda vector: curvature(support * vector),
            jvp_of_perturbed(imbalance, (problem,), tangents[:1])[1],
            lambda _, rhs: solve_each_alpha((support * rhs)[None], problem, support)[0],
            symmetric=True,
        )
        zeros = jax.custom_derivatives.zero_from_primal(fit)
        return fit, Fit(tangent, zeros.gap, zeros.n_iter, zeros.status)

    return solve_implicitly
