"""The inventory as it is kept across restarts."""

from collections.abc import Collection
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, model_validator

from peewit.columns import SECOND
from peewit.devices.device import Device
from peewit.devices.records import Role
from peewit.devices.statistics import Means, Peaks

DEVICE_KEY = "device:"  # before its id, in the keys of the learned state
_NAMES_KEPT = 30 * 86400 * SECOND  # as the store keeps contacts

Mac = Annotated[int, Field(ge=0, lt=1 << 48)]
Address = Annotated[int, Field(ge=0, lt=1 << 128)]
_Short = Annotated[int, Field(ge=0, lt=1 << 16)]
_Time = Annotated[int, Field(ge=0, lt=1 << 63)]


class SavedInventory(BaseModel):
    model_config = ConfigDict(defer_build=True)

    watched: NonNegativeInt = 0  # periods
    subnets: list[Annotated[int, Field(ge=0, lt=1 << 64)]] = []
    ipv6_gateways: list[Mac] = []  # the gateways that route nothing else
    names: list[tuple[Address, Annotated[str, Field(max_length=63)]]] = []  # by MAC, or by address


class SavedDevice(BaseModel):
    """The fields of `Device`, and its roles."""

    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)

    id: Annotated[int, Field(gt=0, lt=1 << 24)]
    mac: Mac
    vlan: _Short = 0
    appeared: int
    last_active: int
    first_seen: _Time = 0
    last_seen: _Time = 0
    active: NonNegativeInt
    addresses: list[tuple[Address, bool]]
    services: list[tuple[_Short, _Short]] = []
    named_peers: list[tuple[Address, str, _Time]] = []
    roles: list[Role] = []
    usual: dict[str, float]
    peaks: dict[str, tuple[NonNegativeFloat, NonNegativeFloat]]

    @model_validator(mode="after")
    def _is_somebody(self) -> Self:
        if not self.mac and len(self.addresses) != 1:
            raise ValueError("a device without a MAC has one address")
        return self

    def device(self) -> Device:
        plain = self.model_dump(exclude={"addresses", "services", "named_peers", "roles", "usual", "peaks"})
        device = Device(**plain, usual=Means(self.usual), peaks=Peaks(self.peaks))
        device.addresses.update(self.addresses)
        device.services.update(dict.fromkeys(self.services))
        for peer in self.named_peers:
            device.note_named_peer(*peer)
        return device


def device_state(device: Device, roles: Collection[Role]) -> dict[str, object]:
    plain = "id", "mac", "vlan", "appeared", "last_active", "first_seen", "last_seen", "active"
    return {name: getattr(device, name) for name in plain} | {
        "addresses": [list(item) for item in device.addresses.items()],
        "services": [list(service) for service in device.services],
        "named_peers": [
            [address, domain, used]
            for address, (domain, used) in device.named_peers.items()
            if device.last_seen - used <= _NAMES_KEPT
        ],
        "roles": list(roles),
        "usual": device.usual.state(),
        "peaks": {name: list(weeks) for name, weeks in device.peaks.state().items()},
    }
