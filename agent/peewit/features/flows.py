"""Follows flows from window to window: who the client is, and how far the conversation has come."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from peewit.addresses import folded
from peewit.columns import Column
from peewit.decode.packets import TCP
from peewit.features.grouping import Grouping
from peewit.features.observed import ACCEPT, CLOSE, DATA, EXCUSED, OPEN, PLAIN, REFUSE, Observed
from peewit.features.tables import Table
from peewit.keys import Spans, changes

MOST_FLOWS = 49_152
IDLE_SECONDS = 300
FIRST_CLIENT_PORT = 1024
_STREAM_BITS = 18  # a counter changes few of a token's 64 bits; random bytes change about 32, and a repeat none
# By the number of changed bits: whether the packet changed at all, and in the low half whether it continues a stream.
_PROGRESS = np.array([(bits > 0) << 32 | (0 < bits <= _STREAM_BITS) for bits in range(65)])


@dataclass
class Rows:
    """Flows in windows, in time order. Parts are two bytes: the client's bits, and above them the server's."""

    packets: Observed
    grouping: Grouping
    second: Column
    weight: Column
    first: Column  # the row's first packet
    reversed: Column  # whether the server sent that packet
    client_side: Column
    parts: Column  # played in this window
    parts_before: Column  # in earlier windows of the flow; zero for a new one
    started: Column  # the clock at the flow's first packet
    stream_packets: Column  # those that continue the one before, as in a stream
    changed_packets: Column  # those that are not a repeat of the one before

    def __len__(self) -> int:
        return len(self.second)

    def total(self, values: Column) -> Column:
        """Each row's sum of a column of the packets."""
        return self.grouping.total(values.take(self.grouping.order)).take(self.grouping.by_time)

    def of_ends(self, field: str) -> tuple[Column, Column]:
        """A field such as "port" for the client, and for the server."""
        client, server = (getattr(self.packets, f"{end}_{field}").take(self.first) for end in ("src", "dst"))
        flipped = self._flipped
        client[flipped], server[flipped] = server.take(flipped), client.take(flipped)
        return client, server

    @cached_property
    def _flipped(self) -> Column:
        return np.flatnonzero(self.reversed)

    @cached_property
    def highs(self) -> tuple[Column, Column]:
        return self.of_ends("high")

    @cached_property
    def lows(self) -> tuple[Column, Column]:
        return self.of_ends("low")

    @cached_property
    def hosts(self) -> tuple[Column, Column]:
        """One word for the client's address, and for the server's."""
        return folded(self.highs[0], self.lows[0]), folded(self.highs[1], self.lows[1])

    @cached_property
    def ports(self) -> tuple[Column, Column]:
        return self.of_ends("port")

    @cached_property
    def macs(self) -> tuple[Column, Column]:
        return self.of_ends("mac")

    @cached_property
    def protocol(self) -> Column:
        return self.packets.protocol.take(self.first)

    @cached_property
    def last(self) -> Column:
        return self.grouping.order.take(self.grouping.stops.take(self.grouping.by_time) - 1)

    @cached_property
    def count(self) -> Column:
        """Packets in both directions."""
        return (self.grouping.stops - self.grouping.starts).take(self.grouping.by_time)

    @cached_property
    def client_count(self) -> Column:
        return self.of_client(self.total(self.packets.side.astype(np.int32)), self.count)

    @cached_property
    def payload(self) -> Column:
        return self.total(self.packets.payload_length.astype(np.int64))

    @cached_property
    def client_payload(self) -> Column:
        return self.of_client(
            self.total(self.packets.payload_length.astype(np.int64) * self.packets.side), self.payload
        )

    def of_client(self, of_true_side: Column, of_both: Column) -> Column:
        return of_true_side + (of_both - 2 * of_true_side) * ~self.client_side

    @cached_property
    def parts_so_far(self) -> Column:
        return self.parts | self.parts_before

    def owners(self, chosen: Column) -> tuple[Column, Column]:
        """The chosen packets that have a row, in order of flow and time, and their rows."""
        grouping = self.grouping
        places = np.flatnonzero(chosen.take(grouping.order))
        spans = np.searchsorted(grouping.starts, places, side="right") - 1
        inside = np.flatnonzero(spans >= 0)
        inside = inside[places.take(inside) < grouping.stops.take(spans.take(inside))]
        return grouping.order.take(places.take(inside)), self._row_of_span.take(spans.take(inside))

    @cached_property
    def _row_of_span(self) -> Column:
        rows = np.empty(len(self), np.intp)
        rows[self.grouping.by_time] = np.arange(len(self))
        return rows


