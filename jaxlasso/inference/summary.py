"""Inference as a table, for a terminal and for a notebook."""

import dataclasses
import html
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxlasso.inference.refit import Inference

_CAVEAT = (
    "Least squares on the selected features. This takes the selection as right:",
    "where it was in doubt, p-values are too small and intervals too narrow.",
)
_NO_FREEDOM = "The features use up all the rows, so the noise cannot be estimated."


def printable(name: Any) -> str:
    """A name on one line, with control characters spelled out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(name))


def feature_labels(names: Sequence[Any] | None, n_features: int, chosen: Any) -> list[str]:
    """The labels of the `chosen` features: their names, or `x0`, `x1` and so on."""
    if names is not None and len(names) != n_features:
        raise ValueError(f"There are {len(names)} feature names for {n_features} features.")
    names = None if names is None else list(names)
    return [f"x{j}" if names is None else printable(names[j]) for j in chosen]


@dataclasses.dataclass(frozen=True)
class Table:
    title: str
    facts: str
    rows: list[list[str]]
    """The header comes first."""

    @classmethod
    def of(cls, title: str, result: Inference, names: Sequence[Any] | None) -> "Table":
        kept = np.flatnonzero(~np.isnan(np.asarray(result.coef)))
        fields = result.coef, result.stderr, result.tvalues, result.pvalues, *result.conf_int.T
        labels = feature_labels(names, len(result.coef), kept)
        lines = list(zip(labels, *(np.asarray(field)[kept] for field in fields), strict=True))
        if not np.isnan(float(result.intercept)):
            test = result.intercept_stderr, result.intercept_tvalue, result.intercept_pvalue
            lines.insert(0, ("(intercept)", result.intercept, *test, *result.intercept_conf_int))

        tail = (1 - float(result.level)) / 2
        rows = [["", "coef", "std err", "t", "P>|t|", f"[{tail:.4g}", f"{1 - tail:.4g}]"]]
        for label, coef, stderr, t, p, low, high in lines:
            p_text = "<1e-16" if p < 1e-16 else f"{p:.3g}"
            rows.append(
                [
                    label,
                    f"{coef:.5g}",
                    f"{stderr:.4g}",
                    f"{t:.2f}",
                    p_text,
                    f"{low:.5g}",
                    f"{high:.5g}",
                ]
            )
        facts = (
            f"{len(kept):,} of {len(result.coef):,} features, {result.n_obs:,.10g} rows, "
            f"R² {result.r_squared:.3f}, residual SD {result.residual_std:.4g} "
            f"on {result.df_resid:,.10g} df"
        )
        if result.df_resid > result.n_obs - len(lines) + 0.5:
            facts += ". Some are collinear, so their separate effects mean nothing"
        return cls(title, facts if result.df_resid > 0 else _NO_FREEDOM, rows)

    def text(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.rows, strict=True)]
        header, *body = (
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
            for row in self.rows
        )
        rule = "-" * len(header)
        return "\n".join([self.title, self.facts, rule, header, rule, *body, rule])

    def html(self) -> str:
        header, *body = ([html.escape(cell) for cell in row] for row in self.rows)
        lines = "".join(
            f'<tr><th style="text-align: left">{label}</th><td>{"</td><td>".join(cells)}</td></tr>'
            for label, *cells in body
        )
        # The classes keep MathJax from reading a name like "$ in, $ out" as a formula.
        return (
            f"<p><b>{html.escape(self.title)}</b><br>{self.facts}</p>"
            '<table class="tex2jax_ignore mathjax_ignore" style="text-align: right">'
            f"<thead><tr><th>{'</th><th>'.join(header)}</th></tr></thead>"
            f"<tbody>{lines}</tbody></table>"
        )


@dataclasses.dataclass(frozen=True, repr=False)
class Summary:
    """What `summary()` returns. It prints as text, and shows as a table in a notebook."""

    tables: list[Table]

    def __repr__(self) -> str:
        return "\n".join(["\n\n".join(table.text() for table in self.tables), *_CAVEAT])

    def _repr_html_(self) -> str:
        tables = "".join(table.html() for table in self.tables)
        return f"{tables}<p><small>{' '.join(_CAVEAT)}</small></p>"
