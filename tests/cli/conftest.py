import struct

import pytest

from support.command import json_lines, peewit

START = 1_700_000_000


@pytest.fixture(scope="session")
def scan(tmp_path_factory):
    """A pcap of 192.168.1.50 trying 1,000 ports on 192.168.1.20 in two seconds, and being refused."""
    from scapy.layers.inet import IP, TCP
    from scapy.layers.l2 import Ether

    scanner, victim = "02:00:00:00:00:32", "02:00:00:00:00:14"
    syn = Ether(src=scanner, dst=victim) / IP(src="192.168.1.50", dst="192.168.1.20") / TCP(sport=40000, flags="S")
    reset = Ether(src=victim, dst=scanner) / IP(src="192.168.1.20", dst="192.168.1.50") / TCP(dport=40000, flags="RA")
    frames = [(bytearray(bytes(syn)), 36, 0), (bytearray(bytes(reset)), 34, 200)]
    data = bytearray(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1))
    for port in range(1000):
        for frame, port_offset, delay in frames:
            struct.pack_into("!H", frame, port_offset, port + 1)
            data += struct.pack("<IIII", START + port // 500, port % 500 * 2000 + delay, len(frame), len(frame)) + frame
    path = tmp_path_factory.mktemp("captures") / "scan.pcap"
    path.write_bytes(data)
    return path


@pytest.fixture(scope="session")
def scan_alerts(scan):
    result = peewit("replay", scan, "--json")
    assert result.returncode == 0, result.stderr
    return json_lines(result.stdout)
