"""What a recording must hold to earn its label."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from ipaddress import ip_address, ip_network

from lab import LabError
from lab.host import WORK
from lab.network import OUTSIDE, OUTSIDE6
from lab.packets import Packet

_ON_LINK = ("0.0.0.0/32", "255.255.255.255/32", "224.0.0.0/24", "239.0.0.0/8", "::/128", "fe80::/64", "ff02::/16")


@dataclass(frozen=True)
class Seen:
    """At least so many matching packets, or so many values of the field `distinct` among them."""

    least: int
    protocol: str
    flags: int | None = None
    port: int | None = None
    source_port: int | None = None
    has: bytes = b""
    distinct: str = ""

    def matches(self, packet: Packet) -> bool:
        return (
            packet.protocol == self.protocol
            and self.flags in (None, packet.flags)
            and self.port in (None, packet.port)
            and self.source_port in (None, packet.source_port)
            and (not self.has or re.search(self.has, packet.payload, re.DOTALL) is not None)
        )

    def count(self, packets: Sequence[Packet]) -> int:
        found = [packet for packet in packets if self.matches(packet)]
        return len({getattr(packet, self.distinct) for packet in found} if self.distinct else found)


class Sent(Seen):
    """The same, but only the attackers' packets count."""


class Forged(Sent):
    """The same, but only those that claim another host's address."""


@dataclass(frozen=True)
class Logged:
    """At least so many matches in a server's log, for what encryption hides."""

    least: int
    log: str
    pattern: str

    def count(self, packets: Sequence[Packet]) -> int:
        return len(re.findall(self.pattern, (WORK / f"{self.log}.log").read_text(errors="replace")))


Proof = Seen | Logged


def check_proofs(
    proofs: Iterable[Proof], packets: Sequence[Packet], hostile: Sequence[Packet], own_addresses: Collection[str]
) -> None:
    forged = [packet for packet in hostile if packet.source not in own_addresses]
    for proof in proofs:
        found = proof.count(forged if isinstance(proof, Forged) else hostile if isinstance(proof, Sent) else packets)
        if found < proof.least:
            raise LabError(f"found {found} of {proof}")


def check_addresses(packets: Iterable[Packet], home: Iterable[str]) -> None:
    """Every address must belong to a test host, or be a group or link address within the lab."""
    owned = [OUTSIDE, OUTSIDE6, *map(ip_network, (*home, *_ON_LINK))]
    for text in {address for packet in packets for address in (packet.source, packet.target) if address}:
        address = ip_address(text)
        if not any(address in network for network in owned):
            raise LabError(f"{address} belongs to no test host")
