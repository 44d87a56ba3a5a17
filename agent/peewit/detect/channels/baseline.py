"""The channels that are usual for one device, and what River has learned of their rhythm.

Times are watched periods, as in `devices/periods.py`. All that is not used for 30 days is forgotten.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat

from peewit.detect.channels.variety import SavedVariety, Variety
from peewit.devices.periods import DAY, HOUR
from peewit.devices.statistics import river_stats
from peewit.lru import Lru
from peewit.protocols.domains import is_shared

MAX_CHANNELS, MAX_PORTS, MAX_NETWORKS = 32, 16, 6  # the last for one port
LIFETIME = 30 * DAY
UNLIKE = 1000.0  # the ratio to a usual channel where there is none
_FADING = 0.2  # a checkpoint's weight in a mean
_SMALL = 32  # bytes; added to sizes before they are compared, as 2 bytes and 8 are both a heartbeat
_MANY_NETWORKS = 3
_SAME_SIZE, _SAME_PACE = 2.5, 3  # ratios within which two servers may run the same service
_MOVED_WITHIN = 4 * DAY  # by then the new server has become usual
_RETRYING = HOUR // 2


def network_of(address: int) -> int:
    """Services move between neighbouring addresses: those of an IPv4 /16 or an IPv6 /32."""
    return address >> 96 if address >> 64 else address >> 16


Destination = str | int  # a domain; else a network on the internet, or an address in the home


class Service(NamedTuple):
    protocol: int
    port: int
    is_inbound: bool  # the device is the server


class Route(NamedTuple):
    """Where a channel leads."""

    address: int
    domain: str | None
    is_local: bool
    service: Service

    @property
    def destination(self) -> Destination:
        return self.domain or (self.address if self.is_local else network_of(self.address))


class _Typical:
    """A fading geometric mean, so that one large value does not outweigh many ordinary ones."""

    __slots__ = ("_mean",)

    def __init__(self, value: float) -> None:
        self._mean = river_stats().EWMean(_FADING)
        self.update(value)

    def update(self, value: float) -> None:
        self._mean.update(math.log1p(value))

    def get(self) -> float:
        return math.expm1(self._mean.get())


@dataclass(slots=True, eq=False, repr=False)
class _Channel:
    address: int  # the latest
    last_used: int
    interval: _Typical
    sent: _Typical
    received: _Typical
    learned: int = -LIFETIME  # when; not saved, as only the last hour matters


@dataclass(slots=True, eq=False, repr=False)
class _Port:
    """How widely a device ranges on one port. Both maps give the time at which each destination was last used."""

    networks: dict[Destination, int] = field(default_factory=dict)
    uploads: dict[Destination, int] = field(default_factory=dict)
    upload_size: _Typical | None = None


_Address = Annotated[int, Field(ge=0, lt=1 << 128)]
_Networks = Annotated[list[tuple[str | _Address, int]], Field(max_length=MAX_NETWORKS)]
_Figure = Annotated[NonNegativeFloat, Field(le=1e18)]


class SavedBaseline(BaseModel):
    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)

    channels: list[tuple[str | _Address, Service, _Address, int, _Figure, _Figure, _Figure]] = []
    ports: list[tuple[Service, _Networks, _Networks, _Figure | None]] = []
    networks: list[tuple[str | _Address, int]] = []
    learning_until: int = 0
    barred: list[tuple[str | _Address, Service, int]] = []
    variety: SavedVariety = ([], [])


class ChannelBaseline:
    def __init__(self) -> None:
        self._channels = Lru[tuple[str | int, Service], _Channel](MAX_CHANNELS)
        self._barred = Lru[tuple[Destination, Service], int](MAX_CHANNELS)  # since when
        self._ports = Lru[Service, _Port](MAX_PORTS)
        self.networks: dict[Destination, int] = {}  # usual on any port: all that the first release had learned
        self.learning_until = 0  # that release knew no channels, so a device that it had learned has yet to show them
        self.variety = Variety()
        self._tidied = 0

    def expire(self, now: int) -> None:
        if now // DAY == self._tidied:
            return
        self._tidied, oldest = now // DAY, now - LIFETIME
        for key in [key for key, channel in self._channels.items() if channel.last_used < oldest]:
            del self._channels[key]
        for key in [key for key, since in self._barred.items() if since < oldest]:
            del self._barred[key]
        for used in self.networks, *(used for port in self._ports.values() for used in (port.networks, port.uploads)):
            for network in [network for network, last_used in used.items() if last_used < oldest]:
                del used[network]

    def is_usual(self, route: Route) -> bool:
        if (route.destination, route.service) in self._channels:
            return True
        if route.is_local:
            return False
        network = network_of(route.address)
        if route.service.is_inbound:
            return False
        return network in self.networks or any(
            self._leads_there(route, network, destination, service, channel.address)
            for (destination, service), channel in self._channels.items()
        )

    @staticmethod
    def _leads_there(route: Route, network: int, destination: str | int, service: Service, address: int) -> bool:
        if route.domain and isinstance(destination, str):  # many names share an address, and many tenants some domains
            return route.domain == destination and not is_shared(destination)
        return route.address == address or (
            not route.domain and (network, route.service) == (network_of(address), service)
        )

    def is_open_to_all(self, route: Route) -> bool:
        """Whether this is a port on which hosts of many networks have sessions with the device."""
        return route.service.is_inbound and self.networks_on_port(route) >= _MANY_NETWORKS

    def learn(
        self, route: Route, now: int, rhythm: tuple[float, float, float], is_young: bool, is_failing: bool
    ) -> None:
        """Once a channel is no longer young it teaches once an hour, and not while its server is down. Else a busy
        spell would outweigh its routine."""
        channel = self._channels.get((route.destination, route.service))
        if not channel:
            interval, sent, received = rhythm
            channel = _Channel(route.address, now, _Typical(interval), _Typical(sent), _Typical(received), now)
        elif is_young or now - channel.last_used >= HOUR:
            channel.address, channel.last_used = route.address, now
            if is_young or not is_failing:
                for usual, value in zip((channel.interval, channel.sent, channel.received), rhythm, strict=True):
                    usual.update(value)
        self._channels[route.destination, route.service] = channel

    def note_contact(self, route: Route, now: int) -> None:
        """Of a nameless host that answered."""
        _note(self._port(route).networks, route, now)

    def note_upload(self, route: Route, now: int, size: int) -> None:
        port = self._port(route)
        _note(port.uploads, route, now)
        if port.upload_size:
            port.upload_size.update(size)
        else:
            port.upload_size = _Typical(size)

    def _port(self, route: Route) -> _Port:
        self._ports[route.service] = port = self._ports.get(route.service) or _Port()
        return port

    def forget(self, route: Route) -> None:
        self._channels.pop((route.destination, route.service), None)
        if port := self._ports.get(route.service):
            port.networks.pop(route.destination, None)
            port.uploads.pop(route.destination, None)

    def bar(self, peers: Collection[int | None], now: int) -> None:
        """Takes back what the last hour taught about these hosts, with which the device is in an incident."""
        for key, channel in list(self._channels.items()):
            if channel.address in peers and now - channel.learned <= HOUR:
                del self._channels[key]
                self._barred[key] = now

    def is_barred(self, route: Route) -> bool:
        return (route.destination, route.service) in self._barred

    def unlikeness(self, route: Route, interval: float, sent: float, received: float) -> float:
        """A service that moves keeps its port and its sizes. Its pace tells less: it slows down if it has many hosts,
        and speeds up when it has to try again."""
        ratios = (
            max(
                math.cbrt(usual.interval.get() / max(interval, 1)),
                _ratio(usual.sent, sent),
                _ratio(usual.received, received),
            )
            for (_, service), usual in self._channels.items()
            if service == route.service
        )
        return min(ratios, default=UNLIKE)

    def is_same_service(self, route: Route, rhythm: tuple[float, float, float], began: int, now: int) -> bool:
        """Whether a new channel is a usual service at another server. Malware adds a channel and keeps it up, whereas
        a service that moves leaves its old server, and one that has many servers soon stops retrying any of them."""
        interval, sent, received = rhythm
        may_retry = not route.domain and self.networks_on_port(route) >= _MANY_NETWORKS and now - began <= _RETRYING
        for (_, service), usual in self._channels.items():
            if service != route.service or max(_ratio(usual.sent, sent), _ratio(usual.received, received)) > _SAME_SIZE:
                continue
            keeps_pace = 1 / _SAME_PACE <= usual.interval.get() / max(interval, 1) <= _SAME_PACE
            if may_retry or (keeps_pace and began - _MOVED_WITHIN <= usual.last_used <= began):
                return True
        return False

    def networks_on_port(self, route: Route) -> int:
        port = self._ports.get(route.service)
        return _others(port.networks, route) if port else 0

    def upload_places(self, route: Route) -> int:
        return _others(port.uploads, route) if (port := self._ports.get(route.service)) else 0

    def upload_ratio(self, route: Route, size: float) -> float:
        port = self._ports.get(route.service)
        return (
            size / max(port.upload_size.get(), 1) if port and port.upload_size and self.upload_places(route) else UNLIKE
        )

    def outside_peers(self) -> list[str | int]:
        """Each usual domain, or else address, the latest first."""
        peers = (
            destination if isinstance(destination, str) else channel.address
            for (destination, service), channel in reversed(self._channels.items())
            if destination != channel.address and not service.is_inbound
        )
        return list(dict.fromkeys(peers))

    def saved(self) -> SavedBaseline:
        return SavedBaseline.model_construct(
            channels=[
                (*key, one.address, one.last_used, one.interval.get(), one.sent.get(), one.received.get())
                for key, one in self._channels.items()
            ],
            ports=[
                (service, [*one.networks.items()], [*one.uploads.items()], one.upload_size and one.upload_size.get())
                for service, one in self._ports.items()
            ],
            networks=list(self.networks.items()),
            learning_until=self.learning_until,
            barred=[(*key, since) for key, since in self._barred.items()],
            variety=self.variety.saved(),
        )

    @classmethod
    def restored(cls, saved: SavedBaseline) -> Self:
        baseline = cls()
        for destination, service, address, last_used, *figures in saved.channels:
            interval, sent, received = map(_Typical, figures)
            baseline._channels[destination, service] = _Channel(address, last_used, interval, sent, received)
        for destination, service, since in saved.barred:
            baseline._barred[destination, service] = since
        for service, networks, uploads, size in saved.ports:
            baseline._ports[service] = _Port(dict(networks), dict(uploads), None if size is None else _Typical(size))
        baseline.networks, baseline.variety = dict(saved.networks), Variety(saved.variety)
        baseline.learning_until = saved.learning_until
        return baseline


def _note(used: dict[Destination, int], route: Route, now: int) -> None:
    """At most one new destination an hour, so that a scan does not make a port look like one that roams."""
    if used.pop(route.destination, None) is not None or now - max(used.values(), default=-HOUR) >= HOUR:
        used[route.destination] = now
    if len(used) > MAX_NETWORKS:
        del used[next(iter(used))]


def _others(used: dict[Destination, int], route: Route) -> int:
    return len(used) - (route.destination in used)


def _ratio(usual: _Typical, size: float) -> float:
    ratio = (usual.get() + _SMALL) / (size + _SMALL)
    return max(ratio, 1 / ratio)
