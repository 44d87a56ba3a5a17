"""Small made-up tables for the trainer's tests."""

import csv

import numpy as np

from peewit_trainer.data.dataset import Dataset

COLUMNS = ["rate", "size", "echo", "noise", "proto"]


def traffic(rows=300, seed=0):
    """`rate` and `size` decide the class. `echo` repeats `rate`; `noise` and `proto` say nothing."""
    rng = np.random.default_rng(seed)
    rate, size = rng.lognormal(2, 1, rows).round(2), rng.integers(40, 1500, rows)
    values = np.column_stack([rate, size, 2 * rate, rng.normal(size=rows).round(3), rng.integers(3, size=rows)])
    labels = np.where(rate > 12, "dos", np.where(size < 500, "recon", "benign"))
    return Dataset(values.astype(np.float32), list(COLUMNS), labels, categories={"proto": ["icmp", "tcp", "udp"]})


def as_rows(dataset, label="label"):
    """A header and rows of text."""
    rows = [[*dataset.features, label]]
    for values, name in zip(dataset.values, dataset.labels, strict=True):
        cells = zip(dataset.features, values, strict=True)
        words = dataset.categories
        rows.append([*(words[key][int(value)] if key in words else str(value) for key, value in cells), str(name)])
    return rows


def write_csv(path, rows, **dialect):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path
