"""First calls, memory and scaling. Each figure comes from a process of its own."""

import resource
import subprocess
import sys

import numpy as np

from benchmarks import cases
from benchmarks.timing import alpha_max, timed, warm_time


def _peak_mib():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20


def _fit_seconds(kind, n, p, share):
    X, y = cases.correlated(n, p, 0.6, seed=n)
    model = kind(share * alpha_max(X, y))
    return timed(lambda: model.fit(X, y))[0]


def first_fits(library, share="0.1"):
    kind = __import__(library).Lasso
    shapes = [(500, 2000), (200, 50), (1000, 5000), (20000, 100)]
    times = (f"{n} x {p} {_fit_seconds(kind, n, p, float(share)):.2f} s" for n, p in shapes)
    return f"{library}: first fits in turn, at {share} of alpha_max: {', '.join(times)}"


def first_cross_validation(n, p):
    from jaxlasso import AdaptiveLassoCV

    X, y = cases.correlated(int(n), int(p), 0.6, seed=0)
    seconds, _ = timed(lambda: AdaptiveLassoCV().fit(X, y))
    return f"first AdaptiveLassoCV.fit, {n} x {p}: {seconds:.2f} s"


def first_call(job, n, p):
    import jax

    import jaxlasso as jl

    def size(alpha, X, y):
        return (jl.solve_adaptive_lasso(X, y, alpha).coef ** 2).sum()

    jax.config.update("jax_enable_x64", True)
    X, y = jax.block_until_ready(jax.device_put(cases.correlated(int(n), int(p), 0.6, seed=0)))
    alpha = 0.1 * alpha_max(np.asarray(X), np.asarray(y))
    call = {
        "solve": lambda: jax.jit(jl.solve_lasso)(X, y, alpha),
        "path": lambda: jax.jit(jl.lasso_path)(X, y),
        "weighted_path": lambda: jax.jit(jl.lasso_path)(X, y, penalty_weights=np.ones(int(p))),
        "adaptive_gradient": lambda: jax.jit(jax.grad(size))(alpha, X, y),
        "plain_solve": lambda: jl.solve_lasso(X, y, alpha),
        "plain_path": lambda: jl.lasso_path(X, y),
    }[job]
    return f"first {job}, {n} x {p}: {timed(lambda: jax.block_until_ready(call()))[0]:.2f} s"


def many_shapes():
    from jaxlasso import Lasso

    rng, peaks = np.random.default_rng(0), []
    for _ in range(4):
        for n, p in rng.integers(10, 400, (250, 2)):
            _fit_seconds(Lasso, n, p, rng.choice([0.1, 0.01]))
        peaks.append(f"{_peak_mib():.0f}")
    return f"peak MiB after each 250 fits of varying shapes: {', '.join(peaks)}"


def dense_memory(name, n, p):
    import jaxlasso

    rng, kind = np.random.default_rng(0), getattr(jaxlasso, name)
    kind(1e-3).fit(*cases.correlated(300, 600, 0.5, 0))
    X = rng.standard_normal((int(n), int(p)))
    y = X[:, :30].sum(1) + rng.standard_normal(len(X))
    before = _peak_mib()
    kind(0.05).fit(X, y)
    return f"{name}.fit, {n} x {p}: peak grows by {(_peak_mib() - before) * 2**20 / X.nbytes:.2f} X"


def sparse_scale(tenths):
    from jaxlasso import Lasso

    size = int(tenths) * 10**4
    X, y = cases.scattered(size, 10 * size, 100 * size, seed=0)
    model = Lasso(0.1 * alpha_max(X, y))
    model.fit(X, y)
    seconds = warm_time(lambda: model.fit(X, y), 2)
    return (
        f"sparse {size:,} x {10 * size:,}, {X.nnz:,} entries, {np.count_nonzero(model.coef_):,} "
        f"selected: {seconds:.2f} s, peak {_peak_mib():,.0f} MiB"
    )