class Flows:
    def __init__(self) -> None:
        self.table = Table(
            MOST_FLOWS, IDLE_SECONDS, _was_answered, client_side="?", parts="u2", last_parts="u2", started="i8"
        )

    def follow(self, packets: Observed, grouping: Grouping) -> Rows:
        first = grouping.order.take(grouping.starts)
        side = packets.side.take(first)
        parts, *progress = _parts_by_side(packets, grouping, first, side)
        keys = packets.flow.take(first)
        flows = Spans(changes(keys))
        table, slots = self.table, self.table.slots(keys.take(flows.starts))

        def before(column: Column, name: str) -> Column:
            previous = np.empty_like(column)
            previous[1:] = column[:-1]
            previous[flows.starts] = table[name].take(slots)
            return previous

        # A flow begins after a long silence, or when its ports are used for a new connection.
        last_parts = before(parts, "last_parts")
        still_opening = (last_parts & _both(OPEN) != 0) & (last_parts & _both(CLOSE | REFUSE) == 0)
        reopens = (parts & _both(OPEN) != 0) & ~still_opening
        begins = reopens | (grouping.seconds - before(grouping.seconds, "seen") > IDLE_SECONDS)

        lives = Spans(begins | flows.first)
        goes_on = np.flatnonzero(~begins.take(flows.starts))
        resumed, resumed_slots = lives.index.take(flows.starts.take(goes_on)), slots.take(goes_on)
        opening = first.take(lives.starts)
        client_side = _client_side(packets, opening, side.take(lives.starts), parts.take(lives.starts))
        client_side[resumed] = table["client_side"].take(resumed_slots)
        started = packets.clock.take(opening)
        started[resumed] = table["started"].take(resumed_slots)
        client_side, started = client_side.take(lives.index), started.take(lives.index)

        parts_before = before(parts, "parts") * ~begins
        _accumulate(parts_before, lives)
        closing = flows.stops - 1
        for name, column in {
            "seen": grouping.seconds,
            "client_side": client_side,
            "parts": parts | parts_before,
            "last_parts": parts,
            "started": started,
        }.items():
            table[name][slots] = column.take(closing)

        columns = (
            *(grouping.seconds, grouping.weights, first, side != client_side, client_side),
            *(_client_first(parts, client_side), _client_first(parts_before, client_side), started, *progress),
        )
        return Rows(packets, grouping, *(column.take(grouping.by_time) for column in columns))


def _both(bits: int) -> int:
    return bits << 8 | bits


def _was_answered(table: Table) -> Column:
    return (table["parts"] & PLAIN != 0) & (table["parts"] >> 8 & PLAIN != 0)


def _parts_by_side(packets: Observed, grouping: Grouping, first: Column, side: Column) -> tuple[Column, ...]:
    """The parts that each row's sides played (the true side's in the high byte), its stream and changed packets."""
    played = (packets.part.astype(np.uint16) << (packets.side.view(np.uint8) << 3)).take(grouping.order)
    parts = played.take(grouping.starts)
    sizes = grouping.stops - grouping.starts
    several = np.flatnonzero(sizes > 1)
    if len(several):
        edges = np.column_stack([grouping.starts.take(several), grouping.stops.take(several)]).ravel()
        parts[several] = np.bitwise_or.reduceat(np.append(played, np.uint16(0)), edges)[::2]

    tokens = packets.token.take(grouping.order)
    flipped = np.empty(len(tokens), np.uint8)
    np.bitwise_count(tokens[1:] ^ tokens[:-1], out=flipped[1:])
    flipped[grouping.starts] = 0
    progress = grouping.total(_PROGRESS.take(flipped, mode="clip"))
    stream_packets = progress & 0xFFFFFFFF
    streams = np.flatnonzero((stream_packets * 2 >= sizes) & (parts & _both(OPEN | ACCEPT | REFUSE) == 0))
    parts[streams[packets.protocol.take(first.take(streams)) == TCP]] |= EXCUSED
    return parts, stream_packets, progress >> 32


def _client_side(packets: Observed, first: Column, side: Column, parts: Column) -> Column:
    """Which side is the client of flows that begin with these packets. By default, the one that sent it."""
    own = _client_first(parts, side)
    sender, receiver = own & 0xFF, own >> 8
    source, destination = packets.src_port.take(first), packets.dst_port.take(first)
    talks = (sender | receiver) & PLAIN != 0
    joined_midway = (sender & receiver & PLAIN != 0) | ((parts & EXCUSED != 0) & talks)
    from_service = (source < destination) & ((source < FIRST_CLIENT_PORT) | (packets.protocol.take(first) == TCP))
    is_server = (receiver & OPEN != 0) | (talks & (sender & ACCEPT != 0))
    is_server |= joined_midway & from_service & (receiver & ACCEPT == 0)
    return side != (is_server & (sender & OPEN == 0))


def _client_first(parts: Column, client_side: Column) -> Column:
    turn = client_side.astype(np.uint16) << 3
    return parts >> turn | parts << turn


def _accumulate(bits: Column, spans: Spans) -> None:
    """ORs each row into all later rows of its span, doubling the reach each time."""
    joined, reach = ~spans.first, 1
    while joined.any():
        bits[reach:] |= bits[:-reach] * joined[reach:]
        joined[reach:] &= joined[:-reach].copy()
        reach *= 2


def is_established(parts: Column) -> Column:
    """Whether these parts, the client's first, make a TCP conversation. One direction of it is enough."""
    client, server = parts & 0xFF, parts >> 8
    completed = (client & PLAIN != 0) & ((client & OPEN != 0) | (server & (ACCEPT | PLAIN) != 0))
    return completed | ((server & PLAIN != 0) & (server & (ACCEPT | DATA) != 0)) | (parts & _both(EXCUSED) != 0)
