"""How often the default criterion, inference and stability selection are right, by simulation."""

import argparse
import dataclasses
from pathlib import Path

import numpy as np
import scipy.sparse
from sklearn.datasets import load_breast_cancer, load_digits

import jaxlasso as jl
from benchmarks.cases import correlated

_THREE = (3, -2, 1.5)
_HEADERS = {
    "criterion": ["Rate"],
    "inference": [
        "Noise: false",
        "missed",
        "Signals: false",
        "missed",
        "found",
        "Weighted: false",
        "missed",
        "found",
    ],
    "stability": ["Noise: false", "Signals: false", "found", "`adaptive=False`: false", "found"],
}


@dataclasses.dataclass(frozen=True)
class CriterionCase:
    """Columns with correlation 0.5^|i - j|, and the share of runs that should find the truth."""

    shape: tuple
    signals: tuple
    rate: float
    noise: float = 1.0
    estimator: str = "AdaptiveLassoIC"


CRITERION_CASES = {
    "three signals, 30 x 29": CriterionCase((30, 29), _THREE, 0.72),
    "three signals, 30 x 30": CriterionCase((30, 30), _THREE, 0.72),
    "three signals, 100 x 99": CriterionCase((100, 99), _THREE, 0.84),
    "Zou's, LassoIC": CriterionCase((60, 8), (3, 1.5, 0, 0, 2, 0, 0, 0), 0.92, 1, "LassoIC"),
    "Zou's": CriterionCase((60, 8), (3, 1.5, 0, 0, 2, 0, 0, 0), 0.96),
    "all signals, 20 x 12": CriterionCase((20, 12), (1, -1, 2) * 4, 1.0, 0.1),
    "all signals, 100 x 60": CriterionCase((100, 60), (1, -1, 2) * 20, 1.0, 0.3),
    "pure noise, 80 x 500": CriterionCase((80, 500), (), 0.84),
}


def criterion_rate(name, runs):
    """The share of runs in which the default criterion picks exactly the true features."""
    case = CRITERION_CASES[name]

    def is_right(seed):
        rng, (n, p) = np.random.default_rng([1, seed]), case.shape
        X, coef = correlated(n, p, 0.5, [2, seed])[0], np.zeros(p)
        coef[np.sort(rng.choice(p, len(case.signals), replace=False))] = case.signals
        model = getattr(jl, case.estimator)().fit(X, X @ coef + case.noise * rng.normal(size=n))
        return ((model.coef_ != 0) == (coef != 0)).all()

    return np.mean([is_right(seed) for seed in range(runs)])


def planted(X, n_signals, runs):
    """Coefficients of ±1 per standard deviation, and a target of signal-to-noise ratio 4."""
    std = (X.toarray() if scipy.sparse.issparse(X) else X).std(axis=0)
    for seed in range(runs):
        rng, coef = np.random.default_rng([3, seed]), np.zeros(X.shape[1])
        features = rng.choice(np.flatnonzero(std), n_signals, replace=False)
        coef[features] = rng.choice([-1, 1], n_signals) / std[features]
        signal = X @ coef
        yield coef, signal + (signal.std() / 2 or 1) * rng.normal(size=len(signal)), rng


def inference_errors(model, coef):
    """Any false p < 0.05, the share of the intervals that miss, and that of the signals found."""
    found, (low, high) = model.inference_.pvalues < 0.05, model.inference_.conf_int.T
    missed = ((coef < low) | (coef > high)).sum() / max(np.count_nonzero(model.coef_), 1)
    return found[coef == 0].any(), missed, found[coef != 0].sum() / max(np.count_nonzero(coef), 1)


def inference_rates(X, n_signals, runs, *, weighted=False, method=True):
    """The mean of `inference_errors`, after `AdaptiveLassoCV`."""
    rows = []
    for coef, y, rng in planted(X, n_signals, runs):
        weights = rng.lognormal(0, 0.5, len(y)) if weighted else None
        model = jl.AdaptiveLassoCV(alphas=30, compute_inference=method).fit(X, y, weights)
        rows.append(inference_errors(model, coef))
    return np.mean(rows, axis=0)


def stability_rates(X, n_signals, runs, **options):
    """The mean number of false stable features, and the share of the signals that are stable."""
    rows = []
    for seed, (coef, y, _) in enumerate(planted(X, n_signals, runs)):
        kept = jl.StabilitySelection(random_state=seed, **options).fit(X, y).get_support()
        rows.append([kept[coef == 0].sum(), kept[coef != 0].sum() / max(n_signals, 1)])
    return np.mean(rows, axis=0)


def _without_copies(X):
    """No method can say which of two equal columns holds a signal."""
    dense = X.toarray() if scipy.sparse.issparse(X) else X
    return X[:, np.sort(np.unique(dense, axis=1, return_index=True)[1])].astype(float)


def designs(folder):
    """Names and matrices. One marked † played no part in choosing the methods or constants."""
    rng = np.random.default_rng(4)
    yield "Correlation 0.5^distance", correlated(100, 300, 0.5, 5)[0]
    for name in ("eyedata", "riboflavin", "gasoline") if folder else ():
        yield name, np.load(folder / f"{name}.npz")["X"]
    yield "Breast cancer", load_breast_cancer().data
    yield (
        "Five factors †",
        rng.normal(size=(120, 5)) @ rng.normal(size=(5, 400)) + 2 * rng.normal(size=(120, 400)),
    )
    yield "Digits †", _without_copies(load_digits().data[:70])
    if folder:
        yield "wheat †", _without_copies(np.load(folder / "wheat.npz")["X"][:200, :600])
        counts = scipy.sparse.load_npz(folder / "we8there.npz").tocsr()[:400]
        commonest = np.argsort(-(counts != 0).toarray().sum(0), stable=True)[:500]
        yield "we8there †", _without_copies(counts[:, commonest])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=_HEADERS)
    parser.add_argument(
        "--data", type=Path, help="the folder of real data sets that the races also read"
    )
    parser.add_argument("--runs", type=int, default=200)
    options = parser.parse_args()
    part, folder, runs = options.part, options.data, options.runs
    print(
        f"{runs} runs. A rate of 0.05 has a standard error of {(0.05 * 0.95 / runs) ** 0.5:.3f}.\n"
    )
    print("| Design |", " | ".join(_HEADERS[part]), f"|\n|{'---|' * (1 + len(_HEADERS[part]))}")

    def row(name, *rates):
        print("|", name, *(f"| {rate:.2f}" for rate in np.hstack(rates)), "|", flush=True)

    if part == "criterion":
        for name in CRITERION_CASES:
            row(name, criterion_rate(name, runs))
        if folder:
            X = np.load(folder / "riboflavin.npz")["X"]
            models = (jl.AdaptiveLassoIC().fit(X, y) for _, y, _ in planted(X, 5, runs))
            row("riboflavin, five signals: empty", np.mean([not m.coef_.any() for m in models]))
        return
    for name, X in designs(folder):
        name = f"{name}, {X.shape[0]:,} x {X.shape[1]:,}"
        if part == "inference":
            on_noise, weighted = (
                inference_rates(X, 0, runs),
                inference_rates(X, 3, runs, weighted=True),
            )
            row(name, on_noise[:2], inference_rates(X, 3, runs), weighted)
        else:
            plain = stability_rates(X, 3, runs, adaptive=False)
            row(name, stability_rates(X, 0, runs)[0], stability_rates(X, 3, runs), plain)


if __name__ == "__main__":
    main()
