"""What every solver is told, and what it hands back."""

import enum
from collections.abc import Callable
from typing import Literal, Self

import numpy as np

from jaxlasso.problem.arrays import Array, choose, namespace, put, pytree, static
from jaxlasso.problem.objective import Problem

Solver = Literal["auto", "cd", "fista"]
Stopping = Literal["gap", "coef_change"]


class Status(enum.IntEnum):
    """How a solve ended. A `Solution` holds one as an integer array, so that it survives `vmap`.

    Attributes:
        CONVERGED: The answer meets `tol`.
        MAX_ITER: `max_iter` ran out first.
        STALLED: The floating-point type allows no further progress, and `tol` is not met.
        INVALID: The data or an option held a bad value, and the coefficients are NaN.
    """

    CONVERGED = 0
    MAX_ITER = 1
    STALLED = 2
    INVALID = 3


def _stay_silent(n_finished: int) -> None:
    pass


@pytree
class Control:
    tol: Array
    max_iter: Array
    solver: Solver = static(default="auto")
    stopping: Stopping = static(default="gap")
    report: Callable[[int], None] = static(default=_stay_silent)
    """Told each time some alphas are finished. Only NumPy data can call it as the solve runs."""


@pytree
class Fit:
    """Results on the solvers' scale, with one row per alpha."""

    coef: Array
    gap: Array
    n_iter: Array
    status: Array

    @classmethod
    def blank(cls, problem: Problem) -> Self:
        """A row for each of `problem.alpha`, all marked invalid until they are written."""
        xp, dtype, n_alphas = namespace(problem.l1), problem.l1.dtype, len(problem.alpha)
        return cls(
            coef=xp.zeros((n_alphas, len(problem.l1)), dtype),
            gap=xp.zeros(n_alphas, dtype),
            n_iter=xp.zeros(n_alphas, "int32"),
            status=xp.full(n_alphas, Status.INVALID.value, "int32"),
        )

    def written(
        self,
        rows: Array,
        coef: Array,
        gap: Array,
        n_iter: Array,
        status: Array,
        features: Array = None,
    ) -> Self:
        """With `rows` filled in. `coef` may be for some `features` alone."""
        return type(self)(
            put(self.coef, rows if features is None else (rows[:, None], features), coef),
            put(self.gap, rows, gap),
            put(self.n_iter, rows, n_iter),
            put(self.status, rows, status),
        )


def status_of(converged: Array, stalled: Array) -> Array:
    failure = choose(stalled, np.int32(Status.STALLED), np.int32(Status.MAX_ITER))
    return choose(converged, np.int32(Status.CONVERGED), failure)


def is_valid(problem: Problem, control: Control) -> Array:
    """Whether each alpha can be solved."""
    valid = problem.valid & (control.tol >= 0) & (control.max_iter >= 1)
    return valid & (problem.alpha >= 0) & (problem.alpha < float("inf"))


@pytree
class Schedule:
    """The alphas of a problem from largest to smallest, the order in which warm starts work."""

    alphas: Array
    rows: Array
    """Where each stood in the caller's order."""
    length: Array
    """How many to solve. Invalid alphas sort last, and an invalid problem has none."""

    @classmethod
    def of(cls, problem: Problem, control: Control) -> Self:
        xp = namespace(problem.l1)
        valid = is_valid(problem, control)
        rows = xp.argsort(xp.where(valid, -problem.alpha, 1)).astype("int32")
        return cls(xp.where(valid, problem.alpha, 0)[rows], rows, valid.sum(dtype="int32"))
