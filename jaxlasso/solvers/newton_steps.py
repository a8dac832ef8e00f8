"""Solving one alpha on a working set, by steps towards the optimum of a quadratic model.

The model has the true gradient. It keeps its Hessian from step to step and from alpha to alpha,
until a new one would cost less than the steps that it saves.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxlasso.backend.arrays import epsilon, namespace
from jaxlasso.backend.flow import choose, known, updated_if, while_loop
from jaxlasso.backend.reductions import maximum, peak
from jaxlasso.backend.types import Array, PerSlot, Scalar, abs, pytree, replace
from jaxlasso.designs.base import Columns
from jaxlasso.designs.curvature import Curvature
from jaxlasso.objective.curved import VANISHED, Expansion
from jaxlasso.objective.losses import SquaredError
from jaxlasso.objective.optimality import RESOLUTION, duality_gap, imbalance
from jaxlasso.objective.penalties import Penalty
from jaxlasso.objective.problem import Problem
from jaxlasso.objective.separation import PERFECT_FIT, is_separated
from jaxlasso.solvers.line_search import Position, line_search
from jaxlasso.solvers.mixing import Mixing
from jaxlasso.solvers.plan import Stage, hessian_cost, newton_steps
from jaxlasso.solvers.working_set import Task

# Steps that an alpha takes even with a new Hessian. Only those beyond count against an old one.
_USUAL_STEPS = 3
# A Hessian is replaced at once if a step leaves this share of the error, or if it overstates some
# row's curvature by this factor.
_SLOW = 0.5
_DISTORTED = 30
# Steps aim this far inside `tol`, so that the test of optimality is all but sure to pass.
_SHARE_OF_TOL = 0.2
# While features are missing from the set, an answer need only be this close, relatively.
_ROUGH = 0.01
# An alpha starts along the trend of the last two if it is above this share of the last.
_TREND_REACH = 0.7
# A fitted value that still moves by this much may be on its way to infinity.
_RUNAWAY_MOVE = 0.5
# Each new Hessian has this share of the last one's damping. After a step that was too long, it has
# at least the second number times the mean curvature.
_DAMPING_DECAY = 0.1
_LEAST_DAMPING = 1e-3
# Damping that is this share of the least curvature may hide how far off an answer is.
_HIDING = 0.1
# Correlations that are known to this share of the data's size can be told to tie.
_TIED = 1e-13
_ROUNDING = 32 * epsilon(float)


@pytree
class Model:
    """The Hessian that steps are taken with."""

    inner: Any
    """The working set whose Gram matrix it is."""
    curvature: Curvature
    """Each row's, over `unit`, so that the matrix has a diagonal of about 1."""
    unit: Scalar
    damping: Scalar
    """What it adds to each row's curvature, for a user's loss that has flat parts."""
    alpha: Scalar
    """The largest whose ridge term it may hold."""
    excess_steps: Scalar
    """Those that a new one would have saved so far: infinite if one is needed now."""

    @classmethod
    def of_no_features(cls, problem: Problem) -> "Model":
        xp, loss = namespace(problem.alpha), problem.loss
        null = loss.expanded(xp.zeros(problem.design.n_rows), differentiable=False)
        zero, damping = xp.zeros(()), xp.asarray(loss.least_curvature)
        curvature, unit = loss.model_curvature(null.curvature, damping)
        return cls(None, curvature, unit, damping, zero, zero)

    def of(self, problem: Problem) -> Problem:
        return problem.with_hessian(self.curvature, self.unit)


class Aim(NamedTuple):
    """What stays the same while one alpha is solved."""

    problem: Problem
    stage: Stage
    columns: Columns
    task: Task
    alpha: Array
    penalty: Penalty
    is_rough: Array


class Descent(NamedTuple):
    model: Model
    position: Position
    correlation: PerSlot
    mixing: Mixing
    error: Scalar
    """The position's largest, as the model sees it."""
    bound: Scalar
    """One that is sure not to be too low."""
    amplification: Scalar
    """As in `Sensitivity`, in the model's unit."""
    newton_step: Array | None = None
    """The model's next, if it is known to keep the support. A trace never knows."""
    steps: Any = np.int32(0)
    """Those at this alpha, after any along the trend."""
    finished: Any = np.False_
    trend: tuple[tuple[Array, Array], ...] = ()
    """The last two alphas with their answers, if they are known."""

    @classmethod
    def start(cls, problem: Problem, columns: Columns, task: Task, model: Model) -> "Descent":
        coef, loss, fitted = task.coef, problem.loss, columns.apply(task.coef)
        expansion = loss.expanded(fitted, task.intercept, differentiable=False)
        position, size = Position(coef, fitted, expansion), loss.size(coef)
        correlation = columns.correlate(expansion.residual)
        return cls(model, position, correlation, Mixing.empty(coef), size, size, 1 + 0 * size)


