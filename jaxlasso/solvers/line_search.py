"""Shortening a step of a loss that is not quadratic, until it lowers the objective."""

from typing import Any, NamedTuple

import numpy as np

from jaxlasso.backend.arrays import epsilon
from jaxlasso.backend.flow import choose, known, while_loop
from jaxlasso.backend.reductions import peak
from jaxlasso.backend.types import Array, PerRow, PerSlot, abs
from jaxlasso.designs.base import Columns
from jaxlasso.objective.curved import CurvedLoss, Expansion
from jaxlasso.objective.penalties import Penalty

_SHRINKAGE = 0.25
_SHORTEST = 1e-12
# An intercept that is this share of the step from its best is put right to first order only.
_INTERCEPT_SHARE = 0.1
# A rise in the objective of this many rounding errors is not held against a step.
_ROUNDING_ULPS = 32


class Position(NamedTuple):
    coef: PerSlot
    fitted: PerRow
    expansion: Expansion


class _Trial(NamedTuple):
    position: Position
    length: Any
    is_worse: Any


def line_search(
    loss: CurvedLoss,
    columns: Columns,
    penalty: Penalty,
    start: Position,
    target: Array,
    size: Array,
    is_all_or_nothing: Any = False,
    drift: Any = 0,
) -> tuple[Position, Array]:
    """A point on the way to `target` that is no worse than `start`, and its share of the way.

    `size` is `loss.size` at the start. `drift` is added to the first-order guess at the
    intercept of `target`.
    """
    fitted, expansion = columns.apply(target), start.expansion
    before = expansion.value + penalty.value(start.coef)
    terms = abs(before) + abs(loss.baseline) + loss.null_curvature * size
    allowed = before + _ROUNDING_ULPS * epsilon(target.dtype) * terms
    intercept_move = (fitted - start.fitted).dot(loss.intercept_slopes(expansion)) + drift
    tolerance = _INTERCEPT_SHARE * peak(target - start.coef)

    def tried(length: Array) -> _Trial:
        coef, own = target, fitted
        if not known(length == 1):
            # Measured from the target, so that a whole step has its exact zeros.
            coef = target + (1 - length) * (start.coef - target)
            own = fitted + (1 - length) * (start.fitted - fitted)
        guess = expansion.intercept + length * intercept_move
        new = loss.expanded(own, guess, differentiable=False, tolerance=length * tolerance)
        is_worse = ~(new.value + penalty.value(coef) <= allowed)
        return _Trial(Position(coef, own, new), length, is_worse)

    shortest = choose(is_all_or_nothing, 1.0, _SHORTEST)
    untried = _Trial(start, target.dtype.type(1 / _SHRINKAGE), np.True_)
    position, length, is_worse = while_loop(
        lambda trial: trial.is_worse & (trial.length > shortest),
        lambda trial: tried(_SHRINKAGE * trial.length),
        untried,
    )
    return choose(is_worse, start, position), length * ~is_worse
