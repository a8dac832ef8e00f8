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
