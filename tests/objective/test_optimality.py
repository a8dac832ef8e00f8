"""An answer that the floating-point type cannot vouch for is never called converged."""

import itertools

import numpy as np
import pytest
import scipy.sparse

import jaxlasso as jl
from tests import oracles
from tests.datasets import simulated

TINY_SHARES = (1e-3, 2e-5, 1e-5, 1e-6)


@pytest.mark.parametrize(("seed", "rho"), [(0, 0), (11, 0.6), (14, 0.999), (17, 0.95)])
def test_float32_with_a_faint_penalty(seed, rho):
    X, y = simulated(40, 100, seed, rho, np.float32)
    for share in TINY_SHARES:
        alpha = share * oracles.alpha_max(X, y)
        solution, (expected, _) = jl.solve_lasso(X, y, alpha), oracles.exact_lasso(X, y, alpha)
        assert solution.converged
        oracles.assert_coef_close(X, solution.coef, expected)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csc_array])
@pytest.mark.parametrize(("seed", "rho"), [(0, 0), (17, 0.95)])
def test_the_same_in_an_estimator(seed, rho, form):
    X, y = simulated(40, 100, seed, rho, np.float32)
    for alpha in oracles.alpha_max(X, y) * np.array(TINY_SHARES):
        model = jl.Lasso(alpha).fit(form(X), y)
        assert model.coef_.dtype == model.intercept_.dtype == np.float32
        oracles.assert_coef_close(X, model.coef_, oracles.exact_lasso(X, y, alpha)[0])


def test_a_search_with_folds_that_can_be_read_only_once():
    X, y = simulated(40, 100, dtype=np.float32)
    rows, alphas = np.arange(40), [0.1, 1e-3, 1e-6]
    folds = [(rows[rows % 2 == i], rows[rows % 2 != i]) for i in range(2)]
    model = jl.LassoCV(alphas=alphas, cv=iter(folds)).fit(X, y)
    exact = jl.LassoCV(alphas=alphas, cv=folds).fit(X.astype(float), y)
    assert model.mse_path_.dtype == model.coef_path_.dtype == np.float32
    np.testing.assert_allclose(model.mse_path_, exact.mse_path_, rtol=1e-5)


@pytest.mark.parametrize("distance", [1e-4, 1e-7, 3e-8, 1e-8])
def test_free_columns_that_are_almost_equal(distance):
    weights, alphas = np.r_[0, 0, np.ones(10)], np.geomspace(0.5, 0.001, 10)
    for seed in range(5):
        rng = np.random.default_rng(seed)
        apart = rng.normal(size=(100, 12))
        y = apart[:, :3] @ [1, 0.5, 1] + rng.normal(size=100)
        X = apart.copy()
        X[:, 1] = X[:, 0] + distance * apart[:, 1]
        path = jl.lasso_path(X, y, alphas, penalty_weights=weights)
        assert path.converged.all() or distance < 1e-4
        for i in np.flatnonzero(path.converged):
            coef, intercept = oracles.exact_lasso(apart, y, alphas[i], penalty_weights=weights)
            np.testing.assert_allclose(path.predict(X)[i], apart @ coef + intercept, atol=1e-3)


@pytest.mark.parametrize("alpha", [1e-4, 3e-4])
def test_float32_swaps_features_when_the_support_fills_the_rows(alpha):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(50, 200)).astype(np.float32)
        y = (X[:, :5].sum(1) + rng.normal(size=len(X))).astype(np.float32)
        solution, (expected, _) = jl.solve_lasso(X, y, alpha), oracles.exact_lasso(X, y, alpha)
        assert solution.converged
        for coef in (solution.coef, jl.Lasso(alpha).fit(X, y).coef_):
            oracles.assert_coef_close(X, coef, expected)


@pytest.mark.parametrize("alpha", [1e-13, 1e-15, 1e-18])
def test_a_penalty_that_is_lost_in_rounding_cannot_choose_the_support(alpha):
    X, y = simulated(20, 300)
    assert jl.solve_lasso(X, y, alpha).status == jl.Status.STALLED


@pytest.mark.parametrize("degree", [3, 4, 5])
def test_least_squares_on_powers_of_a_year_is_right_or_stalls(degree):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        year = rng.integers(1990, 2021, 100).astype(float)
        y = np.sin((year - 2005) / 7) + 0.1 * rng.normal(size=100)
        X = year[:, None] ** np.arange(1, degree + 1)
        solution = jl.solve_lasso(X, y, 0)
        assert solution.n_iter < 50
        assert solution.converged or degree > 3
        if solution.converged:
            expected = np.polynomial.Polynomial.fit(year, y, degree).convert().coef[1:]
            oracles.assert_coef_close(X, solution.coef, expected)


@pytest.mark.parametrize("shape", [(20, 40), (200, 5)])
@pytest.mark.parametrize("scale", [1e3, 1e5, 3e7, 1e10])
def test_ridge_shares_equally_between_shifted_copies_or_stalls(shape, scale):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=shape)
        y = 3 * X[:, 0] + X[:, 1] + rng.normal(size=len(X))
        X[:, 0] = np.round(scale * X[:, 0])
        assert jl.solve_ridge(X, y, 0.1).converged
        X[:, 2] = X[:, 0] + 86400
        solution = jl.solve_ridge(X, y, 0.1)
        assert solution.converged or scale > 1e3
        if solution.converged:
            assert float(solution.coef[0] / solution.coef[2]) == pytest.approx(1, rel=2e-4)


def _with_copies(difference, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(30, 50))
    X[:, -10:] = X[:, :10] + difference * X[:, -10:]
    return X, X[:, :10].sum(1) + X[:, -10:].sum(1) + seed % 2 * rng.normal(size=30)


@pytest.mark.parametrize("difference", [1e-6, 1e-7, 1e-8])
def test_a_near_copy_is_not_taken_for_a_tie_when_the_residual_is_tiny(difference):
    n_converged = 0
    for seed, alpha in itertools.product(range(8), (1e-5, 1e-6)):
        X, y = _with_copies(difference, seed)
        solution = jl.solve_lasso(X, y, alpha)
        if solution.converged:
            n_converged += 1
            expected = oracles.refined_lasso(X, y, alpha, solution.coef)
            oracles.assert_coef_close(X, solution.coef, expected)
    assert n_converged >= 8


@pytest.mark.parametrize("seed", range(4))
def test_an_exact_copy_still_is(seed):
    X, y = _with_copies(0, seed)
    assert jl.lasso_path(X, y, np.geomspace(1e-2, 1e-8, 7)).converged.all()
