import jax
import numpy as np
import pytest
import scipy.sparse
from sklearn import linear_model, model_selection
from sklearn.datasets import load_diabetes

import jaxlasso as jl
from tests import oracles
from tests.datasets import DENSE_SETS, real, simulated

ALPHAS = np.array([0.5, 0.1, 0.02])


def looped_losses(X, y, pairs, exact, weights, **options):
    losses = []
    for train, test in pairs:
        fits = [
            exact(X[train], y[train], a, sample_weight=weights[train], **options) for a in ALPHAS
        ]
        errors = [(y[test] - X[test] @ coef - intercept) ** 2 for coef, intercept in fits]
        losses.append(np.average(errors, axis=1, weights=weights[test]))
    return np.transpose(losses)


@pytest.mark.parametrize(("shape", "models"), [((53, 6), [True, False]), ((23, 40), [True])])
def test_the_pure_function_equals_a_loop_and_never_leaks(shape, models):
    (X, y), weights = simulated(*shape), np.linspace(0.5, 2, shape[0])
    options = {"sample_weight": weights, "standardize": True, "folds": 4}

    @jax.jit
    def validate(X, y):
        return [jl.cross_validate(X, y, ALPHAS, adaptive=flag, **options) for flag in models]

    spoilt_X, spoilt_y = X.copy(), y.copy()
    spoilt_X[0], spoilt_y[0] = 1e9, -1e9
    results = zip(models, validate(X, y), validate(spoilt_X, spoilt_y), strict=True)
    for adaptive, result, spoilt in results:
        exact = oracles.exact_adaptive_lasso if adaptive else oracles.exact_lasso
        pairs = model_selection.KFold(4).split(X)
        expected = looped_losses(X, y, pairs, exact, weights, standardize=True)
        np.testing.assert_allclose(result.losses, expected, rtol=1e-8)
        np.testing.assert_allclose(result.standard_error, expected.std(1, ddof=1) / 2, rtol=1e-6)
        assert result.best_alpha() == ALPHAS[expected.mean(1).argmin()]

        fields = map(jax.tree.leaves, jax.device_get((result.paths, spoilt.paths)))
        for before, after in zip(*fields, strict=True):
            np.testing.assert_allclose(before[0], after[0], rtol=1e-10, atol=1e-13)


def test_traced_masks_and_an_automatic_grid():
    X, y = simulated(53, 6)
    masks = np.arange(53) % 3 == np.arange(3)[:, None]
    result = jax.jit(lambda masks: jl.cross_validate(X, y, 10, folds=masks))(masks)
    model = jl.LassoCV(alphas=result.alphas, cv=[(~mask, mask) for mask in masks]).fit(X, y)
    assert result.alphas[0] == pytest.approx(oracles.alpha_max(X, y))
    np.testing.assert_allclose(result.losses, model.mse_path_, rtol=1e-8)


@pytest.mark.parametrize(
    "splitter",
    [
        model_selection.KFold(4, shuffle=True, random_state=0),
        model_selection.GroupKFold(3),
        model_selection.TimeSeriesSplit(3),
        model_selection.LeaveOneOut(),
        model_selection.ShuffleSplit(3, random_state=0),
    ],
    ids=lambda splitter: type(splitter).__name__,
)
@pytest.mark.parametrize("shape", [(45, 5), (24, 70)])
def test_estimators_equal_a_loop(splitter, shape, dtype):
    X, y = simulated(*shape, dtype=dtype)
    weights = np.linspace(0.5, 2, len(y))
    groups = np.arange(len(y)) % 7 if isinstance(splitter, model_selection.GroupKFold) else None
    model = jl.AdaptiveLassoCV(alphas=ALPHAS[::-1], cv=splitter).fit(X, y, weights, groups)
    pairs = splitter.split(X, y, groups)
    expected = looped_losses(X, y, pairs, oracles.exact_adaptive_lasso, weights)
    tol = 1e-8 if dtype == np.float64 else 2e-3
    np.testing.assert_allclose(model.mse_path_, expected, rtol=tol, atol=tol)
    coef, _ = oracles.exact_adaptive_lasso(X, y, model.alpha_, sample_weight=weights)
    oracles.assert_coef_close(X, model.coef_, coef, tol)


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_the_two_rules(order):
    alphas, losses = np.array([8, 4, 2, 1])[order], np.array([5, 3.2, 3, 3.1])[order]
    assert jl.choose_alpha(alphas, losses) == 2
    assert jl.choose_alpha(alphas, losses, 0.3, "one_se") == 4


def test_the_one_standard_error_rule_in_an_estimator():
    model = jl.LassoCV(rule="one_se").fit(*simulated(60, 20))
    mean, error = model.mse_path_.mean(1), model.mse_path_.std(1, ddof=1) / 5**0.5
    assert model.alpha_ == model.alphas_[mean <= mean.min() + error[mean.argmin()]].max()
    assert model.alpha_ == model.alpha_one_se_ > model.alpha_min_


