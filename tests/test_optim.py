import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxlasso.optim import proximal_adam, proximal_sgd
from tests import oracles
from tests.datasets import simulated

DECAY = optax.cosine_decay_schedule(0.02, 6000, alpha=0.01)
OPTIMISERS = {
    "sgd": functools.partial(proximal_sgd, 0.03),
    "momentum": functools.partial(proximal_sgd, 0.01, momentum=0.9),
    "nesterov": functools.partial(proximal_sgd, DECAY, momentum=0.8, nesterov=True),
    "adam": functools.partial(proximal_adam, DECAY),
}
every_optimiser = pytest.mark.parametrize("build", OPTIMISERS.values(), ids=OPTIMISERS)


def train(optimiser, X, y):
    def loss(params):
        return jnp.mean((y - X @ params["coef"] - params["bias"]) ** 2) / 2

    def step(carry, _):
        updates, state = optimiser.update(jax.grad(loss)(carry[0]), carry[1], carry[0])
        return (optax.apply_updates(carry[0], updates), state), None

    params = {"coef": jnp.ones(X.shape[1], X.dtype), "bias": jnp.zeros((), X.dtype)}
    return jax.lax.scan(step, (params, optimiser.init(params)), length=6000)[0][0]


@every_optimiser
def test_the_fixed_point_is_the_lasso(build, dtype):
    X, y = simulated(60, 10, dtype=dtype)
    X -= X.mean(0)
    weights = np.r_[0, np.inf, np.linspace(0.5, 2, 8)]
    alpha = optax.linear_schedule(1.0, 0.2, 500)
    optimiser = build(
        alpha, mask={"coef": True, "bias": False}, penalty_weights={"coef": weights, "bias": 1}
    )
    params = train(optax.chain(optax.zero_nans(), optimiser), X, y)
    coef, intercept = oracles.exact_lasso(X, y, 0.2, penalty_weights=weights)
    assert 1 < np.count_nonzero(coef) < 9
    np.testing.assert_array_equal(params["coef"] != 0, coef != 0)
    np.testing.assert_allclose(
        np.append(params["coef"], params["bias"]), np.append(coef, intercept), atol=1e-3
    )
    assert params["coef"].dtype == dtype


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (proximal_adam, optax.adam),
        (functools.partial(proximal_sgd, momentum=0.5), functools.partial(optax.sgd, momentum=0.5)),
    ],
)
def test_unpenalised_parameters_take_optaxs_steps(ours, theirs):
    X, y = simulated(60, 10)
    masked = ours(1e-5, 5.0, mask=lambda params: jax.tree.map(lambda _: False, params))
    np.testing.assert_allclose(
        train(masked, X, y)["coef"], train(theirs(1e-5), X, y)["coef"], rtol=1e-9
    )


@every_optimiser
def test_mistakes_are_named(build):
    with pytest.raises(ValueError, match="alpha must be at least 0"):
        build(-1.0)
    optimiser = build(0.1)
    with pytest.raises(ValueError, match="needs the parameters"):
        optimiser.update(jnp.ones(2), optimiser.init(jnp.ones(2)))
