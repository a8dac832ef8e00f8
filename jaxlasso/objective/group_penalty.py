"""The group Lasso (Yuan and Lin 2006): the features of a group enter and leave a model together.

A group's L1 term becomes the norm of `thresholds * w`, its *radius*. The thresholds differ within a
group, since they carry each column's scale. A group stays at 0 while the norm of
`correlation / thresholds`, its *strength*, is at most 1.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from jax import lax

from jaxlasso.backend.arrays import divide, epsilon, huge, is_traced, namespace, root
from jaxlasso.backend.flow import while_loop
from jaxlasso.backend.indexing import put, take, without
from jaxlasso.backend.reductions import dot, maximum, sums_by_index, total
from jaxlasso.backend.types import Array, abs, pytree, replace
from jaxlasso.objective.groups import Groups
from jaxlasso.objective.penalties import Penalty

# Newton steps for the radius after a proximal step. Each decade between thresholds may take a few.
_MAX_PROX_STEPS = 100


@pytree
class GroupPenalty(Penalty):
    """`sum(radii) + sum(ridges / 2 * w**2)`. Features with no threshold act alone."""

    groups: Groups = dataclasses.field(kw_only=True)

    def subset(self, features: Array | None) -> Self:
        return replace(super().subset(features), groups=self.groups.subset(features))

    def separable(self, features: Array) -> Array:
        is_missing = put(~self._acts_alone, features, False)
        return without(features, take(self.groups.any(is_missing), features), len(is_missing))

    def radii(self, coef: Array) -> Array:
        return self.groups.norms(self.thresholds * coef)

    def _direction(self, coef: Array) -> Array:
        """Of unit norm in each group that has a radius, and 0 in the others."""
        return divide(self.thresholds * coef, self.radii(coef))

    def _over_thresholds(self, values: Array) -> Array:
        limit = huge(values.dtype) / self.groups.largest
        ratios = divide(values, self.thresholds) * ~self.excluded
        return namespace(ratios).minimum(abs(ratios), limit)

    def _strength(self, correlation: Array) -> Array:
        return self.groups.norms(self._over_thresholds(correlation))

    def _joint_thresholds(self) -> Array:
        """The error in each correlation that can change a group's strength by 1."""
        xp, thresholds = namespace(self.thresholds), self.thresholds
        joint = divide(1, self._strength(xp.ones_like(thresholds)))
        return xp.where(self._acts_alone, thresholds, joint)

    @property
    def _acts_alone(self) -> Array:
        return self.excluded | (self.thresholds == 0)

    def value(self, coef: Array) -> Array:
        return dot(self.thresholds * self._direction(coef) + self.curvature / 2 * coef, coef)

    def gradient(self, coef: Array) -> Array:
        return self.thresholds * self._direction(coef) + self.curvature * coef

    def hessian_times(self, coef: Array, vector: Array) -> Array:
        direction, move = self._direction(coef), self.thresholds * vector
        across = move - direction * self.groups.sums(direction * move)
        return divide(self.thresholds * across, self.radii(coef)) + self.curvature * vector

    def hessian_diagonal(self, coef: Array) -> Array:
        across = self.thresholds * ~self.excluded * abs(1 - self._direction(coef) ** 2)
        return divide(self.thresholds * across, self.radii(coef)) + self.curvature

    def prox(self, pull: Array, curvature: Any, feature: Any = ...) -> Array:
        assert feature is ..., "no feature can move without its group"
        slopes, allowed = curvature + self.curvature, ~self.excluded
        z = pull * allowed / slopes
        return shrink_groups(z, self.thresholds * allowed, 1 / slopes, self.groups.sums)

    def pull(self, correlation: Array) -> Array:
        joint = self.thresholds * self._strength(correlation)
        return namespace(correlation).where(self._acts_alone, abs(correlation), joint)

    def excess(self, correlation: Array) -> Array:
        joint = self._joint_thresholds() * (self._strength(correlation) - 1)
        alone = abs(correlation) - self.thresholds
        return namespace(correlation).where(self._acts_alone, alone, joint)

    def tie_thresholds(self) -> Array:
        return Penalty(self._joint_thresholds(), self.ridges, self.excluded).tie_thresholds()

    def support(self, coef: Array) -> Array:
        return self.groups.any(coef != 0) & ~self.excluded

    def overshoot(self, coef: Array, move: Array) -> Array:
        # A move can miss the kink itself, so what counts is its part along the radius.
        outward = self.groups.sums(self._direction(coef) * self.thresholds * move)
        return divide(-outward, self.radii(coef))

    def short_of_kinks(self, coef: Array, target: Array) -> Array:
        stays = self.support(coef) & (self.overshoot(coef, target - coef) < 1)
        return namespace(coef).where(stays, target, coef)

    def dual_scale(self, coef: Array, correlation: Array, slack: Array) -> Array:
        xp, joint = namespace(correlation), self._joint_thresholds()
        ratios = divide(self.excess(correlation) + joint, joint + slack) * ~self.excluded
        return 1 / xp.maximum(maximum(ratios * (self.curvature == 0)), 1)

    def dual_gap(self, coef: Array, dual: Array, slack: Array) -> Array:
        xp, rest = namespace(coef), (dual - self.curvature * coef) * ~self.excluded
        bounded = rest * (self.thresholds > 0) / xp.maximum(self._strength(rest), 1)
        shortfall = (self.thresholds * self._direction(coef) - bounded) * coef
        gap = total(abs(sums_by_index(shortfall, self.groups.index, self.groups.count)))
        if self.ridges is None:
            return gap
        error = xp.maximum(abs(rest - bounded) - slack, 0)
        return gap + total(divide(error**2, 2 * self.ridges))


class _Search(NamedTuple):
    radii: Any
    miss: Any
    """The most by which a direction's norm was above 1, before the last step."""
    steps: Any


def shrink_groups(z: Array, weights: Any, lengths: Any, sums: Callable[[Array], Array]) -> Array:
    """The proximal step from `z` of each group's `norm(weights * w)`.

    Each entry has a step length of its own. `sums` gives each entry the sum over its group.

    With `r` the norm after the step, an entry is `z * r / (r + lengths * weights**2)`. So `r` is 0,
    or the root of a concave and nearly straight function, to which Newton's steps rise (Moré and
    Sorensen 1983). With equal weights and lengths, the first is exact.
    """
    xp, terms = namespace(z), (abs(weights * z), lengths * weights * weights)

    def newton(last: _Search, weighted: Array, offsets: Array) -> _Search:
        direction = divide(weighted, last.radii + offsets)
        norms = root(sums(direction * direction))
        rates = sums(divide(divide(direction, norms) ** 2, last.radii + offsets))
        radii = xp.maximum(last.radii + divide(norms - 1, rates), 0)
        return _Search(radii, norms.max(initial=0) - 1, last.steps + 1)

    needs_derivatives = any(map(is_traced, terms))
    fixed = lax.stop_gradient(terms) if needs_derivatives else terms
    found = while_loop(
        lambda last: (last.miss > epsilon(z.dtype) ** 0.5) & (last.steps < _MAX_PROX_STEPS),
        lambda last: newton(last, *fixed),
        newton(_Search(0, np.inf, np.int32(0)), *fixed),
    )
    # Two steps from a root leave it there, with its first three derivatives.
    radii = (newton(newton(found, *terms), *terms) if needs_derivatives else found).radii
    return z * divide(radii, radii + terms[1], otherwise=1)
