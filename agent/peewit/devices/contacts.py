"""Whom each device talks to: by registered domain where one is known, and otherwise by address."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import DTypeLike

from peewit.addresses import address_text, whole
from peewit.columns import Column, as_tuples
from peewit.decode.packets import PROTOCOL_NAMES
from peewit.devices.peers import Parties
from peewit.devices.records import ContactRecord
from peewit.flows.records import CLIENT, SERVER, FlowEnds, Flows
from peewit.keys import Groups, contains, key_of
from peewit.protocols.domains import domain_key
from peewit.tables import NEVER, LastSeen, Table

MAX_CONTACTS = 16_384  # that wait for the store
MAX_DOMAINS = 16_384  # of all devices together, that are remembered as not new
_MAX_NAMED_AT_ONCE = 2048
_MONTH = 30 * 86400
_FIRST_EPHEMERAL_PORT = 32_768
_COLUMNS: dict[str, DTypeLike] = {
    "device": "u4",
    "domain": object,
    "high": "u8",
    "low": "u8",
    "protocol": "u2",
    "port": "u2",
    "sent": "i8",
    "received": "i8",
    "first_seen": "i8",
    "last_seen": "i8",
}


class Contacts:
    """Sums traffic until the store takes it. Only records with a payload count, so a scan leaves no contacts."""

    def __init__(self) -> None:
        self._table = Table(MAX_CONTACTS, _MONTH, _is_two_way, **_COLUMNS)
        self._domains = LastSeen(MAX_DOMAINS, _MONTH)
        self.tables = [self._table, self._domains.table]

    def update(self, flows: Flows, parties: Parties, ends: FlowEnds) -> list[tuple[int, ContactRecord]]:
        """Returns the first contacts of a device with a domain, each with its second."""
        ends = ends[((np.add(*flows.payload) > 0) & ~flows.to_many).take(ends.at)]
        if not len(ends):
            return []
        devices, domains = ends.own(parties.devices), parties.domain_key.take(ends.at)
        # An answer whose question was missed starts a flow, in which the server passes for the client.
        ports = np.where(flows.looks_like_reply & (flows.payload[CLIENT] > 0), *flows.ports)
        service = flows.protocol.astype(np.uint32) << 16 | ports
        groups = Groups(key_of(devices, np.where(domains, domains, ends.peers(flows.hosts)), service.take(ends.at)))
        table, slots = self._table, self._table.slots(groups.distinct)
        first, last = groups.leaders, ends[groups.last_rows]
        is_new = table["seen"].take(slots) == NEVER
        table["first_seen"][slots[is_new]] = flows.first_seen.take(ends.at.take(first[is_new]))
        for name, amounts in ("sent", ends.own(flows.payload)), ("received", ends.peers(flows.payload)):
            table[name][slots] += groups.reduce(np.add, (amounts * flows.weight.take(ends.at)).take(groups.order))
        table["device"][slots], table["domain"][slots] = devices.take(first), parties.domain.take(last.at)
        table["high"][slots], table["low"][slots] = last.peers(flows.highs), last.peers(flows.lows)
        table["protocol"][slots], table["port"][slots] = flows.protocol.take(last.at), ports.take(last.at)
        table["seen"][slots], table["last_seen"][slots] = flows.second.take(last.at), flows.last_seen.take(last.at)

        named = domains.take(first).nonzero()[0]
        named = named.take(first.take(named).argsort())
        rows = first.take(named)
        seconds = flows.second.take(ends.at.take(rows))
        unknown = self._domains.swap(key_of(devices.take(rows), domains.take(rows)), seconds)[0] == NEVER
        return list(zip(seconds[unknown].tolist(), self._records(slots.take(named[unknown])), strict=True))

    @property
    def waiting(self) -> int:
        return len(self._table)

    def take(self) -> list[ContactRecord]:
        records = list(self._records(self._table["device"].nonzero()[0]))
        self._table.clear()
        return records

    def _records(self, slots: Column) -> Iterator[ContactRecord]:
        for device, domain, high, low, protocol, port, *rest in as_tuples(
            *(self._table[name].take(slots) for name in _COLUMNS)
        ):
            address, name = address_text(whole(high, low)) or "", PROTOCOL_NAMES.get(protocol, "ip")
            yield ContactRecord(f"{device:06x}", domain, address, name, port or None, *rest)

    def forget(self, devices: Iterable[int]) -> None:
        table = self._table
        own = contains(np.fromiter(devices, np.uint32), table["device"]).nonzero()[0]
        table["device"][own] = table["sent"][own] = table["received"][own] = 0
        table["seen"][own] = NEVER

    def restore(self, named: Sequence[tuple[int, int, str]], second: int) -> None:
        """From devices, addresses and their domains."""
        devices, domains = np.array([(device, domain_key(domain)) for device, _, domain in named], np.uint64).T
        self._domains.swap(key_of(devices, domains), np.full(len(named), second))


def _is_two_way(table: Table) -> Column:
    return (table["sent"] > 0) & (table["received"] > 0)


def named_peers(flows: Flows, parties: Parties, ends: FlowEnds) -> Iterator[tuple[int, int, int, str, int]]:
    """The latest peers that have a name, oldest first: the device, the address's halves, the domain and the time."""
    ends = ends[(parties.domain_key != 0).take(ends.at)]
    pairs = Groups(key_of(ends.own(parties.devices), ends.peers(flows.hosts)))
    ends = ends[np.sort(pairs.last_rows)[-_MAX_NAMED_AT_ONCE:]]
    peers = ends.peers(flows.highs), ends.peers(flows.lows), parties.domain.take(ends.at)
    return as_tuples(ends.own(parties.devices), *peers, flows.last_seen.take(ends.at))


def services(flows: Flows, parties: Parties) -> Iterator[tuple[int, int, int]]:
    """The device, protocol and port of each service that answered with a payload."""
    # Without a handshake it is a guess which end serves, and peers of a call have high ports on both sides.
    is_served = flows.has_handshake | (flows.is_udp & (flows.ports[SERVER] < _FIRST_EPHEMERAL_PORT))
    at = (is_served & (parties.devices[SERVER] != 0) & (flows.payload[SERVER] > 0)).nonzero()[0]
    columns = parties.devices[SERVER].take(at), flows.protocol.take(at), flows.ports[SERVER].take(at)
    first = np.sort(Groups(key_of(*columns)).leaders)
    return as_tuples(*(column.take(first) for column in columns))
