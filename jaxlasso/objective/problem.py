"""A loss on a design, plus a penalty."""

from typing import Any, Self

import jax
import numpy as np

from jaxlasso.backend.arrays import as_type, huge, namespace
from jaxlasso.backend.flow import jit_on_device
from jaxlasso.backend.types import Array, Scalar, abs, pytree, replace, static
from jaxlasso.designs.base import Design
from jaxlasso.designs.curvature import Curvature
from jaxlasso.designs.preconditioners import Preconditioner
from jaxlasso.objective.bounded_penalty import BoundedPenalty
from jaxlasso.objective.bounds import Bounds
from jaxlasso.objective.data import Data
from jaxlasso.objective.group_penalty import GroupPenalty
from jaxlasso.objective.groups import Groups
from jaxlasso.objective.penalties import Penalty

_NO_LIMIT = 2**30


@pytree
class PenaltyOptions:
    """The options that shape the penalty, in the user's units."""

    l1_ratio: Scalar
    weights: Array | None = None
    adaptive_weights: Array | None = None
    bounds: Bounds | None = None
    groups: Groups | None = None
    standardize: bool = static(default=False)
    has_l1: bool = static(default=True)
    """False if `l1_ratio` is known to be 0."""
    has_ridge: bool = static(default=True)
    """False if it is known to be 1."""


@pytree
class Problem:
    """A Lasso problem. Built by `make_problem`, and passed to the step functions.

    Attributes:
        alpha: The strength of the penalty. `dataclasses.replace` gives the problem at another.
    """

    data: Data
    penalty: Penalty
    """At an alpha of 1."""
    alpha: Array
    """One number for the step functions, and a vector for a solve."""
    valid: Scalar
    preconditioner: Preconditioner | None = None
    """For a smooth penalty at one alpha, if a batch of targets shares one."""

    @property
    def design(self) -> Design:
        return self.data.design

    @property
    def loss(self) -> Any:
        return self.data.loss

    @property
    def rank(self) -> Array:
        """The most features that a unique solution can have. A ridge term lifts the rows' limit."""
        rank, ridges = self.data.rank, self.penalty.ridges
        rank = rank if ridges is None else rank + _NO_LIMIT * ridges.any()
        return namespace(rank).minimum(rank, _NO_LIMIT).astype("int32")

    def summarised(self) -> Self:
        return replace(self, data=self.data.summarised())

    def with_hessian(self, curvature: Curvature, unit: Array) -> Self:
        """The problem over `unit`, with a loss's Hessian as its design's Gram matrix."""
        data = replace(self.data, design=self.loss.hessian(self.design, curvature))
        return replace(self, data=data, penalty=self.penalty.over(unit))

    def for_products(self) -> Self:
        """The same problem in the form that suits a long run of products."""
        design = self.design.for_products()
        return replace(self, data=replace(self.data, design=design, rows=None))

    def widened(self) -> Self:
        """The same problem in float64, with no copy of `X`."""
        rest = as_type(replace(self, data=replace(self.data, design=None)), float)
        return replace(rest, data=replace(rest.data, design=self.design.widened()))

    def for_steps(self, dtype: Any) -> Self:
        """The same problem for the step functions, which are compiled and work in `dtype`."""
        xp, penalty, limit = namespace(self.valid), self.penalty, huge(dtype)
        ridges = None if penalty.ridges is None else xp.minimum(penalty.ridges, limit)
        penalty = replace(penalty, thresholds=xp.minimum(penalty.thresholds, limit), ridges=ridges)
        if penalty.bounds:
            penalty = replace(penalty, bounds=penalty.bounds.scaled(xp.ones((), dtype)))
        # A float32 Gram matrix has too few digits to stand in for the rows.
        design, loss = (self.design, self.loss) if dtype == np.float64 else self.data.most_exact
        data = replace(self.data, design=design.for_products().for_device(), loss=loss, rows=None)
        return as_type(replace(self, data=data, penalty=penalty), dtype)

    def in_user_units(self, coef: Array, intercept: Array | None) -> tuple[Array, Array]:
        """The slopes and intercepts that scaled ones stand for, at each alpha.

        Under squared error the scaled intercept is None, since it never changes.
        """
        scaling, shape = self.design.scaling, self.design.coef_shape
        slopes = coef * scaling.inverse_norm
        intercept = self.loss.null_intercept if intercept is None else intercept
        if len(shape) == 1:
            return slopes, intercept - slopes @ scaling.offset
        # Adding one number to every class changes nothing. Unless a penalty settles it, sum to 0.
        slopes = slopes.reshape(-1, *shape)
        if self.penalty.bounds is None:
            free = self.penalty.times(self.alpha).free.reshape(slopes.shape).all(1, keepdims=True)
            slopes = slopes - free * slopes.mean(1, keepdims=True)
        intercept = intercept - slopes @ scaling.offset[: shape[1]]
        return slopes, intercept - intercept.mean(1, keepdims=True)

    def starting_point(self, init: Array, feasible: bool = True) -> Array:
        """Scaled coefficients from `init`, in the user's units: 0 if it is not finite."""
        xp, coef = namespace(init), self.data.per_coefficient(init) * self.design.scaling.norm
        coef = xp.where((abs(coef) < huge(coef.dtype)).all(), coef, 0)
        return self.penalty.feasible(coef) if feasible else coef


