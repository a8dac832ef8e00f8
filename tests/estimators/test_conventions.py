"""Estimators behave as scikit-learn's do."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from matplotlib.figure import Figure
from sklearn import linear_model
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import jaxlasso as jl
from tests.compilations import count_compilations
from tests.datasets import H_Y, H, simulated

NAMES = ["Lasso", "ElasticNet", "AdaptiveLasso", "LassoCV", "ElasticNetCV", "AdaptiveLassoCV"]
NAMES += ["LassoIC", "AdaptiveLassoIC"]
every_estimator = pytest.mark.parametrize("name", NAMES)
WEIGHTS_AS_REPEATS = {
    f"check_sample_weight_equivalence_on_{kind}_data": "A criterion takes weights as relative."
    for kind in ("dense", "sparse")
}


@every_estimator
@pytest.mark.filterwarnings("ignore:partial_fit starts again")
def test_scikit_learns_checks(name):
    exempt = WEIGHTS_AS_REPEATS if name.endswith("IC") else {}
    results = estimator_checks.check_estimator(getattr(jl, name)(), expected_failed_checks=exempt)
    assert {r["status"] for r in results if r["check_name"] not in exempt} == {"passed"}
    estimator_checks.check_dataframe_column_names_consistency(name, getattr(jl, name)())


@every_estimator
def test_in_a_pipeline_a_search_and_a_selector(name):
    X, y = simulated(80, 10)
    model = getattr(jl, name)(**({} if name.endswith(("CV", "IC")) else {"alpha": 0.1}))
    grid = {f"{name.lower()}__positive": [True, False]}
    search = GridSearchCV(make_pipeline(StandardScaler(), model), grid, cv=2).fit(X, y)
    assert list(search.best_params_.values()) == [False]
    selector = SelectFromModel(model, threshold=1e-12).fit(X, y)
    np.testing.assert_array_equal(selector.get_support(), clone(model).fit(X, y).coef_ != 0)


@pytest.mark.parametrize("name", ["Lasso", "ElasticNet", "LassoCV", "ElasticNetCV"])
def test_scikit_learns_parameters_and_defaults_hold(name):
    ours, theirs = getattr(jl, name)().get_params(), getattr(linear_model, name)().get_params()
    current = {key: value for key, value in theirs.items() if value not in ("deprecated", "warn")}
    assert {key: ours[key] for key in current} == current


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("shape", [(), (1,), (3,)])
@pytest.mark.parametrize("n_features", [10, 100])
def test_attributes_match_scikit_learns(shape, n_features, fit_intercept):
    X, y = simulated(40, n_features)
    y = np.multiply.outer(y, np.ones(shape)) + np.random.default_rng(0).normal(size=(40, *shape))
    ours = jl.ElasticNet(0.1, fit_intercept=fit_intercept).fit(X, y)
    theirs = linear_model.ElasticNet(0.1, fit_intercept=fit_intercept, tol=1e-14, max_iter=10**6)
    theirs.fit(X, y)
    for attribute in ("coef_", "intercept_", "dual_gap_"):
        np.testing.assert_allclose(
            getattr(ours, attribute), getattr(theirs, attribute), atol=1e-8, strict=True
        )
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-8, strict=True)
    assert ours.score(X, y, np.arange(40)) == pytest.approx(theirs.score(X, y, np.arange(40)))
    assert ours.sparse_coef_.shape == theirs.sparse_coef_.shape
    assert type(ours.sparse_coef_) is type(theirs.sparse_coef_)


def test_sparse_coef_follows_scikit_learns_setting():
    with sklearn.config_context(sparse_interface="sparray"):
        ours, theirs = (module.Lasso().fit(H, H_Y).sparse_coef_ for module in (jl, linear_model))
    assert (type(ours), ours.shape) == (type(theirs), theirs.shape)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
@pytest.mark.parametrize("l1_ratio", [0.5, [0.5], [0.5, 1]])
@pytest.mark.parametrize("alphas", [1, [0.1], [0.1, 1]])
@pytest.mark.parametrize("cv", [2, [(np.arange(20), np.arange(20, 40))]])
def test_the_shapes_after_cross_validation_are_scikit_learns(l1_ratio, alphas, cv):
    X, y = simulated(40, 3)
    for target, fit_intercept in [(y, True), (y[:, None], True), (y[:, None], False)]:
        options = {"l1_ratio": l1_ratio, "alphas": alphas, "cv": cv, "fit_intercept": fit_intercept}
        ours, theirs = (m.ElasticNetCV(**options).fit(X, target) for m in (jl, linear_model))
        for name in ("coef_", "intercept_", "mse_path_", "alphas_", "alpha_", "dual_gap_"):
            assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name)), name
        assert ours.predict(X).shape == theirs.predict(X).shape


@pytest.mark.parametrize("name", ["AdaptiveLasso", "AdaptiveLassoCV", "LassoIC"])
def test_several_targets_are_fitted_independently(name):
    X, y = simulated(40, 10)
    targets, model = np.c_[y, 5 * X[:, 0] + y[::-1]], getattr(jl, name)()
    alone = [clone(model).fit(X, target).predict(X) for target in targets.T]
    np.testing.assert_allclose(model.fit(X, targets).predict(X).T, alone, rtol=1e-9)


def test_warm_start():
    X, y = simulated(60, 400)
    model = jl.Lasso(0.01, warm_start=True).fit(X, y)
    cold_rounds, cold_coef = model.n_iter_, model.coef_
    assert model.fit(X, y).n_iter_ == 1 < cold_rounds
    np.testing.assert_allclose(model.coef_, cold_coef, atol=1e-10)
    assert model.fit(X[:, :9], y).coef_.shape == (9,)


def test_clones_new_shapes_and_predictions_compile_nothing():
    model = jl.Lasso().fit(*simulated(30, 20))
    with count_compilations() as compiled:
        for i in range(100):
            X, y = simulated(30 + i, 20 + i % 40)
            clone(model).set_params(alpha=0.01 * (i + 1), tol=1e-4 / (i + 1)).fit(X, y).score(X, y)
    assert not compiled


@every_estimator
def test_pickles_name_public_paths_and_hold_no_data(name):
    X, y = simulated(5000, 4)
    model = getattr(jl, name)(compute_inference=True).fit(X, y)
    stored = pickle.dumps(model, protocol=0)
    assert b"jaxlasso." not in stored
    assert b"jax." not in stored
    assert len(pickle.dumps(model)) < y.nbytes / 2
    np.testing.assert_array_equal(pickle.loads(stored).predict(X), model.predict(X))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_pickles_of_released_versions_open_whole():
    """Each file holds every estimator, fitted with inference on H repeated five times."""
    frame = pd.DataFrame(np.tile(H, (5, 1)), columns=list("abc"))
    paths = sorted(Path(__file__).with_name("pickles").glob("*.pickle"))
    assert paths
    ax = Figure().subplots()
    for path in paths:
        for model, predictions in pickle.loads(path.read_bytes()):
            np.testing.assert_allclose(model.predict(frame), predictions)
            assert "(intercept)" in str(model.summary())
            stored = model.inference_
            np.testing.assert_allclose(stored.at_level(0.95).conf_int, stored.conf_int)
            assert (
                "refitted coefficient per unit" in jl.plot_coefficients(model, ax=ax).get_xlabel()
            )
            if hasattr(model, "criterion_"):
                assert jl.plot_selection(model, ax=ax).get_ylabel() == "BIC or EBIC"
                assert jl.plot_path(model, ax=ax).get_ylabel() == "coefficient per unit"
            assert clone(model).fit(frame, np.tile(H_Y, 5)).coef_[0] > 0
            if hasattr(model, "moments_"):
                assert model.partial_fit(frame, np.tile(H_Y, 5)).moments_.weight == 40


def test_import_is_light_and_neither_it_nor_a_fit_changes_jax():
    script = """
import sys, jax
before = dict(jax.config.values)
import jaxlasso
assert not {"sklearn", "optax", "matplotlib"} & set(sys.modules)
assert jaxlasso.Lasso().fit([[1], [-1]], [3, -3]).coef_.dtype == "float64"
assert dict(jax.config.values) == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_fit_deletes_its_own_attributes_and_no_others():
    X, y = np.tile(H, (5, 1)), np.tile(H_Y, 5)
    old = pickle.loads((Path(__file__).with_name("pickles") / "0.2.0.pickle").read_bytes())
    new = jl.Lasso(compute_inference=True).partial_fit(X, y)
    for model in [new, *(model for model, _ in old)]:
        model.note_ = "mine"
        model.set_params(compute_inference=False).fit(X, y)
        assert set(vars(model)) - set(vars(clone(model).fit(X, y))) == {"note_"}
