"""The regressors that choose alpha by cross-validation."""

from typing import Any, Self

from jaxlasso.api.targets import LossOption
from jaxlasso.estimators.fold_search import CrossValidatedEstimator, each
from jaxlasso.estimators.regressor import Regressor
from jaxlasso.selection.cross_validation import Rule
from jaxlasso.solvers.control import SolverName, Stopping


class _CrossValidatedRegressor(CrossValidatedEstimator, Regressor):
    _ravels_y = True

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        offset: Any = None,
        **params: Any,
    ) -> Self:
        """Choose alpha, and fit on all rows.

        Args:
            X: An array, data frame, tensor or SciPy sparse matrix.
            y: The target, or several as columns, each of which gets its own alpha.
            sample_weight: One per row, used in the fits and in the held-out losses.
            groups: Passed to the splitter, for `GroupKFold` and the like.
            offset: One per row, added to the linear predictor in every fold.
            **params: Other metadata that the splitter requests, if scikit-learn's metadata routing
                is enabled.
        """
        return self._fit_on_folds(X, y, sample_weight, offset, groups, params)


class LassoCV(_CrossValidatedRegressor):
    """`Lasso`, with alpha chosen by cross-validation.

    Centring and scaling are fitted again in each fold. If the best alpha is at an end of an
    automatic grid, the grid is extended for as long as that lowers the loss.

    Args:
        alphas: The alphas to try, or how many to space from `alpha_max` down to `eps` times it.
        eps: The smallest alpha of an automatic grid, over the largest.
        cv: A number of unshuffled folds (5 by default), a scikit-learn splitter, or pairs of train
            and test indices.
        scoring: A scikit-learn scorer or its name, such as `"neg_mean_absolute_error"`. By default
            the held-out deviance is minimised, which for squared error is the mean squared error.
        rule: `"min"` takes the alpha of least mean loss, and `"one_se"` the largest alpha within
            one standard error of that loss.

    Attributes:
        alpha_: The chosen alpha.
        alpha_min_: The alpha that `"min"` chooses.
        alpha_one_se_: The alpha that `"one_se"` chooses.
        alphas_: The grid, in descending order.
        mse_path_: Held-out mean squared errors, of shape `(alphas, folds)`. As in scikit-learn, an
            axis of length 1 is dropped.
        deviance_path_: In its place under another loss: the held-out mean deviances.
        scores_: In its place with `scoring`: the held-out scores, of which larger is better.
        path_alphas_: The grid of the chosen `l1_ratio` or `nu`. For the Lasso, `alphas_`.
        path_loss_: The mean held-out loss at each of those, or minus the mean score.
        path_standard_error_: Its standard error.
        coef_path_: The coefficients at each of those, fitted on all rows.
    """

    def __init__(
        self,
        *,
        loss: LossOption = "squared",
        alphas: Any = 100,
        eps: float = 1e-3,
        cv: Any = None,
        scoring: Any = None,
        rule: Rule = "min",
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
        device: Any = "auto",
        gpu_memory_cleanup: bool = False,
        compute_inference: bool | str = False,
        verbose: bool = False,
        precompute: Any = "auto",
        copy_X: bool = True,
        selection: str = "cyclic",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())


class ElasticNetCV(_CrossValidatedRegressor):
    """`LassoCV` for the elastic net. `l1_ratio` may be a list, of which the best is `l1_ratio_`.

    With a list, `mse_path_` and an automatic `alphas_` have a leading axis over it.
    """

    def __init__(
        self,
        *,
        loss: LossOption = "squared",
        l1_ratio: Any = 0.5,
        alphas: Any = 100,
        eps: float = 1e-3,
        cv: Any = None,
        scoring: Any = None,
        rule: Rule = "min",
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
        device: Any = "auto",
        gpu_memory_cleanup: bool = False,
        compute_inference: bool | str = False,
        verbose: bool = False,
        precompute: Any = "auto",
        copy_X: bool = True,
        selection: str = "cyclic",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    def _option_grid(self) -> list[dict[str, float]]:
        return each("l1_ratio", self.l1_ratio)


class AdaptiveLassoCV(_CrossValidatedRegressor):
    """`LassoCV` for the Adaptive Lasso. `nu` may be a list, of which the best is `nu_`.

    The pilot and its weights are fitted again in each fold, so that no held-out row steers them.
    A pilot given as an array cannot be, so it must come from other rows. `eps` is by default
    `1e-3 ** (1 + nu)`.
    """

    _adaptive = True

    def __init__(
        self,
        *,
        loss: LossOption = "squared",
        nu: Any = 1.0,
        weight_eps: float | None = None,
        pilot: Any = "ridge",
        pilot_alpha: float = 0.01,
        l1_ratio: float = 1.0,
        alphas: Any = 100,
        eps: float | None = None,
        cv: Any = None,
        scoring: Any = None,
        rule: Rule = "min",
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
        device: Any = "auto",
        gpu_memory_cleanup: bool = False,
        compute_inference: bool | str = False,
        verbose: bool = False,
    ) -> None:
        self._store(locals())

    def _option_grid(self) -> list[dict[str, float]]:
        return each("nu", self.nu)
