"""Exact solves on a working set, by following the solution from one problem to the next.

Any point is optimal for *some* problem: widen every threshold by the worst violation, and shift the
linear term to balance the support. Undo both in a straight line, and the solution moves in straight
pieces, with a pivot at each kink, as in LARS (Efron et al. 2004; Osborne et al. 2000). New
candidates, the next alpha and the correction of rounding error are all this one move, and its cost
does not depend on the conditioning.
"""

from typing import Annotated, Any

import numpy as np

from jaxlasso.backend.arrays import namespace
from jaxlasso.backend.flow import choose, updated_if, while_loop
from jaxlasso.backend.indexing import at, with_row
from jaxlasso.backend.reductions import argmin, count, maximum, peak
from jaxlasso.backend.types import (
    Array,
    PerAlphaAndSlot,
    PerSlot,
    Scalar,
    abs,
    pytree,
    replace,
    static,
)
from jaxlasso.objective.optimality import DEPENDENT
from jaxlasso.solvers.tableau import Pending, Tableau

SMALL_PIVOT = 1e-6
"""A smaller one costs the tableau digits, so an exchange that avoids it is looked for first."""
# A slot leaves in an exchange only if it has at least this share in the column that enters.
_LEAST_SHARE = 1e-5
# Below this share of a violation, a threshold is next to nothing.
_FAINT = 1e-3
# Pivots and moves allowed for one alpha, per slot. Exact arithmetic needs about two.
_PIVOTS_PER_SLOT = 16
# As a share of the move, the distance to a kink that is never reached.
_NEVER = 2


@pytree
class Subproblem:
    """Quadratic problems on a working set, to be solved in turn from the point `coef`."""

    tableau: Tableau
    sign: PerSlot
    """The side of 0 that each basic slot is on, and 0 for the others."""
    coef: PerSlot
    correlation: PerSlot
    """Minus the loss's gradient at `coef`."""
    thresholds: PerAlphaAndSlot
    ridges: Annotated[Array | None, "alphas slots"]
    tableau_ridges: Annotated[Array | None, "slots"]
    """The ridge terms in the tableau, unless they are `ridges`. Each move is then repeated."""
    count: Scalar
    """How many of the problems to solve."""
    rank: Scalar
    """The most slots that can be basic. Beyond it, a pivot is 0 whatever rounding makes of it."""
    slack: Scalar
    """A violation this small is rounding error."""
    precision: Scalar
    """The relative change at which the repetition stops."""
    positive: bool = static()

    def gradient(self, row: Any, coef: Array, correlation: Array) -> Array:
        """Minus the gradient of the loss and of one problem's ridge term."""
        return correlation if self.ridges is None else correlation - at(self.ridges, row) * coef

    def arrival(self, row: Any, start: Array, sign: Array, value: Array) -> tuple[Any, Any, Any]:
        """The coefficients and correlations after a move from `start`, and whether it is the last.

        `value` holds each basic slot's coefficient, and any other's correlation.
        """
        xp = namespace(start)
        coef = xp.where(sign * value > 0, value, 0)
        if self.tableau_ridges is None and len(self.thresholds) == 1:
            return coef, self.correlation, np.True_  # No move follows, so none are needed.
        correlation = xp.where(sign != 0, sign * at(self.thresholds, row), value)
        if self.ridges is None or self.tableau_ridges is None:
            return coef, correlation, np.True_
        ridges, change = at(self.ridges, row), coef - start
        correlation += ridges * start + self.tableau_ridges * change
        lagging = abs((self.tableau_ridges - ridges) * change) > self.slack
        return coef, correlation, peak(lagging * change) <= self.precision * peak(coef)


@pytree
class Answers:
    tableau: Tableau
    sign: PerSlot
    coef: PerAlphaAndSlot
    diagonal: PerAlphaAndSlot
    """That of the tableau at each answer."""


@pytree
class _Walk:
    """A place on the way to one problem's optimum."""

    value: PerSlot
    """A basic slot's coefficient, and any other's correlation."""
    rate: PerSlot
    """How much `value` would change over the whole move."""
    sign: PerSlot
    remaining: Scalar
    """The share of the move that remains."""
    waiting: Scalar
    """A slot that must enter although its pivot is small, or -1."""
    push: PerSlot
    """How far that would move each basic coefficient."""
    budget: Scalar
    """How many more pivots this problem may take."""
    spare_rank: Scalar
    pending: Pending


@pytree
class _Path:
    """The problems solved so far, and the point from which the next move starts."""

    answers: Answers
    pending: Pending
    coef: PerSlot
    correlation: PerSlot
    solved: Scalar
    budget: Scalar


def follow(subproblem: Subproblem) -> Answers:
    """Solve each problem in turn. One that runs out of pivots gives the point that it reached."""
    rows = 0 * subproblem.thresholds
    budget: Any = np.int32(_PIVOTS_PER_SLOT * max(len(subproblem.sign), _PIVOTS_PER_SLOT))
    answers = Answers(subproblem.tableau, subproblem.sign, rows, rows)
    pending = Pending.none(subproblem.tableau)
    path = _Path(
        answers, pending, subproblem.coef, subproblem.correlation, 0 * subproblem.count, budget
    )
    path = while_loop(
        lambda p: p.solved < subproblem.count, lambda p: _move(subproblem, p, budget), path
    )
    return replace(path.answers, tableau=path.pending.applied(path.answers.tableau))


