"""The group Lasso is right on every route, traced and not, in both types."""

import functools

import jax
import numpy as np
import pytest
import scipy.sparse

import jaxlasso as jl
from jaxlasso.solvers.plan import Stage, forcing
from tests import oracles
from tests.compilations import with_x64_off
from tests.datasets import H_Y, HARD_KINDS, H, factor_table, random_options, simulated
from tests.loss_oracles import drawn
from tests.structure_oracles import assert_optimal, group_error, per_group, random_groups

SHARES = np.array([0.9, 0.3, 0.03, 0.002])
SHRUNK = np.array([3, -2, 0]) * (1 - (2 / 13) ** 0.5)


def _solved(X, y, as_path, shares=SHARES, given=np.asarray, **model):
    alphas = shares * float(jl.alpha_max(X, y, **model | {"l1_ratio": 1.0}))
    if as_path:
        return jl.lasso_path(given(X), y, alphas, **model)
    fits = [jl.solve_lasso(given(X), y, alpha, **model) for alpha in alphas]
    return jax.tree.map(lambda *fields: np.stack(fields), *fits)


def _random_model(rng, n, p):
    model = random_options(rng, n, p) | {"feature_groups": random_groups(rng, p)}
    del model["positive"]
    return model | {"penalty_weights": per_group(model["penalty_weights"], model["feature_groups"])}


@pytest.mark.parametrize("solver", ["auto", "fista"])
def test_orthogonal_columns(solver):
    fit = jl.solve_lasso(H, H_Y, 1.0, feature_groups=["a", "a", "b"], solver=solver)
    assert fit.converged
    np.testing.assert_allclose(fit.coef, SHRUNK, rtol=1e-9)
    assert jl.alpha_max(H, H_Y, feature_groups=[0, 0, 1]) == pytest.approx(6.5**0.5)


def test_a_coefficient_may_be_zero_in_a_group_that_is_not():
    fit = jl.solve_lasso(H, H @ [3, 0, 0.5], 1.0, feature_groups=[0, 0, 1])
    assert fit.converged
    np.testing.assert_allclose(fit.coef, [3 - 2**0.5, 0, 0], atol=1e-12)


def test_groups_of_one_are_the_lasso():
    X, y = simulated(40, 60)
    expected = oracles.exact_lasso(X, y, 0.02)[0]
    # With a constant column for company, the last is a group of two, so its weight makes up for it.
    X, labels = np.column_stack([X, np.ones(40)]), np.minimum(np.arange(61), 59)
    weights = np.where(labels == 59, 0.5**0.5, 1)
    fit = jl.solve_lasso(X, y, 0.02, feature_groups=labels, penalty_weights=weights)
    oracles.assert_coef_close(X[:, :60], fit.coef[:60], expected, 1e-8)
    alone = jl.solve_lasso(X, y, 0.02, feature_groups=np.arange(61)[::-1])
    oracles.assert_coef_close(X[:, :60], alone.coef[:60], expected, 1e-8)


def test_labels_may_be_anything_in_any_order():
    X, y = simulated(50, 40)
    labels = random_groups(np.random.default_rng(0), 40)
    order = np.argsort(labels)
    expected = jl.solve_lasso(X[:, order], y, 0.1, feature_groups=labels[order]).coef
    for given in (labels, [f"g{x}" for x in labels], [(x, "a") for x in labels], labels / 7):
        coef = jl.solve_lasso(X, y, 0.1, feature_groups=given).coef
        np.testing.assert_allclose(coef[order], expected, atol=1e-8)


@pytest.mark.parametrize("shape", [(30, 12), (40, 120), (25, 300), (150, 56), (260, 210)])
def test_random_options(shape, dtype):
    for seed in range(4):
        X, y = simulated(*shape, seed, [0, 0.6, 0.95, 0.6][seed], dtype)
        model = _random_model(np.random.default_rng([seed, *shape]), *shape)
        assert_optimal(X, y, _solved(X, y, seed % 2, **model), **model)


@pytest.mark.parametrize("n", [40, 400])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("given", [np.asarray, scipy.sparse.csr_array])
def test_raw_factors_are_all_in_or_exactly_zero(n, standardize, given, dtype):
    X, y, labels = factor_table(n, dtype=dtype)
    model = {"feature_groups": labels, "standardize": standardize}
    shares = SHARES if standardize else np.array([0.5, 1e-5, 1e-6, 1e-7])
    path = _solved(X, y, n == 40, shares, given, **model)
    assert_optimal(X, y, path, **model)
    for label in np.unique(labels):
        entered = path.coef[:, (labels == label) & (np.ptp(X, axis=0) > 0)] != 0
        assert (entered.all(1) | ~entered.any(1)).all()
    assert 0 < np.count_nonzero(path.coef[1]) < np.count_nonzero(path.coef[-1])


