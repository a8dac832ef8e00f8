"""The classifiers, and the regressors under other losses."""

import pickle

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse
from sklearn import datasets, metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.utils import estimator_checks

import jaxlasso as jl
from tests.loss_oracles import drawn, error_of

NAMES = ["LassoClassifier", "AdaptiveLassoClassifier"]
NAMES += [f"{name}CV" for name in NAMES]


@pytest.mark.parametrize("name", NAMES)
def test_scikit_learns_checks(name):
    model = getattr(jl, name)(**({"alphas": [0.1, 0.01], "cv": 2} if "CV" in name else {}))
    assert {r["status"] for r in estimator_checks.check_estimator(model)} == {"passed"}
    estimator_checks.check_dataframe_column_names_consistency(name, model)


def _labelled(n_classes, n=120, p=8):
    X, y = drawn("multinomial", n, p, strength=0.5, n_classes=n_classes)
    return X, np.array(["pear", "apple", "fig"])[y.argmax(1)]


@pytest.mark.filterwarnings("ignore:'C' was deprecated")
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_it_is_logistic_regression(n_classes, fit_intercept):
    X, y = _labelled(n_classes)
    ours = jl.LassoClassifier(0.02, l1_ratio=0.0, fit_intercept=fit_intercept).fit(X, y)
    theirs = LogisticRegression(
        C=1 / (0.02 * len(y)), fit_intercept=fit_intercept, solver="newton-cg", tol=1e-10
    ).fit(X, y)
    for name in ("coef_", "intercept_"):
        np.testing.assert_allclose(
            getattr(ours, name), getattr(theirs, name), atol=1e-6, strict=True
        )
    for name in ("decision_function", "predict_proba", "predict_log_proba"):
        np.testing.assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), atol=1e-5)
    assert ours.classes_.tolist() == theirs.classes_.tolist()
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    assert ours.score(X, y) == theirs.score(X, y)


@pytest.mark.parametrize(
    "convert",
    [
        lambda y: y,
        lambda y: 2.0 * y - 1,
        lambda y: pd.Series(y, dtype="boolean"),
        lambda y: pd.Series(y + 3, dtype=object),
        lambda y: pd.Categorical(np.where(y, "yes", "no")),
        lambda y: np.where(y, "yes", "no").tolist(),
    ],
)
def test_any_labels(convert):
    X, y = drawn("logistic", 80, 10)
    labels = convert(y == 1)
    model = pickle.loads(pickle.dumps(jl.LassoClassifier(0.02).fit(pd.DataFrame(X), labels)))
    assert error_of(X, y, 0.02, model.coef_[0], model.intercept_[0], "logistic") < 1e-7
    assert model.score(X, np.asarray(labels).tolist()) == np.mean(
        (model.decision_function(X) > 0) == y
    )


@pytest.mark.parametrize(("nullable", "kind"), [("boolean", "b"), ("Int64", "i")])
def test_nullable_labels_keep_their_kind(nullable, kind):
    X, y = drawn("logistic", 80, 10)
    assert jl.LassoClassifier().fit(X, pd.Series(y).astype(nullable)).predict(X).dtype.kind == kind


def test_class_weights_are_relative_sample_weights():
    X, y = drawn("logistic", 80, 10)
    expected = jl.LassoClassifier().fit(X, y, 1 + y).coef_
    for weights in ({0: 1, 1: 2}, {0: 5, 1: 10}, {1: 2}):
        model = jl.LassoClassifier(class_weight=weights).fit(X, y)
        np.testing.assert_allclose(model.coef_, expected, atol=1e-8)
    empty = jl.LassoClassifier(10.0, class_weight="balanced").fit(X, y, np.arange(80))
    np.testing.assert_allclose(empty.predict_proba(X), 0.5)


