"""Small clients. Each acts on the host whose thread calls it."""

import contextlib
import random
import socket
import ssl
import struct
import time
from collections.abc import Callable, Iterator
from http.client import HTTPConnection

from lab.standins import filler

NAMES = ("api", "cdn", "time", "updates", "img", "telemetry", "mail", "static", "login", "video", "news", "maps")
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_TLS.check_hostname = False
_TLS.verify_mode = ssl.CERT_NONE  # the lab's certificate is made anew for each recording


def paced(count: int, rate: float) -> Iterator[int]:
    """Counts at a steady rate."""
    began = time.monotonic()
    for number in range(count):
        if (early := began + number / rate - time.monotonic()) > 0:
            time.sleep(early)
        yield number


def repeat(count: int, rate: float, act: Callable[..., object], *args: object) -> None:
    for _ in paced(count, rate):
        act(*args)


def connect(address: str, port: int, timeout: float = 20) -> socket.socket:
    connection = socket.create_connection((address, port), timeout)
    return _TLS.wrap_socket(connection) if port in (443, 8883) else connection


def knock(address: str, port: int, timeout: float = 1) -> None:
    """Connects and leaves, whatever the answer."""
    with contextlib.suppress(OSError):
        socket.create_connection((address, port), timeout).close()


def fetch(address: str, port: int, *paths: str, body: bytes | None = None, gap: float = 0) -> None:
    """Asks for the paths over one connection."""
    with contextlib.closing(HTTPConnection(address, port)) as client:
        client.sock = connect(address, port)
        for path in paths:
            client.request("POST" if body else "GET", path, body, {"User-Agent": "Mozilla/5.0", "Accept": "*/*"})
            client.getresponse().read()
            time.sleep(gap)


def udp(address: str = "") -> socket.socket:
    return socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM)


def ask(address: str, port: int, request: bytes, timeout: float = 1) -> None:
    with udp(address) as client, contextlib.suppress(TimeoutError):
        client.settimeout(timeout)
        client.sendto(request, (address, port))
        client.recv(65535)


def dns_query(name: str, number: int, kind: int = 1) -> bytes:
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    return struct.pack("!6H", number, 0x0100, 1, 0, 0, 0) + labels + struct.pack("!BHH", 0, kind, 1)


def look_up(server: str, rng: random.Random, kind: int = 1) -> None:
    ask(server, 53, dns_query(f"{rng.choice(NAMES)}.{rng.choice(NAMES)}.example", rng.getrandbits(16), kind))


def ask_time(server: str) -> None:
    ask(server, 123, b"\x23" + bytes(39) + filler(8))
