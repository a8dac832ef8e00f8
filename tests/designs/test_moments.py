import functools
import tracemalloc

import jax
import numpy as np
import pytest
import scipy.sparse

import jaxlasso as jl
from tests import oracles
from tests.datasets import simulated


def test_merging_is_stable_when_means_dwarf_spreads():
    X, y = simulated(3000, 6)
    X, weights = (X + 1e9) - 1e9, np.r_[np.zeros(500), np.ones(2500)]
    X[:, 5] = 0.125
    parts = [jl.moments(X[r] + 1e9, y[r], weights[r]) for r in np.split(np.arange(3000), 6)]
    for order in (parts, parts[::-1]):
        total = functools.reduce(jax.jit(jl.Moments.merge), order)
        assert total.weight == total.n_rows == 2500
        assert not total.xx[5].any()
        np.testing.assert_allclose(total.xx, np.cov(X[500:].T, bias=True), atol=1e-7)


def test_a_long_matrix_is_summed_in_blocks():
    X, y = simulated(5000, 40)
    X += 1000
    total = jl.moments(X, y)
    expected = np.cov(X.T, y, bias=True)
    np.testing.assert_allclose(total.xx, expected[:-1, :-1], atol=1e-12)
    np.testing.assert_allclose(total.xy, expected[-1, :-1], atol=1e-12)
    slope = jax.grad(lambda X: jl.moments(X, y).xx.trace())(X)
    np.testing.assert_allclose(slope, 2 * (X - X.mean(0)) / len(X), atol=1e-12)


@pytest.mark.parametrize("estimator", [jl.Lasso, jl.AdaptiveLasso, jl.LassoIC, jl.AdaptiveLassoIC])
def test_partial_fit_equals_fit(estimator):
    X, y = simulated(200, 10)
    y = np.c_[y, y + X[:, 0]]
    whole, streamed = estimator(compute_inference=True).fit(X, y), estimator(compute_inference=True)
    for rows in (slice(1), slice(1, 120), slice(120, None)):
        streamed.partial_fit(X[rows], y[rows])
        with pytest.raises(ValueError, match="NaN"):
            streamed.partial_fit(X * np.nan, y)
    assert whole.coef_.any()
    np.testing.assert_allclose(streamed.predict(X), whole.predict(X), rtol=1e-9)
    np.testing.assert_allclose(streamed.inference_.stderr, whole.inference_.stderr, rtol=1e-9)
    with pytest.raises(ValueError, match="same number of targets"):
        streamed.partial_fit(X, y[:, 0])


def test_partial_fit_after_fit_says_that_it_starts_again():
    X, y = simulated(200, 10)
    model = jl.Lasso(0.1).partial_fit(X, y).fit(X, y)
    with pytest.warns(UserWarning, match="starts again"):
        assert model.partial_fit(X[:50], y[:50]).moments_.weight == 50


def test_a_memory_mapped_array_is_not_loaded_whole(tmp_path):
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.int8, (400_000, 60))
    X[:] = np.random.default_rng(0).integers(3, size=X.shape, dtype=np.int8)
    y = X[:, 0] - 2.0 * X[:, 1]
    tracemalloc.start()
    model = jl.Lasso(0.01).fit(X, y)
    score = model.score(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * X.size / 2
    assert score > 0.999
    assert oracles.violation(X[:, :2].astype(float), y, model.coef_[:2], 0.01) < 1e-9


def test_a_gram_matrix_that_cannot_fit_is_refused():
    X = scipy.sparse.eye_array(3, 10**6, format="csr")
    with pytest.raises(MemoryError, match=r"1,000,000 x 1,000,000 Gram matrix needs about .* GiB"):
        jl.Lasso().partial_fit(X, np.ones(3))
    with pytest.raises(MemoryError, match="Pass X itself"):
        jl.moments(X.toarray(), np.ones(3))
