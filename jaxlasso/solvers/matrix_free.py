"""The tuned route for supports too large for a Gram matrix.

FISTA finds the support, and conjugate gradients finish on it. Both need only products with `X`.
"""

import dataclasses

import numpy as np

from jaxlasso.problem.arrays import (
    Array,
    choose,
    cond,
    divide,
    largest,
    namespace,
    on_host,
    put,
    pytree,
    take,
    while_loop,
)
from jaxlasso.problem.certificate import feasible_scale, scaled_gap
from jaxlasso.problem.linear import Krylov, conjugate_gradients, curvature_on
from jaxlasso.problem.objective import Problem
from jaxlasso.solvers.control import Control, Fit, Schedule
from jaxlasso.solvers.progress import Attempt, Progress, Verdict
from jaxlasso.solvers.steps import State, mean_square, proximal_gradient_step, state_at

# A round takes FISTA steps until the violation has shrunk by this factor, or this many are taken.
_REDUCTION = 0.05
_MAX_STEPS = 200
# Features beyond twice the support that a round looks at. More save rounds, and slow each step.
_MIN_CANDIDATES = 1024
# The smallest curvature that conjugate gradients meet may overstate the true one by this factor.
_CURVATURE_DOUBT = 10
# They shrink the residual by at least this factor, so that they get to meet the flat directions.
_NEWTON_REDUCTION = 0.05
# They give up on a support once this share of it has changed sign.
_CROSSING_SHARE = 0.05
# A step that changes signs is halved, down to this, until it lowers the objective.
_SHORTEST_STEP = 2**-10


@pytree
class _Finish:
    coef: Array
    flattest: Array
    """The least curvature met on the support, or 0 if the support turned out to be wrong."""
    change: Array
    """The largest entry of the Newton step."""


def solve_without_gram(
    problem: Problem, schedule: Schedule, control: Control, progress: Progress
) -> Fit:
    """Finish the schedule: on subsets of the columns for as long as they serve, then on all."""

    def rounds(problem: Problem, start: Progress, narrow: bool) -> Progress:
        def unfinished(progress: Progress) -> Array:
            left = progress.done < schedule.length
            return left & _suits_subset(problem, progress) if narrow else left

        attempt = Attempt.first(start.coef, start.attempt.rounds)
        return while_loop(
            unfinished,
            lambda progress: _run_round(problem, schedule, control, progress, narrow),
            dataclasses.replace(start, attempt=attempt),
        )

    if on_host(problem.l1):
        return rounds(problem, progress, narrow=True).fit
    if problem.design.subset_size:
        progress = rounds(problem, progress, narrow=True)
    return rounds(problem.for_products(), progress, narrow=False).fit


def _run_round(
    problem: Problem, schedule: Schedule, control: Control, progress: Progress, narrow: bool
) -> Progress:
    xp = namespace(problem.l1)
    problem = problem.at(schedule.alphas[progress.done])
    features = _subset(problem, progress) if narrow else xp.arange(len(problem.l1))
    inner = problem.restricted(features) if narrow else problem
    finish = _newton(inner, _descend(inner, take(progress.coef, features)), control)
    residual = problem.response.target - inner.design.apply(finish.coef)
    correlation = problem.design.correlate(residual)
    error = problem.design.mean_square(problem.response, finish.coef, residual)

    inside = take(correlation, features)
    outside = put(xp.array(problem.pull(correlation)), features, 0)
    violation = _violations(inner, finish.coef, inside).max()
    violation = xp.maximum(violation, (outside - problem.thresholds).max())
    allowed, rounding = control.tol * abs(finish.coef).max(), inner.rounding(finish.coef)
    accurate = violation <= allowed * finish.flattest / _CURVATURE_DOUBT
    accurate |= (violation <= rounding) & (finish.change <= allowed)
    # With a threshold of 0 to meet, an accurate answer's own violation is all the slack there is.
    slack = rounding + xp.where(accurate & (inner.thresholds == 0).any(), violation, 0)
    max_scale = feasible_scale(outside, problem.thresholds, slack)
    gap = scaled_gap(inner, finish.coef, inside, error, slack, max_scale)

    coef = put(xp.zeros_like(problem.l1), features, finish.coef)
    objective = inner.objective(finish.coef, error)
    findings = coef, objective, gap, violation, finish.change, accurate & (gap <= control.tol)
    verdict = Verdict(None, *(row[None] for row in findings))
    progress = progress.after(verdict, 1, problem, schedule, control)
    return dataclasses.replace(progress, coef=coef, correlation=correlation)


