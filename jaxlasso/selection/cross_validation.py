"""Cross-validation in which nothing learned from a held-out row reaches its fold."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxlasso.api.execution import call
from jaxlasso.api.inputs import Inputs
from jaxlasso.api.model import prepare_model
from jaxlasso.api.options import (
    Grid,
    Model,
    PilotKind,
    adaptation_from,
    control_from,
    grid_from,
    model_from,
)
from jaxlasso.api.solution import Solution
from jaxlasso.api.tape import map_solves
from jaxlasso.api.targets import LossOption
from jaxlasso.api.values import as_flag, require_one_of
from jaxlasso.backend.arrays import exact_numerics, namespace
from jaxlasso.backend.types import Array, pytree
from jaxlasso.designs.moments import Moments
from jaxlasso.selection.folds import Folds, Splits, class_labels, part_moments
from jaxlasso.solvers.control import Control, SolverName, Status, Stopping

Rule = Literal["min", "one_se"]


def mean_and_error(losses: Array) -> tuple[Array, Array]:
    """The mean over the last axis, and its standard error. A NaN is a fold with no weight."""
    xp = namespace(losses)
    counted = ~xp.isnan(losses)
    n_folds = counted.sum(-1).astype(losses.dtype)
    mean = xp.where(counted, losses, 0).sum(-1) / n_folds
    squares = xp.where(counted, losses - mean[..., None], 0) ** 2
    return mean, (squares.sum(-1) / xp.maximum(n_folds - 1, 1) / n_folds) ** 0.5


def chosen_index(alphas: Array, loss: Array, standard_error: Array, rule: Rule) -> Array:
    """The position of the largest alpha whose loss is as good as the rule asks."""
    require_one_of("rule", rule, Rule)
    xp = namespace(loss)
    loss = xp.where(xp.isnan(loss), float("inf"), loss)
    best = xp.where(loss == loss.min(), alphas, -1).argmax()
    limit = loss[best] + (standard_error[best] if rule == "one_se" else 0)
    return xp.where(loss <= limit, alphas, -1).argmax()


@exact_numerics
def choose_alpha(
    alphas: ArrayLike, loss: ArrayLike, standard_error: ArrayLike = 0.0, rule: Rule = "min"
) -> jax.Array:
    """The alpha of least loss or, with `"one_se"`, the largest within a standard error of that.

    Examples:
        >>> choose_alpha([8.0, 4.0, 2.0, 1.0], [5, 3.2, 3, 3.1], 0.3, rule="one_se").item()
        4.0
    """
    alphas, loss = jnp.asarray(alphas), jnp.asarray(loss)
    return alphas[
        chosen_index(alphas, loss, jnp.zeros(loss.shape) + jnp.asarray(standard_error), rule)
    ]


@pytree
class CrossValidation:
    """The result of `cross_validate`.

    Attributes:
        alphas: The grid that all folds share.
        losses: Held-out mean deviances, of shape `(alphas, folds)`: squared errors, by default, and
            twice the loss for a function. NaN for a fold whose held-out rows have no weight, or
            whose solve was invalid, as when it lacks a class to train on. Infinite where a fold
            needs more than `max_support` features.
        paths: Each fold's path: a `Solution` with leading axes `(folds, alphas)`.
    """

    alphas: Array
    losses: Array
    paths: Solution

    @property
    @exact_numerics
    def mean_loss(self) -> Array:
        """The mean of `losses` over the folds."""
        return mean_and_error(self.losses)[0]

    @property
    @exact_numerics
    def standard_error(self) -> Array:
        """The standard error of that mean."""
        return mean_and_error(self.losses)[1]

    def best_alpha(self, rule: Rule = "min") -> jax.Array:
        """`choose_alpha` on these losses. NaN if no fold has any."""
        alpha = choose_alpha(self.alphas, self.mean_loss, self.standard_error, rule)
        return jnp.where(jnp.isnan(self.losses).all(), jnp.nan, alpha)


def validate_fold(
    splits: Splits, fold: Array, model: Model, alphas: Array, control: Control
) -> tuple[Array, Solution]:
    """One fold's held-out losses and its path, with scaling, pilot and weights all its own."""
    data = splits.training(fold).prepared_for(model, control, len(alphas))
    path = prepare_model(data, model, control).solve(alphas, None, control)
    held_out = splits.held_out(fold)
    losses = held_out.mean_deviance(path.coef, path.intercept)
    xp = namespace(losses)
    losses = xp.where(path.status == Status.MAX_SUPPORT.value, float("inf"), losses)
    return xp.where(held_out.weight > 0, losses, float("nan")), path


