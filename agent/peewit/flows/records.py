"""Flow records: what the stages after the flow meter read in place of packets."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from peewit.addresses import GROUP_MAC, folded, is_group, scope_of
from peewit.columns import Column
from peewit.decode.packets import TCP, UDP, Packets, port_set
from peewit.flows.history import ACCEPT, EXCUSED, ODD, OPEN, PLAIN, REFUSE, is_established
from peewit.protocols.events import NO_FLOW, Events
from peewit.protocols.reader import ProtocolEvents

FIRST_CLIENT_PORT = 1024
# With those above 1023: OpenVPN, SSDP, STUN, WS-Discovery, IPsec, SIP, mDNS, LLMNR, CoAP, memcached.
SERVICE_PORTS = port_set(*range(1, FIRST_CLIENT_PORT), 1194, 1900, 3478, 3702, 4500, 5060, 5353, 5355, 5683, 11211)
CLIENT, SERVER = 0, 1
_IS_ESTABLISHED = is_established(np.arange(1 << 16, dtype=np.uint16))  # by history

Ends = tuple[Column, Column]  # the client's, and the server's


class Stacked(tuple[Column, Column]):
    """`Ends` that are the rows of one array, so that one NumPy call can serve both."""

    rows: Column

    def __new__(cls, rows: Column) -> "Stacked":
        ends = super().__new__(cls, (rows[CLIENT], rows[SERVER]))
        ends.rows = rows
        return ends


def both(ends: Ends | Column) -> Column:
    """As the rows of one array."""
    return ends.rows if isinstance(ends, Stacked) else np.asarray(ends)


class Sent(NamedTuple):
    packets: Column
    payload: Column  # bytes


class PacketDetail(Protocol):
    """What only a source of packets can tell about its flow records."""

    def total(self, value: Callable[[Packets], Column]) -> Column:
        """Each record's sum of a value of its packets."""

    def progress(self, at: Column | None = None) -> tuple[Column, Column]:
        """How many packets of these records continue the one before, as in a stream, and how many differ at all."""

    def turns(self, at: Column) -> Column:
        """How often in each of these records one side began to send payload."""


