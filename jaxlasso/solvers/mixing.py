"""Anderson's (1965) mixing, which learns from the last few steps how a stale Hessian errs."""

from typing import Annotated, Any, Self

import numpy as np

from jaxlasso.backend.arrays import divide, namespace
from jaxlasso.backend.flow import choose, known
from jaxlasso.backend.indexing import with_row
from jaxlasso.backend.linalg import solve_small
from jaxlasso.backend.types import Array, PerSlot, Scalar, pytree, replace
from jaxlasso.objective.penalties import Penalty

# Steps that are remembered: those of about two alphas, so that the last predicts the next.
_MEMORY = 6
# Keeps the mixture small where the remembered steps are nearly dependent.
_RIDGE = 1e-6 * np.eye(_MEMORY)


@pytree
class Mixing:
    """Each row of the two matrices is a difference between consecutive steps at one alpha."""

    step_changes: Annotated[Array, "memory slots"]
    """Of unit length, or 0."""
    end_changes: Annotated[Array, "memory slots"]
    """Those of the points where the steps end, on the same scale."""
    last_step: PerSlot
    last_end: PerSlot
    count: Scalar

    @classmethod
    def empty(cls, coef: Array) -> Self:
        rows = namespace(coef).zeros((_MEMORY, len(coef)))
        return cls(rows, rows, coef, coef, np.int32(0))  # type: ignore

    def after(self, start: Array, end: Array, follows_last: Any) -> Self:
        """With a step from `start` to `end`, which may have the same problem as the last."""
        step = end - start
        if known(~follows_last):
            return replace(self, last_step=step, last_end=end)
        change = step - self.last_step
        scale = choose(follows_last, divide(1, change.dot(change) ** 0.5), 0.0)
        row = self.count % _MEMORY
        step_changes = with_row(self.step_changes, row, change * scale)
        end_changes = with_row(self.end_changes, row, (end - self.last_end) * scale)
        return type(self)(step_changes, end_changes, step, end, self.count + follows_last)

    def mixed(self, penalty: Penalty) -> Array:
        """The end of the last step, corrected without meeting any of the penalty's kinks."""
        changes, end = self.step_changes, self.last_end
        if known(self.count == 0):
            return end
        shares = solve_small(changes.dot(changes.T) + _RIDGE, changes.dot(self.last_step))
        return penalty.short_of_kinks(end, end - shares.dot(self.end_changes))
