"""Any loss but squared error, whose curvature changes with the fit.

Its intercept is always the best one for the fitted values. So, as with centred data under squared
error, the solvers optimise only the coefficients, and see a residual whose mean is 0.
"""

import functools
from typing import Any, Self

from jax import lax

from jaxlasso.backend.arrays import divide, epsilon, namespace, on_host, root
from jaxlasso.backend.flow import stack_map
from jaxlasso.backend.reductions import dot
from jaxlasso.backend.types import Array, PerRow, Scalar, pytree, replace, static
from jaxlasso.designs.base import Columns
from jaxlasso.designs.curvature import ClassCurvature, Curvature
from jaxlasso.designs.reweighted import Reweighted
from jaxlasso.designs.statistics import finite_where_ignored
from jaxlasso.objective import intercepts
from jaxlasso.objective.families import Family
from jaxlasso.objective.losses import Evaluation, Loss

# A user's loss may start out flat, as Huber's does far from the data. Its curvature is then taken
# to be this share of that of a parabola with the same value and slope.
_LEAST_CURVATURE = 0.1
# The furthest that an intercept is moved to first order.
_INTERCEPT_REACH = 0.1

VANISHED = 1e-30
"""A mean curvature below this share of the null model's belongs to a fit that has run away."""


@pytree
class Expansion:
    """The loss to second order, at some fitted values."""

    intercept: Array
    value: Scalar
    residual: PerRow
    curvature: Array
    """Each row's, in the shape of the target."""
    error: Scalar
    """How far the residuals may be off, as fitted values, for want of a better intercept."""


