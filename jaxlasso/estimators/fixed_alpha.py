"""The estimators that are given their alpha."""

from typing import Any

import numpy as np

from jaxlasso.api.inputs import Inputs
from jaxlasso.api.model import prepare_model
from jaxlasso.api.options import Model
from jaxlasso.api.solution import Solution
from jaxlasso.api.targets import LossOption
from jaxlasso.api.values import as_numbers
from jaxlasso.backend.arrays import namespace
from jaxlasso.backend.flow import stack_map
from jaxlasso.backend.types import Array, row_of
from jaxlasso.estimators.engine import Engine
from jaxlasso.estimators.linear import LinearEstimator
from jaxlasso.estimators.streaming import StreamingEstimator
from jaxlasso.solvers.control import Control, SolverName, Stopping


def _solve_targets(
    inputs: Inputs, model: Model, alpha: Array, init: Array | None, control: Control
) -> tuple[Solution, Array]:
    """Each target's solution and its objective at 0. Under squared error they share a design."""
    shares = inputs.family.is_squared
    data = inputs.prepared_for(model, control, inputs.n_targets) if shares else None

    def solve_target(target: Any) -> tuple[Solution, Array]:
        own = (
            data.of_target(target)
            if data
            else inputs.of_target(target).prepared_for(model, control)
        )
        start = None if init is None else init[target]
        solution = prepare_model(own, model, control).solve(alpha[None], start, control)
        return row_of(solution, 0), own.loss.null_value

    return stack_map(solve_target, namespace(alpha).arange(inputs.n_targets))


class FixedAlphaEstimator(LinearEstimator):
    alpha: float
    warm_start: bool

    def _fit(self, engine: Engine, inputs: Inputs, **context: Any) -> dict[str, Any]:
        init, shape = None, (inputs.n_targets, *inputs.coef_shape)
        if (
            self.warm_start
            and hasattr(self, "coef_")
            and np.atleast_2d(self.coef_).shape == shape[-2:]
        ):
            init = np.asarray(self.coef_, float).reshape(shape)
        alpha = as_numbers("alpha", self.alpha)
        arguments = inputs, self._model(inputs), alpha, init, self._control(inputs)
        engine.expect(inputs.n_targets)
        solution, null_objective = engine.run(_solve_targets, *arguments, solves=inputs.n_targets)
        self._require_optimum(solution.status)
        self._check_status(inputs, solution.status)
        return self._attributes(solution, null_objective)


class Lasso(FixedAlphaEstimator, StreamingEstimator):
    """The Lasso: `|y - intercept - X @ coef|² / (2 n) + alpha * sum(|coef|)`, minimised exactly.

    Parameters that are not described here are those of `solve_lasso`. `precompute`, `copy_X`,
    `selection` and `random_state` are accepted as in scikit-learn, and change nothing.

    Args:
        alpha: The strength of the penalty.
        loss: `"squared"`, `"logistic"`, `"poisson"` or a function, in place of the first term.
        feature_groups: A label for each column or, if `X` is a data frame, a function that gives
            one from a column's name. Columns with one label enter and leave the model together.
        warm_start: Whether to start from the last fit's coefficients.
        device: `"auto"`, `"cpu"`, `"gpu"`, `"cuda"` or a `jax.Device`. `"auto"` leaves a JAX array
            where it is, and sends other data to a GPU only if it is large.
        gpu_memory_cleanup: Whether to drop the fit's compiled GPU programs, along with its
            buffers, before `fit` returns.
        compute_inference: Whether to store `inference_`, for `summary()`. `True` or `"debiased"` is
            `debiased_inference`, which allows for the selection. `"refit"` is `refit_inference`.
        verbose: Whether to show a progress bar.

    Attributes:
        coef_: The coefficients, with a row per target if there are several.
        intercept_: The intercept.
        n_iter_: Working-set rounds, sweeps or steps, according to the solver.
        dual_gap_: The absolute duality gap.
        feature_groups_: Each column's label, if there are `feature_groups`.
        inference_: An `Inference` on the selected and the free features.

    Examples:
        >>> model = Lasso(1.0).fit([[1, 1], [1, -1], [-1, 1], [-1, -1]], [13.5, 12.5, 7.5, 6.5])
        >>> model.coef_.tolist(), float(model.intercept_)
        ([2.0, 0.0], 10.0)
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        loss: LossOption = "squared",
        penalty_weights: Any = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        positive: bool = False,
        bounds: Any = None,
        feature_groups: Any = None,
        solver: SolverName = "auto",
        tol: float = 1e-4,
        max_iter: int = 1000,
        stopping: Stopping = "gap",
        max_support: int | None = None,
        warm_start: bool = False,
        device: Any = "auto",
        gpu_memory_cleanup: bool = False,
        compute_inference: bool | str = False,
        verbose: bool = False,
        precompute: Any = False,
        copy_X: bool = True,
        selection: str = "cyclic",
        random_state: Any = None,
    ) -> None:
        self._store(locals())


class ElasticNet(FixedAlphaEstimator, StreamingEstimator):
    """`Lasso`, with the penalty `alpha * sum(l1_ratio * |coef| + (1 - l1_ratio) / 2 * coef²)`."""

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        loss: LossOption = "squared",
        l1_ratio: float = 0.5,
        penalty_weights: Any = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        positive: bool = False,
        bounds: Any = None,
        feature_groups: Any = None,
        solver: SolverName = "auto",
        tol: float = 1e-4,
        max_iter: int = 1000,
        stopping: Stopping = "gap",
        max_support: int | None = None,
        warm_start: bool = False,
        device: Any = "auto",
        gpu_memory_cleanup: bool = False,
        compute_inference: bool | str = False,
        verbose: bool = False,
        precompute: Any = False,
        copy_X: bool = True,
        selection: str = "cyclic",
        random_state: Any = None,
    ) -> None:
        self._store(locals())


class AdaptiveLasso(FixedAlphaEstimator, StreamingEstimator):
    """`Lasso`, with the penalty `alpha * sum(|coef| / (|pilot| + weight_eps)**nu)` (Zou 2006).

    The further parameters are those of `solve_adaptive_lasso`.

    Attributes:
        pilot_coef_: The pilot estimate.
        weights_: The adaptive weight of each feature.
    """

    _adaptive = True

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        loss: LossOption = "squared",
        nu: float = 1.0,
        weight_eps: float | None = None,
        pilot: Any = "ridge",
        pilot_alpha: float = 0.01,
        l1_ratio: float = 1.0,
        penalty_weights: Any = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        positive: bool = False,
        bounds: Any = None,
        feature_groups: Any = None,
        solver: SolverName = "auto",
        tol: float = 1e-4,
        max_iter: int = 1000,
        stopping: Stopping = "gap",
        max_support: int | None = None,
        warm_start: bool = False,
        device: Any = "auto",
        gpu_memory_cleanup: bool = False,
        compute_inference: bool | str = False,
        verbose: bool = False,
    ) -> None:
        self._store(locals())