def descend(aim: Aim, state: Descent, is_wanted: Array) -> Descent:
    def unfinished(state: Descent) -> Array:
        goes_on = ~state.finished & (state.steps < newton_steps(aim.stage))
        coef, _, expansion = state.position
        if known(~goes_on | (expansion.value > PERFECT_FIT)):
            return goes_on
        penalty = aim.alpha * aim.penalty.value(coef)
        return goes_on & ~is_separated(aim.problem.loss, expansion.value, penalty)

    move = _along_trend(state.trend, aim.alpha)
    state = state._replace(newton_step=move, steps=np.int32(move is None) - 1, finished=~is_wanted)
    state = while_loop(unfinished, lambda state: _step(aim, state), state)
    if known(state.finished & ~aim.is_rough & (aim.alpha > 0)):
        return state._replace(trend=(*state.trend[-1:], (aim.alpha, state.position.coef)))
    return state._replace(trend=())


def _along_trend(trend: tuple, alpha: Array) -> Array | None:
    """A move that goes on as the path has, without changing a sign. It spares about one step."""
    if len(trend) < 2:
        return None
    (first_alpha, first), (last_alpha, last) = trend
    if not (last.any() and first_alpha > last_alpha > alpha > _TREND_REACH * last_alpha):
        return None
    move = (last - first) * min(
        math.log(alpha / last_alpha) / math.log(last_alpha / first_alpha), 2
    )
    return move * ((last + move) * last > 0)


def _step(aim: Aim, state: Descent) -> Descent:
    """Solve the model, move towards its answer, and judge the point that is reached."""
    loss, start, model = aim.problem.loss, state.position, state.model
    size = loss.size(start.coef)
    is_new = model.excess_steps >= hessian_cost(len(start.fitted), model.inner.size)
    is_new &= state.steps >= 0
    if state.newton_step is not None and not is_new:
        answer, judge = start.coef + state.newton_step, model.inner.judge(aim.stage)
    else:
        is_new |= ~model.inner.can_start_from(start.coef)
        state = updated_if(is_new, lambda state: _with_new_hessian(aim, state), state)
        inner, answer, judge = _model_answer(aim, state, size)
        model = replace(state.model, inner=inner)

    mixing = state.mixing.after(start.coef, answer, (state.steps > 0) & ~is_new)
    is_mixed = (mixing.count > 0) & (state.steps >= 0)
    target = answer if known(~is_mixed) else mixing.mixed()
    position, length = line_search(loss, aim.columns, aim.penalty, start, target, size, is_mixed)
    correlation = aim.columns.correlate(position.expansion.residual)
    reached = state._replace(model=model, position=position, correlation=correlation, mixing=mixing)
    reached, distortion = _judged(aim, start, reached, answer, judge, length, size)

    is_slow = (state.steps > 0) & ~reached.finished & (reached.error > _SLOW * state.error)
    must_renew = is_slow | (length < 1) | (distortion > _DISTORTED)
    excess_steps = choose(must_renew, np.inf, model.excess_steps + (state.steps >= _USUAL_STEPS))
    damping = model.damping
    if not loss.family.is_likelihood:
        xp = namespace(size)
        more = xp.maximum(damping, _LEAST_DAMPING * model.unit) / xp.maximum(length, _LEAST_DAMPING)
        damping = choose((length < 1) & ~is_mixed, more / _DAMPING_DECAY, damping)
    model = replace(model, excess_steps=excess_steps, damping=damping)
    return reached._replace(model=model, steps=state.steps + 1)


def _with_new_hessian(aim: Aim, state: Descent) -> Descent:
    (coef, _, expansion), damping = state.position, _DAMPING_DECAY * state.model.damping
    curvature, unit = aim.problem.loss.model_curvature(expansion.curvature, damping)
    problem = aim.problem.with_hessian(curvature, unit)
    inner = state.model.inner.with_new_gram(problem, aim.stage, aim.alpha, coef)
    model = Model(inner, curvature, unit, damping, aim.alpha, np.float64(0))  # type: ignore[arg-type]
    return state._replace(model=model, mixing=Mixing.empty(coef))


def _model_answer(aim: Aim, state: Descent, size: Array) -> tuple[Any, ...]:
    """The inner set after it has solved the model, its answer, and its `Judge`."""
    model, (coef, fitted, expansion), loss = state.model, state.position, aim.problem.loss
    problem = replace(model.of(aim.problem), alpha=aim.alpha[None])
    if aim.stage.method == "products":
        # Least squares on this working response is the model. Pivots need only its correlations.
        response = fitted + expansion.residual / (model.unit * model.curvature.rows.ravel())
        squares = SquaredError(loss.null_intercept, response, loss.null_size**2 / 2, coef)
        problem = replace(problem, data=replace(problem.data, loss=squares))
    penalty = aim.penalty.over(model.unit[None])
    task = aim.task._replace(
        penalty=penalty,
        thresholds=penalty.thresholds,
        n_alphas=np.int32(1),
        coef=coef,
        correlation=state.correlation / model.unit,
        slack=_ROUNDING * size,
        is_first=np.False_,
    )
    return model.inner.stepped(problem, aim.stage, task)


