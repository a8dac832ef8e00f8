import jax
import numpy as np
import scipy.stats

import jaxlasso as jl
from tests import oracles
from tests.datasets import simulated


def test_every_result_survives_serialisation():
    X, y = simulated(30, 4, dtype=np.float32)

    @jax.jit
    def everything(X, y, moments):
        # Plain solvers are the quickest to compile.
        plain = {"solver": "cd", "tol": 1e-6}
        return (
            jl.solve_lasso(moments, None, 0.1),
            jl.solve_adaptive_lasso(X, y, 0.1, pilot=np.ones(4), **plain),
            jl.cross_validate(X, y, [0.1], folds=2, **plain),
            jl.refit_inference(X, y, np.ones(4)),
            jl.init_state(jl.make_problem(X, y, 0.1), np.ones(4)),
            jl.moments(X, y),
        )

    with jax.enable_x64(False):
        arguments = X, y, jl.moments(X, y)
        exported = jax.export.export(everything)(*arguments)
        results = jax.export.deserialize(exported.serialize()).call(*arguments)
    solution, adaptive, validation, inference, state, moments = results
    classes = jl.Solution, jl.AdaptiveSolution, jl.CrossValidation, jl.Inference, jl.State
    assert tuple(map(type, results)) == (*classes, jl.Moments)
    assert (solution.loss, validation.paths.loss, inference.method) == ("squared",) * 2 + ("refit",)

    X, y = X.astype(float), y.astype(float)
    for fit in (solution, adaptive):
        np.testing.assert_allclose(fit.coef, oracles.exact_lasso(X, y, 0.1)[0], atol=1e-2)
    second_half = oracles.exact_lasso(X[15:], y[15:], 0.1)[0]
    np.testing.assert_allclose(validation.paths.coef[0, 0], second_half, atol=1e-2)
    pvalues = 2 * scipy.stats.t.sf(np.abs(inference.tvalues), 25)
    np.testing.assert_allclose(inference.pvalues, pvalues, rtol=1e-4)
    np.testing.assert_allclose(state.coef, 1, rtol=1e-6)
    np.testing.assert_allclose(moments.xx, np.cov(X.T, bias=True), atol=1e-6)
