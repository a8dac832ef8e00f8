"""Single fits on NumPy data: exact, and with nothing to compile."""

import numpy as np
import pytest
import scipy.sparse
from sklearn.exceptions import ConvergenceWarning

import jaxlasso as jl
from tests import oracles
from tests.compilations import count_compilations
from tests.datasets import fitted, random_options, simulated


@pytest.fixture(autouse=True)
def nothing_compiles():
    with count_compilations() as compiled:
        yield
    assert not compiled


@pytest.mark.parametrize("rho", [0, 0.9, 0.999])
@pytest.mark.parametrize("shape", [(200, 12), (30, 400), (130, 300), (4000, 120), (150, 150)])
def test_from_one_feature_to_as_many_as_rows(shape, rho):
    X, y = simulated(*shape, rho=rho)
    for alpha in oracles.alpha_max(X, y) * np.array([0.9, 0.1, 1e-2, 1e-3, 1e-4]):
        expected, _ = oracles.exact_lasso(X, y, alpha)
        assert expected.any()
        oracles.assert_coef_close(X, jl.Lasso(alpha).fit(X, y).coef_, expected, 1e-6)


@pytest.mark.parametrize("form", [np.asfortranarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("seed", range(10))
def test_every_option(seed, form):
    X, y = simulated(60, 150, seed)
    options = random_options(np.random.default_rng(seed), *X.shape)
    coef = fitted(jl.ElasticNet, form(X), y, 0.02, **options).coef_
    oracles.assert_coef_close(X, coef, oracles.exact_lasso(X, y, 0.02, **options)[0], 1e-6)


@pytest.mark.parametrize("seed", range(10))
def test_dummies_with_their_complements_and_copies(seed):
    X, y = simulated(40, 60, seed)
    X = np.c_[X > 0.5, X[:, :30] <= 0.5, X[:, :3] > 0.5].astype(float)
    for alpha in (0.1, 1e-2, 1e-4):
        coef, intercept = oracles.exact_lasso(X, y, alpha)
        predicted = jl.Lasso(alpha).fit(X, y).predict(X)
        np.testing.assert_allclose(predicted, X @ coef + intercept, atol=1e-7)


def test_a_warm_start_from_the_answer_takes_one_round():
    X, y = simulated(130, 300)
    model = jl.Lasso(0.01, warm_start=True).fit(X, y)
    cold, coef = model.n_iter_, model.coef_
    assert model.fit(X, y).n_iter_ == 1 < cold
    oracles.assert_coef_close(X, model.coef_, coef, 1e-9)


@pytest.mark.parametrize("scale", [-1, 1e6, "dense"])
def test_a_misleading_warm_start(scale):
    X, y = simulated(40, 100)
    model = jl.Lasso(0.01, warm_start=True).fit(X, y)
    model.coef_ = np.ones(100) if scale == "dense" else scale * model.coef_[::-1]
    oracles.assert_coef_close(X, model.fit(X, y).coef_, oracles.exact_lasso(X, y, 0.01)[0], 1e-6)


@pytest.mark.parametrize("max_iter", [1, 2, 3])
def test_running_out_of_rounds_is_reported_with_an_honest_gap(max_iter):
    X, y = simulated(40, 300)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = jl.Lasso(0.001, max_iter=max_iter).fit(X, y)
    assert model.n_iter_ == max_iter
    gap = oracles.relative_gap(X, y, model.coef_, 0.001) * y.var() / 2
    assert model.dual_gap_ == pytest.approx(gap, rel=1e-6)
