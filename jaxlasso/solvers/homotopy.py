"""Exact solves on a working set, by following the solution from one problem to the next.

Any point is optimal for *some* problem: widen every threshold by the worst violation, and shift the
linear term to balance the support. Undo both in a straight line, and the solution moves in straight
pieces, with a pivot at each kink, as in LARS (Efron et al. 2004; Osborne et al. 2000). New
candidates, the next alpha and the correction of rounding error are all this one move, and its cost
does not depend on the conditioning.

A bound other than 0 is one more kink. A slot that rests on such a *cap* can only move inwards, and
does once its correlation no longer exceeds the threshold. To the walk, its threshold is negative.
"""

import functools
from typing import Annotated, Any, Self

import numpy as np

from jaxlasso.backend.arrays import namespace
from jaxlasso.backend.flow import choose, while_loop
from jaxlasso.backend.indexing import at, with_row
from jaxlasso.backend.reductions import least, peak, reduced
from jaxlasso.backend.types import (
    Array,
    PerAlphaAndSlot,
    PerSlot,
    Scalar,
    abs,
    pytree,
    replace,
)
from jaxlasso.objective.bounds import Bounds
from jaxlasso.objective.optimality import DEPENDENT
from jaxlasso.solvers.tableau import Pending, Tableau

SMALL_PIVOT = 1e-6
"""A smaller one costs the tableau digits, so an exchange that avoids it is looked for first."""
# An exchange takes that pivot for 0. Under a ridge term above this it is not, and exchanges cycle.
_REAL_RIDGE = 1e-11
# A slot leaves in an exchange only if it has at least this share in the column that enters.
_LEAST_SHARE = 1e-5
# Nor does it leave if its threshold is below this share of the violation: it would come back.
_FAINT = 1e-3
# Pivots and moves allowed for one alpha, per slot. Exact arithmetic needs about two. A set with
# very few slots gets as many as if it had the second number.
_PIVOTS_PER_SLOT = 16
_FEW_SLOTS = 16
# As a share of the move, the distance to a kink that is never reached.
_NEVER = 2
# A share of the move that tells the side of a correlation which is exactly 0.
_TIE_BREAK = 1e-6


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
    """Those in the tableau, or None if they are `ridges`. Where they differ, a move is repeated."""
    count: Scalar
    """How many of the problems to solve."""
    rank: Scalar
    """The most slots that can be basic. Beyond it, a pivot is 0 whatever rounding makes of it."""
    slack: Scalar
    """A violation this small is rounding error."""
    precision: Scalar
    """The relative change at which the repetition stops."""
    is_retry: Scalar
    """Whether earlier rounds failed, so that exchanges are worth trying under any ridge term."""
    lower: Annotated[Array | None, "slots"] = None
    upper: Annotated[Array | None, "slots"] = None
    resting: Annotated[Array | None, "slots"] = None
    """If there may be caps, the coefficient of each slot that is not basic."""

    def within(self, bounds: Bounds, resting: Array | None) -> Self:
        """The problems under `bounds`, from a start that includes the `resting` coefficients."""
        coef = self.coef if resting is None else self.coef + resting
        return replace(self, coef=coef, lower=bounds.lower, upper=bounds.upper, resting=resting)

    def way_in(self, lean: Array, resting: Array | None) -> Array:
        """The direction in which a slot would enter: that of `lean`, unless a bound forbids it."""
        xp = namespace(lean)
        if self.lower is None:
            return xp.sign(lean)
        resting = 0 * lean if resting is None else resting
        return xp.where(
            resting == self.lower, 1, xp.where(resting == self.upper, -1, xp.sign(lean))
        )

    def cap(self, side: Array) -> Array:
        """How far from 0 the bound on that side is."""
        assert self.lower is not None
        return namespace(side).where(side > 0, self.upper, -self.lower)

    @property
    def is_one_sided(self) -> Any:
        return self.lower is not None and (self.lower == 0) | (self.upper == 0)

    @property
    def is_one_move(self) -> bool:
        """Whether there is one problem, which the tableau describes exactly."""
        return self.tableau_ridges is None and len(self.thresholds) == 1

    def gradient(self, row: Any, coef: Array, correlation: Array) -> Array:
        """Minus the gradient of the loss and of one problem's ridge term."""
        return correlation if self.ridges is None else correlation - at(self.ridges, row) * coef

    def end_of_move(
        self, row: Any, start: Array, sign: Array, value: Array, resting: Array | None = None
    ) -> tuple[Any, Any, Any]:
        """The coefficients and correlations after a move from `start`, and whether it is the last.

        `value` holds each basic slot's coefficient, and any other's correlation.
        """
        xp = namespace(start)
        coef = xp.where(sign * value > 0, value, 0)
        if resting is not None:
            coef = xp.clip(coef, self.lower, self.upper) + resting
        if self.is_one_move:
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
    resting: Annotated[Array | None, "slots"] = None


