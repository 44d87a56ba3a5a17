"""The address of an MQTT broker."""

from typing import NamedTuple, Self
from urllib.parse import unquote, urlsplit

DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}


class BrokerAddress(NamedTuple):
    host: str
    port: int
    tls: bool
    user: str | None

    @classmethod
    def parse(cls, url: str) -> Self:
        """Raises a ValueError that never quotes the URL, which may hold a password."""
        login, _, _ = url.rpartition("://")[2].rpartition("@")
        if ":" in login:
            raise ValueError(
                "a password in the URL is visible to other users; put it in a file named by broker_password_file"
            )
        try:
            parts = urlsplit(url if "://" in url else f"mqtt://{url}")
            port = DEFAULT_PORTS[parts.scheme] if parts.port is None else parts.port
            host = (parts.hostname or "").encode("idna").decode()
        except (KeyError, ValueError):
            host = ""
        if not host or not port or " " in host or not host.isprintable() or parts.path.strip("/") or parts.query:
            raise ValueError("expected mqtt://HOST[:PORT] or mqtts://HOST[:PORT]")
        return cls(host, port, parts.scheme == "mqtts", unquote(parts.username) if parts.username else None)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'mqtts' if self.tls else 'mqtt'}://{host}:{self.port}"
