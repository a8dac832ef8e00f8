"""A pytest plugin: what one process of a run compiles, the others reuse. Each run starts cold.

It acts before JAX is imported, and through the environment, which reaches the workers, their
subprocesses and the notebooks' kernels.
"""

import os
import sys
import tempfile


def pytest_load_initial_conftests(early_config):
    if "PYTEST_XDIST_WORKER" in os.environ:
        return
    folder = tempfile.TemporaryDirectory(prefix="jaxlasso-tests-", ignore_cleanup_errors=True)
    early_config.add_cleanup(folder.cleanup)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = os.path.join(folder.name, "xla")
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    # Where no bytecode is kept, each process would spend seconds on the libraries' sources.
    if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
        sys.pycache_prefix = os.environ["PYTHONPYCACHEPREFIX"] = os.path.join(folder.name, "python")
        sys.dont_write_bytecode = False
