"""What the `"auto"` loop asks of a working set and its inner solver."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

from jaxlasso.backend.types import Array, PerSlot, pytree
from jaxlasso.designs.base import Columns
from jaxlasso.objective.losses import Evaluation
from jaxlasso.objective.optimality import Sensitivity
from jaxlasso.objective.penalties import Penalty
from jaxlasso.objective.problem import Problem
from jaxlasso.solvers.candidates import Candidates
from jaxlasso.solvers.plan import Stage


class Task(NamedTuple):
    """What an inner solver is given in one round. Arrays are over the slots."""

    alphas: Array
    penalty: Penalty
    """With a row for each alpha to try."""
    thresholds: Array
    """Those to solve for: higher than the penalty's while much of the support is still outside."""
    n_alphas: Any
    """How many rows to solve."""
    coef: Array
    """The point that the last round reached."""
    correlation: Array
    null_correlation: Array
    """That of the model with no features."""
    intercept: Array | None
    slack: Array
    """The rounding error in a correlation."""
    is_first: Any
    """Whether this is the first round at its alpha."""
    is_retry: Array
    """Whether several in a row have improved nothing."""
    tol: Array


class Proposal(NamedTuple):
    """An inner solver's answers, which the loop has yet to test."""

    coef: Array
    """A row for each alpha, and a column for each slot."""
    residual: Array
    evaluation: Evaluation
    """The loss at `coef`, and its gradient on the slots."""
    sensitivity: Callable[[Array], Sensitivity]
    """Of the true imbalance at `coef`."""


class ModelStep(NamedTuple):
    """What an inner solver's Hessian says of an imbalance at one alpha."""

    unbalanced: Array
    """The imbalance's largest entry."""
    length: Array
    """That of the Newton step which cancels it."""
    amplification: Array
    """As in `Sensitivity`."""
    change: Array | None
    """The tableau's `newton_step`, if there is a tableau."""


StepFromImbalance = Callable[[Array], ModelStep]


@pytree
class WorkingSet:
    """Some features, and whatever an inner solver keeps about them from round to round."""

    has_tableau: ClassVar[bool] = False

    features: PerSlot

    @classmethod
    def start(cls, problem: Problem, stage: Stage, previous: Any) -> "WorkingSet":
        """The set for a new stage. It may take over what the `previous` stage's set knows."""
        raise NotImplementedError

    def rebuilt_if_needed(
        self,
        problem: Problem,
        stage: Stage,
        alpha: Array,
        stale: Array,
        candidates: Candidates | None,
    ) -> tuple[Self, Any]:
        """The set, rebuilt if it is `stale`, and the least alpha it can go to from `alpha`."""
        return self, 0.0

    def selected(self, problem: Problem, stage: Stage, candidates: Candidates) -> Self:
        """The set with the whole support in it, and the best of the other candidates."""
        raise NotImplementedError

    def solved(self, problem: Problem, stage: Stage, task: Task) -> tuple[Self, Proposal]:
        raise NotImplementedError

    # What `NewtonSet` asks of the set that it hands its quadratic models to.

    def columns(self, problem: Problem, stage: Stage) -> Columns:
        raise NotImplementedError

    def can_start_from(self, coef: Array) -> Any:
        """Whether what it keeps of the model's Gram matrix suits a solve from `coef`."""
        raise NotImplementedError

    def with_new_gram(self, model: Problem, stage: Stage, alpha: Array, coef: Array) -> Self:
        """The same features under a model with another Gram matrix, ready to start from `coef`."""
        return self

    def stepped(
        self, model: Problem, stage: Stage, task: Task
    ) -> tuple[Self, Array, StepFromImbalance]:
        """`solved` at one alpha, without the evaluation: the set, the answer, and its next step."""
        raise NotImplementedError
