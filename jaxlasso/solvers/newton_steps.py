"""Solving one alpha on a working set, by steps towards the optimum of a quadratic model.

The model has the true gradient. It keeps its Hessian from step to step and from alpha to alpha,
until a new one would cost less than the steps that it saves.
"""

from typing import Any

import numpy as np

from jaxlasso.backend.arrays import namespace
from jaxlasso.backend.flow import choose, known, updated_if, while_loop
from jaxlasso.backend.types import Array, replace
from jaxlasso.objective.optimality import imbalance
from jaxlasso.objective.separation import PERFECT_FIT, is_separated
from jaxlasso.solvers.coasting import along_trend, coasted
from jaxlasso.solvers.line_search import line_search
from jaxlasso.solvers.mixing import Mixing
from jaxlasso.solvers.newton_accuracy import MAX_DISTORTION, accuracy_of
from jaxlasso.solvers.newton_state import Aim, Descent, Move, QuadraticModel
from jaxlasso.solvers.plan import hessian_cost, max_newton_steps
from jaxlasso.solvers.working_set import StepFromImbalance

# Steps that an alpha takes even with a new Hessian. Only those beyond count against an old one.
_USUAL_STEPS = 3
# A Hessian is replaced at once if a step leaves this share of the error.
_SLOW = 0.5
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
        return goes_on & ~is_separated(
            aim.problem.loss, expansion.value, penalty, aim.penalty.has_caps
        )

    # The last alpha's bound says nothing of this one, unless it is only there to fill a run.
    bound = choose(is_wanted, aim.problem.loss.size(state.position.coef), state.accuracy.bound)
    state = state._replace(
        accuracy=state.accuracy._replace(suffices=~is_wanted, bound=bound),
        steps=np.int32(0),
    )
    state = while_loop(unfinished, lambda state: _step(aim, state), state)
    if known(state.accuracy.suffices & ~aim.is_rough & (aim.alpha > 0)):
        return state._replace(trend=(*state.trend[-1:], (aim.alpha, state.position.coef)))
    return state._replace(trend=())


def _step(aim: Aim, state: Descent) -> Descent:
    """Solve the model, move towards its answer, and see how near the optimum that is."""
    loss, start, model = aim.problem.loss, state.position, state.model
    xp, size, basic = namespace(start.coef), loss.size(start.coef), aim.penalty.basic
    is_sound = (model.excess_steps < np.inf) & model.inner.can_start_from(start.coef)
    is_new = ~is_sound | (model.excess_steps >= hessian_cost(len(start.fitted), model.inner.size))
    state = updated_if(is_new, lambda state: _with_new_hessian(aim, state), state)
    # After a step that failed, the next must be one that the line search can shorten.
    may_coast = loss.family.is_likelihood and model.inner.has_tableau and not aim.penalty.has_caps
    may_coast = may_coast and known(is_sound & ~aim.is_rough)
    move, step_from = _next_move(aim, state, size, is_new, may_coast)
    model = replace(state.model, inner=move.inner)

    position, length = line_search(
        loss, aim.columns, aim.penalty, start, move.target, size, move.is_speculative, move.drift
    )
    correlation = aim.columns.correlate(position.expansion.residual)
    steps = state.steps + max(move.steps, 1)
    reached = Descent(model, position, correlation, move.mixing, state.accuracy, steps, state.trend)

    step = step_from(imbalance(aim.penalty, position.coef, correlation) / model.unit)
    has_support = is_whole = length == 1
    if not known(is_whole):
        is_alike = xp.sign(position.coef) == xp.sign(move.answer)
        has_support = (is_alike & (basic(position.coef) == basic(move.answer))).all()
    accuracy = accuracy_of(aim, move.previous or start[:2], reached, step, size, has_support)

    is_slow = (state.steps > 0) & (accuracy.estimate > _SLOW * state.accuracy.estimate)
    is_spent = (is_slow & ~accuracy.suffices) | ~is_whole | (accuracy.distortion > MAX_DISTORTION)
    # Every rough step counts, since a round takes so few.
    excess = choose(state.steps >= _USUAL_STEPS, move.steps, steps - _USUAL_STEPS)
    excess = choose(aim.is_rough, 1, excess * (excess > 0))
    excess_steps, damping = choose(is_spent, np.inf, model.excess_steps + excess), model.damping
    if not loss.family.is_likelihood:
        more = xp.maximum(damping, _LEAST_DAMPING * model.unit) / xp.maximum(length, _LEAST_DAMPING)
        damping = choose(~is_whole & ~move.is_speculative, more / _DAMPING_DECAY, damping)
    model = replace(model, excess_steps=excess_steps, damping=damping)
    return reached._replace(model=model, accuracy=accuracy)


def _next_move(
    aim: Aim, state: Descent, size: Array, is_new: Any, may_coast: bool
) -> tuple[Move, StepFromImbalance]:
    """A move, and the Newton step of the working set that it leaves."""
    start, model = state.position, state.model
    # A new Hessian may be too ill-conditioned to have been pivoted on the support.
    is_pivoted = may_coast and (not is_new or model.inner.can_start_from(start.coef))
    move = along_trend(state, aim.alpha) if is_pivoted else None
    if move is None:
        inner, answer, step_from = model.solved(aim, start, state.correlation, size)
        mixing = state.mixing.after(start.coef, answer, (state.steps > 0) & ~is_new)
        move = Move(inner, answer, mixing.mixed(aim.penalty), mixing, mixing.count > 0)
        if not may_coast:
            return move, step_from
    move = coasted(aim, state, move, size)
    return move, move.inner.step_from(aim.stage)


def _with_new_hessian(aim: Aim, state: Descent) -> Descent:
    (coef, _, expansion), damping = state.position, _DAMPING_DECAY * state.model.damping
    curvature, unit = aim.problem.loss.model_curvature(expansion.curvature, damping)
    problem = aim.problem.with_hessian(curvature, unit)
    inner = state.model.inner.with_new_gram(problem, aim.stage, aim.alpha, coef)
    model = QuadraticModel(inner, curvature, unit, damping, aim.alpha, np.float64(0))
    return state._replace(model=model, mixing=Mixing.empty(coef))
