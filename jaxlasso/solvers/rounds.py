"""`solver="auto"`: one loop of rounds over a working set, for a single alpha and for a path.

A round selects features, solves on them at the next few alphas, evaluates the true gradient at each
answer, and keeps those that are certified. An answer that falls short is where the next round
starts, so missing features, rounding error and an inexact Hessian are all corrected alike.
"""

import dataclasses
from typing import Any, ClassVar

import jax
import numpy as np

from jaxlasso.backend.arrays import namespace
from jaxlasso.backend.flow import cond, jit_on_device, known
from jaxlasso.backend.indexing import at, put, spread_out, take
from jaxlasso.backend.reductions import count
from jaxlasso.backend.types import Array, assert_shapes, replace
from jaxlasso.designs.base import NEGLIGIBLE_ERROR
from jaxlasso.objective.losses import Evaluation
from jaxlasso.objective.optimality import certify, outside_of
from jaxlasso.objective.problem import Problem
from jaxlasso.solvers.candidates import Candidates
from jaxlasso.solvers.control import Fit, Job, Results, Status
from jaxlasso.solvers.driver import run
from jaxlasso.solvers.group_set import GroupSet
from jaxlasso.solvers.newton_set import NewtonSet
from jaxlasso.solvers.pivot_set import PivotSet
from jaxlasso.solvers.plan import Plan, Stage, gram_pays_by_now
from jaxlasso.solvers.product_set import ProductSet
from jaxlasso.solvers.progress import Outcome, Point, Search, advanced, first_state, next_alphas
from jaxlasso.solvers.working_set import Proposal, Task

# A small alpha on a set that lacks much of the support overfits, with pivots that are later undone.
# So a round goes no lower than this share of the alpha at which a feature outside would enter.
_CONTINUATION = 0.55
# That starts to matter once the support is this share of the rows.
_CROWDING = 0.1

_KINDS: dict[str, Any] = {
    "blocks": PivotSet,
    "pivots": PivotSet,
    "groups": GroupSet,
    "products": ProductSet,
}


def solve_in_rounds(job: Job, init: Array | None, plan: Plan) -> Fit:
    """Solve at every alpha, starting from scaled coefficients `init`."""
    results = Results.none(job, max(stage.longest_run(len(job.alphas)) for stage in plan))
    results, last = _through_stages(job, first_state(job, init, results), plan)
    fit = results.in_callers_order(job)
    if job.control.max_support is None:
        return fit
    # Alphas that the last stage had no room for get the last point that it reached.
    xp, valid = namespace(job.alphas), job.places < job.length
    unreached = valid & (job.places >= results.done)
    coef, intercept = jax.tree.map(
        lambda end, rows: xp.where(unreached, end[..., None], xp.moveaxis(rows, 0, -1)).T,
        last,
        (fit.coef, fit.intercept),
    )
    too_many = (fit.status == Status.CONVERGED.value) & (
        (coef != 0).sum(-1) > job.control.max_support
    )
    status = xp.where(unreached | too_many, np.int32(Status.MAX_SUPPORT), fit.status)
    gap = xp.where(unreached, np.inf, fit.gap)
    return Fit(coef, gap, fit.n_iter * ~unreached, status, intercept)


def _through_stages(job: Job, state: Search, plan: Plan) -> tuple[Results, tuple]:
    """Run the first stage of `plan` and then, if alphas remain, the others."""
    job, rest = replace(job, problem=plan[0].form_of(job.problem)), plan[1:]
    state = run(Rounds(plan[0], rest[0] if rest else None), job, state)
    ending = state.results, (state.point.coef, state.point.intercept)
    if not rest:
        return ending
    unfinished = state.results.done < job.length
    return cond(unfinished, lambda: _through_stages(job, state, rest), lambda: ending)


