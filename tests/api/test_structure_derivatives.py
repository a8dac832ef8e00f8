"""Derivatives with groups and bounds, against differences of solves on NumPy."""

import jax
import numpy as np
import pytest

import jaxlasso as jl
from tests.compilations import with_x64_off
from tests.datasets import H_Y, H
from tests.loss_oracles import drawn

LABELS = np.arange(14) % 5


def test_the_bound_that_binds_has_derivative_one():
    def coef(numbers):
        return jl.solve_lasso(H, H_Y, numbers[0], bounds=(numbers[1], numbers[2])).coef

    with jax.enable_x64(False):
        jacobian = jax.jit(jax.jacrev(coef))(np.float32([1, -0.5, 1.5]))
    np.testing.assert_array_equal(jacobian, [[0, 0, 1], [0, 1, 0], [0, 0, 0]])


@pytest.mark.parametrize(
    ("structure", "loss"), [("groups", "squared"), ("groups", "logistic"), ("bounds", "squared")]
)
def test_two_orders_along_a_line_through_every_argument(structure, loss):
    X, y = drawn(loss, 40, 14, dtype=np.float32)
    rng = np.random.default_rng(0)
    dX, dy, target = (rng.standard_normal(shape, np.float32) for shape in (X.shape, 40, 14))

    def outcome(step):
        model = {
            "l1_ratio": 0.8 + step / 9,
            "penalty_weights": 1 + step * np.float32(LABELS),
            "tol": 1e-9,
        }
        if structure == "groups":
            model["feature_groups"] = LABELS
        else:
            model["bounds"] = -0.2 + step, np.float32(np.where(LABELS, 0.3, np.inf)) + step
        data = X + step * dX, y + step * dy * (loss == "squared")
        fit = jl.solve_lasso(*data, 0.05 + step / 7, loss=loss, **model)
        return fit.coef @ target + fit.intercept

    def slope_and_bend(step):
        return jax.jvp(jax.grad(outcome), (step,), (1 + 0 * step,))

    h = 1e-4
    before, here, after = (float(outcome(np.float64(step))) for step in (-h, 0, h))
    expected = (after - before) / (2 * h), (after - 2 * here + before) / h**2
    np.testing.assert_allclose(jax.jit(slope_and_bend)(0.0), expected, rtol=2e-4)
    if loss == "squared":
        narrow = jax.jit(with_x64_off(jax.grad(outcome)))(np.float64(0))
        np.testing.assert_allclose(narrow, expected[0], rtol=1e-3)


def test_unrolled_fista_steps_with_groups():
    X, y = drawn("squared", 40, 14)

    def unrolled(alpha):
        problem = jl.make_problem(X, y, alpha, feature_groups=LABELS)
        state = jax.lax.fori_loop(
            0, 300, lambda _, s: jl.fista_step(problem, s), jl.init_state(problem)
        )
        return state.coef.sum()

    before, after = (jl.solve_lasso(X, y, a, feature_groups=LABELS).coef for a in (0.4999, 0.5001))
    assert 0 < np.count_nonzero(after) < 14
    np.testing.assert_allclose(
        jax.jit(jax.grad(unrolled))(0.5), (after - before).sum() / 2e-4, 1e-4
    )


def test_a_repeated_group_leaves_the_fitted_values_their_derivative_in_float32():
    X, y = drawn("squared", 40, 6, dtype=np.float32)
    X, labels = np.hstack([X, X]), np.arange(12) // 3

    def fitted(alpha):
        return X[0] @ jl.solve_lasso(X, y, alpha, feature_groups=labels, tol=1e-6).coef

    expected = (fitted(np.float64(0.0301)) - fitted(np.float64(0.0299))) / 2e-4
    with jax.enable_x64(False):
        np.testing.assert_allclose(jax.jit(jax.grad(fitted))(0.03), expected, rtol=5e-3)
