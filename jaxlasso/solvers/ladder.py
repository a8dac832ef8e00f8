"""Rounds of single pivots on a working set, which moves up a ladder of capacities as it fills.

With NumPy data the ladder is climbed as the solve runs, and only the rungs it visits are
compiled. Under a trace the rungs are nested branches, of which only those needed are run.
"""

import math

from jaxlasso.problem.arrays import Array, choose, cond, namespace, while_loop
from jaxlasso.problem.data import SHARED_GRAM
from jaxlasso.problem.design import Design
from jaxlasso.problem.objective import Problem
from jaxlasso.solvers.control import Control, Fit, Schedule
from jaxlasso.solvers.matrix_free import solve_without_gram
from jaxlasso.solvers.progress import Attempt, Progress
from jaxlasso.solvers.resolution import penalty_is_lost
from jaxlasso.solvers.rounds import Search, run_round
from jaxlasso.solvers.scouting import whole_gram_pays
from jaxlasso.solvers.working_set import WorkingSet

# Closer rungs waste less on vacant slots; each costs half a second to compile.
_LADDER = (64, 192, 512, 1024, 2048, 4096, 8192, 16384, 32768)
# The share of a working set that the support may fill, leaving the rest for candidates.
_FULLNESS = 0.85
# An elastic net's support may outgrow the rows. Up to this size it still gets a Gram matrix.
_MIN_TOP = 192
# A compiled top rung is a multiple of this, or below that size the next on the ladder.
_PADDING = 128
_MIN_PADDED = 512


def capacities(design: Design, *, padded: bool) -> list[int]:
    """The rungs for a design. The last is trimmed to what its rank or its features can fill.

    `padded` rounds that up to one of a few sizes, so that other shapes reuse its program.
    """
    top = min(max(math.ceil(design.max_rank / _FULLNESS), _MIN_TOP), design.n_features)
    first = _LADDER[0] // 2 if design.has_long_columns and not padded else _LADDER[0]
    rungs = [
        rung for rung in (first, *_LADDER[1:]) if rung < min(_FULLNESS * top, design.gram_limit + 1)
    ]
    if top > min(design.gram_limit, _LADDER[-1]):
        return rungs
    if padded:
        next_rung = min(rung for rung in _LADDER if rung >= top)
        top = min(next_rung, max(math.ceil(top / _PADDING) * _PADDING, _MIN_PADDED))
        rungs = [rung for rung in rungs if rung < top]
    return [*rungs, top]


def solve_by_pivots(
    problem: Problem, init: Array | None, control: Control, rungs: list[int], spent: int = 0
) -> Fit:
    """Solve at every alpha, of which the first has already had `spent` rounds."""
    schedule = Schedule.of(problem, control)
    if len(problem.alpha) > 1 and len(problem.l1) <= SHARED_GRAM:
        problem = problem.summarised()
    coef, correlation = starting_point(problem.at(schedule.alphas[0]), init)
    done = namespace(coef).zeros((), "int32")
    progress = Progress(Fit.blank(problem), done, Attempt.first(coef, spent), coef, correlation)
    search = Search.starting(problem, schedule, progress)
    return _climb(problem, schedule, control, search, None, rungs)


def _climb(
    problem: Problem,
    schedule: Schedule,
    control: Control,
    search: Search,
    held: WorkingSet | None,
    rungs: list[int],
) -> Fit:
    """Finish the schedule, on the first of `rungs` and then, if need be, on the rest."""
    if not rungs:
        return solve_without_gram(problem, schedule, control, search.progress)
    capacity, n_features = rungs[0], len(problem.l1)
    if 2 * capacity >= n_features:
        problem = problem.summarised()
    if held is None or capacity >= n_features:
        held = WorkingSet.fresh(problem, capacity, schedule.alphas[search.progress.done])
    else:
        held = held.grown(problem, capacity)
    search, held = while_loop(
        lambda state: _suits_rung(problem, schedule, state[0].progress, rungs),
        lambda state: run_round(problem, schedule, control, *state),
        (search, held),
    )
    if capacity >= n_features and problem.l1.dtype.itemsize == 8:
        return search.progress.fit
    return cond(
        search.progress.done < schedule.length,
        lambda: _climb(problem, schedule, control, search, held, rungs[1:]),
        lambda: search.progress.fit,
    )


def _suits_rung(
    problem: Problem, schedule: Schedule, progress: Progress, rungs: list[int]
) -> Array:
    """Whether the next round belongs on the first of `rungs`."""
    n_features, in_use = len(problem.l1), progress.coef != 0
    room = n_features if rungs[0] >= n_features else _FULLNESS * rungs[0]
    suits = (progress.done < schedule.length) & (in_use.sum() <= room)
    gram_is_next = problem.design.can_summarise and rungs[1:] and 2 * rungs[1] >= n_features
    if gram_is_next and len(schedule.alphas) == 1:
        thresholds = problem.at(schedule.alphas[0]).thresholds
        n_violators = ((problem.pull(progress.correlation) > thresholds) & ~in_use).sum()
        suits &= ~whole_gram_pays(n_features, in_use.sum(), n_violators)
    if problem.l1.dtype.itemsize == 8:
        return suits
    # A float32 Gram matrix can be too coarse for nearly collinear columns, where products are not.
    # But where the penalty itself is lost, they would only take longer to fail.
    return cond(
        suits & progress.attempt.stuck,
        lambda: penalty_is_lost(problem.at(schedule.alphas[progress.done]), progress.coef),
        lambda: suits,
    )


def starting_point(problem: Problem, init: Array | None) -> tuple[Array, Array]:
    """`init` and its correlations, or 0 if that is the better start."""
    origin = namespace(problem.l1).zeros_like(problem.l1), problem.response.correlation
    if init is None:
        return origin
    correlation, mean_square = problem.design.evaluate(problem.response, init)
    lower = problem.objective(init, mean_square) < problem.response.mean_square / 2
    plausible = ((init != 0).sum() <= problem.design.max_rank) | (problem.l2 > 0).any()
    return choose(lower & plausible, (init, correlation), origin)
