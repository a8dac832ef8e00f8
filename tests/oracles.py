"""Right answers that owe nothing to jaxlasso, in NumPy float64."""

import itertools

import numpy as np
import scipy.linalg
import scipy.optimize


def _weights(X, sample_weight):
    weights = np.ones(len(X)) if sample_weight is None else np.asarray(sample_weight, float)
    return weights / weights.sum()


def spreads(X, sample_weight=None):
    X, weights = np.asarray(X, float), _weights(X, sample_weight)
    shifted = X - X[weights.argmax()]
    return np.sqrt(weights @ (shifted - weights @ shifted) ** 2)


def exact_lasso(
    X,
    y,
    alpha,
    *,
    l1_ratio=1.0,
    penalty_weights=1.0,
    adaptive_weights=1.0,
    sample_weight=None,
    fit_intercept=True,
    standardize=False,
    positive=False,
):
    """Coefficients and intercept. The dual is a projection, which SciPy's NNLS solves exactly."""
    X, y, weights = np.asarray(X, float), np.asarray(y, float), _weights(X, sample_weight)
    x_mean, y_mean = (weights @ X, weights @ y) if fit_intercept else (0 * X[0], 0.0)
    spread = spreads(X, weights)
    unit = spread if standardize else np.ones_like(spread)
    v, a = penalty_weights + 0 * unit, adaptive_weights + 0 * unit
    a = np.where(v == 0, 1, a)
    kept = np.isfinite(v * a) & ((spread > 0) if fit_intercept else X.any(0))
    coef = np.zeros(X.shape[1])

    l1 = alpha * l1_ratio * (v * a)[kept] * unit[kept]
    l2 = alpha * (1 - l1_ratio) * v[kept] * unit[kept] ** 2
    columns = np.vstack([(X - x_mean)[:, kept] * weights[:, None] ** 0.5, np.diag(l2**0.5)[l2 > 0]])
    target = np.concatenate([(y - y_mean) * weights**0.5, np.zeros((l2 > 0).sum())])
    if kept.any() and target.any():
        norms, size = np.linalg.norm(columns, axis=0), np.linalg.norm(target)
        signs = np.array([1] if positive else [1, -1])
        signed = np.hstack([sign * columns / norms for sign in signs])
        excess = (target @ signed - np.tile(l1 / norms, len(signs))) / size
        unit_vector = np.append(0 * target, 1)
        z = scipy.optimize.nnls(np.vstack([-signed, excess]), unit_vector, maxiter=10**6)[0]
        coef[kept] = signs @ (z / (1 - excess @ z)).reshape(len(signs), -1) * size / norms
    return coef, y_mean - x_mean @ coef


def refined_lasso(X, y, alpha, start, *, l1_ratio=1.0, fit_intercept=True):
    """The optimum, for columns too nearly dependent for `exact_lasso`.

    An active-set search from `start`, by QR, with gradients in extended precision. It ends only
    where the optimality conditions hold, so the start does not affect the answer.
    """
    X, y, n = np.asarray(X, np.longdouble), np.asarray(y, np.longdouble), len(y)
    if fit_intercept:
        X, y = X - X.mean(0), y - y.mean()
    norms = np.sqrt((X * X).mean(0))
    norms[norms == 0] = 1
    Z, l1, l2 = X / norms, alpha * l1_ratio / norms, alpha * (1 - l1_ratio) / norms**2
    coef = np.asarray(start, np.longdouble) * norms
    sign = np.sign(coef)
    for _ in range(20 * len(coef)):
        on, goal = np.flatnonzero(sign), coef.copy()
        stacked = np.vstack([Z[:, on] / n**0.5, np.diag(l2[on] ** 0.5 + 1e-12)]).astype(float)
        R = np.linalg.qr(stacked, mode="r")
        for _ in range(4 * bool(len(on))):
            slope = (y - Z[:, on] @ goal[on]) @ Z[:, on] / n - (l1 * sign + l2 * goal)[on]
            goal[on] += scipy.linalg.cho_solve((R, False), slope.astype(float))
        crossing = np.flatnonzero((sign * goal < 0) & (l1 > 0))
        if len(crossing):
            reach = coef[crossing] / (coef - goal)[crossing]
            coef += reach.min() * (goal - coef)
            coef[crossing[reach.argmin()]] = sign[crossing[reach.argmin()]] = 0
            continue
        coef, pull = goal, (y - Z @ goal) @ Z / n
        excess = np.where(sign == 0, abs(pull) - l1, 0)
        if excess.max() <= 100 * np.finfo(np.longdouble).eps * (abs(y).max() + abs(coef).sum()):
            return (coef / norms).astype(float)
        sign[excess.argmax()] = np.sign(pull[excess.argmax()])
    raise AssertionError("the oracle did not finish")


