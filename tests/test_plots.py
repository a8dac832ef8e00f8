import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import jaxlasso as jl
from tests.datasets import simulated

NAMES = ["_hidden", r"$\notmath{$", "a", "b", "c", "d", "e", "f"]


@pytest.fixture(autouse=True)
def drawn_and_closed():
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


@pytest.fixture
def model():
    X, y = simulated(60, 8)
    return jl.LassoCV(compute_inference=True).fit(
        pd.DataFrame(X, columns=NAMES), y + X[:, :2].sum(1)
    )


def _legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_the_path_shows_each_named_coefficient(model):
    ax = plt.subplots()[1]
    assert jl.plot_path(model, ax=ax) is ax
    assert sorted(_legend(ax)) == sorted([*NAMES, "chosen alpha"])
    for name, line in zip(_legend(ax)[:-1], ax.lines[1:-1], strict=True):
        np.testing.assert_array_equal(line.get_ydata(), model.coef_path_[:, NAMES.index(name)])
    assert _legend(jl.plot_path(model, max_labels=3))[3] == "5 more"


def test_the_selection_curve(model):
    ax = jl.plot_selection(model)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), model.mse_path_.mean(1)[::-1])
    assert [line.get_xdata()[0] for line in ax.lines[1:]] == [model.alpha_, model.alpha_one_se_]


def test_the_intervals(model):
    ax = jl.plot_coefficients(model)
    shown = [NAMES.index(label.get_text()) for label in ax.get_yticklabels()]
    assert sorted(shown) == np.flatnonzero(model.coef_).tolist()
    bars = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(bars, model.inference_.conf_int[shown])


def test_a_criterion_a_second_target_and_an_empty_model():
    X, y = simulated(30, 100)
    model = jl.AdaptiveLassoIC(compute_inference=True).fit(X, np.c_[y, np.ones(30)])
    assert jl.plot_selection(model).lines[1].get_xdata()[0] == model.alpha_[0]
    assert _legend(jl.plot_path(model, target=1)) == ["chosen alpha"]
    assert jl.plot_coefficients(model, target=1).get_title() == "No feature was selected"


def test_pure_results():
    X, y = simulated(30, 8)
    result = jl.cross_validate(X, y, [0.1, 0, 1.0], folds=3)
    assert jl.plot_selection(result).lines[1].get_xdata()[0] == result.best_alpha()
    fold = jl.Solution(**{name: field[0] for name, field in vars(result.paths).items()})
    assert sorted(_legend(jl.plot_path(fold, feature_names=NAMES))) == sorted(NAMES)


@pytest.mark.parametrize("plot", ["plot_path", "plot_selection", "plot_coefficients"])
def test_the_wrong_kind_of_model_is_named(plot):
    with pytest.raises(ValueError, match="This Lasso has no"):
        getattr(jl, plot)(jl.Lasso().fit(*simulated(30, 8)))