@pytest.mark.parametrize(
    ("model", "target", "weights", "message"),
    [
        (jl.LassoClassifier(), lambda y: 0 * y, None, "only one class"),
        (jl.LassoClassifierCV(), lambda y: y, lambda y: y, "one class among the rows of positive"),
        (jl.LassoClassifier(), lambda y: ["a", None] * 20, None, "missing labels"),
        (jl.LassoClassifier(), lambda y: ["a", "b", "b", np.nan] * 10, None, "missing labels"),
        (jl.LassoClassifier(), lambda y: np.ma.masked_equal(y, 0), None, "masked"),
        (jl.LassoClassifier(), lambda y: pd.cut(y, 2), None, "Interval"),
        (jl.Lasso(loss=lambda p, t: abs(p - t)), lambda y: y, None, "kink"),
        (jl.Lasso(loss=optax.hinge_loss), lambda y: 2 * y - 1, None, "kink"),
        (jl.LassoClassifier(), lambda y: y + 0.5, None, "continuous"),
        (jl.LassoClassifier(class_weight={0: -1}), lambda y: y, None, "not negative"),
        (jl.LassoClassifier(0.0), lambda y: y, None, "no optimum"),
        (jl.AdaptiveLassoClassifierCV(pilot="ols"), lambda y: y, None, "no optimum"),
        (jl.Lasso(loss="logistic"), lambda y: 0 * y + 1, None, "only one class"),
        (jl.Lasso(loss="logistic"), lambda y: y + 1, None, "between 0 and 1"),
        (jl.LassoCV(loss="poisson"), lambda y: y - 1, None, "at least 0, but row"),
        (jl.Lasso(loss="poisson"), lambda y: 0 * y, None, "every count is 0"),
        (jl.Lasso(loss="multinomial"), lambda y: y, None, "LassoClassifier"),
        (jl.LassoIC(loss=optax.huber_loss), lambda y: y, None, "needs a likelihood"),
        (jl.Lasso(loss=optax.huber_loss, compute_inference=True), lambda y: y, None, "Inference"),
        (
            jl.LassoClassifier(compute_inference=True),
            lambda y: np.arange(40) % 3,
            None,
            "Inference",
        ),
    ],
)
def test_errors_name_their_cause(model, target, weights, message):
    X, _ = drawn("logistic", 40, 3)
    y = 1.0 * (X[:, 0] > np.median(X[:, 0]))
    with pytest.raises(ValueError, match=message):
        model.fit(X, target(y), weights and weights(y))
    assert not hasattr(model, "coef_")
    assert not hasattr(model, "classes_")


def test_partial_fit_needs_squared_error():
    with pytest.raises(ValueError, match='need loss="squared"'):
        jl.Lasso(loss="poisson").partial_fit(*drawn("poisson", 20, 3))


@pytest.mark.parametrize("scoring", [None, "roc_auc_ovr", "accuracy"])
def test_sorted_iris_gets_stratified_folds(scoring):
    X, y = datasets.load_iris(return_X_y=True)
    alphas = [0.1, 0.01]
    model = jl.LassoClassifierCV(alphas=alphas, scoring=scoring, tol=1e-7).fit(X, y)
    scorer = metrics.get_scorer(scoring or "neg_log_loss")
    expected = np.array(
        [
            [
                scorer(jl.LassoClassifier(alpha).fit(X[train], y[train]), X[test], y[test])
                for train, test in StratifiedKFold(5).split(X, y)
            ]
            for alpha in alphas
        ]
    )
    ours = model.scores_ if scoring else -model.deviance_path_ / 2
    np.testing.assert_allclose(ours, expected, atol=1e-6)
    assert model.alpha_ == alphas[expected.mean(1).argmax()]
    assert model.coef_path_.shape == (2, 3, 4)
    assert np.isfinite(
        jl.cross_validate(X, np.eye(3)[y], alphas, folds=3, loss="multinomial").losses
    ).all()


@pytest.mark.filterwarnings("ignore:The least populated class")
def test_rare_classes_leave_finite_losses():
    X, y = datasets.load_iris(return_X_y=True)
    model = jl.AdaptiveLassoClassifierCV(alphas=4).fit(X[:102], y[:102])
    assert model.classes_.tolist() == [0, 1, 2]
    assert np.isfinite(model.deviance_path_).all()
    assert model.deviance_path_.shape[1] == 5
    with pytest.warns(UserWarning, match="1 of 5 folds are left out"):
        model.fit(X[:101], y[:101])
    assert np.isfinite(model.deviance_path_).all()
    with pytest.raises(ValueError, match="every fold lack a class"):
        jl.LassoClassifierCV(cv=KFold(3)).fit(X, y)


def _counts(n=100, p=12):
    X, _ = drawn("poisson", n, p)
    rng = np.random.default_rng(0)
    offset = rng.normal(1, 1, n)
    return X, rng.poisson(np.exp(offset + 0.4 * X[:, 0])), offset


@pytest.mark.parametrize("scoring", [None, "neg_mean_poisson_deviance"])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_the_offset_reaches_the_grid_the_pilot_the_folds_and_predict(form, scoring):
    X, y, offset = _counts()
    model = jl.AdaptiveLassoCV(loss="poisson", alphas=4, cv=2, scoring=scoring, tol=1e-7)
    model.fit(form(X), y, offset=offset)
    path = jl.adaptive_lasso_path(X, y, 4, loss="poisson", offset=offset)
    np.testing.assert_allclose(model.alphas_[:4], path.alpha)
    single = jl.AdaptiveLasso(model.alphas_[1], loss="poisson").fit(
        X[50:], y[50:], offset=offset[50:]
    )
    deviance = metrics.mean_poisson_deviance(y[:50], single.predict(X[:50], offset[:50]))
    assert (-model.scores_ if scoring else model.deviance_path_)[1, 0] == pytest.approx(deviance)
    np.testing.assert_allclose(model.predict(X, offset), model.predict(X) * np.exp(offset))


