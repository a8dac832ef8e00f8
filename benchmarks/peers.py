"""Other libraries behind one signature: `(X, y, alphas, l1_ratio, tol)` to rows of coefficients."""

import functools
import importlib.util

import numpy as np
import scipy.sparse
from sklearn import linear_model

from benchmarks.timing import Contender

_MANY = 10**6


def decades(loosest, tightest):
    return tuple(10.0**-k for k in range(loosest, tightest + 1))


def _warm_path(model, X, y, alphas):
    return [model.set_params(alpha=alpha).fit(X, y).coef_.copy() for alpha in alphas]


def _scikit_learn(X, y, alphas, l1_ratio, tol, precompute=False):
    options = {"l1_ratio": l1_ratio, "tol": tol, "max_iter": 100_000, "precompute": precompute}
    if len(alphas) == 1 or scipy.sparse.issparse(X):
        return _warm_path(linear_model.ElasticNet(warm_start=True, **options), X, y, alphas)
    return linear_model.enet_path(X - X.mean(0), y - y.mean(), alphas=alphas, **options)[1].T


def _lars(X, y, alphas, l1_ratio, tol):
    # Its stopping rule has an absolute tolerance on alpha, so y is scaled to make alpha large.
    scale = 1 / alphas[-1]
    model = linear_model.LassoLars(1.0, max_iter=_MANY, fit_path=len(alphas) > 1).fit(X, y * scale)
    if len(alphas) == 1:
        return model.coef_ / scale
    knots, path = model.alphas_ / scale, model.coef_path_.T / scale
    position = np.interp(-alphas, -knots, np.arange(len(knots)))
    low = np.minimum(position.astype(int), len(knots) - 2)
    return path[low] + (position - low)[:, None] * (path[low + 1] - path[low])


def _celer(X, y, alphas, l1_ratio, tol):
    import celer

    options = {"l1_ratio": l1_ratio, "tol": tol, "max_iter": 200}
    if len(alphas) == 1 or scipy.sparse.issparse(X):
        return _warm_path(celer.ElasticNet(warm_start=True, **options), X, y, alphas)
    centred, alphas = np.asfortranarray(X - X.mean(0)), alphas.astype(X.dtype)
    return celer.celer_path(centred, y - y.mean(), "lasso", alphas=alphas, **options)[1].T


def _skglm(X, y, alphas, l1_ratio, tol):
    import skglm

    options = {"tol": tol * alphas[-1], "max_iter": 200, "warm_start": True}
    model = skglm.Lasso(**options) if l1_ratio == 1 else skglm.ElasticNet(1, l1_ratio, **options)
    columns = X if len(alphas) == 1 or scipy.sparse.issparse(X) else np.asfortranarray(X)
    return _warm_path(model, columns, y, alphas)


def _adelie(X, y, alphas, l1_ratio, tol):
    import adelie

    state = adelie.grpnet(
        np.asfortranarray(X),
        adelie.glm.gaussian(y),
        lmda_path=alphas.astype(X.dtype),
        alpha=l1_ratio,
        tol=tol,
        max_iters=100_000,
        early_exit=False,
        progress_bar=False,
    )
    return state.betas.toarray()


def _glmnet(X, y, alphas, l1_ratio, tol):
    import glmnet

    # glmnet divides y by its standard deviation, which changes the balance of the penalties.
    spread = float(y.std())
    strength = l1_ratio / spread + (1 - l1_ratio)
    model = glmnet.ElasticNet(
        alpha=l1_ratio / spread / strength,
        lambda_path=alphas * strength,
        n_splits=0,
        standardize=False,
        tol=tol,
        max_iter=100_000,
    )
    return model.fit(X, y / spread).coef_path_.T * spread


def _statgpu(X, y, alphas, l1_ratio, tol, device="cpu"):
    from statgpu.linear_model import Lasso

    options = {"tol": tol, "max_iter": 20_000, "device": device, "compute_inference": False}
    return [Lasso(alpha=alpha, **options).fit(X, y).coef_ for alpha in alphas]


@functools.cache
def _jaxopt_solver():
    import jax
    import jaxopt

    @jax.jit
    def solve(X, y, alpha, tol):
        solver = jaxopt.ProximalGradient(
            jaxopt.objective.least_squares, jaxopt.prox.prox_lasso, maxiter=20_000, tol=tol
        )
        return solver.run(0 * X[0], alpha, data=(X - X.mean(0), y - y.mean())).params

    return solve


def _jaxopt(X, y, alphas, l1_ratio, tol):
    return [np.asarray(_jaxopt_solver()(X, y, alpha, tol)) for alpha in alphas.astype(X.dtype)]


# Name: (module, function, tolerances). Those that are usually fastest come first, so that the
# others can drop out early.
PEERS = {
    "LassoLars": ("sklearn", _lars, (0,)),
    "glmnet": ("glmnet", _glmnet, decades(7, 20)),
    "scikit-learn Gram": (
        "sklearn",
        functools.partial(_scikit_learn, precompute=True),
        decades(4, 10),
    ),
    "adelie": ("adelie", _adelie, decades(9, 20)),
    "scikit-learn": ("sklearn", _scikit_learn, decades(4, 10)),
    "skglm": ("skglm", _skglm, decades(2, 9)),
    "celer": ("celer", _celer, decades(4, 10)),
    "statgpu": ("statgpu", _statgpu, decades(4, 10)),
    "statgpu cuda": ("statgpu", functools.partial(_statgpu, device="cuda"), decades(4, 10)),
    "jaxopt": ("jaxopt", _jaxopt, decades(3, 10)),
}
USUAL = tuple(PEERS)[:7]


def installed(names):
    return [name for name in names if importlib.util.find_spec(PEERS[name][0])]


def contenders(names, X, y, alphas, l1_ratio=1.0):
    """The named peers that can take this problem, with any compilation done."""
    sparse = scipy.sparse.issparse(X)
    unfit = {"LassoLars"} if l1_ratio < 1 else set()
    if sparse or X.shape[0] < X.shape[1]:
        unfit |= {"scikit-learn Gram"}
    if sparse:
        unfit |= {"LassoLars", "glmnet", "adelie"}
    alphas = np.asarray(alphas, float)
    for name in (name for name in names if name not in unfit):
        module, solve, tolerances = PEERS[name]
        importlib.import_module(module)
        if name == "skglm":
            solve(X[:20, :8].copy(), y[:20], alphas[:1] / 10, l1_ratio, 1e-2)
        yield Contender(name, functools.partial(solve, X, y, alphas, l1_ratio), tolerances)
