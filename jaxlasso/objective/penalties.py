"""Penalties: what keeps coefficients small, or at 0."""

from typing import Any, Self

import numpy as np

from jaxlasso.backend.arrays import divide, huge, namespace
from jaxlasso.backend.indexing import take
from jaxlasso.backend.reductions import dot, maximum, total
from jaxlasso.backend.types import Array, abs, pytree, replace, static


def shrink(z: Array, threshold: Array, positive: bool = False) -> Array:
    """`z` moved towards 0 by `threshold`. With no threshold this is `z`, in its derivative too."""
    xp = namespace(z)
    if positive:
        return xp.where(z < threshold, 0, z - threshold)
    return xp.where(abs(z) < threshold, 0, z - xp.sign(z) * threshold)


@pytree
class Penalty:
    """The elastic net, `sum(thresholds * |w| + ridges / 2 * w**2)`, on scaled coefficients `w`.

    Its methods are all that the solvers know of it. At several alphas, the arrays have a row each.
    """

    thresholds: Array
    """The correlation that each feature must exceed to be non-zero."""
    ridges: Array | None
    """The curvature that it adds to each feature, or None if the options rule any out."""
    excluded: Array
    """Features held at 0: constant columns, and those of infinite weight."""
    positive: bool = static(default=False)
    smooth: bool = static(default=False)
    """Whether the options rule out any kink at 0, so that a linear solve finds the optimum."""

    @property
    def curvature(self) -> Any:
        return 0.0 if self.ridges is None else self.ridges

    def times(self, alpha: Array) -> Self:
        """The penalty at one alpha, or at each of a vector. Excluded features get out of reach."""
        xp, limit = namespace(self.thresholds), huge(self.thresholds.dtype)
        alpha = xp.minimum(alpha, limit)[..., None]
        thresholds = xp.where(self.excluded, limit, alpha * self.thresholds)
        ridges = None if self.ridges is None else alpha * self.ridges
        return type(self)(thresholds, ridges, self.excluded, self.positive, self.smooth)

    def over(self, unit: Array) -> Self:
        """The penalty divided by a number, or each of its rows by one of a vector."""
        ridges = None if self.ridges is None else self.ridges / unit[..., None]
        thresholds = self.thresholds / unit[..., None]
        return type(self)(thresholds, ridges, self.excluded, self.positive, self.smooth)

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
        return type(self)(
            take(self.thresholds, features), ridges, excluded, self.positive, self.smooth
        )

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

    def prox(self, pull: Array, curvature: Any, feature: Any = ...) -> Array:
        """The `w` that minimises `curvature / 2 * w**2 - pull * w` plus the penalty."""
        ridges = 0 if self.ridges is None else self.ridges[feature]
        return shrink(pull, self.thresholds[feature], self.positive) / (curvature + ridges)

    def feasible(self, coef: Array) -> Array:
        """The nearest coefficients that the constraints allow."""
        xp = namespace(coef)
        return xp.where(self.excluded, 0, xp.maximum(coef, 0) if self.positive else coef)

    def pull(self, correlation: Array) -> Array:
        """How hard each correlation pulls its feature away from 0, in an allowed direction."""
        return correlation if self.positive else abs(correlation)

    def excess(self, correlation: Array) -> Array:
        """Positive where a coefficient of 0 would not be optimal."""
        return self.pull(correlation) - self.thresholds

    def tie_thresholds(self) -> Array:
        """The thresholds, for judging whether a tie with one is real.

        No threshold at all is never lost in rounding, and a ridge term leaves no real ties.
        """
        xp = namespace(self.thresholds)
        thresholds = xp.where(self.thresholds == 0, np.inf, self.thresholds)
        return thresholds if self.ridges is None else xp.where(self.ridges > 0, 0, thresholds)

    def movable(self, coef: Array) -> Array:
        """The features at whose coefficients the penalty has no kink."""
        return (coef != 0) if self.positive else (coef != 0) | (self.thresholds == 0)

    @property
    def free(self) -> Array:
        """The features on which it has no hold, other than on their sign."""
        return (self.thresholds == 0) & (self.curvature == 0) & ~self.excluded

    def dual_scale(self, correlation: Array, slack: Array) -> Array:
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
        bounded = xp.minimum(dual if self.positive else xp.maximum(dual, -thresholds), thresholds)
        terms = abs(thresholds * abs(coef) - bounded * coef)
        if self.ridges is not None:
            error = xp.maximum(abs(dual - bounded - self.ridges * coef) - slack, 0)
            terms += divide(error**2, 2 * self.ridges)
        return total(terms)