@dataclasses.dataclass(frozen=True)
class Rounds:
    """The solver for one stage of a plan."""

    stage: Stage
    next_stage: Stage | None
    runs_on_numpy: ClassVar[bool] = True

    def init(self, job: Job, start: Search) -> Search:
        kind, previous = _KINDS[self.stage.method], start.working_set
        if job.problem.loss.is_quadratic:
            working_set = kind.start(job.problem, self.stage, previous)
        else:
            working_set = NewtonSet.around(kind, job.problem, self.stage, previous)
        state = replace(
            start, working_set=working_set, effort=replace(start.effort, idle=np.int32(0))
        )
        if self.stage.complete:
            return replace(state, candidates=None, stride=np.int32(len(job.alphas)))
        alpha, point = at(job.alphas, start.results.done), start.point
        return replace(
            state, candidates=Candidates.of(job.problem, alpha, point.coef, point.correlation)
        )

    def step(self, job: Job, state: Search) -> Search:
        problem, stage, candidates, point = job.problem, self.stage, state.candidates, state.point
        first_alpha = at(job.alphas, state.results.done)
        working_set, lowest = state.working_set.rebuilt_if_needed(
            problem, stage, first_alpha, state.stale, candidates
        )
        alphas, n_alphas = next_alphas(job, state, lowest, stage.longest_run(len(job.alphas)))

        # Select.
        levels = alphas
        if candidates is not None:
            working_set = working_set.selected(problem, stage, candidates)
            levels = _continued(job, stage, alphas, candidates, working_set.features)
        # A set that holds every feature holds them in order, and needs no indexing.
        features = None if stage.complete else working_set.features

        # Solve.
        on_slots = problem.penalty.subset(features)
        penalty = on_slots.times(alphas)
        task = Task(
            alphas=alphas,
            penalty=penalty,
            thresholds=(penalty if levels is alphas else on_slots.times(levels)).thresholds,
            n_alphas=n_alphas,
            coef=take(point.coef, features),
            correlation=take(point.correlation, features),
            null_correlation=take(problem.loss.null_correlation, features),
            intercept=point.intercept,
            slack=point.slack,
            is_first=state.effort.rounds == 0,
            is_retry=state.effort.is_retry,
            tol=job.control.tol,
        )
        working_set, proposal = working_set.solved(problem, stage, task)

        # Evaluate.
        inside, everywhere, error = _evaluate(problem, stage, features, proposal, state.careful)
        outside = None
        if features is not None:
            outside = outside_of(problem, features, alphas, everywhere, error, state.careful)

        # Certify.
        verdict = certify(
            problem, penalty, proposal.coef, inside, proposal.sensitivity, outside, job.control.tol
        )
        assert_shapes(working_set, point, verdict)

        coef, last = spread_out(proposal.coef, features, len(point.coef)), n_alphas - 1
        correlation = at(inside.correlation, last)
        if features is not None:
            correlation = put(at(everywhere, last), features, correlation)
        value, slack = at(inside.value, last), at(verdict.slack, last)
        intercept = None if inside.intercept is None else at(inside.intercept, last)
        reached = Point(at(coef, last), correlation, value, slack, intercept)
        level = levels[0] * (levels[0] > alphas[0])
        outcome = Outcome(coef, everywhere, inside.intercept, verdict, n_alphas, level, reached)
        return replace(
            advanced(job, replace(state, working_set=None), outcome), working_set=working_set
        )

    def done(self, job: Job, state: Search) -> Any:
        """Whether the alphas are finished, or the next stage suits them better."""
        candidates = state.candidates
        n_support = count(state.point.coef) if candidates is None else candidates.n_support
        done = (state.results.done >= job.length) | (n_support > self.stage.room)
        if self.next_stage is None or candidates is None:
            return done
        if self.stage.method == "products":
            # A subset's storage can run out before its slots do.
            return done | (state.effort.idle > 0)
        if self.next_stage.method == "products" and not job.problem.loss.is_quadratic:
            # Hessians are too dear to spend on a set that is full, and is sure to be outgrown.
            is_full = (n_support > 0) & (n_support == state.working_set.model.inner.size)
            return done | (is_full & (candidates.n_violators > self.stage.room))
        if self.next_stage.gram and job.problem.data.can_summarise:
            return done | gram_pays_by_now(len(state.point.coef), n_support, candidates.n_violators)
        return done

    def steps_per_call(self, job: Job) -> int:
        return 1


def _continued(
    job: Job, stage: Stage, alphas: Array, candidates: Candidates, features: Array
) -> Array:
    """The alphas to solve for: those to try, or larger ones while features are left outside."""
    # A set that is capped by `max_support` is always crowded, since overfitting could fill it.
    share = _CROWDING if job.control.max_support is None else 0
    crowded = candidates.n_support >= share * job.problem.design.n_rows
    if stage.method == "products" or known(~crowded):
        return alphas
    level = _CONTINUATION * candidates.best_outside(features)
    return namespace(alphas).maximum(alphas, crowded * level)


def _evaluate(
    problem: Problem, stage: Stage, features: Array | None, proposal: Proposal, careful: Array
) -> tuple[Evaluation, Array, Any]:
    """The loss on the working set, every feature's correlation, and how far those may be off."""
    design, inside = problem.design, proposal.evaluation
    screen, relative_error = design.screen()

    def quickly() -> tuple[Evaluation, Array, Any]:
        if stage.complete:
            return inside, inside.correlation, 0 * inside.value
        error = relative_error * ~careful * problem.loss.residual_size(inside)
        return inside, screen.correlate(proposal.residual), error

    def carefully() -> tuple[Evaluation, Array, Any]:
        if problem.data.rows is None:
            return inside, design.correlate(proposal.residual), 0 * inside.value
        exact = _evaluate_on_rows(problem, spread_out(proposal.coef, features, design.n_features))
        on_slots = replace(exact, correlation=take(exact.correlation, features))
        return on_slots, exact.correlation, 0 * exact.value

    if problem.data.rows is None and (screen is design or stage.complete):
        return quickly()
    can_improve = (relative_error > NEGLIGIBLE_ERROR) | (problem.data.rows is not None)
    return cond((careful & can_improve) | (relative_error > 1), carefully, quickly)


@jit_on_device
def _evaluate_on_rows(problem: Problem, coef: Array) -> Evaluation:
    design, loss = problem.data.most_exact
    return loss.evaluate(design, coef)[1]
