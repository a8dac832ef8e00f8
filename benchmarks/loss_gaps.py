"""Relative duality gaps of the logistic, Poisson and multinomial Lasso, in NumPy float64.

Each loss is `A(eta) - y·eta`, so the dual objective at fitted means `m` is `-mean(A*(m))`, where
the conjugate `A*` is the negative entropy, plus a term that is equal at every feasible `m`.
Scores, targets and means have one row per class here, and one column per observation.
"""

import math

import numpy as np
from scipy.special import log_softmax, xlogy

from benchmarks.timing import TARGET_GAP

_NEWTON_STEPS = 100
# A dual point is feasible once each class's mean residual is below this.
_BALANCE = 1e-13


def _poisson_log_means(scores, y):
    return log_softmax(scores) + np.log(y.sum())


def _class_log_means(scores, y):
    """Newton's method on the intercepts, damped so that every step lowers the loss."""
    shares = y.mean(1)
    intercepts = np.log(shares) - scores.mean(1)
    for _ in range(_NEWTON_STEPS):
        log_means = log_softmax(scores + intercepts[:, None], axis=0)
        means = np.exp(log_means)
        imbalance = shares - means.mean(1)
        if abs(imbalance).max() < _BALANCE:
            return log_means
        # Adding a constant removes the flat direction, in which all intercepts move together.
        hessian = np.diag(means.mean(1)) - means @ means.T / y.shape[1] + 1
        step = np.linalg.lstsq(hessian, imbalance)[0]
        intercepts += step / (1 + np.ptp(step))
    return np.full_like(scores, np.nan)


def gap(X, y, alpha, coef, loss):
    """The gap at the best intercept for `coef`, over the null model's mean half deviance."""
    coef, y, n = np.atleast_2d(np.asarray(coef, float)), np.atleast_2d(y.T), len(y)
    if not np.isfinite(coef).all():
        return math.inf
    scores = np.ascontiguousarray((X @ coef.T).T)
    if loss == "logistic":
        scores, y = np.vstack([0 * scores, scores]), np.vstack([1 - y, y])
    # The best intercept makes the means sum to the targets, which cancels all other terms.
    log_means = (_poisson_log_means if loss == "poisson" else _class_log_means)(scores, y)
    residuals = y - np.exp(log_means)
    feasible = y - residuals / max(abs(X.T @ residuals.T).max() / (n * alpha), 1)
    primal = alpha * abs(coef).sum() - (y * log_means).sum() / n
    dual = -xlogy(feasible, feasible).sum() / n
    null = xlogy(y, y / y.mean(1, keepdims=True)).sum() / n
    return (primal - dual) / null


def exact(X, y, alphas, loss):
    """The accuracy test of a race: one row of coefficients per alpha, each within the gap."""

    def accurate(coefs):
        # The smallest alpha is the likeliest to fail, so it goes first.
        return len(coefs) == len(alphas) and all(
            gap(X, y, alpha, coef, loss) <= TARGET_GAP
            for alpha, coef in zip(alphas[::-1], np.asarray(coefs)[::-1], strict=True)
        )

    return accurate
