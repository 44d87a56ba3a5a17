"""Scores rows with the model, and says why it flagged one."""

from collections.abc import Iterator

import numpy as np

from peewit.columns import Column
from peewit.decode.packets import ARP
from peewit.detect.detection import KINDS, Detection, Finding, Kind
from peewit.detect.flagged import KIND_NAMES, RECON, Features, Flagged
from peewit.detect.gathering import gather, pieces
from peewit.detect.lead_in import PATTERNS, LeadIn
from peewit.detect.long_attacks import LongAttacks
from peewit.detect.metadata import BENIGN
from peewit.detect.model import Model
from peewit.devices.inventory import Inventory
from peewit.features.catalogue import CATALOGUE
from peewit.flows.records import CLIENT
from peewit.flows.window import Window
from peewit.keys import Spans

_MAX_FINDINGS = 4


class Classifier:
    def __init__(self, model: Model) -> None:
        self._model, metadata = model, model.metadata
        self._columns = model.columns
        self._kinds: list[Kind] = sorted({KINDS.get(name, "anomaly") for name in metadata.classes if name != BENIGN})
        kinds = [None if name == BENIGN else KINDS.get(name, "anomaly") for name in metadata.classes]
        self._kind_of_class = {number: self._kinds.index(kind) for number, kind in enumerate(kinds) if kind}
        self._thresholds = np.array([metadata.thresholds.get(kind, 0.5) for kind in self._kinds], np.float32)
        self._usual = np.array([metadata.usual.get(name, 0) for name in metadata.features], np.float32)
        self._is_replaced = np.eye(len(self._usual) + 1, len(self._usual), dtype=bool)  # in each trial of `_explain`
        self._floors = np.array([metadata.floors.get(name, 0) for name in metadata.features], np.float32)
        self._numbers = np.array([KIND_NAMES.index(kind) for kind in self._kinds], np.uint8)
        self._lead_ins, self._long_attacks = [LeadIn(pattern) for pattern in PATTERNS], LongAttacks()
        self._features = Features(len(self._columns))
        if (self._by_kind(model.score(np.zeros_like(self._usual)[None])) >= self._thresholds[:, None]).any():
            self._floors[:] = -np.inf

    def judge(self, window: Window, values: Column, inventory: Inventory) -> Iterator[Detection]:
        """The detections on a window's records, given `Model.columns` of each."""
        flows, (at, kinds, chances) = window.flows, self._flag(values[:, : len(self._usual)])
        for lead_in in self._lead_ins:
            lead_in.begin(flows, at)
        # A gateway asks for absent hosts all day. That is no incident, so it need not be gathered into one.
        if len(at) and len(sweeps := ((kinds == RECON) & (flows.protocol.take(at) == ARP)).nonzero()[0]):
            askers = flows.macs[CLIENT].take(at.take(sweeps)), flows.second.take(at.take(sweeps))
            at, kinds, chances = (
                np.delete(one, sweeps[inventory.network.gateways.hold(*askers)]) for one in (at, kinds, chances)
            )
        if len(at):
            self._features.begin(values)
            for piece in pieces(flows.second.take(at)):
                flagged = Flagged.of(flows, at[piece], kinds[piece], chances[piece])
                last = int(flagged.second[-1])
                for lead_in in self._lead_ins:
                    flagged = lead_in.added_to(flagged, flows)
                yield from self._gather(self._long_attacks.take(flagged, last), window, inventory)
            self._features.end(self._long_attacks.held)
        for lead_in in self._lead_ins:
            lead_in.end(flows, window.through)
        yield from self.pass_time(window.through, inventory)

    def pass_time(self, through: int, inventory: Inventory, is_last: bool = False) -> Iterator[Detection]:
        """The detections of long attacks that are due by this second, or all of them if the capture ends with it."""
        if is_last:
            self._long_attacks.end_at(through)
        return self._gather(self._long_attacks.take(None, through), None, inventory)

    def _gather(self, rows: Flagged | None, window: Window | None, inventory: Inventory) -> Iterator[Detection]:
        for piece in pieces(rows.second, rows.subject) if rows else ():
            assert rows is not None
            yield from gather(rows[piece], self._features, window, inventory, self._explain)

    def flags(self, values: Column) -> Column:
        """Which rows of the model's features it flags."""
        found = np.zeros(len(values), bool)
        found[self._flag(values)[0]] = True
        return found

    def _flag(self, values: Column) -> tuple[Column, Column, Column]:
        """The flagged records, the number of each one's kind, and the model's confidence in that."""
        # Most records are below all of the model's thresholds. They would score like a record of zeros: benign.
        if len(at := np.flatnonzero((values > self._floors).any(axis=1))):
            # An attack's records of one second mostly have the same features, so each run of equal ones is scored once.
            features, differs = values.T.take(at, axis=1), np.ones(len(at), bool)
            (features[:, 1:] != features[:, :-1]).any(axis=0, out=differs[1:])
            runs = Spans(differs)
            by_kind = self._by_kind(self._model.score(np.ascontiguousarray(features.take(runs.starts, axis=1).T)))
            kinds, chances = by_kind.argmax(axis=0), by_kind.max(axis=0)
            sure = (chances >= self._thresholds.take(kinds)).take(runs.index).nonzero()[0]
            run = runs.index.take(sure)
            return at.take(sure), self._numbers.take(kinds).take(run), chances.take(run)
        return at, at, at

    def _by_kind(self, probabilities: Column) -> Column:
        """The probability of each kind: a row for each kind, and a column for each record."""
        by_kind = np.zeros((len(self._kinds), len(probabilities)), np.float32)
        for number, kind in self._kind_of_class.items():
            by_kind[kind] += probabilities[:, number]
        return by_kind

    def _explain(self, columns: Column, kind: Kind) -> list[Finding]:
        """The unusual counts without which the model would be less sure, the most influential first."""
        row, values = columns[: len(self._usual)], dict(zip(self._columns, columns.tolist(), strict=True))
        trials = np.where(self._is_replaced, self._usual, row)
        chances = self._by_kind(self._model.score(trials))[self._kinds.index(kind)]
        decides, names = (chances[-1] - chances[:-1] >= 0.05).tolist(), self._model.metadata.features
        excess = (np.log1p(np.maximum(row, 0)) - np.log1p(np.maximum(self._usual, 0))).tolist()
        ranked = sorted(range(len(row)), key=lambda at: (not decides[at], CATALOGUE[names[at]].most == 1, -excess[at]))
        deciding = [at for at in ranked if decides[at]] or ranked[:2]
        counts = [count for at in deciding for count in CATALOGUE[names[at]].counts_behind(values)]
        return [Finding(name, values[name]) for name in dict.fromkeys(counts)][:_MAX_FINDINGS]
