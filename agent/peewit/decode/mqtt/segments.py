"""A batch's MQTT segments, sorted into runs of routine ones and the rest."""

from collections.abc import Container, Iterator
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from peewit.decode.mqtt.stream import Stream
from peewit.decode.mqtt.telling import Telling
from peewit.decode.packets import ACK, Packets, Payloads
from peewit.keys import Groups, Spans

_INDEXED_AT_ONCE = 1 << 18  # bytes
_VISITED_AT_ONCE = 512
_LEAST_BULK = 512  # bytes in a segment


class Segment(NamedTuple):
    place: int  # among the segments, sorted by connection
    row: int
    key: int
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


class Segments:
    """Its columns are sorted by connection, then by time."""

    def __init__(self, packets: Packets, payloads: Payloads, telling: Telling) -> None:
        self.packets, self._data = packets, payloads.data.data
        self.connections = Groups(telling.key)
        self._told = told = telling[self.connections.order]
        self.rows, self._seq, self._length, self._start, self._captured = (
            told.row,
            told.seq,
            told.length,
            told.start,
            told.captured,
        )
        self._end, self._sampled = told.end, told.sampled
        routine = told.routine
        bulk = told.sends & ~routine & (told.length >= _LEAST_BULK)
        follows = ~self.connections.first
        follows[1:] &= (self._seq[1:] == self._end[:-1]) & ((routine[1:] & routine[:-1]) | (bulk[1:] & bulk[:-1]))
        self._runs = Spans(~follows)

    def to_visit(self, followed: Container[int]) -> Iterator[Segment]:
        """The first of each run, in order of time; but none of a connection that is all routine and not `followed`."""
        connections, told = self.connections, self._told
        wanted = ~np.logical_and.reduceat(told.routine, connections.starts)
        wanted |= np.fromiter(map(followed.__contains__, told.key.take(connections.starts).tolist()), bool)
        in_order = wanted.take(connections.index.take(self._runs.starts)).nonzero()[0]
        in_order = in_order.take(self.rows.take(self._runs.starts.take(in_order)).argsort())
        for first in range(0, len(in_order), _VISITED_AT_ONCE):
            runs, packets = in_order[first : first + _VISITED_AT_ONCE], self.packets
            at, stops = self._runs.starts.take(runs), self._runs.stops.take(runs)
            rows = self.rows.take(at)
            columns = (
                *(at, rows),
                *(column.take(at) for column in (told.key, told.from_client, told.tls, told.sampled, told.routine)),
                *(stops - at, self._end.take(stops - 1)),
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
                    *(places.start + at, row, first.key, True, first.tls, sampled[at], False, 1, 0),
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
        stop = min(self.connections.stops.item(self.connections.index.item(place)), place + 256)
        stop = place + 1 + int(np.searchsorted(np.cumsum(self._captured[place : stop - 1]), _INDEXED_AT_ONCE))
        spans = zip(
            range(place, stop), self._start[place:stop].tolist(), self._captured[place:stop].tolist(), strict=True
        )
        return [(at, self._data[start : start + captured]) for at, start, captured in spans]
