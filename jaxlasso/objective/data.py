"""From the data, in whichever form it comes, to a design and a loss."""

from typing import Any, Self

import numpy as np

from jaxlasso.backend.arrays import namespace
from jaxlasso.backend.flow import jit_on_device
from jaxlasso.backend.reductions import dot
from jaxlasso.backend.types import Array, Scalar, pytree, replace, static
from jaxlasso.designs.base import Design, RowDesign, Scaling, centre
from jaxlasso.designs.dense import DenseDesign
from jaxlasso.designs.forms import Matrix
from jaxlasso.designs.moments import Moments, gram_design
from jaxlasso.designs.operator import Operator
from jaxlasso.designs.operator_design import operator_design
from jaxlasso.designs.per_class import PerClassDesign
from jaxlasso.designs.sparse import Sparse, sparse_design
from jaxlasso.designs.statistics import column_statistics, finite_where_ignored
from jaxlasso.objective.curved import CurvedLoss
from jaxlasso.objective.families import SQUARED, Family
from jaxlasso.objective.losses import Loss, SquaredError


@pytree
class Data:
    """The data of a fit, ready for any penalty."""

    design: Design
    loss: Any
    """A `SquaredError` or a `CurvedLoss`."""
    rows: tuple[Design, SquaredError] | None
    """If the two above are a summary, the same with rows. Those give more digits, slowly."""
    weight: Scalar
    """The sum of the sample weights."""
    n_rows: Scalar
    """The number of rows of positive weight."""
    valid: Scalar
    """False if anything that counts is NaN or infinite, a weight is negative, or all are 0."""
    fit_intercept: bool = static()

    @property
    def can_summarise(self) -> bool:
        return self.design.can_summarise and self.loss.is_quadratic

    @property
    def rank(self) -> Array:
        """The most independent columns that the rows allow."""
        rank, (*classes, _) = self.n_rows - self.fit_intercept, self.design.coef_shape
        return rank * (classes[0] - 1) if classes else rank

    @property
    def has_rows(self) -> bool:
        return isinstance(self.most_exact[0], RowDesign)

    @property
    def most_exact(self) -> tuple[Any, Any]:
        """The rows if they are at hand, and otherwise the summary."""
        return self.rows or (self.design, self.loss)

    def per_coefficient(self, values: Array) -> Array:
        """The solvers' vector, from a value for each feature, or for each class and feature."""
        shape = self.design.coef_shape
        return namespace(values).broadcast_to(values, shape).ravel() if len(shape) > 1 else values

    def feature_roles(self, penalty_weights: Array | None) -> tuple[Array, Array]:
        """The features that compete to enter a model, and the free ones. Neither are constant."""
        varies = self.design.scaling.norm > 0
        weights = 1.0 if penalty_weights is None else self.per_coefficient(penalty_weights)
        return varies & (weights > 0) & (weights < np.inf), varies & (weights == 0)

    @jit_on_device
    def summarised(self) -> Self:
        """The same data by its Gram matrix, if that is smaller."""
        if not self.can_summarise:
            return self
        design: Any = self.design.summarised()
        loss = self.loss.summarised(design.precision)
        return replace(self, design=design, loss=loss, rows=(self.design, self.loss))

    def of_target(self, target: Any) -> Self:
        """The data of one of several targets."""
        rows = self.rows and (self.rows[0], self.rows[1].of_target(target))
        return replace(self, loss=self.loss.of_target(target), rows=rows)


