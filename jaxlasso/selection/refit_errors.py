"""How well least squares fits on each support of a path."""

from typing import Any

from jaxlasso.backend.arrays import namespace
from jaxlasso.backend.flow import jit_on_device, stack_map
from jaxlasso.backend.indexing import room_for, take
from jaxlasso.backend.reductions import count, positions
from jaxlasso.backend.types import Array
from jaxlasso.designs.base import Design
from jaxlasso.designs.gram import GramDesign, precision_of
from jaxlasso.designs.linear import Krylov, conjugate_gradients, curvature_on
from jaxlasso.designs.preconditioners import Cholesky
from jaxlasso.objective.data import Data

# Rounding errors that a mean squared error may be off by, when it comes from a Gram matrix.
_ERROR_ULPS = 16
# Conjugate gradients stop once the error could fall by only this share of itself.
_ERROR_TOLERANCE = 1e-9


@jit_on_device
def refit_errors(data: Data, supports: Array) -> Array:
    """The mean squared error of least squares on each row of the boolean `supports`."""
    xp, design, correlation = namespace(supports), data.design, data.loss.null_correlation
    # Neighbours on a path often share their support.
    is_new = xp.append(True, (supports[1:] != supports[:-1]).any(-1))
    supports = take(supports, positions(is_new), axis=0)

    entered = positions(supports.any(0))
    if 0 < len(entered) <= min(design.gram_limit, 2 * design.n_rows):
        gram, precision = design.gram(entered)[1], precision_of(design)
        design = GramDesign(design.scaling.subset(entered), gram, precision)
        supports, correlation = take(supports, entered), take(correlation, entered)

    def error_on(support: Array) -> Array:
        size = room_for(count(support), min(data.design.n_rows, len(support)))
        features, null_error = positions(support, size), 2 * data.loss.null_value
        if not size:
            return null_error
        return _refit_error(design, features, take(correlation, features), null_error)

    return stack_map(error_on, supports)[is_new.cumsum(dtype="int32") - 1]


def _refit_error(design: Design, features: Array, correlation: Array, null_error: Array) -> Array:
    xp, precision = namespace(correlation), precision_of(design)
    occupied = features < design.n_features
    if len(features) <= design.gram_limit:
        gram = design.gram(features)[1]
        # A faint ridge term stands in for dropping dependent columns.
        coef = Cholesky.of(gram, xp.full_like(correlation, precision), occupied, precision).apply(
            None, correlation
        )
        error = null_error - coef @ (2 * correlation - gram @ coef)
    else:

        def unfinished(state: Krylov) -> Any:
            error = xp.maximum(null_error - state.solution @ correlation, precision * null_error)
            return state.residual @ state.residual > _ERROR_TOLERANCE * state.flattest * error

        columns = design.columns(design.cache_of(features), features)
        coef = conjugate_gradients(
            curvature_on(columns, occupied), correlation, unfinished
        ).solution
        error = null_error - coef @ (2 * correlation - columns.correlate(columns.apply(coef)))
    return xp.maximum(error, _ERROR_ULPS * precision * (null_error + coef @ coef))
