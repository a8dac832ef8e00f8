"""One alpha on NumPy data, by rounds of block pivoting. What it cannot certify, it passes on."""

import contextlib
import dataclasses
import math

import numpy as np

from jaxlasso.problem.arrays import Array, divide, epsilon, largest, put, spread_out
from jaxlasso.problem.certificate import scaled_gap
from jaxlasso.problem.objective import Problem
from jaxlasso.solvers.block_pivoting import Block
from jaxlasso.solvers.scouting import whole_gram_pays

# Candidates in a block. More save passes over X; fewer save Gram products, and shrink each trial.
_SMALL_BLOCK = 16
_LARGE_BLOCK = 96
# A design that caches no columns, such as a Gram matrix, takes in candidates for almost nothing.
_CHEAP_BLOCK = 64
# A block takes at most this share of the rank that the support leaves.
_ROOM_SHARE = 0.75
# Once the support fills this share of the rank, a small alpha overfits, with exchanges that are
# later undone. The thresholds are then inflated, to this share of the worst violation.
_CROWDING = 0.15
_CROWDED_SHARE = 0.5
# Rounds that leave the support as it was, after which rounding is taken to be in the way.
_MAX_UNCHANGED = 3
# A warm start gives its largest coefficients as a first block. More would cost more than they save.
_WARM_BLOCK = 256
# An elastic net's support may outgrow the rank. It keeps its inverse up to the larger of these.
_RANK_EXCESS = 1.25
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


def size_limit(problem: Problem) -> int:
    """The largest support that is worth an inverse."""
    design = problem.design
    return min(design.gram_limit, max(int(_RANK_EXCESS * design.max_rank), _MIN_LIMIT))


def solve_by_blocks(problem: Problem, init: Array | None, tol: Array, max_rounds: int) -> Outcome:
    """Solve a problem at its one alpha. Of `init`, only the support and signs are used."""
    support = _Support(problem)
    with contextlib.suppress(np.linalg.LinAlgError):
        support.run(init, tol, max_rounds)
    coef = spread_out(support.coef, support.features, len(problem.l1))
    return Outcome(support.problem, coef, support.rounds, support.gap, support.outgrown)


class _Support:
    """A support that is optimal for its signs, and the rounds that improve it."""

    def __init__(self, problem: Problem) -> None:
        design, response = problem.design, problem.response
        self.problem, self.thresholds, self.ridges = problem, problem.thresholds, problem.ridges
        self.limit = size_limit(problem)
        is_wide = design.max_rank < design.n_features and not np.count_nonzero(self.ridges)
        self.rank = design.max_rank if is_wide else math.inf
        self.cache = design.new_cache(0)
        self.features, self.coef = np.zeros(0, int), np.zeros(0, problem.l1.dtype)
        self.swept = np.zeros((0, 0))
        self.correlation, self.mean_square = response.correlation, response.mean_square
        self.inflation, self.ceiling = 1.0, math.inf
        self.rounds = self.unchanged = 0
        self.gap: Array | None = None
        self.outgrown = False

    def run(self, init: Array | None, tol: Array, max_rounds: int) -> None:
        """Go on until the answer is certified, or until anything casts doubt on the arithmetic."""
        size = 0 if init is None else int(np.count_nonzero(init))
        if init is not None and 0 < size <= self.rank and max_rounds > 0:
            self._summarise_if_cheaper(size, size)
            entering = largest(abs(init), min(size, _WARM_BLOCK, self.limit))
            self._exchange(entering, init[entering])
        eps, scale = epsilon(self.coef.dtype), self.mean_square**0.5
        while self.unchanged < _MAX_UNCHANGED:
            imbalance = self._imbalance(self.features, np.sign(self.coef))
            unbalanced = abs(imbalance).max(initial=0)
            if not unbalanced <= eps**0.5 * scale:
                return  # The inverse has drifted.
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
        if self.rounds:
            self._summarise_if_cheaper(size, np.count_nonzero(excess > slack))
        if self.inflation > 1 or (size > _CROWDING * self.rank and self.ceiling > 1):
            worst = 1 + float(divide(excess, self.thresholds).max())
            self.inflation = max(1, min(self.ceiling, _CROWDED_SHARE * worst))
            if self.inflation < self.ceiling:
                self.ceiling, self.unchanged = self.inflation, 0
            excess -= (self.inflation - 1) * self.thresholds

        # A pass costs in proportion to the columns, and a trial to about the square of the block.
        count = max(size, n_features**0.5, _CHEAP_BLOCK * (self.cache is None))
        count = min(count, max(_LARGE_BLOCK, size / 4), _ROOM_SHARE * (self.rank - size))
        count = int(min(max(count, _SMALL_BLOCK), n_features))
        entering = largest(excess, count)
        # With room for every feature, one round can also settle those that have yet to violate.
        takes_all = count == n_features and excess[entering[0]] > slack
        return entering[excess[entering] > (-self.thresholds[entering] if takes_all else slack)]

    def _summarise_if_cheaper(self, size: int, n_violators: Array) -> None:
        design = self.problem.design
        if design.can_summarise and (
            2 * size > design.n_features or whole_gram_pays(design.n_features, size, n_violators)
        ):
            self.problem, self.cache = self.problem.summarised(), None

    def _exchange(self, entering: Array, direction: Array) -> None:
        """Move to a better support, given candidates and the way that each should go."""
        problem, dtype, old = self.problem, self.coef.dtype, len(self.coef)
        features = np.concatenate([self.features, entering])
        if self.cache is not None and len(self.cache) < len(features):
            larger = problem.design.new_cache(min(3 * len(features) // 2, self.limit))
            self.cache = put(larger, slice(old), self.cache[:old])
        self.cache, rows = problem.design.admit(self.cache, features, np.arange(old, len(features)))
        rows.flat[old :: len(features) + 1] += self.ridges[entering]
        sign = np.sign(np.concatenate([self.coef, direction]))
        imbalance = self._imbalance(features, sign)
        barrier = 2 * self.inflation * self.thresholds[features]
        if problem.positive:
            barrier[:] = np.inf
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
        self.unchanged += len(kept) == old and kept.max(initial=-1) < old