def _move(subproblem: Subproblem, path: _Path, budget: Any) -> _Path:
    """Walk to the optimum of the next problem, as far as the tableau describes it."""
    xp, tableau, sign = namespace(subproblem.coef), path.answers.tableau, path.answers.sign
    thresholds = at(subproblem.thresholds, path.solved)
    gradient = subproblem.gradient(path.solved, path.coef, path.correlation)
    pull = xp.where(sign != 0, sign * gradient, gradient if subproblem.positive else abs(gradient))
    widening = xp.maximum(maximum(pull - thresholds), 0)
    rate = path.pending.product(tableau, sign * thresholds - abs(sign) * gradient)
    value = xp.where(sign != 0, path.coef, gradient)
    limits: Any = path.budget - 1, subproblem.rank - count(sign), path.pending
    walk = _Walk(value, rate, sign, 1.0, np.int32(-1), 0 * rate, *limits)  # type: ignore[arg-type]

    def on_the_way(walk: _Walk) -> Array:
        return (walk.remaining > 0) & (walk.budget > 0)

    def until_pending_is_full(carry: tuple[Array, _Walk]) -> tuple[Array, _Walk]:
        tableau, pending = updated_if(
            ~carry[1].pending.has_room,
            lambda held: (held[1].applied(held[0]), held[1].cleared()),
            (carry[0], carry[1].pending),
        )
        return tableau, while_loop(
            lambda walk: on_the_way(walk) & walk.pending.has_room,
            lambda walk: _pivot(subproblem, tableau, thresholds, widening, walk),
            replace(carry[1], pending=pending),
        )

    tableau, walk = while_loop(lambda c: on_the_way(c[1]), until_pending_is_full, (tableau, walk))

    coef, correlation, settled = subproblem.arrival(path.solved, path.coef, walk.sign, walk.value)
    settled |= walk.budget <= 0
    rows = with_row(path.answers.coef, path.solved, coef)
    diagonals = with_row(path.answers.diagonal, path.solved, walk.pending.diagonal)
    answers = Answers(tableau, walk.sign, rows, diagonals)
    budget = choose(settled, budget, walk.budget)
    return _Path(answers, walk.pending, coef, correlation, path.solved + settled, budget)


def _pivot(
    subproblem: Subproblem, tableau: Array, thresholds: Array, widening: Array, walk: _Walk
) -> _Walk:
    """Advance to the next kink, and move its slot into or out of the support.

    A slot with a small pivot is nearly spanned by the support, so it waits for the next call. That
    makes an *exchange*: it removes the first basic slot that the waiting one would drive to 0.
    If there is none the slot enters after all, unless it is dependent.
    """
    xp, value, rate, sign = namespace(tableau), walk.value, walk.rate, walk.sign
    remaining = walk.remaining
    basic, slots, exchanging = sign != 0, xp.arange(len(sign), dtype="int32"), walk.waiting >= 0

    # A basic slot's boundary is 0, and any other's is the threshold that it is heading for.
    final = value + remaining * rate
    side = xp.where(basic, -sign, 1 if subproblem.positive else xp.sign(final))
    overshoot = side * final - xp.where(basic, 0, thresholds)
    room = xp.maximum(xp.where(basic, 0, thresholds + remaining * widening) - side * value, 0)
    to_kink = xp.where(overshoot > subproblem.slack, room / (room + overshoot), _NEVER)

    # A waiting slot displaces the first coefficient that it drives to 0, if there is one.
    displaced = sign * walk.push > xp.maximum(xp.maximum(sign * value, sign * final), 0)
    to_zero = xp.where(displaced, room / abs(walk.push), xp.where(slots == walk.waiting, 1, _NEVER))
    reach = xp.where(exchanging, to_zero, to_kink)

    slot = argmin(reach)
    own, leaving, own_side = slots == slot, at(basic, slot), at(side, slot)
    column = walk.pending.column(tableau, slot)
    pivot = at(column, slot) * (leaving | (walk.spare_rank > 0))
    found = at(reach, slot) <= 1
    advance = remaining * choose(exchanging, 0, xp.minimum(at(reach, slot), 1))
    value, remaining = value + advance * rate, remaining - advance
    waits = found & ~leaving & ~exchanging & (pivot < SMALL_PIVOT)
    # A dependent column that can displace nothing violates its threshold only by rounding error.
    ignored = own & exchanging & ~leaving & (pivot <= DEPENDENT)
    does_pivot = found & ~waits & (leaving | (pivot > DEPENDENT))
    inverse_pivot = choose(does_pivot, 1 / pivot, np.float64(0))

    def pivoted(vector: Array, boundary: Array) -> Array:
        """`value` or `rate` in the new tableau, given the slot's correlation at its boundary."""
        move = inverse_pivot * (at(vector, slot) - choose(leaving, 0, boundary))
        own_entry = choose(leaving, -boundary - move, move)
        return xp.where(ignored, 0, xp.where(own & does_pivot, own_entry, vector - move * column))

    # A slot whose threshold is next to nothing would come straight back, on its other side.
    stays_out = _FAINT * at(overshoot, slot) < thresholds * abs(column)
    may_leave = (abs(column) > _LEAST_SHARE) & (
        stays_out | subproblem.positive | (pivot <= DEPENDENT)
    )
    full_move = own_side * at(overshoot, slot) / choose(pivot > DEPENDENT, pivot, DEPENDENT**2)
    return _Walk(
        value=pivoted(value, own_side * (at(thresholds, slot) + remaining * widening)),
        rate=pivoted(rate, -own_side * widening),
        sign=xp.where(own & does_pivot, choose(leaving, 0, own_side), sign),
        remaining=remaining,
        waiting=choose(waits, slot, choose(leaving, walk.waiting, np.int32(-1))),
        push=xp.where(waits & may_leave, full_move * column, 0),
        budget=walk.budget - 1,
        spare_rank=walk.spare_rank + does_pivot * choose(leaving, np.int32(1), np.int32(-1)),
        pending=walk.pending.pivoted(slot, column, inverse_pivot, ~leaving),
    )
