"""The pieces that the solvers are made of, for writing a loop of your own."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxlasso.api.execution import call, compiled
from jaxlasso.api.inputs import Inputs
from jaxlasso.api.model import weights_from
from jaxlasso.api.options import Model, model_from
from jaxlasso.api.targets import LossOption
from jaxlasso.api.values import as_numbers, as_optional
from jaxlasso.backend.arrays import exact_numerics, namespace
from jaxlasso.backend.types import Array, Scalar, pytree, replace
from jaxlasso.designs.moments import Moments, moments_of
from jaxlasso.objective.penalties import shrink
from jaxlasso.objective.problem import Problem, penalise
from jaxlasso.solvers import steps
from jaxlasso.solvers.sweeps import sweep


def _as_jax(value: Any) -> jax.Array:
    # JAX may read a NumPy array after the call that it was given to has returned.
    return jnp.asarray(value.copy() if isinstance(value, np.ndarray) else value)


@exact_numerics
def soft_threshold(z: ArrayLike, threshold: ArrayLike) -> jax.Array:
    """`sign(z) * max(|z| - threshold, 0)`: the proximal operator of the L1 norm.

    Examples:
        >>> soft_threshold(jnp.array([-3.0, 0.5, 2.0]), 1.0).tolist()
        [-2.0, 0.0, 1.0]
    """
    return jnp.asarray(shrink(_as_jax(z), _as_jax(threshold)))


@exact_numerics
def adaptive_weights(pilot: ArrayLike, nu: ArrayLike = 1.0, eps: ArrayLike = 1e-8) -> jax.Array:
    """`1 / (|pilot| + eps)**nu`: the Adaptive Lasso's penalty on each feature.

    Examples:
        >>> adaptive_weights(jnp.array([2.0, -0.5]), nu=2).tolist()
        [0.25, 4.0]
    """
    return jnp.asarray(weights_from(_as_jax(pilot) * 1.0, _as_jax(nu), _as_jax(eps)))


def _make_problem(inputs: Inputs, model: Model, alpha: Array) -> Problem:
    problem = penalise(inputs.prepared(model.fit_intercept, n_fits=0), model.penalty, alpha)
    valid = problem.valid & (alpha >= 0) & namespace(alpha).isfinite(alpha)
    return replace(problem, valid=valid).for_steps(inputs.dtype)


def make_problem(
    X: Any,
    y: ArrayLike | None,
    alpha: ArrayLike,
    *,
    loss: LossOption = "squared",
    offset: ArrayLike | None = None,
    l1_ratio: ArrayLike = 1.0,
    penalty_weights: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    positive: bool = False,
    bounds: Any = None,
    feature_groups: Any = None,
) -> Problem:
    """The problem that `solve_lasso` solves with these arguments, for the step functions.

    If a value is bad, every state of the problem has NaN coefficients and a NaN gap.

    Examples:
        >>> X = jnp.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
        >>> problem = make_problem(X, X @ jnp.array([3, 0.5]), 1.0)
        >>> state = jax.lax.while_loop(
        ...     lambda state: duality_gap(problem, state) > 1e-6,
        ...     lambda state: cd_step(problem, state),
        ...     init_state(problem),
        ... )
        >>> state.coef.tolist()
        [2.0, 0.0]
    """
    inputs = Inputs.of(X, y, sample_weight, loss, offset)
    options = fit_intercept, standardize, positive, bounds, feature_groups
    model = model_from(inputs.n_features, l1_ratio, penalty_weights, *options)
    return call(_make_problem, inputs, model, as_numbers("alpha", alpha))


@pytree
class State:
    """Where a solver stands. Built by `init_state`, and advanced by `cd_step` or `fista_step`.

    It holds nothing of the data, so on another problem of the same shape it is a warm start.

    Attributes:
        coef: The coefficients, in the units of `X`.
    """

    coef: Array
    last_move: Array
    momentum: Scalar
    curvature: Scalar


def _resumed(problem: Problem, state: State) -> tuple[steps.Objective, steps.Iterate]:
    """The iterate that `state` stands for on this problem."""
    design = problem.design
    objective = steps.Objective(
        design, problem.loss, problem.penalty.times(jnp.asarray(problem.alpha, state.coef.dtype))
    )
    iterate = steps.Iterate.at_rest(objective, problem.starting_point(state.coef))
    move = problem.starting_point(state.last_move, feasible=False)
    if problem.loss.is_quadratic:
        iterate = replace(iterate, last_correlation_move=-design.gram_product(move))
    return objective, replace(
        iterate, last_move=move, momentum=state.momentum, curvature=state.curvature
    )


def _state_of(problem: Problem, iterate: steps.Iterate) -> State:
    design = problem.design
    coef, move = (
        (scaled * design.scaling.inverse_norm).reshape(design.coef_shape)
        for scaled in (iterate.coef, iterate.last_move)
    )
    return State(jnp.where(problem.valid, coef, jnp.nan), move, iterate.momentum, iterate.curvature)


@compiled
def _init_state(problem: Problem, init: Array) -> State:
    scaling = problem.design.scaling
    coef = problem.starting_point(init.astype(scaling.norm.dtype)) * scaling.inverse_norm
    coef, one = coef.reshape(init.shape), jnp.ones((), coef.dtype)
    return State(jnp.where(problem.valid, coef, jnp.nan), jnp.zeros_like(coef), one, one)


def init_state(problem: Problem, init: ArrayLike | None = None) -> State:
    """The state at `init`, in the units of `X`. It is at 0 if that is None or not finite."""
    shape = problem.design.coef_shape
    start = as_optional("init", init, shape)
    return _init_state(problem, np.zeros(shape) if start is None else _as_jax(start))


@compiled
def cd_step(problem: Problem, state: State) -> State:
    """One cyclic sweep of coordinate descent on the running residual `r`.

    For the Lasso, each coordinate in turn becomes
    `soft_threshold(X_j @ r + (X_j @ X_j) * w_j, n * alpha) / (X_j @ X_j)`. For another loss
    the sweep is over its quadratic model, and is shortened if the objective would rise.
    """
    return _state_of(problem, sweep(*_resumed(problem, state)))


@compiled
def fista_step(problem: Problem, state: State) -> State:
    """One accelerated proximal gradient step. It finds its length, and restarts on overshoot."""
    return _state_of(problem, steps.differentiable_step(*_resumed(problem, state)))


@compiled
def duality_gap(problem: Problem, state: State) -> jax.Array:
    """A bound on how far the objective is above its minimum, over the objective at `coef = 0`.

    The dual point is the residual, projected off every unpenalised column and scaled until it is
    feasible.
    """
    return jnp.where(problem.valid, steps.gap_at(*_resumed(problem, state)), jnp.nan)


def _moments(inputs: Inputs) -> Moments:
    return moments_of(inputs.X, inputs.y, inputs.sample_weight)


def moments(X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Moments:
    """The sufficient statistics of a batch of rows, dense or sparse.

    Merge those of all batches, and pass the result to any solve as `X`, with `y=None`.

    Raises:
        MemoryError: If a matrix of `features x features` would not fit in memory.

    Examples:
        >>> from jaxlasso import solve_lasso
        >>> first, second = moments([[1], [1]], [3, 3]), moments([[-1], [-1]], [-3, -3])
        >>> solve_lasso(first.merge(second), None, 1.0).coef.tolist()
        [2.0]
    """
    inputs = Inputs.of(X, y, sample_weight)
    inputs.require_columns("moments")
    return call(_moments, inputs)
