"""Judges the MQTT reader's notes, and names the client in the model's verdicts."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from peewit.addresses import whole
from peewit.columns import SECOND
from peewit.decode.mqtt.notes import FROM_BROKER, Event, Note
from peewit.detect.direct import fact
from peewit.detect.habits import PERIOD
from peewit.detect.mqtt.names import DISCOVERY, PEEWIT, shown
from peewit.detect.mqtt.rivals import Claim, Claims
from peewit.detect.mqtt.subscribers import Subscribers
from peewit.detect.recent import Recent
from peewit.detect.verdict import Finding, Host, Kind, Verdict
from peewit.features.extractor import Step

MOST_HOSTS = 1024
_SAMPLES, _SAMPLE_SECONDS = 12, 12
_ANNOUNCING_SECONDS = 30  # in a period, for which a client may publish discovery at any rate
_NOTES_AT_ONCE = 1024
_MOST_VERDICTS = 64  # in a second


class _Seen(NamedTuple):
    """A note, and where it was made."""

    note: Note
    packet: int
    second: int
    flow: int
    client: Host
    broker: Host
    port: int


@dataclass(slots=True)
class _Clients:
    """Those at one address."""

    latest: bytes | None = None
    samples: list[tuple[int, bytes | None, bytes]] = field(default_factory=list)  # second, id and topic
    excused: tuple[int, int] = (0, 0)  # the period, and seconds of announcing in it


class MqttCheck:
    def __init__(self) -> None:
        self.largest_message = 0
        self.subscribers = Subscribers()
        self.hosts: Recent[int | None, _Clients] = Recent(MOST_HOSTS)
        self.claims = Claims()
        self._nameless_drop: _Seen | None = None  # of a client that connected before the sensor started
        self._announced: tuple[object, int] = 0, 0  # the broker and the second of the last excused verdict
        self._told: Counter[int] = Counter()

    def judge(self, step: Step, by_model: list[Verdict]) -> list[Verdict]:
        """The model's verdicts, which are in order of time, less those that are excused; then this check's own."""
        self.subscribers.observe(step.context)
        seconds = (step.packets.clock.take(step.noted) // SECOND).tolist()
        taken, kept, own = 0, [], list[Verdict]()
        for verdict in by_model:
            if verdict.protocol == "mqtt":
                first, taken = taken, bisect_right(seconds, verdict.second)
                own += self._of_notes(step, first, taken)
                if not self._name(verdict):
                    continue
            kept.append(verdict)
        return kept + own + list(self._of_notes(step, taken, len(seconds)))

    def _of_notes(self, step: Step, first: int, stop: int) -> Iterator[Verdict]:
        pieces = (_located(step, at, min(at + _NOTES_AT_ONCE, stop)) for at in range(first, stop, _NOTES_AT_ONCE))
        for seen in chain.from_iterable(pieces):
            if verdict := self._take(step, seen):
                self._told = Counter({verdict.second: self._told[verdict.second] + 1})
                if self._told[verdict.second] <= _MOST_VERDICTS:
                    yield verdict

    def _take(self, step: Step, seen: _Seen) -> Verdict | None:
        event, name, text, size = seen.note
        if event is Event.PUBLISHES:
            samples = self._clients(seen).samples
            samples[:] = *samples[1 - _SAMPLES :], (seen.second, name, text)
            if size > self.largest_message:
                finding = Finding("message_bytes", size)
                deed = f"published a message of {size:,} bytes"
                return _verdict(step, seen, "dos", f"oversized {seen.broker.address}", deed, finding, text)
        elif event is Event.MALFORMED or event is Event.SPEAKS_OUT_OF_TURN:
            subject, finding = f"mqtt {seen.client.address}", Finding("malformed_messages", 1, 0)
            verdict = _verdict(step, seen, "anomaly", subject, f"sent malformed MQTT: {text.decode()}", finding)
            if event is Event.SPEAKS_OUT_OF_TURN:
                verdict.support = 1  # once is a wrong port
            return verdict
        elif event is Event.SUBSCRIBES_WIDELY:
            if self.subscribers.is_newcomer(seen.client.address, name, seen.second):
                deed, finding = "is new, and subscribed with a wildcard", Finding("wide_subscriptions", 1, 0)
                return _verdict(step, seen, "recon", seen.client.address, deed, finding, text)
        elif name:
            return self._follow_id(step, seen, name)
        elif event is Event.DROPPED:
            self._nameless_drop = seen
        return None

    def _clients(self, seen: _Seen) -> _Clients:
        clients = self.hosts[seen.client.address] = self.hosts.get(seen.client.address) or _Clients()
        return clients

    def _follow_id(self, step: Step, seen: _Seen, name: bytes) -> Verdict | None:
        event, claim = seen.note.event, self.claims.get((seen.broker.address, name))
        taken_over = False
        if event is Event.CONNECTS:
            self._clients(seen).latest = name
            if claim:
                claim.challenger, claim.ousted = seen.flow, claim.connection
        elif event is Event.ACCEPTED:
            claim = self.claims[seen.broker.address, name] = claim or self._first_claim(seen)
            contested = claim.challenger == seen.flow and claim.ousted is not None
            if contested and claim.holder.address != seen.client.address:
                taken_over, claim.ousted = True, None
            claim.passes_to(seen.client, seen.second)
            claim.connection = seen.flow
        elif claim:
            # At one address it may be a device that lost its link and came back. But then nobody is left to answer.
            taken_over = event is Event.FOLLOWS_BROKER_OUT and seen.flow == claim.ousted
            taken_over &= claim.holder.address == seen.client.address and claim.rival is None
            if seen.flow == claim.connection:
                claim.connection = None
            if event is Event.LEAVES and seen.flow == claim.ousted:
                claim.ousted = None
        if not (claim and taken_over and claim.is_fought_over(seen.second)):
            return None
        finding, seen = Finding("id_takeovers", len(claim.takeovers), 0), seen._replace(client=claim.thief)
        return _verdict(step, seen, "spoofing", f"mqtt {claim.thief.address}", claim.deed(), finding)

    def _first_claim(self, seen: _Seen) -> Claim:
        drop = self._nameless_drop
        ousts = drop and drop.broker.address == seen.broker.address and seen.second - drop.second <= 1
        return Claim(drop.client if drop and ousts else seen.client, seen.client, seen.second)

    def _name(self, verdict: Verdict) -> bool:
        """False if the verdict is only a bridge announcing its devices."""
        [(source, _)] = verdict.source.packets.most_common(1)
        clients = self.hosts.get(source.address) or _Clients()
        verdict.client = shown(clients.latest)
        features = {finding.feature for finding in verdict.findings()} if verdict.kind == "dos" else set()
        if not any(feature.endswith("messages") for feature in features):
            return True
        if samples := [(name, topic) for at, name, topic in clients.samples if verdict.second - at <= _SAMPLE_SECONDS]:
            [(name, _)] = Counter(name for name, _ in samples).most_common(1)
            [(topic, times)] = Counter(topic for _, topic in samples).most_common(1)
            verdict.client, verdict.topic = shown(name), shown(topic) if times * 2 > len(samples) else None
        if sum(bool(DISCOVERY.match(topic) or PEEWIT.match(topic)) for _, topic in samples) * 2 > len(samples):
            period, seconds = clients.excused
            clients.excused = verdict.second // PERIOD, 1 + seconds * (period == verdict.second // PERIOD)
            if clients.excused[1] <= _ANNOUNCING_SECONDS:
                self._announced = verdict.subject, verdict.second
                return False
        # The broker's total stays high for a while, through no fault of its other clients.
        broker, second = self._announced
        return broker != verdict.subject or verdict.second - second > _SAMPLE_SECONDS or "service_messages" in features


def _located(step: Step, first: int, stop: int) -> Iterator[_Seen]:
    """Some of the step's notes."""
    p, rows = step.packets, step.noted[first:stop]
    fields = p.src_high, p.src_low, p.src_mac, p.src_port, p.dst_high, p.dst_low, p.dst_mac, p.dst_port
    columns = (column.take(rows).tolist() for column in (p.clock, p.flow, *fields))
    for row, notes, clock, flow, *ends in zip(rows.tolist(), step.notes[first:stop], *columns, strict=True):
        client, broker, port = _host(*ends[:3]), _host(*ends[4:7]), ends[7]
        if notes[0].event in FROM_BROKER:
            client, broker, port = broker, client, ends[3]
        for note in notes:
            yield _Seen(note, row, clock // SECOND, flow, client, broker, port)


@lru_cache(maxsize=512)
def _host(high: int, low: int, mac: int) -> Host:
    return Host(whole(high, low), mac)


def _verdict(
    step: Step, seen: _Seen, kind: Kind, subject: object, deed: str, finding: Finding, topic: bytes = b""
) -> Verdict:
    verdict = fact(step, seen.packet, kind, "mqtt", subject, (seen.client, seen.broker), deed, finding)
    verdict.ports[seen.port] = 1
    verdict.client, verdict.topic = shown(seen.note.client), shown(topic)
    return verdict
