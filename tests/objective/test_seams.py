"""A new loss or design is one class, of which no solver knows."""

import numpy as np
import pytest
import scipy.optimize

from jaxlasso.api.inputs import Inputs
from jaxlasso.api.options import control_from
from jaxlasso.api.solve import solve
from jaxlasso.backend.types import pytree, replace
from jaxlasso.designs.base import RowDesign
from jaxlasso.objective.losses import Loss
from jaxlasso.objective.problem import PenaltyOptions, penalise
from tests import oracles
from tests.datasets import simulated

ALPHAS = np.array([0.3, 0.1])


@pytree
class LogCosh(Loss):
    """Its Hessian is not the Gram matrix, so only the true gradient can lead to its optimum."""

    def residual(self, fitted):
        return np.tanh((self.target - fitted) / 4) * 4

    def value(self, coef, residual, columns):
        return -8 * np.log1p(-((residual / 4) ** 2)) @ columns.weights

    def dual_gap(self, value, scale):
        return (1 - scale) * value


@pytree
class OnlyProducts(RowDesign):
    Z: np.ndarray

    def apply(self, coef):
        return coef @ self.Z.T

    def correlate(self, residual):
        return residual * self.weights @ self.Z


def _solved(data, alphas):
    problem = penalise(data, PenaltyOptions(np.float64(1), has_ridge=False), alphas)
    fit = solve(problem, None, control_from(float, tol=1e-7))
    assert not fit.status.any()
    return problem.in_user_units(fit.coef)[0]


@pytest.mark.parametrize("n_alphas", [1, 2])
@pytest.mark.parametrize("shape", [(60, 8), (60, 250)])
def test_a_loss_that_is_not_quadratic(shape, n_alphas):
    X, y = simulated(*shape)
    data = Inputs.of(X, y, None).prepared(fit_intercept=False, n_fits=0)
    loss = LogCosh(data.loss.offset, y, None, None)
    null = loss.evaluate(data.design, np.zeros(shape[1]))[1]
    loss = replace(loss, null_value=null.value, null_correlation=null.correlation)
    coef = _solved(replace(data, loss=loss), ALPHAS[-n_alphas:])[-1]

    def objective(parts):
        scaled = (y - X @ np.subtract(*np.split(parts, 2))) / 4
        slope = -4 * np.tanh(scaled) @ X / len(y)
        return 16 * np.log(np.cosh(scaled)).mean() + 0.1 * parts.sum(), np.r_[slope, -slope] + 0.1

    size, tight = 2 * shape[1], {"ftol": 0, "gtol": 1e-12}
    best = scipy.optimize.minimize(
        objective, np.zeros(size), jac=True, bounds=[(0, None)] * size, options=tight
    )
    oracles.assert_coef_close(X, coef, np.subtract(*np.split(best.x, 2)), 1e-5)


def test_a_design_that_has_only_products():
    X, y = simulated(40, 250)
    data = Inputs.of(X, y, None).prepared(fit_intercept=True)
    design = OnlyProducts(data.design.scaling, data.design.weights, (X - X.mean(0)) / X.std(0))
    for alpha, coef in zip(ALPHAS, _solved(replace(data, design=design), ALPHAS), strict=True):
        oracles.assert_coef_close(X, coef, oracles.exact_lasso(X, y, alpha)[0], 1e-9)
