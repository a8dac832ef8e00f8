"""An `Operator` gives the answers of the matrix that it stands for."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.linalg
import scipy.sparse
from jax import lax

import jaxlasso as jl
from jaxlasso.api.inputs import Inputs
from jaxlasso.solvers.plan import Stage, forcing
from tests import loss_oracles, oracles
from tests.compilations import count_compilations

P = 48
# Exact in float32, so that both types have the same problem.
KERNEL = np.array([0.125, 0.5, 1, 0.75, 0.25])
ALPHA = 2.0**-8


def blur(kernel, n_features=P):
    return jl.Operator(lambda coef: jnp.convolve(coef, kernel, "same"), n_features)


def matrix_of(kernel, n_features=P):
    return scipy.linalg.convolution_matrix(kernel, n_features, "same")


def observed(X, seed=0, share=0.15):
    rng, p = np.random.default_rng(seed), X.shape[1]
    spikes = rng.normal(size=p) * (rng.random(p) < share)
    return (1 + X @ spikes + 0.05 * rng.normal(size=len(X))).astype(np.float32).astype(float)


X = matrix_of(KERNEL)
Y = observed(X)


def assert_exact(solution, X=X, y=Y, alpha=ALPHA, tol=1e-6, **model):
    coef, intercept = oracles.exact_lasso(X, y, alpha, **model)
    assert solution.converged
    oracles.assert_coef_close(X, solution.coef, coef, tol)
    assert solution.intercept == pytest.approx(intercept, abs=10 * tol)


def test_a_deconvolution_and_its_predictions(dtype):
    with jax.enable_x64(dtype == np.float64):
        operator = blur(jnp.asarray(KERNEL, dtype))
        solution = jl.solve_lasso(operator, Y.astype(dtype), ALPHA)
        predictions = solution.predict(operator)
    assert solution.coef.dtype == predictions.dtype == dtype
    assert_exact(solution)
    np.testing.assert_allclose(predictions, solution.predict(X), atol=1e-5)


@pytest.mark.parametrize("method", ["blocks", "products"])
@pytest.mark.parametrize(
    "model",
    [
        {"fit_intercept": False},
        {"l1_ratio": 0.5, "positive": True},
        {"sample_weight": np.arange(P) % 3, "penalty_weights": np.arange(P) % 8 / 4},
    ],
    ids=lambda model: "+".join(model),
)
def test_the_models_options(model, method):
    with forcing(Stage(method, (P,), P, complete=True)):
        assert_exact(jl.solve_lasso(blur(KERNEL), Y, ALPHA, tol=1e-7, **model), **model)


def test_a_support_that_outgrows_the_gram_matrix():
    X = scipy.sparse.csr_array(matrix_of(KERNEL, 1500))
    y = observed(X.toarray(), share=0.5)
    solution = jl.solve_lasso(blur(KERNEL, 1500), y, 1e-5)
    assert solution.converged
    assert np.count_nonzero(solution.coef) > 600
    assert oracles.violation(X, y, solution.coef, 1e-5) < 1e-6


def test_ridge_and_a_pilot_made_from_it():
    ridge = jl.solve_ridge(blur(KERNEL), Y, ALPHA, tol=1e-7)
    assert_exact(ridge, l1_ratio=0)
    adaptive = jl.solve_adaptive_lasso(blur(KERNEL), Y, ALPHA / 8, pilot=ridge.coef)
    assert_exact(adaptive, alpha=ALPHA / 8, adaptive_weights=1 / abs(np.asarray(ridge.coef)))


def test_paths_and_their_scores():
    def results(X):
        path = jl.lasso_path(X, Y, 6, eps=0.05)
        folds = jl.cross_validate(X, Y, 6, eps=0.05, folds=np.arange(P) % 3 == np.c_[:3])
        assert path.converged.all()
        assert folds.paths.converged.all()
        criteria = [jl.information_criterion(X, Y, path, name) for name in ("auto", "ebic")]
        return path.coef, path.predict(X), folds.losses, *criteria

    assert jl.alpha_max(blur(KERNEL), Y) == pytest.approx(oracles.alpha_max(X, Y), rel=1e-12)
    for actual, expected in zip(results(blur(KERNEL)), results(X), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("name", ["logistic", "poisson", "multinomial", "huber1"])
def test_other_losses(name):
    X, y = loss_oracles.drawn(name, 60, 12)
    loss = optax.huber_loss if name == "huber1" else name
    solution = jl.solve_lasso(jl.Operator(lambda coef: X @ coef, 12), y, 0.02, loss=loss)
    loss_oracles.assert_optimal(X, y, solution, name)


def test_fista_steps_in_float32():
    with jax.enable_x64(False):
        problem = jl.make_problem(blur(jnp.asarray(KERNEL)), Y, ALPHA)
        state = jl.init_state(problem)
        for _ in range(300):
            state = jl.fista_step(problem, state)
    oracles.assert_coef_close(X, state.coef, oracles.exact_lasso(X, Y, ALPHA)[0], 1e-3)


def _on_the_support(kernel, sign):
    """The dense matrix's solution, given its signs."""
    X = jax.jacfwd(lambda coef: jnp.convolve(coef, kernel, "same"))(jnp.zeros(P))[:, sign != 0]
    X -= X.mean(0)
    return jnp.linalg.solve(X.T @ X, X.T @ Y - P * ALPHA * sign[sign != 0])


