import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import jaxlasso as jl
from tests.datasets import H_Y, H, simulated


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": H[0]}, "rows and columns"),
        ({"X": H[:0], "y": H_Y[:0]}, "at least one row"),
        ({"X": H * 1j}, "real numbers"),
        ({"X": H.astype(str)}, "real numbers"),
        ({"y": H_Y[:3]}, "one entry per row"),
        ({"y": H_Y[:, None]}, "use vmap"),
        ({"y": None}, "only Moments"),
        ({"alpha": [1, 2]}, "alpha must be one number"),
        ({"sample_weight": [1, 2]}, r"sample_weight must have shape \(4,\)"),
        ({"penalty_weights": [1, 2]}, r"penalty_weights must have shape \(3,\)"),
        ({"init": [1, 2]}, "init must have shape"),
        ({"pilot": [1, 2]}, "pilot must have shape"),
        ({"pilot": "lars"}, "must be one of"),
        ({"solver": "sgd"}, "solver must be one of"),
        ({"stopping": "coef_change"}, "needs solver="),
        ({"positive": "yes"}, "True or False"),
    ],
)
def test_wrong_shapes_and_options_raise(change, message):
    with pytest.raises(ValueError, match=message):
        jl.solve_adaptive_lasso(**{"X": H, "y": H_Y, "alpha": 1} | change)


_jitted = jax.jit(jl.solve_adaptive_lasso, static_argnames="solver")


def _solved(change, solver, traced):
    arguments = {"X": H, "y": H_Y, "alpha": 1, "init": np.zeros(3), "l1_ratio": 1, "nu": 1}
    arguments |= {"penalty_weights": np.ones(3), "sample_weight": np.ones(4), "pilot_alpha": 0.01}
    arguments |= {"tol": 1e-4, "max_iter": 1000} | change
    arguments = {name: np.asarray(value, float) for name, value in arguments.items()}
    return (_jitted if traced else jl.solve_adaptive_lasso)(**arguments, solver=solver)


@pytest.mark.parametrize(("solver", "traced"), [("auto", False), ("auto", True), ("cd", False)])
@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e300])
def test_a_bad_start_is_a_cold_one_and_a_row_of_weight_0_may_hold_anything(bad, solver, traced):
    cold = _solved({}, solver, traced)
    np.testing.assert_allclose(_solved({"init": [1, bad, 0]}, solver, traced).coef, cold.coef)
    X, y, weights = H.copy(), H_Y.copy(), [0, 1, 1, 1]
    expected = _solved({"sample_weight": weights}, solver, traced)
    X[0, 1] = y[0] = bad
    solution = _solved({"X": X, "y": y, "sample_weight": weights}, solver, traced)
    assert solution.converged
    assert solution.coef.any()
    np.testing.assert_allclose(solution.coef, expected.coef)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("shape", [(30, 300), (300, 6)])
def test_so_it_may_in_every_pure_function(shape, form):
    (X, y), weights = simulated(*shape), np.arange(shape[0]) % 7 > 0

    def results(X, y):
        path = jl.lasso_path(form(X), y, 5, sample_weight=weights)
        scores = jl.information_criterion(form(X), y, path, sample_weight=weights)
        losses = jl.cross_validate(form(X), y, 5, folds=2, sample_weight=weights).losses
        refit = jl.refit_inference(form(X), y, path.coef[1], sample_weight=weights).stderr
        return path.coef, scores, losses, refit, jl.moments(form(X), y, weights).xy

    expected = results(X, y)
    X[0, 2] = y[7] = np.nan
    for actual, clean in zip(results(X, y), expected, strict=True):
        np.testing.assert_allclose(actual, clean, atol=1e-9)


@pytest.mark.parametrize(("solver", "traced"), [("auto", False), ("auto", True), ("cd", False)])
@pytest.mark.parametrize(
    "change",
    [
        {"X": H * [1, np.nan, 1]},
        {"X": H * [1, np.inf, 1]},
        {"y": H_Y * [1, 1, 1, np.inf]},
        {"alpha": -1},
        {"alpha": np.nan},
        {"l1_ratio": 1.5},
        {"nu": -1},
        {"pilot_alpha": -1},
        {"tol": -1},
        {"max_iter": 0},
        {"penalty_weights": [1, -1, 1]},
        {"penalty_weights": [1, np.nan, 1]},
        {"sample_weight": [1, -1, 1, 1]},
        {"sample_weight": [0, 0, 0, 0]},
    ],
    ids=str,
)
def test_bad_values_are_invalid(change, solver, traced):
    solution = _solved(change, solver, traced)
    assert solution.status == jl.Status.INVALID
    assert np.isnan(solution.coef).all()


@pytest.mark.parametrize(
    ("X", "y", "expected"),
    [
        (H.tolist(), H_Y.tolist(), np.float64),
        (pd.DataFrame(H), pd.Series(H_Y), np.float64),
        (H.astype(np.int8), H_Y.astype(np.float32), np.float32),
        (H.astype(np.float32), H_Y, np.float64),
        (H.astype(jnp.bfloat16), H_Y.astype(jnp.bfloat16), np.float32),
    ],
)
def test_precision_follows_the_data(X, y, expected):
    coef = jl.solve_lasso(X, y, 1).coef
    assert coef.dtype == expected
    np.testing.assert_allclose(coef, (2, -1, 0), rtol=1e-6)


def test_float64_becomes_float32_with_x64_off():
    with jax.enable_x64(False):
        assert jl.solve_lasso(H, H_Y, 1).coef.dtype == np.float32


def test_large_integers_do_not_wrap_around_and_merging_is_strict():
    with jax.enable_x64(False), jax.numpy_rank_promotion("raise"):
        solution = jl.solve_lasso(jl.moments(H, H_Y).merge(jl.moments(H, H_Y)), None, 1)
        assert solution.predict(np.full((1, 3), 3 * 10**9)) == pytest.approx(3e9, rel=1e-5)
