"""Errors say where the bad entry is, and warnings say where the call was."""

import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline

import jaxlasso as jl
from tests.datasets import simulated


@pytest.mark.parametrize(
    "call",
    [
        lambda X, y: jl.Lasso(0.01, max_support=1).fit(X, y),
        lambda X, y: jl.Lasso(0.01, max_support=1).partial_fit(X, y),
        lambda X, y: jl.Lasso(10).fit(X, y).partial_fit(X, y),
        lambda X, y: jl.LassoCV(alphas=[0.01], max_support=1).fit(X, y),
        lambda X, y: jl.LassoIC(alphas=[0.01], max_support=1).fit(X, y),
        lambda X, y: jl.LassoIC(alphas=[0.01], max_support=1).partial_fit(X, y),
        lambda X, y: make_pipeline(jl.Lasso(0.01, max_support=1)).fit(X, y),
    ],
)
def test_a_warning_points_at_the_callers_line(call):
    with pytest.warns((ConvergenceWarning, UserWarning), match="converge|starts again") as caught:
        call(*simulated(40, 5))
    assert {(w.filename, w.lineno) for w in caught} == {(__file__, call.__code__.co_firstlineno)}
