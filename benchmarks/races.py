"""The races. Each yields rows: one of our interfaces, on one case, beside its fastest peer."""

import dataclasses
import functools

import jax
import numpy as np
from sklearn import linear_model
from sklearn.model_selection import KFold

import jaxlasso as jl
from benchmarks import cases, ours, peers
from benchmarks.timing import (
    TARGET_GAP,
    Contender,
    Result,
    alpha_max,
    measure,
    race,
    warm_time,
    worst_gap,
)

# Peers take minutes on larger data at the smallest alpha, so those cases stop at 0.01.
_LARGE = 4 * 10**6


@dataclasses.dataclass(frozen=True)
class Setup:
    seed: int
    folder: str | None
    device: str
    only: str
    large: bool
    peers: list

    def chosen(self, candidates):
        return ((case, *case.load()) for case in candidates if self.only in case.name)

    def dense(self, max_entries=np.inf):
        candidates = (
            cases.gpu_cases(self.seed) if self.large else cases.dense_cases(self.seed, self.folder)
        )
        return (
            item for item in self.chosen(candidates) if self.large or item[1].size <= max_entries
        )

    def rivals(self, X, y, alphas, l1_ratio=1.0):
        return peers.contenders(self.peers, X, y, alphas, l1_ratio)

    def sparse(self):
        return self.chosen(cases.sparse_cases(self.seed, self.folder))


@dataclasses.dataclass(frozen=True)
class Row:
    job: str
    kind: str
    case: str
    ours: Result
    peers: list

    @property
    def speedup(self):
        return self.peers[0].seconds / self.ours.seconds if self.peers else np.nan


def race_rows(case, label, accurate, rivals, entrants):
    results = race(rivals, accurate)
    for job, entrant in entrants.items():
        yield Row(job, case.kind, f"{case.name}{label}", measure(entrant, accurate), results)


def _exact(X, y, alphas, **model):
    return lambda coefs: worst_gap(X, y, alphas, coefs, **model) <= TARGET_GAP


def single_alphas(X, y, shares=(0.1, 0.01, 0.001)):
    large = not isinstance(X, np.ndarray) or X.size >= _LARGE
    # In float32, peers cannot reach the target gap much below the first share.
    shares = shares[:1] if X.dtype == np.float32 else shares
    return [(f" at {s}", s * alpha_max(X, y)) for s in shares if s >= 0.01 or not large]


def grid(X, y, eps=1e-3):
    return alpha_max(X, y) * np.geomspace(1, 0.1 if X.dtype == np.float32 else eps, 100)


def fits(setup):
    for case, X, y in setup.dense():
        for label, alpha in single_alphas(X, y):
            entrants = {
                "Lasso.fit": ours.estimator(jl.Lasso, X, y, setup.device, alpha),
                "solve_lasso": ours.jitted("jit", ours.solve, setup.device, X, y, alpha),
            }
            rows = list(
                race_rows(case, label, _exact(X, y, alpha), setup.rivals(X, y, [alpha]), entrants)
            )
            yield from rows
            gradient = ours.jitted("jit", ours.solve_with_gradient, setup.device, X, y, alpha)
            solve = dataclasses.replace(rows[1].ours, name="solve_lasso")
            result = measure(gradient, _exact(X, y, alpha))
            yield Row("value_and_grad / solve", case.kind, rows[1].case, result, [solve])


def elastic_nets(setup):
    for case, X, y in setup.dense():
        for label, alpha in single_alphas(X, y, (0.1, 0.01)):
            entrants = {
                "ElasticNet.fit": ours.estimator(jl.ElasticNet, X, y, setup.device, 2 * alpha)
            }
            accurate = _exact(X, y, 2 * alpha, l1_ratio=0.5)
            yield from race_rows(
                case, label, accurate, setup.rivals(X, y, [2 * alpha], 0.5), entrants
            )


def paths(setup):
    for case, X, y in setup.dense():
        alphas = grid(X, y)
        entrants = {
            "lasso_path": ours.jitted("jit", ours.path, setup.device, X, y, alphas),
            "vmap over alphas": ours.jitted("jit", ours.vmapped_solve, setup.device, X, y, alphas),
        }
        yield from race_rows(case, "", _exact(X, y, alphas), setup.rivals(X, y, alphas), entrants)


def _pilot_sizes(X, y):
    spread = X.std(0)
    ridge = linear_model.Ridge(0.01 * len(y), copy_X=False).fit(X / spread, y)
    return abs(ridge.coef_ / spread) + 1e-8


def _adaptive_path(solve, X, y, alphas, tol):
    """The Adaptive Lasso as people build it: a ridge pilot, then a Lasso on rescaled columns."""
    sizes = _pilot_sizes(X, y)
    return np.asarray(solve(X * sizes, y, np.asarray(alphas), 1.0, tol)) * sizes


