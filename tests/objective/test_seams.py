"""A new design is one class, of which no solver knows."""

import numpy as np

from jaxlasso.api.inputs import Inputs
from jaxlasso.api.options import control_from
from jaxlasso.api.solve import solve
from jaxlasso.backend.types import pytree, replace
from jaxlasso.designs.base import RowDesign
from jaxlasso.objective.problem import PenaltyOptions, penalise
from tests import oracles
from tests.datasets import simulated

ALPHAS = np.array([0.3, 0.1])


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
    return problem.in_user_units(fit.coef, fit.intercept)[0]


def test_a_design_that_has_only_products():
    X, y = simulated(40, 250)
    data = Inputs.of(X, y, None).prepared(fit_intercept=True)
    design = OnlyProducts(data.design.scaling, data.design.weights, (X - X.mean(0)) / X.std(0))
    for alpha, coef in zip(ALPHAS, _solved(replace(data, design=design), ALPHAS), strict=True):
        oracles.assert_coef_close(X, coef, oracles.exact_lasso(X, y, alpha)[0], 1e-9)
