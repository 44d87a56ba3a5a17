"""The store's devices as the owner knows them: under the owner's names, and without the forgotten ones."""

import re
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from peewit.devices.records import DeviceRecord
from peewit.errors import PeewitError
from peewit.incidents.alert import Party
from peewit.service.names import read_names, to_forget
from peewit.store.describe import device_json
from peewit.store.reader import StoreReader
from peewit.store.vendors import PRIVATE_ADDRESS, vendor_of

# Only decoration: the picture that goes with a word in a device's name.
_ICONS = {
    "camera": r"cam(era)?\b|doorbell",
    "screen": r"\btv\b|television|chromecast",
    "speaker": "speaker|sonos|echo",
    "phone": "phone|pixel|galaxy|android|tablet|ipad",
    "laptop": r"laptop|book|desktop|\bpc\b",
    "printer": "print",
    "plug": "plug|socket",
    "bulb": "light|lamp|bulb",
    "thermometer": "thermo|heating|sensor",
    "server": r"server|\bnas\b|hub|assistant",
}


def list_devices(folder: Path, store: StoreReader) -> list[DeviceRecord]:
    """The devices under their owner's names, sorted by label with the unnamed last."""
    names, forgotten = read_names(folder), to_forget(folder)
    devices = [one._replace(name=names.get(one.id, one.name)) for one in store.devices() if one.id not in forgotten]
    return sorted(devices, key=lambda device: (device.name is None, label(device).casefold(), device.id))


def with_contacts(device: DeviceRecord, store: StoreReader) -> dict[str, Any]:
    """Its public JSON."""
    return device_json(device, store.contacts(device.id), vendor_of(device.macs))


def main_address(device: DeviceRecord) -> str | None:
    """The latest IPv4 address, which is the one that people know; or else the latest."""
    return min(device.addresses, key=lambda address: ":" in address, default=None)


def label(device: DeviceRecord) -> str:
    if device.name:
        return device.name
    if "gateway" in device.roles:
        return "Gateway"
    vendor = vendor_of(device.macs)
    return f"{vendor} device" if vendor and vendor != PRIVATE_ADDRESS else "Unnamed device"


def icon(device: DeviceRecord) -> str:
    if "gateway" in device.roles:
        return "router"
    named = (icon for icon, words in _ICONS.items() if re.search(words, device.name or "", re.IGNORECASE))
    return next(named, "laptop" if "general-purpose" in device.roles else "chip")


def find_device(devices: Sequence[DeviceRecord], wanted: str, *, exactly: bool = False) -> DeviceRecord:
    """By id, name, MAC or address; or, unless `exactly`, by a part of its label."""
    text = wanted.strip().casefold()
    mac = text.replace("-", ":")
    found = (
        [one for one in devices if text == one.id]
        or [one for one in devices if text in (label(one).casefold(), main_address(one)) or mac in one.macs]
        or [one for one in devices if text in one.addresses]
        or [one for one in devices if text and not exactly and text in label(one).casefold()]
    )
    if not found:
        raise PeewitError(f"there is no device {wanted}; `peewit devices` lists them")
    if len(found) > 1:
        some = ", ".join(f"{one.id} ({label(one)}, {main_address(one)})" for one in found[:5])
        raise PeewitError(f"{len(found)} devices match {wanted}; give the id of one: {some}")
    return found[0]


def macs_and_addresses(devices: Sequence[DeviceRecord], wanted: str) -> tuple[list[str], list[str]]:
    """What incidents call this device. An address that is no device's, such as an outside one, stands for itself."""
    with suppress(ValueError):
        wanted = str(ip_address(wanted))
        if not any(wanted in device.addresses for device in devices):
            return [], [wanted]
    device = find_device(devices, wanted)
    return device.macs, device.addresses


class PartyFinder:
    """The device that an alert's source or target is: by its MAC, or without one by its address."""

    def __init__(self, devices: Sequence[DeviceRecord]) -> None:
        latest_last = sorted(devices, key=lambda device: device.last_seen)
        self._by_text = {text: device for device in latest_last for text in (*device.macs, *device.addresses)}

    def __call__(self, party: Party) -> DeviceRecord | None:
        by_address = self._by_text.get(party.ip or "")
        if party.mac and by_address and by_address.macs:
            by_address = None
        return self._by_text.get(party.mac or "", by_address)
