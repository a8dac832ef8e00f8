"""Groups of features, and sums over them."""

from typing import Any, Self

import numpy as np

from jaxlasso.backend.arrays import namespace, root
from jaxlasso.backend.indexing import take
from jaxlasso.backend.reductions import sums_by_index
from jaxlasso.backend.types import Array, pytree, replace, static


@pytree
class Groups:
    """Which group each feature is in. A value that belongs to a group is held by each of them."""

    index: Array
    """From 0 to `count - 1`."""
    size: Array
    """That of each feature's group."""
    count: int = static()
    largest: int = static()

    @classmethod
    def of(cls, index: np.ndarray) -> Self:
        sizes = np.bincount(index).astype("int32")
        return cls(index.astype("int32"), sizes[index], len(sizes), int(sizes.max()))

    def sums(self, values: Array) -> Array:
        """For each feature, the sum over its group, along the last axis."""
        return take(sums_by_index(values, self.index, self.count), self.index)

    def norms(self, values: Array) -> Array:
        return root(self.sums(values * values))

    def any(self, flags: Array) -> Array:
        return self.sums(flags.astype("int32")) > 0

    def root_mean_square(self, values: Array) -> Array:
        return root(self.sums(values * values) / self.size.astype(values.dtype))

    def n_among(self, flags: Array) -> Array:
        """How many groups have a feature among `flags`."""
        return (sums_by_index(flags.astype("int32"), self.index, self.count) > 0).sum(-1)

    def is_constant(self, values: Array) -> Any:
        """Whether the features of every group have the same value."""
        xp = namespace(values)
        order = xp.argsort(self.index)
        index, values = take(xp.asarray(self.index), order), take(values, order)
        return ((values[1:] == values[:-1]) | (index[1:] != index[:-1])).all()

    def subset(self, features: Array | None) -> Self:
        return replace(self, index=take(self.index, features), size=take(self.size, features))

    def repeated(self, n_classes: int) -> Self:
        """Those of a multinomial model, in which each class has groups of its own."""
        xp = namespace(self.index)
        index = (self.index + self.count * xp.arange(n_classes, dtype="int32")[:, None]).ravel()
        size = xp.tile(self.size, n_classes)
        return replace(self, index=index, size=size, count=n_classes * self.count)
