"""Groups a span of packets into rows: one flow in one second."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from peewit.addresses import folded
from peewit.columns import SECOND, Column
from peewit.decode.duplicates import find_duplicates
from peewit.decode.packets import FIRST_FRAGMENT, WHOLE
from peewit.flows.buffer import Span
from peewit.flows.packets import FlowPackets
from peewit.keys import Groups, changes, distinct, key_of, running_total

# A flow that wakes this late in a second joins the next window, so that its answer is in the same row.
LATE = SECOND * 3 // 4

BUSY_WINDOW = 8192  # rows; only a busier window is thinned
CROWD = 512  # light flows with one thing in common; more are thinned to between half as many and this many
LIGHT_FLOW = 3  # packets at most


class Members(NamedTuple):
    """The packets of some rows, and where each row's lie among them."""

    packets: Column
    starts: Column
    stops: Column

    def sums(self, values: Column) -> Column:
        """For each row, of a column that is in the order of these packets."""
        total = running_total(values.astype(np.int64, copy=False))
        return total.take(self.stops) - total.take(self.starts)

    def only(self, rows: Column) -> "Members":
        starts = self.starts.take(rows)
        sizes = self.stops.take(rows) - starts
        stops = sizes.cumsum()
        return Members(self.packets.take(_ranges(starts, sizes)), stops - sizes, stops)


@dataclass
class Grouping:
    """Rows sorted by flow, then time. Each is a run of `order`, which sorts the packets likewise."""

    order: Column
    starts: Column
    sizes: Column
    first: Column  # the row's first packet
    seconds: Column
    weights: Column  # int32: how many flows the row stands for
    by_time: Column  # sorts the rows by window, then by first packet

    @property
    def members(self) -> Members:
        return Members(self.order, self.starts, self.starts + self.sizes)


class Grouped(NamedTuple):
    span: Span  # the part that was grouped
    packets: FlowPackets  # those that the grouping refers to
    grouping: Grouping
    held: Column  # the packets that must wait for the next window
    duplicates: Column  # packets that were captured twice; the copies are in no row
    order: Column  # as `grouping.order`, but in rows of the span's packets
    unsampled: dict[int, Column]  # by second: the first packet of each flow that thinning left out

    def records(self) -> Column:
        """For each of the span's packets, where its row stands in time order, or -1 if it is in none."""
        grouping, steps = self.grouping, np.zeros(len(self.order) + 1, np.int32)
        numbers, starts = (
            np.arange(1, len(grouping.by_time) + 1, dtype=np.int32),
            grouping.starts.take(grouping.by_time),
        )
        steps[starts + grouping.sizes.take(grouping.by_time)] = -numbers
        steps[starts] += numbers
        steps[0] -= 1
        # `order` may reach beyond a span that was shortened.
        records = np.full(max(len(self.span.packets), self.order.max(initial=0) + 1), -1, np.int32)
        records[self.order] = np.add.accumulate(steps, out=steps)[:-1]
        return records


def group(span: Span, most_rows: int) -> Grouped:
    """Ends the round with the second that holds its last row, which only grouping can tell."""
    packets = span.packets
    order, edges, seconds, duplicates = _rows(span)
    waits = seconds > span.through
    weights, unsampled = (~waits).astype(np.int32), {}
    for busy in _busy(seconds):
        if busy <= span.through and (light := (seconds == busy) & (np.diff(edges) <= LIGHT_FLOW)).any():
            weights[light], unsampled[busy] = _thinned(packets, order.take(edges[:-1][light]))

    kept, waiting = (weights != 0).nonzero()[0], waits.nonzero()[0]
    if len(kept) >= most_rows:
        span = span.until(int(np.partition(seconds.take(kept), most_rows - 1)[most_rows - 1]))
        waits, duplicates = seconds > span.through, duplicates[duplicates < len(span.packets)]
        kept, waiting = kept[~waits.take(kept)], waits.nonzero()[0]
        waiting = waiting[order.take(edges.take(waiting)) < len(span.packets)]
    held = np.sort(Members(order, edges[:-1], edges[1:]).only(waiting).packets)
    held = held[: held.searchsorted(len(span.packets))]
    starts, seconds = edges.take(kept), seconds.take(kept)
    sizes, first = edges[1:].take(kept) - starts, order.take(starts)
    by_time = _numbered(seconds) << 40 | first << 20 | np.arange(len(kept))
    by_time.sort()
    by_time &= (1 << 20) - 1
    grouping = Grouping(order, starts, sizes, first, seconds, weights.take(kept), by_time)
    if len(kept) * 4 < len(weights):
        # Most of a flood's packets have no row, and need not be carried further.
        order, grouping.starts, _ = grouping.members.only(np.arange(len(kept)))
        packets, grouping.order, grouping.first = packets[order], np.arange(len(order)), grouping.starts
    return Grouped(span, packets, grouping, held, duplicates, order, unsampled)


