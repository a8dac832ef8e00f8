"""Least squares on the selected columns, with its standard errors, tests and intervals."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import lax
from jax.typing import ArrayLike

from jaxlasso.problem.arrays import (
    Array,
    divide,
    epsilon,
    largest,
    namespace,
    on_host,
    pytree,
    spread_out,
    static,
    take,
)
from jaxlasso.problem.data import Data, prepare
from jaxlasso.problem.moments import require_room_for_gram
from jaxlasso.solves.inputs import Inputs, compiled
from jaxlasso.solves.options import as_flag, as_numbers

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

    coef: jax.Array
    stderr: jax.Array
    tvalues: jax.Array
    pvalues: jax.Array
    conf_int: jax.Array
    intercept: jax.Array
    intercept_stderr: jax.Array
    intercept_tvalue: jax.Array
    intercept_pvalue: jax.Array
    intercept_conf_int: jax.Array
    level: jax.Array
    n_obs: jax.Array
    df_resid: jax.Array
    residual_std: jax.Array
    r_squared: jax.Array


@pytree
class Refit:
    level: Array
    fit_intercept: bool = static()
    max_selected: int | None = static(default=None)


def _student(function: Callable[..., Any], df: Array, x: Array) -> Array:
    """One of SciPy's functions of Student's distribution, which JAX lacks."""

    dtype = x.dtype
    if on_host(x):
        return function(float(df), x.astype(float)).astype(dtype)

    # A callback's thread does not see `jax.enable_x64`, so the numbers travel as raw bytes.
    def call(raw: Array) -> Array:
        pairs = np.ascontiguousarray(raw).view(dtype).astype(float)
        return np.ascontiguousarray(function(pairs[..., 0, :], pairs[..., 1, :]), dtype).view(
            np.uint8
        )

    pairs = lax.stop_gradient(jnp.stack(jnp.broadcast_arrays(df.astype(dtype), x), axis=-1))
    result = jax.ShapeDtypeStruct((*x.shape, dtype.itemsize), np.uint8)
    raw = jax.pure_callback(
        call, result, lax.bitcast_convert_type(pairs, np.uint8), vmap_method="expand_dims"
    )
    return lax.bitcast_convert_type(raw, dtype)


def _least_squares(data: Data, features: Array) -> tuple[Array, Array, Array, Array]:
    """Scaled coefficients per slot, their mean squared error, the inverse Gram matrix, its rank."""
    design, xp = data.design, namespace(features)
    dtype = design.scaling.norm.dtype
    gram = design.gram(features) if len(features) else xp.zeros((0, 0), dtype)
    values, vectors = xp.linalg.eigh(gram)
    values = xp.where(values > 4 * epsilon(dtype) * values.sum(), values, 0)
    inverse = (vectors * divide(1, values)) @ vectors.T
    coef, correlation = 0 * values, data.response.correlation
    for _ in range(1 + _CORRECTIONS):
        coef = coef + inverse @ take(correlation, features)
        full = spread_out(coef, features, design.n_features)
        correlation, mean_square = design.evaluate(data.response, full)
    return full, mean_square, inverse, (values > 0).sum().astype(values.dtype)


@compiled
def refit_selected(inputs: Inputs, selected: Array, options: Refit) -> Inference:
    X, y, weights = inputs.X, inputs.y, inputs.sample_weight
    data = prepare(X, y, weights, options.fit_intercept, moments=inputs.moments)
    xp, scaling, nan = namespace(selected), data.design.scaling, float("nan")
    known, selected = ~xp.isnan(selected).any(), (selected != 0) & (scaling.norm > 0)
    capacity = min(options.max_selected or len(selected), data.design.max_rank)
    if on_host(selected):
        capacity = min(capacity, selected.sum())
    require_room_for_gram(capacity, inputs.dtype.itemsize)
    features = largest(selected.astype(inputs.dtype), capacity, capacity)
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
    estimate = xp.append(slopes, data.response.offset - slopes @ scaling.offset)
    estimate = xp.where(present, estimate, nan)
    stderr = xp.append(slope_variances, 1 + leverage @ inverse @ leverage) * variance / n
    stderr = xp.where(present, stderr, nan) ** 0.5
    tvalues = estimate / stderr
    pvalues = 2 * _student(scipy.special.stdtr, df, -abs(tvalues))
    margin = stderr * -_student(scipy.special.stdtrit, df, (1 - options.level) / 2)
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
        r_squared=xp.where(fitted, 1 - divide(mean_square, data.response.mean_square), nan),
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
    selected = as_numbers("selected", selected, inputs.dtype, (inputs.n_features,))
    level = as_numbers("level", level, inputs.dtype)
    options = Refit(level, as_flag("fit_intercept", fit_intercept), max_selected)
    return refit_selected(inputs, selected, options)
