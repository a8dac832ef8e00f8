import numpy as np
import pytest

from jaxlasso.designs.statistics import column_statistics


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("far_columns", [slice(0), slice(3), slice(-3, None)])
def test_column_statistics_over_several_blocks(far_columns, weighted, order, dtype):
    rng = np.random.default_rng(0)
    X, targets = rng.normal(size=(300, 700)), rng.normal(size=(2, 300))
    X[:, far_columns] += 1e5
    X = np.asarray(X, dtype, order=order)
    weights = rng.uniform(size=300) if weighted else np.ones(300)
    weights /= weights.sum()
    columns = column_statistics(X, targets, weights, weighted)

    exact = X.astype(np.longdouble)
    mean = np.average(exact, 0, weights.astype(np.longdouble))
    np.testing.assert_allclose(columns.mean, mean, 1e-14, 1e-14)
    np.testing.assert_allclose(columns.variance, weights @ (exact - mean) ** 2, 1e-12)
    np.testing.assert_allclose(columns.covariance, targets * weights @ (exact - mean), 0, 1e-13)
