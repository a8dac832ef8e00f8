"""Implicit derivatives of a solve.

With its support and signs held fixed, a solution `w` is a root of the imbalance

    F(w, problem) = correlation(w)[S] - penalty.gradient(w)[S]

`S` is the support, less any coefficients on a bound, which follow that bound. The derivative of
`F` in `w` is `-H[S, S]`, where `H` is the Hessian of the loss (`Z'Z` for squared error) plus that
of the penalty. So a tangent of the problem moves `w` by that matrix's inverse times the tangent of
`F`. No solver iteration is differentiated, and since the rule is itself made of differentiable
parts, it applies to any order.

JAX cannot differentiate float64 inside a float32 program. So a computation runs once in float64,
for its values. For its tangents it is replayed in the program's own type, with each solve replaced
by its recorded answer and this rule. Only the rule's linear solve goes back to float64.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlasso.api import tape
from jaxlasso.api.inputs import Inputs
from jaxlasso.api.newton_systems import solve_newton_systems
from jaxlasso.backend.arrays import as_type, exact_numerics, huge
from jaxlasso.backend.transforms import in_float64, is_perturbed, jvp_of_perturbed
from jaxlasso.backend.types import Array, Scalar, abs, pytree, replace
from jaxlasso.objective.curved import Expansion
from jaxlasso.objective.problem import Problem
from jaxlasso.solvers.control import Control, Fit, Status


@pytree
class Answer:
    """What the tape holds of a solve."""

    fit: Fit
    """With coefficients in the user's units, since a replay scales the columns for itself."""
    valid: Scalar
    cap_sides: Array | None
    """The side of the cap that each coefficient is on, which rounding would hide from a replay."""

    @classmethod
    def of(cls, problem: Problem, fit: Fit) -> "Answer":
        coef = fit.coef * problem.design.scaling.inverse_norm
        return cls(replace(fit, coef=coef), problem.valid, problem.penalty.cap_sides(fit.coef))

    def replayed(self, problem: Problem, control: Control) -> Fit:
        """The same fit, as a differentiable function of `problem`."""
        solved = self.fit.status != Status.INVALID.value
        coef = self.fit.coef * problem.design.scaling.norm
        coef = lax.stop_gradient(problem.penalty.pinned(coef, self.cap_sides))
        problem = replace(problem, alpha=jnp.where(solved, problem.alpha, 0))
        intercept = lax.stop_gradient(self.fit.intercept)
        coef = _optimum(control.max_support, problem, coef, intercept, solved)
        if intercept is not None:
            intercept = _expansions(problem, coef, intercept).intercept
        return replace(self.fit, coef=coef, intercept=intercept)


def _expansions(problem: Problem, coef: Array, intercept: Array) -> Expansion:
    """A loss that is not quadratic, at each alpha's answer."""
    fitted = problem.design.differentiable().apply(coef)
    return jax.vmap(problem.loss.expanded)(fitted, intercept)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _optimum(
    max_support: int | None, problem: Problem, coef: Array, intercept: Array | None, solved: Array
) -> Array:
    return coef


@functools.partial(_optimum.defjvp, symbolic_zeros=True)
@exact_numerics
def _implicit_rule(max_support: int | None, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (problem, _, intercept, solved), coef = primals, _optimum(max_support, *primals)
    penalty = problem.penalty.times(problem.alpha)
    support = problem.design.identifiable(penalty.movable(coef), penalty) & solved[:, None]

    def imbalance(problem: Problem) -> tuple[Array, Array | None, Array]:
        """`F`, each row's curvature unless that is 1, and `coef` as it follows its caps."""
        columns, own = problem.design.differentiable(), problem.penalty.times(problem.alpha)
        point = own.pinned(coef, penalty.cap_sides(coef * solved[:, None]))
        if intercept is None:
            residual, curvature = problem.loss.residual(columns.apply(point)), None
        else:
            expansion = _expansions(problem, point, intercept)
            residual, curvature = expansion.residual, expansion.curvature
        balance = columns.correlate(residual) - own.gradient(point)
        return jnp.where(support, balance, 0), curvature, point

    (_, curvature, _), (rhs, _, cap_move) = jvp_of_perturbed(imbalance, (problem,), tangents[:1])
    columns, loss = problem.design.differentiable(), problem.loss

    def hessian_times(vector: Array) -> Array:
        def of_alpha(rows: Array, vector: Array) -> Array:
            return loss.hessian(columns, loss.curvature_from(rows)).gram_product(vector)

        if curvature is None:
            return columns.correlate(columns.apply(vector))
        return jax.vmap(of_alpha)(curvature, vector)

    def times(vector: Array) -> Array:
        return support * (hessian_times(support * vector) + penalty.hessian_times(coef, vector))

    solve = in_float64(functools.partial(solve_newton_systems, max_support))
    move = lax.custom_linear_solve(
        times,
        rhs,
        lambda _, rhs: solve(support * rhs, problem, coef, support, curvature),
        symmetric=True,
    )
    return coef, move + cap_move if penalty.has_caps else move


def differentiable(computation: Callable[..., Any], x64: bool) -> Callable[..., Any]:
    """`computation(float64, inputs, *args)` with derivatives, whether x64 is on or off."""
    own_type = np.float64 if x64 else np.float32

    @jax.custom_jvp
    @in_float64
    @exact_numerics
    def recorded(*args: Any) -> tuple[Any, list]:
        result, answers = tape.record(lambda: computation(np.float64, *args))
        return result, as_type(answers, own_type)

    @functools.partial(recorded.defjvp, symbolic_zeros=True)
    @exact_numerics
    def rule(primals: tuple, tangents: tuple) -> tuple[Any, Any]:
        result, answers = recorded(*primals)

        def replayed(*args: Any) -> Any:
            args = _harmless(as_type(args, own_type), answers, is_perturbed(tangents[0].X))
            return tape.replay(lambda: computation(own_type, *args), answers)

        with jax.enable_x64(x64):
            tangent = jvp_of_perturbed(replayed, primals, tangents)[1]
        return (result, answers), (tangent, jax.custom_derivatives.zero_from_primal(answers, True))

    return lambda *args: recorded(*args)[0]


def _harmless(args: tuple, answers: list, with_X: bool) -> tuple:
    """Arguments from which no NaN reaches a derivative, even if the problem was invalid.

    In a batch, one such NaN would spread to the gradient of every argument that is shared.
    """
    solves = jax.tree.leaves(answers, is_leaf=lambda node: isinstance(node, Answer))
    if not solves:
        return args
    inputs: Inputs = args[0]
    valid = solves[-1].valid.any()

    def if_valid(x: Array) -> Array:
        return jnp.where(valid, x, 1) if x.dtype.kind == "f" else x

    def if_finite(x: Array) -> Array:
        return jnp.where(abs(x) < huge(x.dtype), x, 0) if x.dtype.kind == "f" else x

    # X is treated apart: as a function of `valid`, a batch would copy it for every element.
    others = jax.tree.map(if_valid, (replace(inputs, X=None), *args[1:]))
    X = jax.tree.map(if_finite, inputs.X) if with_X else inputs.X
    return replace(others[0], X=X), *others[1:]
