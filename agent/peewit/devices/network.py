"""The network's shape: which addresses are inside, and which MACs are gateways."""

from collections.abc import Sequence
from ipaddress import IPv4Network, IPv6Network
from typing import NamedTuple

import numpy as np

from peewit.addresses import GROUP_MAC, NO_HOST, PRIVATE, PUBLIC, scope_and_subnet, scope_of, subnet, within
from peewit.columns import Column
from peewit.decode.packets import ARP
from peewit.devices.holders import NOT_YET, RoleHolders
from peewit.flows.records import CLIENT, SERVER, FlowEnds, Flows, both
from peewit.keys import key_of
from peewit.tables import NEVER, ColumnMap

MAX_SUBNETS = 64  # public ones that are known to be on the link
_GATEWAY_EVIDENCE, _WEEK = 3, 7 * 86400
# Added to the MAC of a gateway that has routed IPv6 alone. A hub that is a Thread border router does, and its IPv4
# address is still its own. One that routes IPv4 is taken to route both.
_IPV6_ALONE = 1 << 48


class Placement(NamedTuple):
    """Where the ends of some flow records are."""

    inside: Column  # a row for each end, as has the next
    direct: Column  # inside, and the frames bear the host's own MAC, as far as is known
    on_link: Column  # no router stands between the two


