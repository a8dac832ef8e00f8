"""The `loss`, `y` and `offset` arguments, which must suit each other."""

from collections.abc import Callable
from typing import Any, Literal

from jaxlasso.api.values import as_real, require_one_of
from jaxlasso.backend.types import Array
from jaxlasso.objective.custom import Custom
from jaxlasso.objective.families import FAMILIES, Family, link_of

LossName = Literal["squared", "logistic", "poisson", "multinomial"]
type LossOption = LossName | Callable[..., Any]


def loss_name(loss: Any) -> str:
    """The name of a named loss, or "custom" for a function."""
    if callable(loss):
        return Custom.name
    require_one_of("loss, unless it is a function of predictions and targets,", loss, LossName)
    return loss


def family_from(loss: Any, n_rows: int, dtype: Any) -> Family:
    name = loss_name(loss)
    return Custom.of(loss, n_rows, dtype) if name == Custom.name else FAMILIES[name]


def target_from(y: Any, n_rows: int, loss: Any) -> Array:
    """`y` with the rows on its last axis."""
    if y is None:
        raise ValueError("y is None, which only Moments allow.")
    y = as_real("y", y, None)
    if link_of(loss_name(loss)).has_class_axis:
        if y.ndim != 2 or len(y) != n_rows or y.shape[1] < 2:
            raise ValueError(
                f'With loss="multinomial", y must have shape ({n_rows}, classes), but has shape '
                f"{y.shape}. Make it from labels with jax.nn.one_hot, or use LassoClassifier."
            )
    elif y.shape != (n_rows,):
        raise ValueError(
            f"y must have one entry per row of X, shape {(n_rows,)}, but has shape {y.shape}. "
            'For several targets use vmap, and for several classes loss="multinomial".'
        )
    return y.T


def offset_from(offset: Any, shape: tuple[int, ...]) -> Array | None:
    """`offset` with the rows on its last axis, as they are in `shape`."""
    return None if offset is None else as_real("offset", offset, shape[::-1]).T
