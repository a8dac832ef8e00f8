"""Folds as row weights, and the statistics that tall data shares between them."""

import functools
import numbers
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from jaxlasso.api.inputs import Inputs
from jaxlasso.backend.arrays import is_traced
from jaxlasso.backend.flow import stack_map
from jaxlasso.backend.memory import require_room
from jaxlasso.backend.types import Array, pytree, replace, row_of, static
from jaxlasso.designs.moments import Moments
from jaxlasso.designs.streaming import moments_of_part

# With more folds than this, pooling their statistics costs more than reading the rows again.
_MAX_POOLED_FOLDS = 32


@pytree
class Folds:
    """Which rows each fold trains and tests on, as counts of shape `(folds, rows)`."""

    train: Array
    test: Array
    largest_part: int | None = static(default=None)
    """If the test sets are known to partition the rows, each training on the rest: the largest."""

    @classmethod
    def of(cls, folds: Any, n_rows: int) -> Self:
        """From a count, from boolean test masks, or from pairs of train and test indices."""
        if isinstance(folds, numbers.Integral):
            if not 2 <= int(folds) <= n_rows:
                raise ValueError(f"folds must be between 2 and the {n_rows} rows, not {folds}.")
            cls._require_room(int(folds), n_rows)
            sizes = [len(part) for part in np.array_split(np.arange(n_rows), int(folds))]
            folds = np.repeat(np.eye(len(sizes), dtype=bool), sizes, axis=1)
        if not hasattr(folds, "shape"):
            pairs = list(folds)
            return cls.from_pairs(pairs, len(pairs), n_rows)
        if folds.dtype != bool or folds.ndim != 2 or folds.shape[1] != n_rows:
            raise ValueError(
                f"An array of folds must be boolean test masks of shape (folds, {n_rows}), but "
                f"has type {folds.dtype} and shape {folds.shape}. For a vector of fold labels, "
                "pass `labels == np.unique(labels)[:, None]`."
            )
        return (
            cls(~folds, folds)
            if is_traced(folds)
            else cls._counted(~np.asarray(folds), np.asarray(folds))
        )

    @classmethod
    def from_pairs(cls, pairs: Iterable[tuple[Any, Any]], n_folds: int, n_rows: int) -> Self:
        cls._require_room(n_folds, n_rows)
        counts, rows = np.zeros((2, n_folds, n_rows), np.uint16), np.arange(n_rows)
        for fold, pair in enumerate(pairs):
            for side, indices in enumerate(pair):
                counts[side, fold] = np.bincount(rows[indices], minlength=n_rows)
        return cls._counted(*counts)

    @classmethod
    def _counted(cls, train: Array, test: Array) -> Self:
        if not (len(train) and train.any(axis=1).all() and test.any(axis=1).all()):
            raise ValueError("Cross-validation needs folds, each with rows to train and test on.")
        partition = (
            (test.sum(axis=0) == 1).all() and ((train == 0) == test).all() and train.max() == 1
        )
        return cls(train, test, int(test.sum(axis=1).max()) if partition else None)

    @staticmethod
    def _require_room(n_folds: int, n_rows: int) -> None:
        job = f"Keeping {n_folds:,} folds of {n_rows:,} rows"
        require_room(8 * n_folds * n_rows, job, "Use fewer folds: 5 or 10 is usual.")

    def __len__(self) -> int:
        return len(self.train)


@pytree
class Splits:
    """Data with its folds."""

    inputs: Inputs
    folds: Folds
    parts: Moments | None
    """The statistics of each test set, from one pass over `X`, if the data is tall."""

    @property
    def whole(self) -> Inputs:
        return replace(self.inputs, moments=self._pooled(0, len(self.folds)))

    def training(self, fold: Array) -> Inputs:
        return self._weighted(self.folds.train[fold], self._pooled(fold + 1, len(self.folds) - 1))

    def held_out(self, fold: Array) -> Inputs:
        part = None if self.parts is None else row_of(self.parts, fold)
        return self._weighted(self.folds.test[fold], part)

    def _weighted(self, counts: Array, moments: Moments | None) -> Inputs:
        weights = counts.astype(self.inputs.y.dtype)
        if self.inputs.sample_weight is not None:
            weights = weights * self.inputs.sample_weight
        return replace(self.inputs, sample_weight=weights, moments=moments)

    def _pooled(self, first: Array | int, count: int) -> Moments | None:
        """The statistics of `count` test sets, from the `first` on and round again."""
        # Merging the other parts, unlike subtracting one, lets no trace of it through.
        if self.parts is None:
            return None
        indices = ((first + i) % len(self.folds) for i in range(count))
        parts = (row_of(self.parts, index) for index in indices)
        return functools.reduce(Moments.merge, parts)


def part_moments(inputs: Inputs, folds: Folds) -> Moments | None:
    """The statistics of each test set, if they can stand in for the rows."""
    X, size = inputs.X, folds.largest_part
    if size is None or not inputs.suits_gram(np.inf):
        return None
    if len(folds) > min(_MAX_POOLED_FOLDS, X.shape[0] // X.shape[1]):
        return None
    return stack_map(
        lambda rows: moments_of_part(X, inputs.y, inputs.sample_weight, rows, size), folds.test
    )
