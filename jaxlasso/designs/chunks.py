"""The layout of sparse rows or columns in which XLA multiplies by them fastest."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlasso.backend.arrays import namespace
from jaxlasso.backend.indexing import put, take
from jaxlasso.backend.types import Array, pytree, static

# With these, XLA neither checks the indices nor keeps a wrapped copy of them.
_UNCHECKED: Any = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
# Entries per chunk. Wider chunks vectorise better, and pad short rows or columns more.
_CHUNK = 8


@pytree
class Chunks:
    """The lines (rows or columns) of a matrix, each cut into zero-padded chunks of equal width.

    Summing within chunks first makes a product several times faster than `BCOO`'s, which scatters
    every entry. Unlike padding each line to the longest, it costs little when a few are full.
    """

    values: Array
    positions: Array
    """Where each value lies along its line."""
    lines: Array
    """The line that each chunk belongs to, in ascending order."""
    starts: Array
    """The first chunk of each line, and one past the last."""

    @classmethod
    def of(cls, values: Array, lines: Array, positions: Array, n_lines: int) -> Self:
        """Cut up entries that are sorted by line. Those with `lines == n_lines` are padding."""
        xp = namespace(values)
        first_entry = xp.searchsorted(lines, xp.arange(n_lines + 1, dtype=lines.dtype))
        chunk_counts = -(-xp.diff(first_entry) // _CHUNK)
        starts = xp.concatenate([xp.zeros(1, chunk_counts.dtype), xp.cumsum(chunk_counts)])
        at_most = len(values) // _CHUNK + min(n_lines, len(values))
        n_chunks = max(1, int(starts[-1]) if xp is np else at_most)
        cell = (starts * _CHUNK - first_entry)[lines] + xp.arange(len(values))
        cell = xp.where(lines < n_lines, cell, n_chunks * _CHUNK)

        def laid_out(entries: Array) -> Array:
            return put(xp.zeros(n_chunks * _CHUNK, entries.dtype), cell, entries).reshape(
                -1, _CHUNK
            )

        owners = xp.searchsorted(starts, xp.arange(n_chunks), side="right") - 1
        owners = xp.minimum(owners, n_lines - 1).astype(lines.dtype)
        return cls(laid_out(values), laid_out(positions), owners, starts)

    def dot(self, vectors: Array) -> Array:
        """The product of each line with each of `vectors`."""
        if vectors.ndim > 1:
            return lax.map(self.dot, vectors)
        products = self.values * jnp.asarray(vectors).at[self.positions].get(**_UNCHECKED)
        # Written out, the sum fuses with the gather; as a reduction it does not.
        sums = sum(products[:, i] for i in range(_CHUNK))
        totals = jnp.zeros(len(self.starts) - 1, products.dtype)
        return totals.at[self.lines].add(sums, indices_are_sorted=True, **_UNCHECKED)

    def counts(self) -> Array:
        """The number of chunks in each line."""
        return jnp.diff(self.starts)

    def of_lines(self, lines: Array, n_chunks: int) -> Self:
        """Some lines alone, which must fit in `n_chunks`. One past the end is empty."""
        counts = take(self.counts(), lines)
        starts = jnp.concatenate([jnp.zeros(1, counts.dtype), jnp.cumsum(counts)])
        owners = jnp.repeat(jnp.arange(len(lines)), counts, total_repeat_length=n_chunks)
        chunks = jnp.arange(n_chunks) + (take(self.starts, lines) - starts[:-1])[owners]
        chunks = jnp.where(jnp.arange(n_chunks) < starts[-1], chunks, len(self.values))
        values, positions = take(self.values, chunks, 0), take(self.positions, chunks, 0)
        return type(self)(values, positions, owners, starts)


@pytree
class ColumnSubset:
    """A few columns of a `SparseMatrix`. With no copy by rows, one of its products must scatter."""

    by_column: Chunks
    n_rows: int = static()

    def times(self, coef: Array) -> Array:
        if coef.ndim > 1:
            return lax.map(self.times, coef)
        chunks = self.by_column
        terms = chunks.values * jnp.asarray(coef).at[chunks.lines].get(**_UNCHECKED)[:, None]
        totals = jnp.zeros(self.n_rows, terms.dtype)
        return totals.at[chunks.positions.ravel()].add(terms.ravel(), **_UNCHECKED)

    def transposed_times(self, residual: Array) -> Array:
        return self.by_column.dot(residual)
