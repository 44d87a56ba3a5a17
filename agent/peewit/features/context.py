"""What goes on around a flow: what its client has been doing, and what its server has been getting.

Each kind of context is kept for the rows that it can say something about, and is zero for the others.
"""

from functools import cached_property

import numpy as np

from peewit.addresses import is_group, subnet
from peewit.columns import Column
from peewit.decode import marks as mark
from peewit.decode.logins import TELNET_PORTS
from peewit.decode.marks import port_set
from peewit.decode.packets import ARP, LATER_FRAGMENT, TCP, UDP
from peewit.features.flows import FIRST_CLIENT_PORT, Rows, is_established
from peewit.features.observed import ACCEPT, CLOSE, DATA, EXCUSED, ODD, OPEN, PLAIN, REFUSE
from peewit.features.tables import Distinct, Table, Tally
from peewit.keys import key_of

# A count covers the current period and the one before.
FLOOD_PERIOD, REQUEST_PERIOD, SERVICE_PERIOD, PROBE_PERIOD = 1, 5, 120, 180

# Where a connection counts as a login, for want of anything better: Telnet, FTPS, RDP, VNC, and MQTT under TLS.
_LOGIN_A_CONNECTION = port_set(*TELNET_PORTS, 990, 3389, 5900, 5901, 8883)
# With those above 1023: OpenVPN, SSDP, STUN, WS-Discovery, IPsec, SIP, mDNS, LLMNR, CoAP, memcached.
_SERVICE_PORTS = port_set(*range(1, FIRST_CLIENT_PORT), 1194, 1900, 3478, 3702, 4500, 5060, 5353, 5355, 5683, 11211)
_TRACEROUTE_PORTS = port_set(*range(33434, 33535))
_LEAST_STREAM_PAYLOAD = 100  # bytes a datagram; smaller ones with a counter are queries
_LARGEST_PROBE = 200  # bytes of payload a packet; a scanner has no reason to send more


class Memory:
    """The tallies behind the context."""

    def __init__(self) -> None:
        self.strays_by_host = Tally(4096, FLOOD_PERIOD, 2)
        self.strays_by_port = Tally(4096, FLOOD_PERIOD)
        self.requests_by_client = Tally(8192, REQUEST_PERIOD)
        self.requests_by_service = Tally(8192, REQUEST_PERIOD)
        self.messages = Tally(4096, REQUEST_PERIOD)
        self.services = Tally(16384, SERVICE_PERIOD, 3)
        self.paths = Distinct(8192, SERVICE_PERIOD)
        self.web = Tally(4096, SERVICE_PERIOD, 4)
        self.probed_services = Distinct(16384, PROBE_PERIOD)
        self.probed_hosts = Distinct(16384, PROBE_PERIOD)
        self.probes_by_pair = Tally(16384, PROBE_PERIOD, 2)
        self.probes_by_port = Tally(16384, PROBE_PERIOD, 2)
        self.probes_by_subnet = Tally(16384, PROBE_PERIOD, 2)
        self.probes_by_client = Tally(8192, PROBE_PERIOD, 3)

    def tables(self) -> list[Table]:
        return [part.table for part in vars(self).values()]