def test_traced_solves_and_their_derivatives_in_the_kernel(dtype):
    def size(kernel):
        solution = jl.solve_lasso(blur(kernel), Y, ALPHA)
        return (solution.coef**2).sum(), solution

    def derivatives(size, kernel):
        """Forward over reverse."""
        direction = jnp.arange(5, dtype=kernel.dtype)
        return jax.jvp(jax.grad(size, has_aux=True), (kernel,), (direction,), has_aux=True)

    kernels = np.stack([KERNEL, KERNEL[::-1]])
    with jax.enable_x64(dtype == np.float64):
        *actual, solutions = jax.jit(jax.vmap(lambda k: derivatives(size, k)))(kernels)
    for i, kernel in enumerate(kernels):
        assert_exact(jax.tree.map(lambda x, i=i: x[i], solutions), matrix_of(kernel))

    sign, tol = np.sign(solutions.coef[0]), 1e-10 if dtype == np.float64 else 1e-4
    dense = jax.jit(
        lambda k: derivatives(lambda k: ((_on_the_support(k, sign) ** 2).sum(), None), k)
    )
    for found, wanted in zip(actual, dense(KERNEL)[:2], strict=True):
        np.testing.assert_allclose(found[0], wanted, atol=abs(wanted).max() * tol)


def test_each_array_is_one_leaf_and_new_values_compile_nothing():
    with jax.enable_x64(False):
        kernels = jnp.asarray(KERNEL), jnp.asarray(2 * KERNEL)
        assert len(jax.tree.leaves((blur(kernels[0]), blur(KERNEL)))) == 2
        jl.solve_lasso(blur(kernels[0]), Y, ALPHA)
        with count_compilations() as compiled:
            solution = jl.solve_lasso(blur(kernels[1]), Y, ALPHA)
    assert not compiled
    assert_exact(solution, 2 * X)


def test_an_array_inside_a_jitted_function_is_not_mistaken_for_another():
    for scale in (1.0, 2.0):
        scales = jnp.full(3, scale)
        operator = jl.Operator(jax.jit(lambda coef, scales=scales: coef * scales), 3)
        assert operator.times(np.ones(3)).tolist() == [scale] * 3


