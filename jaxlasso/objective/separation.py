"""Recognising a problem with no optimum, as when unpenalised features separate two classes.

A penalty keeps every other coefficient finite.
"""

from typing import Any

import numpy as np

from jaxlasso.backend.arrays import namespace
from jaxlasso.backend.types import Array, abs
from jaxlasso.objective.curved import CurvedLoss
from jaxlasso.objective.problem import Problem

# A row whose odds or rate is further than exp of this from the typical one counts as saturated.
_SATURATED = 10

PERFECT_FIT = 1e-6
"""A row with a loss below this has log odds beyond `_SATURATED`, on its own class's side."""


def is_separated(loss: CurvedLoss, value: Array, penalty: Array) -> Any:
    """Whether a fit with this loss and penalty is sure to separate the classes, at no cost."""
    if not loss.family.has_classes or loss.offset is not None:
        return np.False_
    lightest = namespace(value).where(loss.weights > 0, loss.weights, 1).min()
    return (value + loss.baseline < PERFECT_FIT * lightest) & (penalty == 0)


def runs_away(problem: Problem, coef: Array) -> Array:
    """For each alpha at which a solve has failed, whether its free features saturate some row."""
    xp, free = namespace(coef), problem.penalty.times(problem.alpha).free
    loss: Any = problem.loss

    def saturates(coef: Array) -> Array:
        fitted = problem.design.apply(coef).reshape(len(coef), -1, len(loss.weights))
        if loss.family.has_class_axis:
            fitted -= fitted.mean(1, keepdims=True)
        return abs(xp.where(loss.weights > 0, fitted, 0)).max((1, 2)) > _SATURATED

    # Without an intercept, a free feature's large mean may only be cancelling another's.
    return saturates(coef * free) & saturates(coef)
