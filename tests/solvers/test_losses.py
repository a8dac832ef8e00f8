"""Promise 1 under the logistic, Poisson and multinomial losses, and under a function."""

import functools

import jax
import numpy as np
import optax
import pytest
import scipy.sparse
import statsmodels.api as sm
from sklearn import datasets

import jaxlasso as jl
from jaxlasso.solvers.plan import Stage, forcing
from tests.compilations import with_x64_off
from tests.datasets import HARD_KINDS, random_options
from tests.loss_oracles import assert_optimal, drawn, error_of

NAMED = ["logistic", "poisson", "multinomial"]
# The oracle's name for each, and the library's.
LOSSES = {name: name for name in NAMED} | {"huber1": optax.huber_loss}
SHARES = np.array([0.5, 0.1, 0.01, 0.001])


def assert_solved(X, y, shares, name, loss=None, **model):
    """Each alpha alone, and all of them as a path."""
    loss = loss or LOSSES[name]
    alphas = np.multiply(shares, float(jl.alpha_max(X, y, loss=loss, **model)))
    solutions = [jl.solve_lasso(X, y, alpha, loss=loss, **model) for alpha in alphas]
    for solution in [*solutions, jl.lasso_path(X, y, alphas, loss=loss, **model)]:
        assert_optimal(X, y, solution, name, **model)
    return solutions


@pytest.mark.parametrize("table", ["breast_cancer", "wine", "digits"])
def test_bundled_tables_as_they_come(table, dtype):
    X, labels = getattr(datasets, f"load_{table}")(return_X_y=True)
    loss = "logistic" if labels.max() == 1 else "multinomial"
    y = labels if loss == "logistic" else np.eye(labels.max() + 1)[labels]
    solutions = assert_solved(X.astype(dtype), y.astype(dtype), SHARES, loss)
    assert solutions[0].coef.dtype == dtype


@pytest.mark.parametrize("name", LOSSES)
def test_wide_and_nearly_separable_data(name, dtype):
    assert_solved(*drawn(name, 50, 250, dtype=dtype, strength=3), SHARES, name)


@pytest.mark.parametrize("seed", range(32))
def test_random_losses_options_and_forms(seed):
    rng, name = np.random.default_rng(seed), list(LOSSES)[seed % 4]
    n, p = [(60, 8), (40, 220), (300, 40)][seed % 3]
    dtype = rng.choice([np.float32, np.float64])
    X, y = drawn(name, n, p, seed, rng.choice([0, 0.6, 0.95]), dtype, strength=0.5)
    model = random_options(rng, n, p) | {"offset": rng.normal(0, 0.3, y.shape)}
    form = rng.choice([np.asarray, np.asfortranarray, scipy.sparse.csr_array])
    path = jl.lasso_path(form(X), y, [0.2, 0.03, 0.003], loss=LOSSES[name], **model)
    assert_optimal(X, y, path, name, **model)


@pytest.mark.parametrize(
    ("name", "method"), [("logistic", "products"), ("multinomial", "pivots"), ("huber1", "pivots")]
)
def test_traced_routes_in_both_types(name, method):
    """Small capacities, so that candidates are selected and the set grows."""
    size = 200 * (3 if name == "multinomial" else 1)
    plan = Stage(method, (8, 24), room=20), Stage(method, (160,), room=160)
    if method == "products":
        plan = Stage(method, (40,), room=30), Stage(method, (size,), room=size, complete=True)

    def path(X, y, model):
        with forcing(*plan):
            return jl.lasso_path(X, y, np.array([0.1, 0.05, 0.01]), loss=LOSSES[name], **model)

    both = jax.jit(lambda *arguments: (path(*arguments), with_x64_off(path)(*arguments)))
    for seed in range(3):
        rng, (X, y) = np.random.default_rng(seed), drawn(name, 50, 200, seed, strength=0.5)
        options = random_options(rng, 50, 200) | {"l1_ratio": [1, 0.9, 1][seed]}
        model = {key: options[key] for key in ("l1_ratio", "sample_weight", "penalty_weights")}
        X, y, model = jax.tree.map(lambda x: np.float32(x).astype(float), (X, y, model))
        for solution in both(X, y, model):
            assert_optimal(X, y, solution, name, **model)
        assert np.count_nonzero(solution.coef[-1]) > 20


