"""Groups and bounds reach every estimator, and what is made of their fits."""

import functools
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.special

import jaxlasso as jl
from tests.datasets import H_Y, H, factor_table, simulated
from tests.structure_oracles import bounded_error, group_error

SIGNALS = {"0", "2", "4", "5"}


def factor_of(name):
    return name.split("=")[0]


@pytest.fixture(scope="module")
def table():
    X, y, labels = factor_table(300)
    return pd.DataFrame(X, columns=[f"{x}={j}" for j, x in enumerate(labels)]), y, labels


def _chosen(model):
    return set(model.feature_groups_[np.atleast_2d(model.coef_).any(0)])


@pytest.mark.parametrize("kind", [jl.LassoCV, jl.ElasticNetCV, jl.LassoIC])
def test_a_search_ends_on_the_group_lasso(kind, table):
    X, y, labels = table
    model = kind(alphas=20, feature_groups=factor_of, standardize=True).fit(X, y)
    options = {"feature_groups": labels, "standardize": True, "l1_ratio": model.l1_ratio}
    assert group_error(X, y, model.alpha_, model.coef_, model.intercept_, **options) < 1e-4
    assert _chosen(pickle.loads(pickle.dumps(model))) >= SIGNALS
    assert not hasattr(model.set_params(feature_groups=None).fit(X, y), "feature_groups_")


def test_the_adaptive_criterion_finds_the_true_factors(table):
    X, y, _ = table
    model = jl.AdaptiveLassoIC(feature_groups=factor_of, compute_inference=True).fit(X, y)
    assert _chosen(model) == SIGNALS
    assert set(model.feature_groups_[~np.isnan(model.inference_.pvalues)]) <= SIGNALS
    assert set(model.feature_groups_[model.inference_.pvalues < 0.05]) == SIGNALS
    legend = jl.plot_path(model, max_labels=4).get_legend()
    assert {text.get_text() for text in legend.get_texts()[:4]} == SIGNALS


@pytest.mark.parametrize("traced", [False, True])
def test_levels_are_compared_with_their_factors_first(traced, table):
    X, y, labels = table
    X, selected = X.to_numpy(), np.isin(labels, [0, 4, 5])
    kept = selected & ~np.isin(np.arange(len(labels)), np.unique(labels, return_index=True)[1])
    columns = np.column_stack([X[:, kept], np.ones(len(X))])
    expected, squares, *_ = np.linalg.lstsq(columns, y)
    variances = np.linalg.inv(columns.T @ columns).diagonal() * squares / (len(X) - len(expected))

    infer = functools.partial(jl.refit_inference, feature_groups=labels, max_selected=12)
    result = (jax.jit(infer) if traced else infer)(X, y, selected)
    np.testing.assert_array_equal(np.isnan(result.coef), ~kept)
    np.testing.assert_allclose(result.coef[kept], expected[:-1], rtol=1e-7)
    np.testing.assert_allclose(result.stderr[kept], variances[:-1] ** 0.5, rtol=1e-7)


@pytest.mark.parametrize("level", [0, 11])
def test_wide_inference_when_one_level_has_the_effect(level):
    rng = np.random.default_rng(0)
    X, labels = np.eye(12)[rng.integers(12, size=(200, 20))].reshape(200, -1), np.arange(241) // 12
    y, stand_in = 5 * X[:, level] + rng.normal(size=200), X[:, level] + 0.3 * rng.normal(size=200)
    X, selected = np.column_stack([X, stand_in]), np.isin(labels, [0, 20])
    result = jl.debiased_inference(X, y, selected, feature_groups=labels)
    effects = 5.0 * (np.arange(12) == level)
    truth, reported = np.append(effects[1:] - effects[0], 0), np.r_[1:12, 240]
    assert (abs(result.coef[reported] - truth) < 3.5 * result.stderr[reported]).all()
    np.testing.assert_array_equal(result.pvalues[reported] < 0.05, truth != 0)


def test_each_fold_fits_the_groups(table):
    X, y, labels = table
    model = {"feature_groups": labels, "standardize": True}
    paths = jl.cross_validate(X, y, [0.1], folds=3, **model).paths
    fit = paths.coef[0, 0], paths.intercept[0, 0]
    assert group_error(X[100:], y[100:], 0.1, *fit, **model) < 1e-4


def test_ebic_counts_the_models_that_groups_can_make(table):
    X, y, labels = table
    fit = jl.solve_lasso(X, y, 0.3, feature_groups=labels, standardize=True)
    bic, ebic = (
        jl.information_criterion(X, y, fit, c, feature_groups=labels) for c in ("bic", "ebic")
    )
    n_chosen = len(set(labels[np.asarray(fit.coef) != 0]))
    assert ebic - bic == pytest.approx(2 * np.log(scipy.special.comb(15, n_chosen)))


def test_classifiers(table):
    X, y, labels = table
    classes = np.digitize(y, np.quantile(y, [0.3, 0.7]))
    model = jl.LassoClassifier(0.02, feature_groups=factor_of, standardize=True).fit(X, classes)
    fit = model.coef_, model.intercept_, "multinomial"
    options = {"feature_groups": labels, "standardize": True}
    assert group_error(X, np.eye(3)[classes], 0.02, *fit, **options) < 1e-4
    binary = jl.AdaptiveLassoIC(loss="logistic", alphas=30, feature_groups=factor_of)
    assert _chosen(binary.fit(X, y > np.median(y))) == SIGNALS


def test_stability_selection_counts_groups(table):
    X, y, _ = table
    selector = jl.StabilitySelection(4, n_subsamples=10, feature_groups=factor_of, random_state=0)
    kept = selector.fit(X, y).get_support()
    np.testing.assert_array_equal(kept, np.isin(selector.feature_groups_, list(SIGNALS)))
    assert (selector.n_picked_, selector.bound_) == (5, pytest.approx(25 / 7.5))
    ax = jl.plot_stability(selector, max_features=4)
    assert {label.get_text() for label in ax.get_yticklabels()} == SIGNALS
    assert ax.get_title().startswith("4 of 15 groups")


def test_a_search_within_bounds():
    X, y = simulated(80, 20)
    model = jl.LassoCV(alphas=20, bounds=(-0.3, 0.4)).fit(X, y)
    assert (
        bounded_error(X, y, model.alpha_, model.coef_, model.intercept_, bounds=(-0.3, 0.4)) < 1e-4
    )
    assert model.coef_.max() == 0.4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": (0.1, 1)}, "lower <= 0 <= upper"),
        ({"bounds": (np.nan, 1)}, "no NaN"),
        ({"bounds": (0, pd.Series([1, 2, 3], [*"cba"]))}, "by position"),
        ({"feature_groups": pd.Series([0, 0, 1], [*"cba"])}, "by position"),
        ({"feature_groups": pd.array([0, 0, None])}, "missing label"),
        ({"feature_groups": [0, 0, 1], "penalty_weights": [1, 2, 1]}, "equal within"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        jl.Lasso(**options).fit(pd.DataFrame(H, columns=[*"abc"]), H_Y)
