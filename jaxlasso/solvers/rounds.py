"""One round of the tuned route: update the working set, solve on it, and check against `X`."""

import dataclasses
from typing import Self

from jaxlasso.problem.arrays import (
    Array,
    choose,
    cond,
    epsilon,
    namespace,
    on_host,
    pytree,
    spread_out,
    take,
)
from jaxlasso.problem.objective import Problem
from jaxlasso.solvers.checking import check
from jaxlasso.solvers.control import Control, Schedule
from jaxlasso.solvers.kernel import longest_run, solve_exactly
from jaxlasso.solvers.pivoting import Subproblem
from jaxlasso.solvers.progress import Progress
from jaxlasso.solvers.scouting import Trend, next_max_inflation, scouted
from jaxlasso.solvers.working_set import WorkingSet

# Alphas checked by one pass over X. Up to about this many cost little more than one.
_ALPHAS_PER_PASS = 8
# The tableau's ridge term serves down to this share of its alpha. Below, iterating on it is slow.
_RIDGE_REACH = 0.5
# Solves on a working set aim this far inside `tol`.
_INNER_PRECISION = 1e-3
# A Newton correction above this share of the coefficients means that the tableau has drifted.
_DRIFT = 1e-2
# Units in the last place of the correlations below which polishing ignores a violation.
_POLISH_ULPS = 16


@pytree
class Search:
    """What the rounds carry, besides the working set."""

    progress: Progress
    trend: Trend | None
    """None for a single alpha."""
    stride: Array
    """How many alphas the next round tries."""
    max_inflation: Array
    drifted: Array

    @classmethod
    def starting(cls, problem: Problem, schedule: Schedule, progress: Progress) -> Self:
        xp = namespace(problem.l1)
        trend = Trend.unknown(problem, schedule.alphas[0]) if len(schedule.alphas) > 1 else None
        one = xp.ones((), problem.l1.dtype)
        return cls(progress, trend, xp.ones((), "int32"), one, xp.zeros((), bool))


def run_round(
    problem: Problem, schedule: Schedule, control: Control, search: Search, held: WorkingSet
) -> tuple[Search, WorkingSet]:
    progress, xp = search.progress, namespace(problem.l1)
    held, alphas, count = _plan(problem, schedule, search, held)
    batch, last, quota, inflation = problem.at(alphas), count - 1, None, 1
    if not held.is_complete(problem):
        held, quota, inflation = scouted(
            problem.at(alphas[-1]), held, progress, search.trend, search.max_inflation
        )

    inner = batch.on_slots(held.features)
    polishing = progress.attempt.at_rounding & (count == 1)
    task = _task(inner, held, progress, count, inflation, polishing, control)
    tableau, answers = solve_exactly(held.tableau, task)
    held = dataclasses.replace(held, tableau=tableau)
    verdict, correlations = check(batch, inner, held, task.coef, polishing, answers, control)
    # Should rounding wreck a tableau, the next round starts from the last good point.
    sound = verdict.objective[last] <= problem.response.mean_square
    verdict = cond(sound, lambda: verdict, lambda: verdict.discarded(task.coef))
    advanced = progress.after(verdict, count, problem, schedule, control)
    if on_host(count) and advanced.done == schedule.length:
        return dataclasses.replace(search, progress=advanced), held

    coef = spread_out(verdict.coef[last], held.features, len(problem.l1))
    correlation = choose(sound, correlations[last], progress.correlation)
    advanced = dataclasses.replace(advanced, coef=coef, correlation=correlation)
    n_finished, trend, max_inflation = (
        advanced.done - progress.done,
        search.trend,
        search.max_inflation,
    )
    if quota is not None:
        max_inflation = next_max_inflation(progress, advanced, quota, inflation)
    if quota is not None and trend is not None:
        excess = cond(
            sound & (n_finished < count),
            lambda: (
                problem.pull(correlations[n_finished]) - problem.at(alphas[n_finished]).thresholds
            ),
            lambda: xp.full_like(coef, -float("inf")),
        )
        trend = trend.after(alphas[last], correlation - progress.correlation, excess)
    # The first alpha goes alone, and says nothing of how long a run can be.
    longer = choose(progress.done == 0, xp.maximum(2 * count, _ALPHAS_PER_PASS), 2 * count)
    stride = choose(n_finished == count, longer, xp.maximum(n_finished, 1))
    drifted = ~sound | ~answers.settled[last] | (advanced.attempt.idle_rounds == 1)
    drifted |= verdict.error[last] > _DRIFT * abs(verdict.coef[last]).max(initial=0)
    return Search(advanced, trend, stride, max_inflation, drifted), held


def _plan(
    problem: Problem, schedule: Schedule, search: Search, held: WorkingSet
) -> tuple[WorkingSet, Array, Array]:
    """The alphas to try and how many they are, with the set begun again if its tableau is unfit."""
    xp, done = namespace(problem.l1), search.progress.done
    first, has_ridge = schedule.alphas[done], problem.l2.any()
    unfit = search.drifted | (has_ridge & (first < _RIDGE_REACH * held.swept_alpha))
    held = cond(unfit, lambda: WorkingSet.fresh(problem, held.capacity, first), lambda: held)

    width, stride = longest_run(held.capacity), search.stride
    if held.is_complete(problem):
        # Nothing is outside the set to cut a run short, so the first is as long as can be.
        stride = choose(done + search.progress.attempt.rounds == 0, width, stride)
    else:
        width = _ALPHAS_PER_PASS
    width = min(width, len(schedule.alphas))
    in_reach = ~has_ridge | (schedule.alphas >= _RIDGE_REACH * held.swept_alpha)
    end = xp.minimum(in_reach.sum(dtype="int32"), schedule.length)
    count = xp.minimum(xp.minimum(stride, width), end - done)
    if on_host(count):
        return held, schedule.alphas[done : done + count], count
    return held, schedule.alphas[done + xp.minimum(xp.arange(width), count - 1)], count


def _task(
    inner: Problem,
    held: WorkingSet,
    progress: Progress,
    count: Array,
    inflation: Array,
    polishing: Array,
    control: Control,
) -> Subproblem:
    xp = namespace(inner.l1)
    start, correlation = (
        take(progress.coef, held.features),
        take(progress.correlation, held.features),
    )
    rounding = inner.rounding(start)

    def fine_rounding() -> Array:
        # A round that only polishes works with numbers no larger than the correlations.
        size = abs(correlation).max(initial=0)
        return xp.minimum(rounding, _POLISH_ULPS * epsilon(start.dtype) * size)

    # A ridge term makes any columns independent.
    rank = choose(inner.l2.any(), held.capacity, inner.rank)
    return Subproblem(
        alphas=inner.alpha,
        count=count,
        l1=inflation * inner.l1,
        l2=inner.l2,
        swept_alpha=held.swept_alpha,
        coef=start,
        correlation=correlation,
        rounding=cond(polishing, fine_rounding, lambda: rounding),
        precision=_INNER_PRECISION * control.tol,
        positive=inner.positive,
        rank=xp.minimum(rank, held.capacity).astype("int32"),
    )
