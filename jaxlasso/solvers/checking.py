"""Judging the answers from a working set against all the features, and against `X` itself."""

from jaxlasso.problem.arrays import Array, cond, namespace, put, take
from jaxlasso.problem.certificate import feasible_scale, scaled_gap
from jaxlasso.problem.objective import Problem
from jaxlasso.solvers.control import Control
from jaxlasso.solvers.pivoting import Answers
from jaxlasso.solvers.progress import Verdict
from jaxlasso.solvers.working_set import WorkingSet


def check(
    problem: Problem,
    inner: Problem,
    held: WorkingSet,
    start: Array,
    polishing: Array,
    answers: Answers,
    control: Control,
) -> tuple[Verdict, Array]:
    """The verdict on each answer, and its correlations.

    An answer is certified if no zero coefficient violates its condition, a Newton step would move
    no other by more than `tol`, and the gap is within `tol`.
    """
    xp, coef, inf = namespace(problem.l1), answers.coef, float("inf")
    correlation, mean_square = problem.design.evaluate_set(
        problem.response, held.cache, held.features, coef
    )
    inside, support = take(correlation, held.features), coef != 0
    imbalances = abs(inside - inner.ridges * coef - inner.thresholds * xp.sign(coef)) * support
    imbalance = _most(imbalances * held.tableau.basic[: len(held.features)])
    # A run shares the last alpha's tableau, whose support is close to theirs and usually larger.
    error = _most(abs(held.tableau.newton_step(inside - answers.correlation)) * support)
    allowed = control.tol * _most(abs(coef))
    accurate = xp.maximum(error, imbalance) <= allowed

    # A copy of a column in the support is off by as much as that column, and is no violator.
    slack = problem.rounding(coef) + 2 * imbalance * accurate
    excess_inside = xp.where(support, -inf, problem.pull(inside) - inner.thresholds)
    excess_inside, excess_outside, max_scale = excess_inside.max(-1, initial=-inf), -inf, 1
    if not held.is_complete(problem):
        barrier = put(xp.where(problem.excluded, inf, 0 * problem.l1), held.features, inf)
        pull = problem.pull(correlation) - barrier
        excess_outside = (pull - problem.alpha[:, None] * problem.l1).max(-1)
        # Of the answers that fall short, only the first can have its gap reported.
        max_scale = cond(
            excess_outside[0] > slack[0],
            lambda: feasible_scale(pull[0], problem.at(problem.alpha[0]).thresholds, slack[0]),
            lambda: xp.ones((), coef.dtype),
        )
    if coef.dtype.itemsize < 8:
        # A violation lost in float32's rounding can still move a nearly dependent column far. Only
        # a polishing round that holds every such column and goes nowhere rules that out.
        moved = ~polishing | (_most(abs(coef - start)) > allowed)
        accurate &= (excess_outside <= -slack) & ~(moved & (excess_inside > -slack))
    # No Newton step sees a dependent column that was moved without a sweep, so slack bounds it too.
    violation = xp.maximum(xp.maximum(excess_inside, excess_outside), _most(imbalances))
    gap = scaled_gap(inner, coef, inside, mean_square, slack, max_scale)
    verdict = Verdict(
        features=held.features,
        coef=coef,
        objective=inner.objective(coef, mean_square),
        gap=gap,
        violation=violation,
        error=error,
        certified=answers.settled & accurate & (violation <= slack) & (gap <= control.tol),
    )
    return verdict, correlation


def _most(sizes: Array) -> Array:
    return sizes.max(-1, initial=0)
