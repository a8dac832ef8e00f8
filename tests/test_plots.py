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


X, y = simulated(60, 8)


@pytest.fixture
def model():
    frame = pd.DataFrame(X, columns=NAMES)
    return jl.LassoCV(compute_inference=True).fit(frame, y + X[:, :2].sum(1))


def _legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


per_std_or_not = pytest.mark.parametrize(("per_std", "scale"), [(True, X.std(0)), (False, 1)])


@per_std_or_not
def test_the_path_shows_each_named_coefficient(model, per_std, scale):
    ax = plt.subplots()[1]
    assert jl.plot_path(model, per_std=per_std, ax=ax) is ax
    by_size = np.argsort(-abs(model.coef_ * scale))
    assert _legend(ax) == [*np.take(NAMES, by_size), "chosen alpha"]
    drawn = np.transpose([line.get_ydata() for line in ax.lines[1:-1]])
    np.testing.assert_allclose(drawn, (model.coef_path_ * scale)[: len(drawn), by_size])
    assert _legend(jl.plot_path(model, max_labels=3))[3] == "5 more"


@pytest.mark.parametrize("plot", ["plot_path", "plot_selection"])
def test_model_sizes_run_along_the_top_and_a_flat_tail_is_cut(plot):
    model = jl.AdaptiveLassoIC(eps=1e-12).fit(X, y)
    ax = getattr(jl, plot)(model)
    (top,) = ax.child_axes
    sizes = dict(zip(model.alphas_, np.count_nonzero(model.coef_path_, axis=1), strict=True))
    shown = [int(label.get_text()) for label in top.get_xticklabels()]
    assert shown == [sizes[alpha] for alpha in top.get_xticks()]
    assert model.alphas_[60] < min(ax.get_xlim()) < model.alpha_


def test_the_selection_curve(model):
    ax = jl.plot_selection(model)
    drawn = ax.lines[0].get_ydata()
    np.testing.assert_allclose(drawn, model.mse_path_.mean(1)[: len(drawn)])
    assert [line.get_xdata()[0] for line in ax.lines[1:]] == [model.alpha_, model.alpha_one_se_]


@per_std_or_not
def test_the_intervals(model, per_std, scale):
    ax = jl.plot_coefficients(model, per_std=per_std)
    shown = [NAMES.index(label.get_text()) for label in ax.get_yticklabels()]
    assert shown == np.argsort(model.inference_.coef * scale).tolist()
    bars = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(bars, (model.inference_.conf_int.T * scale).T[shown])


def test_a_criterion_a_second_target_and_an_empty_model():
    X, y = simulated(30, 100)
    model = jl.AdaptiveLassoIC(compute_inference=True).fit(X, np.c_[y, np.ones(30)])
    assert jl.plot_selection(model).lines[1].get_xdata()[0] == model.alpha_[0]
    assert jl.plot_selection(model, target=1).get_ylabel() == "g-prior BIC"
    assert _legend(jl.plot_path(model, target=1)) == ["chosen alpha"]
    assert jl.plot_coefficients(model, target=1).get_title() == "No feature was selected"


@pytest.mark.filterwarnings("ignore:y seems to depend on more features")
def test_the_stable_features():
    selector = jl.StabilitySelection(3, n_subsamples=20, random_state=0)
    ax = jl.plot_stability(selector.fit(pd.DataFrame(X, columns=NAMES), y), max_features=5)
    shown = [NAMES.index(label.get_text()) for label in ax.get_yticklabels()]
    assert [bar.get_width() for bar in ax.patches] == selector.frequencies_[shown].tolist()
    assert selector.frequencies_[shown].tolist() == sorted(selector.frequencies_)[-len(shown) :]
    assert ax.lines[0].get_xdata()[0] == 0.75


def test_a_target_that_does_not_exist(model):
    with pytest.raises(ValueError, match="fitted on one target"):
        jl.plot_path(model, target=1)


def test_pure_results():
    X, y = simulated(30, 8)
    result = jl.cross_validate(X, y, [0.1, 0, 1.0], folds=3)
    assert jl.plot_selection(result).lines[1].get_xdata()[0] == result.best_alpha()
    fold = jl.Solution(**{name: field[0] for name, field in vars(result.paths).items()})
    assert sorted(_legend(jl.plot_path(fold, feature_names=NAMES))) == sorted(NAMES)
    raw, scaled = (jl.plot_path(fold, X=data) for data in (None, X))
    assert raw.get_ylabel() == "coefficient per unit"
    assert scaled.get_ylabel() == "coefficient per standard deviation"
    ends = sorted(abs(line.get_ydata()[-1]) for line in scaled.lines[1:])
    np.testing.assert_allclose(ends, np.sort(abs(fold.coef[1]) * X.std(0)))


@pytest.mark.parametrize(
    "plot", ["plot_path", "plot_selection", "plot_coefficients", "plot_stability"]
)
def test_the_wrong_kind_of_model_is_named(plot):
    with pytest.raises(ValueError, match="This Lasso has no"):
        getattr(jl, plot)(jl.Lasso().fit(*simulated(30, 8)))
