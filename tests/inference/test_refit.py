import jax
import numpy as np
import pandas as pd
import pytest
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


def test_an_estimator_with_weights_and_a_free_feature():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    counts, weights = np.arange(len(y)) % 3, np.r_[0, np.ones(9)]
    model = jl.AdaptiveLasso(20, penalty_weights=weights, compute_inference=True).fit(X, y, counts)
    assert 2 < np.count_nonzero(model.coef_) < 10
    assert_is_ols(model.inference_, X.repeat(counts, 0), y.repeat(counts), model.coef_ != 0)


def test_an_empty_model_and_a_saturated_one():
    X, y = simulated(20, 40)
    empty = jl.Lasso(1e3, compute_inference=True).fit(X, y)
    assert_is_ols(empty.inference_, X, y, np.zeros(40, bool))
    assert "0 of 40 features" in str(empty.summary())
    for saturated in (jl.Lasso(1e-6), jl.ElasticNet(0.01, l1_ratio=0.01)):
        saturated.set_params(compute_inference=True).fit(X, y)
        assert np.isnan(saturated.inference_.stderr).all()
        assert "noise cannot be estimated" in str(saturated.summary())


def test_the_summary_names_features_and_keeps_them_as_text():
    X, y = simulated(50, 3)
    frame = pd.DataFrame(X, columns=["<script>alert(1)</script>", "two\nlines", "R&D"])
    summary = jl.Lasso(0.01, compute_inference=True).fit(frame, y).summary()
    ols = sm.OLS(y, sm.add_constant(X)).fit()
    line = next(line for line in str(summary).splitlines() if line.startswith("R&D"))
    np.testing.assert_allclose(
        np.array(line.split()[1:3], float), [ols.params[3], ols.bse[3]], rtol=1e-3
    )
    assert "two\\nlines" in str(summary)
    assert "takes the selection as right" in str(summary)
    assert "<script>" not in summary._repr_html_()
    assert "R&amp;D" in summary._repr_html_()


def test_the_summary_of_several_targets_and_of_no_inference():
    X, y = simulated(50, 3)
    assert "target 1" in str(jl.LassoIC(compute_inference=True).fit(X, np.c_[y, -y]).summary())
    with pytest.raises(ValueError, match="compute_inference=True"):
        jl.Lasso(compute_inference=True).fit(X, y).set_params(compute_inference=False).fit(
            X, y
        ).summary()


def test_an_estimator_refits_float32_data_in_float64():
    rng = np.random.default_rng(0)
    year = rng.integers(2016, 2021, 500)
    X = np.c_[year, rng.normal(size=500), year**2].astype(np.float32)
    y = ((year - 2018) ** 2 + rng.normal(size=500)).astype(np.float32)
    model = jl.Lasso(1e9, compute_inference=True).fit(X, y)
    assert np.isnan(model.inference_.coef).all()
    model.set_params(alpha=1e3, penalty_weights=[0, 1, 0]).fit(X, y).set_params(alpha=7)
    assert_is_ols(model.inference_, X, y, np.array([True, False, True]), rtol=1e-5)
    assert "alpha = 1000" in str(model.summary())
