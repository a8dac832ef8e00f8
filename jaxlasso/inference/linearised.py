"""A logistic or Poisson fit as weighted least squares, on which linear inference then runs.

Near a fit, the likelihood is that of a *working response*, with each row weighted by its variance.
Least squares there is one Newton step: Wald's test for a feature in the fit, and the score test for
any other.
"""

import numpy as np

from jaxlasso.api.inputs import Inputs
from jaxlasso.api.solve import solve
from jaxlasso.backend.arrays import divide, namespace
from jaxlasso.backend.flow import known
from jaxlasso.backend.reductions import count
from jaxlasso.backend.types import Array, PerFeature, Scalar, abs, pytree, replace
from jaxlasso.inference.least_squares import LeastSquares
from jaxlasso.inference.noise import Noise, has_unequal_weights
from jaxlasso.inference.result import Inference
from jaxlasso.inference.scaled_lasso import strong_features, unit_penalty
from jaxlasso.objective.data import Data
from jaxlasso.objective.families import Family
from jaxlasso.objective.problem import penalise
from jaxlasso.solvers.control import Control, Fit

# A refit has a Laplace prior with this rate on each standardised coefficient. It barely moves one
# that the data settle, and keeps finite one that separates the classes.
_PRIOR_RATE = 0.25
_CONTROL = Control(np.array(1e-5), np.array(1000.0))
# With this many rows' worth of a fair coin's variance for each feature, all of them are fitted.
# With fewer, maximum likelihood overstates effects (Sur and Candès 2019).
_ROWS_PER_FEATURE = 50
# Counts are overdispersed if Pearson's statistic is this many standard deviations above its mean.
_OVERDISPERSED = 3
# The least weight of a row, as a share of the mean, which keeps its working response finite.
_LEAST_VARIANCE = 1e-12


def require_inference_for(family: Family) -> None:
    if family.name not in ("squared", "logistic", "poisson"):
        remedy = (
            "Test one class against the rest, as a two-class problem"
            if family.has_classes
            else "A loss function does not say how its data vary"
        )
        raise ValueError(
            f'Inference needs the "squared", "logistic" or "poisson" loss, not a {family.name} '
            f"one. {remedy}. StabilitySelection takes every loss."
        )


def has_whole_targets(data: Data) -> Array:
    """Whether they are labels or counts, whose variance the loss gives, and not shares or rates."""
    loss = data.loss
    return ((loss.target == loss.target.round()) | (loss.weights == 0)).all()


def prior_alpha(data: Data) -> Array:
    """The strength of a refit's prior, as a penalty on the design's own scale."""
    loss = data.loss
    # Rates have units, which the dispersion of the null model takes out.
    null_dispersion = loss.null_residual_size**2 / loss.null_curvature
    unit = namespace(data.weight).where(has_whole_targets(data), 1, null_dispersion)
    return _PRIOR_RATE * unit / data.n_rows


def refitted(data: Data, support: Array, alpha: Array, init: Array | None = None) -> Fit:
    """The fit on a boolean `support`, with a penalty of `alpha` on each scaled coefficient."""
    options = unit_penalty(data, namespace(support).where(support, 1.0, np.inf))
    problem = penalise(data, options, alpha[None])
    return solve(problem, None if init is None else init * support, _CONTROL)


def strong_fit(inputs: Inputs, data: Data, searched: Array, free: Array) -> tuple[Array, Fit]:
    """A Lasso's coefficients that tell the features which clearly matter, and their refit."""
    xp = namespace(searched)
    coef = strong_features(data, searched, free, inputs.effective_rows)
    fair_rows = inputs.effective_rows * xp.minimum(4 * data.loss.null_curvature, 1)
    fits_all = fair_rows >= _ROWS_PER_FEATURE * count(searched)
    return coef, refitted(data, (coef != 0) | free | (searched & fits_all), prior_alpha(data), coef)


def pearson_dispersion(data: Data, coef: Array) -> Array:
    """How many times the loss's own variance the residuals of a fit have."""
    pearson = data.loss.evaluate(data.design, coef)[1].pearson
    n_outputs = data.rank / (data.n_rows - data.fit_intercept)
    return divide(pearson * data.n_rows, data.rank - count(coef), pearson / n_outputs)


@pytree
class Linearised:
    inputs: Inputs
    """The working response, with its weights."""
    dispersion: Scalar
    variance: Scalar
    """That of the working response's weighted mean."""
    df: Scalar
    """That variance's degrees of freedom."""
    needs_sandwich: Scalar
    """Whether the loss's own variance may be wrong for these rows."""
    explained: Scalar
    """The share of the deviance."""
    feature_std: PerFeature

    @classmethod
    def at(cls, inputs: Inputs, data: Data, fit: Fit, cautious: bool) -> "Linearised":
        """If `cautious`, the fit is one whose features were chosen by the same data."""
        xp, loss, coef = namespace(data.weight), data.loss, fit.coef[0]
        fitted = data.design.apply(coef)
        expansion = loss.expanded(fitted)
        variances = expansion.curvature + _LEAST_VARIANCE * (expansion.curvature @ loss.weights)
        response = fitted + expansion.intercept + expansion.residual / variances
        weights = loss.weights * variances

        pearson, df = pearson_dispersion(data, coef), xp.maximum(data.rank - count(coef), 1)
        # Selection hides some overdispersion, so `cautious` does not wait for a sign of it.
        is_whole, may_exceed = has_whole_targets(data), not loss.family.has_classes
        exceeds = may_exceed & (cautious | (pearson > 1 + _OVERDISPERSED * (2 / df) ** 0.5))
        dispersion = xp.where(is_whole, xp.where(exceeds, xp.maximum(pearson, 1), 1), pearson)
        working = Inputs(inputs.X, response, weights, inputs.dtype)
        variance, freedom = dispersion / (data.n_rows * weights.sum()), xp.full_like(df, np.inf)
        if cautious and loss.family.has_classes:
            # Only rows near the boundary tell, and each fitted feature uses one of them up.
            freedom = xp.maximum(working.effective_rows - count(coef), 1)
            variance *= working.effective_rows / freedom
        return cls(
            working,
            dispersion,
            variance,
            freedom,
            has_unequal_weights(loss.weights) | exceeds | ~is_whole,
            1 - divide(expansion.value, loss.null_value),
            data.design.scaling.spread,
        )

    def noise(self, data: Data, fit: LeastSquares) -> Noise:
        """For a least-squares `fit` of the working `data`: the larger of the two kinds of error."""
        xp = namespace(fit.df)
        variance = xp.where(fit.valid & (fit.df > 0), self.variance, np.nan)
        own = Noise(
            variance, xp.minimum(xp.where(self.needs_sandwich, fit.df, np.inf), self.df), None
        )
        if known(~self.needs_sandwich):
            return own
        return own.at_least_sandwich(data, fit, self.needs_sandwich)

    def reported(self, result: Inference, family: Family) -> Inference:
        """The result in terms of the model itself, and not of its working response."""
        unknown = 0 * abs(result.df_resid)
        return replace(
            result,
            residual_std=self.dispersion**0.5 + unknown,
            r_squared=self.explained + unknown,
            feature_std=self.feature_std,
            loss=family.name,
        )
