"""The Gram matrix of a working set, pivoted on its support.

Pivoting `G` on a set `B` of basic slots, with `N` the rest and `H` the inverse of `G[B, B]`, gives

    [ -H             H G[B, N]                     ]
    [ G[N, B] H      G[N, N] - G[N, B] H G[B, N]   ]

Column `j` then says how every basic coefficient, and every other slot's correlation, responds when
slot `j` moves. Adding a slot to `B`, or removing one, is a change of rank one. This is the sweep
operator of Goodnight (1979); here "sweep" is kept for a pass of coordinate descent.
"""

from typing import Annotated, Any, Self

import numpy as np

from jaxlasso.backend.arrays import namespace
from jaxlasso.backend.indexing import at, spread_out, take, with_row
from jaxlasso.backend.linalg import inverse
from jaxlasso.backend.reductions import positions
from jaxlasso.backend.types import Array, PerSlot, Scalar, pytree, replace

type Tableau = Annotated[Array, "slots slots"]


def pivoted_on(gram: Array, basic: Array) -> tuple[Array, Array]:
    """The tableau for `basic` in one go, and the largest entry of `H`: NaN if there is no `H`."""
    xp, slots = namespace(gram), positions(basic)
    rows = take(gram, slots, 0)
    corner = inverse(take(rows, slots) + xp.diag(slots == len(basic)))
    solved = corner @ rows
    rows_of_basic = xp.where(basic, -spread_out(corner, slots, len(basic)), solved)
    columns = spread_out(rows_of_basic.T, slots, len(basic))
    tableau = xp.where(basic, columns, xp.where(basic[:, None], columns.T, gram - rows.T @ solved))
    diagonal = xp.where(corner.diagonal() > 0, corner.diagonal(), np.nan)
    return (tableau + tableau.T) / 2, diagonal.max(initial=1)


def pivoted_rows(
    tableau: Array, basic: Array, slots: Array, gram_rows: Array
) -> tuple[Array, Array]:
    """The tableau's rows for new features in non-basic `slots`, given those of the Gram matrix.

    The entries where the new features meet each other are returned apart.
    """
    xp, size = namespace(tableau), min(len(tableau), gram_rows.shape[1])
    coupling = gram_rows[:, :size] * basic[:size]
    response = coupling @ tableau[:size, :size]
    rows = xp.concatenate([gram_rows[:, :size] - coupling - response, gram_rows[:, size:]], 1)
    return rows, take(gram_rows, slots) + response @ coupling.T


def newton_step(tableau: Array, basic: Array, imbalance: Array) -> Array:
    """What cancelling `imbalance` adds to a basic coefficient, and to any other correlation."""
    return -(imbalance * basic).dot(tableau)


@pytree
class Pending:
    """Pivots that have not yet been applied to a tableau.

    Each alone would read and write the whole matrix. Held back, they cost one thin product per
    column read, and are then applied together by a matrix product. The tableau they stand for is

        intact * tableau * intact - vectors.T @ diag(gains) @ vectors

    A pivot replaces its own row and column. As a subtraction, that would lose their digits.
    """

    vectors: Annotated[Array, "pending slots"]
    gains: Annotated[Array, "pending"]
    intact: PerSlot
    """1 for slots whose row and column of the tableau still count, 0 for those pivoted since."""
    diagonal: PerSlot
    """That of the tableau they stand for."""
    count: Scalar

    @classmethod
    def none(cls, tableau: Array) -> Self:
        # More make each pivot dearer; fewer make the matrix product less efficient.
        xp, size, limit = namespace(tableau), len(tableau), min(max(len(tableau) // 16, 16), 64)
        vectors, zero = xp.zeros((limit, size)), xp.int32(0)
        return cls(vectors, xp.zeros(limit), xp.ones(size), tableau.diagonal(), zero)

    @property
    def has_room(self) -> Array:
        return self.count < len(self.gains)

    def cleared(self) -> Self:
        """What remains once these have been applied."""
        xp = namespace(self.gains)
        gains, intact = xp.zeros_like(self.gains), xp.ones_like(self.intact)
        return replace(self, gains=gains, intact=intact, count=np.int32(0))

    def column(self, tableau: Array, slot: Array) -> Array:
        held_back = (at(self.vectors, slot, axis=1) * self.gains) @ self.vectors
        return at(tableau, slot) * self.intact * at(self.intact, slot) - held_back

    def product(self, tableau: Array, vector: Array) -> Array:
        held_back = (self.vectors @ vector * self.gains) @ self.vectors
        return tableau @ (vector * self.intact) * self.intact - held_back

    def pivoted(self, slot: Array, column: Array, gain: Array, entering: Any) -> Self:
        """With a pivot on `slot`. `gain` is 1 over its diagonal entry, or 0 for no pivot."""
        xp, really = namespace(column), gain != 0
        own = (xp.arange(len(column), dtype="int32") == slot) & really
        vector = xp.where(own, xp.where(entering, -1, 1), column)
        vectors = with_row(self.vectors, slot, at(self.vectors, slot, axis=1) * ~really, axis=1)
        is_next = xp.arange(len(self.gains), dtype="int32") == self.count
        return type(self)(
            vectors=with_row(vectors, self.count, vector),
            gains=xp.where(is_next, gain, self.gains),
            intact=xp.where(own, 0, self.intact),
            diagonal=xp.where(own, 0, self.diagonal) - gain * vector**2,
            count=self.count + really,
        )

    def applied(self, tableau: Array) -> Array:
        xp, held_back = namespace(tableau), (self.vectors.T * self.gains) @ self.vectors
        result = tableau * self.intact * self.intact[:, None] - held_back
        # A tableau that rounding has wrecked is rebuilt, but a NaN in it would outlast that.
        return xp.where(xp.isfinite(result), result, 0)
