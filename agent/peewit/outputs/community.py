"""Community ID, version 1: a name for a flow that Suricata, Zeek and Wireshark all arrive at."""

import struct
from base64 import b64encode
from hashlib import sha1
from ipaddress import ip_address

from peewit.decode.packets import ICMP, ICMP6, TCP, UDP

_PAIRS = {
    ICMP: ((8, 0), (13, 14), (15, 16), (10, 9), (17, 18)),
    ICMP6: ((128, 129), (130, 131), (133, 134), (135, 136), (139, 140), (144, 145)),
}
_COUNTERPARTS = {protocol: dict(pairs) | {b: a for a, b in pairs} for protocol, pairs in _PAIRS.items()}


def community_id(protocol: int, source: str, source_port: int, destination: str, destination_port: int) -> str:
    """For ICMP, the two ports are its type and code."""
    one_way = False
    if protocol in _COUNTERPARTS:
        one_way = source_port not in _COUNTERPARTS[protocol]
        destination_port = _COUNTERPARTS[protocol].get(source_port, destination_port)
    ends = [(ip_address(source).packed, source_port), (ip_address(destination).packed, destination_port)]
    (first, first_port), (second, second_port) = ends if one_way else sorted(ends)
    ports = struct.pack("!HH", first_port, second_port) if protocol in (TCP, UDP, ICMP, ICMP6) else b""
    digest = sha1(bytes(2) + first + second + bytes([protocol, 0]) + ports, usedforsecurity=False).digest()
    return "1:" + b64encode(digest).decode()