def _rows(span: Span) -> tuple[Column, Column, Column, Column]:
    """The packets in order of flow, the edges of the rows among them, each row's second, and the duplicates.

    Under a flood every packet is a row, and each column that stays alive here adds to the sensor's peak memory.
    """
    packets = span.packets
    window = (packets.clock // SECOND).astype(np.uint32)  # only ever compared, so it may wrap
    duplicates = find_duplicates(packets, window)
    duplicates = duplicates[duplicates >= span.held]
    _join_fragments(packets, window, duplicates)
    order, new_flow = _by_flow(packets, duplicates)
    starts, seconds = _split_by_window(span, order, new_flow, changes(window.take(order)))
    return order, np.append(starts, len(order)), seconds, duplicates


def _busy(seconds: Column) -> list[int]:
    """Those that have more than `BUSY_WINDOW` rows."""
    windows = _numbered(seconds)
    return [seconds.item((windows == busy).argmax()) for busy in (np.bincount(windows) > BUSY_WINDOW).nonzero()[0]]


def _split_by_window(span: Span, order: Column, new_flow: Column, new_second: Column) -> tuple[Column, Column]:
    """Where each row begins among the sorted packets, and its second."""
    starts = (new_flow | new_second).nonzero()[0]
    seconds = span.packets.clock.take(order.take(starts))
    seconds += SECOND - LATE
    seconds //= SECOND
    if span.cut_short:
        np.minimum(seconds, span.through, out=seconds)
    separate = (new_flow.take(starts) | changes(seconds)).nonzero()[0]
    return starts.take(separate), seconds.take(separate)


def _by_flow(packets: FlowPackets, duplicates: Column) -> tuple[Column, Column]:
    """The packets sorted by flow, and whether each is its flow's first."""
    if not len(duplicates):
        flows = Groups(packets.flow)
        return flows.order, flows.first
    originals = np.delete(np.arange(len(packets)), duplicates)
    flows = Groups(packets.flow.take(originals))
    return originals.take(flows.order), flows.first


def _numbered(seconds: Column) -> Column:
    """Small numbers in the order of these seconds, so that one fits beside two row numbers in a word."""
    numbers = seconds - seconds.min() if len(seconds) else seconds
    return numbers if numbers.max(initial=0) < 1 << 16 else distinct(numbers).searchsorted(numbers)


def _ranges(starts: Column, sizes: Column) -> Column:
    ranges = np.repeat(starts + sizes - sizes.cumsum(), sizes)
    ranges += np.arange(len(ranges))
    return ranges


def _join_fragments(packets: FlowPackets, window: Column, duplicates: Column) -> None:
    """Later fragments have no ports. They join the flow of the last first fragment between their hosts."""
    is_piece = packets.fragment != WHOLE
    is_piece[duplicates] = False
    rows = is_piece.nonzero()[0]
    if not len(rows):
        return
    source = folded(packets.src_high.take(rows), packets.src_low.take(rows))
    destination = folded(packets.dst_high.take(rows), packets.dst_low.take(rows))
    pairs = Groups(key_of(source, destination, packets.protocol.take(rows), window.take(rows)))
    rows = rows.take(pairs.order)
    is_first = packets.fragment.take(rows) == FIRST_FRAGMENT
    leader = np.maximum.accumulate(np.where(is_first | pairs.first, np.arange(len(rows)), 0))
    led = is_first.take(leader)
    for column in packets.flow, packets.side:
        column[rows[led]] = column.take(rows.take(leader[led]))


def _thinned(packets: FlowPackets, first: Column) -> tuple[Column, Column]:
    """Weights for the rows that begin with these packets, and those of the packets whose weight is zero.

    An even sample of each crowd has the weight of the whole crowd. The narrowest crowds go first, so that a flood is
    gone before it can drag a scan beside it into a wider one.
    """
    weights = np.zeros(len(packets), np.int32)  # in time order, as the order of keys must not matter
    weights[first] = 1
    is_first = weights != 0
    pool = is_first.nonzero()[0]
    for common in (
        ("dst_low", "dst_port"),  # a flood of one service
        ("src_low", "src_port"),  # its late replies
        ("dst_low", "src_low"),
        ("dst_low",),
        ("src_low",),
        (),
    ):
        if len(pool) <= BUSY_WINDOW // 2:
            break
        if len(common) < 2 and common != ("src_low",):
            # These crowds have many sources. One that sends several flows stands out, and is spared.
            sources = Groups(key_of(packets.src_low.take(pool)))
            pool = pool[sources.unsort(sources.sizes.take(sources.index)) <= LIGHT_FLOW]
        keys = key_of(*(getattr(packets, name).take(pool) for name in common or ("protocol",)))
        for crowd in _crowds(keys):
            _keep_every_nth(pool[keys == crowd], weights)
        pool = (weights != 0).nonzero()[0]
    is_first[pool] = False
    return weights.take(first), is_first.nonzero()[0]


def _crowds(keys: Column) -> Column:
    """Those that occur more than `CROWD` times."""
    ordered = np.sort(keys)
    likely = distinct(ordered[::CROWD])
    crowds: Column = likely[ordered.searchsorted(likely, "right") - ordered.searchsorted(likely) > CROWD]
    return crowds


def _keep_every_nth(crowd: Column, weights: Column) -> None:
    step = -(-len(crowd) // CROWD)
    sums = np.add.reduceat(weights.take(crowd), np.arange(0, len(crowd), step), dtype=weights.dtype)
    weights[crowd] = 0
    weights[crowd[::step]] = sums
