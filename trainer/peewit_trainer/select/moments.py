"""Pearson correlations from sums that add up over chunks."""

import numpy as np

from peewit_trainer.data.dataset import Array

BLOCK = 1 << 14


class Moments:
    def __init__(self, centre: Array, classes: int) -> None:
        self._centre = centre.astype(np.float64)  # sums of squares about a point far away would cancel
        self._products = np.zeros((len(centre), len(centre)))
        self._class_sums = np.zeros((classes, len(centre)))
        self._class_rows = np.zeros(classes)

    def add(self, values: Array, target: Array, weights: Array | None = None) -> None:
        for start in range(0, len(target), BLOCK):
            part = slice(start, start + BLOCK)
            rows = values[part] - self._centre
            weighted = rows if weights is None else rows * weights[part, None]
            self._products += weighted.T @ rows
            self._class_sums += (target[part] == np.arange(len(self._class_rows))[:, None]) @ weighted
        self._class_rows += np.bincount(target, weights, len(self._class_rows))

    def between_columns(self) -> Array:
        """|r| of each pair of columns."""
        covariance = self._covariance()
        return _ratio(covariance, np.outer(covariance.diagonal(), covariance.diagonal()))

    def with_class(self) -> Array:
        """Each column's |r| with "is of this class", averaged over the classes by their size."""
        total = self._class_rows.sum()
        share = self._class_rows / total
        covariance = self._class_sums / total - np.outer(share, self._class_sums.sum(axis=0) / total)
        return share @ _ratio(covariance, np.outer(share * (1 - share), self._covariance().diagonal()))

    def _covariance(self) -> Array:
        total = self._class_rows.sum()
        means = self._class_sums.sum(axis=0) / total
        return self._products / total - np.outer(means, means)


def category_correlation(table: Array) -> float:
    """`with_class` for a text column, from its counts by class: the mean over its categories, by their size."""
    joint = table / table.sum()
    category, label = joint.sum(axis=1), joint.sum(axis=0)
    variances = np.outer(category * (1 - category), label * (1 - label))
    return float(category @ _ratio(joint - np.outer(category, label), variances) @ label)


def _ratio(covariance: Array, variances: Array) -> Array:
    return np.abs(covariance) / np.sqrt(np.where(variances > 0, variances, np.inf))
