import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.linear_model import lars_path
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import jaxlasso as jl
from benchmarks.rates import stability_rates
from tests import oracles
from tests.datasets import real, simulated

pytestmark = pytest.mark.filterwarnings("ignore:y seems to depend on more features")


def by_lars(X, y, adaptive, n_picked, n_subsamples):
    random, counts = np.random.RandomState(0), np.zeros(X.shape[1])
    for _ in range(n_subsamples // 2):
        half_of_row = random.permutation(len(y)) // (len(y) // 2)
        for rows in (half_of_row == 0, half_of_row == 1):
            Z, target = X[rows] - X[rows].mean(0), y[rows] - y[rows].mean()
            scale = abs(oracles.ridge_pilot(Z, target, 0.01)) if adaptive else 1 / Z.std(0)
            scale *= random.uniform(0.7, 1, X.shape[1])
            active = lars_path(Z * scale, target, method="lasso", max_iter=3 * n_picked)[2] != 0
            counts[np.argsort(np.where(active.any(1), active.argmax(1), 99))[:n_picked]] += 1
    return counts / n_subsamples


@pytest.mark.parametrize("adaptive", [False, True])
def test_the_frequencies_are_those_of_exact_paths(adaptive, dtype):
    X, y = simulated(81, 130, dtype=dtype)
    selector = jl.StabilitySelection(adaptive=adaptive, n_subsamples=20, random_state=0).fit(X, y)
    assert (selector.n_picked_, selector.bound_) == (8, pytest.approx(64 / 65))
    assert selector.frequencies_.sum() == pytest.approx(8)
    expected = by_lars(X.astype(float), y.astype(float), adaptive, 8, 20)
    # A grid can swap two features that enter between the same two alphas.
    assert abs(selector.frequencies_ - expected).sum() / 2 <= 0.05 * 8
    np.testing.assert_array_equal(selector.get_support(), expected >= 0.75)


def test_units_sparsity_and_constant_columns_change_nothing():
    X, y = simulated(60, 50)
    selector = jl.StabilitySelection(n_subsamples=10, random_state=0)
    expected = selector.fit(X, y).frequencies_
    for same in (X * np.geomspace(1e-8, 1e8, 50), scipy.sparse.csr_array(X)):
        np.testing.assert_array_equal(selector.fit(same, 1e-9 * y).frequencies_, expected)
    padded = selector.fit(np.c_[X, np.ones((60, 500))], y).frequencies_
    np.testing.assert_array_equal(padded, np.r_[expected, np.zeros(500)])


def test_free_features_are_kept_and_excluded_ones_are_not_counted():
    X, y = simulated(60, 51)
    weights = np.r_[0, np.full(18, np.inf), np.ones(32)]
    selector = jl.StabilitySelection(penalty_weights=weights, n_subsamples=10).fit(X, y)
    assert selector.frequencies_[:19].tolist() == [1] + [0] * 18
    assert selector.frequencies_[19:].sum() == pytest.approx(4)
    assert (selector.n_picked_, selector.bound_) == (4, 1)


@pytest.mark.parametrize("n_signals", [0, 3])
def test_false_selections_stay_within_the_bound(n_signals):
    false, found = stability_rates(simulated(100, 150)[0], n_signals, runs=10, n_subsamples=20)
    assert false <= 1
    assert found >= 0.9 or not n_signals


@pytest.mark.filterwarnings("error")
def test_it_warns_if_the_bound_leaves_no_room_for_the_signals():
    rng = np.random.default_rng(0)
    X, selector = rng.normal(size=(300, 20)), jl.StabilitySelection(n_subsamples=4)
    selector.fit(X, X[:, :2].sum(1) + rng.normal(size=300))
    with pytest.warns(UserWarning, match="more features than the 3 that each half may pick"):
        selector.fit(X, X[:, :5].sum(1) + rng.normal(size=300))


def test_the_bound_holds_on_spectra_whose_neighbours_stand_in_for_each_other():
    X = real("gasoline")[0]
    assert stability_rates(X, 3, runs=8, n_subsamples=30, adaptive=False)[0] <= 1


@pytest.mark.filterwarnings("ignore:No features were selected")
def test_as_a_scikit_learn_selector():
    results = estimator_checks.check_estimator(jl.StabilitySelection(2, n_subsamples=4))
    assert {result["status"] for result in results} == {"passed"}
    X, y = simulated(200, 60)
    frame = pd.DataFrame(X).add_prefix("gene")
    pipeline = make_pipeline(jl.StabilitySelection(n_subsamples=10, random_state=0), jl.Lasso(0))
    stored = pickle.dumps(pipeline.fit(frame, y)[0], protocol=0)
    assert b"jaxlasso." not in stored
    names = pickle.loads(stored).get_feature_names_out()
    np.testing.assert_allclose(pipeline[1].coef_, jl.Lasso(0).fit(frame[names], y).coef_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 0.5}, "above 0.5"),
        ({"threshold": 75}, "between 0.5 and 1"),
        ({"false_selections": 0.01}, "lets a half pick none"),
        ({"false_selections": -1}, "at least 0"),
        ({"n_subsamples": 0.5}, "n_subsamples must be a Python integer"),
        ({"threshold": [0.6, 0.7]}, "must be one number"),
        ({"weakness": 0}, "above 0 and at most 1"),
        ({"l1_ratio": 0}, "selects nothing"),
        ({"adaptive": True, "pilot": "ols"}, 'Use pilot="ridge"'),
    ],
)
def test_bad_options_are_named_and_lose_nothing(options, message):
    X, y = simulated(30, 20)
    selector = jl.StabilitySelection(n_subsamples=2).fit(X, y)
    before = selector.get_support()
    with pytest.raises(ValueError, match=message):
        selector.set_params(**options).fit(X, y)
    np.testing.assert_array_equal(selector.get_support(), before)
