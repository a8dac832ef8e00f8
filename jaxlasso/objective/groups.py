"""The group Lasso (Yuan and Lin 2006): the features of a group enter and leave a model together.

A group's L1 term becomes the norm of `thresholds * w`, its *radius*. The thresholds differ within a
group, since they carry each column's scale. A group stays at 0 while the norm of
`correlation / thresholds`, its *strength*, is at most 1.
"""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from jax import lax

from jaxlasso.backend.arrays import divide, epsilon, huge, is_traced, namespace, root
from jaxlasso.backend.flow import while_loop
from jaxlasso.backend.indexing import put, take, without
from jaxlasso.backend.reductions import dot, maximum, sums_by_index, total
from jaxlasso.backend.types import Array, abs, pytree, replace, static
from jaxlasso.objective.penalties import Penalty

# Newton steps for the radius after a proximal step. Each decade between thresholds may take a few.
_MAX_PROX_STEPS = 100


@pytree
class Groups:
    """Which group each feature is in. A value that belongs to a group is held by each of them."""

    index: Array
    """From 0 to `count - 1`."""
    size: Array
    """That of each feature's group."""
    count: int = static()
    largest: int = static()

    @classmethod
    def of(cls, index: np.ndarray) -> Self:
        sizes = np.bincount(index).astype("int32")
        return cls(index.astype("int32"), sizes[index], len(sizes), int(sizes.max()))

    def sums(self, values: Array) -> Array:
        """For each feature, the sum over its group, along the last axis."""
        return take(sums_by_index(values, self.index, self.count), self.index)

    def norms(self, values: Array) -> Array:
        return root(self.sums(values * values))

    def any(self, flags: Array) -> Array:
        return self.sums(flags.astype("int32")) > 0

    def root_mean_square(self, values: Array) -> Array:
        return root(self.sums(values * values) / self.size.astype(values.dtype))

    def n_among(self, flags: Array) -> Array:
        """How many groups have a feature among `flags`."""
        return (sums_by_index(flags.astype("int32"), self.index, self.count) > 0).sum(-1)

    def is_constant(self, values: Array) -> Any:
        """Whether the features of every group have the same value."""
        xp = namespace(values)
        order = xp.argsort(self.index)
        index, values = take(xp.asarray(self.index), order), take(values, order)
        return ((values[1:] == values[:-1]) | (index[1:] != index[:-1])).all()

    def subset(self, features: Array | None) -> Self:
        return replace(self, index=take(self.index, features), size=take(self.size, features))

    def repeated(self, n_classes: int) -> Self:
        """Those of a multinomial model, in which each class has groups of its own."""
        xp = namespace(self.index)
        index = (self.index + self.count * xp.arange(n_classes, dtype="int32")[:, None]).ravel()
        size = xp.tile(self.size, n_classes)
        return replace(self, index=index, size=size, count=n_classes * self.count)


@pytree
class GroupPenalty(Penalty):
    """`sum(radii) + sum(ridges / 2 * w**2)`. Features with no threshold act alone."""

    has_groups: ClassVar[bool] = True

    groups: Groups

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


def shrink_groups(z: Array, weights: Any, lengths: Any, sums: Callable[[Array], Array]) -> Array:
    """The proximal step from `z` of each group's `norm(weights * w)`.

    Each entry has a step length of its own. `sums` gives each entry the sum over its group.

    With `r` the norm after the step, an entry is `z * r / (r + lengths * weights**2)`. So `r` is 0,
    or the root of a concave and nearly straight function, to which Newton's steps rise (Moré and
    Sorensen 1983). With equal weights and lengths, the first is exact.
    """
    xp, terms = namespace(z), (weights * z, lengths * weights * weights)

    def newton(radii: Any, weighted: Array, offsets: Array) -> tuple[Array, Array]:
        direction = divide(weighted, radii + offsets)
        norms = root(sums(direction * direction))
        rates = sums(divide(divide(direction, norms) ** 2, radii + offsets))
        return xp.maximum(radii + divide(norms - 1, rates), 0), norms.max(initial=0) - 1

    fixed = lax.stop_gradient(terms) if is_traced(z) or is_traced(terms[1]) else terms
    radii, *_ = while_loop(
        lambda run: (run[1] > epsilon(z.dtype) ** 0.5) & (run[2] < _MAX_PROX_STEPS),
        lambda run: (*newton(run[0], *fixed), run[2] + 1),
        (*newton(0, *fixed), np.int32(0)),
    )
    if fixed is not terms:
        # Two steps from a root leave it there, with its first three derivatives.
        radii = newton(newton(radii, *terms)[0], *terms)[0]
    return z * divide(radii, radii + terms[1], otherwise=1)
