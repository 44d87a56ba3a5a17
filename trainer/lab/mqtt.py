"""Just enough of MQTT 3.1.1 and 5 to behave and to misbehave."""

import struct

from lab import LabError, clients

PING, DISCONNECT = b"\xc0\x00", b"\xe0\x00"


def _text(value: str) -> bytes:
    return struct.pack("!H", len(value.encode())) + value.encode()


def message(first_byte: int, body: bytes) -> bytes:
    length, header = len(body), [first_byte]
    while length > 127:
        length, digit = divmod(length, 128)
        header.append(digit | 128)
    return bytes([*header, length]) + body


class Client:
    """Connects at once. Version 4 is MQTT 3.1.1, and port 8883 means TLS."""

    def __init__(
        self, address: str, name: str, version: int = 4, port: int = 1883, login: tuple[str, ...] = (), alive: int = 60
    ) -> None:
        self._properties = b"\0" if version == 5 else b""
        self._number = 0
        self.socket = clients.connect(address, port)
        head = _text("MQTT") + struct.pack("!BBH", version, 0xC2 if login else 0x02, alive) + self._properties
        self.socket.sendall(message(0x10, head + b"".join(map(_text, (name, *login)))))
        reply = self.socket.recv(64)
        if not reply.startswith(b"\x20"):
            raise LabError("the broker sent no CONNACK")

    def _next_number(self) -> bytes:
        self._number = self._number % 65535 + 1
        return struct.pack("!H", self._number)

    def publish(self, topic: str, payload: bytes, qos: int = 0, retain: bool = False, wait: bool = True) -> None:
        head = _text(topic) + (self._next_number() if qos else b"") + self._properties
        self.socket.sendall(message(0x30 | qos << 1 | retain, head + payload))
        if qos and wait:
            self.socket.recv(4096)

    def subscribe(self, topic: str) -> None:
        self.socket.sendall(message(0x82, self._next_number() + self._properties + _text(topic) + b"\0"))

    def close(self) -> None:
        self.socket.sendall(DISCONNECT)
        self.socket.close()
