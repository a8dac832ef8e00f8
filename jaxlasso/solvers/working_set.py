"""The columns that the solver is looking at, and how they are exchanged for better ones."""

import dataclasses
from typing import Self

import numpy as np
from jax import lax

from jaxlasso.problem.arrays import Array, largest, namespace, on_host, padded, put, pytree, take
from jaxlasso.problem.objective import Problem
from jaxlasso.solvers.tableau import Tableau


def _batch_size(capacity: int) -> int:
    """A trace admits features this many at a time. More is faster per feature, but pads more."""
    return min(max(capacity // 16, 32), 256, -(-capacity // 2))


@pytree
class WorkingSet:
    features: Array
    """The column in each slot. A trace pads it to the capacity, with the number of columns."""
    cache: Array
    tableau: Tableau
    swept_alpha: Array
    """The alpha whose ridge term is on the tableau's diagonal."""

    @classmethod
    def fresh(cls, problem: Problem, capacity: int, swept_alpha: Array) -> Self:
        """A set with nothing swept: of every feature if there is room, and otherwise of none."""
        xp, n_features = namespace(problem.l1), len(problem.l1)
        cache, tableau = problem.design.new_cache(capacity), Tableau.empty(capacity, problem.l1)
        if capacity < n_features:
            vacant = xp.full(0 if xp is np else capacity, n_features, "int32")
            return cls(vacant, cache, tableau, swept_alpha)
        features = xp.where(problem.excluded, n_features, xp.arange(n_features, dtype="int32"))
        features = features[~problem.excluded] if xp is np else features
        cache, gram = problem.design.admit(cache, features, xp.arange(len(features)))
        gram += xp.diag(swept_alpha * take(problem.l2, features))
        matrix = put(tableau.matrix, (slice(len(features)),) * 2, gram)
        return cls(features, cache, Tableau(matrix, tableau.basic), swept_alpha)

    @property
    def capacity(self) -> int:
        return len(self.tableau.basic)

    def is_complete(self, problem: Problem) -> bool:
        return self.capacity >= len(problem.l1)

    def grown(self, problem: Problem, capacity: int) -> Self:
        """The same set in more slots. Its cache is dropped if the design no longer uses one."""
        cache, old = problem.design.new_cache(capacity), slice(len(self.features))
        size = len(self.features) if on_host(self.features) else capacity
        return type(self)(
            features=padded(self.features, size, len(problem.l1)),
            cache=None if cache is None else put(cache, old, self.cache[old]),
            tableau=self.tableau.grown(capacity),
            swept_alpha=self.swept_alpha,
        )

    def outside(self, n_features: int) -> Array:
        return put(namespace(self.features).ones(n_features, bool), self.features, False)

    def refreshed(self, problem: Problem, promise: Array, quota: Array) -> Self:
        """Admit the features of infinite promise, then up to `quota` of the most promising.

        Each takes a vacant slot, or that of a less promising feature which is not in use.
        """
        xp, inf, most = namespace(promise), float("inf"), self.capacity
        held = xp.where(self.features < len(promise), take(promise, self.features), -inf)
        held = xp.where(self.tableau.basic, inf, padded(held, most, -inf))
        offered = put(xp.where(problem.excluded, -inf, promise), self.features, -inf)

        wanted = xp.minimum(quota + xp.count_nonzero(offered == inf), most)
        entering = largest(offered, wanted, most)
        slots = held.argsort(stable=True)[: len(entering)]
        is_better = offered[entering] > held[slots]
        if on_host(promise):
            count = np.count_nonzero(is_better)
            if not count:
                return self
            size = max(len(self.features), slots[:count].max() + 1)
            longer = dataclasses.replace(self, features=padded(self.features, size))
            return longer._admitted(problem, slots[:count], entering[:count])

        count = xp.cumprod(is_better & (xp.arange(most) < wanted)).sum()
        size = _batch_size(most)
        slots = xp.where(xp.arange(most) < count, slots, self.capacity).astype("int32")
        slots = xp.pad(slots, (0, -most % size), constant_values=self.capacity).reshape(-1, size)
        entering = xp.pad(entering, (0, -most % size)).reshape(-1, size)
        return lax.fori_loop(
            0,
            -(-count // size),
            lambda i, held: held._admitted(problem, slots[i], entering[i]),
            self,
        )

    def _admitted(self, problem: Problem, slots: Array, entering: Array) -> Self:
        xp = namespace(entering)
        features = put(self.features, slots, entering)
        cache, rows = problem.design.admit(self.cache, features, slots)
        own = (xp.arange(len(slots)), slots)
        rows = put(rows, own, rows[own] + self.swept_alpha * problem.l2[entering])
        tableau = self.tableau.admitted(slots, rows)
        return dataclasses.replace(self, features=features, cache=cache, tableau=tableau)
