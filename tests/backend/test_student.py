import jax
import numpy as np
import scipy.stats

from jaxlasso.backend.student import upper_quantile, upper_tail

DF = np.array([0.5, 1, 1.7, 3, 10, 100, 3000, 9999, 10001, 1e9, np.inf, 0, np.nan])[:, None]


def test_the_tail_is_scipys():
    t = np.array([0, 1e-4, 0.3, 1.7, 1.74, 2, 5, 12, 35, 1e3, 1e20, np.inf, np.nan])
    df, t = np.broadcast_arrays(DF, t)
    np.testing.assert_allclose(jax.jit(upper_tail)(df, t), scipy.stats.t.sf(t, df), rtol=1e-10)


def test_the_quantile_is_scipys(dtype):
    tail = np.array([0.4, 0.1, 0.025, 1e-4, 1e-9, 1e-14, 0, np.nan], dtype)
    df, tail = np.broadcast_arrays(DF.astype(dtype), tail)
    with jax.enable_x64(dtype == np.float64):
        quantile = jax.jit(upper_quantile)(df, tail)
    assert quantile.dtype == dtype
    expected = scipy.stats.t.isf(tail.astype(float), df.astype(float))
    np.testing.assert_allclose(quantile, expected, rtol=1e-10 if dtype == np.float64 else 2e-7)


def test_the_tail_falls_by_the_density():
    df, t = np.array([1, 7, np.inf, np.nan]), np.array([0.5, 2, 3, np.nan])
    slopes = jax.grad(lambda t: upper_tail(df, t).sum())(t)
    np.testing.assert_allclose(slopes, [*-scipy.stats.t.pdf(t[:3], df[:3]), 0], rtol=1e-4)
