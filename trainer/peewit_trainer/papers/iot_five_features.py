"""Five selectors, three sizes and five models on a 70/30 split."""

from dataclasses import replace
from typing import Any

import numpy as np

from peewit_trainer.data.dataset import Dataset, encode
from peewit_trainer.data.table import Table
from peewit_trainer.models.fit import fit_model
from peewit_trainer.papers.protocol import Figure, Reproduction, Run, parts, without_duplicates
from peewit_trainer.prepare.transforms import apply_steps, fit_transforms
from peewit_trainer.recipe import EVERY_COLUMN, judge, judge_uncondensed
from peewit_trainer.select.methods import select

TITLE = "Comparison of Multiple Feature Selection Techniques for Machine Learning-Based Detection of IoT Attacks"
MODELS = ("dt", "rf", "knn", "gb", "mlp")
SCALING = ("standard", "min-max")
# Tables 7 to 9: accuracy on CIC-IoT-2023, in the order of MODELS.
PUBLISHED = {
    ("rfe", 5): (99.31, 99.45, 98.86, 99.43, 76.47),
    ("info-gain", 5): (98.68, 98.96, 89.72, 98.95, 82.05),
    ("forest", 5): (99.22, 99.37, 98.82, 99.31, 88.85),
    ("logistic", 5): (71.58, 80.85, 54.17, 53.48, 82.03),
    ("xgboost", 5): (98.79, 98.85, 98.42, 98.79, 75.13),
    (EVERY_COLUMN, None): (98.96, 99.48, 92.13, 99.04, 83.28),
    ("rfe", 15): (99.30, 99.52, 93.01, 99.48, 81.19),
    ("info-gain", 15): (99.00, 99.42, 96.72, 99.29, 83.01),
    ("forest", 15): (98.95, 99.51, 93.13, 99.38, 80.89),
    ("logistic", 15): (82.22, 80.35, 73.25, 80.31, 83.02),
    ("xgboost", 15): (98.83, 99.49, 93.97, 99.36, 82.44),
    ("rfe", 30): (99.38, 99.57, 93.62, 99.18, 83.05),
    ("info-gain", 30): (98.95, 99.56, 93.32, 99.27, 82.47),
    ("forest", 30): (98.98, 99.56, 93.45, 99.13, 83.00),
    ("logistic", 30): (99.31, 99.49, 94.29, 99.39, 83.12),
    ("xgboost", 30): (98.98, 99.57, 93.49, 99.13, 82.72),
}


def reproduce(run: Run) -> Reproduction:
    paths = [found] if (found := run.find("RT_IOT2022")) else run.paths
    known = Table(paths, run.label).known
    is_the_papers = bool(known and known.name.startswith("CIC-IoT-2023"))
    loaded = run.load(paths, classes="grouped" if is_the_papers else "original")
    result = Reproduction()
    train, test = _scaled_parts(loaded.dataset, run.seed)
    for (method, size), published in PUBLISHED.items():
        if not run.full and size not in (5, None):
            continue
        features = _choose(train, method, size, run.seed)
        name = f"{method} {size}" if size else "all columns"
        models = MODELS if run.full else MODELS[: 3 if method == "rfe" else 1]
        for model, accuracy in zip(models, published, strict=False):
            fitted = fit_model(train.columns(features), model, seed=run.seed, transforms=[])
            metrics = judge_uncondensed(fitted, train, test) if model == "knn" else judge(fitted, test)
            result.figures.append(run.figure(f"{name}, {model}", accuracy, metrics, features))
        if run.full:
            total = sum(figure.ours for figure in result.figures[-len(MODELS) :])
            result.figures.append(Figure(f"{name}, cumulative accuracy", round(sum(published), 2), total))

    leaks = [leak.column for leak in loaded.leaks if leak.column in loaded.dataset.features]
    honest = without_duplicates(loaded.dataset.columns([name for name in loaded.dataset.features if name not in leaks]))
    train, test = _scaled_parts(honest, run.seed)
    for name, method, size in (("rfe 5", "rfe", 5), ("all columns", EVERY_COLUMN, None)):
        features = _choose(train, method, size, run.seed)
        metrics = judge(fit_model(train.columns(features), "dt", seed=run.seed), test)
        result.figures.append(run.figure(f"{name}, dt, no leaks or duplicates", None, metrics, features))
    without = ", ".join([*leaks, "duplicate rows"])
    result.remarks.append(f"Without {without}, {len(honest):,} of {len(loaded.dataset):,} rows remain.")
    if not is_the_papers:
        result.remarks.append(
            "The paper's figures are for CIC-IoT-2023, which this is not: the protocol is the same, the data not."
        )
    return result


def _scaled_parts(dataset: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    """The paper scales every column, so words become plain numbers, in order of first appearance."""
    values = dataset.values.copy()
    for column in dataset.categorical:
        _, first, index = np.unique(values[:, column], return_index=True, return_inverse=True)
        values[:, column] = first.argsort().argsort()[index]
    train, test = parts(replace(dataset, values=values, categories={}), seed)
    steps = fit_transforms(SCALING, train.values, encode(train.labels)[1])
    train, test = (replace(part, values=apply_steps(steps, part.values).astype(np.float32)) for part in (train, test))
    return train, test


def _choose(train: Dataset, method: str, size: int | None, seed: int) -> list[str]:
    if method == EVERY_COLUMN:
        return train.features
    options: dict[str, Any] = {"exact": True} if method == "rfe" else {}
    chosen = select(train, method, size, seed=seed, **options).features
    return [name for name in train.features if name in chosen]  # a tree breaks ties by the columns' order
