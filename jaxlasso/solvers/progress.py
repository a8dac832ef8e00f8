"""The state of the `"auto"` loop: which answers it keeps, what it tries next, when it gives up."""

from typing import Any

import numpy as np

from jaxlasso.backend.arrays import namespace
from jaxlasso.backend.flow import choose, computed_once, cond, jit_on_device, known
from jaxlasso.backend.indexing import at, room_for, take
from jaxlasso.backend.reductions import count
from jaxlasso.backend.types import Array, PerFeature, Scalar, abs, pytree, replace
from jaxlasso.objective.losses import Evaluation
from jaxlasso.objective.optimality import RESOLUTION, Verdict, duality_gap, rounding
from jaxlasso.objective.problem import Problem
from jaxlasso.solvers.candidates import Candidates
from jaxlasso.solvers.control import Fit, Job, Results, status_of
from jaxlasso.solvers.plan import ALPHAS_PER_PASS

# How far along their last change the correlations are projected, to rank features for the next run.
_EXTRAPOLATION = 0.7
# Idle rounds after which the working set is rebuilt, and after which the alpha is `STALLED`.
_IDLE_BEFORE_REBUILD = 2
_IDLE_BEFORE_STALL = 5
# A round is idle unless it lowers the objective by the first share, or the defect to the second.
_LOWER_OBJECTIVE = 1e-14
_LOWER_DEFECT = 0.75
# Nor is it idle if it solved for an alpha below this share of the last round's.
_LOWER_LEVEL = 0.99
# How much longer a run of alphas is after one that was wholly certified.
_STRIDE_GROWTH = 4
# A run is longer than `ALPHAS_PER_PASS` only while each alpha adds at most this many features.
_QUIET_GROWTH = 2


@pytree
class Point:
    """Coefficients over all features, with the loss and minus its gradient there."""

    coef: PerFeature
    correlation: PerFeature
    value: Scalar
    slack: Scalar
    """The rounding error in a correlation."""
    intercept: Array | None
    """None under squared error."""


@pytree
class Effort:
    """The record of the rounds spent on the first unfinished alpha."""

    rounds: Scalar
    idle: Scalar
    """Rounds since `objective` or `defect` last fell, apart from those that lowered `level`."""
    objective: Scalar
    defect: Scalar
    level: Scalar
    """The alpha that the last round solved for, if that was above the one wanted."""

    @property
    def is_retry(self) -> Array:
        """Whether so many rounds were idle that the working set has been rebuilt."""
        return self.idle >= _IDLE_BEFORE_REBUILD

    def after(self, objective: Array, defect: Array, level: Array) -> "Effort":
        xp = namespace(objective)
        improved = objective + _LOWER_OBJECTIVE * abs(objective) < self.objective
        improved |= defect < _LOWER_DEFECT * self.defect
        # On the way down to an alpha, the objective there may rise.
        descends = (level > 0) & ((level < _LOWER_LEVEL * self.level) | (self.level == 0))
        best = xp.fmin(objective, self.objective), xp.fmin(defect, self.defect)
        return Effort(self.rounds + 1, (self.idle + ~descends) * ~improved, *best, level)


_NO_EFFORT = Effort(*np.zeros(2, "int32"), *np.array([np.inf, np.inf, 0]))


@pytree
class Search:
    """The state of the loop."""

    results: Results
    working_set: Any
    point: Point
    """Where the next round starts."""
    candidates: Candidates | None
    """None if the working set holds every feature."""
    effort: Effort
    stride: Scalar
    """The most alphas that the next round may try."""
    careful: Scalar
    """Whether to use the most exact products, and not the fastest."""
    stale: Scalar
    """Whether the working set must be rebuilt."""


@jit_on_device
def first_state(job: Job, init: Array | None, results: Results) -> Search:
    """The state at `init`, or at 0 if that is the better start."""
    xp, problem, loss = namespace(job.alphas), job.problem, job.problem.loss
    zeros = xp.zeros(problem.design.n_features)
    intercept = None if loss.is_quadratic else loss.null_intercept
    slack = rounding(loss, zeros[:1])
    point = Point(zeros, loss.null_correlation, loss.null_value, slack, intercept)
    if init is not None:
        _, at_init = loss.evaluate(problem.design.screen()[0], init)
        lower = at_init.value + problem.penalty.times(job.alphas[0]).value(init) < loss.null_value
        # A start with more features than an answer can have would only enlarge the working set.
        most = problem.design.n_rows if problem.penalty.ridges is None else len(init)
        most = most if job.control.max_support is None else min(most, job.control.max_support)
        slack = rounding(loss, init)
        warm = Point(init, at_init.correlation, at_init.value, slack, at_init.intercept)
        point = choose(lower & (count(init) <= most), warm, point)
    stride = xp.int32(ALPHAS_PER_PASS)
    return Search(results, None, point, None, _NO_EFFORT, stride, xp.bool(False), xp.bool(True))


