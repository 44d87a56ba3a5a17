"""Tells which of a capture's rows belong to its attack."""

from collections.abc import Iterator

import numpy as np

from peewit.addresses import within
from peewit.capture.files import CaptureFiles
from peewit.columns import SECOND, Column
from peewit.detect.metadata import BENIGN
from peewit.detect.settings import DetectionSettings
from peewit.features.flows import Rows
from peewit.features.table import feature_table
from peewit.intake import Intake
from peewit.labels.manifest import Capture


def is_attack(capture: Capture, rows: Rows) -> Column:
    """The rows whose client is an attacker or, where those are many, whose server is a victim."""
    if capture.attackers.anyone:
        found = within(rows.highs[1], rows.lows[1], capture.victims.networks)
    else:
        found = within(rows.highs[0], rows.lows[0], capture.attackers.networks)
        found |= np.isin(rows.macs[0], np.array(capture.attackers.macs, np.uint64))
    if capture.start is not None:
        found &= rows.packets.time.take(rows.last) >= int(capture.start * SECOND) - SECOND // 1000
    if capture.end is not None:
        found &= rows.packets.time.take(rows.first) <= int(capture.end * SECOND) + SECOND // 1000
    return found & (capture.category != BENIGN)


def labelled_tables(capture: Capture) -> Iterator[dict[str, Column]]:
    for step in Intake(DetectionSettings()).steps(CaptureFiles([capture.path])):
        rows = step.context.rows
        labels = np.array([BENIGN, capture.category], object).take(is_attack(capture, rows))
        yield feature_table(step.context) | {"label": labels, "origin": np.full(len(rows), capture.origin, object)}
