"""The one solve that all others are made of, and its rule for `vmap`."""

import jax
import numpy as np

from jaxlasso.api import tape
from jaxlasso.api.derivatives import Answer
from jaxlasso.backend.arrays import is_traced, namespace
from jaxlasso.backend.flow import cond, stack_map
from jaxlasso.backend.transforms import any_batched, batched_as_rows
from jaxlasso.backend.types import Array, replace
from jaxlasso.objective.problem import Problem
from jaxlasso.objective.separation import has_endless_direction, runs_away
from jaxlasso.solvers.control import Control, Fit, Job, Status
from jaxlasso.solvers.plain import solve_plain
from jaxlasso.solvers.plan import Plan, gram_pays, plan_for
from jaxlasso.solvers.rounds import solve_in_rounds


def solve(problem: Problem, init: Array | None, control: Control) -> Fit:
    """Solve at each of the vector `problem.alpha`, starting from scaled coefficients `init`."""
    if tape.is_replaying():
        return tape.recall().replayed(problem, control)
    if not is_traced(problem.valid):
        return _solve(problem.alpha, problem, init, control)
    fit = _solve_batches(problem.alpha, replace(problem, alpha=None), init, control)
    tape.note(lambda: Answer.of(problem, fit))
    return fit


def _solve(alphas: Array, problem: Problem, init: Array | None, control: Control) -> Fit:
    problem = replace(problem, alpha=alphas)
    job = Job.of(problem, control)
    if control.solver == "auto":
        forced = None if problem.penalty.smooth else control.plan
        plan = forced or plan_for(problem, control.max_support)
        fit = solve_in_rounds(job, init, plan)
        return _explained(problem, fit, plan) if problem.loss.family.is_likelihood else fit
    zeros = namespace(alphas).zeros(problem.design.n_features)
    return solve_plain(job, zeros if init is None else init)


def _explained(problem: Problem, fit: Fit, plan: Plan) -> Fit:
    """The same fit, with a status that says where there is no optimum."""
    xp, converged = namespace(fit.status), fit.status == Status.CONVERGED.value
    failed = (fit.status == Status.MAX_ITER.value) | (fit.status == Status.STALLED.value)
    is_unbounded = cond(failed.any(), lambda: failed & runs_away(problem, fit.coef), lambda: failed)

    def confirmed(row: tuple[Array, Array, Array]) -> Array:
        is_suspect, coef, alpha = row
        return cond(
            is_suspect, lambda: has_endless_direction(problem, coef, alpha), lambda: is_suspect
        )

    def among_converged() -> Array:
        suspects = converged & runs_away(problem, fit.coef)
        return stack_map(confirmed, (suspects, fit.coef, problem.alpha))

    if any(stage.method == "products" for stage in plan):
        has_free = problem.penalty.times(problem.alpha.min()).free.any()
        is_unbounded |= cond(has_free, among_converged, lambda: is_unbounded)
    return replace(fit, status=xp.where(is_unbounded, np.int32(Status.NO_OPTIMUM), fit.status))


def _share_work(size: int, in_batched: list, args: tuple) -> tuple[list, tuple]:
    """Do once what all problems on one `X` need: its Gram matrix, and a ridge term's factor."""
    (alphas, problem, *rest), flags, design = args, in_batched[1], args[1].design
    if any_batched(flags.design) or rest[1].solver != "auto" or not problem.loss.is_quadratic:
        return in_batched, args
    is_ridge = problem.penalty.smooth and problem.penalty.ridges is not None
    if problem.data.can_summarise and (
        is_ridge or gram_pays(design.n_rows, design.n_features, size)
    ):
        problem, loss = problem.summarised(), flags.loss
        summary = loss.summarised(precision=False)
        flags = replace(
            flags,
            data=replace(
                flags.data,
                design=_unbatched(problem.design),
                loss=summary,
                rows=(flags.design, loss),
            ),
        )
    if is_ridge and alphas.shape == (1,) and not any_batched((in_batched[0], flags.penalty)):
        penalty = problem.penalty.times(alphas[0])
        shared = problem.design.preconditioner(penalty.ridges, ~penalty.excluded)
        problem = replace(problem, preconditioner=shared)
        flags = replace(flags, preconditioner=_unbatched(shared))
    return [in_batched[0], flags, *in_batched[2:]], (alphas, problem, *rest)


def _unbatched(tree: object) -> object:
    return jax.tree.map(lambda _: False, tree)


# A batch of alphas alone becomes a longer path, which the solvers sort and warm-start.
_solve_batches = batched_as_rows(_solve, _share_work)
