"""Ties a table's columns to the agent's features, checking names, units and ranges."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from peewit.detect.metadata import BENIGN
from peewit.errors import PeewitError
from peewit.features import catalogue
from peewit_trainer.data.dataset import Dataset, encode
from peewit_trainer.data.known import Known, is_benign, look_up

# Each unit's quantity, and its size in that quantity's base unit.
UNITS = {
    "s": ("time", 1.0),
    "seconds": ("time", 1.0),
    "ms": ("time", 1e-3),
    "us": ("time", 1e-6),
    "ns": ("time", 1e-9),
    "bytes": ("size", 1.0),
    "bits": ("size", 1 / 8),
    "bytes/s": ("data rate", 1.0),
    "bits/s": ("data rate", 1 / 8),
    "packets/s": ("packet rate", 1.0),
    "packets": ("packets", 1.0),
    "share": ("share", 1.0),
    "percent": ("share", 0.01),
}
STRAY_SHARE = 0.01  # of rows, which may lie outside a feature's range and are then dropped


@dataclass(frozen=True)
class Tie:
    column: str
    feature: str
    unit: str | None = None


def parse_ties(texts: Sequence[str]) -> list[Tie]:
    ties: list[Tie] = []
    for text in texts:
        if not (match := re.fullmatch(r"(.+?)(?::([\w/]+))?=([^=]+)", text)):
            raise PeewitError(f"--map takes COLUMN=FEATURE or COLUMN:UNIT=FEATURE, not {text!r}")
        column, unit, feature = match.groups()
        if feature not in catalogue.CATALOGUE:
            raise PeewitError(f"--map: the agent has no feature {feature!r}; it has {', '.join(catalogue.CATALOGUE)}")
        if any(tie.feature == feature or tie.column == column for tie in ties):
            raise PeewitError(f"--map: {text!r} names a column or a feature for the second time")
        ties.append(Tie(column, feature, unit))
    return ties


def map_to_catalogue(
    dataset: Dataset, ties: Sequence[Tie], known: Known | None
) -> tuple[Dataset, dict[str, tuple[str, float]], list[str]]:
    """The tied columns, given in order, in the agent's names and units; each one's column and factor; and notes."""
    origins = {}
    values = np.empty_like(dataset.values)
    inside = np.ones(len(dataset), bool)
    for index, (column, tie) in enumerate(zip(dataset.features, ties, strict=True)):
        if known and (fault := look_up(known.misnamed, column)):
            raise PeewitError(f"--map: {column!r} of {known.name} is not what its name says: it {fault}")
        if column in dataset.categories:
            raise PeewitError(f"--map: {column!r} holds text, and the agent's features are numbers")
        feature = catalogue.CATALOGUE[tie.feature]
        factor = _factor(tie, tie.unit or (look_up(known.units, column) if known else None), feature.unit)
        values[:, index] = dataset.values[:, index] * factor
        fits = (values[:, index] >= 0) & (values[:, index] <= feature.most)
        if fits.mean() < 1 - STRAY_SHARE:
            found = f"{column!r} runs from {values[:, index].min():g} to {values[:, index].max():g}"
            wanted = f"{tie.feature} from 0 to {feature.most:g} {feature.unit}"
            raise PeewitError(f"--map: {found}, but {wanted}; if its unit differs, write COLUMN:UNIT=FEATURE")
        inside &= fits
        origins[tie.feature] = column, factor
    labels = agent_labels(dataset.labels)
    if BENIGN not in labels:
        raise PeewitError("--map: no class is benign, so the agent would alert on everything; name one with --benign")
    notes = [
        f"{column!r} times {factor:g} is {feature}" for feature, (column, factor) in origins.items() if factor != 1
    ]
    if not inside.all():
        notes.append(f"dropped {np.count_nonzero(~inside):,} rows outside the features' ranges")
    mapped = replace(dataset, values=values, features=list(origins), labels=labels, catalogue_version=catalogue.VERSION)
    return mapped.rows(inside), origins, notes


def agent_labels(labels: np.ndarray) -> np.ndarray:
    """The agent's words are lower case, and it has one benign class."""
    classes, target = encode(labels)
    return np.array([BENIGN if is_benign(name) else name.lower() for name in classes])[target]


def _factor(tie: Tie, unit: str | None, wanted: str) -> float:
    if unit == "packets/s" and wanted == "packets" and tie.feature.endswith("_rate"):
        return 1.0  # the agent's rates are counts in a window of one second
    if unit is None or unit == wanted:
        return 1.0
    if unit not in UNITS:
        raise PeewitError(f"--map: unknown unit {unit!r}; choose from {', '.join(UNITS)}")
    if wanted not in UNITS or UNITS[wanted][0] != UNITS[unit][0]:
        raise PeewitError(f"--map: {tie.column!r} is in {unit}, but {tie.feature} is in {wanted}")
    return UNITS[unit][1] / UNITS[wanted][1]
