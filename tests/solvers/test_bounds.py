"""Bounds are met exactly on every route, traced and not, in both types."""

import jax
import numpy as np
import pytest
import scipy.optimize
import scipy.sparse

import jaxlasso as jl
from jaxlasso.solvers.plan import Stage, forcing
from tests import oracles
from tests.compilations import with_x64_off
from tests.datasets import H_Y, HARD_KINDS, H, random_options, simulated
from tests.loss_oracles import drawn
from tests.structure_oracles import assert_optimal, bounded_error, random_bounds

ALPHAS = np.array([0.5, 0.05, 0.002])


def _one_by_one(X, y, alphas, **model):
    fits = [jl.solve_lasso(X, y, alpha, **model) for alpha in alphas]
    return jax.tree.map(lambda *fields: np.stack(fields), *fits)


@pytest.mark.parametrize("solver", ["auto", "cd", "fista"])
def test_orthogonal_columns(solver):
    fit = jl.solve_lasso(H * [3, 0.7, 1], H_Y, 0.3, bounds=(-0.1, 0.7), solver=solver)
    assert fit.converged
    assert fit.coef.tolist() == [0.7, -0.1, pytest.approx(0.2)]


def test_known_answers():
    def coef(**model):
        return jl.solve_lasso(H, H_Y, 1.0, **model).coef.tolist()

    assert coef(bounds=(-0.5, 1.5)) == [1.5, -0.5, 0]
    assert coef(bounds=(None, 1.5), positive=True) == [1.5, 0, 0]
    assert coef(bounds=(None, 0)) == pytest.approx([0, -1, 0])
    assert coef(bounds=(0, None)) == coef(positive=True) == pytest.approx([2, 0, 0])
    assert coef(bounds=([0, -np.inf, 0], [0, 1e300, 0])) == pytest.approx([0, -1, 0])
    assert jl.alpha_max(H, H_Y, bounds=(-1, 0)) == pytest.approx(2)


@pytest.mark.parametrize("shape", [(60, 25), (30, 80)])
@pytest.mark.parametrize("seed", range(3))
def test_alpha_zero_is_scipys_bounded_least_squares(shape, seed):
    X, y = simulated(*shape, seed)
    lower, upper = -np.random.default_rng(seed).uniform(0, 0.05, (2, shape[1])) * [[1], [-2]]
    expected = scipy.optimize.lsq_linear(X, y, (lower, upper), "bvls", 1e-14, max_iter=10**4).x
    fit = jl.solve_lasso(X, y, 0.0, bounds=(lower, upper), fit_intercept=False)
    assert fit.converged
    np.testing.assert_allclose(fit.coef, expected, atol=1e-10)


@pytest.mark.parametrize("shape", [(30, 12), (25, 100), (150, 56)])
def test_random_options(shape, dtype):
    for seed in range(4):
        rng = np.random.default_rng([seed, *shape])
        X, y = simulated(*shape, seed, [0, 0.6, 0.95, 0.6][seed], dtype)
        model = random_options(rng, *shape) | {"bounds": random_bounds(rng, shape[1])}
        del model["positive"]
        given = scipy.sparse.csr_array(X) if seed == 3 else X
        assert_optimal(X, y, _one_by_one(given, y, ALPHAS, **model), **model)


def test_more_coefficients_than_rows_can_rest_on_bounds():
    X, y = simulated(15, 100)
    path = jl.lasso_path(X, y, ALPHAS, bounds=(-0.02, 0.03))
    assert_optimal(X, y, path, bounds=(-0.02, 0.03))
    assert np.isin(path.coef[-1], [-0.02, 0.03]).sum() > 60


def test_copies_fill_up_in_turn():
    fit = jl.solve_lasso(H[:, [0, 0, 0, 0, 1]], H_Y, 1.0, bounds=(-5, 0.6))
    assert fit.converged
    assert (fit.coef[:4].sum(), fit.coef.max()) == (pytest.approx(2), 0.6)


def test_signs_alone_take_block_pivots():
    X, y = simulated(60, 150)
    flips = np.where(np.arange(150) % 3, 1, -1)
    bounds = np.where(flips > 0, 0, -np.inf), np.where(flips > 0, np.inf, 0)
    expected = flips * oracles.exact_lasso(X * flips, y, 0.01, positive=True)[0]
    oracles.assert_coef_close(X, jl.solve_lasso(X, y, 0.01, bounds=bounds).coef, expected, 1e-9)


@pytest.mark.parametrize("kind", HARD_KINDS)
def test_no_converged_answer_is_wrong(kind):
    statuses = []
    for seed, shape in enumerate([(40, 70), (150, 56)]):
        rng = np.random.default_rng(seed)
        X, y = HARD_KINDS[kind](*shape, rng)
        model = {"bounds": random_bounds(rng, shape[1], 1.0), "fit_intercept": seed == 0}
        path = _one_by_one(X, y, ALPHAS, **model)
        statuses += path.status.tolist()
        for i in np.flatnonzero(path.converged):
            assert bounded_error(X, y, ALPHAS[i], path.coef[i], path.intercept[i], **model) <= 1e-4
    assert statuses.count(0) >= 5


@pytest.mark.parametrize("loss", ["logistic", "poisson", "multinomial"])
def test_other_losses(loss, dtype):
    X, y = drawn(loss, 60, 30, dtype=dtype)
    model = {"bounds": random_bounds(np.random.default_rng(0), 30), "loss": loss}
    assert_optimal(X, y, _one_by_one(X, y, ALPHAS / 5, **model), **model)


def test_a_cap_gives_separable_classes_an_optimum():
    X, y = H[:, :2], H[:, 0] > 0
    fit = jl.solve_lasso(X, y, 0.0, loss="logistic", bounds=(-16, 16))
    assert fit.converged
    np.testing.assert_allclose(fit.coef, [16, 0], atol=1e-6)
    endless = jl.solve_lasso(X, y, 0.0, loss="logistic", bounds=(-16, None))
    assert endless.status == jl.Status.NO_OPTIMUM


def test_products():
    X, y = simulated(50, 90)
    bounds = random_bounds(np.random.default_rng(1), 90)
    with forcing(Stage("products", (30,), 20), Stage("products", (90,), 90, complete=True)):
        assert_optimal(X, y, jl.lasso_path(X, y, ALPHAS, bounds=bounds), bounds=bounds)


def test_traced_in_both_types():
    def path(X, y, alphas, options):
        with forcing(Stage("pivots", (8, 24), 20), Stage("pivots", (70,), 70)):
            return jl.lasso_path(X, y, alphas, **options)

    both = jax.jit(lambda *a: (path(*a), with_x64_off(path)(*a)))
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X, y = (x.astype(float) for x in simulated(30, 70, seed, dtype=np.float32))
        bounds = tuple(np.float32(bound).astype(float) for bound in random_bounds(rng, 70))
        options = {"l1_ratio": np.float64([1, 0.5][seed % 2]), "bounds": bounds}
        for solution in both(X, y, np.array([0.5, 2**-9, 2**-4]), options):
            assert_optimal(X, y, solution, **options)
    options["bounds"] = bounds[0] + 0.5, bounds[1]
    assert (both(X, y, np.ones(3), options)[0].status == jl.Status.INVALID).all()


@pytest.mark.parametrize("bounds", [1.0, (0, 1, 2), [(0, 1)] * 3, (np.zeros(2), 1), ("a", 1)])
def test_bad_bounds(bounds):
    with pytest.raises(ValueError, match="bound"):
        jl.solve_lasso(H, H_Y, 1.0, bounds=bounds)
