"""Inference as a table, for a terminal and for a notebook."""

import dataclasses
import html
import math
import textwrap
from typing import Any

import numpy as np

from jaxlasso.inference.result import Inference

_METHODS = {
    "debiased": "Debiased estimates, which allow for the search over all features: p-values are "
    "multiplied by their number (Bonferroni), and intervals are widened so that the stated share "
    "of those shown cover. coef_ is the penalised model's own.",
    "refit": "The unpenalised fit on the selected features. This takes the selection as right: "
    "where it was in doubt, p-values are too small and intervals too narrow. coef_ is the "
    "penalised model's own.",
}
_NO_FREEDOM = "The features use up all the rows, so the noise cannot be estimated."
NO_REFIT = (
    "Without a penalty, the selected features use up the rows or fit some perfectly, as when they "
    "separate the classes. So there are no estimates."
)
_SCALES = {"logistic": "log odds", "poisson": "log of the mean"}
_ALIASED = "* Collinear with other features, any of which may have the effect."
_INSEPARABLE = "An infinite error marks a feature that the data cannot tell from others."
_INTERCEPT = "(intercept)"
# Each column's name in a data frame, and its format in a table.
_COLUMNS = {
    "coef_": ".5g",
    "estimate": ".5g",
    "stderr": ".4g",
    "tvalue": ".2f",
    "pvalue": ".3g",
    "lower": ".5g",
    "upper": ".5g",
}


def printable(name: Any) -> str:
    """A name on one line, with control characters spelled out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(name))


def _r_squared_is_telling(result: Inference) -> bool:
    """False if a search for as many features could explain much of pure noise."""
    fitted = max(float(result.n_fitted), 1)
    rows_spent = fitted * (1 + 2 * math.log(max(float(result.n_searched) / fitted, 1)))
    return bool(rows_spent <= result.n_obs / 2)


def _facts(result: Any, n_reported: int) -> list[str]:
    facts = [f"{n_reported:,} of {len(result.coef):,} features, {result.n_obs:,.10g} rows."]
    if not result.df_resid > 0:
        return [*facts, _NO_FREEDOM if result.loss == "squared" else NO_REFIT]
    noise = f"Residual SD {result.residual_std:.4g} on {result.df_resid:,.10g} df"
    if result.loss != "squared":
        noise = (
            f"Effects on the {_SCALES[result.loss]}, with dispersion {result.residual_std**2:.4g}"
        )
    elif result.method == "debiased":
        which = "all" if result.n_fitted == result.n_searched else "the strongest"
        noise += f", from least squares on {which} {result.n_fitted:,.0f}"
    elif _r_squared_is_telling(result):
        noise += f", R² {result.r_squared:.3f}"
    facts.append(f"{noise}.")
    notes = {_ALIASED: result.aliased, _INSEPARABLE: np.isinf(result.stderr)}
    return [*facts, *(note for note, features in notes.items() if features.any())]


@dataclasses.dataclass(frozen=True)
class Table:
    """One target's results."""

    title: str
    facts: list[str]
    labels: list[str]
    values: np.ndarray
    """A row for each label, with the numbers of `_COLUMNS`."""
    aliased: np.ndarray
    level: float

    @classmethod
    def of(cls, title: str, result: Any, coef: Any, intercept: Any, names: Any) -> "Table":
        """The table of an `Inference`, beside the `coef` and `intercept` of its model."""
        kept = np.flatnonzero(~np.isnan(result.coef))
        tests = result.coef, result.stderr, result.tvalues, result.pvalues, result.conf_int
        values = np.column_stack([coef, *tests])[kept]
        labels = [f"x{j}" if names is None else names[j] for j in kept]
        aliased = result.aliased[kept]
        if not np.isnan(result.intercept):
            aliased = np.append(False, aliased)
            test = result.intercept_stderr, result.intercept_tvalue, result.intercept_pvalue
            first = np.hstack([intercept, result.intercept, *test, result.intercept_conf_int])
            labels, values = [_INTERCEPT, *labels], np.vstack([first, values])
        return cls(title, _facts(result, len(kept)), labels, values, aliased, float(result.level))

    @property
    def rows(self) -> list[list[str]]:
        """The cells as text, with the header first."""
        interval = f"[{100 * self.level:.6g}%", "interval]"
        rows = [["", "coef_", "estimate", "std err", "t", "p-value", *interval]]
        for label, numbers, aliased in zip(self.labels, self.values, self.aliased, strict=True):
            cells = dict(zip(_COLUMNS, map(format, numbers, _COLUMNS.values()), strict=True))
            if float(cells["pvalue"]) < 1e-16:
                cells["pvalue"] = "<1e-16"
            rows.append([printable(label) + " *" * bool(aliased), *cells.values()])
        return rows

    def text(self) -> str:
        rows = self.rows
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        header, *body = (
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
            for row in rows
        )
        rule = "-" * len(header)
        return "\n".join([self.title, *self.facts, rule, header, rule, *body, rule])

    def html(self) -> str:
        header, *body = ([html.escape(cell) for cell in row] for row in self.rows)
        lines = "".join(
            f'<tr><th style="text-align: left">{label}</th><td>{"</td><td>".join(cells)}</td></tr>'
            for label, *cells in body
        )
        # The classes keep MathJax from reading a name like "$ in, $ out" as a formula.
        return (
            f"<p><b>{html.escape(self.title)}</b><br>{'<br>'.join(self.facts)}</p>"
            '<table class="tex2jax_ignore mathjax_ignore" style="text-align: right">'
            f"<thead><tr><th>{'</th><th>'.join(header)}</th></tr></thead>"
            f"<tbody>{lines}</tbody></table>"
        )


@dataclasses.dataclass(frozen=True, repr=False)
class Summary:
    """What `summary()` returns. It prints as text, and shows as a table in a notebook."""

    tables: list[Table]
    method: str

    def to_frame(self) -> Any:
        """The numbers as a pandas data frame, indexed by feature, and by target if several.

        Its columns are `coef_`, `estimate`, `stderr`, `tvalue`, `pvalue`, `lower`, `upper` and
        `aliased`.
        """
        import pandas as pd

        frames = [
            pd.DataFrame(
                table.values, pd.Index(table.labels, name="feature"), list(_COLUMNS)
            ).assign(aliased=table.aliased)
            for table in self.tables
        ]
        return (
            frames[0] if len(frames) == 1 else pd.concat(dict(enumerate(frames)), names=["target"])
        )

    def __repr__(self) -> str:
        tables = "\n\n".join(table.text() for table in self.tables)
        return f"{tables}\n{textwrap.fill(_METHODS[self.method], 80)}"

    def _repr_html_(self) -> str:
        tables = "".join(table.html() for table in self.tables)
        return f"{tables}<p><small>{html.escape(_METHODS[self.method])}</small></p>"