def data_from_rows(
    X: Matrix,
    y: Array,
    sample_weight: Array | None,
    fit_intercept: bool,
    family: Family = SQUARED,
    offset: Array | None = None,
) -> Data:
    """Read the rows once, in the type of `y`.

    Its last axis is over the rows. One before that is over classes, or squared error's targets.
    """
    xp, weighted = namespace(y), sample_weight is not None
    weights, weight, n_rows, valid = _row_weights(y, sample_weight)
    y = finite_where_ignored(y, weights) if weighted else y
    loss: Any
    if family.is_squared:
        mean, residual = centre(y, weights) if fit_intercept else (xp.zeros_like(y[..., 0]), y)
        loss = SquaredError(mean, residual, dot(residual * weights, residual) / 2, residual)
    else:
        valid &= (family.allows(y) | (weights == 0)).all()
        valid &= family.has_intercept_for(y, weights) | (not fit_intercept)
        if offset is not None:
            offset = finite_where_ignored(offset, weights)
        loss, residual = CurvedLoss.of(family, y, offset, weights, fit_intercept)
    design, correlation = _design_of(X, residual, weights, fit_intercept, weighted)
    if family.has_class_axis:
        design, correlation = PerClassDesign.of(design, len(y)), correlation.ravel()
    loss = replace(loss, null_correlation=correlation)
    return Data(design, loss, None, weight, n_rows, valid & _is_finite(design, loss), fit_intercept)


def _design_of(
    X: Matrix, residual: Array, weights: Array, fit_intercept: bool, weighted: bool
) -> tuple[Design, Array]:
    """The design, and its correlation with a residual."""
    design: Design
    if isinstance(X, Sparse):
        design = sparse_design(X, weights, fit_intercept, weighted)
        return design, design.correlate(residual)
    if isinstance(X, Operator):
        design = operator_design(X, weights, fit_intercept)
        return design, design.correlate(residual)
    columns = column_statistics(X, residual, weights, weighted)
    scaling = Scaling.of(columns.mean, columns.variance, fit_intercept)
    products = columns.covariance
    if not fit_intercept:
        products = products + (residual @ weights)[..., None] * columns.mean
    dense = DenseDesign.of(X, weights, scaling, columns.finite, weighted)
    return dense, products * scaling.inverse_norm


def data_from_moments(moments: Moments, fit_intercept: bool, stored_as: Any) -> Data:
    """`stored_as` is the narrowest type that the statistics have been through."""
    design = gram_design(moments, fit_intercept, stored_as)
    xy, yy, offset = moments.xy, moments.yy, moments.y_mean
    if not fit_intercept:
        xy, yy, offset = xy + offset[..., None] * moments.x_mean, yy + offset**2, 0 * offset
    correlation = xy * design.scaling.inverse_norm
    loss = SquaredError(offset, correlation, yy / 2, correlation).summarised(design.precision)
    valid = (moments.weight > 0) & _is_finite(design, loss)
    return Data(design, loss, None, moments.weight, moments.n_rows, valid, fit_intercept)


def with_rows(summary: Data, X: Array, y: Array, sample_weight: Array | None) -> Data:
    """Data made from moments, along with the dense rows that those came from."""
    weights, *_ = _row_weights(y, sample_weight)
    # Nothing has looked for a NaN in the rows of weight 0.
    finite = namespace(y).asarray(sample_weight is None)
    design = DenseDesign.of(X, weights, summary.design.scaling, finite, sample_weight is not None)
    loss = summary.loss
    target = finite_where_ignored(y, weights) - loss.null_intercept[..., None]
    rows = design, SquaredError(loss.null_intercept, target, loss.null_value, loss.null_correlation)
    return replace(summary, rows=rows)


def _row_weights(y: Array, sample_weight: Array | None) -> tuple[Array, Any, Any, Any]:
    """Weights that sum to 1, their sum before, how many are positive, and if they are valid."""
    xp, n_rows = namespace(y), y.shape[-1]
    if sample_weight is None:
        count = xp.asarray(n_rows, y.dtype)
        return xp.full(n_rows, 1 / n_rows, y.dtype), count, count, np.True_
    weight = sample_weight.sum()
    valid = (sample_weight.min() >= 0) & (weight > 0) & xp.isfinite(weight)
    return sample_weight / weight, weight, (sample_weight > 0).sum().astype(y.dtype), valid


def _is_finite(design: Design, loss: Loss) -> Array:
    # One NaN or infinity anywhere reaches these sums, so X needs no pass of its own.
    sums = design.scaling.norm.sum() + (loss.null_value + loss.null_intercept).sum()
    return namespace(sums).isfinite(sums)
