"""Errors say where the bad entry is, and warnings say where the call was."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline

import jaxlasso as jl
from tests.datasets import simulated


@pytest.mark.parametrize(
    "call",
    [
        lambda X, y: jl.Lasso(0.01, max_support=1).fit(X, y),
        lambda X, y: jl.Lasso(0.01, max_support=1).partial_fit(X, y),
        lambda X, y: jl.Lasso(10).fit(X, y).partial_fit(X, y),
        lambda X, y: jl.LassoCV(alphas=[0.01], max_support=1).fit(X, y),
        lambda X, y: jl.LassoIC(alphas=[0.01], max_support=1).fit(X, y),
        lambda X, y: jl.LassoIC(alphas=[0.01], max_support=1).partial_fit(X, y),
        lambda X, y: make_pipeline(jl.Lasso(0.01, max_support=1)).fit(X, y),
    ],
)
def test_a_warning_points_at_the_callers_line(call):
    with pytest.warns((ConvergenceWarning, UserWarning), match="converge|starts again") as caught:
        call(*simulated(40, 5))
    assert {(w.filename, w.lineno) for w in caught} == {(__file__, call.__code__.co_firstlineno)}


class Mine(jl.Lasso):
    pass


X, Y = simulated(12, 3)
DAYS = np.arange(12).astype("datetime64[D]")


def _pandas(column):
    return pd.DataFrame({"age": X[:, 0], "bmi": column, "sex": X[:, 2]})


def _polars(column):
    return pl.DataFrame({"age": X[:, 0], "bmi": column, "sex": X[:, 2]}, strict=False)


def _with(entry, dtype=float):
    values = X.astype(dtype)
    values[7, 1] = entry
    return values


BAD = {
    "NaN": [
        _with(np.nan),
        np.asfortranarray(_with(np.nan)),
        _with(None, object),
        scipy.sparse.csr_array(_with(np.nan)),
        scipy.sparse.lil_matrix(_with(np.nan)),
        _pandas(pd.array([*range(11), None], "Int64")),
        _polars([*range(11), None]),
    ],
    "infinity": [
        _with(-np.inf),
        scipy.sparse.coo_array(_with(np.inf)),
        _pandas(np.inf),
        _polars(_with(np.inf)[:, 1]),
    ],
    "Oslo": [
        _with("Oslo", object),
        _with("Oslo", object).tolist(),
        _pandas("Oslo"),
        _pandas(pd.Categorical(["Oslo"] * 12)),
        _polars(["Oslo"] * 12),
    ],
    "dates": [
        _with(datetime.date(2020, 1, 1), object),
        _with(np.datetime64("NaT", "D"), object),
        _with(pd.NaT, object),
        _pandas(DAYS),
        _pandas(DAYS - DAYS[0]),
        _pandas(pd.to_datetime(DAYS, utc=True)),
        _polars(DAYS),
    ],
    "masked": [np.ma.masked_equal(_with(-999), -999), list(np.ma.masked_equal(_with(-999), -999))],
}


@pytest.mark.parametrize(("kind", "bad"), [(kind, x) for kind in BAD for x in BAD[kind]])
def test_an_error_names_the_column_and_the_class(kind, bad):
    named = hasattr(bad, "columns")
    fitted = Mine().fit(_pandas(X[:, 1]) if named else X, Y)
    for call in (Mine().fit, Mine().partial_fit, lambda X, y: fitted.predict(X)):
        with pytest.raises(ValueError, match=kind) as error:
            call(bad, Y)
        assert ("column 'bmi'" if named else "column 1") in str(error.value)
        assert "Mine" in str(error.value)
    if kind not in ("NaN", "infinity"):
        with pytest.raises(ValueError, match="column 'bmi'" if named else "column 1"):
            jl.solve_lasso(bad, Y, 0.1)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_nan_in_a_row_without_weight_is_not_blamed(form):
    bad = _with(np.nan)
    bad[0, 0] = np.nan
    with pytest.raises(ValueError, match="column 1, row 7"):
        jl.Lasso().fit(form(bad), Y, np.arange(12))


@pytest.mark.parametrize("name", ["X", "y", "sample_weight"])
def test_masked_entries_and_nat_are_refused_everywhere(name):
    data = {"X": X, "y": Y, "sample_weight": np.ones(12)}
    masked, times = np.ma.array(data[name]), np.ones(data[name].shape, "timedelta64[D]")
    assert jl.Lasso(0.1).fit(**data | {name: masked}).coef_.any()
    masked[3], times[3] = np.ma.masked, "NaT"
    tables = (pd.DataFrame, pl.DataFrame) if name == "X" else (pd.Series, pl.Series)
    for bad in (
        masked,
        times,
        times + DAYS[0],
        *(table(times.astype("m8[ms]")) for table in tables),
    ):
        for fit in (jl.Lasso().fit, jl.LassoCV().fit, jl.lasso_path):
            with pytest.raises(ValueError, match=f"{name} must hold real numbers"):
                fit(**data | {name: bad})


@pytest.mark.parametrize("name", ["n_batch", "nse", "detach", "columns", "dtypes"])
def test_a_column_may_have_the_name_of_an_attribute(name):
    frame = pd.DataFrame(X, columns=[name, "b", "c"])
    y = pd.Series(Y, index=[name, *"abcdefghijk"])
    expected = jl.Lasso(0.1).fit(X, Y).predict(X)
    np.testing.assert_allclose(jl.Lasso(0.1).fit(frame, y).predict(frame), expected)
    np.testing.assert_allclose(jl.solve_lasso(frame, y, 0.1).predict(frame), expected)
    assert jl.LassoCV().fit(frame, y).alpha_ == pytest.approx(jl.LassoCV().fit(X, Y).alpha_)
