"""Plots against alpha."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from jaxlasso.api.execution import call
from jaxlasso.api.inputs import Inputs
from jaxlasso.api.solution import Solution
from jaxlasso.backend.reductions import first_of_each
from jaxlasso.designs.moments import Moments
from jaxlasso.inference.summary import printable
from jaxlasso.plots.shared import (
    AS_TEXT,
    axes_or_new,
    fitted,
    labels_of,
    owners_and_names,
    scale_and_label,
)
from jaxlasso.selection.cross_validation import CrossValidation

# Curves count as flat once they stay within this share of their height of where they end.
_FLAT = 0.04
# How much of the axis is shown past that point, or past a marked alpha.
_MARGIN = 0.1
_SIZE_TICKS = 9
_DEVIANCE = "held-out mean deviance"


def _without_flat_tail(alphas: np.ndarray, curves: np.ndarray, marks: list[float]) -> int:
    """How many of the descending `alphas` are worth showing. `curves` has a row for each."""
    curves = curves[: 1 + np.flatnonzero(np.isfinite(curves).all(axis=1)).max(initial=0)]
    height = np.ptp(curves[np.isfinite(curves)]) if np.isfinite(curves).any() else 0
    with np.errstate(invalid="ignore"):
        moving = np.flatnonzero((abs(curves - curves[-1]) > _FLAT * height).any(axis=1))
    if not len(moving):
        return len(alphas)
    last = max(moving[-1] + 1, np.count_nonzero(alphas > min(marks, default=np.inf)))
    return min(2 + int((1 + _MARGIN) * last), len(alphas))


def _alpha_axes(ax: Axes, alphas: np.ndarray, sizes: np.ndarray) -> None:
    """A logarithmic axis with models growing to the right, and their sizes along the top."""
    positive = alphas[alphas > 0]
    if len(positive) == len(alphas):
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=positive.min(initial=1))
    ax.autoscale_view()
    ax.xaxis.set_inverted(True)
    decades = np.ptp(np.log10(positive)) if len(positive) else 0
    if decades > 1:
        ax.xaxis.set_minor_formatter(NullFormatter())
    if 1 < decades < 2 and len(positive) == len(alphas):
        # Powers of ten alone might label a single place.
        ax.xaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter="{x:g}")
    ax.set_xlabel("alpha")

    places = np.ravel(ax.xaxis.get_transform().transform(alphas))
    wanted = np.linspace(places[0], places[-1], _SIZE_TICKS)
    ticks = np.unique(abs(places - wanted[:, None]).argmin(axis=1))
    top = ax.secondary_xaxis("top")
    top.set_xticks(alphas[ticks], [f"{size:,.0f}" for size in sizes[ticks]])
    top.tick_params(which="minor", top=False, labeltop=False)
    top.set_xlabel("features in the model")
    # A factor such as "1e9" would lie on the first of the sizes.
    ax.yaxis.get_offset_text().set(x=-0.02, horizontalalignment="right")


def _column_std(X: Any, n_features: int) -> np.ndarray:
    inputs = Inputs.of(X, None if isinstance(X, Moments) else np.zeros(np.shape(X)[0]), None)
    inputs.require_columns("A plot in standardised units")
    if inputs.n_features != n_features:
        raise ValueError(f"X has {inputs.n_features} columns, but the path {n_features}.")
    return np.asarray(call(_spread, inputs))


def _spread(inputs: Inputs) -> Any:
    return inputs.prepared(False, n_fits=0).design.scaling.spread


def plot_path(
    path: Any,
    *,
    X: Any = None,
    per_std: bool = True,
    feature_names: Sequence[Any] | None = None,
    feature_groups: Any = None,
    max_labels: int = 10,
    target: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Each coefficient against alpha, until the paths are flat.

    Args:
        path: A fitted `*CV` or `*IC` estimator, whose alpha is marked, or a path's `Solution`.
        X: The data behind a `Solution`, which does not itself know the columns' scales.
        per_std: Whether to draw and rank coefficients per standard deviation of their column, so
            that they can be compared. Otherwise they are in the units of `X`.
        feature_names: By default, those that the estimator was fitted with.
        feature_groups: By default, the estimator's. A group has one colour, and its label as name.
        max_labels: How many features or groups to colour and name: the largest at the chosen alpha,
            and then the first to enter. The others are grey.
        target: Which target to show or, of a multinomial model, which class by its position.
        ax: The axes to draw on. By default, those of a new figure.
    """
    std: Any = np.nan
    chosen, remedy = [], "Pass a CV or IC estimator, or the result of lasso_path."
    classes = list(getattr(path, "classes_", ()))
    own_target = 0 if len(classes) > 2 else target
    if isinstance(path, Solution):
        alphas, coef = np.asarray(path.alpha), np.asarray(path.coef)
        if alphas.ndim != 1:
            raise ValueError("plot_path needs a path, such as lasso_path returns.")
    else:
        names = ("path_alphas_", "coef_path_", "alpha_")
        alphas, coef, *chosen = (fitted(path, name, own_target, remedy) for name in names)
    title = None
    if coef.ndim == 3:
        if not 0 <= target < coef.shape[1]:
            raise ValueError(f"target is {target}, but the model has {coef.shape[1]} classes.")
        coef, title = coef[:, target], f"class {printable(classes[target] if classes else target)}"
    n_features, entered = coef.shape[1], np.flatnonzero(coef.any(axis=0))
    if X is not None:
        std = _column_std(X, n_features)[entered]
    elif hasattr(path, "path_std_"):
        std, stored = (fitted(path, f"path_{x}_", own_target, remedy) for x in ("std", "features"))
        std = std[np.searchsorted(stored, entered)]
    scale, label = scale_and_label(std, per_std, "coefficient")

    order = np.argsort(-alphas)
    alphas, coef = alphas[order], coef[np.ix_(order, entered)] * scale
    shown = _without_flat_tail(alphas, coef, chosen)
    alphas, coef = alphas[:shown], coef[:shown]
    size = abs(coef[abs(alphas - chosen[0]).argmin()]) if chosen else 0 * entered
    entry = np.where(coef.any(axis=0), (coef != 0).argmax(axis=0), shown)
    ranked = np.lexsort((entry, -size))
    owners, names = owners_and_names(path, feature_names, feature_groups, n_features)
    owners = owners[entered]
    ranked_owners = owners[first_of_each(owners, ranked)]
    named, n_others = ranked_owners[:max_labels], len(ranked_owners[max_labels:])
    others = ranked[~np.isin(owners[ranked], named)]

    ax = axes_or_new(ax)
    grey = [np.column_stack([alphas, coef[:, j]]) for j in others]
    ax.add_collection(LineCollection(grey, colors="0.8", linewidths=0.6, zorder=1))
    ax.axhline(0, color="0.3", linewidth=0.6)
    handles = []
    for owner in named:
        first, *rest = coef[:, owners == owner].T
        handles += ax.plot(alphas, first)
        for curve in rest:
            ax.plot(alphas, curve, color=handles[-1].get_color())
    labels = labels_of(path, names, n_features, named)
    if len(others):
        handles.append(Line2D([], [], color="0.8"))
        labels.append(f"{n_others:,} more")
    for alpha in chosen:
        handles.append(ax.axvline(alpha, color="0.2", linestyle="--", linewidth=1))
        labels.append("chosen alpha")
    # Names are set afterwards, so that neither a leading "_" nor a "$" means anything.
    legend = ax.legend(
        handles, ["name"] * len(handles), loc="upper left", bbox_to_anchor=(1, 1), frameon=False
    )
    for text, name in zip(legend.get_texts(), labels, strict=True):
        text.set(text=name, **AS_TEXT)
    _alpha_axes(ax, alphas, np.count_nonzero(coef, axis=1))
    ax.set_ylabel(label if title is None else f"{label}, for {title}", **AS_TEXT)
    return ax


