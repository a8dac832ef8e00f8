"""The building blocks, and the textbook solvers that repeat them."""

import functools

import jax
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import jaxlasso as jl
from tests import oracles
from tests.compilations import OneProgram
from tests.datasets import H_Y, H, fitted, random_options, simulated

STEPS = {"cd": jl.cd_step, "fista": jl.fista_step}


def test_soft_threshold_and_adaptive_weights():
    z = np.array([-3, -1, 0, 0.5, 2])
    assert jl.soft_threshold(z, 1).tolist() == [-2, 0, 0, 0, 1]
    assert jl.soft_threshold(z, np.array([np.inf, 0, 1, 0.25, 3])).tolist() == [0, -1, 0, 0.25, 0]
    np.testing.assert_allclose(jl.adaptive_weights(z, 2, 0.5), (abs(z) + 0.5) ** -2)
    assert jl.adaptive_weights([0, 2], eps=0).tolist() == [np.inf, 0.5]


@pytest.mark.parametrize("start", ["far", "zero", "near"])
@pytest.mark.parametrize("shape", [(30, 8), (8, 30), (40, 300)])
def test_cd_step_is_the_textbook_sweep(shape, start):
    X, y = simulated(*shape)
    coef = np.linspace(-1, 1, shape[1]) * (start == "far")
    if start == "near":
        coef = oracles.exact_lasso(X, y, 0.12)[0]
    problem = jl.make_problem(X, y, 0.1)
    state = jl.cd_step(problem, jl.init_state(problem, coef.copy()))

    X = X - X.mean(0)
    residual = y - y.mean() - X @ coef
    for j, column in enumerate(X.T):
        z = column @ residual + column @ column * coef[j]
        new = np.sign(z) * max(abs(z) - len(y) * 0.1, 0) / (column @ column)
        residual, coef[j] = residual - (new - coef[j]) * column, new
    np.testing.assert_allclose(state.coef, coef, atol=1e-12)


@pytest.mark.parametrize("free", [[], [1, 4]])
def test_duality_gap_is_the_textbook_one(free):
    X, y = simulated(30, 8)
    coef, weights = np.linspace(-1, 1, 8), np.where(np.isin(np.arange(8), free), 0, 1)
    problem = jl.make_problem(X, y, 0.1, penalty_weights=weights)
    gap = jl.duality_gap(problem, jl.init_state(problem, coef))
    assert gap == pytest.approx(oracles.relative_gap(X, y, coef, 0.1, free), rel=1e-9)


def test_the_gap_of_a_constant_target_is_zero_and_of_bad_input_nan():
    problem = jl.make_problem(H, np.ones(4), 1)
    assert jl.duality_gap(problem, jl.init_state(problem)) == 0
    problem = jl.make_problem(H, H_Y, -1)
    state = jl.fista_step(problem, jl.init_state(problem))
    assert np.isnan(jl.duality_gap(problem, state))
    assert np.isnan(state.coef).all()


@pytest.mark.parametrize("solver", STEPS)
def test_a_solver_is_its_step_in_a_loop(solver):
    X, y = simulated(30, 8)
    problem = jl.make_problem(X, y, 0.1)
    state, steps = jax.lax.while_loop(
        lambda carry: jl.duality_gap(problem, carry[0]) > 1e-4,
        lambda carry: (STEPS[solver](problem, carry[0]), carry[1] + 1),
        (jl.init_state(problem), 0),
    )
    solution = jl.solve_lasso(X, y, 0.1, solver=solver)
    assert solution.n_iter == steps > 3
    np.testing.assert_allclose(solution.coef, state.coef, atol=1e-12)


TOLERANCES = {"float64": 1e-13, "float32": 1e-6}
ACCURACIES = {"float64": 1e-4, "float32": 3e-2}


@functools.partial(jax.jit, static_argnames=("positive", "standardize", "fit_intercept"))
def _by_each_solver_in_each_type(data, alpha, tolerances, **options):
    """As one program, since they have many kernels in common. It serves every `l1_ratio`."""
    return {
        (solver, dtype): jl.solve_lasso(
            X, y, alpha, solver=solver, tol=tolerances[dtype], **options
        )
        for solver in STEPS
        for dtype, (X, y) in data.items()
    }


@pytest.mark.parametrize(("shape", "flag"), [((50, 12), False), ((20, 40), True)])
@pytest.mark.parametrize("seed", range(8))
def test_random_problems(shape, flag, seed):
    data = {dtype: simulated(*shape, seed, dtype=dtype) for dtype in TOLERANCES}
    model = random_options(np.random.default_rng(seed), *shape)
    model |= {"positive": flag, "standardize": flag, "fit_intercept": not flag}
    options = model | {"max_iter": 10**5}
    solutions = _by_each_solver_in_each_type(data, 0.1, TOLERANCES, **options)
    for dtype, (X, y) in data.items():
        solutions["auto", dtype] = jl.solve_lasso(X, y, 0.1, tol=TOLERANCES[dtype], **options)
        expected, _ = oracles.exact_lasso(X, y, 0.1, **model)
        for solver in ("auto", *STEPS):
            solution = solutions[solver, dtype]
            assert solution.converged, (solver, dtype)
            oracles.assert_coef_close(X, solution.coef, expected, ACCURACIES[dtype])


