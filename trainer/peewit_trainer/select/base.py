"""What every selector shares."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from peewit.errors import PeewitError
from peewit_trainer.data.dataset import Array, encode, require_two_classes

Ranking = list[tuple[int, float]]  # columns, best first, each with its score


@dataclass
class Rows:
    values: Array
    target: Array  # class numbers from 0
    weights: Array | None = None
    groups: Array | None = None


class Selector(SelectorMixin, BaseEstimator):  # type: ignore[misc]
    """After `fit`, `order_` holds the chosen columns, best first, and `scores_` their scores."""

    k: int | None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        values, labels = validate_data(self, X, y, dtype=np.float32)
        classes, target = encode(labels)
        require_two_classes(classes)
        weights = None if sample_weight is None else np.asarray(sample_weight, np.float64)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # rare classes, slow convergence
            return self._keep(self._rank(Rows(values, target, weights, groups)))

    def accepted_options(self) -> set[str]:
        """The parameters that make a difference to this selector."""
        return set(self.get_params()) - {"method", "k", "seed", "categorical"}

    def _rank(self, rows: Rows) -> Ranking:
        raise NotImplementedError

    def _size(self) -> int | None:
        """`k`, or every column where there are fewer."""
        if self.k is not None and self.k < 1:
            raise PeewitError(f"k must be at least 1, not {self.k}")
        return None if self.k is None else min(self.k, self.n_features_in_)

    def _keep(self, ranking: Ranking) -> Self:
        kept = ranking[: self._size()]
        self.order_ = np.array([column for column, _ in kept], np.int64)
        self.scores_ = np.array([score for _, score in kept], np.float64)
        return self

    def _get_support_mask(self) -> Array:
        check_is_fitted(self)
        return np.isin(np.arange(self.n_features_in_), self.order_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def best_first(scores: Array) -> Ranking:
    """Scores that differ by rounding alone are ties, which the earlier column wins."""
    return [(int(column), float(scores[column])) for column in np.argsort(-np.round(scores, 12), kind="stable")]
