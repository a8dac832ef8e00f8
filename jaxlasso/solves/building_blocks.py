"""The pieces that the solvers are made of, for writing a loop of your own."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxlasso.problem.arrays import Array, exact_numerics
from jaxlasso.problem.data import moments_of
from jaxlasso.problem.moments import Moments
from jaxlasso.problem.objective import Problem, penalise
from jaxlasso.solvers import steps
from jaxlasso.solvers.steps import State
from jaxlasso.solves.inputs import Inputs, compiled
from jaxlasso.solves.model import weights_from
from jaxlasso.solves.options import Model, as_numbers, as_optional, model_from


@exact_numerics
def soft_threshold(z: ArrayLike, threshold: ArrayLike) -> jax.Array:
    """`sign(z) * max(|z| - threshold, 0)`: the proximal operator of the L1 norm.

    Examples:
        >>> soft_threshold(jnp.array([-3.0, 0.5, 2.0]), 1.0).tolist()
        [-2.0, 0.0, 1.0]
    """
    return steps.shrink(jnp.asarray(z), jnp.asarray(threshold))


@exact_numerics
def adaptive_weights(pilot: ArrayLike, nu: ArrayLike = 1.0, eps: ArrayLike = 1e-8) -> jax.Array:
    """`1 / (|pilot| + eps)**nu`: the Adaptive Lasso's penalty on each feature.

    Examples:
        >>> adaptive_weights(jnp.array([2.0, -0.5]), nu=2).tolist()
        [0.25, 4.0]
    """
    return weights_from(jnp.asarray(pilot) * 1.0, jnp.asarray(nu), jnp.asarray(eps))


@compiled
def _make_problem(inputs: Inputs, model: Model, alpha: Array) -> Problem:
    problem = penalise(inputs.prepared(model), model.penalty, alpha)
    valid = problem.valid & (alpha >= 0) & jnp.isfinite(alpha)
    return dataclasses.replace(problem, design=problem.design.for_products(), valid=valid)


def make_problem(
    X: Any,
    y: ArrayLike | None,
    alpha: ArrayLike,
    *,
    l1_ratio: ArrayLike = 1.0,
    penalty_weights: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    positive: bool = False,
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
    inputs = Inputs.of(X, y, sample_weight)
    dtype, size = inputs.dtype, inputs.n_features
    model = model_from(dtype, size, l1_ratio, penalty_weights, fit_intercept, standardize, positive)
    return _make_problem(inputs, model, as_numbers("alpha", alpha, dtype))


@compiled
def _init_state(problem: Problem, init: Array | None) -> State:
    norm = problem.design.scaling.norm
    coef = jnp.zeros_like(norm) if init is None else problem.feasible(init * norm)
    return steps.state_at(problem, jnp.where(problem.valid, coef, jnp.nan))


def init_state(problem: Problem, init: ArrayLike | None = None) -> State:
    """The state at `init`, in the units of `X`, or at 0."""
    return _init_state(problem, as_optional("init", init, problem.l1.dtype, problem.l1.shape))


@compiled
def cd_step(problem: Problem, state: State) -> State:
    """One cyclic sweep of coordinate descent on the running residual `r`.

    For the Lasso, each coordinate in turn becomes
    `soft_threshold(X_j @ r + (X_j @ X_j) * w_j, n * alpha) / (X_j @ X_j)`.
    """
    return steps.coordinate_sweep(problem, state)


@compiled
def fista_step(problem: Problem, state: State) -> State:
    """One accelerated proximal gradient step. It finds its length, and restarts on overshoot."""
    return steps.proximal_gradient_step(problem, state)


@compiled
def duality_gap(problem: Problem, state: State) -> jax.Array:
    """A bound on how far the objective is above its minimum, over the objective at `coef = 0`.

    The dual point is the residual, projected off every unpenalised column and scaled until it is
    feasible.
    """
    return jnp.where(problem.valid, steps.gap_at(problem, state), jnp.nan)


@compiled
def _moments(inputs: Inputs) -> Moments:
    result = moments_of(inputs.X, inputs.y, inputs.sample_weight)
    if inputs.sample_weight is None:
        return result
    # A NaN weight survives every merge, and makes the solve invalid.
    weight = jnp.where(inputs.sample_weight.min() >= 0, result.weight, jnp.nan)
    return dataclasses.replace(result, weight=weight)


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
    return _moments(Inputs.of(X, y, sample_weight))
