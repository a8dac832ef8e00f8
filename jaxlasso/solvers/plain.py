"""The textbook solvers: one step function, repeated until a stopping rule fires."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import lax

from jaxlasso.problem.arrays import Array, exact_numerics, namespace, on_host, pytree, while_loop
from jaxlasso.problem.objective import Problem
from jaxlasso.problem.sparse import HostSparseDesign
from jaxlasso.solvers.control import Control, Fit, Schedule, status_of
from jaxlasso.solvers.steps import (
    State,
    coordinate_sweep,
    gap_at,
    proximal_gradient_step,
    state_at,
)

_STEPS = {"cd": coordinate_sweep, "fista": proximal_gradient_step}
# Entries of X that one compiled call may work through before Python can see a Ctrl-C.
_BURST_WORK = 2**29


@pytree
class _Run:
    state: State
    gap: Array
    n_iter: Array
    converged: Array
    stalled: Array

    def unfinished(self, max_iter: Array) -> Array:
        return ~self.converged & ~self.stalled & (self.n_iter < max_iter)


@pytree
class _Path:
    done: Array
    coef: Array
    fit: Fit


def solve_plain(problem: Problem, init: Array | None, control: Control) -> Fit:
    xp = namespace(problem.l1)
    init = xp.zeros_like(problem.l1) if init is None else init
    schedule, blank = Schedule.of(problem, control), Fit.blank(problem)
    quiet = Control(control.tol, control.max_iter, control.solver, control.stopping)
    design = problem.design.for_products()
    if isinstance(design, HostSparseDesign):
        design = design.for_device()
    problem = dataclasses.replace(problem, design=design)
    if on_host(init):
        problem = jax.device_put(problem)
    burst = max(1, _BURST_WORK // (problem.response.target.size * len(init)))

    def solve_next(path: _Path) -> _Path:
        single = problem.at(schedule.alphas[path.done])
        run = _start(single, path.coef)
        if on_host(init):
            while run.unfinished(control.max_iter):
                run = _advance(single, run, quiet, min(int(run.n_iter) + burst, control.max_iter))
            run = jax.device_get(run)
            control.report(1)
        else:
            run = _advance(single, run, quiet, control.max_iter)
        coef, status = run.state.scaled_coef, status_of(run.converged, run.stalled)
        fit = path.fit.written(schedule.rows[path.done], coef, run.gap, run.n_iter, status)
        return _Path(path.done + 1, coef, fit)

    start = _Path(xp.zeros((), "int32"), init, blank)
    return while_loop(lambda path: path.done < schedule.length, solve_next, start).fit


@jax.jit
@exact_numerics
def _start(problem: Problem, coef: Array) -> _Run:
    no = jnp.zeros((), bool)
    return _Run(state_at(problem, coef), jnp.ones((), coef.dtype), jnp.int32(0), no, no)


@jax.jit
@exact_numerics
def _advance(problem: Problem, run: _Run, control: Control, until: Array) -> _Run:
    by_gap = control.stopping == "gap"

    def step(run: _Run) -> _Run:
        old, new = run.state, _STEPS[control.solver](problem, run.state)
        if by_gap:
            gap = gap_at(problem, new)
            converged = gap <= control.tol
        else:
            gap, converged = run.gap, abs(new.coef - old.coef).max() < control.tol
        stalled = (new.scaled_coef == old.scaled_coef).all() & (old.last_move == 0).all()
        return _Run(new, gap, run.n_iter + 1, converged, stalled)

    run = lax.while_loop(lambda run: run.unfinished(until), step, run)
    return run if by_gap else dataclasses.replace(run, gap=gap_at(problem, run.state))
