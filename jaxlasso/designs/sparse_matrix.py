"""Sparse storage: a pytree whose products XLA runs quickly."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import lax

from jaxlasso.backend.arrays import exact_numerics
from jaxlasso.backend.sharding import varying_with
from jaxlasso.backend.types import Array, pytree, static
from jaxlasso.designs.chunks import Chunks
from jaxlasso.designs.host_sparse import HostSparse, require_room_for_columns


@pytree
class SparseMatrix:
    """A sparse matrix laid out for fast products under `jit`.

    Solves convert `BCOO`, `BCSR` and SciPy input on every call, which takes two sorts. Convert
    once with `from_scipy` or `from_jax` to pay for that once.

    Attributes:
        shape: The number of rows and of columns.
    """

    by_row: Chunks
    by_column: Chunks
    shape: tuple[int, int] = static()
    may_have_full_column: bool = static(default=True)

    @classmethod
    def from_scipy(cls, matrix: Any) -> "SparseMatrix":
        """Convert any SciPy sparse array or matrix. Duplicate entries are summed."""
        dtype = matrix.dtype if matrix.dtype.kind == "f" else float
        host = HostSparse.of(matrix, dtype)
        columns = host.matrix

        def chunks(compressed: Any) -> Chunks:
            counts = np.diff(compressed.indptr)
            lines = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
            positions = compressed.indices.astype(np.int32, copy=False)
            return Chunks.of(compressed.data, lines, positions, len(counts))

        layouts = chunks(columns.tocsr()), chunks(columns)
        return jax.device_put(cls(*layouts, columns.shape, host.may_fill_a_column(None)))

    @classmethod
    def from_jax(cls, matrix: Any) -> "SparseMatrix":
        """Convert a `BCOO` or `BCSR` matrix. This works under `jit`, and differentiates."""
        if matrix.n_batch or matrix.n_dense:
            raise ValueError(
                "A sparse X must have no batch or dense dimensions. Convert it with "
                "`X.update_layout(n_batch=0, n_dense=0)`."
            )
        require_room_for_columns(matrix.shape[1])
        entries = matrix.to_bcoo() if hasattr(matrix, "to_bcoo") else matrix
        return _from_entries(entries.data, entries.indices, tuple(matrix.shape))

    def to_host(self, dtype: Any) -> HostSparse:
        chunks = jax.device_get(self.by_column)
        n_stored = chunks.starts[-1]
        parts = chunks.values[:n_stored].astype(dtype), chunks.positions[:n_stored].copy()
        starts = chunks.starts * chunks.values.shape[1]
        matrix = scipy.sparse.csc_array((parts[0].ravel(), parts[1].ravel(), starts), self.shape)
        matrix.eliminate_zeros()
        return HostSparse.of(matrix, dtype)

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

    def may_fill_a_column(self, weights: Array | None) -> bool:
        """Rows of weight 0 do not count, and a trace cannot tell which they are."""
        return weights is not None or self.may_have_full_column

    def column(self, index: Array) -> Array:
        """One column, as a dense vector."""
        chunks = self.by_column
        return lax.fori_loop(
            chunks.starts[index],
            chunks.starts[index + 1],
            lambda chunk, column: column.at[chunks.positions[chunk]].add(chunks.values[chunk]),
            varying_with(jnp.zeros(self.shape[0], self.dtype), chunks, index),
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
    # An exported program holds a closed-over matrix as constants, which XLA would sort, slowly.
    values, indices = lax.optimization_barrier((values, indices))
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
    by_row = Chunks.of(values[order], rows[order], columns[order], n_rows)
    return SparseMatrix(by_row, Chunks.of(values, columns, rows, n_columns), shape)
