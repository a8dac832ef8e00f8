"""Least squares on the selected columns, with its standard errors, tests and intervals."""

from typing import Any

import scipy.special
from jax.typing import ArrayLike

from jaxlasso.api.execution import call
from jaxlasso.api.inputs import Inputs
from jaxlasso.api.options import as_flag, as_numbers
from jaxlasso.backend.arrays import divide, epsilon, namespace
from jaxlasso.backend.indexing import room_for, spread_out, take
from jaxlasso.backend.reductions import count, largest
from jaxlasso.backend.special import from_scipy
from jaxlasso.backend.types import Array, pytree, static
from jaxlasso.designs.gram import require_room_for_gram
from jaxlasso.objective.data import Data

# Corrections against the true residual, which win back the digits that a Gram matrix loses.
_CORRECTIONS = 2


@pytree
class Inference:
    """An ordinary least-squares fit on the selected features. The others hold NaN.

    It takes the selection as right, so it is optimistic where the selection was in doubt.

    Attributes:
        coef: The refitted coefficients.
        stderr: Their standard errors.
        tvalues: Their t statistics.
        pvalues: Two-sided p-values.
        conf_int: Confidence intervals, of shape `(features, 2)`.
        intercept: The refitted intercept. Without one, this and the next four are NaN.
        intercept_stderr: Its standard error.
        intercept_tvalue: Its t statistic.
        intercept_pvalue: Its p-value.
        intercept_conf_int: Its confidence interval.
        level: The coverage of the intervals.
        n_obs: The sum of the sample weights.
        df_resid: `n_obs` less the rank of the fit. Standard errors need it to be positive.
        residual_std: The estimated standard deviation of the noise.
        r_squared: The share of the variance of `y` that the refit explains.
    """

    coef: Array
    stderr: Array
    tvalues: Array
    pvalues: Array
    conf_int: Array
    intercept: Array
    intercept_stderr: Array
    intercept_tvalue: Array
    intercept_pvalue: Array
    intercept_conf_int: Array
    level: Array
    n_obs: Array
    df_resid: Array
    residual_std: Array
    r_squared: Array


@pytree
class Refit:
    level: Array
    fit_intercept: bool = static()
    max_selected: int | None = static(default=None)


def _least_squares(data: Data, features: Array) -> tuple[Array, Array, Array, Array]:
    """Scaled coefficients per slot, their mean squared error, the inverse Gram matrix, its rank."""
    design, xp = data.design, namespace(features)
    dtype = design.scaling.norm.dtype
    gram = design.gram(features)[1] if len(features) else xp.zeros((0, 0), dtype)
    values, vectors = xp.linalg.eigh(gram)
    values = xp.where(values > 4 * epsilon(dtype) * values.sum(), values, 0)
    inverse = (vectors * divide(1, values)) @ vectors.T
    coef, correlation = 0 * values, data.loss.null_correlation
    for _ in range(1 + _CORRECTIONS):
        coef = coef + inverse @ take(correlation, features)
        full = spread_out(coef, features, design.n_features)
        exact, loss = data.most_exact
        evaluation = loss.evaluate(exact, full)[1]
        correlation = evaluation.correlation
    return full, 2 * evaluation.value, inverse, (values > 0).sum().astype(values.dtype)


def refit_selected(inputs: Inputs, selected: Array, options: Refit) -> Inference:
    data = inputs.prepared(options.fit_intercept)
    xp, scaling, nan = namespace(selected), data.design.scaling, float("nan")
    known, selected = ~xp.isnan(selected).any(), (selected != 0) & (scaling.norm > 0)
    limit = min(options.max_selected or len(selected), len(selected), data.design.n_rows)
    capacity = room_for(count(selected), limit)
    require_room_for_gram(capacity)
    features = largest(selected.astype("float32"), capacity)
    features = xp.where(selected[features], features, len(selected))
    coef, mean_square, inverse, rank = _least_squares(data, features)

    n, fitted = data.weight, known & data.valid & (selected.sum() <= capacity)
    df = n - rank - options.fit_intercept
    variance = xp.where(fitted & (df > 0), divide(n * mean_square, df), nan)
    leverage = take(scaling.offset * scaling.inverse_norm, features)
    slopes = coef * scaling.inverse_norm
    slope_variances = spread_out(inverse.diagonal(), features, len(coef)) * scaling.inverse_norm**2

    # The intercept goes last, and is treated like a slope.
    present = fitted & xp.append(selected, options.fit_intercept)
    estimate = xp.append(slopes, data.loss.offset - slopes @ scaling.offset)
    estimate = xp.where(present, estimate, nan)
    stderr = xp.append(slope_variances, 1 + leverage @ inverse @ leverage) * variance / n
    stderr = xp.where(present, stderr, nan) ** 0.5
    tvalues = estimate / stderr
    pvalues = 2 * from_scipy(scipy.special.stdtr, df, -abs(tvalues))
    margin = stderr * -from_scipy(scipy.special.stdtrit, df, (1 - options.level) / 2)
    conf_int = xp.stack([estimate - margin, estimate + margin], -1)
    return Inference(
        coef=estimate[:-1],
        stderr=stderr[:-1],
        tvalues=tvalues[:-1],
        pvalues=pvalues[:-1],
        conf_int=conf_int[:-1],
        intercept=estimate[-1],
        intercept_stderr=stderr[-1],
        intercept_tvalue=tvalues[-1],
        intercept_pvalue=pvalues[-1],
        intercept_conf_int=conf_int[-1],
        level=options.level,
        n_obs=n,
        df_resid=xp.where(fitted, df, nan),
        residual_std=variance**0.5,
        r_squared=xp.where(fitted, 1 - divide(mean_square, 2 * data.loss.null_value), nan),
    )


def refit_inference(
    X: Any,
    y: ArrayLike | None,
    selected: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    level: ArrayLike = 0.95,
    max_selected: int | None = None,
) -> Inference:
    """Least squares on the selected columns. It works under `jit` and `vmap`.

    Args:
        X: The data, in any form that `solve_lasso` takes.
        y: The target.
        selected: One value per feature, non-zero or true for those to keep: `solution.coef`, say.
        sample_weight: Counts of each row, so that the sample's size is their sum.
        fit_intercept: Whether to fit an intercept.
        level: The coverage of the confidence intervals.
        max_selected: The most features that can be selected; with more, all results are NaN. The
            work grows with its cube. By default it is the smaller side of `X`.

    Examples:
        >>> result = refit_inference([[0, 5], [1, 3], [2, 9], [3, 1]], [0, 1, 1, 2], [True, False])
        >>> [round(value, 3) for value in result.stderr.tolist()]
        [0.141, nan]
    """
    inputs = Inputs.of(X, y, sample_weight)
    selected = as_numbers("selected", selected, (inputs.n_features,))
    level = as_numbers("level", level)
    options = Refit(level, as_flag("fit_intercept", fit_intercept), max_selected)
    return call(refit_selected, inputs, selected, options)
