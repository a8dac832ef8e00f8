"""Ridge regression, by a Cholesky factor on the smaller side of `X`.

The factor preconditions conjugate gradients, which need one step when it is exact. The same loop
then covers free features, a singular `X`, float32's rounding, and sparse data with no factor.
"""

from typing import Self

from jaxlasso.problem.arrays import Array, epsilon, namespace, pytree, static, while_loop
from jaxlasso.problem.blocks import PRODUCT_ROWS, sum_over_rows
from jaxlasso.problem.certificate import scaled_gap
from jaxlasso.problem.dense import CentredDesign, RefinedDesign
from jaxlasso.problem.design import Design
from jaxlasso.problem.linear import (
    cholesky_solve,
    conjugate_gradients,
    curvature_on,
    residual_above,
)
from jaxlasso.problem.moments import GramDesign, require_room_for_gram, weighted_gram
from jaxlasso.problem.objective import Problem
from jaxlasso.solvers.control import Control, Fit, Schedule, status_of
from jaxlasso.solvers.progress import STALLED_ROUNDING
from jaxlasso.solvers.resolution import penalty_is_lost

# Corrections against the true residual. Each gains several digits, or there are none to gain.
_MAX_CORRECTIONS = 6
# Solves of the dual system, for 4- and 8-byte numbers. Each after the first refines it.
_DUAL_STEPS = {4: 3, 8: 2}


def for_factoring(problem: Problem) -> Problem:
    """The problem with its Gram matrix if it is tall, and with centred columns if it is wide."""
    problem = problem.summarised()
    return problem if isinstance(problem.design, RefinedDesign) else problem.for_products()


@pytree
class RidgeFactor:
    """An approximate inverse of `Z'Z + diag(ridges)` on the features that are not excluded."""

    lower: Array | None
    inverse_ridges: Array
    dual: bool = static(default=False)

    @classmethod
    def of(cls, design: Design, ridges: Array, excluded: Array) -> Self:
        xp, eps, kept = namespace(ridges), epsilon(ridges.dtype), ~excluded
        # The least ridge term that keeps a rounded Gram matrix positive definite.
        floor = max(eps**0.5, 4 * eps * len(ridges))
        exact, ridges = ridges, xp.maximum(ridges, floor)
        gram = design.summary if isinstance(design, RefinedDesign) else design
        if isinstance(gram, GramDesign):
            matrix = gram.matrix * (kept[:, None] & kept) + xp.diag(ridges)
            return cls(xp.linalg.cholesky(matrix), kept / ridges)
        if not isinstance(design, CentredDesign):
            return cls(None, kept / (1 + ridges))
        n_rows, root_weights = len(design.weights), design.weights**0.5
        require_room_for_gram(n_rows, ridges.dtype.itemsize)
        # Where more columns than rows have a smaller term, it alone decides between them.
        deciding = xp.sort(xp.where(kept, exact, 1))[min(n_rows, len(exact) - 1)]
        ridges = xp.maximum(exact, xp.where(deciding > 0, xp.minimum(floor, deciding / 64), floor))
        kernel = sum_over_rows(weighted_gram, (design.columns, kept / ridges), (), PRODUCT_ROWS)
        kernel = kernel * root_weights * root_weights[:, None]
        kernel += xp.maximum(1, 2 * eps * kernel.trace()) * xp.eye(n_rows, dtype=kernel.dtype)
        return cls(xp.linalg.cholesky(kernel), kept / ridges, dual=True)

    def first_guess(self, problem: Problem) -> Array:
        """On wide data, the dual solution: unlike a correction, it cannot leave the rows' span."""
        design, coef = problem.design, 0 * self.inverse_ridges
        if not self.dual:
            return coef
        assert isinstance(design, CentredDesign)
        root_weights, dual = design.weights**0.5, 0 * design.weights
        for _ in range(_DUAL_STEPS[coef.dtype.itemsize]):
            residual = root_weights * (problem.response.target - design.apply(coef))
            step = cholesky_solve(self.lower, residual - dual)
            dual = dual + step
            coef = coef + self.inverse_ridges * (design.columns @ (root_weights * step))
        return coef

    def precondition(self, design: Design, residual: Array) -> Array:
        if self.lower is None:
            return self.inverse_ridges * residual
        if not self.dual:
            return cholesky_solve(self.lower, residual)
        # Woodbury's identity.
        assert isinstance(design, CentredDesign)
        root_weights, plain = design.weights**0.5, self.inverse_ridges * residual
        dual = cholesky_solve(self.lower, root_weights * design.apply(plain))
        return plain - self.inverse_ridges * (design.columns @ (root_weights * dual))

    def solve(self, problem: Problem, rhs: Array, threshold: Array) -> Array:
        return conjugate_gradients(
            curvature_on(problem.design, ~problem.excluded, problem.ridges),
            rhs,
            residual_above(threshold),
            lambda residual: self.precondition(problem.design, residual),
        ).solution


@pytree
class _Refinement:
    coef: Array
    correlation: Array
    mean_square: Array
    change: Array
    count: Array


def solve_direct(problem: Problem, factor: RidgeFactor, control: Control) -> Fit:
    """Solve a problem that has one alpha and no L1 term."""
    xp, schedule, single = (
        namespace(problem.l1),
        Schedule.of(problem, control),
        problem.at(problem.alpha[0]),
    )

    def imbalance(state: _Refinement) -> Array:
        return ~problem.excluded * (state.correlation - single.ridges * state.coef)

    def unfinished(state: _Refinement) -> Array:
        imprecise = abs(imbalance(state)).max() > problem.rounding(state.coef)
        # In float32 a residual at the rounding level can still hide an error worth correcting.
        if problem.l1.dtype.itemsize < 8:
            imprecise |= state.change > control.tol * abs(state.coef).max()
        return (schedule.length > 0) & (state.count < _MAX_CORRECTIONS) & imprecise

    def correct(state: _Refinement) -> _Refinement:
        rhs = imbalance(state)
        threshold = xp.minimum(problem.rounding(state.coef), abs(rhs).max() / 16) / 2
        move = factor.solve(single, rhs, threshold)
        correlation, mean_square = problem.design.evaluate(problem.response, state.coef + move)
        return _Refinement(
            state.coef + move, correlation, mean_square, abs(move).max(), state.count + 1
        )

    guess, response = factor.first_guess(problem), problem.response
    evaluated = response.correlation, response.mean_square
    if factor.dual:
        evaluated = problem.design.evaluate(response, guess)
    start = _Refinement(guess, *evaluated, 0 * guess[0], xp.zeros((), "int32"))
    state = while_loop(unfinished, correct, start)
    slack = STALLED_ROUNDING * problem.rounding(state.coef)
    gap = scaled_gap(single, state.coef, state.correlation, state.mean_square, slack)
    converged = (abs(imbalance(state)).max() <= slack) & (gap <= control.tol)
    if not factor.dual:
        converged &= ~penalty_is_lost(single, state.coef)
    status = xp.where(
        schedule.length > 0, status_of(converged, ~converged), Fit.blank(problem).status
    )
    return Fit(state.coef[None], gap[None], xp.maximum(state.count, 1)[None], status)