def lasso_by_signs(X, y, alpha):
    """The best of the stationary points of every sign pattern. For eight columns at most."""
    X, y = X - X.mean(0), y - y.mean()

    def stationary(signs):
        coef, on = np.zeros(len(signs)), np.flatnonzero(signs)
        rhs = X[:, on].T @ y - len(y) * alpha * np.array(signs)[on]
        coef[on] = np.linalg.solve(X[:, on].T @ X[:, on], rhs)
        return coef

    points = map(stationary, itertools.product((-1, 0, 1), repeat=X.shape[1]))
    return min(points, key=lambda w: np.mean((y - X @ w) ** 2) / 2 + alpha * abs(w).sum())


def ridge_pilot(
    X, y, pilot_alpha=0.01, sample_weight=None, penalty_weights=1.0, fit_intercept=True
):
    X, y, weights = np.asarray(X, float), np.asarray(y, float), _weights(X, sample_weight)
    spread = spreads(X, weights)
    v = penalty_weights + 0 * spread
    kept = np.isfinite(v) & (spread > 0)
    Z = (X - fit_intercept * (weights @ X))[:, kept] / spread[kept]
    gram = Z.T @ (Z * weights[:, None]) + np.diag(pilot_alpha * (v[kept] > 0))
    pilot = np.zeros(len(spread))
    pilot[kept] = (
        np.linalg.solve(gram, (y - fit_intercept * (weights @ y)) * weights @ Z) / spread[kept]
    )
    return pilot


def exact_adaptive_lasso(X, y, alpha, *, nu=1.0, pilot_alpha=0.01, **model):
    reaching = ("sample_weight", "penalty_weights", "fit_intercept")
    pilot = ridge_pilot(
        X, y, pilot_alpha, **{name: model[name] for name in reaching if name in model}
    )
    rows = model.get("sample_weight")
    table = np.c_[X, y].astype(float)
    table -= model.get("fit_intercept", True) * np.average(table, 0, rows)
    *norms, y_norm = np.average(table**2, 0, rows) ** 0.5
    size = abs(pilot) + 1e-8 * y_norm / np.where(pilot == 0, 1, norms)
    size = size * spreads(X, rows) if model.get("standardize") else size
    weights = np.where(pilot == 0, np.inf, np.where(pilot == 0, 1, size) ** -nu)
    return exact_lasso(X, y, alpha, adaptive_weights=weights, **model)


def alpha_max(X, y):
    return abs((y - y.mean()) @ (X - X.mean(0))).max() / len(y)


def violation(X, y, coef, alpha, l1_ratio=1.0):
    """The largest violation of the optimality conditions, over alpha. `X` may be sparse."""
    coef = np.asarray(coef, float)
    residual = y - X @ coef
    pull = (residual - residual.mean()) @ X / len(y) / alpha - (1 - l1_ratio) * coef
    return np.where(coef != 0, abs(pull - l1_ratio * np.sign(coef)), abs(pull) - l1_ratio).max()


def relative_gap(X, y, coef, alpha, free=()):
    """Primal less dual objective, with the residual projected off the `free` columns."""
    X, y, n = X - X.mean(0), y - y.mean(), len(y)
    penalised = ~np.isin(np.arange(X.shape[1]), free)
    dual = residual = y - X @ coef
    if len(free):
        dual = residual - X[:, free] @ np.linalg.lstsq(X[:, free], residual)[0]
    dual = dual / max(1, abs(dual @ X[:, penalised]).max() / (n * alpha))
    primal = residual @ residual / (2 * n) + alpha * abs(coef[penalised]).sum()
    return (primal - (dual @ y - dual @ dual / 2) / n) / (y @ y / (2 * n))


def assert_coef_close(X, actual, expected, tol=1e-4, centred=True):
    """Within `tol` of the largest coefficient, on the standardised scale."""
    spread = spreads(X) if centred else np.sqrt(np.mean(np.square(X, dtype=float), axis=0))
    error = abs((np.asarray(actual, float) - expected) * spread).max()
    assert error <= tol * abs(expected * spread).max(), f"off by {error:.3g}"
