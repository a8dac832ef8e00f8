"""Plots, in matplotlib's conventions: each takes `ax=` and returns the axes.

They need the `notebook` extra. For an estimator with several targets, `target` picks one.
"""

from jaxlasso.plots.features import plot_coefficients, plot_stability
from jaxlasso.plots.paths import plot_path, plot_selection

__all__ = ["plot_coefficients", "plot_path", "plot_selection", "plot_stability"]
