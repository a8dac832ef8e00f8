"""Where an estimator's work runs: on NumPy arrays as they are, or compiled for a device."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxlasso.estimators.validation import is_on_device
from jaxlasso.problem.data import suits_gram
from jaxlasso.problem.host_sparse import HostSparse
from jaxlasso.problem.sparse_matrix import SparseMatrix
from jaxlasso.solvers.control import Control
from jaxlasso.solves.inputs import Inputs

# Entries of X, times the effort, from which a GPU is faster even though it must compile first.
_GPU_CROSSOVER = 10**10


def _gpus() -> list[Any]:
    return [device for device in jax.local_devices() if device.platform == "gpu"]


def _device_for(choice: Any, X: Any, effort: int) -> Any:
    """The accelerator to use, or None to stay where the data is."""
    if isinstance(choice, jax.Device):
        return choice
    if choice == "torch":
        raise ValueError(
            'device="torch" does not exist here: use device="cuda". Torch tensors work as data.'
        )
    if choice not in ("auto", "cpu", "gpu", "cuda"):
        raise ValueError(
            f'device must be "auto", "cpu", "gpu", "cuda" or a jax.Device, not {choice!r}.'
        )
    if choice == "cpu":
        return jax.local_devices(backend="cpu")[0]
    if choice == "auto":
        # Tall data is read once, however many fits follow.
        large = (
            isinstance(X, np.ndarray)
            and X.size * (1 if suits_gram(X, shared=True) else effort) >= _GPU_CROSSOVER
        )
        return next((gpu for gpu in _gpus() if _has_room(gpu, X)), None) if large else None
    if not _gpus():
        raise ValueError(
            f"device={choice!r} needs a GPU, and JAX sees none. Install jaxlasso's `cuda` extra, "
            'or use device="auto".'
        )
    already_there = isinstance(X, jax.Array) and X.sharding.device_set <= set(_gpus())
    return None if already_there else _gpus()[0]


def _has_room(gpu: Any, X: Any) -> bool:
    memory = gpu.memory_stats()
    return memory is not None and 6 * X.nbytes < memory["bytes_limit"] - memory["bytes_in_use"]


class Engine:
    """Runs the jobs of one fit, and gives their results as NumPy arrays."""

    def __init__(self, stack: contextlib.ExitStack, cleanup: bool, verbose: bool) -> None:
        self._stack, self._cleanup, self._verbose = stack, cleanup, verbose
        self._on_host = True
        self._bar: Any = None

    def place(self, inputs: Inputs, choice: Any, effort: int, stays: bool) -> Inputs:
        """Move the data to where `choice` says.

        `effort` is the fit's rough cost in single fits. `stays` marks a JAX array, which "auto"
        leaves where it is.
        """
        X = inputs.X
        device = None if stays and choice == "auto" else _device_for(choice, X, effort)
        if device.platform == "cpu" if device else not is_on_device(X):
            self._stack.enter_context(
                jax.default_device(device or jax.local_devices(backend="cpu")[0])
            )
            return dataclasses.replace(inputs, X=np.asarray(X)) if is_on_device(X) else inputs
        self._on_host = False
        if device is None:
            return inputs
        self._stack.enter_context(jax.default_device(device))
        X = SparseMatrix.from_scipy(X.matrix) if isinstance(X, HostSparse) else X
        return dataclasses.replace(inputs, X=jax.device_put(X, device))

    def expect(self, n_solves: int) -> None:
        """Add to the number of solves that the progress bar waits for."""
        if not self._verbose:
            return
        if self._bar is None:
            from tqdm.auto import tqdm

            self._bar = self._stack.enter_context(tqdm(total=0, unit="fit", miniters=0))
        self._bar.total += n_solves
        self._bar.refresh()

    def run(self, job: Any, *args: Any, solves: int = 0) -> Any:
        """Call a `compiled` function, which makes this many `solves`."""
        if self._on_host:
            return job.__wrapped__(*(self._reporting(arg) for arg in args))
        if self._cleanup:
            self._stack.callback(job.clear_cache)
        result = jax.device_get(job(*args))
        if self._bar is not None:
            self._bar.update(solves)
        return result

    def _reporting(self, argument: Any) -> Any:
        if self._bar is None or not isinstance(argument, Control):
            return argument
        return dataclasses.replace(argument, report=self._bar.update)


@contextlib.contextmanager
def running(cleanup: bool, verbose: bool) -> Iterator[Engine]:
    """An engine that computes float64 data in float64, without touching global settings."""
    with jax.enable_x64(True), np.errstate(all="ignore"), contextlib.ExitStack() as stack:
        yield Engine(stack, cleanup, verbose)
