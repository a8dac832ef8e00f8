"""What cannot fit is refused at once, and a memory map of integers is read where it lies."""

import contextlib
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO
from sklearn.base import clone

import jaxlasso as jl
from jaxlasso.backend import memory
from tests.datasets import H_Y, H


@contextlib.contextmanager
def allocating_under(n_bytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < n_bytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "alphas", [10**9, range(10**9), np.broadcast_to(1, 10**9)], ids=["count", "range", "array"]
)
def test_a_billion_alphas_are_refused(alphas):
    models = jl.LassoCV(alphas=alphas), jl.AdaptiveLassoIC(alphas=alphas)
    with allocating_under(10**7):
        for model in models:
            with pytest.raises(ValueError, match="alphas must count"):
                model.fit(H, H_Y)
        for function in (jl.lasso_path, jl.adaptive_lasso_path, jl.cross_validate):
            with pytest.raises(ValueError, match="alphas must count"):
                function(H, H_Y, alphas)


@pytest.mark.parametrize("form", ["csr", "coo", "dok", "lil", "bcoo"])
def test_a_billion_sparse_columns_are_refused(form, monkeypatch):
    monkeypatch.setattr(memory, "total_memory", lambda: 2**36)
    X = scipy.sparse.coo_array((np.ones(4), (range(4), range(4))), shape=(4, 2**30))
    if form == "bcoo":
        X, fits = (
            BCOO.from_scipy_sparse(X),
            [jl.lasso_path, lambda X, y: jl.SparseMatrix.from_jax(X)],
        )
    else:
        X, fits = X.asformat(form), [jl.lasso_path, jl.Lasso().fit, jl.LassoCV(cv=2).fit]
    with allocating_under(10**7):
        for fit in fits:
            with pytest.raises(MemoryError, match="1,073,741,824 columns"):
                fit(X, H_Y)


def _mapped(folder, shape, dtype, order="C"):
    X = np.lib.format.open_memmap(folder / "X.npy", "w+", dtype, shape, order == "F")
    # Values near the type's end, where a sum in that type would wrap around.
    top = 1 if dtype is bool else min(np.iinfo(dtype).max, 30_000)
    X[:] = top - np.random.default_rng(0).integers(2, size=shape, dtype=np.int8).astype(np.int16)
    X.flush()
    y = X[:, 0] - 2.0 * X[:, 1] + np.random.default_rng(1).normal(size=len(X)) / 10
    return np.load(folder / "X.npy", mmap_mode="r"), y


@pytest.mark.parametrize(("dtype", "order"), [(np.int8, "C"), (bool, "C"), (">u2", "F")])
@pytest.mark.parametrize("shape", [(200, 20_000), (100_000, 100)])
def test_a_map_of_integers_is_never_converted_whole(tmp_path, shape, dtype, order):
    X, y = _mapped(tmp_path, shape, dtype, order)
    floats, weights = np.array(X, float), np.arange(len(y)) % 3
    for model, sample_weight in [
        (jl.Lasso(0.1, fit_intercept=dtype is not bool), weights),
        (jl.AdaptiveLassoCV(alphas=[0.01, 0.003], cv=2), None),
        (jl.LassoCV(alphas=[0.2, 0.1], cv=[(np.arange(100), np.arange(100, len(y)))]), weights),
    ]:
        expected = clone(model).fit(floats, y, sample_weight)
        with allocating_under(floats.nbytes / 2):
            predictions = model.fit(X, y, sample_weight).predict(X)
        assert expected.coef_.any()
        np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-8, strict=True)
        np.testing.assert_allclose(predictions, expected.predict(floats), atol=1e-6, strict=True)
        np.testing.assert_allclose(
            getattr(model, "mse_path_", 0), getattr(expected, "mse_path_", 0)
        )


def test_pure_functions_read_a_map_of_integers_in_place(tmp_path):
    X, y = _mapped(tmp_path, (200, 20_000), np.int8)
    expected = jl.solve_lasso(np.array(X, float), y, 0.1).coef
    with allocating_under(8 * X.size / 2):
        solution = jl.solve_lasso(X, y, 0.1)
        predictions = solution.predict(X)
    np.testing.assert_allclose(solution.coef, expected, atol=1e-8)
    np.testing.assert_allclose(predictions, solution.predict(np.array(X, float)), atol=1e-8)


@pytest.mark.parametrize("weights", [None, np.linspace(1, 9, 300)])
def test_a_map_gets_the_same_inference_as_an_array(tmp_path, weights):
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.int8, (300, 2))
    X[:3, 0], X[::2, 1] = 1, 1
    y = 9 * X[:, 0] + np.random.default_rng(0).lognormal(size=300)
    model = jl.Lasso(0.01, compute_inference=True)
    expected = model.fit(np.array(X), y, weights).inference_.stderr
    np.testing.assert_allclose(model.fit(X, y, weights).inference_.stderr, expected)


def test_a_solver_that_copies_x_says_so_where_the_copy_cannot_fit(tmp_path, monkeypatch):
    X, y = _mapped(tmp_path, (100, 200), np.int8)
    model = jl.Lasso(0.1, solver="cd", tol=1e-12)
    np.testing.assert_allclose(model.fit(X, y).coef_, jl.Lasso(0.1).fit(X, y).coef_, atol=1e-5)
    monkeypatch.setattr(memory, "total_memory", lambda: 4 * X.size)
    with pytest.raises(MemoryError, match='solver="auto"'):
        model.fit(X, y)
