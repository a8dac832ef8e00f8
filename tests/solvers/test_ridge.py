import numpy as np
import pytest
from sklearn.linear_model import Ridge

import jaxlasso as jl
from tests import oracles
from tests.datasets import HARD_KINDS, real, simulated


@pytest.mark.parametrize("shape", [(50, 12), (20, 40)])
def test_it_is_scikit_learns_ridge(shape, dtype):
    X, y = simulated(*shape, dtype=dtype)
    weights = np.linspace(0, 2, len(y))
    for alpha in (1e-3, 1, 1e4):
        expected = Ridge(weights.sum() * alpha).fit(X.astype(float), y.astype(float), weights)
        solution = jl.solve_ridge(X, y, alpha, sample_weight=weights)
        assert solution.converged
        oracles.assert_coef_close(
            X, solution.coef, expected.coef_, 1e-9 if dtype == np.float64 else 1e-4
        )
        assert solution.intercept == pytest.approx(expected.intercept_, rel=1e-3)
    assert jl.solve_ridge(X, y, -1, sample_weight=weights).status == jl.Status.INVALID


def test_by_coordinate_descent():
    X, y = simulated(30, 8)
    solution = jl.solve_ridge(X, y, 0.1, solver="cd", tol=1e-14)
    assert solution.n_iter > 5
    oracles.assert_coef_close(X, solution.coef, Ridge(3).fit(X, y).coef_, 1e-6)
    model = jl.AdaptiveLasso(0.1, solver="cd").fit(X, y)
    oracles.assert_coef_close(X, model.pilot_coef_, oracles.ridge_pilot(X, y), 1e-3)


@pytest.mark.parametrize("name", ["gasoline", "eyedata"])
def test_the_pilot_on_collinear_data_with_free_and_excluded_features(name, dtype):
    X, y = (array.astype(dtype) for array in real(name))
    weights = np.r_[0, 0, np.inf, np.full(X.shape[1] - 3, 7)]
    model = jl.AdaptiveLasso(0.01, penalty_weights=weights, positive=True, l1_ratio=0.9).fit(X, y)
    expected = oracles.ridge_pilot(X, y, penalty_weights=weights)
    oracles.assert_coef_close(X, model.pilot_coef_, expected, 1e-8 if dtype == np.float64 else 1e-3)
    eps = 1e-8 * y.std(dtype=float) / X.std(0, dtype=float)
    np.testing.assert_allclose(model.weights_, 1 / (abs(model.pilot_coef_) + eps), rtol=1e-6)


@pytest.mark.parametrize("scale", [1e2, 1e4, 1e7])
def test_wide_data_in_large_units(scale, dtype):
    X, y = simulated(20, 40)
    X, y, weights = (scale * X).astype(dtype), y.astype(dtype), np.ones(20)
    U, values, V = np.linalg.svd(X - X.mean(0, dtype=float), full_matrices=False)
    expected = (y @ U * values / (values**2 + 20 * 0.01))[:-1] @ V[:-1]
    solution = jl.solve_ridge(X, y, 0.01, sample_weight=weights)
    assert solution.converged
    oracles.assert_coef_close(X, solution.coef, expected)


def test_a_ridge_term_below_float32s_rounding():
    X, y = simulated(20, 40, dtype=np.float32)
    solution = jl.solve_lasso(1e4 * X, y, 0.01, l1_ratio=0)
    assert solution.converged
    expected = oracles.refined_lasso(1e4 * X, y, 0.01, solution.coef, l1_ratio=0)
    for coef in (solution.coef, jl.ElasticNet(0.01, l1_ratio=0).fit(1e4 * X, y).coef_):
        oracles.assert_coef_close(X, coef, expected)


@pytest.mark.parametrize("shape", [(50, 120), (200, 20)])
def test_large_means_without_an_intercept(shape):
    X, y = HARD_KINDS["large means"](*shape, np.random.default_rng(3))
    solution = jl.solve_ridge(X, y, 1e-3, fit_intercept=False)
    assert solution.converged
    expected = oracles.refined_lasso(X, y, 1e-3, solution.coef, l1_ratio=0, fit_intercept=False)
    oracles.assert_coef_close(X, solution.coef, expected, centred=False)
