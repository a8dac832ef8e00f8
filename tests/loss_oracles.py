"""Right answers for the other losses, by dense Newton steps in NumPy with an explicit intercept."""

import numpy as np
import scipy.special

from tests.datasets import simulated


def _slopes(loss, eta, Y):
    """Each row's gradient and Hessian. `eta` and `Y` have a column for each output."""
    if loss == "multinomial":
        p = scipy.special.softmax(eta, axis=1)
        identity = np.eye(Y.shape[1])
        rest = p @ (1 - identity)
        hessian = np.where(identity, (p * rest)[:, None], -p[:, :, None] * p[:, None])
        return (1 - Y) * p - Y * rest, hessian
    if loss == "logistic":
        p, q = scipy.special.expit(eta), scipy.special.expit(-eta)
        first, second = (1 - Y) * p - Y * q, p * q
    elif loss == "poisson":
        first, second = np.exp(eta) - Y, np.exp(eta)
    elif loss == "squared":
        first, second = eta - Y, np.ones_like(eta)
    else:
        delta = float(loss.removeprefix("huber"))
        first, second = np.clip(eta - Y, -delta, delta), 1.0 * (abs(eta - Y) < delta)
    return first, second[..., None]


def refined(
    X,
    y,
    alpha,
    coef,
    intercept,
    loss,
    *,
    offset=None,
    l1_ratio=1.0,
    penalty_weights=1.0,
    adaptive_weights=1.0,
    sample_weight=None,
    fit_intercept=True,
    standardize=False,
    positive=False,
):
    """The optimum near a given fit: Newton's on a support that is changed until it is optimal.

    `loss` is a name, or "huber" followed by its delta. Where the optimum is not unique, this is the
    nearest.
    """
    X, Y = np.asarray(X, float), np.asarray(y, float).reshape(len(X), -1)
    s = np.ones(len(X)) if sample_weight is None else np.asarray(sample_weight, float)
    offset = np.zeros(Y.shape) if offset is None else np.reshape(offset, Y.shape)
    X, Y, offset, s = X[s > 0], Y[s > 0], offset[s > 0], s[s > 0] / s.sum()
    mean = s @ X
    std = (s @ (X - mean) ** 2) ** 0.5
    centre = mean * fit_intercept
    norm = np.where(std > 1e-12 * abs(mean), (s @ (X - centre) ** 2) ** 0.5, np.inf)
    Z = np.column_stack([(X - centre) / norm, np.ones(len(X))])

    def with_intercept(values, last):
        values = np.broadcast_to(values, (Y.shape[1], X.shape[1]))
        return np.column_stack([values, np.broadcast_to(last, len(values))])

    unit, v = (std if standardize else 1) / norm, np.asarray(penalty_weights, float)
    excluded = np.isinf(v * np.ones(X.shape[1])) | np.isinf(norm) | np.isinf(adaptive_weights)
    v, a = np.where(np.isinf(v), 1, v), np.where(np.isinf(adaptive_weights), 1, adaptive_weights)
    l1 = with_intercept(alpha * l1_ratio * v * a * unit, 0)
    l2 = with_intercept(alpha * (1 - l1_ratio) * v * unit**2, 0)
    allowed = with_intercept(~excluded, fit_intercept)
    one_sided = with_intercept(positive, False)
    kinked = (l1 > 0) | one_sided

    start = np.atleast_2d(np.asarray(coef, float))
    w = with_intercept(start * np.where(np.isinf(norm), 0, norm), intercept + start @ centre)
    sign = np.where(kinked, np.sign(w), 1) * allowed
    for _ in range(60):
        first, second = _slopes(loss, Z @ w.T + offset, Y)
        gradient = (first.T * s) @ Z + l2 * w
        k, j = np.nonzero(sign)
        hessian = np.diag(l2[k, j])
        for output in range(Y.shape[1]):
            own = Z[:, j[k == output]].T * s
            hessian[k == output] += own @ (Z[:, j] * second[:, output, k])
        d = np.where(hessian.diagonal() > 0, hessian.diagonal(), 1) ** -0.5
        rhs = d * (gradient + l1 * sign)[k, j]
        step = np.zeros_like(w)
        step[k, j] = -d * np.linalg.lstsq(hessian * d * d[:, None], rhs, rcond=1e-13)[0]
        crossed = kinked & (sign * (w + step) < 0)
        w, sign = np.where(crossed, 0, w + step), sign * ~crossed
        if crossed.any() or abs(step).max() > 1e-9 * max(abs(w).max(), 1e-3):
            continue
        gradient += ((second @ (Z @ step.T)[..., None])[..., 0].T * s) @ Z
        noise = 1e-9 * l1 + 1e-12 * (s @ abs(first)).max()
        assert (abs(gradient + l1 * sign + l2 * step)[k, j] <= 1e3 * noise[k, j] + 1e-14).all()
        excess = (
            (np.where(one_sided, -gradient, abs(gradient)) - l1 - noise) * allowed * (sign == 0)
        )
        if excess.max() <= 0:
            slopes = w[:, :-1] / norm
            intercepts = w[:, -1] - slopes @ centre
            if loss == "multinomial":
                return slopes, intercepts - intercepts.mean()
            return slopes[0], intercepts[0]
        worst = np.unravel_index(excess.argmax(), w.shape)
        sign[worst] = -np.sign(gradient[worst])
    raise AssertionError("the fit is too far from an optimum to be refined")


