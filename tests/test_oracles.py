import numpy as np
import pytest

from tests import oracles
from tests.datasets import simulated


@pytest.mark.parametrize("share", [0.5, 0.05, 0.001])
def test_the_oracles_agree_with_each_other(share):
    X, y = simulated(30, 6, rho=0.95)
    alpha = share * oracles.alpha_max(X, y)
    coef, _ = oracles.exact_lasso(X, y, alpha)
    assert coef.any()
    np.testing.assert_allclose(coef, oracles.lasso_by_signs(X, y, alpha), atol=1e-10)
    assert oracles.violation(X, y, coef, alpha) < 1e-9
    assert oracles.relative_gap(X, y, coef, alpha) < 1e-12