@pytest.mark.parametrize(
    ("name", "options"), [("LassoCV", {}), ("ElasticNetCV", {"l1_ratio": [0.3, 0.9]})]
)
def test_scikit_learn_agrees_when_run_tightly(name, options):
    X, y = simulated(60, 30)
    ours = getattr(jl, name)(**options).fit(X, y)
    theirs = getattr(linear_model, name)(tol=1e-12, max_iter=10**6, **options).fit(X, y)
    assert ours.alpha_ == pytest.approx(theirs.alpha_)
    assert getattr(ours, "l1_ratio_", 1) == getattr(theirs, "l1_ratio_", 1)
    for attribute in ("alphas_", "mse_path_", "coef_"):
        np.testing.assert_allclose(getattr(ours, attribute), getattr(theirs, attribute), rtol=1e-4)


def test_a_list_of_nu():
    X, y = load_diabetes(return_X_y=True)
    model = jl.AdaptiveLassoCV(nu=[0.5, 2], alphas=20).fit(X, y)
    alone = {nu: jl.AdaptiveLassoCV(nu=nu, alphas=20).fit(X, y) for nu in (0.5, 2)}
    assert model.nu_ == min(alone, key=lambda nu: alone[nu].path_loss_.min())
    np.testing.assert_allclose(model.coef_, alone[model.nu_].coef_)


def test_the_grid_grows_past_its_edge():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 30)) * np.r_[1e4, np.ones(29)]
    y = X[:, :3] @ [1e-4, 1, 1] + 0.3 * rng.normal(size=100)
    model = jl.LassoCV().fit(X, y)
    assert model.alphas_[-1] < model.alpha_ < 1e-3 * model.alphas_[0]
    assert (np.diff(model.alphas_) < 0).all()
    np.testing.assert_allclose(model.coef_[1:3], 1, atol=0.15)


def test_pure_noise_typically_selects_nothing():
    def selected(seed):
        rng = np.random.default_rng(seed)
        model = jl.AdaptiveLassoCV(alphas=30).fit(rng.normal(size=(60, 100)), rng.normal(size=60))
        return np.count_nonzero(model.coef_)

    assert np.median([selected(seed) for seed in range(11)]) == 0


@pytest.mark.parametrize("estimator", [jl.LassoCV, jl.AdaptiveLassoCV])
@pytest.mark.parametrize("n_features", [3, 40])
def test_degenerate_folds(estimator, n_features):
    X, y = simulated(30, n_features)
    X[:, 0] = np.arange(30) < 3
    for target in (y, np.full(30, 0.1), np.where(np.arange(30) < 6, y, 0.1)):
        model = estimator(standardize=True, alphas=12).fit(X, target)
        assert np.isfinite([*model.alphas_, *model.mse_path_.ravel(), *model.coef_]).all()
        assert (model.alphas_ > 0).all()


def test_folds_without_weight():
    X, y = simulated(30, 3)
    model = jl.LassoCV().fit(X, y, np.arange(30) >= 6)
    np.testing.assert_allclose(model.path_loss_, model.mse_path_[:, 1:].mean(1))
    with pytest.raises(ValueError, match="fold's sample weights are all zero"):
        jl.LassoCV().fit(X, y, np.arange(30) < 6)


@pytest.mark.parametrize("estimator", [jl.AdaptiveLassoCV, jl.AdaptiveLassoIC])
@pytest.mark.parametrize("name", DENSE_SETS)
def test_defaults_on_real_data(name, estimator):
    X, y = real(name)
    model = estimator().fit(X, y)
    expected, _ = oracles.exact_lasso(X, y, model.alpha_, adaptive_weights=model.weights_)
    np.testing.assert_allclose(model.coef_, expected, atol=1e-4 * abs(expected).max() + 1e-12)


@pytest.mark.parametrize("estimator", [jl.LassoCV, jl.ElasticNetCV, jl.LassoIC])
@pytest.mark.parametrize("dollar_effect", [0, 2e-5])
def test_signals_far_below_a_column_of_dollars_are_found(estimator, dollar_effect):
    rng = np.random.default_rng(0)
    X = np.c_[rng.lognormal(11, 1, 500), rng.integers(1990, 2024, 500), rng.random((500, 2)) < 0.5]
    y = X @ [dollar_effect, 0, 3, -2] + rng.normal(size=500)
    np.testing.assert_allclose(estimator().fit(X, y).coef_[2:], [3, -2], atol=0.2)


def test_a_held_out_nan_spoils_the_loss_even_in_a_sparse_column_that_never_enters():
    X, y = simulated(30, 6)
    X[:, 5] = 0
    X[0, 5] = np.nan
    result = jl.cross_validate(scipy.sparse.csc_array(X), y, [0.1, 0.01], folds=3)
    assert result.paths.converged[0].all()
    assert np.isnan(result.losses).all()