def test_a_numpy_array_keeps_working_in_both_types():
    kernel, double = KERNEL.copy(), jax.jit(lambda x: 2 * x)
    with jax.enable_x64(False):
        operator = blur(kernel)
        assert double(kernel).dtype == np.float32
        solution = jl.solve_lasso(operator, Y, ALPHA)
        predict = jax.jit(lambda solution: solution.predict(operator))
        np.testing.assert_allclose(predict(solution), solution.predict(X), atol=1e-5)
        assert_exact(jl.solve_lasso(operator, Y, ALPHA))


def test_a_numpy_array_that_jit_has_rounded_is_refused():
    kernel = KERNEL.copy()
    function = jax.jit(lambda coef: jnp.convolve(coef, kernel, "same"))
    with jax.enable_x64(False):
        function(Y.astype(np.float32))
        with pytest.raises(ValueError, match=r"jnp\.asarray"):
            jl.Operator(function, P)


def test_loops_and_random_keys():
    key = jax.random.key(0)

    def echo(coef):
        signs = jax.random.rademacher(key, (P,))
        return lax.scan(lambda last, x: (last / 2 + x,) * 2, 0 * coef[0], signs * coef)[1]

    assert_exact(jl.solve_lasso(jl.Operator(echo, P), Y, ALPHA), np.array(jax.jacfwd(echo)(Y)))


def _with_fft(X):
    """`X`, with rounding error from each column spread over all the others."""
    return jl.Operator(lambda coef: X @ jnp.fft.irfft(jnp.fft.rfft(coef)), X.shape[1])


@pytest.mark.parametrize("alpha", [0, ALPHA])
def test_zero_and_constant_columns_are_left_out(alpha):
    odd = X[:, :20].copy()
    odd[:, 3], odd[:, 7] = 0, 0.3
    solution = jl.solve_lasso(_with_fft(odd), Y, alpha)
    assert solution.coef[3] == solution.coef[7] == 0
    assert_exact(solution, odd, alpha=alpha)


def test_very_uneven_columns():
    scales = np.logspace(-30, 30, P)
    operator = jl.Operator(lambda coef: jnp.convolve(coef * scales, KERNEL, "same"), P)
    solution = jl.solve_lasso(operator, Y, ALPHA, penalty_weights=scales)
    assert solution.converged
    oracles.assert_coef_close(X, solution.coef * scales, oracles.exact_lasso(X, Y, ALPHA)[0], 1e-9)


def test_estimated_norms_are_near_the_true_ones():
    design = Inputs.of(blur(KERNEL, 5000), np.zeros(5000), None).prepared(False).design
    lengths = np.linalg.norm(KERNEL) / 5000**0.5 / design.scaling.norm[2:-2]
    assert 0.5 < lengths.min() < lengths.max() < 2


def test_fista_on_a_column_that_is_longer_than_its_estimate():
    def operator(column):
        return jl.Operator(lambda coef: column * coef, 1)

    def length(column):
        design = Inputs.of(operator(column), column, None).prepared(True).design
        return column.std() / design.scaling.norm[0]

    column = max(np.random.default_rng(0).normal(size=(30, 10)), key=length)
    assert length(column) > 1.2
    assert jl.solve_lasso(operator(column), column, 0.01, solver="fista").converged


def test_a_mean_that_drowns_a_column_stalls():
    shifted = X + 1e11 * (np.arange(P) == np.argmax(oracles.exact_lasso(X, Y, ALPHA)[0]))
    solution = jl.solve_lasso(jl.Operator(lambda coef: shifted @ coef, P), Y, ALPHA, tol=1e-7)
    assert solution.status == jl.Status.STALLED


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (jnp.tanh, "disagree with its derivative"),
        (lambda coef: jnp.clip(coef, -1e9, 1e9), "disagree with its derivative"),
        (lambda coef: coef + 1e-20, "not 0 at 0.*offset"),
        (lambda coef: coef + jnp.round(coef), "disagree with its derivative"),
        (lambda coef: coef.astype("float32"), "returns float32"),
        (lambda coef: coef.astype("float32").astype(coef.dtype), "passes through float32"),
        (lambda coef: lax.mul(coef, jnp.ones(4, "float32")), "fails on float64.*astype"),
        (lambda coef: coef * jax.random.normal(jax.random.key(0), (4,)), "give them a dtype"),
        (jnp.fft.fft, "one real vector"),
        (jnp.sum, "one real vector"),
        (np.ones((4, 4)), "needs a function"),
    ],
)
def test_a_function_that_is_no_matrix_is_refused(function, message):
    with jax.enable_x64(False), pytest.raises(ValueError, match=message):
        jl.Operator(function, 4)


