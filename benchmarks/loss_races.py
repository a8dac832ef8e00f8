"""The races with logistic, Poisson and multinomial losses."""

import functools

from sklearn.model_selection import StratifiedKFold

import jaxlasso as jl
from benchmarks import loss_cases, loss_peers, ours
from benchmarks.loss_gaps import exact
from benchmarks.races import grid, race_rows, single_alphas

# Larger data stop at 0.01 of alpha_max: below it, peers take many seconds to separate the classes.
_SMALL = 10**5


def fit_alphas(X, y):
    return single_alphas(X, y, (0.1, 0.01, 0.001) if X.size <= _SMALL else (0.1, 0.01))


def path_alphas(X, y):
    # With several classes, peers take minutes for the last decade on tall data too.
    return grid(X, y, 1e-3 if X.shape[0] > X.shape[1] and y.ndim == 1 else 1e-2)


def stratified_folds(X, y):
    return list(StratifiedKFold(5).split(X, y))


def _rows(setup, case, label, X, y, alphas, loss, entrants, folds=()):
    rivals = loss_peers.contenders(setup.peers, X, y, alphas, loss, folds)
    return race_rows(case, label, exact(X, y, alphas, loss), rivals, entrants)


def logistic_fits(setup):
    def solve(*arguments):
        return ours.solve(*arguments, loss="logistic")[None]

    for case, X, y in setup.chosen(loss_cases.logistic(setup.seed, setup.folder)):
        for label, alpha in fit_alphas(X, y):
            entrants = {
                "LassoClassifier.fit": ours.estimator(
                    jl.LassoClassifier, X, y, setup.device, alpha
                ),
                "logistic solve_lasso, jit": ours.jitted("jit", solve, setup.device, X, y, alpha),
            }
            yield from _rows(setup, case, label, X, y, [alpha], "logistic", entrants)


def _paths(setup, loss, candidates):
    path = functools.partial(ours.path, loss=loss)
    for case, X, y in setup.chosen(candidates):
        alphas = path_alphas(X, y)
        entrants = {
            f"{loss} lasso_path": ours.called("call", path, setup.device, X, y, alphas),
            f"{loss} lasso_path, jit": ours.jitted("jit", path, setup.device, X, y, alphas),
        }
        yield from _rows(setup, case, "", X, y, alphas, loss, entrants)


def logistic_paths(setup):
    return _paths(setup, "logistic", loss_cases.logistic(setup.seed, setup.folder))


def poisson_paths(setup):
    return _paths(setup, "poisson", loss_cases.poisson(setup.seed))


def multinomial_paths(setup):
    return _paths(setup, "multinomial", loss_cases.multinomial(setup.seed))


def logistic_cv(setup):
    """The path on all rows stands for the accuracy of the folds' paths, on both sides."""
    for case, X, y in setup.chosen(loss_cases.logistic_cv(setup.seed, setup.folder)):
        alphas, folds = path_alphas(X, y), stratified_folds(X, y)
        options = {"alphas": alphas, "cv": folds, "result": lambda model: model.coef_path_}
        entrant = ours.estimator(jl.LassoClassifierCV, X, y, setup.device, **options)
        entrants = {"LassoClassifierCV": entrant}
        yield from _rows(setup, case, "", X, y, alphas, "logistic", entrants, folds)


RACES = {
    race.__name__.replace("_", "-"): race
    for race in (logistic_fits, logistic_paths, logistic_cv, poisson_paths, multinomial_paths)
}
