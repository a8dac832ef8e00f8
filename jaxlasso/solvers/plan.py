"""Every routing decision: Gram matrix or rows, the working set's capacities, pivots or products.

A plan is a tuple of stages. A solve starts on the first, and moves on when its support outgrows
one. Under a trace all are compiled, and only those needed are run.
"""

import contextlib
import contextvars
import dataclasses
import functools
import math
from collections.abc import Generator
from typing import Any, Literal

from jaxlasso.backend.arrays import namespace, on_host
from jaxlasso.objective.problem import Problem

ALPHAS_PER_PASS = 8
"""Alphas that one pass over X checks. Up to about this many cost little more than one."""
COMPILED_SET = 128
"""Up to this many slots a NumPy path uses compiled pivots. Beyond it, blocks are faster."""
MAX_SHARED_GRAM = 4096
"""The most columns whose Gram matrix is formed before it is known to be needed."""

# Alphas in a round, where no pass over X is padded to their number.
_LONG_RUN = 16
# The share of a working set that the support may fill, and the slots that are left for candidates
# in any case.
_FULLNESS = 0.85
_SPARE_SLOTS = 16
# An elastic net's support may outgrow the rows. Up to this multiple of them it still gets pivots.
_RIDGE_EXCESS = 1.25
# Up to this size, a set is so cheap that no smaller one is worth compiling for.
_SMALL_SET = 64
# Up to this size, one capacity serves every support, and a set may hold every feature.
_ONE_CAPACITY = 192
# How far each capacity is above the last. Closer ones waste less on vacant slots, and each takes a
# second to compile. From a large size on, vacant slots cost so much that each is only doubled.
_GROWTH = 3.5
_LARGE_SET = 800
# If the least capacity is large for a tall design, JAX first tries one in this many of its columns.
_SHARE_ON_ROWS = 6
# Numbers that XLA can allocate and clear in a negligible time.
_FREE_STORAGE = 10**6
# Where blocks fail on a large NumPy set, pivots are compiled for a multiple of this many slots.
_PADDING = 256

# Costs, in units of the time for one entry of X'X: of a small fit, of each feature in it, and of
# taking in one violator with its share of the passes.
_FIT_COST = 12_000
_FEATURE_COST = 15
_VIOLATOR_COST = 1000
# A Gram matrix of this many multiplications is too cheap to think about.
_CHEAP_GRAM = 2**25

# Costs, in multiplications of a Hessian's product: of inverting it, for each entry and slot; of a
# Newton step's own calls; and of that step's passes, for each entry of the working set.
_INVERSE_COST = 8.0
_NEWTON_STEP_COST = 8e6
_PASS_COST = 20.0
_MAX_NEWTON_STEPS = 30


@dataclasses.dataclass(frozen=True)
class Stage:
    method: Literal["blocks", "pivots", "groups", "products"]
    """The inner solver. `"blocks"`, for NumPy, uses single pivots unless `prefers_blocks`."""
    capacities: tuple[int, ...]
    """The sizes that the inner solver is compiled for. On NumPy, only a limit."""
    room: int
    """The largest support that stays on this stage."""
    gram: bool = False
    """Whether to form the whole Gram matrix first. The data may be one already."""
    complete: bool = False
    """Whether the set holds every feature from the start, so that none is selected."""

    @property
    def capacity(self) -> int:
        return self.capacities[-1]

    @functools.cached_property
    def sizes(self) -> tuple[int, ...]:
        """The lengths for products with the working set: more, since they are cheap to compile."""
        if self.capacity <= _ONE_CAPACITY:
            return self.capacities
        return tuple(sorted({min(_SMALL_SET, self.capacities[0]), *self.capacities}))

    def longest_run(self, n_alphas: int) -> int:
        """The most alphas that one round may try."""
        if self.method == "products":
            return 1
        if self.complete:
            return min(run_length(self.capacity), n_alphas)
        # JAX pads every run to this length, so it gets a shorter one.
        return min(_LONG_RUN if self.method == "blocks" else ALPHAS_PER_PASS, n_alphas)

    def form_of(self, problem: Problem) -> Problem:
        """The problem with its design in the form that this stage works on."""
        if self.gram:
            return problem.summarised()
        many_products = self.method == "products" and self.complete and not problem.penalty.smooth
        return problem.for_products() if many_products else problem