def _built_from_peers(setup, X, y, run):
    for peer in setup.rivals(X, y, [1.0]):
        yield dataclasses.replace(peer, run=functools.partial(run, peers.PEERS[peer.name][1]))


def adaptive_fits(setup):
    for case, X, y in setup.dense():
        X, y = X.astype(float), y.astype(float)
        sizes = _pilot_sizes(X, y)
        for label, alpha in single_alphas(X * sizes, y, (0.01, 0.001)):
            rivals = _built_from_peers(
                setup,
                X,
                y,
                lambda solve, tol, X=X, y=y, a=alpha: _adaptive_path(solve, X, y, [a], tol),
            )
            entrants = {
                "AdaptiveLasso.fit": ours.estimator(jl.AdaptiveLasso, X, y, setup.device, alpha)
            }
            yield from race_rows(
                case, label, _exact(X, y, alpha, weights=1 / sizes), rivals, entrants
            )


def _first_fold_exact(X, y, alphas):
    """Estimators hide their folds' paths, so one fold's path stands for a tolerance's accuracy."""
    train = next(KFold(5).split(X))[0]
    X, y = X[train], y[train]
    for tol in peers.PEERS["scikit-learn"][2]:
        coefs = linear_model.enet_path(
            X - X.mean(0), y - y.mean(), alphas=alphas, l1_ratio=1, tol=tol, max_iter=20_000
        )[1]
        if _exact(X, y, alphas)(coefs.T):
            return tol
    return None


def cross_validations(setup):
    for case, X, y in setup.dense(max_entries=10**7):
        if X.size >= _LARGE and len(X) <= X.shape[1] and not setup.large:
            continue
        # scikit-learn takes minutes for the last decade on wide data.
        alphas = grid(X, y, 1e-3 if len(X) > X.shape[1] else 1e-2)
        entrant = ours.estimator(
            jl.LassoCV, X, y, setup.device, alphas=alphas, result=lambda m: m.coef_path_
        )
        result = measure(entrant, _exact(X, y, alphas))
        if "scikit-learn" not in setup.peers:
            yield Row("LassoCV", case.kind, case.name, result, [])
            continue
        rival = Result("scikit-learn", note="inexact")
        if tol := _first_fold_exact(X, y, alphas):
            model = linear_model.LassoCV(alphas=alphas, tol=tol, max_iter=20_000, n_jobs=2)
            rival = Result("scikit-learn", warm_time(functools.partial(model.fit, X, y)))
        yield Row("LassoCV", case.kind, case.name, result, [rival])


def _looped_cross_validation(X, y, alphas, solve, tol):
    losses = 0
    for train, test in KFold(5).split(X):
        coefs = _adaptive_path(solve, X[train], y[train], alphas, tol)
        # Some peers cut a path short, which counts as inexact.
        if len(coefs) < len(alphas):
            return coefs
        errors = y[test] - y[train].mean() - coefs @ (X[test] - X[train].mean(0)).T
        losses += (errors**2).mean(1)
    return _adaptive_path(solve, X, y, alphas, tol)


def adaptive_cross_validations(setup):
    for case, X, y in setup.dense(max_entries=10**6):
        X, y = X.astype(float), y.astype(float)
        sizes = _pilot_sizes(X, y)
        alphas = grid(X * sizes, y, 1e-4)
        rivals = _built_from_peers(
            setup, X, y, functools.partial(_looped_cross_validation, X, y, alphas)
        )
        entrant = ours.estimator(
            jl.AdaptiveLassoCV, X, y, setup.device, alphas=alphas, result=lambda m: m.coef_path_
        )
        accurate = _exact(X, y, alphas, weights=1 / sizes)
        yield from race_rows(case, "", accurate, rivals, {"AdaptiveLassoCV": entrant})


def _loop_rows(setup, case, problems, alpha, entrants):
    def accurate(coefs):
        return all(_exact(*problems[i], alpha)(coefs[i]) for i in range(0, len(problems), 10))

    def loop(solve, tol):
        return [solve(X, y, np.array([alpha]), 1.0, tol) for X, y in problems]

    return race_rows(case, "", accurate, _built_from_peers(setup, *problems[0], loop), entrants)


