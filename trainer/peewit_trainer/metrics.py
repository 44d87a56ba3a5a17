"""Row metrics from true labels and predicted probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score, roc_curve

from peewit_trainer.data.dataset import Array
from peewit_trainer.data.known import is_benign

ROC_RATES = np.concatenate([[0], np.geomspace(1e-4, 1, 41)])  # where a curve is read off, so that folds average


@dataclass
class Metrics:
    classes: list[str]
    confusion: Array  # [true, predicted]
    roc_auc: float | None = None  # each class against the rest, averaged
    roc: Array | None = None  # at ROC_RATES: attacks against benign rows, or without those every class against the rest

    @property
    def benign(self) -> Array:
        return np.array([is_benign(name) for name in self.classes])

    def per_class(self) -> dict[str, dict[str, float]]:
        """For each class that some row has or was given."""
        right, true, called = self.confusion.diagonal(), self.confusion.sum(axis=1), self.confusion.sum(axis=0)
        return {
            name: {
                "rows": float(true[index]),
                "precision": _share(right[index], called[index]),
                "recall": _share(right[index], true[index]),
                "f1": _share(2 * right[index], true[index] + called[index]),
                "false_positive_rate": _share(called[index] - right[index], true.sum() - true[index]),
            }
            for index, name in enumerate(self.classes)
            if true[index] + called[index] > 0
        }

    def summary(self) -> dict[str, float]:
        """The false-positive rate is the share of benign rows called attacks; with none, the mean over classes."""
        total, classes, benign = self.confusion.sum(), list(self.per_class().values()), self.benign
        accuracy = _share(self.confusion.trace(), total)
        chance = _share(self.confusion.sum(axis=1) @ self.confusion.sum(axis=0), total**2)
        figures = {"accuracy": accuracy}
        for name in ("f1", "false_positive_rate", "precision", "recall"):
            figures[name if name.startswith("false") else f"macro_{name}"] = float(
                np.mean([one[name] for one in classes])
            )
        if self.confusion[benign].sum():
            figures["false_positive_rate"] = _share(
                self.confusion[benign][:, ~benign].sum(), self.confusion[benign].sum()
            )
        if benign.any() and self.confusion[~benign].sum():
            figures["detection_rate"] = _share(self.confusion[~benign][:, ~benign].sum(), self.confusion[~benign].sum())
        figures["weighted_f1"] = _share(sum(one["f1"] * one["rows"] for one in classes), total)
        figures["kappa"] = _share(accuracy - chance, 1 - chance)
        return figures | ({} if self.roc_auc is None else {"roc_auc": self.roc_auc})

    def as_json(self) -> dict[str, Any]:
        return self.summary() | {
            "classes": self.classes,
            "confusion": self.confusion.tolist(),
            "per_class": self.per_class(),
        }


def measure(labels: Array, probabilities: Array, classes: Sequence[str], weights: Array | None = None) -> Metrics:
    """`classes` names the columns of `probabilities`. A row of any other class counts as misjudged."""
    names = np.union1d(labels, classes)
    true, columns = np.searchsorted(names, labels), np.searchsorted(names, classes)
    cells = true * len(names) + columns[probabilities.argmax(axis=1)]
    confusion = np.bincount(cells, weights, len(names) ** 2).reshape(len(names), -1).astype(np.float64)
    metrics = Metrics(names.tolist(), confusion)
    belongs = true[:, None] == columns
    mixed = np.flatnonzero(belongs.any(axis=0) & ~belongs.all(axis=0))
    if not len(mixed):
        return metrics
    areas = [roc_auc_score(belongs[:, column], probabilities[:, column], sample_weight=weights) for column in mixed]
    metrics.roc_auc = float(np.mean(areas))
    attack = ~metrics.benign[true]
    if attack.any() and not attack.all():
        curve = roc_curve(attack, probabilities[:, ~metrics.benign[columns]].sum(axis=1), sample_weight=weights)
    else:
        spread = None if weights is None else np.repeat(weights, len(columns))
        curve = roc_curve(belongs.ravel(), probabilities.ravel(), sample_weight=spread)
    metrics.roc = np.interp(ROC_RATES, curve[0], curve[1])
    return metrics


def pool(parts: Sequence[Metrics]) -> Metrics:
    """Several folds as one: counts add up, and curves are averaged."""
    names = sorted({name for part in parts for name in part.classes})
    confusion = np.zeros((len(names), len(names)))
    for part in parts:
        places = [names.index(name) for name in part.classes]
        confusion[np.ix_(places, places)] += part.confusion
    areas = [part.roc_auc for part in parts if part.roc_auc is not None]
    curves = [part.roc for part in parts if part.roc is not None]
    return Metrics(
        names, confusion, float(np.mean(areas)) if areas else None, np.mean(curves, axis=0) if curves else None
    )


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0
