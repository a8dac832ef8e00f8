"""Block principal pivoting (Júdice and Pires 1994): many slots enter or leave at once.

A trial support costs one small linear system, in only the slots that enter or leave. Its shapes
vary, so it cannot be traced; but it takes few calls and no compilation, which is what suits NumPy.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dgesv

from jaxlasso.solvers.homotopy import SMALL_PIVOT, Answers, Subproblem

# A block has at most this share of the unused rank as candidates, and this many more than the
# support, since others would only be dropped again. Neither limit goes below the third number.
_ROOM_SHARE = 0.75
_BEYOND_SUPPORT = 48
_SMALL_BLOCK = 24
# Blocks for one alpha. Each is cheaper than a round, but works from an older list of candidates.
_BLOCKS = 4
# A block that does not descend is tried again with this many times fewer candidates.
_RETREAT = 5
# After this many trials slots may only leave, which rules out cycling.
_TRIALS_WITH_ENTRIES = 7
# Corrections of an inexact ridge term, for one alpha. Each at least halves the error.
_MAX_REPEATS = 64


class _Support(NamedTuple):
    tableau: Any
    sign: Any
    value: Any
    """At its optimum: a basic slot's coefficient, and any other's correlation."""
    gain: Any
    """Twice the objective's fall to that optimum from the last point, which may be itself."""


def follow(subproblem: Subproblem, warm_start: Any) -> Answers | None:
    """A support with a lower objective for each problem in turn: None if blocks cannot find one.

    If nothing is pivoted yet, the signs of the coefficients `warm_start` are the first to be tried.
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
            support, warm_start = _improved(subproblem, thresholds, start, warm_start), None
            if support is None:
                return None
            tableau, sign = support.tableau, support.sign
            coef, correlation, settled = subproblem.end_of_move(row, coef, sign, support.value)
            if settled:
                break
        rows.append(coef)
        diagonals.append(tableau.diagonal().copy())
    return Answers(tableau, sign, np.array(rows), np.array(diagonals))


def _improved(
    subproblem: Subproblem, thresholds: Any, start: _Support, warm_start: Any
) -> _Support | None:
    """The support after a few blocks: None if it is not optimal, and none of them descends."""
    support, share, rank = start, 1.0, int(subproblem.rank)
    is_useful = warm_start is not None and not start.sign.any()
    hint = warm_start if is_useful and abs(warm_start).max() > subproblem.slack else None
    for _ in range(_BLOCKS):
        size = np.count_nonzero(support.sign)
        most = max(_SMALL_BLOCK, min(_ROOM_SHARE * (rank - size), size + _BEYOND_SUPPORT))
        most = rank if hint is not None else math.ceil(share * most)
        better, hint = _after_block(subproblem, thresholds, support, most, hint), None
        if better is support:
            return support
        support, share = (support, share / _RETREAT) if better is None else (better, share)
    return None if support is start else support


def _after_block(
    subproblem: Subproblem, thresholds: Any, support: _Support, most: int, hint: Any
) -> _Support | None:
    """Swap violators into or out of the support, until none is left among `most` candidates.

    The result is None if that does not descend.
    """
    tableau, sign, value, gain = support
    basic, slack = sign != 0, subproblem.slack
    # Each slot is given one side of 0. `margin` is a basic slot's coefficient, and any other's
    # correlation less its signed threshold. A slot violates if that points `outward`.
    lean = value if hint is None else np.where(hint, hint, value)
    side = np.where(basic, sign, subproblem.way_in(np.copysign(1.0, lean), None))
    outward, margin = side - 2 * sign, value - (side - sign) * thresholds
    violation = outward * margin if hint is None else abs(hint)
    swapped = violation > slack
    if not swapped.any():
        return support

    n_zeros, n_violators = len(sign) - np.count_nonzero(basic), np.count_nonzero(swapped)
    candidates = np.where(basic, np.inf, -violation).argsort()
    # A few violators seldom draw in many others.
    candidates = candidates[: min(most, n_zeros, 2 * n_violators + _SMALL_BLOCK // 2)]
    allowed = _independent(tableau, basic, candidates, swapped)
    if allowed is None:
        return None
    outward *= allowed
    swapped &= allowed
    # A candidate whose correlation crosses its other threshold changes sign. A basic slot cannot.
    far_threshold = np.where(basic | subproblem.is_one_sided, -np.inf, -2 * thresholds - slack)

    for trial in range(_TRIALS_WITH_ENTRIES + len(sign)):
        changed = swapped.nonzero()[0]
        if not len(changed):
            return None
        rows, defect = tableau.take(changed, 0), margin[changed]
        *_, moves, singular = dgesv(rows.take(changed, 1).T, defect)
        point = margin - moves @ rows
        violation = outward * point
        changes_sign = violation < far_threshold
        violation[changed] = -side[changed] * moves
        flips = violation > slack
        if trial >= _TRIALS_WITH_ENTRIES:
            flips &= basic ^ swapped
        elif changes_sign.any():
            margin = margin + 2 * side * thresholds * changes_sign
            side, outward = (
                np.where(changes_sign, -side, side),
                np.where(changes_sign, -outward, outward),
            )
            flips |= changes_sign & ~swapped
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
    """A mask of the support, and of each candidate that is independent of it and of better ones.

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
