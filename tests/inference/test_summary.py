import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import jaxlasso as jl
from tests.datasets import simulated


def test_names_stay_text():
    X, y = simulated(50, 3)
    frame = pd.DataFrame(X, columns=["<script>alert(1)</script>", "two\nlines", "R&D"])
    summary = jl.Lasso(0.01, compute_inference=True).fit(frame, y).summary()
    assert "two\\nlines" in str(summary)
    assert "<script>" not in summary._repr_html_()
    assert "R&amp;D" in summary._repr_html_()
    assert list(summary.to_frame().index) == ["(intercept)", *frame.columns]


def test_the_table_and_the_frame_at_another_level():
    X, y = simulated(50, 3)
    model = jl.Lasso(0.01, compute_inference="refit").fit(X, y)
    summary, ols = model.summary(level=0.8), sm.OLS(y, sm.add_constant(X)).fit()
    own = [model.intercept_, *model.coef_]
    expected = np.c_[own, ols.params, ols.bse, ols.tvalues, ols.pvalues, ols.conf_int(0.2)]
    np.testing.assert_allclose(summary.to_frame().drop(columns="aliased"), expected)
    cells = next(line for line in str(summary).splitlines() if line.startswith("x2")).split()
    np.testing.assert_allclose(np.array(cells[1:4], float), expected[3, :3], rtol=1e-3)
    for words in ("[80%", f"R² {ols.rsquared:.3f}", "takes the selection as right"):
        assert words in str(summary)
    assert model.inference_.level == 0.95
    with pytest.raises(ValueError, match="level must be between 0 and 1"):
        model.summary(95)


@pytest.mark.parametrize(("criterion", "name"), [("auto", "g-prior BIC"), ("aic", "AIC")])
def test_it_names_the_criterion_that_was_used_and_each_target(criterion, name):
    X, y = simulated(50, 3)
    model = jl.LassoIC(criterion=criterion, compute_inference="debiased").fit(X, np.c_[y, -y])
    summary = model.set_params(criterion="ebic").summary()
    assert f"chosen by {name}, target 1" in str(summary)
    assert "allow for the search" in str(summary)
    assert "from least squares on all 3." in str(summary)
    frame = summary.to_frame()
    np.testing.assert_allclose(frame.loc[1, "estimate"], -frame.loc[0, "estimate"])


def test_a_feature_that_stands_for_its_copy_is_marked():
    X, _ = simulated(50, 3)
    model = jl.Lasso(0.3, compute_inference=True).fit(X[:, [0, 0, 2]], X.sum(1))
    assert model.summary().to_frame()["aliased"].tolist() == [False, True, False]
    assert str(model.summary()).count("*") == 2


def test_no_r_squared_of_a_model_that_nearly_interpolates():
    rng = np.random.default_rng(0)
    model = jl.Lasso(0.12, compute_inference="refit")
    model.fit(rng.normal(size=(70, 2000)), rng.normal(size=70))
    assert model.inference_.r_squared > 0.9
    assert model.inference_.df_resid > 20
    assert "R²" not in str(model.summary())


def test_no_inference_and_an_unknown_kind():
    X, y = simulated(50, 3)
    model = jl.Lasso(compute_inference=True).fit(X, y)
    with pytest.raises(ValueError, match="compute_inference=True"):
        model.set_params(compute_inference=False).fit(X, y).summary()
    with pytest.raises(ValueError, match='True, False or "refit"'):
        model.set_params(compute_inference="bootstrap").fit(X, y)
