"""The data sets of the races with other losses. A multinomial `y` is one-hot."""

import numpy as np
import scipy.sparse
from sklearn import datasets
from sklearn.preprocessing import scale

from benchmarks import cases
from benchmarks.cases import Case

# The standard deviation of the true scores. Larger values make the classes easier to separate.
_SIGNAL = {"logistic": 3.0, "poisson": 0.8, "multinomial": 2.0}
# Kind, rows, columns, and the correlation of neighbouring columns.
_SHAPES = [
    ("wide", 400, 3000, 0.5),
    ("wide", 100, 5000, 0.8),
    ("square", 500, 600, 0.6),
    ("tall", 15000, 150, 0.6),
]


def _draw(loss, n, p, rho, seed, n_classes):
    X, _ = cases.correlated(n, p, rho, seed)
    rng = np.random.default_rng([seed, 1])
    signals = [cases.signal(X, rng, max(3, min(n, p) // 20)) for _ in range(n_classes)]
    scores = _SIGNAL[loss] * scale(np.transpose(signals))
    if loss == "multinomial":
        return X, np.eye(n_classes)[(scores + rng.gumbel(size=scores.shape)).argmax(1)]
    if loss == "poisson":
        return X, rng.poisson(np.exp(0.5 + scores[:, 0])).astype(float)
    return X, (scores[:, 0] - 0.5 > rng.logistic(size=n)).astype(float)


def _simulated(loss, seed, kind, n, p, rho, n_classes=1):
    name = f"{n:,} x {p:,}" + (n_classes > 1) * f", {n_classes} classes"
    return Case(name, kind, lambda: _draw(loss, n, p, rho, seed, n_classes))


def _real(name, load, target, kind="real"):
    """Dense columns are standardised, without which the peers do not converge."""

    def prepared():
        X, y = load()
        if not scipy.sparse.issparse(X):
            X = scale(X[:, X.std(0) > 0])
        return X, target(y).astype(float)

    return Case(name, kind, prepared)


def _bundled(name, target=np.asarray, **options):
    load = getattr(datasets, f"load_{name}")
    return _real(name.replace("_", " "), lambda: load(return_X_y=True, **options), target)


def _above_median(y):
    return y > np.median(y)


def _one_hot(y):
    return y[:, None] == np.unique(y)


def _split_at_median(folder, name):
    found = (case for case in cases.from_folder(folder, sparse=False) if case.name == name)
    return [_real(name, case.load, _above_median) for case in found]


def logistic(seed, folder):
    return [
        *(_simulated("logistic", seed, *shape) for shape in _SHAPES),
        _bundled("breast_cancer"),
        *_split_at_median(folder, "riboflavin"),
        _real(
            "2,000 x 4,000",
            lambda: cases.scattered(2000, 4000, 160_000, seed),
            _above_median,
            "sparse",
        ),
    ]


def logistic_cv(seed, folder):
    shapes = [("wide", 200, 2000, 0.5), ("square", 300, 300, 0.6), ("tall", 5000, 100, 0.6)]
    return [
        *(_simulated("logistic", seed, *shape) for shape in shapes),
        _bundled("breast_cancer"),
        *_split_at_median(folder, "riboflavin"),
    ]


def poisson(seed):
    return [*(_simulated("poisson", seed, *shape) for shape in _SHAPES), _bundled("diabetes")]


def multinomial(seed):
    shapes = [("wide", 150, 1500, 0.5, 3), ("square", 150, 150, 0.5, 5), ("tall", 2000, 30, 0.6, 4)]
    return [
        *(_simulated("multinomial", seed, *shape) for shape in shapes),
        _bundled("wine", _one_hot),
        _bundled("digits", _one_hot, n_class=4),
    ]
