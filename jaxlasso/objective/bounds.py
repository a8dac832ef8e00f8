"""Bounds on the coefficients. One that is neither 0 nor infinite is called a *cap*."""

from typing import Any, Self

from jaxlasso.backend.arrays import huge, namespace
from jaxlasso.backend.flow import computed_once
from jaxlasso.backend.types import Array, pytree, replace, static


@pytree
class Bounds:
    """A bound on each side of every coefficient, with 0 between them."""

    lower: Array
    upper: Array
    has_caps: bool = static()
    """False if each is known to be 0 or infinite."""

    @property
    def is_valid(self) -> Any:
        return ((self.lower <= 0) & (self.upper >= 0)).all()

    def scaled(self, norm: Array) -> Self:
        """On the solvers' scale, where `huge` stands for infinity."""
        xp, limit = namespace(norm), huge(norm.dtype)

        def of_size(size: Array) -> Array:
            is_finite = size < limit
            return xp.where(
                is_finite, xp.minimum(xp.where(is_finite, size, 0) * norm, limit), limit
            )

        # Coefficients are tested for equality with these, so every kernel needs the same digits.
        lower, upper = computed_once(-of_size(-self.lower), of_size(self.upper))
        return replace(self, lower=lower, upper=upper)

    def clipped(self, coef: Array) -> Array:
        """Unlike `clip`, this leaves all of the derivative to a coefficient that is on a bound."""
        xp = namespace(coef)
        return xp.where(
            coef < self.lower, self.lower, xp.where(coef > self.upper, self.upper, coef)
        )

    def pinned(self, coef: Array, side: Array) -> Array:
        """`coef`, with the bound itself wherever `side` names one."""
        xp = namespace(coef)
        return xp.where(side > 0, self.upper, xp.where(side < 0, self.lower, coef))
