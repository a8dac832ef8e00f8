"""The default solver is exact: on real data, on raw tables, and over random shapes and options."""

import jax
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import jaxlasso as jl
from jaxlasso.designs.dense import DenseDesign
from tests import oracles
from tests.datasets import DENSE_SETS, fitted, random_options, raw_table, real, simulated

SHARES = (0.5, 0.1, 0.01, 0.001)


def _adaptive_alpha_max(X, y):
    return oracles.alpha_max(X * (abs(oracles.ridge_pilot(X, y)) + 1e-8), y)


MODELS = {
    "lasso": (jl.Lasso, oracles.exact_lasso, oracles.alpha_max),
    "adaptive": (jl.AdaptiveLasso, oracles.exact_adaptive_lasso, _adaptive_alpha_max),
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", DENSE_SETS)
def test_real_data(name, model):
    (X, y), estimator = real(name), MODELS[model][0]
    # The oracle's pilot is slow on wide data, so every alpha shares it.
    sizes = abs(oracles.ridge_pilot(X, y)) + 1e-8 if model == "adaptive" else 1
    for alpha in oracles.alpha_max(X * sizes, y) * np.array(SHARES):
        coef = estimator(alpha).fit(X, y).coef_
        if name == "wheat":
            # This oracle is quick on a large support.
            expected = sizes * oracles.refined_lasso(X * sizes, y, alpha, coef / sizes)
        else:
            expected, _ = oracles.exact_lasso(X, y, alpha, adaptive_weights=1 / sizes)
        assert expected.any()
        assert abs(coef - expected).max() <= 1e-4 * abs(expected).max()


@pytest.mark.parametrize("name", DENSE_SETS)
def test_real_data_in_float32(name):
    X, y = (array.astype(np.float32) for array in real(name))
    wide_X, wide_y = X.astype(float), y.astype(float)
    for alpha in oracles.alpha_max(wide_X, wide_y) * np.array(SHARES):
        coef = jl.Lasso(alpha).fit(X, y).coef_
        assert coef.dtype == np.float32
        oracles.assert_coef_close(X, coef, jl.Lasso(alpha).fit(wide_X, wide_y).coef_)


def test_collinear_data_inside_jit():
    @jax.jit
    def solve_each(problems, tol):
        """As one program, since the two types have most of their kernels in common."""
        return [jl.solve_lasso(*problem, tol=tol) for problem in problems]

    data = [[array.astype(dtype) for array in real("gasoline")] for dtype in ("float64", "float32")]
    for share in np.array(SHARES):
        problems = [(X, y, share * oracles.alpha_max(X, y)) for X, y in data]
        for (X, y, alpha), solution in zip(problems, solve_each(problems, 1e-4), strict=True):
            assert solution.converged
            oracles.assert_coef_close(X, solution.coef, oracles.exact_lasso(X, y, alpha)[0])

    (X, y, alpha), stalled = problems[1], solve_each(problems, 1e-12)[1]
    assert stalled.status == jl.Status.STALLED
    assert stalled.n_iter < 30
    with pytest.warns(ConvergenceWarning, match="float32 is not precise enough"):
        jl.Lasso(alpha, tol=1e-12).fit(X, y)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("n_rows", [300, 9])
def test_raw_tables(n_rows, model, dtype):
    X, y = (array.astype(dtype) for array in raw_table(n_rows))
    estimator, exact, top = MODELS[model]
    shares = [*SHARES, 1e-4, 1e-6, 1e-8]
    for alpha in top(X.astype(float), y.astype(float)) * np.array(shares):
        coef = estimator(alpha).fit(X, y).coef_
        centred = X - X.mean(0, dtype=float)
        expected = centred @ exact(X, y, alpha)[0]
        assert not coef[8:10].any()
        tol = 1e-7 if dtype == np.float64 else 1e-3
        np.testing.assert_allclose(centred @ coef, expected, atol=tol * abs(expected).max())


@pytest.mark.parametrize("seed", range(40))
def test_random_problems(seed, dtype):
    rng = np.random.default_rng(seed)
    n, p = rng.choice([12, 40, 150]), rng.choice([1, 3, 20, 70, 300])
    X, y = simulated(n, p, seed, rng.choice([0, 0.6, 0.95]), dtype)
    options = random_options(rng, n, p)
    estimator, exact = [
        (jl.ElasticNet, oracles.exact_lasso),
        (jl.AdaptiveLasso, oracles.exact_adaptive_lasso),
    ][seed % 2]
    for alpha in (0.3, 0.01):
        model = fitted(estimator, X, y, alpha, **options)
        coef, intercept = exact(X, y, alpha, **options)
        tol = 1e-4
        oracles.assert_coef_close(X, model.coef_, coef, tol)
        np.testing.assert_allclose(model.predict(X), X @ coef + intercept, atol=20 * tol)


@pytest.mark.parametrize("shape", [(40, 300), (400, 300), (400, 20)])
def test_offsets_move_only_the_intercept(shape):
    X, y = simulated(*shape)
    X = (X + 1e9) - 1e9
    moved, plain = jl.Lasso(0.02).fit(X + 1e9, y + 1e6), jl.Lasso(0.02).fit(X, y)
    oracles.assert_coef_close(X, moved.coef_, plain.coef_, 1e-6)


@pytest.mark.parametrize("l1_ratio", [1, 0.5, 0])
def test_a_support_beyond_the_last_gram_matrix(monkeypatch, l1_ratio, dtype):
    monkeypatch.setattr(DenseDesign, "gram_limit", 64)
    X, y = simulated(150, 260, rho=0.8, dtype=dtype)
    expected, _ = oracles.exact_lasso(X, y, 0.005, l1_ratio=l1_ratio)
    assert np.count_nonzero(expected) > 64
    tol = 1e-4
    oracles.assert_coef_close(
        X, jl.ElasticNet(0.005, l1_ratio=l1_ratio).fit(X, y).coef_, expected, tol
    )


def test_least_squares_with_more_columns_than_rows_interpolates(dtype):
    X, y = simulated(40, 300, dtype=dtype)
    np.testing.assert_allclose(jl.Lasso(0).fit(X, y).predict(X), y, atol=1e4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("shape", [(30, 8), (40, 300), (3000, 5)])
def test_nothing_enters_at_alpha_max_in_float32(shape):
    for seed in range(30):
        X, y = simulated(*shape, seed, dtype=np.float32)
        path = jl.LassoIC(alphas=2, eps=0.5).fit(X, y)
        assert not path.coef_path_[0].any()
        assert not jl.Lasso(path.alphas_[0]).fit(X, y).coef_.any()
        assert jl.Lasso(0.999 * path.alphas_[0]).fit(X, y).coef_.any()


def test_running_out_of_rounds_is_reported_with_an_honest_gap():
    X, y = simulated(40, 300)
    solution = jl.solve_lasso(X, y, 0.001, max_iter=1)
    assert (solution.status, solution.n_iter) == (jl.Status.MAX_ITER, 1)
    assert solution.gap == pytest.approx(
        oracles.relative_gap(X, y, np.asarray(solution.coef), 0.001), rel=1e-6
    )


@pytest.mark.parametrize("share", [1e-4, 5e-5])
def test_float32_when_the_support_fills_the_rows(share):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 100)).astype(np.float32)
    y = (X[:, :5] @ [3, -2, 1, 1, 2] + rng.normal(size=40)).astype(np.float32)
    alpha = share * oracles.alpha_max(X, y)
    oracles.assert_coef_close(
        X, jl.Lasso(alpha).fit(X, y).coef_, oracles.exact_lasso(X, y, alpha)[0], 1e-3
    )


def test_a_mean_that_float32_cannot_hold():
    X, y = simulated(40, 100)
    X, y = (X + 1e6).astype(np.float32), y.astype(np.float32)
    expected, _ = oracles.exact_lasso(X, y, 0.02)
    oracles.assert_coef_close(X, jl.Lasso(0.02).fit(X, y).coef_, expected)


@pytest.mark.parametrize("rho", [0.5, 0.9])
def test_the_way_down_to_a_tiny_alpha_is_not_taken_for_a_stall(rho):
    for seed in range(3):
        X, y = simulated(60, 3000, seed, rho)
        alpha = 1e-6 * oracles.alpha_max(X, y)
        assert oracles.violation(X, y, jl.Lasso(alpha).fit(X, y).coef_, alpha) < 1e-5


def test_exchanges_do_not_cycle_under_a_faint_ridge_term():
    X, y = real("wheat")
    path = jl.adaptive_lasso_path(X[:200, :400], y[:200], 30, fit_intercept=False, l1_ratio=0.99)
    assert path.converged.all()
