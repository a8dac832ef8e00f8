"""Judging the answers from a working set against all the features, and against `X` itself."""

from jaxlasso.problem.arrays import Array, cond, namespace, spread_out, take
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
    answers: Answers,
    control: Control,
) -> tuple[Verdict, Array, Array]:
    """The verdict, the correlations, and how far each feature's pull is above its threshold.

    An answer is certified if no zero coefficient violates its condition, a Newton step would move
    no other by more than `tol`, and the gap is within `tol`.
    """
    xp, coef, n_features = namespace(problem.l1), answers.coef, len(problem.l1)
    correlation, mean_square = problem.design.evaluate_set(
        problem.response, held.cache, held.features, coef
    )
    inside = take(correlation, held.features)
    imbalance = abs(inside - inner.ridges * coef - inner.thresholds * xp.sign(coef))
    imbalance = (imbalance * (coef != 0)).max(-1)
    # A run shares the last alpha's tableau, whose support is close to theirs and usually larger.
    error = abs(held.tableau.newton_step(inside - answers.correlation) * (coef != 0)).max(-1)
    accurate = xp.maximum(error, imbalance) <= control.tol * abs(coef).max(-1)

    # A copy of a column in the support is off by as much as that column, and is no violator.
    slack = problem.rounding(coef) + 2 * accurate.astype(coef.dtype) * imbalance
    pull, thresholds = problem.pull(correlation), problem.thresholds
    excess = pull - thresholds
    full_coef = spread_out(coef, held.features, n_features)
    violation = (excess * (full_coef == 0)).max(-1)
    feasible = violation <= slack
    if coef.dtype.itemsize < 8:
        # A violation lost in float32's rounding can still move a nearly dependent column far. Only
        # a round that starts here, holds every such column and goes nowhere rules that out.
        doubtful = (excess > -slack[:, None]) & (full_coef == 0)
        moved = abs(coef - start).max(-1) > control.tol * abs(coef).max(-1)
        accurate &= ~(doubtful & (moved[:, None] | held.outside(n_features))).any(-1)
    max_scale = cond(
        feasible.all(),
        lambda: xp.ones_like(slack),
        lambda: feasible_scale(pull * held.outside(n_features), thresholds, slack[:, None]),
    )
    gap = scaled_gap(inner, coef, inside, mean_square, slack, max_scale)
    verdict = Verdict(
        coef=full_coef,
        objective=inner.objective(coef, mean_square),
        gap=gap,
        violation=xp.maximum(violation, imbalance),
        error=error,
        certified=answers.settled & accurate & feasible & (gap <= control.tol),
    )
    return verdict, correlation, excess