def test_the_score_is_the_deviance_explained():
    X, y, offset = _counts()
    weights = np.arange(100) % 3
    model = jl.Lasso(0.1, loss="poisson").fit(X, np.c_[y, y[::-1]])
    shares = [
        metrics.d2_tweedie_score(column, predicted, sample_weight=weights, power=1)
        for column, predicted in zip((y, y[::-1]), model.predict(X).T, strict=True)
    ]
    assert model.score(X, np.c_[y, y[::-1]], weights) == pytest.approx(np.mean(shares))
    for loss in ("poisson", "squared"):
        empty = jl.Lasso(1e3, loss=loss).fit(X, y, offset=offset)
        assert empty.score(X, y, offset=offset) == pytest.approx(0, abs=1e-12)
    squared = jl.Lasso(0.1, loss=optax.l2_loss).fit(X, y)
    assert squared.score(X, y) == pytest.approx(jl.Lasso(0.1).fit(X, y).score(X, y))


@pytest.mark.parametrize("model", [jl.Lasso(0.1), jl.LassoCV(alphas=5), jl.LassoIC(alphas=5)])
def test_under_squared_error_an_offset_is_subtracted(model):
    X, y, offset = _counts()
    expected = model.fit(X, y - offset).predict(X) + offset
    np.testing.assert_allclose(model.fit(X, y, offset=offset).predict(X, offset), expected)
    if hasattr(model, "partial_fit"):
        fresh = type(model)(**model.get_params()).partial_fit(X, y, offset=offset)
        np.testing.assert_allclose(fresh.predict(X, offset), expected)


def test_scoring_under_squared_error():
    X, y, _ = _counts()
    options, weights = {"alphas": [1.0, 0.1], "cv": 3}, np.arange(100) % 3
    scored = jl.LassoCV(scoring="neg_mean_squared_error", **options).fit(X, y, weights)
    np.testing.assert_allclose(-scored.scores_, jl.LassoCV(**options).fit(X, y, weights).mse_path_)


def test_a_warm_start_and_a_pilot_in_the_shape_of_coef():
    X, y = _labelled(2)
    first = jl.LassoClassifier(0.001, warm_start=True).fit(X, y)
    model = jl.AdaptiveLassoClassifier(pilot=first.coef_).fit(X, y)
    np.testing.assert_array_equal(model.pilot_coef_, first.coef_, strict=True)
    X, y = _labelled(3)
    cold = first.fit(X, y).coef_
    np.testing.assert_allclose(first.fit(X, y).coef_, cold, atol=1e-7)


@pytest.mark.parametrize("unit", [1e-3, 0.3, 1e3])
def test_a_functions_score_is_measured_from_a_perfect_fit(unit):
    X, counts, _ = _counts()
    y = unit * (counts + 0.5)
    model = jl.Lasso(0.01, loss=_gamma_loss).fit(X, y)
    expected = metrics.d2_tweedie_score(y, np.exp(model.predict(X)), power=2)
    assert model.score(X, y) == pytest.approx(expected)


@pytest.mark.parametrize("factor", [0.3, 3, 100])
def test_a_functions_score_where_a_perfect_fit_is_infinite(factor):
    X, y = drawn("logistic", 80, 10)
    model = jl.Lasso(0.01 * factor, loss=lambda e, t: factor * jnp.logaddexp(0, e) - factor * t * e)
    expected = jl.Lasso(0.01, loss="logistic").fit(X, y).score(X, y)
    assert model.fit(X, y).score(X, y) == pytest.approx(expected)


def _gamma_loss(eta, y):
    return y * jnp.exp(-eta) + eta


@pytest.mark.parametrize("loss", [optax.huber_loss, lambda p, t: abs(p - t) ** 1.5])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_sharp_bend_is_not_taken_for_a_kink(loss, unit):
    X, y, _ = _counts()
    assert not jl.Lasso(1e30, loss=loss).fit(X, unit * (y + np.arange(100))).coef_.any()


def test_one_number_is_every_rows_offset():
    X, y, _ = _counts()
    model = jl.Lasso(0.1, loss="poisson").fit(X, y)
    np.testing.assert_allclose(model.predict(X, offset=np.log(2)), 2 * model.predict(X))


def test_large_means_that_cancel_are_not_taken_for_separation():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(400, 8))
    y = (Z[:, :3] + rng.gumbel(size=(400, 3))).argmax(1)
    X = (Z + 400) * 10.0 ** np.array([0, 3, -3, 0, 1, 2, 0, 0])
    options = {"l1_ratio": 0, "fit_intercept": False, "penalty_weights": [0] + [1] * 7}
    path = jl.solve_lasso(X, np.eye(3)[y], 0.01, loss="multinomial", **options)
    assert path.status != jl.Status.NO_OPTIMUM
    assert np.mean(path.predict(X).argmax(1) == y) > 0.5
