"""Judging a fold's path by a scikit-learn scorer."""

import copy
import dataclasses
from typing import Any

import numpy as np
from sklearn.metrics import check_scoring

from jaxlasso.api.solution import Solution
from jaxlasso.backend.types import Array
from jaxlasso.solvers.control import Status


@dataclasses.dataclass(frozen=True)
class HeldOutScorer:
    """The data as a scorer takes it."""

    estimator: Any
    X: Any
    y: np.ndarray
    sample_weight: Array | None
    offset: Array | None

    def losses(self, path: Solution, counts: np.ndarray) -> np.ndarray:
        """Minus each model's score, on the rows that a fold holds out so many times."""
        if not isinstance(self.estimator.scoring, str) and not callable(self.estimator.scoring):
            raise ValueError(
                'scoring must be one name, such as "roc_auc", or a function of the estimator, X '
                f"and y, not {self.estimator.scoring!r}."
            )
        scorer = check_scoring(self.estimator, self.estimator.scoring)
        rows = np.repeat(np.arange(len(counts)), counts)
        if not len(rows):
            return np.full(len(path.alpha), np.nan)
        X, y = self.X[rows], self.y[rows]
        options = {} if self.sample_weight is None else {"sample_weight": self.sample_weight[rows]}

        model = copy.copy(self.estimator)
        vars(model).pop("feature_names_in_", None)
        model._held_out_offset = None if self.offset is None else self.offset[rows]
        losses = np.full(len(path.alpha), np.inf)
        for i in np.flatnonzero(path.status != Status.MAX_SUPPORT):
            fitted = {"coef_": path.coef[[i]], "intercept_": path.intercept[[i]]}
            vars(model).update(model._shaped(fitted, False), alpha_=path.alpha[i])
            losses[i] = -scorer(model, X, y, **options)
        return losses