@pytest.mark.parametrize("kind", HARD_KINDS)
@pytest.mark.parametrize("name", ["logistic", "poisson"])
def test_hard_columns(kind, name):
    rng = np.random.default_rng(0)
    X, signal = HARD_KINDS[kind](150, 30, rng)
    eta = (signal - signal.mean()) / signal.std()
    y = rng.poisson(np.exp(eta)) if name == "poisson" else eta + rng.logistic(size=150) / 2 > 0
    assert_optimal(X, y, jl.lasso_path(X, y, [0.1, 0.01, 0.001], loss=name), name)


def _separable(n, p):
    X, _ = drawn("logistic", n, p)
    return X, X[:, 0] + X[:, 1] > np.median(X[:, 0] + X[:, 1])


@pytest.mark.parametrize("shape", [(100, 5), (50, 200)])
def test_separable_classes_have_an_optimum_only_under_a_penalty(shape):
    X, y = _separable(*shape)
    assert_solved(X, y, [1e-2, 1e-5, 1e-8], "logistic")
    free = np.r_[0, 0, np.ones(shape[1] - 2)]
    for solution in (
        jl.solve_lasso(X, y, 0.0, loss="logistic"),
        jl.solve_ridge(X, y, 0.0, loss="logistic"),
        jl.solve_lasso(X, y, 0.01, loss="logistic", penalty_weights=free),
        jl.lasso_path(X, y, 3, loss="logistic", penalty_weights=free),
        jl.solve_lasso(X, np.eye(2)[1 * y], 0.0, loss="multinomial"),
    ):
        assert (solution.status == jl.Status.NO_OPTIMUM).all()
        assert solution.n_iter.max() < 50
    assert np.isnan(jl.alpha_max(X, y, loss="logistic", penalty_weights=free))


@pytest.mark.parametrize("tol", [0.5, 1e-4, 1e-8])
@pytest.mark.parametrize("name", ["logistic", "poisson"])
def test_a_free_dummy_whose_rows_are_all_zero_has_no_optimum(name, tol):
    X, y = drawn(name, 300, 5)
    X[:, 0], y[:4] = np.arange(300) < 4, 0
    solution = jl.solve_lasso(X, y, 0.01, loss=name, tol=tol, penalty_weights=[0, 1, 1, 1, 1])
    assert solution.status == jl.Status.NO_OPTIMUM
    assert_solved(X, y, [1e-7], name)


@pytest.mark.parametrize("name", ["logistic", "poisson"])
@pytest.mark.parametrize("seed", range(3))
def test_the_matrix_free_solver_sees_that_a_free_dummy_has_no_optimum(name, seed):
    rng = np.random.default_rng(seed)
    X, y = 1.0 * (rng.random((1000, 600)) < 0.01), 1.0 * (rng.random(1000) < 0.5)
    X[:, 0] = np.isin(np.arange(1000), np.flatnonzero(y == 0)[:3])
    options = {"loss": name, "penalty_weights": np.r_[0, np.ones(599)]}
    solution = jl.solve_lasso(scipy.sparse.csr_array(X), y, 1e-3, **options)
    assert solution.status == jl.Status.NO_OPTIMUM
    # A free feature may saturate a row and still have an optimum.
    X[:, 0] = rng.normal(size=1000) - y
    X[np.argmin(y), 0] = 100
    assert jl.solve_lasso(scipy.sparse.csr_array(X), y, 1e-3, **options).converged


def test_above_alpha_max_only_the_intercept_is_left():
    X, y = np.c_[drawn("logistic", 100, 4)[0], np.ones(100)], np.arange(100) % 20 < 17
    top = jl.alpha_max(X, y, loss="logistic")
    assert top == pytest.approx(abs((y - 0.85) @ X).max() / 100)
    path = jl.lasso_path(X, y, top * np.array([2, 1, 0.999]), loss="logistic")
    assert np.count_nonzero(path.coef, axis=1).tolist() == [0, 0, 1]
    np.testing.assert_allclose(path.intercept[:2], np.log(0.85 / 0.15), rtol=1e-12)


def test_rare_events_and_huge_counts_take_few_rounds():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200_000, 4))
    risk = X[:, 0] + 2 * rng.normal(size=len(X))
    rare = assert_solved(X, risk >= np.sort(risk)[-15], [0.01], "logistic")
    counts = rng.poisson(1e6 * np.exp(0.1 * X[:300, 0]))
    huge = assert_solved(X[:300], counts, [0.5, 1e-3, 1e-6], "poisson")
    assert max(solution.n_iter for solution in rare + huge) <= 3


