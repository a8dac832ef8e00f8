"""Standard errors of estimates that are linear in `y`.

Such an estimate is the weighted mean product of `y` with a *direction*: a combination of the
design's columns. With equal weights, the noise is taken to have one variance. Unequal weights may
stand for precision or for sampling, so they get sandwich errors, which hold for both.

An estimate that rests on few rows, as a rare dummy's does, is normal only if the noise is. Where
the residuals say that it is not, a *cautious* error is the larger of the two kinds.
"""

from collections.abc import Callable
from typing import Any, Self

from jaxlasso.api.inputs import Inputs
from jaxlasso.backend.arrays import divide, namespace, root
from jaxlasso.backend.flow import cond, known, map_in_chunks, stack_map
from jaxlasso.backend.indexing import in_chunks, spread_out
from jaxlasso.backend.types import Array, PerRow, Scalar, pytree, replace
from jaxlasso.designs.moments import Moments
from jaxlasso.inference.least_squares import LeastSquares
from jaxlasso.objective.data import Data

# Directions whose values in every row are held at once.
_CHUNK = 16
# A row whose leverage is within this of 1 is fitted exactly, whatever its noise.
_EXACT_FIT = 1e-8
# Weights are equal if none is below this share of the largest, as after rounding.
_EQUAL_WEIGHTS = 1 - 1e-6
# Jarque and Bera's statistic, which normal residuals exceed about once in a thousand times.
_NOT_NORMAL = 20
# An estimate rests on few rows if they are less than this share. With normal columns it is a third.
_FEW_ROWS = 0.1


@pytree
class Sandwich:
    rows: Any
    """The design, in the form that has them."""
    row_variances: PerRow
    always_applies: Scalar
    """Whether every estimate gets it, as when the weights are unequal."""
    too_few: Scalar
    """An estimate that rests on fewer rows gets the cautious error."""


@pytree
class Noise:
    variance: Scalar
    """Of an estimate whose direction has a mean square of 1."""
    df: Scalar
    sandwich: Sandwich | None

    @classmethod
    def of(cls, inputs: Inputs, data: Data, fit: LeastSquares, cautious: bool = False) -> "Noise":
        """The noise in the residual of `fit`.

        If `cautious`, it is never below rounding error, and is not assumed to be normal.
        """
        xp, floor = namespace(fit.df), inputs.error_floor if cautious else 0
        variance = xp.maximum(fit.variance_of_mean, floor / data.n_rows)
        if isinstance(inputs.X, Moments):
            # With no residuals, take the classical variance times the largest weight over the mean.
            return cls(variance * inputs.X.heaviest * data.n_rows / data.weight, fit.df, None)

        rows, residual = _residual_of(data, fit)
        counted, weighted = rows.weights > 0, xp.any(False)
        if inputs.sample_weight is not None:
            weighted = has_unequal_weights(rows.weights)
        not_normal = _is_not_normal(residual, counted) & cautious
        if known(~weighted & ~not_normal):
            return cls(variance, fit.df, None)

        squares = residual**2
        if inputs.sample_weight is not None:
            squares = cond(weighted, lambda: _left_out(data, fit, residual), lambda: residual**2)
        row_variances = xp.where(xp.isnan(variance), xp.nan, xp.maximum(squares, floor))
        too_few = xp.where(not_normal, _FEW_ROWS * data.n_rows, 0)
        return cls(variance, fit.df, Sandwich(rows, row_variances, weighted, too_few))

    def at_least_sandwich(self, data: Data, fit: LeastSquares, applies: Array) -> Self:
        """The same, but never below the sandwich error of `fit`, if that `applies`."""
        rows, residual = _residual_of(data, fit)
        too_few = namespace(applies).where(applies, float("inf"), 0)
        return replace(
            self, sandwich=Sandwich(rows, _left_out(data, fit, residual), applies, too_few)
        )

    def errors(
        self, mean_squares: Array, directions: Callable[[Array], tuple[Array, Any]]
    ) -> tuple[Array, Array]:
        """The standard error of each of some estimates, and its degrees of freedom.

        Args:
            mean_squares: Of their directions.
            directions: For some of their indices, each direction's coefficients on the columns, and
                the constant that is added. An index may be past the end.
        """
        xp, sandwich = namespace(mean_squares), self.sandwich
        variance, df = self.variance * mean_squares, self.df + 0 * mean_squares
        if sandwich is None:
            return variance**0.5, df

        def of_chunk(indices: Array) -> tuple[Array, Array]:
            coef, constant = directions(indices)
            shares = (sandwich.rows.weights * (sandwich.rows.apply(coef) + constant)) ** 2
            # Satterthwaite's count of the rows that the variance rests on.
            rests_on = divide(1, (divide(shares, shares.sum(-1, keepdims=True)) ** 2).sum(-1))
            return shares @ sandwich.row_variances, rests_on

        robust, rests_on = map_in_chunks(of_chunk, xp.arange(len(variance), dtype="int32"), _CHUNK)
        few = rests_on < sandwich.too_few
        own = xp.where(sandwich.always_applies, robust, variance)
        own = xp.where(few, xp.maximum(robust, variance), own)
        return own**0.5, xp.where(sandwich.always_applies | few, xp.clip(rests_on, 1, df), df)


def _residual_of(data: Data, fit: LeastSquares) -> tuple[Any, Array]:
    """The design in the form that has rows, and the residual in those that count."""
    rows, loss = data.most_exact
    return rows, namespace(fit.df).where(rows.weights > 0, loss.residual(rows.apply(fit.coef)), 0)


def has_unequal_weights(weights: Array) -> Any:
    return ((weights > 0) & (weights < _EQUAL_WEIGHTS * weights.max())).any()


def _is_not_normal(residual: Array, counted: Array) -> Array:
    n = counted.sum().astype(residual.dtype)
    centred = counted * (residual - residual.sum() / n)
    z = divide(centred, root(centred @ centred / n))
    skewness, kurtosis = (z * z) @ z / n, (z * z) @ (z * z) / n
    return n / 6 * (skewness**2 + (kurtosis - 3) ** 2 / 4) > _NOT_NORMAL


def _left_out(data: Data, fit: LeastSquares, residual: Array) -> Array:
    """Each squared residual, had its row been left out: HC3 (MacKinnon and White 1985)."""
    rows: Any = data.most_exact[0]
    xp = namespace(residual)

    def squares(units: Array) -> Array:
        return (rows.apply(spread_out(units, fit.features, rows.n_features)) ** 2).sum(0)

    spanned = stack_map(squares, in_chunks(fit.basis.T, _CHUNK)).sum(0) if len(fit.features) else 0
    remaining = 1 - rows.weights * (spanned + data.fit_intercept)
    telling = (remaining > _EXACT_FIT) & (rows.weights > 0)
    variances = (xp.where(telling, residual, 0) / xp.where(telling, remaining, 1)) ** 2
    return xp.where(telling, variances, divide(variances.sum(), telling.sum().astype(fit.df.dtype)))
