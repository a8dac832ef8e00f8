"""Choosing the features that the next round's working set should hold."""

from typing import Any, Self

import numpy as np

from jaxlasso.backend.arrays import namespace
from jaxlasso.backend.flow import jit_on_device, known
from jaxlasso.backend.indexing import padded, put, take
from jaxlasso.backend.reductions import count, largest, maximum
from jaxlasso.backend.types import Array, PerFeature, Scalar, pytree
from jaxlasso.objective.problem import Problem
from jaxlasso.solvers.plan import COMPILED_SET, Stage

# Candidates admitted in a typical round. More save passes over X; fewer save Gram products.
_MIN_QUOTA = 32
# The most for block pivots, until the support is four times that. A trial costs about its square.
_LARGE_BLOCK = 128
# Gathering this many entries of X takes about as long as a round's own calls to NumPy.
_CHEAP_ENTRIES = 16_000
# A batch is admitted only if its best feature would enter less than this share below alpha.
_NEAR = 0.1
# Scores are ranked in float32. This factor keeps their differences inside its range.
_SCORE_SCALE = 1e15


@pytree
class Candidates:
    """How much each feature deserves a slot."""

    score: PerFeature
    """Positive for a violator, `inf` in the support, and `-inf` if it is excluded."""
    alpha: Scalar
    unit: Scalar
    """A feature would enter at `alpha + unit * score`."""
    n_support: Scalar
    n_violators: Scalar
    score_per_pull: PerFeature
    """The score that each unit of a feature's pull earns."""

    @staticmethod
    @jit_on_device
    def of(problem: Problem, alpha: Array, coef: Array, correlation: Array) -> "Candidates":
        xp, thresholds = namespace(coef), problem.penalty.thresholds
        least = -maximum(-xp.where(thresholds > 0, thresholds, 1))
        unit = (2 * problem.loss.null_value) ** 0.5 / least / _SCORE_SCALE + 1e-300
        # Features with no threshold go before all others, in the order of their correlations.
        score_per_pull = 1 / (unit * xp.maximum(thresholds, least / _SCORE_SCALE**0.5))
        # `updated` reads only the unit and the score per pull. The rest are placeholders.
        unranked = Candidates(score_per_pull, alpha, unit, alpha, alpha, score_per_pull)
        return unranked.updated(problem, alpha, coef, correlation)

    def updated(self, problem: Problem, alpha: Array, coef: Array, correlation: Array) -> Self:
        """Rank features by the alpha at which `correlation` would bring them in."""
        xp, penalty, in_support = namespace(coef), problem.penalty, problem.penalty.support(coef)
        score = penalty.pull(correlation) * self.score_per_pull - alpha / self.unit
        score = xp.where(in_support, np.inf, xp.where(penalty.excluded, -np.inf, score))
        n_support = count(in_support)
        return type(self)(
            score, alpha, self.unit, n_support, count(score > 0) - n_support, self.score_per_pull
        )

    def best_outside(self, features: Array) -> Array:
        """The largest alpha at which a feature that is not among `features` would enter."""
        return self.alpha + self.unit * maximum(put(self.score, features, -np.inf))

    def quota(self, problem: Problem, stage: Stage) -> Any:
        """How many to admit to a tableau: on JAX, for a NumPy path, or for one alpha on NumPy."""
        n_rows, n_features = problem.design.n_rows, problem.design.n_features
        if stage.method == "pivots":
            return self._whole_batches(problem, stage)
        size, cheap = int(self.n_support), _CHEAP_ENTRIES // n_rows
        if len(problem.alpha) > 1:
            # Compiled pivots cost the same with vacant slots as without.
            return max(self._whole_batches(problem, stage), min(COMPILED_SET - size, cheap))
        # A pass costs in proportion to the columns. A Gram matrix's rows cost almost nothing.
        quota = max(
            size, n_features**0.5, min(np.inf if problem.data.rows else cheap, 2 * _MIN_QUOTA)
        )
        quota = min(quota, max(_LARGE_BLOCK, size / 4), int(self.n_violators))
        quota = min(quota, max(int(problem.rank) - size, _MIN_QUOTA))
        return np.int32(max(quota, _MIN_QUOTA // 2))

    def _whole_batches(self, problem: Problem, stage: Stage) -> Array:
        xp, batch = namespace(self.score), batch_size(stage)
        # A run of alphas also draws in features that do not violate yet.
        wanted = xp.minimum(self.n_violators * min(len(problem.alpha), 2), self.n_support // 2)
        return xp.maximum((wanted + batch // 2) // batch, 1) * batch

    def replacements(
        self, features: Array, held: Array, size: Any, length: int, batch: int
    ) -> tuple[Array, Array, Any]:
        """A batch of slots, the features that should take them, and how many of those pairs count.

        Each takes a vacant one among the first `size`, or that of a worse one that is not `held`.
        """
        xp, offered = namespace(self.score), put(self.score, features, -np.inf)
        slot_scores = xp.where(features < len(offered), take(self.score, features), -np.inf)
        slot_scores = padded(xp.where(held, np.inf, slot_scores), (length,), -np.inf)
        if not known(size == length):
            slot_scores = xp.where(xp.arange(length, dtype="int32") < size, slot_scores, np.inf)
        entering = largest(offered, batch)
        slots, offers = largest(-slot_scores, len(entering)), take(offered, entering)
        # One batch costs as much as a round, so none is taken for features far from entering.
        is_worthwhile = (offers[0] * self.unit > -_NEAR * self.alpha) | (self.n_support == 0)
        return slots, entering, count(offers > take(slot_scores, slots)) * is_worthwhile


def batch_size(stage: Stage) -> int:
    """JAX admits features this many at a time. More is faster for each, but pads more."""
    return min(_MIN_QUOTA * (1 + stage.capacity // 1000), 4 * _MIN_QUOTA, stage.capacity)
