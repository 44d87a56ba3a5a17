"""Follows each channel, and picks the moments at which it is worth judging.

A channel is all traffic between one device and one destination and port. An exchange is a second in which it carried
data or a new connection. All channels are followed with NumPy, and only their checkpoints go any further.
"""

import numpy as np

from peewit.columns import Bool, Column, Columns, Int64, UInt32, UInt64
from peewit.keys import Groups, Spans, changes, running_total
from peewit.tables import NEVER, Table

MAX_CHANNELS = 8192
OWN_CHANNELS = 32  # the latest of a learned device, which no other device can push out
RECENT = 16  # exchanges that are remembered of a channel; a power of two
_BACK = np.arange(RECENT)[:, None]
LEAST_EXCHANGES = 3  # fewer are a single touch
LARGE_UPLOAD = 1 << 18  # bytes
_LASTING, SETTLED = 60, 600  # seconds
_UPLOAD_STEP = 6  # a large upload has a checkpoint whenever it grows by one part in 2 ** 6, to keep its size current
_HOUR, _DAY = 3600, 86400
_LIFETIME = 30 * _DAY

# By number of exchanges. Later checkpoints come every 64 exchanges, and every hour.
_COUNTED = 64  # a power of two
_IS_CHECKPOINT = np.isin(np.arange(_COUNTED + 1), (1, 3, 4, 5, 6, 8, 12, 16, 24, 32, 48))
# Without its device's baseline, it takes longer to tell anything of a channel.
_IS_SHAPE_CHECKPOINT = np.isin(np.arange(2 * _COUNTED + 2), (6, 8, 12, 16, 24, 32, 48, 64, 128))
_SHAPE_AFTER, _SHAPE_UNTIL = 30, 6 * _HOUR  # seconds

# A channel's `standing` in the table, which its judge keeps. A suspect is never learned as usual.
OPEN, PEER_TO_PEER, SUSPECT = range(3)

# An exchange is packed into one word. These are its fields, as (shift, bits).
GAP, SENT, RECEIVED = (0, 17), (17, 20), (37, 20)
CONNECTIONS, IS_ANSWERED, IS_LED_BY_PEER = (57, 4), (61, 1), (62, 1)


class Records(Columns):
    """Flow records of channels, in time order and from the device's side."""

    row: Int64  # in the window's flows
    key: UInt64  # the channel's
    device: UInt32  # its id, or zero
    second: Int64
    packets: Int64
    sent: Int64
    received: Int64
    is_new: Bool
    is_answered: Bool
    is_led_by_peer: Bool  # the peer spoke first in it, on a connection that was open already
    is_inbound: Bool  # the device is the server
    on_stun_port: Bool
    is_login: Bool  # on a remote-control port, where a single session counts
    is_mining: Bool
    is_profiled: Bool  # the device's baseline is being kept
    is_learned: Bool  # and it has been learned


class Checkpoints(Columns):
    """Channels as they were at one of their exchanges, in time order. Totals run from a channel's beginning."""

    record: Int64  # the exchange's first, in `Records`
    slot: Int64  # in the table
    second: Int64
    exchanges: Int64
    duration: Int64
    packets: Int64
    sent: Int64
    received: Int64
    days: Int64  # after its first, on which it was in use
    while_learning: Int64  # exchanges that it had as more than a single touch, while its device was being learned
    upload_doubled: Bool  # what it has sent is large, and has just passed a power of two
    is_mining: Bool
    has_shape: Bool  # its shape can be judged without its device's baseline
    connections: Int64  # that its recent exchanges opened
    recent: Column  # [checkpoints, RECENT] packed exchanges: the latest first, and zero where there were fewer


def unpack(exchanges: Column, field: tuple[int, int]) -> Column:
    return exchanges >> field[0] & (1 << field[1]) - 1


def _pack(*fields: tuple[Column, tuple[int, int]]) -> Column:
    packed = np.zeros(len(fields[0][0]), np.int64)
    for values, (shift, bits) in fields:
        packed |= values * (1 << shift) if bits == 1 else np.minimum(values, (1 << bits) - 1) << shift
    return packed


