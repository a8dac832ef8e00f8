import math

import numpy as np
import pytest

import jaxlasso as jl
from tests.datasets import simulated


def by_hand(X, y, coef, intercept, weights, criterion):
    n, p, k = weights.sum(), X.shape[1], np.count_nonzero(coef)
    if p >= n and k > n / 2:
        return math.inf
    penalty = {
        "aic": 2 * k,
        "bic": k * math.log(n),
        "mbic": k * math.log(n) * max(1, math.log(math.log(p))),
        "ebic": k * math.log(n) + 2 * math.log(math.comb(p, k)),
    }[criterion if criterion != "auto" else "ebic" if p >= n else "bic"]
    return n * math.log(weights @ (y - X @ coef - intercept) ** 2 / n) + penalty


@pytest.mark.parametrize("criterion", ["auto", "aic", "bic", "mbic", "ebic"])
@pytest.mark.parametrize("shape", [(50, 12), (20, 40)])
def test_the_formulas(shape, criterion):
    (X, y), weights = simulated(*shape), 1.0 + np.arange(shape[0]) % 2
    path = jl.lasso_path(X, y, 12, sample_weight=weights)
    models = zip(np.asarray(path.coef), np.asarray(path.intercept), strict=True)
    expected = [by_hand(X, y, *model, weights, criterion) for model in models]
    for data in [(X, y, weights), (jl.moments(X, y, weights), None, None)]:
        scores = jl.information_criterion(*data[:2], path, criterion, sample_weight=data[2])
        np.testing.assert_allclose(scores, expected, rtol=1e-9)
    model = jl.LassoIC(criterion=criterion, alphas=path.alpha).fit(X, y, weights)
    np.testing.assert_allclose(model.criterion_, expected, rtol=1e-9)
    np.testing.assert_allclose(model.coef_, path.coef[np.argmin(expected)], atol=1e-10)


def test_weak_signals_survive_beside_a_strong_one(dtype):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 10)).astype(dtype)
    model = jl.AdaptiveLassoIC().fit(X, X[:, :3] @ [50, 1, 1] + 0.1 * rng.normal(size=200))
    np.testing.assert_allclose(model.coef_, [50, 1, 1] + [0] * 7, atol=0.03)


@pytest.mark.parametrize("estimator", [jl.LassoIC, jl.AdaptiveLassoIC])
def test_wide_data_gets_a_sparse_model(estimator):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 100))
    coef = estimator().fit(X, X[:, :2] @ [3, -3] + 0.5 * rng.normal(size=30)).coef_
    assert coef[:2].all()
    assert np.count_nonzero(coef) <= 6


def test_a_noiseless_fit_keeps_only_the_true_features():
    X, _ = simulated(50, 12)
    assert np.flatnonzero(jl.AdaptiveLassoIC().fit(X, X[:, 3] - X[:, 7]).coef_).tolist() == [3, 7]


def test_weights_that_are_not_counts_are_pointed_out():
    with pytest.warns(UserWarning, match="divide them by their mean"):
        jl.LassoIC().fit(*simulated(50, 12), np.full(50, 1 / 50))