def _cross_validate(
    inputs: Inputs, folds: Folds, model: Model, grid: Grid | Array, control: Control
) -> CrossValidation:
    splits = Splits(inputs, folds, part_moments(inputs, folds))
    alphas: Any = grid
    if isinstance(grid, Grid):
        whole = splits.whole.prepared_for(model, control, n_fits=0)
        alphas = prepare_model(whole, model, control).alphas(grid, control)
    losses, paths = map_solves(
        lambda fold: validate_fold(splits, fold, model, alphas, control),
        namespace(inputs.y).arange(len(folds), dtype="int32"),
    )
    return CrossValidation(alphas, losses.T, paths)


def cross_validate(
    X: Any,
    y: ArrayLike,
    alphas: int | ArrayLike = 100,
    *,
    loss: LossOption = "squared",
    offset: ArrayLike | None = None,
    folds: Any = 5,
    adaptive: bool = False,
    eps: ArrayLike | None = None,
    nu: ArrayLike | None = None,
    weight_eps: ArrayLike | None = None,
    pilot: PilotKind | ArrayLike | None = None,
    pilot_alpha: ArrayLike | None = None,
    l1_ratio: ArrayLike = 1.0,
    penalty_weights: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    positive: bool = False,
    bounds: Any = None,
    feature_groups: Any = None,
    solver: SolverName = "auto",
    tol: ArrayLike = 1e-4,
    max_iter: ArrayLike = 1000,
    stopping: Stopping = "gap",
    max_support: int | None = None,
) -> CrossValidation:
    """Held-out losses along a path. Other arguments are those of the two path functions.

    The grid comes from all rows. Centring, scaling, the pilot and its weights are fitted again in
    each fold. A pilot given as an array cannot be, so it must come from other rows.

    Args:
        folds: A number of unshuffled folds; pairs of train and test indices, as from a scikit-learn
            splitter's `split`; or boolean test masks of shape `(folds, rows)`, which may be traced.
            A number gives consecutive rows, but under the logistic and multinomial losses it deals
            out the rows of each class in turn.
        adaptive: Whether to fit the Adaptive Lasso. Giving `nu`, `weight_eps`, `pilot` or
            `pilot_alpha` implies it.

    Examples:
        >>> X = jax.random.normal(jax.random.key(0), (40, 3))
        >>> result = cross_validate(X, X[:, 0], [1.0, 0.1, 0.01], folds=4)
        >>> result.losses.shape, round(result.best_alpha().item(), 2)
        ((3, 4), 0.01)
    """
    if isinstance(X, Moments):
        raise ValueError(
            "Cross-validation needs the rows. With Moments, use information_criterion."
        )
    inputs = Inputs.of(X, y, sample_weight, loss, offset)
    named = {"nu": nu, "weight_eps": weight_eps, "pilot": pilot, "pilot_alpha": pilot_alpha}
    given = {name: value for name, value in named.items() if value is not None}
    adaptation = None
    if as_flag("adaptive", adaptive) or given:
        adaptation = adaptation_from(inputs.coef_shape, **given)
    options = fit_intercept, standardize, positive, bounds, feature_groups
    model = model_from(inputs.n_features, l1_ratio, penalty_weights, *options, adaptation)
    control = control_from(inputs.dtype, solver, tol, max_iter, stopping, max_support)
    grid = grid_from(alphas, eps)
    labels = class_labels(inputs.y) if inputs.family.has_classes else None
    folds = Folds.of(folds, inputs.X.shape[0], labels)
    return call(_cross_validate, inputs, folds, model, grid, control)
