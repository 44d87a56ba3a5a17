"""The load on a server: packets that belong to no conversation, requests, and messages."""

from functools import cached_property

import numpy as np

from peewit.columns import Column
from peewit.decode.packets import ARP, ICMP, ICMP6, LATER_FRAGMENT, WHOLE, port_set
from peewit.features.context.base import NOTHING, Sparse
from peewit.features.context.peers import Peers
from peewit.flows.history import OPEN, REFUSE
from peewit.flows.records import CLIENT, FIRST_CLIENT_PORT, SERVICE_PORTS, Sent
from peewit.keys import Groups, contains, distinct, key_of, matches
from peewit.tables import Cells, PeriodCounter

FLOOD_PERIOD, REQUEST_PERIOD = 1, 5  # seconds

# By protocol. An answer makes UDP or a tunnel a conversation, which it does not for a ping.
_CARRIES_DATA = ~port_set(ICMP, ICMP6, ARP)
_LEAST_STREAM_PAYLOAD = 100  # bytes a datagram; smaller ones with a counter are queries
_STREAM_RATES = range(20, 3000)  # packets a second: from a telephone call to 30 Mbit/s of video
_GENTLE_RATE = 1000  # one flow of fewer packets a second harms nobody, so less is asked of it
_VIDEO_PAYLOAD = 1000  # what sends faster than that fills its datagrams
_QUIC_PORT = 443
_NO_STREAMS = port_set(*{*range(1, FIRST_CLIENT_PORT)} - {_QUIC_PORT, 514})  # system ports, but for those and syslog
_REFLECTORS = _NO_STREAMS | port_set(1900, 3702, 5683, 11211)  # SSDP, WS-Discovery, CoAP, memcached
_MAX_STREAMS_A_PORT = 8
_FEW_PACKETS = 4  # in a window
_SLIGHT, _STRAY, _HALF_OPEN = 1, 4, 12  # what a stray packet weighs, in quarters
_ASKED_FOR = 16  # so many replies to a search, or answered reverse look-ups, count as one
_DISCOVERY = port_set(1900, 3702, 5683)  # SSDP, WS-Discovery, CoAP
_MANY_PORTS = 8
_PTR = 12  # DNS's type of a reverse look-up


class FloodCounters:
    def __init__(self) -> None:
        self.strays_by_host = PeriodCounter(4096, FLOOD_PERIOD, 2)
        self.unasked_by_host = PeriodCounter(4096, FLOOD_PERIOD, 2)
        self.searches = PeriodCounter(1024, REQUEST_PERIOD)
        self.work_rate = PeriodCounter(4096, FLOOD_PERIOD)
        self.work_by_service = PeriodCounter(4096, REQUEST_PERIOD, 2)
        self.strays_by_port = PeriodCounter(4096, FLOOD_PERIOD)
        self.request_rate = PeriodCounter(4096, FLOOD_PERIOD)
        self.requests_by_client = PeriodCounter(8192, REQUEST_PERIOD)
        self.requests_by_service = PeriodCounter(4096, REQUEST_PERIOD)
        self.messages_by_client = PeriodCounter(4096, REQUEST_PERIOD)
        self.messages_by_service = PeriodCounter(1024, FLOOD_PERIOD)