@jit_on_device
def penalise(data: Data, options: PenaltyOptions, alpha: Array) -> Problem:
    scaling, l1_ratio = data.design.scaling, options.l1_ratio
    xp, limit = namespace(scaling.norm), huge(scaling.norm.dtype)
    unit = scaling.inverse_norm * scaling.spread if options.standardize else scaling.inverse_norm
    l1 = l2 = unit
    excluded = scaling.inverse_norm == 0
    valid = data.valid & (l1_ratio >= 0) & (l1_ratio <= 1)

    weights = None if options.weights is None else data.per_coefficient(options.weights)
    if weights is not None:
        infinite = xp.isinf(weights)
        l1 = l2 = unit * xp.where(infinite, 1, weights)
        excluded = excluded | infinite
        valid = valid & (weights >= 0).all()
    if options.adaptive_weights is not None:
        infinite = xp.isinf(options.adaptive_weights)
        l1 = l1 * xp.where(infinite, 1, options.adaptive_weights)
        penalised = True if weights is None else weights > 0
        excluded = excluded | (infinite & penalised)
        valid = valid & (options.adaptive_weights >= 0).all()

    groups = groups_of(data, options.groups) if options.has_l1 else None
    if groups is not None:
        l1 = l1 * groups.size.astype(l1.dtype) ** 0.5
        valid = valid & (weights is None or groups.is_constant(weights))
    thresholds = xp.minimum(l1_ratio * l1, limit)
    ridges = xp.minimum((1 - l1_ratio) * l2 * unit, limit) if options.has_ridge else None
    if groups is not None:
        return Problem(
            data, GroupPenalty(thresholds, ridges, excluded, groups=groups), alpha, valid
        )
    if options.bounds is None:
        penalty = Penalty(thresholds, ridges, excluded, smooth=not options.has_l1)
        return Problem(data, penalty, alpha, valid)
    bounds = jax.tree.map(data.per_coefficient, options.bounds)
    valid = valid & bounds.is_valid
    excluded = excluded | (bounds.lower == bounds.upper)
    penalty = BoundedPenalty(thresholds, ridges, excluded, bounds=bounds.scaled(scaling.norm))
    return Problem(data, penalty, alpha, valid)


def groups_of(data: Data, groups: Groups | None) -> Groups | None:
    """The groups of the solvers' coefficients, from those of the features."""
    *classes, _ = data.design.coef_shape
    return groups.repeated(*classes) if groups is not None and classes else groups
