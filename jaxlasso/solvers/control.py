"""What every solver is told, and what it hands back."""

import enum
from typing import Any, Literal, Self

import jax
import numpy as np

from jaxlasso.backend.arrays import namespace
from jaxlasso.backend.flow import Log, jit_on_device, known
from jaxlasso.backend.indexing import put, take
from jaxlasso.backend.reductions import count
from jaxlasso.backend.types import (
    Array,
    PerAlpha,
    PerAlphaAndFeature,
    Scalar,
    pytree,
    replace,
    static,
)
from jaxlasso.objective.problem import Problem
from jaxlasso.solvers.plan import Plan

SolverName = Literal["auto", "cd", "fista"]
Stopping = Literal["gap", "coef_change"]


class Status(enum.IntEnum):
    """How a solve ended. A `Solution` holds one as an integer array, so that it survives `vmap`.

    Attributes:
        CONVERGED: The answer meets `tol`.
        MAX_ITER: `max_iter` ran out first.
        STALLED: The floating-point type allows no further progress, and `tol` is not met.
        INVALID: The data or an option held a bad value, and the coefficients are NaN.
        MAX_SUPPORT: The answer needs more than `max_support` features, or the path ended at a
            larger alpha that did.
        NO_OPTIMUM: Unpenalised features fit some rows perfectly, as when they separate two
            classes, so the loss falls for as long as their coefficients grow.
    """

    CONVERGED = 0
    MAX_ITER = 1
    STALLED = 2
    INVALID = 3
    MAX_SUPPORT = 4
    NO_OPTIMUM = 5


def status_of(converged: Any, stalled: Any) -> Any:
    failure = Status.MAX_ITER.value + stalled.astype("int32")
    return failure * ~converged


@pytree
class Control:
    tol: Scalar
    max_iter: Scalar
    solver: SolverName = static(default="auto")
    stopping: Stopping = static(default="gap")
    max_support: int | None = static(default=None)
    dtype: Any = static(default=np.dtype(float))
    """The type of the results, which is also the one that `"cd"` and `"fista"` work in."""
    plan: Plan | None = static(default=None)
    """One that a test has forced."""


@pytree
class Fit:
    """Results on the solvers' scale."""

    coef: PerAlphaAndFeature
    gap: PerAlpha
    n_iter: PerAlpha
    status: PerAlpha
    intercept: Array | None = None
    """None under squared error."""


@pytree
class Job:
    """A problem with its alphas from largest to smallest, the order in which warm starts work."""

    problem: Problem
    control: Control
    alphas: PerAlpha
    places: PerAlpha
    """Where each of the caller's alphas went."""
    length: Scalar
    """How many to solve. Invalid alphas sort last, and an invalid problem has none."""

    @staticmethod
    @jit_on_device
    def of(problem: Problem, control: Control) -> "Job":
        xp, alphas = namespace(problem.alpha), problem.alpha
        valid = problem.valid & (control.tol >= 0) & (control.max_iter >= 1)
        valid = valid & (alphas >= 0) & (alphas < np.inf)
        alphas, places = xp.where(valid, alphas, -1), xp.arange(len(alphas), dtype="int32")
        if len(alphas) > 1:
            order = xp.argsort(-alphas, stable=True).astype("int32")
            alphas, places = take(alphas, order), put(places, order, places)
        return Job(problem, control, xp.maximum(alphas, 0), places, count(valid))


@pytree
class Results:
    """The answers so far, in the order of a job's alphas."""

    log: Log[Fit]
    done: Scalar

    @classmethod
    def none(cls, job: Job, longest_run: int) -> Self:
        xp, dtype = namespace(job.alphas), job.alphas.dtype
        coef, integers = xp.zeros((0, job.problem.design.n_features), dtype), xp.zeros(0, "int32")
        loss = job.problem.loss
        intercepts = None if loss.is_quadratic else loss.null_intercept[None][:0]
        no_rows = Fit(coef, xp.zeros(0, dtype), integers, integers, intercepts)
        return cls(Log.empty(no_rows, len(job.alphas) + longest_run - 1), 0 * job.length)

    def extended(self, rows: Any, n_rows: Any) -> Self:
        """With the first `n_rows` of some more. `rows(part)` gives a slice of those, as a `Fit`."""
        return type(self)(self.log.extended(self.done, rows, n_rows), self.done + n_rows)

    def in_callers_order(self, job: Job) -> Fit:
        """Alphas that no solver reached are marked invalid."""
        xp, fit = namespace(job.alphas), self.log.first(len(job.alphas))
        if len(job.alphas) > 1 and not known((job.places[1:] > job.places[:-1]).all()):
            fit = jax.tree.map(lambda field: take(field, job.places, 0), fit)
        if known(self.done == len(job.alphas)):
            return fit
        status = xp.where(job.places < self.done, fit.status, np.int32(Status.INVALID))
        return replace(fit, status=status)
