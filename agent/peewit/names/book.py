"""Keeps devices' announcements as they came, and reads them only when an alert needs a name."""

from collections import deque
from collections.abc import Mapping
from itertools import islice

import numpy as np

from peewit.addresses import parse_address
from peewit.columns import SECOND
from peewit.decode.packets import UDP
from peewit.decode.text import whole_heads
from peewit.detect.recent import Recent
from peewit.incidents.settings import mac_number
from peewit.intake import Batch
from peewit.names.announcements import dhcp_name, mdns_name
from peewit.text import inert

MOST_KEPT = 512  # announcements of each protocol, and saved names
MOST_A_SECOND = 12
ADDRESS_LASTS = 86400  # seconds; after that it may be another device's
_DHCP_CLIENT, _MDNS = 68, 5353

Key = tuple[int, int, int, int]  # MAC, the two halves of the address, size


class NameBook:
    """A name counts from the second after it was announced, however far ahead of the alerts the packets are read."""

    def __init__(self) -> None:
        self._given_by_mac: dict[int, str] = {}
        self._given_by_address: dict[int, str] = {}
        self._waiting: deque[tuple[int, int, Key, bytes]] = deque()
        # Not every announcement has a name in it, so one of each size is kept.
        self._heard: dict[int, Recent[Key, tuple[int, bytes]]] = {
            port: Recent(MOST_KEPT) for port in (_DHCP_CLIENT, _MDNS)
        }
        self._saved: dict[int, str] = {}
        self._second = self._taken = 0  # and how many announcements of that second

    def give(self, names: Mapping[str, str]) -> None:
        self._given_by_mac, self._given_by_address = {}, {}
        for device, name in names.items():
            if (mac := mac_number(device)) is None:
                self._given_by_address[parse_address(device)] = inert(name)
            else:
                self._given_by_mac[mac] = inert(name)

    def __call__(self, batch: Batch) -> None:
        packets, payloads = batch.packets, batch.payloads
        self._settle(batch.judged)
        rows = ((packets.src_port == _MDNS) | (packets.src_port == _DHCP_CLIENT)).nonzero()[0]
        if not len(rows):
            return
        is_response = payloads.data.take(payloads.start.take(rows) + 2) >= 0x80
        is_dhcp = packets.src_port.take(rows) == _DHCP_CLIENT
        rows = rows[(is_response | is_dhcp) & (packets.protocol.take(rows) == UDP) & (payloads.captured.take(rows) > 2)]
        if not len(rows):
            return
        seconds = batch.clock.take(rows) // SECOND
        places = np.arange(len(rows)) - seconds.searchsorted(seconds) + self._taken * (seconds == self._second)
        self._second, self._taken = int(seconds[-1]), int(places[-1]) + 1
        rows, seconds = rows[places < MOST_A_SECOND], seconds[places < MOST_A_SECOND]
        fields = packets.src_mac, packets.src_high, packets.src_low, payloads.captured
        keys = zip(*(field.take(rows).tolist() for field in fields), strict=True)
        ports = packets.src_port.take(rows).tolist()
        self._waiting.extend(zip(seconds.tolist(), ports, keys, whole_heads(payloads, rows), strict=True))

    def name(self, address: int | None, mac: int, second: int) -> str | None:
        """`mac` is the device's own, or zero. Seconds are asked for in order."""
        if given := self._given_by_mac.get(mac) or self._given_by_address.get(address or 0):
            return given
        self._settle(second)
        high, low = (None, None) if address is None else divmod(address, 1 << 64)
        for port, heard in self._heard.items():
            for key in reversed([key for key in heard if (key[0] == mac if mac else key[2] == low and key[1] == high)]):
                when, message = heard[key]
                if (mac or second - when <= ADDRESS_LASTS) and (name := _read(port, key, message)):
                    return name
        return self._saved.get(mac)

    def saved(self) -> list[tuple[int, str]]:
        """Names by MAC, the newest last. A device may not say its name again for days."""
        self._settle(self._second + 1)
        names = dict(self._saved)
        for port, heard in reversed(self._heard.items()):
            for key, (_, message) in heard.items():
                if key[0] and (name := _read(port, key, message)):
                    names.pop(key[0], None)
                    names[key[0]] = name
        self._saved = dict(islice(names.items(), max(len(names) - MOST_KEPT, 0), None))
        return list(self._saved.items())

    def restore(self, saved: list[tuple[int, str]]) -> None:
        self._saved = {mac: inert(name) for mac, name in saved[-MOST_KEPT:] if mac}

    def _settle(self, before: int) -> None:
        while self._waiting and self._waiting[0][0] < before:
            second, port, key, message = self._waiting.popleft()
            self._heard[port][key] = second, message


def _read(port: int, key: Key, message: bytes) -> str | None:
    return dhcp_name(message, key[0]) if port == _DHCP_CLIENT else mdns_name(message, key[1] << 64 | key[2])
