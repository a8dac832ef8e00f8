"""The columns that inference does not report of a group, because the rest of it repeats them.

With every level of a factor and an intercept, no level has an effect of its own. Without the first,
each other level's is its difference from that one.
"""

from jaxlasso.backend.arrays import epsilon, namespace
from jaxlasso.backend.flow import stack_map
from jaxlasso.backend.indexing import padded, put, room_for
from jaxlasso.backend.linalg import cholesky, lower_solve, plus_diagonal
from jaxlasso.backend.reductions import count, positions, sums_by_index
from jaxlasso.backend.types import Array
from jaxlasso.designs.gram import precision_of
from jaxlasso.objective.data import Data
from jaxlasso.objective.groups import Groups

# Rounding errors that are added to a Gram matrix for each column, so that it has a factor.
_JITTER_ULPS = 16
# A column is repeated if they make up this share of what the others leave of it.
_JITTER_SHARE = 0.5


def baselines(data: Data, groups: Groups, reported: Array) -> Array:
    """The `reported` features that are combinations of later ones in their own group."""
    xp, design = namespace(reported), data.design
    jitter = _JITTER_ULPS * groups.largest * (precision_of(design) + epsilon(float))

    def of_group(group: Array) -> Array:
        members = reported & (groups.index == group)
        features = positions(members, room_for(count(members), groups.largest))[::-1]
        gram = plus_diagonal(design.gram(features)[1], jitter + (features == len(reported)))
        # Each row of the inverse factor is what earlier columns leave of one, at unit variance.
        leftovers = lower_solve(cholesky(gram), xp.eye(len(gram), dtype=gram.dtype))
        is_repeated = jitter * (leftovers**2).sum(1) > _JITTER_SHARE
        return padded(
            xp.where(is_repeated, features, len(reported)), (groups.largest,), len(reported)
        )

    entered = positions(sums_by_index(reported + 0.0, groups.index, groups.count) > 0)
    if not len(entered):
        return xp.zeros_like(reported)
    return put(xp.zeros_like(reported), stack_map(of_group, entered).ravel(), True)
