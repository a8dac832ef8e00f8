"""Folds as row weights, and the statistics that tall data shares between them."""

import functools
import numbers
import operator
from collections.abc import Callable, Iterable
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
# What a splitter may give before it is asked how much is to come: so many folds times rows, and
# always a usual number of folds. More would delay the refusal of an endless one.
_UNANNOUNCED_ENTRIES = 2**26
_USUAL_FOLDS = 100
# Reading a fold takes at least as long as this many rows do.
_FOLD_OVERHEAD = 4096


def class_labels(y: Array) -> Array:
    """The likeliest class of each row, from logistic or multinomial targets."""
    return y.argmax(0) if y.ndim == 2 else y > 0.5


@pytree
class Folds:
    """Which rows each fold trains and tests on, as counts of shape `(folds, rows)`."""

    train: Array
    test: Array
    largest_part: int | None = static(default=None)
    """If the test sets are known to partition the rows, each training on the rest: the largest."""

    @classmethod
    def of(cls, folds: Any, n_rows: int, labels: Array | None = None) -> Self:
        """From a count, from boolean test masks, or from pairs of train and test indices.

        A count gives consecutive folds or, with `labels`, folds that share out each class.
        """
        if isinstance(folds, numbers.Integral):
            if not 2 <= int(folds) <= n_rows:
                raise ValueError(f"folds must be between 2 and the {n_rows} rows, not {folds}.")
            cls._require_room(int(folds), n_rows)
            sizes = [len(part) for part in np.array_split(np.arange(n_rows), int(folds))]
            folds = np.repeat(np.eye(len(sizes), dtype=bool), sizes, axis=1)
            if labels is not None:
                rank = labels.argsort(stable=True).argsort()
                folds = rank % len(sizes) == np.arange(len(sizes), dtype="int32")[:, None]
        if not hasattr(folds, "shape"):
            return cls.from_pairs(folds, n_rows, lambda: operator.length_hint(folds))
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
    def from_pairs(
        cls, pairs: Iterable[tuple[Any, Any]], n_rows: int, announced: Callable[[], int]
    ) -> Self:
        """Every pair that comes. Their `announced` number serves only to refuse too many early."""
        limit = max(_USUAL_FOLDS, _UNANNOUNCED_ENTRIES // max(n_rows, _FOLD_OVERHEAD))
        rows = np.arange(n_rows)
        train: list[Array] = []
        test: list[Array] = []
        for fold, pair in enumerate(pairs):
            if fold == limit:
                limit = announced()
                cls._require_room(limit, n_rows)
            if fold >= limit:
                raise MemoryError(
                    f"There are over {fold:,} folds, and no end is in sight. Use fewer, or pass "
                    "them as a list, or from a splitter whose get_n_splits counts them all."
                )
            cls._require_room(fold + 1, n_rows)
            for side, indices in zip((train, test), pair, strict=True):
                side.append(np.bincount(rows[indices], minlength=n_rows).astype(np.uint16))
        return cls._counted(np.array(train), np.array(test))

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
