"""The inputs that tests share."""

import itertools
from pathlib import Path

import numpy as np
import pytest

SHARED = Path(__file__).parents[2] / "shared"
DENSE_SETS = ("prostate", "eyedata", "gasoline", "riboflavin", "wheat")

# Orthogonal columns, so that every answer can be worked out by hand.
H = np.array([[1.0, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
H_Y = 10 + H @ [3, -2, 0.5]


def shared_file(name):
    if not (SHARED / name).exists():
        pytest.skip(f"{name} is not part of the project, and is not in ../shared")
    return SHARED / name


def real(name):
    arrays = np.load(shared_file(f"data/{name}.npz"))
    return arrays["X"].astype(float), arrays["y"].astype(float)


def simulated(n, p, seed=0, rho=0.6, dtype=np.float64):
    """Correlated columns of unequal scales and means, with up to five signals."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    for j in range(1, p):
        X[:, j] = rho * X[:, j - 1] + (1 - rho**2) ** 0.5 * X[:, j]
    signals = rng.choice(p, min(p, 5), replace=False)
    y = 3 + X[:, signals] @ [2, -1.5, 1, 0.8, -0.6][: len(signals)] + 0.5 * rng.normal(size=n)
    X = (X + rng.normal(size=p)) * rng.uniform(0.5, 2, p)
    return X.astype(dtype), y.astype(dtype)


def raw_table(n=300, seed=0):
    """Years beside dollars beside dummies, with a duplicate and two constant columns."""
    rng = np.random.default_rng(seed)
    year, dollars = rng.integers(1995, 2025, n), rng.lognormal(11, 1, n).round()
    rate, region = rng.normal(0.03, 0.004, n), np.eye(4)[rng.integers(4, size=n)]
    X = np.column_stack(
        [year, dollars, rate, region, dollars, np.full(n, 0.1), np.zeros(n), year**2]
    )
    y = (
        40 * year
        + 0.004 * dollars
        - 5e4 * rate
        + region @ [0, 300, -200, 50]
        + rng.normal(0, 100, n)
    )
    return X, y


def factor_table(n, seed=0, dtype=np.float64):
    """Three raw numbers, of which one is repeated, and every level of 12 factors, shuffled.

    With their group labels. `y` follows groups 0, 2, 4 and 5.
    """
    rng = np.random.default_rng(seed)
    year, dollars = rng.integers(1995, 2025, (n, 1)), rng.lognormal(11, 1, (n, 1)).round()
    factors = [
        np.eye(size)[rng.integers(size, size=n)] for size in (2, 4, 3, *rng.integers(2, 10, 9))
    ]
    blocks = [np.hstack([dollars, dollars]), rng.normal(0.03, 0.004, (n, 1)), year, *factors]
    y = (
        2e-5 * dollars[:, 0]
        + 0.15 * year[:, 0]
        + factors[1] @ [0, 3, -2, 1]
        + factors[2] @ [2, 0, -2]
    )
    labels = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
    order, y = rng.permutation(len(labels)), y + rng.normal(size=n)
    return np.hstack(blocks)[:, order].astype(dtype), y.astype(dtype), labels[order]


def monomials(variables, count):
    """The first `count` raw products of the columns, by rising degree."""
    terms = (
        term
        for degree in itertools.count(1)
        for term in itertools.combinations_with_replacement(variables.T, degree)
    )
    return np.column_stack([np.prod(term, axis=0) for term in itertools.islice(terms, count)])


def _with_target(X, rng, unit_columns):
    return X, unit_columns[:, :3] @ [2, -1.5, 1] + 0.3 * rng.normal(size=len(X))


def _polynomials(n, p, rng):
    variables = rng.normal(size=(n, 3 + p // 100)) * 5 + 8
    return _with_target(monomials(variables, p), rng, variables / 5)


def _near_copies(n, p, rng):
    base = rng.normal(size=(n, p))
    X = base.copy()
    X[:, 3:6] = X[:, :3] + 10 ** rng.uniform(-5, -2, 3) * base[:, 3:6]
    return _with_target(X, rng, base + 0.3 * np.roll(base, -3, axis=1))


def _large_means(n, p, rng):
    base = rng.normal(size=(n, p))
    X, y = _with_target(base + 1e4 * (np.arange(p) < 5), rng, base)
    return X, y + 1e4


def _mixed_units(n, p, rng):
    base = rng.normal(size=(n, p))
    return _with_target(base * 10 ** rng.uniform(0, 4, p), rng, base)


HARD_KINDS = {
    "polynomials": _polynomials,
    "near copies": _near_copies,
    "large means": _large_means,
    "mixed units": _mixed_units,
}


def random_options(rng, n, p):
    """A random choice of every model option."""
    options = {name: bool(rng.integers(2)) for name in ("fit_intercept", "standardize", "positive")}
    options["l1_ratio"] = rng.choice([1, 1, 0.9, 0.3, 0])
    options["sample_weight"] = rng.integers(4, size=n) + rng.integers(2) * rng.uniform(size=n)
    options["sample_weight"][:2] = 1
    options["penalty_weights"] = rng.uniform(0.3, 3, p)
    if p > 2:
        options["penalty_weights"][rng.choice(p, 2, replace=False)] = 0, np.inf
    return options


def fitted(estimator, X, y, *args, sample_weight=None, **options):
    return estimator(*args, **options).fit(X, y, sample_weight)
