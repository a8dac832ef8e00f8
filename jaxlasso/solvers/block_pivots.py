"""Block principal pivoting (Júdice and Pires 1994): many slots change sides at once.

A trial support costs one small linear system, in only the slots whose side it changes. Its shapes
vary, so it cannot be traced; but it takes few calls and no compilation, which is what suits NumPy.
"""

from typing import Any

import numpy as np

from jaxlasso.solvers.homotopy import SMALL_PIVOT, Answers, Subproblem

# Candidates in a block: at least this many, and at most this share of the rank that is left.
_SMALL_BLOCK = 24
_ROOM_SHARE = 0.75
# Blocks in one round. Each is cheaper than a round, but works from an older list of candidates.
_BLOCKS_PER_ROUND = 3
# Trials in which slots may enter. More seldom help, and may cycle. Later ones only drop slots.
_TRIALS_WITH_ENTRIES = 7


def improve(subproblem: Subproblem, rank: int, guess: Any) -> Answers | None:
    """A support with a lower objective, for one alpha: None if the blocks cannot find one.

    If nothing is pivoted yet, the signs of the coefficients `guess` are the first to be tried.
    """
    tableau, sign, thresholds = map(
        np.asarray, (subproblem.tableau, subproblem.sign, subproblem.thresholds[0])
    )
    gradient = subproblem.correlation
    if subproblem.ridges is not None:
        gradient = gradient - subproblem.ridges[0] * subproblem.coef
    imbalance = (gradient - sign * thresholds) * abs(sign)
    change, limits = imbalance @ tableau, thresholds + subproblem.slack
    # The optimum on the present support: a basic slot's coefficient, and any other's correlation.
    point, decrease = np.where(sign, subproblem.coef, gradient) - change, -(imbalance @ change)

    for block in range(_BLOCKS_PER_ROUND):
        size, first = np.count_nonzero(sign), point
        most = max(_SMALL_BLOCK, int(_ROOM_SHARE * (rank - size)))
        if not (size or block) and guess.any():
            first, most = np.sign(guess) * (limits + 1 + abs(guess)), int(np.count_nonzero(guess))
        excess = np.where(sign, -np.inf, (first if subproblem.positive else abs(first)) - limits)
        n_violators = np.count_nonzero(excess > 0)
        if not n_violators and not np.count_nonzero(sign * point < 0):
            break
        candidates = (-excess).argsort()[: min(most, len(sign) - int(size))]
        allowed = _independent(tableau, sign != 0, candidates, needs_first=n_violators > 0)
        better = allowed is not None and _exchanged(
            subproblem, tableau, sign, point, decrease, first, np.where(allowed, limits, np.inf)
        )
        if not better:
            if not block:
                return None
            break
        (tableau, sign, point), decrease = better, 0
    return Answers(tableau, sign, (point * abs(sign))[None], tableau.diagonal()[None])


def _exchanged(
    subproblem: Subproblem,
    tableau: Any,
    sign: Any,
    goal: Any,
    decrease: Any,
    point: Any,
    limits: Any,
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Swap every slot that is on the wrong side at `point`, until none is. This may not descend.

    `goal` is the optimum on the present support, and `decrease` twice the objective's fall to it.
    A slot enters only if its correlation is beyond `limits`.
    """
    thresholds, positive = subproblem.thresholds[0], subproblem.positive
    basic, new_sign, changed = sign != 0, sign, np.zeros(0, int)
    for trial in range(_TRIALS_WITH_ENTRIES + len(sign)):
        wanted = np.sign(point)
        stays = wanted == new_sign
        if trial < _TRIALS_WITH_ENTRIES:
            # A basic slot may come back only on the side that it left from.
            stays |= (
                (new_sign == 0) & ((point if positive else abs(point)) > limits) & (wanted != -sign)
            )
        wanted *= stays
        if not np.count_nonzero(wanted != new_sign):
            break
        new_sign, changed = wanted, (wanted != sign).nonzero()[0]
        rows, boundary = tableau.take(changed, 0), (thresholds * (sign + new_sign))[changed]
        leaves = basic[changed]
        defect = goal[changed] - boundary * ~leaves
        try:
            moves = np.linalg.solve(rows.take(changed, 1), defect)
        except np.linalg.LinAlgError:
            return None
        point = goal - moves @ rows
        point[changed] = np.where(leaves, boundary - moves, moves)
    if not (len(changed) and decrease + moves @ defect > 0):
        return None
    return _pivoted(tableau, changed, rows, 1.0 - 2 * leaves), new_sign, point


def _independent(
    tableau: np.ndarray, basic: np.ndarray, candidates: np.ndarray, needs_first: Any
) -> np.ndarray | None:
    """The support, and the candidates that it and better ones do not span."""
    corner = tableau.take(candidates, 0).take(candidates, 1)
    corner.flat[:: len(corner) + 1] += SMALL_PIVOT / 100
    try:
        independent = np.linalg.cholesky(corner).diagonal() > SMALL_PIVOT**0.5
    except np.linalg.LinAlgError:
        return None
    basic[candidates] = independent
    return None if needs_first and not independent[0] else basic


def _pivoted(
    tableau: np.ndarray, slots: np.ndarray, rows: np.ndarray, direction: np.ndarray
) -> np.ndarray:
    """The tableau after a pivot on each of `slots`: into the support where `direction` is 1."""
    inverse = np.linalg.inv(rows.take(slots, 1))
    inverse = (inverse + inverse.T) / 2
    solved = inverse @ rows
    result = rows.T @ solved
    np.subtract(tableau, result, out=result)
    solved[:, slots] = -inverse * direction
    solved *= direction[:, None]
    result[slots], result[:, slots] = solved, solved.T
    return result