def next_alphas(job: Job, state: Search, lowest: Array, longest: int) -> tuple[Array, Any]:
    """The alphas to try and how many they are. The last is repeated to fill a fixed length."""
    xp, done = namespace(job.alphas), state.results.done
    if longest == 1:
        return at(job.alphas, done)[None], xp.ones((), "int32")
    n_alphas = xp.minimum(count(job.alphas >= lowest), job.length) - done
    # An alpha goes alone in its last round, so that the point reached is its own.
    is_last = state.effort.rounds + 1 >= job.control.max_iter
    n_alphas = xp.minimum(n_alphas, choose(is_last, 1, xp.minimum(state.stride, longest)))
    offsets = xp.arange(room_for(n_alphas, longest), dtype="int32")
    return take(job.alphas, done + xp.minimum(offsets, n_alphas - 1)), n_alphas


@pytree
class Outcome:
    """What a round found."""

    coef: Array
    """Over all features, with a row for each alpha."""
    correlation: Array
    intercept: Array | None
    verdict: Verdict
    n_alphas: Scalar
    level: Scalar
    """The alpha that it solved for in place of the first, or 0 if it solved for that."""
    reached: Point
    """The answer at the last alpha."""


@jit_on_device
def advanced(job: Job, state: Search, outcome: Outcome) -> Search:
    """Keep the answers up to the first that is not certified, and decide what to try next."""
    xp = namespace(job.alphas)
    problem = job.problem
    n_alphas = outcome.n_alphas
    verdict = outcome.verdict
    offsets = xp.arange(len(outcome.coef), dtype="int32")
    n_certified = xp.where(verdict.certified, n_alphas, xp.minimum(offsets, n_alphas)).min()
    # Should rounding wreck a round, the next starts from the last good point.
    sound = at(verdict.objective, n_alphas - 1) * (1 - RESOLUTION) <= problem.loss.null_value
    n_certified, sound, verdict = computed_once(n_certified, sound, verdict)
    point = choose(sound, outcome.reached, state.point)

    effort = state.effort.after(verdict.objective[0], verdict.defect[0], outcome.level)
    stalled = effort.idle >= _IDLE_BEFORE_STALL
    gives_up = (n_certified == 0) & (stalled | (effort.rounds >= job.control.max_iter))
    alpha, n_finished = at(job.alphas, state.results.done), n_certified + gives_up
    gap = cond(gives_up, lambda: _gap_at(problem, alpha, point) + 0 * offsets, lambda: verdict.gap)

    def rows(part: slice) -> Fit:
        coef = choose(gives_up, point.coef[None], outcome.coef[part])
        n_iter = xp.where(offsets[part] == 0, effort.rounds, 1)
        fit = Fit(coef, gap[part], n_iter, status_of(~gives_up, stalled) + 0 * n_iter)
        if point.intercept is None or outcome.intercept is None:
            return fit
        intercept = choose(gives_up, point.intercept[None], outcome.intercept[part])
        return replace(fit, intercept=intercept)

    results, candidates = state.results.extended(rows, n_finished), state.candidates
    if known(results.done == job.length):
        return replace(state, results=results, point=point)

    all_certified, forecast = n_certified == n_alphas, point.correlation
    stride = choose(all_certified, _STRIDE_GROWTH * n_alphas, xp.maximum(n_certified, 1))
    if candidates is not None:
        if len(offsets) > 1:
            earlier = at(outcome.correlation, n_certified * ~all_certified)
            ahead = forecast + _EXTRAPOLATION * (forecast - earlier)
            # A feature that failed an alpha may have a weak correlation by the last of the run.
            stronger = problem.penalty.pull(earlier) > problem.penalty.pull(forecast)
            ahead = choose(all_certified, ahead, xp.where(stronger, earlier, forecast))
            forecast = choose(sound, ahead, forecast)
        furthest = xp.minimum(results.done + xp.minimum(stride, ALPHAS_PER_PASS), job.length) - 1
        before = candidates.n_support
        candidates = candidates.updated(problem, at(job.alphas, furthest), point.coef, forecast)
        is_quiet = candidates.n_support - before <= _QUIET_GROWTH * n_alphas
        # Under another loss, an alpha that is tried in vain costs more than a pass.
        is_quiet &= problem.loss.is_quadratic
        stride = choose(is_quiet, stride, xp.minimum(stride, ALPHAS_PER_PASS))
    effort = choose(n_finished > 0, _NO_EFFORT, effort)
    careful = (effort.idle > 0) | (state.careful & (n_finished == 0))
    stuck = (effort.idle == _IDLE_BEFORE_REBUILD) & (effort.idle > state.effort.idle)
    stale = ~sound | gives_up | stuck
    return Search(results, None, point, candidates, effort, stride, careful, stale)


def _gap_at(problem: Problem, alpha: Array, point: Point) -> Array:
    evaluation = Evaluation(point.value, point.correlation, point.slack)
    penalty = problem.penalty.times(alpha)
    return duality_gap(problem.loss, penalty, point.coef, evaluation, point.slack)
