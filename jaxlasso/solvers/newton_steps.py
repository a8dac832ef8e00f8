"""Solving one alpha on a working set, by steps towards the optimum of a quadratic model.

The model has the true gradient. It keeps its Hessian from step to step and from alpha to alpha,
until a new one would cost less than the steps that it saves.
"""

import math
from typing import Any

import numpy as np

from jaxlasso.backend.arrays import namespace
from jaxlasso.backend.flow import choose, known, updated_if, while_loop
from jaxlasso.backend.types import Array, abs, replace
from jaxlasso.objective.losses import SquaredError
from jaxlasso.objective.optimality import imbalance
from jaxlasso.objective.separation import PERFECT_FIT, is_separated
from jaxlasso.solvers.line_search import line_search
from jaxlasso.solvers.mixing import Mixing
from jaxlasso.solvers.newton_accuracy import MAX_DISTORTION, accuracy_of
from jaxlasso.solvers.newton_state import ROUNDING, Aim, Descent, QuadraticModel
from jaxlasso.solvers.plan import hessian_cost, max_newton_steps
from jaxlasso.solvers.working_set import StepFromImbalance

# Steps that an alpha takes even with a new Hessian. Only those beyond count against an old one.
_USUAL_STEPS = 3
# A Hessian is replaced at once if a step leaves this share of the error.
_SLOW = 0.5
# An alpha starts along the trend of the last two if it is above this share of the last. It goes at
# most the second number times as far as they were apart.
_TREND_REACH = 0.7
_TREND_LENGTH = 2
# Each new Hessian has this share of the last one's damping. After a step that was too long, it has
# at least the second number times the mean curvature.
_DAMPING_DECAY = 0.1
_LEAST_DAMPING = 1e-3


def descend(aim: Aim, state: Descent, is_wanted: Array) -> Descent:
    def unfinished(state: Descent) -> Array:
        goes_on = ~state.accuracy.suffices & (state.steps < max_newton_steps(aim.stage))
        coef, _, expansion = state.position
        if known(~goes_on | (expansion.value > PERFECT_FIT)):
            return goes_on
        penalty = aim.alpha * aim.penalty.value(coef)
        return goes_on & ~is_separated(aim.problem.loss, expansion.value, penalty)

    # The last alpha's bound says nothing of this one, unless it is only there to fill a run.
    bound = choose(is_wanted, aim.problem.loss.size(state.position.coef), state.accuracy.bound)
    state = state._replace(
        accuracy=state.accuracy._replace(suffices=~is_wanted, bound=bound),
        steps=np.int32(0),
        newton_step=None,
        trend_move=_along_trend(state.trend, aim.alpha),
    )
    state = while_loop(unfinished, lambda state: _step(aim, state), state)
    if known(state.accuracy.suffices & ~aim.is_rough & (aim.alpha > 0)):
        return state._replace(trend=(*state.trend[-1:], (aim.alpha, state.position.coef)))
    return state._replace(trend=())


def _along_trend(trend: tuple, alpha: Array) -> Array | None:
    """A move that goes on as the path has, without changing a sign. It spares about one step."""
    if len(trend) < 2:
        return None
    (first_alpha, first), (last_alpha, last) = trend
    if not (last.any() and first_alpha > last_alpha > alpha > _TREND_REACH * last_alpha):
        return None
    length = math.log(alpha / last_alpha) / math.log(last_alpha / first_alpha)
    move = (last - first) * min(length, _TREND_LENGTH)
    return move * ((last + move) * last > 0)


def _step(aim: Aim, state: Descent) -> Descent:
    """Solve the model, move towards its answer, and see how near the optimum that is."""
    loss, start, is_trend = aim.problem.loss, state.position, state.trend_move is not None
    xp, size = namespace(start.coef), loss.size(start.coef)
    is_new = state.model.excess_steps >= hessian_cost(len(start.fitted), state.model.inner.size)
    move = state.trend_move if is_trend else state.newton_step
    if move is not None and (is_trend or not is_new):
        model, answer = state.model, start.coef + move
        step_from = model.inner.step_from(aim.stage)
    else:
        is_new |= ~state.model.inner.can_start_from(start.coef)
        state = updated_if(is_new, lambda state: _with_new_hessian(aim, state), state)
        inner, answer, step_from = _model_answer(aim, state, size)
        model = replace(state.model, inner=inner)

    mixing = state.mixing.after(start.coef, answer, (state.steps > 0) & ~is_new)
    is_mixed = (mixing.count > 0) & (not is_trend)
    target = answer if known(~is_mixed) else mixing.mixed()
    position, length = line_search(loss, aim.columns, aim.penalty, start, target, size, is_mixed)
    correlation = aim.columns.correlate(position.expansion.residual)
    steps = state.steps + (not is_trend)
    reached = Descent(
        model, position, correlation, mixing, state.accuracy, steps, trend=state.trend
    )

    step = step_from(imbalance(aim.penalty, position.coef, correlation) / model.unit)
    is_whole = length == 1
    has_support = is_whole if known(is_whole) else (xp.sign(position.coef) == xp.sign(answer)).all()
    accuracy = accuracy_of(aim, start, reached, step, size, has_support)
    newton_step = None
    if step.change is not None and known(~accuracy.suffices & is_whole):
        newton_step = _if_same_support(aim, reached, step.change)

    is_slow = (state.steps > 0) & (accuracy.estimate > _SLOW * state.accuracy.estimate)
    is_spent = (is_slow & ~accuracy.suffices) | ~is_whole | (accuracy.distortion > MAX_DISTORTION)
    excess_steps = choose(is_spent, np.inf, model.excess_steps + (state.steps >= _USUAL_STEPS))
    damping = model.damping
    if not loss.family.is_likelihood:
        more = xp.maximum(damping, _LEAST_DAMPING * model.unit) / xp.maximum(length, _LEAST_DAMPING)
        damping = choose(~is_whole & ~is_mixed, more / _DAMPING_DECAY, damping)
    model = replace(model, excess_steps=excess_steps, damping=damping)
    return reached._replace(model=model, accuracy=accuracy, newton_step=newton_step)


def _with_new_hessian(aim: Aim, state: Descent) -> Descent:
    (coef, _, expansion), damping = state.position, _DAMPING_DECAY * state.model.damping
    curvature, unit = aim.problem.loss.model_curvature(expansion.curvature, damping)
    problem = aim.problem.with_hessian(curvature, unit)
    inner = state.model.inner.with_new_gram(problem, aim.stage, aim.alpha, coef)
    model = QuadraticModel(inner, curvature, unit, damping, aim.alpha, np.float64(0))
    return state._replace(model=model, mixing=Mixing.empty(coef))


def _model_answer(aim: Aim, state: Descent, size: Array) -> tuple[Any, Array, StepFromImbalance]:
    """What the inner set's `stepped` gives for the model."""
    model, (coef, fitted, expansion), loss = state.model, state.position, aim.problem.loss
    problem = replace(model.as_problem(aim.problem), alpha=aim.alpha[None])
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
        slack=ROUNDING * size,
        is_first=np.False_,
    )
    return model.inner.stepped(problem, aim.stage, task)


def _if_same_support(aim: Aim, state: Descent, change: Array) -> Array | None:
    """The model's Newton step, unless some feature would enter or leave on the way."""
    coef, sign = state.position.coef, state.model.inner.sign
    excess = aim.penalty.excess(state.correlation + state.model.unit * change)
    keeps = np.where(sign, sign * (coef + change), -excess).min() > 0
    return change * abs(sign) if keeps and not state.model.inner.worn else None
