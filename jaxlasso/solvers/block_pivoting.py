"""Exchanging many features at once, through the inverse of the support's Gram matrix.

This is the sweep of `tableau.py`, on a support and a block of candidates. A trial support costs one
small linear system, in only the features whose side it changes. Its shapes vary, so it cannot be
traced; but it needs few calls and no compilation, which is what suits NumPy.
"""

import dataclasses
from typing import Self

import numpy as np

from jaxlasso.problem.arrays import Array

# Trials in which a dropped feature may come back. More seldom help, and may cycle.
_TRIALS_WITH_RETURNS = 7
# Candidates that a walk takes in before it settles for the progress made.
_MAX_WALKED = 16
# Pivots, as powers of the data's precision: one that is safe to take in a block, and one that is
# no different from 0.
_SAFE_PIVOT = 0.4
_LOST_PIVOT = 0.6


@dataclasses.dataclass(slots=True)
class Block:
    """A support, followed by candidates from best to worst, swept on the support."""

    matrix: Array
    start: Array
    goal: Array
    """The support's optimum given its signs. For a candidate, its unbalanced pull once there."""
    sign: Array
    """The side of 0 that each must stay on, or 0 if it may cross."""
    barrier: Array
    """How much further a candidate must be pulled back before it wants the other sign."""
    old: int
    """The size of the support."""
    is_candidate: Array
    gain: float
    """Twice the fall in the objective from `start` to `goal`."""
    eps: float

    @classmethod
    def of(
        cls,
        swept: Array,
        gram_rows: Array,
        coef: Array,
        imbalance: Array,
        sign: Array,
        barrier: Array,
        eps: float,
    ) -> Self:
        """From minus the inverse Gram matrix of the support, and the candidates' Gram rows."""
        old, size = len(coef), len(sign)
        response = gram_rows[:, :old] @ swept
        corner = gram_rows[:, old:] + response @ gram_rows[:, :old].T
        matrix, start = np.empty((size, size)), np.zeros(size)
        matrix[:old, :old], start[:old] = swept, coef
        matrix[old:, :old] = response = -response
        matrix[:old, old:] = response.T
        # Any asymmetry here would grow with every exchange.
        matrix[old:, old:] = (corner + corner.T) / 2
        change = imbalance[:old] @ matrix[:old]
        goal = np.concatenate([coef, imbalance[old:]]) - change
        gain = -(imbalance[:old] @ change[:old])
        return cls(matrix, start, goal, sign, barrier, old, np.arange(size) >= old, gain, eps)

    def improved(self) -> tuple[Array, Array, Array]:
        """A better support: its positions in the block, its coefficients, and its swept matrix.

        This uses the block up. It raises `LinAlgError` if that matrix is too nearly singular.
        """
        chosen = self._by_trials()
        return self._swept_on(self._by_walking() if chosen is None else chosen)

    def _trial(self, chosen: Array, matrix: Array) -> tuple[Array, float]:
        """What `goal` and `gain` would be on the support `chosen`."""
        changed = (chosen == self.is_candidate).nonzero()[0]
        rows, own_goal = matrix.take(changed, 0), self.goal[changed]
        moves = np.linalg.solve(rows.take(changed, 1), own_goal)
        goal = self.goal - moves @ rows
        goal[changed] = np.where(chosen[changed], moves, -moves)
        return goal, self.gain + moves @ own_goal

    def _by_trials(self) -> Array | None:
        """Take all candidates, then drop whatever has the wrong sign. This may fail to descend."""
        allowed = self._independent()
        if allowed is None:
            return None
        chosen = allowed & (self.sign * self.goal >= 0)
        barrier = np.where(allowed & self.is_candidate, self.barrier, np.inf)
        for trial in range(len(allowed) + _TRIALS_WITH_RETURNS + 1):
            goal, gain = self._trial(chosen, self.matrix)
            side = self.sign * goal
            if trial < _TRIALS_WITH_RETURNS:
                turning = (side < -barrier) & ~chosen
                self._turn(turning)
                following = ((side >= 0) & allowed) | turning
            else:
                following = (side >= 0) & chosen
            if not np.count_nonzero(following != chosen):
                break
            chosen = following
        # With nothing changed, the gain is only rounding.
        changed = np.count_nonzero(chosen == self.is_candidate)
        return chosen if changed and gain > 0 else None

    def _turn(self, turning: Array) -> None:
        """Give these candidates the other sign."""
        if np.count_nonzero(turning):
            self.goal[turning] += self.barrier[turning] * self.sign[turning]
            self.sign[turning] *= -1

    def _independent(self) -> Array | None:
        """All but the candidates that those before them span, or None if the best is one."""
        old, corner = self.old, self.matrix[self.old :, self.old :]
        try:
            lower = np.linalg.cholesky(corner + self.eps**_LOST_PIVOT * np.eye(len(corner)))
        except np.linalg.LinAlgError:
            return None  # Rounding has taken a spanned candidate's pivot below 0.
        independent = ~self.is_candidate
        independent[old:] = lower.diagonal() > self.eps ** (_SAFE_PIVOT / 2)
        return independent if independent[: old + 1].all() else None

    def _by_walking(self) -> Array:
        """Take one candidate at a time, and stop at each change of sign. This always descends."""
        # With its pivot just above 0, a spanned candidate moves until it displaces another.
        matrix = self.matrix + np.diag(self.eps**_LOST_PIVOT * self.is_candidate)
        chosen, untried, coef = ~self.is_candidate, self.is_candidate.copy(), self.start
        for _ in range(_MAX_WALKED):
            goal, _ = self._trial(chosen, matrix)
            while (crossing := (chosen & (self.sign * goal < 0)).nonzero()[0]).size:
                reach = coef[crossing] / (coef - goal)[crossing]
                chosen[crossing[reach.argmin()]] = False
                coef = (coef + reach.min() * (goal - coef)) * chosen
                goal, _ = self._trial(chosen, matrix)
            coef = goal * chosen
            pull = untried * np.where(self.sign, self.sign * goal, abs(goal))
            best = pull.argmax()
            # The raised pivots leave this much pull on a copy of a chosen candidate.
            if not pull[best] > 4 * self.eps**_LOST_PIVOT * abs(coef[self.old :]).sum():
                return chosen
            chosen[best], untried[best] = True, False
        chosen[best] = False
        return chosen

    def _swept_on(self, chosen: Array) -> tuple[Array, Array, Array]:
        # The last of the chosen fill the gaps, so that few of their cached columns have to move.
        kept = np.arange(np.count_nonzero(chosen))
        kept[~chosen[: len(kept)]] = len(kept) + chosen[len(kept) :].nonzero()[0]
        changed, stays = (chosen == self.is_candidate).nonzero()[0], ~self.is_candidate[kept]
        rows = self.matrix.take(changed, 0)
        inverse = np.linalg.inv(rows.take(changed, 1))
        vectors = rows.take(kept, 1) * stays - (changed[:, None] == kept)
        weighted = (inverse + inverse.T) / -2 @ vectors
        coef = self.goal[kept] * stays + self.goal[changed] @ weighted

        unswept, gaps = self.matrix, (kept >= len(kept)).nonzero()[0]
        unswept[self.old :] = unswept[:, self.old :] = 0
        unswept[gaps] = unswept[kept[gaps]]
        unswept[:, gaps] = unswept[:, kept[gaps]]
        swept = vectors.T @ weighted
        swept += unswept[: len(kept), : len(kept)]

        inverse_pivots = -swept.diagonal()
        trusted = (inverse_pivots > 0) & (inverse_pivots < self.eps**-_LOST_PIVOT / 10)
        if not (trusted & (self.sign[kept] * coef >= 0)).all():
            raise np.linalg.LinAlgError("The support's Gram matrix is nearly singular.")
        return kept, coef, swept
