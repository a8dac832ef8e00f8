import numpy as np
import pytest
from sklearn.datasets import load_diabetes

import jaxlasso as jl
from tests import oracles
from tests.datasets import H_Y, H, simulated


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_any_grid_is_optimal_over_all_features(l1_ratio, dtype):
    X, y = simulated(40, 300, dtype=dtype)
    shuffled = np.random.default_rng(0).permutation(np.geomspace(2.5, 1e-3, 12))
    far_below, repeated = np.geomspace(3e-3, 1e-3, 12), np.repeat([1e-3, 0.9], 6)
    for shares in (shuffled, far_below, repeated):
        alphas = (shares * oracles.alpha_max(X, y)).astype(dtype)
        path = jl.lasso_path(X, y, alphas, l1_ratio=l1_ratio)
        assert path.converged.all()
        np.testing.assert_array_equal(path.alpha, alphas)
        for alpha, coef in zip(alphas[::3], path.coef[::3], strict=True):
            expected, _ = oracles.exact_lasso(X, y, alpha, l1_ratio=l1_ratio)
            oracles.assert_coef_close(X, coef, expected, 1e-4 if dtype == np.float64 else 1e-3)
    np.testing.assert_allclose(
        path.predict(X),
        np.asarray(path.coef) @ X.T + np.asarray(path.intercept)[:, None],
        atol=1e-4,
    )


def test_the_automatic_grid():
    path = jl.lasso_path(H, H_Y, 5, eps=1e-2, penalty_weights=np.ones(3))
    np.testing.assert_allclose(path.alpha, np.geomspace(3, 0.03, 5))
    assert not path.coef[0].any()
    heavy = jl.lasso_path(H, H_Y, 5, eps=1e-2, penalty_weights=np.full(3, 1e4))
    np.testing.assert_allclose(heavy.alpha * 1e4, path.alpha)
    np.testing.assert_allclose(heavy.coef, path.coef)
    flat = jl.lasso_path(H, np.full(4, 0.1), 5, eps=1e-2, penalty_weights=np.ones(3))
    np.testing.assert_allclose(flat.alpha, np.geomspace(1, 0.01, 5))
    assert flat.converged.all()
    assert not flat.coef.any()


@pytest.mark.parametrize("nu", [1, 2])
def test_the_adaptive_path(nu):
    X, y = simulated(30, 8)
    path = jl.adaptive_lasso_path(X, y, 7, nu=nu)
    assert path.alpha[-1] / path.alpha[0] == pytest.approx(1e-3 ** (1 + nu))
    assert not path.coef[0].any()
    assert path.weights.shape == path.pilot_coef.shape == (7, 8)
    for alpha, coef in zip(path.alpha[1:], path.coef[1:], strict=True):
        oracles.assert_coef_close(
            X, coef, oracles.exact_adaptive_lasso(X, y, float(alpha), nu=nu)[0], 1e-8
        )


def test_diabetes_variables_enter_in_the_order_of_efron_and_others():
    coef = np.asarray(jl.lasso_path(*load_diabetes(return_X_y=True), 2000, eps=1e-4).coef)
    assert (np.argsort((coef != 0).argmax(0)) + 1).tolist() == [3, 9, 4, 7, 2, 10, 5, 8, 6, 1]
    assert np.count_nonzero(np.diff(coef != 0, axis=0), axis=0).tolist() == [1] * 6 + [3] + [1] * 3
