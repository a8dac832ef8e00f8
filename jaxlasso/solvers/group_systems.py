"""A quadratic problem with a group penalty, and the two linear systems of a step on it.

With thresholds `t`, a group of radius `r` acts on each of its slots as a ridge term of `t**2 / r`.
So a slot's *compliance*, the inverse of all its ridge terms, is `m = r / (t**2 + r * ridge)`. The
ridge system solves the regression with those. The radial system says how fast the groups'
correlations fall as their radii grow, while that regression stays solved.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from jaxlasso.backend.arrays import divide, namespace
from jaxlasso.backend.flow import cond, scan
from jaxlasso.backend.indexing import take
from jaxlasso.backend.linalg import plus_diagonal, probe_like
from jaxlasso.backend.reductions import maximum, peak, sums_by_index
from jaxlasso.backend.types import Array, PerSlot, Scalar, abs
from jaxlasso.designs.ridge_systems import RidgeSystem
from jaxlasso.solvers.radial_system import DAMPING, RadialSystem

# The systems are made anew once a compliance has changed by this share. More saves factors, and
# costs steps.
_DRIFT = 0.3
# A compliance far below the inverse of its columns' curvature, about this, has little effect.
_SMALL_COMPLIANCE = 0.5
# Below this, an estimate of the amplification is as good as a measurement.
_HARMLESS = 1e4
# A curvature below this share of the damping is only rounding error.
_FLAT = 1e-3
# One below this share of it cannot be trusted to settle a coefficient.
_FAINT = 0.03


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

    def group_sums(self, values: Array) -> Array:
        return sums_by_index(values, self.index, self.n_groups)

    def group_norms(self, values: Array) -> Array:
        return self.group_sums(values * values) ** 0.5

    def on_slots(self, values: Array) -> Array:
        return take(values, self.index)

    def radii_of(self, coef: Array) -> Array:
        return self.group_norms(self.thresholds * coef)

    def compliance(self, radii: Array) -> tuple[Array, Array]:
        """Each slot's `m`, and the share of its ridge terms that is the group's, `t**2 * m / r`."""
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
        return cls(ridge, radial, directions=0 * ridge.compliance)

    def have_drifted(self, compliance: Array) -> Array:
        old = self.ridge.compliance
        return (old[0] < 0) | (abs(compliance - old) > _DRIFT * (_SMALL_COMPLIANCE + old)).any()

    def with_radial(self, goal: Goal, directions: Array, share: Array) -> "Systems":
        """With the radial system made anew, from the ridge system's factor."""
        matrix = self.ridge.group_hessian(directions, goal.index, goal.n_groups)
        of_ridges = goal.group_sums(divide(directions**2 * (goal.ridges + DAMPING), share))
        return Systems(self.ridge, RadialSystem.of(plus_diagonal(matrix, of_ridges)), directions)

    def newton_step(self, goal: Goal, compliance: Array, imbalance: Array) -> Array:
        """What cancelling `imbalance` adds to the coefficients, on the last step's support."""
        across, gram_move = self.ridge.solve(compliance * imbalance)
        growth = self.radial.solve(goal.group_sums(self.directions * (imbalance - gram_move)))
        return across + self.ridge.solve(self.directions * goal.on_slots(growth))[0]

    def conditioning(self, goal: Goal) -> tuple[Array, Array]:
        """The size of the inverse Hessian, and the factor by which damping shortens a step.

        Both leave out directions that are exactly flat, along which any answer is as good.
        """
        compliance = self.ridge.compliance
        xp, inverse = namespace(compliance), functools.partial(self.newton_step, goal, compliance)
        estimate = xp.maximum(maximum(compliance), self.radial.factor.diagonal().min() ** -2)

        def damped(move: Array, _: Any) -> tuple[Array, Array]:
            """Each direction of curvature `c` shrinks to `c / (c + damping)` of itself."""
            growth = self.radial.damping * goal.group_sums(self.directions * move)
            move = move - inverse(DAMPING * move + self.directions * goal.on_slots(growth))
            return move, peak(move)

        def probed() -> tuple[Array, Array]:
            # The flattest direction dominates. With `d = c + damping` there, the three sizes are
            # `1 / d`, `c / d**2` and `c**2 / d**3`, from which `d / c` and `1 / c` follow.
            move = inverse((compliance > 0) * probe_like(compliance))
            once, twice = scan(damped, move, xp.arange(2))[1]
            shortfall = xp.maximum(divide(once, twice) * (once > _FLAT * peak(move)), 1)
            # A penalty this faint would have chosen among the flat directions, unseen.
            is_faint = (goal.thresholds > 0) & (compliance * DAMPING > 1 - _FAINT)
            is_undecided = is_faint.any() & (once < _FAINT * peak(move))
            return xp.where(
                is_undecided, DAMPING**-2, xp.maximum(once, 1) * shortfall**2
            ), shortfall

        return cond(estimate < _HARMLESS, lambda: (xp.maximum(estimate, 1), xp.ones(())), probed)