def deconvolution(size, width, how="plain"):
    """One unknown in a hundred is a spike, under a Gaussian blur of 31 taps and that width."""
    import jax

    import jaxlasso as jl

    jax.config.update("jax_enable_x64", True)
    size, rng = int(size), np.random.default_rng(0)
    kernel = np.exp(-((np.arange(-15, 16) / float(width)) ** 2) / 2)
    kernel /= np.linalg.norm(kernel)
    spikes = rng.choice([-1, 1], size) * rng.uniform(1, 3, size) * (rng.random(size) < 0.01)
    y, alpha = np.convolve(spikes, kernel, "same") + rng.normal(0, 0.05, size), 0.2 / size

    def solve(kernel):
        blur = jl.Operator(lambda coef: jax.numpy.convolve(coef, kernel, "same"), size)
        return jl.solve_lasso(blur, y, alpha)

    compiling = ""
    if how == "jit":
        seconds, solve = timed(lambda: jax.jit(solve).lower(kernel).compile())
        compiling = f" after {seconds:.1f} s to compile"
    jax.block_until_ready(jax.numpy.ones(size).sum())
    before = _peak_mib()
    seconds, solution = timed(lambda: jax.block_until_ready(solve(kernel)))
    grown, coef = _peak_mib() - before, np.asarray(solution.coef)

    # The optimality conditions, in NumPy alone.
    residual = y - np.convolve(coef, kernel, "same")
    pull = np.correlate(residual - residual.mean(), kernel, "same") / size / alpha
    violation = np.where(coef != 0, abs(pull - np.sign(coef)), abs(pull) - 1).max()
    return (
        f"{how} deconvolution of {size:,}, width {width}: {jl.Status(int(solution.status)).name}, "
        f"{np.count_nonzero(coef):,} selected, violation {violation:.0e} of alpha, {seconds:.1f} s"
        f"{compiling}, peak grows by {grown:,.0f} MiB"
    )


def streaming(millions):
    from jaxlasso import Lasso

    rng, seconds = np.random.default_rng(0), 0
    Lasso(0.01).fit(*cases.correlated(300, 100, 0.5, 0))
    model = Lasso(0.01, warm_start=True)
    for _ in range(10 * int(millions)):
        X = rng.random((100_000, 100))
        y = X[:, :10].sum(1) + rng.random(len(X))
        seconds += timed(lambda X=X, y=y: model.partial_fit(X, y))[0]
    return f"{millions} million x 100 in batches: {seconds:.2f} s, peak {_peak_mib():,.0f} MiB"


def floors():
    """A fit must read X twice (moments, then the check) and form its support's Gram matrix."""
    from jaxlasso import Lasso

    square = np.ones((2000, 2000))
    rate, lines = 2 * 2000**3 / warm_time(lambda: square @ square.copy()), []
    for n, p, rho in [(1000, 20000, 0.6), (2000, 2000, 0.95), (50000, 200, 0.6), (10000, 600, 0.8)]:
        X, y = cases.correlated(n, p, rho, seed=2027)
        one_pass = warm_time(lambda X=X, y=y: y @ X)
        for share in (0.1, 0.01):
            model = Lasso(share * alpha_max(X, y))
            k = np.count_nonzero(model.fit(X, y).coef_)
            seconds = warm_time(lambda model=model, X=X, y=y: model.fit(X, y))
            floor = 2 * one_pass + (n * k**2 + k**3 / 3) / rate
            lines.append(
                f"{n} x {p} at {share}: {X.nbytes / one_pass / 1e9:.0f} GB/s, {rate / 1e9:.0f} "
                f"GFLOP/s, support {k}, floor {floor * 1e3:.1f} ms, fit {seconds * 1e3:.1f} ms"
            )
    return "\n".join(lines)


MEASUREMENTS = """
first_fits skglm
first_fits jaxlasso
first_fits jaxlasso 0.01
first_fits jaxlasso 0.001
first_cross_validation 442 10
first_cross_validation 200 1000
many_shapes
dense_memory Lasso 2000 20000
dense_memory Lasso 200000 200
dense_memory AdaptiveLasso 2000 20000
sparse_scale 1
sparse_scale 10
deconvolution 10000 2
deconvolution 100000 2
deconvolution 100000 2 jit
deconvolution 100000 5
streaming 2
streaming 20
floors
""" + "\n".join(
    f"first_call {job} {shape}"
    for job in ("solve", "path", "weighted_path", "adaptive_gradient", "plain_solve", "plain_path")
    for shape in ("150 700", "500 2000", "1000 20000")
)

if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(globals()[sys.argv[1]](*sys.argv[2:]))
    else:
        for measurement in MEASUREMENTS.strip().splitlines():
            subprocess.run([sys.executable, "-m", __spec__.name, *measurement.split()], check=True)
