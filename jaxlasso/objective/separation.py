"""Recognising a problem with no optimum, as when unpenalised features separate two classes.

A penalty keeps every other coefficient finite.
"""

from typing import Any

import numpy as np

from jaxlasso.backend.arrays import namespace
from jaxlasso.backend.reductions import peak
from jaxlasso.backend.types import Array, abs
from jaxlasso.designs.linear import conjugate_gradients, curvature_on, residual_above
from jaxlasso.objective.curved import VANISHED, CurvedLoss
from jaxlasso.objective.problem import Problem

# A row whose odds or rate is further than exp of this from the typical one counts as saturated.
_SATURATED = 10
# A row counts as flat below this share of the mean curvature. A direction is endless if it moves no
# other row, and no flat one the wrong way, by more than the same share of its largest move.
_FLAT = 1e-6

PERFECT_FIT = 1e-6
"""A row with a loss below this has log odds beyond `_SATURATED`, on its own class's side."""


def is_separated(loss: CurvedLoss, value: Array, penalty: Array, has_caps: bool) -> Any:
    """Whether a fit with this loss and penalty is sure to separate the classes, at no cost.

    Caps may give it an optimum after all, so with those it goes on while any loss is left.
    """
    if not loss.family.has_classes or loss.offset is not None:
        return np.False_
    lightest = namespace(value).where(loss.weights > 0, loss.weights, 1).min()
    perfect = VANISHED if has_caps else PERFECT_FIT
    return (value + loss.baseline < perfect * lightest) & (penalty == 0)


def runs_away(problem: Problem, coef: Array) -> Array:
    """For each alpha, whether its free features saturate some row."""
    xp, penalty = namespace(coef), problem.penalty.times(problem.alpha)
    free = penalty.free & penalty.is_endless(coef)
    loss: Any = problem.loss

    def saturates(coef: Array) -> Array:
        fitted = problem.design.apply(coef).reshape(len(coef), -1, len(loss.weights))
        if loss.family.has_class_axis:
            fitted -= fitted.mean(1, keepdims=True)
        return abs(xp.where(loss.weights > 0, fitted, 0)).max((1, 2)) > _SATURATED

    # Without an intercept, a free feature's large mean may only be cancelling another's.
    return saturates(coef * free) & saturates(coef)


def has_endless_direction(problem: Problem, coef: Array, alpha: Array) -> Array:
    """Whether free features can go on improving some rows, and leave the others as they are.

    Those rows' gradient is lost in rounding, so a solver without the Hessian's inverse may take
    such a fit for an optimum. Asked to move them, that inverse brings out the direction.
    """
    xp, design, penalty = namespace(coef), problem.design, problem.penalty.times(alpha)
    free = penalty.free & penalty.is_endless(coef)
    loss: Any = problem.loss
    expansion = loss.expanded(design.apply(coef), differentiable=False)
    curvature = loss.model_curvature(expansion.curvature, 0.0)[0]
    outward = xp.sign(expansion.residual).reshape(loss.target.shape) * (curvature.rows < _FLAT)
    pull = outward - outward.mean(0) if loss.family.has_class_axis else outward
    hessian, rhs = loss.hessian(design, curvature), free * design.correlate(pull.ravel())
    unsolved = residual_above(_FLAT * peak(rhs))
    direction = conjugate_gradients(curvature_on(hessian, free), rhs, unsolved).solution
    move = hessian.apply(direction).reshape(outward.shape) * (loss.weights > 0)
    harm = xp.where(outward == 0, abs(move), -outward * move)
    is_allowed = (penalty.is_endless(direction) | (abs(direction) <= _FLAT * peak(direction))).all()
    return is_allowed & (harm.max() < _FLAT * abs(move).max())