@pytree
class _Walk:
    """A place on the way to one problem's optimum."""

    value: PerSlot
    """A basic slot's coefficient, and any other's correlation."""
    rate: PerSlot
    """How much `value` would change over the whole move."""
    sign: PerSlot
    widening: Scalar
    """How far above their own the thresholds were when the move began."""
    remaining: Scalar
    """The share of the move that remains."""
    waiting: Scalar
    """A slot that must enter although its pivot is small, or -1."""
    push: PerSlot
    """How far each basic coefficient would fall if that slot entered fully.

    With caps, that slot's own entry is how far it would move.
    """
    budget: Scalar
    """How many more pivots this problem may take."""
    spare_rank: Scalar
    resting: Annotated[Array | None, "slots"]

    @property
    def goes_on(self) -> Array:
        return (self.remaining > 0) & (self.budget > 0)


@pytree
class _Progress:
    """The problems solved so far, and the move that is under way."""

    solved: Scalar
    coefs: PerAlphaAndSlot
    diagonals: PerAlphaAndSlot
    coef: PerSlot
    """Where the move began."""
    correlation: PerSlot
    walk: _Walk
    pending: Pending


def follow(subproblem: Subproblem) -> Answers:
    """Solve each problem in turn. One that runs out of pivots gives the point that it reached."""
    tableau, sign, rows = subproblem.tableau, subproblem.sign, 0 * subproblem.thresholds
    zero: Any = np.int32(0)
    scalars = 0.0 * zero, 0.0 * zero, zero
    at_rest = _Walk(sign, sign, sign, *scalars, sign, _budget(sign), zero, subproblem.resting)
    start = subproblem.coef, subproblem.correlation

    def unfinished(progress: _Progress) -> Array:
        return progress.solved < subproblem.count

    # The matrix product is outside the inner loops, so that XLA can make those one kernel.
    def until_pending_is_full(tableau: Array, progress: _Progress) -> tuple[Array, _Progress]:
        move = functools.partial(_move, subproblem, tableau)
        if subproblem.is_one_move:
            progress = move(progress)
        else:
            progress = while_loop(
                lambda progress: unfinished(progress) & progress.pending.has_room, move, progress
            )
        pending = progress.pending
        return pending.applied(tableau), replace(progress, pending=pending.cleared())

    tableau, progress = while_loop(
        lambda run: unfinished(run[1]),
        lambda run: until_pending_is_full(*run),
        (tableau, _Progress(zero, rows, rows, *start, at_rest, Pending.none(tableau))),
    )
    walk = progress.walk
    return Answers(tableau, walk.sign, progress.coefs, progress.diagonals, walk.resting)


def _budget(slots: Array) -> Any:
    return np.int32(_PIVOTS_PER_SLOT * max(len(slots), _FEW_SLOTS))


def _move(subproblem: Subproblem, tableau: Array, progress: _Progress) -> _Progress:
    """Walk towards the next problem's optimum, until there or until no more pivots can be held."""
    thresholds = at(subproblem.thresholds, progress.solved)
    walk = choose(
        progress.walk.goes_on, progress.walk, _new_walk(subproblem, tableau, thresholds, progress)
    )
    walk, pending = while_loop(
        lambda place: place[0].goes_on & place[1].has_room,
        lambda place: _pivot(subproblem, tableau, thresholds, *place),
        (walk, progress.pending),
    )
    coef, correlation, settled = subproblem.end_of_move(
        progress.solved, progress.coef, walk.sign, walk.value, walk.resting
    )
    finished = ~walk.goes_on & (settled | (walk.budget <= 0))
    coefs = with_row(progress.coefs, progress.solved, coef)
    diagonals = with_row(progress.diagonals, progress.solved, pending.diagonal)
    coef, correlation = choose(
        walk.goes_on, (progress.coef, progress.correlation), (coef, correlation)
    )
    walk = replace(
        walk,
        remaining=walk.remaining * ~finished,
        budget=choose(finished, _budget(coef), walk.budget),
    )
    return _Progress(progress.solved + finished, coefs, diagonals, coef, correlation, walk, pending)


