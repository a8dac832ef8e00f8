"""One round of the tuned route: update the working set, solve on it, and check against `X`."""

import dataclasses
from typing import Self

from jaxlasso.problem.arrays import (
    Array,
    choose,
    cond,
    divide,
    epsilon,
    namespace,
    on_host,
    pytree,
    take,
)
from jaxlasso.problem.objective import Problem
from jaxlasso.solvers.checking import check
from jaxlasso.solvers.control import Control, Schedule
from jaxlasso.solvers.pivoting import Subproblem, longest_run, solve_exactly
from jaxlasso.solvers.progress import Progress
from jaxlasso.solvers.working_set import WorkingSet

# Alphas checked by one pass over X. Up to about this many cost little more than one.
_ALPHAS_PER_PASS = 8
# Features admitted in a round, at least. More save passes over X; fewer save Gram products.
_MIN_QUOTA = 64
# The tableau's ridge term serves down to this share of its alpha. Below, iterating on it is slow.
_RIDGE_REACH = 0.5
# Solves on a working set aim this far inside `tol`.
_INNER_PRECISION = 1e-3
# A Newton correction above this share of the coefficients means that the tableau has drifted.
_DRIFT = 1e-2
# Units in the last place of the correlations below which polishing ignores a violation.
_POLISH_ULPS = 16

# A small alpha on a set that lacks most of the support overfits, with pivots that are later undone.
# So while this share of the admitted features enters the support, the thresholds are inflated: to
# this share of the worst violation outside, and by at least this factor less each round.
_FAST_GROWTH = 0.25
_INFLATION_SHARE = 0.6
_DEFLATION = 0.8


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
    max_inflation: Array
    drifted: Array

    @classmethod
    def starting(cls, progress: Progress, schedule: Schedule) -> Self:
        xp, zeros = namespace(progress.coef), namespace(progress.coef).zeros_like(progress.coef)
        return cls(
            progress=progress,
            alpha=schedule.alphas[0],
            slope=zeros,
            excess=zeros - float("inf"),
            stride=xp.ones((), "int32"),
            max_inflation=zeros[0] + 1,
            drifted=xp.zeros((), bool),
        )


def run_round(
    problem: Problem, schedule: Schedule, control: Control, search: Search, held: WorkingSet
) -> tuple[Search, WorkingSet]:
    progress, xp = search.progress, namespace(problem.l1)
    held, alphas, count = _plan(problem, schedule, search, held)
    batch = problem.at(alphas)
    thresholds = batch.thresholds[-1]
    predicted = progress.correlation + search.slope * (alphas[-1] - search.alpha)
    promise = xp.maximum(problem.pull(predicted) - thresholds, search.excess)
    n_in_use = xp.count_nonzero(progress.coef)
    quota = xp.maximum(
        xp.minimum(xp.count_nonzero((promise > 0) & (progress.coef == 0)), n_in_use), _MIN_QUOTA
    )
    held = held.refreshed(problem, progress.coef, promise, quota)

    def inflated() -> Array:
        pull = problem.pull(progress.correlation) * held.outside(len(thresholds))
        return xp.clip(_INFLATION_SHARE * divide(pull, thresholds).max(), 1, search.max_inflation)

    inflation = cond(search.max_inflation > 1, inflated, lambda: search.max_inflation)
    inner, start = batch.on_slots(held.features), take(progress.coef, held.features)
    correlation, rounding = take(progress.correlation, held.features), problem.rounding(start)
    # A round that only polishes works with numbers no larger than the correlations.
    fine = xp.minimum(rounding, _POLISH_ULPS * epsilon(start.dtype) * abs(correlation).max())
    task = Subproblem(
        alphas=alphas,
        count=count,
        l1=inflation * inner.l1,
        l2=inner.l2,
        swept_alpha=held.swept_alpha,
        coef=start,
        correlation=correlation,
        rounding=xp.where(progress.attempt.at_rounding & (count == 1), fine, rounding),
        precision=_INNER_PRECISION * control.tol,
        positive=xp.asarray(problem.positive),
    )
    tableau, answers = solve_exactly(held.tableau, task)
    held = dataclasses.replace(held, tableau=tableau)
    verdict, correlation, excess = check(batch, inner, held, start, answers, control)
    last = count - 1
    # Should rounding wreck a tableau, the next round starts from the last good point.
    sound = verdict.objective[last] <= problem.response.mean_square
    verdict = cond(sound, lambda: verdict, lambda: verdict.discarded(progress.coef))
    advanced = progress.after(verdict, count, problem, schedule, control)
    if on_host(count) and advanced.done == schedule.length:
        return dataclasses.replace(search, progress=advanced), held

    n_finished, coef = advanced.done - progress.done, verdict.coef[last]
    new_correlation = choose(sound, correlation[last], progress.correlation)
    fall = search.alpha - alphas[last]
    growing = (xp.count_nonzero((coef != 0) & (progress.coef == 0)) > _FAST_GROWTH * quota) & (
        advanced.done == 0
    )
    max_inflation = xp.where(progress.attempt.rounds == 0, float("inf"), _DEFLATION * inflation)
    drifted = ~sound | ~answers.settled[last] | (verdict.error[last] > _DRIFT * abs(coef).max())
    return Search(
        progress=dataclasses.replace(advanced, coef=coef, correlation=new_correlation),
        alpha=alphas[last],
        slope=cond(
            fall > 0, lambda: (progress.correlation - new_correlation) / fall, lambda: search.slope
        ),
        excess=xp.where(
            sound & (n_finished < count), excess[xp.minimum(n_finished, last)], -float("inf")
        ),
        stride=xp.where(n_finished == count, 2 * count, xp.maximum(n_finished, 1)),
        max_inflation=xp.where(growing, xp.maximum(max_inflation, 1), 1),
        drifted=drifted | (advanced.attempt.idle_rounds == 1),
    ), held


def _plan(
    problem: Problem, schedule: Schedule, search: Search, held: WorkingSet
) -> tuple[WorkingSet, Array, Array]:
    """The alphas to try and how many they are, with the set emptied if its tableau is unfit."""
    xp, done = namespace(problem.l1), search.progress.done
    first, has_ridge = schedule.alphas[done], problem.l2.any()
    unfit = search.drifted | (has_ridge & (first < _RIDGE_REACH * held.swept_alpha))
    held = cond(unfit, lambda: WorkingSet.empty(problem, held.capacity, first), lambda: held)

    width, stride = _ALPHAS_PER_PASS, search.stride
    if held.capacity >= len(problem.l1):
        # Nothing is outside the set to cut a run short, so the first is as long as can be.
        width = longest_run(held.capacity)
        stride = xp.where(done + search.progress.attempt.rounds == 0, width, stride)
    width = min(width, len(schedule.alphas))
    in_reach = ~has_ridge | (schedule.alphas >= _RIDGE_REACH * held.swept_alpha)
    end = xp.minimum(in_reach.sum(dtype="int32"), schedule.length)
    count = xp.minimum(xp.minimum(stride, width), end - done)
    if on_host(count):
        return held, schedule.alphas[done : done + count], count
    return held, schedule.alphas[done + xp.minimum(xp.arange(width), count - 1)], count