@pytest.mark.parametrize("kind", HARD_KINDS)
def test_no_converged_answer_is_wrong(kind):
    statuses = []
    for seed, shape in enumerate([(40, 120), (150, 56)] * 2):
        rng = np.random.default_rng(seed)
        X, y = HARD_KINDS[kind](*shape, rng)
        model = {"feature_groups": random_groups(rng, shape[1]), "fit_intercept": seed < 2}
        model["l1_ratio"] = [1, 1, 0.3, 1][seed]
        path = jl.lasso_path(X, y, [1, 1e-2, 1e-3], **model)
        statuses += path.status.tolist()
        for i in np.flatnonzero(path.converged):
            fit = float(path.alpha[i]), path.coef[i], path.intercept[i]
            assert group_error(X, y, *fit, **model) <= 1e-4
    assert statuses.count(0) >= 11


def test_repeated_groups_and_free_factors_converge():
    X, y, labels = factor_table(200)
    X, labels = np.hstack([X, X[:, labels == 4]]), np.append(labels, labels[labels == 4] + 100)
    model = {"feature_groups": labels, "penalty_weights": labels != 5, "standardize": True}
    assert_optimal(X, y, jl.lasso_path(X, y, [0.3, 0.01, 0], tol=1e-7, **model), **model)


@pytest.mark.parametrize("loss", ["logistic", "poisson", "multinomial"])
@pytest.mark.parametrize("shape", [(40, 70), (120, 20)])
def test_other_losses(loss, shape, dtype):
    X, y = drawn(loss, *shape, dtype=dtype)
    model = {"feature_groups": random_groups(np.random.default_rng(1), shape[1]), "loss": loss}
    model["l1_ratio"] = 1.0 if dtype == np.float64 else 0.7
    assert_optimal(X, y, _solved(X, y, dtype == np.float64, **model), **model)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_products(loss):
    X, y = drawn(loss, 50, 90)
    model = {"feature_groups": random_groups(np.random.default_rng(2), 90), "loss": loss}
    with forcing(Stage("products", (30,), 20), Stage("products", (90,), 90, complete=True)):
        assert_optimal(X, y, _solved(X, y, True, SHARES[:3], **model), **model)


def test_traced_in_both_types():
    """Through the Gram matrix of a few slots, and then the rows of all."""
    labels = random_groups(np.random.default_rng(0), 90)

    def path(X, y, alphas, options):
        with forcing(Stage("groups", (24,), 16), Stage("groups", (90,), 90)):
            solve = functools.partial(jl.solve_lasso, X, y, feature_groups=labels, **options)
            return jax.vmap(solve)(alphas)

    both = jax.jit(lambda *a: (path(*a), with_x64_off(path)(*a)))
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X, y = (x.astype(float) for x in simulated(40, 90, seed, dtype=np.float32))
        options = {
            "l1_ratio": np.float64([1, 0.5][seed % 2]),
            "sample_weight": 1.0 * rng.integers(4, size=40),
        }
        options["penalty_weights"] = per_group(rng.choice([0.5, 1, 1, 2, np.inf], 90), labels)
        for solution in both(X, y, np.array([0.5, 2**-8, 0.125]), options):
            assert_optimal(X, y, solution, feature_groups=labels, **options)
    options["penalty_weights"] = np.arange(90.0)
    assert (both(X, y, np.ones(3), options)[0].status == jl.Status.INVALID).all()