def _subset(problem: Problem, progress: Progress) -> Array:
    """The support and the likeliest other features."""
    xp, support, design = namespace(problem.l1), progress.coef != 0, problem.design
    promise = xp.where(support, np.inf, problem.pull(progress.correlation) - problem.thresholds)
    if on_host(promise):
        count = min(2 * np.count_nonzero(support) + _MIN_CANDIDATES, len(promise))
        return np.sort(largest(promise, count))
    features = largest(promise, design.subset_size)
    # The margin covers the rounding of this sum.
    return xp.where(design.subset_shares()[features].cumsum() < 0.99, features, len(promise))


def _suits_subset(problem: Problem, progress: Progress) -> Array:
    """A traced subset has a fixed size. Half is kept for candidates, and one may still not fit."""
    if on_host(problem.l1):
        return True
    support, design = progress.coef != 0, problem.design
    has_room = (2 * support.sum() <= design.subset_size) & (design.subset_shares() @ support <= 0.5)
    return has_room & (progress.attempt.idle_rounds == 0)


def _violations(problem: Problem, coef: Array, correlation: Array) -> Array:
    xp, thresholds = namespace(coef), problem.thresholds
    imbalance = abs(correlation - problem.ridges * coef - thresholds * xp.sign(coef))
    return xp.where(coef == 0, xp.maximum(problem.pull(correlation) - thresholds, 0), imbalance)


@pytree
class _Descent:
    state: State
    steps: Array


def _descend(problem: Problem, coef: Array) -> State:
    xp = namespace(coef)

    def violation(state: State) -> Array:
        return _violations(problem, state.scaled_coef, state.correlation).max()

    state = state_at(problem, coef)
    enough = xp.maximum(_REDUCTION * violation(state), problem.rounding(coef))
    return while_loop(
        lambda run: (run.steps < _MAX_STEPS) & (violation(run.state) > enough),
        lambda run: _Descent(proximal_gradient_step(problem, run.state), run.steps + 1),
        _Descent(state, xp.zeros((), "int32")),
    ).state


def _newton(problem: Problem, state: State, control: Control) -> _Finish:
    """A Newton step on the support, with coefficients that would change sign stopped at 0."""
    xp, coef, thresholds = namespace(state.scaled_coef), state.scaled_coef, problem.thresholds
    support, sign = coef != 0, xp.sign(coef)
    imbalance = support * (state.correlation - problem.ridges * coef - thresholds * sign)
    kinked_sign = sign * ((thresholds > 0) | problem.positive)
    allowed, start = control.tol * abs(coef).max() / _CURVATURE_DOUBT, abs(imbalance).max()
    floor, max_crossings = (
        _NEWTON_REDUCTION * problem.rounding(coef),
        _CROSSING_SHARE * support.sum(),
    )

    def crossed(move: Array) -> Array:
        return kinked_sign * (coef + move) < 0

    def flattest(run: Krylov) -> Array:
        # The solution leans towards the flattest directions more than any one step does.
        along = divide(run.solution @ imbalance, run.solution @ run.solution, otherwise=1)
        return xp.minimum(run.flattest, along)

    def unfinished(run: Krylov) -> Array:
        enough = xp.maximum(
            xp.minimum(allowed * flattest(run) / 2, _NEWTON_REDUCTION * start), floor
        )
        few_cross = xp.count_nonzero(crossed(run.solution)) <= max_crossings
        return (abs(run.residual).max() > enough) & few_cross

    run = conjugate_gradients(
        curvature_on(problem.design, support, problem.ridges), imbalance, unfinished
    )

    def moved(length: Array) -> Array:
        return xp.where(crossed(length * run.solution), 0, coef + length * run.solution)

    def shortened() -> Array:
        before = problem.objective(coef, mean_square(problem, state))

        def worse(length: Array) -> Array:
            residual = problem.response.target - problem.design.apply(moved(length))
            error = problem.design.mean_square(problem.response, moved(length), residual)
            return (length >= _SHORTEST_STEP) & ~(problem.objective(moved(length), error) <= before)

        length = while_loop(worse, lambda length: length / 2, xp.ones((), coef.dtype))
        return choose(length >= _SHORTEST_STEP, moved(length), coef)

    signs_hold = ~crossed(run.solution).any()
    new_coef = cond(signs_hold, lambda: coef + run.solution, shortened)
    return _Finish(new_coef, xp.where(signs_hold, flattest(run), 0), abs(run.solution).max())
