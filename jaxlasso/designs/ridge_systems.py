"""Ridge regression on a working set, factorised on the smaller side: its slots or its rows.

Here a ridge term is given by its inverse, the *compliance* `m`, which is 0 for a slot that is held
at 0. With `G` the Gram matrix, the system is `I + diag(m) G`.
"""

from typing import Annotated, Any, Self

from jaxlasso.backend.arrays import divide, namespace
from jaxlasso.backend.indexing import spread_out, take
from jaxlasso.backend.linalg import (
    cholesky,
    cholesky_solve,
    combine_rows,
    lower_solve,
    plus_diagonal,
)
from jaxlasso.backend.reductions import worth_keeping
from jaxlasso.backend.types import Array, PerSlot, pytree, replace
from jaxlasso.designs.base import Design, RowDesign


@pytree
class RidgeSystem:
    """The form that holds the Gram matrix."""

    matrix: Annotated[Array, "slots side"]
    compliance: PerSlot
    """Negative until the system has been factorised."""
    factor: Array
    kept: Array | None
    """The slots that the factor covers, or None for all."""

    @staticmethod
    def of(design: Design, cache: Any, features: Array) -> "RidgeSystem":
        xp, kind = namespace(features), RidgeSystem
        if isinstance(design, RowDesign) and design.n_rows < len(features):
            kind, matrix = _ByRows, design.values(cache, features) * design.weights**0.5
        else:
            matrix = design.gram_rows(cache, features, None)
        # Until `factorised`, any matrix of the factor's shape holds its place.
        return kind(matrix, -xp.ones(len(features)), matrix[: matrix.shape[1]], None)

    def times(self, coef: Array) -> Array:
        """`G @ coef`."""
        return self.matrix @ coef

    def factorised(self, compliance: Array) -> Self:
        kept = worth_keeping(compliance > 0)
        scale, gram = take(compliance, kept) ** 0.5, take(take(self.matrix, kept, 0), kept)
        factor = cholesky(plus_diagonal(gram * scale * scale[:, None], 1))
        return replace(self, compliance=compliance, factor=factor, kept=kept)

    def solve(self, rhs: Array) -> tuple[Array, Array]:
        """The system's inverse times `rhs`, and `G` times that."""
        scale, held = self.compliance**0.5, rhs * (self.compliance == 0)
        scaled = take(divide(rhs, scale) - scale * self.times(held), self.kept)
        move = held + scale * spread_out(cholesky_solve(self.factor, scaled), self.kept, len(rhs))
        return move, self.times(move)

    def group_hessian(self, shares: Array, index: Array, count: int) -> Array:
        """`V' G (I + diag(m) G)^-1 V`, where column `i` of `V` is `shares * (index == i)`."""
        coupling = combine_rows(self.matrix, shares, index, count).T
        scaled = take(coupling * self.compliance[:, None] ** 0.5, self.kept, 0)
        solved = lower_solve(self.factor, scaled)
        return combine_rows(coupling, shares, index, count) - solved.T @ solved


@pytree
class _ByRows(RidgeSystem):
    """For more slots than rows. `G` is `matrix @ matrix.T`, and the factor is Woodbury's."""

    def times(self, coef: Array) -> Array:
        return self.matrix @ (coef @ self.matrix)

    def factorised(self, compliance: Array) -> Self:
        kept = worth_keeping(compliance > 0)
        scaled = take(self.matrix, kept, 0) * take(compliance, kept)[:, None] ** 0.5
        factor = cholesky(plus_diagonal(scaled.T @ scaled, 1))
        return replace(self, compliance=compliance, factor=factor)

    def solve(self, rhs: Array) -> tuple[Array, Array]:
        gram_move = self.matrix @ cholesky_solve(self.factor, rhs @ self.matrix)
        return rhs - self.compliance * gram_move, gram_move

    def group_hessian(self, shares: Array, index: Array, count: int) -> Array:
        solved = lower_solve(self.factor, combine_rows(self.matrix, shares, index, count).T)
        return solved.T @ solved
