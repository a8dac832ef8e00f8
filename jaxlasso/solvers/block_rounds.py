"""One alpha on NumPy data, by rounds of block pivoting. What it cannot certify, it passes on."""

import contextlib
import dataclasses
import math

import numpy as np

from jaxlasso.problem.arrays import Array, divide, epsilon, largest, spread_out
from jaxlasso.problem.certificate import scaled_gap
from jaxlasso.problem.objective import Problem
from jaxlasso.solvers.block_pivoting import Block
from jaxlasso.solvers.scouting import whole_gram_pays

# Candidates in a block. More save passes over X; fewer save Gram products, and shrink each trial.
_SMALL_BLOCK = 16
_LARGE_BLOCK = 96
# With a Gram matrix at hand, candidates cost almost nothing to take in.
_GRAM_BLOCK = 64
# A block takes at most this share of the rank that the support leaves.
_ROOM_SHARE = 0.75
# Once the support fills this share of the rank, a small alpha overfits, with exchanges that are
# later undone. The thresholds are then inflated, to this share of the worst violation.
_CROWDING = 0.15
_INFLATION_SHARE = 0.5
# Rounds that leave the support as it was, after which rounding is taken to be in the way.
_MAX_IDLE_ROUNDS = 3
# An elastic net's support may outgrow the rank. It has an inverse up to twice that, or this size.
_MIN_LIMIT = 256


@dataclasses.dataclass(frozen=True)
class Outcome:
    problem: Problem
    """The problem, with its Gram matrix if one was formed."""
    coef: Array
    rounds: int
    gap: Array | None
    """None unless `coef` is certified."""
    outgrown: bool
    """Whether the support needs more room than a Gram matrix is worth."""


def solve_by_blocks(problem: Problem, init: Array | None, tol: Array, max_rounds: int) -> Outcome:
    """Solve a problem at its one alpha. Of `init`, only the support and signs are used."""
    search = _Search(problem)
    with contextlib.suppress(np.linalg.LinAlgError):
        search.run(init, tol, max_rounds)
    coef = spread_out(search.coef, search.features, len(problem.l1))
    return Outcome(search.problem, coef, search.rounds, search.gap, search.outgrown)