def error_of(X, y, alpha, coef, intercept, loss, **model):
    """How far a fit is from the optimum, relative to the largest standardised coefficient."""
    exact, exact_intercept = refined(X, y, alpha, coef, intercept, loss, **model)
    X, weights = np.asarray(X, float), model.get("sample_weight")
    centre = np.average(X, 0, weights) * model.get("fit_intercept", True)
    scale = np.average((X - centre) ** 2, 0, weights) ** 0.5
    size = abs(exact * scale).max()
    level = (np.asarray(intercept, float) - exact_intercept) + (np.asarray(coef) - exact) @ centre
    # The intercept has no promise of its own. It follows all the coefficients, and their rounding.
    terms = 1 + abs(exact) @ abs(centre) + abs(exact_intercept)
    slack = 1e-3 * size + 8 * np.finfo(np.asarray(coef).dtype).eps * np.max(terms) + 1e-10
    assert abs(level - np.mean(level) * (loss == "multinomial")).max() <= slack
    return abs((np.asarray(coef) - exact) * scale).max() / max(size, 1e-300)


def assert_optimal(X, y, solution, loss, tol=1e-4, **model):
    """Promise 1, for a `Solution` at one alpha or along a path."""
    assert np.all(solution.converged), solution.status
    fields = [np.asarray(x) for x in (solution.alpha, solution.coef, solution.intercept)]
    for alpha, coef, intercept in zip(*fields, strict=True) if fields[0].ndim else [fields]:
        assert error_of(X, y, float(alpha), coef, intercept, loss, **model) <= tol


def drawn(loss, n, p, seed=0, rho=0.6, dtype=np.float64, strength=1.0, n_classes=3):
    """`simulated`, with a target that suits the loss."""
    X, signal = simulated(n, p, seed, rho)
    rng, eta = np.random.default_rng(seed + 1), strength * (signal - signal.mean())
    if loss == "logistic":
        y = rng.random(n) < scipy.special.expit(eta)
    elif loss == "poisson":
        y = rng.poisson(np.exp(0.5 + eta / 3))
    elif loss == "multinomial":
        others = (X - X.mean(0))[:, rng.integers(p, size=n_classes - 1)] * strength
        scores = np.column_stack([eta, others]) + rng.gumbel(size=(n, n_classes))
        y = np.eye(n_classes)[scores.argmax(1)]
    else:
        y = signal + rng.standard_t(2, n)
    return X.astype(dtype), y.astype(dtype)
