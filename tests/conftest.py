import gc
import os

import jax
import matplotlib
import numpy as np
import pytest

# scikit-learn skips one of its estimator checks without this.
os.environ.setdefault("SCIPY_ARRAY_API", "1")
matplotlib.use("agg")
# Most of a test's time is compilation. The notebooks still run fully optimised programs.
jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(params=[np.float64, np.float32], ids=["float64", "float32"])
def dtype(request):
    return request.param


def pytest_collection_finish():
    # Tracing makes millions of objects, and each full collection would visit all the libraries'.
    gc.freeze()
    gc.set_threshold(100_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and jax.default_backend() != "gpu":
        pytest.skip("JAX sees no GPU")
