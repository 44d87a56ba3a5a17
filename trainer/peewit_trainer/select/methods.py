"""Selectors by name."""

import time
from dataclasses import dataclass
from typing import Any

from peewit_trainer.data.dataset import Dataset
from peewit_trainer.select.embedded import Importance, RecursiveElimination


@dataclass
class Selection:
    features: list[str]  # best first
    scores: list[float]
    seconds: float  # of CPU, for selection alone


def select(dataset: Dataset, method: str, k: int | None = None, *, seed: int = 42, **options: Any) -> Selection:
    """Picks `k` features, honouring weights. `options` are the selector's own, such as `tree` for `rfe`."""
    selector = RecursiveElimination(k, seed, **options) if method == "rfe" else Importance(method, k, seed)
    started = time.process_time()
    selector.fit(dataset.values, dataset.labels, dataset.weights, dataset.groups)
    seconds = time.process_time() - started
    return Selection([dataset.features[column] for column in selector.order_], selector.scores_.tolist(), seconds)
