import jax
import numpy as np
import pytest
import scipy.sparse
import scipy.stats
import statsmodels.api as sm
from sklearn import linear_model

import jaxlasso as jl
from benchmarks import rates
from tests.datasets import simulated


def scaled_lasso(Z, target, strength):
    size = target.std()
    for _ in range(15):
        coef = linear_model.LassoLars(strength * size, fit_intercept=False).fit(Z, target).coef_
        size = (target - Z @ coef).std()
    return coef


def by_hand(X, y, features):
    """Each feature's estimate and standard error, where no columns are near copies."""
    (n, p), Z, y = X.shape, (X - X.mean(0)) / X.std(0), y - y.mean()
    level = (2 * np.log(p) / n) ** 0.5
    coef = scaled_lasso(Z, y, 0.8 * level)
    strong = np.flatnonzero(coef)

    def less(vector, columns):
        return vector - Z[:, columns] @ np.linalg.lstsq(Z[:, columns], vector)[0]

    noise = (sum(less(y, strong) ** 2) / (n - 1 - len(strong))) ** 0.5

    def on_others(j):
        return np.insert(scaled_lasso(np.delete(Z, j, 1), Z[:, j], 0.5 * level), j, 0)

    large = np.flatnonzero(abs(coef) > 0.5 * level * less(y, strong).std())
    neighbours = np.any([abs(on_others(j)) > 0.5 * level for j in large], axis=0)
    for j in features:
        avoided = np.union1d(strong, np.flatnonzero(neighbours | (abs(on_others(j)) > 0.5 * level)))
        z = less(Z[:, j] - Z @ on_others(j), avoided[avoided != j])
        yield np.array([z @ y, noise * np.linalg.norm(z)]) / (z @ X[:, j])


def test_wide_data_against_the_method_by_hand():
    X, y = simulated(60, 150)
    model = jl.Lasso(0.4, compute_inference=True).fit(X, y)
    result, kept = model.inference_, model.coef_ != 0
    coef, stderr = np.transpose([*by_hand(X, y, np.flatnonzero(kept))])
    # The scaled Lasso stops a few percent short of its fixed point.
    np.testing.assert_allclose(result.stderr[kept], stderr, rtol=0.03)
    np.testing.assert_allclose(result.coef[kept] / stderr, coef / stderr, atol=0.15)
    assert np.isnan([*result.coef[~kept], result.intercept]).all()

    t = scipy.stats.t(result.df_resid)
    pvalues = np.minimum(150 * 2 * t.sf(abs(result.coef / result.stderr)), 1)
    np.testing.assert_allclose(result.pvalues, pvalues)
    margin = t.isf(0.025 * kept.sum() / 150) * result.stderr
    np.testing.assert_allclose(result.conf_int.T, result.coef + np.array([-margin, margin]))


@pytest.mark.parametrize("weighted", [False, True])
def test_tall_data_gets_least_squares_on_all_columns_that_are_not_excluded(weighted):
    X, y = simulated(200, 12, rho=0.9)
    weights = np.linspace(1, 9, 200) if weighted else None
    model = jl.Lasso(0.3, penalty_weights=np.r_[0, [1] * 10, np.inf], compute_inference=True)
    result, kept = model.fit(X, y, weights).inference_, model.coef_[:11] != 0
    assert kept[0]
    assert not kept.all()
    full = sm.WLS(y, np.c_[X[:, :11], np.ones(200)], weights if weighted else 1)
    full = full.fit(cov_type="HC3" if weighted else "nonrobust")
    shown = np.r_[kept, True]
    np.testing.assert_allclose([*result.coef[:11][kept], result.intercept], full.params[shown])
    stderr = [*result.stderr[:11][kept], result.intercept_stderr]
    np.testing.assert_allclose(stderr, full.bse[shown])
    assert result.n_searched == 11


def assert_same(result, expected, rtol):
    for name in ("coef", "stderr", "pvalues", "conf_int", "intercept", "df"):
        np.testing.assert_allclose(getattr(result, name), getattr(expected, name), rtol, 1e-9)


@pytest.mark.parametrize("shape", [(40, 70), (80, 10)])
def test_sparse_and_streamed_data_equal_dense(shape):
    X, y = simulated(*shape)
    X *= X.mean(0) < X
    expected = jl.Lasso(0.1, compute_inference=True).fit(X, y).inference_
    assert np.isfinite(expected.stderr).sum() > 2
    sparse = jl.Lasso(0.1, compute_inference=True).fit(scipy.sparse.csr_array(X), y)
    streamed = jl.Lasso(0.1, compute_inference=True).partial_fit(X[:25], y[:25])
    for model in (sparse, streamed.partial_fit(X[25:], y[25:])):
        assert_same(model.inference_, expected, 1e-6)


def test_in_a_float32_program_under_vmap_on_both_sides_of_the_change_of_method():
    X, y = simulated(40, 24, dtype=np.float32)
    selected, first = np.arange(24) % 8 == 0, np.arange(40) < 28
    weights = np.float32([first, first + 1, np.where(first, 1, np.nan)])

    def infer(weights):
        return jl.debiased_inference(X, y, selected, sample_weight=weights, max_selected=4)

    with jax.enable_x64(False):
        batch = jax.device_get(jax.jit(jax.vmap(infer))(weights))
    assert np.isnan(batch.intercept).tolist() == [True, False, True]
    assert np.isnan(batch.coef[2]).all()
    for i in (0, 1):
        assert_same(jax.tree.map(lambda field, i=i: field[i], batch), infer(weights[i]), 1e-5)


