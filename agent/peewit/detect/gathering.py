"""Gathers the flow records that the model flagged into detections: one for each attack and second.

The records are sorted into a span for each detection, and every field is then computed for all detections at once.
They stay in columns until their turn, so that each object is used and freed while it is in the CPU's cache.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields
from functools import partial
from itertools import pairwise, repeat
from typing import Any

import numpy as np

from peewit.addresses import folded
from peewit.columns import SECOND, Column
from peewit.decode.packets import PROTOCOL_NAMES
from peewit.detect.decoys import are_decoys
from peewit.detect.detection import Detection, Finding, Host, Kind, Side, address_words, empty_counter
from peewit.detect.flagged import DOS, KIND_NAMES, RECON, WEB, Features, Flagged
from peewit.devices.inventory import Inventory
from peewit.flows.window import Window
from peewit.keys import Groups, Spans, changes, key_of, running_total

MAX_SUBJECTS = 32  # detections of one kind in a second; the smaller ones beyond are gathered into one
# Hosts listed in a detection. Many sources are mostly forged, but a sweep's targets are looked up by rules and replies.
_MAX_SOURCES, _MAX_TARGETS = 16, 64
_MAX_PORTS = 8
_PACKETS_A_VOTE = 50  # a heavy record is more evidence than a light one
_NEARLY_ALL, _BYSTANDER = 0.9, 100  # a share of a flood, and how many times less a bystander sends
# To save memory, a piece holds about this many detections, or `_ROWS_A_DETECTION` times as many records.
_PIECE, _ROWS_A_DETECTION = 1024, 8
_SPAN_SHIFT = 46  # in a sort key, the bits below hold a weight
_MQTT = 0xFFFF  # in place of a protocol's number
_PROTOCOLS, _KIND_NAMES = PROTOCOL_NAMES | {_MQTT: "mqtt"}, np.array(KIND_NAMES, object)

_new_host = partial(tuple.__new__, Host)  # from a pair, without the call to Python that `Host()` makes
_DEFAULTS = {field.name: repeat(field.default) for field in fields(Detection)} | {"detector": repeat("model")}

Explain = Callable[[Column, Kind], list[Finding]]  # given a record's features
IsInside = Callable[[Column, Column, Column], Column]  # given the halves of addresses, and seconds


class _Ranking(Spans):
    """The distinct values in each span of some rows, the heaviest first. Those of one span form a span here."""

    def __init__(self, spans: Spans, values: Column, weights: Column, ties: Column | None = None) -> None:
        """Values of equal weight are ordered by `ties`, or without it by their first row."""
        # Most spans have one source and one protocol, so runs of equal values are sorted rather than rows.
        self._runs = runs = Spans(spans.first | changes(values))
        self._alike = alike = Groups(key_of(spans.index.take(runs.starts).view(np.uint64), values.take(runs.starts)))
        leaders, sums = runs.starts.take(alike.leaders), _sums(alike, _sums(runs, weights).take(alike.order))
        span = spans.index.take(leaders)
        # Several times faster than `lexsort`, as the second sort finds its rows nearly in order.
        by_tie = (leaders if ties is None else span << _SPAN_SHIFT | ties.take(leaders)).argsort()
        self._order = by_tie.take(((span << _SPAN_SHIFT) - sums).take(by_tie).argsort(kind="stable"))
        self.leaders, self.weights = leaders.take(self._order), sums.take(self._order)
        super().__init__(changes(span.take(self._order)))

    def of_rows(self) -> Column:
        """Where each row's value stands in the ranking."""
        ranks = np.empty_like(self._order)
        ranks[self._order] = np.arange(len(ranks))
        return self._alike.unsort(ranks.take(self._alike.index)).take(self._runs.index)

    def common(self, column: Column) -> Column:
        """For each ranked value, what all its rows have in this column, or zero where they differ."""
        value = self.of_rows()
        common = column.take(self.leaders)
        common[value[column != common.take(value)]] = 0
        return common


def _sums(spans: Spans, counts: Column) -> Column:
    """Faster than `Spans.reduce` where the spans are short."""
    total = running_total(counts.astype(np.int64, copy=False))
    sums: Column = total.take(spans.stops) - total.take(spans.starts)
    return sums


