"""Exact solves on a working set, by an active-set method that pivots on the tableau.

The basic slots have a `goal`: their optimum given their signs. Each pivot either walks towards it
until a coefficient reaches 0 and sweeps that slot out, or, once there, sweeps in the slot that
gains most. The objective never rises, the work does not depend on the conditioning, and a slot
whose column the basis already spans is exchanged for another, never divided by.

This is the only part that the host compiles, and it depends on the capacity alone.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jax import lax

from jaxlasso.problem.arrays import Array, divide, epsilon, huge, pytree
from jaxlasso.solvers.tableau import Sweeps, Tableau, at

# A pivot this large is always safe. A smaller one is taken only if it will not be undone at once.
_SAFE_PIVOT = 1e-2
# A pivot below this many units in the last place is rounding error: the column is dependent.
_DEPENDENT_ULPS = 8
# Pivots and corrections allowed for one alpha, per slot. Exact arithmetic needs about two.
_PIVOTS_PER_SLOT = 16
_MIN_PIVOTS = 256


@pytree
class Subproblem:
    """A run of alphas on the slots of a working set."""

    alphas: Array
    count: Array
    """How many of `alphas` to solve."""
    l1: Array
    l2: Array
    swept_alpha: Array
    """The alpha whose ridge term is in the tableau. At a smaller one, solves are iterated."""
    coef: Array
    correlation: Array
    rounding: Array
    precision: Array
    """The relative change at which that iteration stops."""
    positive: Array
    rank: Array
    """The most slots that can be basic. Rounding would otherwise pass one more as independent."""


@pytree
class Answers:
    """One row per alpha."""

    coef: Array
    correlation: Array
    """What the correlations would be if the tableau were exact."""
    settled: Array


@pytree
class _Walk:
    coef: Array
    goal: Array
    """For basic slots, the coefficient aimed at. For the rest, the gradient's pull once there."""
    sign: Array
    basic: Array
    diagonal: Array
    sweeps: Sweeps
    slot: Array
    """The slot to pivot on next, or -1 at the optimum."""
    budget: Array
    room: Array
    """How many more slots can become basic."""


@pytree
class _Tour:
    walk: _Walk
    matrix: Array
    index: Array
    start: Array
    correlation: Array
    arrived: Array
    answers: Answers


def _bounded(thresholds: Array, positive: Array) -> Array:
    """Slots whose objective has a kink at 0, so that a change of sign matters."""
    return (thresholds > 0) | positive


def _next_slot(walk: _Walk, thresholds: Array, task: Subproblem) -> Array:
    """In order of urgency: the first to cross 0, a non-zero one outside the basis, a violator."""
    coef, goal, dependent = walk.coef, walk.goal, _DEPENDENT_ULPS * epsilon(walk.coef.dtype)
    crossing = _bounded(thresholds, task.positive) & (walk.sign * goal <= 0)
    soonest = 1 + divide(abs(goal), abs(coef), otherwise=jnp.inf)
    pull = jnp.where(task.positive, goal, abs(goal))
    violation = jnp.where(coef == 0, pull - thresholds, abs(goal - thresholds * jnp.sign(coef)))
    gain = -jnp.maximum(walk.diagonal, _SAFE_PIVOT) * divide(task.rounding, violation) ** 2
    urgency = jnp.where(violation > task.rounding, gain, -jnp.inf)
    urgency = jnp.where((coef != 0) & (walk.diagonal > dependent), walk.diagonal / 2, urgency)
    urgency = jnp.where(walk.basic, jnp.where(crossing, soonest, -jnp.inf), urgency)
    slot = lax.argmax(urgency, 0, jnp.int32)
    return jnp.where(at(urgency, slot) > -jnp.inf, slot, -1)


def _pivot(walk: _Walk, matrix: Array, thresholds: Array, task: Subproblem) -> _Walk:
    slot, basic, goal = walk.slot, walk.basic, walk.goal
    is_slot = jnp.arange(len(goal), dtype=slot.dtype) == slot
    dependent = _DEPENDENT_ULPS * epsilon(goal.dtype)
    leaving = at(basic, slot)
    spanned = ~leaving & (walk.room <= 0)
    column = jnp.where(spanned & ~basic, 0, walk.sweeps.column(matrix, slot))
    pivot = at(column, slot)
    own_coef, own_goal = at(walk.coef, slot), at(goal, slot)
    own_sign = jnp.where(own_coef == 0, jnp.sign(own_goal), jnp.sign(own_coef))
    own_sign = jnp.where(leaving, at(walk.sign, slot), own_sign)
    own_pull = at(thresholds, slot) * own_sign

    # Walk to the goal, or as far as the leaving slot allows.
    walked = divide(abs(own_coef), abs(own_coef - own_goal))
    coef = jnp.where(leaving, walk.coef + walked * (goal - walk.coef), goal)
    coef = jnp.where(basic, coef, walk.coef)

    # The slot's own move: back to 0 if it leaves, and otherwise to its optimum.
    pivot = jnp.where(leaving, jnp.minimum(pivot, -dependent), jnp.maximum(pivot, dependent))
    pivot = jnp.where(spanned, dependent**2, pivot)
    move = jnp.where(leaving, own_goal, own_goal - own_pull) / pivot
    direction = move * jnp.where(is_slot, 1, -column * basic)
    sign = jnp.where(is_slot, own_sign, walk.sign)
    shrinking = _bounded(thresholds, task.positive) & (sign * direction < 0)
    reach = jnp.where(shrinking, abs(coef / jnp.where(shrinking, direction, 1)), jnp.inf)
    nearest = reach.min()
    blocked = nearest < 1
    sweep = leaving | (pivot > _SAFE_PIVOT) | (~blocked & (pivot > dependent))

    # Without a sweep, move until a slot reaches 0. If none would, the violation is rounding.
    share = jnp.where(sweep, 1, jnp.where(blocked, nearest, 0))
    stepped = jnp.where(blocked & (reach <= nearest), 0, coef + share * direction)
    coef = jnp.where(sweep, jnp.where(is_slot & leaving, 0, coef), stepped)
    own_goal = jnp.where(leaving, own_pull - move, own_coef + move)
    own_goal = jnp.where(sweep, own_goal, own_pull + blocked * (1 - share) * move * pivot)
    goal = jnp.where(~sweep & basic, coef, goal - share * move * column)

    vector = jnp.where(is_slot, jnp.where(leaving, 1, -1), column)
    gain = jnp.where(sweep, 1 / pivot, 0)
    walk = _Walk(
        coef=coef,
        goal=jnp.where(is_slot, own_goal, goal),
        sign=sign,
        basic=basic ^ (is_slot & sweep),
        diagonal=jnp.where(is_slot, jnp.where(sweep, 0, pivot), walk.diagonal) - gain * vector**2,
        sweeps=walk.sweeps.added(slot, vector, gain),
        slot=slot,
        budget=walk.budget - 1,
        room=walk.room + jnp.where(leaving, 1, -1) * sweep,
    )
    return dataclasses.replace(walk, slot=_next_slot(walk, thresholds, task))


