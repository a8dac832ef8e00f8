"""The working set that keeps a tableau, and solves on it by pivots."""

import functools
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import jax
import numpy as np

from jaxlasso.backend.arrays import namespace, on_host
from jaxlasso.backend.flow import (
    at_capacity,
    capacity_for,
    choose,
    cond,
    known,
    updated_if,
    while_loop,
)
from jaxlasso.backend.indexing import (
    at,
    first_indices,
    padded,
    put,
    room_for,
    take,
    with_rows_and_columns,
)
from jaxlasso.backend.kernels import compiled_for_numpy
from jaxlasso.backend.reductions import count, maximum, reduced
from jaxlasso.backend.types import Array, PerSlot, Scalar, abs, assert_shapes, pytree, replace
from jaxlasso.designs.base import Columns
from jaxlasso.objective.losses import Evaluation
from jaxlasso.objective.optimality import Sensitivity, imbalance
from jaxlasso.objective.problem import Problem
from jaxlasso.solvers import block_pivots, homotopy
from jaxlasso.solvers.candidates import Candidates, batch_size
from jaxlasso.solvers.plan import Stage, compiled_capacity, prefers_blocks, run_length
from jaxlasso.solvers.slots_in_use import ColumnsInUse, follow_at_capacity
from jaxlasso.solvers.tableau import Tableau, newton_step, pivoted_on, pivoted_rows
from jaxlasso.solvers.working_set import ModelStep, Proposal, StepFromImbalance, Task, WorkingSet

# The tableau's ridge term serves down to this share of its alpha. Below, iterating on it is slow.
_RIDGE_REACH = 0.5
# That iteration aims this far inside `tol`.
_INNER_PRECISION = 1e-3
# Rows that are added to a tableau are off by the rounding error times the size of its inverse.
# From this size on, it is rebuilt and not added to.
_FRAGILE = 1e7
# A tableau is worn once its answer misses the true gradient by this share of the data's size.
_WORN = 1e-5
# Two inverses are about as large if they are within this factor.
_SIMILAR = 100

_NO_DAMAGE: Any = (np.False_,) * 4
_compiled_follow = compiled_for_numpy(homotopy.follow)


class _Members(NamedTuple):
    """The parts of a `PivotSet` that change when features join it."""

    features: Array
    cache: Any
    tableau: Array
    sign: Array
    resting: Array | None