class _Search:
    """A support that is optimal for its signs, and the rounds that improve it."""

    def __init__(self, problem: Problem) -> None:
        design, response = problem.design, problem.response
        self.problem, self.thresholds, self.ridges = problem, problem.thresholds, problem.ridges
        self.limit = min(design.gram_limit, max(2 * design.max_rank, _MIN_LIMIT))
        is_wide = design.max_rank < design.n_features and not np.count_nonzero(self.ridges)
        self.rank = design.max_rank if is_wide else math.inf
        self.cache = design.new_cache(min(self.limit, design.n_features))
        self.features, self.coef = np.zeros(0, int), np.zeros(0, problem.l1.dtype)
        self.swept = np.zeros((0, 0))
        self.correlation, self.mean_square = response.correlation, response.mean_square
        self.inflation, self.ceiling = 1.0, math.inf
        self.rounds = self.idle_rounds = 0
        self.gap: Array | None = None
        self.outgrown = False

    def run(self, init: Array | None, tol: Array, max_rounds: int) -> None:
        size = 0 if init is None else np.count_nonzero(init)
        if init is not None and 0 < size <= min(self.limit, self.rank) and max_rounds > 0:
            entering = largest(abs(init), size)
            self._exchange(entering, init[entering])
        eps, scale = epsilon(self.coef.dtype), self.mean_square**0.5
        while self.idle_rounds < _MAX_IDLE_ROUNDS:
            imbalance = self._imbalance(self.features, np.sign(self.coef))
            unbalanced = abs(imbalance).max(initial=0)
            if not unbalanced <= eps**0.5 * scale:
                return
            # A copy of a column in the support is off by as much as that column.
            slack = self.problem.rounding(self.coef) + 2 * unbalanced
            excess = self.problem.pull(self.correlation) - self.thresholds
            excess[self.features] = -np.inf
            worst = excess.max()
            if worst <= slack and self.inflation == 1:
                # A violation lost in float32's rounding can still move a dependent column far.
                if self.coef.itemsize < 8 and worst > -slack and self.rounds:
                    return
                if self._certified(imbalance, slack, tol):
                    return
            if self.rounds >= max_rounds:
                return
            entering = self._candidates(excess, slack)
            self.outgrown = len(self.features) + len(entering) > self.limit
            if self.outgrown:
                return
            self._exchange(entering, self.correlation[entering])

    def _imbalance(self, features: Array, sign: Array) -> Array:
        """Minus the objective's gradient, for the support followed by any candidates."""
        imbalance = self.correlation[features] - self.inflation * sign * self.thresholds[features]
        imbalance[: len(self.coef)] -= self.ridges[self.features] * self.coef
        return imbalance

    def _certified(self, imbalance: Array, slack: Array, tol: Array) -> bool:
        """Whether a Newton step and the gap are both within `tol`."""
        if abs(imbalance @ self.swept).max(initial=0) <= tol * abs(self.coef).max(initial=0):
            inner, inside = self.problem.on_slots(self.features), self.correlation[self.features]
            gap = scaled_gap(inner, self.coef, inside, self.mean_square, slack)
            self.gap = gap if gap <= tol else None
        return self.gap is not None

    def _candidates(self, excess: Array, slack: Array) -> Array:
        """The worst violators, from the worst down."""
        size, n_features = len(self.features), len(excess)
        if self.rounds and self.problem.design.can_summarise:
            n_violators = np.count_nonzero(excess > slack)
            if whole_gram_pays(n_features, size, n_violators) or 2 * size > n_features:
                self.problem, self.cache = self.problem.summarised(), None
        if self.inflation > 1 or (size > _CROWDING * self.rank and self.ceiling > 1):
            worst = 1 + float(divide(excess, self.thresholds).max())
            self.inflation = max(1, min(self.ceiling, _INFLATION_SHARE * worst))
            self.idle_rounds *= self.inflation == self.ceiling
            self.ceiling = self.inflation
            excess -= (self.inflation - 1) * self.thresholds

        # A pass costs in proportion to the columns, and a trial to about the square of the block.
        count = max(size, n_features**0.5, _GRAM_BLOCK * (self.cache is None))
        count = min(count, max(_LARGE_BLOCK, size / 4), _ROOM_SHARE * (self.rank - size))
        count = int(min(max(count, _SMALL_BLOCK), n_features))
        entering = largest(excess, count)
        # With room for every feature, one round can also settle those that have yet to violate.
        takes_all = count == n_features and excess[entering[0]] > slack
        return entering[excess[entering] > (-self.thresholds[entering] if takes_all else slack)]

    def _exchange(self, entering: Array, direction: Array) -> None:
        """Move to a better support, given candidates and the way that each should go."""
        problem, dtype, old = self.problem, self.coef.dtype, len(self.coef)
        features = np.concatenate([self.features, entering])
        self.cache, rows = problem.design.admit(self.cache, features, np.arange(old, len(features)))
        rows.flat[old :: len(features) + 1] += self.ridges[entering]
        sign = np.sign(np.concatenate([self.coef, direction]))
        imbalance = self._imbalance(features, sign)
        barrier = 2 * self.inflation * self.thresholds[features] + (
            np.inf if problem.positive else 0
        )
        sign *= barrier > 0
        block = Block.of(self.swept, rows, self.coef, imbalance, sign, barrier, epsilon(dtype))
        kept, coef, self.swept = block.improved()

        self.features, self.coef = features[kept], coef.astype(dtype, copy=False)
        if self.cache is not None:
            gaps = (kept >= len(kept)).nonzero()[0]
            self.cache[gaps] = self.cache[kept[gaps]]
        self.correlation, self.mean_square = problem.design.evaluate_set(
            problem.response, self.cache, self.features, self.coef
        )
        self.rounds += 1
        self.idle_rounds += len(kept) == old and kept.max(initial=-1) < old
