"""The elastic net within bounds, of which `positive` is one case.

A bound of 0 closes one side of the kink at 0. Any other, a *cap*, is one more kink: a coefficient
rests there for as long as its correlation pulls outwards harder than the penalty pulls back.
"""

import dataclasses
from typing import Any, Self

from jaxlasso.backend.arrays import divide, huge, namespace
from jaxlasso.backend.indexing import take
from jaxlasso.backend.types import Array, abs, pytree, replace
from jaxlasso.objective.bounds import Bounds
from jaxlasso.objective.penalties import Penalty


@pytree
class BoundedPenalty(Penalty):
    bounds: Bounds = dataclasses.field(kw_only=True)

    def subset(self, features: Array | None) -> Self:
        lower, upper = take(self.bounds.lower, features), take(self.bounds.upper, features)
        return replace(super().subset(features), bounds=Bounds(lower, upper, self.has_caps))

    def of_free_features(self) -> Penalty:
        return replace(self, excluded=super().of_free_features().excluded)

    def prox(self, pull: Array, curvature: Any, feature: Any = ...) -> Array:
        own = Bounds(self.bounds.lower[feature], self.bounds.upper[feature], self.has_caps)
        return own.clipped(super().prox(pull, curvature, feature))

    def feasible(self, coef: Array) -> Array:
        return super().feasible(self.bounds.clipped(coef))

    def pull(self, correlation: Array) -> Array:
        xp, bounds = namespace(correlation), self.bounds
        allowed = xp.where(bounds.upper == 0, -correlation, abs(correlation))
        return xp.where(bounds.lower == 0, correlation, allowed)

    def excess_at(self, coef: Array, correlation: Array) -> Array:
        if not self.has_caps:
            return self.excess(correlation)
        xp = namespace(coef)
        inward = xp.sign(coef) * (self.gradient(coef) - correlation)
        return xp.where(coef == 0, self.excess(correlation), inward)

    def basic(self, coef: Array) -> Array:
        return (coef != 0) & (coef > self.bounds.lower) & (coef < self.bounds.upper)

    def cap_sides(self, coef: Array) -> Any:
        return namespace(coef).sign(coef) * ~self.basic(coef) if self.has_caps else None

    def pinned(self, coef: Array, sides: Any) -> Array:
        return coef if sides is None else self.bounds.pinned(coef, sides)

    def movable(self, coef: Array) -> Array:
        return super().movable(coef) & (coef > self.bounds.lower) & (coef < self.bounds.upper)

    def overshoot(self, coef: Array, move: Array) -> Array:
        xp = namespace(coef)
        way = xp.where(move > 0, self.bounds.upper - coef, coef - self.bounds.lower)
        return xp.maximum(super().overshoot(coef, move), divide(abs(move), way))

    def stopped_at_kinks(self, coef: Array, move: Array) -> Array:
        passes_zero = super().overshoot(coef, move) > 1
        return namespace(coef).where(passes_zero, 0, self.bounds.clipped(coef + move))

    def short_of_kinks(self, coef: Array, target: Array) -> Array:
        stays_basic = (coef * target > 0) & self.basic(coef) & self.basic(target)
        return namespace(coef).where(stays_basic, target, coef)

    def is_endless(self, direction: Array) -> Any:
        way = namespace(direction).where(direction > 0, self.bounds.upper, -self.bounds.lower)
        return way >= huge(way.dtype)

    def dual_scale(self, coef: Array, correlation: Array, slack: Array) -> Array:
        return super().dual_scale(coef, self._unabsorbed(coef, correlation), slack)

    def dual_gap(self, coef: Array, dual: Array, slack: Array) -> Array:
        return super().dual_gap(coef, self._unabsorbed(coef, dual), slack)

    def _unabsorbed(self, coef: Array, correlation: Array) -> Array:
        """`correlation`, less the multipliers of the bounds that coefficients are on.

        A gap that ignores the other bounds is still an upper bound, however far away they are.
        """
        xp, gradient = namespace(coef), self.gradient(coef)
        correlation = xp.where(
            coef >= self.bounds.upper, xp.minimum(correlation, gradient), correlation
        )
        return xp.where(coef <= self.bounds.lower, xp.maximum(correlation, gradient), correlation)
