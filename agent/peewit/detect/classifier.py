"""Scores rows with the model, and gathers those that it flags into verdicts."""

from collections import Counter
from functools import partial

import numpy as np

from peewit.addresses import whole
from peewit.columns import Column
from peewit.decode.packets import ARP, ICMP, ICMP6, TCP, UDP
from peewit.detect.metadata import BENIGN
from peewit.detect.model import Model
from peewit.detect.verdict import KINDS, Finding, Host, Kind, Side, Verdict
from peewit.features.catalogue import CATALOGUE
from peewit.features.context import Context
from peewit.features.extractor import Step
from peewit.keys import Groups, Spans, changes, distinct, key_of

MOST_SUBJECTS = 32  # verdicts of one kind in a second; the smaller ones beyond are gathered into one
MOST_HOSTS = 512  # listed on a side of a verdict
_STAND_INS = 32
_MOST_PORTS = 8
_PACKETS_A_VOTE = 50  # a heavy row is more evidence than a light one
_MOST_FINDINGS = 4
_NEARLY_ALL, _BYSTANDER = 0.9, 100  # a share of a flood, and how many times less a bystander sends
_PROTOCOLS = {TCP: "tcp", UDP: "udp", ICMP: "icmp", ICMP6: "icmp", ARP: "arp", 47: "gre", 50: "esp", 132: "sctp"}


class Classifier:
    def __init__(self, model: Model) -> None:
        self._model, metadata = model, model.metadata
        self._kinds: list[Kind] = sorted({KINDS.get(name, "anomaly") for name in metadata.classes if name != BENIGN})
        kinds = [None if name == BENIGN else KINDS.get(name, "anomaly") for name in metadata.classes]
        self._classes_of_kind = np.array([[of == kind for kind in self._kinds] for of in kinds], np.float32)
        self._thresholds = np.array([metadata.thresholds.get(kind, 0.5) for kind in self._kinds], np.float32)
        self._benign = metadata.classes.index(BENIGN) if BENIGN in metadata.classes else None
        self._usual = np.array([metadata.usual.get(name, 0) for name in metadata.features], np.float32)
        self._floors = np.array([metadata.floors.get(name, 0) for name in metadata.features], np.float32)
        if len(self._doubted(model.score(np.zeros_like(self._usual)[None]))):
            self._floors[:] = -np.inf

    def judge(self, step: Step, values: Column) -> list[Verdict]:
        """The verdicts on a step's rows, given their features."""
        rows = step.context.rows
        # Most rows have too little going on around them to tell them from a blank one, whose score is known.
        if not len(at := np.flatnonzero((values > self._floors).any(axis=1))):
            return []
        probabilities = self._model.score(np.ascontiguousarray(values[at]))
        if not len(doubted := self._doubted(probabilities)):
            return []
        at, by_kind = at.take(doubted), self._by_kind(probabilities.take(doubted, axis=0))
        kinds, chances = by_kind.argmax(axis=1), by_kind.max(axis=1)
        sure = chances >= self._thresholds.take(kinds)
        verdicts = []
        for number in distinct(kinds[sure]):
            mine = sure & (kinds == number)
            flagged, chance = at[mine], chances[mine]
            seconds = Spans(changes(rows.second.take(flagged)))
            for start, stop in zip(seconds.starts, seconds.stops, strict=True):
                verdicts += self._of_second(step, values, number, flagged[start:stop], chance[start:stop])
        return verdicts

    def _doubted(self, probabilities: Column) -> Column:
        if self._benign is None:
            return np.arange(len(probabilities))
        return (probabilities[:, self._benign] <= 1 - self._thresholds.min() + 1e-6).nonzero()[0]

    def _by_kind(self, probabilities: Column) -> Column:
        return np.einsum("rc,ck->rk", probabilities, self._classes_of_kind)

    def _of_second(self, step: Step, values: Column, number: int, at: Column, chances: Column) -> list[Verdict]:
        # A flood has one victim and any number of sources. Everything else has one attacker.
        rows, end = step.context.rows, int(self._kinds[number] == "dos")
        subjects = Groups(key_of(rows.hosts[end].take(at)))
        ranked = np.lexsort((subjects.leaders, -subjects.sizes))
        verdicts = []
        for subject in ranked[:MOST_SUBJECTS]:
            own = subjects.order[subjects.starts[subject] : subjects.stops[subject]]
            address = whole(rows.highs[end][at[own[0]]], rows.lows[end][at[own[0]]])
            verdicts.append(self._verdict(step, values, number, address, at.take(own), chances.take(own)))
        if len(ranked) > MOST_SUBJECTS:
            rest = np.sort(subjects.order[np.isin(subjects.index, ranked[MOST_SUBJECTS:])])
            verdicts.append(self._verdict(step, values, number, None, at.take(rest), chances.take(rest)))
        return verdicts

    def _verdict(
        self, step: Step, values: Column, number: int, subject: int | None, at: Column, chances: Column
    ) -> Verdict:
        context, rows = step.context, step.context.rows
        sent = rows.sent(at).packets
        if self._kinds[number] == "dos" and subject is not None:
            flooding = _not_bystanders(rows.hosts[0].take(at), sent * rows.weight.take(at))
            at, chances, sent = at[flooding], chances[flooding], sent[flooding]
        # A sampled row stands for others of its flood, which need not be of any other kind.
        weights = rows.weight.take(at) if self._kinds[number] == "dos" else np.ones(len(at), np.int32)
        packets = np.maximum(sent, 1) * weights
        protocols, ports = rows.protocol.take(at), rows.ports[1].take(at)
        protocol = int(np.bincount(protocols, packets).argmax())
        last = rows.last.take(at)
        second, kind = int(rows.second[at[0]]), self._kinds[number]
        votes = np.maximum(context.requests.take(at), 1) if kind == "web" else weights
        # The row that speaks for the rest: of the surest, the one with the most going on.
        surest = at[chances == chances.max()]
        example = values[surest[values[surest].sum(axis=1).argmax()]].copy()
        return Verdict(
            second=second,
            time=step.end_of(second) + int((rows.packets.time.take(last) - rows.packets.clock.take(last)).max()),
            first_seen=int(rows.packets.time.take(rows.first.take(at)).min()),
            last_seen=int(rows.packets.time.take(last).max()),
            kind=kind,
            detector="model",
            subject=subject,
            source=_side(context, 0, at, packets),
            target=_side(context, 1, at, packets),
            packets=int(packets.sum()),
            protocol="mqtt" if context.is_mqtt.take(at).mean() > 0.5 else _PROTOCOLS.get(protocol, "ip"),
            support=float(votes.sum() + packets.sum() / _PACKETS_A_VOTE),
            confidence=float(chances.mean()),
            findings=partial(self._explain, example, number),
            ports=_busiest(ports, packets * (ports != 0)),
            could_be_reply=bool((context.looks_like_reply.take(at) | (protocols == ARP)).mean() > 0.5),
        )

    def _explain(self, row: Column, number: int) -> list[Finding]:
        """The unusual features without which the model would be less sure, the most telling first."""
        trials = np.tile(row, (len(row) + 1, 1))
        np.fill_diagonal(trials, self._usual)
        chances = self._by_kind(self._model.score(trials))[:, number]
        losses, names = chances[-1] - chances[:-1], self._model.metadata.features
        excess = np.log1p(np.maximum(row, 0)) - np.log1p(np.maximum(self._usual, 0))
        ranked = sorted(
            range(len(row)), key=lambda at: (losses[at] < 0.05, CATALOGUE[names[at]].most == 1, -excess[at])
        )
        telling = [at for at in ranked if losses[at] >= 0.05] or ranked[:2]
        return [Finding(names[at], float(row[at])) for at in telling[:_MOST_FINDINGS]]


