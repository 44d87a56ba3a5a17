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

_FIRST_SEARCHED = 4096  # rows, for devices to give free places to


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
    for device in devices.leaders.argsort().tolist():
        found[periods[device]].append(summed[device])
    return found


@dataclass
class _Ends(Columns):
    """Inside hosts that acted in a row."""

    at: Column
    is_client: Column
    key: Column
    mac: Column
    high: Column
    low: Column


def _ends(context: Context, span: slice, network: Network, places: Places, placed: bool) -> _Ends:
    """Those that may have a place, or else those that have none; in time order."""
    rows, parts = context.rows, []
    played, is_ip = rows.parts[span], rows.protocol[span] != ARP
    for end, acted in enumerate((played & 0xFF != 0, (played >> 8 != 0) & context.answered[span])):
        mac, high, low = (both[end][span] for both in (rows.macs, rows.highs, rows.lows))
        key = key_of(mac, low * ((high == 0) | (mac == 0)))
        at = (acted & is_ip & (places.may_hold(key) == placed)).nonzero()[0]
        at = at.take(network.inside(high.take(at), low.take(at), rows.second[span].take(at)).nonzero()[0])
        parts.append(_Ends(at + span.start, np.full(len(at), end == 0), *(c.take(at) for c in (key, mac, high, low))))
    ends = _Ends.join(parts)
    return ends[ends.at.argsort(kind="stable")]


def admit_newcomers(context: Context, span: slice, network: Network, places: Places, free: int) -> None:
    """Lets the filter pass at least the first `free` devices of these rows that have no place."""
    start, count = span.start, _FIRST_SEARCHED
    while free > 0 and start < span.stop:
        ends = _ends(context, slice(start, min(start + count, span.stop)), network, places, placed=False)
        devices = Groups(ends.key)
        new = np.sort(devices.leaders)[:free]
        places.admit(ends.key.take(new))
        free, start, count = free - len(new), start + count, 16 * count


def roles_in(context: Context, values: Column, span: slice, network: Network, places: Places) -> Roles:
    """Those in a span of the rows, in time order. ARP is left out."""
    rows = context.rows
    ends = _ends(context, span, network, places, placed=True)
    at, is_client = ends.at, ends.is_client
    peer_high, peer_low = (np.where(is_client, both[1].take(at), both[0].take(at)) for both in (rows.highs, rows.lows))
    last = rows.last.take(at)
    return Roles(
        second=rows.second.take(at),
        key=ends.key,
        mac=ends.mac,
        high=ends.high,
        low=ends.low,
        peer_high=peer_high,
        peer_low=peer_low,
        time=rows.packets.time.take(last),
        clock=rows.packets.clock.take(last),
        weight=rows.weight.take(at),
        packets=rows.count.take(at),
        sent=rows.sent(at, rows.client_side.take(at) == is_client).payload,
        began=is_client & context.is_new.take(at),
        features=values[at] * is_client[:, None],
    )
