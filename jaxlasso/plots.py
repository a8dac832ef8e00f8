"""Plots, in matplotlib's conventions: each takes `ax=` and returns the axes.

They need the `notebook` extra. For an estimator with several targets, `target` picks one.
"""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import NullFormatter
from sklearn.utils.validation import check_is_fitted

from jaxlasso.api.solution import Solution
from jaxlasso.backend.types import row_of
from jaxlasso.inference.refit import Inference
from jaxlasso.inference.summary import feature_labels
from jaxlasso.selection.cross_validation import CrossValidation

__all__ = ["plot_coefficients", "plot_path", "plot_selection"]

_MAX_LABEL_LENGTH = 32


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _fitted(model: Any, name: str, target: int, remedy: str) -> Any:
    check_is_fitted(model)
    if not hasattr(model, name):
        raise ValueError(f"This {type(model).__name__} has no {name}. {remedy}")
    value = getattr(model, name)
    if model.coef_.ndim == 1:
        return value
    return row_of(value, target) if isinstance(value, Inference) else value[target]


def _labels(source: Any, names: Sequence[Any] | None, n_features: int, chosen: Any) -> list[str]:
    names = getattr(source, "feature_names_in_", None) if names is None else names
    return [
        label if len(label) <= _MAX_LABEL_LENGTH else label[: _MAX_LABEL_LENGTH - 1] + "…"
        for label in feature_labels(names, n_features, chosen)
    ]


def _alpha_axis(ax: Axes, alphas: np.ndarray) -> None:
    """Logarithmic, with models growing to the right."""
    positive = alphas[alphas > 0]
    if len(positive) == len(alphas):
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=positive.min(initial=1))
    ax.autoscale_view()
    ax.xaxis.set_inverted(True)
    if positive.max(initial=0) > 10 * positive.min(initial=np.inf):
        ax.xaxis.set_minor_formatter(NullFormatter())
    ax.set_xlabel("alpha")


