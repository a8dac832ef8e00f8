"""`vmap`, `scan` and `jit`: what they give, what they share, and what they compile."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlasso as jl
from tests import oracles
from tests.compilations import OneProgram, count_compilations
from tests.datasets import H_Y, H, simulated

X, Y = simulated(20, 40)
ALPHAS = np.array([0.05, 3.0, 0.01, 0.4])
OF_THIS_SHAPE = OneProgram()


def test_vmap_over_alphas_is_a_warm_path():
    X, y = simulated(40, 300)
    alphas = np.random.default_rng(0).permutation(np.geomspace(2, 2e-3, 12))
    batch, path = jax.vmap(lambda a: jl.solve_lasso(X, y, a))(alphas), jl.lasso_path(X, y, alphas)
    np.testing.assert_array_equal(batch.n_iter, path.n_iter)
    np.testing.assert_allclose(batch.coef, path.coef, atol=1e-12)


BASE = {"X": X, "y": Y, "sample_weight": np.ones(20), "penalty_weights": np.ones(40)}
BASE |= {"nu": 1.0, "l1_ratio": 1.0}
_over_adaptive_alphas = jax.vmap(lambda alpha: jl.solve_adaptive_lasso(X, Y, alpha).coef)
_adaptive_path = OF_THIS_SHAPE.add(_over_adaptive_alphas, ALPHAS)


def test_vmap_over_adaptive_alphas_fits_one_pilot():
    factorisations = [
        line
        for line in jax.jit(_over_adaptive_alphas).lower(ALPHAS).as_text().splitlines()
        if "potrf" in line or "stablehlo.cholesky" in line
    ]
    assert factorisations
    assert not any("4x20x20" in line for line in factorisations)
    for alpha, coef in zip(ALPHAS, _adaptive_path(), strict=True):
        oracles.assert_coef_close(X, coef, oracles.exact_adaptive_lasso(X, Y, alpha)[0])


def _batch_of(name):
    batch = BASE[name] * np.random.default_rng(0).uniform(0.5, 1, (3, *np.shape(BASE[name])))
    solve = jax.vmap(lambda value: jl.solve_adaptive_lasso(alpha=0.02, **BASE | {name: value}))
    return pytest.param(name, batch, OF_THIS_SHAPE.add(solve, batch), id=name)


@pytest.mark.parametrize(("name", "batch", "solutions"), [_batch_of(name) for name in BASE])
def test_vmap_over_each_argument(name, batch, solutions):
    assert solutions().converged.all()
    for value, coef in zip(batch, solutions().coef, strict=True):
        expected, _ = oracles.exact_adaptive_lasso(alpha=0.02, **BASE | {name: value})
        oracles.assert_coef_close(X, coef, expected)


def _fit_and_slope(alpha):
    def size(alpha):
        solution = jl.solve_adaptive_lasso(H, H_Y, alpha)
        return solution.coef.sum(), solution

    return jax.grad(size, has_aux=True)(alpha)


def test_vmap_over_no_alphas():
    slopes, solutions = jax.vmap(_fit_and_slope)(np.zeros(0))
    assert slopes.shape == solutions.status.shape == (0,)
    assert solutions.coef.shape == solutions.predict(H[:3]).shape == (0, 3)


def _coef(y, alpha):
    return jl.solve_lasso(X, y, alpha).coef


TARGETS = np.stack([Y, Y[::-1]])


@pytest.mark.parametrize(
    "coef",
    [
        OF_THIS_SHAPE.add(jax.vmap(jax.vmap(_coef, (None, 0)), (0, None)), TARGETS, ALPHAS),
        OF_THIS_SHAPE.add(jax.vmap(jax.vmap(_coef, (0, None)), (None, 0), 1), TARGETS, ALPHAS),
    ],
    ids=["alphas inside", "alphas outside"],
)
def test_nested_vmap(coef):
    expected = [[oracles.exact_lasso(X, y, alpha)[0] for alpha in ALPHAS] for y in TARGETS]
    np.testing.assert_allclose(coef(), expected, atol=1e-8)


@pytest.mark.parametrize("shape", [(60, 400), (400, 40)])
def test_a_shared_matrix_is_not_copied_for_each_element(shape):
    def solve(X, y, weights):
        return jl.solve_adaptive_lasso(X, y, 0.1, sample_weight=weights).coef

    X, batch = np.zeros(shape), np.zeros((50, shape[0]))
    text = jax.jit(jax.vmap(solve, (None, 0, 0))).lower(X, batch, batch).as_text()
    sizes = {(50, *shape), (50, *shape[::-1]), (shape[0], 50, shape[1])}
    assert not any("x".join(map(str, size)) in text for size in sizes)


HARD_X, HARD_Y = simulated(20, 40, rho=0.999)
_mixed_batch = OF_THIS_SHAPE.add(
    jax.vmap(lambda y, alpha: jl.solve_lasso(HARD_X, y, alpha)),
    np.stack([HARD_Y, HARD_Y, HARD_Y * np.nan, HARD_Y]),
    np.array([1e3, 1e-4, 0.1, -1]),
)


def test_one_batch_with_an_empty_a_hard_and_a_broken_problem():
    batch = _mixed_batch()
    assert batch.status.tolist() == [0, 0, jl.Status.INVALID, jl.Status.INVALID]
    assert not batch.coef[0].any()
    oracles.assert_coef_close(HARD_X, batch.coef[1], oracles.exact_lasso(HARD_X, HARD_Y, 1e-4)[0])
    assert np.isnan(batch.coef[2:]).all()


def test_one_bad_alpha_spoils_only_its_own_row():
    path = jl.lasso_path(H, H_Y, [1, np.nan, 2, -1, np.inf])
    assert path.converged.tolist() == [True, False, True, False, False]
    np.testing.assert_allclose(path.coef[:3:2], [[2, -1, 0], [1, 0, 0]])


def _warm_step(coef, alpha):
    coef = jl.solve_lasso(X, Y, alpha, init=coef).coef
    return coef, coef


_scanned = OF_THIS_SHAPE.add(lambda a: jax.lax.scan(_warm_step, jnp.zeros(40), a)[1], ALPHAS)


def test_scan_with_warm_starts():
    expected = [oracles.exact_lasso(X, Y, alpha)[0] for alpha in ALPHAS]
    np.testing.assert_allclose(_scanned(), expected, atol=1e-8)


def test_new_numbers_compile_nothing():
    def solve(alpha, tol, weight, max_iter):
        options = {"tol": tol, "max_iter": max_iter, "nu": weight, "l1_ratio": weight}
        options |= {"penalty_weights": [weight] * 3, "sample_weight": [weight] * 4}
        return jl.solve_adaptive_lasso(H, H_Y, alpha, **options)

    solve(1.0, 1e-4, 1.0, 100)
    with count_compilations() as compiled:
        for arguments in [(2, 1e-8, 1, 50), (np.float32(0.3), np.float64(1e-2), 0.5, np.int64(7))]:
            solve(*arguments)
    assert not compiled

    chex.clear_trace_counter()
    inside_jit = jax.jit(chex.assert_max_traces(solve, n=1))
    assert inside_jit(1.0, 1e-4, 1.0, 9).coef[0] != inside_jit(0.5, 1e-6, 0.7, 5).coef[0]


@pytest.mark.parametrize("solver", ["auto", "cd", "fista"])
def test_strict_modes_in_default_precision(solver):
    def loss(alpha, y):
        options = {"solver": solver, "penalty_weights": np.r_[0, np.inf, np.ones(38)]}
        return jl.solve_adaptive_lasso(X, y, alpha, **options).predict(X).var()

    with (
        jax.enable_x64(False),
        jax.debug_nans(True),
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
    ):
        values, slopes = jax.vmap(jax.value_and_grad(loss), (0, None))(jnp.array([0.1, 0.3]), Y)
        assert values.dtype == np.float32
        assert (slopes < 0).all()


def test_many_targets_on_tall_data_share_its_gram_matrix():
    program, cases = OneProgram(), []
    for dtype in (np.float64, np.float32):
        X, y = simulated(3500, 100, dtype=dtype)
        targets = y + X[:, :8].T
        solve = jax.vmap(jl.solve_lasso, (None, 0, None))
        cases.append((X, targets, program.add(solve, X, targets, 0.02)))
    for X, targets, solutions in cases:
        assert solutions().converged.all()
        for coef, target in zip(solutions().coef, targets, strict=True):
            oracles.assert_coef_close(X, coef, oracles.exact_lasso(X, target, 0.02)[0])


def test_a_nan_spoils_only_the_rolling_windows_that_hold_it():
    X, y = simulated(24, 3)
    X[10, 1] = np.nan

    def step(coef, start):
        window = (jax.lax.dynamic_slice_in_dim(x, start, 6) for x in (X, y))
        solution = jl.solve_lasso(*window, 0.1, init=coef)
        return solution.coef, solution.converged

    starts = np.arange(18)
    converged = jax.lax.scan(step, jnp.zeros(3), starts)[1]
    np.testing.assert_array_equal(converged, (starts < 5) | (starts > 10))
