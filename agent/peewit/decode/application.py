"""Reads the little that detection needs from payloads."""

from collections.abc import Collection

import numpy as np

from peewit.columns import Column
from peewit.decode import http, logins, neighbours
from peewit.decode import marks as mark
from peewit.decode.marks import Marks, port_set
from peewit.decode.mqtt.reader import MqttReader
from peewit.decode.packets import ARP, ICMP, ICMP6, TCP, UDP, Packets, Payloads, gather
from peewit.decode.text import among, first_words
from peewit.keys import distinct

_DNS, _DHCP_SERVER, _DHCP_CLIENT = 53, 67, 68
_QUERIED = port_set(_DNS, 123, 5060)  # DNS, NTP, SIP; an SNMP walk or a CoAP download is as fast as any flood
_OPENINGS = np.array(http.OPENINGS + logins.OPENINGS, np.uint32)
_CONNECT = 0x10
# Quick first tests, on one byte and on two.
_TELLING_INITIALS = http.FORM_INITIALS | port_set(_CONNECT, *(_OPENINGS & 0xFF).tolist())[:256]
_OPENING_HALVES = port_set(*(_OPENINGS & 0xFFFF).tolist())


class ApplicationReader:
    def __init__(self, mqtt_ports: Collection[int]) -> None:
        self.mqtt = MqttReader(mqtt_ports)
        self._ssh = logins.SshLogins()

    def skim(self, packets: Packets, payloads: Payloads) -> tuple[Marks, Column]:
        """The marks that cannot wait, and the rows that need a close reading. Neighbour discovery becomes ARP."""
        found = Marks.blank(len(packets))
        np.left_shift(packets.seq, np.uint64(32), out=found.token)
        found.token |= packets.ack
        tcp = packets.protocol == TCP
        others = (~tcp).nonzero()[0]
        protocol = packets.protocol.take(others)
        wanted = [
            *self._skim_tcp(packets, payloads, tcp, found),
            _skim_udp(packets, payloads, others.take((protocol == UDP).nonzero()[0]), found),
        ]
        if len(rows := others.take((protocol == ARP).nonzero()[0])):
            neighbours.mark_arp(packets, payloads, rows, found)
        if len(rows := others[protocol == ICMP6]):
            neighbours.mark_neighbour_discovery(packets, payloads, rows, found)
        return found, distinct(np.concatenate([*wanted, rows, others[protocol == ICMP]]))

    def _skim_tcp(self, packets: Packets, payloads: Payloads, tcp: Column, found: Marks) -> list[Column]:
        says = tcp & (payloads.captured >= 4) & (packets.dst_port != 0)
        by_port = (says & logins.on_login_ports(packets.src_port, packets.dst_port)).nonzero()[0]
        rows = says.nonzero()[0]
        rows = rows.take(_TELLING_INITIALS.take(payloads.data.take(payloads.start.take(rows))).nonzero()[0])
        openings = first_words(payloads, rows)
        # The protocol name's length begins with a zero, after one or two bytes of the message's length.
        connects = rows[(openings & 0xFF00FF == _CONNECT) | (openings & 0xFF0000FF == _CONNECT)]
        self.mqtt.mark(packets, payloads, tcp, connects, found)
        telling = _OPENING_HALVES.take(openings & 0xFFFF) | http.may_be_forms(packets, rows, openings)
        return [by_port, rows[telling]]

    def read_closely(self, packets: Packets, payloads: Payloads, rows: Column, found: Marks) -> None:
        """Adds the other marks to packets that were skimmed, in their order. A DHCP offer also changes its `ack`."""
        protocol, tcp = packets.protocol.take(rows), packets.protocol == TCP
        if len(udp := rows[protocol == UDP]):
            is_query = packets.dst_port.take(udp) == logins.SNMP_PORT
            logins.mark_communities(payloads, udp[is_query], found)
            neighbours.mark_dhcp_offers(packets, payloads, udp[~is_query], found)
        banners = rows = rows[protocol == TCP]
        if len(rows):
            by_port = logins.on_login_ports(packets.src_port.take(rows), packets.dst_port.take(rows))
            logins.mark_logins_by_port(packets, payloads, rows[by_port], found)
            openings = first_words(payloads, rows)
            http.mark_lone_forms(payloads, rows[http.may_be_forms(packets, rows, openings)], found)
            web = among(openings, http.OPENINGS)
            http.mark_http(payloads, rows[web], openings[web], found)
            logins.mark_plain_logins(packets, rows[~web], openings[~web], found)
            banners = logins.ssh_banners(rows, openings)
        self._ssh.mark(packets, tcp, banners, found)


def _skim_udp(packets: Packets, payloads: Payloads, udp: Column, found: Marks) -> Column:
    """Returns the SNMP requests, and what DHCP servers send to clients."""
    if not len(udp):
        return udp
    found.marks[udp[_QUERIED.take(packets.dst_port.take(udp))]] |= mark.REQUEST
    # Without twelve bytes of payload the checksum stays the token: it too tells a repeated datagram.
    rows = udp[payloads.captured.take(udp) >= 12]
    words = payloads.head(rows, 12).view("<u4")
    found.token[rows] = words[:, 1].astype(np.uint64) << np.uint64(32) | (words[:, 0] ^ words[:, 2])
    source, destination = packets.src_port.take(rows), packets.dst_port.take(rows)
    if len(dns := ((source == _DNS) | (destination == _DNS)).nonzero()[0]):
        _mark_dns(packets, payloads, rows.take(dns), words[:, 0].take(dns), found)
    wanted: Column = rows[
        (destination == logins.SNMP_PORT) | ((source == _DHCP_SERVER) & (destination == _DHCP_CLIENT))
    ]
    return wanted


def _mark_dns(packets: Packets, payloads: Payloads, rows: Column, id_and_flags: Column, found: Marks) -> None:
    answers = id_and_flags & 0x800000 != 0
    found.marks[rows] |= np.where(answers, np.uint16(mark.DNS_ANSWER), np.uint16(mark.DNS_QUERY))
    # An answer usually ends with the address that it gives.
    ending = gather(payloads.data, payloads.start.take(rows) + payloads.captured.take(rows) - 4, 4).view("<u4").ravel()
    digest = ending ^ packets.payload_length.take(rows).view(np.uint32) ^ (id_and_flags & 0xFFFF0000)
    found.token[rows] = (id_and_flags & 0xFFFF).astype(np.uint64) << np.uint64(32) | digest
