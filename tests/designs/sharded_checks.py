"""Run by `test_sharding.py` in processes of their own, since devices are set up at start."""

import gc
import math
import re
import sys

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding

import jaxlasso as jl
from tests import loss_oracles, oracles
from tests.datasets import random_options, simulated

BY_ROWS, BY_COLUMNS = jax.P("data", None), jax.P(None, "data")


def sharded(array, spec, axis_type=AxisType.Auto):
    mesh = jax.make_mesh((jax.device_count(),), ("data",), (axis_type,))
    return jax.make_array_from_callback(array.shape, NamedSharding(mesh, spec), array.__getitem__)


def assert_never_gathered(program, X):
    """No device holds, or is sent, a matrix with all of X's rows and all of its columns."""
    text = program.as_text()
    assert "all-reduce" in text
    shapes = {tuple(map(int, s.split(","))) for s in re.findall(r"f64\[([\d,]+)\]", text)}
    assert not [shape for shape in shapes if set(X.shape) <= set(shape)]
    sent = re.findall(r"= \(?\w+\[([\d,]+)\]\S* all-(?:gather|to-all)", text)
    assert all(math.prod(map(int, shape.split(","))) < X.size / 4 for shape in sent)


def check(shape, spec, axis_type, adaptive, **control):
    X, y = simulated(*shape)
    options = random_options(np.random.default_rng(1), *shape)
    options |= {"fit_intercept": True, "positive": False, "l1_ratio": 1.0}
    path = jl.adaptive_lasso_path if adaptive else jl.lasso_path
    data = sharded(X, spec, axis_type), sharded(y, jax.P(spec[0]), axis_type)
    solve = jax.jit(lambda X, y: path(X, y, [0.3, 0.1], **options, **control))
    program = solve.lower(*data).compile()
    assert_never_gathered(program, X)
    result = program(*data)
    exact = oracles.exact_adaptive_lasso if adaptive else oracles.exact_lasso
    assert jax.experimental.multihost_utils.process_allgather(result.converged, tiled=True).all()
    coef = jax.experimental.multihost_utils.process_allgather(result.coef, tiled=True)
    oracles.assert_coef_close(X, coef[1], exact(X, y, 0.1, **options)[0])


def check_estimator():
    X, y = simulated(200, 24)
    model = jl.Lasso(0.1).fit(sharded(X, BY_ROWS), y)
    coef, intercept = oracles.exact_lasso(X, y, 0.1)
    np.testing.assert_allclose(model.predict(sharded(X, BY_ROWS)), X @ coef + intercept, rtol=1e-8)


def check_classes():
    X, y = loss_oracles.drawn("multinomial", 200, 24)
    data = sharded(X, BY_ROWS), sharded(y, BY_ROWS)
    solve = jax.jit(lambda X, y: jl.solve_lasso(X, y, 0.03, loss="multinomial"))
    program = solve.lower(*data).compile()
    assert_never_gathered(program, X)
    loss_oracles.assert_optimal(X, y, program(*data), "multinomial")


def _fit_and_slope(X, y, alpha):
    def size(alpha):
        coef = jl.solve_lasso(X, y, alpha).coef
        return coef.sum(), coef

    return jax.grad(size, has_aux=True)(alpha)


def check_batch(function, arguments):
    """`function` gives `_fit_and_slope` for a batch of 8, with no word between the devices."""
    program = jax.jit(function).lower(*arguments).compile()
    assert not re.search("all-gather|all-to-all|all-reduce|collective-permute", program.as_text())
    results = program(*arguments)
    assert all(result.sharding.shard_shape(result.shape)[0] == 2 for result in results)
    shapes = (8, 20, 5), (8, 20), (8,)
    problems = map(np.broadcast_to, jax.device_get(arguments), shapes)
    for X, y, alpha, slope, coef in zip(*problems, *jax.device_get(results), strict=True):
        exact, nearby = (oracles.exact_lasso(X, y, a)[0] for a in (alpha, alpha + 1e-6))
        oracles.assert_coef_close(X, coef, exact)
        np.testing.assert_allclose(slope, (nearby - exact).sum() / 1e-6, rtol=1e-4, atol=1e-6)


def check_batches():
    Xs, ys = map(np.stack, zip(*(simulated(20, 5, seed) for seed in range(8)), strict=True))
    alphas, by_element = np.linspace(0.05, 0.4, 8), jax.P("data")

    data_sets = [sharded(x, by_element, AxisType.Explicit) for x in (Xs, ys)]
    # JAX cannot give a sharded batch of gradients for a value that is not on the mesh.
    alpha = sharded(np.array(0.1), jax.P(), AxisType.Explicit)
    check_batch(jax.vmap(_fit_and_slope, (0, 0, None)), (*data_sets, alpha))
    replicated = sharded(Xs[0], jax.P())
    over_alphas = jax.vmap(_fit_and_slope, (None, None, 0))
    check_batch(over_alphas, (replicated, ys[0], sharded(alphas, by_element)))

    # Only the alphas differ between devices, so every loop starts partly from constants.
    alphas = sharded(alphas, by_element, AxisType.Explicit)
    by_hand = jax.shard_map(over_alphas, mesh=alphas.sharding.mesh, out_specs=by_element)
    check_batch(by_hand, (Xs[0], ys[0], alphas))


def check_functions_and_groups():
    """A closure is traced on no mesh, and must run on whichever it meets."""
    y, kernel = simulated(12, 1)[1], np.array([1, 0.5, 0.2])

    def fit(alpha):
        blur = jl.Operator(lambda coef: jax.numpy.convolve(coef, kernel, "same"), 12)
        return jl.solve_lasso(blur, y, alpha, feature_groups=np.arange(12) // 3).coef

    alphas = sharded(np.linspace(0.05, 0.4, 4), jax.P("data"), AxisType.Explicit)
    with jax.set_mesh(alphas.sharding.mesh):
        coefs = jax.jit(jax.shard_map(jax.vmap(fit), out_specs=jax.P("data")))(alphas)
    np.testing.assert_allclose(coefs, [*map(fit, jax.device_get(alphas))], atol=1e-6)


def check_tall_by_rows():
    check((200, 24), BY_ROWS, AxisType.Explicit, adaptive=True)


def on_four_devices():
    jax.config.update("jax_num_cpu_devices", 4)
    check_tall_by_rows()
    check((40, 2000), BY_ROWS, AxisType.Auto, adaptive=True)
    check((40, 2000), BY_COLUMNS, AxisType.Explicit, adaptive=True)
    check((200, 24), BY_COLUMNS, AxisType.Auto, adaptive=False)
    check_estimator()
    check_classes()
    check_batches()
    check_functions_and_groups()


def as_one_of_two_processes(address, process):
    jax.config.update("jax_num_cpu_devices", 2)
    # The first process compiles for both.
    jax.config.update("jax_share_binary_between_hosts", True)
    jax.distributed.initialize(address, 2, int(process), coordinator_bind_address=address)
    check_tall_by_rows()


if __name__ == "__main__":
    import jax.experimental.multihost_utils

    gc.disable()
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_disable_most_optimizations", True)
    jax.config.update("jax_platforms", "cpu")
    if cluster := sys.argv[1:]:
        as_one_of_two_processes(*cluster)
    else:
        on_four_devices()
