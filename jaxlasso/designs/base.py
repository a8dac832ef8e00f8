"""The interface through which every solver reaches `X`.

Solvers see the matrix `Z = (X - offset) / norm`, whose columns have a weighted mean square of 1
(or 0, if constant; for an `Operator`, only about 1), and coefficients on that scale. Arrays may
have leading batch axes.
"""

from typing import Any, ClassVar, Protocol, Self

import jax
import numpy as np

from jaxlasso.backend.arrays import as_type, divide, namespace, root
from jaxlasso.backend.flow import stack_map
from jaxlasso.backend.indexing import take
from jaxlasso.backend.reductions import dot, sums_by_index
from jaxlasso.backend.types import Array, PerFeature, PerRow, pytree, static
from jaxlasso.designs.preconditioners import Diagonal, Preconditioner

NEGLIGIBLE_ERROR = 1e-13
"""A `screen` whose error is below this is as good as the design's own products."""


@pytree
class Scaling:
    """How the columns of `X` become those of `Z`."""

    offset: PerFeature
    norm: PerFeature
    inverse_norm: PerFeature
    known_spread: PerFeature | None
    """None for an `Operator`, whose `norm` is only an estimate."""

    @classmethod
    def of(cls, mean: Array, variance: Array, fit_intercept: bool) -> Self:
        xp = namespace(mean)
        spread = root(variance)
        if fit_intercept:
            return cls(mean, spread, divide(1, spread), spread)
        norm = root(variance + mean**2)
        return cls(xp.zeros_like(mean), norm, divide(1, norm), xp.where(spread > 0, spread, norm))

    @property
    def spread(self) -> Array:
        """What `standardize=True` divides by: the standard deviation, or the norm if that is 0."""
        if self.known_spread is None:
            raise ValueError(
                "standardize=True needs the standard deviation of every column, which an Operator "
                "does not give. If you know them, pass them as penalty_weights."
            )
        return self.known_spread

    def subset(self, features: Array) -> Self:
        return jax.tree.map(lambda values: take(values, features), self)


