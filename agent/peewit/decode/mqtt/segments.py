"""A batch's MQTT segments, sorted into runs of routine ones and the rest."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np

from peewit.columns import Column
from peewit.decode.mqtt.messages import CONNACK
from peewit.decode.mqtt.ports import direction_keys
from peewit.decode.mqtt.routine import whole_messages
from peewit.decode.mqtt.stream import Stream
from peewit.decode.packets import ACK, FIN, RST, SYN, Packets, Payloads
from peewit.keys import Groups, Spans

_SAMPLE_BITS = 15  # a client's topic is noted once in this many bits of bytes
_INDEXED_AT_ONCE = 1 << 18  # bytes
_VISITED_AT_ONCE = 512
_LEAST_BULK = 512  # bytes in a segment


class Segment(NamedTuple):
    place: int  # among the segments, sorted by stream
    row: int
    key: int
    reverse_key: int
    from_client: bool
    tls: bool
    sampled: bool
    routine: bool
    run: int  # segments of its kind, routine or bulk, that follow on from here; this one included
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


_new_segment = partial(tuple.__new__, Segment)  # `Segment._make` without its Python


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
        telling = (packets.payload_length.take(rows) > 0) & (flags & (SYN | ACK) == ACK)
        # Of all that a broker sends, only its answer to a login matters.
        telling &= from_client | (~tls & (payloads.data.take(payloads.start.take(rows)) == CONNACK << 4))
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
        routine, publishes = np.zeros(len(rows), bool), np.zeros(len(rows), np.uint16)
        for tls in True, False:
            if len(at := np.flatnonzero((self.tls == tls) & self.from_client)):
                start, captured, size = (column.take(at) for column in (self._start, self._captured, length))
                routine[at], publishes[at] = whole_messages(payloads.data, start, captured, size, tls)
        self._sampled = ((self._seq ^ self._end) >> _SAMPLE_BITS != 0) & self.from_client & ~self.tls
        flags = packets.flags.take(rows)
        plain = flags & (SYN | FIN | RST) == 0
        bulk = plain & ~routine & self.from_client & (length >= _LEAST_BULK)
        routine &= plain & ~(self._sampled & (publishes > 0))
        self._routine, self._length, self.publishes = routine, length, publishes * routine
        follows = ~self.streams.first
        follows[1:] &= (self._seq[1:] == self._end[:-1]) & ((routine[1:] & routine[:-1]) | (bulk[1:] & bulk[:-1]))
        # A run is read all at once, so the end of its connection must not fall inside it.
        for bits, kind in (RST, routine), (FIN | RST, bulk):
            if len(closes := np.sort(rows[flags & bits != 0])) and len(at := np.flatnonzero(follows & kind)):
                follows[at] = np.searchsorted(closes, rows.take(at)) == np.searchsorted(closes, rows.take(at - 1))
        self._runs = Spans(~follows)

    def to_visit(self, followed: Container[int]) -> Iterator[Segment]:
        """The first of each run, in order of time; but none of a stream that is all routine and not `followed`."""
        streams = self.streams
        wanted = ~np.logical_and.reduceat(self._routine, streams.starts)
        wanted |= np.fromiter(map(followed.__contains__, streams.keys.take(streams.starts).tolist()), bool)
        in_order = np.flatnonzero(wanted.take(streams.index.take(self._runs.starts)))
        in_order = in_order.take(np.argsort(self.rows.take(self._runs.starts.take(in_order))))
        for first in range(0, len(in_order), _VISITED_AT_ONCE):
            runs, packets = in_order[first : first + _VISITED_AT_ONCE], self.packets
            at, stops = self._runs.starts.take(runs), self._runs.stops.take(runs)
            rows = self.rows.take(at)
            columns = (
                *(at, rows, self.streams.keys.take(at), direction_keys(packets, rows, reverse=True)),
                *(column.take(at) for column in (self.from_client, self.tls, self._sampled)),
                *(self._routine.take(at), stops - at, self._end.take(stops - 1)),
                *(column.take(rows) for column in (packets.seq, packets.ack, packets.flags, packets.payload_length)),
                *(self._start.take(at), self._captured.take(at)),
                *(column.take(rows) for column in (packets.time, packets.dst_low, packets.dst_port)),
            )
            yield from map(_new_segment, zip(*(column.tolist() for column in columns), strict=True))

    def payload(self, segment: Segment) -> bytes:
        return self._data[segment.start : segment.start + segment.captured].tobytes()

    def bulk(self, first: Segment, stream: Stream) -> Iterator[Segment]:
        """The other segments of a run, but for those that lie inside one of the stream's messages."""
        places = slice(first.place + 1, first.place + first.run)
        columns = self.rows, self._sampled, self._seq, self._length, self._start, self._captured
        rows, sampled, seqs, lengths, starts, captured = (column[places].tolist() for column in columns)
        ends, at = [0, *accumulate(lengths)], 0
        while at < len(rows) and (at := stream.pass_inside(seqs[at], ends, at)) < len(rows):
            row = rows[at]
            yield _new_segment(
                (
                    *(places.start + at, row, first.key, first.reverse_key, True, first.tls, sampled[at], False, 1, 0),
                    *(seqs[at], self.packets.ack.item(row), ACK, lengths[at], starts[at], captured[at]),
                    *(self.packets.time.item(row), first.recipient, first.port),
                )
            )
            at += 1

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
        stop = min(self.streams.stops.item(self.streams.index.item(place)), place + 256)
        stop = place + 1 + int(np.searchsorted(np.cumsum(self._captured[place : stop - 1]), _INDEXED_AT_ONCE))
        spans = zip(
            range(place, stop), self._start[place:stop].tolist(), self._captured[place:stop].tolist(), strict=True
        )
        return [(at, self._data[start : start + captured]) for at, start, captured in spans]
