import io

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.inet6 import ICMPv6EchoRequest, IPv6
from scapy.layers.l2 import Ether
from scapy.utils import PcapReader

from lab import LabError, craft, packets
from lab.packets import SYN, Packet
from lab.proof import Forged, Seen, Sent, check_addresses, check_proofs

V4, V6 = ("198.18.0.2", "198.19.7.1"), ("2001:db8::2", "2001:db8::5")
MACS = craft.mac_bytes("02:00:00:00:00:01") + craft.mac_bytes("02:00:00:00:00:02")


def captured(*frames):
    return list(packets.read(packets.write(Packet(1.5, len(MACS + frame), MACS + frame, "") for frame in frames)))


def syn(port, source=V4[0], target=V4[1]):
    return craft.ip(source, target, craft.TCP, craft.tcp(40000, port, SYN))


@pytest.mark.parametrize(
    ("addresses", "protocol", "body", "layer"),
    [
        (V4, craft.TCP, craft.tcp(1, 2, SYN, payload=b"odd"), TCP),
        (V6, craft.TCP, craft.tcp(65535, 80, SYN), TCP),
        (V4, craft.UDP, craft.udp(3, 4, b"\xff" * 9), UDP),
        (V6, craft.UDP, craft.udp(3, 4, b"x"), UDP),
        (V4, craft.ICMP, craft.echo(9, b"abc"), ICMP),
        (V6, craft.ICMP6, craft.echo(9, b"abc", 128), ICMPv6EchoRequest),
    ],
)
def test_crafted_checksums_equal_scapys(addresses, protocol, body, layer):
    frame = MACS + craft.ip(*addresses, protocol, body)
    rebuilt = Ether(frame)
    delattr(rebuilt[layer], "cksum" if layer is ICMPv6EchoRequest else "chksum")
    if IPv6 not in rebuilt:
        del rebuilt[IP].chksum
    assert bytes(rebuilt) == frame


def test_ciphertext_is_cut_but_its_length_and_greetings_are_kept():
    sent = [(443, b"\x17\x03\x03" + bytes(200)), (22, b"SSH-2.0-OpenSSH\r\n"), (80, bytes(200))]
    frames = [craft.ip(*V4, craft.TCP, craft.tcp(40000, port, 24, payload=payload)) for port, payload in sent]
    whole = [
        Packet(1.5, 54 + len(p), MACS + f, "", "tcp", port=n, payload=p) for (n, p), f in zip(sent, frames, strict=True)
    ]
    stored = list(PcapReader(io.BytesIO(packets.write(whole))))
    assert [(len(packet.original) - 54, packet.wirelen - 54) for packet in stored] == [(6, 203), (17, 17), (200, 200)]


def test_a_proof_counts_distinct_values():
    scan = captured(syn(1), syn(2), syn(2))
    check_proofs([Seen(2, "tcp", SYN, distinct="port"), Seen(3, "tcp")], scan, [], [])
    with pytest.raises(LabError, match="found 2 of"):
        check_proofs([Seen(3, "tcp", SYN, distinct="port")], scan, [], [])


def test_a_bystanders_packets_prove_no_attack():
    with pytest.raises(LabError, match="found 0 of"):
        check_proofs([Sent(1, "tcp")], captured(syn(1)), [], [])


def test_packets_in_the_attackers_own_name_prove_no_forgery():
    sent = captured(syn(1))
    check_proofs([Forged(1, "tcp")], sent, sent, ["198.18.0.6"])
    with pytest.raises(LabError, match="found 0 of"):
        check_proofs([Forged(1, "tcp")], sent, sent, [V4[0]])


@pytest.mark.parametrize("addresses", [("192.0.2.1", V4[1]), (V4[0], "192.168.2.1"), (V6[0], "fd00::1")])
def test_an_address_that_no_test_host_owns_fails_the_recording(addresses):
    check_addresses(captured(syn(1, "192.168.1.9")), ["192.168.1.0/24"])
    with pytest.raises(LabError, match="belongs to no test host"):
        check_addresses(captured(syn(1, *addresses)), ["192.168.1.0/24"])
