"""Implicit derivatives, against hand calculations and finite differences of another solver."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlasso as jl
from tests import oracles
from tests.compilations import OneProgram, with_x64_off
from tests.datasets import H_Y, H, simulated

ON_H = OneProgram()


def _slope(alpha_and_weights):
    slope = jax.jacfwd(lambda a, v: jl.solve_lasso(H, H_Y, a, penalty_weights=v).coef)
    return slope(*alpha_and_weights)


_slopes = ON_H.add(
    functools.partial(jax.lax.map, _slope),
    (np.array([1.0, 1, 4]), np.array([[1, 1, 1], [1, 1, np.inf], [1, 1, 1]])),
)


def test_coefficients_against_alpha_on_h():
    plain, with_one_excluded, above_alpha_max = _slopes()
    np.testing.assert_allclose(plain, (-1, 1, 0))
    np.testing.assert_allclose(with_one_excluded, (-1, 1, 0))
    np.testing.assert_array_equal(above_alpha_max, (0, 0, 0))


def _size(alpha):
    return (jl.solve_lasso(H, H_Y, alpha).coef ** 2).sum()


def _scanned(alphas):
    return jax.lax.scan(lambda total, alpha: (total + _size(alpha), None), 0.0, alphas)[0]


def _summed(alphas):
    return jax.vmap(_size)(alphas).sum()


def _along_a_path(alphas):
    return (jl.lasso_path(H, H_Y, alphas).coef ** 2).sum(1)


PAIR = np.array([1.0, 2.5])
COMPOSITIONS = {
    "grad": (ON_H.add(jax.grad(_size), 1.0), -6),
    "jvp": (ON_H.add(lambda a: jax.jvp(_size, (a,), (1.0,))[1], 1.0), -6),
    "hessian": (ON_H.add(jax.hessian(_size), 1.0), 4),
    "grad of grad of jit": (ON_H.add(jax.grad(jax.grad(jax.jit(_size))), 1.0), 4),
    "vmap of grad": (ON_H.add(jax.vmap(jax.grad(_size)), PAIR), (-6, -1)),
    "grad of vmap": (ON_H.add(jax.grad(_summed), PAIR), (-6, -1)),
    "vmap of hessian": (ON_H.add(jax.vmap(jax.hessian(_size)), PAIR), (4, 2)),
    "hessian of vmap": (ON_H.add(jax.hessian(_summed), PAIR), np.diag([4, 2])),
    "grad of scan": (ON_H.add(jax.grad(_scanned), PAIR), (-6, -1)),
    "jacrev of a path": (ON_H.add(jax.jacrev(_along_a_path), PAIR), np.diag([-6, -1])),
}


@pytest.mark.parametrize(("result", "expected"), COMPOSITIONS.values(), ids=COMPOSITIONS)
def test_compositions(result, expected):
    np.testing.assert_allclose(result(), expected, atol=1e-12)


def _arguments(shape, adaptive):
    (X, y), rng = simulated(*shape), np.random.default_rng(1)
    arguments = {"X": X, "y": y, "alpha": np.float64(0.08), "l1_ratio": np.float64(0.8)}
    arguments["sample_weight"] = rng.uniform(0.5, 2, shape[0])
    arguments["penalty_weights"] = rng.uniform(0.5, 2, shape[1])
    if adaptive:
        arguments |= {"nu": np.float64(0.7), "pilot_alpha": np.float64(0.05)}
    return arguments


@pytest.mark.parametrize(
    ("shape", "adaptive", "flags"),
    [
        ((30, 8), True, {"standardize": True}),
        ((20, 40), True, {}),
        ((20, 40), False, {"standardize": True, "fit_intercept": False, "positive": True}),
    ],
)
def test_every_argument_against_finite_differences(shape, adaptive, flags):
    solve = jl.solve_adaptive_lasso if adaptive else jl.solve_lasso
    exact = oracles.exact_adaptive_lasso if adaptive else oracles.exact_lasso
    arguments, rng = _arguments(shape, adaptive), np.random.default_rng(2)
    mix = rng.normal(size=shape[1])

    def loss(arguments):
        solution = solve(**arguments, **flags)
        return solution.coef @ mix.astype(solution.coef.dtype) + solution.intercept

    def exact_loss(arguments):
        coef, intercept = exact(**arguments, **flags)
        return coef @ mix + intercept

    both = jax.jit(lambda a: (jax.grad(loss)(a), with_x64_off(jax.grad(loss))(a)))
    gradient, rough = jax.device_get(both(arguments))
    for name, value in arguments.items():
        direction = rng.normal(size=np.shape(value))
        up, down = (exact_loss(arguments | {name: value + h * direction}) for h in (1e-6, -1e-6))
        assert np.vdot(gradient[name], direction) == pytest.approx((up - down) / 2e-6, rel=1e-4)
        np.testing.assert_allclose(
            rough[name], gradient[name], atol=1e-2 * abs(gradient[name]).max()
        )


def test_second_derivatives_through_the_pilot():
    X, y = simulated(30, 8)
    direction = np.random.default_rng(0).normal(size=X.shape)

    def loss(t, solve):
        return (solve(X + t * direction, y, 0.05) ** 2).sum()

    curvature = jax.jit(jax.hessian(lambda t: loss(t, lambda *a: jl.solve_adaptive_lasso(*a).coef)))
    values = [loss(t, lambda *a: oracles.exact_adaptive_lasso(*a)[0]) for t in (-1e-4, 0, 1e-4)]
    assert curvature(0.0) == pytest.approx(np.diff(values, 2)[0] / 1e-8, rel=1e-4)


def test_a_support_beyond_the_last_gram_matrix_and_its_slope():
    @jax.jit
    @functools.partial(jax.jacfwd, has_aux=True)
    def solve(alpha, X, y, l1_ratio, tol):
        solution = jl.solve_lasso(X, y, alpha, l1_ratio=l1_ratio, tol=tol)
        return solution.coef, solution

    X, y = simulated(40, 300)
    _, solution = solve(0.01, X, y, 0.01, 1e-4)
    assert solution.converged
    assert np.count_nonzero(solution.coef) > 226
    oracles.assert_coef_close(X, solution.coef, oracles.exact_lasso(X, y, 0.01, l1_ratio=0.01)[0])

    slope, _ = solve(0.1, X, y, 0.02, 1e-9)
    up, down = (oracles.exact_lasso(X, y, 0.1 + h, l1_ratio=0.02)[0] for h in (1e-6, -1e-6))
    assert np.count_nonzero(up) > 192
    oracles.assert_coef_close(X, slope, (up - down) / 2e-6)


def test_awkward_columns_give_finite_derivatives_and_diagnostics_none():
    X = np.column_stack([H, H[:, 0], np.full(4, 0.1)])

    def outputs(X, weights, init):
        solution = jl.solve_lasso(X, H_Y, 1.0, penalty_weights=weights, init=init, solver="fista")
        return jnp.stack([solution.coef.sum(), solution.gap])

    weights = np.array([1, 0, np.inf, 1, 1])
    jacobians = jax.jit(jax.jacrev(outputs, (0, 1, 2)))(X, weights, np.ones(5))
    by_X, by_weights, by_init = jax.device_get(jacobians)
    assert np.isfinite(by_X).all()
    assert by_weights[0, [0, 3]].sum() == pytest.approx(-1)
    assert not any(part.any() for part in (by_init, by_X[1], by_weights[1], by_weights[0, 2]))


def test_extremes_leave_derivatives_finite():
    with jax.enable_x64(False):
        slope = jax.grad(lambda pilot: jl.adaptive_weights(pilot, 4.0)[0])(jnp.array([1.0, 0]))
        np.testing.assert_allclose(slope, [-4, 0])
        assert np.isfinite(jax.grad(lambda y: jl.alpha_max(H, y))(jnp.ones(4))).all()
        pull_back = jax.vjp(_size, 1.0)[1]
        for scale in (1e-22, 1e22):
            assert pull_back(scale)[0] / scale == pytest.approx(-6)


def test_an_invalid_element_that_is_masked_out_leaves_the_gradient_finite():
    X, y = simulated(30, 4)
    targets, weights = np.stack([y, y * np.nan, y, y]), np.ones((4, 30))
    alphas, weights[3] = np.array([0.1, 0.1, np.nan, 0.1]), 0

    def loss(X, scale):
        def solve(y, alpha, weights):
            return jl.solve_lasso(
                X, y, alpha, sample_weight=weights, penalty_weights=scale * np.ones(4)
            )

        batch = jax.vmap(solve)(targets, alphas, weights)
        return jnp.where(batch.converged, batch.coef.sum(1) + batch.intercept, 0).sum()

    def exact(h):
        coef, intercept = oracles.exact_lasso(X + h * X[::-1], y, 0.1 * (1 + h))
        return coef.sum() + intercept

    by_X, by_scale = jax.jit(jax.grad(loss, (0, 1)))(X, 1.0)
    assert np.vdot(by_X, X[::-1]) + by_scale == pytest.approx((exact(1e-6) - exact(-1e-6)) / 2e-6)


def test_cross_validation_differentiates():
    X, y = simulated(30, 4)

    def loss(alpha):
        return jl.cross_validate(X, y, alpha * np.ones(1), folds=3).mean_loss[0]

    expected = (loss(0.1 + 1e-6) - loss(0.1 - 1e-6)) / 2e-6
    assert jax.jit(jax.grad(loss))(0.1) == pytest.approx(expected)
