"""Answers that pass every check, although the floating-point type cannot vouch for them."""

from jaxlasso.problem.arrays import Array, cond, divide, namespace
from jaxlasso.problem.objective import Problem

# A penalty whose pull is below this many rounding errors may not choose the support.
_FAINT_PENALTY = 40
# The share of the objective at 0 that a float64 Gram matrix may lose to cancelling coefficients.
_CANCELLATION = 1e-3


def penalty_is_lost(problem: Problem, coef: Array) -> Array:
    """Whether the rows leave a choice to a penalty that is too faint to make it."""
    xp, design = namespace(coef), problem.design
    if design.max_rank == design.n_features:
        return xp.zeros(coef.shape[:-1], bool)
    noise = _FAINT_PENALTY * problem.rounding(coef)

    def on_the_support() -> Array:
        support = (coef != 0).astype(coef.dtype)
        size, l1, l2 = support.sum(-1), support @ problem.l1, support @ problem.l2
        pull = problem.alpha * divide(l1 + l2 * abs(coef).max(-1), size)
        return (pull > 0) & (pull < noise) & (size >= problem.rank - 1)

    possible = problem.alpha * problem.l1.min() < noise
    return cond(possible.any(), on_the_support, lambda: possible)


def is_unresolved(problem: Problem, coef: Array) -> Array:
    """Whether the penalty is lost, or huge coefficients cancel beyond float64's digits."""
    lost = penalty_is_lost(problem, coef)
    if coef.dtype.itemsize < 8:
        return lost
    error = problem.rounding(coef) * (coef * coef).sum(-1) ** 0.5
    return lost | (error > _CANCELLATION * problem.response.mean_square)
