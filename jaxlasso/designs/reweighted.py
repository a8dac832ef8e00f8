"""Designs whose Gram matrix is the Hessian of a loss other than squared error.

Their rows are weighted by the loss's curvature, and their columns centred under those weights, so
that the intercept follows the coefficients. `X` is not copied, and the caches of the design beneath
serve them too.
"""

from typing import Any

from jaxlasso.backend.arrays import epsilon, namespace
from jaxlasso.backend.blocks import PRODUCT_ROWS, sum_over_blocks
from jaxlasso.backend.indexing import take
from jaxlasso.backend.linalg import times_transposed
from jaxlasso.backend.types import Array, pytree, replace, static
from jaxlasso.designs.base import Design, RowDesign
from jaxlasso.designs.curvature import ClassCurvature, Curvature
from jaxlasso.designs.preconditioners import Cholesky, Diagonal, Preconditioner, Woodbury

# Each Newton step needs a new factor, which beyond this many unknowns costs more than it saves.
_MAX_FACTORED = 1024


@pytree
class Reweighted(RowDesign):
    beneath: Any
    """A design, or only some `Columns` if products are all that is asked for."""
    curvature: Curvature
    has_intercept: bool = static()

    @staticmethod
    def of(beneath: Any, curvature: Curvature, has_intercept: bool) -> "Reweighted":
        kind: Any = ReweightedPerClass if isinstance(curvature, ClassCurvature) else Reweighted
        weights = (curvature.rows * curvature.weights).ravel()
        scaling: Any = getattr(beneath, "scaling", None)
        return kind(scaling, weights, beneath, curvature, has_intercept)

    @property
    def coef_shape(self) -> tuple[int, ...]:
        return self.beneath.coef_shape

    def _centred(self, fitted: Array) -> Array:
        change = fitted.reshape(*fitted.shape[:-1], *self.curvature.rows.shape)
        return self.curvature.centred(change) if self.has_intercept else change

    def response(self, fitted: Array) -> Array:
        """How far the loss's residuals fall when the fitted values rise by `fitted`."""
        return self.curvature.times(self._centred(fitted)).reshape(fitted.shape)

    def apply(self, coef: Array) -> Array:
        return self._as_seen(self.beneath.apply(coef))

    def values(self, cache: Any, features: Array) -> Array:
        return self._as_seen(self.beneath.values(cache, features))

    def _as_seen(self, fitted: Array) -> Array:
        return self.curvature.relative(self._centred(fitted)).reshape(fitted.shape)

    def correlate(self, residual: Array) -> Array:
        return self.beneath.correlate(self.response(residual))

    def identifiable(self, support: Array, penalty: Any) -> Array:
        return self.beneath.identifiable(support, penalty)

    def fitting(self, features: Array) -> Array:
        return self.beneath.fitting(features)

    def restricted(self, features: Array) -> Design:
        beneath = self.beneath.restricted(features)
        return replace(self, scaling=beneath.scaling, beneath=beneath)

    def resized_cache(self, cache: Any, capacity: int) -> Any:
        return self.beneath.resized_cache(cache, capacity)

    def cached(self, cache: Any, features: Array, slots: Array) -> Any:
        return self.beneath.cached(cache, features, slots)

    # What follows needs a curvature whose mean is 1, like the weights of any other design.

    @property
    def _uncentred(self) -> Any:
        return replace(self.beneath, weights=self.weights)

    def _less_means(self, rows: Array, columns: Any, slots: Array | None) -> Array:
        if not self.has_intercept:
            return rows
        means = columns.correlate(self.curvature.rows)
        return rows - take(means, slots)[:, None] * means

    def gram_rows(self, cache: Any, features: Array, slots: Array | None) -> Array:
        rows = self._uncentred.gram_rows(cache, features, slots)
        return self._less_means(rows, self.beneath.columns(cache, features), slots)

    def row_products(self, scales: Array) -> Array:
        return self._centred(self._centred(self.beneath.row_products(scales)).T)

    def preconditioner(self, ridges: Array, support: Array) -> Preconditioner:
        if self.beneath.has_few_rows:
            return Woodbury.of(self, ridges, support)
        if self.beneath.can_summarise and self.n_features <= _MAX_FACTORED:
            gram = self._less_means(self._uncentred.summarised().matrix, self.beneath, None)
            return Cholesky.of(gram, ridges, support, epsilon(float))
        return Diagonal.of(ridges, support)


@pytree
class ReweightedPerClass(Reweighted):
    curvature: ClassCurvature

    def gram_rows(self, cache: Any, features: Array, slots: Array | None) -> Array:
        curvature, classes = self.curvature, self.beneath.classes_of(features)
        values, places = self.beneath.held_values(cache, features)
        per_row = curvature.shares.T, curvature.rows.sum(0) * curvature.weights
        rows, with_intercepts = sum_over_blocks(
            _class_products, values, per_row, (places, classes, slots), axis=1, size=PRODUCT_ROWS
        )
        if not self.has_intercept:
            return rows
        return rows - curvature.intercept_step(take(with_intercepts, slots, 0)) @ with_intercepts.T

    def preconditioner(self, ridges: Array, support: Array) -> Preconditioner:
        if self.beneath.shared.can_summarise and self.n_features <= _MAX_FACTORED:
            return Cholesky.of(self.gram(None)[1], ridges, support, epsilon(float))
        return Diagonal.of(ridges, support)


def _class_products(
    values: Array, shares: Array, size: Array, places: Array, classes: Array, slots: Array | None
) -> tuple[Array, Array]:
    """Some rows' share of the Hessian at `slots`, and of its entries for slots and intercepts.

    Between classes of probability p and q a row's curvature is -p q, and within one p (1 - p).
    """
    xp, n_classes = namespace(values), shares.shape[1]
    values, others = take(values, places, 0), (1 - xp.eye(n_classes)) @ shares.T
    scaled = values * take(shares.T, classes, 0)
    new, new_classes = take(scaled, slots, 0) * size, take(classes, slots)
    rows = xp.where(
        new_classes[:, None] == classes,
        times_transposed(new * take(others, new_classes, 0), values),
        -times_transposed(new, scaled),
    )
    is_own = classes[:, None] == xp.arange(n_classes, dtype="int32")
    between = times_transposed(shares.T * size, scaled).T * ~is_own
    return rows, is_own * between.sum(1, keepdims=True) - between
