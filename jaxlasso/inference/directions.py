"""The debiased Lasso's direction for one feature (Zhang and Zhang 2014).

For any direction `z`, the estimate `z·y / z·x_j` of coefficient `j` is off by noise, and by each
other coefficient times `z·x_k / z·x_j`. So `z` is the residual of a Lasso of `x_j` on the other
columns, which is nearly orthogonal to them all. It is then made exactly orthogonal to those whose
coefficients may be large.
"""

import numpy as np

from jaxlasso.backend.arrays import namespace
from jaxlasso.backend.types import Array, PerFeature, Scalar, abs, pytree, replace
from jaxlasso.designs.gram import precision_of
from jaxlasso.inference.least_squares import least_squares_on
from jaxlasso.inference.scaled_lasso import scaled_lasso
from jaxlasso.objective.data import Data

# A column that others explain to within this share of its variance is a combination of them.
_EXPLAINED = 1e-6
# A product of columns within this many rounding errors of 0 is taken for 0.
_ULPS = 100


@pytree
class ColumnFit:
    """The Lasso of one column on the others."""

    feature: Scalar
    residual: PerFeature
    """As a combination of the columns."""
    others: PerFeature
    """The columns that it could use."""
    neighbours: PerFeature
    """Those that it leans on so much that a Lasso of `y` could take it in their place."""
    aliased: Scalar
    """Whether it is a copy or a combination of others, and so stands for them too."""


def fit_column(
    data: Data, penalty_weights: Array, reported: Array, strength: Array, feature: Array
) -> ColumnFit:
    xp, rounding = namespace(reported), _ULPS * precision_of(data.design)
    own = xp.arange(len(reported), dtype="int32") == feature
    column = _with_target(data, own.astype(strength.dtype))
    others = ~own & (penalty_weights < np.inf)
    unexplained = xp.where(others, 1 - column.loss.null_correlation**2, np.inf)
    copies = unexplained <= rounding
    others = others & (reported | ~copies)

    floor = xp.maximum(_EXPLAINED, rounding)
    coef = scaled_lasso(column, xp.where(others, penalty_weights, np.inf), strength, floor)
    is_combination = 2 * column.loss.evaluate(data.design, coef)[1].value <= floor
    # The other dummies of a factor are no neighbours: they are the baseline of its effect.
    neighbours = (abs(coef) > strength) & (reported | ~is_combination)
    # Among many near copies the Lasso spreads its coefficients thinly. The nearest stands for all.
    unexplained = xp.where(others, unexplained, np.inf)
    neighbours |= (unexplained == unexplained.min()) & (unexplained < strength**2)
    return ColumnFit(feature, own - coef, others, neighbours, is_combination | copies.any())


def direction_of(data: Data, column: ColumnFit, suspects: Array) -> tuple[Array, Array, Array]:
    """`z / z·x_j` by its coefficients, its mean square, and whether the data leave any such `z`.

    It is orthogonal to the `suspects`, and to the column's own neighbours.
    """
    avoided = (suspects | column.neighbours) & column.others
    rest = least_squares_on(_with_target(data, column.residual), avoided)
    z, response = column.residual - rest.coef, rest.correlation[column.feature]
    xp, rounding = namespace(z), _ULPS * precision_of(data.design) * (z @ z)
    exists = rest.valid & (xp.minimum(abs(response), rest.mean_square) > rounding)
    response = xp.where(exists, response, 1)
    return z / response, rest.mean_square / response**2, exists


def _with_target(data: Data, coef: Array) -> Data:
    """The data with a combination of its own columns in place of `y`."""
    target = data.design.apply(coef)
    correlation = data.design.correlate(target)
    null = {"null_value": coef @ correlation / 2, "null_correlation": correlation}
    return replace(data, loss=replace(data.loss, target=target, **null), rows=None)
