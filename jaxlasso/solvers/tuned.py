"""The tuned route: block pivots for one alpha on NumPy data, and otherwise single pivots."""

import numpy as np

from jaxlasso.problem.arrays import Array, namespace, on_host
from jaxlasso.problem.objective import Problem
from jaxlasso.solvers.block_rounds import size_limit, solve_by_blocks
from jaxlasso.solvers.control import Control, Fit, Status, is_valid
from jaxlasso.solvers.ladder import capacities, solve_by_pivots, starting_point
from jaxlasso.solvers.resolution import is_unresolved


def solve_tuned(problem: Problem, init: Array | None, control: Control) -> Fit:
    if _suits_blocks(problem, init, control):
        fit = _blocks_first(problem, init, control)
    else:
        rungs = capacities(problem.design, padded=on_host(problem.l1))
        fit = solve_by_pivots(problem, init, control, rungs)
    unresolved = (fit.status == Status.CONVERGED.value) & is_unresolved(problem, fit.coef)
    status = namespace(fit.coef).where(unresolved, Status.STALLED.value, fit.status)
    return Fit(fit.coef, fit.gap, fit.n_iter, status)


def _suits_blocks(problem: Problem, init: Array | None, control: Control) -> bool:
    if not (on_host(problem.l1) and len(problem.alpha) == 1 and is_valid(problem, control)[0]):
        return False
    # Products alone can start from an elastic net's outsized support, and blocks cannot.
    return (
        init is None or not problem.l2.any() or int(np.count_nonzero(init)) <= size_limit(problem)
    )


def _blocks_first(problem: Problem, init: Array | None, control: Control) -> Fit:
    single = problem.at(problem.alpha[0])
    init = None if init is None else starting_point(single, init)[0]
    # The last round is kept for the pivots, which can say how far an unfinished answer is off.
    outcome = solve_by_blocks(single, init, control.tol, control.max_iter - 1)
    if outcome.gap is None:
        rungs = [] if outcome.outgrown else capacities(outcome.problem.design, padded=True)
        problem = outcome.problem.at(problem.alpha)
        return solve_by_pivots(problem, outcome.coef, control, rungs, outcome.rounds)
    control.report(1)
    n_iter, status = np.array([[max(outcome.rounds, 1)], [Status.CONVERGED]], "int32")
    return Fit(outcome.coef[None], outcome.gap[None], n_iter, status)