def test_traced_multinomial():
    X, y = drawn("multinomial", 60, 6)
    model = {"feature_groups": np.arange(6) // 2, "loss": "multinomial"}
    fit = jax.jit(lambda X: jl.solve_lasso(X, y, 0.02, **model))(X)
    assert fit.coef.any()
    assert_optimal(X, y, fit, **model)


def test_a_path_with_a_repeated_factor_converges():
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = np.eye(4)[rng.integers(4, size=(200, 5))].reshape(200, -1)
        X, y = np.hstack([X, X[:, [1, 0, 3, 2]]]), 2 * X[:, 0] - X[:, 5] + rng.normal(size=200)
        assert jl.lasso_path(X, y, 30, feature_groups=np.arange(24) // 4).converged.all()


def test_groups_that_tie_outside_the_working_set_do_not_stall_it():
    X, y = simulated(30, 900)
    exact_fit = jl.solve_lasso(X, y, 0.0, feature_groups=np.arange(900) // 3)
    assert exact_fit.converged
    np.testing.assert_allclose(exact_fit.predict(X), y, atol=1e-9)
    once, repeated = (
        jl.solve_lasso(np.tile(X[:, :30], n), y, 0.05, feature_groups=np.arange(30 * n) // 3)
        for n in (1, 20)
    )
    assert repeated.converged
    np.testing.assert_allclose(repeated.coef.reshape(20, 30).sum(0), once.coef, atol=1e-6)


def test_a_penalty_below_rounding_error_fails_only_if_it_decides_the_answer():
    X, y = simulated(20, 40)
    # Each round lowers the objective a little, so the rounds run out before they are called idle.
    wide = jl.solve_lasso(X, y, 1e-16, feature_groups=[0] * 40, max_iter=50)
    assert wide.status == jl.Status.MAX_ITER
    tall = jl.solve_lasso(X[:, :8], y, 1e-16, feature_groups=[0] * 8)
    assert tall.converged
    oracles.assert_coef_close(X[:, :8], tall.coef, oracles.exact_lasso(X[:, :8], y, 0)[0], 1e-9)


def test_adaptive_weights_come_from_each_groups_root_mean_square():
    X, y = simulated(80, 30)
    labels = random_groups(np.random.default_rng(3), 30)
    pilot = oracles.ridge_pilot(X, y) * (labels != labels[0])
    size = np.array([np.mean(pilot[labels == label] ** 2) ** 0.5 for label in labels])
    fit = jl.solve_adaptive_lasso(X, y, 0.002, feature_groups=labels, pilot=pilot, nu=2)
    with np.errstate(divide="ignore"):
        assert_optimal(X, y, fit, feature_groups=labels, adaptive_weights=size**-2)
    np.testing.assert_allclose(fit.weights[size > 0], size[size > 0] ** -2, rtol=1e-5)


def test_alpha_max_is_where_the_first_group_enters():
    X, y, labels = factor_table(100)
    model = {"feature_groups": labels, "penalty_weights": labels != 4, "l1_ratio": 0.5}
    path = jl.lasso_path(X, y, jl.alpha_max(X, y, **model) * np.array([1, 0.999]), **model)
    assert path.converged.all()
    assert (path.coef[:, labels != 4] != 0).any(1).tolist() == [False, True]


def test_max_support():
    X, y = simulated(60, 200)
    model = {"feature_groups": np.arange(200) // 20}
    whole, capped = (
        jl.lasso_path(X, y, 20, **model),
        jl.lasso_path(X, y, 20, max_support=45, **model),
    )
    fits = np.count_nonzero(whole.coef, axis=1) <= 45
    assert 1 < fits.sum() < 20
    np.testing.assert_array_equal(capped.status, np.where(fits, 0, jl.Status.MAX_SUPPORT))
    np.testing.assert_allclose(capped.coef[fits], whole.coef[fits], atol=1e-4)


def test_the_gap_bounds_each_fista_step():
    X, y = simulated(40, 12)
    labels, alpha = np.arange(12) % 4, 0.2

    def objective(coef):
        residual, norms = y - X @ coef, np.bincount(labels, coef**2) ** 0.5
        return residual.var() / 2 + alpha * (0.8 * 3**0.5 * norms.sum() + 0.1 * coef @ coef)

    model = {"feature_groups": labels, "l1_ratio": 0.8}
    problem, best = jl.make_problem(X, y, alpha, **model), jl.solve_lasso(X, y, alpha, **model).coef
    state = jl.init_state(problem)
    for _ in range(150):
        state = jl.fista_step(problem, state)
        excess = (objective(np.asarray(state.coef)) - objective(np.asarray(best))) / (y.var() / 2)
        assert excess <= jl.duality_gap(problem, state) + 1e-14
    assert jl.duality_gap(problem, state) < 1e-12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feature_groups": [0, 0]}, "has 2 entries"),
        ({"feature_groups": 3}, "of type int"),
        ({"feature_groups": "aab"}, "of type str"),
        ({"feature_groups": [[0, 1], [2]]}, "not list the features"),
        ({"feature_groups": [0, 0, np.nan]}, "missing label"),
        ({"feature_groups": str.upper}, "data frame"),
        ({"feature_groups": [0, 0, 1], "positive": True}, "cannot be combined"),
        ({"feature_groups": [0, 0, 1], "bounds": (-1, 1)}, "cannot be combined"),
        ({"feature_groups": [0, 0, 1], "solver": "cd"}, "Coordinate descent cannot"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        jl.solve_lasso(H, H_Y, 1.0, **options)


def test_labels_cannot_be_traced():
    with pytest.raises(ValueError, match="cannot be traced"):
        jax.jit(lambda labels: jl.solve_lasso(H, H_Y, 1.0, feature_groups=labels))(np.arange(3))
