"""What inference is asked to report on."""

from typing import Any, Self

import numpy as np

from jaxlasso.api.structure import groups_from
from jaxlasso.api.values import as_count, as_flag, as_numbers, as_optional
from jaxlasso.backend.arrays import is_traced, namespace
from jaxlasso.backend.indexing import at
from jaxlasso.backend.types import Array, PerFeature, Scalar, abs, pytree, replace, static
from jaxlasso.inference.baselines import baselines
from jaxlasso.objective.data import Data
from jaxlasso.objective.groups import Groups


@pytree
class Request:
    selected: PerFeature
    """Not 0 for the features that the model kept."""
    penalty_weights: PerFeature
    groups: Groups | None
    level: Scalar
    fit_intercept: bool = static()
    limit: int = static()
    """The most features that may be reported."""
    n_targets: int = static(default=1)
    """How many like this one are asked for, all of which take time."""
    baselines: Array | None = None
    """The features that are not reported, since the rest of their groups are measured from them."""

    @property
    def valid(self) -> Array:
        return (~namespace(self.selected).isnan(self.selected) & (self.penalty_weights >= 0)).all()

    def features_of(self, data: Data) -> tuple[Array, Array]:
        """The features that the model could choose from, and the selected and free among them."""
        candidates, free = data.feature_roles(self.penalty_weights)
        reported = free | (candidates & (self.selected != 0))
        return candidates | free, reported if self.baselines is None else reported & ~self.baselines

    def by_whole_groups(self, data: Data) -> Self:
        """The request for all of each group that has a selected feature, less its baseline."""
        if self.groups is None:
            return self
        whole = replace(self, selected=self.groups.sums(abs(self.selected)))
        return replace(whole, baselines=baselines(data, self.groups, whole.features_of(data)[1]))

    def contrast_of(self, feature: Array) -> tuple[Any, Any]:
        """The baselines that a feature's effect is measured from, and the group if there are any.

        Only a direction that is blind to the rest of the group measures that difference. For every
        other feature a baseline is a column like any other, which may be the one with the effect.
        """
        if self.groups is None or self.baselines is None:
            return np.False_, np.False_
        in_group = self.groups.index == at(self.groups.index, feature)
        return in_group & self.baselines, in_group & (in_group & self.baselines).any()


def checked_level(level: Any) -> Array:
    number = as_numbers("level", level)
    if not is_traced(number) and not 0 < number < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
    return number


def request_from(
    n_features: int,
    selected: Any,
    penalty_weights: Any,
    feature_groups: Any,
    fit_intercept: bool,
    level: Any = 0.95,
    max_selected: int | None = None,
) -> Request:
    weights = as_optional("penalty_weights", penalty_weights, (n_features,))
    limit = n_features if max_selected is None else as_count("max_selected", max_selected)
    return Request(
        selected=as_numbers("the selection", selected, (n_features,)),
        penalty_weights=np.ones(n_features) if weights is None else weights,
        groups=groups_from(feature_groups, n_features),
        level=checked_level(level),
        fit_intercept=as_flag("fit_intercept", fit_intercept),
        limit=min(limit, n_features),
    )