@pytree
class PivotSet(WorkingSet):
    cache: Any
    """What the design keeps for these slots, such as their columns."""
    tableau: Tableau
    sign: PerSlot
    """The side of 0 that each basic slot is on, and 0 for the others."""
    size: Scalar
    """How many slots, from the first, are in use. The work of a round depends on this alone."""
    ridge_alpha: Scalar
    """The alpha whose ridge term is on the tableau's diagonal."""
    updated_by_inverse: Scalar
    """Whether it has been updated through an explicit inverse: by new features, or by a block."""
    fragile: Scalar
    """Whether its inverse is so large that features which join it would get wrong rows."""
    worn: Scalar
    """Whether it has lost so many digits that it must be rebuilt."""
    blocks_disabled: Scalar
    """Whether any tableau so far was fragile or failed. Blocks are too inexact from then on."""
    resting: Annotated[Array | None, "slots"] = None
    """If there may be caps, the coefficient of each slot that is not basic."""

    has_tableau: ClassVar[bool] = True

    @property
    def held(self) -> Array:
        """Not 0 for the slots that are in the model, which must keep their features."""
        return self.sign if self.resting is None else self.sign + self.resting

    @classmethod
    def start(cls, problem: Problem, stage: Stage, previous: Any) -> "PivotSet":
        design, xp = problem.design, namespace(problem.alpha)
        if not isinstance(previous, cls):
            nothing = xp.zeros(0, "int32"), None, xp.zeros((0, 0)), xp.zeros(0)
            previous = cls(*nothing, xp.zeros((), "int32"), xp.zeros(()), *_NO_DAMAGE)
            previous = replace(previous, resting=xp.zeros(0) if problem.penalty.has_caps else None)
        length = room_for(previous.size, stage.capacity)
        return replace(
            previous,
            features=padded(previous.features, (length,), design.n_features),
            cache=design.resized_cache(previous.cache, length),
            tableau=padded(previous.tableau, (length, length)),
            sign=padded(previous.sign, (length,)),
            resting=jax.tree.map(lambda resting: padded(resting, (length,)), previous.resting),
        )

    def rebuilt_if_needed(
        self,
        problem: Problem,
        stage: Stage,
        alpha: Array,
        stale: Array,
        candidates: Candidates | None,
    ) -> tuple[Self, Any]:
        xp, n_features, ridges = namespace(alpha), problem.design.n_features, problem.penalty.ridges
        reach: Any = 0.0
        stale = damaged = stale | self.worn
        if candidates is not None and not known(~self.fragile):
            outside = candidates.best_outside(self.features) > candidates.alpha
            stale = damaged = damaged | (self.fragile & outside)
        if ridges is not None:
            reach = _RIDGE_REACH * ridges.any()
            stale = damaged | (alpha < reach * self.ridge_alpha)

        def with_every_feature() -> Any:
            features, size = xp.arange(n_features, dtype="int32"), xp.int32(n_features)
            cache, gram = problem.design.gram(None)
            gram = gram if ridges is None else gram + xp.diag(alpha * ridges)
            sign = xp.zeros(n_features)
            resting = None if self.resting is None else sign
            whole = type(self)(features, cache, gram, sign, size, alpha, *_NO_DAMAGE)
            return replace(whole, resting=resting)

        if known(~stale):
            return self, reach * self.ridge_alpha
        if stage.complete:
            result = cond(stale, with_every_feature, lambda: self)
        else:
            size = self.size * ~stale
            kept = slice(room_for(size, stage.capacity))
            result = replace(
                self,
                features=xp.where(stale, n_features, self.features[kept]),
                tableau=self.tableau[kept, kept],
                sign=self.sign[kept] * ~stale,
                resting=None if self.resting is None else self.resting[kept] * ~stale,
                size=size,
                ridge_alpha=choose(stale, alpha, self.ridge_alpha),
                updated_by_inverse=self.updated_by_inverse & ~stale,
                fragile=self.fragile & ~stale,
            )
        blocks_disabled = self.blocks_disabled | (damaged & (self.size > 0))
        return replace(result, blocks_disabled=blocks_disabled), reach * result.ridge_alpha

    def selected(self, problem: Problem, stage: Stage, candidates: Candidates) -> Self:
        """NumPy's arrays grow to `size`. JAX's have a fixed length, of which `size` is used."""
        xp, quota = namespace(self.sign), candidates.quota(problem, stage)
        size = capacity_for(xp.maximum(candidates.n_support + quota, self.size), stage.sizes)
        # After a rebuild, the support itself has to come back in.
        quota = (quota + candidates.n_support * (self.size == 0)) * ~self.fragile
        if known(quota == 0):
            return self
        length = room_for(size, stage.capacity)
        batch = int(quota) if on_host(quota) else batch_size(stage)

        def admit(old: _Members, slots: Array, entering: Array) -> _Members:
            length = max(len(old.features), room_for(slots.max() + 1, stage.capacity))
            features = put(padded(old.features, (length,)), slots, entering)
            sign = padded(old.sign, (length,))
            cache = problem.design.cached(old.cache, features, slots)

            def new_rows(size: int) -> tuple[Array, Array]:
                gram_rows = problem.design.gram_rows(cache, features[:size], slots)
                rows, corner = pivoted_rows(old.tableau, sign != 0, slots, gram_rows)
                return padded(rows, (len(slots), length)), corner

            rows, corner = at_capacity(new_rows, size, stage.sizes)
            if problem.penalty.ridges is not None:
                corner += xp.diag(self.ridge_alpha * take(problem.penalty.ridges, entering))
            # Any asymmetry here would grow with every pivot.
            tableau = with_rows_and_columns(old.tableau, slots, rows, (corner + corner.T) / 2)
            resting = None if old.resting is None else padded(old.resting, (length,))
            return _Members(features, cache, tableau, sign, resting)

        def admit_batch(old: _Members, n_offered: Any, n_admitted: Any) -> tuple:
            held = replace(self, sign=old.sign, resting=old.resting).held != 0
            slots, entering, n_entering = candidates.replacements(
                old.features, held, size, length, min(batch, length)
            )
            # A set is never empty, even if every feature is excluded.
            n_entering = xp.maximum(n_entering, self.size + n_offered == 0)
            pairs = first_indices(slots, n_entering), first_indices(entering, n_entering)
            new = updated_if(n_entering > 0, lambda old: admit(old, *pairs), old)
            return new, n_offered + batch, n_admitted + n_entering

        members, _, n_admitted = while_loop(
            lambda run: (run[1] < quota) & (run[2] == run[1]),
            lambda run: admit_batch(*run),
            (
                _Members(self.features, self.cache, self.tableau, self.sign, self.resting),
                np.int32(0),
                np.int32(0),
            ),
        )
        updated_by_inverse = self.updated_by_inverse | ((n_admitted > 0) & (self.size > 0))
        size = xp.minimum(size, len(members.features)).astype("int32")
        return replace(self, **members._asdict(), size=size, updated_by_inverse=updated_by_inverse)

    def _uses_blocks(self, problem: Problem, stage: Stage) -> bool:
        suits = stage.method == "blocks" and not self.blocks_disabled and self.resting is None
        return suits and prefers_blocks(int(self.size), len(problem.alpha))

    def _answers(self, problem: Problem, stage: Stage, task: Task) -> homotopy.Answers:
        """Hand the task to the stage's inner solver."""
        ridges, start = problem.penalty.ridges, task.coef
        # With nothing pivoted the solve starts from 0, whatever the last round reached.
        correlation = choose(count(self.held) > 0, task.correlation, task.null_correlation)
        single, tableau_ridges = len(problem.alpha) == 1, None
        if ridges is not None and not single:
            tableau_ridges = self.ridge_alpha * take(ridges, self.features)
        subproblem = homotopy.Subproblem(
            tableau=self.tableau,
            sign=self.sign,
            coef=start * abs(self.sign),
            correlation=correlation,
            thresholds=task.thresholds,
            ridges=task.penalty.ridges,
            tableau_ridges=tableau_ridges,
            count=task.n_alphas,
            rank=problem.rank,
            slack=task.slack,
            precision=_INNER_PRECISION * task.tol,
            is_retry=task.is_retry,
        )
        if task.penalty.bounds:
            subproblem = subproblem.within(task.penalty.bounds, self.resting)
        assert_shapes(self, subproblem)
        if not on_host(start):
            return follow_at_capacity(subproblem, self.size, stage.capacities)
        if self._uses_blocks(problem, stage) and (found := block_pivots.follow(subproblem, start)):
            return found
        if single:
            # The pivots of one alpha are too few to repay their compilation.
            return homotopy.follow(subproblem)
        capacity = compiled_capacity(stage, len(start))
        return _compiled_follow(subproblem, {"slots": capacity, "alphas": run_length(capacity)})

    def _columns(self, problem: Problem, stage: Stage, size: int) -> Columns:
        if stage.complete and self.cache is None:
            return problem.design
        return problem.design.columns(self.cache, self.features[:size])

    def columns(self, problem: Problem, stage: Stage) -> Columns:
        columns_of = functools.partial(self._columns, problem, stage)
        if on_host(self.sign):
            return columns_of(int(self.size))
        return ColumnsInUse(columns_of, self.size, stage.sizes, len(self.sign))

    def solved(self, problem: Problem, stage: Stage, task: Task) -> tuple[Self, Proposal]:
        answers = self._answers(problem, stage, task)

        def evaluate(size: int) -> tuple[Array, Evaluation]:
            columns = self._columns(problem, stage, size)
            residual, inside = problem.loss.evaluate(columns, answers.coef[:, :size])
            return residual, replace(
                inside, correlation=padded(inside.correlation, answers.coef.shape)
            )

        residual, evaluation = at_capacity(evaluate, self.size, stage.sizes)
        solved_for, last = replace(task.penalty, thresholds=task.thresholds), task.n_alphas - 1
        miss = abs(imbalance(solved_for, answers.coef, evaluation.correlation))
        amplification, miss = reduced((_amplifications(task, answers), miss))
        solved, sensitivity = self._after(problem, stage, answers, amplification, last)
        missed = (at(miss, last) / _WORN) ** 2 > problem.loss.null_value
        proposal = Proposal(answers.coef, residual, evaluation, sensitivity)
        return replace(solved, worn=solved.worn | missed), proposal

    def can_start_from(self, coef: Array) -> Any:
        moved = coef if self.resting is None else coef - self.resting
        return ~self.worn & (count(abs(moved) - self.sign * moved) == 0)

    def with_new_gram(self, model: Problem, stage: Stage, alpha: Array, coef: Array) -> Self:
        xp, ridges = namespace(coef), model.penalty.ridges
        basic = (
            coef != 0 if self.resting is None else model.penalty.subset(self.features).basic(coef)
        )

        def pivoted(size: int) -> tuple[Array, Array]:
            gram = model.design.gram_rows(self.cache, self.features[:size], None)
            if ridges is not None:
                gram += xp.diag(alpha * take(ridges, self.features[:size]))
            tableau, amplification = pivoted_on(gram, basic[:size])
            # Where an explicit inverse has too few digits, single pivots start again from 0.
            is_sound = (amplification < _FRAGILE) & ~self.fragile
            return padded(choose(is_sound, tableau, gram), self.tableau.shape), is_sound

        tableau, is_sound = at_capacity(pivoted, self.size, stage.capacities)
        return replace(
            self,
            tableau=tableau,
            sign=xp.sign(coef) * (basic & is_sound),
            resting=None if self.resting is None else coef * (~basic & is_sound),
            ridge_alpha=alpha,
            updated_by_inverse=is_sound,
            worn=np.False_,
        )

    def stepped(
        self, model: Problem, stage: Stage, task: Task
    ) -> tuple[Self, Array, StepFromImbalance]:
        if not known(self.held.any()):
            # With nothing pivoted, the tableau is the Gram matrix, and leads back to 0.
            at_zero = task.correlation + self.tableau @ task.coef
            if model.penalty.ridges is not None:
                at_zero -= self.ridge_alpha * take(model.penalty.ridges, self.features) * task.coef
            task = task._replace(null_correlation=at_zero)
        answers = self._answers(model, stage, task)
        solved = self._after(model, stage, answers, maximum(_amplifications(task, answers)), 0)[0]
        return solved, answers.coef[0], solved.step_from(stage)

    def step_from(self, stage: Stage) -> StepFromImbalance:
        """That of the tableau as it stands."""

        def step(imbalance: Array) -> ModelStep:
            xp, change = namespace(imbalance), self._newton_step(stage, imbalance)
            vectors = abs(imbalance), abs(change * self.sign), -self.tableau.diagonal()
            unbalanced, length, amplification = reduced(vectors)
            length = choose(self.worn, np.inf, xp.maximum(length, unbalanced))
            return ModelStep(unbalanced, length, xp.maximum(amplification, 1), change)

        return step

    def _newton_step(self, stage: Stage, imbalance: Array) -> Array:
        def step_at(size: int) -> Array:
            basic, own = self.sign[:size] != 0, imbalance[..., :size]
            return padded(newton_step(self.tableau[:size, :size], basic, own), imbalance.shape)

        return at_capacity(step_at, self.size, stage.capacities)

    def _after(
        self,
        problem: Problem,
        stage: Stage,
        answers: homotopy.Answers,
        amplification: Array,
        last: Any,
    ) -> tuple[Self, Callable[[Array], Sensitivity]]:
        """The set at the `last` of some answers, and their sensitivity."""
        xp, loss, diagonal = namespace(self.sign), problem.loss, answers.diagonal
        updated_by_inverse = self.updated_by_inverse | self._uses_blocks(problem, stage)
        untrusted = ~(amplification < _FRAGILE) & updated_by_inverse

        def sensitivity(imbalance: Array) -> Sensitivity:
            # The tableau is the last answer's. It stands for those that were no worse conditioned.
            similar = amplification <= _SIMILAR * at(amplification, last)
            change = solved._newton_step(stage, imbalance)
            step, unbalanced = reduced((abs(change * answers.sign), abs(imbalance)))
            step = xp.maximum(step, unbalanced * xp.where(similar, 1, amplification))
            # A basic slot's diagonal entry is minus the inverse of its pivot.
            pivots = xp.where(diagonal < -homotopy.SMALL_PIVOT, -1 / diagonal, diagonal)
            step = xp.where(untrusted, loss.size(answers.coef), step)
            is_own = xp.arange(len(change), dtype="int32")[:, None] == last
            shift = xp.where(is_own, change, np.nan) if problem.data.has_rows else None
            return Sensitivity(step, amplification, pivots, shift)

        fragile, worn = at(amplification, last) >= _FRAGILE, at(untrusted, last)
        solved = replace(
            self,
            tableau=answers.tableau,
            sign=answers.sign,
            resting=answers.resting,
            updated_by_inverse=updated_by_inverse,
            fragile=fragile,
            worn=worn,
            blocks_disabled=self.blocks_disabled | fragile,
        )
        return solved, sensitivity


def _amplifications(task: Task, answers: homotopy.Answers) -> Array:
    """The diagonal of the inverse Hessian on each answer's support, and 1 elsewhere."""
    return namespace(answers.coef).where(task.penalty.basic(answers.coef), abs(answers.diagonal), 1)
