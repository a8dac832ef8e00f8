"""Right answers with groups or bounds, in NumPy float64 and with an explicit intercept."""

import numpy as np

from tests.loss_oracles import _slopes


class _Scaled:
    """A problem on unit columns. Each output's coefficients end in its intercept."""

    def __init__(
        self,
        X,
        y,
        alpha,
        loss="squared",
        *,
        l1_ratio=1.0,
        penalty_weights=1.0,
        adaptive_weights=1.0,
        sample_weight=None,
        fit_intercept=True,
        standardize=False,
    ):
        X, Y = np.asarray(X, float), np.asarray(y, float).reshape(len(X), -1)
        s = np.ones(len(X)) if sample_weight is None else np.asarray(sample_weight, float)
        X, self.Y, self.s, self.loss = X[s > 0], Y[s > 0], s[s > 0] / s.sum(), loss
        mean = self.s @ X
        std = (self.s @ (X - mean) ** 2) ** 0.5 * (np.ptp(X, axis=0) > 0)
        self.centre = mean * fit_intercept
        norm = std if fit_intercept else (self.s @ X**2) ** 0.5
        v, a = penalty_weights + 0 * norm, adaptive_weights + 0 * norm
        allowed = (norm > 0) & np.isfinite(v) & (np.isfinite(a) | (v == 0))
        self.norm = np.where(norm > 0, norm, 1)
        self.Z = np.column_stack([(X - self.centre) / self.norm, np.ones(len(X))])
        unit = (np.where(std > 0, std, norm) if standardize else 1) / self.norm
        v, a = (np.where(np.isfinite(x), x, 1) for x in (v, a))
        self.l1 = self.flat(alpha * l1_ratio * v * a * unit, 0)
        self.l2 = self.flat(alpha * (1 - l1_ratio) * v * unit**2, 0)
        self.allowed = self.flat(allowed, fit_intercept)

    def flat(self, values, last):
        values = np.broadcast_to(values, (self.Y.shape[1], len(self.norm)))
        return np.column_stack([values, np.broadcast_to(last, len(values))]).ravel()

    def scaled(self, coef, intercept):
        coef = np.asarray(coef, float)
        return self.flat(coef * self.norm, np.asarray(intercept, float) + coef @ self.centre)

    def slopes(self, w):
        return w.reshape(self.Y.shape[1], -1)[:, :-1]

    def expansion(self, w, moving):
        """The gradient of the loss and the ridge term, and their Hessian among `moving`."""
        first, second = _slopes(self.loss, self.Z @ w.reshape(self.Y.shape[1], -1).T, self.Y)
        k, j = np.divmod(np.flatnonzero(moving), self.Z.shape[1])
        hessian = np.diag(self.l2[moving])
        for output in range(self.Y.shape[1]):
            own = self.Z[:, j[k == output]].T * self.s
            hessian[k == output] += own @ (self.Z[:, j] * second[:, output, k])
        return ((first.T * self.s) @ self.Z).ravel() + self.l2 * w, hessian

    def error(self, start, exact):
        """Promise 1's: in the coefficients, relative to the largest, on the standardised scale."""
        return abs(self.slopes(start - exact)).max() / max(abs(self.slopes(exact)).max(), 1e-300)


def _newton_step(hessian, gradient):
    d = np.where(hessian.diagonal() > 0, hessian.diagonal(), 1) ** -0.5
    return -d * np.linalg.lstsq(hessian * d * d[:, None], d * gradient, rcond=1e-13)[0]


