"""Plots with a row for each feature."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxlasso.backend.reductions import first_of_each
from jaxlasso.inference.result import Inference
from jaxlasso.plots.shared import (
    AS_TEXT,
    axes_or_new,
    fitted,
    labels_of,
    owners_and_names,
    scale_and_label,
)


def plot_coefficients(
    model: Any,
    *,
    per_std: bool = True,
    feature_names: Sequence[Any] | None = None,
    max_features: int = 25,
    target: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """The estimates of the selected features, with their confidence intervals.

    Args:
        model: An estimator fitted with `compute_inference`, or an `Inference`.
        per_std: Whether to draw and order estimates per standard deviation of their column, so that
            they can be compared. Otherwise they are in the units of `X`.
        feature_names: By default, those that the estimator was fitted with.
        max_features: How many to show. With more, those of largest t statistic are kept.
        target: Which target to show.
        ax: The axes to draw on. By default, those of a new figure.
    """
    result = model
    if not isinstance(model, Inference):
        result = fitted(model, "inference_", target, "Fit it with compute_inference=True.")
    what = "debiased estimate" if result.method == "debiased" else "refitted coefficient"
    scale, label = scale_and_label(result.feature_std, per_std, what)
    coef, bounds = np.asarray(result.coef) * scale, np.asarray(result.conf_int).T * scale
    selected = np.flatnonzero(~np.isnan(coef))
    shown = selected[np.argsort(-abs(np.asarray(result.tvalues)[selected]))[:max_features]]
    shown = shown[np.argsort(coef[shown])]

    ax, rows = axes_or_new(ax), np.arange(len(shown))
    ax.axvline(0, color="0.3", linewidth=0.6)
    bounded = np.isfinite(bounds[0, shown])
    widths = np.where(bounded, abs(bounds[:, shown] - coef[shown]), np.nan)
    colour = ax.errorbar(coef[shown], rows, xerr=widths, fmt="o", capsize=3).lines[0].get_color()
    for row in rows[~bounded]:
        ax.axhline(row, color=colour, linestyle=":")
    ax.set_yticks(rows, labels_of(model, feature_names, len(coef), shown), **AS_TEXT)
    ax.set_ylim(-0.6, max(len(shown), 1) - 0.4)
    ax.set_xlabel(f"{label}, with its {100 * float(result.level):.4g}% interval")
    if not len(selected):
        ax.set_title("No feature was selected")
    elif len(shown) < len(selected):
        ax.set_title(f"The {len(shown)} clearest of {len(selected):,} selected features")
    return ax


def plot_stability(
    selector: Any,
    *,
    feature_names: Sequence[Any] | None = None,
    max_features: int = 25,
    ax: Axes | None = None,
) -> Axes:
    """How often each feature or group was picked, beside the threshold that it must reach.

    Args:
        selector: A fitted `StabilitySelection`.
        feature_names: By default, those that it was fitted with.
        max_features: How many of the most frequent to show.
        ax: The axes to draw on. By default, those of a new figure.
    """
    frequencies = fitted(selector, "frequencies_", 0, "Pass a StabilitySelection.")
    owners, names = owners_and_names(selector, feature_names, None, len(frequencies))
    leaders = first_of_each(owners, np.argsort(-frequencies, stable=True))
    shown = leaders[:max_features][::-1]
    shown, kept = shown[frequencies[shown] > 0], selector.get_support()
    kind = "group" if hasattr(selector, "feature_groups_") else "feature"

    ax, rows = axes_or_new(ax), np.arange(len(shown))
    ax.barh(rows, frequencies[shown], color=np.where(kept[shown], "C0", "0.75").tolist())
    ax.axvline(selector.threshold_, color="0.2", linestyle="--", linewidth=1)
    ax.set_yticks(rows, labels_of(selector, names, len(frequencies), shown), **AS_TEXT)
    ax.set(xlim=(0, 1), xlabel=f"share of the subsamples that picked the {kind}")
    ax.set_title(
        f"{kept[leaders].sum():,} of {len(leaders):,} {kind}s are stable; "
        f"on average at most {selector.bound_:.2g} false"
    )
    return ax