@dataclass(frozen=True)
class Flows:
    """One record for each flow and second, in time order. Every field but the last two is made of plain columns."""

    second: Column  # by the pipeline's clock
    weight: Column  # how many flows the record stands for: more than one in a sampled flood
    key: Column  # the same in every record of a flow
    protocol: Column
    vlan: Column  # of the record's first packet, as are the next two
    interface: Column
    fragment: Column
    highs: Ends  # the halves of the addresses, as in `Packets`
    lows: Ends
    ports: Ends
    macs: Ends
    packets: Ends  # sent in this record
    payload: Ends  # bytes, likewise
    server_first: Column  # whether the server sent the record's first packet
    history: Column  # in this record: see `history.py`
    history_before: Column  # in the flow's earlier records; zero for a new flow
    started: Column  # the clock at the flow's first packet, in nanoseconds
    first_clock: Column  # at the record's first packet
    last_clock: Column
    first_seen: Column  # that packet's own time, which differs from the clock once that has been stepped
    last_seen: Column
    events: ProtocolEvents  # those whose `flow` is NO_FLOW belong to no record here
    detail: PacketDetail | None = None

    def __len__(self) -> int:
        return len(self.second)

    def sent(self, at: Column) -> Sent:
        """What the clients of these records sent."""
        return Sent(self.packets[CLIENT].take(at), self.payload[CLIENT].take(at))

    def total(self, events: Events, amounts: Column | None = None) -> Column:
        """Each record's number of these events, or its sum of an amount for each."""
        totals = np.zeros(len(self) + 1, np.int64)  # the last is for events of no flow
        if len(events):
            np.add.at(totals, events.flow, 1 if amounts is None else amounts.astype(np.int64, copy=False))
        return totals[:NO_FLOW]

    @cached_property
    def hosts(self) -> Ends:
        """One word for each end's address."""
        return Stacked(folded(both(self.highs), both(self.lows)))

    @cached_property
    def scopes(self) -> Column:
        """Of each end's address."""
        return scope_of(both(self.highs), both(self.lows))

    @cached_property
    def has_sent(self) -> Column:
        """Whether each end sent a packet in this record."""
        return both(self.packets) > 0

    @cached_property
    def count(self) -> Column:
        """Packets in both directions."""
        return self.packets[CLIENT] + self.packets[SERVER]

    @cached_property
    def history_so_far(self) -> Column:
        return self.history | self.history_before

    @cached_property
    def is_new(self) -> Column:
        return self.history_before == 0

    @cached_property
    def is_tcp(self) -> Column:
        return self.protocol == TCP

    @cached_property
    def is_udp(self) -> Column:
        return self.protocol == UDP

    @cached_property
    def is_mqtt(self) -> Column:
        found = np.zeros(len(self) + 1, bool)  # the last is for events of no flow
        found[self.events.mqtt.flow] = True
        return found[:NO_FLOW]

    @cached_property
    def to_group(self) -> Column:
        return is_group(self.highs[SERVER], self.lows[SERVER])

    @cached_property
    def to_many(self) -> Column:
        """To a group, or to a subnet's broadcast address, which only its MAC shows."""
        return self.to_group | (self.macs[SERVER] & np.uint64(GROUP_MAC) != 0)

    @cached_property
    def established(self) -> Column:
        return self.is_tcp & _IS_ESTABLISHED.take(self.history_so_far)

    @cached_property
    def was_established(self) -> Column:
        return _IS_ESTABLISHED.take(self.history_before)

    @cached_property
    def has_handshake(self) -> Column:
        return self.established & (self.history_so_far & (ACCEPT << 8 | OPEN) != 0)

    @cached_property
    def connects(self) -> Column:
        """The handshake was completed in this record."""
        return self.has_handshake & ~self.was_established

    @cached_property
    def answered(self) -> Column:
        return self.established | (self.history_so_far >> 8 & (ACCEPT | PLAIN | EXCUSED) != 0)

    @cached_property
    def refused(self) -> Column:
        return ~self.answered & (self.history_so_far >> 8 & REFUSE != 0)

    @cached_property
    def looks_like_reply(self) -> Column:
        """The client only sent what servers send: we missed the question, or somebody forged it."""
        sent, (source, destination) = self.history_so_far & 0xFF, self.ports
        from_service = SERVICE_PORTS.take(source) & (destination >= FIRST_CLIENT_PORT)
        return (sent & (OPEN | ODD) == 0) & (from_service | (sent & PLAIN == 0))

    @cached_property
    def requests(self) -> Column:
        """HTTP requests and UDP queries, or else one for a new conversation."""
        web = self.events.http_requests
        asked = self.total(self.events.queries) + self.total(web, ~web.is_form)
        return np.maximum(asked, self.connects | (self.is_udp & self.is_new & self.answered))


class FlowEnds:
    """Some ends of flow records, in time order."""

    def __init__(self, ends: Column, records: int) -> None:
        """Each end is twice its record's number, and one more for a server."""
        self._ends, self._records = ends, records
        self.at, self.end = ends >> 1, ends & 1  # the record, and CLIENT or SERVER
        self.places = self.end * records + self.at  # in flattened `Ends`

    @classmethod
    def where(cls, chosen: Column) -> "FlowEnds":
        """`chosen` has a row for the clients and one for the servers."""
        pairs = chosen[SERVER] * np.uint16(256)
        pairs |= chosen[CLIENT]
        return cls(pairs.astype("<u2", copy=False).view(bool).nonzero()[0], len(pairs))

    def __len__(self) -> int:
        return len(self.at)

    def __getitem__(self, which: Column) -> "FlowEnds":
        return FlowEnds(self._ends[which], self._records)

    def own(self, columns: Ends | Column) -> Column:
        return both(columns).take(self.places)

    def peers(self, columns: Ends | Column) -> Column:
        return both(columns).take(self.places - self._records)  # a client's counts from the end
