"""Selectors that ask a fitted model which columns it used."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from peewit.errors import PeewitError
from peewit_trainer.data.dataset import Array, merge_duplicates
from peewit_trainer.select.base import Ranking, Rows, Selector, best_first

CAREFUL_STEPS = 5  # the last columns go one at a time
NEGLIGIBLE = 0.02  # the most importance that one step may remove, before that


@dataclass(repr=False, eq=False)
class RecursiveElimination(Selector):
    """Fits a decision tree, drops its least important columns, and repeats.

    Far from `k`, a step drops several columns that together hardly matter. `exact` drops one a step throughout, as
    scikit-learn's RFE does. `tree` holds the tree's parameters.
    """

    k: int | None = None
    seed: int = 42
    exact: bool = False
    tree: dict[str, Any] | None = None

    def _rank(self, rows: Rows) -> Ranking:
        values, target, weights = rows.values, rows.target, rows.weights
        if not self.exact and not self.tree:  # a full tree cannot tell copies of a row from its weight
            distinct, weights = merge_duplicates(values, target, weights)
            values, target = values[distinct], target[distinct]
        values = np.asfortranarray(values)
        size = self._size() or 1
        columns = np.arange(values.shape[1])
        dropped: Ranking = []
        while True:
            tree = DecisionTreeClassifier(**{"random_state": self.seed} | (self.tree or {}))
            importance = tree.fit(values[:, columns], target, sample_weight=weights).feature_importances_
            if len(columns) == size:
                return [(int(columns[index]), score) for index, score in best_first(importance)] + dropped[::-1]
            weakest = np.argsort(importance, kind="stable")
            negligible = int(np.searchsorted(importance[weakest].cumsum(), NEGLIGIBLE))
            most = min(len(columns) - size - CAREFUL_STEPS, max(len(columns) // 4, int((importance == 0).sum())))
            leaving = weakest[: 1 if self.exact else max(1, min(negligible, most))]
            dropped += [(int(columns[index]), float(importance[index])) for index in leaving]
            columns = np.delete(columns, leaving)


@dataclass(repr=False, eq=False)
class Importance(Selector):
    """Ranks by a random forest's impurity, a logistic regression's mean absolute weight, or XGBoost's gain."""

    method: str = "forest"
    k: int | None = None
    seed: int = 42

    def _rank(self, rows: Rows) -> Ranking:
        return best_first(self._importance(rows).astype(np.float64))

    def _importance(self, rows: Rows) -> Array:
        if self.method == "logistic":
            standard = StandardScaler().fit_transform(rows.values)
            regression = LogisticRegression(max_iter=200).fit(standard, rows.target, sample_weight=rows.weights)
            return np.abs(regression.coef_).mean(axis=0)
        model = RandomForestClassifier(random_state=self.seed) if self.method == "forest" else self._xgboost()
        return np.nan_to_num(model.fit(rows.values, rows.target, sample_weight=rows.weights).feature_importances_)

    def _xgboost(self) -> Any:
        try:
            from xgboost import XGBClassifier
        except (ImportError, ValueError) as error:  # its own error for a missing OpenMP library is a ValueError
            raise PeewitError("xgboost does not load; install it, and on macOS also `brew install libomp`") from error
        return XGBClassifier(random_state=self.seed, n_jobs=1, importance_type="gain")
