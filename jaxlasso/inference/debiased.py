"""Tests and intervals that hold whichever features were selected.

With rows to spare, least squares on all columns is unbiased and exact. Without, this is the
debiased Lasso (Zhang and Zhang 2014). For any direction `z`, the estimate `z·y / z·x_j` of
coefficient `j` is off by noise, and by each other coefficient times `z·x_k / z·x_j`. So `z` is the
residual of a Lasso of `x_j` on the other columns, which is nearly orthogonal to them all. It is
then made exactly orthogonal to those that could do most harm: the *strong* ones, which a Lasso of
`y` keeps, and near copies of `x_j`.

The selection only decides what is reported. Adjusting for every feature pays for it.
"""

from typing import Any

import numpy as np
from jax.typing import ArrayLike

from jaxlasso.api import tape
from jaxlasso.api.execution import call
from jaxlasso.api.inputs import Inputs
from jaxlasso.backend.arrays import is_traced, namespace
from jaxlasso.backend.flow import cond, known, stack_map
from jaxlasso.backend.indexing import room_for, spread_out
from jaxlasso.backend.reductions import count, largest, positions
from jaxlasso.backend.types import Array, PerFeature, Scalar, abs, pytree, replace
from jaxlasso.designs.base import RowDesign
from jaxlasso.designs.gram import precision_of
from jaxlasso.designs.moments import Moments
from jaxlasso.inference.least_squares import LeastSquares, least_squares
from jaxlasso.inference.limits import require_time_for_debiasing
from jaxlasso.inference.noise import Noise
from jaxlasso.inference.refit import least_squares_estimates
from jaxlasso.inference.request import Request, request_from
from jaxlasso.inference.result import Estimates, Inference, inference_from
from jaxlasso.inference.scaled_lasso import scaled_lasso
from jaxlasso.objective.data import Data

# All columns are fitted if they number at most this share of the rows, which doubles the errors.
_MAX_FILL = 0.75
# Above this many columns that must also be cheaper: no more than so many for each one reported.
_CHEAP_COLUMNS = 4096
_COLUMNS_PER_REPORTED = 10

# Each Lasso's strength, as a share of the largest correlation that noise would have with a column.
# Less lowers the bias. For `y` it also understates the noise, and for a column it costs power.
_TARGET_STRENGTH = 0.8
_COLUMN_STRENGTH = 0.5
# The share of its target's variance that each must leave. A column's must stay clear of rounding.
_TARGET_FLOOR = 1e-12
_COLUMN_FLOOR = 1e-6
# The most near copies of a column that its direction is made orthogonal to.
_MAX_COPIES = 4
# A product of columns within this many rounding errors of 0 is taken for 0.
_ULPS = 100


def debias_selected(inputs: Inputs, request: Request) -> Inference:
    if tape.is_replaying():
        raise ValueError(
            "debiased_inference has no derivative. Pass its arguments through lax.stop_gradient."
        )
    data, xp = inputs.prepared(request.fit_intercept, n_fits=np.inf), namespace(request.selected)
    searched, reported = request.features_of(data)
    n_searched, n_reported, n_features = count(searched), count(reported), inputs.n_features
    data = replace(data, valid=data.valid & request.valid & (n_reported <= request.limit))
    most_rows = np.inf if isinstance(inputs.X, Moments) else inputs.X.shape[0]

    def tested(estimates: Estimates, fit: LeastSquares, has_intercept: bool) -> Inference:
        shown = xp.append(reported, has_intercept)
        return inference_from("debiased", estimates, shown, data, fit, n_searched, request.level)

    def by_least_squares() -> Inference:
        # The reported columns go first, so that a dummy that was dropped is its factor's baseline.
        most = int(min(n_features, _MAX_FILL * most_rows))
        first = positions(reported, room_for(n_reported, min(request.limit, most)))
        others = positions(searched & ~reported, room_for(n_searched - n_reported, most))
        fit = least_squares(data, first, others)
        noise = Noise.of(inputs, data, fit, inputs.error_floor)
        estimates = least_squares_estimates(data, fit, noise, len(first))
        inseparable = xp.append(spread_out(fit.inseparable, fit.features, n_features), False)
        estimates = replace(estimates, stderr=xp.where(inseparable, np.inf, estimates.stderr))
        return tested(estimates, fit, request.fit_intercept)

    def by_lassos() -> Inference:
        return tested(*tape.unrecorded(lambda: _debiased_lasso(inputs, data, request)), False)

    rank = inputs.n_rows - request.fit_intercept
    if known(n_features <= _MAX_FILL * rank) and n_features <= _CHEAP_COLUMNS:
        return by_least_squares()
    cheap = n_searched <= xp.maximum(_CHEAP_COLUMNS, _COLUMNS_PER_REPORTED * n_reported)
    return cond((n_searched <= _MAX_FILL * rank) & cheap, by_least_squares, by_lassos)


