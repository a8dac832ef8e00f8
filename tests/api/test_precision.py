"""float64 decides: the answer is that of the numbers as given, whatever their type."""

import jax
import numpy as np
import pytest
import scipy.integrate
import scipy.sparse

import jaxlasso as jl
from tests import oracles
from tests.datasets import H_Y, HARD_KINDS, H, monomials, real


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(False):
        yield


def in_float32(*arrays):
    return (array.astype(np.float32) for array in arrays)


def assert_right(X, y, alpha, coef, **model):
    expected = oracles.refined_lasso(X, y, alpha, coef, **model)
    oracles.assert_coef_close(X, coef, expected, centred=model.get("fit_intercept", True))


def test_a_library_of_monomials_of_the_lorenz_system():
    def slope(t, state):
        x, y, z = state
        return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z

    times = 0.005 * np.arange(2000)
    states = scipy.integrate.solve_ivp(slope, (0, 10), (-8, 8, 27), t_eval=times, rtol=1e-9).y
    X, y = in_float32(monomials(states.T, 55), slope(0, states)[2])
    solve = jax.jit(jl.solve_lasso)
    for alpha in (1.0, 0.1):
        solution = solve(X, y, alpha)
        assert solution.converged
        assert_right(X, y, alpha, solution.coef)


def test_start_and_end_times():
    rng = np.random.default_rng(0)
    start, duration = rng.uniform(0, 3e7, 3000), 600 * rng.exponential(size=3000)
    X = np.c_[start, start + duration, rng.normal(size=(3000, 3))]
    X, y = in_float32(X, duration / 600 + X[:, 2] + 0.1 * rng.normal(size=3000))
    solution = jax.jit(jl.solve_lasso)(X, y, 0.01)
    assert solution.converged
    assert solution.coef[1] == pytest.approx(1 / 600, rel=0.02)
    assert_right(X, y, 0.01, solution.coef)


def test_an_elastic_net_without_l1_on_mixed_units():
    X, y = in_float32(*HARD_KINDS["mixed units"](300, 900, np.random.default_rng(0)))
    centred = X - X.mean(0, dtype=float)
    U, values, V = np.linalg.svd(centred, full_matrices=False)
    expected = (y @ U * values / (values**2 + 300 * 0.01))[:-1] @ V[:-1]
    oracles.assert_coef_close(X, jl.ElasticNet(0.01, l1_ratio=0).fit(X, y).coef_, expected)


def test_powers_of_a_year_among_many_columns():
    rng = np.random.default_rng(0)
    year, others = rng.integers(1995, 2025, 4000).astype(float), rng.normal(size=(4000, 120))
    trend = (year - 2010) / 10
    y = trend - trend**2 + 0.5 * trend**3 + others[:, 0] + 0.5 * rng.normal(size=4000)
    X, y = in_float32(np.c_[year, year**2, year**3, others], y)
    assert_right(X, y, 3e-4, jl.Lasso(3e-4).fit(X, y).coef_)


def test_float32_moments_are_right_or_say_that_they_are_not():
    X, y = in_float32(*real("gasoline"))
    statuses = []
    for alpha in oracles.alpha_max(X, y) * np.array([0.5, 1e-2, 1e-4]):
        solution = jl.solve_lasso(jl.moments(X, y), None, alpha)
        statuses.append(solution.status)
        if solution.converged:
            assert_right(X, y, alpha, solution.coef)
    assert (statuses[0], statuses[-1]) == (jl.Status.CONVERGED, jl.Status.STALLED)


@pytest.mark.parametrize(("n_rows", "n_zeros"), [(10**6, 5000), (10**5, 1), (10**5, 20)])
def test_a_sparse_dummy_that_is_almost_always_one(n_rows, n_zeros):
    rng = np.random.default_rng(0)
    X = np.c_[np.arange(n_rows) >= n_zeros, rng.random(n_rows) < 0.01]
    X, y = in_float32(X, X @ [5, 1] + 0.1 * rng.normal(size=n_rows))
    coef = jl.Lasso(1e-5).fit(scipy.sparse.csc_array(X), y).coef_
    assert coef[0] > 3.5
    assert_right(X, y, 1e-5, coef)


def test_large_means_without_an_intercept():
    for seed in range(300):
        X, y = HARD_KINDS["large means"](200, 20, np.random.default_rng(seed))
        assert_right(
            X, y, 1e-3, jl.Lasso(1e-3, fit_intercept=False).fit(X, y).coef_, fit_intercept=False
        )


@pytest.mark.parametrize(("X", "y"), [(H.astype(np.float32), H_Y + 1.7e9), (H + 1e9, H_Y)])
def test_float64_keeps_its_digits_with_x64_off(X, y):
    np.testing.assert_array_equal(jl.Lasso().fit(X, y).coef_, (2, -1, 0))
    for solution in (jl.solve_lasso(X, y, 1), jax.jit(lambda: jl.solve_lasso(X, y, 1))()):
        assert solution.converged
        assert solution.coef.dtype == np.float32
        np.testing.assert_array_equal(solution.coef, (2, -1, 0))


def test_a_float32_program_can_be_exported_scanned_and_checkpointed():
    @jax.checkpoint
    def size(alpha, y):
        return (jl.solve_lasso(H, y, alpha).coef ** 2).sum()

    def total(alphas, y):
        return jax.lax.scan(lambda sum, alpha: (sum + size(alpha, y), None), 0.0, alphas)[0]

    arguments = tuple(in_float32(np.array([1, 2.5]), H_Y))
    exported = jax.export.export(jax.jit(jax.grad(total)))(*arguments)
    np.testing.assert_allclose(exported.call(*arguments), (-6, -1), rtol=1e-6)
