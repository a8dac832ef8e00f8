"""Shortening a step of a loss that is not quadratic, until it lowers the objective."""

from typing import Any, NamedTuple

import numpy as np

from jaxlasso.backend.arrays import epsilon, namespace
from jaxlasso.backend.flow import choose, while_loop
from jaxlasso.backend.types import Array, PerRow, PerSlot, abs
from jaxlasso.designs.base import Columns
from jaxlasso.objective.curved import CurvedLoss, Expansion
from jaxlasso.objective.penalties import Penalty

_SHRINKAGE = 0.25
_SHORTEST = 1e-12
# A rise in the objective of this many rounding errors is not held against a step.
_ROUNDING_ULPS = 32


class Position(NamedTuple):
    coef: PerSlot
    fitted: PerRow
    expansion: Expansion


def line_search(
    loss: CurvedLoss,
    columns: Columns,
    penalty: Penalty,
    start: Position,
    target: Array,
    is_all_or_nothing: Any = False,
) -> tuple[Position, Array]:
    """A point on the way to `target` that is no worse than `start`, and its share of the way."""
    xp, fitted, intercept = namespace(target), columns.apply(target), start.expansion.intercept
    before = start.expansion.value + penalty.value(start.coef)
    terms = abs(before) + abs(loss.baseline) + loss.null_curvature * loss.size(start.coef)
    allowed = before + _ROUNDING_ULPS * epsilon(target.dtype) * terms

    def tried(length: Array) -> tuple[Position, Array, Array]:
        # Measured from the target, so that a whole step has its exact zeros.
        coef = target + (1 - length) * (start.coef - target)
        own = fitted + (1 - length) * (start.fitted - fitted)
        expansion = loss.expanded(own, intercept, differentiable=False)
        is_worse = ~(expansion.value + penalty.value(coef) <= allowed)
        return Position(coef, own, expansion), length, is_worse

    shortest = choose(is_all_or_nothing, 1.0, _SHORTEST)
    position, length, is_worse = while_loop(
        lambda trial: trial[2] & (trial[1] > shortest),
        lambda trial: tried(_SHRINKAGE * trial[1]),
        (start, xp.asarray(1 / _SHRINKAGE, target.dtype), np.True_),
    )
    return choose(is_worse, start, position), length * ~is_worse
