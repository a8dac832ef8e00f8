"""Calling the pivots: in line under a trace, and from NumPy as one program for each capacity."""

import functools

import jax
import numpy as np

from jaxlasso.problem.arrays import Array, exact_numerics, on_host
from jaxlasso.solvers.pivoting import Answers, Subproblem, solve_subproblem
from jaxlasso.solvers.tableau import Tableau


def longest_run(capacity: int) -> int:
    """The most alphas in one call. The host pads to this, so all runs share a program."""
    return 128 if capacity <= 192 else 16


@jax.jit
@functools.partial(exact_numerics, cpu_only=True)
def _solve_packed(tableau: Tableau, vectors: Array, numbers: Array) -> tuple[Tableau, Answers]:
    """Each argument that crosses from NumPy costs as much as several pivots, so they are packed."""
    l1, l2, coef, correlation = vectors
    count, positive, rank, swept_alpha, rounding, precision = numbers[:6]
    alphas, positive = numbers[6:], positive > 0
    task = Subproblem(
        alphas, count, l1, l2, swept_alpha, coef, correlation, rounding, precision, positive, rank
    )
    return solve_subproblem(tableau, task)


def solve_exactly(tableau: Tableau, task: Subproblem) -> tuple[Tableau, Answers]:
    """`solve_subproblem`. A NumPy tableau is swept in place, and its task may leave slots out."""
    if not on_host(task.coef):
        return solve_subproblem(tableau, task)
    capacity, size = len(tableau.basic), len(task.coef)
    vectors = np.zeros((4, capacity), task.coef.dtype)
    vectors[:, :size] = task.l1, task.l2, task.coef, task.correlation
    numbers = np.zeros(6 + longest_run(capacity), task.coef.dtype)
    numbers[:6] = (
        task.count,
        task.positive,
        task.rank,
        task.swept_alpha,
        task.rounding,
        task.precision,
    )
    numbers[6 : 6 + task.count] = task.alphas
    swept, answers = _solve_packed(tableau, vectors, numbers)
    np.copyto(tableau.matrix, swept.matrix)
    np.copyto(tableau.basic, swept.basic)
    solved = slice(task.count), slice(size)
    coef, correlation = np.asarray(answers.coef)[solved], np.asarray(answers.correlation)[solved]
    return tableau, Answers(coef, correlation, np.asarray(answers.settled)[: task.count])