Plan = tuple[Stage, ...]


def plan_for(problem: Problem, max_support: int | None = None) -> Plan:
    design, penalty, n_features = problem.design, problem.penalty, problem.design.n_features
    has_ridge, limit = penalty.ridges is not None, n_features
    if penalty.smooth:
        # With no ridge term either, this is the few free features of `alpha_max`.
        gram = has_ridge and problem.data.can_summarise
        return (Stage("products", (n_features,), n_features, gram, complete=True),)
    group_size = penalty.largest_group
    if max_support is not None:
        limit = min(max_support + max(max_support // 4, _SPARE_SLOTS, group_size), n_features)
    # Without a ridge term, no support needs more features, or groups, than there are rows.
    most = max(_RIDGE_EXCESS * design.n_rows, _ONE_CAPACITY) if has_ridge else design.n_rows
    # A coefficient on a cap needs a slot, but takes none of the rank.
    most = n_features if penalty.has_caps else most * group_size
    needed = max(math.ceil(most / _FULLNESS), int(most) + max(_SPARE_SLOTS, group_size))
    top = min(needed, limit, design.gram_limit)
    last_room = n_features if limit == n_features else limit - group_size
    exact_stages = _group_stages if penalty.groups else _pivot_stages
    # Copies of a group may share its coefficients, so the rows do not bound their support.
    if top == limit or (top == needed and not has_ridge and not penalty.groups):
        *stages, last = exact_stages(problem, top)
        return (*stages, dataclasses.replace(last, room=last_room))
    stages = exact_stages(problem, top) if top >= max(_SMALL_SET, 2 * group_size) else []
    if (subset := min(design.subset_size, limit, n_features - 1)) >= group_size:
        stages.append(Stage("products", (subset,), _room(subset, group_size)))
    return (*stages, Stage("products", (n_features,), last_room, complete=True))


def _pivot_stages(problem: Problem, top: int) -> list[Stage]:
    """Stages whose capacities reach `top`."""
    n_rows = problem.design.n_rows
    n_features = problem.design.n_features
    n_alphas = len(problem.alpha)
    # On NumPy a working set is only as long as it needs to be, so one capacity serves for all.
    any_length, can_form_gram = on_host(problem.alpha), problem.data.can_summarise
    method: Any = "blocks" if any_length else "pivots"
    gram = can_form_gram and gram_pays(n_rows, n_features, n_alphas)
    # Another loss never forms a Gram matrix, but pays as much for each Hessian of all features.
    is_worth_all = gram or not can_form_gram
    if any_length and not problem.loss.is_quadratic:
        is_worth_all = n_rows * n_features**2 <= _CHEAP_GRAM * min(n_alphas, ALPHAS_PER_PASS)
    if top == n_features <= _ONE_CAPACITY and is_worth_all:
        return [Stage(method, (top,), top, gram, complete=True)]

    # Tall data starts on its rows, in case the support stays too small to repay the Gram matrix.
    # Once the set would hold half of the columns, it has formed much of that matrix anyway.
    capacities, most_on_rows = _capacities_up_to(top), 0 if gram else top
    if can_form_gram and not gram and 2 * top > n_features:
        most_on_rows = n_features // 2
        if capacities[0] > 2 * n_features // _SHARE_ON_ROWS and not any_length:
            most_on_rows = n_features // _SHARE_ON_ROWS
            capacities.insert(0, most_on_rows)
    if any_length:
        capacities = sorted({most_on_rows, top} - {0})

    # A stage allocates its largest capacity at once, so a large one waits until it may be needed.
    # Beside the passes over X, a quarter of its size is also negligible.
    stages, budget = [], max(_FREE_STORAGE, n_rows * n_features // 4)
    while capacities:
        on_gram = capacities[0] > most_on_rows
        first, *others = (size for size in capacities if (size > most_on_rows) == on_gram)
        cached_rows = 0 if on_gram else n_rows
        own = (first, *(size for size in others if size * (size + cached_rows) <= budget))
        stages.append(Stage(method, own, int(_FULLNESS * own[-1]), on_gram))
        capacities = capacities[len(own) :]
    return stages


def _group_stages(problem: Problem, top: int) -> list[Stage]:
    """The same for a group penalty, where each capacity is a stage of its own."""
    n_rows, n_features = problem.design.n_rows, problem.design.n_features
    group_size, can_form_gram = problem.penalty.largest_group, problem.data.can_summarise
    gram = can_form_gram and gram_pays(n_rows, n_features, len(problem.alpha))
    if top == n_features <= _ONE_CAPACITY and (gram or n_features <= _SMALL_SET):
        return [Stage("groups", (top,), top, gram, complete=True)]
    capacities = [top]
    if on_host(problem.alpha):
        capacities[:0] = [n_features // 2] * (can_form_gram and not gram and top == n_features)
    else:
        while capacities[0] > _ONE_CAPACITY:
            capacities.insert(0, max(int(capacities[0] / _GROWTH), _SMALL_SET))
    return [
        Stage("groups", (size,), _room(size, group_size), gram or (can_form_gram and is_most))
        for size, is_most in ((size, 2 * size > n_features) for size in capacities)
        if size == top or size >= 2 * group_size
    ]


def _room(capacity: int, group_size: int) -> int:
    return min(int(_FULLNESS * capacity), capacity - group_size)


def _capacities_up_to(top: int) -> list[int]:
    sizes = [top]
    while sizes[0] > _ONE_CAPACITY:
        below = 16 * round(sizes[0] / (_GROWTH if sizes[0] < _LARGE_SET else 2) / 16)
        sizes.insert(0, max(below, min(_ONE_CAPACITY, sizes[0] // 2)))
    return sizes


def gram_pays(n_rows: int, n_features: int, n_fits: float) -> bool:
    """Whether so many fits cost more than a dense matrix's Gram matrix, however few they select."""
    cheap = n_rows * n_features**2 <= _CHEAP_GRAM
    repaid = n_features**2 <= n_fits * (_FIT_COST + _FEATURE_COST * n_features)
    return n_features <= min(n_rows, MAX_SHARED_GRAM) and (cheap or repaid)


def gram_pays_by_now(n_features: int, n_support: Any, n_violators: Any) -> Any:
    """Whether the rounds that lie ahead cost more than the Gram matrix of a tall design."""
    # Most violators go once a few of them are taken in.
    ahead = namespace(n_violators).minimum(n_violators, 3 * n_support + _SPARE_SLOTS)
    return ahead * (_VIOLATOR_COST + 4.0 * n_support) > float(n_features) ** 2


def hessian_cost(n_rows: int, n_slots: Any) -> Any:
    """That of a new Hessian on a working set, in Newton steps."""
    products = 1.0 * n_slots * n_slots * (n_rows + _INVERSE_COST * n_slots)
    return 2 + products / (_NEWTON_STEP_COST + _PASS_COST * n_rows * n_slots)


def max_newton_steps(stage: Stage) -> int:
    """The most for one alpha in a round. A step by products costs more than the rest of one."""
    return 1 if stage.method == "products" else _MAX_NEWTON_STEPS


def compiled_capacity(stage: Stage, size: int) -> int:
    """The length that a NumPy set is padded to for compiled pivots, whatever the data's shape."""
    least = _SMALL_SET if stage.capacity <= _SMALL_SET else COMPILED_SET
    return least if size <= least else _PADDING * math.ceil(size / _PADDING)


def prefers_blocks(size: int, n_alphas: int) -> bool:
    """On NumPy: whether blocks beat single pivots, which must first be compiled."""
    return n_alphas == 1 or size > COMPILED_SET


def run_length(capacity: int) -> int:
    """The most alphas that the pivots of one capacity take at a time."""
    return 128 if capacity <= _SMALL_SET else _LONG_RUN


_forced: contextvars.ContextVar[Plan | None] = contextvars.ContextVar("plan", default=None)


@contextlib.contextmanager
def forcing(*plan: Stage) -> Generator[None]:
    """Use `plan` for every solve with an L1 term that is run or traced inside: for tests."""
    token = _forced.set(plan)
    try:
        yield
    finally:
        _forced.reset(token)


def forced_plan() -> Plan | None:
    return _forced.get()