def _new_walk(
    subproblem: Subproblem, tableau: Array, thresholds: Array, progress: _Progress
) -> _Walk:
    """The start of a move from `progress.coef`."""
    xp, sign, resting = namespace(tableau), progress.walk.sign, progress.walk.resting
    gradient = subproblem.gradient(progress.solved, progress.coef, progress.correlation)
    pull = xp.where(sign != 0, sign, subproblem.way_in(gradient, resting)) * gradient
    worst, n_basic = reduced((pull - _to_enter(thresholds, resting),), (abs(sign),))
    shift = sign * thresholds - abs(sign) * gradient
    return _Walk(
        value=xp.where(sign != 0, progress.coef, gradient),
        rate=tableau @ shift
        if subproblem.is_one_move
        else progress.pending.product(tableau, shift),
        sign=sign,
        widening=xp.maximum(worst, 0),
        remaining=xp.float64(1),
        waiting=xp.int32(-1),
        push=progress.walk.push,
        budget=progress.walk.budget - 1,
        spare_rank=subproblem.rank - n_basic.astype("int32"),
        resting=resting,
    )


def _to_enter(thresholds: Array, resting: Array | None) -> Array:
    """What the correlation of each resting slot must exceed, in its way in."""
    return (
        thresholds
        if resting is None
        else namespace(resting).where(resting == 0, thresholds, -thresholds)
    )


def _boundaries(
    subproblem: Subproblem, thresholds: Array, walk: _Walk, final: Array
) -> tuple[Array, Array]:
    """The side that each slot's value is heading for, and where on that side its next kink is.

    A basic slot's is 0 or a cap, and any other's is a threshold.
    """
    xp, sign, basic = namespace(final), walk.sign, walk.sign != 0
    # A waiting slot keeps the side that it reached, wherever an exchange would have it end.
    lean = choose(walk.waiting >= 0, walk.value + _TIE_BREAK * final, final)
    side = xp.where(basic, -sign, subproblem.way_in(lean, walk.resting))
    limit = xp.where(basic, 0, _to_enter(thresholds, walk.resting))
    if walk.resting is None:
        return side, limit
    cap = subproblem.cap(sign)
    rises = choose(walk.waiting >= 0, sign * walk.push < 0, sign * final > cap)
    return xp.where(rises, sign, side), xp.where(rises, cap, limit)


