"""Sums up what each inside device did in each ten-minute period of some rows."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from peewit.addresses import is_group
from peewit.columns import Column, Columns
from peewit.decode.packets import ARP
from peewit.detect.habits import PERIOD
from peewit.detect.network import Network
from peewit.detect.places import Places
from peewit.features.context import Context
from peewit.keys import Groups, key_of, running_total

_FIRST_SEARCHED = 1024  # rows, for devices to give free places to


class Activity(NamedTuple):
    """One device's, in one period."""

    key: int  # as `Places` has it
    high: int
    low: int
    mac: int
    first_seen: int
    last_seen: int
    offset: int  # from the clock to the packets' own time
    packets: int
    flows: int
    features: Column  # the largest value of each
    peers: list[int]  # the low half of the address, for each flow that it started
    uploads: list[tuple[int, int, int]]  # the halves of an outside address, and payload bytes sent there


@dataclass
class Roles(Columns):
    """An inside host as the client or the server of a row, and what it did there."""

    second: Column
    key: Column
    mac: Column
    high: Column
    low: Column
    peer_high: Column
    peer_low: Column
    time: Column  # of the row's last packet
    clock: Column
    weight: Column
    packets: Column
    sent: Column  # payload bytes
    began: Column  # whether it opened the flow in this row
    features: Column  # zero for a server


def activities(roles: Roles, network: Network) -> dict[int, list[Activity]]:
    """By period, in the order of each device's first row."""
    found: dict[int, list[Activity]] = defaultdict(list)
    if not len(roles):
        return found
    devices = Groups(key_of(roles.key, (roles.second // PERIOD).view(np.uint64)))
    own = roles[devices.order]
    unicast = ~is_group(own.peer_high, own.peer_low)
    outside = unicast & ~network.inside(own.peer_high, own.peer_low, own.second) & (own.sent > 0)
    starts = own.began & unicast

    def by_device(chosen: Column, items: list[object]) -> list[list[object]]:
        edges = running_total(chosen.astype(np.intp)).take(np.append(devices.starts, len(own)))
        return [items[first:stop] for first, stop in pairwise(edges.tolist())]

    numbers = (
        *(column.take(devices.starts) for column in (own.key, own.high, own.low, own.mac, own.time)),
        *(column.take(devices.stops - 1) for column in (own.time, own.time - own.clock)),
        *(np.add.reduceat(column * own.weight, devices.starts) for column in (own.packets, starts)),
    )
    uploads = (column[outside].tolist() for column in (own.peer_high, own.peer_low, own.sent * own.weight))
    columns = (
        *(column.tolist() for column in numbers),
        np.maximum.reduceat(own.features, devices.starts),
        by_device(starts, own.peer_low[starts].tolist()),
        by_device(outside, list(zip(*uploads, strict=True))),
    )
    summed = list(map(Activity._make, zip(*columns, strict=True)))
    periods = (own.second.take(devices.starts) // PERIOD).tolist()
    for device in devices.order.take(devices.starts).argsort().tolist():
        found[periods[device]].append(summed[device])
    return found


class _Ends(NamedTuple):
    """Inside hosts that acted in a row, in time order."""

    at: Column
    is_client: Column
    key: Column
    mac: Column
    high: Column
    low: Column


def _either(is_client: Column, at: Column, as_client: Column, as_server: Column) -> Column:
    return np.where(is_client, as_client.take(at), as_server.take(at))


def _ends(context: Context, span: slice, network: Network, places: Places, placed: bool) -> _Ends:
    """Those that may have a place, or else those that have none."""
    rows = context.rows
    parts, is_ip = rows.parts[span], rows.protocol[span] != ARP
    acted = np.empty((len(parts), 2), bool)
    for end, mine in enumerate((parts & 0xFF != 0, (parts >> 8 != 0) & context.answered[span])):
        acted[:, end] = mine & is_ip & (places.may_hold_macs(rows.macs[end][span]) if placed else True)
    ends = acted.ravel().nonzero()[0]
    at, is_client = (ends >> 1) + span.start, ends & 1 == 0
    mac, high, low = (_either(is_client, at, *both) for both in (rows.macs, rows.highs, rows.lows))
    key = key_of(mac, low * ((high == 0) | (mac == 0)))
    kept = ((places.may_hold(key) & places.may_hold_macs(mac)) == placed).nonzero()[0]
    kept = kept.take(network.inside(high.take(kept), low.take(kept), rows.second.take(at.take(kept))).nonzero()[0])
    return _Ends(*(column.take(kept) for column in (at, is_client, key, mac, high, low)))


def admit_newcomers(context: Context, span: slice, network: Network, places: Places, free: int) -> None:
    """Lets the filter pass at least the first `free` devices of these rows that have no place."""
    start, count = span.start, _FIRST_SEARCHED
    while free > 0 and start < span.stop:
        ends = _ends(context, slice(start, min(start + count, span.stop)), network, places, placed=False)
        devices = Groups(ends.key)
        new = np.sort(devices.order.take(devices.starts))[:free]
        places.admit(ends.mac.take(new), ends.key.take(new))
        free, start, count = free - len(new), start + count, 16 * count


def roles_in(context: Context, values: Column, span: slice, network: Network, places: Places) -> Roles:
    """Those in a span of the rows, in time order. ARP is left out."""
    rows = context.rows
    at, is_client, key, mac, high, low = _ends(context, span, network, places, placed=True)
    last = rows.last.take(at)
    return Roles(
        second=rows.second.take(at),
        key=key,
        mac=mac,
        high=high,
        low=low,
        peer_high=_either(~is_client, at, *rows.highs),
        peer_low=_either(~is_client, at, *rows.lows),
        time=rows.packets.time.take(last),
        clock=rows.packets.clock.take(last),
        weight=rows.weight.take(at),
        packets=rows.count.take(at),
        sent=rows.sent(at, rows.client_side.take(at) == is_client).payload,
        began=is_client & context.is_new.take(at),
        features=values[at] * is_client[:, None],
    )
