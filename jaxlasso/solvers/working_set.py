"""The columns that the solver is looking at, and how they are exchanged for better ones."""

import dataclasses
from typing import Self

from jax import lax

from jaxlasso.problem.arrays import Array, largest, namespace, on_host, put, pytree, take
from jaxlasso.problem.objective import Problem
from jaxlasso.solvers.tableau import Tableau


def _batch_size(capacity: int) -> int:
    """A trace admits features this many at a time. More is faster per feature, but pads more."""
    return min(max(capacity // 16, 32), 256)


@pytree
class WorkingSet:
    features: Array
    """The column in each slot, or the number of columns if the slot is vacant."""
    cache: Array
    tableau: Tableau
    swept_alpha: Array
    """The alpha whose ridge term is on the tableau's diagonal."""

    @classmethod
    def empty(cls, problem: Problem, capacity: int, swept_alpha: Array) -> Self:
        features = namespace(problem.l1).full(capacity, len(problem.l1), "int32")
        cache = problem.design.new_cache(capacity)
        return cls(features, cache, Tableau.empty(capacity, problem.l1), swept_alpha)

    @property
    def capacity(self) -> int:
        return len(self.features)

    def grown(self, problem: Problem, capacity: int) -> Self:
        """The same set in more slots. Its cache is dropped if the design no longer uses one."""
        old = slice(self.capacity)
        features = namespace(problem.l1).full(capacity, len(problem.l1), "int32")
        cache = problem.design.new_cache(capacity)
        return type(self)(
            features=put(features, old, self.features),
            cache=None if cache is None else put(cache, old, self.cache),
            tableau=self.tableau.grown(capacity),
            swept_alpha=self.swept_alpha,
        )

    def outside(self, n_features: int) -> Array:
        outside = namespace(self.features).ones(n_features + 1, bool)
        return put(outside, self.features, False)[:-1]

    def refreshed(self, problem: Problem, coef: Array, promise: Array, quota: Array) -> Self:
        """Admit the support, then up to `quota` of the most promising features.

        Each takes a vacant slot, or that of a less promising feature which is not in use. If there
        is room for every feature, all are admitted.
        """
        xp, n_features, inf = namespace(coef), len(coef), float("inf")
        promise = xp.where(coef != 0, inf, xp.where(problem.excluded, -inf, promise))
        outside = self.outside(n_features)
        held = xp.where(self.tableau.basic, inf, take(promise, self.features))
        held = xp.where(self.features < n_features, held, -inf)
        offered = xp.where(outside, promise, -inf)

        most = min(self.capacity, n_features)
        wanted = most if most == n_features else xp.minimum(quota + (offered == inf).sum(), most)
        entering = largest(offered, wanted, most)
        slots = xp.argsort(held, stable=True)[: len(entering)]
        is_better = (offered[entering] > held[slots]) & (xp.arange(len(entering)) < wanted)
        count = xp.cumprod(is_better).sum()
        if on_host(coef):
            return self._admitted(problem, slots[:count], entering[:count]) if count else self

        size = min(_batch_size(self.capacity), most)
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
