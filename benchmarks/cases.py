"""The data sets of the races: simulated from a seed, or read from a folder."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.sparse


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    kind: str
    load: Callable


def signal(X, rng, n_signals):
    coef = np.zeros(X.shape[1])
    coef[rng.choice(len(coef), n_signals, replace=False)] = rng.normal(size=n_signals)
    return X @ coef


def _target(X, rng, n_signals):
    mean = signal(X, rng, n_signals)
    return mean + mean.std() / 3 * rng.normal(size=len(mean))


def correlated(n, p, rho, seed, order="C", dtype=np.float64):
    """Columns with correlation rho^|i - j|, a twentieth of min(n, p) signals, and 90% R²."""
    rng = np.random.default_rng(seed)
    columns = rng.standard_normal((p, n))
    for j in range(1, p):
        columns[j] = rho * columns[j - 1] + (1 - rho**2) ** 0.5 * columns[j]
    y = _target(columns.T, rng, max(3, min(n, p) // 20))
    return np.asarray(columns.T, dtype, order=order), y.astype(dtype)


def scattered(n, p, n_entries, seed):
    rng = np.random.default_rng(seed)
    per_column = n_entries // p
    rows = np.sort(rng.integers(n, size=(p, per_column), dtype=np.int32)).ravel()
    starts = np.arange(p + 1, dtype=np.int32) * per_column
    X = scipy.sparse.csc_matrix((rng.standard_normal(len(rows)), rows, starts), shape=(n, p))
    X.sum_duplicates()
    return X, _target(X, rng, min(n, p) // 100)


def simulated(kind, n, p, rho, seed, order="C", dtype=np.float64):
    name = f"{n:,} x {p:,}" + (order == "F") * " F" + (dtype == np.float32) * " f32"
    return Case(name, kind, lambda: correlated(n, p, rho, seed, order, dtype))


def dense_cases(seed, folder):
    return [
        simulated("small", 442, 10, 0.5, seed),
        simulated("small", 200, 50, 0.5, seed),
        simulated("wide", 500, 2000, 0.6, seed),
        simulated("wide", 1000, 20000, 0.6, seed),
        simulated("wide", 100, 7000, 0.9, seed),
        simulated("wide", 300, 5000, 0.3, seed, order="F"),
        simulated("square", 2000, 2000, 0.95, seed),
        simulated("square", 800, 1000, 0.7, seed, dtype=np.float32),
        simulated("tall", 50000, 200, 0.6, seed),
        simulated("tall", 10000, 600, 0.8, seed, order="F"),
        *from_folder(folder, sparse=False),
    ]


def gpu_cases(seed):
    return [simulated("wide", 10000, 50000, 0.6, seed), simulated("tall", 10**6, 500, 0.6, seed)]


def sparse_cases(seed, folder):
    shapes = [(5000, 20000, 400_000), (20000, 100_000, 2_000_000), (100_000, 5000, 1_000_000)]
    return [
        *(Case(f"{s[0]:,} x {s[1]:,}", "sparse", lambda s=s: scattered(*s, seed)) for s in shapes),
        *from_folder(folder, sparse=True),
    ]


def from_folder(folder, sparse):
    """Each `.npz` holds `y`, and either `X` or a matrix saved by `scipy.sparse.save_npz`."""

    def load(path):
        arrays = np.load(path)
        X = scipy.sparse.csc_matrix(scipy.sparse.load_npz(path)) if sparse else arrays["X"]
        return X.astype(float), arrays["y"].astype(float)

    paths = sorted(Path(folder).glob("*.npz")) if folder else []
    chosen = [path for path in paths if ("X" not in np.load(path)) == sparse]
    return [Case(path.stem, "real", lambda path=path: load(path)) for path in chosen]
