"""The unpenalised fit on the selected columns, which takes the selection as right."""

import functools
from collections.abc import Callable
from typing import Any

from jax.typing import ArrayLike

from jaxlasso.api.execution import call
from jaxlasso.api.inputs import Inputs
from jaxlasso.api.targets import LossOption
from jaxlasso.backend.arrays import namespace
from jaxlasso.backend.indexing import spread_out, take
from jaxlasso.backend.reductions import count
from jaxlasso.backend.types import Array, replace
from jaxlasso.inference.least_squares import LeastSquares, least_squares_on
from jaxlasso.inference.linearised import Linearised, refitted, require_inference_for
from jaxlasso.inference.noise import Noise
from jaxlasso.inference.request import Request, request_from
from jaxlasso.inference.result import Estimates, Inference, inference_from
from jaxlasso.objective.data import Data
from jaxlasso.solvers.control import Status


def least_squares_estimates(data: Data, fit: LeastSquares, noise: Noise, n_slots: int) -> Estimates:
    """The coefficients in the first `n_slots` of `fit`, and its intercept."""
    xp, scaling, size = namespace(fit.coef), data.design.scaling, len(fit.coef)
    # In the fit's orthonormal basis, a row for each estimate's direction. The intercept's is last.
    means = take(scaling.offset * scaling.inverse_norm, fit.features)
    directions = xp.concatenate([fit.basis[:n_slots], -(means @ fit.basis)[None]])

    def on_columns(indices: Array) -> tuple[Array, Array]:
        coef = take(directions, indices, axis=0) @ fit.basis.T
        return spread_out(coef, fit.features, size), (indices == n_slots)[:, None]

    is_intercept = xp.arange(n_slots + 1, dtype="int32") == n_slots
    errors = noise.errors((directions**2).sum(-1) + is_intercept, on_columns)
    stderr, df = (
        xp.append(spread_out(x[:-1], fit.features[:n_slots], size), x[-1]) for x in errors
    )
    slopes = fit.coef * scaling.inverse_norm
    value = xp.append(slopes, data.loss.null_intercept - slopes @ scaling.offset)
    aliased = spread_out(fit.aliased, fit.features, size)
    return Estimates(value, stderr * xp.append(scaling.inverse_norm, 1), df, aliased)


def refit_selected(inputs: Inputs, request: Request) -> Inference:
    data = inputs.prepared(request.fit_intercept)
    request = request.by_whole_groups(data)
    if inputs.family.is_squared:
        return _least_squares_inference(data, request, functools.partial(Noise.of, inputs))
    fit = refitted(data, request.features_of(data)[1], 0 * data.weight)
    model = Linearised.at(inputs, data, fit, cautious=False)
    working = model.inputs.prepared(request.fit_intercept)
    working = replace(working, valid=working.valid & (fit.status[0] == Status.CONVERGED.value))
    return model.reported(_least_squares_inference(working, request, model.noise), inputs.family)


def _least_squares_inference(
    data: Data, request: Request, noise_of: Callable[[Data, LeastSquares], Noise]
) -> Inference:
    xp = namespace(request.selected)
    searched, reported = request.features_of(data)
    fit = least_squares_on(replace(data, valid=data.valid & request.valid), reported, request.limit)
    estimates = least_squares_estimates(data, fit, noise_of(data, fit), len(fit.features))
    reported = xp.append(reported, request.fit_intercept)
    return inference_from("refit", estimates, reported, data, fit, count(searched), request.level)


def refit_inference(
    X: Any,
    y: ArrayLike | None,
    selected: ArrayLike,
    *,
    loss: LossOption = "squared",
    offset: ArrayLike | None = None,
    feature_groups: Any = None,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    level: ArrayLike = 0.95,
    max_selected: int | None = None,
) -> Inference:
    """The unpenalised fit on the selected columns. It works under `jit` and `vmap`.

    This is Zou's oracle approach. It holds if the columns were chosen without looking at `y`, or
    on other rows. After any other selection, use `debiased_inference`.

    Args:
        X: The data, in any form that `solve_lasso` takes.
        y: The target.
        selected: One value per feature, non-zero or true for those to keep: `solution.coef`, say.
        loss: `"squared"`, `"logistic"` or `"poisson"`. Where the columns separate the classes there
            is no such fit, and all results are NaN.
        offset: As in `solve_lasso`.
        feature_groups: As in `debiased_inference`.
        sample_weight: Relative weights. Unequal ones get sandwich standard errors, except in
            `Moments`, which keep no residuals.
        fit_intercept: Whether to fit an intercept.
        level: The coverage of the confidence intervals.
        max_selected: The most features that can be selected; with more, all results are NaN. Under
            a trace the work grows with its cube. By default it is the smaller side of `X`.

    Examples:
        >>> result = refit_inference([[0, 5], [1, 3], [2, 9], [3, 1]], [0, 1, 1, 2], [True, False])
        >>> [round(value, 3) for value in result.stderr.tolist()]
        [0.141, nan]
    """
    inputs = Inputs.of(X, y, sample_weight, loss, offset)
    inputs.require_columns("refit_inference")
    require_inference_for(inputs.family)
    options = feature_groups, fit_intercept, level, max_selected
    return call(refit_selected, inputs, request_from(inputs.n_features, selected, None, *options))
