"""Groups a stretch of packets into rows: one flow in one window."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from peewit.addresses import folded
from peewit.columns import SECOND, Column
from peewit.decode.packets import FIRST_FRAGMENT
from peewit.decode.twins import originals as find_originals
from peewit.features.observed import Observed
from peewit.features.windows import Stretch
from peewit.keys import Groups, Spans, changes, key_of, running_total

# A flow that wakes this late in a second joins the next window, so that its answer is in the same row.
LATE = SECOND * 3 // 4

BUSY_WINDOW = 8192  # rows; only a busier window is thinned
CROWD = 512  # light flows with one thing in common; more are thinned to between half as many and this many
LIGHT_FLOW = 3  # packets at most


@dataclass
class Grouping:
    """Rows sorted by flow, then time. Each is a span of `order`, which sorts the packets likewise."""

    order: Column
    starts: Column
    stops: Column
    seconds: Column
    weights: Column  # int32: how many flows the row stands for
    by_time: Column  # sorts the rows by window, then by first packet

    def total(self, ordered: Column) -> Column:
        """Each row's sum of a column that is sorted by `order`."""
        total = running_total(ordered)
        return total.take(self.stops) - total.take(self.starts)


class Grouped(NamedTuple):
    packets: Observed  # without second sightings
    grouping: Grouping
    held: Column  # the packets that must wait for the next window
    kept: Column | None  # which of the stretch's packets are left, unless all are


def group(stretch: Stretch) -> Grouped:
    packets, seconds = stretch.packets, stretch.packets.clock // SECOND
    if (originals := find_originals(packets, seconds)) is not None:
        originals[: stretch.held] = True
        packets, seconds = packets[originals], seconds[originals]
    _join_fragments(packets)
    flows = Groups(packets.flow)
    ordered_seconds = seconds.take(flows.order)
    starts = np.flatnonzero(flows.first | changes(ordered_seconds))
    first, row_seconds = flows.order.take(starts), ordered_seconds.take(starts)

    late = packets.clock.take(first) - row_seconds * SECOND >= LATE
    if stretch.cut_short:
        late &= row_seconds < stretch.through
    row_seconds += late
    separate = np.flatnonzero(flows.first.take(starts) | changes(row_seconds))
    starts, first, row_seconds, late = (column.take(separate) for column in (starts, first, row_seconds, late))
    stops = np.append(starts[1:], len(packets))

    waits = row_seconds > stretch.through
    held = np.sort(flows.order.take(_ranges(starts[waits], stops[waits])))
    weights = (~waits).astype(np.int32)
    # Windows are numbered without their gaps, so that a number fits beside two row numbers in one word.
    windows = _numbered(seconds, row_seconds - late) + late
    for window in np.flatnonzero(np.bincount(windows) > BUSY_WINDOW):
        _thin(packets, first, np.flatnonzero((windows == window) & (stops - starts <= LIGHT_FLOW) & ~waits), weights)

    kept = np.flatnonzero(weights)
    by_time = windows.take(kept) << 40 | first.take(kept) << 20 | np.arange(len(kept))
    by_time.sort()
    by_time &= (1 << 20) - 1
    columns = (column.take(kept) for column in (starts, stops, row_seconds, weights))
    grouping = Grouping(flows.order, *columns, by_time)  # type: ignore[call-arg, misc]
    if len(kept) * 4 < len(starts):
        _leave_out_other_packets(grouping)
    return Grouped(packets, grouping, held, originals)


def _numbered(seconds: Column, some: Column) -> Column:
    """Small numbers for some of these sorted seconds. Neighbouring seconds get neighbouring numbers."""
    if seconds[-1] - seconds[0] < len(seconds):
        return some - seconds[0]
    distinct = seconds[changes(seconds)]
    return np.cumsum(np.minimum(np.diff(distinct, prepend=distinct[0]), 2)).take(distinct.searchsorted(some))


def _ranges(starts: Column, stops: Column) -> Column:
    sizes = stops - starts
    return np.repeat(stops - np.cumsum(sizes), sizes) + np.arange(sizes.sum())


def _leave_out_other_packets(grouping: Grouping) -> None:
    sizes = grouping.stops - grouping.starts
    grouping.order = grouping.order.take(_ranges(grouping.starts, grouping.stops))
    grouping.stops = np.cumsum(sizes)
    grouping.starts = grouping.stops - sizes


def _join_fragments(packets: Observed) -> None:
    """Later fragments have no ports. They join the flow of the last first fragment between their hosts."""
    rows = np.flatnonzero(packets.fragment)
    if not len(rows):
        return
    pieces = packets[rows]
    source, destination = folded(pieces.src_high, pieces.src_low), folded(pieces.dst_high, pieces.dst_low)
    pairs = Groups(key_of(source, destination, pieces.protocol, (pieces.clock // SECOND).view(np.uint64)))
    rows = rows.take(pairs.order)
    is_first = pieces.fragment.take(pairs.order) == FIRST_FRAGMENT
    leader = np.maximum.accumulate(np.where(is_first | pairs.first, np.arange(len(rows)), 0))
    led = is_first.take(leader)
    for column in packets.flow, packets.side:
        column[rows[led]] = column.take(rows.take(leader[led]))


def _thin(packets: Observed, first: Column, rows: Column, weights: Column) -> None:
    """Keeps an even sample of each crowd among these rows, and gives it the weight of the whole crowd.

    The narrowest crowds go first, so that a flood is gone before it can drag a scan beside it into a wider one.
    """
    by_packet = np.full(len(packets), -1)
    by_packet[first.take(rows)] = rows
    rows = by_packet[by_packet >= 0]  # in time order, as the order of keys must not matter
    for common in (
        ("dst_low", "dst_port"),  # a flood of one service
        ("src_low", "src_port"),  # its late replies
        ("dst_low", "src_low"),
        ("dst_low",),
        ("src_low",),
        (),
    ):
        if len(rows) <= BUSY_WINDOW // 2:
            return
        at = first.take(rows)
        if len(common) < 2 and common != ("src_low",):
            # These crowds have many sources. One that sends several flows stands out, and is spared.
            sources = Groups(key_of(packets.src_low.take(at)))
            pool = rows[sources.unsort(sources.sizes.take(sources.index)) <= LIGHT_FLOW]
            at = first.take(pool)
        else:
            pool = rows
        crowds = Groups(key_of(*(getattr(packets, name).take(at) for name in common or ("protocol",))))
        _keep_every_nth(pool.take(crowds.order), crowds, weights)
        rows = rows[weights.take(rows) > 0]


def _keep_every_nth(rows: Column, crowds: Spans, weights: Column) -> None:
    for crowd in np.flatnonzero(crowds.sizes > CROWD):
        members = rows[crowds.starts[crowd] : crowds.stops[crowd]]
        step = -(-len(members) // CROWD)
        sums = np.add.reduceat(weights.take(members), np.arange(0, len(members), step))
        weights[members] = 0
        weights[members[::step]] = sums
