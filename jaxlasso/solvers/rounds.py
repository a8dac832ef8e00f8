"""One round of the tuned route: update the working set, solve on it, and check against `X`."""

import dataclasses
from typing import Self

from jaxlasso.problem.arrays import (
    Array,
    choose,
    cond,
    namespace,
    on_host,
    pytree,
    spread_out,
    take,
)
from jaxlasso.problem.certificate import feasible_scale, scaled_gap
from jaxlasso.problem.objective import Problem
from jaxlasso.solvers.control import Control, Schedule
from jaxlasso.solvers.pivoting import MAX_HOST_ALPHAS, Answers, Subproblem, solve_exactly
from jaxlasso.solvers.progress import Progress, Verdict
from jaxlasso.solvers.working_set import WorkingSet

# Alphas checked by one pass over X. Up to about this many cost little more than one.
_ALPHAS_PER_PASS = 8
# Features admitted in a round, at least. More save passes over X; fewer save Gram products.
_MIN_QUOTA = 32
# The tableau's ridge term serves down to this share of its alpha. Below, iterating on it is slow.
_RIDGE_REACH = 0.5
# Solves on a working set aim this far inside `tol`.
_INNER_PRECISION = 1e-3
# A Newton correction above this share of the coefficients means that the tableau has drifted.
_DRIFT = 1e-2


@pytree
class Search:
    """What the rounds carry, besides the working set."""

    progress: Progress
    alpha: Array
    """The alpha that `progress.coef` was solved at."""
    slope: Array
    """How the correlations have been changing with alpha."""
    excess: Array
    """How far each feature's pull was above its threshold, where a check last failed."""
    stride: Array
    """How many alphas the next round tries."""
    drifted: Array

    @classmethod
    def starting(cls, progress: Progress, schedule: Schedule) -> Self:
        xp, zeros = namespace(progress.coef), 0 * progress.correlation
        one, no = xp.ones((), "int32"), xp.zeros((), bool)
        return cls(progress, schedule.alphas[0], zeros, zeros - float("inf"), one, no)


def run_round(
    problem: Problem, schedule: Schedule, control: Control, search: Search, held: WorkingSet
) -> tuple[Search, WorkingSet]:
    progress, xp = search.progress, namespace(problem.l1)
    holds_all = held.capacity >= len(problem.l1)
    first_alpha = schedule.alphas[progress.done]
    has_ridge = (problem.l2 > 0).any()
    stale = search.drifted | (has_ridge & (first_alpha < _RIDGE_REACH * held.swept_alpha))
    held = cond(stale, lambda: WorkingSet.empty(problem, held.capacity, first_alpha), lambda: held)

    width = min(len(schedule.alphas), MAX_HOST_ALPHAS if holds_all else _ALPHAS_PER_PASS)
    stride = xp.where(
        holds_all & (progress.done + progress.attempt.rounds == 0), width, search.stride
    )
    in_reach = (~has_ridge | (schedule.alphas >= _RIDGE_REACH * held.swept_alpha)).sum(
        dtype="int32"
    )
    count = xp.minimum(
        xp.minimum(stride, width), xp.minimum(in_reach, schedule.length) - progress.done
    )
    offsets = xp.arange(count if on_host(count) else width)
    alphas = schedule.alphas[progress.done + xp.minimum(offsets, count - 1)]

    predicted = progress.correlation + search.slope * (alphas[-1] - search.alpha)
    promise = xp.maximum(problem.pull(predicted) - problem.at(alphas[-1]).thresholds, search.excess)
    quota = held.capacity if holds_all else _quota(promise, progress.coef)
    held = held.refreshed(problem, progress.coef, promise, quota)

    inner = _restricted(problem, held.features).at(alphas)
    start = take(progress.coef, held.features)
    task = Subproblem(
        alphas=alphas,
        count=count,
        l1=inner.l1,
        l2=inner.l2,
        swept_alpha=held.swept_alpha,
        coef=start,
        correlation=take(progress.correlation, held.features),
        rounding=problem.rounding(start),
        precision=_INNER_PRECISION * control.tol,
        positive=xp.asarray(problem.positive),
    )
    tableau, answers = solve_exactly(held.tableau, task)
    held = dataclasses.replace(held, tableau=tableau)
    verdict, correlation, excess = _check(problem.at(alphas), inner, held, answers, control)

    last = count - 1
    advanced = progress.after(verdict, count, problem, schedule, control)
    n_finished = advanced.done - progress.done
    # Should rounding ever wreck a tableau, the next round starts over from the last good point.
    sound = xp.isfinite(verdict.objective[last])
    point = (verdict.coef[last], correlation[last])
    coef, new_correlation = choose(sound, point, (progress.coef, progress.correlation))
    fall = search.alpha - alphas[last]
    drifted = ~sound | (advanced.attempt.idle_rounds == 1)
    search = Search(
        progress=dataclasses.replace(advanced, coef=coef, correlation=new_correlation),
        alpha=alphas[last],
        slope=cond(
            fall > 0, lambda: (progress.correlation - new_correlation) / fall, lambda: search.slope
        ),
        excess=xp.where(
            sound & (n_finished < count), excess[xp.minimum(n_finished, last)], -float("inf")
        ),
        stride=xp.where(
            n_finished == count, xp.minimum(2 * count, width), xp.maximum(n_finished, 1)
        ),
        drifted=drifted | (verdict.error[last] > _DRIFT * abs(coef).max()),
    )
    return search, held


def _quota(promise: Array, coef: Array) -> Array:
    xp = namespace(coef)
    in_use = coef != 0
    return xp.maximum(
        xp.minimum(2 * ((promise > 0) & ~in_use).sum(), in_use.sum() // 2), _MIN_QUOTA
    )


def _restricted(problem: Problem, features: Array) -> Problem:
    """The penalty on a working set's slots. A vacant slot acts as a column of zeros."""
    l1, l2 = take(problem.l1, features), take(problem.l2, features)
    return dataclasses.replace(problem, l1=l1, l2=l2, excluded=features == len(problem.l1))


def _check(
    problem: Problem, inner: Problem, held: WorkingSet, answers: Answers, control: Control
) -> tuple[Verdict, Array, Array]:
    """Judge each answer on all features. Also gives the correlations, and their excess."""
    xp, coef, n_features = namespace(problem.l1), answers.coef, len(problem.l1)
    correlation, mean_square = problem.design.evaluate_set(
        problem.response, held.cache, held.features, coef
    )
    inside = take(correlation, held.features)
    imbalance = abs(inside - inner.ridges * coef - inner.thresholds * xp.sign(coef))
    imbalance = xp.where(coef != 0, imbalance, 0).max(-1)
    # Batches share the last alpha's tableau, whose support is close to theirs and usually larger.
    newton = abs(held.tableau.newton_step(inside - answers.correlation)).max(-1)
    error = xp.maximum(newton, imbalance)
    accurate = error <= control.tol * abs(coef).max(-1)

    # A copy of a column in the support is off by as much as that column, and is no violator.
    slack = problem.rounding(coef) + 2 * xp.where(accurate, imbalance, 0)
    pull, thresholds = problem.pull(correlation), problem.thresholds
    excess = pull - thresholds
    full_coef = spread_out(coef, held.features, n_features)
    violation = xp.where(full_coef == 0, excess, 0).max(-1)
    feasible = violation <= slack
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
