"""Tests and intervals that hold whichever features were selected.

With rows to spare, least squares on all columns is unbiased and exact. Without, this is the
debiased Lasso. A Lasso of `y` finds the *strong* features, whose refit measures the noise. Each
estimate is then made blind to those, and to their neighbours, which they may only stand in for.

Another loss is first made least squares, at its own fit on the strong features: `linearised.py`.

The selection only decides what is reported. Adjusting for every feature pays for it.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from jaxlasso.api import tape
from jaxlasso.api.execution import call
from jaxlasso.api.inputs import Inputs
from jaxlasso.api.targets import LossOption
from jaxlasso.backend.arrays import is_traced, namespace
from jaxlasso.backend.flow import cond, known, stack_map
from jaxlasso.backend.indexing import room_for, spread_out
from jaxlasso.backend.reductions import count, largest, positions
from jaxlasso.backend.types import Array, abs, replace
from jaxlasso.designs.moments import Moments
from jaxlasso.inference.directions import ColumnFit, direction_of, fit_column
from jaxlasso.inference.least_squares import LeastSquares, least_squares, least_squares_on
from jaxlasso.inference.limits import require_time_for_debiasing
from jaxlasso.inference.linearised import Linearised, require_inference_for, strong_fit
from jaxlasso.inference.noise import Noise
from jaxlasso.inference.refit import least_squares_estimates
from jaxlasso.inference.request import Request, request_from
from jaxlasso.inference.result import Estimates, Inference, inference_from
from jaxlasso.inference.scaled_lasso import noise_level, search_weights, strong_features
from jaxlasso.objective.data import Data

# All columns are fitted if they number at most this share of the rows. That at most doubles the
# standard errors.
_MAX_FILL = 0.75
# Above this many columns, they are all fitted only if there are at most so many for each reported.
_CHEAP_COLUMNS = 4096
_COLUMNS_PER_REPORTED = 10

# The strength of a column's Lasso, as a share of the largest correlation that noise would have with
# a column. Less lowers the bias, and costs power.
_COLUMN_STRENGTH = 0.5
# Only the neighbours of this many of the strongest features are looked for. Each costs a Lasso.
_STRONGEST = 25

_NoiseOf = Callable[[Data, LeastSquares], Noise]


def debias_selected(inputs: Inputs, request: Request) -> Inference:
    if tape.is_replaying():
        raise ValueError(
            "debiased_inference has no derivative. Pass its arguments through lax.stop_gradient."
        )
    return tape.unrecorded(lambda: _debias(inputs, request))


def _debias(inputs: Inputs, request: Request) -> Inference:
    data = inputs.prepared(request.fit_intercept, n_fits=np.inf)
    request = request.by_whole_groups(data)
    searched, free = request.features_of(data)[0], data.feature_roles(request.penalty_weights)[1]
    if inputs.family.is_squared:
        strong = functools.partial(strong_features, data, searched, free, inputs.effective_rows)
        noise_of = functools.partial(Noise.of, inputs, cautious=True)
        return _debias_linear(inputs, data, request, strong, noise_of)
    coef, fit = strong_fit(inputs, data, searched, free)
    model = Linearised.at(inputs, data, fit, cautious=True)
    working = model.inputs.prepared(request.fit_intercept, n_fits=np.inf)
    working = replace(working, valid=working.valid & data.valid)
    coef *= data.design.scaling.inverse_norm * working.design.scaling.norm
    result = _debias_linear(model.inputs, working, request, lambda: coef, model.noise)
    return model.reported(result, inputs.family)


def _debias_linear(
    inputs: Inputs, data: Data, request: Request, strong: Callable[[], Array], noise_of: _NoiseOf
) -> Inference:
    """`strong()` gives the scaled coefficients of a Lasso that finds the strong features."""
    xp = namespace(request.selected)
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
        estimates = least_squares_estimates(data, fit, noise_of(data, fit), len(first))
        inseparable = xp.append(spread_out(fit.inseparable, fit.features, n_features), False)
        estimates = replace(estimates, stderr=xp.where(inseparable, np.inf, estimates.stderr))
        return tested(estimates, fit, request.fit_intercept)

    def by_lassos() -> Inference:
        return tested(*_debiased_lasso(inputs, data, request, strong, noise_of), False)

    rank = inputs.n_rows - request.fit_intercept
    if known(n_features <= _MAX_FILL * rank) and n_features <= _CHEAP_COLUMNS:
        return by_least_squares()
    cheap = n_searched <= xp.maximum(_CHEAP_COLUMNS, _COLUMNS_PER_REPORTED * n_reported)
    return cond((n_searched <= _MAX_FILL * rank) & cheap, by_least_squares, by_lassos)


def _debiased_lasso(
    inputs: Inputs, data: Data, request: Request, lasso: Callable[[], Array], noise_of: _NoiseOf
) -> tuple[Estimates, LeastSquares]:
    """The estimates, and the fit on the strong features."""
    xp, n_features = namespace(request.selected), inputs.n_features
    searched, reported = request.features_of(data)
    if not is_traced(reported):
        stored = inputs.X.xx if isinstance(inputs.X, Moments) else inputs.X
        require_time_for_debiasing(request.n_targets * int(reported.sum()), stored.size, n_features)

    strength = _COLUMN_STRENGTH * noise_level(searched, inputs.effective_rows)
    free = data.feature_roles(request.penalty_weights)[1]
    weights, coef = search_weights(searched, free), lasso()
    strong = (coef != 0) | free
    fit = least_squares_on(data, strong)
    noise = noise_of(data, fit)

    def for_each(function: Callable[[ColumnFit], Array], features: Array, nothing: Array) -> Array:
        def of_feature(feature: Array) -> Array:
            def fitted() -> Array:
                own = xp.where(request.contrast_of(feature)[0], np.inf, weights)
                return function(fit_column(data, own, reported, strength, feature))

            return cond(data.valid & (feature < n_features), fitted, lambda: nothing)

        return stack_map(of_feature, features)

    strongest = largest(abs(coef), min(_STRONGEST, n_features))
    # The bias that a feature can hide is in proportion to its coefficient.
    matters = abs(coef[strongest]) > strength * fit.mean_square**0.5
    strongest = xp.where(matters, strongest, n_features)
    neighbours = for_each(lambda column: column.neighbours, strongest, xp.zeros_like(strong))
    suspects = strong | neighbours.any(0)

    def estimate(column: ColumnFit) -> Array:
        avoided = suspects | request.contrast_of(column.feature)[1]
        direction, mean_square, exists = direction_of(data, column, avoided)
        stderr, df = noise.errors(mean_square[None], lambda _: (direction[None], 0))
        value = xp.where(exists, direction @ data.loss.null_correlation, fit.coef[column.feature])
        return xp.stack([value, xp.where(exists, stderr[0], np.inf), df[0], column.aliased])

    features = positions(reported, max(room_for(count(reported), request.limit), 1))
    rows = for_each(estimate, features, xp.zeros(4))
    value, stderr, df, aliased = spread_out(rows.T, features, n_features + 1)
    unit = xp.append(data.design.scaling.inverse_norm, 0)
    return Estimates(value * unit, stderr * unit, df, aliased[:-1] != 0), fit


def debiased_inference(
    X: Any,
    y: ArrayLike | None,
    coef: ArrayLike,
    *,
    loss: LossOption = "squared",
    offset: ArrayLike | None = None,
    penalty_weights: ArrayLike | None = None,
    feature_groups: Any = None,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    level: ArrayLike = 0.95,
    max_selected: int | None = None,
) -> Inference:
    """Tests and intervals for the features that `coef` selects, which allow for their selection.

    The chance that any feature without an effect gets a p-value below 0.05 is at most about 5%, and
    so is the share of the 95% intervals that miss. With more features than three quarters of the
    rows, that rests on few features having large effects. A feature that is an exact copy or
    combination of others stands for them too, and is marked as `aliased`.

    It works under `jit` and `vmap`, and has no derivative.

    Args:
        X: The data that the model was fitted on, in any form that `solve_lasso` takes.
        y: Its target.
        coef: One value per feature, non-zero or true for those to report.
        loss: The model's: `"squared"`, `"logistic"` or `"poisson"`.
        offset: The model's.
        penalty_weights: The model's. Free features are always reported and adjusted for, and
            excluded ones are left out. Other values make no difference.
        feature_groups: The model's. A group is reported whole if any of it is selected. A column
            that the rest of it repeats, such as a factor's first level, is only a baseline.
        sample_weight: Relative weights. Unequal ones get sandwich standard errors, except in
            `Moments`, which keep no residuals.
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
    inputs = Inputs.of(X, y, sample_weight, loss, offset)
    inputs.require_columns("debiased_inference")
    require_inference_for(inputs.family)
    options = penalty_weights, feature_groups, fit_intercept, level, max_selected
    return call(debias_selected, inputs, request_from(inputs.n_features, coef, *options))
