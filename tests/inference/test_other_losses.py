"""Inference, criteria, stability selection and plots under the other losses."""

import jax
import numpy as np
import pytest
import scipy.special
import statsmodels.api as sm
from matplotlib.figure import Figure

import jaxlasso as jl
from benchmarks import loss_rates
from benchmarks.cases import correlated
from tests.loss_oracles import drawn

FAMILIES = {"logistic": sm.families.Binomial(), "poisson": sm.families.Poisson()}


def _sampled(loss, n, p, signals, seed=0):
    rng, X = np.random.default_rng(seed), correlated(n, p, 0.3, seed)[0]
    eta = X[:, : len(signals)] @ signals
    if loss == "multinomial":
        scores = np.c_[2 * X[:, : len(signals)] * signals] + rng.gumbel(size=(n, len(signals)))
        return X, scores.argmax(1)
    return X, rng.poisson(np.exp(eta / 3)) if loss == "poisson" else eta > rng.logistic(size=n)


@pytest.mark.parametrize("loss", FAMILIES)
def test_a_refit_is_statsmodels_fit(loss):
    X, y = _sampled(loss, 200, 6, [1, -1])
    offset, kept = np.cos(np.arange(200)) / 10, [0, 1, 4]
    result = jl.refit_inference(X + 5, y, np.isin(range(6), kept), loss=loss, offset=offset)
    theirs = sm.GLM(1.0 * y, sm.add_constant(X[:, kept] + 5), FAMILIES[loss], offset=offset).fit()
    for name, own, expected in [
        ("coef", "intercept", theirs.params),
        ("stderr", "intercept_stderr", theirs.bse),
        ("pvalues", "intercept_pvalue", theirs.pvalues),
        ("conf_int", "intercept_conf_int", theirs.conf_int()),
    ]:
        np.testing.assert_allclose(np.asarray(getattr(result, name))[kept], expected[1:], rtol=1e-4)
        np.testing.assert_allclose(getattr(result, own), expected[0], rtol=1e-4)
    np.testing.assert_allclose(result.feature_std, X.std(0))


def test_with_rows_to_spare_debiasing_is_the_fit_on_all_columns_traced_or_not():
    X, y = _sampled("logistic", 1000, 5, [1, -1])
    theirs = sm.GLM(1.0 * y, sm.add_constant(X), FAMILIES["logistic"]).fit()

    def debias(X, y):
        return jl.debiased_inference(X, y, np.ones(5), loss="logistic")

    for result in (debias(X, y), jax.jit(debias)(X, y)):
        np.testing.assert_allclose(result.coef, theirs.params[1:], atol=1e-4)
        np.testing.assert_allclose(result.stderr, theirs.bse[1:], rtol=1e-2)


def test_overdispersed_counts_and_rates_get_their_own_variance():
    X, _ = _sampled("poisson", 600, 3, [0])
    rng = np.random.default_rng(1)
    y = rng.poisson(20 * np.exp(0.3 * X[:, 0]) * rng.gamma(2, 0.5, 600))
    theirs = sm.GLM(y, sm.add_constant(X), FAMILIES["poisson"]).fit(cov_type="HC0")
    for method in (jl.refit_inference, jl.debiased_inference):
        for unit in (1, 1e-4):
            result = method(X, unit * y, np.ones(3), loss="poisson")
            np.testing.assert_allclose(result.stderr, theirs.bse[1:], rtol=0.15)


def test_a_refit_that_separates_the_classes_gives_no_estimates():
    X, y = _sampled("logistic", 30, 60, [3, -3])
    with pytest.warns(UserWarning, match="separate the classes"):
        model = jl.LassoClassifier(1e-3, compute_inference="refit").fit(X, y)
    assert np.isnan(model.inference_.pvalues).all()
    assert "no estimates" in str(model.summary())


def test_debiasing_holds_its_rates_with_more_features_than_rows():
    X = correlated(120, 150, 0.5, 0)[0]
    rows = []
    for coef, y in loss_rates.planted(X, "classes", 2, 40):
        model = jl.LassoClassifier(0.06, compute_inference=True).fit(X, y)
        rows.append(loss_rates.rates.inference_errors(model, coef))
    false, missed, found = np.mean(rows, axis=0)
    assert false <= 0.075
    assert missed <= 0.05
    assert found >= 0.7
    assert "log odds" in str(model.summary())


