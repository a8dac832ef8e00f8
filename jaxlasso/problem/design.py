"""The interface through which every solver reaches `X`.

Solvers see the matrix `Z = (X - offset) / norm`, whose columns have a weighted mean square of 1
(or 0, if constant), and coefficients on that scale. Arrays may have leading batch axes.
"""

from typing import Self

from jaxlasso.problem.arrays import (
    Array,
    divide,
    namespace,
    pytree,
    root,
    spread_out,
    stack_map,
    take,
)

# A variance below this share of the mean square about the computed mean is that mean's rounding.
_CONSTANT_SHARE = 1e-3


def variance_from(mean: Array, mean_square: Array) -> Array:
    """The variance of values that were shifted by roughly their mean: exactly 0 if constant."""
    variance = mean_square - mean**2
    return namespace(variance).where(variance < _CONSTANT_SHARE * mean**2, 0, variance)


@pytree
class Scaling:
    """How the columns of `X` become those of `Z`."""

    offset: Array
    norm: Array
    inverse_norm: Array
    spread: Array
    """What `standardize=True` divides by: the standard deviation, or the norm where that is 0."""

    @classmethod
    def of(cls, mean: Array, variance: Array, fit_intercept: bool) -> Self:
        xp = namespace(mean)
        spread = root(variance)
        if fit_intercept:
            return cls(mean, spread, divide(1, spread), spread)
        norm = root(variance + mean**2)
        return cls(xp.zeros_like(mean), norm, divide(1, norm), xp.where(spread > 0, spread, norm))


@pytree
class Response:
    """`y`, as a design sees it."""

    offset: Array
    target: Array
    """The residual at `coef = 0`."""
    correlation: Array
    """The target's correlation with each column of `Z`."""
    mean_square: Array


@pytree
class Design:
    """A design matrix. Subclasses define what a residual is, and the products with one."""

    scaling: Scaling

    @property
    def n_features(self) -> int:
        return self.scaling.norm.shape[-1]

    @property
    def max_rank(self) -> int:
        """A bound on the rank of `Z`, from its shape."""
        return self.n_features

    @property
    def gram_limit(self) -> int:
        """The largest working set whose Gram matrix is worth its time and memory."""
        return self.n_features

    @property
    def can_summarise(self) -> bool:
        """Whether `summarised` would give another design."""
        return False

    @property
    def has_long_columns(self) -> bool:
        """Whether a working set should start small, because each column is dear to take in."""
        return False

    def apply(self, coef: Array) -> Array:
        """`Z @ coef`: what `coef` takes off the residual."""
        raise NotImplementedError

    def correlate(self, residual: Array) -> Array:
        """The weighted mean product of `residual` with each column."""
        raise NotImplementedError

    def mean_square(self, response: Response, coef: Array, residual: Array) -> Array:
        """The weighted mean squared error of `coef`, whose residual is given."""
        raise NotImplementedError

    def coordinate(self, feature: Array, residual: Array) -> tuple[Array, Array]:
        """One column of `Z`, and its correlation with `residual`."""
        raise NotImplementedError

    def gram_product(self, coef: Array) -> Array:
        return self.correlate(self.apply(coef))

    def evaluate(self, response: Response, coef: Array) -> tuple[Array, Array]:
        """Each column's correlation with the residual of `coef`, and the mean squared error."""
        residual = response.target - self.apply(coef)
        return self.correlate(residual), self.mean_square(response, coef, residual)

    def for_products(self) -> "Design":
        """An equal design that suits a long run of products."""
        return self

    def restricted(self, features: Array) -> "Design":
        """The design of some columns alone: under a trace, `subset_size` of them."""
        raise NotImplementedError

    @property
    def subset_size(self) -> int | None:
        """How many columns a traced `restricted` takes, if it is worth having."""
        return None

    def subset_shares(self) -> Array:
        """How much of a traced subset's storage each column would take up."""
        raise NotImplementedError

    def summarised(self, response: Response) -> tuple["Design", Response]:
        """An equal design that holds the whole Gram matrix, if that is smaller than the data."""
        return self, response

    # A working set is an array `features` of column numbers, with `n_features` in vacant slots.
    # A design may keep what it likes about those columns in a cache, one row per slot.

    def new_cache(self, capacity: int) -> Array:
        return None

    def admit(self, cache: Array, features: Array, slots: Array) -> tuple[Array, Array]:
        """Take in the features at `slots`: the new cache, and their rows of the Gram matrix."""
        xp = namespace(features)

        def gram_row(feature: Array) -> Array:
            unit = (xp.arange(self.n_features) == feature).astype(self.scaling.norm.dtype)
            return take(self.gram_product(unit), features)

        return cache, stack_map(gram_row, features[slots])

    def evaluate_set(
        self, response: Response, cache: Array, features: Array, coef: Array
    ) -> tuple[Array, Array]:
        """`evaluate`, for coefficients given per slot of a working set."""
        return self.evaluate(response, spread_out(coef, features, self.n_features))

    def gram(self, features: Array) -> Array:
        """The Gram matrix of a working set."""
        slots = namespace(features).arange(len(features))
        return self.admit(self.new_cache(len(features)), features, slots)[1]


@pytree
class RowDesign(Design):
    """A design with its rows at hand, so that a residual has an entry for each."""

    weights: Array
    """Row weights that sum to 1."""

    @property
    def max_rank(self) -> int:
        return min(len(self.weights), self.n_features)

    def mean_square(self, response: Response, coef: Array, residual: Array) -> Array:
        return (residual * residual) @ self.weights