class Context:
    """Computes each figure when it is first asked for, which is also when its tallies take in these rows."""

    def __init__(self, rows: Rows, memory: Memory) -> None:
        self.rows, self._memory = rows, memory

    # What kind of flow each row is.

    @cached_property
    def is_new(self) -> Column:
        return self.rows.parts_before == 0

    @cached_property
    def is_tcp(self) -> Column:
        return self.rows.protocol == TCP

    @cached_property
    def is_udp(self) -> Column:
        return self.rows.protocol == UDP

    @cached_property
    def established(self) -> Column:
        return self.is_tcp & is_established(self.rows.parts_so_far)

    @cached_property
    def answered(self) -> Column:
        return self.established | (self.rows.parts_so_far >> 8 & (ACCEPT | PLAIN | EXCUSED) != 0)

    @cached_property
    def refused(self) -> Column:
        return ~self.answered & (self.rows.parts_so_far >> 8 & REFUSE != 0)

    @cached_property
    def looks_like_reply(self) -> Column:
        """The client only sent what servers send: we missed the question, or somebody forged it."""
        sent, (source, destination) = self.rows.parts_so_far & 0xFF, self.rows.ports
        from_service = _SERVICE_PORTS.take(source) & (destination >= FIRST_CLIENT_PORT)
        return (sent & (OPEN | ODD) == 0) & (from_service | (sent & PLAIN == 0))

    # Floods.

    @cached_property
    def stray_packets(self) -> Column:
        """The client's packets, unless they are part of a conversation or a stream."""
        rows = self.rows
        stray = rows.client_count * ~(self.established | (self.is_udp & self.answered))
        streams = np.flatnonzero((stray > 1) & self.is_udp & ~self.refused)
        streams = streams[rows.client_payload.take(streams) >= _LEAST_STREAM_PAYLOAD * stray.take(streams)]
        stray[streams[rows.stream_packets.take(streams) * 2 >= stray.take(streams)]] = 0
        return stray

    @cached_property
    def _strays(self) -> Column:
        return np.flatnonzero(self.stray_packets)

    @cached_property
    def strays_to_host(self) -> Column:
        """Packets, then the flows that they came in."""
        at, weight = self._strays, self.rows.weight.take(self._strays)
        amounts = self.stray_packets.take(at) * weight, self.is_new.take(at) * weight
        return self._add(self._memory.strays_by_host, at, key_of(self.rows.hosts[1].take(at)), *amounts)

    @cached_property
    def strays_to_port(self) -> Column:
        at = self._strays
        amount = self.stray_packets.take(at) * self.rows.weight.take(at)
        return self._add(self._memory.strays_by_port, at, self._service(at), amount)[0]

    @cached_property
    def requests(self) -> Column:
        return np.maximum(self.marked(mark.REQUEST), self._connects)

    @cached_property
    def _asking(self) -> Column:
        return np.flatnonzero(self.requests)

    @cached_property
    def requests_by_client(self) -> Column:
        at = self._asking
        amount = self.requests.take(at) * self.rows.weight.take(at)
        return self._add(self._memory.requests_by_client, at, self._client_and_service(at), amount)[0]

    @cached_property
    def requests_to_service(self) -> Column:
        at = self._asking
        amount = self.requests.take(at) * self.rows.weight.take(at)
        return self._add(self._memory.requests_by_service, at, self._service(at), amount)[0]

    @cached_property
    def messages(self) -> Column:
        return self._sum_of_few(self.rows.packets.messages)

    @cached_property
    def messages_by_client(self) -> Column:
        at = np.flatnonzero(self.messages != 0)
        amount = self.messages.take(at) * self.rows.weight.take(at)
        return self._add(self._memory.messages, at, self._client_and_service(at), amount)[0]

    # One client's use of one service.

    @cached_property
    def _was_established(self) -> Column:
        return is_established(self.rows.parts_before)

    @cached_property
    def _has_handshake(self) -> Column:
        return self.established & (self.rows.parts_so_far & (ACCEPT << 8 | OPEN) != 0)

    @cached_property
    def _connects(self) -> Column:
        return self._has_handshake & ~self._was_established

    @cached_property
    def refusals(self) -> Column:
        return self._sum_of_few(self.rows.packets.refusals)

    @cached_property
    def service_use(self) -> Column:
        """Connections left open, logins refused, and logins begun that were not seen to succeed."""
        rows, ending = self.rows, (CLOSE | REFUSE) << 8 | CLOSE | REFUSE
        is_open = self._has_handshake & (rows.parts_so_far & ending == 0)
        was_open = self._has_handshake & self._was_established & (rows.parts_before & ending == 0)
        opened = is_open.view(np.int8) - was_open.view(np.int8)
        speaks = self._has_handshake & (rows.parts & DATA != 0)
        begins_login = speaks & (rows.parts_before & DATA == 0) & _LOGIN_A_CONNECTION.take(rows.ports[1])
        logins = begins_login + self.marked(mark.LOGIN_TRY) - self.marked(mark.LOGIN_ACCEPTED)
        unserved = speaks & is_open & (rows.parts_so_far >> 8 & DATA == 0)
        at = np.flatnonzero(unserved | ((opened | self.refusals | logins) != 0))
        amounts = (amount.take(at) * rows.weight.take(at) for amount in (opened, self.refusals, logins))
        return np.maximum(self._add(self._memory.services, at, self._client_and_service(at), *amounts), 0)

    @cached_property
    def web_use(self) -> Column:
        """Distinct paths asked for, error replies, and requests that hold an injection."""
        rows, memory = self.rows, self._memory
        packets, marks, owners = self._marked_packets
        asks = np.flatnonzero(marks & mark.HTTP_REQUEST)
        asks = asks.take(np.argsort(owners.take(asks), kind="stable"))
        askers = owners.take(asks)
        paths = key_of(self._client_and_service(askers), rows.packets.token.take(packets.take(asks)))
        fresh = memory.paths.amounts(paths, rows.second.take(askers), rows.weight.take(askers))
        errors, injections = self.marked(mark.HTTP_ERROR), self.marked(mark.INJECTION)
        at = np.flatnonzero((self.marked(mark.HTTP_REQUEST) | errors) != 0)
        amounts = [np.bincount(askers, amount, len(rows)) for amount in fresh] + [errors, injections]
        counts = memory.web.add(self._client_and_service(at), rows.second.take(at), *(a.take(at) for a in amounts))
        return self._spread(at, np.vstack([Distinct.count(counts), counts.total[2:]]))

    # Scans.

    @cached_property
    def is_probe(self) -> Column:
        """The client asked for something that is not there, or that does not answer."""
        rows = self.rows
        probe = ~self.answered & ~self.looks_like_reply & (rows.parts & 0xFF != 0)
        probe &= ~self.is_tcp | (rows.parts_so_far & (DATA | CLOSE) == 0)
        probe &= ~(self.is_udp & _TRACEROUTE_PORTS.take(rows.ports[1]))
        at = np.flatnonzero(probe)
        fragments = rows.packets.fragment.take(rows.first.take(at)) == LATER_FRAGMENT
        large = rows.client_payload.take(at) > _LARGEST_PROBE * rows.client_count.take(at)
        probe[at[is_group(rows.highs[1].take(at), rows.lows[1].take(at)) | fragments | large]] = False
        return probe

    @cached_property
    def _probes(self) -> Column:
        return np.flatnonzero(self.is_probe)

    @cached_property
    def _new_services(self) -> tuple[Column, Column]:
        at, rows = self._probes, self.rows
        things = self._client_and_service(at)
        return self._memory.probed_services.amounts(things, rows.second.take(at), rows.weight.take(at))

    @cached_property
    def _probe_pairs(self) -> Column:
        return key_of(*(hosts.take(self._probes) for hosts in self.rows.hosts))

    @cached_property
    def _probers(self) -> Column:
        return self.rows.hosts[0].take(self._probes)

    @cached_property
    def ports_probed(self) -> Column:
        return self._count_probed(self._memory.probes_by_pair, self._probe_pairs, self._new_services)

    @cached_property
    def hosts_probed_on_port(self) -> Column:
        at, rows = self._probes, self.rows
        keys = key_of(self._probers, rows.ports[1].take(at), rows.protocol.take(at))
        return self._count_probed(self._memory.probes_by_port, keys, self._new_services)

    @cached_property
    def neighbours_probed(self) -> Column:
        at, rows = self._probes, self.rows
        # ARP is counted apart: a gateway asks for every host that somebody beyond it probes.
        by_arp = rows.protocol.take(at) == ARP
        hosts = key_of(self._probe_pairs, by_arp)
        new_hosts = self._memory.probed_hosts.amounts(hosts, rows.second.take(at), rows.weight.take(at))
        keys = key_of(self._probers, subnet(rows.highs[1].take(at), rows.lows[1].take(at)), by_arp)
        return self._count_probed(self._memory.probes_by_subnet, keys, new_hosts)

    @cached_property
    def probes_by_client(self) -> Column:
        """Distinct services probed, and rows of probes."""
        at, rows = self._probes, self.rows
        amounts = *self._new_services, rows.weight.take(at)
        counts = self._memory.probes_by_client.add(key_of(self._probers), rows.second.take(at), *amounts)
        return self._spread(at, np.vstack([Distinct.count(counts), counts.total[2]]))

    def _count_probed(self, tally: Tally, keys: Column, amounts: tuple[Column, Column]) -> Column:
        counts = tally.add(keys, self.rows.second.take(self._probes), *amounts)
        return self._spread(self._probes, Distinct.count(counts))

    # Shared by all.

    @cached_property
    def _marked_packets(self) -> tuple[Column, Column, Column]:
        """The packets that have marks and a row, their marks, and their rows."""
        packets = np.flatnonzero(self.rows.packets.marks & np.uint16(mark.COUNTED) != 0)
        packets = packets[self.rows.row_of_packet.take(packets) >= 0]
        return packets, self.rows.packets.marks.take(packets), self.rows.row_of_packet.take(packets)

    def marked(self, bit: int) -> Column:
        """How many of each row's packets have this mark."""
        _, marks, owners = self._marked_packets
        return np.bincount(owners[marks & bit != 0], minlength=len(self.rows))

    def _sum_of_few(self, values: Column) -> Column:
        packets = np.flatnonzero(values != 0)
        owners = self.rows.row_of_packet.take(packets) + 1
        return np.bincount(owners, values.take(packets), len(self.rows) + 1)[1:].astype(np.intp)

    def _service(self, at: Column) -> Column:
        return key_of(self.rows.hosts[1].take(at), self.rows.ports[1].take(at), self.rows.protocol.take(at))

    def _client_and_service(self, at: Column) -> Column:
        return key_of(self._service(at), self.rows.hosts[0].take(at))

    def _add(self, tally: Tally, at: Column, keys: Column, *amounts: Column) -> Column:
        return self._spread(at, tally.add(keys, self.rows.second.take(at), *amounts).total)

    def _spread(self, at: Column, values: Column) -> Column:
        spread = np.zeros((*values.shape[:-1], len(self.rows)), np.int32)
        spread[..., at] = values
        return spread
