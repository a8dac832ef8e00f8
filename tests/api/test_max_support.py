import jax
import numpy as np
import pytest
import scipy.sparse
from sklearn.exceptions import ConvergenceWarning

import jaxlasso as jl
from tests import oracles
from tests.datasets import H_Y, H, simulated


@pytest.mark.parametrize("route", ["numpy", "sparse", "traced"])
def test_a_path_is_exact_up_to_the_limit_and_marked_beyond_it(route):
    def limited(X, y, alphas):
        return jl.lasso_path(X, y, alphas, max_support=12)

    limited = jax.jit(limited) if route == "traced" else limited
    for seed in range(4):
        X, y = simulated(60, 300, seed)
        alphas = np.random.default_rng(seed).permutation(np.geomspace(3, 1e-3, 20))
        expected = np.array([oracles.exact_lasso(X, y, alpha)[0] for alpha in alphas])
        fits = np.count_nonzero(expected, axis=1) <= 12
        path = limited(scipy.sparse.csc_array(X) if route == "sparse" else X, y, alphas)
        assert 3 < fits.sum() < 17
        np.testing.assert_array_equal(path.status, np.where(fits, 0, jl.Status.MAX_SUPPORT))
        np.testing.assert_allclose(np.asarray(path.coef)[fits], expected[fits], atol=1e-9)
        assert np.isfinite(path.coef).all()


@pytest.mark.parametrize("seed", range(10))
def test_a_small_support_at_a_tiny_alpha_is_not_taken_for_a_large_one(seed):
    X = np.random.default_rng(seed).normal(size=(100, 500))
    y = X[:, :5] @ [3, -2, 1.5, 1, -0.01]
    size = np.count_nonzero(jl.solve_lasso(X, y, 1e-6).coef)
    assert jl.solve_lasso(X, y, 1e-6, max_support=int(size)).converged


def test_ridge_and_small_tables_are_held_to_it_too():
    assert jl.solve_lasso(H, H_Y, 1, max_support=2).converged
    assert jl.solve_lasso(H, H_Y, 1, max_support=1).status == jl.Status.MAX_SUPPORT
    assert jl.solve_lasso(H, H_Y, 1, l1_ratio=0, max_support=2).status == jl.Status.MAX_SUPPORT
    assert jl.solve_lasso(H, H_Y, -1, max_support=2).status == jl.Status.INVALID


@pytest.mark.parametrize("estimator", [jl.LassoCV, jl.AdaptiveLassoCV, jl.LassoIC])
def test_a_search_chooses_among_the_models_within_it(estimator):
    X, y = simulated(60, 300)
    sizes = np.count_nonzero((free := estimator().fit(X, y)).coef_path_, axis=1)
    limit = np.count_nonzero(free.coef_) - 1
    model = estimator(max_support=limit).fit(X, y)
    assert np.count_nonzero(model.coef_) <= limit
    scores = getattr(model, "criterion_", None)
    scores = model.path_loss_ if scores is None else scores
    assert np.isfinite(scores[:2]).all()
    assert np.isinf(scores[sizes.argmax()])


def test_an_estimator_warns_and_bad_limits_are_refused():
    with pytest.warns(ConvergenceWarning, match="more than max_support=1 features"):
        jl.Lasso(max_support=1).fit(H, H_Y)
    for options in ({"max_support": -1}, {"max_support": 2.5}, {"max_support": 2, "solver": "cd"}):
        with pytest.raises(ValueError, match="max_support"):
            jl.solve_lasso(H, H_Y, 1, **options)