def batches(setup):
    rng = np.random.default_rng(setup.seed)
    for kind, n, p in [("tall", 5000, 200), ("wide", 200, 2000)]:
        X, _ = cases.correlated(n, p, 0.6, setup.seed)
        Y = X @ (rng.normal(size=(p, 100)) * (rng.uniform(size=(p, 100)) < 10 / p))
        Y = (Y + rng.normal(size=Y.shape)).T.copy()
        over_y = jax.vmap(ours.solve, (None, 0, None, None))
        entrants = {
            "100 targets, Lasso.fit": ours.estimator(jl.Lasso, X, Y.T, setup.device, 0.1),
            "100 targets, vmap": ours.jitted("jit", over_y, setup.device, X, Y, 0.1),
        }
        yield from _loop_rows(
            setup, cases.simulated(kind, n, p, 0, 0), [(X, y) for y in Y], 0.1, entrants
        )
    for n, p in [(60, 8), (100, 20)]:
        problems = [cases.correlated(n, p, 0.5, setup.seed + i) for i in range(1000)]
        arrays = map(np.stack, zip(*problems, strict=True))
        entrant = ours.jitted(
            "jit", jax.vmap(ours.solve, (0, 0, None, None)), setup.device, *arrays, 0.05
        )
        yield from _loop_rows(
            setup,
            cases.simulated("small", n, p, 0, 0),
            problems,
            0.05,
            {"1,000 problems, vmap": entrant},
        )


def sparse(setup):
    for case, X, y in setup.sparse():
        for label, alpha in single_alphas(X, y, (0.3, 0.1, 0.03)):
            entrants = {
                "sparse Lasso.fit": ours.estimator(jl.Lasso, X, y, setup.device, alpha),
                "sparse solve_lasso": ours.jitted("jit", ours.solve, setup.device, X, y, alpha),
            }
            yield from race_rows(
                case, label, _exact(X, y, alpha), setup.rivals(X, y, [alpha]), entrants
            )
        alphas = grid(X, y, 0.03)
        entrants = {
            "sparse path, LassoIC": ours.estimator(
                jl.LassoIC,
                X,
                y,
                setup.device,
                criterion="bic",
                alphas=alphas,
                result=lambda m: m.coef_path_,
            ),
            "sparse lasso_path": ours.jitted("jit", ours.path, setup.device, X, y, alphas),
        }
        yield from race_rows(case, "", _exact(X, y, alphas), setup.rivals(X, y, alphas), entrants)


def predictions(setup):
    for case, X, y in setup.dense():
        models = [kind(0.1 * alpha_max(X, y)).fit(X, y) for kind in (jl.Lasso, linear_model.Lasso)]
        for job, data in [("predict", (X,)), ("score", (X, y))]:
            own, theirs = (
                warm_time(functools.partial(getattr(m, job), *data), 0.1) for m in models
            )
            yield Row(job, case.kind, case.name, Result("", own), [Result("scikit-learn", theirs)])


def plain_solvers(setup):
    """Each textbook solver against the same method elsewhere."""
    for case, X, y in setup.dense(max_entries=10**6):
        for label, alpha in single_alphas(X, y, (0.1,)):
            for solver, name in [("cd", "scikit-learn"), ("fista", "jaxopt")]:
                entrants = {
                    f'solver="{solver}"': ours.jitted(
                        "jit", ours.plain(solver), setup.device, X, y, alpha
                    )
                }
                yield from race_rows(
                    case,
                    label,
                    _exact(X, y, alpha),
                    peers.contenders([name], X, y, [alpha]),
                    entrants,
                )


def statgpu(setup):
    """Its AdaptiveLasso solves another problem, so only its time at the same settings compares."""
    from statgpu.linear_model import AdaptiveLasso

    name, device = ("statgpu cuda", "cuda") if setup.device == "gpu" else ("statgpu", "cpu")
    for case, X, y in setup.dense(max_entries=10**6 if device == "cpu" else np.inf):
        # It takes many minutes on collinear data.
        if case.kind == "real":
            continue
        ((label, alpha),) = single_alphas(X, y, (0.1,))
        entrants = {"Lasso.fit / statgpu": ours.estimator(jl.Lasso, X, y, setup.device, alpha)}
        yield from race_rows(
            case, label, _exact(X, y, alpha), peers.contenders([name], X, y, [alpha]), entrants
        )
        rival = Contender(
            name,
            lambda tol, X=X, y=y, a=alpha: AdaptiveLasso(a / 10, tol=tol, device=device).fit(X, y),
            (1e-4,),
        )
        entrants = {
            "AdaptiveLasso.fit / statgpu": ours.estimator(
                jl.AdaptiveLasso, X, y, setup.device, alpha / 10
            )
        }
        yield from race_rows(case, "", lambda _: True, [rival], entrants)


RACES = {
    race.__name__: race
    for race in (
        fits,
        elastic_nets,
        adaptive_fits,
        paths,
        cross_validations,
        adaptive_cross_validations,
        batches,
        sparse,
        predictions,
        plain_solvers,
        statgpu,
    )
}
