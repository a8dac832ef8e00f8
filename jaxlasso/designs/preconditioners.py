"""Approximate inverses of `Z'Z + diag(ridges)` on a support, for conjugate gradients."""

from typing import Any, Self

import numpy as np

from jaxlasso.backend.arrays import epsilon, namespace
from jaxlasso.backend.flow import cond
from jaxlasso.backend.linalg import cholesky, cholesky_solve, probe_like
from jaxlasso.backend.reductions import largest
from jaxlasso.backend.types import Array, PerFeature, Scalar, abs, pytree, replace

# The ridge term that stands in for none. Conjugate gradients undo it in a step or two, and a
# smaller one would magnify rounding error where the columns are dependent.
_STAND_IN_RIDGE = 1e-8
# The ratio of ridge terms that a matrix of the rows can hold, with digits to spare.
_RIDGE_RANGE = 1e10


@pytree
class Preconditioner:
    flattest: Scalar
    """An estimate, from above, of the matrix's least eigenvalue."""
    excess: Scalar
    """How far the curvature that this assumes may be above the true one, in any direction."""

    def apply(self, design: Any, vector: Array) -> Array:
        raise NotImplementedError

    def ridge_guess(self, design: Any, target: Array) -> Array:
        """Where to start a ridge regression of `target`."""
        return self.apply(design, design.correlate(target))


@pytree
class Diagonal(Preconditioner):
    inverse: PerFeature

    @classmethod
    def of(cls, ridges: Array, support: Array) -> Self:
        one = namespace(ridges).ones((), ridges.dtype)
        return cls(one, one, support / (1 + ridges))

    def apply(self, design: Any, vector: Array) -> Array:
        return self.inverse * vector

    def ridge_guess(self, design: Any, target: Array) -> Array:
        return 0 * self.inverse


@pytree
class Cholesky(Preconditioner):
    """From the Gram matrix, whose entries may be off by `precision`."""

    lower: Array

    @classmethod
    def of(cls, gram: Array, ridges: Array, support: Array, precision: Any) -> Self:
        xp = namespace(gram)
        # Enough to keep a rounded Gram matrix positive definite.
        least = 4 * precision * (len(ridges) + 16)
        raised = xp.maximum(xp.where(ridges > 0, ridges, _STAND_IN_RIDGE), least)
        lower = cholesky(gram * (support[:, None] & support) + xp.diag(raised + ~support))
        pivots = lower.diagonal() ** 2
        # Without a ridge term, a pivot this small is that of a dependent column, and does no harm.
        counts = (ridges > 0) | (pivots > 100 * raised)
        flattest = xp.where(counts, pivots, 1).min(initial=1)
        return cls(flattest, ((raised - ridges) * support).max(), lower)

    def apply(self, design: Any, vector: Array) -> Array:
        return cholesky_solve(self.lower, vector)


@pytree
class Woodbury(Preconditioner):
    """For more columns than rows, from the matrix `I + Z diag(1 / ridges) Z'` of the rows."""

    lower: Array
    inverse_ridges: PerFeature
    root_weights: Array

    @classmethod
    def of(cls, design: Any, ridges: Array, support: Array) -> Self:
        xp, n_rows = namespace(ridges), design.n_rows
        # The rows settle as many coefficients as there are rows. The next ridge term up decides
        # among the rest, and those far below it can be raised to keep the matrix well scaled.
        order = largest(-xp.log(xp.where(support, ridges, 1) + 1e-300), n_rows)
        deciding = xp.where(support, ridges, 1)[order[-1]]
        stand_in = xp.where(
            deciding > 0, xp.minimum(deciding / 64, _STAND_IN_RIDGE), _STAND_IN_RIDGE
        )
        raised = xp.where(ridges > 0, xp.maximum(ridges, deciding / _RIDGE_RANGE), stand_in)
        inverse, root_weights = support / raised, design.weights**0.5
        matrix = design.row_products(inverse) * root_weights * root_weights[:, None]
        matrix += xp.maximum(1, 2 * epsilon(np.float64) * matrix.trace()) * xp.eye(n_rows)
        lifts = (raised - ridges) * support
        least = xp.where(support & (ridges > 0), ridges, 1).min()
        unprobed = cls(xp.minimum(least, 1), lifts.max(), cholesky(matrix), inverse, root_weights)

        def probed() -> Array:
            # The rows give faintly penalised columns their curvature, unless those are dependent.
            # Then the inverse is as large as the raised terms allow, and only the true ones count.
            probe = support * (ridges > 0) * probe_like(ridges)
            met = 1 / abs(unprobed.apply(design, probe)).max()
            return xp.where(met > 1e3 * (lifts * (ridges > 0)).max(), xp.minimum(met, 1), least)

        flattest = cond(least < deciding / 100, probed, lambda: unprobed.flattest)
        return replace(unprobed, flattest=flattest)

    def apply(self, design: Any, vector: Array) -> Array:
        plain = self.inverse_ridges * vector
        return plain - self.ridge_guess(design, design.apply(plain))

    def ridge_guess(self, design: Any, target: Array) -> Array:
        # Unlike `apply`, this subtracts nothing, so a faint ridge term costs it no digits.
        xp, dual = namespace(target), cholesky_solve(self.lower, self.root_weights * target)
        dual = dual / xp.where(self.root_weights > 0, self.root_weights, 1)
        return self.inverse_ridges * design.correlate(dual)
