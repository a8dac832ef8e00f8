import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize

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


def minimise(optimiser, loss, params, n_steps):
    def step(carry, i):
        updates, state = optimiser.update(jax.grad(loss)(carry[0], i), carry[1], carry[0])
        return (optax.apply_updates(carry[0], updates), state), None

    return jax.lax.scan(step, (params, optimiser.init(params)), jnp.arange(n_steps))[0][0]


def train(optimiser, X, y):
    def loss(params, _):
        return jnp.mean((y - X @ params["coef"] - params["bias"]) ** 2) / 2

    params = {"coef": jnp.ones(X.shape[1], X.dtype), "bias": jnp.zeros((), X.dtype)}
    return minimise(optimiser, loss, params, 6000)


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
    with pytest.raises(ValueError, match=r"group_axis=1 is no axis of a parameter of shape \(2,"):
        build(0.1, group_axis=1).update(jnp.ones(2), optimiser.init(jnp.ones(2)), jnp.ones(2))


@pytest.mark.parametrize("name", ["momentum", "adam"])
def test_the_fixed_point_with_groups_is_the_group_lasso(name):
    """Targets of very different sizes give a group's coordinates very different steps."""
    rng, alpha = np.random.default_rng(0), 0.1
    X = rng.normal(size=(60, 8))
    Y = (X[:, :3] @ rng.normal(size=(3, 3)) + rng.normal(size=(60, 3))) * [2, 0.5, 0.05]
    weights = np.r_[0, np.inf, np.linspace(0.5, 2, 6)]
    optimiser = OPTIMISERS[name](alpha, penalty_weights=weights[:, None], group_axis=0)
    W = minimise(optimiser, lambda W, _: ((Y - X @ W) ** 2).sum() / 120, jnp.ones((8, 3)), 6000)

    W = np.asarray(W)
    pull, norms, limits = (
        X.T @ (Y - X @ W) / 60,
        np.linalg.norm(W, axis=1),
        alpha * 3**0.5 * weights,
    )
    kept = norms > 0
    assert 2 < kept.sum() < 7
    assert not kept[1]
    assert W[kept].all()
    balance = limits[kept, None] * W[kept] / norms[kept, None]
    np.testing.assert_allclose(pull[kept], balance, atol=1e-3)
    assert (np.linalg.norm(pull[~kept], axis=1) < limits[~kept]).all()


def test_a_group_step_is_exact_for_very_unequal_step_lengths():
    """Adam's first step is `-sign(gradient)`, of length `1 / |gradient|`."""
    rng, alpha = np.random.default_rng(0), 0.5
    gradient = 10 ** rng.uniform(-6, 6, (2, 300, 3)) * 10 ** rng.uniform(-6, 0, (300, 1))
    params = rng.normal(size=gradient.shape)
    optimiser = proximal_adam(1.0, alpha, eps=0, group_axis=-2)
    after = params + jax.jit(optimiser.update)(gradient, optimiser.init(params), params)[0]

    def exact(z, t):
        def excess(r):
            return np.linalg.norm(z / (r + t)) - 1

        r = 0 if excess(0) <= 0 else scipy.optimize.brentq(excess, 0, 100, xtol=1e-15)
        return z * r / (r + t)

    groups = zip(*(x.swapaxes(0, 1) for x in (params - 1, alpha * 6**0.5 / gradient)), strict=True)
    expected = np.stack([exact(*group) for group in groups], axis=1)
    assert 20 < (expected == 0).all((0, 2)).sum() < 280
    np.testing.assert_array_equal(after == 0, expected == 0)
    np.testing.assert_allclose(after, expected, atol=1e-12)


def test_a_network_keeps_exactly_its_true_inputs():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 30)).astype("float32")
    y = 2 * np.sin(X[:, 0]) + X[:, 1] - 2 * np.tanh(X[:, 2]) + 0.3 * rng.normal(size=2000)
    shapes = {"first": (30, 16), "bias": (16,), "last": (16,)}
    params = {name: rng.normal(0, 0.2, shape).astype("float32") for name, shape in shapes.items()}

    def loss(params, i):
        rows = jax.random.randint(jax.random.key(i), (128,), 0, len(X))
        hidden = jnp.tanh(jnp.asarray(X)[rows] @ params["first"] + params["bias"])
        return jnp.mean((hidden @ params["last"] - jnp.asarray(y)[rows]) ** 2) / 2

    def inputs_used(group_axis):
        optimiser = proximal_adam(
            optax.cosine_decay_schedule(0.02, 2000),
            0.03,
            mask={"first": True, "bias": False, "last": True},
            group_axis={"first": group_axis, "bias": None, "last": None},
        )
        return np.flatnonzero(minimise(optimiser, loss, params, 2000)["first"].any(1)).tolist()

    assert inputs_used(0) == [0, 1, 2]
    assert len(inputs_used(None)) > 5


def test_extra_arguments_are_accepted():
    optimiser, params = proximal_sgd(1.0, 1.0), jnp.zeros(1)
    assert isinstance(optimiser, optax.GradientTransformationExtraArgs)
    assert optimiser.update(params - 3, optimiser.init(params), params, value=1.0)[0] == 2


@pytest.mark.parametrize("name", ["sgd", "adam"])
def test_what_clipping_does(name):
    X, y = simulated(60, 10)
    X -= X.mean(0)

    @jax.jit
    def clipped(each, norm):
        optimiser = OPTIMISERS[name](0.2, mask={"coef": True, "bias": False})
        chain = optax.chain(optax.clip(each), optax.clip_by_global_norm(norm), optimiser)
        return train(chain, X, y)["coef"]

    def gradient_norm(coef):
        return np.linalg.norm(X.T @ (y - X @ coef) / 60)

    exact = oracles.exact_lasso(X, y, 0.2)[0]
    np.testing.assert_allclose(clipped(0.4, 1e9), exact, atol=1e-3)
    assert not clipped(0.15, 1e9).any()
    np.testing.assert_allclose(clipped(1e9, 1.5 * gradient_norm(exact)), exact, atol=1e-3)

    limit = 0.8 * gradient_norm(exact)
    coef = clipped(1e9, limit)
    stronger = 0.2 * gradient_norm(coef) / limit
    assert stronger > 0.25
    np.testing.assert_allclose(coef, oracles.exact_lasso(X, y, stronger)[0], atol=1e-3)


def test_none_in_a_mask_is_refused():
    params = {"coef": jnp.ones(2), "bias": jnp.ones(())}
    optimiser = proximal_sgd(0.1, 0.1, mask={"coef": True, "bias": None})
    with pytest.raises(ValueError, match="None"):
        optimiser.update(params, optimiser.init(params), params)


def test_a_complex_group_keeps_its_phases():
    weights, optimiser = jnp.array([[3j, 4.0]]), proximal_sgd(1.0, 1.0, group_axis=0)
    updates, _ = optimiser.update(0 * weights, optimiser.init(weights), weights)
    np.testing.assert_allclose(updates, -weights * 2**0.5 / 5)