@pytest.mark.parametrize("loss", ["logistic", "poisson", "multinomial"])
def test_published_criteria_use_the_deviance(loss):
    X, y = drawn(loss, 80, 10)
    path = jl.lasso_path(X, y, [0.1, 0.02], loss=loss)
    mean = np.asarray(path.predict(X))
    deviance = 2 * scipy.special.kl_div(y, mean).reshape(2, -1).sum(1)
    if loss == "logistic":
        deviance += 2 * scipy.special.kl_div(1 - y, 1 - mean).sum(1)
    k = np.count_nonzero(np.reshape(path.coef, (2, -1)), axis=1)
    np.testing.assert_allclose(jl.information_criterion(X, y, path, "aic"), deviance + 2 * k)
    with pytest.raises(ValueError, match="was fitted under"):
        jl.information_criterion(X, y, path, loss="squared")


@pytest.mark.parametrize("loss", FAMILIES)
def test_the_default_criterion_finds_the_true_features(loss):
    for signals in ([2, -2, 2], []):
        X, y = _sampled(loss, 200, 250, np.array(signals))
        model = jl.AdaptiveLassoIC(loss=loss, alphas=30).fit(X, y)
        assert np.flatnonzero(model.coef_).tolist() == list(range(len(signals)))


def test_the_default_criterion_allows_for_overdispersion_and_units():
    X, _ = _sampled("poisson", 300, 30, [0])
    rng = np.random.default_rng(1)
    y = rng.poisson(20 * np.exp(0.5 * X[:, 0]) * rng.gamma(4, 0.25, 300))
    for unit in (1, 1e-4):
        model = jl.AdaptiveLassoIC(loss="poisson", alphas=30).fit(X, unit * y)
        assert np.flatnonzero(model.coef_).tolist() == [0]


@pytest.mark.parametrize("seed", range(3))
def test_the_default_criterion_with_exposures_that_vary_widely(seed):
    rng, model = np.random.default_rng(seed), jl.AdaptiveLassoIC(loss="poisson", alphas=20)
    X, exposure = rng.normal(size=(1000, 30)), rng.lognormal(0, 2, 1000)
    overdispersed = rng.poisson(20 * exposure * rng.gamma(2, 0.5, 1000))
    assert not model.fit(X, overdispersed, offset=np.log(exposure)).coef_.any()
    rare = rng.poisson(exposure * np.exp(-4 + 0.6 * X[:, 0]))
    assert np.flatnonzero(model.fit(X, rare / exposure, exposure).coef_).tolist() == [0]


def test_the_default_criterion_on_a_multinomial_path():
    X, labels = _sampled("multinomial", 200, 40, np.ones(3))
    path = jl.adaptive_lasso_path(X, np.eye(3)[labels], 20, loss="multinomial")
    best = jl.information_criterion(X, np.eye(3)[labels], path).argmin()
    assert np.flatnonzero(path.coef[best].any(0)).tolist() == [0, 1, 2]


@pytest.mark.parametrize("loss", ["logistic", "poisson", "multinomial"])
def test_stability_selection(loss):
    X, y = _sampled(loss, 160, 120, np.array([2, -2, 2]))
    y = y if loss == "poisson" else np.array(["a", "b", "c"])[1 * y]
    selector = jl.StabilitySelection(loss=loss, n_subsamples=16, random_state=0).fit(X, y)
    assert selector.get_support(indices=True).tolist() == [0, 1, 2]


@pytest.mark.parametrize("scoring", [None, "accuracy"])
@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
def test_plots_of_classifiers(loss, scoring):
    X, y = _sampled(loss, 90, 6, np.ones(3))
    model = jl.LassoClassifierCV(alphas=[0.2, 0.1, 0.03], cv=2, scoring=scoring).fit(X, y)
    target = 2 if loss == "multinomial" else 0
    ax = jl.plot_path(model, target=target, max_labels=1, ax=Figure().subplots())
    path = model.coef_path_.reshape(3, -1, 6)[:, target] * X.std(0)
    chosen = path[model.alphas_ == model.alpha_][0]
    drawn_path = ax.lines[1].get_ydata()
    np.testing.assert_allclose(drawn_path, path[: len(drawn_path), abs(chosen).argmax()])
    ax = jl.plot_selection(model, ax=Figure().subplots())
    assert ax.get_ylabel() == f"held-out {scoring or 'mean deviance'}"
    losses = (model.scores_ if scoring else model.deviance_path_).mean(1)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), losses)
