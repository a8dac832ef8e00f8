"""The tuned route: rounds on a working set, which moves up a ladder of capacities as it fills.

With NumPy data the ladder is climbed as the solve runs, and only the rungs it visits are
compiled. Under a trace the rungs are nested branches, of which only those needed are run.
"""

import math

from jaxlasso.problem.arrays import Array, choose, cond, namespace, on_host, while_loop
from jaxlasso.problem.data import SHARED_GRAM
from jaxlasso.problem.design import Design
from jaxlasso.problem.objective import Problem
from jaxlasso.solvers.control import Control, Fit, Schedule
from jaxlasso.solvers.matrix_free import run_matrix_free_round
from jaxlasso.solvers.progress import Attempt, Progress
from jaxlasso.solvers.rounds import Search, run_round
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
    rungs = [rung for rung in _LADDER if rung < min(_FULLNESS * top, design.gram_limit + 1)]
    if top > min(design.gram_limit, _LADDER[-1]):
        return rungs
    if padded:
        sizes = (*_LADDER, *range(_LADDER[2], _LADDER[-1], _PADDING))
        top = min(size for size in sizes if size >= top)
        rungs = [rung for rung in rungs if rung < top]
    return [*rungs, top]


def solve_tuned(problem: Problem, init: Array | None, control: Control) -> Fit:
    xp, n_features = namespace(problem.l1), len(problem.l1)
    schedule = Schedule.of(problem, control)
    coef, correlation = _starting_point(problem.at(schedule.alphas[0]), init)
    progress = Progress(
        Fit.blank(problem), xp.zeros((), "int32"), Attempt.first(coef), coef, correlation
    )

    def unfinished(progress: Progress) -> Array:
        return progress.done < schedule.length

    def climb(problem: Problem, search: Search, held: WorkingSet | None, rungs: list[int]) -> Fit:
        if not rungs:
            if not on_host(coef):
                problem = problem.for_products()
            return while_loop(
                unfinished,
                lambda progress: run_matrix_free_round(problem, schedule, control, progress),
                search.progress,
            ).fit

        capacity = rungs[0]
        if 2 * capacity >= n_features:
            problem = problem.summarised()
        if held is None:
            held = WorkingSet.empty(problem, capacity, schedule.alphas[0])
        else:
            held = held.grown(problem, capacity)
        room = n_features if capacity >= n_features else _FULLNESS * capacity
        search, held = while_loop(
            lambda s: unfinished(s[0].progress) & ((s[0].progress.coef != 0).sum() <= room),
            lambda s: run_round(problem, schedule, control, *s),
            (search, held),
        )
        if capacity >= n_features:
            return search.progress.fit
        return cond(
            unfinished(search.progress),
            lambda: climb(problem, search, held, rungs[1:]),
            lambda: search.progress.fit,
        )

    rungs = capacities(problem.design, padded=on_host(coef))
    if len(problem.alpha) > 1 and n_features <= SHARED_GRAM:
        problem = problem.summarised()
    return climb(problem, Search.starting(progress, schedule), None, rungs)


def _starting_point(problem: Problem, init: Array | None) -> tuple[Array, Array]:
    """`init` and its correlations, or 0 if that is the better start."""
    origin = namespace(problem.l1).zeros_like(problem.l1), problem.response.correlation
    if init is None:
        return origin
    correlation, mean_square = problem.design.evaluate(problem.response, init)
    lower = problem.objective(init, mean_square) < problem.response.mean_square / 2
    plausible = ((init != 0).sum() <= problem.design.max_rank) | (problem.l2 > 0).any()
    return choose(lower & plausible, (init, correlation), origin)
