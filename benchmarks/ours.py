"""jaxlasso's interfaces as contenders."""

import jax
import numpy as np
import scipy.sparse

import jaxlasso as jl
from benchmarks.timing import Contender

TOLERANCES = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8)


def placed(device, *arrays):
    def convert(array):
        return jl.SparseMatrix.from_scipy(array) if scipy.sparse.issparse(array) else array

    return jax.block_until_ready(jax.device_put(list(map(convert, arrays)), jax.devices(device)[0]))


def estimator(kind, X, y, device, *args, result=lambda model: model.coef_, **options):
    """NumPy in and NumPy out, with validation and any transfer."""

    def run(tol):
        return result(kind(*args, tol=tol, device=device, **options).fit(X, y))

    return Contender(kind.__name__, run, TOLERANCES)


def jitted(name, function, device, *arrays):
    """`function(*arrays, tol)` inside `jit`, on arrays that are already on the device."""
    compiled, arrays = jax.jit(function), placed(device, *arrays)
    return Contender(name, lambda tol: jax.block_until_ready(compiled(*arrays, tol)), TOLERANCES)


def called(name, function, device, *arrays):
    """`function(*arrays, tol)` outside `jit`: NumPy in and NumPy out."""

    def run(tol):
        with jax.default_device(jax.devices(device)[0]):
            return np.asarray(function(*arrays, tol))

    return Contender(name, run, TOLERANCES)


def solve(X, y, alpha, tol, **model):
    return jl.solve_lasso(X, y, alpha, tol=tol, **model).coef


def path(X, y, alphas, tol, **model):
    return jl.lasso_path(X, y, alphas, tol=tol, **model).coef


vmapped_solve = jax.vmap(solve, (None, None, 0, None))


def solve_with_gradient(X, y, alpha, tol):
    def loss(alpha):
        coef = solve(X, y, alpha, tol)
        return (coef**2).sum(), coef

    (_, coef), slope = jax.value_and_grad(loss, has_aux=True)(alpha)
    return coef + 0 * slope


def plain(solver):
    def solve(X, y, alpha, tol):
        return jl.solve_lasso(
            X, y, alpha, solver=solver, tol=np.float32(1e-2) * tol, max_iter=10**5
        ).coef

    return solve
