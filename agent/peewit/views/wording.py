"""Sizes, times, ports and roles in words."""

from datetime import UTC, datetime, tzinfo

from peewit.devices.records import Role
from peewit.incidents.alert import Alert
from peewit.incidents.explaining import grounds
from peewit.text import duration as duration
from peewit.text import size as size

ROLES: dict[Role, str] = {
    "gateway": "gateway",
    "dhcp-server": "DHCP server",
    "resolver": "DNS server",
    "broker": "MQTT broker",
    "fixed-function": "appliance",
    "general-purpose": "computer or phone",
}
_SERVICES = {
    21: "FTP", 22: "SSH", 23: "Telnet", 25: "e-mail", 53: "DNS", 67: "DHCP", 68: "DHCP", 80: "HTTP", 123: "time",
    443: "HTTPS", 445: "file sharing", 554: "video", 631: "printing", 853: "private DNS", 993: "e-mail", 1883: "MQTT",
    1900: "UPnP", 3389: "remote desktop", 5353: "mDNS", 8883: "MQTT over TLS",
}  # fmt: skip


def local(nanoseconds: int, zone: tzinfo | None = None) -> datetime:
    """In this machine's zone, unless another is given."""
    return datetime.fromtimestamp(nanoseconds // 10**9, UTC).astimezone(zone)


def service(protocol: str, port: int | None) -> str:
    """The name is the port's usual one; peewit has not checked that it fits."""
    if port is None:
        return protocol.upper()
    return f"{protocol.upper()} {port}" + (f" ({_SERVICES[port]})" if port in _SERVICES else "")


def sentence(text: str) -> str:
    """A message that was written to follow "peewit:" in a log, standing alone."""
    return (text if text.startswith("peewit") else text[:1].upper() + text[1:]).rstrip(".") + "."


def found_by(alert: Alert) -> str:
    """The detector, and how sure it is."""
    return grounds(alert.model_copy(update={"evidence": []}))