def plot_path(
    path: Any,
    *,
    feature_names: Sequence[Any] | None = None,
    max_labels: int = 10,
    target: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Each coefficient against alpha.

    Args:
        path: A path's `Solution`, or a fitted `*CV` or `*IC` estimator, whose alpha is marked.
        feature_names: By default, those that the estimator was fitted with.
        max_labels: How many features to colour and name: the largest at the chosen alpha, and
            then the first to enter. The others are grey.
        target: Which target to show.
        ax: The axes to draw on. By default, those of a new figure.
    """
    chosen = None
    if isinstance(path, Solution):
        alphas, coef = np.asarray(path.alpha), np.asarray(path.coef)
        if coef.ndim != 2:
            raise ValueError("plot_path needs a path, such as lasso_path returns.")
    else:
        remedy = "Pass a CV or IC estimator, or the result of lasso_path."
        names = ("path_alphas_", "coef_path_", "alpha_")
        alphas, coef, chosen = (_fitted(path, name, target, remedy) for name in names)
    order = np.argsort(-alphas)
    alphas, coef = alphas[order], coef[order]

    entered = np.flatnonzero(coef.any(axis=0))
    size = 0 * entered if chosen is None else abs(coef[abs(alphas - chosen).argmin(), entered])
    ranked = entered[np.lexsort(((coef[:, entered] != 0).argmax(axis=0), -size))]
    named, others = ranked[:max_labels], ranked[max_labels:]

    ax = _axes(ax)
    grey = [np.column_stack([alphas, coef[:, j]]) for j in others]
    ax.add_collection(LineCollection(grey, colors="0.8", linewidths=0.6, zorder=1))
    ax.axhline(0, color="0.3", linewidth=0.6)
    handles = [ax.plot(alphas, coef[:, j])[0] for j in named]
    labels = _labels(path, feature_names, coef.shape[1], named)
    if len(others):
        handles.append(plt.Line2D([], [], color="0.8"))
        labels.append(f"{len(others):,} more")
    if chosen is not None:
        handles.append(ax.axvline(chosen, color="0.2", linestyle="--", linewidth=1))
        labels.append("chosen alpha")
    # Names are set afterwards, so that neither a leading "_" nor a "$" means anything.
    legend = ax.legend(
        handles, ["name"] * len(handles), loc="upper left", bbox_to_anchor=(1, 1), frameon=False
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False, usetex=False)
    _alpha_axis(ax, alphas)
    ax.set_ylabel("coefficient")
    return ax


def plot_selection(model: Any, *, target: int = 0, ax: Axes | None = None) -> Axes:
    """The cross-validation loss with its standard error, or the criterion, against alpha.

    Args:
        model: A fitted `*CV` or `*IC` estimator, or the result of `cross_validate`.
        target: Which target to show.
        ax: The axes to draw on. By default, those of a new figure.
    """

    def fitted(name: str) -> Any:
        return _fitted(model, name, target, "Pass a CV or IC estimator.")

    error, label = None, "held-out mean squared error"
    if isinstance(model, CrossValidation):
        alphas, loss, error = map(np.asarray, (model.alphas, model.mean_loss, model.standard_error))
        marks = {"minimum": model.best_alpha(), "one standard error": model.best_alpha("one_se")}
    elif hasattr(model, "criterion"):
        alphas, loss, marks = fitted("alphas_"), fitted("criterion_"), {"minimum": fitted("alpha_")}
        label = "information criterion" if model.criterion == "auto" else model.criterion.upper()
    else:
        alphas, loss, error = map(fitted, ("path_alphas_", "path_loss_", "path_standard_error_"))
        marks = {"minimum": fitted("alpha_min_"), "one standard error": fitted("alpha_one_se_")}

    ax, order = _axes(ax), np.argsort(alphas)
    (line,) = ax.plot(alphas[order], loss[order])
    if error is not None:
        low, high = (loss - error)[order], (loss + error)[order]
        band: dict[str, Any] = {"color": line.get_color(), "alpha": 0.2, "linewidth": 0}
        ax.fill_between(alphas[order], low, high, label="± standard error", **band)
    for (name, alpha), style in zip(marks.items(), ("--", ":"), strict=False):
        ax.axvline(
            float(alpha), color="0.2", linestyle=style, linewidth=1, label=f"{name}: {alpha:.3g}"
        )
    _alpha_axis(ax, alphas)
    ax.set_ylabel(label)
    ax.legend()
    return ax


def plot_coefficients(
    model: Any,
    *,
    feature_names: Sequence[Any] | None = None,
    max_features: int = 25,
    target: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """The refitted coefficients of the selected features, with their confidence intervals.

    Args:
        model: An estimator fitted with `compute_inference=True`, or an `Inference`.
        feature_names: By default, those that the estimator was fitted with.
        max_features: How many to show. With more, those of largest t statistic are kept.
        target: Which target to show.
        ax: The axes to draw on. By default, those of a new figure.
    """
    result = model
    if not isinstance(model, Inference):
        result = _fitted(model, "inference_", target, "Fit it with compute_inference=True.")
    coef, bounds = np.asarray(result.coef), np.asarray(result.conf_int)
    selected = np.flatnonzero(~np.isnan(coef))
    shown = selected[np.argsort(-abs(np.asarray(result.tvalues)[selected]))[:max_features]]
    shown = shown[np.argsort(coef[shown])]

    ax, rows = _axes(ax), np.arange(len(shown))
    ax.axvline(0, color="0.3", linewidth=0.6)
    ax.errorbar(coef[shown], rows, xerr=abs(bounds[shown].T - coef[shown]), fmt="o", capsize=3)
    labels = _labels(model, feature_names, len(coef), shown)
    ax.set_yticks(rows, labels, parse_math=False, usetex=False)
    ax.set_xlabel(f"refitted coefficient, with its {100 * float(result.level):.4g}% interval")
    if not len(selected):
        ax.set_title("No feature was selected")
    elif len(shown) < len(selected):
        ax.set_title(f"The {len(shown)} clearest of {len(selected):,} selected features")
    return ax
