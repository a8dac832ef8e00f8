"""The group Lasso on a working set, by Newton's method in the groups' radii.

A norm is the least of `norm**2 / (2 * r) + r / 2` over `r >= 0`. So for given radii `r` the
coefficients solve a ridge regression, and what is left, the *merit*, is a smooth convex function of
the radii (Bach 2008). A step solves that regression, and then moves the radii by Newton's method,
within `r >= 0`. So groups enter and leave exactly, however ill-conditioned the columns are.

Both systems are kept from step to step and from alpha to alpha, while the radii stay close.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxlasso.backend.arrays import divide, epsilon, namespace
from jaxlasso.backend.flow import choose, cond, known, scan, updated_if, while_loop
from jaxlasso.backend.indexing import take
from jaxlasso.backend.linalg import plus_diagonal
from jaxlasso.backend.reductions import maximum, peak, sums_by_index
from jaxlasso.backend.types import Array, PerSlot, Scalar, abs
from jaxlasso.designs.ridge_systems import RidgeSystem
from jaxlasso.objective.penalties import Penalty
from jaxlasso.solvers.radial_system import DAMPING, PerGroup, RadialSystem

_MAX_STEPS = 60
# The systems are made anew once a compliance has changed by this share, or a step on old ones is
# above the second share of the last.
_DRIFT = 0.3
_SLOW = 0.4
# A compliance counts as at least this, which is about the inverse of a group's own curvature.
_STIFF = 0.5
_SHRINKAGE = 0.3
# A rise in the merit of this many rounding errors is not held against a step.
_ROUNDING_ULPS = 64
# Below this, an estimate of the amplification is as good as a measurement.
_HARMLESS = 1e4
# A curvature below this share of the damping is only rounding error.
_FLAT = 1e-3


class Goal(NamedTuple):
    """One quadratic problem, and how well to solve it."""

    index: PerSlot
    """Each slot's group."""
    n_groups: int
    thresholds: PerSlot
    """0 for the slots that are free or excluded."""
    inverse_thresholds: PerSlot
    """0 for the same slots."""
    ridges: Any
    allowed: PerSlot
    start: PerSlot
    correlation: PerSlot
    """Minus the loss's gradient at `start`."""
    precision: Scalar
    """The error that a coefficient may have, over the largest."""
    gap: Scalar
    """The duality gap to reach."""
    slack: Scalar
    """The rounding error in a correlation."""
    reduction: Any = 0.0
    """A step that is this share of the way from `start` may also be the last."""
    is_rough: Any = np.False_
    """Whether groups are missing from the set, so that one step is all that it is worth."""

    def sums(self, values: Array) -> Array:
        return sums_by_index(values, self.index, self.n_groups)

    def norms(self, values: Array) -> Array:
        return self.sums(values * values) ** 0.5

    def on_slots(self, values: Array) -> Array:
        return take(values, self.index)

    def radii(self, coef: Array) -> Array:
        return self.norms(self.thresholds * coef)

    def compliance(self, radii: Array) -> tuple[Array, Array]:
        """Each slot's, and the share of its ridge term that stands for its group's norm."""
        squares = self.thresholds * self.thresholds
        own = namespace(radii).where(squares > 0, self.on_slots(radii), 1)
        scale = self.allowed / (squares + own * (self.ridges + DAMPING))
        return own * scale, squares * scale


class Systems(NamedTuple):
    ridge: RidgeSystem
    radial: RadialSystem
    directions: PerSlot
    """That in which each group's coefficients grow with its radius, of unit norm."""

    @classmethod
    def unfactorised(cls, ridge: RidgeSystem, n_groups: int) -> "Systems":
        radial = RadialSystem.of(namespace(ridge.matrix).eye(n_groups))
        return cls(ridge, radial, ridge.compliance)

    def have_drifted(self, compliance: Array) -> Array:
        old = self.ridge.compliance
        return (old[0] < 0) | (abs(compliance - old) > _DRIFT * (_STIFF + old)).any()

    def along(self, goal: Goal, directions: Array, share: Array) -> "Systems":
        """With the radial system made anew, from the ridge system's factor."""
        matrix = self.ridge.stiffness(directions, goal.index, goal.n_groups)
        of_ridges = goal.sums(divide(directions**2 * (goal.ridges + DAMPING), share))
        return Systems(self.ridge, RadialSystem.of(plus_diagonal(matrix, of_ridges)), directions)

    def newton_step(self, goal: Goal, coef: Array, imbalance: Array) -> Array:
        """What cancelling `imbalance` adds to `coef`, whose support is the last step's."""
        across, resistance = self.ridge.relaxed(goal.compliance(goal.radii(coef))[0] * imbalance)
        growth = self.radial.solve(goal.sums(self.directions * (imbalance - resistance)))
        return across + self.ridge.relaxed(self.directions * goal.on_slots(growth))[0]

    def conditioning(self, goal: Goal, penalty: Penalty, coef: Array) -> tuple[Array, Array]:
        """The size of the inverse Hessian, and the factor by which damping shortens a step.

        Both leave out directions that are exactly flat, along which any answer is as good.
        """
        xp, moves = namespace(coef), self.ridge.compliance > 0
        estimate = xp.maximum(
            maximum(self.ridge.compliance), self.radial.lower.diagonal().min() ** -2
        )

        def damped(move: Array, _: Any) -> tuple[Array, Array]:
            """Each direction of curvature `c` shrinks to `c / (c + DAMPING)` of itself."""
            product = self.ridge.times(move) + penalty.hessian_times(coef, move)
            move = self.newton_step(goal, coef, moves * product)
            return move, peak(move)

        def probed() -> tuple[Array, Array]:
            probe = moves * xp.cos(xp.arange(len(coef), dtype="int32") ** 1.5)
            move = self.newton_step(goal, coef, probe)
            once, twice = scan(damped, move, xp.arange(2))[1]
            shortfall = xp.maximum(divide(once, twice) * (once > _FLAT * peak(move)), 1)
            return xp.maximum(once, 1) * shortfall**2, shortfall

        return cond(estimate < _HARMLESS, lambda: (xp.maximum(estimate, 1), xp.ones(())), probed)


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