def test_steep_counts_on_wide_data_do_not_overflow():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 5000))
    assert_solved(X, rng.poisson(np.exp(X[:, :3] @ [5, 3, -2])), SHARES, "poisson")


@pytest.mark.parametrize("function", [jl.solve_lasso, jl.solve_adaptive_lasso])
def test_counts_with_an_offset_are_rates_with_weights(function):
    X, _ = drawn("poisson", 120, 30)
    rng = np.random.default_rng(0)
    exposure = rng.uniform(0.5, 20, 120)
    counts, scale = rng.poisson(exposure * np.exp(0.3 * X[:, 0])), exposure.mean()
    pilot = {"pilot": np.linspace(1, 2, 30)} if function is jl.solve_adaptive_lasso else {}
    first = function(X, counts, 0.01 * scale, loss="poisson", offset=np.log(exposure), **pilot)
    second = function(X, counts / exposure, 0.01, loss="poisson", sample_weight=exposure, **pilot)
    assert np.count_nonzero(first.coef) > 3
    np.testing.assert_allclose(first.coef, second.coef, atol=1e-7)
    predicted = first.predict(X, np.log(exposure))
    np.testing.assert_allclose(predicted, exposure * second.predict(X), rtol=1e-6)
    assert predicted.sum() == pytest.approx(counts.sum())


@pytest.mark.parametrize("name", NAMED)
@pytest.mark.parametrize("function", [jl.solve_lasso, jl.solve_ridge])
def test_no_penalty_is_statsmodels_fit(name, function):
    X, y = drawn(name, 300, 6, strength=0.5)
    solution, design = function(X, y, 0.0, loss=name), sm.add_constant(X)
    ours = np.c_[solution.intercept, np.atleast_2d(solution.coef)]
    if name == "multinomial":
        theirs = sm.MNLogit(y.argmax(1), design).fit(disp=0)
        np.testing.assert_allclose(ours.sum(0), 0, atol=1e-12)
        ours = ours[1:] - ours[0]
    else:
        family = sm.families.Binomial() if name == "logistic" else sm.families.Poisson()
        theirs = sm.GLM(y, design, family).fit(tol=1e-12)
    assert solution.converged
    np.testing.assert_allclose(ours, np.atleast_2d(theirs.params.T), atol=1e-6)
    np.testing.assert_allclose(solution.predict(X), theirs.predict(design), atol=1e-6)


@pytest.mark.parametrize(
    ("function", "name"),
    [(optax.l2_loss, "squared"), (optax.sigmoid_binary_cross_entropy, "logistic")],
)
def test_optax_losses_equal_the_named_ones(function, name):
    X, y = drawn(name, 60, 80)
    ours, named = (
        jl.adaptive_lasso_path(X, y, 8, loss=loss, tol=1e-7) for loss in (function, name)
    )
    assert ours.converged.all()
    np.testing.assert_allclose(ours.alpha, named.alpha, rtol=1e-5)
    np.testing.assert_allclose(ours.coef, named.coef, atol=1e-5)


def test_huber_where_it_has_no_curvature():
    X, y = drawn("huber", 100, 20)
    for alpha in (0.1, 0.0):
        constant = jl.solve_lasso(X, np.full(100, 3.0), alpha, loss=optax.huber_loss)
        assert constant.converged
        assert not constant.coef.any()
        assert constant.intercept == pytest.approx(3)
    assert_solved(X, 1e3 * y + 1e6, [0.5, 0.01], "huber1")
    assert_solved(X, y, [0.5, 0.01], "huber0.01", functools.partial(optax.huber_loss, delta=0.01))


def test_hubers_empty_model_converges_with_no_row_in_the_curved_part():
    X, y = drawn("huber", 100, 6)
    solution = jl.solve_lasso(X, 1e5 * y, 10.0, loss=optax.huber_loss)
    assert solution.converged
    assert not solution.coef.any()
    low, high = np.sort(1e5 * y)[49:51]
    assert low < solution.intercept < high


def test_a_function_whose_values_are_negative():
    X, y = drawn("poisson", 100, 20)
    assert_solved(X, 1e3 * y, SHARES, "poisson", lambda eta, y: jax.numpy.exp(eta) - y * eta)


