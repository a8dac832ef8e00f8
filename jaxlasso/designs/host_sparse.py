"""SciPy's sparse storage, behind the methods of `SparseMatrix`."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import scipy.sparse

from jaxlasso.backend.memory import require_room
from jaxlasso.backend.types import Array

# Numbers that one Lasso solve holds for each column, even an empty one. Other fits hold more.
_NUMBERS_PER_COLUMN = 18


def require_room_for_columns(n_columns: int) -> None:
    require_room(
        _NUMBERS_PER_COLUMN * n_columns * 8,
        f"A sparse X with {n_columns:,} columns",
        "Drop the empty columns, or hash to fewer.",
    )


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
        require_room_for_columns(matrix.shape[1])
        columns = scipy.sparse.csc_array(matrix.astype(dtype, copy=False))
        if not columns.has_canonical_format:
            columns = columns.copy()
            columns.sum_duplicates()
        return cls(columns)

    def may_fill_a_column(self, weights: Array | None) -> bool:
        """Whether some column may have an entry in every row of positive weight."""
        n_rows = self.shape[0] if weights is None else np.count_nonzero(weights)
        return bool(np.diff(self.matrix.indptr).max(initial=0) >= n_rows)

    def times(self, coef: Array) -> Array:
        return (self.matrix @ coef.T).T

    def transposed_times(self, residual: Array) -> Array:
        return (self.transposed @ residual.T).T

    def map(self, function: Callable[[Array], Array]) -> Self:
        parts = function(self.matrix.data), self.matrix.indices, self.matrix.indptr
        return type(self)(scipy.sparse.csc_array(parts, shape=self.shape))

    def shifted(self, shift: Array) -> Self:
        per_entry = np.repeat(shift, np.diff(self.matrix.indptr))
        return self.map(lambda values: values - (values != 0) * per_entry)

    def columns(self, features: Array) -> Self:
        return type(self)(self.matrix[:, features])