def test_a_traced_constant_term_is_invalid():
    def top(constant):
        return jl.alpha_max(jl.Operator(lambda coef: coef + constant, P), Y)

    assert np.isnan(jax.vmap(top)(np.array([0, 1e-3, np.nan]))).tolist() == [False, True, True]


def test_a_nan_in_the_kernel_is_invalid():
    assert jl.solve_lasso(blur(KERNEL * np.nan), Y, ALPHA).status == jl.Status.INVALID


def _with_x64_off(operator):
    with jax.enable_x64(False):
        jl.solve_lasso(operator, Y, ALPHA)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda X: jl.solve_lasso(X, Y, ALPHA, standardize=True), "standardize.*penalty_weights"),
        (lambda X: jl.alpha_max(X, Y, standardize=True), "standardize"),
        (lambda X: jl.make_problem(X, Y, ALPHA, standardize=True), "standardize"),
        (lambda X: jl.solve_lasso(X, Y, ALPHA, solver="cd"), 'solver="cd".*fista'),
        (lambda X: jl.solve_adaptive_lasso(X, Y, ALPHA), 'pilot="ridge".*solve_ridge'),
        (lambda X: jl.cross_validate(X, Y, pilot="lasso"), 'pilot="lasso"'),
        (lambda X: jl.moments(X, Y), "moments needs every column.*jacfwd"),
        (lambda X: jl.refit_inference(X, Y, np.ones(P)), "refit_inference needs"),
        (lambda X: jl.debiased_inference(X, Y, np.ones(P)), "debiased_inference needs"),
        (lambda X: jl.Lasso().fit(X, Y), "not an Operator.*solve_lasso"),
        (_with_x64_off, "built with x64 on"),
    ],
)
def test_what_needs_every_column_is_refused(use, message):
    with pytest.raises(ValueError, match=message):
        use(blur(KERNEL))


def test_an_array_inside_a_jitted_function_may_change():
    y, width = np.random.default_rng(0).normal(size=12), 1.0

    @jax.jit(static_argnums=1)
    def blur(coef, width):
        return jnp.convolve(coef, np.exp(-((np.arange(-2, 3) / width) ** 2)), "same")

    def forward(coef):
        return blur(coef, width)

    for width in 1.0, 2.0:  # noqa: B007
        X = np.asarray(jax.jacfwd(forward)(jnp.zeros(12)))
        coef = jl.solve_lasso(jl.Operator(forward, 12), y, 0.02).coef
        oracles.assert_coef_close(X, coef, oracles.exact_lasso(X, y, 0.02)[0])


def test_interpolation_is_linear():
    x = np.linspace(0, 1, 8)
    operator = jl.Operator(lambda coef: jnp.interp(x**2, x, coef), 8)
    np.testing.assert_allclose(operator.times(x**3), np.interp(x**2, x, x**3), atol=1e-15)


def test_one_fista_step_differentiates_in_the_operator():
    @jax.jit
    @jax.value_and_grad
    def total(scale):
        steps = jl.Operator(lambda coef: scale * jnp.cumsum(coef), 4)
        problem = jl.make_problem(steps, np.array([1.0, 1, 5, 5]), 0.25)
        return jl.fista_step(problem, jl.init_state(problem)).coef.sum()

    (before, _), (_, slope), (after, _) = map(total, (1 - 1e-6, 1.0, 1 + 1e-6))
    np.testing.assert_allclose(slope, (after - before) / 2e-6, rtol=1e-6)
