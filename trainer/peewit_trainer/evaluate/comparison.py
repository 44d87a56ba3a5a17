"""Sums up a comparison over its folds, and recommends a model."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from peewit_trainer.evaluate.grid import Task
from peewit_trainer.metrics import Metrics, pool

AS_GOOD = 0.01  # of macro-F1: within this of the best, the smaller model wins


@dataclass
class Subset:
    method: str
    size: int
    chosen: list[list[str]]  # in each fold
    seconds: float
    peak_bytes: int

    @property
    def features(self) -> list[str]:
        """Those that the folds chose most often."""
        votes = Counter(name for names in self.chosen for name in names)
        return [name for name, _ in votes.most_common(max(map(len, self.chosen)))]

    @property
    def stability(self) -> float:
        """The mean Jaccard similarity of two folds' choices."""
        pairs = list(combinations(map(set, self.chosen), 2))
        return float(np.mean([len(one & other) / len(one | other) for one, other in pairs])) if pairs else 1.0


@dataclass
class Candidate:
    subset: Subset
    model: str
    metrics: Metrics
    bytes: int
    microseconds: float
    fit_seconds: float
    figures: dict[str, float] = field(init=False)

    def __post_init__(self) -> None:
        self.figures = self.metrics.summary()

    @property
    def name(self) -> str:
        return f"{self.model} on {self.subset.method} {len(self.subset.features)}"

    def as_json(self) -> dict[str, Any]:
        subset = self.subset
        return (
            {"method": subset.method, "k": subset.size, "model": self.model}
            | self.figures
            | {"bytes": self.bytes, "microseconds": self.microseconds, "fit_seconds": self.fit_seconds}
            | {"stability": subset.stability, "select_seconds": subset.seconds, "select_peak_bytes": subset.peak_bytes}
            | {"features": subset.features}
        )


@dataclass
class Budget:
    features: int | None = None
    bytes: int | None = None
    microseconds: float | None = None

    def allows(self, candidate: Candidate) -> bool:
        used = len(candidate.subset.features), candidate.bytes, candidate.microseconds
        limits = self.features, self.bytes, self.microseconds
        return all(limit is None or amount <= limit for amount, limit in zip(used, limits, strict=True))

    def __str__(self) -> str:
        limits = {"features": self.features, "bytes": self.bytes, "µs a row": self.microseconds}
        return ", ".join(f"{limit:,} {unit}" for unit, limit in limits.items() if limit is not None) or "no limit"


def sum_up(tasks: list[Task], results: dict[str, dict[str, Any]]) -> list[Candidate]:
    candidates = []
    for method, size in dict.fromkeys((task.method, task.size) for task in tasks):
        folds = [results[task.key] for task in tasks if (task.method, task.size) == (method, size)]
        seconds = float(np.mean([fold["seconds"] for fold in folds[1:] or folds]))
        subset = Subset(method, size, [fold["features"] for fold in folds], seconds, folds[0]["peak_bytes"])
        for model in folds[0]["models"]:
            runs = [fold["models"][model] for fold in folds]
            metrics = pool(
                [Metrics(run["classes"], np.array(run["confusion"]), run["roc_auc"], run["roc"]) for run in runs]
            )
            size_in_bytes, microseconds, fit_seconds = (
                float(np.median([run[name] for run in runs])) for name in ("bytes", "microseconds", "fit_seconds")
            )
            candidates.append(Candidate(subset, model, metrics, int(size_in_bytes), microseconds, fit_seconds))
    return candidates


def recommend(candidates: list[Candidate], budget: Budget) -> Candidate | None:
    """Within the budget, the model with the fewest features and bytes that is about as good as the best."""
    allowed = [candidate for candidate in candidates if budget.allows(candidate)]
    best = max((candidate.figures["macro_f1"] for candidate in allowed), default=0.0)
    good = [candidate for candidate in allowed if candidate.figures["macro_f1"] >= best - AS_GOOD]
    return min(good, key=lambda candidate: (len(candidate.subset.features), candidate.bytes), default=None)