def group_error(X, y, alpha, coef, intercept, loss="squared", *, feature_groups, **model):
    """How far a fit is from the optimum: Newton's on its groups, where no other may want in."""
    problem = _Scaled(X, y, alpha, loss, **model)
    _, labels, sizes = np.unique(feature_groups, return_inverse=True, return_counts=True)
    group = problem.flat(labels + 1, 0) + np.repeat(
        (len(sizes) + 1) * np.arange(problem.Y.shape[1]), len(labels) + 1
    )
    t = problem.l1 * problem.flat(sizes[labels] ** 0.5, 0) * problem.allowed
    start = w = problem.scaled(coef, intercept)
    assert not w[~problem.allowed].any()

    def norms(values):
        return np.bincount(group, values**2)[group] ** 0.5

    for _ in range(200):
        radii = norms(t * w)
        moving = problem.allowed & ((t == 0) | (radii > 0))
        gradient, hessian = problem.expansion(w, moving)
        bend = np.where(radii > 0, t / np.where(radii > 0, radii, 1), 0)
        pull = bend * t * w
        same = group[moving] == group[moving, None]
        outward = (pull / np.where(radii > 0, radii, 1) ** 0.5)[moving]
        hessian += np.diag((bend * t)[moving]) - same * np.outer(outward, outward)
        step = np.zeros_like(w)
        step[moving] = _newton_step(hessian, (gradient + pull)[moving])
        turns = (np.bincount(group, t * t * w * (w + step))[group] < 0) & (t > 0)
        w = np.where(turns, 0, w + step)
        noise = 1e-12 * max(abs(w).max(), 1e-3)
        is_balanced = (abs(gradient + pull) <= 1e-9 * t + noise)[moving].all()
        if turns.any() or abs(step).max() > 1e-7 * abs(w).max() or not is_balanced:
            continue
        outside = np.maximum(abs(gradient) - noise, 0) * ~moving / np.where(t > 0, t, np.inf)
        strength = norms(outside)
        if strength.max() <= 1 + 1e-9:
            return problem.error(start, w)
        w = w - (group == group[strength.argmax()]) * problem.allowed * 1e-9 * gradient
    raise AssertionError("the fit is too far from an optimum to be refined")


def bounded_error(X, y, alpha, coef, intercept, loss="squared", *, bounds, **model):
    """The same within bounds: Newton's on the coefficients that are at no kink, or want to move."""
    problem = _Scaled(X, y, alpha, loss, **model)
    dtype, coef = np.asarray(coef).dtype, np.asarray(coef, float)
    for bound in bounds:
        coef = np.where(coef == np.asarray(bound, dtype), bound, coef)
    assert (coef >= bounds[0]).all()
    assert (coef <= bounds[1]).all()
    lower = problem.flat(bounds[0] * problem.norm, -np.inf)
    upper = problem.flat(bounds[1] * problem.norm, np.inf)
    start = w = problem.scaled(coef, intercept)
    t, side = problem.l1, np.sign(w)
    moving = problem.allowed & ((w != 0) | (t == 0)) & (lower < w) & (w < upper)
    for _ in range(200):
        gradient, hessian = problem.expansion(w, moving)
        step = np.zeros_like(w)
        step[moving] = _newton_step(hessian, (gradient + t * side)[moving]) if moving.any() else 0
        low, high = np.where(t * side > 0, 0, lower), np.where(t * side < 0, 0, upper)
        w, stopped = np.clip(w + step, low, high), (w + step < low) | (w + step > high)
        moving &= ~stopped
        if stopped.any() or abs(step).max() > 1e-8 * abs(w).max():
            continue
        gradient = problem.expansion(w, moving)[0]
        noise = 1e-9 * t + 1e-12 * max(abs(w).max(), 1e-3)
        assert (abs(gradient + t * side) <= 1e3 * noise)[moving].all()
        up = np.where(w < upper, -gradient - np.where(w < 0, -t, t), 0)
        down = np.where(w > lower, gradient - np.where(w > 0, -t, t), 0)
        excess = (np.maximum(up, down) - noise) * problem.allowed * ~moving
        if excess.max() <= 0:
            return problem.error(start, w)
        j = excess.argmax()
        moving[j], side[j] = True, np.sign(w[j]) or np.sign(up[j] - down[j])
    raise AssertionError("the fit is too far from an optimum to be refined")


def assert_optimal(X, y, solution, loss="squared", tol=1e-4, **model):
    """Promise 1, for a `Solution` at one alpha or along a path."""
    assert np.all(solution.converged), solution.status
    error = group_error if "feature_groups" in model else bounded_error
    fields = [np.asarray(x) for x in (solution.alpha, solution.coef, solution.intercept)]
    for alpha, coef, intercept in zip(*fields, strict=True) if fields[0].ndim else [fields]:
        assert error(X, y, float(alpha), coef, intercept, loss, **model) <= tol


def random_groups(rng, p, largest=8):
    """Uneven, interleaved labels with gaps between them."""
    sizes = rng.integers(1, largest + 1, p)
    return rng.permutation(np.repeat(3 * rng.permutation(p), sizes)[:p])


def random_bounds(rng, p, size=0.3):
    """Each side is 0, infinite or a cap."""
    sides = rng.choice([0, np.inf, 1, 1, 1], (2, p)) * rng.uniform(0.1 * size, size, (2, p))
    return -sides[0], sides[1]


def per_group(values, labels):
    """`values`, with each group given that of its first feature."""
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return values[first][inverse]
