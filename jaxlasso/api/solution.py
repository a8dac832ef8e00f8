"""What a solve returns."""

from typing import Any

import jax
import numpy as np

from jaxlasso.api.inputs import as_matrix
from jaxlasso.api.targets import offset_from
from jaxlasso.backend.arrays import exact_numerics, is_traced, shareable
from jaxlasso.backend.sharding import with_automatic_sharding
from jaxlasso.backend.types import pytree, static
from jaxlasso.designs.forms import for_jax, linear_prediction
from jaxlasso.designs.mapped import is_integer_map, product_in_blocks
from jaxlasso.designs.sparse import Sparse
from jaxlasso.objective.families import link_of
from jaxlasso.solvers.control import Status


@pytree
class Solution:
    """A fitted model. In a path, every field has a leading axis over the alphas.

    Attributes:
        coef: The coefficients, in the units of `X`. NaN if the input was invalid. The multinomial
            loss has a row for each class.
        intercept: The intercept, or 0 without one. The multinomial's, one for each class, sum to 0.
        alpha: The strength of the penalty.
        gap: The duality gap, over the objective at `coef = 0`.
        n_iter: Working-set rounds, sweeps or steps, according to the solver.
        status: A `Status`, as an integer array.
        loss: The name of the loss, or `"custom"` for a function.
    """

    coef: jax.Array
    intercept: jax.Array
    alpha: jax.Array
    gap: jax.Array
    n_iter: jax.Array
    status: jax.Array
    loss: str = static(default="squared", kw_only=True)

    @property
    def converged(self) -> jax.Array:
        """Whether `status` is `Status.CONVERGED`."""
        return self.status == Status.CONVERGED.value

    @exact_numerics
    def predict(self, X: Any, offset: Any = None) -> jax.Array:
        """`linear_predictor`, as the mean of `y`: a probability, or the Poisson loss's count."""
        return self._rows_first(link_of(self.loss).prediction(self._with_offset(X, offset)))

    @exact_numerics
    def linear_predictor(self, X: Any, offset: Any = None) -> jax.Array:
        """`offset + intercept + X @ coef` for each row of `X`: dense, sparse or an `Operator`.

        The rows come after any alpha or batch axes, and before the multinomial's classes.
        """
        return self._rows_first(self._with_offset(X, offset))

    def _rows_first(self, values: Any) -> jax.Array:
        return values.swapaxes(-1, -2) if link_of(self.loss).has_class_axis else values

    def _with_offset(self, X: Any, offset: Any) -> jax.Array:
        eta = self._without_offset(X)
        shift = offset_from(offset, eta.shape[-2 if link_of(self.loss).has_class_axis else -1 :])
        return eta if shift is None else eta + shift.astype(eta.dtype)

    def _without_offset(self, X: Any) -> jax.Array:
        X = as_matrix(X)
        if X.shape[1] != self.coef.shape[-1]:
            raise ValueError(
                f"X has {X.shape[1]} columns, but the model was fitted on {self.coef.shape[-1]}."
            )
        if is_integer_map(X) and not is_traced(self.coef):
            products = product_in_blocks(np.asarray(self.coef), X.T)
            return jax.numpy.asarray(products, self.coef.dtype) + self.intercept[..., None]
        if isinstance(X, np.ndarray):
            # JAX would wrap large integers around to 32 bits, and may read X after this returns.
            X = shareable(X if X.dtype.kind == "f" else X.astype(self.coef.dtype))
        model = self.coef, self.intercept
        if isinstance(X, Sparse):
            return with_automatic_sharding(linear_prediction, for_jax(X), *model)
        return jax.numpy.asarray(linear_prediction(for_jax(X), *model))


@pytree
class AdaptiveSolution(Solution):
    """A fitted Adaptive Lasso: a `Solution` with two more fields.

    Attributes:
        pilot_coef: The pilot estimate, in the units of `X`.
        weights: The adaptive weight of each feature.
    """

    pilot_coef: jax.Array
    weights: jax.Array