def _visit(tour: _Tour, task: Subproblem, budget: int) -> _Tour:
    """Pivot towards the current alpha's optimum, until it is reached or the sweeps are due."""
    walk, alpha = tour.walk, at(task.alphas, tour.index)
    thresholds = jnp.minimum(alpha * task.l1, huge(alpha.dtype))
    ridges = alpha * task.l2

    # Aim at the Newton point, unless this resumes a walk that the sweeps interrupted.
    pull = tour.correlation - ridges * tour.start
    sign = jnp.where(tour.arrived, jnp.where(tour.start < 0, -1, 1), walk.sign)
    newton = walk.sweeps.product(tour.matrix, walk.basic * (pull - thresholds * sign))
    goal = jnp.where(tour.arrived, jnp.where(walk.basic, tour.start, pull) - newton, walk.goal)
    walk = dataclasses.replace(walk, goal=goal, sign=sign, budget=walk.budget - 1)
    walk = lax.while_loop(
        lambda walk: (walk.slot >= 0) & walk.sweeps.has_room & (walk.budget > 0),
        lambda walk: _pivot(walk, tour.matrix, thresholds, task),
        dataclasses.replace(walk, slot=_next_slot(walk, thresholds, task)),
    )

    optimal, exhausted = walk.slot < 0, walk.budget <= 0
    arrived = optimal | exhausted
    coef = jnp.where(optimal & walk.basic, walk.goal, walk.coef)
    correlation = jnp.where(walk.basic, thresholds * walk.sign, walk.goal) + ridges * coef
    excess_ridge = (task.swept_alpha * task.l2 - ridges) * (coef - tour.start)
    lag = jnp.where(abs(excess_ridge) > task.rounding, abs(coef - tour.start), 0).max()
    settled = optimal & (lag <= task.precision * abs(coef).max())
    finished = settled | exhausted
    answers = jax.tree.map(
        lambda rows, row: lax.dynamic_update_index_in_dim(rows, row, tour.index, 0),
        tour.answers,
        Answers(coef, correlation, settled),
    )
    return _Tour(
        walk=dataclasses.replace(walk, coef=coef, budget=jnp.where(finished, budget, walk.budget)),
        matrix=tour.matrix,
        index=tour.index + finished,
        start=jnp.where(arrived, coef, tour.start),
        correlation=jnp.where(arrived, correlation + excess_ridge, tour.correlation),
        arrived=arrived,
        answers=answers,
    )


def _sweeps_held_back(capacity: int) -> int:
    """More make each pivot dearer; fewer make the matrix product less efficient."""
    return min(max(capacity // 16, 16), 64)


def solve_subproblem(tableau: Tableau, task: Subproblem) -> tuple[Tableau, Answers]:
    """Solve each alpha in turn, starting from `task.coef`, whose correlations are given."""
    capacity = len(task.coef)
    budget = max(_MIN_PIVOTS, _PIVOTS_PER_SLOT * capacity)
    no_sweeps = Sweeps.none(_sweeps_held_back(capacity), tableau.matrix)

    def until_sweeps_are_due(tour: _Tour) -> _Tour:
        tour = lax.while_loop(
            lambda tour: (tour.index < task.count) & tour.walk.sweeps.has_room,
            lambda tour: _visit(tour, task, budget),
            tour,
        )
        walk = dataclasses.replace(tour.walk, sweeps=no_sweeps)
        return dataclasses.replace(tour, walk=walk, matrix=tour.walk.sweeps.applied(tour.matrix))

    rows = jnp.zeros((len(task.alphas), capacity), task.coef.dtype)
    diagonal, zero = tableau.matrix.diagonal(), jnp.int32(0)
    room = task.rank - tableau.basic.sum(dtype=task.rank.dtype)
    walk = _Walk(
        task.coef, rows[0], rows[0], tableau.basic, diagonal, no_sweeps, zero, zero + budget, room
    )
    answers = Answers(rows, rows, jnp.zeros(len(rows), bool))
    tour = _Tour(walk, tableau.matrix, zero, task.coef, task.correlation, jnp.bool_(True), answers)
    tour = lax.while_loop(lambda tour: tour.index < task.count, until_sweeps_are_due, tour)
    return Tableau(tour.matrix, tour.walk.basic), tour.answers
