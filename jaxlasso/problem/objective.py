"""The penalised least-squares problem, on the solvers' scale."""

import dataclasses
from typing import Self

from jaxlasso.problem.arrays import (
    Array,
    cached_on_host,
    epsilon,
    huge,
    namespace,
    pytree,
    root,
    static,
    take,
)
from jaxlasso.problem.data import Data
from jaxlasso.problem.design import Design, Response

# Units in the last place that a computed correlation may be off by, for 4- and 8-byte numbers.
# Too few stall a solve and too many blunt it, which only float32 has to fear.
_ROUNDING_ULPS = {4: 2, 8: 32}


@pytree
class Penalty:
    """The options that shape the penalty, as the user gave them."""

    l1_ratio: Array
    weights: Array | None = None
    adaptive_weights: Array | None = None
    standardize: bool = static(default=False)
    positive: bool = static(default=False)


@pytree
class Problem:
    """A Lasso problem. Built by `make_problem`, and passed to the step functions.

    Inside, each column has a weighted mean square of 1, and the penalty is
    `alpha * sum(l1 * |w| + l2 / 2 * w**2)` for coefficients `w` on that scale.

    Attributes:
        alpha: The strength of the penalty. `dataclasses.replace` gives the problem at another.
    """

    design: Design
    response: Response
    alpha: Array
    l1: Array
    l2: Array
    excluded: Array
    """Features held at 0: constant columns, and those of infinite weight."""
    rank: Array
    """A bound on the design's rank: its rows of positive weight, less one for an intercept."""
    valid: Array
    positive: bool = static()

    @cached_on_host
    def thresholds(self) -> Array:
        """The correlation that each feature must exceed to be non-zero."""
        xp, out_of_reach = namespace(self.l1), huge(self.l1.dtype)
        thresholds = xp.minimum(self.alpha[..., None] * self.l1, out_of_reach)
        return xp.where(self.excluded, out_of_reach, thresholds)

    @cached_on_host
    def ridges(self) -> Array:
        """The curvature that the penalty adds to each feature."""
        return self.alpha[..., None] * self.l2

    def at(self, alpha: Array) -> Self:
        """The same problem at another alpha, or at each of a vector of them."""
        return type(self)(
            self.design,
            self.response,
            alpha,
            self.l1,
            self.l2,
            self.excluded,
            self.rank,
            self.valid,
            self.positive,
        )

    def on_slots(self, features: Array) -> Self:
        """The penalty on a working set's slots. A vacant slot acts as a column of zeros."""
        l1, l2 = take(self.l1, features), take(self.l2, features)
        excluded = ~take(~self.excluded, features)
        return dataclasses.replace(self, l1=l1, l2=l2, excluded=excluded)

    def restricted(self, features: Array) -> Self:
        """The problem on some columns alone."""
        return dataclasses.replace(self.on_slots(features), design=self.design.restricted(features))

    def for_products(self) -> Self:
        """The same problem in a form that suits a long run of products."""
        return dataclasses.replace(self, design=self.design.for_products())

    def summarised(self) -> Self:
        """The same problem with the whole Gram matrix at hand, if the data is tall."""
        design, response = self.design.summarised(self.response)
        return dataclasses.replace(self, design=design, response=response)

    def pull(self, correlation: Array) -> Array:
        """How hard each correlation pulls its feature away from 0, in an allowed direction."""
        return correlation if self.positive else abs(correlation)

    def rounding(self, coef: Array) -> Array:
        """The error that the floating-point type leaves in a correlation at `coef`."""
        size = root(self.response.mean_square) + root((coef * coef).sum(-1))
        return _ROUNDING_ULPS[coef.dtype.itemsize] * epsilon(coef.dtype) * size

    def objective(self, coef: Array, mean_square: Array) -> Array:
        penalty = self.thresholds * abs(coef) + self.ridges / 2 * coef * coef
        return mean_square / 2 + penalty.sum(-1)

    def feasible(self, coef: Array) -> Array:
        """The nearest coefficients that the constraints allow."""
        xp = namespace(coef)
        return xp.where(self.excluded, 0, xp.maximum(coef, 0) if self.positive else coef)

    def in_user_units(self, coef: Array) -> tuple[Array, Array]:
        """The slopes and the intercept that scaled coefficients stand for."""
        slopes = coef * self.design.scaling.inverse_norm
        return slopes, self.response.offset - slopes @ self.design.scaling.offset


def penalise(data: Data, penalty: Penalty, alpha: Array) -> Problem:
    scaling = data.design.scaling
    xp, out_of_reach = namespace(scaling.norm), huge(scaling.norm.dtype)
    unit = scaling.inverse_norm * (scaling.spread if penalty.standardize else 1)
    l1, l2 = penalty.l1_ratio * unit, (1 - penalty.l1_ratio) * unit * unit
    excluded = scaling.inverse_norm == 0
    valid = data.valid & (penalty.l1_ratio >= 0) & (penalty.l1_ratio <= 1)

    if penalty.weights is not None:
        infinite = xp.isinf(penalty.weights)
        finite = xp.where(infinite, 1, penalty.weights)
        l1, l2, excluded = l1 * finite, l2 * finite, excluded | infinite
        valid &= (penalty.weights >= 0).all()
    if penalty.adaptive_weights is not None:
        infinite = xp.isinf(penalty.adaptive_weights)
        excluded |= infinite if penalty.weights is None else infinite & (penalty.weights > 0)
        l1 = l1 * xp.where(infinite, 1, penalty.adaptive_weights)
        valid &= (penalty.adaptive_weights >= 0).all()

    l1, l2 = xp.minimum(l1, out_of_reach), xp.minimum(l2, out_of_reach)
    rank = data.n_rows - data.fit_intercept
    return Problem(
        data.design, data.response, alpha, l1, l2, excluded, rank, valid, penalty.positive
    )
