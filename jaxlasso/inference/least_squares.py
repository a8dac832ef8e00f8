"""Least squares on some columns, which may be dependent."""

import itertools

from jaxlasso.backend.arrays import divide, epsilon, namespace, root
from jaxlasso.backend.indexing import padded, room_for, spread_out, take
from jaxlasso.backend.reductions import count, positions
from jaxlasso.backend.types import Array, PerFeature, PerSlot, Scalar, pytree, replace
from jaxlasso.designs.base import Design
from jaxlasso.designs.gram import precision_of, require_room_for_gram
from jaxlasso.inference.limits import require_time_for_least_squares
from jaxlasso.objective.data import Data

# Corrections against the true residual, which win back the digits that a Gram matrix loses.
_CORRECTIONS = 2
# Columns that are taken in at once. Python sees a Ctrl-C only between two such steps.
_BLOCK = 512
# A column is in a dependent set if it has more than this share of a vanishing combination.
_DEPENDENT_SHARE = 1e-8


@pytree
class LeastSquares:
    """A fit on the design's scale. A slot is a place in `features`."""

    features: PerSlot
    basis: Array
    """Each column combines the slots into a unit vector, orthogonal to the others, or is 0.

    So `basis @ basis.T` is a generalised inverse of the Gram matrix.
    """
    aliased: PerSlot
    """The slots that are combinations of others."""
    inseparable: PerSlot
    """Those that are so without any later group, which leaves their own effect unknown."""
    coef: PerFeature
    correlation: PerFeature
    """With the residual."""
    mean_square: Scalar
    r_squared: Scalar
    df: Scalar
    """The rows less the rank, with the intercept."""
    valid: Scalar

    @property
    def variance_of_mean(self) -> Array:
        """The noise's variance over the number of rows. NaN if the fit leaves none to tell by."""
        xp = namespace(self.df)
        return xp.where(self.valid & (self.df > 0), divide(self.mean_square, self.df), xp.nan)


def least_squares(data: Data, *groups: Array) -> LeastSquares:
    """The fit on all `groups` of column numbers. A number past the last column fills a slot.

    Among dependent columns, those of an earlier group take the whole effect. Those of one group
    share it, unless they are in different blocks of `_BLOCK` slots.
    """
    design, xp = data.design, namespace(groups[0])
    features = xp.concatenate(groups)
    require_room_for_gram(len(features))
    require_time_for_least_squares(len(features))
    basis, aliased, inseparable = _orthonormal_basis(design, features, [*map(len, groups)])

    exact, loss = data.most_exact
    coef, correlation = xp.zeros(len(features), basis.dtype), data.loss.null_correlation
    for _ in range(1 + _CORRECTIONS):
        coef = coef + basis @ (take(correlation, features) @ basis)
        full = spread_out(coef, features, design.n_features)
        evaluation = loss.evaluate(exact, full)[1]
        correlation = evaluation.correlation
    return LeastSquares(
        features,
        basis,
        aliased,
        inseparable,
        full,
        correlation,
        mean_square=2 * evaluation.value,
        r_squared=1 - divide(evaluation.value, data.loss.null_value),
        df=data.rank - basis.any(0).sum().astype(basis.dtype),
        valid=data.valid,
    )


def least_squares_on(data: Data, support: Array, limit: int | None = None) -> LeastSquares:
    """The fit on a boolean `support`. It is invalid if that is above `limit`, or the rows."""
    most = min(len(support) if limit is None else limit, data.design.n_rows)
    capacity = room_for(count(support), most)
    fit = least_squares(data, positions(support, capacity))
    return replace(fit, valid=fit.valid & (count(support) <= capacity))


def _orthonormal_basis(design: Design, features: Array, sizes: list[int]) -> tuple[Array, ...]:
    """Gram-Schmidt on the Gram matrix, by blocks, and the `aliased` and `inseparable` slots."""
    xp, dtype = namespace(features), design.scaling.norm.dtype
    basis, aliased, inseparable = xp.zeros((0, 0), dtype), xp.zeros(0, bool), xp.zeros(0, bool)
    cache = design.cache_of(features) if len(features) else None
    for first, last in itertools.pairwise([0, *itertools.accumulate(sizes)]):
        for start in range(first, last, _BLOCK):
            end = min(start + _BLOCK, last)
            rows = design.gram_rows(cache, features, xp.arange(start, end, dtype="int32"))
            overlap, own = rows[:, :start] @ basis, rows[:, start:end]
            variances, vectors = xp.linalg.eigh(xp.nan_to_num(own - overlap @ overlap.T))
            combinations = xp.concatenate([-basis @ (overlap.T @ vectors), vectors])

            lengths = (combinations**2).sum(0)
            rounding = 4 * (epsilon(dtype) * own.trace() + precision_of(design) * end**0.5)
            vanishes = variances <= rounding * lengths
            dependent = combinations**2 @ (vanishes / lengths) > _DEPENDENT_SHARE
            in_group = xp.arange(end, dtype="int32") >= first
            aliased = padded(aliased, (end,)) | dependent
            inseparable = padded(inseparable, (end,)) | (dependent & in_group)
            units = combinations * divide(1, root(xp.where(vanishes, 0, variances)))
            basis = xp.concatenate([padded(basis, (end, start)), units], axis=1)
    return basis, aliased, inseparable
