"""Sums up what each inside device did in each ten-minute period of some rows."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from peewit.addresses import is_group
from peewit.columns import Column, Columns
from peewit.decode.packets import ARP
from peewit.detect.habits import PERIOD
from peewit.detect.network import Network
from peewit.features.context import Context
from peewit.keys import Groups, contains, key_of, running_total


class Places(NamedTuple):
    """Which devices are worth summing up."""

    may_be_taken_by: Callable[[Column], Column]  # true for the keys of devices that have a place, and of their MACs
    free: int


class Activity(NamedTuple):
    """One device's, in one period."""

    key: int  # `key_of` its MAC and its address, or of its MAC and zero where that address is IPv6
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


def roles_in(context: Context, values: Column, span: slice, network: Network, places: Places) -> Roles:
    """Those in a span of the rows, in time order. ARP is left out."""
    rows = context.rows
    parts, is_ip = rows.parts[span], rows.protocol[span] != ARP
    acted = np.empty((len(parts), 2), bool)
    for end, mine in enumerate((parts & 0xFF != 0, (parts >> 8 != 0) & context.answered[span])):
        if not places.free:
            mine &= places.may_be_taken_by(key_of(rows.macs[end][span]))
        acted[:, end] = mine & is_ip
    ends = acted.ravel().nonzero()[0]
    at, is_client = (ends >> 1) + span.start, ends & 1 == 0

    def own(as_client: Column, as_server: Column) -> Column:
        return np.where(is_client, as_client.take(at), as_server.take(at))

    mac, high, low = own(*rows.macs), own(*rows.highs), own(*rows.lows)
    key = key_of(mac, low * ((high == 0) | (mac == 0)))
    inside = network.inside(high, low, rows.second.take(at))
    placed = inside & places.may_be_taken_by(key)
    if places.free:
        newcomers = Groups(others := key[inside & ~placed])
        placed |= inside & contains(others.take(np.sort(newcomers.order.take(newcomers.starts))[: places.free]), key)
    kept = placed.nonzero()[0]
    at, is_client = at.take(kept), is_client.take(kept)
    last = rows.last.take(at)
    return Roles(
        rows.second.take(at),
        *(column.take(kept) for column in (key, mac, high, low)),
        peer_high=own(*rows.highs[::-1]),
        peer_low=own(*rows.lows[::-1]),
        time=rows.packets.time.take(last),
        clock=rows.packets.clock.take(last),
        weight=rows.weight.take(at),
        packets=rows.count.take(at),
        sent=rows.sent(at, rows.client_side.take(at) == is_client).payload,
        began=is_client & context.is_new.take(at),
        features=values[at] * is_client[:, None],
    )