def _not_bystanders(sources: Column, packets: Column) -> Column:
    """Where one source sends nearly all of a flood, those that happen to send a packet or two are no part of it."""
    hosts = Groups(key_of(sources))
    sent = np.add.reduceat(packets.take(hosts.order), hosts.starts)
    least = sent.max() / _BYSTANDER if sent.max() >= _NEARLY_ALL * sent.sum() else 0
    return hosts.unsort(sent.take(hosts.index)) >= least


def _side(context: Context, end: int, at: Column, packets: Column) -> Side:
    rows = context.rows
    _, first, index, flows = np.unique(
        rows.hosts[end].take(at), return_index=True, return_inverse=True, return_counts=True
    )
    sums = np.bincount(index, packets).astype(np.int64)
    # A host with one row in a sampled crowd stands for as many hosts as that row does for flows.
    stands_for = np.where(flows == 1, rows.weight.take(at.take(first)), 1)
    ranked = np.lexsort((first, -sums))
    # Of a large crowd the busiest are listed as they are, and the rest by a few that stand for them.
    busiest = len(ranked) if stands_for.sum() <= MOST_HOSTS else min(len(ranked), _STAND_INS)
    step = (len(ranked) - busiest) // _STAND_INS + 1
    listed = np.append(np.arange(busiest), np.arange(busiest, len(ranked), step))
    sums, stands_for = (np.add.reduceat(column.take(ranked), listed) for column in (sums, stands_for))
    shown = at.take(first.take(ranked.take(listed)))
    addresses = map(whole, rows.highs[end].take(shown).tolist(), rows.lows[end].take(shown).tolist())
    hosts = list(map(Host, addresses, rows.macs[end].take(shown).tolist()))
    crowd = {host: count for host, count in zip(hosts, stands_for.tolist(), strict=True) if count > 1}
    return Side(Counter(dict(zip(hosts, sums.tolist(), strict=True))), crowd)


def _busiest(ports: Column, packets: Column) -> Counter[int]:
    distinct, index = np.unique(ports, return_inverse=True)
    sums = np.bincount(index, packets).astype(np.int64)
    top = np.argsort(-sums, kind="stable")[:_MOST_PORTS]
    return +Counter(dict(zip(distinct.take(top).tolist(), sums.take(top).tolist(), strict=True)))
