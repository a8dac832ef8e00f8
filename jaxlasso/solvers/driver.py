"""The one loop. It runs any solver: in Python where the values are known, and otherwise in XLA."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Generator
from typing import Any, ClassVar, Protocol

import jax
import numpy as np

from jaxlasso.backend.arrays import is_traced, on_host
from jaxlasso.backend.flow import program, while_loop
from jaxlasso.solvers.control import Job

_report: contextvars.ContextVar[Callable[[int], Any] | None]
_report = contextvars.ContextVar("report", default=None)


class Solver[S](Protocol):
    """Three pure functions of a frozen state, which holds the answers so far as `results`."""

    runs_on_numpy: ClassVar[bool]

    def init(self, job: Job, start: Any) -> S: ...

    def step(self, job: Job, state: S) -> S: ...

    def done(self, job: Job, state: S) -> Any: ...

    def steps_per_call(self, job: Job) -> int:
        """How many steps a compiled call may take before Python must be able to see a Ctrl-C."""


def run[S](solver: Solver[S], job: Job, start: Any) -> S:
    """Step from `solver.init` until `solver.done`."""
    if is_traced(job.length):
        step = functools.partial(solver.step, job)
        return while_loop(lambda state: ~solver.done(job, state), step, solver.init(job, start))

    report, was_on_host = _report.get(), on_host(job.length)
    interpreted = was_on_host and solver.runs_on_numpy
    if not interpreted:
        job, start = jax.device_put((job, start))
    state: Any = solver.init(job, start) if interpreted else _init(solver, job, start)
    finished = solver.done(job, state) if interpreted else False
    while not finished:
        before = state.results.done
        if interpreted:
            state = solver.step(job, state)
            finished = solver.done(job, state)
        else:
            state, finished = _advance(solver, job, state)
        if report:
            report(int(state.results.done - before))
    return jax.device_get(state) if was_on_host and not interpreted else state


@functools.partial(program, static_argnums=0)
def _init[S](solver: Solver[S], job: Job, start: Any) -> S:
    return solver.init(job, start)


@functools.partial(program, static_argnums=0)
def _advance[S](solver: Solver[S], job: Job, state: S) -> tuple[S, Any]:
    _, state = while_loop(
        lambda run: (run[0] < solver.steps_per_call(job)) & ~solver.done(job, run[1]),
        lambda run: (run[0] + 1, solver.step(job, run[1])),
        (np.int32(0), state),
    )
    return state, solver.done(job, state)


@contextlib.contextmanager
def reporting(report: Callable[[int], Any] | None) -> Generator[None]:
    """Have the Python loop tell `report` how many alphas each step finishes."""
    token = _report.set(report)
    try:
        yield
    finally:
        _report.reset(token)
