"""Where an estimator's work runs: on NumPy arrays as they are, or step by step on a device."""

import contextlib
from collections.abc import Generator
from typing import Any

import jax
import numpy as np

from jaxlasso.api.execution import run_now
from jaxlasso.api.inputs import Inputs
from jaxlasso.backend.flow import forget_programs
from jaxlasso.backend.process import is_forked, require_unforked
from jaxlasso.backend.types import replace
from jaxlasso.solvers.driver import reporting

# Entries of X, times the effort, from which a GPU is faster even though it must compile first.
_GPU_CROSSOVER = 10**10


def devices_on(platform: str) -> list[Any]:
    """This process's devices of one kind: none if JAX has no backend for it."""
    try:
        return jax.local_devices(backend=platform)
    except RuntimeError:
        return []


def _device_for(choice: Any, inputs: Inputs, effort: int) -> Any:
    """The device to use, or None for "cpu" and to stay where the data is."""
    X = inputs.X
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
        return None
    if choice == "auto":
        # Tall data is read once, however many fits follow.
        large = (
            isinstance(X, np.ndarray)
            and not is_forked()
            and X.size * (1 if inputs.suits_gram(np.inf) else effort) >= _GPU_CROSSOVER
        )
        return (
            next((gpu for gpu in devices_on("gpu") if _has_room(gpu, X)), None) if large else None
        )
    if not devices_on("gpu"):
        raise ValueError(
            f"device={choice!r} needs a GPU, and JAX sees none. Install jaxlasso's `cuda` extra, "
            'or use device="auto".'
        )
    already_there = isinstance(X, jax.Array) and X.sharding.device_set <= set(devices_on("gpu"))
    return None if already_there else devices_on("gpu")[0]


def _has_room(gpu: Any, X: Any) -> bool:
    memory = gpu.memory_stats()
    return memory is not None and 6 * X.nbytes < memory["bytes_limit"] - memory["bytes_in_use"]


class Engine:
    """Runs the computations of one fit, and gives their results as NumPy arrays."""

    def __init__(
        self, stack: contextlib.ExitStack, cleanup: bool, verbose: bool, needs_xla: bool
    ) -> None:
        self._stack, self._cleanup, self._verbose = stack, cleanup, verbose
        self._needs_xla = needs_xla
        self._bar: Any = None

    def place(self, inputs: Inputs, choice: Any, effort: int, stays: bool) -> Inputs:
        """Move the data to where `choice` says.

        `effort` is the fit's rough cost in single fits. `stays` marks a JAX array, which "auto"
        leaves where it is.
        """
        device = None if stays and choice == "auto" else _device_for(choice, inputs, effort)
        on_host = device.platform == "cpu" if device else choice == "cpu" or not inputs.devices
        if self._needs_xla or inputs.devices or not on_host:
            require_unforked()
        if on_host:
            self._stack.enter_context(self._host_context(device, choice))
            return inputs.for_numpy()
        if self._cleanup:
            self._stack.callback(forget_programs)
        if device is None:
            return inputs
        self._stack.enter_context(jax.default_device(device))
        return replace(inputs, X=jax.device_put(inputs.for_jax().X, device))

    def _host_context(self, device: Any, choice: Any) -> contextlib.AbstractContextManager:
        """Where the compiled parts of a fit on NumPy arrays run."""
        cpus = [] if is_forked() else [device] if device else devices_on("cpu")
        if cpus:
            return jax.default_device(cpus[0])
        if not self._needs_xla:
            # NumPy then takes a path's pivots too, several times more slowly.
            return jax.disable_jit()
        if choice == "cpu":
            raise ValueError(
                'device="cpu" with this solver needs JAX\'s CPU backend. Add "cpu" to '
                'JAX_PLATFORMS, or use solver="auto".'
            )
        return contextlib.nullcontext()

    def expect(self, n_solves: int) -> None:
        """Add to the number of solves that the progress bar waits for."""
        if not self._verbose:
            return
        if self._bar is None:
            from tqdm.auto import tqdm

            self._bar = self._stack.enter_context(tqdm(total=0, unit="fit", miniters=0))
        self._bar.total += n_solves
        self._bar.refresh()

    def run(self, computation: Any, inputs: Inputs, *args: Any, solves: int = 0) -> Any:
        """Run a computation that makes this many `solves`."""
        if self._bar is None:
            result = run_now(computation, inputs, *args)
        else:
            # Pilots report too, and a single program reports nothing, so the count is set here.
            end, bar = self._bar.n + solves, self._bar
            with reporting(lambda finished: bar.update(min(finished, end - bar.n))):
                result = run_now(computation, inputs, *args)
            bar.update(end - bar.n)
        return jax.device_get(result) if inputs.devices else result


@contextlib.contextmanager
def running(cleanup: bool, verbose: bool, needs_xla: bool) -> Generator[Engine]:
    """An engine that computes in float64 without touching global settings.

    `needs_xla` says that the solver cannot run on NumPy alone.
    """
    with jax.enable_x64(True), np.errstate(all="ignore"), contextlib.ExitStack() as stack:
        yield Engine(stack, cleanup, verbose, needs_xla)
