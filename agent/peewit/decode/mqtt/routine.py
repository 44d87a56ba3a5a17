"""Recognises ordinary messages in bulk, so that they need no Python each."""

from bisect import bisect_left
from collections.abc import Callable

import numpy as np

from peewit.columns import Column
from peewit.decode.marks import port_set
from peewit.decode.mqtt.messages import APPLICATION_DATA, CHATTER_RECORDS
from peewit.decode.packets import gather
from peewit.keys import Spans

_LONGEST_TOPIC = 127
_WORTH_INDEXING = 16  # segments; fewer are quicker read message by message


# The first two bytes, lowest first, of acknowledgements without a reason, and of pings.
_CHATTER = port_set(0x0240, 0x0250, 0x0262, 0x0270, 0x00C0, 0x00D0)
_CHATTER_RECORDS = port_set(*CHATTER_RECORDS)


def publish_sizes(data: Column, at: Column, seen: Column) -> Column:
    """The size of the sound PUBLISH with an ASCII topic at each offset, or zero. `seen` bytes are there."""
    head = gather(data, at, 8).view("<i8").ravel()
    first, long = head & 0xFF, head >> 15 & 1
    length = (head >> 8 & 0x7F) + (head >> 16 & 0xFF) * long * 128
    topic = head >> (16 + 8 * long) & 0xFFFF
    topic_length, header = topic >> 8, 2 + long
    good = (first >> 4 == 3) & (first & 6 != 6) & (length < 1 << 14) & (topic & 0x80FF == 0) & (topic_length > 0)
    good &= (topic_length + 2 + 2 * (first & 6 != 0) <= length) & (header + 2 + topic_length <= seen)
    rows = np.flatnonzero(good)
    if len(rows):
        lengths = topic_length.take(rows)
        text = gather(data, (at + header + 2).take(rows), min(int(lengths.max()), _LONGEST_TOPIC) + 1)
        odd = (text.view(np.int8) <= 0) | (text | 8 == ord("+"))  # the wildcards differ in that bit alone
        odd[:, -1] = True
        good[rows] = odd.argmax(axis=1) >= lengths
    return (header + length) * good


def lone_messages(data: Column, at: Column, seen: Column, length: Column) -> tuple[Column, Column]:
    """Which segments are exactly one ordinary message, and which of those are a PUBLISH."""
    publishes = (publish_sizes(data, at, seen) == length) & (length > 0)
    opening = gather(data, at, 2).view("<u2").ravel()
    return publishes | (_CHATTER.take(opening) & ((opening >> 8) + 2 == length) & (seen >= 2)), publishes


def lone_records(data: Column, at: Column, seen: Column, length: Column) -> tuple[Column, Column]:
    """Likewise under TLS."""
    head = gather(data, at, 8).view(">i8").ravel() >> 24
    lone = (head == length + np.int64((APPLICATION_DATA << 32 | 0x0303 << 16) - 5)) & (seen >= 5)
    return lone, lone & ~_CHATTER_RECORDS.take(head & 0xFFFF)


class Runs:
    """Finds unbroken runs of PUBLISHes in crowded segments. It gives what reading them one by one would."""

    def __init__(self, later_segments: Callable[[int], list[tuple[int, memoryview]]]) -> None:
        """`later_segments(row)` gives the row and bytes of this and some later segments of its stream."""
        self._later_segments = later_segments
        self.row = 0  # of the segment being read
        self._indexed: dict[int, tuple[int, list[int], list[tuple[int, int, int]]] | None] = {}

    def at(self, offset: int) -> tuple[int, int, int]:
        """The messages in the run that begins here, the bytes that they cover, and the size of the last."""
        if self.row not in self._indexed:
            self._index(self._later_segments(self.row))
        if not (found := self._indexed[self.row]):
            return 0, 0, 0
        base, starts, runs = found
        place = bisect_left(starts, base + offset)
        if place == len(starts) or starts[place] != base + offset:
            return 0, 0, 0
        return runs[place]

    def _index(self, segments: list[tuple[int, memoryview]]) -> None:
        if len(segments) < _WORTH_INDEXING:
            self._indexed.update(dict.fromkeys(row for row, _ in segments))
            return
        data = np.frombuffer(b"".join([*(part for _, part in segments), bytes(2 * _LONGEST_TOPIC)]), np.uint8)
        ends = np.cumsum([len(part) for _, part in segments])
        # The high byte of the topic's length is the third or the fourth of its message.
        at = np.flatnonzero((data[:-3] & 0xF0 == 0x30) & ((data[2:-1] == 0) | (data[3:] == 0)))
        segment = np.searchsorted(ends, at, "right")
        sizes = publish_sizes(data, at, ends.take(segment) - at)
        at, segment, sizes = (column[sizes > 0] for column in (at, segment, sizes))
        breaks = np.ones(len(at), bool)
        breaks[1:] = (at[1:] != (at + sizes)[:-1]) | (segment[1:] != segment[:-1])
        spans = Spans(breaks)
        # A run is only ever entered near its beginning, as the reader takes one or two messages itself.
        entries = np.flatnonzero(np.arange(len(at)) - spans.starts.take(spans.index) < 3)
        last = spans.stops.take(spans.index.take(entries)) - 1
        columns = last + 1 - entries, (at + sizes).take(last) - at.take(entries), sizes.take(last)
        starts, runs = at.take(entries).tolist(), list(zip(*(column.tolist() for column in columns), strict=True))
        for (row, part), end in zip(segments, ends.tolist(), strict=True):
            self._indexed[row] = end - len(part), starts, runs
