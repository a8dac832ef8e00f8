"""Other libraries on other losses: `(X, y, alphas, loss, tol)` to coefficients for each alpha."""

import functools
import importlib

import numpy as np
import scipy.sparse
from sklearn.linear_model import LogisticRegression

from benchmarks.peers import decades
from benchmarks.timing import Contender, alpha_max

_LEAD_IN = 4
# liblinear penalises the intercept, by alpha over this.
_INTERCEPT_SCALING = 1e5


def _columns(X):
    return X if scipy.sparse.issparse(X) else np.asfortranarray(X)


def _labels(y):
    return y.argmax(1) if y.ndim == 2 else y


def _led_in(solve):
    """Reach a single alpha by a short path, which path solvers need to screen features."""

    def run(X, y, alphas, loss, tol):
        if len(alphas) > 1:
            return solve(X, y, alphas, loss, tol)
        grid = np.geomspace(alpha_max(X, y), alphas[0], _LEAD_IN + 1)
        return solve(X, y, grid, loss, tol)[_LEAD_IN:]

    return run


class _Ungrouped(np.ndarray):
    """Group starts that count coefficients, not features.

    adelie multiplies the starts by the number of classes, to put each feature's coefficients in
    one group. Its solver takes any groups, so ignoring that product gives the plain L1 penalty.
    """

    def __mul__(self, n_classes):
        return np.asarray(self)


def _adelie(X, y, alphas, loss, tol):
    import adelie

    family = getattr(adelie.glm, "binomial" if loss == "logistic" else loss)
    n_classes = y[0].size
    state = adelie.grpnet(
        adelie.matrix.sparse(X) if scipy.sparse.issparse(X) else _columns(X),
        family(y),
        groups=np.arange(X.shape[1] * n_classes).view(_Ungrouped) if y.ndim == 2 else None,
        # Its multinomial loss is divided by the number of classes.
        lmda_path=alphas / n_classes,
        tol=tol,
        irls_tol=tol,
        early_exit=False,
        progress_bar=False,
    )
    coefs = state.betas.toarray()
    return coefs.reshape(-1, X.shape[1], n_classes).mT if y.ndim == 2 else coefs


def _glmnet(X, y, alphas, loss, tol):
    import glmnet

    # Given its alphas, glmnet does not stop a path when the deviance levels off.
    model = glmnet.LogitNet(
        lambda_path=alphas.copy(), n_splits=0, standardize=False, tol=tol, max_iter=10**6
    )
    return model.fit(X, _labels(y)).coef_path_.transpose(2, 0, 1)


def _skglm(X, y, alphas, loss, tol):
    from skglm import datafits, penalties, solvers

    datafit, y = (datafits.Poisson(), y) if loss == "poisson" else (datafits.Logistic(), 2 * y - 1)
    X, coefs = _columns(X), []
    # The solver updates both in place. The last entry of `coef` is the intercept.
    coef, scores = np.zeros(X.shape[1] + 1), np.zeros(len(y))
    for alpha in alphas:
        solver = solvers.ProxNewton(tol=tol * alpha, max_iter=200)
        solver.solve(X, y, datafit, penalties.L1(alpha), coef, scores, run_checks=False)
        coefs.append(coef[:-1].copy())
    return coefs


def _scikit_learn(X, y, alphas, loss, tol):
    if loss == "logistic":
        options = {"solver": "liblinear", "intercept_scaling": _INTERCEPT_SCALING, "max_iter": 100}
    else:
        options = {"solver": "saga", "warm_start": True, "max_iter": 2000}
    model = LogisticRegression(l1_ratio=1, tol=tol, random_state=0, **options)
    return [model.set_params(C=1 / (len(y) * a)).fit(X, _labels(y)).coef_.copy() for a in alphas]


# Name: (module, function, tolerances, losses), in the order that lets most drop out early.
# python-glmnet does not wrap glmnet's Poisson solver.
PEERS = {
    "glmnet": ("glmnet", _led_in(_glmnet), decades(8, 20), ("logistic", "multinomial")),
    "adelie": ("adelie", _led_in(_adelie), decades(8, 20), ("logistic", "poisson", "multinomial")),
    "skglm": ("skglm", _skglm, decades(3, 8), ("logistic", "poisson")),
    "scikit-learn": ("sklearn", _scikit_learn, decades(5, 14), ("logistic", "multinomial")),
}


def contenders(names, X, y, alphas, loss, folds=()):
    """The named peers that have this loss, with any compilation done.

    Each fits the training rows of every fold, and then all rows. Nobody scores the held-out rows.
    """

    alphas = np.asarray(alphas, float)

    def run(solve, tol):
        for train, _ in folds:
            solve(X[train], y[train], alphas, loss, tol)
        return solve(X, y, alphas, loss, tol)

    for name, (module, solve, tolerances, losses) in PEERS.items():
        if name in names and loss in losses:
            importlib.import_module(module)
            if name == "skglm":
                solve(X[:, :8], y, [alpha_max(X[:, :8], y) / 2], loss, 1e-2)
            yield Contender(name, functools.partial(run, solve), tolerances)
