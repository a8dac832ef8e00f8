"""Standard errors of estimates that are linear in `y`.

Such an estimate is the weighted mean product of `y` with a *direction*: a combination of the
design's columns. With equal weights, the noise is taken to have one variance. Unequal weights may
stand for precision or for sampling, so they get sandwich errors, which hold for both.
"""

from collections.abc import Callable
from typing import Any

from jaxlasso.api.inputs import Inputs
from jaxlasso.backend.arrays import divide, namespace
from jaxlasso.backend.flow import known, stack_map
from jaxlasso.backend.indexing import padded, spread_out
from jaxlasso.backend.types import Array, PerRow, Scalar, pytree
from jaxlasso.designs.moments import Moments
from jaxlasso.inference.least_squares import LeastSquares
from jaxlasso.objective.data import Data

# Directions whose values in every row are held at once.
_CHUNK = 16
# A row whose leverage is within this of 1 is fitted exactly, whatever its noise.
_EXACT_FIT = 1e-8


@pytree
class Sandwich:
    """The errors HC3 of MacKinnon and White (1985)."""

    rows: Any
    """The design, in the form that has them."""
    row_variances: PerRow
    applies: Scalar
    """False if the weights turn out to be equal."""


@pytree
class Noise:
    variance: Scalar
    """Of an estimate whose direction has a mean square of 1."""
    df: Scalar
    sandwich: Sandwich | None

    @classmethod
    def of(cls, inputs: Inputs, data: Data, fit: LeastSquares, floor: Any = 0) -> "Noise":
        """The noise in the residual of `fit`, with a variance of at least `floor`."""
        xp, weights = namespace(fit.df), inputs.sample_weight
        variance = xp.maximum(fit.noise_variance, floor / data.n_rows)
        if isinstance(inputs.X, Moments):
            # No residuals are kept. As if every row were the heaviest, this bounds the sandwich.
            return cls(variance * inputs.X.heaviest * data.n_rows / data.weight, fit.df, None)
        weights = xp.ones(1) if weights is None else weights
        unequal = xp.any((weights > 0) & (weights < weights.max()))
        if len(weights) == 1 or known(~unequal):
            return cls(variance, fit.df, None)
        row_variances = xp.maximum(_row_variances(data, fit), floor) + 0 * variance
        return cls(variance, fit.df, Sandwich(data.most_exact[0], row_variances, unequal))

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
        if sandwich is None or not len(mean_squares):
            return variance**0.5, df

        def of_chunk(indices: Array) -> tuple[Array, Array]:
            coef, constant = directions(indices)
            shares = (sandwich.rows.weights * (sandwich.rows.apply(coef) + constant)) ** 2
            # Satterthwaite's count of the rows that the variance rests on.
            rests_on = divide(1, (divide(shares, shares.sum(-1, keepdims=True)) ** 2).sum(-1))
            return shares @ sandwich.row_variances, rests_on

        chunks = stack_map(of_chunk, _in_chunks(xp.arange(len(variance), dtype="int32")))
        robust, rests_on = (x.ravel()[: len(variance)] for x in chunks)
        return (
            xp.where(sandwich.applies, robust, variance) ** 0.5,
            xp.where(sandwich.applies, xp.clip(rests_on, 1, df), df),
        )


def _in_chunks(array: Array) -> Array:
    """The first axis split in two, after padding with zeros."""
    size = min(_CHUNK, len(array))
    n_chunks = -(-len(array) // size)
    return padded(array, (n_chunks * size, *array.shape[1:])).reshape(-1, size, *array.shape[1:])


def _row_variances(data: Data, fit: LeastSquares) -> Array:
    """Each row's squared residual, as it would be had the row been left out of the fit."""
    rows: Any
    (rows, loss), xp = data.most_exact, namespace(fit.df)

    def squares(units: Array) -> Array:
        return (rows.apply(spread_out(units, fit.features, rows.n_features)) ** 2).sum(0)

    spanned = stack_map(squares, _in_chunks(fit.basis.T)).sum(0) if len(fit.features) else 0
    remaining = 1 - rows.weights * (spanned + data.fit_intercept)
    telling = (remaining > _EXACT_FIT) & (rows.weights > 0)
    residual = loss.residual(rows.apply(fit.coef))
    variances = (xp.where(telling, residual, 0) / xp.where(telling, remaining, 1)) ** 2
    return xp.where(telling, variances, divide(variances.sum(), telling.sum().astype(fit.df.dtype)))
