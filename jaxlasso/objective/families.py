"""The named losses, row by row, as functions of the linear predictor `eta` and the target `y`."""

import math
from typing import Any, ClassVar

from jaxlasso.backend.arrays import huge, namespace
from jaxlasso.backend.types import Array, abs, pytree

# How far from 1 the shares of the classes may sum, having been through float32.
_SUM_TOLERANCE = 1e-5


@pytree
class Family:
    """A convex loss of each row. This base class is squared error."""

    name: ClassVar[str] = "squared"
    is_likelihood: ClassVar[bool] = False
    """Whether it has an exponential link, so that `eta` has no units and curvature is variance."""
    has_classes: ClassVar[bool] = False
    has_class_axis: ClassVar[bool] = False
    targets: ClassVar[str] = "finite"
    """What `allows` asks of `y`."""

    @property
    def is_squared(self) -> bool:
        return type(self) is Family

    def loss(self, eta: Array, y: Array) -> Array:
        return (y - eta) ** 2 / 2

    def derivatives(self, eta: Array, y: Array) -> tuple[Array, Array]:
        """The *residual*, which is minus the first derivative in `eta`, and the second."""
        return y - eta, namespace(eta).ones_like(eta)

    def least_loss(self, y: Array) -> Array:
        """That of a perfect fit. A deviance is twice the loss above this."""
        return 0 * y

    def prediction(self, eta: Array) -> Array:
        return eta

    def allows(self, y: Array) -> Array:
        """For each row, whether its target is possible."""
        return namespace(y).isfinite(y)

    def has_intercept_for(self, y: Array, weights: Array) -> Any:
        """Whether a finite intercept fits these targets."""
        return True

    def intercept_guess(self, eta: Array, y: Array, weights: Array, last: Array) -> Array:
        """Where to look for the intercept that is best added to `eta`."""
        return last


def _exp(x: Array) -> Array:
    """The exponential, kept so far inside its type's range that it can be squared."""
    xp, limit = namespace(x), math.log(huge(x.dtype))
    return xp.exp(xp.maximum(xp.minimum(x, limit), -limit))


def _x_log_x(x: Array) -> Array:
    return x * namespace(x).log(namespace(x).where(x > 0, x, 1))


@pytree
class Logistic(Family):
    name: ClassVar[str] = "logistic"
    is_likelihood: ClassVar[bool] = True
    has_classes: ClassVar[bool] = True
    targets: ClassVar[str] = "between 0 and 1"

    def loss(self, eta: Array, y: Array) -> Array:
        # Unlike `abs`, this has the right derivatives at 0.
        xp, above = namespace(eta), (eta > 0).astype(eta.dtype)
        return xp.log1p(xp.exp((1 - 2 * above) * eta)) + (above - y) * eta

    def derivatives(self, eta: Array, y: Array) -> tuple[Array, Array]:
        # Unlike `y - p`, this keeps its digits where the fit is nearly perfect.
        odds = _exp(eta)
        against = 1 / (1 + odds)
        return (y - (1 - y) * odds) * against, odds * against * against

    def least_loss(self, y: Array) -> Array:
        return -_x_log_x(y) - _x_log_x(1 - y)

    def prediction(self, eta: Array) -> Array:
        return 1 / (1 + _exp(-eta))

    def allows(self, y: Array) -> Array:
        return (y >= 0) & (y <= 1)

    def has_intercept_for(self, y: Array, weights: Array) -> Any:
        return (y @ weights > 0) & ((1 - y) @ weights > 0)


@pytree
class Poisson(Family):
    name: ClassVar[str] = "poisson"
    is_likelihood: ClassVar[bool] = True
    targets: ClassVar[str] = "at least 0"

    def loss(self, eta: Array, y: Array) -> Array:
        return _exp(eta) - y * eta

    def derivatives(self, eta: Array, y: Array) -> tuple[Array, Array]:
        mean = _exp(eta)
        return y - mean, mean

    def least_loss(self, y: Array) -> Array:
        return y - _x_log_x(y)

    def prediction(self, eta: Array) -> Array:
        return namespace(eta).exp(eta)

    def allows(self, y: Array) -> Array:
        return (y >= 0) & (y < huge(y.dtype))

    def has_intercept_for(self, y: Array, weights: Array) -> Any:
        return y @ weights > 0

    def intercept_guess(self, eta: Array, y: Array, weights: Array, last: Array) -> Array:
        # This is exact, and no `eta` overflows it.
        xp = namespace(eta)
        top = xp.where(weights > 0, eta, -xp.inf).max()
        return xp.log(y @ weights / (xp.exp(xp.minimum(eta - top, 0)) @ weights)) - top


@pytree
class Multinomial(Family):
    """Here `eta` and `y` have a row for each class, and the last axis is over the data's rows."""

    name: ClassVar[str] = "multinomial"
    is_likelihood: ClassVar[bool] = True
    has_classes: ClassVar[bool] = True
    has_class_axis: ClassVar[bool] = True
    targets: ClassVar[str] = "shares of the classes, which sum to 1 in each row"

    def loss(self, eta: Array, y: Array) -> Array:
        below = eta - eta.max(-2, keepdims=True)
        return namespace(eta).log(_exp(below).sum(-2)) - (y * below).sum(-2)

    def derivatives(self, eta: Array, y: Array) -> tuple[Array, Array]:
        """The probabilities stand for the second derivative: see `ClassCurvature`."""
        shares = self.prediction(eta)
        residual = y - shares
        # Residuals sum to 0, which gives a likely class the digits that `1 - p` loses.
        return residual - shares * residual.sum(-2, keepdims=True), shares

    def least_loss(self, y: Array) -> Array:
        return -_x_log_x(y).sum(-2)

    def prediction(self, eta: Array) -> Array:
        odds = _exp(eta - eta.max(-2, keepdims=True))
        return odds / odds.sum(-2, keepdims=True)

    def allows(self, y: Array) -> Array:
        return (y >= 0).all(-2) & (abs(y.sum(-2) - 1) <= _SUM_TOLERANCE)

    def has_intercept_for(self, y: Array, weights: Array) -> Any:
        return (y @ weights > 0).all()


SQUARED = Family()
FAMILIES = {family.name: family for family in (SQUARED, Logistic(), Poisson(), Multinomial())}


def link_of(loss: str) -> Family:
    """The family that makes predictions for a loss of this name. A function's are `eta` itself."""
    return FAMILIES.get(loss, SQUARED)
