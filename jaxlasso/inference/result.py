"""What inference returns: estimates with their errors, and the tests and intervals that follow."""

from typing import Any, Literal, Self

from jax.typing import ArrayLike

from jaxlasso.backend.arrays import namespace
from jaxlasso.backend.student import upper_quantile, upper_tail
from jaxlasso.backend.types import Array, PerFeature, Scalar, pytree, replace, static
from jaxlasso.inference.least_squares import LeastSquares
from jaxlasso.inference.request import checked_level
from jaxlasso.objective.data import Data

Method = Literal["debiased", "refit"]


@pytree
class Estimates:
    """One entry for each feature, in the user's units, and a last one for the intercept."""

    value: Array
    stderr: Array
    df: Array
    """The degrees of freedom of the t distribution to judge each by."""
    aliased: PerFeature


@pytree
class Inference:
    """Estimates, tests and intervals for the selected and the free features. The others hold NaN.

    Attributes:
        method: `"debiased"`, whose p-values and intervals allow for the search over all features,
            or `"refit"`: the unpenalised fit on those selected, which takes the selection as right.
        coef: The estimates, free of the penalty's shrinkage.
        stderr: Their standard errors. Infinite where the data cannot tell features apart.
        tvalues: Their t statistics.
        df: The degrees of freedom of each. Infinite for a z statistic.
        pvalues: Two-sided p-values, times `n_searched` if debiased.
        conf_int: Confidence intervals, of shape `(features, 2)`.
        aliased: True for a feature that is a copy or a combination of others, as a dummy may be.
            The data cannot say which of those has the effect.
        intercept: The unpenalised intercept. This and the next five are NaN without one, and if
            debiasing had too few rows to fit all features.
        intercept_stderr: Its standard error.
        intercept_tvalue: Its t statistic.
        intercept_df: Its degrees of freedom.
        intercept_pvalue: Its p-value, which is never adjusted.
        intercept_conf_int: Its confidence interval.
        level: The share of the intervals that should cover.
        n_obs: The number of rows of positive weight.
        n_searched: The number of features that were neither constant nor excluded.
        n_fitted: The number of features in the unpenalised fit that the noise is estimated from.
        df_resid: `n_obs` less that fit's rank. Standard errors need it to be positive.
        residual_std: The estimated standard deviation of the noise. For the logistic and Poisson
            losses, the root of the dispersion: 1 where the loss's own variance is used.
        r_squared: The share of the variance of `y`, or of the deviance, that that fit explains.
        feature_std: Each column's standard deviation.
        loss: The name of the loss.
    """

    coef: Array
    stderr: Array
    tvalues: Array
    df: Array
    pvalues: Array
    conf_int: Array
    aliased: Array
    intercept: Array
    intercept_stderr: Array
    intercept_tvalue: Array
    intercept_df: Array
    intercept_pvalue: Array
    intercept_conf_int: Array
    level: Array
    n_obs: Array
    n_searched: Array
    n_fitted: Array
    df_resid: Array
    residual_std: Array
    r_squared: Array
    feature_std: Array
    method: Method = static()
    loss: str = static(default="squared")

    def at_level(self, level: ArrayLike) -> Self:
        """The same results, with intervals of another level."""
        xp = namespace(self.coef)
        levels = xp.full_like(self.level, checked_level(level))
        miss = own_miss = xp.where((levels > 0) & (levels < 1), 1 - levels, xp.nan)
        if self.method == "debiased":
            # Benjamini and Yekutieli (2005): this holds the share of reported intervals that miss.
            n_reported = (~xp.isnan(self.coef)).sum(-1).astype(miss.dtype)
            own_miss = miss * n_reported / xp.maximum(self.n_searched, 1)
        return replace(
            self,
            level=levels,
            conf_int=_interval(self.coef, self.stderr, self.df, own_miss[..., None]),
            intercept_conf_int=_interval(
                self.intercept, self.intercept_stderr, self.intercept_df, miss
            ),
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state if "method" in state else _migrated(state))


def _migrated(state: dict[str, Any]) -> dict[str, Any]:
    """Pickles from 0.2 and earlier hold a classical refit, without the columns' scales."""
    coef, df = state["coef"], state["df_resid"]
    xp = namespace(coef)
    n_fitted = (~xp.isnan(coef)).sum(-1).astype(coef.dtype)
    unknowns = n_fitted + ~xp.isnan(state["intercept"])
    return state | {
        "method": "refit",
        "df": df[..., None] + 0 * coef,
        # They do not say which features were collinear, only that their rank fell short.
        "aliased": ~xp.isnan(coef) & (df + unknowns > state["n_obs"] + 0.5)[..., None],
        "intercept_df": df + 0 * state["intercept"],
        "n_searched": xp.full_like(df, coef.shape[-1]),
        "n_fitted": n_fitted,
        "feature_std": xp.full_like(coef, xp.nan),
    }


def _interval(estimate: Array, stderr: Array, df: Array, miss: Array) -> Array:
    xp = namespace(estimate)
    margin = stderr * upper_quantile(df, miss / 2 + xp.zeros_like(df))
    return xp.stack([estimate - margin, estimate + margin], -1)


def inference_from(
    method: Method,
    estimates: Estimates,
    reported: Array,
    data: Data,
    fit: LeastSquares,
    n_searched: Scalar,
    level: Scalar,
) -> Inference:
    """Test the `reported` entries of `estimates`. `fit` is the one that measured the noise."""
    xp = namespace(reported)
    value, stderr, df = (
        xp.where(reported & fit.valid, x, xp.nan)
        for x in (estimates.value, estimates.stderr, estimates.df)
    )
    tvalues = value / stderr
    pvalues = 2 * upper_tail(df, abs(tvalues))
    adjusted = xp.minimum(pvalues * n_searched, 1) if method == "debiased" else pvalues
    to_come: Any = None
    return Inference(
        coef=value[:-1],
        stderr=stderr[:-1],
        tvalues=tvalues[:-1],
        df=df[:-1],
        pvalues=adjusted[:-1],
        conf_int=to_come,
        aliased=estimates.aliased & reported[:-1],
        intercept=value[-1],
        intercept_stderr=stderr[-1],
        intercept_tvalue=tvalues[-1],
        intercept_df=df[-1],
        intercept_pvalue=pvalues[-1],
        intercept_conf_int=to_come,
        level=level,
        n_obs=data.n_rows,
        n_searched=n_searched.astype(value.dtype),
        n_fitted=(fit.features < len(fit.coef)).sum().astype(value.dtype),
        df_resid=xp.where(fit.valid, fit.df, xp.nan),
        residual_std=fit.variance_of_mean**0.5 * data.n_rows**0.5,
        r_squared=xp.where(fit.valid, fit.r_squared, xp.nan),
        feature_std=data.design.scaling.spread,
        method=method,
    ).at_level(level)
