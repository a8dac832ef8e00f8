"""The rules of a race: equal accuracy, judged outside every library, and warm times."""

import contextlib
import dataclasses
import math
import signal
import time
from collections.abc import Callable

import numpy as np

TARGET_GAP = 1e-6
# A peer drops out once a run takes this many times the fastest one's, plus these seconds.
_HOPELESS = 1.5
_GRACE = 0.05
# No single run of anyone may take more seconds than this.
_PATIENCE = 120


def alpha_max(X, y):
    return float(abs((y - y.mean(0, dtype=float)).T @ X).max() / len(y))


def worst_gap(X, y, alphas, coefs, l1_ratio=1.0, weights=1.0):
    """The largest relative duality gap along a path, in NumPy float64."""
    coefs, alphas = np.atleast_2d(np.asarray(coefs, float)), np.reshape(alphas, (-1, 1))
    if len(coefs) != len(alphas):
        return math.inf
    X, y, n = X.astype(float, copy=False), y.astype(float), len(y)
    residuals = y - (X @ coefs.T).T
    residuals -= residuals.mean(1, keepdims=True)
    l1, l2 = alphas * l1_ratio * weights, alphas * (1 - l1_ratio)
    pull = (X.T @ residuals.T).T / n - l2 * coefs
    scale = 1 / np.maximum((abs(pull) / l1).max(1), 1)
    error = (residuals**2).mean(1) + (l2 * coefs**2).sum(1)
    gaps = (l1 * abs(coefs)).sum(1) - scale * (pull * coefs).sum(1) + (1 - scale) ** 2 * error / 2
    return (gaps / (y.var() / 2)).max()


@dataclasses.dataclass(frozen=True)
class Contender:
    name: str
    run: Callable
    """Takes a tolerance, and returns what the race's accuracy test needs."""
    tolerances: tuple
    """From loosest to tightest."""


@dataclasses.dataclass(frozen=True)
class Result:
    name: str
    seconds: float = math.inf
    first: float = math.nan
    note: str = ""


def timed(function):
    start = time.perf_counter()
    output = function()
    return time.perf_counter() - start, output


def warm_time(function, budget=0.25):
    """The median of as many runs as fit the budget, and at least one."""
    # Let the thread pools of whatever ran before go to sleep.
    time.sleep(0.1)
    times = [timed(function)[0]]
    while len(times) < 200 and sum(times) < (budget if len(times) >= 3 else 4 * budget):
        times.append(timed(function)[0])
    return float(np.median(times))


@contextlib.contextmanager
def _deadline(seconds):
    """Raise `TimeoutError` after `seconds`, or as soon after as compiled code returns to Python."""

    def expire(signal_number, frame):
        raise TimeoutError

    signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        remaining, _ = signal.setitimer(signal.ITIMER_REAL, 0)
        # adelie swallows the exception and returns a shorter path, and Numba wraps it in another.
        if remaining == 0:
            raise TimeoutError


def measure(contender, accurate, to_beat=math.inf):
    """Time a contender at the loosest of its tolerances that is accurate."""
    first, limit = math.nan, min(_HOPELESS * to_beat + _GRACE, _PATIENCE)
    for tol in contender.tolerances:
        try:
            with _deadline(limit):
                seconds, output = timed(lambda tol=tol: contender.run(tol))
        except TimeoutError:
            return Result(contender.name, note=f"> {limit * 1e3:,.0f}")
        first = seconds if math.isnan(first) else first
        if accurate(output):
            return Result(contender.name, warm_time(lambda tol=tol: contender.run(tol)), first)
    return Result(contender.name, note="inexact")


def race(peers, accurate):
    """Each peer's result, fastest first."""
    results = []
    for peer in peers:
        to_beat = min((result.seconds for result in results), default=math.inf)
        results.append(measure(peer, accurate, to_beat))
    return sorted(results, key=lambda result: result.seconds)