def _model_sizes(coef: Any, has_classes: bool) -> np.ndarray:
    return np.count_nonzero(np.any(coef, axis=-2) if has_classes else coef, axis=-1)


def plot_selection(model: Any, *, target: int = 0, ax: Axes | None = None) -> Axes:
    """The cross-validation loss with its standard error, or the criterion, against alpha.

    Args:
        model: A fitted `*CV` or `*IC` estimator, or the result of `cross_validate`.
        target: Which target to show.
        ax: The axes to draw on. By default, those of a new figure.
    """

    def own(name: str) -> Any:
        return fitted(model, name, target, "Pass a CV or IC estimator.")

    error, label, best = None, "held-out mean squared error", "minimum"
    if isinstance(model, CrossValidation):
        alphas, loss, error = map(np.asarray, (model.alphas, model.mean_loss, model.standard_error))
        marks = {best: model.best_alpha(), "one standard error": model.best_alpha("one_se")}
        coef = np.asarray(model.paths.coef)
        sizes = np.median(_model_sizes(coef, coef.ndim == 4), axis=0)
        label = label if model.paths.loss == "squared" else _DEVIANCE
    else:
        alphas, coef = own("path_alphas_"), own("path_coef_")
        sizes = _model_sizes(coef, coef.ndim == 3)
        if hasattr(model, "criterion_"):
            loss, label = own("criterion_"), own("criterion_name_")
            marks = {"minimum": own("alpha_")}
        else:
            loss, error = own("path_loss_"), own("path_standard_error_")
            label = _DEVIANCE if hasattr(model, "deviance_path_") else label
            if hasattr(model, "scores_"):
                name = model.scoring if isinstance(model.scoring, str) else "score"
                loss, label, best = -loss, f"held-out {name}", "maximum"
            marks = {best: own("alpha_min_"), "one standard error": own("alpha_one_se_")}

    order, marked = np.argsort(-alphas), [*map(float, marks.values())]
    order = order[: _without_flat_tail(alphas[order], loss[order, None], marked)]
    ax, alphas, loss = axes_or_new(ax), alphas[order], loss[order]
    (line,) = ax.plot(alphas, loss)
    if error is not None:
        band: dict[str, Any] = {"color": line.get_color(), "alpha": 0.2, "linewidth": 0}
        low, high = loss - error[order], loss + error[order]
        ax.fill_between(alphas, low, high, label="± standard error", **band)
    for name, alpha, style in zip(marks, marked, ("--", ":"), strict=False):
        ax.axvline(alpha, color="0.2", linestyle=style, linewidth=1, label=f"{name}: {alpha:.3g}")
    _alpha_axes(ax, alphas, sizes[order])
    ax.set_ylabel(label)
    ax.legend()
    return ax
