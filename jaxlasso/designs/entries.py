"""Finding the entries of a table that are not numbers, and saying which column they are in."""

import datetime
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

# NumPy turns its own into counts without a word, and NaT into -9e18.
_TIMES = datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64
# pandas and polars share no test for a numeric type, but they name those types alike.
_NUMERIC_NAME = re.compile(r"(int|float)\d|bool", re.IGNORECASE)


class NotNumbersError(ValueError, TypeError):
    """A bad value. It is a `TypeError` too, which scikit-learn's checks expect of some entries."""


def require_numbers(name: str, data: Any, reader: str = "jaxlasso") -> None:
    """Refuse masked entries, dates and text, unless the text spells numbers."""
    for label, column in _doubtful_columns(data):
        if fault := _fault_in(column):
            where = "it" if label is None else f"column {label!r}"
            raise NotNumbersError(
                f"{name} must hold real numbers, but {where} has {fault}. {reader} cannot use "
                "those: convert them, fill them in or drop them."
            )


def _doubtful_columns(data: Any) -> Iterator[tuple[Any, np.ndarray]]:
    """The label and the entries of each column whose type does not promise numbers."""
    if hasattr(type(data), "columns") and hasattr(data, "dtypes"):
        types = list(data.dtypes)
        doubtful = {dtype for dtype in set(types) if not _NUMERIC_NAME.search(str(dtype))}
        columns = zip(data.columns, types, strict=True)
        yield from ((label, np.asarray(data[label])) for label, t in columns if t in doubtful)
        return
    # An array on disk, such as an HDF5 data set, is not read just to learn its type.
    if getattr(getattr(data, "dtype", None), "kind", "O") in "biuf" and not np.ma.is_masked(data):
        return
    # `asanyarray` would drop the masks of a list's rows.
    masked_rows = isinstance(data, list | tuple) and np.ma.MaskedArray in set(map(type, data))
    array = np.ma.array(data) if masked_rows else np.asanyarray(data)
    if array.dtype.kind in "OUSMm" or np.ma.is_masked(array):
        yield from enumerate(array.T) if array.ndim == 2 else [(None, array)]


def _fault_in(column: np.ndarray) -> str | None:
    if np.ma.is_masked(column):
        return "masked entries"
    types = set(map(type, column.flat)) if column.dtype == object else {column.dtype.type}
    if any(issubclass(kind, _TIMES) for kind in types):
        return "dates, durations or NaT"
    try:
        if column.dtype.kind in "OUS":
            column.astype(float)
    except (TypeError, ValueError) as error:
        return f"other entries ({error})"
    return None