class Network:
    def __init__(self) -> None:
        self.home: Sequence[IPv4Network | IPv6Network] = ()
        self.gateways = RoleHolders(_GATEWAY_EVIDENCE, within=3600, lasts=_WEEK)
        self._subnets = ColumnMap()  # from which second on each is known to be on the link

    def update(self, flows: Flows) -> Placement:
        highs, lows, macs = both(flows.highs), both(flows.lows), both(flows.macs)
        scopes, subnets, is_arp = flows.scopes, subnet(highs, lows), flows.protocol == ARP
        on_link = (subnets[CLIENT] == subnets[SERVER]) | is_arp | (scopes[SERVER] == NO_HOST)
        has_mac = (macs != 0) & (macs & np.uint64(GROUP_MAC) == 0)
        routes = self._find_gateways(flows, subnets, ~on_link & (scopes[CLIENT] != NO_HOST), has_mac)
        if not self.home and len(self._subnets) < MAX_SUBNETS:
            self._find_subnets(flows, subnets, is_arp, routes[SERVER] & has_mac[CLIENT] & ~routes[CLIENT])
        inside = self._inside(highs, lows, scopes, subnets, flows.second)
        return Placement(inside, inside & has_mac & ~routes, on_link)

    def _find_gateways(self, flows: Flows, subnets: Column, routed: Column, has_mac: Column) -> Column:
        """A gateway is a MAC to which others send packets for addresses that cannot all be its own.

        What a MAC itself sends is no evidence: containers leak their addresses, and attackers forge them. Returns
        which ends of the `routed` records have a gateway's MAC.
        """
        gateways, seconds, scopes, macs = self.gateways, flows.second, flows.scopes, both(flows.macs)
        routes = np.zeros(macs.shape, bool)
        if not len(at := routed.nonzero()[0]):
            return routes
        routers = self._mark_routes(flows, at, routes)
        # A private address that talks to a public one is the device's own. Within one scope, only new flows tell.
        tells = routed & (flows.is_new | (scopes[CLIENT] != scopes[SERVER]))
        remote = tells & has_mac & flows.has_sent[::-1] & (scopes <= scopes[::-1])
        known = FlowEnds.where(remote & routes & flows.is_new)
        ends = FlowEnds.where(remote & ~routes)
        if len(ends) and gateways.note(
            ends.own(routers), seconds.take(ends.at), *_gateway_evidence(flows, subnets, ends)
        ):
            self._mark_routes(flows, at, routes)
        gateways.renew(known.own(routers), seconds.take(known.at))
        return routes

    def _mark_routes(self, flows: Flows, at: Column, routes: Column) -> Column:
        """Marks the ends of these records that have a gateway's MAC. Returns the key of each end in `gateways`."""
        routers = both(flows.macs)
        routes[CLIENT][at], routes[SERVER][at] = self.gateways.hold(routers.take(at, axis=1), flows.second.take(at))
        if len(at := at[flows.highs[CLIENT].take(at) != 0]):
            routers = routers.copy()
            routers[:, at] |= ~routes.take(at, axis=1) * np.uint64(_IPV6_ALONE)
            routes[:, at] = self.gateways.hold(routers.take(at, axis=1), flows.second.take(at))
        return routers

    def gateway_since(self, mac: int, address: int | None = None) -> int:
        """From which second on the MAC is a gateway's: for this address's version of IP, or else for either."""
        since = self.gateways.since(mac)
        return since if address and not address >> 64 else min(since, self.gateways.since(mac | _IPV6_ALONE))

    def routes_ipv6_alone(self, mac: int) -> bool:
        return self.gateway_since(mac) < NOT_YET == self.gateways.since(mac)

    def restore_gateway(self, mac: int, routes_ipv6_alone: bool) -> None:
        self.gateways.grant(mac | _IPV6_ALONE * routes_ipv6_alone)

    def _find_subnets(self, flows: Flows, subnets: Column, is_arp: Column, goes_out: Column) -> None:
        """A public subnet is on the link if a host in it answers ARP, or talks IPv6 through a gateway."""
        is_public = flows.scopes == PUBLIC
        answers, talks = is_arp & is_public[SERVER], goes_out & is_public[CLIENT] & (flows.highs[CLIENT] != 0)
        if len(at := ((answers | talks) & flows.answered).nonzero()[0]):
            found = np.where(answers.take(at), subnets[SERVER].take(at), subnets[CLIENT].take(at))
            new = (self._subnets.look_up(found, NOT_YET) == NOT_YET).nonzero()[0]
            for one, second in zip(found.take(new).tolist(), flows.second.take(at.take(new)).tolist(), strict=True):
                if one not in self._subnets:
                    self._subnets[one] = second
                    if len(self._subnets) == MAX_SUBNETS:
                        break

    def _inside(self, high: Column, low: Column, scope: Column, subnets: Column, seconds: Column) -> Column:
        if self.home:
            return within(high, low, self.home)
        inside: Column = scope == PRIVATE
        if self._subnets:
            inside |= self._subnets.look_up(subnets, NOT_YET) <= seconds
        return inside

    def inside(self, high: Column, low: Column, seconds: Column) -> Column:
        return self._inside(high, low, scope_of(high, low), subnet(high, low), seconds)

    def is_inside(self, address: int, second: int) -> bool:
        if self.home:
            high, low = np.array([divmod(address, 1 << 64)], np.uint64).T
            return bool(within(high, low, self.home)[0])
        scope, its_subnet = scope_and_subnet(address)
        return scope == PRIVATE or self._subnets.get(its_subnet, NOT_YET) <= second

    def expire(self, second: int) -> None:
        """Providers hand out new prefixes, so the oldest make room. One that is still in use is soon found again."""
        self.gateways.expire(second)
        if len(self._subnets) == MAX_SUBNETS:
            for old in list(self._subnets)[: MAX_SUBNETS // 4]:
                del self._subnets[old]

    def state(self) -> list[int]:
        return list(self._subnets)

    def restore(self, subnets: Sequence[int]) -> None:
        for one in subnets[:MAX_SUBNETS]:
            self._subnets[one] = NEVER


def _gateway_evidence(flows: Flows, subnets: Column, ends: FlowEnds) -> tuple[Column, Column]:
    """What each of these ends shows about its MAC, and how much that weighs.

    For a public address that talks to a private one, every record counts, and a whole connection is proof. Where both
    are of one scope, either MAC may be the router's: the one that stands for several hosts is. A host has one private
    IPv4 address, but may have many others in one subnet.
    """
    scope, at = ends.own(flows.scopes), ends.at
    is_public = scope != ends.peers(flows.scopes)
    evidence = ends.own(subnets) + ends.own(flows.lows) * ((scope == PRIVATE) & (flows.highs[CLIENT].take(at) == 0))
    evidence += key_of(flows.key.take(at), flows.second.take(at).view(np.uint64)) * is_public
    converses = flows.has_handshake.take(at) & ends.own(flows.has_sent)
    return evidence, np.where(is_public & converses, _GATEWAY_EVIDENCE, 1)
