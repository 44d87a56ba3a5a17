"""Holds packets until their seconds are complete, and hands them out in spans.

Theory of operation

Tables must forget at the same points of the traffic however it is batched, so the traffic is divided into *rounds*,
and tables forget only between them. A round ends with the second that holds its `ROUND_PACKETS`th packet or its
`ROUND_ROWS`th flow record, or on a quiet network with the first packet after `LONGEST_ROUND`. A flood's second need
not fit in memory: once it has `FULL_SECOND` packets, the round ends in the middle of it.

A *span* is the packets that are grouped into records in one go, and gives one window. In replay it is a whole round,
as NumPy is fastest on large columns. Live it is the second that has just ended. `next` proposes a span, which it can
only do by counting packets. Grouping counts the records, and may shorten it. `done` then moves past it.

A flow that wakes in the last quarter of a span's last second belongs to the next second. Its packets are *held*: they
are moved to just before the waiting packets, and begin the next span.
"""

from dataclasses import dataclass, replace

from peewit.columns import SECOND, Column, untouched
from peewit.flows.packets import FlowPackets

ROUND_PACKETS, ROUND_ROWS = 125_000, 24_000  # larger rounds are faster, but pass 128 MB
LONGEST_ROUND = 12 * 3600  # seconds
FULL_SECOND = 24_000  # packets
_FLOOD_ROUND = 100_000  # packets; a full second ends it sooner, as live the ring and the batch are then full too
_AMPLE, _SPARE_PACKETS = 1.15, 1000  # beyond what a round is expected to need, as falling short costs another step


@dataclass
class Span:
    """The packets of whole seconds, in order. They are overwritten once more packets are added or asked for."""

    packets: FlowPackets
    held: int  # how many of the first packets were held over from earlier spans
    through: int  # the last second that it covers
    cut_short: bool  # more packets of that second follow
    ends_round: bool

    def until(self, second: int) -> "Span":
        """The same, but ending its round with this second."""
        if second == self.through:
            return replace(self, ends_round=True)
        count = self.held + int(self.packets.clock[self.held :].searchsorted((second + 1) * SECOND))
        return Span(self.packets[:count], self.held, second, cut_short=False, ends_round=True)


class PacketBuffer:
    def __init__(self) -> None:
        self._buffer: FlowPackets | None = None
        self._begin = self._end = 0  # of the waiting packets in it
        self._held = 0  # packets of earlier spans, which lie just before those
        self._scattered: Column | None = None  # where they lie instead, while their span is still in use
        self._packets_left, self.rows_left = ROUND_PACKETS, ROUND_ROWS  # in this round
        self._packets_a_row = float(ROUND_PACKETS)  # in the last round
        self._through = -1
        self._deadline: int | None = None  # the second from which on a packet ends this round
        self._may_keep_buffer = True

    @property
    def waiting(self) -> int:
        return self._end - self._begin

    def release_memory(self) -> None:
        """Gives back the pages that long spans wrote. That waits until a span has left, and few packets must move."""
        self._may_keep_buffer = False

    def add(self, packets: FlowPackets) -> None:
        self._gather_held()
        if self._deadline is None:
            self._deadline = packets.clock.item(0) // SECOND + LONGEST_ROUND
        held, waiting = self._held, self.waiting
        if held + waiting + len(packets) > len(self._buffer or ()):
            self._renew(len(packets))
        assert self._buffer is not None
        if self._begin != held:
            self._buffer.put(0, self._buffer[self._begin - held : self._end])
        self._begin, self._end = held, held + waiting + len(packets)
        self._buffer.put(held + waiting, packets)

    def _renew(self, more: int = 0) -> None:
        """Pages cost nothing until they are written, so the new buffer is made large enough never to grow."""
        old, count = self._buffer, self._held + self.waiting
        self._buffer, self._may_keep_buffer = FlowPackets.blank(2 * (count + more + ROUND_PACKETS), untouched), True
        if old is not None:
            self._buffer.put(0, old[self._end - count : self._end])
        self._begin, self._end = self._held, count

    def next(self, through: int, whole_rounds_only: bool) -> Span | None:
        """What can be handed out, given that no more packets will come for the seconds up to `through`."""
        if self._buffer is None or self._deadline is None:
            return None
        self._gather_held()
        clock = self._buffer.clock[self._begin : self._end]
        # `last` is the second in which the round ends, if that has begun. A flood may end the round within it.
        in_time = int(clock.searchsorted(self._deadline * SECOND)) + 1
        for left in min(self._packets_left - (ROUND_PACKETS - _FLOOD_ROUND), in_time), min(self._packets_left, in_time):
            last = int(clock[left - 1]) // SECOND if 0 < left <= len(clock) else None
            if last is not None:
                full = max(int(clock.searchsorted(last * SECOND)) + FULL_SECOND, left)
                if len(clock) > full and clock[full] // SECOND == last:
                    return self._span(full, last, True, True)
        ends_round = last is not None and last <= through
        through = last if last is not None and ends_round else through
        # Where rows are many, they end the round first. Grouping the packets far beyond would be wasted.
        enough = int(self.rows_left * self._packets_a_row * _AMPLE) + _SPARE_PACKETS
        if has_rows := enough < len(clock) and clock[enough] // SECOND < through:
            through, ends_round = int(clock[enough]) // SECOND, False
        count = int(clock.searchsorted((through + 1) * SECOND))
        if ends_round or has_rows or (not whole_rounds_only and through > self._through and (count or self._held)):
            return self._span(count, through, False, ends_round)
        if not self._may_keep_buffer and self._begin != self._held:
            self._renew()
        return None

    def _span(self, count: int, through: int, cut_short: bool, ends_round: bool) -> Span:
        assert self._buffer is not None
        held = self._held
        return Span(self._buffer[self._begin - held : self._begin + count], held, through, cut_short, ends_round)

    def _gather_held(self) -> None:
        """In place, a column at a time: under a flood nearly a whole round is held, and a copy would double it."""
        if self._scattered is not None:
            for column in vars(self._buffer).values():
                column[self._begin - self._held : self._begin] = column.take(self._scattered)
            self._scattered = None

    def done(self, span: Span, rows: int, held: Column) -> None:
        """Moves past a span that gave this many rows. `held` are its packets that belong to the next window."""
        count = len(span.packets) - span.held
        self._scattered = held + (self._begin - span.held)
        self._begin, self._held, self._through = self._begin + count, len(held), span.through - span.cut_short
        self._packets_left, self.rows_left = self._packets_left - count, self.rows_left - rows
        if span.ends_round:
            self._deadline = span.through + LONGEST_ROUND
            self._packets_a_row = (ROUND_PACKETS - self._packets_left) / max(ROUND_ROWS - self.rows_left, 1)
            self._packets_left, self.rows_left = ROUND_PACKETS - min(len(held), _FLOOD_ROUND - 1), ROUND_ROWS
