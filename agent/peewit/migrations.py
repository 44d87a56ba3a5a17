"""Rewrites the learned state of earlier releases in today's form."""

from collections import defaultdict
from itertools import combinations
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt

from peewit.devices.device import MAX_ADDRESSES, free_id
from peewit.devices.periods import LEARNING
from peewit.devices.saved import DEVICE_KEY

_FIGURES = {"bytes_uploaded", "bytes_to_new_places", "hosts_contacted", "flows_started"}  # the rest were features
_Word = Annotated[int, Field(ge=0, lt=1 << 64)]


class _Baseline(BaseModel):
    """Version 1 kept these for each pair of a MAC and an IPv4 address. Times are in periods before the save."""

    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)

    age: NonNegativeInt
    active: NonNegativeInt
    idle: NonNegativeInt
    places: list[int]  # the outside networks that it had sent to: IPv4 /16s and IPv6 /32s, shifted down
    usual: dict[str, float]
    peaks: dict[str, tuple[NonNegativeFloat, NonNegativeFloat]]


class _Version1(BaseModel):
    model_config = ConfigDict(defer_build=True, extra="allow")

    devices: list[tuple[_Word, _Word, _Baseline]]  # the MAC, and the IPv4 address or zero
    names: Any = []


def from_version_1(learned: Any) -> dict[str, Any]:
    """Raises ValueError if it is damaged. Keys that have kept their form are passed on."""
    old = _Version1.model_validate(learned)
    watched = max((baseline.age for _, _, baseline in old.devices), default=0)
    state: dict[str, Any] = {**(old.model_extra or {}), "inventory": {"watched": watched, "names": old.names}}
    state["mqtt"] = {"subscribers": state.pop("subscribers", {})}
    state["model"], state["channels"], ids = {}, {"baselines": {}}, set[int]()
    for mac, records in _by_device(old):
        records.sort(key=lambda record: -record[1].idle)
        addresses, baselines = [address for address, _ in records if address], [one for _, one in records]
        ids.add(device := free_id(mac or addresses[0], ids))
        usual = max(baselines, key=lambda one: one.active).usual
        peaks: dict[str, list[float]] = defaultdict(lambda: [0, 0])
        for name, weeks in (item for one in baselines for item in one.peaks.items()):
            peaks[name] = list(map(max, peaks[name], weeks))
        state[f"{DEVICE_KEY}{device:06x}"] = {
            "id": device,
            "mac": mac,
            "appeared": watched - max(one.age for one in baselines),
            "last_active": watched - baselines[-1].idle,
            "active": sum(one.active for one in baselines),
            "addresses": [(address, True) for address in addresses[-MAX_ADDRESSES:]],
            "usual": {name: value for name, value in usual.items() if name in _FIGURES},
            "peaks": peaks,
        }
        state["model"][device] = {name: value for name, value in usual.items() if name not in _FIGURES and value}
        networks = dict.fromkeys((place for one in baselines for place in one.places), watched)
        state["channels"]["baselines"][device] = {
            "networks": list(networks.items()),
            "learning_until": watched + LEARNING,
        }
    return state


def _by_device(old: _Version1) -> list[tuple[int, list[tuple[int, _Baseline]]]]:
    """One MAC's records are one device, unless it had two IPv4 addresses in use at once: then it was a gateway's."""
    by_mac = defaultdict(list)
    for mac, address, baseline in old.devices:
        by_mac[mac].append((address, baseline))
    devices = []
    for mac, records in by_mac.items():
        ipv4 = [record for record in records if record[0]]
        at_once = (min(one.age, two.age) > max(one.idle, two.idle) for (_, one), (_, two) in combinations(ipv4, 2))
        devices += [(0, [record]) for record in ipv4] if not mac or any(at_once) else [(mac, records)]
    return devices
