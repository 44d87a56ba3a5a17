"""What the sensor has learned of the network's shape: what is inside, and which MACs are gateways."""

from collections.abc import Sequence
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_network

import numpy as np

from peewit.addresses import IPV4_MAPPED, is_group, subnet, within
from peewit.columns import Column
from peewit.decode.packets import ARP
from peewit.detect.verdict import Host
from peewit.features.context import Context
from peewit.features.tables import NEVER, Table
from peewit.keys import Groups, key_of

PRIVATE = [ip_network(text) for text in ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7", "fe80::/10")]
_UNCONFIGURED = [ip_network("0.0.0.0/8"), ip_network("169.254.0.0/16")]
_GROUP_MAC = 1 << 40
_MOST_MACS, _MOST_SUBNETS = 8192, 64
_NOT_YET = 1 << 62


@lru_cache(maxsize=256)
def _key_of_mac(mac: int) -> int:
    return int(key_of(np.array([mac], np.uint64))[0])


class Network:
    def __init__(self, home: Sequence[IPv4Network | IPv6Network]) -> None:
        self.home = home
        self.table = Table(
            _MOST_MACS, 86400, lambda table: table["routes_from"] != _NOT_YET, subnet="u8", since="i8", routes_from="i8"
        )
        self._subnets_on_link: dict[int, int] = {}  # from which second on each is known
        self._on_link = np.empty((2, 0), np.uint64)  # the same, sorted

    def observe(self, context: Context) -> None:
        self._find_gateways(context)
        if not self.home and len(self._subnets_on_link) < _MOST_SUBNETS:
            self._find_subnets(context)

    def _find_gateways(self, context: Context) -> None:
        """A gateway's MAC fronts addresses of several subnets, or a public one that a private one talks to."""
        rows = context.rows
        is_ipv4 = (rows.highs[0] == 0) & (rows.lows[0] >= IPV4_MAPPED)  # a device that joins sends from `::`
        at = np.flatnonzero(context.is_new & (rows.protocol != ARP) & is_ipv4)
        low, mac = (np.column_stack([end.take(at) for end in ends]).ravel() for ends in (rows.lows, rows.macs))
        high = np.zeros_like(low)
        private = within(high, low, PRIVATE[:3])
        beyond = ~private & private.reshape(-1, 2)[:, ::-1].ravel()
        real = (mac != 0) & (mac & _GROUP_MAC == 0) & ~is_group(high, low) & ~within(high, low, _UNCONFIGURED)
        ends = np.flatnonzero(real)
        macs, table = Groups(key_of(mac.take(ends))), self.table
        ends = ends.take(macs.order)
        seconds, subnets = rows.second.take(at.take(ends >> 1)), low.take(ends) >> np.uint64(8)
        slots = table.slots(macs.keys.take(macs.starts))
        new = np.flatnonzero(table["seen"].take(slots) == NEVER)
        table["subnet"][slots[new]], table["since"][slots[new]] = subnets[macs.starts[new]], seconds[macs.starts[new]]
        table["routes_from"][slots[new]] = _NOT_YET
        table["seen"][slots] = seconds.take(macs.stops - 1)
        slot = slots.take(macs.index)
        routed = np.flatnonzero(beyond.take(ends) | (subnets != table["subnet"].take(slot)))
        np.minimum.at(table["routes_from"], slot.take(routed), seconds.take(routed))

    def _find_subnets(self, context: Context) -> None:
        """A subnet is on the link if one of its hosts answers ARP."""
        rows = context.rows
        at = np.flatnonzero((rows.protocol == ARP) & context.answered)
        high, low = rows.highs[1].take(at), rows.lows[1].take(at)
        public = ~within(high, low, PRIVATE)
        for found, second in zip(subnet(high, low)[public].tolist(), rows.second[at[public]].tolist(), strict=True):
            if len(self._subnets_on_link) < _MOST_SUBNETS:
                self._subnets_on_link.setdefault(found, second)
        if len(self._subnets_on_link) > self._on_link.shape[1]:
            self._on_link = np.array(sorted(self._subnets_on_link.items()), np.uint64).T.copy()

    def inside(self, high: Column, low: Column, seconds: Column) -> Column:
        found = within(high, low, self.home or PRIVATE)
        if self._subnets_on_link and not self.home:
            subnets = subnet(high, low)
            known, since = self._on_link.take(self._on_link[0].searchsorted(subnets), axis=1, mode="clip")
            found |= (known == subnets) & (since.view(np.int64) <= seconds)
        return found

    def is_inside(self, address: int, second: int) -> bool:
        high, low = np.array([divmod(address, 1 << 64)], np.uint64).T
        return bool(self.inside(high, low, np.array([second]))[0])

    def routes(self, host: Host, second: int) -> bool:
        """Whether by this second the host's MAC had carried the traffic of other subnets than the host's."""
        slot = self.table.find(_key_of_mac(host.mac))
        if not slot or self.table["since"][slot] > second:
            return False
        if self.table["routes_from"][slot] <= second:
            return True
        is_ipv4 = host.address is not None and host.address >> 32 == IPV4_MAPPED >> 32
        return is_ipv4 and (host.address or 0) >> 8 != int(self.table["subnet"][slot])

    def own_mac(self, host: Host, second: int) -> int:
        """The host's MAC, or zero if that MAC is a gateway's in front of it."""
        if host.address is None or host.mac & _GROUP_MAC or not self.is_inside(host.address, second):
            return 0
        return 0 if self.routes(host, second) else host.mac
