"""A float32 table gives the answer for exactly its numbers, in float32."""

import numpy as np
import pytest

import jaxlasso as jl
from tests import oracles


@pytest.mark.parametrize("n_rows", [300, 100_000])
def test_columns_that_agree_to_four_digits(n_rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 5))
    y = (X[:, :3].sum(1) + rng.normal(size=n_rows)).astype(np.float32)
    X[:, 1] = X[:, 0] + 1e-4 * X[:, 1]
    X = X.astype(np.float32)
    model = jl.Lasso(1e-7).fit(X, y)
    assert model.coef_.dtype == np.float32
    assert abs(model.coef_[1]) > 1000
    oracles.assert_coef_close(X, model.coef_, oracles.exact_lasso(X, y, 1e-7)[0])