@pytest.mark.parametrize("solver", STEPS)
@pytest.mark.parametrize(("alpha", "l1_ratio"), [(0, 1), (0.1, 0)])
def test_least_squares_and_ridge_converge(solver, alpha, l1_ratio):
    X, y = simulated(30, 8)
    model = fitted(jl.ElasticNet, X, y, alpha, l1_ratio=l1_ratio, solver=solver, tol=1e-12)
    oracles.assert_coef_close(
        X, model.coef_, oracles.exact_lasso(X, y, alpha, l1_ratio=l1_ratio)[0]
    )


@pytest.mark.parametrize("solver", STEPS)
def test_stopping_on_the_change_in_coefficients(solver):
    X, y = simulated(30, 8)
    problem = jl.make_problem(X, y, 0.1)
    states = [jl.init_state(problem)]
    while len(states) < 2 or abs(states[-1].coef - states[-2].coef).max() >= 1e-2:
        states.append(STEPS[solver](problem, states[-1]))
    model = jl.Lasso(0.1, solver=solver, stopping="coef_change", tol=1e-2).fit(X, y)
    assert model.n_iter_ == len(states) - 1
    expected = oracles.relative_gap(X, y, model.coef_, 0.1) * y.var() / 2
    assert model.dual_gap_ == pytest.approx(expected, rel=1e-6)


def test_running_out_of_sweeps_warns():
    with pytest.warns(ConvergenceWarning, match='max_iter=2 ran out.*solver="auto"'):
        assert jl.Lasso(0.01, solver="cd", max_iter=2).fit(*simulated(30, 8)).n_iter_ == 2


def test_with_no_threshold_soft_threshold_is_the_identity_in_its_derivative_too():
    assert jax.grad(jl.soft_threshold)(0.0, 0.0) == 1


@pytest.mark.parametrize("solver", STEPS)
def test_a_state_from_another_problem_is_a_warm_start(solver):
    (X, y), (other_X, other_y) = simulated(30, 8), simulated(30, 8, seed=1)
    state = jl.init_state(jl.make_problem(H[:, :1].repeat(8, 1), H_Y, 1), [np.nan] * 8)
    assert not state.coef.any()
    for data in [(X, y), (X, other_y), (X * np.nan, y), (1e3 * other_X, y)]:
        problem = jl.make_problem(*data, 0.1)
        assert not jl.duality_gap(problem, state) < 1e-3
        for _ in range(300):
            state = STEPS[solver](problem, state)
        if problem.valid:
            oracles.assert_coef_close(data[0], state.coef, oracles.exact_lasso(*data, 0.1)[0], 1e-6)


def _unrolled(step, t):
    (X, y), rng = simulated(30, 8), np.random.default_rng(0)
    X[:, 7], moves = 0, (rng.normal(size=X.shape) * (np.arange(8) < 7), rng.normal(size=30))
    weights = np.r_[0, np.inf, np.ones(6)]
    problem = jl.make_problem(X + t * moves[0], y + t * moves[1], 0.1 + t, penalty_weights=weights)
    state, _ = jax.lax.scan(lambda s, _: (step(problem, s), None), jl.init_state(problem), length=4)
    return jax.numpy.append(state.coef, jl.duality_gap(problem, state))


UNROLLED = OneProgram()
SLOPES = {
    solver: [
        UNROLLED.add(jacobian(functools.partial(_unrolled, step)), 0.0)
        for jacobian in (jax.jacfwd, jax.jacrev)
    ]
    for solver, step in STEPS.items()
}


@pytest.mark.parametrize("solver", STEPS)
def test_unrolled_steps_and_the_gap_differentiate_in_both_modes(solver):
    expected = (_unrolled(STEPS[solver], 1e-6) - _unrolled(STEPS[solver], -1e-6)) / 2e-6
    for slopes in SLOPES[solver]:
        np.testing.assert_allclose(slopes(), expected, rtol=1e-5, atol=1e-8)


def test_derivatives_of_fista_steps_outlast_convergence():
    @jax.jit
    def slopes(X, y, alpha):
        def unrolled(alpha):
            problem = jl.make_problem(X, y, alpha)
            start = jl.init_state(problem)
            return jax.lax.fori_loop(0, 1500, lambda _, s: jl.fista_step(problem, s), start).coef

        return jax.jacfwd(unrolled)(alpha)

    for seed in range(0, 24, 3):
        X, y = simulated(30, 12, seed, 0, np.float32)
        here, nearby = (oracles.exact_lasso(X, y, alpha)[0] for alpha in (0.25, 0.25 + 1e-7))
        np.testing.assert_allclose(
            slopes(X, y, np.float32(0.25)), (nearby - here) / 1e-7, atol=1e-3
        )
