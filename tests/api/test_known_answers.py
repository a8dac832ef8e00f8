"""Inputs with answers worked out by hand, through the pure function and through the estimator."""

import json

import jax
import numpy as np
import pytest
from sklearn.datasets import load_diabetes

import jaxlasso as jl
from tests import oracles
from tests.datasets import H_Y, H, fitted, real, shared_file, simulated

inf = np.inf


def _pure(X, y, alpha, adaptive=False, **options):
    solution = (jl.solve_adaptive_lasso if adaptive else jl.solve_lasso)(X, y, alpha, **options)
    assert solution.converged
    assert 0 <= solution.gap <= 1e-4
    return np.asarray(solution.coef), float(solution.intercept)


def _estimator(X, y, alpha, adaptive=False, **options):
    kind = jl.AdaptiveLasso if adaptive else jl.ElasticNet
    model = fitted(kind, X, y, alpha, **{"l1_ratio": 1.0, **options})
    assert np.isfinite(model.dual_gap_)
    return model.coef_, model.intercept_


@pytest.fixture(params=[_pure, _estimator], ids=["pure", "estimator"])
def fit(request):
    return request.param


@pytest.mark.parametrize(
    ("X", "y", "alpha", "options", "coef", "intercept"),
    [
        (H, H_Y, 1, {}, (2, -1, 0), 10),
        (H, H_Y * 1e-6, 1e-6, {}, (2e-6, -1e-6, 0), 1e-5),
        (H, H_Y * 1e6, 1e6, {}, (2e6, -1e6, 0), 1e7),
        (H, H_Y + 1000, 1, {}, (2, -1, 0), 1010),
        (H + 100, H_Y, 1, {}, (2, -1, 0), -90),
        (H, H_Y, 0, {}, (3, -2, 0.5), 10),
        (H, H_Y, 3, {}, (0, 0, 0), 10),
        (H, H_Y, 1, {"l1_ratio": 0.5}, (5 / 3, -1, 0), 10),
        (H, H_Y, 1, {"l1_ratio": 0}, (1.5, -1, 0.25), 10),
        (H, H_Y, 1, {"penalty_weights": (0, 1, 1)}, (3, -1, 0), 10),
        (H, H_Y, 1, {"penalty_weights": (0, 1, 1), "l1_ratio": 0.5}, (3, -1, 0), 10),
        (H, H_Y, 1, {"penalty_weights": (inf, 1, 1)}, (0, -1, 0), 10),
        (H, H_Y, 0, {"penalty_weights": (inf, 1, 1)}, (0, -2, 0.5), 10),
        (H, H_Y, 0.5, {"penalty_weights": (2, 2, 2)}, (2, -1, 0), 10),
        (H, np.full(4, 0.1), 1, {}, (0, 0, 0), 0.1),
        (H, np.full(4, 0.1), 0, {}, (0, 0, 0), 0.1),
    ],
)
def test_h(fit, dtype, X, y, alpha, options, coef, intercept):
    actual = fit(X.astype(dtype), y.astype(dtype), alpha, **options)
    assert actual[0].dtype == dtype
    np.testing.assert_allclose(actual[0], coef, rtol=100 * np.finfo(dtype).eps)
    np.testing.assert_allclose(actual[1], intercept, rtol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("solver", ["auto", "cd", "fista"])
def test_an_excluded_feature_leaves_from_any_start(solver):
    options = {"penalty_weights": (inf, 1, 1), "init": (5, 5, 5), "solver": solver, "tol": 1e-12}
    np.testing.assert_allclose(_pure(H, H_Y, 1, **options)[0], (0, -1, 0), atol=1e-6)


def test_one_row_and_one_column(fit):
    coef, intercept = fit(H[:1], H_Y[:1], 1)
    assert (coef.tolist(), intercept) == ([0, 0, 0], H_Y[0])
    np.testing.assert_allclose(fit(H[:, :1], H_Y, 1)[0], [2])


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("value", [0, 0.1])
def test_a_constant_column_changes_nothing(fit, value, standardize):
    X = np.column_stack([np.tile(H, (3, 1)), np.full(12, value)])
    coef, _ = fit(X, np.tile(H_Y, 3), 1, standardize=standardize)
    np.testing.assert_allclose(coef, (2, -1, 0, 0))


def test_a_tiny_column_counts_when_standardised(fit):
    X = np.column_stack([np.tile(H, (3, 1)), np.zeros(12)]) * [1e-12, 1, 1, 1]
    np.testing.assert_allclose(fit(X, np.tile(H_Y, 3), 1, standardize=True)[0], (2e12, -1, 0, 0))


def test_a_duplicate_column_shares_the_coefficient(fit):
    coef, _ = fit(np.tile(H[:, [0, 1, 2, 0]], (3, 1)), np.tile(H_Y, 3), 1)
    assert coef[[0, 3]].min() >= 0
    np.testing.assert_allclose([coef[0] + coef[3], coef[1], coef[2]], (2, -1, 0))


def test_whole_number_weights_repeat_and_drop_rows(fit):
    X, y = simulated(12, 4)
    counts = np.arange(12) % 4
    expected = oracles.exact_lasso(X.repeat(counts, 0), y.repeat(counts), 0.1, standardize=True)
    actual = fit(X, y, 0.1, sample_weight=counts, standardize=True)
    np.testing.assert_allclose(np.append(*actual), np.append(*expected), rtol=1e-9)


def test_noiseless_recovery(fit):
    X = np.random.default_rng(0).normal(size=(60, 120))
    y = X[:, :5] @ [3, -2, 1.5, 1, -1]
    coef, _ = fit(X, y, 1e-6 * oracles.alpha_max(X, y))
    assert np.flatnonzero(abs(coef) > 1e-4 * abs(coef).max()).tolist() == [0, 1, 2, 3, 4]


def test_a_huge_offset_in_float64_with_x64_off():
    with jax.enable_x64(False):
        model = jl.Lasso().fit(H + 1e9, H_Y)
        assert not jax.config.jax_enable_x64
    np.testing.assert_allclose(model.coef_, (2, -1, 0), rtol=1e-12)


def test_alpha_max():
    assert jl.alpha_max(H, H_Y) == pytest.approx(3)
    assert jl.alpha_max(H + 100, H_Y) == pytest.approx(3)
    assert jl.alpha_max(H, H_Y, l1_ratio=0.5) == pytest.approx(6)
    assert jl.alpha_max(H, H_Y, l1_ratio=0) == inf
    assert jl.alpha_max(H, np.full(4, 0.1)) == 0
    assert jl.alpha_max(H, H @ [0.01, -100, 0], positive=True) == pytest.approx(0.01)
    assert jl.alpha_max(H, H_Y, penalty_weights=(0, 1, 1)) == pytest.approx(2)
    # Once x1 + x2 is regressed out, what is left of y is 2.5 (x1 - x2) + 0.5 x3.
    mixed = H @ [[1, 0, 0], [1, 1, 0], [0, 0, 1]]
    assert jl.alpha_max(mixed, H_Y, penalty_weights=(0, 1, 1)) == pytest.approx(2.5)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("scale", [1, 100])
def test_adaptive_with_an_ols_pilot_ignores_units(fit, scale, standardize):
    units = np.array([scale, 1, 1])
    coef, _ = fit(H * units, H_Y, 1, adaptive=True, pilot="ols", standardize=standardize)
    np.testing.assert_allclose(coef * units, (8 / 3, -1.5, 0), rtol=1e-6)


@pytest.mark.parametrize("standardize", [False, True])
def test_the_default_weight_eps_has_no_units_and_a_number_is_used_as_given(fit, standardize):
    options = {"adaptive": True, "pilot": "ols", "standardize": standardize}
    for x_unit in (1, 1e10):
        coef, _ = fit(H * x_unit, H_Y * 1e-9, 1e-18, **options)
        np.testing.assert_allclose(coef * x_unit * 1e9, (8 / 3, -1.5, 0), rtol=1e-6)
    coef, _ = fit(H, H_Y, 1, weight_eps=1, **options)
    np.testing.assert_allclose(coef, (3 - 1 / 4, -2 + 1 / 3, 0), rtol=1e-6)


@pytest.mark.parametrize("alpha", [0, 1e-12, 1])
@pytest.mark.parametrize("weight_eps", [0, 1e-8, None])
def test_a_zero_pilot_gives_the_empty_model(fit, alpha, weight_eps):
    coef, intercept = fit(H, H_Y, alpha, adaptive=True, pilot=np.zeros(3), weight_eps=weight_eps)
    assert (coef.tolist(), intercept) == ([0, 0, 0], 10)


def test_a_lasso_pilot(fit):
    # The pilot is (2.25, -1.25, 0), at a quarter of alpha_max.
    coef, _ = fit(H, H_Y, 1, adaptive=True, pilot="lasso", pilot_alpha=0.25)
    np.testing.assert_allclose(coef, (3 - 1 / 2.25, -2 + 1 / 1.25, 0), rtol=1e-7)


def test_an_ols_pilot_needs_rows(fit):
    with pytest.raises(ValueError, match='Use pilot="ridge"'):
        fit(H[:3], H_Y[:3], 1, adaptive=True, pilot="ols")


@pytest.mark.parametrize("name", ["diabetes", "prostate", "eyedata"])
def test_r_glmnet(name):
    expected = json.loads(shared_file("glmnet.json").read_text())[name]
    X, y = load_diabetes(return_X_y=True, scaled=False) if name == "diabetes" else real(name)
    for case in expected["adaptive"]:
        model = jl.AdaptiveLasso(case["alpha"], nu=case["nu"]).fit(X, y)
        oracles.assert_coef_close(X, model.pilot_coef_, np.array(expected["pilot"]), 1e-6)
        oracles.assert_coef_close(X, model.coef_, np.array(case["coef"]), 1e-5)
        assert model.intercept_ == pytest.approx(case["intercept"], rel=1e-4)


def test_the_prostate_table_of_hastie_tibshirani_and_friedman():
    X, y = real("prostate")
    train = np.load(shared_file("data/prostate.npz"))["train"].astype(bool)
    X = (X - X.mean(0)) / X.std(0, ddof=1)
    model = jl.Lasso(0.2092, standardize=True).fit(X[train], y[train])
    np.testing.assert_allclose(model.coef_, (0.533, 0.169, 0, 0.002, 0.094, 0, 0, 0), atol=1e-3)
    assert model.intercept_ == pytest.approx(2.468, abs=1e-3)
    assert np.mean((model.predict(X[~train]) - y[~train]) ** 2) == pytest.approx(0.479, abs=1e-3)