def descend(goal: Goal, systems: Systems, is_wanted: Any = np.True_) -> Descent:
    radii, unknown = goal.radii(goal.start), np.inf + 0 * goal.start[0]
    anchor = _Anchor(unknown, goal.start, radii, radii)
    start = radii, goal.start, goal.correlation, anchor, unknown, unknown
    return while_loop(
        lambda state: ~state.is_done & (state.steps < _MAX_STEPS),
        lambda state: _step(goal, state),
        Descent(systems, *start, np.False_, ~is_wanted, np.int32(0)),
    )


def _step(goal: Goal, state: Descent) -> Descent:
    (compliance, share), radii = goal.compliance(state.radii), state.radii
    is_fresh = state.must_refresh | state.systems.have_drifted(compliance)
    ridge = updated_if(is_fresh, lambda ridge: ridge.factorised(compliance), state.systems.ridge)

    # Solve the ridge regression at these radii.
    push = compliance * (state.correlation - goal.ridges * state.coef) - share * state.coef
    move, resistance = ridge.relaxed(push)
    coef, correlation = state.coef + move, state.correlation - resistance

    # Move the radii, and the coefficients with them.
    pull = _Pull.of(goal, radii, compliance, share, coef, correlation)
    systems = state.systems._replace(ridge=ridge)
    systems = updated_if(is_fresh, lambda old: old.along(goal, pull.directions, share), systems)
    radial, new_radii, outward = pull.newton_move(goal, systems.radial, radii)
    new_coef = coef + ridge.relaxed(outward)[0]

    # Only a new factor gives the merit. If that has risen, go back towards where it last fell.
    anchor, has_risen = state.anchor, np.False_
    if not known(~is_fresh):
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
        strength, growth = goal.norms(pulls), share * pulls * goal.inverse_thresholds
        size = goal.norms(growth)
        return cls(strength, growth * goal.on_slots(divide(1, size)), divide(size, strength))

    def newton_move(
        self, goal: Goal, radial: RadialSystem, radii: Array
    ) -> tuple[RadialSystem, Array, Array]:
        """The system on the groups that stay in, their new radii, and the coefficients' push."""
        # The merit's slope is (1 - strength**2) / 2. With its Hessian scaled by this factor, a step
        # still descends, and is exact for a lone feature however far that has to go.
        factor = ((1 + self.strength) / 2) ** 0.5
        excess = divide(self.strength - 1, self.scale)
        excess *= (radii > 0) | (excess > goal.slack)
        radial, rise = radial.bounded_move(factor * excess, factor * self.scale * radii)
        growth = rise / factor
        new_radii = namespace(radii).maximum(radii + divide(growth, self.scale), 0) * radial.free
        return radial, new_radii, self.directions * goal.on_slots(growth)


def _merit(goal: Goal, radii: Array, coef: Array, correlation: Array) -> tuple[Array, Array]:
    """That of the ridge regression's solution `coef`, up to a constant, and its rounding error."""
    loss = (goal.start - coef) @ (goal.correlation + correlation)
    penalty = (divide(goal.radii(coef) ** 2, radii) + radii).sum() + (goal.ridges * coef) @ coef
    noise = _ROUNDING_ULPS * epsilon(float) * (abs(loss) + penalty) + goal.slack * abs(coef).sum()
    return loss + penalty, noise


def _violation(goal: Goal, coef: Array, correlation: Array) -> Array:
    """The most by which a correlation is out of balance, or beyond its group's threshold."""
    xp, thresholds, radii = namespace(coef), goal.thresholds, goal.radii(coef)
    pull = correlation - goal.ridges * coef
    share_held = (radii == 0) / xp.maximum(goal.norms(pull * goal.inverse_thresholds), 1)
    held = thresholds * thresholds * coef * goal.on_slots(divide(1, radii))
    held += pull * (thresholds > 0) * goal.on_slots(share_held)
    return peak((pull - held) * goal.allowed)
