"""Decides which device each end of a flow record is.

A device is its MAC, so it stays the same through DHCP leases and IPv6 privacy addresses, and two VLANs with one subnet
stay apart. Where the frame bears a gateway's MAC, or none, the address leads to the device that last used it. If no
device has, the address is a device of its own.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from peewit.addresses import GROUP_MAC, whole, word_of
from peewit.columns import SECOND, Column, as_tuples
from peewit.decode.packets import ARP
from peewit.devices.device import ID_BITS, Device, free_id
from peewit.devices.network import Placement
from peewit.devices.periods import DAY, HOUR, PERIOD, WatchedTime
from peewit.flows.records import CLIENT, FlowEnds, Flows, both
from peewit.keys import Groups, contains, key_of, one_key
from peewit.tables import NEVER, Bindings, ColumnMap, LastSeen

MAX_DEVICES = 384  # with a MAC of their own, and as many again without
MAX_IDLE = 30 * DAY
_SHORTEST_STAY = 6 * HOUR
_MAX_ADDRESSES_LISTED = 1024  # from one window
_UNKNOWN = 1 << 62  # an entry of `_known` whose second never comes


class Identities:
    def __init__(self, watched: WatchedTime) -> None:
        self.devices: dict[int, Device] = {}  # by id
        self.admitted: list[tuple[Device, int]] = []  # in the latest window, each with its second
        self._watched = watched
        self._known = ColumnMap()  # by identity: the second from which the device is known, above its id
        self._with_mac = 0
        self._without_ipv4: set[int] = set()  # ids
        self._users = Bindings(4096, MAX_IDLE * 600, device="u4", on_link="?")  # of each address
        self._sightings = LastSeen(4096, 3600)  # of hosts that are not admitted, in this round
        self.tables = [self._users.table, self._sightings.table]

    def update(self, flows: Flows, placement: Placement) -> Column:
        """Each end's device id, or zero."""
        self.admitted = []
        (inside, direct, on_link), macs = placement, both(flows.macs)
        sent = flows.has_sent & np.array([flows.weight == 1, flows.answered])
        converses = flows.established | (flows.answered & ~flows.is_tcp)  # which a forged source cannot
        ids = self._ids(macs, flows.second) * direct
        if self._admit(flows, placement, direct & sent & (ids == 0), converses, has_mac=True):
            ids = self._ids(macs, flows.second) * direct

        # A forger claims addresses in ARP that are not its own.
        is_arp = flows.protocol == ARP
        uses = (ids != 0) & sent & (converses | flows.to_group) & ~is_arp
        if self._without_ipv4:
            self._list_first_ipv4(flows, ids * ((uses | (sent & is_arp)) & (flows.highs[CLIENT] == 0)), on_link)
        users = FlowEnds.where(uses)
        asking = FlowEnds.where(inside & ~direct & (macs & np.uint64(GROUP_MAC) == 0))
        if not len(users) and not len(asking):
            return ids
        hosts = asking.own(flows.hosts)
        keys, bound = key_of(np.concatenate([users.own(flows.hosts), hosts])), (users.own(ids), on_link.take(users.at))
        found, used_on_link = self._users.follow(keys, np.concatenate([users.at, asking.at]), flows.second, *bound)
        self._list_addresses(flows, users, keys[: len(users)], *bound)
        if not len(asking):
            return ids
        # Before a gateway was known as one, the hosts behind it were taken for it.
        found *= used_on_link | (found != self._ids(asking.own(macs), flows.second.take(asking.at)))
        ids.ravel()[asking.places] = found
        if len(rest := (found == 0).nonzero()[0]):
            places, by_address = asking.places.take(rest), (hosts.take(rest), flows.second.take(asking.at.take(rest)))
            ids.ravel()[places] = self._ids(*by_address)
            unknown = np.zeros(ids.shape, bool)
            unknown.ravel()[places] = True
            if self._admit(flows, placement, unknown & sent & (ids == 0), converses, has_mac=False):
                ids.ravel()[places] = self._ids(*by_address)
        return ids

    def _admit(self, flows: Flows, placement: Placement, unknown: Column, converses: Column, has_mac: bool) -> bool:
        """Makes devices of the unknown ends that hold a conversation, or that send in two different seconds."""
        if not (room := self._room(has_mac)) or not np.count_nonzero(unknown):
            return False
        new = FlowEnds.where(unknown)
        seconds, keys = flows.second.take(new.at), key_of(new.own(flows.macs if has_mac else flows.hosts))
        [before] = self._sightings.swap(keys, seconds)
        if not len(proven := (converses.take(new.at) | ((before != NEVER) & (before < seconds))).nonzero()[0]):
            return False
        new = new[proven.take(np.sort(Groups(keys.take(proven)).leaders)[:room])]
        hosts = new.own(flows.macs) * np.uint64(has_mac), new.own(flows.highs), new.own(flows.lows)
        details = (column.take(new.at) for column in (flows.second, flows.vlan, flows.first_seen, placement.on_link))
        for mac, high, low, second, vlan, time, on_link in as_tuples(*hosts, *details):
            now, address = self._watched.at(second), whole(high, low)
            device = Device(free_id(mac or address, self.devices), mac, vlan, now, now, time, time)
            device.addresses[address] = on_link
            self.add(device, second)
            self.admitted.append((device, second))
        return True

    def _ids(self, words: Column, seconds: Column) -> Column:
        """The devices that these MACs or addresses identify."""
        known = self._known.look_up(words, _UNKNOWN)
        ids = known.astype(np.uint32)
        ids &= (1 << ID_BITS) - 1
        ids *= known < seconds + 1 << ID_BITS
        return ids

    def _list_first_ipv4(self, flows: Flows, ids: Column, on_link: Column) -> None:
        """As on admission, ARP is enough for that: a device that only floods holds no conversation to show it in."""
        ends = FlowEnds.where(ids != 0)
        if len(ends := ends[contains(np.fromiter(self._without_ipv4, np.uint32), ends.own(ids))]):
            ends = ends[Groups(key_of(ends.own(ids))).leaders]
            for device, address, was_on_link in as_tuples(ends.own(ids), ends.own(flows.lows), on_link.take(ends.at)):
                self.devices[device].addresses[address] = was_on_link
                self._without_ipv4.remove(device)

    def _list_addresses(self, flows: Flows, users: FlowEnds, keys: Column, devices: Column, on_link: Column) -> None:
        if not len(users):
            return
        pairs = Groups(key_of(keys, devices, on_link))
        latest = np.sort(pairs.last_rows)[-_MAX_ADDRESSES_LISTED:]
        halves = map(users[latest].own, (flows.highs, flows.lows))
        for device, was_on_link, high, low in as_tuples(devices.take(latest), on_link.take(latest), *halves):
            addresses, address = self.devices[device].addresses, high << 64 | low
            if address in addresses and addresses[address] >= was_on_link:
                addresses.move_to_end(address)
            else:
                addresses[address] = was_on_link

    def has_room_for(self, device: Device) -> bool:
        return self._room(bool(device.mac)) > 0 and device.id not in self.devices and device.identity not in self._known

    def _room(self, has_mac: bool) -> int:
        return MAX_DEVICES - (self._with_mac if has_mac else len(self.devices) - self._with_mac)

    def add(self, device: Device, second: int = 0) -> None:
        self.devices[device.id] = device
        self._known[device.identity] = second << ID_BITS | device.id
        self._with_mac += bool(device.mac)
        if device.mac and all(address >> 64 for address in device.addresses):
            self._without_ipv4.add(device.id)

    def remove(self, devices: Sequence[Device]) -> None:
        for device in devices:
            del self.devices[device.id], self._known[device.identity]
            self._with_mac -= bool(device.mac)
            self._without_ipv4.discard(device.id)
        users = self._users.table["device"]
        users[contains(np.array([device.id for device in devices], np.uint32), users)] = 0

    def restore_addresses(self, second: int) -> None:
        """After a restart, each address leads to the device that listed it last."""
        devices = sorted((one for one in self.devices.values() if one.mac), key=lambda one: one.last_seen)
        if used := [(word_of(one), device.id, link) for device in devices for one, link in device.addresses.items()]:
            words, *values = np.array(used, np.uint64).T
            self._users.follow(key_of(words), np.zeros(len(words), np.intp), np.array([second]), *values)

    def by_mac(self, mac: int, second: int) -> Device | None:
        known = self._known.get(mac, _UNKNOWN)
        return self.devices[known & (1 << ID_BITS) - 1] if known >> ID_BITS <= second else None

    def by_address(self, address: int, second: int) -> Device | None:
        return self.by_mac(word_of(address), second) or self._last_user(address)

    def _last_user(self, address: int) -> Device | None:
        table = self._users.table
        return self.devices.get(table["device"].item(table.find(one_key(word_of(address)))))

    def end_round(self) -> None:
        self._sightings.table.clear()

    def idle(self, time: int) -> Iterator[Device]:
        """The devices to forget. The packets' own `time` must agree that a month has passed, as captures of the same
        weeks may be replayed one after another.

        When room is short, up to a third of it is won back. A device that has been seen more may stay idle longer.
        """
        now = self._watched.now
        for device in self.devices.values():
            if now - device.last_active > MAX_IDLE and abs(time - device.last_seen) > MAX_IDLE * PERIOD * SECOND:
                yield device
        for has_mac in False, True:
            if (room := self._room(has_mac)) < MAX_DEVICES // 8:
                own = (device for device in self.devices.values() if bool(device.mac) == has_mac)
                passers = [one for one in own if now - one.last_active > _SHORTEST_STAY * max(one.active, 1)]
                yield from sorted(passers, key=lambda one: one.last_active)[: MAX_DEVICES // 3 - room]

    def superseded(self) -> list[Device]:
        """Hosts that were briefly known by address alone, until their own MAC was seen."""
        return [
            device
            for device in self.devices.values()
            if not device.mac
            and device.last_active - device.appeared <= HOUR
            and (user := self._last_user(device.address))
            and user.addresses.get(device.address)
        ]
