import jax
import numpy as np
import pytest

from jaxlasso.api.inputs import Inputs
from jaxlasso.api.options import model_from
from jaxlasso.objective.problem import penalise
from jaxlasso.solvers.plan import plan_for


def traced_plan(shape, n_alphas=1, l1_ratio=1.0, max_support=None):
    plans = []

    def plan(X, y, alphas):
        penalty = model_from(shape[1], l1_ratio, None, True, False, False).penalty
        problem = penalise(Inputs.of(X, y, None).prepared(True, n_fits=0), penalty, alphas)
        plans.append(plan_for(problem, max_support))

    shapes = shape, shape[:1], (n_alphas,)
    jax.eval_shape(plan, *(jax.ShapeDtypeStruct(size, np.float64) for size in shapes))
    return plans[0]


@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        ((442, 10), {}, "pivots (10,) gram"),
        ((150, 700), {}, "pivots (177,)"),
        ((500, 2000), {}, "pivots (192, 589)"),
        ((500, 2000), {"max_support": 40}, "pivots (56,)"),
        ((150, 700), {"l1_ratio": 0.5}, "pivots (113, 226); products (700,)"),
        ((150, 700), {"l1_ratio": 0}, "products (700,)"),
        ((50_000, 200), {}, "pivots (33,); pivots (100, 200) gram"),
        ((50_000, 200), {"n_alphas": 100}, "pivots (100, 200) gram"),
    ],
)
def test_routes(shape, options, expected):
    stages = (f"{s.method} {s.capacities}{' gram' * s.gram}" for s in traced_plan(shape, **options))
    assert "; ".join(stages) == expected


@pytest.mark.parametrize(
    "shape", [(5, 1), (3, 900), (193, 193), (900, 1000), (9000, 9000), (10**6, 300)]
)
def test_capacities_rise_and_the_last_stage_takes_any_support(shape):
    plan = traced_plan(shape)
    capacities = [size for stage in plan for size in stage.capacities]
    assert capacities == sorted(set(capacities))
    assert capacities[-1] >= min(shape)
    assert plan[-1].room == shape[1]
