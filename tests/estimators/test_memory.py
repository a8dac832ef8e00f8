"""What cannot fit is refused at once, and a memory map of integers is read where it lies."""

import contextlib
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO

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
