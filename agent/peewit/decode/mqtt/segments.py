"""A batch's MQTT segments, sorted into runs of routine ones and the rest."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from peewit.columns import Column
from peewit.decode.mqtt.ports import direction_keys
from peewit.decode.mqtt.routine import lone_messages, lone_records
from peewit.decode.packets import ACK, FIN, RST, SYN, Packets, Payloads
from peewit.keys import Groups, Spans

_SAMPLE_BITS = 14  # a client's topic is noted once in this many bits of bytes
_INDEXED_AT_ONCE = 256  # segments
_VISITED_AT_ONCE = 2048


class Segment(NamedTuple):
    place: int  # among the segments, sorted by stream
    row: int
    key: int
    reverse_key: int
    from_client: bool
    tls: bool
    sampled: bool
    run: int  # routine segments that follow on from here, this one included
    run_end: int  # the sequence number after them
    seq: int
    ack: int
    flags: int
    length: int
    start: int
    captured: int
    time: int
    recipient: int
    port: int


@dataclass
class Segments:
    packets: Packets
    payloads: Payloads
    rows: Column  # sorted by stream, then by time; so are the columns below
    streams: Groups
    from_client: Column
    tls: Column

    @classmethod
    def of(
        cls, packets: Packets, payloads: Payloads, rows: Column, from_client: Column, tls_port: int | None
    ) -> Self | None:
        """Those of these rows that can tell something, if any can."""
        flags = packets.flags.take(rows)
        tls = np.where(from_client, packets.dst_port.take(rows), packets.src_port.take(rows)) == tls_port
        telling = (packets.payload_length.take(rows) > 0) & (from_client | ~tls) & (flags & (SYN | ACK) == ACK)
        telling |= (flags & (FIN | RST) != 0) & (flags & SYN == 0) & (packets.seq.take(rows) != 0)
        telling |= (flags & (SYN | ACK) == SYN | ACK) & ~from_client
        if not len(at := np.flatnonzero(telling)):
            return None
        streams = Groups(direction_keys(packets, rows.take(at)))
        at = at.take(streams.order)
        return cls(packets, payloads, rows.take(at), streams, from_client.take(at), tls.take(at))

    def __post_init__(self) -> None:
        packets, payloads, rows = self.packets, self.payloads, self.rows
        self._data = payloads.data.data
        self._seq, length = packets.seq.take(rows), packets.payload_length.take(rows)
        self._end = self._seq + length.view(np.uint32)
        self._start, self._captured = payloads.start.take(rows), payloads.captured.take(rows)
        routine, publishes = np.zeros((2, len(rows)), bool)
        for wanted, recognise in (self.tls, lone_records), (~self.tls, lone_messages):
            if len(at := np.flatnonzero(wanted)):
                columns = (column.take(at) for column in (self._start, self._captured, length))
                routine[at], publishes[at] = recognise(payloads.data, *columns)
        self._sampled = ((self._seq ^ self._end) >> _SAMPLE_BITS != 0) & self.from_client & ~self.tls
        routine &= (packets.flags.take(rows) & (SYN | FIN | RST) == 0) & ~(self._sampled & publishes)
        self.publishes = publishes & routine & self.from_client
        self._routine, begins = routine, self.streams.first | ~routine
        begins[1:] |= ~routine[:-1] | (self._seq[1:] != self._end[:-1])
        self._runs = Spans(begins)

    def to_visit(self) -> Iterator[Segment]:
        """The first of each run, and each of the rest, in order of time."""
        in_order = np.argsort(self.rows.take(self._runs.starts))
        for first in range(0, len(in_order), _VISITED_AT_ONCE):
            runs, packets = in_order[first : first + _VISITED_AT_ONCE], self.packets
            at, stops = self._runs.starts.take(runs), self._runs.stops.take(runs)
            rows = self.rows.take(at)
            columns = (
                *(at, rows, self.streams.keys.take(at), direction_keys(packets, rows, reverse=True)),
                *(column.take(at) for column in (self.from_client, self.tls, self._sampled)),
                *((stops - at) * self._routine.take(at), self._end.take(stops - 1)),
                *(column.take(rows) for column in (packets.seq, packets.ack, packets.flags, packets.payload_length)),
                *(self._start.take(at), self._captured.take(at)),
                *(column.take(rows) for column in (packets.time, packets.dst_low, packets.dst_port)),
            )
            yield from map(Segment._make, zip(*(column.tolist() for column in columns), strict=True))

    def payload(self, segment: Segment) -> bytes:
        return self._data[segment.start : segment.start + segment.captured].tobytes()

    def followers(self, first: Segment) -> Iterator[tuple[int, int, int]]:
        """The row, and the first and next sequence number, of the other segments of a run."""
        for place in range(first.place + 1, first.place + first.run):
            yield self.rows.item(place), self._seq.item(place), self._end.item(place)

    def beginning(self, first: Segment) -> Iterator[tuple[int, int, int]]:
        """The row, time and acknowledgement number of a run's first two segments."""
        for row in self.rows[first.place : first.place + min(first.run, 2)].tolist():
            yield row, self.packets.time.item(row), self.packets.ack.item(row)

    def later(self, place: int) -> list[tuple[int, memoryview]]:
        """The place and bytes of this segment, and of some that follow in its stream."""
        stop = min(self.streams.stops.item(self.streams.index.item(place)), place + _INDEXED_AT_ONCE)
        spans = zip(
            range(place, stop), self._start[place:stop].tolist(), self._captured[place:stop].tolist(), strict=True
        )
        return [(at, self._data[start : start + captured]) for at, start, captured in spans]
