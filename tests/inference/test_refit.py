import jax
import numpy as np
import pytest
import scipy.sparse
import statsmodels.api as sm
from sklearn.datasets import load_diabetes

import jaxlasso as jl
from tests.datasets import simulated


def assert_is_ols(result, X, y, selected, fit_intercept=True, level=0.95, rtol=1e-8):
    columns = X[:, selected].astype(float)
    ols = sm.OLS(
        y.astype(float), np.c_[columns, np.ones(len(y))] if fit_intercept else columns
    ).fit()
    for slopes, intercept, expected in [
        (result.coef, result.intercept, ols.params),
        (result.stderr, result.intercept_stderr, ols.bse),
        (result.tvalues, result.intercept_tvalue, ols.tvalues),
        (
            np.log(result.pvalues + 1e-30),
            np.log(result.intercept_pvalue + 1e-30),
            np.log(ols.pvalues + 1e-30),
        ),
        (result.conf_int, result.intercept_conf_int, ols.conf_int(1 - level)),
    ]:
        actual = [*slopes[selected], intercept] if fit_intercept else slopes[selected]
        np.testing.assert_allclose(actual, expected, rtol=rtol)
        assert np.isnan(slopes[~selected]).all()
    assert result.df_resid == ols.df_resid
    assert result.r_squared == pytest.approx(ols.rsquared, rel=rtol)


@pytest.mark.parametrize(("shape", "fit_intercept"), [((50, 12), True), ((20, 40), False)])
def test_the_pure_function_under_vmap(shape, fit_intercept, dtype):
    X, y = simulated(*shape, dtype=dtype)
    masks = np.arange(shape[1]) % np.array([[4], [7]]) == 0
    options = {"fit_intercept": fit_intercept, "level": 0.9}
    results = jax.jit(jax.vmap(lambda mask: jl.refit_inference(X, y, mask, **options)))(masks)
    for i, mask in enumerate(masks):
        result = jax.tree.map(lambda field, i=i: np.asarray(field[i]), results)
        assert_is_ols(result, X, y, mask, rtol=1e-8 if dtype == np.float64 else 2e-3, **options)


def test_an_estimator_with_a_free_feature_and_rows_of_no_weight():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    kept, weights = np.arange(len(y)) % 3 > 0, np.r_[0, np.ones(9)]
    model = jl.AdaptiveLasso(20, penalty_weights=weights, compute_inference="refit")
    model.fit(X, y, (7.0 + 1e-14 * y) * kept)
    assert 2 < np.count_nonzero(model.coef_) < 10
    assert_is_ols(model.inference_, X[kept], y[kept], model.coef_ != 0)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, "traced"])
def test_unequal_weights_get_sandwich_errors(form):
    (X, y), selected = simulated(70, 40), np.arange(40) % 2 == 0
    weights = np.random.default_rng(0).lognormal(size=70)
    expected = sm.WLS(y, np.c_[X[:, selected], np.ones(70)], weights).fit(cov_type="HC3")

    def refit(X, weights):
        return jl.refit_inference(X, y, selected, sample_weight=weights)

    refit, X = (jax.jit(refit), X) if form == "traced" else (refit, form(X))
    for scale in (1e-6, 500):
        result = refit(X, scale * weights)
        np.testing.assert_allclose([*result.coef[selected], result.intercept], expected.params)
        stderr = [*result.stderr[selected], result.intercept_stderr]
        np.testing.assert_allclose(stderr, expected.bse)
        assert result.n_obs == 70
    influence = np.linalg.pinv(expected.model.wexog) * weights**0.5
    df = (influence**2).sum(1) ** 2 / (influence**4).sum(1)
    np.testing.assert_allclose([*result.df[selected], result.intercept_df], df)


def test_a_dummy_of_one_weighted_row_is_as_uncertain_as_one_row():
    rng = np.random.default_rng(0)
    X, y = np.c_[np.arange(200) == 0, rng.normal(size=200)], rng.normal(size=200)
    result = jl.refit_inference(X, y, [1, 1], sample_weight=rng.uniform(1, 2, 200))
    assert result.stderr[0] == pytest.approx(1, abs=0.15)


def test_weighted_batches_bound_the_errors_of_either_kind_of_weight():
    (X, y), weights = simulated(300, 4), np.linspace(1, 5, 300)
    model = jl.Lasso(1e-3, compute_inference="refit")
    for rows in (slice(200, None), slice(200)):
        model.partial_fit(X[rows], y[rows], weights[rows])
    classical = sm.WLS(y, np.c_[X, np.ones(300)], weights).fit()
    np.testing.assert_allclose(model.inference_.coef, classical.params[:4])
    np.testing.assert_allclose(model.inference_.stderr, classical.bse[:4] * (5 / 3) ** 0.5)


def test_more_columns_than_one_block_and_dependent_ones():
    X, y = simulated(700, 600)
    assert_is_ols(jl.refit_inference(X, y, np.ones(600)), X, y, np.ones(600, bool), rtol=1e-6)
    shared = jl.refit_inference(X[:, [0, 0, 1]], y, [1, 1, 1])
    alone = jl.refit_inference(X[:, :2], y, [1, 1])
    np.testing.assert_allclose(shared.coef, alone.coef[np.array([0, 0, 1])] / np.array([2, 2, 1]))
    assert shared.df_resid == alone.df_resid


def test_an_empty_model_and_a_saturated_one():
    X, y = simulated(20, 40)
    empty = jl.Lasso(1e3, compute_inference="refit").fit(X, y)
    assert_is_ols(empty.inference_, X, y, np.zeros(40, bool))
    assert "0 of 40 features" in str(empty.summary())
    for saturated in (jl.Lasso(1e-6), jl.ElasticNet(0.01, l1_ratio=0.01)):
        saturated.set_params(compute_inference="refit").fit(X, y)
        assert np.isnan(saturated.inference_.stderr).all()
        assert "noise cannot be estimated" in str(saturated.summary())


def test_an_estimator_refits_float32_data_in_float64():
    rng = np.random.default_rng(0)
    year = rng.integers(2016, 2021, 500)
    X = np.c_[year, rng.normal(size=500), year**2].astype(np.float32)
    y = ((year - 2018) ** 2 + rng.normal(size=500)).astype(np.float32)
    model = jl.Lasso(1e9, compute_inference="refit").fit(X, y)
    assert np.isnan(model.inference_.coef).all()
    model.set_params(alpha=1e3, penalty_weights=[0, 1, 0]).fit(X, y).set_params(alpha=7)
    assert_is_ols(model.inference_, X, y, np.array([True, False, True]), rtol=1e-5)
    assert "alpha = 1000" in str(model.summary())
