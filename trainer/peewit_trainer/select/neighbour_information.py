"""Mutual information between a number and the class, by nearest neighbours (Ross, 2014).

On a line, a value's nearest neighbours stand beside it once the column is sorted, so no search tree is needed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import digamma

from peewit_trainer.data.dataset import Array
from peewit_trainer.prepare.bins import by_column
from peewit_trainer.select.base import Ranking, Rows, Selector, best_first
from peewit_trainer.select.counts import CLASS, Counts


@dataclass(repr=False, eq=False)
class NeighbourInformation(Selector):
    """Scores are in bits. The estimator has no place for weights, so it ignores them."""

    k: int | None = None
    neighbours: int = 3
    categorical: Sequence[int] = ()
    seed: int = 42

    def _rank(self, rows: Rows) -> Ranking:
        rng = np.random.default_rng(self.seed)
        has_neighbour = np.bincount(rows.target)[rows.target] > 1
        target = rows.target[has_neighbour].astype(np.int16)
        scores = np.zeros(rows.values.shape[1])
        for index, column in enumerate(by_column(rows.values)):
            if index in self.categorical:
                distinct, codes = np.unique(column, return_inverse=True)
                counts = Counts([len(distinct)], int(rows.target.max()) + 1)
                counts.add(codes[None], rows.target)
                scores[index] = counts.information(0, CLASS)
            elif len(target) and column.min() < column.max():
                values = column[has_neighbour].astype(np.float64)
                # The estimator assumes that no two values are equal. This noise is far below float32's last digit.
                smallest = np.abs(column[column != 0]).min()
                values += 1e-9 * np.maximum(np.abs(values), smallest) * rng.random(len(values))
                scores[index] = _estimate(values, target, self.neighbours)
        return best_first(np.maximum(scores, 0))


def _estimate(values: Array, target: Array, neighbours: int) -> float:
    order = np.argsort(values)
    values, target = values[order], target[order]
    psi = digamma(np.arange(1, len(values) + 1))  # psi[n - 1] is digamma(n)
    total = 0.0
    for places in np.split(np.argsort(target, kind="stable"), np.cumsum(np.bincount(target))[:-1]):
        if not (count := len(places)):
            continue
        own, k = values[places], min(neighbours, count - 1)
        padded = np.concatenate([np.full(k, -np.inf), own, np.full(k, np.inf)])
        # A value and its k nearest are one of the k + 1 runs of that length that hold it.
        spans = [
            np.maximum(own - padded[at : at + count], padded[at + k : at + k + count] - own) for at in range(k + 1)
        ]
        radius = np.minimum.reduce(spans)
        low, high = np.searchsorted(values, own - radius, "right"), np.searchsorted(values, own + radius, "left")
        # Rounding in `own ± radius` may take in the k-th neighbour itself, where only closer values count.
        low += own - values[np.minimum(low, len(values) - 1)] >= radius
        high -= values[high - 1] - own >= radius
        closer = np.maximum(high - low, 1)
        total += count * (psi[k - 1] - psi[count - 1]) - psi[closer - 1].sum()
    return float((psi[-1] + total / len(values)) / np.log(2))
