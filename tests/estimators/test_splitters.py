"""Splitters and metadata reach cross-validation as they do in scikit-learn."""

import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from sklearn import linear_model
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxlasso as jl
from tests.datasets import simulated

X, Y = simulated(60, 4)
GROUPS, WEIGHTS = np.arange(60) % 6, 1.0 + np.arange(60) % 5
ALPHAS = [0.3, 0.1, 0.01]


def _both(**options):
    exact = {"tol": 1e-13, "max_iter": 10**5}
    return (
        jl.LassoCV(alphas=ALPHAS, **options),
        linear_model.LassoCV(alphas=ALPHAS, **exact, **options),
    )


class BySign:
    """Two folds, from what `read` finds in the data."""

    def __init__(self, read):
        self.read = read

    def get_n_splits(self, X=None, y=None, groups=None):
        raise NotImplementedError

    def split(self, X, y):
        above = np.ravel(self.read(X, y) > 0)
        yield np.flatnonzero(above), np.flatnonzero(~above)
        yield np.flatnonzero(~above), np.flatnonzero(above)


@pytest.mark.parametrize(
    "form", [np.asarray, np.ndarray.tolist, pd.DataFrame, scipy.sparse.coo_array]
)
@pytest.mark.parametrize("read", [lambda X, y: X[:, [1]].sum(1), lambda X, y: y - y.mean()])
def test_a_splitter_reads_the_data(form, read):
    ours, theirs = (model.fit(form(X), Y.tolist()) for model in _both(cv=BySign(read)))
    np.testing.assert_allclose(ours.mse_path_, theirs.mse_path_, 1e-6)


def test_a_splitter_reads_every_target():
    cv = BySign(lambda X, y: X[:, 0] * y[:, 1])
    model = jl.LassoCV(alphas=ALPHAS, cv=cv).fit(X, np.c_[Y, -Y])
    expected = _both(cv=list(cv.split(X, np.c_[Y, -Y])))[1].fit(X, Y)
    np.testing.assert_allclose(model.mse_path_[0], expected.mse_path_, 1e-6)


@pytest.mark.parametrize("claimed", [1, 7, 10**12, None])
def test_the_folds_are_those_that_a_splitter_gives(claimed):
    cv = KFold(3)
    cv.get_n_splits = lambda *args, **kwargs: claimed
    ours, theirs = (model.fit(X, Y) for model in _both(cv=cv))
    np.testing.assert_allclose(ours.mse_path_, theirs.mse_path_, 1e-6, strict=True)


def test_many_folds_are_kept_if_they_were_announced(monkeypatch):
    monkeypatch.setattr("jaxlasso.selection.folds._UNANNOUNCED_ENTRIES", 0)
    model = jl.LassoCV(alphas=ALPHAS, cv=LeaveOneOut()).fit(*simulated(120, 4))
    assert model.mse_path_.shape == (3, 120)


def test_too_many_folds_are_refused_before_they_fill_memory():
    X, y = simulated(10**6, 1)
    endless, pairs = KFold(), itertools.repeat(([0, 1], [2]))
    endless.split = lambda X, y: pairs
    tracemalloc.start()
    for cv in (LeaveOneOut(), endless, pairs):
        with pytest.raises(MemoryError, match="folds"):
            jl.LassoCV(cv=cv).fit(X, y)
    with pytest.raises(MemoryError, match="folds"):
        jl.cross_validate(X[:9], y[:9], folds=pairs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**30


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.mark.parametrize("alias", ["groups", "site"])
def test_groups_reach_the_splitter_through_a_pipeline_in_nested_folds(routing, alias):
    inner, outer = (GroupKFold(n).set_split_request(groups=alias) for n in (2, 3))
    ours, theirs = (
        cross_validate(
            make_pipeline(StandardScaler(), model),
            X,
            Y,
            cv=outer,
            params={alias: GROUPS},
            return_estimator=True,
        )["estimator"]
        for model in _both(cv=inner)
    )
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one[-1].mse_path_, other[-1].mse_path_, 1e-6)


@pytest.mark.parametrize("enabled", [False, True])
def test_groups_by_position_with_routing_on_or_off(enabled):
    expected = _both(cv=list(GroupKFold(3).split(X, Y, GROUPS)))[1].fit(X, Y, WEIGHTS)
    with sklearn.config_context(enable_metadata_routing=enabled):
        model = _both(cv=GroupKFold(3))[0].fit(X, Y, WEIGHTS, GROUPS)
        with pytest.raises(TypeError if enabled else ValueError, match="site"):
            model.fit(X, Y, site=GROUPS)
    np.testing.assert_allclose(model.mse_path_, expected.mse_path_, 1e-6)


def test_groups_that_nothing_uses_are_refused_unless_requested(routing):
    for model in _both(cv=KFold(3)):
        with pytest.raises(TypeError, match="not routed to any object"):
            make_pipeline(model).fit(X, Y, groups=GROUPS)
    model = jl.LassoCV(alphas=ALPHAS, cv=GroupKFold(3)).set_fit_request(groups=True)
    assert make_pipeline(model).fit(X, Y, groups=GROUPS)[0].mse_path_.shape == (3, 3)


@pytest.mark.parametrize("name", ["Lasso", "LassoCV"])
def test_sample_weights_are_routed_without_a_request(routing, name):
    routed = make_pipeline(getattr(jl, name)()).fit(X, Y, sample_weight=WEIGHTS)
    direct = getattr(jl, name)().fit(X, Y, WEIGHTS)
    assert routed.score(X, Y, sample_weight=WEIGHTS) == direct.score(X, Y, WEIGHTS)


def test_routing_does_not_use_up_a_generator_of_folds(routing):
    pipeline = make_pipeline(jl.LassoCV(alphas=ALPHAS, cv=KFold(4).split(X)))
    assert pipeline.fit(X, Y, sample_weight=WEIGHTS)[0].mse_path_.shape == (3, 4)
