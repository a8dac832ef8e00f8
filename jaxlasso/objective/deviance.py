"""The deviance of fitted models: twice the amount by which their loss exceeds a perfect fit's."""

import math

import numpy as np

from jaxlasso.backend.arrays import divide, epsilon, namespace, on_host
from jaxlasso.backend.flow import map_in_chunks
from jaxlasso.backend.types import Array, abs
from jaxlasso.designs.forms import Matrix, linear_prediction
from jaxlasso.designs.host_sparse import HostSparse
from jaxlasso.designs.statistics import finite_where_ignored
from jaxlasso.objective.curved import CurvedLoss
from jaxlasso.objective.custom import Custom
from jaxlasso.objective.families import Family

# Predictions that are held at once. More read X fewer times; fewer stay in the cache.
_MAX_PREDICTIONS = 2**18
_MIN_MODELS = 8
_ROUNDING_ULPS = 64
# A search for a row's perfect fit ends at this share of a typical slope, or after so many steps.
# Going on where the loss only levels off would end in rounding error.
_LEVEL = 1e-11
_MAX_STEPS = 300


def mean_deviance(
    family: Family,
    X: Matrix,
    y: Array,
    offset: Array | None,
    sample_weight: Array | None,
    coef: Array,
    intercept: Array,
) -> Array:
    """The weighted mean deviance of each model. `y` and `offset` have the rows on their last axis.

    It is NaN if a row that counts holds a target which the loss does not allow.
    """
    xp, models = namespace(y), coef.shape[: coef.ndim - y.ndim]
    weights = xp.ones(y.shape[-1], y.dtype) if sample_weight is None else sample_weight
    y = finite_where_ignored(y, weights)
    offset = 0 * y if offset is None else finite_where_ignored(offset, weights)
    coef = coef.reshape(-1, coef.shape[-1])
    if type(X) is np.ndarray or (on_host(y) and isinstance(X, HostSparse)):
        # Drop unused columns, but never rows: a user's loss may close over a value for each.
        entered = np.flatnonzero(coef.any(0))
        X, coef = (
            X.columns(entered) if isinstance(X, HostSparse) else X[:, entered],
            coef[:, entered],
        )
    least = xp.where(family.allows(y), family.least_loss(y), np.nan)

    def of_models(chunk: tuple[Array, Array]) -> Array:
        coef, intercept = chunk
        eta = linear_prediction(X, coef.reshape(intercept.size, -1), intercept.ravel())
        eta = finite_where_ignored(eta, weights).reshape(-1, *y.shape) + offset
        return finite_where_ignored(family.loss(eta, y) - least, weights) @ weights

    shape = math.prod(models), *y.shape[:-1]
    chunks = coef.reshape(*shape, coef.shape[-1]), intercept.reshape(shape)
    totals = map_in_chunks(of_models, chunks, max(_MAX_PREDICTIONS // y.size, _MIN_MODELS))
    return divide(2 * totals, weights.sum()).reshape(models)


def deviance_explained(
    family: Family, y: Array, eta: Array, offset: Array, sample_weight: Array | None
) -> float:
    """The share that predictions `eta` explain of the deviance of the best constant, on NumPy."""
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    y, eta = finite_where_ignored(y, weights), finite_where_ignored(eta, weights)
    weights = weights / weights.sum()
    null = CurvedLoss.of(family, y, offset, weights, has_intercept=True)[0]
    least = _least_loss(family, y, eta, _LEVEL * null.null_residual_size)
    least = finite_where_ignored(least, weights) @ weights
    value = finite_where_ignored(family.loss(eta, y), weights) @ weights - least
    null_value = null.null_value + (null.baseline - least)
    noise = _ROUNDING_ULPS * epsilon(float) * abs(least)
    if null_value <= noise or not family.has_intercept_for(y, weights):
        # As for R², a target that a constant fits perfectly scores 1 or 0.
        return float(value <= noise)
    return float(1 - value / null_value)


def _least_loss(family: Family, y: Array, eta: Array, level: Array) -> Array:
    """Each row's. A user's function does not say, so steps from `eta` double, and then bisect."""
    if not isinstance(family, Custom):
        return family.least_loss(y)
    best, step, direction, is_passed = eta, np.ones_like(eta), 0 * eta, np.zeros(len(eta), bool)
    for _ in range(_MAX_STEPS):
        residual, last = family.derivatives(best, y)[0], direction
        direction = np.where(np.isnan(residual), -last, np.sign(residual) * (abs(residual) > level))
        if (best + step * direction == best).all():
            break
        is_passed |= direction * last < 0
        step = step * np.where(is_passed, 0.5, 2)
        best = best + step * direction
    return np.fmin(family.loss(eta, y), family.loss(best, y))
