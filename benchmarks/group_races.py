"""The races of the group Lasso, with its peers and its duality gap."""

import functools
import importlib

import numpy as np

import jaxlasso as jl
from benchmarks import group_cases, ours
from benchmarks.peers import decades
from benchmarks.races import race_rows
from benchmarks.timing import TARGET_GAP, Contender


def _norms(values, labels):
    return np.add.reduceat(values**2, np.unique(labels, return_index=True)[1], axis=-1) ** 0.5


def _weights(labels):
    return np.bincount(labels) ** 0.5


def _alpha_max(X, y, labels):
    return (_norms((y - y.mean()) @ X / len(y), labels) / _weights(labels)).max()


def _is_exact(X, y, labels, alphas, coefs):
    coefs, thresholds = np.atleast_2d(np.asarray(coefs, float)), alphas[:, None] * _weights(labels)
    if len(coefs) != len(alphas):
        return False
    residuals = y - coefs @ X.T
    residuals -= residuals.mean(1, keepdims=True)
    pull = residuals @ X / len(y)
    scale = 1 / np.maximum((_norms(pull, labels) / thresholds).max(1), 1)
    gaps = (thresholds * _norms(coefs, labels)).sum(1) - scale * (pull * coefs).sum(1)
    gaps += (1 - scale) ** 2 * (residuals**2).mean(1) / 2
    return gaps.max() <= TARGET_GAP * y.var() / 2


def _adelie(X, y, labels, alphas, tol):
    import adelie

    state = adelie.grpnet(
        np.asfortranarray(X),
        adelie.glm.gaussian(y),
        groups=np.unique(labels, return_index=True)[1],
        lmda_path=alphas,
        tol=tol,
        max_iters=100_000,
        early_exit=False,
        progress_bar=False,
    )
    return state.betas.toarray()


def _celer(X, y, labels, alphas, tol):
    import celer

    options = {"groups": np.bincount(labels).tolist(), "weights": _weights(labels)}
    centred = np.asfortranarray(X - X.mean(0)), y - y.mean()
    return celer.celer_path(
        *centred, "grouplasso", alphas=alphas, tol=tol, max_iter=200, **options
    )[1].T


def _skglm(X, y, labels, alphas, tol):
    import skglm

    options = {"weights": _weights(labels), "tol": tol * alphas[-1], "max_iter": 200}
    model = skglm.GroupLasso(np.bincount(labels).tolist(), warm_start=True, **options)
    X = np.asfortranarray(X)
    return [model.set_params(alpha=alpha).fit(X, y).coef_.copy() for alpha in alphas]


_PEERS = {
    "adelie": (_adelie, decades(9, 20)),
    "celer": (_celer, decades(5, 10)),
    "skglm": (_skglm, decades(2, 9)),
}


def _rows(setup, case, label, data, alphas, entrants):
    def rivals():
        for name in (name for name in _PEERS if name in setup.peers):
            solve, tolerances = _PEERS[name]
            importlib.import_module(name)
            if name == "skglm":
                solve(data[0][:20, :4].copy(), data[1][:20], np.arange(4) // 2, alphas[:1], 1e-2)
            yield Contender(name, functools.partial(solve, *data, alphas), tolerances)

    accurate = functools.partial(_is_exact, *data, alphas)
    return race_rows(case, label, accurate, rivals(), entrants)


def group_fits(setup):
    for case, X, y, labels in setup.chosen(group_cases.all_cases(setup.seed, setup.folder)):
        solve = functools.partial(ours.solve, feature_groups=labels)
        for share in (0.1, 0.01):
            alpha = share * _alpha_max(X, y, labels)
            fit = ours.estimator(jl.Lasso, X, y, setup.device, alpha, feature_groups=labels)
            entrants = {
                "group Lasso.fit": fit,
                "group solve_lasso, jit": ours.jitted("jit", solve, setup.device, X, y, alpha),
            }
            yield from _rows(
                setup, case, f" at {share}", (X, y, labels), np.array([alpha]), entrants
            )


def group_paths(setup):
    for case, X, y, labels in setup.chosen(group_cases.all_cases(setup.seed, setup.folder)):
        path = functools.partial(ours.path, feature_groups=labels)
        # As in glmnet, a path on wide data ends a decade sooner.
        eps = 1e-3 if len(X) > X.shape[1] else 1e-2
        alphas = _alpha_max(X, y, labels) * np.geomspace(1, eps, 100)
        entrants = {
            "group lasso_path": ours.called("call", path, setup.device, X, y, alphas),
            "group lasso_path, jit": ours.jitted("jit", path, setup.device, X, y, alphas),
        }
        yield from _rows(setup, case, "", (X, y, labels), alphas, entrants)


RACES = {"group-fits": group_fits, "group-paths": group_paths}
