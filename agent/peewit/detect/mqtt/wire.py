"""Judges the MQTT reader's notes, and names the client in the model's verdicts."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby, islice

from peewit.columns import SECOND
from peewit.decode.mqtt.notes import FIRST_FROM_BROKER, Event
from peewit.detect.direct import fact
from peewit.detect.habits import PERIOD
from peewit.detect.mqtt.located import Seen, located
from peewit.detect.mqtt.names import DISCOVERY, PEEWIT, shown
from peewit.detect.mqtt.rivals import Claim, Claims
from peewit.detect.mqtt.subscribers import Subscribers
from peewit.detect.recent import Recent
from peewit.detect.verdict import Finding, Host, Kind, Verdict, second_of
from peewit.features.extractor import Step

MOST_HOSTS = 1024
_SAMPLES, _SAMPLE_SECONDS = 12, 12
_ANNOUNCING_SECONDS = 30  # in a period, for which a client may publish discovery at any rate
_MOST_VERDICTS = 64  # in a second
# As plain numbers, which are quicker to compare.
_CONNECTS, _ACCEPTED, _PUBLISHES, _DROPPED = map(int, (Event.CONNECTS, Event.ACCEPTED, Event.PUBLISHES, Event.DROPPED))
_ENDINGS = frozenset(map(int, (Event.LEAVES, Event.DROPPED, Event.FOLLOWS_BROKER_OUT)))


@dataclass(slots=True)
class _Clients:
    """Those at one address."""

    latest: bytes | None = None
    # The second, the id and the topic.
    samples: deque[tuple[int, bytes | None, bytes]] = field(default_factory=partial(deque, maxlen=_SAMPLES))
    excused: tuple[int, int] = (0, 0)  # the period, and seconds of announcing in it


class _Hosts(Recent[int | None, _Clients]):
    def renewed(self, address: int | None) -> _Clients:
        clients = self[address] = self.get(address) or _Clients()
        return clients


class MqttCheck:
    def __init__(self) -> None:
        self.largest_message = 0
        self.subscribers = Subscribers()
        self.hosts = _Hosts(MOST_HOSTS)
        self.claims = Claims()
        # When a client that connected before the sensor started was dropped, who it was, and by which broker.
        self._nameless_drop: tuple[int, Host, Host] | None = None
        self._announced: tuple[object, int] = 0, 0  # the broker and the second of the last excused verdict
        self._told: Counter[int] = Counter()

    def judge(self, step: Step, by_model: Iterable[Verdict]) -> Iterator[Verdict]:
        """In order of time: the model's verdicts less those that are excused, and after each second's, its own."""
        self.subscribers.observe(step.context)
        seconds = step.packets.clock.take(step.notes.packet) // SECOND
        notes, taken = located(step, seconds), 0

        def own_through(second: int) -> Iterable[Verdict]:
            nonlocal taken
            if taken == len(seconds) or seconds.item(taken) > second:
                return ()
            first, taken = taken, int(seconds.searchsorted(second, "right"))
            return self._at_most_a_few(self._of_notes(step, islice(notes, taken - first)))

        for second, verdicts in groupby(by_model, second_of):
            yield from own_through(second - 1)
            own = list(own_through(second))  # they tell who the clients are
            yield from [verdict for verdict in verdicts if verdict.protocol != "mqtt" or self._name(verdict)] + own
        yield from self._at_most_a_few(self._of_notes(step, notes))

    def _at_most_a_few(self, verdicts: Iterable[Verdict]) -> Iterator[Verdict]:
        for verdict in verdicts:
            self._told = Counter({verdict.second: self._told[verdict.second] + 1})
            if self._told[verdict.second] <= _MOST_VERDICTS:
                yield verdict

    def _of_notes(self, step: Step, notes: Iterable[Seen]) -> Iterator[Verdict]:
        """The notes of an ordinary connection are taken in here, without further calls, as there can be very many."""
        claims, hosts = self.claims, self.hosts
        for seen in notes:
            _, event, name, second, flow, client, broker = seen
            if event == _CONNECTS:
                if name:
                    hosts.renewed(client.address).latest = name
                    if claim := claims.get((broker.address, name)):
                        claim.challenger, claim.ousted = flow, claim.connection
            elif event == _ACCEPTED and name:
                claim = claims.get(key := (broker.address, name))
                claims[key] = claim = claim or Claim(self._owner(second, client, broker), client, second)
                if claim.is_granted(client, flow, second) and claim.is_fought_over(second):
                    yield _fight(step, seen, claim)
            elif event in _ENDINGS:
                if name:
                    claim = claims.get((broker.address, name))
                    if claim and claim.ends(event, client, flow) and claim.is_fought_over(second):
                        yield _fight(step, seen, claim)
                elif event == _DROPPED:
                    self._nameless_drop = second, client, broker
            elif verdict := self._of_message(step, seen):
                yield verdict

    def _of_message(self, step: Step, seen: Seen) -> Verdict | None:
        number, event, name, second, _, client, broker = seen
        text = step.notes.text[number]
        if event == _PUBLISHES:
            self.hosts.renewed(client.address).samples.append((second, name, text))
            if (size := step.notes.size.item(number)) > self.largest_message:
                finding = Finding("message_bytes", size)
                deed = f"published a message of {size:,} bytes"
                verdict = _verdict(step, seen, "dos", f"oversized {broker.address}", deed, finding, text)
                verdict.is_about_size = True
                return verdict
        elif event == Event.SUBSCRIBES_WIDELY:
            if self.subscribers.is_newcomer(client.address, name, second):
                deed, finding = "is new, and subscribed with a wildcard", Finding("wide_subscriptions", 1, 0)
                return _verdict(step, seen, "recon", client.address, deed, finding, text)
        else:
            subject, finding = f"mqtt {client.address}", Finding("malformed_messages", 1, 0)
            verdict = _verdict(step, seen, "anomaly", subject, f"sent malformed MQTT: {text.decode()}", finding)
            if event == Event.SPEAKS_OUT_OF_TURN:
                verdict.support = 1  # once is a wrong port
            return verdict
        return None

    def _owner(self, second: int, client: Host, broker: Host) -> Host:
        """Of an id that is new to the sensor."""
        if self._nameless_drop:
            dropped_at, dropped, dropped_by = self._nameless_drop
            if second - dropped_at <= 1 and dropped_by.address == broker.address:
                return dropped
        return client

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


def _fight(step: Step, seen: Seen, claim: Claim) -> Verdict:
    finding, thief = Finding("id_takeovers", len(claim.takeovers), 0), claim.thief
    return _verdict(step, (*seen[:5], thief, seen[6]), "spoofing", f"mqtt {thief.address}", claim.deed(), finding)


def _verdict(
    step: Step, seen: Seen, kind: Kind, subject: object, deed: str, finding: Finding, topic: bytes = b""
) -> Verdict:
    number, event, name, _, _, client, broker = seen
    packet = step.notes.packet.item(number)
    verdict = fact(step, packet, kind, "mqtt", subject, (client, broker), deed, finding)
    verdict.ports[(step.packets.src_port if event >= FIRST_FROM_BROKER else step.packets.dst_port).item(packet)] = 1
    verdict.client, verdict.topic = shown(name), shown(topic)
    return verdict
