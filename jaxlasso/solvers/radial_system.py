"""The Newton system in the radii of some groups, none of which may fall below 0."""

from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from jaxlasso.backend.arrays import divide, namespace
from jaxlasso.backend.flow import updated_if, while_loop
from jaxlasso.backend.linalg import cholesky, cholesky_solve, plus_diagonal
from jaxlasso.backend.types import Array, pytree, replace

DAMPING = 1e-11
"""Curvature that every step assumes, so that dependent columns give a long step, not none."""
# What rounding may take off the matrix's eigenvalues.
_JITTER = 1e-13

type PerGroup = Annotated[Array, "groups"]


class _Attempt(NamedTuple):
    system: Any
    move: Array
    active: Array
    is_blocked: Any


@pytree
class RadialSystem:
    matrix: Annotated[Array, "groups groups"]
    damping: PerGroup
    """What has been added to its diagonal."""
    active: PerGroup
    """The groups that `factor` lets move."""
    factor: Annotated[Array, "groups groups"]

    @classmethod
    def of(cls, matrix: Array) -> Self:
        xp, size = namespace(matrix), len(matrix)
        damping = DAMPING * matrix.diagonal() + _JITTER
        return cls(plus_diagonal(matrix, damping), damping, xp.zeros(size, bool), xp.eye(size))

    def on(self, active: Array) -> Self:
        def factorised(system: Self) -> Self:
            matrix = plus_diagonal(self.matrix * (active & active[:, None]), ~active)
            return replace(system, active=active, factor=cholesky(matrix))

        return updated_if((active != self.active).any(), factorised, self)

    def solve(self, pull: Array) -> Array:
        return cholesky_solve(self.factor, pull * self.active)

    def bounded_move(self, pull: Array, room: Array) -> tuple[Self, Array]:
        """A move of at least `-room` that lowers the quadratic, as in Lawson and Hanson's NNLS.

        It heads for the minimum, and holds each group that reaches its bound on the way. The
        groups that the resulting system leaves `active` are those that stay above it.
        """
        xp = namespace(pull)

        def attempt(last: _Attempt) -> _Attempt:
            system = last.system.on(last.active)
            step = system.solve(pull - self.matrix @ last.move)
            reach = divide(xp.maximum(room + last.move, 0), -step, otherwise=np.inf)
            length = xp.minimum(reach.min(), 1)
            active = last.active & (reach > length)
            return _Attempt(
                system, last.move + length * step, active, (active != last.active).any()
            )

        start = _Attempt(self, 0 * pull, (room > 0) | (pull > 0), np.True_)
        end = while_loop(lambda last: last.is_blocked, attempt, start)
        return end.system, end.move
