"""The connection that subscribes. It is not the one that publishes, so a flood cannot hold up its own alert."""

import contextlib
import select
import ssl
import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from paho.mqtt.enums import MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from peewit.addresses import parse_address
from peewit.outputs.mqtt.login import Login
from peewit.outputs.mqtt.session import KEEPALIVE_SECONDS, BrokerError, Connection, EndpointListener, Session
from peewit.watch.inbox import Inbox
from peewit.watch.traffic import Traffic

_CHUNK = 1 << 18
_GATHER_SECONDS = 0.02  # a trickle of messages is cheaper to read a few at a time
_PING, _PING_SECONDS = b"\xc0\0", 5
_MOST_WAITING = 2 * 16_384  # topics and log lines in seconds that wait to be judged
_DENIED = 128


class Subscription(Session):
    """Always reads on, so that the broker never has to queue for it. What is not taken in time is dropped."""

    def __init__(
        self, login: Login, client_id: str, filters: Sequence[str], largest_packet: int, on_endpoints: EndpointListener
    ) -> None:
        super().__init__(login, client_id, on_endpoints)
        self.properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        self.properties.MaximumPacketSize = largest_packet
        self.denied: list[str] = []
        self.dropped = 0
        self._filters = filters
        self._connections = 0
        self._seconds: deque[Traffic] = deque()
        self._lock = threading.Lock()

    def take(self, before: int) -> list[Traffic]:
        """The seconds other than this one, which is still going on."""
        with self._lock:
            going_on = bool(self._seconds) and self._seconds[-1].second == before
            return [self._seconds.popleft() for _ in range(len(self._seconds) - going_on)]

    def _serve(self, connection: Connection) -> None:
        client = connection.client
        link: Any = client.socket()
        broker = parse_address(link.getpeername()[0].partition("%")[0]), self.address.port
        inbox = Inbox(has_properties=client.protocol == MQTTProtocolVersion.MQTTv5)
        client.subscribe([(topic, 0) for topic in self._filters])
        self._connections += 1
        heard_at = pinged_at = time.monotonic()
        while not self._stopping.is_set():
            if chunk := self._receive(link):
                heard_at = time.monotonic()
                self._read(inbox, chunk, broker)
            if time.monotonic() - heard_at > KEEPALIVE_SECONDS:
                raise BrokerError("it has fallen silent")
            if time.monotonic() - pinged_at > _PING_SECONDS:
                pinged_at = time.monotonic()
                link.send(_PING)
            if 0 < len(chunk) < 4096:
                time.sleep(_GATHER_SECONDS)
        client.disconnect()

    def _receive(self, link: Any) -> bytes:
        chunks, size = [], 0
        with contextlib.suppress(BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            while size < _CHUNK and (chunk := link.recv(_CHUNK - size)):  # TLS gives a record at a time
                chunks.append(chunk)
                size += len(chunk)
            if not size:
                raise BrokerError("it closed the subscription's connection")
        if not size and self._alarm in select.select([link, self._alarm], [], [], 1)[0]:
            self._alarm.recv(4096)
        return b"".join(chunks)

    def _read(self, inbox: Inbox, chunk: bytes, broker: tuple[int, int]) -> None:
        with self._lock:
            second, seconds = int(time.time()), self._seconds
            if not seconds or (seconds[-1].second, seconds[-1].connection) != (second, self._connections):
                while sum(1 + len(old.topics) + len(old.retained) + len(old.log) for old in seconds) > _MOST_WAITING:
                    self.dropped += seconds.popleft().messages
                seconds.append(Traffic(second, broker, self._connections))
            inbox.read(chunk, seconds[-1])
        if inbox.granted is not None and not self.online.is_set():
            self.denied = [topic for topic, code in zip(self._filters, inbox.granted, strict=False) if code >= _DENIED]
            self.problem = None
            self.online.set()
