"""The multinomial's design: the same columns once for each class."""

from typing import Any

import jax

from jaxlasso.backend.arrays import namespace
from jaxlasso.backend.indexing import at
from jaxlasso.backend.memory import require_room
from jaxlasso.backend.types import Array, pytree, replace, static
from jaxlasso.designs.base import Columns, Design, IndexedColumns, RowDesign

# Up to this many columns, a working set holds each once, and not once for every class that uses it.
_FEW_COLUMNS = 192
# A Hessian needs the working set dense. That may have so many entries, or copies of a dense X.
_DENSE_ENTRIES = 2**22
_COPIES_OF_X = 2
# Arrays with a number for each class and row that a solve holds at once.
_COPIES_PER_ROW = 40


def require_room_for_classes(n_classes: int, n_rows: int) -> None:
    require_room(
        _COPIES_PER_ROW * 8 * n_classes * (n_rows + n_classes),
        f"A model of {n_classes:,} classes on {n_rows:,} rows",
        "If y holds quantities and not labels, use a regressor.",
    )


def _for_each_class(product: Any, vectors: Array, n_classes: int) -> Array:
    results = product(vectors.reshape(-1, vectors.shape[-1] // n_classes))
    return results.reshape(*vectors.shape[:-1], -1)


@pytree
class _ColumnsPerClass:
    columns: Any
    n_classes: int = static()

    def apply(self, coef: Array) -> Array:
        return _for_each_class(self.columns.apply, coef, self.n_classes)

    def correlate(self, residual: Array) -> Array:
        return _for_each_class(self.columns.correlate, residual, self.n_classes)


@pytree
class PerClassDesign(RowDesign):
    """Coefficients, and residuals, are those of the first class, then of the second, and so on."""

    shared: Any
    """The design of one class."""
    n_classes: int = static()

    @classmethod
    def of(cls, shared: Any, n_classes: int) -> "PerClassDesign":
        tile = namespace(shared.weights).tile
        scaling = jax.tree.map(lambda values: tile(values, n_classes), shared.scaling)
        return cls(scaling, tile(shared.weights, n_classes), shared, n_classes)

    @property
    def coef_shape(self) -> tuple[int, ...]:
        return self.n_classes, self.shared.n_features

    def apply(self, coef: Array) -> Array:
        return _for_each_class(self.shared.apply, coef, self.n_classes)

    def correlate(self, residual: Array) -> Array:
        return _for_each_class(self.shared.correlate, residual, self.n_classes)

    def coordinate(self, feature: Array, residual: Array) -> tuple[Array, Array]:
        own, column = divmod(feature, self.shared.n_features)
        own_residual = at(residual.reshape(self.n_classes, -1), own)
        values, correlation = self.shared.coordinate(column, own_residual)
        is_own = namespace(residual).arange(self.n_classes, dtype="int32") == own
        return (is_own[:, None] * values).ravel(), correlation

    def identifiable(self, support: Array, penalty: Any) -> Array:
        # Adding one number to every class of a free feature changes nothing, so the first is held.
        moves = (support & penalty.free).reshape(*support.shape[:-1], *self.coef_shape)
        is_first = namespace(support).arange(self.n_classes, dtype="int32")[:, None] == 0
        return support & ~(moves.all(-2, keepdims=True) & is_first).reshape(support.shape)

    def screen(self) -> tuple[Columns, Any]:
        columns, error = self.shared.screen()
        return self if columns is self.shared else _ColumnsPerClass(columns, self.n_classes), error

    def differentiable(self) -> Columns:
        return _ColumnsPerClass(self.shared.differentiable(), self.n_classes)

    def widened(self) -> Design:
        return self.of(self.shared.widened(), self.n_classes)

    def for_products(self) -> Design:
        return replace(self, shared=self.shared.for_products())

    def for_device(self) -> Design:
        return replace(self, shared=self.shared.for_device())

    @property
    def gram_limit(self) -> int:
        shared = self.shared
        if self._holds_all:
            return shared.gram_limit
        allowed = max(_DENSE_ENTRIES, _COPIES_OF_X * shared.n_rows * shared.n_features)
        return min(
            shared.gram_limit, (allowed if shared.is_dense else _DENSE_ENTRIES) // shared.n_rows
        )

    @property
    def _holds_all(self) -> bool:
        return self.shared.is_dense and self.shared.n_features <= _FEW_COLUMNS

    def classes_of(self, features: Array) -> Array:
        """Each slot's class. A vacant one is past the last."""
        return features // self.shared.n_features

    def _shared_features(self, features: Array) -> Array:
        """The shared design's working set."""
        xp, n_columns = namespace(features), self.shared.n_features
        if self._holds_all:
            return xp.arange(n_columns, dtype="int32")
        return xp.where(features < self.n_features, features % n_columns, n_columns)

    def resized_cache(self, cache: Any, capacity: int) -> Any:
        if not self._holds_all:
            return self.shared.resized_cache(cache, capacity)
        return self.shared.cache_of(self._shared_features(self.weights)) if cache is None else cache

    def cached(self, cache: Any, features: Array, slots: Array) -> Any:
        return (
            cache
            if self._holds_all
            else self.shared.cached(cache, self._shared_features(features), slots)
        )

    def columns(self, cache: Any, features: Array) -> Columns:
        xp, held, places = namespace(features), self._shared_features(features), features
        if not self._holds_all:
            slots = xp.arange(len(held), dtype="int32")
            places = self.classes_of(features) * len(held) + slots * (features < self.n_features)
        columns = _ColumnsPerClass(self.shared.columns(cache, held), self.n_classes)
        return IndexedColumns(columns, places, self.n_classes * len(held))

    def held_values(self, cache: Any, features: Array) -> tuple[Array, Array]:
        """The shared design's working set as dense rows, and which of those each slot has."""
        xp, held = namespace(features), self._shared_features(features)
        places = xp.arange(len(features), dtype="int32")
        if self._holds_all:
            places = xp.where(features < self.n_features, features % len(held), len(held))
        return self.shared.values(cache, held), places
