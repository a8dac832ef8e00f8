"""The tuned route for supports too large for a Gram matrix.

FISTA finds the support, and conjugate gradients finish on it. Both need only products with `X`.
"""

import dataclasses

import jax
import numpy as np

from jaxlasso.problem.arrays import (
    Array,
    choose,
    largest,
    namespace,
    on_host,
    pytree,
    spread_out,
    while_loop,
)
from jaxlasso.problem.certificate import scaled_gap
from jaxlasso.problem.linear import Krylov, conjugate_gradients, curvature_on
from jaxlasso.problem.objective import Problem
from jaxlasso.solvers.control import Control, Schedule
from jaxlasso.solvers.progress import Progress, Verdict
from jaxlasso.solvers.steps import State, mean_square, proximal_gradient_step, state_at

# A round takes FISTA steps until the violation has shrunk by this factor, or this many are taken.
_REDUCTION = 0.05
_MAX_STEPS = 200
# The smallest curvature that conjugate gradients meet may overstate the true one by this factor.
_CURVATURE_DOUBT = 10


def run_matrix_free_round(
    problem: Problem, schedule: Schedule, control: Control, progress: Progress
) -> Progress:
    xp = namespace(problem.l1)
    problem = problem.at(schedule.alphas[progress.done])
    if on_host(problem.l1):
        features = _likely_features(problem, progress)
        narrow = _narrowed(problem, features)
        coef, flattest = _improve(narrow, progress.coef[features], control)
        residual = problem.response.target - narrow.design.apply(coef)
        coef = spread_out(coef, features, len(problem.l1))
        correlation = problem.design.correlate(residual)
        error = problem.design.mean_square(problem.response, coef, residual)
    else:
        coef, flattest = _improve(problem, progress.coef, control)
        correlation, error = problem.design.evaluate(problem.response, coef)

    violation, rounding = _violations(problem, coef, correlation).max(), problem.rounding(coef)
    accurate = violation <= _tolerated(control, coef, flattest, rounding)
    slack = rounding + xp.where(accurate & (problem.thresholds == 0).any(), violation, 0)
    gap = scaled_gap(problem, coef, correlation, error, slack)
    certified = accurate & (gap <= control.tol)
    verdict = Verdict(coef, problem.objective(coef, error), gap, violation, violation, certified)
    verdict = jax.tree.map(lambda row: row[None], verdict)
    progress = progress.after(verdict, 1, problem, schedule, control)
    return dataclasses.replace(progress, coef=coef, correlation=correlation)


def _likely_features(problem: Problem, progress: Progress) -> Array:
    """The support, and as many again of the features nearest to entering."""
    promise = problem.pull(progress.correlation) - problem.thresholds
    support = progress.coef != 0
    promise[support] = np.inf
    count = min(2 * int(support.sum()) + 256, len(promise))
    return np.sort(largest(promise, count, count))


def _narrowed(problem: Problem, features: Array) -> Problem:
    return dataclasses.replace(
        problem,
        design=problem.design.restricted(features),
        l1=problem.l1[features],
        l2=problem.l2[features],
        excluded=problem.excluded[features],
    )


def _violations(problem: Problem, coef: Array, correlation: Array) -> Array:
    xp, thresholds = namespace(coef), problem.thresholds
    imbalance = abs(correlation - problem.ridges * coef - thresholds * xp.sign(coef))
    return xp.where(coef == 0, xp.maximum(problem.pull(correlation) - thresholds, 0), imbalance)


def _tolerated(control: Control, coef: Array, flattest: Array, rounding: Array) -> Array:
    """The violation that moves no coefficient by more than `tol`, where curvature is `flattest`."""
    allowed = control.tol * abs(coef).max() * flattest / _CURVATURE_DOUBT
    return namespace(coef).maximum(allowed, rounding)


@pytree
class _Descent:
    state: State
    steps: Array


def _improve(problem: Problem, coef: Array, control: Control) -> tuple[Array, Array]:
    """Better coefficients, and the least curvature found on their support."""
    xp = namespace(coef)

    def violation(state: State) -> Array:
        return _violations(problem, state.scaled_coef, state.correlation).max()

    state = state_at(problem, coef)
    enough = xp.maximum(_REDUCTION * violation(state), problem.rounding(coef))
    state = while_loop(
        lambda run: (run.steps < _MAX_STEPS) & (violation(run.state) > enough),
        lambda run: _Descent(proximal_gradient_step(problem, run.state), run.steps + 1),
        _Descent(state, xp.zeros((), "int32")),
    ).state
    return _newton(problem, state, control)


def _newton(problem: Problem, state: State, control: Control) -> tuple[Array, Array]:
    xp, coef, thresholds = namespace(state.scaled_coef), state.scaled_coef, problem.thresholds
    support, sign, rounding = coef != 0, xp.sign(coef), problem.rounding(coef)
    bounded = (thresholds > 0) | problem.positive
    imbalance = support * (state.correlation - problem.ridges * coef - thresholds * sign)

    def crossed(move: Array) -> Array:
        return bounded & (sign * (coef + move) < 0)

    def unfinished(run: Krylov) -> Array:
        tolerated = _tolerated(control, coef, run.flattest, rounding) / 2
        return (abs(run.residual).max() > tolerated) & ~crossed(run.solution).any()

    operator = curvature_on(problem.design, support, problem.ridges)
    run = conjugate_gradients(operator, imbalance, unfinished)
    moved = xp.where(crossed(run.solution), 0, coef + run.solution)
    residual = problem.response.target - problem.design.apply(moved)
    error = problem.design.mean_square(problem.response, moved, residual)
    better = problem.objective(moved, error) <= problem.objective(coef, mean_square(problem, state))
    return choose(better | ~crossed(run.solution).any(), moved, coef), run.flattest