def test_it_refuses_a_derivative_and_a_job_of_hours():
    X, y = simulated(30, 3)
    with pytest.raises(ValueError, match="no derivative"):
        jax.grad(lambda y: jl.debiased_inference(X, y, [1, 1, 1]).coef[0])(y)
    X, y = simulated(20, 100_000)
    with pytest.raises(ValueError, match="hours"):
        jl.debiased_inference(X, y, np.ones(100_000))
    model = jl.ElasticNet(0.1, l1_ratio=0, compute_inference=True)
    with pytest.raises(ValueError, match="hours"):
        model.fit(X[:, :20_000], np.tile(y, (20, 1)).T)


@pytest.mark.parametrize("n_other", [2, 150])
def test_copies_and_dummies(n_other):
    rng = np.random.default_rng(0)
    x, dummies = rng.normal(size=90), np.eye(3)[np.arange(90) % 3]
    X = np.c_[x, x, dummies, rng.normal(size=(90, n_other))]
    y = 2 * x + 3 * dummies[:, 0] + 0.3 * rng.normal(size=90)
    features = np.arange(X.shape[1])
    alone = jl.debiased_inference(X, y, np.isin(features, [1, 2]))
    np.testing.assert_allclose(alone.coef[1:3], [2, 3], atol=0.3)
    assert (alone.pvalues[1:3] < 1e-4).all()
    assert np.flatnonzero(alone.aliased).tolist() == [1, 2]
    both = jl.debiased_inference(X, y, features < 2)
    assert both.stderr[:2].tolist() == [np.inf, np.inf]
    assert both.pvalues[:2].tolist() == [1, 1]


def test_a_near_copy_of_a_signal_is_no_discovery():
    rng = np.random.default_rng(0)
    base = rng.normal(size=(100, 80))
    X = np.c_[base, base + 0.01 * rng.normal(size=base.shape)]
    for j in range(10):
        y = X[:, j] + 0.2 * rng.normal(size=100)
        assert jl.debiased_inference(X, y, np.arange(160) == 80 + j).pvalues[80 + j] > 0.05


def test_a_total_of_several_signals_is_no_discovery():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 120))
    X[:, 6] = X[:, :6].sum(1) + rng.normal(size=100)
    result = jl.debiased_inference(X, X[:, :6].sum(1) + rng.normal(size=100), np.arange(120) < 7)
    assert result.pvalues[6] > 0.05
    assert (abs(result.coef[:7] - (np.arange(7) < 6)) < 3 * result.stderr[:7]).all()


@pytest.mark.parametrize("shape", [(1000, 100), (300, 300)])
@pytest.mark.parametrize("weighted", [False, True])
def test_rare_dummies_do_not_turn_skewed_noise_into_discoveries(shape, weighted):
    rng, false = np.random.default_rng(0), 0
    X, weights = rng.random(shape) < 8 / shape[0], rng.uniform(1, 2, shape[0]) if weighted else None
    for y in [*rng.lognormal(size=(10, shape[0])), *(rng.random((10, shape[0])) < 0.05)]:
        extremes = np.argsort(y @ X / np.maximum(X.sum(0), 1))[[0, -2, -1]]
        result = jl.debiased_inference(
            X, y, np.isin(range(shape[1]), extremes), sample_weight=weights
        )
        false += (result.pvalues < 0.05).any()
    assert false <= 2


@pytest.mark.parametrize("shape", [(40, 6), (40, 90)])
def test_rounding_error_is_no_discovery(shape):
    X, _ = simulated(*shape)
    result = jl.debiased_inference(X, X[:, 0] - X[:, 3], np.arange(shape[1]) < 5)
    assert np.flatnonzero(result.pvalues < 0.05).tolist() == [0, 3]


@pytest.mark.parametrize("estimator", [jl.AdaptiveLassoCV, jl.AdaptiveLassoIC])
@pytest.mark.parametrize("shape", [(60, 8), (40, 70)])
@pytest.mark.parametrize("y_unit", [1e-9, 1e12])
def test_units_change_no_selection_and_no_p_value(estimator, shape, y_unit):
    X, y = simulated(*shape)
    units = 10.0 ** np.random.default_rng(0).integers(-10, 11, shape[1])
    plain = estimator(compute_inference=True).fit(X, y)
    rescaled = estimator(compute_inference=True).fit(X * units, y * y_unit)
    np.testing.assert_allclose(rescaled.coef_ * units / y_unit, plain.coef_, rtol=1e-6)
    np.testing.assert_allclose(rescaled.inference_.pvalues, plain.inference_.pvalues, rtol=1e-6)


@pytest.mark.parametrize(("n_signals", "weighted"), [(0, False), (3, False), (3, True)])
def test_the_rates_hold_after_selection(n_signals, weighted):
    """5%, within two standard errors of 40 runs. The refit shows that selection matters here."""
    X = simulated(80, 120)[0]
    false, missed, found = rates.inference_rates(X, n_signals, runs=40, weighted=weighted)
    assert max(false, missed) <= 0.12
    assert found >= 0.5 or not n_signals
    if n_signals and not weighted:
        assert rates.inference_rates(X, n_signals, runs=20, method="refit")[0] > 0.3
