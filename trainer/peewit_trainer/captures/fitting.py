"""Fits a model that leaves room for networks busier, and attackers slower, than any that were recorded."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from peewit.detect.metadata import BENIGN
from peewit_trainer.captures.rows import CONTEXT, LEAST_CONTEXT
from peewit_trainer.data.dataset import Dataset
from peewit_trainer.models.export import export
from peewit_trainer.models.fit import Fitted, fit_model

BUSIER = 2.5  # benign rows are copied with their context up to this many times larger
SLOWER = 2.0  # and attack rows with theirs up to this many times smaller
BENIGN_WEIGHT = 20  # against one class of attack
MINING_ROUNDS, MINING_BOOST = 3, 4
THRESHOLD = 0.8
TREE = {"max_leaf_nodes": 48, "criterion": "entropy", "min_samples_leaf": 20}
NEIGHBOURS = {"points": 400}


def with_margin(dataset: Dataset, seed: int) -> Dataset:
    """Adds a rescaled copy of each row. Else a tree puts its thresholds right on the busiest benign row."""
    assert dataset.weights is not None and dataset.groups is not None
    random, benign = np.random.default_rng(seed), dataset.labels == BENIGN
    columns = [dataset.features.index(name) for name in CONTEXT if name in dataset.features]
    copy = dataset.values.copy()
    factor = np.where(benign, BUSIER, 1 / SLOWER) ** random.random(len(dataset))
    copy[:, columns] = np.round(copy[:, columns] * factor[:, None])
    # What has become too small to call is an example of that.
    faint = copy[:, columns].max(axis=1, initial=0) < LEAST_CONTEXT
    weights = dataset.weights * np.where(benign, BENIGN_WEIGHT, 1)
    return replace(
        dataset,
        values=np.vstack([dataset.values, copy]),
        labels=np.concatenate([dataset.labels, np.where(faint, BENIGN, dataset.labels)]),
        weights=np.tile(weights, 2),
        groups=np.tile(dataset.groups, 2),
    )


def fit_quiet(dataset: Dataset, kind: str, seed: int) -> Fitted:
    """Fits, gives more weight to the benign rows that the model would flag, and fits again."""
    assert dataset.weights is not None
    if kind != "dt":
        return fit_model(dataset, kind, seed=seed, **NEIGHBOURS)
    benign, weights = dataset.labels == BENIGN, dataset.weights.copy()
    fitted = fit_model(dataset, kind, seed=seed, **TREE)
    for _ in range(MINING_ROUNDS):
        weights[benign & (fitted.predict(dataset.values) != BENIGN)] *= MINING_BOOST
        fitted = fit_model(replace(dataset, weights=weights), kind, seed=seed, **TREE)
    return fitted


def make_model(dataset: Dataset, features: Sequence[str], kind: str, seed: int, **metadata: Any) -> bytes:
    """The model file for rows that already have their margin."""
    part = dataset.columns(features)
    fitted = fit_quiet(part, kind, seed)
    thresholds = {name: THRESHOLD for name in fitted.classes if name != BENIGN}
    return export(fitted, part, thresholds=thresholds, **metadata)
