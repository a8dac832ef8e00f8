"""The textbook solvers: one step function, repeated until a stopping rule fires."""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp

from jaxlasso.backend.arrays import as_type
from jaxlasso.backend.flow import cond
from jaxlasso.backend.reductions import peak
from jaxlasso.backend.types import Array, Scalar, pytree, replace
from jaxlasso.solvers import steps
from jaxlasso.solvers.control import Fit, Job, Results, status_of
from jaxlasso.solvers.driver import run
from jaxlasso.solvers.sweeps import sweep

_STEPS = {"cd": sweep, "fista": steps.proximal_gradient_step}
# Entries of X that one compiled call may work through before Python can see a Ctrl-C.
_WORK_PER_CALL = 2**29


@pytree
class _State:
    results: Results
    iterate: steps.Iterate
    n_iter: Scalar


@dataclasses.dataclass(frozen=True)
class _Textbook:
    runs_on_numpy: ClassVar[bool] = False

    def init(self, job: Job, start: Array) -> _State:
        iterate = steps.Iterate.at_rest(_objective(job, 0), start)
        return _State(Results.none(job, longest_run=1), iterate, jnp.int32(0))

    def step(self, job: Job, state: _State) -> _State:
        objective, control, old = _objective(job, state.results.done), job.control, state.iterate
        new, n_iter = _STEPS[control.solver](objective, old), state.n_iter + 1
        stalled = (new.coef == old.coef).all() & (old.last_move == 0).all()
        finished = stalled | (n_iter >= control.max_iter)
        if control.stopping == "gap":
            gap = steps.gap_at(objective, new)
            converged = gap <= control.tol
        else:
            change = (new.coef - old.coef) * objective.design.scaling.inverse_norm
            converged, unknown = peak(change) < control.tol, jnp.ones_like(control.tol)
            gap = cond(converged | finished, lambda: steps.gap_at(objective, new), lambda: unknown)
        finished |= converged

        row = Fit(new.coef[None], gap[None], n_iter[None], status_of(converged, stalled)[None])
        if not objective.loss.is_quadratic:
            intercept = objective.loss.evaluate(objective.design, new.coef[None])[1].intercept
            row = replace(row, intercept=intercept)
        results = state.results.extended(lambda part: row, finished.astype("int32"))
        # The next alpha starts from rest.
        momentum = jnp.where(finished, 1, new.momentum)
        return _State(results, replace(new, momentum=momentum), n_iter * ~finished)

    def done(self, job: Job, state: _State) -> Array:
        return state.results.done >= job.length

    def steps_per_call(self, job: Job) -> int:
        design = job.problem.design
        return max(1, _WORK_PER_CALL // (design.n_rows * design.n_features))


def _objective(job: Job, index: Array | int) -> steps.Objective:
    problem = job.problem
    return steps.Objective(problem.design, problem.loss, problem.penalty.times(job.alphas[index]))


def solve_plain(job: Job, init: Array) -> Fit:
    """Solve at every alpha, in the type of the results."""
    dtype = job.control.dtype
    narrow = replace(
        as_type(replace(job, problem=None), dtype), problem=job.problem.for_steps(dtype)
    )
    state = run(_Textbook(), narrow, as_type(init, dtype))
    return as_type(state.results.in_callers_order(job), job.alphas.dtype)
