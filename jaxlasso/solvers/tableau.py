"""The Gram matrix of a working set, swept on its support.

Sweeping `G` on a set `B` of basic slots, with `N` the rest and `H` the inverse of `G[B, B]`, gives

    [ -H             H G[B, N]                     ]
    [ G[N, B] H      G[N, N] - G[N, B] H G[B, N]   ]

Column `j` then says how every basic coefficient, and every other slot's correlation, responds when
slot `j` moves. Adding a slot to `B`, or removing one, is a change of rank one.
"""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlasso.problem.arrays import Array, namespace, on_host, put, pytree, take

# XLA shares a NumPy buffer that is aligned to this many bytes, and copies any other.
_ALIGNMENT = 64


def _square_zeros(size: int, like: Array) -> Array:
    if not on_host(like):
        return jnp.zeros((size, size), like.dtype)
    spare = np.zeros(size * size + _ALIGNMENT, like.dtype)
    start = -spare.ctypes.data % _ALIGNMENT // like.dtype.itemsize
    return spare[start : start + size * size].reshape(size, size)


@pytree
class Tableau:
    matrix: Array
    basic: Array

    @classmethod
    def empty(cls, capacity: int, like: Array) -> Self:
        return cls(_square_zeros(capacity, like), namespace(like).zeros(capacity, bool))

    def grown(self, capacity: int) -> Self:
        larger, old = self.empty(capacity, self.matrix), slice(len(self.basic))
        matrix = put(larger.matrix, (old, old), self.matrix)
        return type(self)(matrix, put(larger.basic, old, self.basic))

    def admitted(self, slots: Array, gram_rows: Array) -> Self:
        """Put new features in non-basic `slots`, given their rows of the unswept Gram matrix."""
        rows, used = gram_rows, slice(gram_rows.shape[1])
        basic = self.basic[used]
        if not on_host(rows) or basic.any():
            coupling = gram_rows * basic
            swept = coupling @ self.matrix[used, used]
            corner = take(gram_rows, slots) + swept @ coupling.T
            rows = put(gram_rows - coupling - swept, (..., slots), (corner + corner.T) / 2)
        return type(self)(_put_symmetric(self.matrix, slots, rows), self.basic)

    def newton_step(self, imbalance: Array) -> Array:
        """The change of the basic coefficients that would cancel `imbalance` in their gradients."""
        used = slice(imbalance.shape[-1])
        return -((imbalance * self.basic[used]) @ self.matrix[used, used]) * self.basic[used]


def _put_symmetric(matrix: Array, slots: Array, rows: Array) -> Array:
    if on_host(matrix):
        used = slice(rows.shape[1])
        matrix[slots, used], matrix[used, slots] = rows, rows.T
        return matrix

    # XLA would transpose the whole matrix to scatter into its columns.
    def put_one(i: Array, matrix: Array) -> Array:
        matrix = lax.dynamic_update_index_in_dim(matrix, rows[i], slots[i], 0)
        return lax.dynamic_update_index_in_dim(matrix, rows[i], slots[i], 1)

    return lax.fori_loop(0, (slots < len(matrix)).sum(), put_one, matrix)


@pytree
class Sweeps:
    """Sweeps that have not yet been applied to a tableau's matrix.

    Each alone would read and write the whole matrix. Held back, they cost one thin product per
    column read, and are then applied together by a matrix product.
    """

    vectors: Array
    gains: Array
    intact: Array
    """1 for slots whose row and column of the matrix still count, 0 for those swept since."""
    count: Array

    @classmethod
    def none(cls, limit: int, matrix: Array) -> Self:
        size, dtype = len(matrix), matrix.dtype
        vectors, gains = jnp.zeros((limit, size), dtype), jnp.zeros(limit, dtype)
        return cls(vectors, gains, jnp.ones(size, dtype), jnp.int32(0))

    @property
    def has_room(self) -> Array:
        return self.count < len(self.gains)

    def column(self, matrix: Array, slot: Array) -> Array:
        held_back = (at(self.vectors, slot, axis=1) * self.gains) @ self.vectors
        return at(matrix, slot) * self.intact * at(self.intact, slot) - held_back

    def product(self, matrix: Array, vector: Array) -> Array:
        held_back = (self.vectors @ vector * self.gains) @ self.vectors
        return matrix @ (vector * self.intact) * self.intact - held_back

    def added(self, slot: Array, vector: Array, gain: Array) -> Self:
        """Clear the row and column of `slot`, then subtract `gain * outer(vector, vector)`.

        A gain of 0 changes nothing.
        """
        is_sweep = gain != 0
        cleared = jnp.where(is_sweep, 0, at(self.vectors, slot, axis=1))
        vectors = lax.dynamic_update_index_in_dim(self.vectors, cleared, slot, 1)
        return type(self)(
            vectors=lax.dynamic_update_index_in_dim(vectors, vector, self.count, 0),
            gains=jnp.where(jnp.arange(len(self.gains)) == self.count, gain, self.gains),
            intact=jnp.where(is_sweep & (jnp.arange(len(vector)) == slot), 0, self.intact),
            count=self.count + is_sweep,
        )

    def applied(self, matrix: Array) -> Array:
        held_back = (self.vectors.T * self.gains) @ self.vectors
        return matrix * self.intact * self.intact[:, None] - held_back


def at(array: Array, index: Array, axis: int = 0) -> Array:
    """`array[index]` for an index known to be in range, which spares a loop the checks."""
    return lax.dynamic_index_in_dim(array, index, axis, False, allow_negative_indices=False)
