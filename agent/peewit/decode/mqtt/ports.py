"""Picks out the packets of MQTT connections."""

from collections.abc import Collection

import numpy as np

from peewit.columns import Column
from peewit.decode.marks import port_set
from peewit.decode.mqtt.messages import OPENS_WITH_CONNECT
from peewit.decode.packets import Packets, Payloads
from peewit.decode.text import among, heads
from peewit.keys import key_of

TLS_PORT = 8883
MOST_ELSEWHERE = 2048  # a connection on another port is followed until this many more have opened
_FIRST_CLIENT_PORT = 1024
_SERIAL_BITS = np.uint64((1 << 20) - 1)


def direction_keys(packets: Packets, rows: Column, reverse: bool = False) -> Column:
    ends = [(packets.src_low, packets.src_port), (packets.dst_low, packets.dst_port)]
    (source, source_port), (destination, destination_port) = ends[::-1] if reverse else ends
    ports = source_port.take(rows).astype(np.uint32) << 16 | destination_port.take(rows)
    return key_of(source.take(rows), destination.take(rows), ports)


def _among(column: Column, ports: Collection[int]) -> Column:
    return port_set(*ports).take(column) if len(ports) > 12 else among(column, ports)


class Ports:
    def __init__(self, plain: Collection[int]) -> None:
        self.plain = plain
        # The latest connections that opened with a CONNECT on some other port, oldest first.
        self._keys, self._ports = np.empty(0, np.uint64), np.empty(0, np.uint16)

    def __len__(self) -> int:
        return len(self._keys)

    def select(self, packets: Packets, payloads: Payloads, tcp: Column, likely: Column) -> tuple[Column, Column]:
        """The rows, and whether a client sent each. `likely` are the rows that begin as a CONNECT does."""
        known = {*self.plain, TLS_PORT}
        to_broker, from_broker = _among(packets.dst_port, known), _among(packets.src_port, known)
        rows = np.flatnonzero((to_broker | from_broker) & tcp)
        # A client of some other service may happen to send from such a port.
        lowest = np.minimum(packets.src_port.take(rows), packets.dst_port.take(rows))
        rows = rows[(lowest >= _FIRST_CLIENT_PORT) | _among(lowest, known)]
        likely = likely[~(to_broker.take(likely) | from_broker.take(likely))]
        if len(likely):
            likely = likely[[bool(OPENS_WITH_CONNECT.match(head)) for head in map(bytes, heads(payloads, likely, 13))]]
        if len(likely) or len(self._keys):
            asking, answering = self._elsewhere(packets, tcp & ~(to_broker | from_broker), likely)
            to_broker[asking] = True
            rows = np.sort(np.concatenate([rows, asking, answering]))
        return rows, to_broker.take(rows)

    def _elsewhere(self, packets: Packets, eligible: Column, connects: Column) -> tuple[Column, Column]:
        earlier = len(self._keys)
        keys = np.append(self._keys, direction_keys(packets, connects))
        ports = np.append(self._ports, packets.dst_port.take(connects))
        self._keys, self._ports = keys[-MOST_ELSEWHERE:], ports[-MOST_ELSEWHERE:]
        # Each key carries its serial number, so that a packet finds the last CONNECT before it in one search.
        followed = np.sort(keys & ~_SERIAL_BITS | np.arange(1, len(keys) + 1, dtype=np.uint64))
        used, found = set(ports.tolist()), []
        for reverse, column in enumerate((packets.dst_port, packets.src_port)):
            rows = np.flatnonzero(_among(column, used) & eligible)
            opened = (earlier + np.searchsorted(connects, rows, "right")).astype(np.uint64)
            wanted = direction_keys(packets, rows, bool(reverse)) & ~_SERIAL_BITS | opened
            age = wanted - followed.take(followed.searchsorted(wanted, "right") - 1)
            found.append(rows[age < np.minimum(opened, MOST_ELSEWHERE)])
            eligible[found[-1]] = False
        return found[0], found[1]
