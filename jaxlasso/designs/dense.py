"""Designs over a dense matrix, on one device or sharded across several."""

import functools
from typing import Annotated, Any, ClassVar

import numpy as np

from jaxlasso.backend.arrays import (
    as_type,
    cached_on_host,
    divide,
    epsilon,
    huge,
    namespace,
    on_host,
)
from jaxlasso.backend.blocks import PRODUCT_ROWS, sum_over_blocks, weighted_sums
from jaxlasso.backend.flow import jit_on_device
from jaxlasso.backend.indexing import padded, put, take
from jaxlasso.backend.linalg import times_transposed, weighted_gram
from jaxlasso.backend.memory import require_room
from jaxlasso.backend.reductions import dot, peak
from jaxlasso.backend.types import Array, Scalar, abs, pytree, replace, static
from jaxlasso.designs.base import NEGLIGIBLE_ERROR, Columns, Design, RowDesign, Scaling
from jaxlasso.designs.gram import GramDesign, require_room_for_gram
from jaxlasso.designs.mapped import holds_integers, product_in_blocks
from jaxlasso.designs.preconditioners import Preconditioner, Woodbury
from jaxlasso.designs.statistics import cross_products, finite_where_ignored, shifted

# A Gram matrix of this many columns is allowed even where it is larger than X.
_MODEST_GRAM = 4096
# Columns in a block, at least, so that it uses the cache lines that it reads.
_BLOCK_COLUMNS = 16
# A centred copy of X is made from a temporary one.
_CENTRING_COPIES = 2


@pytree
class _DenseRows(RowDesign):
    """What the two dense designs share."""

    is_dense: ClassVar[bool] = True

    @property
    def has_few_rows(self) -> bool:
        return self.n_rows < self.n_features and self.n_rows <= _MODEST_GRAM

    @property
    def gram_limit(self) -> int:
        return max(_MODEST_GRAM, int((self.n_rows * self.n_features) ** 0.5))

    def row_products(self, scales: Array) -> Array:
        """`Z @ diag(scales) @ Z.T`."""
        raise NotImplementedError

    def preconditioner(self, ridges: Array, support: Array) -> Preconditioner:
        if self.has_few_rows:
            return Woodbury.of(self, ridges, support)
        return super().preconditioner(ridges, support)


