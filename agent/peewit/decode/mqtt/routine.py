"""Recognises ordinary messages in bulk, so that they need no Python each."""

from bisect import bisect_left
from collections.abc import Callable

import numpy as np

from peewit.columns import Column
from peewit.decode.marks import port_set
from peewit.decode.mqtt.messages import APPLICATION_DATA, CHATTER_RECORDS, PUBLISH
from peewit.decode.packets import gather
from peewit.keys import Spans

_LONGEST_TOPIC = 127
_FEW, _LONGEST_FEW = 24, 1200  # messages and bytes; fuller segments seldom end with a message
_WORTH_INDEXING = 8192  # bytes; fewer are quicker read message by message


# The first two bytes, lowest first, of acknowledgements without a reason, and of pings.
_CHATTER = port_set(0x0240, 0x0250, 0x0262, 0x0270, 0x00C0)
_CHATTER_RECORDS = port_set(*CHATTER_RECORDS)


def publish_sizes(data: Column, at: Column, seen: Column) -> Column:
    """The size of the sound PUBLISH with an ASCII topic at each offset, or zero. `seen` bytes are there."""
    first, second, third, fourth, fifth = gather(data, at, 5).T.copy()
    long = second >> 7  # whether the length takes two bytes; longer ones are not ordinary
    short = long ^ 1
    length = (second & 127) + (third * long).astype(np.int16) * np.int16(128)
    topic_length, header = fourth * short + fifth * long, long + 2
    good = (first - 0x30 < 14) & (first & 6 != 6) & (third * long < 128) & (third * short + fourth * long == 0)
    good &= (topic_length - 1 < _LONGEST_TOPIC) & (topic_length + 2 + 2 * (first & 6 != 0).view(np.uint8) <= length)
    good &= header + 2 + topic_length <= seen
    if longest := int((topic_length * good).max(initial=0)):
        text = gather(data, at + (header + 2), longest + 1)
        odd = (text.view(np.int8) <= 0) | (text | 8 == ord("+"))  # the wildcards differ in that bit alone
        odd[:, -1] = True
        good &= odd.argmax(axis=1) >= topic_length
    sizes: Column = ((header + length) * good).astype(np.int32)
    return sizes


def _ordinary_message(data: Column, at: Column, seen: Column) -> tuple[Column, Column]:
    size = publish_sizes(data, at, seen)
    publishes = size > 0
    if len(others := (~publishes).nonzero()[0]):
        opening = gather(data, at.take(others), 2).view("<u2").ravel()
        size[others] = ((opening >> 8) + 2) * (_CHATTER.take(opening) & (seen.take(others) >= 2))
    return size, publishes


def _ordinary_record(data: Column, at: Column, seen: Column) -> tuple[Column, Column]:
    head = gather(data, at, 8).view(">i8").ravel() >> 24
    length, is_data = head & 0xFFFF, (head >> 16 == APPLICATION_DATA << 16 | 0x0303) & (seen >= 5)
    return (length + 5) * is_data, ~_CHATTER_RECORDS.take(length)


def whole_messages(data: Column, at: Column, seen: Column, length: Column, tls: bool) -> tuple[Column, Column]:
    """Which segments, none of them empty, are nothing but a few whole, ordinary messages; and how many publish."""
    ordinary = _ordinary_record if tls else _ordinary_message
    size, publishes = ordinary(data, at, seen)
    whole, counts = size == length, publishes.astype(np.uint16)
    if np.count_nonzero(whole) == len(whole):
        return whole, counts
    rows = ((size > 0) & (size < seen) & (length <= _LONGEST_FEW)).nonzero()[0]
    offset = size.take(rows)
    for _ in range(_FEW):
        if not len(rows):
            break
        size, publishes = ordinary(data, at.take(rows) + offset, seen.take(rows) - offset)
        counts[rows] += publishes
        offset += size
        whole[rows] = offset == length.take(rows)
        goes_on = ((size > 0) & (offset < seen.take(rows))).nonzero()[0]
        rows, offset = rows.take(goes_on), offset.take(goes_on)
    return whole, counts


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
        if sum(len(part) for _, part in segments) < _WORTH_INDEXING:
            self._indexed.update(dict.fromkeys(row for row, _ in segments))
            return
        data = np.frombuffer(b"".join([*(part for _, part in segments), bytes(2 * _LONGEST_TOPIC)]), np.uint8)
        ends = np.cumsum([len(part) for _, part in segments])
        # The high byte of the topic's length is the third or the fourth of its message.
        zeros = np.flatnonzero((data[3:-1] == 0) & (data[4:] != 0)) + 3
        at = zeros - 2 - (data.take(zeros - 2) >> 7)
        at = at[data.take(at) >> 4 == PUBLISH]
        segment = np.repeat(np.arange(len(ends)), np.diff(np.searchsorted(at, ends), prepend=0))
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
