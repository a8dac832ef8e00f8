"""The rates of `rates.py` under the logistic and Poisson losses."""

import argparse
from pathlib import Path

import numpy as np
import scipy.special

import jaxlasso as jl
from benchmarks import rates
from benchmarks.cases import correlated

# Each target's loss, its linear predictor's mean and standard deviation, and how to draw it.
TARGETS = {
    "classes": ("logistic", 0, 2.5, lambda rng, eta: rng.binomial(1, scipy.special.expit(eta))),
    "rare class": ("logistic", -2.5, 2, lambda rng, eta: rng.binomial(1, scipy.special.expit(eta))),
    "counts": ("poisson", 0.5, 0.8, lambda rng, eta: rng.poisson(np.exp(eta))),
    "overdispersed": (
        "poisson",
        1.5,
        0.8,
        lambda rng, eta: rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, len(eta))),
    ),
}


def planted(X, target, n_signals, runs):
    """`rates.planted`, with the coefficients scaled to suit the target."""
    _, level, spread, draw = TARGETS[target]
    for coef, _, rng in rates.planted(X, n_signals, runs):
        coef = coef * spread / ((X @ coef).std() or 1)
        yield coef, draw(rng, level + X @ coef - (X @ coef).mean())


def inference_rates(X, target, n_signals, runs):
    options = {"loss": TARGETS[target][0], "alphas": 12, "eps": 1e-3, "compute_inference": True}
    return np.mean(
        [
            rates.inference_errors(jl.AdaptiveLassoCV(cv=3, **options).fit(X, y), coef)
            for coef, y in planted(X, target, n_signals, runs)
        ],
        axis=0,
    )


def criterion_rate(X, target, n_signals, runs):
    """The share of runs in which the default criterion picks exactly the true features."""
    model = jl.AdaptiveLassoIC(loss=TARGETS[target][0], alphas=40, eps=1e-3)
    cases = planted(X, target, n_signals, runs)
    return np.mean([((model.fit(X, y).coef_ != 0) == (coef != 0)).all() for coef, y in cases])


def cases(folder):
    wide, tall = correlated(200, 300, 0.5, 6)[0], correlated(500, 40, 0.5, 7)[0]
    yield from (("Correlation 0.5^distance", wide, target) for target in TARGETS)
    yield from (("Correlation 0.5^distance", tall, t) for t in ("classes", "overdispersed"))
    for name, X in rates.designs(folder):
        if name.startswith(("Correlation", "eyedata", "Five factors", "wheat")):
            yield name.removesuffix(" †"), X, "classes"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of real data sets")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--rows", type=int, nargs="*", help="only these rows, from 0")
    options = parser.parse_args()
    header = (
        "Design | Target | Noise: false | missed | empty | Signals: false | missed | found | exact"
    )
    print(f"| {header} |\n|{'---|' * 9}")
    for row, (name, X, target) in enumerate(cases(options.data)):
        if options.rows is None or row in options.rows:
            noise, signals = ((X, target, k, options.runs) for k in (0, 3))
            found = [*inference_rates(*noise)[:2], criterion_rate(*noise)]
            found += [*inference_rates(*signals), criterion_rate(*signals)]
            cells = [f"{name}, {len(X)} x {X.shape[1]}", target, *(f"{x:.2f}" for x in found)]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
