"""Tells a device that keeps trying new things, such as a phone that is little used, from one with a fixed function."""

from collections import deque

from peewit.devices.periods import DAY, HOUR
from peewit.lru import Lru

SavedVariety = tuple[list[str | int], list[int]]

_MAX_KNOWN = 64
_SETTLING = 3 * HOUR  # in which a device starts its routines
_DAYS, _A_DAY = 4, 1.5  # over that many days, more new things than this for each make a device restless
_NETWORKS_AT_ONCE = 4
_MAX_AN_HOUR = 3  # so that one reboot, or one burst from malware, is not enough
# An hour with that many is a burst, as when somebody opens an app. Two, this far apart, also make a device restless.
_BURSTS_APART, _BURSTS_WITHIN = 12 * HOUR, 14 * DAY
_MAX_NOVELTIES = 32


class Variety:
    """Times and ages are watched periods."""

    def __init__(self, saved: SavedVariety = ([], [])) -> None:
        self._known = Lru[str | int, None](_MAX_KNOWN)
        self._known.update(dict.fromkeys(saved[0]))
        self._novelties = deque(saved[1], _MAX_NOVELTIES)  # when each came
        self._new_networks = deque[int](maxlen=_NETWORKS_AT_ONCE)

    def note(self, domain_or_port: str | int, now: int, age: int) -> None:
        if domain_or_port not in self._known:
            self._count(now, age, 1)
        self._known[domain_or_port] = None

    def knows(self, domain: str | None) -> bool:
        """Whether the domain has answered the device."""
        return domain in self._known

    def note_network(self, network: int, now: int, age: int) -> None:
        """Of a host without a name. A cloud service moves to one network at a time, but an app opens several."""
        key = -network  # apart from the ports
        if key not in self._known:
            self._new_networks.append(now)
            if sum(time >= now - 1 for time in self._new_networks) == _NETWORKS_AT_ONCE:
                self._count(now, age, _MAX_AN_HOUR)
        self._known[key] = None

    def _count(self, now: int, age: int, novelties: int) -> None:
        room = _MAX_AN_HOUR - sum(time > now - HOUR for time in self._novelties)
        self._novelties += [now] * min(novelties, room) * (age >= _SETTLING)

    def is_restless(self, now: int, age: int) -> bool:
        """The last hour does not count, as it may hold the compromise itself."""
        times = [time for time in self._novelties if now - _BURSTS_WITHIN <= time <= now - HOUR]
        bursts = [last for first, last in zip(times, times[_MAX_AN_HOUR - 1 :], strict=False) if last - first < HOUR]
        if bursts and bursts[-1] - bursts[0] >= _BURSTS_APART:
            return True
        span = min(age, _DAYS * DAY)
        return sum(time >= now - span for time in times) > _A_DAY * span / DAY

    def saved(self) -> SavedVariety:
        return list(self._known), list(self._novelties)
