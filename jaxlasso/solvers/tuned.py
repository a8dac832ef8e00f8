"""The tuned route: rounds on a working set, which moves up a ladder of capacities as it fills.

With NumPy data the ladder is climbed as the solve runs, and only the rungs it visits are
compiled. Under a trace the rungs are nested branches, of which only those needed are run.
"""

import math

import numpy as np

from jaxlasso.problem.arrays import Array, choose, cond, namespace, on_host, while_loop
from jaxlasso.problem.data import SHARED_GRAM
from jaxlasso.problem.design import Design
from jaxlasso.problem.objective import Problem
from jaxlasso.solvers.block_rounds import solve_by_blocks
from jaxlasso.solvers.control import Control, Fit, Schedule, Status, is_valid
from jaxlasso.solvers.matrix_free import solve_without_gram
from jaxlasso.solvers.progress import Attempt, Progress
from jaxlasso.solvers.resolution import is_unresolved, penalty_is_lost
from jaxlasso.solvers.rounds import Search, run_round
from jaxlasso.solvers.scouting import whole_gram_pays
from jaxlasso.solvers.working_set import WorkingSet

# Closer rungs waste less on vacant slots; each costs half a second to compile.
_LADDER = (64, 192, 512, 1024, 2048, 4096, 8192, 16384, 32768)
# The share of a working set that the support may fill, leaving the rest for candidates.
_FULLNESS = 0.85
# An elastic net's support may outgrow the rows. Up to this size it still gets a Gram matrix.
_MIN_TOP = 192
_PADDING = 128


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
        top = min(max(top + -top % _PADDING, 4 * _PADDING), *(k for k in _LADDER if k >= top))
        rungs = [rung for rung in rungs if rung < top]
    return [*rungs, top]


def solve_tuned(problem: Problem, init: Array | None, control: Control) -> Fit:
    if on_host(problem.l1) and len(problem.alpha) == 1 and is_valid(problem, control)[0]:
        fit = _by_blocks(problem, init, control)
    else:
        rungs = capacities(problem.design, padded=on_host(problem.l1))
        fit = _by_pivots(problem, init, control, rungs)
    unresolved = (fit.status == Status.CONVERGED.value) & is_unresolved(problem, fit.coef)
    status = namespace(fit.coef).where(unresolved, Status.STALLED.value, fit.status)
    return Fit(fit.coef, fit.gap, fit.n_iter, status)


def _by_blocks(problem: Problem, init: Array | None, control: Control) -> Fit:
    # The last round is kept for the pivots, which can say how far an unfinished answer is off.
    outcome = solve_by_blocks(problem.at(problem.alpha[0]), init, control.tol, control.max_iter - 1)
    if outcome.gap is None:
        rungs = [] if outcome.outgrown else capacities(outcome.problem.design, padded=True)
        problem = outcome.problem.at(problem.alpha)
        return _by_pivots(problem, outcome.coef, control, rungs, outcome.rounds)
    control.report(1)
    n_iter, status = np.array([[max(outcome.rounds, 1)], [Status.CONVERGED]], "int32")
    return Fit(outcome.coef[None], outcome.gap[None], n_iter, status)


def _by_pivots(
    problem: Problem, init: Array | None, control: Control, rungs: list[int], spent: int = 0
) -> Fit:
    """Solve at every alpha, of which the first has already had `spent` rounds."""
    schedule = Schedule.of(problem, control)
    if len(problem.alpha) > 1 and len(problem.l1) <= SHARED_GRAM:
        problem = problem.summarised()
    coef, correlation = _starting_point(problem.at(schedule.alphas[0]), init)
    done = namespace(coef).zeros((), "int32")
    progress = Progress(Fit.blank(problem), done, Attempt.first(coef, spent), coef, correlation)
    return _climb(
        problem, schedule, control, Search.starting(problem, schedule, progress), None, rungs
    )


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
    # A float32 Gram matrix can be too coarse for nearly collinear columns, where products are not.
    hands_over = problem.l1.dtype.itemsize < 8
    room = n_features if capacity >= n_features else _FULLNESS * capacity

    gram_is_next = (
        len(problem.alpha) == 1 < len(rungs)
        and problem.design.can_summarise
        and 2 * rungs[1] >= n_features
    )

    def suits_this_rung(progress: Progress) -> Array:
        in_use = progress.coef != 0
        suits = (progress.done < schedule.length) & (in_use.sum() <= room)
        if gram_is_next:
            thresholds = problem.at(schedule.alphas[0]).thresholds
            n_violators = ((problem.pull(progress.correlation) > thresholds) & ~in_use).sum()
            suits &= ~whole_gram_pays(n_features, in_use.sum(), n_violators)
        if hands_over:
            # Where the penalty itself is lost, products would only take longer to fail.
            suits &= cond(
                suits & progress.attempt.stuck,
                lambda: penalty_is_lost(problem.at(schedule.alphas[progress.done]), progress.coef),
                lambda: suits,
            )
        return suits

    search, held = while_loop(
        lambda state: suits_this_rung(state[0].progress),
        lambda state: run_round(problem, schedule, control, *state),
        (search, held),
    )
    if capacity >= n_features and not hands_over:
        return search.progress.fit
    return cond(
        search.progress.done < schedule.length,
        lambda: _climb(problem, schedule, control, search, held, rungs[1:]),
        lambda: search.progress.fit,
    )


def _starting_point(problem: Problem, init: Array | None) -> tuple[Array, Array]:
    """`init` and its correlations, or 0 if that is the better start."""
    origin = namespace(problem.l1).zeros_like(problem.l1), problem.response.correlation
    if init is None:
        return origin
    correlation, mean_square = problem.design.evaluate(problem.response, init)
    lower = problem.objective(init, mean_square) < problem.response.mean_square / 2
    plausible = ((init != 0).sum() <= problem.design.max_rank) | (problem.l2 > 0).any()
    return choose(lower & plausible, (init, correlation), origin)