def centre(y: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted mean along the last axis, and `y` less that: exactly 0 if `y` is constant."""
    mean = dot(y, weights)
    mean = mean + dot(y - mean[..., None], weights)
    return mean, y - mean[..., None]


class Columns(Protocol):
    """Some columns of `Z`, or all of them, known by their two products."""

    def apply(self, coef: Array) -> Array:
        """The fitted values, `Z @ coef`."""

    def correlate(self, residual: Array) -> Array:
        """The weighted mean product of `residual` with each column."""


@pytree
class Design:
    """A design matrix. A new kind needs `apply` and `correlate`; the rest make it faster."""

    is_dense: ClassVar[bool] = False

    scaling: Scaling

    def apply(self, coef: Array) -> Array:
        raise NotImplementedError

    def correlate(self, residual: Array) -> Array:
        raise NotImplementedError

    def gram_product(self, coef: Array) -> Array:
        return self.correlate(self.apply(coef))

    def coordinate(self, feature: Array, residual: Array) -> tuple[Array, Array]:
        """One column of `Z`, and its correlation with `residual`."""
        raise NotImplementedError

    def identifiable(self, support: Array, penalty: Any) -> Array:
        """`support`, less any coefficients that are redundant whatever the data."""
        return support

    def preconditioner(self, ridges: Array, support: Array) -> Preconditioner:
        """An approximate inverse of `Z'Z + diag(ridges)` on `support`."""
        return Diagonal.of(ridges, support)

    # Other forms of the same design.

    def screen(self) -> tuple[Columns, Any]:
        """Products that may be faster, and their error for each unit of the vector's size."""
        return self, 0.0

    def differentiable(self) -> Columns:
        """Products that are cheap to transpose, and whose derivatives are finite."""
        return self

    def widened(self) -> "Design":
        """The form that computes in float64."""
        return as_type(self, np.float64)

    def for_products(self) -> "Design":
        """The form that suits hundreds of products, even if that takes a copy."""
        return self

    def for_device(self) -> "Design":
        """A form that JAX can compile for."""
        return self

    def summarised(self) -> "Design":
        """The form that holds only the Gram matrix, if `can_summarise`."""
        raise NotImplementedError

    # What the plan needs to know.

    @property
    def n_features(self) -> int:
        return self.scaling.norm.shape[-1]

    @property
    def coef_shape(self) -> tuple[int, ...]:
        """That of the coefficients as users see them. The solvers see a vector."""
        return (self.n_features,)

    @property
    def n_rows(self) -> int:
        """The length of a residual."""
        return self.n_features

    @property
    def can_summarise(self) -> bool:
        return False

    @property
    def has_few_rows(self) -> bool:
        """Whether a matrix of `rows x rows` is the cheap way to invert its Gram matrix."""
        return False

    @property
    def gram_limit(self) -> int:
        """The largest working set whose Gram matrix is worth its time and memory."""
        return self.n_features

    @property
    def subset_size(self) -> int:
        """The most columns that `restricted` takes, or 0 if it is not worth having."""
        return 0

    # A working set is a vector `features` of column numbers. A vacant slot holds `n_features`, and
    # acts as a column of zeros. A design may keep what it likes about the set in a cache, which
    # may have more slots than `features`.

    def fitting(self, features: Array) -> Array:
        """As many of `features`, from the first on, as `restricted` has room for, in any order."""
        return features

    def restricted(self, features: Array) -> "Design":
        """The design of some columns alone."""
        raise NotImplementedError

    def resized_cache(self, cache: Any, capacity: int) -> Any:
        """`cache` for a set with more slots, or a new one in place of None."""
        return None

    def cached(self, cache: Any, features: Array, slots: Array) -> Any:
        """`cache`, after the features at `slots` have changed."""
        return cache

    def gram_rows(self, cache: Any, features: Array, slots: Array | None) -> Array:
        """The rows at `slots` of the working set's Gram matrix. None stands for all."""
        return stack_map(
            lambda feature: take(self.gram_product(self.unit_coef(feature)), features),
            take(features, slots),
        )

    def unit_coef(self, feature: Array) -> Array:
        """The coefficients whose fitted values are one column."""
        norm = self.scaling.norm
        return (namespace(feature).arange(len(norm), dtype="int32") == feature).astype(norm.dtype)

    def columns(self, cache: Any, features: Array) -> Columns:
        """The working set's columns, with products as exact as `apply` and `correlate`."""
        return IndexedColumns(self, features, self.n_features)

    def values(self, cache: Any, features: Array) -> Array:
        """The working set's columns, as the rows of a dense matrix."""
        return self.columns(cache, features).apply(namespace(features).eye(len(features)))

    def cache_of(self, features: Array) -> Any:
        """A cache for a new working set."""
        slots = namespace(features).arange(len(features), dtype="int32")
        return self.cached(self.resized_cache(None, len(features)), features, slots)

    def gram(self, features: Array | None) -> tuple[Any, Array]:
        """A cache for a new working set, and its Gram matrix. None stands for every feature."""
        if features is None:
            features = namespace(self.scaling.norm).arange(self.n_features, dtype="int32")
        cache = self.cache_of(features)
        return cache, self.gram_rows(cache, features, None)


@pytree
class IndexedColumns:
    """Some columns of a design, through its products with all of them."""

    design: Any
    features: Array
    n_features: int = static()

    @property
    def weights(self) -> Array:
        return self.design.weights

    def apply(self, coef: Array) -> Array:
        # A multinomial's working set holds a column once for each class that uses it.
        return self.design.apply(sums_by_index(coef, self.features, self.n_features))

    def correlate(self, residual: Array) -> Array:
        return take(self.design.correlate(residual), self.features)


@pytree
class RowDesign(Design):
    """A design with its rows at hand, so that a residual has an entry for each."""

    weights: PerRow
    """Row weights that sum to 1."""

    @property
    def n_rows(self) -> int:
        return len(self.weights)


@pytree
class UncentredDesign(RowDesign):
    """An `X` that has `times` and `transposed_times`, with centring and scaling folded in."""

    X: Any
    remainder: PerFeature
    """What is still to be subtracted from each of its columns."""

    def apply(self, coef: Array) -> Array:
        slopes = coef * self.scaling.inverse_norm
        return self.X.times(slopes) - (slopes @ self.remainder)[..., None]

    def correlate(self, residual: Array) -> Array:
        products = self.X.transposed_times(residual * self.weights)
        products -= (residual @ self.weights)[..., None] * self.remainder
        products *= self.scaling.inverse_norm
        return products
