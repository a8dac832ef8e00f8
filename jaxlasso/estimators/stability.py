"""The selector that keeps the features which most halves of the rows agree on."""

from functools import partial
from typing import Any, Self

import jax
import numpy as np
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from jaxlasso.api.inputs import Inputs
from jaxlasso.api.targets import LossOption
from jaxlasso.api.values import as_count, as_flag, as_numbers
from jaxlasso.estimators.base import Estimator
from jaxlasso.estimators.caller import warn
from jaxlasso.estimators.engine import Engine
from jaxlasso.estimators.invalid import explain_invalid
from jaxlasso.estimators.labels import targets_from_labels
from jaxlasso.estimators.validation import Targets, training_inputs
from jaxlasso.selection.stability import N_ALPHAS, Picking, feature_roles, strata


class StabilitySelection(SelectorMixin, Estimator):
    """Keep the features that are among the first to enter the path on most halves of the rows.

    On average, at most `false_selections` of those kept are noise (Meinshausen and Bühlmann 2010).
    That takes rows to be independent, and noise features to be about equally likely to enter.
    It suits wide data. With few features each half may pick very few, and `fit` warns if the
    signals outnumber those. Parameters that are not described here are `AdaptiveLasso`'s.

    Args:
        false_selections: The mean number of false selections to accept. A larger one lets each
            half pick more features.
        loss: Any that `solve_lasso` takes. For `"logistic"` and `"multinomial"`, `y` is a label for
            each row, and each half gets half of every class.
        threshold: The share of the halves that must pick a feature. It is above 0.5.
        n_subsamples: The number of halves. They are drawn in disjoint pairs.
        weakness: Each half divides each feature's penalty by a random number between this and 1,
            so that no stand-in for a signal is always picked. 1 turns that off.
        adaptive: Whether to use the Adaptive Lasso's path, which is less easily misled by
            correlated columns than the Lasso's. Each half fits its own pilot.
        penalty_weights: A free feature is always kept, and does not count towards the bound.
        feature_groups: Halves then pick whole groups, and `false_selections`, `n_picked_` and
            `bound_` count groups.
        standardize: True by default, so that a column's units give it no advantage.
        random_state: A seed or a `RandomState`, for the halves and their penalties.

    Attributes:
        frequencies_: The share of the halves that picked each feature.
        threshold_: The share that `get_support` and `transform` ask for.
        n_picked_: The most features that each half picked. Its path stopped there.
        bound_: The bound on the mean number of false selections: `false_selections` or less.
        n_iter_: The most rounds that any alpha took.

    Examples:
        >>> import numpy as np
        >>> X, noise = np.split(np.random.default_rng(0).normal(size=(80, 201)), [200], axis=1)
        >>> y = 2 * X[:, 0] - 2 * X[:, 7] + noise[:, 0]
        >>> StabilitySelection(random_state=0).fit(X, y).get_support(indices=True).tolist()
        [0, 7]
    """

    _effort = 100
    solver = "auto"
    stopping = "gap"

    false_selections: float
    threshold: float
    n_subsamples: int
    weakness: float
    adaptive: bool
    random_state: Any

    def __init__(
        self,
        false_selections: float = 1.0,
        *,
        loss: LossOption = "squared",
        threshold: float = 0.75,
        n_subsamples: int = 100,
        weakness: float = 0.7,
        adaptive: bool = True,
        nu: float = 1.0,
        weight_eps: float | None = None,
        pilot: Any = "ridge",
        pilot_alpha: float = 0.01,
        l1_ratio: float = 1.0,
        penalty_weights: Any = None,
        fit_intercept: bool = True,
        standardize: bool = True,
        positive: bool = False,
        bounds: Any = None,
        feature_groups: Any = None,
        tol: float = 1e-4,
        max_iter: int = 1000,
        random_state: Any = None,
        device: Any = "auto",
        gpu_memory_cleanup: bool = False,
        verbose: bool = False,
    ) -> None:
        self._store(locals())

    @property
    def _adaptive(self) -> bool:  # type: ignore
        return as_flag("adaptive", self.adaptive)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _targets(self, y: Any, weights: Any, n_rows: int) -> Targets:
        if self.loss not in ("logistic", "multinomial"):
            return super()._targets(y, weights, n_rows)
        classes, targets = targets_from_labels(self, y, weights, n_rows)
        if self.loss == "logistic" and len(classes) > 2:
            raise ValueError(f'y has {len(classes)} classes. Use loss="multinomial".')
        return targets

    def fit(self, X: Any, y: Any, *, offset: Any = None) -> Self:
        """Count how often each column of `X` is picked for the one target `y`."""
        with self._fitting() as engine:
            inputs, _ = training_inputs(self, X, y, None, offset, reset=True, needs_rows=True)
            self._check(inputs)
            inputs = engine.place(inputs, self.device, self._effort, stays=isinstance(X, jax.Array))
            self._fit(engine, inputs.of_target(0))
        return self

    def _check(self, inputs: Inputs) -> None:
        name, n_rows = type(self).__name__, inputs.X.shape[0]
        as_count("n_subsamples", self.n_subsamples, least=2)
        for option in ("false_selections", "threshold", "weakness"):
            as_numbers(option, getattr(self, option))
        if self.threshold <= 0.5:
            raise ValueError("threshold must be above 0.5: at 0.5 there is no bound.")
        if self.l1_ratio == 0:
            raise ValueError("l1_ratio must be above 0: a ridge fit selects nothing.")
        if inputs.offset is not None and inputs.family.has_class_axis:
            raise ValueError("One offset for all classes changes nothing. Leave it out.")
        if inputs.n_targets > 1:
            raise ValueError(f"{name} takes one target, but y has {inputs.n_targets} columns.")
        if n_rows < 4:
            raise ValueError(f"{name} needs two rows in each half, but X has {n_rows} sample(s).")

    def _fit(self, engine: Engine, inputs: Inputs) -> None:
        model, control = self._model(inputs), self._control(inputs)
        candidates, free, valid = engine.run(feature_roles, inputs, model)
        if not valid:
            explain_invalid(self, inputs)
        if self.fit_intercept and np.unique_counts(strata(inputs)).counts.min() < 2:
            raise ValueError(
                "Each half needs a row of every class, or a count above 0, but y has only one."
            )
        limits = self.false_selections, self.threshold
        picking = Picking.within(*limits, candidates, free, model.penalty.groups, inputs.X.shape[0])

        engine.expect(self.n_subsamples * N_ALPHAS)
        run, random = partial(engine.run, solves=N_ALPHAS), check_random_state(self.random_state)
        frequencies, status, self.n_iter_ = picking.on_halves(
            run, inputs, model, control, self.n_subsamples, self.weakness, random
        )
        self._check_status(inputs, status)
        if picking.is_outnumbered(engine.run, inputs, model, control):
            kind = "groups" if model.penalty.groups else "features"
            warn(
                f"y seems to depend on more {kind} than the {picking.n_picked} that each half "
                "may pick, so even clear signals may not be stable. Raise false_selections, or "
                "test the features with compute_inference=True."
            )
        self.frequencies_, self.threshold_ = np.where(free, 1, frequencies), self.threshold
        self.n_picked_, self.bound_ = picking.n_picked, picking.bound

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.frequencies_ >= self.threshold_