def _debiased_lasso(inputs: Inputs, data: Data, request: Request) -> tuple[Estimates, LeastSquares]:
    """The estimates, and the fit on the strong features."""
    xp, n_features = namespace(request.selected), inputs.n_features
    searched, reported = request.features_of(data)
    if not is_traced(reported):
        stored = inputs.X.xx if isinstance(inputs.X, Moments) else inputs.X
        require_time_for_debiasing(int(reported.sum()), stored.size, n_features)

    noise_level = (2 * xp.log(xp.maximum(count(searched), 2.0)) / _effective_rows(data)) ** 0.5
    free = searched & (request.penalty_weights == 0)
    weights = xp.where(searched, 1.0 - free, np.inf)
    coef = scaled_lasso(data, weights, _TARGET_STRENGTH * noise_level, _TARGET_FLOOR)
    strong = (coef != 0) | free
    fit = _fit_on(data, strong)
    noise = Noise.of(inputs, data, fit, inputs.error_floor)
    rivals = _Rivals(weights, strong, reported, _COLUMN_STRENGTH * noise_level)

    def estimate(feature: Array) -> Array:
        direction, mean_square, separable = _direction(data, rivals, feature)
        stderr, df = noise.errors(mean_square[None], lambda _: (direction[None], 0))
        value = xp.where(separable, direction @ data.loss.null_correlation, fit.coef[feature])
        return xp.stack([value, xp.where(separable, stderr[0], np.inf), df[0]])

    features = positions(reported, max(room_for(count(reported), request.limit), 1))
    rows = stack_map(
        lambda j: cond(data.valid & (j < n_features), lambda: estimate(j), lambda: xp.zeros(3)),
        features,
    )
    value, stderr, df = spread_out(rows.T, features, n_features + 1)
    unit = xp.append(data.design.scaling.inverse_norm, 0)
    return Estimates(value * unit, stderr * unit, df), fit


@pytree
class _Rivals:
    """The features whose effects an estimate must not take for its own."""

    penalty_weights: PerFeature
    strong: PerFeature
    reported: PerFeature
    strength: Scalar


def _direction(data: Data, rivals: _Rivals, feature: Array) -> tuple[Array, Array, Array]:
    """A feature's `z / z·x_j` by its coefficients, its mean square, and whether it exists."""
    xp, design = namespace(rivals.strong), data.design
    own = xp.arange(design.n_features, dtype="int32") == feature
    unit, rounding = own.astype(rivals.strength.dtype), _ULPS * precision_of(design)
    column = _with_target(data, unit)
    distance = 1 - column.loss.null_correlation**2
    # A feature stands for its exact copies, unless those are reported too.
    ignored = own | ((distance <= rounding) & ~rivals.reported) | xp.isinf(rivals.penalty_weights)
    weights = xp.where(ignored, np.inf, rivals.penalty_weights)
    floor = xp.maximum(_COLUMN_FLOOR, rounding)
    direction = unit - scaled_lasso(column, weights, rivals.strength, floor)

    # The Lasso's shrinkage would leave more of such a copy in `z` than sets the two apart.
    distance = xp.where(ignored, np.inf, distance)
    nearest = largest(-distance, min(_MAX_COPIES, design.n_features))
    copies = spread_out(distance[nearest] < rivals.strength**2, nearest, design.n_features)
    rest = _fit_on(_with_target(data, direction), (rivals.strong & ~ignored) | copies)
    direction, response = direction - rest.coef, rest.correlation[feature]
    separable = xp.minimum(abs(response), rest.mean_square) > rounding * (direction @ direction)
    response = xp.where(separable, response, 1)
    return direction / response, rest.mean_square / response**2, separable & rest.valid


def _with_target(data: Data, coef: Array) -> Data:
    """The data with a combination of its own columns in place of `y`."""
    target = data.design.apply(coef)
    correlation = data.design.correlate(target)
    null = {"null_value": coef @ correlation / 2, "null_correlation": correlation}
    return replace(data, loss=replace(data.loss, target=target, **null), rows=None)


def _fit_on(data: Data, support: Array) -> LeastSquares:
    capacity = room_for(count(support), min(len(support), data.design.n_rows))
    fit = least_squares(data, positions(support, capacity))
    return replace(fit, valid=fit.valid & (count(support) <= capacity))


def _effective_rows(data: Data) -> Array:
    """Kish's count: as many rows of equal weight would give a mean that is as precise."""
    rows = data.most_exact[0]
    return 1 / (rows.weights @ rows.weights) if isinstance(rows, RowDesign) else data.n_rows


def debiased_inference(
    X: Any,
    y: ArrayLike | None,
    coef: ArrayLike,
    *,
    penalty_weights: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    level: ArrayLike = 0.95,
    max_selected: int | None = None,
) -> Inference:
    """Tests and intervals for the features that `coef` selects, which allow for their selection.

    The chance that any feature without an effect gets a p-value below 0.05 is at most about 5%, and
    so is the share of the 95% intervals that miss. With more features than three quarters of the
    rows, that rests on few features having large effects.

    It works under `jit` and `vmap`, and has no derivative.

    Args:
        X: The data that the model was fitted on, in any form that `solve_lasso` takes.
        y: Its target.
        coef: One value per feature, non-zero or true for those to report.
        penalty_weights: The model's. Free features are always reported and adjusted for, and
            excluded ones are left out. Other values make no difference.
        sample_weight: Relative weights. Unequal ones get sandwich standard errors.
        fit_intercept: Whether the model has an intercept.
        level: The share of the intervals that should cover.
        max_selected: The most features that can be reported; with more, all results are NaN. It
            saves work under a trace.

    Raises:
        ValueError: If the job would take hours.

    Examples:
        >>> X, noise = np.split(np.random.default_rng(0).normal(size=(60, 501)), [500], axis=1)
        >>> result = debiased_inference(X, 2 * X[:, 0] + noise[:, 0], np.arange(500) < 2)
        >>> (result.pvalues[:2] < 0.05).tolist()
        [True, False]
    """
    inputs = Inputs.of(X, y, sample_weight)
    options = penalty_weights, fit_intercept, level, max_selected
    return call(debias_selected, inputs, request_from(inputs.n_features, coef, *options))
