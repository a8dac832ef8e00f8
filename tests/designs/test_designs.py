"""Every form of `X` gives the dense fit, with every option."""

import functools
import tracemalloc

import jax
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO, BCSR

import jaxlasso as jl
from jaxlasso.api.inputs import Inputs
from tests import oracles
from tests.datasets import fitted, random_options, real, shared_file, simulated


def awkward(n, p, seed=0):
    """Mostly zeros, with an empty column, a constant one, and a full one far from 0."""
    X, y = simulated(n, p, seed)
    X[:, 1:] *= np.random.default_rng(seed).uniform(size=(n, p - 1)) < 0.3
    X[:, 0] += 2000
    X[:, 1], X[:, 2] = 0, 0.1
    return X, y + X[:, 3:6] @ [1, -1, 2]


def untidy(X):
    """Shuffled entries, each split in two, with some explicit zeros."""
    rows, columns = np.nonzero((X != 0) | (np.arange(X.shape[1]) % 5 == 1))
    order = np.random.default_rng(0).permutation(2 * len(rows))
    values = np.r_[X[rows, columns] / 2, X[rows, columns] / 2]
    return values[order], np.tile(np.c_[rows, columns], (2, 1))[order]


def untidy_coo(X):
    values, indices = untidy(X)
    return scipy.sparse.coo_array((values, indices.T), shape=X.shape)


def untidy_csc(X):
    values, indices = untidy(X)
    order = np.argsort(indices[:, 1], stable=True)
    starts = np.searchsorted(indices[order, 1], np.arange(X.shape[1] + 1))
    return scipy.sparse.csc_matrix((values[order], indices[order, 0], starts), shape=X.shape)


def in_batches(estimator, X, y, *args, sample_weight, form=np.asarray, **options):
    model = estimator(*args, **options)
    for rows in np.array_split(np.arange(len(y)), 4):
        model.partial_fit(form(X[rows]), y[rows], sample_weight[rows])
    return model


def as_form(form):
    return lambda estimator, X, *args, **options: fitted(estimator, form(X), *args, **options)


ESTIMATOR_FORMS = {
    "dense": fitted,
    "csr": as_form(scipy.sparse.csr_array),
    "lil": as_form(scipy.sparse.lil_matrix),
    "untidy coo": as_form(untidy_coo),
    "untidy csc": as_form(untidy_csc),
    "batches": in_batches,
    "sparse batches": functools.partial(in_batches, form=scipy.sparse.csr_array),
}


@pytest.mark.parametrize("form", ESTIMATOR_FORMS)
@pytest.mark.parametrize("seed", range(8))
def test_estimators(form, seed, dtype):
    n, p = [(80, 15), (40, 250)][seed % 2]
    X, y = (array.astype(dtype) for array in awkward(n, p, seed))
    options = random_options(np.random.default_rng(seed), n, p) | {"fit_intercept": True}
    for estimator, exact in [
        (jl.ElasticNet, oracles.exact_lasso),
        (jl.AdaptiveLasso, oracles.exact_adaptive_lasso),
    ]:
        model = ESTIMATOR_FORMS[form](estimator, X, y, 0.03, **options)
        oracles.assert_coef_close(X, model.coef_, exact(X, y, 0.03, **options)[0])


@pytest.mark.parametrize("form", ESTIMATOR_FORMS)
def test_without_an_intercept(form):
    X, y = awkward(80, 15)
    options = {"fit_intercept": False, "sample_weight": np.linspace(1, 2, 80)}
    model = ESTIMATOR_FORMS[form](jl.Lasso, X, y, 0.03, **options)
    np.testing.assert_allclose(
        model.coef_, oracles.exact_lasso(X, y, 0.03, **options)[0], atol=1e-7
    )
    assert model.intercept_ == 0


def _merged_moments(X, y, weights):
    parts = (jl.moments(X[rows], y[rows], weights[rows]) for rows in np.split(np.arange(len(y)), 4))
    return functools.reduce(jl.Moments.merge, parts), None, None


PURE_FORMS = {
    "bcoo": lambda X, *rest: (BCOO(untidy(X), shape=X.shape), *rest),
    "bcsr": lambda X, *rest: (BCSR.fromdense(X), *rest),
    "prepared": lambda X, *rest: (jl.SparseMatrix.from_scipy(untidy_csc(X)), *rest),
    "moments": _merged_moments,
}


@jax.jit
def _path_of_each(forms, l1_ratio, penalty_weights):
    """As one program, since the forms have most of their kernels in common."""
    model = {"l1_ratio": l1_ratio, "penalty_weights": penalty_weights, "standardize": True}
    return {
        form: jl.adaptive_lasso_path(X, y, [0.01, 0.2], sample_weight=weights, **model)
        for form, (X, y, weights) in forms.items()
    }


@pytest.mark.parametrize("form", PURE_FORMS)
def test_pure_paths_under_jit(form):
    X, y = awkward(80, 15)
    for seed in range(4):
        options = random_options(np.random.default_rng(seed), *X.shape)
        options |= {"standardize": True, "fit_intercept": True, "positive": False}
        forms = {name: make(X, y, options["sample_weight"]) for name, make in PURE_FORMS.items()}
        paths = _path_of_each(forms, options["l1_ratio"], options["penalty_weights"])
        result = jax.device_get(paths[form])
        assert result.converged.all()
        for alpha, coef, intercept in zip([0.01, 0.2], result.coef, result.intercept, strict=True):
            expected = oracles.exact_adaptive_lasso(X, y, alpha, **options)
            oracles.assert_coef_close(X, coef, expected[0])
            assert intercept == pytest.approx(expected[1], rel=1e-4)