@pytree
class CurvedLoss(Loss):
    """The weighted mean of a family's loss, less that of a perfect fit: half the mean deviance."""

    family: Family
    weights: PerRow
    offset: Array | None
    baseline: Scalar
    """What is subtracted from the family's mean loss."""
    null_curvature: Scalar
    null_residual_size: Scalar
    null_size: Scalar
    has_intercept: bool = static()

    @classmethod
    def of(
        cls, family: Family, y: Array, offset: Array | None, weights: Array, has_intercept: bool
    ) -> tuple[Self, Array]:
        """The loss, which still lacks its `null_correlation`, and the residual of no features."""
        xp = namespace(y)
        to_come: Any = None
        zeros, guess = xp.zeros_like(y), xp.zeros(y.shape[:-1], y.dtype)
        if has_intercept and offset is not None:
            guess -= offset @ weights
        baseline = family.least_loss(y) @ weights
        loss = cls(
            null_intercept=guess,
            target=y,
            null_value=to_come,
            null_correlation=to_come,
            family=family,
            weights=weights,
            offset=offset,
            baseline=baseline,
            null_curvature=to_come,
            null_residual_size=to_come,
            null_size=to_come,
            has_intercept=has_intercept,
        )
        null = loss.expanded(zeros.ravel())

        squares, value = loss.mean_square(null.residual), xp.maximum(null.value, 0)
        curvature = loss.curvature_from(null.curvature).mean
        if not family.is_likelihood:
            # A gap needs a scale. If the user's loss can be negative, a parabola supplies one.
            value = xp.where(null.value > 0, value, divide(squares, 2 * curvature, squares))
            curvature = xp.maximum(curvature, _LEAST_CURVATURE * divide(squares, 2 * value))
            curvature = xp.where(curvature > 0, curvature, 1)
            loss = replace(loss, baseline=baseline + null.value - value)
        eta = loss._predictor(zeros) + null.intercept[..., None]
        # A residual over the curvature is in the units of `eta`. `exp` adds a rounding of its own.
        size = root(loss.mean_square(eta)) + root(squares) / curvature
        size += 1 if family.is_likelihood else 0
        loss = replace(
            loss,
            null_intercept=null.intercept,
            null_value=value,
            null_curvature=curvature,
            null_residual_size=root(squares),
            null_size=size,
        )
        return loss, null.residual.reshape(y.shape)

    @property
    def least_curvature(self) -> Any:
        """What to add to each row's, before any step has shown how far a parabola holds."""
        return 0.0 if self.family.is_likelihood else _LEAST_CURVATURE * self.null_curvature

    def mean_square(self, rows: Array) -> Array:
        squares = (rows * rows).reshape(self.target.shape) @ self.weights
        return squares.mean() if squares.ndim else squares

    def curvature_from(self, rows: Array) -> Curvature:
        return (Curvature if rows.ndim == 1 else ClassCurvature).of(rows, self.weights)

    def model_curvature(self, rows: Array, damping: Any) -> tuple[Curvature, Array]:
        """A curvature that is positive in every row and has a mean of 1, and the mean it had."""
        mean = self.curvature_from(rows).mean + VANISHED * self.null_curvature
        curvature = self.curvature_from(rows + (damping + epsilon(rows.dtype) * mean))
        return curvature.normalised(), curvature.mean

    def hessian(self, columns: Any, curvature: Curvature) -> Reweighted:
        return Reweighted.of(columns, curvature, self.has_intercept)

    def hessian_at(self, columns: Any, expansion: Expansion) -> Reweighted:
        return self.hessian(
            columns, self.curvature_from(expansion.curvature + self.least_curvature)
        )

    def _predictor(self, fitted: Array) -> Array:
        eta = fitted.reshape(self.target.shape)
        return eta if self.offset is None else eta + self.offset

    def _counted(self, rows: Array) -> Array:
        """A user's loss may be anything in a row of weight 0. The named ones are always finite."""
        return rows if self.family.is_likelihood else finite_where_ignored(rows, self.weights)

    def _derivatives(self, eta: Array, intercept: Array) -> tuple[Array, Curvature]:
        residual, rows = self.family.derivatives(eta + intercept[..., None], self.target)
        return self._counted(residual), self.curvature_from(self._counted(rows))

    def _search(self, eta: Array, guess: Array, tolerance: Any = 0) -> intercepts.Trial:
        guess = self.family.intercept_guess(eta, self.target, self.weights, guess)
        # A user's loss may have any units, and kinks in its derivative.
        tolerance = namespace(eta).minimum(
            tolerance, _INTERCEPT_REACH if self.family.is_likelihood else 0
        )
        return intercepts.search(functools.partial(self._derivatives, eta), guess, tolerance)

    def intercept_slopes(self, expansion: Expansion) -> Array:
        """How the best intercept follows each fitted value. With several, they are left at 0."""
        if not self.has_intercept or self.target.ndim > 1:
            return 0 * expansion.residual
        weights = expansion.curvature * self.weights
        return weights * divide(-1, weights.sum())

    def residual_near(self, fitted: Array, guess: Array) -> tuple[Array, Array]:
        """The intercept and the residuals, to first order in the error of a `guess` at it."""
        eta = self._predictor(fitted)
        if not self.has_intercept:
            return guess, self._derivatives(eta, guess)[0].ravel()
        trial = intercepts.Trial.at(functools.partial(self._derivatives, eta), guess)
        intercept, residual = trial.finished()
        return intercept, residual.ravel()

    def expanded(
        self,
        fitted: Array,
        guess: Array | None = None,
        differentiable: bool = True,
        tolerance: Any = 0,
    ) -> Expansion:
        """The loss at one vector of fitted values.

        `guess` is an intercept that is near theirs, and `tolerance` how near it has to come.
        """
        eta, intercept = self._predictor(fitted), self.null_intercept
        guess = intercept if guess is None else guess
        error: Any = 0 * self.baseline
        if not self.has_intercept:
            residual, curvature = self._derivatives(eta, intercept)
        else:
            if on_host(eta) or not differentiable:
                trial = self._search(eta, guess, tolerance)
            else:
                # Two Newton steps from a root leave it there, with its first three derivatives.
                found = CurvedLoss._search(*lax.stop_gradient((self, eta, guess))).finished()[0]
                trial_at = functools.partial(
                    intercepts.Trial.at, functools.partial(self._derivatives, eta)
                )
                trial = trial_at(trial_at(found).finished()[0])
            (intercept, residual), curvature = trial.finished(), trial.curvature
            if self.family.is_likelihood:
                error = (trial.step * trial.step).sum()
        rows = self._counted(self.family.loss(eta + intercept[..., None], self.target))
        value = rows @ self.weights - self.baseline
        return Expansion(intercept, value, residual.ravel(), curvature.rows, error)

    def evaluation(self, expansion: Expansion, correlation: Array, unit: Array) -> Evaluation:
        """`unit` is the curvature that rounding errors are to be measured by."""
        xp, residual = namespace(correlation), expansion.residual.reshape(self.target.shape)
        curvature = expansion.curvature if self.family.is_likelihood else unit
        pearson = (residual * residual / curvature @ self.weights).sum()
        size, unit = root(self.mean_square(residual)), xp.asarray(unit)
        noise = epsilon(residual.dtype) * size + unit * expansion.error
        own = expansion.intercept, pearson, size, unit
        return Evaluation(expansion.value, correlation, noise, *own)

    def residual(self, fitted: Array) -> Array:
        return self.expanded(fitted).residual

    def evaluate(self, columns: Columns, coef: Array) -> tuple[Array, Evaluation]:
        def of_one(coef: Array) -> tuple[Array, Evaluation]:
            expansion = self.expanded(columns.apply(coef))
            correlation = columns.correlate(expansion.residual)
            return expansion.residual, self.evaluation(expansion, correlation, self.null_curvature)

        return of_one(coef) if coef.ndim == 1 else stack_map(of_one, coef)

    def dual_gap(self, evaluation: Evaluation, scale: Any) -> Array:
        # The gap is convex in `scale`, so at most `(1 - scale) * value`. It is also a divergence,
        # which Pearson's statistic bounds.
        xp, shortfall = namespace(scale), 1 - scale
        bound = shortfall * xp.abs(evaluation.value)
        if evaluation.pearson is None:
            return bound
        return xp.minimum(bound, shortfall**2 * evaluation.pearson)

    def residual_size(self, evaluation: Evaluation) -> Array:
        assert evaluation.residual_size is not None
        return evaluation.residual_size

    def null_noise(self, coef: Array) -> Array:
        return epsilon(coef.dtype) * self.null_residual_size

    def size(self, coef: Array) -> Array:
        return self.null_size + root(dot(coef, coef))
