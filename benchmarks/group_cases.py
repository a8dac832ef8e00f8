"""The data sets of the group races. Groups are runs of columns, which is all that adelie takes."""

import numpy as np
from sklearn import datasets
from sklearn.preprocessing import SplineTransformer, scale

from benchmarks import cases
from benchmarks.cases import Case


def _with_target(X, sizes, seed):
    """A few whole groups are signals, with about 90% R²."""
    rng, labels = np.random.default_rng([seed, 1]), np.repeat(np.arange(len(sizes)), sizes)
    n_signals = max(3, int(min(X.shape) / 10 / np.mean(sizes)))
    is_signal = np.isin(labels, rng.choice(len(sizes), n_signals, replace=False))
    mean = X @ (is_signal * rng.normal(size=len(labels)))
    return X, mean + mean.std() / 3 * rng.normal(size=len(X)), labels


def _simulated(kind, n, p, rho, size, seed):
    def load():
        return _with_target(cases.correlated(n, p, rho, seed)[0], [size] * (p // size), seed)

    return Case(f"{n:,} x {p:,}, groups of {size}", kind, load)


def _factors(kind, n, n_factors, seed):
    """Every level of each factor is a column, and some levels are rare."""

    def load():
        rng = np.random.default_rng(seed)
        sizes = rng.integers(2, 16, n_factors)
        shares = (rng.dirichlet(np.full(size, 2.0)) for size in sizes)
        return _with_target(
            np.hstack([1.0 * rng.multinomial(1, s, n) for s in shares]), sizes, seed
        )

    return Case(f"{n:,} rows of {n_factors} factors", kind, load)


def _additive(name, load):
    """Each column of a real table becomes a group of five splines."""

    def expanded():
        X, y = load()
        splines = SplineTransformer(n_knots=4, include_bias=False).fit_transform(X)
        return scale(splines), y.astype(float), np.repeat(np.arange(X.shape[1]), 5)

    return Case(f"{name}, splines", "real", expanded)


def all_cases(seed, folder):
    real = (case for case in cases.from_folder(folder, sparse=False) if case.name == "eyedata")
    return [
        _simulated("wide", 400, 3000, 0.5, 5, seed),
        _simulated("wide", 100, 5000, 0.8, 10, seed),
        _simulated("square", 500, 600, 0.6, 3, seed),
        _simulated("tall", 15000, 150, 0.6, 5, seed),
        _factors("tall", 3000, 40, seed),
        _factors("wide", 200, 150, seed),
        _additive("diabetes", lambda: datasets.load_diabetes(return_X_y=True)),
        *(_additive(case.name, case.load) for case in real),
    ]
