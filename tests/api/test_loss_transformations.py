"""Other losses under `grad`, `vmap` and in a user's own loop."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxlasso as jl
from tests.loss_oracles import assert_optimal, drawn, refined


def _differences(function, point, step):
    """Central differences along each coordinate, as the last axis."""
    moves = step * np.eye(len(point))
    return np.stack([function(point + h) - function(point - h) for h in moves], -1) / (2 * step)


@pytest.mark.parametrize("name", ["multinomial", "closure"])
def test_derivatives_to_second_order(name):
    """In alpha, the offset, X, the weights and, for a function, a value that it closes over."""
    X, y = drawn("poisson" if name == "closure" else name, 60, 5, strength=0.5)
    rng = np.random.default_rng(0)
    offset, nudge, weights = rng.normal(size=y.shape), rng.normal(size=X.shape), rng.random(60)

    def arguments(t):
        return (X + t[1] * nudge, y, t[0]), {
            "offset": t[2] * offset,
            "sample_weight": 1 + t[3] * weights,
        }

    def summary(coef, intercept):
        return (coef**2).sum() + (intercept**2).sum()

    def ours(t):
        loss = (lambda eta, y: jnp.exp(eta) - t[4] * y * eta) if name == "closure" else name
        data, model = arguments(t)
        solution = jl.solve_lasso(*data, loss=loss, tol=1e-6, **model)
        return summary(solution.coef, solution.intercept)

    point = np.array([0.08, 0.1, 0.3, 0.5, 1.0])
    oracle_loss = "poisson" if name == "closure" else name
    data, model = arguments(point)
    start = jl.solve_lasso(*data, loss=oracle_loss, **model)
    assert 0 < np.count_nonzero(start.coef) < start.coef.size

    def exact(t):
        (X, y, alpha), model = arguments(t)
        y = t[4] * y if name == "closure" else y
        return summary(*refined(X, y, alpha, start.coef, start.intercept, oracle_loss, **model))

    def slope_twice(t):
        return (jax.grad(ours)(t),) * 2

    hessian, slope = jax.jit(jax.jacfwd(slope_twice, has_aux=True))(point)
    np.testing.assert_allclose(slope, _differences(exact, point, 1e-5), rtol=1e-5, atol=1e-7)
    expected = _differences(lambda t: _differences(exact, t, 1e-4), point, 1e-4)
    np.testing.assert_allclose(hessian, expected, rtol=1e-3, atol=1e-4)


def test_a_batch_of_alphas_and_its_gradient_through_the_pilot_in_float32():
    X, y = drawn("logistic", 60, 5, dtype=np.float32, strength=0.5)
    alphas, offset = np.float32([0.003, 0.02, 0.01]), np.float32(np.cos(np.arange(60)))

    def size(scale, alphas):
        def solve(alpha):
            return jl.solve_adaptive_lasso(X, y, alpha, loss="logistic", offset=scale * offset)

        solutions = jax.vmap(solve)(alphas)
        return (solutions.predict(X) ** 2).sum(), solutions

    with jax.enable_x64(False):
        slope, solutions = jax.jit(jax.grad(size, has_aux=True))(np.float32(0.5), alphas)
    weights = np.asarray(solutions.weights[0], float)
    assert_optimal(X, y, solutions, "logistic", offset=0.5 * offset, adaptive_weights=weights)

    def exact(scale):
        model = {"loss": "logistic", "offset": scale[0] * offset, "tol": 1e-9}
        return (jl.adaptive_lasso_path(np.float64(X), y, alphas, **model).predict(X) ** 2).sum()

    assert slope == pytest.approx(_differences(exact, np.array([0.5]), 1e-4)[0], rel=1e-3)


@pytest.mark.parametrize(
    ("name", "step"), [("multinomial", jl.fista_step), ("huber1", jl.cd_step)], ids=["fista", "cd"]
)
def test_unrolled_steps_converge_and_differentiate(name, step):
    X, y = drawn(name, 60, 5, strength=0.5)
    loss = optax.huber_loss if name == "huber1" else name

    def unrolled(alpha):
        problem = jl.make_problem(X, y, alpha, loss=loss)

        def advance(state, _):
            return step(problem, state), jl.duality_gap(problem, state)

        state, gaps = jax.lax.scan(advance, jl.init_state(problem), length=150)
        return (state.coef**2).sum(), (state.coef, gaps)

    slope, (coef, gaps) = jax.jit(jax.grad(unrolled, has_aux=True))(0.04)
    start = jl.solve_lasso(X, y, 0.04, loss=loss)

    def exact(alpha):
        return refined(X, y, alpha[0], start.coef, start.intercept, name)[0]

    np.testing.assert_allclose(coef, exact([0.04]), atol=1e-6)
    assert gaps[0] > 0.1 > 1e-6 > gaps[-1] >= 0
    expected = _differences(lambda alpha: (exact(alpha) ** 2).sum(), np.array([0.04]), 1e-6)
    assert slope == pytest.approx(expected[0], rel=1e-3)