def _rank(table: Table) -> Column:
    """A flood of new channels takes the places of its own kind first."""
    lasts = (table["exchanges"] >= LEAST_EXCHANGES).astype(np.int64)
    return (
        lasts * (1 + table["is_learned"])
        + (table["received"] > 0)
        + table["is_learned"]
        + 3 * _are_among_latest(table)
        + 7 * (table["standing"] == SUSPECT)
    )


def _are_among_latest(table: Table) -> Column:
    """Each learned device's latest `OWN_CHANNELS`, and any that were last used in the same second as one of those."""
    found, at = np.zeros(len(table["seen"]), bool), table["is_learned"].nonzero()[0]
    at = at.take(np.lexsort((-table["seen"].take(at), table["device"].take(at))))
    seen, devices = table["seen"].take(at), Spans(changes(table["device"].take(at)))
    oldest = seen.take(np.minimum(devices.starts + OWN_CHANNELS, devices.stops) - 1)
    found[at] = seen >= oldest.take(devices.index)
    return found


class _Exchanges:
    """A window's records as exchanges, by channel and then by time."""

    def __init__(self, records: Records, table: Table) -> None:
        groups = Groups(records.key)
        self._table, self._slots = table, table.slots(groups.distinct)
        self._ring, seconds = table["recent"].view(np.int64), records.second.take(groups.order)
        is_first = groups.first | changes(seconds)
        # Most exchanges are one record. These are the further records, and the exchange of each.
        starts, further = is_first.nonzero()[0], (~is_first).nonzero()[0]
        self._further, self._of_further = groups.order.take(further), further - np.arange(1, len(further) + 1)
        self.channels = Spans(groups.first.take(starts))
        self.record, self.second = groups.order.take(starts), seconds.take(starts)
        self.slot, self._last = self._slots.take(self.channels.index), self.channels.stops - 1

    def sums(self, column: Column) -> Column:
        sums = column.take(self.record).astype(np.int64, copy=False)
        if len(self._further):
            np.add.at(sums, self._of_further, column.take(self._further).astype(np.int64, copy=False))
        return sums

    def add_to(self, name: str, amounts: Column) -> Column:
        """Adds to a total in the table, and gives its value at each exchange."""
        stored = self._table[name]
        total = running_total(amounts.astype(np.int64, copy=False))
        totals: Column = (stored.take(self._slots) - total.take(self.channels.starts)).take(self.channels.index)
        totals += total[1:]
        stored[self._slots] = totals.take(self._last)
        return totals

    def keep_last(self, name: str, values: Column) -> None:
        self._table[name][self._slots] = values.take(self._last)

    def gaps(self) -> Column:
        """The seconds since each channel's previous exchange, or zero."""
        seen, gaps = self._table["seen"].take(self._slots), np.empty_like(self.second)
        np.subtract(self.second[1:], self.second[:-1], out=gaps[1:])
        gaps[self.channels.starts] = (self.second.take(self.channels.starts) - seen) * (seen != NEVER)
        self.keep_last("seen", self.second)
        return gaps

    def recent(self, packed: Column, numbers: Column, at: Column) -> tuple[Column, Column]:
        """As of the exchanges `at`: the connections that the recent ones opened, and those exchanges."""
        recent = np.zeros((len(at), RECENT), np.int64)
        recent[:, 0] = latest = packed.take(at)
        connections = unpack(latest, CONNECTIONS)
        if len(with_past := (numbers.take(at) > 1).nonzero()[0]):  # a scan's channels have none
            at = at.take(with_past)
            in_window = at - self.channels.starts.take(self.channels.index.take(at)) >= _BACK
            earlier = self._ring.take(self.slot.take(at) * RECENT + (numbers.take(at) - _BACK & RECENT - 1))
            past = np.where(in_window, packed.take(at - _BACK, mode="clip"), earlier)
            recent[with_past], connections[with_past] = past.T, unpack(past, CONNECTIONS).sum(axis=0)
        return connections, recent

    def remember(self, packed: Column, numbers: Column) -> None:
        """Puts the exchanges into their channels' rings."""
        last = (self._last.take(self.channels.index) - np.arange(len(packed)) < RECENT).nonzero()[0]
        self._ring[self.slot.take(last) * RECENT + (numbers.take(last) & RECENT - 1)] = packed.take(last)


