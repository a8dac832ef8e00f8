"""Whether XLA can run in this process. Its threads do not survive a fork, so it would hang."""

import functools
import os


@functools.cache
def _first_user() -> int:
    return os.getpid()


def is_forked() -> bool:
    """Whether this is a fork of a process that had already asked, and so had started JAX."""
    return _first_user() != os.getpid()


def require_unforked() -> None:
    if is_forked():
        raise RuntimeError(
            "This needs JAX, which would hang: the process was forked after JAX had started. Start "
            'workers with multiprocessing.get_context("spawn"), or use an estimator with '
            'solver="auto" on the CPU, which can do without JAX.'
        )
