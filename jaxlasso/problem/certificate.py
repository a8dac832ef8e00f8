"""The duality gap: a bound on how far an objective is above its minimum."""

import numpy as np

from jaxlasso.problem.arrays import Array, cond, divide, namespace, on_host
from jaxlasso.problem.linear import conjugate_gradients, curvature_on, residual_above
from jaxlasso.problem.objective import Problem


def feasible_scale(pull: Array, thresholds: Array, slack: Array) -> Array:
    """The largest factor, at most 1, that brings every pull within `slack` of its threshold."""
    xp = namespace(pull)
    return 1 / xp.maximum(divide(pull, thresholds + slack).max(-1, initial=0), 1)


def scaled_gap(
    problem: Problem,
    coef: Array,
    correlation: Array,
    mean_square: Array,
    slack: Array,
    max_scale: Array = 1,
) -> Array:
    """The relative gap whose dual point is the residual, scaled until it is feasible.

    It is summed from non-negative terms, one per feature, so that it keeps its digits as it nears
    0. A constraint counts as met if it is missed by no more than `slack`, the rounding error.
    """
    xp = namespace(coef)
    thresholds, ridges, slack = problem.thresholds, problem.ridges, slack[..., None]
    # A ridge term makes any correlation feasible.
    pull = problem.pull(correlation) * (ridges == 0)
    scale = xp.minimum(feasible_scale(pull, thresholds, slack), max_scale)
    dual = scale[..., None] * correlation
    l1_part = xp.minimum(dual if problem.positive else xp.maximum(dual, -thresholds), thresholds)
    terms = abs(thresholds * abs(coef) - l1_part * coef)
    if not on_host(ridges) or np.count_nonzero(ridges):
        l2_error = xp.maximum(abs(dual - l1_part - ridges * coef) - slack, 0)
        terms += divide(l2_error**2, 2 * ridges)
    return relative(problem, terms.sum(-1) + (1 - scale) ** 2 * mean_square / 2)


def relative(problem: Problem, gap: Array) -> Array:
    """`gap` over the objective at 0, with 0/0 = 0."""
    null = problem.response.mean_square / 2
    return divide(gap, null, otherwise=namespace(gap).where(gap == 0, gap, float("inf")))


def projected_gap(problem: Problem, coef: Array, correlation: Array, mean_square: Array) -> Array:
    """The relative gap, with the residual first projected off every unpenalised column."""
    slack = problem.rounding(coef)
    free = (problem.thresholds == 0) & (problem.ridges == 0)
    if problem.positive:
        free &= coef > 0
    tilt = free * correlation

    def after_projection() -> Array:
        operator = curvature_on(problem.design, free, problem.ridges)
        move = conjugate_gradients(operator, tilt, residual_above(slack / 2)).solution
        gain = move @ tilt
        projected = correlation - problem.design.gram_product(move)
        gap = scaled_gap(problem, coef, ~free * projected, mean_square - gain, slack)
        return gap + relative(problem, abs(gain) / 2)

    return cond(
        abs(tilt).max() > slack,
        after_projection,
        lambda: scaled_gap(problem, coef, correlation, mean_square, slack),
    )
