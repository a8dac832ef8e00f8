"""How far the tuned route has come along its alphas, and when it gives up on one."""

import dataclasses
from typing import Self

import numpy as np

from jaxlasso.problem.arrays import Array, choose, epsilon, namespace, on_host, pytree
from jaxlasso.problem.objective import Problem
from jaxlasso.solvers.control import Control, Fit, Schedule, status_of

# Rounds in a row that improve nothing, after which the type's precision is taken to be spent.
_MAX_IDLE_ROUNDS = 3

STALLED_ROUNDING = 32
"""A residual this many times the rounding estimate counts as rounding, once it stops falling."""


@pytree
class Verdict:
    """What a round found, with one row for each alpha that it tried."""

    features: Array
    """The columns that `coef` is for. All others are 0. None stands for every column."""
    coef: Array
    objective: Array
    gap: Array
    violation: Array
    """The largest violation of the optimality conditions."""
    error: Array
    """An estimate of the largest error in a coefficient."""
    certified: Array

    def discarded(self, last_good: Array) -> Self:
        """A verdict of no progress, with the last good coefficients in place of these."""
        xp = namespace(last_good)
        unknown = xp.full_like(self.gap, float("inf"))
        coef = xp.broadcast_to(last_good, self.coef.shape)
        return type(self)(
            self.features, coef, unknown, unknown, unknown, unknown, self.certified & False
        )


@pytree
class Attempt:
    """The record of the rounds spent on the first unfinished alpha."""

    rounds: Array
    idle_rounds: Array
    best_objective: Array
    best_defect: Array
    at_rounding: Array
    """Whether the last round's violation was no more than rounding error."""

    @property
    def stuck(self) -> Array:
        """Whether rounds have stopped helping, well short of the type's precision."""
        return (self.idle_rounds >= _MAX_IDLE_ROUNDS - 1) & ~self.at_rounding

    @classmethod
    def first(cls, like: Array, rounds: Array = 0) -> Self:
        zero, inf = np.int32(0), like.dtype.type("inf")
        return cls(zero + rounds, zero, inf, inf, np.False_)

    def after(self, verdict: Verdict, rounding: Array) -> Self:
        xp = namespace(verdict.coef)
        objective = verdict.objective[0]
        defect = xp.maximum(verdict.error[0], verdict.violation[0])
        descended = objective < self.best_objective * (1 - 8 * epsilon(objective.dtype))
        improved = descended | (defect < self.best_defect / 2)
        return type(self)(
            rounds=self.rounds + 1,
            idle_rounds=choose(improved, 0, self.idle_rounds + 1),
            best_objective=xp.fmin(objective, self.best_objective),
            best_defect=xp.fmin(defect, self.best_defect),
            at_rounding=verdict.violation[0] <= STALLED_ROUNDING * rounding,
        )


@pytree
class Progress:
    fit: Fit
    done: Array
    """How many alphas of the schedule are finished."""
    attempt: Attempt
    coef: Array
    """Where the next round starts."""
    correlation: Array

    def after(
        self,
        verdict: Verdict,
        count: Array,
        problem: Problem,
        schedule: Schedule,
        control: Control,
    ) -> "Progress":
        """Keep the certified alphas among the first `count` rows, up to the first that is not."""
        xp = namespace(verdict.coef)
        offsets = xp.arange(len(verdict.gap), dtype="int32")
        n_certified = (verdict.certified & (offsets < count)).cumprod().sum(dtype="int32")
        attempt = self.attempt.after(verdict, problem.rounding(verdict.coef[0]))
        stalled = attempt.idle_rounds >= _MAX_IDLE_ROUNDS
        n_finished = xp.maximum(n_certified, stalled | (attempt.rounds >= control.max_iter))
        if on_host(n_finished):
            if not n_finished:
                return dataclasses.replace(self, attempt=attempt)
            control.report(int(n_finished))
            kept, rows = slice(n_finished), schedule.rows[self.done : self.done + n_finished]
        else:
            kept, rows = slice(None), schedule.rows[self.done + offsets]
            rows = xp.where(offsets < n_finished, rows, len(schedule.rows))

        converged = (n_certified > 0) | (
            stalled & attempt.at_rounding & (verdict.gap[0] <= control.tol)
        )
        n_iter = xp.where(offsets[kept] == 0, attempt.rounds, 1)
        results = verdict.coef[kept], verdict.gap[kept], n_iter, status_of(converged, stalled)
        return Progress(
            fit=self.fit.written(rows, *results, features=verdict.features),
            done=self.done + n_finished,
            attempt=choose(n_finished > 0, Attempt.first(verdict.gap), attempt),
            coef=self.coef,
            correlation=self.correlation,
        )
