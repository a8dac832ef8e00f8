"""The elastic net, whose methods are what the solvers may ask of any penalty."""

import dataclasses
from typing import Any, Self

import numpy as np

from jaxlasso.backend.arrays import divide, huge, namespace
from jaxlasso.backend.indexing import take
from jaxlasso.backend.reductions import dot, maximum, total
from jaxlasso.backend.types import Array, abs, pytree, replace, static
from jaxlasso.objective.bounds import Bounds
from jaxlasso.objective.groups import Groups


def shrink(z: Array, threshold: Array) -> Array:
    """`z` moved towards 0 by `threshold`. With no threshold this is `z`, in its derivative too."""
    xp = namespace(z)
    return xp.where(abs(z) < threshold, 0, z - xp.sign(z) * threshold)


@pytree
class Penalty:
    """The elastic net, `sum(thresholds * |w| + ridges / 2 * w**2)`, on scaled coefficients `w`.

    At several alphas, the arrays have a row each. `BoundedPenalty` and `GroupPenalty` extend it.
    """

    thresholds: Array
    """The correlation that each feature must exceed to be non-zero."""
    ridges: Array | None
    """The curvature that it adds to each feature, or None if the options rule any out."""
    excluded: Array
    """Features held at 0: constant columns, and those of infinite weight."""
    smooth: bool = static(default=False, kw_only=True)
    """Whether the options rule out any kink at 0, so that a linear solve finds the optimum."""
    bounds: Bounds | None = dataclasses.field(default=None, kw_only=True)
    groups: Groups | None = dataclasses.field(default=None, kw_only=True)

    @property
    def curvature(self) -> Any:
        return 0.0 if self.ridges is None else self.ridges

    @property
    def has_caps(self) -> bool:
        """Whether a coefficient may be held at a bound other than 0."""
        return self.bounds is not None and self.bounds.has_caps

    @property
    def largest_group(self) -> int:
        """The most features that must enter a model together."""
        return 1 if self.groups is None else self.groups.largest

    def times(self, alpha: Array) -> Self:
        """The penalty at one alpha, or at each of a vector. Excluded features get out of reach."""
        xp, limit = namespace(self.thresholds), huge(self.thresholds.dtype)
        alpha = xp.minimum(alpha, limit)[..., None]
        thresholds = xp.where(self.excluded, limit, alpha * self.thresholds)
        ridges = None if self.ridges is None else alpha * self.ridges
        return replace(self, thresholds=thresholds, ridges=ridges)

    def over(self, unit: Array) -> Self:
        """The penalty divided by a number, or each of its rows by one of a vector."""
        ridges = None if self.ridges is None else self.ridges / unit[..., None]
        thresholds = self.thresholds / unit[..., None]
        return replace(self, thresholds=thresholds, ridges=ridges)

    def row(self, index: int) -> Self:
        """The penalty at one of several alphas."""
        ridges = None if self.ridges is None else self.ridges[index]
        return replace(self, thresholds=self.thresholds[index], ridges=ridges)

    def subset(self, features: Array | None) -> Self:
        """The penalty on a working set, whose vacant slots are excluded. None is every feature."""
        if features is None:
            return self
        ridges = None if self.ridges is None else take(self.ridges, features)
        excluded = take(self.excluded, features) | (features >= len(self.excluded))
        thresholds = take(self.thresholds, features)
        return replace(self, thresholds=thresholds, ridges=ridges, excluded=excluded)

    def separable(self, features: Array) -> Array:
        """A working set, less the features that cannot do without others which it lacks."""
        return features

    def of_free_features(self) -> "Penalty":
        """The penalty that excludes every feature with a threshold."""
        return Penalty(self.thresholds, None, self.excluded | (self.thresholds != 0), smooth=True)

    def value(self, coef: Array) -> Array:
        slope = (
            self.thresholds
            if self.ridges is None
            else self.thresholds + self.ridges / 2 * abs(coef)
        )
        return dot(slope, abs(coef))

    def gradient(self, coef: Array) -> Array:
        """The gradient where `coef` is not 0, and 0 elsewhere."""
        gradient = self.thresholds * namespace(coef).sign(coef)
        return gradient if self.ridges is None else gradient + self.ridges * coef

    def hessian_times(self, coef: Array, vector: Array) -> Array:
        """The product with its Hessian at `coef`, away from any kink."""
        return self.curvature * vector

    def hessian_diagonal(self, coef: Array) -> Array:
        return self.curvature + namespace(coef).zeros_like(coef)

    def prox(self, pull: Array, curvature: Any, feature: Any = ...) -> Array:
        """The `w` that minimises `curvature / 2 * w**2 - pull * w` plus the penalty."""
        ridges = 0 if self.ridges is None else self.ridges[feature]
        return shrink(pull, self.thresholds[feature]) / (curvature + ridges)

    def feasible(self, coef: Array) -> Array:
        """The nearest coefficients that the constraints allow."""
        return namespace(coef).where(self.excluded, 0, coef)

    def pull(self, correlation: Array) -> Array:
        """How hard each correlation pulls its feature away from 0, in an allowed direction."""
        return abs(correlation)

    def excess(self, correlation: Array) -> Array:
        """Positive where a coefficient of 0 would not be optimal."""
        return self.pull(correlation) - self.thresholds

    def excess_at(self, coef: Array, correlation: Array) -> Array:
        """Positive where a feature that is not `basic` should leave its kink."""
        return self.excess(correlation)

    def tie_thresholds(self) -> Array:
        """The thresholds, for judging whether a tie with one is real.

        No threshold at all is never lost in rounding, and a ridge term leaves no real ties.
        """
        xp = namespace(self.thresholds)
        thresholds = xp.where(self.thresholds == 0, np.inf, self.thresholds)
        return thresholds if self.ridges is None else xp.where(self.ridges > 0, 0, thresholds)

    def support(self, coef: Array) -> Array:
        """The features that are in the model."""
        return coef != 0

    def basic(self, coef: Array) -> Array:
        """Those of them that no bound holds, so that their correlations must balance."""
        return self.support(coef)

    def cap_sides(self, coef: Array) -> Any:
        """1 for a coefficient on an upper cap, -1 on a lower one, or 0. None if there are none."""
        return None

    def pinned(self, coef: Array, sides: Any) -> Array:
        """`coef`, with the cap itself wherever `sides` names one."""
        return coef

    def movable(self, coef: Array) -> Array:
        """The features at whose coefficients the penalty has no kink."""
        return self.support(coef) | (self.thresholds == 0)

    def overshoot(self, coef: Array, move: Array) -> Array:
        """A move from `coef` over the way to each feature's next kink: above 1 if it passes it."""
        return divide(-move * coef * (self.thresholds > 0), coef * coef)

    def stopped_at_kinks(self, coef: Array, move: Array) -> Array:
        """`coef + move`, except that a feature stops at any kink that it meets."""
        return namespace(coef).where(self.overshoot(coef, move) > 1, 0, coef + move)

    def short_of_kinks(self, coef: Array, target: Array) -> Array:
        """`target`, but `coef` for the features that are at a kink, or would meet one."""
        return namespace(coef).where(coef * target > 0, target, coef)

    @property
    def free(self) -> Array:
        """The features on which it has no hold, other than by bounds."""
        return (self.thresholds == 0) & (self.curvature == 0) & ~self.excluded

    def is_endless(self, direction: Array) -> Any:
        """For each feature, whether no bound lies in that direction."""
        return True

    def dual_scale(self, coef: Array, correlation: Array, slack: Array) -> Array:
        """The largest factor, at most 1, that makes `correlation` feasible to within `slack`."""
        ratios = divide(self.pull(correlation), self.thresholds + slack)
        # A ridge term makes any correlation feasible.
        ratios = ratios if self.ridges is None else ratios * (self.ridges == 0)
        return 1 / namespace(ratios).maximum(maximum(ratios), 1)

    def dual_gap(self, coef: Array, dual: Array, slack: Array) -> Array:
        """The penalty's share of the duality gap, for feasible correlations `dual`.

        It is a sum of terms that are not negative, so it keeps its digits as it nears 0.
        """
        xp, thresholds = namespace(coef), self.thresholds
        bounded = xp.minimum(xp.maximum(dual, -thresholds), thresholds)
        terms = abs(thresholds * abs(coef) - bounded * coef)
        if self.ridges is not None:
            error = xp.maximum(abs(dual - bounded - self.ridges * coef) - slack, 0)
            terms += divide(error**2, 2 * self.ridges)
        return total(terms)
