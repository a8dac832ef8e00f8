"""The two solves that all others are made of, each with its rules for `vmap` and derivatives."""

import dataclasses

import jax

from jaxlasso.problem.arrays import Array, on_host
from jaxlasso.problem.batching import any_batched, batched_as_rows, batched_together
from jaxlasso.problem.data import repays_gram
from jaxlasso.problem.objective import Problem
from jaxlasso.solvers.control import Control, Fit
from jaxlasso.solvers.plain import solve_plain
from jaxlasso.solvers.ridge import RidgeFactor, for_factoring, solve_direct
from jaxlasso.solvers.tuned import solve_tuned
from jaxlasso.solves.derivatives import differentiable, solve_on_all, solve_on_support


def _run(alphas: Array, problem: Problem, init: Array | None, control: Control) -> Fit:
    solver = solve_tuned if control.solver == "auto" else solve_plain
    return solver(problem.at(alphas), init, control)


def _run_ridge(problem: Problem, control: Control) -> Fit:
    problem = for_factoring(problem)
    factor = RidgeFactor.of(problem.design, problem.ridges[0], problem.excluded)
    return solve_direct(problem, factor, control)


def _shares_factor(batched: Problem, control: Control) -> bool:
    return not any_batched(dataclasses.replace(batched, response=None, valid=None))  # type: ignore[arg-type]


def _share_gram(size: int, in_batched: list, args: tuple) -> tuple[list, tuple]:
    """Many problems on one tall `X` are cheaper by its whole Gram matrix."""
    flags, problem = in_batched[1], args[1]
    if any_batched(flags.design) or not repays_gram(size, problem.design.n_features):
        return in_batched, args
    problem = problem.summarised()
    flags = dataclasses.replace(flags, design=jax.tree.map(lambda _: False, problem.design))
    return [in_batched[0], flags, *in_batched[2:]], (args[0], problem, *args[2:])


# A batch of alphas alone becomes a longer path, which the solvers sort and warm-start.
_batched_run = batched_as_rows(_run, _share_gram)
_traced_run = differentiable(
    lambda problem, init, control: _batched_run(problem.alpha, problem.at(None), init, control),
    solve_on_support,
)
_batched_ridge = batched_together(_run_ridge, _shares_factor)
_traced_ridge = differentiable(lambda *args: _batched_ridge(*args), solve_on_all)


def solve(problem: Problem, init: Array | None, control: Control) -> Fit:
    """Solve at each of the vector `problem.alpha`, starting from scaled coefficients `init`."""
    if on_host(problem.l1):
        return _run(problem.alpha, problem, init, control)
    return _traced_run(problem, init, control)


def solve_without_l1(problem: Problem, control: Control) -> Fit:
    """Solve a ridge or least-squares problem at its one alpha: directly, unless told otherwise."""
    if control.solver != "auto":
        return solve(problem, None, control)
    return (_run_ridge if on_host(problem.l1) else _traced_ridge)(problem, control)
