"""Working on only the slots that a traced set uses, although its arrays have a fixed length."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from jax import lax

from jaxlasso.backend.flow import at_capacity, capacity_for, updated_if
from jaxlasso.backend.indexing import padded, resized
from jaxlasso.backend.types import Array, replace
from jaxlasso.designs.base import Columns
from jaxlasso.solvers import homotopy


class ColumnsInUse(NamedTuple):
    """Products with the first `size` of a traced set's slots."""

    columns_of: Callable[[int], Columns]
    size: Array
    sizes: tuple[int, ...]
    length: int

    def apply(self, coef: Array) -> Array:
        return at_capacity(lambda n: self.columns_of(n).apply(coef[:n]), self.size, self.sizes)

    def correlate(self, residual: Array) -> Array:
        def product(size: int) -> Array:
            return padded(self.columns_of(size).correlate(residual), (self.length,))

        return at_capacity(product, self.size, self.sizes)


def follow_at_capacity(
    subproblem: homotopy.Subproblem, size: Any, capacities: tuple[int, ...]
) -> homotopy.Answers:
    """Single pivots on the first `size` slots, compiled once for each capacity."""

    def solve(capacity: int, old: homotopy.Answers) -> homotopy.Answers:
        new = homotopy.follow(resized(replace(subproblem, tableau=old.tableau), slots=capacity))
        vectors = resized(replace(new, tableau=None), slots=len(old.sign))
        return replace(vectors, tableau=lax.dynamic_update_slice(old.tableau, new.tableau, (0, 0)))

    if len(capacities) == 1:
        return homotopy.follow(subproblem)
    # The thresholds stand in for the answers, whose shape they have.
    rows, size = subproblem.thresholds, capacity_for(size, capacities)
    answers = homotopy.Answers(subproblem.tableau, subproblem.sign, rows, rows, subproblem.resting)
    for capacity in capacities:
        answers = updated_if(size == capacity, functools.partial(solve, capacity), answers)
    return answers
