"""Choosing the features that the next round's working set should hold."""

from typing import Self

import numpy as np

from jaxlasso.problem.arrays import Array, choose, cond, divide, namespace, pytree
from jaxlasso.problem.objective import Problem
from jaxlasso.solvers.progress import Progress
from jaxlasso.solvers.working_set import WorkingSet

# Features admitted in a round, at least. More save passes over X; fewer save Gram products.
_MIN_QUOTA = 64
# A small alpha on a set that lacks most of the support overfits, with pivots that are later undone.
# So while this share of the admitted features enters the support, the thresholds are inflated: to
# this share of the worst violation outside, and by at least this factor less each round.
_FAST_GROWTH = 0.25
_INFLATION_SHARE = 0.6
_DEFLATION = 0.8
# What one violator costs to take in, with its share of the passes, in entries of a Gram matrix.
_VIOLATOR_COST = 1000
_FEW_VIOLATORS = 16


def whole_gram_pays(n_features: int, n_in_use: Array, n_violators: Array) -> Array:
    """Whether tall data's whole Gram matrix would cost less than the rounds that lie ahead."""
    # Most violators go once a few of them are taken in.
    ahead = namespace(n_violators).minimum(n_violators, 3 * n_in_use + _FEW_VIOLATORS)
    return ahead * (_VIOLATOR_COST + 4.0 * n_in_use) > float(n_features) ** 2


@pytree
class Trend:
    """Where a path's correlations are heading."""

    alpha: Array
    """The alpha that the latest correlations belong to."""
    slope: Array
    excess: Array
    """How far each feature's pull was above its threshold, where a check last failed."""

    @classmethod
    def unknown(cls, problem: Problem, alpha: Array) -> Self:
        zeros = namespace(problem.l1).zeros_like(problem.l1)
        return cls(alpha, zeros, zeros - float("inf"))

    def after(self, alpha: Array, change: Array, excess: Array) -> Self:
        step = alpha - self.alpha
        return type(self)(alpha, cond(step < 0, lambda: change / step, lambda: self.slope), excess)


def scouted(
    problem: Problem,
    held: WorkingSet,
    progress: Progress,
    trend: Trend | None,
    max_inflation: Array,
) -> tuple[WorkingSet, Array, Array]:
    """The set for `problem.alpha`, the quota that it was given, and its thresholds' inflation."""
    xp, thresholds, correlation = namespace(problem.l1), problem.thresholds, progress.correlation
    if trend is None:
        promise = problem.pull(correlation) - thresholds
    else:
        predicted = correlation + trend.slope * (problem.alpha - trend.alpha)
        promise = xp.maximum(problem.pull(predicted) - thresholds, trend.excess)
    in_use = progress.coef != 0
    n_violators = xp.count_nonzero((promise > 0) & ~in_use)
    quota = xp.maximum(xp.minimum(n_violators, xp.count_nonzero(in_use)), _MIN_QUOTA)
    held = held.refreshed(problem, xp.where(in_use, float("inf"), promise), quota)

    def inflated() -> Array:
        pull = problem.pull(correlation) * held.outside(len(thresholds))
        return xp.clip(_INFLATION_SHARE * divide(pull, thresholds).max(), 1, max_inflation)

    return held, quota, cond(max_inflation > 1, inflated, lambda: max_inflation)


def next_max_inflation(before: Progress, after: Progress, quota: Array, inflation: Array) -> Array:
    """The most that the next round may inflate its thresholds by."""
    xp, one = namespace(before.coef), np.ones((), inflation.dtype)

    def while_growing() -> Array:
        n_entered = xp.count_nonzero((after.coef != 0) & (before.coef == 0))
        limit = choose(before.attempt.rounds == 0, one * float("inf"), _DEFLATION * inflation)
        return choose(n_entered > _FAST_GROWTH * quota, xp.maximum(limit, one), one)

    return cond(after.done == 0, while_growing, lambda: one)
