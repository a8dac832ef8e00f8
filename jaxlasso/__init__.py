"""The Lasso and the Adaptive Lasso in JAX: exact, fast and differentiable."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxlasso.api.adaptive import adaptive_lasso_path, solve_adaptive_lasso
from jaxlasso.api.building_blocks import (
    State,
    adaptive_weights,
    cd_step,
    duality_gap,
    fista_step,
    init_state,
    make_problem,
    moments,
    soft_threshold,
)
from jaxlasso.api.lasso import alpha_max, lasso_path, solve_lasso, solve_ridge
from jaxlasso.api.solution import AdaptiveSolution, Solution
from jaxlasso.designs.moments import Moments
from jaxlasso.designs.operator import Operator
from jaxlasso.designs.sparse_matrix import SparseMatrix
from jaxlasso.inference.debiased import debiased_inference
from jaxlasso.inference.refit import refit_inference
from jaxlasso.inference.result import Inference
from jaxlasso.objective.problem import Problem
from jaxlasso.selection.criteria import information_criterion
from jaxlasso.selection.cross_validation import CrossValidation, choose_alpha, cross_validate
from jaxlasso.serialisation import register_with_export
from jaxlasso.solvers.control import Status

if TYPE_CHECKING:
    from jaxlasso import optim as optim
    from jaxlasso.estimators.classifiers import (
        AdaptiveLassoClassifier,
        AdaptiveLassoClassifierCV,
        LassoClassifier,
        LassoClassifierCV,
    )
    from jaxlasso.estimators.criterion import AdaptiveLassoIC, LassoIC
    from jaxlasso.estimators.cross_validated import AdaptiveLassoCV, ElasticNetCV, LassoCV
    from jaxlasso.estimators.fixed_alpha import AdaptiveLasso, ElasticNet, Lasso
    from jaxlasso.estimators.stability import StabilitySelection
    from jaxlasso.plots import plot_coefficients as plot_coefficients
    from jaxlasso.plots import plot_path as plot_path
    from jaxlasso.plots import plot_selection as plot_selection
    from jaxlasso.plots import plot_stability as plot_stability

__version__ = "0.3.0.dev0"

__all__ = [
    "AdaptiveLasso",
    "AdaptiveLassoCV",
    "AdaptiveLassoClassifier",
    "AdaptiveLassoClassifierCV",
    "AdaptiveLassoIC",
    "AdaptiveSolution",
    "CrossValidation",
    "ElasticNet",
    "ElasticNetCV",
    "Inference",
    "Lasso",
    "LassoCV",
    "LassoClassifier",
    "LassoClassifierCV",
    "LassoIC",
    "Moments",
    "Operator",
    "Problem",
    "Solution",
    "SparseMatrix",
    "StabilitySelection",
    "State",
    "Status",
    "adaptive_lasso_path",
    "adaptive_weights",
    "alpha_max",
    "cd_step",
    "choose_alpha",
    "cross_validate",
    "debiased_inference",
    "duality_gap",
    "fista_step",
    "information_criterion",
    "init_state",
    "lasso_path",
    "make_problem",
    "moments",
    "refit_inference",
    "soft_threshold",
    "solve_adaptive_lasso",
    "solve_lasso",
    "solve_ridge",
]

# Loaded on first use, so that importing jaxlasso imports no scikit-learn, optax or matplotlib.
_LAZY = {
    "estimators.fixed_alpha": ("Lasso", "ElasticNet", "AdaptiveLasso"),
    "estimators.cross_validated": ("LassoCV", "ElasticNetCV", "AdaptiveLassoCV"),
    "estimators.criterion": ("LassoIC", "AdaptiveLassoIC"),
    "estimators.classifiers": (
        "AdaptiveLassoClassifier",
        "AdaptiveLassoClassifierCV",
        "LassoClassifier",
        "LassoClassifierCV",
    ),
    "estimators.stability": ("StabilitySelection",),
    "plots": ("plot_path", "plot_selection", "plot_coefficients", "plot_stability"),
}

# Pickles name these public paths, so that modules can move.
Inference.__module__ = Moments.__module__ = __name__
register_with_export()


def __getattr__(name: str) -> Any:
    if name == "optim":
        return importlib.import_module(f"{__name__}.optim")
    for module, names in _LAZY.items():
        if name in names:
            value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
            if isinstance(value, type):
                value.__module__ = __name__
            return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_LAZY["plots"], "optim"]