@pytest.mark.parametrize("solver", ["cd", "fista"])
def test_plain_solvers_on_sparse_data(solver):
    X, y = awkward(80, 15)
    model = jl.Lasso(0.03, solver=solver, tol=1e-12).fit(untidy_csc(X), y)
    oracles.assert_coef_close(X, model.coef_, oracles.exact_lasso(X, y, 0.03)[0])


def test_a_working_set_may_hold_a_sparse_column_twice():
    """As the multinomial's does, once for each class."""
    X, y = simulated(20, 5)
    matrix = jl.SparseMatrix.from_scipy(scipy.sparse.csr_array(X))

    @jax.jit
    def fitted(matrix, y):
        design = Inputs.of(matrix, y, None).prepared(fit_intercept=True).design
        return design.columns(None, np.array([2, 2, 5])).apply(jax.numpy.array([1.0, 2, 4]))

    np.testing.assert_allclose(fitted(matrix, y), 3 * (X - X.mean(0))[:, 2] / X[:, 2].std())


def test_derivatives_in_sparse_values():
    X, y = awkward(80, 15)
    matrix = BCOO.fromdense(X)

    def size(values):
        return jl.solve_lasso(BCOO((values, matrix.indices), shape=X.shape), y, 0.03).coef.sum()

    direction = np.random.default_rng(0).normal(size=X.shape) * (X != 0) * (np.arange(15) != 2)
    up, down = (oracles.exact_lasso(X + h * direction, y, 0.03)[0].sum() for h in (1e-6, -1e-6))
    slope = jax.jit(jax.grad(size))(matrix.data) @ direction[tuple(matrix.indices.T)]
    assert slope == pytest.approx((up - down) / 2e-6, rel=1e-4)


@pytest.mark.parametrize("estimator", [jl.LassoCV, jl.AdaptiveLassoCV, jl.AdaptiveLassoIC])
def test_tuning_on_sparse_data(estimator):
    X, y = awkward(80, 15)
    sparse, dense = (
        estimator(alphas=20, compute_inference=True).fit(x, y) for x in (untidy_coo(X), X)
    )
    assert sparse.alpha_ == pytest.approx(dense.alpha_)
    np.testing.assert_allclose(sparse.predict(untidy_coo(X)), dense.predict(X), rtol=1e-6)
    np.testing.assert_allclose(sparse.inference_.stderr, dense.inference_.stderr, rtol=1e-6)


def test_sparse_input_is_not_changed_or_made_dense():
    X = untidy_csc(awkward(80, 15)[0])
    before = X.data.copy(), X.indices.copy()
    jl.Lasso(0.03).fit(X, np.arange(80))
    np.testing.assert_array_equal((X.data, X.indices), before)

    X = scipy.sparse.random_array((10_000, 25_000), density=1e-4, rng=0, format="csc")
    y = X @ (np.arange(25_000) < 300)
    tracemalloc.start()
    model = jl.AdaptiveLasso(2e-6).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.score(X, y) > 0.5
    assert peak < 8 * 10_000 * 25_000 / 100


@pytest.mark.parametrize("share", [0.5, 0.1, 0.01, 0.001])
def test_text_counts(share):
    path = shared_file("data/we8there.npz")
    X, y = scipy.sparse.load_npz(path).astype(float), np.load(path)["y"].astype(float)
    alpha = share * abs((y - y.mean()) @ X).max() / len(y)
    coef = jl.Lasso(alpha).fit(X, y).coef_
    # The stationary point of these signs is the solution if it meets the optimality conditions.
    on = np.flatnonzero(coef)
    columns = scipy.sparse.csc_array(X)[:, on]
    gram = (columns.T @ columns).toarray() / len(y) - np.outer(columns.mean(0), columns.mean(0))
    imbalance = (y - y.mean()) @ columns / len(y) - alpha * np.sign(coef[on]) - gram @ coef[on]
    exact = coef.copy()
    exact[on] += np.linalg.solve(gram + 1e-12 * np.eye(len(on)), imbalance)
    assert oracles.violation(X, y, exact, alpha) < 1e-6
    assert abs(coef - exact).max() <= 1e-4 * abs(exact).max()


def test_collinear_data_stored_as_sparse():
    X, y = real("gasoline")
    alpha = 0.001 * oracles.alpha_max(X, y)
    coef = jl.Lasso(alpha).fit(scipy.sparse.csr_array(X), y).coef_
    oracles.assert_coef_close(X, coef, oracles.exact_lasso(X, y, alpha)[0])


def test_a_large_sparse_path_leaves_and_outgrows_its_subset_of_columns():
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((3000, 2400), density=0.018, random_state=rng, format="lil")
    X[:, 7] = rng.normal(size=(3000, 1)) + 50
    X = X.tocsc()
    y = X[:, :20] @ rng.normal(size=20) + 0.1 * rng.normal(size=3000)
    dense, alphas = X.toarray(), np.geomspace(1, 1e-4, 12) * oracles.alpha_max(X.toarray(), y)
    path = jax.jit(jl.lasso_path)(jl.SparseMatrix.from_scipy(X), y, alphas, tol=1e-8)
    sizes = np.count_nonzero(path.coef, axis=1)
    assert path.converged.all()
    assert ((sizes > 1) & (sizes < 75)).any()
    assert sizes[-1] > 150
    for coef, alpha in zip(np.asarray(path.coef), alphas, strict=True):
        assert oracles.violation(dense, y, coef, alpha) < 1e-4


def test_long_columns_under_jit():
    X, y = simulated(2**15, 130)
    solve = jax.jit(jl.solve_lasso)
    for alpha in oracles.alpha_max(X, y) * np.array([0.3, 1e-4]):
        expected, _ = oracles.exact_lasso(X, y, alpha)
        oracles.assert_coef_close(X, solve(X, y, alpha).coef, expected, 1e-8)
