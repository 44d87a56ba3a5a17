"""A batch's MQTT segments, sorted into runs of routine ones and the rest."""

from collections.abc import Container, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from peewit.columns import Column
from peewit.decode.mqtt.chains import Chains
from peewit.decode.mqtt.messages import Message
from peewit.decode.mqtt.sessions import Session
from peewit.decode.mqtt.stream import Layout, Stream
from peewit.decode.mqtt.telling import Telling
from peewit.decode.packets import ACK, Packets, Payloads
from peewit.keys import Spans, contains, running_total

_VISITED_AT_ONCE = 512
_LEAST_FULL = 512  # bytes in a segment; a run of smaller ones has little to pass over


class Segment(NamedTuple):
    place: int  # among the segments, sorted by connection
    row: int
    key: int
    from_client: bool
    tls: bool
    sampled: bool
    routine: bool
    run: int  # segments of its kind, routine or not, that follow on from here; this one included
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

    def __init__(
        self, packets: Packets, payloads: Payloads, told: Telling, connections: Spans, at_risk: list[int] | None
    ) -> None:
        """The streams `at_risk`, or with None all, may be forgotten within the batch."""
        self.packets, self._data, self._told, self.connections = packets, payloads.data.data, told, connections
        self.rows, self._seq, self._end = told.row, told.seq, told.end
        routine, self._unusual = told.routine, told.sends > told.routine
        # A run is read ahead of its time, so its stream must last to its end.
        lasts = self._unusual & (at_risk is not None)
        if at_risk:
            lasts &= ~contains(np.array(at_risk, np.uint64), told.key)
        follows, full = ~connections.first, told.length >= _LEAST_FULL
        alike = (routine[1:] & routine[:-1]) | (lasts[1:] & lasts[:-1] & (full[1:] | full[:-1]))
        follows[1:] &= alike & (told.seq[1:] == told.end[:-1])
        self._runs = Spans(~follows)

    def to_visit(self, followed: Container[int]) -> Iterator[Segment]:
        """The first of each run, in order of time; but none of a connection that is all routine and not `followed`."""
        connections, told = self.connections, self._told
        wanted = ~connections.reduce(np.logical_and, told.routine)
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
                *(told.start.take(at), told.captured.take(at)),
                *(column.take(rows) for column in (packets.time, packets.dst_low, packets.dst_port)),
            )
            yield from map(_new_segment, zip(*(column.tolist() for column in columns), strict=True))

    def payload(self, segment: Segment) -> bytes:
        return self._data[segment.start : segment.start + segment.captured].tobytes()

    def follower(self, first: Segment, place: int) -> Segment:
        """Another segment of its run."""
        told, packets, row = self._told, self.packets, self.rows.item(place)
        return _new_segment(
            (
                *(place, row, first.key, True, first.tls, told.sampled.item(place), False, 1, 0, told.seq.item(place)),
                *(packets.ack.item(row), ACK, told.length.item(place), told.start.item(place)),
                *(told.captured.item(place), packets.time.item(row), first.recipient, first.port),
            )
        )

    def pass_publishes(
        self, stream: Stream, session: Session, place: int, stop: int, counts: Column
    ) -> tuple[int, list[tuple[int, bool, Message]]]:
        """Passes the segments of a run while they hold only ordinary messages, and fills in their `counts` by row.

        Gives the next place; and the messages that may need a note, each with its row and whether that is sampled.
        """
        told, found = self._told, []
        if session.published and stream.publishes_small:
            place, samples = self._chains.follow(stream, place, stop, counts)
            found = [(row, True, message) for row, message in samples]
        if place < stop:
            may_read = session.greeted and not stream.tls
            place, large = stream.pass_large(self._layout, told.seq.item(place), place, stop, may_read)
            for at, message in large:
                counts[row := told.row.item(at)] = 1
                found.append((row, told.sampled.item(at), message))
        return place, found

    def shortcut(self, place: int, offset: int) -> tuple[int, int, int]:
        return self._chains.within(place, offset)

    @cached_property
    def _layout(self) -> Layout:
        told = self._told
        offsets = running_total(told.length.astype(np.int64))
        return Layout(self._data, offsets.data, told.start.data, (told.start + told.captured).data)

    @cached_property
    def _chains(self) -> Chains:
        return Chains(self._data, self._told, self._unusual > self._told.tls)

    def followers(self, first: Segment) -> Iterator[tuple[int, int, int]]:
        """The row, and the first and next sequence number, of the other segments of a run."""
        for place in range(first.place + 1, first.place + first.run):
            yield self.rows.item(place), self._seq.item(place), self._end.item(place)

    def beginning(self, first: Segment) -> Iterator[tuple[int, int, int]]:
        """The row, time and acknowledgement number of a run's first two segments."""
        for row in self.rows[first.place : first.place + min(first.run, 2)].tolist():
            yield row, self.packets.time.item(row), self.packets.ack.item(row)
