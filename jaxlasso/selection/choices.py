"""What the models that a criterion scores were chosen from."""

from typing import Any, NamedTuple

from jaxlasso.backend.types import Array
from jaxlasso.objective.groups import Groups


class Choices(NamedTuple):
    candidates: Array
    """The features that compete to enter."""
    free: Array
    """Those that are in every model."""
    groups: Groups | None

    def among(self, features: Array, dtype: Any) -> Array:
        """How many separate choices some features stand for: one for each group."""
        count = features.sum(-1) if self.groups is None else self.groups.n_among(features)
        return count.astype(dtype)