def test_a_function_sees_what_it_closes_over_as_it_now_is():
    X, y = drawn("huber", 100, 20)
    options = {}

    def loss(predictions, targets):
        return optax.huber_loss(predictions, targets, **options)

    for options["delta"] in (1.0, 0.2):
        assert_optimal(X, y, jl.solve_lasso(X, y, 0.02, loss=loss), f"huber{options['delta']}")


@pytest.mark.parametrize("name", LOSSES)
def test_the_pilot_and_the_adaptive_fit_share_the_loss(name):
    X, y = drawn(name, 50, 70)
    model = {"offset": np.random.default_rng(0).normal(0, 0.3, y.shape)}
    solution = jl.solve_adaptive_lasso(X, y, 0.003, loss=LOSSES[name], **model)
    ridge = jl.solve_ridge(X, y, 0.01, loss=LOSSES[name], standardize=True, **model)
    assert_optimal(X, y, ridge, name, l1_ratio=0, standardize=True, **model)
    np.testing.assert_allclose(solution.pilot_coef, ridge.coef, atol=1e-8)
    np.testing.assert_allclose(solution.weights, 1 / abs(ridge.coef), rtol=1e-2)
    assert_optimal(X, y, solution, name, adaptive_weights=np.asarray(solution.weights), **model)


@pytest.mark.parametrize(
    ("name", "solver"),
    [("logistic", "cd"), ("poisson", "fista"), ("multinomial", "cd"), ("huber1", "fista")],
)
def test_the_textbook_solvers(name, solver):
    X, y = drawn(name, 80, 6, strength=0.5)
    model = {"penalty_weights": [0, 1, 1, 1, 1, 1]}
    solution = jl.solve_lasso(X, y, 0.02, loss=LOSSES[name], solver=solver, tol=1e-8, **model)
    assert_optimal(X, y, solution, name, **model)


def test_max_support_counts_the_coefficients_of_every_class():
    X, y = drawn("multinomial", 50, 200)
    path = jl.lasso_path(X, y, 20, eps=0.1, loss="multinomial", max_support=8)
    kept = np.asarray(path.converged)
    assert 2 < kept.sum() < 20
    assert (path.status[~kept] == jl.Status.MAX_SUPPORT).all()
    assert np.count_nonzero(path.coef[kept], axis=(1, 2)).max() <= 8
    i = kept.sum() - 1
    assert (
        error_of(X, y, float(path.alpha[i]), path.coef[i], path.intercept[i], "multinomial") < 1e-4
    )


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("logistic", lambda y: 0 * y),
        ("logistic", lambda y: 2 * y - 1),
        ("poisson", lambda y: y - 1),
        ("poisson", lambda y: 0 * y),
        ("multinomial", lambda y: 2 * y),
        ("multinomial", lambda y: np.c_[y, 0 * y[:, 0]]),
        ("huber1", lambda y: np.r_[np.nan, y[1:]]),
    ],
)
def test_impossible_targets_are_invalid(name, spoil):
    X, y = drawn(name, 100, 20)
    solution = jl.solve_lasso(X, spoil(y), 0.1, loss=LOSSES[name])
    assert solution.status == jl.Status.INVALID
    assert np.isnan(solution.coef).all()
    assert np.isnan(solution.intercept).all()


@pytest.mark.parametrize("name", LOSSES)
def test_a_row_of_weight_zero_may_hold_anything(name):
    X, y = drawn(name, 100, 20)
    expected = jl.solve_lasso(X[3:], y[3:], 0.02, loss=LOSSES[name])
    X[0], X[1], y[1], y[2], offset = np.nan, 1e30, -5, np.nan, 0 * y
    offset[0] = np.inf
    model = {"sample_weight": np.arange(100) > 2, "offset": offset}
    solution = jl.solve_lasso(X, y, 0.02, loss=LOSSES[name], **model)
    np.testing.assert_allclose(solution.coef, expected.coef, atol=1e-7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "binomial"}, "loss, unless it is a function"),
        ({"loss": "multinomial"}, "one_hot"),
        ({"loss": lambda eta, y: ((eta - y) ** 2).mean()}, "one value per row"),
        ({"offset": np.zeros(3)}, "offset must have shape"),
    ],
)
def test_wrong_options_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        jl.solve_lasso(*drawn("logistic", 20, 3), 0.1, **options)


def test_moments_say_that_they_need_squared_error():
    with pytest.raises(ValueError, match='need loss="squared"'):
        jl.solve_lasso(jl.moments(*drawn("logistic", 20, 3)), None, 0.1, loss="logistic")
