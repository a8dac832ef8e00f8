"""The design that is known by its Gram matrix alone."""

from typing import Annotated, Any

from jaxlasso.backend.arrays import epsilon
from jaxlasso.backend.indexing import take
from jaxlasso.backend.memory import require_room
from jaxlasso.backend.types import Array, Scalar, pytree
from jaxlasso.designs.base import Columns, Design
from jaxlasso.designs.preconditioners import Cholesky, Preconditioner

# A solve holds the statistics, their scaled copy, the tableau and a temporary.
_GRAM_COPIES = 4


def require_room_for_gram(size: int) -> None:
    require_room(
        _GRAM_COPIES * size**2 * 8,
        f"Working with a {size:,} x {size:,} Gram matrix",
        "Pass X itself, dense, sparse or sharded, to `Lasso.fit` or `solve_lasso`, which need no "
        "such matrix.",
    )


@pytree
class GramDesign(Design):
    """With no rows at hand, fitted values and residuals are held as their correlations."""

    matrix: Annotated[Array, "features features"]
    precision: Scalar
    """How far an entry of the matrix may be off."""

    def apply(self, coef: Array) -> Array:
        return coef @ self.matrix

    def correlate(self, residual: Array) -> Array:
        return residual

    def coordinate(self, feature: Array, residual: Array) -> tuple[Array, Array]:
        return self.matrix[feature], residual[feature]

    def preconditioner(self, ridges: Array, support: Array) -> Preconditioner:
        return Cholesky.of(self.matrix, ridges, support, self.precision)

    def gram(self, features: Array | None) -> tuple[Any, Array]:
        return None, take(take(self.matrix, features, axis=0), features)

    def gram_rows(self, cache: Any, features: Array, slots: Array | None) -> Array:
        return take(take(self.matrix, take(features, slots), axis=0), features)

    def columns(self, cache: Any, features: Array) -> Columns:
        if 4 * len(features) > self.n_features:
            return super().columns(cache, features)
        return _GramRows(take(self.matrix, features, axis=0), features)


def precision_of(design: Design) -> Any:
    """How far an entry of the design's Gram matrix may be off."""
    return design.precision if isinstance(design, GramDesign) else epsilon(float)


@pytree
class _GramRows:
    """A small working set's rows of the matrix, so that a product need not read the rest."""

    rows: Array
    features: Array

    def apply(self, coef: Array) -> Array:
        return coef @ self.rows

    def correlate(self, residual: Array) -> Array:
        return take(residual, self.features)
