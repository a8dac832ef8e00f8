"""Block principal pivoting (Júdice and Pires 1994): many slots change sides at once.

A trial support costs one small linear system, in only the slots whose side it changes. Its shapes
vary, so it cannot be traced; but it takes few calls and no compilation, which is what suits NumPy.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dgesv

from jaxlasso.solvers.homotopy import SMALL_PIVOT, Answers, Subproblem

# Candidates in a block: at least this many, and at most this share of the rank that is left.
_SMALL_BLOCK = 24
_ROOM_SHARE = 0.75
# Nor are they more than the support and this many, since most would only be dropped again.
_FIRST_BLOCK = 48
# Blocks for one alpha. Each is cheaper than a round, but works from an older list of candidates.
_BLOCKS = 4
# A block that does not descend is tried again with this many times fewer candidates.
_RETREAT = 5
# Trials in which slots may enter. More seldom help, and may cycle. Later ones only drop slots.
_TRIALS_WITH_ENTRIES = 7
# Corrections of an inexact ridge term, for one alpha. Each at least halves the error.
_MAX_REPEATS = 64


class _Support(NamedTuple):
    tableau: Any
    sign: Any
    value: Any
    """At its optimum: a basic slot's coefficient, and any other's correlation."""
    gain: Any
    """Twice the objective's fall from the starting point to that optimum."""


def follow(subproblem: Subproblem, guess: Any) -> Answers | None:
    """A support with a lower objective for each problem in turn: None if blocks cannot find one.

    If nothing is pivoted yet, the signs of the coefficients `guess` are the first to be tried.
    """
    tableau, sign, coef = subproblem.tableau, np.asarray(subproblem.sign), subproblem.coef
    correlation, rows, diagonals = subproblem.correlation, [], []
    for row, thresholds in enumerate(subproblem.thresholds):
        for _ in range(_MAX_REPEATS):
            gradient = subproblem.gradient(row, coef, correlation)
            imbalance = (gradient - sign * thresholds) * abs(sign)
            change = imbalance @ tableau
            value = np.where(sign, coef, gradient) - change
            start = _Support(tableau, sign, value, -(imbalance @ change))
            support, guess = _improved(subproblem, thresholds, start, guess), None
            if support is None:
                return None
            tableau, sign = support.tableau, support.sign
            coef, correlation, settled = subproblem.arrival(row, coef, sign, support.value)
            if settled:
                break
        rows.append(coef)
        diagonals.append(tableau.diagonal().copy())
    return Answers(tableau, sign, np.array(rows), np.array(diagonals))


def _improved(
    subproblem: Subproblem, thresholds: Any, start: _Support, guess: Any
) -> _Support | None:
    """The support after a few blocks: None if it is not optimal, and none of them descends."""
    support, share, rank = start, 1.0, int(subproblem.rank)
    hint = guess if guess is not None and not start.sign.any() and guess.any() else None
    for _ in range(_BLOCKS):
        size = np.count_nonzero(support.sign)
        most = max(_SMALL_BLOCK, min(_ROOM_SHARE * (rank - size), size + _FIRST_BLOCK))
        most = rank if hint is not None else math.ceil(share * most)
        better, hint = _after_block(subproblem, thresholds, support, most, hint), None
        if better is support:
            return support
        support, share = (support, share / _RETREAT) if better is None else (better, share)
    return None if support is start else support


def _after_block(
    subproblem: Subproblem, thresholds: Any, support: _Support, most: int, hint: Any
) -> _Support | None:
    """Swap every slot that is on the wrong side, until none is. None if that does not descend.

    At most `most` candidates take part.
    """
    tableau, sign, value, gain = support
    basic, slack = sign != 0, subproblem.slack
    # Each slot gets one side of 0. `goal` is its coefficient, or its correlation's excess there.
    lean = value if hint is None else np.where(hint, hint, value)
    side = np.where(basic, sign, 1.0 if subproblem.positive else np.copysign(1.0, lean))
    heading, goal = side - 2 * sign, value - (side - sign) * thresholds
    wrong = heading * goal if hint is None else abs(hint)
    swapped = wrong > slack
    if not swapped.any():
        return support

    n_zeros, n_wrong = len(sign) - np.count_nonzero(basic), np.count_nonzero(swapped)
    candidates = np.where(basic, np.inf, -wrong).argsort()
    # A few violators seldom draw in many others.
    candidates = candidates[: min(most, n_zeros, 2 * n_wrong + _SMALL_BLOCK // 2)]
    allowed = _independent(tableau, basic, candidates, swapped)
    if allowed is None:
        return None
    heading *= allowed
    swapped &= allowed
    # Beyond this, a candidate wants the other side. A basic slot may only come back to its own.
    barrier = np.where(basic | subproblem.positive, -np.inf, -2 * thresholds - slack)

    for trial in range(_TRIALS_WITH_ENTRIES + len(sign)):
        changed = swapped.nonzero()[0]
        if not len(changed):
            return None
        rows, defect = tableau.take(changed, 0), goal[changed]
        *_, moves, singular = dgesv(rows.take(changed, 1).T, defect)
        point = goal - moves @ rows
        wrong = heading * point
        turns = wrong < barrier
        wrong[changed] = -side[changed] * moves
        flips = wrong > slack
        if trial >= _TRIALS_WITH_ENTRIES:
            flips &= basic ^ swapped
        elif turns.any():
            goal = goal + 2 * side * thresholds * turns
            side, heading = np.where(turns, -side, side), np.where(turns, -heading, heading)
            flips |= turns & ~swapped
        if singular or not flips.any():
            break
        swapped ^= flips
    if singular or not gain + moves @ defect > 0:
        return None
    direction = np.where(basic[changed], -1.0, 1.0)
    point[changed] = direction * moves
    sign = side * (basic ^ swapped)
    value = point + (side - sign) * thresholds
    return _Support(_pivoted(tableau, changed, rows, direction), sign, value, 0)


def _independent(tableau: Any, basic: Any, candidates: Any, wanted: Any) -> np.ndarray | None:
    """The support, and the candidates that it and better ones do not span.

    None if the best is `wanted` and spanned, since only an exchange can bring it in.
    """
    corner, allowed = tableau.take(candidates, 0).take(candidates, 1), basic.copy()
    corner.flat[:: len(corner) + 1] += SMALL_PIVOT / 100
    try:
        allowed[candidates] = np.linalg.cholesky(corner).diagonal() > SMALL_PIVOT**0.5
    except np.linalg.LinAlgError:
        return None
    is_stuck = len(candidates) and wanted[candidates[0]] and not allowed[candidates[0]]
    return None if is_stuck else allowed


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