def _passes(duration: Column, gaps: Column, step: int) -> Column:
    """Whether a multiple of the step lies in each gap. Dividing is several times faster than `%`."""
    passes: Column = duration - duration // step * step < gaps
    return passes


class ChannelTable:
    def __init__(self) -> None:
        totals = dict.fromkeys(("exchanges", "duration", "packets", "sent", "received", "days", "while_learning"), "i8")
        recent = [("ring", "i8", RECENT)]  # exchange n is at n % RECENT
        self.table = Table(
            MAX_CHANNELS, _LIFETIME, _rank, recent=recent, device="u4", is_learned="?", standing="u1", **totals
        )

    def update(self, records: Records) -> tuple[Checkpoints | None, Column]:
        """Also gives the records that go on with a channel of at least `SETTLED` seconds, or ask a STUN server."""
        each = _Exchanges(records, self.table)
        gaps, sent, received = each.gaps(), each.sums(records.sent), each.sums(records.received)
        number, duration = each.add_to("exchanges", np.ones_like(gaps)), each.add_to("duration", gaps)
        all_sent, all_received = each.add_to("sent", sent), each.add_to("received", received)
        is_profiled, is_learned = records.is_profiled.take(each.record), records.is_learned.take(each.record)
        each.keep_last("is_learned", is_learned)
        each.keep_last("device", records.device.take(each.record))

        is_session = records.is_login.take(each.record) & (all_sent > 0) & (all_received > 0)
        is_large, is_repeated = all_sent >= LARGE_UPLOAD, number >= LEAST_EXCHANGES
        is_more_than_touch = (is_repeated & (duration >= _LASTING)) | is_large | is_session
        totals = (
            *(number, duration, each.add_to("packets", each.sums(records.packets)), all_sent, all_received),
            each.add_to("days", _passes(duration, gaps, _DAY)),
            each.add_to("while_learning", is_more_than_touch & ~is_learned),
        )

        sent_before = all_sent - sent
        upload_doubled = is_large & (all_sent ^ sent_before > sent_before)
        is_mining = each.sums(records.is_mining) > 0 if records.is_mining.any() else np.zeros(len(gaps), bool)
        has_shape = (
            _IS_SHAPE_CHECKPOINT.take(number, mode="clip") & (duration >= _SHAPE_AFTER) & (duration <= _SHAPE_UNTIL)
        )
        is_checkpoint, settled = has_shape | is_mining | _passes(duration, gaps, _HOUR), each.record[:0]
        if is_profiled.any():
            is_due = _IS_CHECKPOINT.take(number, mode="clip") | (number & _COUNTED - 1 == 0) | upload_doubled
            is_due |= is_large & (all_sent ^ sent_before > all_sent >> _UPLOAD_STEP)
            is_due |= is_session & ((sent_before == 0) | (all_received == received))
            is_checkpoint |= is_due & is_profiled
            is_settled = (is_repeated & (duration >= SETTLED)) | records.on_stun_port.take(each.record)
            settled = each.record[is_settled & is_profiled]

        packed = _pack(
            *((gaps, GAP), (sent, SENT), (received, RECEIVED), (each.sums(records.is_new), CONNECTIONS)),
            (records.is_answered.take(each.record), IS_ANSWERED),
            (records.is_led_by_peer.take(each.record), IS_LED_BY_PEER),
        )
        checkpoints = None
        if len(at := is_checkpoint.nonzero()[0]):
            at = at.take(each.record.take(at).argsort())
            columns = each.record, each.slot, each.second, *totals, upload_doubled, is_mining, has_shape
            checkpoints = Checkpoints(*[*(column.take(at) for column in columns), *each.recent(packed, number, at)])
        each.remember(packed, number)
        return checkpoints, settled
