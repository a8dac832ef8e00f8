import tracemalloc

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

import jaxlasso as jl
from tests.datasets import H_Y, H, simulated


def _read_only(X):
    X = X.astype(float)
    X.flags.writeable = False
    return X


FORMS = {
    "list": np.ndarray.tolist,
    "int8": lambda X: X.astype(np.int8),
    "bool": lambda X: X.astype(bool),
    "read-only": _read_only,
    "strided": lambda X: X.astype(float).repeat(2, axis=1)[:, ::2],
    "reversed": lambda X: X.astype(float)[::-1].copy()[::-1],
    "fortran": lambda X: np.asfortranarray(X, float),
    "big-endian": lambda X: X.astype(">f8"),
    "pandas": lambda X: pd.DataFrame(X).astype({0: bool, 1: "Int64"}).add_prefix("x"),
    "polars": pl.DataFrame,
    "jax": jnp.asarray,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(40, 6), (20, 90)])
def test_data_as_users_hold_it(form, shape):
    X, y = simulated(*shape)
    X = (X.mean(0) < X).astype(int)
    given, kept = FORMS[form](X), y.copy()
    model, clean = (
        jl.AdaptiveLasso(0.02).fit(given, y),
        jl.AdaptiveLasso(0.02).fit(X.astype(float), y),
    )
    assert clean.coef_.any()
    np.testing.assert_allclose(model.coef_, clean.coef_, atol=1e-10, strict=True)
    np.testing.assert_allclose(model.predict(given), clean.predict(X))
    np.testing.assert_array_equal(np.asarray(given, float), X)
    np.testing.assert_array_equal(y, kept)


def test_columns_in_another_order_are_named():
    frame = pd.DataFrame(H, columns=["age", "bmi", "sex"])
    with pytest.raises(ValueError, match="'sex' stands where 'bmi' stood"):
        jl.Lasso().fit(frame, H_Y).predict(frame[["age", "sex", "bmi"]])


WIDE = np.tile(H, (5, 10))
Y = np.tile(H_Y, 5)


@pytest.mark.parametrize("estimator", [jl.AdaptiveLasso, jl.AdaptiveLassoCV, jl.AdaptiveLassoIC])
@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"X": WIDE * np.r_[np.nan, np.ones(29)]}, {}, "X contains NaN"),
        ({"X": WIDE[:, :3] * [1, np.inf, 1]}, {}, "X contains infinity"),
        ({"X": scipy.sparse.csr_array(WIDE * np.nan)}, {}, "X contains NaN"),
        ({"X": WIDE * 1e200}, {}, "too large for float64"),
        ({"X": WIDE[:0], "y": Y[:0]}, {}, "0 sample"),
        ({"X": pd.DataFrame({"a": Y, "city": "Oslo"})}, {}, "string to float: 'Oslo'"),
        ({"y": Y * 1e100}, {}, "too large for float64"),
        ({"y": Y * np.nan}, {}, "y contains NaN"),
        ({"y": Y[1:]}, {}, "X has 20 rows"),
        ({"sample_weight": -Y}, {}, "sample_weight.*negative"),
        ({"sample_weight": 0 * Y}, {}, "at least one non-zero"),
        ({}, {"nu": -1}, "nu must be finite and at least 0"),
        ({}, {"l1_ratio": 2}, "l1_ratio must be finite and between 0 and 1"),
        ({}, {"tol": "small"}, "tol must hold real numbers"),
        ({}, {"tol": [1, 2]}, "tol must be one number"),
        ({}, {"max_iter": 0}, "max_iter must be finite and at least 1"),
        ({}, {"penalty_weights": -np.ones(30)}, "must not be negative"),
        ({}, {"penalty_weights": [1]}, r"must have shape \(30,\)"),
        ({}, {"pilot": np.full(30, np.nan)}, "pilot contains NaN"),
        ({}, {"pilot": "ols"}, 'Use pilot="ridge"'),
        ({}, {"solver": "sgd"}, "solver must be one of"),
        ({}, {"device": "torch"}, 'use device="cuda"'),
        ({}, {"device": "tpu9"}, "device must be"),
    ],
)
def test_bad_input_is_named_and_loses_nothing(estimator, data, options, message):
    model = estimator().fit(WIDE[:, :2], Y)
    before = model.predict(H[:, :2])
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(**{"X": WIDE, "y": Y} | data)
    np.testing.assert_array_equal(model.predict(H[:, :2]), before)


def test_a_negative_alpha_and_a_nan_at_prediction():
    with pytest.raises(ValueError, match="alpha must be finite and at least 0"):
        jl.Lasso(-1).fit(H, H_Y)
    with pytest.raises(ValueError, match="X contains NaN"):
        jl.Lasso().fit(H, H_Y).predict(H * [1, 1, np.nan])


@pytest.mark.parametrize("estimator", [jl.Lasso, jl.AdaptiveLasso])
@pytest.mark.parametrize("shape", [(200, 20_000), (40_000, 50), (8000, 300)])
def test_a_fit_holds_at_most_one_and_a_half_copies_of_x(estimator, shape, dtype):
    X, y = simulated(*shape, dtype=dtype)
    model = estimator(0.01).fit(X, y)
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * X.nbytes + 512**2 * X.itemsize


def test_labelled_options_in_another_order_and_fold_labels_are_refused():
    frame = pd.DataFrame(H, columns=list("abc"))
    with pytest.raises(ValueError, match="penalty_weights is used by position"):
        jl.Lasso(penalty_weights=pd.Series({"c": 0, "a": 1, "b": 1})).fit(frame, H_Y)
    with pytest.raises(ValueError, match="PredefinedSplit"):
        jl.LassoCV(cv=np.arange(4) % 2).fit(H, H_Y)


def test_a_fit_on_an_array_forgets_the_columns_of_an_earlier_frame():
    X, y = simulated(20, 3)
    model = jl.Lasso().fit(pd.DataFrame(X, columns=list("abc")), y).fit(X[:, :2], y)
    assert model.n_features_in_ == 2
    assert not hasattr(model, "feature_names_in_")
