"""Reads the little that detection needs from payloads."""

from collections.abc import Collection

import numpy as np

from peewit.columns import Column
from peewit.decode import http, logins, neighbours
from peewit.decode import marks as mark
from peewit.decode.marks import Marks, port_set
from peewit.decode.mqtt.reader import MqttReader
from peewit.decode.packets import ARP, ICMP6, TCP, UDP, Packets, Payloads, gather
from peewit.decode.text import among, first_words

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

    def read(self, packets: Packets, payloads: Payloads) -> Marks:
        """Marks the packets. Neighbour discovery and DHCP also change fields of `packets`."""
        found = Marks.blank(len(packets))
        np.left_shift(packets.seq, np.uint64(32), out=found.token)
        found.token |= packets.ack
        self._read_tcp(packets, payloads, found)
        _read_udp(packets, payloads, found)
        if len(rows := np.flatnonzero(packets.protocol == ARP)):
            neighbours.mark_arp(packets, payloads, rows, found)
        if len(rows := np.flatnonzero(packets.protocol == ICMP6)):
            neighbours.mark_neighbour_discovery(packets, payloads, rows, found)
        return found

    def _read_tcp(self, packets: Packets, payloads: Payloads, found: Marks) -> None:
        tcp = packets.protocol == TCP
        rows = (tcp & (payloads.captured >= 4) & (packets.dst_port != 0)).nonzero()[0]
        logins.mark_logins_by_port(packets, payloads, rows, found)
        initials = payloads.data.take(payloads.start.take(rows))
        telling = _TELLING_INITIALS.take(initials).nonzero()[0]
        rows = rows.take(telling)
        http.mark_lone_forms(packets, payloads, rows[http.FORM_INITIALS.take(initials.take(telling))], found)
        openings = first_words(payloads, rows)
        # The protocol name's length begins with a zero, after one or two bytes of the message's length.
        connects = rows[(openings & 0xFF00FF == _CONNECT) | (openings & 0xFF0000FF == _CONNECT)]
        likely = _OPENING_HALVES.take(openings.astype(np.uint16)).nonzero()[0]
        rows, openings = rows.take(likely), openings.take(likely)
        if len(rows):
            web = among(openings, http.OPENINGS)
            http.mark_http(payloads, rows[web], openings[web], found)
            logins.mark_plain_logins(packets, rows[~web], openings[~web], found)
        self._ssh.mark(packets, tcp, logins.ssh_banners(rows, openings), found)
        self.mqtt.mark(packets, payloads, tcp, connects, found)


def _read_udp(packets: Packets, payloads: Payloads, found: Marks) -> None:
    udp = np.flatnonzero(packets.protocol == UDP)
    if not len(udp):
        return
    found.marks[udp[_QUERIED.take(packets.dst_port.take(udp))]] |= mark.REQUEST
    # Without twelve bytes of payload the checksum stays the token: it too tells a repeated datagram.
    rows = udp[payloads.captured.take(udp) >= 12]
    words = payloads.head(rows, 12).view("<u4")
    found.token[rows] = words[:, 1].astype(np.uint64) << np.uint64(32) | (words[:, 0] ^ words[:, 2])
    source, destination = packets.src_port.take(rows), packets.dst_port.take(rows)
    if len(dns := np.flatnonzero((source == _DNS) | (destination == _DNS))):
        _mark_dns(packets, payloads, rows.take(dns), words[:, 0].take(dns), found)
    if len(queries := rows[destination == logins.SNMP_PORT]):
        logins.mark_communities(payloads, queries, found)
    if len(offers := rows[(source == _DHCP_SERVER) & (destination == _DHCP_CLIENT)]):
        neighbours.mark_dhcp_offers(packets, payloads, offers, found)


def _mark_dns(packets: Packets, payloads: Payloads, rows: Column, id_and_flags: Column, found: Marks) -> None:
    answers = id_and_flags & 0x800000 != 0
    found.marks[rows] |= np.where(answers, np.uint16(mark.DNS_ANSWER), np.uint16(mark.DNS_QUERY))
    # An answer usually ends with the address that it gives.
    ending = gather(payloads.data, payloads.start.take(rows) + payloads.captured.take(rows) - 4, 4).view("<u4").ravel()
    digest = ending ^ packets.payload_length.take(rows).view(np.uint32) ^ (id_and_flags & 0xFFFF0000)
    found.token[rows] = (id_and_flags & 0xFFFF).astype(np.uint64) << np.uint64(32) | digest
