"""Marks who claims an address on the link, and who hands addresses out."""

from functools import lru_cache
from zlib import crc32

import numpy as np

from peewit.addresses import IPV4_MAPPED, NO_ADDRESS
from peewit.columns import Column, slices
from peewit.decode import marks as mark
from peewit.decode.marks import Marks
from peewit.decode.packets import ARP, Packets, Payloads
from peewit.decode.text import among, heads

ARP_REQUEST, ARP_REPLY = 1, 2
_SOLICITATION, _ADVERTISEMENT = 135, 136
_DHCP_OPTIONS, _DHCP_BYTES = 240, 400
_OFFERS_AT_ONCE = 2048  # for the sake of memory
_ROUTER, _NAME_SERVER, _END = 3, 6, 255


def mark_arp(packets: Packets, payloads: Payloads, rows: Column, found: Marks) -> None:
    found.token[rows] = payloads.head(rows, 16).view(">u8")[:, 1] >> np.uint64(16)
    _mark_claims(packets, rows, packets.src_low.take(rows) == IPV4_MAPPED, found)


def mark_neighbour_discovery(packets: Packets, payloads: Payloads, icmp6: Column, found: Marks) -> None:
    """Rewrites IPv6 neighbour discovery as the ARP that it stands for, so that one logic serves both."""
    kinds = packets.flags.take(icmp6)
    rows = icmp6[((kinds == _SOLICITATION) | (kinds == _ADVERTISEMENT)) & (payloads.captured.take(icmp6) >= 16)]
    if not len(rows):
        return
    body = heads(payloads, rows, 24).view(">u8")
    asks = packets.flags.take(rows) == _SOLICITATION
    packets.dst_high[rows[asks]], packets.dst_low[rows[asks]] = body[asks, 0], body[asks, 1]
    packets.src_high[rows[~asks]], packets.src_low[rows[~asks]] = body[~asks, 0], body[~asks, 1]
    packets.protocol[rows] = ARP
    packets.flags[rows] = np.where(asks, ARP_REQUEST, ARP_REPLY)
    has_link_option = among(body[:, 2] >> np.uint64(48), (0x0101, 0x0201)) & (payloads.captured.take(rows) >= 24)
    found.token[rows] = np.where(has_link_option, body[:, 2] & np.uint64((1 << 48) - 1), packets.src_mac.take(rows))
    _mark_claims(packets, rows, (packets.src_high.take(rows) | packets.src_low.take(rows)) == 0, found)


def _mark_claims(packets: Packets, rows: Column, nameless: Column, found: Marks) -> None:
    found.marks[rows[~nameless]] |= mark.CLAIM
    # Devices that check whether an address is free all send from the zero address; their MACs tell them apart.
    if len(rows := rows[nameless]):
        packets.src_high[rows], packets.src_low[rows] = NO_ADDRESS, found.token.take(rows)


def mark_dhcp_offers(packets: Packets, payloads: Payloads, rows: Column, found: Marks) -> None:
    """`rows` go from the DHCP server's port to the client's."""
    start = heads(payloads, rows, 20)
    offers = rows[(start[:, 0] == 2) & start[:, 16:].any(axis=1)]  # a reply that gives an address
    found.marks[offers] |= mark.DHCP_OFFER
    for some in slices(len(offers), _OFFERS_AT_ONCE):
        rows = offers[some]
        messages = heads(payloads, rows, _DHCP_BYTES).view(f"V{_DHCP_BYTES}").ravel().tolist()
        found.token[rows] = [crc32(message[28:34]) << 32 | int.from_bytes(message[4:8]) for message in messages]
        packets.ack[rows] = [_settings(message[_DHCP_OPTIONS:]) for message in messages]


@lru_cache(maxsize=256)
def _settings(options: bytes) -> int:
    found = dhcp_options(bytes(_DHCP_OPTIONS) + options)
    return crc32(found.get(_ROUTER, b"") + found.get(_NAME_SERVER, b""))


def dhcp_options(message: bytes) -> dict[int, bytes]:
    options, at = {}, _DHCP_OPTIONS
    message = message.rstrip(b"\0")
    while at + 1 < len(message) and message[at] != _END:
        if message[at]:
            options[message[at]] = message[at + 2 : at + 2 + message[at + 1]]
            at += 1 + message[at + 1]
        at += 1
    return options
