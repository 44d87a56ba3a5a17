"""One device, and what is usual for it."""

from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from zlib import crc32

from peewit.addresses import word_of
from peewit.devices.periods import DAY, LEARNING
from peewit.devices.statistics import Means, Peaks
from peewit.lru import Lru

MAX_ADDRESSES, MAX_SERVICES = 8, 32  # listed for one device
MAX_NAMED_PEERS = 48
ID_BITS = 24
_WEEK = 7 * DAY


@dataclass(slots=True, eq=False)
class Device:
    """`appeared`, `last_active` and the methods' `now` are in watched periods: see `periods.py`."""

    id: int  # never zero
    mac: int  # zero for a host behind a gateway, or in a capture without MACs: its address identifies it
    vlan: int
    appeared: int
    last_active: int
    first_seen: int = 0  # Unix nanoseconds; zero until the time is known
    last_seen: int = 0
    active: int = 0  # periods in which it had traffic
    # Oldest first. True if the address was used on the link, which shows that it is not a routed host's.
    addresses: Lru[int, bool] = field(default_factory=lambda: Lru(MAX_ADDRESSES))
    services: Lru[tuple[int, int], None] = field(default_factory=lambda: Lru(MAX_SERVICES))  # protocol and port
    # By address: the domain, and when it was last used. A device may keep an address for weeks without asking again.
    named_peers: dict[int, tuple[str, int]] = field(default_factory=dict)
    usual: Means = field(default_factory=Means)  # of its figures for a period
    peaks: Peaks = field(default_factory=Peaks)

    @property
    def id_text(self) -> str:
        return f"{self.id:06x}"

    @property
    def address(self) -> int:
        """The latest; zero if none is known."""
        return next(reversed(self.addresses), 0)

    @property
    def identity(self) -> int:
        """The word by which flow records are matched to it."""
        return self.mac or word_of(self.address)

    def is_learned(self, now: int) -> bool:
        return now - self.appeared >= LEARNING

    def note_active(self, now: int) -> None:
        for _ in range(min((now - self.appeared) // _WEEK - (self.last_active - self.appeared) // _WEEK, 2)):
            self.peaks.begin_week()
        self.last_active, self.active = now, self.active + 1

    def note_named_peer(self, address: int, domain: str, time: int) -> None:
        """To make room, the domains with the most addresses lose their oldest, as a pool of time servers does."""
        self.named_peers[address] = domain, time
        if len(self.named_peers) > MAX_NAMED_PEERS:
            newest_first = sorted(self.named_peers.items(), key=lambda one: -one[1][1])
            counts, ranks = Counter[str](), {}  # a rank is the address's place among those of its domain
            for peer, (its_domain, _) in newest_first:
                counts[its_domain] = ranks[peer] = counts[its_domain] + 1
            self.named_peers = dict(sorted(newest_first, key=lambda one: ranks[one[0]])[: MAX_NAMED_PEERS // 2])

    def learn(self, figures: Mapping[str, float]) -> None:
        self.usual.update(figures)
        self.peaks.update(figures)


def free_id(mac_or_address: int, taken: Container[int]) -> int:
    """It follows from the MAC or address, so a device gets the same id on every sensor and in every replay."""
    wanted = crc32(mac_or_address.to_bytes(16)) >> 32 - ID_BITS
    while not wanted or wanted in taken:
        wanted = wanted + 1 & (1 << ID_BITS) - 1
    return wanted
