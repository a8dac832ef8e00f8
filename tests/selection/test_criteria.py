import math

import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import PolynomialFeatures

import jaxlasso as jl
from benchmarks.rates import CRITERION_CASES, criterion_rate
from tests.datasets import real, simulated


def g_prior_bic(X, y, coef, error, weights, fit_intercept, n=None):
    n, p, k = n or np.count_nonzero(weights), X.shape[1], np.count_nonzero(coef)
    m, root = np.count_nonzero(weights) - fit_intercept, (weights / weights.sum())[:, None] ** 0.5
    if k > m - 2:
        return math.inf

    def refitted(columns):
        columns, target = np.c_[columns, np.full(len(y), fit_intercept)] * root, y[:, None] * root
        return ((target - columns @ np.linalg.lstsq(columns, target)[0]) ** 2).sum()

    own = refitted(X[:, coef != 0])
    unexplained, shrinkage = own / refitted(X[:, :0]), math.log(error / own)
    g = max(n / max(k, 1), (1 / unexplained - 1) * (m - k) / max(k, 1) - 1)
    bayes_factor = (m - k) / 2 * math.log(1 + g) - m / 2 * math.log(1 + g * unexplained)
    search = (1 + min(1, math.log(n, p))) * math.log(math.comb(p, min(k, p // 2)))
    return -2 * bayes_factor + search + shrinkage / (1 + shrinkage) / 4


def by_hand(X, y, coef, intercept, weights, criterion, fit_intercept=True):
    n, p, k = np.count_nonzero(weights), X.shape[1], np.count_nonzero(coef)
    error = np.average((y - X @ coef - intercept) ** 2, weights=weights)
    if criterion == "auto":
        return g_prior_bic(X, y, coef, error, weights, fit_intercept)
    if p > 0.9 * n - 5 and k > n / 2:
        return math.inf
    penalty = {
        "aic": 2 * k,
        "bic": k * math.log(n),
        "mbic": k * math.log(n) * max(1, math.log(math.log(p))),
        "ebic": k * math.log(n) + 2 * math.log(math.comb(p, k)),
    }[criterion]
    return n * math.log(error) + penalty


def along(path, X, y, *rest):
    models = zip(np.asarray(path.coef, float), np.asarray(path.intercept, float), strict=True)
    return [by_hand(X.astype(float), y.astype(float), *model, *rest) for model in models]


@pytest.mark.parametrize("criterion", ["auto", "aic", "bic", "mbic", "ebic"])
@pytest.mark.parametrize("shape", [(50, 12), (20, 40)])
def test_the_formulas(shape, criterion):
    (X, y), weights = simulated(*shape), 100.0 * (np.arange(shape[0]) % 9)
    # The default counts uneven rows in its own way, which is tested below.
    weights = 100.0 * (weights > 0) if criterion == "auto" else weights
    path = jl.lasso_path(X, y, 12, sample_weight=weights)
    expected = along(path, X, y, weights, criterion)
    for data in [(X, y, weights), (jl.moments(X, y, weights), None, None)]:
        scores = jl.information_criterion(*data[:2], path, criterion, sample_weight=data[2])
        np.testing.assert_allclose(scores, expected, rtol=1e-9, atol=1e-9)
    model = jl.LassoIC(criterion=criterion, alphas=path.alpha).fit(X, y, weights)
    np.testing.assert_allclose(model.criterion_, expected, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(model.coef_, path.coef[np.argmin(expected)], atol=1e-10)


def test_the_default_under_a_trace_with_and_without_an_intercept(dtype):
    X, y = simulated(20, 50, dtype=dtype)
    with jax.enable_x64(dtype == np.float64):
        score = jax.jit(jl.information_criterion)
        for flag in (True, False):
            path = jl.lasso_path(X, y, 12, fit_intercept=flag)
            expected = along(path, X, y, np.ones(20), "auto", flag)
            np.testing.assert_allclose(score(X, y, path), expected, rtol=1e-5, atol=1e-5)


def test_the_default_on_sparse_supports_too_large_for_a_gram_matrix():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 500)) * (rng.random((700, 500)) < 0.015)
    y = X @ rng.normal(size=500) + 0.1 * rng.normal(size=700)
    path = jl.lasso_path(X, y, 4)
    assert np.count_nonzero(path.coef[-1]) > 400
    scores = jl.information_criterion(scipy.sparse.csr_array(X), y, path)
    np.testing.assert_allclose(scores, along(path, X, y, np.ones(700), "auto"), atol=1e-4)


@pytest.mark.parametrize(("case", "reference"), CRITERION_CASES.items(), ids=CRITERION_CASES)
def test_the_default_does_as_well_as_the_reference(case, reference):
    """Within two standard errors of 40 runs."""
    rate = criterion_rate(case, runs=40)
    assert rate >= reference.rate - 2 * (reference.rate * (1 - reference.rate) / 40) ** 0.5


@pytest.mark.parametrize("criterion", ["aic", "bic", "mbic", "ebic"])
@pytest.mark.parametrize("n_features", [26, 28, 29, 30])
def test_no_named_criterion_uses_up_the_rows(criterion, n_features):
    model = jl.AdaptiveLassoIC(criterion=criterion).fit(*simulated(30, n_features))
    assert 0 < np.count_nonzero(model.coef_) <= 15


@pytest.mark.parametrize("shape", [(50, 200), (100, 80)])
def test_a_bootstrap_sample_is_not_interpolated(shape):
    X, y = simulated(*shape)
    rows = np.random.default_rng(0).integers(len(y), size=len(y))
    assert 0 < np.count_nonzero(jl.AdaptiveLassoIC().fit(X[rows], y[rows]).coef_) <= 12


def test_rows_that_repeat_by_nature_all_count():
    rng = np.random.default_rng(0)
    X = rng.random((3000, 4)) < 0.5
    y = rng.random(3000) < 0.2 + 0.2 * X[:, 0] + 0.1 * X[:, 1]
    products = PolynomialFeatures(3).fit_transform(X)
    truth = LinearRegression().fit(X[:, :2], y).score(X[:, :2], y)
    kept = products[:, jl.LassoIC().fit(products, y).coef_ != 0]
    assert LinearRegression().fit(kept, y).score(kept, y) == pytest.approx(truth, rel=0.2)
    levels = np.eye(10)[rng.integers(10, size=500)]
    y = levels @ rng.normal(size=10)
    assert jl.LassoIC().fit(levels, y).score(levels, y) == pytest.approx(1)


@pytest.mark.parametrize("criterion", ["auto", "mbic", "ebic"])
def test_excluded_and_constant_columns_change_no_score(criterion):
    X, y = simulated(40, 25)
    model = jl.LassoIC(criterion=criterion, alphas=np.geomspace(1, 1e-3, 8))
    expected = model.fit(X, y).criterion_
    model.set_params(penalty_weights=np.r_[np.ones(125), np.full(25, np.inf)])
    model.fit(np.c_[X, np.ones((40, 100)), X[::-1]], y)
    np.testing.assert_allclose(model.criterion_, expected, atol=1e-9)


def test_free_features_do_not_count_as_searched():
    X, y = simulated(200, 60)
    weights = 1.0 * (np.arange(60) >= 30)
    path = jl.lasso_path(X, y, 10, penalty_weights=weights)
    scores = jl.information_criterion(X, y, path, penalty_weights=weights)
    # By Frisch and Waugh, on a basis of the 169 directions that the free columns leave.
    rest = scipy.linalg.null_space(np.c_[X[:, :30], np.ones(200)].T)
    X, y, errors = rest.T @ X[:, 30:], rest.T @ y, ((y - path.predict(X)) ** 2).sum(1)
    for score, coef, error in zip(scores, np.asarray(path.coef), errors, strict=True):
        expected = g_prior_bic(X, y, coef[30:], error / 169, np.ones(169), False, n=200)
        assert score == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_few_heavy_rows_are_not_taken_for_many(streamed):
    rng, weights = np.random.default_rng(0), 0.95 ** np.arange(200)
    X, y = rng.normal(size=(200, 50)), rng.normal(size=200)
    model = jl.AdaptiveLassoIC()
    for rows in np.split(np.arange(200), 4) if streamed else [slice(None)]:
        model.partial_fit(X[rows], y[rows], weights[rows]) if streamed else model.fit(X, y, weights)
    assert not model.coef_.any()
    if streamed:
        assert model.moments_.effective_rows == pytest.approx(sum(weights) ** 2 / sum(weights**2))


def test_rows_that_are_heavy_because_they_are_precise_hide_no_signal():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(200, 20)), np.r_[1e4, np.ones(199)]
    y = X[:, :4].sum(1) + rng.normal(size=200) / weights**0.5
    assert np.flatnonzero(jl.AdaptiveLassoIC().fit(X, y, weights).coef_).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("criterion", ["auto", "bic"])
def test_a_grid_of_only_saturated_models_is_refused(criterion):
    with pytest.raises(ValueError, match="use up the rows"):
        jl.LassoIC(criterion=criterion, alphas=[1e-4, 1e-5]).fit(*simulated(10, 12))


def test_riboflavin_gets_a_few_genes():
    assert np.count_nonzero(jl.AdaptiveLassoIC().fit(*real("riboflavin")).coef_) in (3, 4)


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


@pytest.mark.parametrize("weights", [np.full(30, 2.0), np.linspace(500, 5000, 30)])
def test_sample_weights_are_relative(weights):
    X, y = simulated(30, 50)
    model, relative = (
        jl.AdaptiveLassoIC(compute_inference=True).fit(X, y, w)
        for w in (weights, weights / weights.mean())
    )
    assert 0 < np.count_nonzero(model.coef_) < 10
    np.testing.assert_allclose(model.coef_, relative.coef_)
    np.testing.assert_allclose(model.inference_.pvalues, relative.inference_.pvalues)