class Floods(Peers):
    _floods: FloodCounters

    @cached_property
    def _strays(self) -> tuple[Column, Sent]:
        """The rows whose client sent packets that are part of no conversation or stream, and what it sent."""
        flows = self.flows
        datagrams = ~flows.is_tcp & _CARRIES_DATA.take(flows.protocol)
        converses = flows.established | (flows.answered & datagrams) | (flows.is_tcp & (flows.requests > 0))
        at = (flows.has_sent[CLIENT] > converses).nonzero()[0]
        count, size = flows.sent(at)
        full = ((count > 1) & datagrams.take(at) & (size >= _LEAST_STREAM_PAYLOAD * count)).nonzero()[0]
        if not len(full) or not len(streams := self._streams(at.take(full), count.take(full), size.take(full))):
            return at, Sent(count, size)
        count[at.searchsorted(streams)] = 0
        kept = (count != 0).nonzero()[0]
        return at.take(kept), Sent(count.take(kept), size.take(kept))

    @cached_property
    def stray_packets(self) -> Sparse:
        at, sent = self._strays
        return Sparse(at, sent.packets)

    def _streams(self, at: Column, count: Column, size: Column) -> Column:
        """Those of these rows of unanswered datagrams that a camera or a tunnel would send."""
        flows = self.flows
        if flows.detail is None:
            return at[:0]
        source, refused = flows.ports[0].take(at), flows.refused.take(at)
        gentle, (continuing, changing) = count < _GENTLE_RATE, flows.detail.progress(at)
        fragment = flows.fragment.take(at)
        # A camera goes on sending for a while after its viewer has gone, and may mix sound with its pictures.
        # Reflected answers count up too, if the forged questions did.
        counts_up = (continuing * 3 >= count) & (gentle | ~refused) & (fragment == WHOLE) & ~_REFLECTORS.take(source)
        # An encrypted stream has no counter to show. It passes at a stream's rate, unless it poses as replies.
        quic = source == _QUIC_PORT
        steady = (count >= _STREAM_RATES.start) & ((count < _STREAM_RATES.stop) | quic) & ~refused
        like_video = (changing * 2 >= count) & (size >= _VIDEO_PAYLOAD * count)
        steady &= (gentle | (like_video & (fragment == WHOLE))) & (~SERVICE_PORTS.take(source) | quic)
        at = at[
            (counts_up | steady) & (gentle | ~_NO_STREAMS.take(flows.ports[1].take(at))) & (fragment != LATER_FRAGMENT)
        ]
        if len(at) <= _MAX_STREAMS_A_PORT:
            return at
        # A recorder takes each camera on a port of its own.
        converging = Groups(key_of(self._service(at), flows.second.take(at).view(np.uint64)))
        few = converging.unsort(converging.sizes.take(converging.index)) <= _MAX_STREAMS_A_PORT
        return at[few | flows.to_group.take(at)]

    @cached_property
    def _stray_quarters(self) -> Column:
        """What a packet of each row of `_strays` weighs."""
        flows, (at, sent) = self.flows, self._strays
        # A device that is turned away may retry hundreds of times a second, which costs little. One that gets no answer
        # waits, so only a flood leaves many new connections hanging.
        knocks = flows.is_tcp & (flows.history_so_far & (0xFF ^ REFUSE) == OPEN)
        quarters: Column = (knocks & flows.is_new).take(at) * np.int32(_HALF_OPEN - _STRAY) + _STRAY
        # And after a power cut, everybody asks for the gateway.
        asks = (flows.protocol.take(at) == ARP) & (sent.packets <= _FEW_PACKETS)
        quarters[((knocks & flows.refused).take(at) | asks).nonzero()[0]] = _SLIGHT
        return quarters

    @cached_property
    def strays_to_host(self) -> list[Sparse]:
        """Packets, and their kilobytes."""
        at, sent = self._strays
        weight = self.flows.weight.take(at)
        packets, kilobytes = sent.packets * weight * self._stray_quarters, sent.payload * weight // 1000
        return self._load_on_host(self._floods.strays_by_host, at, packets, kilobytes)

    @cached_property
    def unasked_to_host(self) -> list[Sparse]:
        """The same, but what the host searched for hardly counts, and a spray of ports counts fully though refused."""
        flows, (at, sent) = self.flows, self._strays
        punches = self.punches_hole & (self.ports_probed.values >= _MANY_PORTS)  # probes are counted in every window
        if not len(at):
            return [NOTHING, NOTHING]
        quarters = self._stray_quarters
        if np.count_nonzero(punches | self.is_sprayed):
            of_rows = np.zeros(len(flows), np.int32)
            of_rows[at] = quarters
            of_rows[self._probes[punches]], of_rows[self._probes[self.is_sprayed]] = _SLIGHT, _HALF_OPEN
            quarters = of_rows.take(at)
        weight = flows.weight.take(at)
        packets, payload = sent.packets * weight * quarters, sent.payload * weight
        if len(replies := self._replies_to_searches):
            for amounts in packets, payload:
                amounts[replies] //= _ASKED_FOR
        is_announcement = (flows.to_group > flows.is_new).take(at) & (sent.packets <= _FEW_PACKETS)
        if np.count_nonzero(is_announcement):
            kept = (~is_announcement).nonzero()[0]
            at, packets, payload = at.take(kept), packets.take(kept), payload.take(kept)
        return self._load_on_host(self._floods.unasked_by_host, at, packets, payload // 1000)

    def _load_on_host(self, counter: PeriodCounter, at: Column, quarters: Column, kilobytes: Column) -> list[Sparse]:
        flows = self.flows
        # Everybody announces themselves to a group, so there each sender counts alone.
        targets = key_of(flows.hosts[1].take(at), flows.hosts[0].take(at) * flows.to_group.take(at))
        quarters, kilobytes = counter.add(targets, flows.second.take(at), quarters, kilobytes).total
        return [Sparse(at, quarters // _STRAY), Sparse(at, kilobytes)]

    @cached_property
    def _replies_to_searches(self) -> Column:
        """Which of `_strays` go to a port from which their target has just asked a group, as in SSDP."""
        flows, searches, strays = self.flows, self._floods.searches, self._strays[0]
        udp = flows.is_udp.take(strays).nonzero()[0]
        at = strays.take(udp)
        to_many = flows.to_many.take(at)
        source, destination = flows.ports[0].take(at), flows.ports[1].take(at)
        # Most of what goes to a group is a device's regular announcement, which wants no reply.
        seeks = (flows.is_new.take(at) & (source != destination)) | _DISCOVERY.take(destination)
        askers = at.take((to_many & seeks & (source >= FIRST_CLIENT_PORT)).nonzero()[0])
        if not len(askers) and not len(searches.table):
            return askers
        may_reply = (destination >= FIRST_CLIENT_PORT) & (self._on_internet(0, at) <= self._on_internet(1, at))
        udp = udp.take((may_reply > to_many).nonzero()[0])
        replies = strays.take(udp)
        searched, reached = (
            key_of(flows.hosts[end].take(at), flows.ports[end].take(at)) for end, at in enumerate((askers, replies))
        )
        known = matches(reached, distinct(np.concatenate([searches.table["key"][1:], searched])))[0]
        reached = reached.take(known)
        # A search that has no reply yet need only be remembered while one can still come.
        kept = (flows.second.take(askers) >= flows.second[-1] - 2 * REQUEST_PERIOD) | contains(reached, searched)
        at = np.concatenate([replies.take(known), askers[kept]])
        order, asked = at.argsort(), np.empty(len(at), np.int32)
        sockets, is_search = np.concatenate([reached, searched[kept]]), order >= len(known)
        asked[order] = searches.add(sockets.take(order), flows.second.take(at.take(order)), is_search).total[0]
        return udp.take(known[asked[: len(known)] > 0])

    @cached_property
    def strays_to_port(self) -> Sparse:
        at, packets = self.stray_packets
        return self._load(self._floods.strays_by_port, at, self._by_service(at), packets)[0]

    @cached_property
    def _requests(self) -> Sparse:
        at = (self.flows.requests != 0).nonzero()[0]
        return Sparse(at, self.flows.requests.take(at))

    @cached_property
    def requests_by_client(self) -> Sparse:
        return self._by_client(self._floods.requests_by_client, *self._requests)

    @cached_property
    def request_rate(self) -> Sparse:
        return self._load_of_requests(self._floods.request_rate, self._requests.values)[0]

    @cached_property
    def requests_to_service(self) -> Sparse:
        return self._load_of_requests(self._floods.requests_by_service, self._requests.values)[0]

    @cached_property
    def _work(self) -> Column:
        """Requests in sixteenths. A hub names a whole network at once, which harms no resolver that keeps up."""
        (at, requests), dns = self._requests, self.flows.events.dns
        work = requests * _ASKED_FOR
        if len(dns) and np.count_nonzero(is_name := dns.is_answer & (dns.record_type == _PTR)):
            work -= np.minimum(self.flows.total(dns, is_name).take(at), requests) * (_ASKED_FOR - 1)
        return work

    @cached_property
    def work_rate(self) -> Sparse:
        [(at, work)] = self._load_of_requests(self._floods.work_rate, self._work)
        return Sparse(at, work // _ASKED_FOR)

    @cached_property
    def work_for_service(self) -> list[Sparse]:
        """Requests, and the new connections among them."""
        connects = self.flows.connects.take(self._requests.at)
        (at, work), connections = self._load_of_requests(self._floods.work_by_service, self._work, connects)
        return [Sparse(at, work // _ASKED_FOR), connections]

    @cached_property
    def _requests_by_service(self) -> Cells | None:
        return self._by_service(self._requests.at)

    def _load_of_requests(self, counter: PeriodCounter, *amounts: Column) -> list[Sparse]:
        return self._load(counter, self._requests.at, self._requests_by_service, *amounts)

    @cached_property
    def messages(self) -> Column:
        return self.flows.total(self.flows.events.mqtt, self.flows.events.mqtt.published)

    @cached_property
    def _published(self) -> Sparse:
        if not len(self.flows.events.mqtt):
            return NOTHING
        at = (self.messages != 0).nonzero()[0]
        return Sparse(at, self.messages.take(at))

    @cached_property
    def messages_by_client(self) -> Sparse:
        return self._by_client(self._floods.messages_by_client, *self._published)

    @cached_property
    def messages_to_service(self) -> Sparse:
        at, messages = self._published
        return self._load(self._floods.messages_by_service, at, self._by_service(at), messages)[0]

    def _by_service(self, at: Column) -> Cells | None:
        return Cells(self._service(at), self.flows.second.take(at)) if len(at) else None

    def _load(self, counter: PeriodCounter, at: Column, services: Cells | None, *amounts: Column) -> list[Sparse]:
        """Adds these rows' amounts, and gives the totals for each row's service, from all its clients."""
        if services is None:
            return [NOTHING] * len(amounts)
        weight = self.flows.weight.take(at)
        return [Sparse(at, total) for total in counter.add_to(services, *(one * weight for one in amounts)).total]