def _judged(
    aim: Aim, start: Position, state: Descent, answer: Array, judge: Any, length: Array, size: Array
) -> tuple[Descent, Any]:
    """The state with its error and whether it has `finished`, and its model's distortion."""
    loss, penalty, model = aim.problem.loss, aim.penalty, state.model
    xp, (coef, fitted, expansion) = namespace(size), state.position
    unbalanced = imbalance(penalty, coef, state.correlation) / model.unit
    error, amplification, change = judge(unbalanced)
    error += expansion.error * amplification
    largest, worst = peak(coef), peak(unbalanced) + expansion.error
    # The model says nothing of a point that has another support than its answer.
    is_unknown = (length < 1) if known(length == 1) else (xp.sign(coef) != xp.sign(answer)).any()
    if loss.family.is_likelihood:
        is_unknown |= model.unit < VANISHED * loss.null_curvature
    else:
        is_hidden = model.damping / model.unit * amplification > _HIDING
        is_unknown |= is_hidden & (worst > RESOLUTION * size)

    # One alpha alone is worth a few more steps: they make the answer all but exact.
    tol = aim.task.tol
    close = tol if len(aim.problem.alpha) > 1 else xp.minimum(tol, tol * tol)
    allowed = _SHARE_OF_TOL * xp.maximum(close, RESOLUTION) * largest + _ROUNDING * size
    finished, bound = aim.is_rough & (error <= _ROUGH * largest) & ~is_unknown, size
    distortion: Any = 1.0
    if not known((error > allowed) & (worst > _ROUNDING * size)):
        # The model's Newton step understates the true one by at most the ratio of their curvatures.
        distortion = _distortion(aim, model, expansion, amplification)
        is_still = peak(answer - start.coef) <= _ROUNDING * size * amplification
        if loss.family.is_likelihood:
            move = model.curvature.relative((fitted - start.fitted).reshape(loss.target.shape))
            is_unknown |= (abs(move) * (loss.weights > 0)).max() * distortion > _RUNAWAY_MOVE
        bound = choose(is_unknown | (distortion > _DISTORTED), size, error * distortion)
        is_close = bound <= allowed
        if not known(~is_close):
            is_close &= _is_clear(aim, state, bound, worst, size)
        finished |= is_close | (is_still & (worst <= _ROUNDING * size) & (distortion <= _DISTORTED))

    step = None
    if change is not None and known(~finished & (length == 1)):
        step = _if_same_support(aim, state, change)
    error = choose(is_unknown, size, xp.minimum(error, size))
    judged = state._replace(
        error=error,
        bound=xp.minimum(bound, size),
        amplification=amplification,
        newton_step=step,
        finished=finished,
    )
    return judged, distortion


def _distortion(aim: Aim, model: Model, expansion: Expansion, amplification: Array) -> Array:
    """The most by which the model's Hessian may exceed the true one, as a factor."""
    xp, own, ridges = namespace(amplification), model.curvature, aim.problem.penalty.ridges
    # Up to `_DISTORTED`, a curvature this far below the Hessian's least is too small to matter.
    negligible = model.unit / (2 * _DISTORTED * amplification)
    ratios = own.rows * (own.weights > 0) / (expansion.curvature + negligible)
    ratio = xp.maximum(ratios.max() * model.unit, 1)
    if ridges is None:
        return ratio
    is_larger = ridges.any() & (model.alpha > aim.alpha)
    return xp.maximum(ratio, choose(is_larger, model.alpha / aim.alpha, 1.0))


def _is_clear(aim: Aim, state: Descent, error: Array, unbalanced: Array, size: Array) -> Array:
    """Whether the gap is small, and no zero is so near its threshold that it needs more digits."""
    loss, penalty, unit = aim.problem.loss, aim.penalty, state.model.unit
    xp, (coef, _, expansion) = namespace(size), state.position
    excess = maximum(xp.where(coef == 0, penalty.excess(state.correlation), -np.inf)) / unit
    doubt = 4 * (unbalanced + (error * unbalanced) ** 0.5)
    slack = unit * xp.minimum(2 * unbalanced + _ROUNDING * size, RESOLUTION * size)
    evaluation = loss.evaluation(expansion, state.correlation, unit)
    is_tight = duality_gap(loss, penalty, coef, evaluation, slack) <= aim.task.tol
    is_resolved = xp.maximum(excess, unbalanced) <= _TIED * size
    return is_tight & ((excess < -doubt) | is_resolved)


def _if_same_support(aim: Aim, state: Descent, change: Array) -> Array | None:
    """The model's Newton step, unless some feature would enter or leave on the way."""
    coef, sign = state.position.coef, state.model.inner.sign
    excess = aim.penalty.excess(state.correlation + state.model.unit * change)
    keeps = np.where(sign, sign * (coef + change), -excess).min() > 0
    return change * abs(sign) if keeps and not state.model.inner.worn else None