@pytree
class DenseDesign(_DenseRows):
    """The caller's matrix, in its own type and never copied.

    The fast products fold centring and scaling in afterwards. That loses digits in float32, or
    where a column's mean dwarfs its spread, so they only screen columns. The working set's columns
    are cached in float64, exactly centred, and decide the answer.
    """

    X: Annotated[Array, "rows features"]
    folding_error: Scalar
    """The fast products' relative error: infinite if a row of weight 0 holds a NaN."""
    masked: bool = static()
    """Whether a row of weight 0 may hold one."""

    @classmethod
    def of(
        cls, X: Array, weights: Array, scaling: Scaling, finite: Array, weighted: bool
    ) -> "DenseDesign":
        # The errors of a long sum add up as in a random walk.
        error = epsilon(weights.dtype if holds_integers(X) else X.dtype) * (4 + len(X) ** 0.5 / 4)
        error *= 1 + peak(scaling.offset * scaling.inverse_norm)
        masked = weighted and not (on_host(finite) and finite)
        return cls(scaling, weights, X, divide(error, finite, otherwise=np.inf), masked)

    @property
    def can_summarise(self) -> bool:
        return self.n_rows >= self.n_features

    @property
    def subset_size(self) -> int:
        # Under a trace a subset has a fixed size, and would be one more loop to compile.
        return self.n_features if on_host(self.X) else 0

    def screen(self) -> tuple[Columns, Any]:
        return _Folded(self.scaling, self.weights, self.X), self.folding_error

    def differentiable(self) -> Columns:
        xp, limit = namespace(self.X), huge(self.X.dtype)
        X = xp.where(abs(self.X) < limit, self.X, 0) if self.masked else self.X
        return _Folded(self.scaling, self.weights, X)

    @jit_on_device
    def apply(self, coef: Array) -> Array:
        def centred() -> Array:
            along = (coef * self.scaling.inverse_norm).T, self.scaling.offset
            return self._over_columns(_fitted, along, _BLOCK_COLUMNS)

        return self._folded_if_exact(lambda folded: folded.apply(coef), centred)

    @jit_on_device
    def correlate(self, residual: Array) -> Array:
        def centred() -> Array:
            term = functools.partial(_correlations, masked=self.masked)
            along = (residual * self.weights).T, self.weights
            products = sum_over_blocks(term, self.X, along, (self.scaling.offset,))
            return products * self.scaling.inverse_norm

        return self._folded_if_exact(lambda folded: folded.correlate(residual), centred)

    def _folded_if_exact(self, product: Any, centred: Any) -> Array:
        folded, error = self.screen()
        return product(folded) if on_host(error) and error < NEGLIGIBLE_ERROR else centred()

    def row_products(self, scales: Array) -> Array:
        require_room_for_gram(self.n_rows)
        along = scales * self.scaling.inverse_norm**2, self.scaling.offset
        # An eighth of X at most, so that a small matrix is not copied whole either.
        size = min(PRODUCT_ROWS, max(self.n_features // 8, self.n_rows))
        return self._over_columns(_row_products, along, size)

    def _over_columns(self, term: Any, along: tuple[Array, Array], size: int) -> Array:
        term = functools.partial(term, masked=self.masked)
        return sum_over_blocks(term, self.X, along, (self.weights,), axis=1, size=size)

    def widened(self) -> Design:
        return replace(as_type(replace(self, X=None), np.float64), X=self.X)

    def for_products(self) -> Design:
        return self if holds_integers(self.X) else self._centred()

    def for_device(self) -> Design:
        require_room(
            _CENTRING_COPIES * 8 * self.X.size,
            "Converting all of X to floating point",
            'Use solver="auto", which reads a memory map in place.',
        )
        return self._centred()

    def _centred(self) -> Design:
        block = shifted(self.X, self.weights, self.scaling.offset, self.masked)
        return CentredDesign(self.scaling, self.weights, (block * self.scaling.inverse_norm).T)

    def summarised(self) -> Design:
        return GramDesign(self.scaling, self._gram, namespace(self.X).asarray(epsilon(float)))

    @cached_on_host
    def _gram(self) -> Array:
        """Kept, because each of several targets may come to need it."""
        scaling = self.scaling
        products = cross_products(self.X, self.weights, scaling.offset, scaling.norm, self.masked)
        return products * scaling.inverse_norm * scaling.inverse_norm[:, None]

    def restricted(self, features: Array) -> Design:
        return CentredDesign(self.scaling.subset(features), self.weights, self.gather(features))

    def gather(self, features: Array) -> Array:
        """Some columns of `Z`, as rows."""
        # NumPy copies whole columns three times as fast as it takes from each row.
        columns = self.X.T[features] if on_host(self.X) else take(self.X, features).T
        columns = columns.astype(self.weights.dtype, copy=False)
        columns -= take(self.scaling.offset, features)[:, None]
        columns *= take(self.scaling.inverse_norm, features)[:, None]
        return finite_where_ignored(columns, self.weights) if self.masked else columns

    def resized_cache(self, cache: Any, capacity: int) -> Any:
        if on_host(self.X):
            return cache or _ColumnMemo(self)
        cache = namespace(self.X).zeros((0, self.n_rows)) if cache is None else cache
        return padded(cache, (capacity, self.n_rows))

    def cached(self, cache: Any, features: Array, slots: Array) -> Any:
        return cache if on_host(self.X) else put(cache, slots, self.gather(take(features, slots)))

    def gram_rows(self, cache: Any, features: Array, slots: Array | None) -> Array:
        held = self.values(cache, features)
        if slots is None:
            return (
                weighted_gram(held.T, self.weights)
                if on_host(held)
                else times_transposed(held * self.weights, held)
            )
        new = take(held, slots, 0)
        new *= self.weights
        return times_transposed(new, held)

    def values(self, cache: Any, features: Array) -> Array:
        return cache.holding(features) if on_host(self.X) else cache[: len(features)]

    def columns(self, cache: Any, features: Array) -> "CentredDesign":
        return CentredDesign(None, self.weights, self.values(cache, features))  # type: ignore


class _ColumnMemo:
    """The columns that were last asked for, so that the next request gathers only the new ones.

    It answers for any working set, so states can share it. Copying it for each would be slow.
    """

    def __init__(self, design: DenseDesign) -> None:
        self._design = design
        self._features: Array = np.zeros(0, int)
        self._columns = np.empty((0, design.n_rows))

    def holding(self, features: Array) -> Array:
        size = len(features)
        if features is not self._features:
            changed = (padded(self._features[:size], (size,), -1) != features).nonzero()[0]
            if size > len(self._columns):
                room = max(min(3 * size // 2, self._design.n_features), size)
                kept = self._columns[: len(self._features)]
                self._columns = np.empty((room, self._design.n_rows))
                self._columns[: len(kept)] = kept
            self._columns[changed] = self._design.gather(features[changed])
            self._features = features
        return self._columns[:size]


@pytree
class _Folded(RowDesign):
    """Products in the type of `X`, with centring and scaling folded in afterwards."""

    X: Array

    def apply(self, coef: Array) -> Array:
        slopes = coef * self.scaling.inverse_norm
        if holds_integers(self.X):
            products: Array = product_in_blocks(slopes, self.X.T)
        else:
            products = slopes.astype(self.X.dtype, copy=False) @ self.X.T
        return products - (slopes @ self.scaling.offset)[..., None]

    def correlate(self, residual: Array) -> Array:
        weighted = residual * self.weights
        if self.X.dtype == weighted.dtype:
            products = weighted @ self.X
        elif holds_integers(self.X):
            products = product_in_blocks(weighted, self.X)
        else:
            # Scaled, so that it cannot leave the narrower type's range.
            size = abs(weighted).sum(-1, keepdims=True)
            products = size * (divide(weighted, size).astype(self.X.dtype) @ self.X)
        products -= dot(residual, self.weights)[..., None] * self.scaling.offset
        products *= self.scaling.inverse_norm
        return products


@pytree
class CentredDesign(_DenseRows):
    """A centred and scaled copy: of a working set, or for solvers that make many products."""

    transposed: Annotated[Array, "features rows"]
    """`Z.T`, so that each column is contiguous."""

    def apply(self, coef: Array) -> Array:
        return coef @ self.transposed

    def correlate(self, residual: Array) -> Array:
        return times_transposed(residual * self.weights, self.transposed)

    def coordinate(self, feature: Array, residual: Array) -> tuple[Array, Array]:
        column = take(self.transposed.T, feature[None])[:, 0]
        return column, column @ (residual * self.weights)

    def row_products(self, scales: Array) -> Array:
        return sum_over_blocks(weighted_gram, self.transposed, (scales,), size=PRODUCT_ROWS)


def _fitted(X: Array, slopes: Array, offset: Array, weights: Array, masked: bool) -> Array:
    return times_transposed(slopes.T, shifted(X, weights, offset, masked))


def _correlations(X: Array, pulls: Array, weights: Array, offset: Array, masked: bool) -> Array:
    return weighted_sums(pulls, shifted(X, weights, offset, masked))


def _row_products(X: Array, scales: Array, offset: Array, weights: Array, masked: bool) -> Array:
    return weighted_gram(shifted(X, weights, offset, masked).T, scales)
