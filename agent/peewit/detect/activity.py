"""Sums up what each inside device did in each ten-minute period of some rows."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from peewit.addresses import is_group
from peewit.columns import Column, Columns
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
class _Roles(Columns):
    """An inside host as the client or the server of a row."""

    second: Column
    row: Column
    key: Column
    mac: Column
    high: Column
    low: Column
    is_client: Column


def activities(
    context: Context, values: Column, at: Column, network: Network, places: Places
) -> dict[int, list[Activity]]:
    """By period, in the order of each device's first row."""
    found: dict[int, list[Activity]] = defaultdict(list)
    if not len(roles := _roles(context, at, network, places)):
        return found
    rows, devices = context.rows, Groups(key_of(roles.key, (roles.second // PERIOD).view(np.uint64)))
    own = roles[devices.order]
    at, is_client = own.row, own.is_client
    sent, peer_high, peer_low = (
        np.where(is_client, as_client.take(at), as_server.take(at))
        for as_client, as_server in (rows.payloads, rows.highs[::-1], rows.lows[::-1])
    )
    unicast = ~is_group(peer_high, peer_low)
    outside = unicast & ~network.inside(peer_high, peer_low, own.second) & (sent > 0)
    starts = is_client & context.is_new.take(at) & unicast
    weights, last = rows.weight.take(at), rows.last.take(at)
    times = rows.packets.time.take(last)
    offsets = times - rows.packets.clock.take(last)

    def by_device(chosen: Column, items: list[object]) -> list[list[object]]:
        edges = running_total(chosen.astype(np.intp)).take(np.append(devices.starts, len(at)))
        return [items[first:stop] for first, stop in pairwise(edges.tolist())]

    numbers = (
        *(column.take(devices.starts) for column in (own.key, own.high, own.low, own.mac, times)),
        *(column.take(devices.stops - 1) for column in (times, offsets)),
        *(np.add.reduceat(column * weights, devices.starts) for column in (rows.count.take(at), starts)),
    )
    uploads = zip(*(column[outside].tolist() for column in (peer_high, peer_low, sent * weights)), strict=True)
    columns = (
        *(column.tolist() for column in numbers),
        np.maximum.reduceat(values.take(at, axis=0) * is_client[:, None], devices.starts),
        by_device(starts, peer_low[starts].tolist()),
        by_device(outside, list(uploads)),
    )
    summed = list(map(Activity._make, zip(*columns, strict=True)))
    periods = (own.second.take(devices.starts) // PERIOD).tolist()
    for device in devices.order.take(devices.starts).argsort().tolist():
        found[periods[device]].append(summed[device])
    return found


def _roles(context: Context, at: Column, network: Network, places: Places) -> _Roles:
    """In time order."""
    rows, parts = context.rows, []
    for end, acted in enumerate((rows.parts & 0xFF != 0, (rows.parts >> 8 != 0) & context.answered)):
        row = at[acted.take(at)]
        if not places.free:
            row = row[places.may_be_taken_by(key_of(rows.macs[end].take(row)))]
        mac, high, low = (ends[end].take(row) for ends in (rows.macs, rows.highs, rows.lows))
        key = key_of(mac, low * ((high == 0) | (mac == 0)))
        parts.append(_Roles(rows.second.take(row), row, key, mac, high, low, np.full(len(row), end == 0)))
    roles = _Roles.join(parts)
    inside = network.inside(roles.high, roles.low, roles.second)
    at = inside.nonzero()[0]
    at = at.take(roles.row.take(at).argsort(kind="stable"))
    keys = roles.key.take(at)
    placed = places.may_be_taken_by(keys)
    if places.free:
        newcomers = Groups(others := keys[~placed])
        placed |= contains(others.take(np.sort(newcomers.order.take(newcomers.starts))[: places.free]), keys)
    return roles[at[placed]]
