"""Every route gives the right answer or says that it has not: traced and not, in both types."""

import functools

import jax
import numpy as np
import pytest
import scipy.sparse

import jaxlasso as jl
from jaxlasso.solvers import pivot_set
from jaxlasso.solvers.plan import Stage, forcing
from tests import oracles
from tests.compilations import with_x64_off
from tests.datasets import HARD_KINDS, random_options, simulated

WIDE, TALL = (50, 120), (150, 56)


def _stages(method, shape):
    """Small capacities, so that candidates are selected and the set grows twice."""
    first = Stage(method, (8, 24), room=20)
    return first, Stage(method, (shape[1],), room=shape[1], gram=shape == TALL)


def _products(shape):
    complete = Stage("products", (shape[1],), room=shape[1], complete=True)
    return Stage("products", (40,), room=30), complete


# Route: the shape, the plan, whether there is an intercept, and whether it can be traced.
ROUTES = {
    "pivots on rows": (WIDE, _stages("pivots", WIDE), False, True),
    "pivots on rows, then Gram": (TALL, _stages("pivots", TALL), True, True),
    "products": (WIDE, _products(WIDE), True, True),
    "every feature": (TALL, [Stage("pivots", (56,), 56, gram=True, complete=True)], False, False),
    "blocks on rows": (WIDE, _stages("blocks", WIDE), True, False),
    "blocks on rows, then Gram": (TALL, _stages("blocks", TALL), False, False),
    "blocks along a path": (WIDE, _stages("blocks", WIDE), True, False),
}
CASES = [(route, traced) for route in ROUTES for traced in {False, ROUTES[route][3]}]
every_route = pytest.mark.parametrize(("route", "traced"), CASES)


@pytest.fixture(autouse=True)
def blocks_at_every_size(monkeypatch):
    monkeypatch.setattr(pivot_set, "prefers_blocks", lambda size, n_alphas: True)


def _in_type_of_X(function, traced):
    """`function` of arrays of X's type, with x64 on only for float64. One program holds both."""
    both = jax.jit(lambda *a: {"float64": function(*a), "float32": with_x64_off(function)(*a)})

    def call(X, *others):
        arguments = jax.tree.map(lambda x: np.asarray(x, X.dtype), (X, *others))
        if traced:
            return both(*jax.tree.map(np.float64, arguments))[X.dtype.name]
        with jax.enable_x64(X.dtype == np.float64):
            return function(*arguments)

    return call


@functools.cache
def _solver(route, traced):
    """All options are arguments, so that one program serves every test of a route."""
    _, plan, fit_intercept, _ = ROUTES[route]

    def path(X, y, alphas, options):
        with forcing(*plan):
            if plan[0].method != "blocks" or route == "blocks along a path":
                return jl.lasso_path(X, y, alphas, fit_intercept=fit_intercept, **options)
            fits = [jl.solve_lasso(X, y, a, fit_intercept=fit_intercept, **options) for a in alphas]
            return jax.tree.map(lambda *fields: np.stack(fields), *fits)

    run = _in_type_of_X(path, traced)

    def solve(X, y, alphas, l1_ratio=1.0, max_iter=1000, **weights):
        ones = {"sample_weight": np.ones(X.shape[0]), "penalty_weights": np.ones(X.shape[1])}
        return run(X, y, alphas, ones | weights | {"l1_ratio": l1_ratio, "max_iter": max_iter})

    return solve


@every_route
def test_ordinary_data_converges(route, traced, dtype):
    shape, _, fit_intercept, _ = ROUTES[route]
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X, y = simulated(*shape, seed, [0, 0.6, 0.95][seed % 3], dtype)
        drawn = random_options(rng, *shape)
        names = "l1_ratio", "sample_weight", "penalty_weights"
        options = {name: np.asarray(drawn[name], dtype).astype(float) for name in names}
        path = _solver(route, traced)(X, y, np.array([0.5, 0.05, 0.003]), **options)
        assert path.converged.all()
        assert path.coef.dtype == dtype
        for alpha, coef in zip(path.alpha.tolist(), path.coef, strict=True):
            expected, _ = oracles.exact_lasso(X, y, alpha, fit_intercept=fit_intercept, **options)
            oracles.assert_coef_close(X, coef, expected)
    assert np.count_nonzero(expected) > 30


@every_route
@pytest.mark.parametrize("kind", HARD_KINDS)
def test_no_converged_answer_is_wrong(route, traced, kind, dtype):
    shape, plan, fit_intercept, _ = ROUTES[route]
    statuses, max_iter = [], 8 if plan[0].method == "products" else 1000
    for seed, l1_ratio in enumerate([1, 1, 0.5, 0]):
        X, y = (x.astype(dtype) for x in HARD_KINDS[kind](*shape, np.random.default_rng(seed)))
        path = _solver(route, traced)(X, y, np.array([1, 1e-2, 1e-3]), l1_ratio, max_iter)
        statuses += path.status.tolist()
        for i in np.flatnonzero(path.converged):
            model = {"l1_ratio": l1_ratio, "fit_intercept": fit_intercept}
            expected = oracles.refined_lasso(X, y, path.alpha[i].item(), path.coef[i], **model)
            oracles.assert_coef_close(X, path.coef[i], expected, centred=fit_intercept)
    # Products alone are for supports too large for pivots, and cannot resolve as much.
    if kind != "polynomials" and plan[0].method != "products":
        assert not any(statuses)


@pytest.mark.parametrize("traced", [False, True])
def test_ridge_on_mixed_units(traced, dtype):
    solve = jax.jit(jl.solve_ridge) if traced else jl.solve_ridge
    for seed in range(8):
        X, y = (
            x.astype(dtype) for x in HARD_KINDS["mixed units"](30, 80, np.random.default_rng(seed))
        )
        with jax.enable_x64(dtype == np.float64):
            solution = solve(X, y, 0.01)
        assert solution.converged
        expected = oracles.refined_lasso(X, y, 0.01, solution.coef, l1_ratio=0)
        oracles.assert_coef_close(X, solution.coef, expected, 1e-6)


@pytest.mark.parametrize("kind", HARD_KINDS)
def test_hard_data_stored_as_sparse(kind, dtype):
    X, y = (x.astype(dtype) for x in HARD_KINDS[kind](150, 40, np.random.default_rng(0)))
    for alpha in (0.1, 1e-3):
        solution = jl.solve_lasso(scipy.sparse.csr_array(X), y, alpha)
        assert solution.converged
        oracles.assert_coef_close(
            X, solution.coef, oracles.refined_lasso(X, y, alpha, solution.coef)
        )
