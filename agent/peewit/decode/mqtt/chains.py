"""Finds chains of small PUBLISHes, each beginning where the last ends, across the ends of segments.

A payload can imitate a message, so a chain counts only from a place that its stream has reached by reading.
"""

from bisect import bisect_left, bisect_right

import numpy as np

from peewit.columns import Column
from peewit.decode.mqtt.messages import Message, read_message
from peewit.decode.mqtt.search import PADDING, search
from peewit.decode.mqtt.stream import Stream
from peewit.decode.mqtt.telling import Telling
from peewit.keys import running_total

_INDEXED_AT_ONCE = 1 << 20  # bytes
_WORTH_INDEXING = 8192  # bytes; fewer are quicker read message by message


class _Index:
    """The ordinary messages in some segments, laid end to end. Segments and messages are numbered from zero."""

    def __init__(self, buffer: memoryview, told: Telling) -> None:
        self._told = told
        spans = zip(told.start.tolist(), (told.start + told.captured).tolist(), strict=True)
        self._data = b"".join([*(buffer[start:stop] for start, stop in spans), PADDING])
        bases = running_total(told.captured)
        found = search(np.frombuffer(self._data, np.uint8))
        starts, sizes, read = found.start, found.size, found.readable_at.searchsorted(bases, "right")
        published = running_total(found.publishes.astype(np.int32))
        self._published = published.data  # how many of the messages before each are PUBLISHes
        self._counts = np.minimum(np.diff(published.take(read)), 0xFFFF)
        self._bases, self._read = bases.tolist(), read.tolist()  # bytes and readable messages before each segment
        self._starts, self._sizes = starts.astype(np.int32).data, sizes.astype(np.uint16).data
        self._chain_ends = np.append((starts[1:] != (starts + sizes)[:-1]).nonzero()[0], len(starts) - 1).data
        self._cut = [*(told.captured < told.length).nonzero()[0].tolist(), len(told)]
        self._sampled = (told.sampled & (self._counts > 0)).nonzero()[0].tolist()

    def within(self, segment: int, offset: int) -> tuple[int, int, int]:
        start, readable = self._bases[segment] + offset, self._read[segment + 1]
        first = bisect_left(self._starts, start, self._read[segment], readable)
        if first == readable or self._starts[first] != start:
            return 0, 0, 0
        last = min(self._chain_end(first), readable - 1)
        return self._published[last + 1] - self._published[first], self._stop(last) - start, self._publish_size(last)

    def follow(self, stream: Stream, first: int, most: int, counts: Column) -> tuple[int, list[tuple[int, Message]]]:
        told, read = self._told, self._read
        if not read[first] or not stream.stands_at(told.seq.item(first), *self._before(first)):
            return 0, []
        last = self._chain_end(read[first] - 1)
        stop = min(first + most, self._cut[bisect_left(self._cut, first)])
        stop = min(stop, bisect_right(self._bases, self._stop(last)) - 1, bisect_right(read, last + 1) - 1)
        if read[stop] <= read[first]:
            return 0, []
        stream.move_to(told.end.item(stop - 1), *self._before(stop), self._publish_size(read[stop] - 1))
        counts[told.row[first:stop]] = self._counts[first:stop]
        return stop - first, [
            (told.row.item(segment), message)
            for segment in self._sampled[bisect_left(self._sampled, first) : bisect_left(self._sampled, stop)]
            if (message := read_message(self._data, self._next_publish(read[segment]), stream.level, False))
        ]

    def _before(self, segment: int) -> tuple[int, bytes]:
        """The bytes to skip in it to the next message; or else that message's beginning, which came earlier."""
        base, boundary = self._bases[segment], self._stop(self._read[segment] - 1)
        return max(boundary - base, 0), self._data[max(boundary, base - len(PADDING)) : base]

    def _chain_end(self, message: int) -> int:
        return self._chain_ends[bisect_left(self._chain_ends, message)]

    def _next_publish(self, message: int) -> int:
        """Where the first PUBLISH from this message on starts."""
        return self._starts[bisect_right(self._published, self._published[message], message) - 1]

    def _publish_size(self, message: int) -> int:
        return self._sizes[message] * (self._published[message + 1] - self._published[message])

    def _stop(self, message: int) -> int:
        return self._starts[message] + self._sizes[message]


class Chains:
    """Indexes the `chosen` segments piece by piece, as they are asked for. Segments are named by their place."""

    def __init__(self, buffer: memoryview, told: Telling, chosen: Column) -> None:
        self._buffer, self._told, self._places = buffer, told, chosen.nonzero()[0]
        self._numbers = np.where(chosen, chosen.cumsum() - 1, -1).data
        total = running_total(told.captured.take(self._places).astype(np.int64))
        self._firsts = total.searchsorted(np.arange(0, total[-1], _INDEXED_AT_ONCE)).tolist()
        self._is_worth_it = total[-1] >= _WORTH_INDEXING
        self._indexes: dict[int, _Index] = {}

    def within(self, place: int, offset: int) -> tuple[int, int, int]:
        """A `Shortcut` through one segment."""
        index, segment = self._find(place)
        return index.within(segment, offset) if index else (0, 0, 0)

    def follow(self, stream: Stream, place: int, stop: int, counts: Column) -> tuple[int, list[tuple[int, Message]]]:
        """Passes the segments of a run that hold only the stream's chain, and fills in their `counts` by row.

        Gives the next place; and the row and first message of each sampled segment.
        """
        index, segment = self._find(place)
        passed, samples = index.follow(stream, segment, stop - place, counts) if index else (0, [])
        return place + passed, samples

    def _find(self, place: int) -> tuple[_Index | None, int]:
        if not self._is_worth_it or (number := self._numbers[place]) < 0:
            return None, 0
        piece = bisect_right(self._firsts, number) - 1
        first = self._firsts[piece]
        if piece not in self._indexes:
            stop = self._firsts[piece + 1] if piece + 1 < len(self._firsts) else None
            self._indexes[piece] = _Index(self._buffer, self._told[self._places[first:stop]])
        return self._indexes[piece], number - first
