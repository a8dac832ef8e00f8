"""The group Lasso on a working set, by Newton's method in the groups' radii.

A norm is the least of `norm**2 / (2 * r) + r / 2` over `r >= 0`. So for given radii `r` the
coefficients solve a ridge regression, and what is left, the *merit*, is a smooth convex function of
the radii (Bach 2008). Its slope in a group's radius is `(1 - strength**2) / 2`, and its Hessian is
the radial system of `group_systems.py`, scaled by the strengths.

A step solves the regression, and then moves the radii by Newton's method, within `r >= 0`. So
groups enter and leave exactly, however ill-conditioned the columns are. Both systems are kept from
step to step and from alpha to alpha, while the radii stay close.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxlasso.backend.arrays import divide, epsilon, namespace
from jaxlasso.backend.flow import choose, known, updated_if, while_loop
from jaxlasso.backend.reductions import peak
from jaxlasso.backend.types import Array, PerSlot, Scalar, abs
from jaxlasso.solvers.group_systems import Goal, Systems
from jaxlasso.solvers.radial_system import PerGroup, RadialSystem

# For one alpha in a round. The next round goes on from where they end.
_MAX_STEPS = 60
# Old systems serve while each step is below this share of the last.
_SLOW = 0.4
# A move that raised the merit is tried again at this share of its length.
_SHRINKAGE = 0.3
# A rise in the merit of this many rounding errors is not held against a step.
_ROUNDING_ULPS = 64


class _Anchor(NamedTuple):
    """The last place where the merit is known, and a move from there that lowers it."""

    merit: Scalar
    coef: PerSlot
    radii: PerGroup
    move: PerGroup


class Descent(NamedTuple):
    systems: Systems
    radii: PerGroup
    coef: PerSlot
    correlation: PerSlot
    anchor: _Anchor
    length: Scalar
    """That of the last step."""
    unbalanced: Scalar
    must_refresh: Any
    is_done: Any
    steps: Any

    @property
    def error(self) -> Array:
        """What the steps that would follow add up to, and at least the imbalance."""
        return namespace(self.coef).maximum(_SLOW / (1 - _SLOW) * self.length, self.unbalanced)


def descend(
    goal: Goal, systems: Systems, is_wanted: Any = np.True_, must_refresh: Any = np.False_
) -> Descent:
    radii, unknown = goal.radii_of(goal.start), np.inf + 0 * goal.start[0]
    start = Descent(
        systems,
        radii,
        goal.start,
        goal.correlation,
        _Anchor(unknown, goal.start, radii, radii),
        length=unknown,
        unbalanced=unknown,
        must_refresh=must_refresh,
        is_done=~is_wanted,
        steps=np.int32(0),
    )
    return while_loop(
        lambda state: ~state.is_done & (state.steps < _MAX_STEPS),
        lambda state: _step(goal, state),
        start,
    )


def _step(goal: Goal, state: Descent) -> Descent:
    (compliance, share), radii = goal.compliance(state.radii), state.radii
    is_fresh = state.must_refresh | state.systems.have_drifted(compliance)
    ridge = updated_if(is_fresh, lambda ridge: ridge.factorised(compliance), state.systems.ridge)

    # Solve the ridge regression at these radii.
    rhs = compliance * (state.correlation - goal.ridges * state.coef) - share * state.coef
    move, gram_move = ridge.solve(rhs)
    coef, correlation = state.coef + move, state.correlation - gram_move

    # Move the radii, and the coefficients with them.
    pull = _Pull.of(goal, radii, compliance, share, coef, correlation)
    systems = state.systems._replace(ridge=ridge)
    systems = updated_if(
        is_fresh, lambda old: old.with_radial(goal, pull.directions, share), systems
    )
    radial, new_radii, outward = pull.newton_move(goal, systems.radial, radii)
    new_coef = coef + ridge.solve(outward)[0]

    # Only a new factor gives the merit. If that has risen, go back towards where it last fell.
    anchor, has_risen = state.anchor, np.False_
    if not known(~is_fresh | goal.is_rough):
        merit, noise = _merit(goal, radii, coef, correlation)
        has_risen = is_fresh & ~(merit <= anchor.merit + noise)
        here = _Anchor(merit, coef, radii, new_radii - radii)
        anchor = choose(is_fresh & ~has_risen, here, anchor)
        anchor = anchor._replace(move=anchor.move * choose(has_risen, _SHRINKAGE, 1.0))
        retreat = anchor.radii + anchor.move, anchor.coef
        new_radii, new_coef = choose(has_risen, retreat, (new_radii, new_coef))

    new_coef = new_coef * ((goal.on_slots(new_radii) > 0) | (goal.thresholds == 0))
    correlation = goal.correlation - ridge.times(new_coef - goal.start)
    length = choose(has_risen, np.float64(np.inf), peak(move) + peak(new_coef - coef))
    is_slow = ~(length <= _SLOW * state.length)
    reached = Descent(
        systems._replace(radial=radial),
        new_radii,
        new_coef,
        correlation,
        anchor,
        length,
        _violation(goal, new_coef, correlation),
        must_refresh=has_risen | is_slow,
        is_done=np.False_,
        steps=state.steps + 1,
    )
    return reached._replace(is_done=~has_risen & _suffices(goal, reached, is_fresh | ~is_slow))


def _suffices(goal: Goal, state: Descent, is_converging: Any) -> Array:
    is_close = state.error <= goal.precision * peak(state.coef)
    if not known(~is_close):
        is_close &= state.unbalanced * abs(state.coef).sum() <= goal.gap
    if not known(goal.reduction == 0):
        is_close |= state.length < goal.reduction * peak(state.coef - goal.start)
    return (is_close & is_converging) | (state.unbalanced <= goal.slack) | goal.is_rough


class _Pull(NamedTuple):
    """How the groups would grow from a solution of the ridge regression."""

    strength: PerGroup
    """Above 1 for a group that should."""
    directions: PerSlot
    """Of unit norm in each group."""
    scale: PerGroup
    """How far the coefficients go in that direction for each unit of radius."""

    @classmethod
    def of(
        cls,
        goal: Goal,
        radii: Array,
        compliance: Array,
        share: Array,
        coef: Array,
        correlation: Array,
    ) -> "_Pull":
        # These two are equal at a solution. Each keeps its digits where the other loses them.
        pulls = namespace(coef).where(
            compliance > 1,
            goal.thresholds * coef * goal.on_slots(divide(1, radii)),
            (correlation - goal.ridges * coef) * goal.inverse_thresholds,
        )
        strength, growth = goal.group_norms(pulls), share * pulls * goal.inverse_thresholds
        size = goal.group_norms(growth)
        return cls(strength, growth * goal.on_slots(divide(1, size)), divide(size, strength))

    def newton_move(
        self, goal: Goal, radial: RadialSystem, radii: Array
    ) -> tuple[RadialSystem, Array, Array]:
        """The system on the groups that stay in, their new radii, and the growth of each slot."""
        # The true Hessian has `strength` for this factor. With this one a step still descends, and
        # is exact for a lone feature however far that has to go.
        factor = ((1 + self.strength) / 2) ** 0.5
        excess = divide(self.strength - 1, self.scale)
        excess *= (radii > 0) | (excess > goal.slack)
        radial, rise = radial.bounded_move(factor * excess, factor * self.scale * radii)
        growth = rise / factor
        new_radii = namespace(radii).maximum(radii + divide(growth, self.scale), 0) * radial.active
        return radial, new_radii, self.directions * goal.on_slots(growth)


def _merit(goal: Goal, radii: Array, coef: Array, correlation: Array) -> tuple[Array, Array]:
    """That of the ridge regression's solution `coef`, up to a constant, and its rounding error."""
    loss = (goal.start - coef) @ (goal.correlation + correlation)
    penalty = (divide(goal.radii_of(coef) ** 2, radii) + radii).sum() + (goal.ridges * coef) @ coef
    noise = _ROUNDING_ULPS * epsilon(float) * (abs(loss) + penalty) + goal.slack * abs(coef).sum()
    return loss + penalty, noise


def _violation(goal: Goal, coef: Array, correlation: Array) -> Array:
    """The most by which a correlation is out of balance, or beyond its group's threshold."""
    xp, thresholds, radii = namespace(coef), goal.thresholds, goal.radii_of(coef)
    pull = correlation - goal.ridges * coef
    share_held = (radii == 0) / xp.maximum(goal.group_norms(pull * goal.inverse_thresholds), 1)
    held = thresholds * thresholds * coef * goal.on_slots(divide(1, radii))
    held += pull * (thresholds > 0) * goal.on_slots(share_held)
    return peak((pull - held) * goal.allowed)
