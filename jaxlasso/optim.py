"""Optax optimisers for a smooth loss plus an L1 or a group penalty.

Each takes its ordinary step on the loss, and then soft-thresholds by the penalty times the step
length that each coordinate really took. That gives exact zeros, and the Lasso's fixed point.
Leave the penalty out of the loss, pass `params` to `update`, and put these last in a chain.
Anything before them that shrinks the gradient, as clipping may, strengthens the penalty.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxlasso.api.building_blocks import soft_threshold
from jaxlasso.backend.arrays import exact_numerics
from jaxlasso.objective.group_penalty import shrink_groups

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
    group_axis: Any = None,
) -> optax.GradientTransformationExtraArgs:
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
        group_axis: An axis whose slices go to 0 as wholes, in the same form as `mask`, with None
            for a parameter that has no groups. A slice's penalty is
            `alpha * sqrt(size) * norm(penalty_weights * slice)`. For a layer's weights of shape
            `(inputs, outputs)`, 0 selects inputs and 1 selects outputs.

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

    return _proximal(inner, stretches, learning_rate, alpha, mask, penalty_weights, group_axis)


def proximal_adam(
    learning_rate: optax.ScalarOrSchedule,
    alpha: optax.ScalarOrSchedule,
    *,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    mask: Any = None,
    penalty_weights: Any = None,
    group_axis: Any = None,
) -> optax.GradientTransformationExtraArgs:
    """Adam, with each coordinate's threshold divided by `sqrt(nu_hat) + eps`, as its step is.

    `b1`, `b2` and `eps` are as in `optax.adam`, and the other arguments as in `proximal_sgd`.
    """

    def stretches(state: Any, params: Any) -> Any:
        nu_hat = optax.tree.bias_correction(state.nu, b2, state.count)
        return jax.tree.map(lambda nu: 1 / (jnp.sqrt(nu) + eps), nu_hat)

    inner = optax.scale_by_adam(b1, b2, eps)
    return _proximal(inner, stretches, learning_rate, alpha, mask, penalty_weights, group_axis)


def _per_parameter(setting: Any, params: Any, default: Any) -> Any:
    """A None inside the tree is a value only if it is the default too."""
    if callable(setting) and jax.tree_util.all_leaves([setting]):
        setting = setting(params)
    setting = default if setting is None else setting
    return jax.tree.broadcast(setting, params, is_leaf=lambda value: value is None is default)


def _axes_within_groups(group_axis: int | None, shape: tuple[int, ...]) -> tuple[int, ...]:
    if group_axis is None or not shape:
        return ()
    if type(group_axis) is bool or group_axis not in range(-len(shape), len(shape)):
        raise ValueError(
            f"group_axis={group_axis!r} is no axis of a parameter of shape {shape}. Give each "
            "parameter an integer, or None if it has no groups."
        )
    return tuple(axis for axis in range(len(shape)) if axis != group_axis % len(shape))


def _shrink_slices(z: Any, length: Any, weight: Any, within: tuple[int, ...]) -> Any:
    """The proximal step of `sqrt(size) * norm(weight * w)`, with a `length` for each entry."""
    z, is_held = z.astype(jnp.promote_types(z.dtype, jnp.float32)), jnp.isinf(weight)
    z, weight = jnp.where(is_held, 0, z), jnp.where(is_held, 0, weight).astype(z.real.dtype)
    size = math.prod(z.shape[axis] for axis in within)
    sums = functools.partial(jnp.sum, axis=within, keepdims=True)
    return shrink_groups(z, size**0.5 * weight, jnp.asarray(length, weight.dtype), sums)


def _proximal(
    inner: optax.GradientTransformation,
    stretches: Callable[[Any, Any], Any],
    learning_rate: optax.ScalarOrSchedule,
    alpha: optax.ScalarOrSchedule,
    mask: Any,
    penalty_weights: Any,
    group_axis: Any,
) -> optax.GradientTransformationExtraArgs:
    """`stretches` gives each coordinate's step length, over the learning rate."""
    if isinstance(alpha, int | float) and not alpha >= 0:
        raise ValueError(f"alpha must be at least 0, not {alpha}.")

    def init(params: Any) -> ProximalState:
        return ProximalState(jnp.zeros((), jnp.int32), inner.init(params))

    @exact_numerics
    def update(
        updates: Any, state: Any, params: Any = None, **extra_args: Any
    ) -> tuple[Any, ProximalState]:
        if params is None:
            raise ValueError(
                "A proximal step needs the parameters: call update(grads, state, params)."
            )
        rate, strength = (x(state.steps) if callable(x) else x for x in (learning_rate, alpha))
        directions, inner_state = inner.update(updates, state.inner, params)

        def step(
            param: Any, direction: Any, stretch: Any, penalised: Any, weight: Any, axis: int | None
        ) -> Any:
            moved, weight = -direction * rate, jnp.where(penalised, weight, 0)
            unweighted = rate * strength * stretch
            threshold = jnp.where(jnp.isinf(weight), jnp.inf, unweighted * weight)
            if within := _axes_within_groups(axis, jnp.shape(param)):
                shrunk = _shrink_slices(param + moved, unweighted, weight, within)
            else:
                shrunk = soft_threshold(param + moved, threshold)
            return jnp.where(threshold == 0, moved, shrunk - param).astype(jnp.result_type(param))

        defaults = (mask, True), (penalty_weights, 1), (group_axis, None)
        settings = (_per_parameter(setting, params, default) for setting, default in defaults)
        steps = jax.tree.map(step, params, directions, stretches(inner_state, params), *settings)
        return steps, ProximalState(jnp.asarray(optax.safe_increment(state.steps)), inner_state)

    return optax.GradientTransformationExtraArgs(init, update)
