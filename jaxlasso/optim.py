"""Optax optimisers for a smooth loss plus an L1 penalty.

Each takes its ordinary step on the loss, and then soft-thresholds by the penalty times the step
length that each coordinate really took. That gives exact zeros, and the Lasso's fixed point.
Leave the penalty out of the loss, pass `params` to `update`, and put these last in a chain.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxlasso.api.building_blocks import soft_threshold
from jaxlasso.backend.arrays import exact_numerics

__all__ = ["ProximalState", "proximal_adam", "proximal_sgd"]


class ProximalState(NamedTuple):
    """The number of steps taken, and the state of the underlying optimiser."""

    steps: jax.Array
    inner: optax.OptState


def proximal_sgd(
    learning_rate: optax.ScalarOrSchedule,
    alpha: optax.ScalarOrSchedule,
    *,
    momentum: float | None = None,
    nesterov: bool = False,
    mask: Any = None,
    penalty_weights: Any = None,
) -> optax.GradientTransformation:
    """Proximal gradient descent on `loss + alpha * sum(penalty_weights * |params|)`.

    Momentum lengthens a steady step by `1 / (1 - momentum)`, and the threshold with it.

    Args:
        learning_rate: A number or a schedule.
        alpha: The strength of the penalty: a number or a schedule.
        momentum: As in `optax.sgd`.
        nesterov: As in `optax.sgd`.
        mask: Which parameters to penalise: booleans in a prefix of the parameters' tree, or a
            function of the parameters that gives them. The others take plain steps.
        penalty_weights: Multipliers of `alpha`, in the same form as `mask`. `inf` holds a
            parameter at 0.

    Examples:
        >>> optimiser, params = proximal_sgd(1.0, alpha=1.0), jnp.zeros(2)
        >>> gradient = params - jnp.array([3.0, 0.5])
        >>> updates, _ = optimiser.update(gradient, optimiser.init(params), params)
        >>> optax.apply_updates(params, updates).tolist()
        [2.0, 0.0]
    """
    inner = optax.identity() if momentum is None else optax.trace(momentum, nesterov)
    stretch = 1 if momentum is None else 1 / (1 - momentum)

    def stretches(state: optax.OptState, params: Any) -> Any:
        return jax.tree.map(lambda _: stretch, params)

    return _proximal(inner, stretches, learning_rate, alpha, mask, penalty_weights)


def proximal_adam(
    learning_rate: optax.ScalarOrSchedule,
    alpha: optax.ScalarOrSchedule,
    *,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    mask: Any = None,
    penalty_weights: Any = None,
) -> optax.GradientTransformation:
    """Adam, with each coordinate's threshold divided by `sqrt(nu_hat) + eps`, as its step is.

    `b1`, `b2` and `eps` are as in `optax.adam`, and the other arguments as in `proximal_sgd`.
    """

    def stretches(state: Any, params: Any) -> Any:
        nu_hat = optax.tree.bias_correction(state.nu, b2, state.count)
        return jax.tree.map(lambda nu: 1 / (jnp.sqrt(nu) + eps), nu_hat)

    inner = optax.scale_by_adam(b1, b2, eps)
    return _proximal(inner, stretches, learning_rate, alpha, mask, penalty_weights)


def _per_parameter(setting: Any, params: Any) -> Any:
    if callable(setting) and jax.tree_util.all_leaves([setting]):
        setting = setting(params)
    return jax.tree.broadcast(1 if setting is None else setting, params)


def _proximal(
    inner: optax.GradientTransformation,
    stretches: Callable[[Any, Any], Any],
    learning_rate: optax.ScalarOrSchedule,
    alpha: optax.ScalarOrSchedule,
    mask: Any,
    penalty_weights: Any,
) -> optax.GradientTransformation:
    """`stretches` gives each coordinate's step length, over the learning rate."""
    if isinstance(alpha, int | float) and not alpha >= 0:
        raise ValueError(f"alpha must be at least 0, not {alpha}.")

    def init(params: Any) -> ProximalState:
        return ProximalState(jnp.zeros((), jnp.int32), inner.init(params))

    @exact_numerics
    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, ProximalState]:
        if params is None:
            raise ValueError(
                "A proximal step needs the parameters: call update(grads, state, params)."
            )
        rate, strength = (x(state.steps) if callable(x) else x for x in (learning_rate, alpha))
        directions, inner_state = inner.update(updates, state.inner, params)

        def step(param: Any, direction: Any, stretch: Any, penalised: Any, weight: Any) -> Any:
            threshold = jnp.where(jnp.isinf(weight), jnp.inf, rate * strength * stretch * weight)
            threshold = jnp.where(penalised, threshold, 0)
            moved = -direction * rate
            shrunk = soft_threshold(param + moved, threshold) - param
            return jnp.where(threshold == 0, moved, shrunk).astype(jnp.result_type(param))

        settings = _per_parameter(mask, params), _per_parameter(penalty_weights, params)
        steps = jax.tree.map(step, params, directions, stretches(inner_state, params), *settings)
        return steps, ProximalState(jnp.asarray(optax.safe_increment(state.steps)), inner_state)

    return optax.GradientTransformation(init, update)