def pieces(seconds: Column, subjects: Column | None = None) -> Iterator[slice]:
    """Runs of whole seconds of some records in time order. With their subjects, the detections are allowed for too."""
    spans = Spans(changes(seconds))
    sizes = spans.sizes
    if subjects is not None:
        sizes = sizes + np.minimum(_sums(spans, spans.first | changes(subjects)), MAX_SUBJECTS) * _ROWS_A_DETECTION
    starts = spans.starts[changes(running_total(sizes)[:-1] // (_PIECE * _ROWS_A_DETECTION))].tolist()
    return (slice(*edges) for edges in pairwise([*starts, len(seconds)]))


def gather(
    rows: Flagged, features: Features, window: Window | None, inventory: Inventory, explain: Explain
) -> Iterator[Detection]:
    """By second, and the best supported first. There is at least one record, and they are in time order.

    `window` is the one that has just been scored, if any. Records that were held come from earlier ones.
    """
    rows, detections, has_subject = _by_attack(rows, inventory.network.inside)
    of_one_victim = (rows.kind == DOS) & has_subject.take(detections.index)
    if of_one_victim.any() and not (kept := ~(of_one_victim & _are_bystanders(rows, detections))).all():
        rows, detections = rows[kept], Spans(changes(detections.index[kept]))

    def total(column: Column) -> Column:
        return detections.reduce(np.add, column)

    # Weights count only for floods: the flows that a sampled record stands for need not scan or guess as it does.
    leaders, weights, is_flagged = rows[detections.starts], np.where(rows.kind == DOS, rows.weight, 1), rows.chance > 0
    packets, flagged = np.maximum(rows.sent, 1) * weights, total(is_flagged.astype(np.intp))
    votes = np.where(rows.kind == WEB, np.maximum(rows.requests, 1), weights) * is_flagged
    support = total(votes) + total(packets * is_flagged) / _PACKETS_A_VOTE
    sources = _Sides(detections, _MAX_SOURCES, packets, rows.src_high, rows.src_low, rows.src_mac)
    targets = _Sides(detections, _MAX_TARGETS, packets, rows.dst_high, rows.dst_low, rows.dst_mac, rows.port)
    scans = ((leaders.kind == RECON) & sources.is_single & targets.is_single & (support != 0)).nonzero()[0]
    support[scans[are_decoys(leaders[scans], has_subject.take(scans), inventory.claims.address_of)]] = 0
    order = np.lexsort((-support, leaders.second))
    order = order[support.take(order) != 0]

    by_protocol = _Ranking(detections, rows.protocol, packets, ties=rows.protocol)
    are_mqtt = total(rows.is_mqtt.astype(np.intp)) * 2 > detections.sizes
    protocols = np.where(are_mqtt, _MQTT, rows.protocol.take(by_protocol.leaders.take(by_protocol.starts)))
    ends = (leaders.second + 1) * SECOND
    if window and leaders.second.max() > window.through:
        ends[leaders.second > window.through] = window.end_of(window.through + 1)
    kinds, (high, low, vlans) = _KIND_NAMES.take(leaders.kind), leaders.subjects()
    first_flagged = detections.reduce(np.minimum, np.where(is_flagged, rows.own_second, rows.second))
    plain = {
        "second": leaders.second,
        "time": ends + detections.reduce(np.maximum, rows.last_seen - rows.last_clock),
        "first_seen": detections.reduce(np.minimum, rows.first_seen),
        "last_seen": detections.reduce(np.maximum, rows.last_seen),
        "kind": kinds,
        "subject": np.where(has_subject, np.array(_whole(high, low), object), None),  # type: ignore[call-overload]
        "vlan": vlans * has_subject,
        "packets": total(packets),
        "support": support,
        "confidence": total(rows.chance.astype(np.float64)) / np.maximum(flagged, 1),
        "served_share": total(packets * rows.is_served) / total(packets),
        "could_be_reply": total((rows.could_be_reply & is_flagged).astype(np.intp)) * 2 > flagged,
        "seconds": leaders.second - first_flagged + 1,
        "next_within": detections.reduce(np.maximum, rows.next_within),
    }
    columns: dict[str, Iterable[Any]] = {name: column.take(order).tolist() for name, column in plain.items()}
    examples = map(np.ndarray.copy, features.of(_examples(rows, features, detections).take(order)))
    columns |= {
        "source": sources.of(order),
        "target": targets.of(order),
        "protocol": map(_PROTOCOLS.get, protocols.take(order).tolist(), repeat("ip")),
        "findings": map(partial, repeat(explain), examples, columns["kind"]),
        "ports": _busiest_ports(rows.port, detections, packets, order),
        "services": _as_bytes(_services(rows.protocol, rows.port), detections, leaders.kind == RECON, order),
    }
    found = map(Detection, *(_DEFAULTS | columns).values())
    if not window or not (is_sampled := has_subject & (detections.reduce(np.maximum, rows.weight) > 1)).any():
        return found
    return (
        _with_unsampled(detection, leaders[number : number + 1], window) if is_sampled[number] else detection
        for number, detection in zip(order.tolist(), found, strict=True)
    )


def _by_attack(rows: Flagged, is_inside: IsInside) -> tuple[Flagged, Spans, Column]:
    """The records sorted into a span for each detection, and whether that has one subject."""
    by_kind = rows.kind.argsort(kind="stable")
    seconds = Spans(changes(rows.kind.take(by_kind)) | changes(rows.second.take(by_kind)))
    keys, weights = rows.attacks().take(by_kind), (rows.chance > 0).take(by_kind).astype(np.int64)
    attacks = _Ranking(seconds, keys, weights)
    if attacks.sizes.max() > MAX_SUBJECTS:  # then any number of outside hosts must not displace an inside one
        floods = rows.kind == DOS
        high, low = np.where(floods, rows.dst_high, rows.src_high), np.where(floods, rows.dst_low, rows.src_low)
        is_crowded = (attacks.sizes > MAX_SUBJECTS).take(seconds.index)
        goes_first = is_crowded & is_inside(high, low, rows.second).take(by_kind)
        attacks = _Ranking(seconds, keys, weights << 24 * goes_first)
    own = Spans(attacks.ranks <= MAX_SUBJECTS)
    detection = own.index.take(attacks.of_rows())
    order = detection.argsort(kind="stable")
    has_subject = attacks.ranks.take(own.starts) < MAX_SUBJECTS
    return rows.ordered(by_kind.take(order)), Spans(changes(detection.take(order))), has_subject


def _are_bystanders(rows: Flagged, detections: Spans) -> Column:
    """Where one source sends nearly all of a flood, those that happen to send a packet or two are no part of it."""
    sources = _Ranking(detections, folded(rows.src_high, rows.src_low), rows.sent * rows.weight)
    most = sources.weights.take(sources.starts)
    least = most / _BYSTANDER * (most >= _NEARLY_ALL * sources.reduce(np.add, sources.weights))
    return sources.weights.take(sources.of_rows()) < least.take(detections.index)


def _examples(rows: Flagged, features: Features, detections: Spans) -> Column:
    """Each detection's example in `features`: the record with the highest confidence, then the largest values."""
    sums = features.sums(rows.features)
    sums[rows.chance < detections.reduce(np.maximum, rows.chance).take(detections.index)] = -np.inf
    best = (~(sums < detections.reduce(np.maximum, sums).take(detections.index))).nonzero()[0]
    return rows.features.take(best.take(best.searchsorted(detections.starts)))


class _Sides:
    """The sources of all detections, or their targets."""

    def __init__(
        self,
        detections: Spans,
        most: int,
        packets: Column,
        high: Column,
        low: Column,
        mac: Column,
        port: Column | None = None,
    ) -> None:
        self._ranked = ranked = _Ranking(detections, folded(high, low), packets)
        self.is_single, self._is_large = ranked.sizes == 1, ranked.sizes > most
        listed, self._weights, self._words = np.arange(len(ranked.leaders)), ranked.weights, low[:0]
        if self._is_large.any():
            # Of many hosts the busiest are listed as they are, and the rest by a few that carry their packets.
            # Enough of these stand-ins are kept that none could pass for the main host.
            few = most // 2
            strides = np.maximum(ranked.sizes - few, 0) // few * self._is_large + 1
            stand_ins = Spans(np.maximum(ranked.ranks - few, 0) % strides.take(ranked.index) == 0)
            listed, self._weights = stand_ins.starts, _sums(stand_ins, ranked.weights)
            self._words = address_words(high.take(ranked.leaders), low.take(ranked.leaders))
        shown, self._owners = ranked.leaders.take(listed), ranked.index.take(listed)
        self._hosts, self._ports = _hosts(high.take(shown), low.take(shown), mac.take(shown)), np.zeros_like(shown)
        if port is not None and (has_few := (ranked.sizes > 1) & (ranked.sizes <= _MAX_PORTS)).any():
            self._ports = ranked.common(port).take(listed) * has_few.take(self._owners)

    def of(self, order: Column) -> Iterator[Side]:
        at = self._ports.nonzero()[0]
        return map(
            Side,
            _counters(self._owners, self._hosts, self._weights, order),
            map(dict, _pairs(self._owners.take(at), self._hosts.take(at), self._ports.take(at), order)),
            _as_bytes(self._words, self._ranked, self._is_large, order),
        )


def _hosts(high: Column, low: Column, mac: Column) -> Column:
    """A host that recurs is made only once."""
    alike = Groups(key_of(high, low, mac))
    first = alike.leaders
    pairs = zip(_whole(high.take(first), low.take(first)), mac.take(first).tolist(), strict=True)
    return np.fromiter(map(_new_host, pairs), object, len(first)).take(alike.unsort(alike.index))


def _whole(high: Column, low: Column) -> list[int]:
    addresses: list[int] = low.tolist()
    for row in high.nonzero()[0].tolist():
        addresses[row] |= high.item(row) << 64
    return addresses


def _pairs(owners: Column, keys: Column, values: Column, order: Column) -> Iterator[Iterable[tuple[Any, int]]]:
    """For each of these detections, the keys and values of the rows that it owns. `owners` is sorted."""
    if not len(owners):
        return repeat(())
    spans = list(map(slice, owners.searchsorted(order).tolist(), owners.searchsorted(order, "right").tolist()))
    return map(zip, map(keys.tolist().__getitem__, spans), map(values.tolist().__getitem__, spans))


def _counters(owners: Column, keys: Column, values: Column, order: Column) -> Iterator[Counter[Any]]:
    for pairs in _pairs(owners, keys, values, order):
        dict.update(counter := empty_counter(), pairs)  # `Counter.update` would count the pairs
        yield counter


def _busiest_ports(ports: Column, detections: Spans, packets: Column, order: Column) -> Iterator[Counter[int]]:
    ranked = _Ranking(detections, ports, packets * (ports != 0), ties=ports)
    top = ((ranked.ranks < _MAX_PORTS) & (ranked.weights > 0)).nonzero()[0]
    return _counters(ranked.index.take(top), ports.take(ranked.leaders.take(top)), ranked.weights.take(top), order)


def _services(protocol: Column, port: Column) -> Column:
    return protocol.astype(np.uint64) << np.uint64(16) | port


def _as_bytes(words: Column, spans: Spans, wanted: Column, order: Column) -> Iterator[bytes]:
    """For each of these spans, its words if they are wanted."""
    if not wanted.any():
        return repeat(b"")
    starts, stops = (8 * edges.take(order) for edges in (spans.starts, spans.stops * wanted))
    return map(words.tobytes().__getitem__, map(slice, starts.tolist(), stops.tolist()))


def _with_unsampled(detection: Detection, leader: Flagged, window: Window) -> Detection:
    """Adds the hosts and ports of the flows that the sample of a busy second left out."""
    packets, at = window.packets, window.unsampled.get(detection.second)
    if at is None:
        return detection
    if detection.kind == "dos" and len(detection.source.packets) > 1:
        at = at[packets.dst_low.take(at) == leader.dst_low]
        detection.source.unlisted += address_words(packets.src_high.take(at), packets.src_low.take(at)).tobytes()
    elif detection.kind == "recon":
        at = at[packets.src_low.take(at) == leader.src_low]
        at = at[(packets.dst_port.take(at) == 0) == (leader.port == 0)]
        detection.target.unlisted += address_words(packets.dst_high.take(at), packets.dst_low.take(at)).tobytes()
        detection.services += _services(packets.protocol.take(at), packets.dst_port.take(at)).tobytes()
        scale = 1 + len(at) / detection.packets
        detection.packets += len(at)
        detection.ports = Counter({port: round(sent * scale) for port, sent in detection.ports.items()})
    return detection