def _pivot(
    subproblem: Subproblem, tableau: Array, thresholds: Array, walk: _Walk, pending: Pending
) -> tuple[_Walk, Pending]:
    """Advance to the next kink, and move its slot into or out of the support.

    A slot with a small pivot is nearly spanned by the support, so it waits for the next call. That
    makes an *exchange*: it removes the first basic slot that the waiting one would drive to a kink.
    If there is none the slot enters after all, unless it is dependent. If it would reach a kink of
    its own before any of that, it *jumps* there without a pivot.
    """
    xp, value, rate, sign = namespace(tableau), walk.value, walk.rate, walk.sign
    remaining, widening, resting = walk.remaining, walk.widening, walk.resting
    basic, slots, exchanging = sign != 0, xp.arange(len(sign), dtype="int32"), walk.waiting >= 0

    final = value + remaining * rate
    side, limit = _boundaries(subproblem, thresholds, walk, final)
    overshoot = side * final - limit
    room = xp.maximum(xp.where(basic, limit, limit + remaining * widening) - side * value, 0)
    to_kink = xp.where(overshoot > subproblem.slack, room / (room + overshoot), _NEVER)
    # A waiting slot displaces the first coefficient that it drives to a kink, if there is one.
    displaced = basic & (-side * walk.push > xp.maximum(room, -overshoot))
    span: Any = (
        None if resting is None else xp.where(resting == 0, subproblem.cap(side), abs(resting))
    )
    to_enter = 1 if resting is None else xp.fmin(span / abs(walk.push), 1)
    to_exchange = xp.where(slots == walk.waiting, to_enter, _NEVER)
    to_exchange = xp.where(displaced, room / abs(walk.push), to_exchange)
    reach, slot = least(xp.where(exchanging, to_exchange, to_kink))
    own, leaving, own_side = slots == slot, at(basic, slot), at(side, slot)

    column = pending.column(tableau, slot)
    pivot = at(column, slot) * (leaving | (walk.spare_rank > 0))
    found = reach <= 1
    advance = remaining * choose(exchanging, 0, xp.minimum(reach, 1))
    value, remaining = value + advance * rate, remaining - advance

    is_small = pivot < SMALL_PIVOT
    if subproblem.ridges is not None:
        is_faint = at(subproblem.ridges[0], slot) < _REAL_RIDGE
        is_small &= is_faint | (pivot <= DEPENDENT) | subproblem.is_retry
    waits = found & ~leaving & ~exchanging & is_small
    # A dependent column that can displace nothing violates its threshold only by rounding error.
    ignored = own & exchanging & ~leaving & (pivot <= DEPENDENT)
    does_pivot = found & ~waits & (leaving | (pivot > DEPENDENT))
    threshold, new_sign = at(thresholds, slot), own_side
    if resting is not None:
        jumps = exchanging & ~leaving & (reach < 1)
        ignored, does_pivot = ignored & ~jumps, does_pivot & ~jumps
        # The pivot itself takes a coefficient to or from 0, so the kink is taken out meanwhile.
        kink = choose(leaving, own_side * at(limit, slot), at(resting, slot))
        value = value - own * kink * (leaving & does_pivot)
        threshold, new_sign = _to_enter(threshold, kink), choose(kink == 0, own_side, xp.sign(kink))
    inverse_pivot = choose(does_pivot, 1 / pivot, np.float64(0))

    def pivoted(vector: Array, boundary: Array) -> Array:
        """`value` or `rate` in the new tableau, given the slot's correlation at its boundary."""
        move = inverse_pivot * (at(vector, slot) - choose(leaving, 0, boundary))
        own_entry = choose(leaving, -boundary - move, move)
        return xp.where(ignored, 0, xp.where(own & does_pivot, own_entry, vector - move * column))

    value = pivoted(value, own_side * (threshold + remaining * widening))
    rate = pivoted(rate, -own_side * widening)

    # A slot whose threshold is next to nothing would come straight back, on its other side.
    full_move = own_side * at(overshoot, slot) / choose(pivot > DEPENDENT, pivot, DEPENDENT**2)
    stays_out = _FAINT * at(overshoot, slot) < thresholds * abs(column)
    stays_out |= subproblem.is_one_sided | (pivot <= DEPENDENT)
    if resting is not None:
        stays_out |= sign * full_move * column < 0  # A cap has no other side.
    walk = replace(
        walk,
        value=value,
        rate=rate,
        sign=xp.where(own & does_pivot, choose(leaving, 0, new_sign), sign),
        remaining=remaining,
        waiting=choose(waits, slot, choose(leaving, walk.waiting, np.int32(-1))),
        push=xp.where(waits & stays_out & (abs(column) > _LEAST_SHARE), full_move * column, 0),
        budget=walk.budget - 1,
        spare_rank=walk.spare_rank + does_pivot * choose(leaving, np.int32(1), np.int32(-1)),
    )
    if resting is not None:
        walk = replace(
            walk,
            value=walk.value + own * kink * (does_pivot & ~leaving),
            resting=xp.where(own & does_pivot, kink * leaving, resting),
            push=xp.where(own & waits, full_move, walk.push),
        )
        walk = _jumped(walk, own * own_side * jumps, at(span, slot), column)
    return walk, pending.pivoted(slot, column, inverse_pivot, ~leaving)


def _jumped(walk: _Walk, direction: Array, length: Array, column: Array) -> _Walk:
    """After the one slot that has a `direction`, if any, goes from one of its kinks to the next."""
    assert walk.resting is not None
    # Its way in turns round, so its widened threshold now lies on the other side of the true one.
    turn = 2 * direction * walk.widening
    value = walk.value - direction.sum() * length * column - walk.remaining * turn
    return replace(
        walk, value=value, rate=walk.rate + turn, resting=walk.resting + direction * length
    )
