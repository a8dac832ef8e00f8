"""Sparse storage: a pytree whose products XLA runs quickly, and SciPy's behind the same methods."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import lax

from jaxlasso.problem.arrays import Array, exact_numerics, namespace, put, pytree, static

# Entries per chunk. Wider chunks vectorise better, and pad short rows or columns more.
_CHUNK = 8


@pytree
class _Chunks:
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
        gathered = vectors.at[self.positions].get(mode="promise_in_bounds")
        products = self.values * gathered
        # Written out, the sum fuses with the gather; as a reduction it does not.
        sums = sum(products[:, i] for i in range(_CHUNK))
        return jax.ops.segment_sum(
            sums,
            self.lines,
            len(self.starts) - 1,
            indices_are_sorted=True,
            mode="promise_in_bounds",
        )


@pytree
class SparseMatrix:
    """A sparse matrix laid out for fast products under `jit`.

    Solves convert `BCOO`, `BCSR` and SciPy input on every call, which takes two sorts. Convert
    once with `from_scipy` or `from_jax` to pay for that once.

    Attributes:
        shape: The number of rows and of columns.
    """

    by_row: _Chunks
    by_column: _Chunks
    shape: tuple[int, int] = static()

    @classmethod
    def from_scipy(cls, matrix: Any) -> "SparseMatrix":
        """Convert any SciPy sparse array or matrix. Duplicate entries are summed."""
        dtype = matrix.dtype if matrix.dtype.kind == "f" else float
        columns = HostSparse.of(matrix, dtype).matrix

        def chunks(compressed: Any) -> _Chunks:
            counts = np.diff(compressed.indptr)
            lines = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
            positions = compressed.indices.astype(np.int32, copy=False)
            return _Chunks.of(compressed.data, lines, positions, len(counts))

        return jax.device_put(cls(chunks(columns.tocsr()), chunks(columns), columns.shape))

    @classmethod
    def from_jax(cls, matrix: Any) -> "SparseMatrix":
        """Convert a `BCOO` or `BCSR` matrix. This works under `jit`, and differentiates."""
        if matrix.n_batch or matrix.n_dense:
            raise ValueError(
                "A sparse X must have no batch or dense dimensions. Convert it with "
                "`X.update_layout(n_batch=0, n_dense=0)`."
            )
        entries = matrix.to_bcoo() if hasattr(matrix, "to_bcoo") else matrix
        return _from_entries(entries.data, entries.indices, tuple(matrix.shape))

    @property
    def dtype(self) -> np.dtype:
        return self.by_row.values.dtype

    @property
    def size(self) -> int:
        """The number of stored entries, padding included."""
        return self.by_row.values.size

    def times(self, coef: Array) -> Array:
        """`coef @ X.T`."""
        return self.by_row.dot(coef)

    def transposed_times(self, residual: Array) -> Array:
        """`residual @ X`."""
        return self.by_column.dot(residual)

    def map(self, function: Callable[[Array], Array]) -> Self:
        """Apply `function`, which must send 0 to 0, to each stored value."""
        return self._with_values(function(self.by_row.values), function(self.by_column.values))

    def shifted(self, shift: Array) -> Self:
        """Subtract from each non-zero entry its column's `shift`."""
        rows, columns = self.by_row, self.by_column
        return self._with_values(
            rows.values - (rows.values != 0) * shift[rows.positions],
            columns.values - (columns.values != 0) * shift[columns.lines, None],
        )

    def column(self, index: Array) -> Array:
        """One column, as a dense vector."""
        chunks = self.by_column
        return lax.fori_loop(
            chunks.starts[index],
            chunks.starts[index + 1],
            lambda chunk, column: column.at[chunks.positions[chunk]].add(chunks.values[chunk]),
            jnp.zeros(self.shape[0], self.dtype),
        )

    def _with_values(self, row_values: Array, column_values: Array) -> Self:
        return dataclasses.replace(
            self,
            by_row=dataclasses.replace(self.by_row, values=row_values),
            by_column=dataclasses.replace(self.by_column, values=column_values),
        )


@jax.jit(static_argnames="shape")
@exact_numerics
def _from_entries(values: Array, indices: Array, shape: tuple[int, int]) -> SparseMatrix:
    n_rows, n_columns = shape
    # One padding entry, so that an empty matrix needs no special case.
    values = jnp.append(values, jnp.zeros(1, values.dtype))
    values = values.astype(jnp.result_type(values, float))
    rows, columns = jnp.append(indices.astype(jnp.int32), jnp.array([shape], jnp.int32), axis=0).T
    rows = jnp.where(columns < n_columns, rows, n_rows)
    columns = jnp.where(rows < n_rows, columns, n_columns)

    order = jnp.lexsort((rows, columns))
    rows, columns = rows[order], columns[order]
    # The first of each run of duplicates takes their sum, and the others become stored zeros.
    first = (jnp.diff(rows, prepend=-1) != 0) | (jnp.diff(columns, prepend=-1) != 0)
    run = jnp.cumsum(first) - 1
    values = first * jax.ops.segment_sum(values[order], run, len(run), indices_are_sorted=True)[run]

    order = jnp.argsort(rows)
    by_row = _Chunks.of(values[order], rows[order], columns[order], n_rows)
    return SparseMatrix(by_row, _Chunks.of(values, columns, rows, n_columns), shape)


class HostSparse:
    """A SciPy matrix in compressed columns, with the methods of `SparseMatrix`."""

    def __init__(self, matrix: scipy.sparse.csc_array) -> None:
        self.matrix = matrix
        self.transposed = matrix.T
        self.shape, self.dtype, self.size = matrix.shape, matrix.dtype, matrix.nnz

    @classmethod
    def of(cls, matrix: Any, dtype: Any) -> Self:
        """Convert any SciPy format, sharing its arrays where possible and never changing them."""
        if matrix.ndim != 2:
            raise ValueError(f"X must have rows and columns, but has shape {matrix.shape}.")
        if matrix.dtype.kind == "c":
            raise ValueError(f"X must hold real numbers, but has type {matrix.dtype}.")
        columns = scipy.sparse.csc_array(matrix.astype(dtype, copy=False))
        if not columns.has_canonical_format:
            columns = columns.copy()
            columns.sum_duplicates()
        return cls(columns)

    def times(self, coef: Array) -> Array:
        return (self.matrix @ coef.T).T

    def transposed_times(self, residual: Array) -> Array:
        return (self.transposed @ residual.T).T

    def map(self, function: Callable[[Array], Array]) -> Self:
        parts = function(self.matrix.data), self.matrix.indices, self.matrix.indptr
        return type(self)(scipy.sparse.csc_array(parts, shape=self.shape))

    def shifted(self, shift: Array) -> Self:
        if not shift.any():
            return self
        per_entry = np.repeat(shift, np.diff(self.matrix.indptr))
        return self.map(lambda values: values - (values != 0) * per_entry)

    def columns(self, features: Array) -> Self:
        return type(self)(self.matrix[:, features])
