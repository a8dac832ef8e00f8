"""Where a pure function runs, what it compiles, and what it leaves unread."""

import re

import jax
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO

import jaxlasso as jl
from jaxlasso.backend.arrays import shareable
from jaxlasso.designs import forms
from jaxlasso.solvers import driver
from tests import oracles
from tests.compilations import count_compilations
from tests.datasets import simulated


def test_solves_on_known_values_compile_nothing():
    X, y = simulated(37, 211)
    matrices = X, jax.numpy.asarray(X), scipy.sparse.csr_array(X), BCOO.fromdense(X)
    with count_compilations() as compiled:
        solutions = [jl.solve_adaptive_lasso(matrix, y, 0.01) for matrix in matrices]
        jl.alpha_max(X, y, penalty_weights=np.arange(211))
    assert not compiled
    for solution in solutions:
        assert isinstance(solution.coef, jax.Array)
        oracles.assert_coef_close(X, solution.coef, oracles.exact_adaptive_lasso(X, y, 0.01)[0])


@pytest.mark.parametrize("l1_ratio", [1, 0.9])
def test_a_path_on_known_values_compiles_once_however_large_its_support(l1_ratio):
    X, y = simulated(320, 400)
    with count_compilations() as compiled:
        path = jl.lasso_path(X, y, 30, l1_ratio=l1_ratio)
    assert len(compiled) <= 1
    assert not np.asarray(path.status).any()
    for alpha, coef in list(zip(path.alpha.tolist(), np.asarray(path.coef), strict=True))[-9::4]:
        expected, _ = oracles.exact_lasso(X, y, alpha, l1_ratio=l1_ratio)
        oracles.assert_coef_close(X, coef, expected)
    assert np.count_nonzero(expected) > 200


def test_a_buffer_can_be_refilled_as_soon_as_a_call_returns():
    batches = [simulated(2000, 40, seed) for seed in range(6)]
    # Aligned like this, JAX would use the buffer without a copy.
    buffer, alphas, results = shareable(batches[0][0]), shareable(np.zeros(2)), []
    for i, (X, y) in enumerate(batches):
        buffer[:], alphas[:] = X, 0.1 + i
        path = jl.lasso_path(buffer, y, alphas)
        results.append((jl.moments(buffer, y), path, path.predict(buffer)))
    for i, ((X, _), (moments, path, predicted)) in enumerate(zip(batches, results, strict=True)):
        np.testing.assert_allclose(moments.xx, np.cov(X.T, bias=True), atol=1e-12)
        np.testing.assert_allclose(predicted[0], X @ path.coef[0] + path.intercept[0])
        assert path.alpha[0] == 0.1 + i


def test_an_accelerator_compiles_only_the_stages_that_it_visits(monkeypatch):
    """A CPU array stands in for one on a GPU."""
    monkeypatch.setattr(
        forms, "devices_of", lambda X: X.devices() if isinstance(X, jax.Array) else set()
    )
    visited, advance = [], driver._advance
    monkeypatch.setattr(driver, "_advance", lambda *a: visited.append(a[0].stage) or advance(*a))
    X, y = simulated(900, 1000, dtype=np.float32)
    solution = jl.solve_lasso(jax.numpy.asarray(X), y, 0.1)
    assert solution.converged
    assert len(visited) == solution.n_iter
    assert max(stage.capacity for stage in visited) < 500
    assert oracles.violation(X.astype(float), y.astype(float), solution.coef, 0.1) < 1e-5


@pytest.mark.parametrize(
    ("shape", "options", "limit"),
    [
        ((150, 700), {}, 3000),
        ((1000, 20000), {}, 4500),
        ((1000, 20000), {"max_support": 100}, 3000),
        ((1000, 20000), {"penalty_weights": np.ones(20000)}, 5500),
    ],
)
def test_the_traced_program_is_small(shape, options, limit):
    """Compile time follows the number of operations."""
    X, y = (jax.ShapeDtypeStruct(size, np.float32) for size in (shape, shape[:1]))
    text = jax.jit(lambda X, y: jl.lasso_path(X, y, **options)).lower(X, y).as_text()
    assert text.count(" = stablehlo.") < limit
    assert f"tensor<{shape[0]}x{shape[1]}xf64>" not in text or shape[1] < 1000
    largest_square = max(int(size) for size in re.findall(r"tensor<(\d+)x\1xf64>", text))
    assert largest_square <= 1.25 * options.get("max_support", shape[0])


@pytest.mark.parametrize("form", [np.asarray, BCOO.fromdense], ids=["dense", "passed on as BCOO"])
def test_xla_cannot_compute_on_a_large_constant_matrix(form):
    """An exported program embeds it, and XLA's interpreter would then take minutes."""
    X, y = simulated(1000, 70)
    X, solve = form(X), jl.moments if form is np.asarray else jax.jit(jl.moments)
    text = jax.export.export(jax.jit(lambda y: solve(X, y).xy))(y).mlir_module()
    assert re.search(r"optimization_barrier.*tensor<(1000x70|70000)xf64>", text)
