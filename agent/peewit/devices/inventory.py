"""The inventory: the one place that knows who is who. Detectors and alerts ask it, and never change it."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from ipaddress import IPv4Network, IPv6Network
from typing import Any

import numpy as np

from peewit.addresses import GROUP_MAC, Host, address_text, mac_text, parse_address
from peewit.columns import SECOND
from peewit.decode.packets import PROTOCOL_NAMES
from peewit.devices.activity import Activity, ActivityMeter
from peewit.devices.claims import ClaimedAddresses
from peewit.devices.contacts import MAX_CONTACTS, Contacts, named_peers, services
from peewit.devices.device import Device
from peewit.devices.identity import Identities
from peewit.devices.names import Names
from peewit.devices.network import Network
from peewit.devices.peers import Parties, PeerNames
from peewit.devices.periods import HOUR, LEARNING, PERIOD, WatchedTime
from peewit.devices.records import Changes, ContactRecord, DeviceEvent, DeviceRecord, Role, TrafficRecord
from peewit.devices.roles import Roles
from peewit.devices.saved import DEVICE_KEY, SavedDevice, SavedInventory, device_state
from peewit.flows.records import FlowEnds
from peewit.flows.window import Window
from peewit.lru import Lru

MAX_EVENTS = 256  # that wait to be taken
_MAX_HOURS = 8192  # of all devices together, that wait for the store


class Inventory:
    """A window may span days, and `update` takes in all of it. So every question is about a given second."""

    def __init__(self) -> None:
        self.watched, self.network, self.claims, self.names = WatchedTime(), Network(), ClaimedAddresses(), Names()
        self._identities, self._peer_names, self._roles = Identities(self.watched), PeerNames(), Roles()
        self._meter, self._contacts = ActivityMeter(), Contacts()
        self.tables = [
            *(self.claims.table, self._meter.table, *self.network.gateways.tables, *self._identities.tables),
            *(*self._peer_names.tables, *self._roles.tables, *self._contacts.tables),
        ]
        self.devices = self._identities.devices  # by id
        self.parties: Parties  # of the latest window's records
        self.in_incident: Collection[int] = ()  # the ids of those that attacked or were attacked in the ending period
        self.opponents: Mapping[int, Collection[int | None]] = {}  # by device id: the addresses on the other side
        self.keeps_records = True  # contacts, hourly traffic and events; False where nobody will read them
        self.has_new_devices = False
        self._second = self._tidied_at = 0  # the last that is complete, and when it last forgot
        self._time = 0  # the latest record's own, in nanoseconds
        self._round_has_ended = self._was_restored = False
        self._restored_contacts: list[tuple[int, int, str]] = []
        self._periods = defaultdict[int, dict[int, Activity]](dict)  # that have not been ended, then by device
        self._hours: Lru[tuple[int, int], tuple[int, int, int]] = Lru(_MAX_HOURS)  # by device and hour
        self._changed: set[int] = set()
        self._forgotten: deque[str] = deque(maxlen=_MAX_HOURS)
        self._events: deque[DeviceEvent] = deque(maxlen=MAX_EVENTS)

    def configure(self, home: Sequence[IPv4Network | IPv6Network], names: Mapping[str, str]) -> None:
        self.network.home = home
        self.names.give(names)
        self._changed.update(self.devices)

    def update(self, window: Window) -> None:
        flows = window.flows
        if self._round_has_ended:
            self._end_round()
        if self._was_restored and len(flows):
            self._resume(flows.second.item(0), flows.first_seen.item(0))
        self.watched.advance(flows.second)
        self.claims.update(window)
        self.names.update(window)
        placement = self.network.update(flows)
        devices = self._identities.update(flows, placement)
        self.parties = self._peer_names.update(flows, placement.inside, devices)
        self._roles.update(window, self.parties)
        self._second, self._round_has_ended = window.through, window.ends_round
        self._time = flows.last_seen.item(-1) if len(flows) else self._time
        for device, second in self._identities.admitted:
            self.has_new_devices = True
            self._changed.add(device.id)
            if self.keeps_records and self.watched.at(second) >= LEARNING:
                self._events.append(DeviceEvent("new_device", device.first_seen, self._record(device)))
        if not len(ends := FlowEnds.where(devices != 0)):
            return
        self._note(self._meter.update(flows, self.parties, ends))
        if self.keeps_records:
            for device_id, protocol, port in services(flows, self.parties):
                self.devices[device_id].services[protocol, port] = None
            for device_id, high, low, domain, time in named_peers(flows, self.parties, ends):
                self.devices[device_id].note_named_peer(high << 64 | low, domain, time)
            for second, contact in self._contacts.update(flows, self.parties, ends):
                if self.is_fixed_function(device := self.devices[int(contact.device, 16)], second):
                    self._events.append(DeviceEvent("new_contact", contact.first_seen, self._record(device), contact))

    def _note(self, activities: Iterable[tuple[tuple[int, int], Activity]]) -> None:
        for (period, device_id), activity in activities:
            device = self.devices[device_id]
            if self.keeps_records:
                self._note_hour(device, activity)
            device.last_seen = activity.last_seen
            if device.last_seen < device.first_seen:  # the clock has been set back
                device.first_seen = device.last_seen
            if (earlier := self._periods[period].setdefault(device_id, activity)) is not activity:
                earlier.add(activity)

    def _note_hour(self, device: Device, activity: Activity) -> None:
        hour = device.id, activity.last_seen // (HOUR * PERIOD * SECOND)
        sent, received, packets = self._hours.get(hour, (0, 0, 0))
        self._hours[hour] = sent + activity.bytes_sent, received + activity.bytes_received, packets + activity.packets
        self._changed.add(device.id)

    def activities(self, second: int) -> Mapping[int, Activity]:
        """By device id, in the period that holds this second. They are kept until that has been ended."""
        return self._periods.get(second // PERIOD, {})

    def end_period(self, second: int, unusual: Collection[int]) -> None:
        """Learns from the period that ends with this second, but not of devices that were unusual or in an incident."""
        for device_id, activity in self._periods.pop(second // PERIOD, {}).items():
            if device := self.devices.get(device_id):
                device.note_active(self.watched.at(second))
                if device_id not in unusual and device_id not in self.in_incident:
                    device.learn(activity.figures)
        self.watched.end(second)

    def _end_round(self) -> None:
        """Like the tables, the inventory forgets only between rounds. Once a period is often enough."""
        self._identities.end_round()
        if self._second < self._tidied_at + PERIOD:
            return
        self._tidied_at = self._second
        self.network.expire(self._second)
        self._roles.expire(self._second)
        active = set[int]().union(*self._periods.values())
        gone = *self._identities.idle(self._time), *self._identities.superseded()
        self._forget(device for device in gone if device.id not in active)
        self.names.make_room(self._second, (device.mac or device.address for device in self.devices.values()))

    # Questions

    def is_inside(self, address: int, second: int) -> bool:
        return self.network.is_inside(address, second)

    def is_gateway(self, mac: int, second: int, address: int | None = None) -> bool:
        """With an address: for its version of IP."""
        return self.network.gateway_since(mac, address) <= second

    def runs_network(self, host: Host, second: int) -> bool:
        """Whether the host's MAC is a gateway's or a DHCP server's."""
        return self.is_gateway(host.mac, second) or self._roles.dhcp_servers.holds(host.mac, second)

    def is_resolver(self, mac: int, second: int) -> bool:
        device = self._identities.by_mac(mac, second)
        return device is not None and self.since("resolver", device) <= second

    def dhcp_server_since(self, mac: int) -> int:
        return self._roles.dhcp_servers.since(mac)

    def gateway_beside(self, address: int, second: int) -> Host | None:
        """A gateway with an address in the same IPv4 /24: best of all, with this very address."""
        gateways = (device for device in self.devices.values() if self.is_gateway(device.mac, second, address))
        found = [
            Host(own, device.mac)
            for device in gateways
            for own, on_link in device.addresses.items()
            if on_link and own >> 8 == address >> 8
        ]
        return max(found, key=lambda host: host.address == address, default=None)

    def has_heard(self, mac: int, second: int) -> bool:
        """Whether the MAC has used an address."""
        return bool(self._identities.by_mac(mac, second) or self.claims.address_of(mac, 0, second))

    def since(self, role: Role, device: Device) -> int:
        """The second from which the device has shown this role. It lies in the far future if the device has not."""
        if role == "gateway":
            return self.network.gateways.since(device.mac)  # of IPv4: a hub that routes IPv6 is still an appliance
        return self._roles.since(role, device)

    def is_fixed_function(self, device: Device, second: int) -> bool:
        """Whether it has been learned, and is neither a phone or computer nor acts for others as a gateway does."""
        others: tuple[Role, ...] = "general-purpose", "gateway", "resolver"
        return device.is_learned(self.watched.at(second)) and all(self.since(role, device) > second for role in others)

    def own_mac(self, host: Host, second: int) -> int:
        """The host's MAC, or zero if that MAC may stand for others too."""
        if host.address is None or host.mac & GROUP_MAC or not self.is_inside(host.address, second):
            return 0
        # A router that is not known as one yet has at least told ARP of an address in another subnet.
        claimed = None if host.address >> 64 else self.claims.address_of(host.mac, 0, second)
        routes = self.is_gateway(host.mac, second, host.address) or (claimed and claimed >> 8 != host.address >> 8)
        return 0 if routes else host.mac

    def device_of(self, host: Host, second: int) -> Device | None:
        if mac := host.mac if host.address is None else self.own_mac(host, second):
            return self._identities.by_mac(mac, second)
        if host.address is None or not self.is_inside(host.address, second):
            return None
        device = self._identities.by_address(host.address, second)
        return None if device and self._is_behind(device, host.address, second) else device

    def _is_behind(self, device: Device, address: int, second: int) -> bool:
        """Before a gateway was known as one, the hosts behind it were taken for it."""
        return not device.addresses.get(address) and self.is_gateway(device.mac, second, address)

    def name(self, address: int | None, mac: int, second: int) -> str | None:
        """`mac` is the host's own, or zero. Seconds are asked for in order."""
        device = self._identities.by_mac(mac, second) if mac else self.device_of(Host(address), second)
        sender = mac or (device and device.mac) or address or 0
        given = self.names.given(device.id if device else 0, sender, [address] if address else [])
        return given or self.names.announced(sender, second)

    @property
    def learning(self) -> bool:
        return not any(device.is_learned(self.watched.now) for device in self.devices.values())

    # The store's side

    def take_events(self) -> list[DeviceEvent]:
        events = list(self._events)
        self._events.clear()
        return events

    @property
    def has_many_changes(self) -> bool:
        """Whether they should be taken soon, before the oldest have to make room."""
        return len(self._hours) > _MAX_HOURS // 4 or self._contacts.waiting > MAX_CONTACTS // 4

    def take_changes(self) -> Changes:
        gone = {device.id for device in self._identities.superseded()}
        changed = [self.devices[one] for one in sorted(self._changed - gone) if self.devices[one].last_seen]
        traffic = [
            TrafficRecord(f"{device:06x}", hour * HOUR * PERIOD * SECOND, *amounts)
            for (device, hour), amounts in self._hours.items()
            if device in self.devices and device not in gone
        ]
        contacts = [contact for contact in self._contacts.take() if int(contact.device, 16) not in gone]
        forgotten = [*self._forgotten, *(f"{device:06x}" for device in gone)]
        self.has_new_devices = False
        for pending in self._changed, self._hours, self._forgotten:
            pending.clear()
        return Changes(list(map(self._record, changed)), contacts, traffic, forgotten)

    def _roles_of(self, device: Device) -> list[Role]:
        shown: tuple[Role, ...] = "gateway", "dhcp-server", "resolver", "broker", "general-purpose"
        roles = [role for role in shown if self.since(role, device) <= self._second + 1]
        if self.network.routes_ipv6_alone(device.mac) and all(address >> 64 for address in device.addresses):
            return ["gateway", *roles]
        is_fixed = device.active > 2 and self.is_fixed_function(device, self._second + 1)  # one visit shows nothing
        return [*roles, "fixed-function"] if is_fixed else roles

    def _record(self, device: Device) -> DeviceRecord:
        roles = self._roles_of(device)
        addresses = [one for one in reversed(device.addresses) if not self._is_behind(device, one, self._second + 1)]
        addresses.sort(key=lambda address: address >> 64 != 0)
        # Announcements of the latest window are not due yet, but a record need not wait for alerts.
        name = self.names.given(device.id, device.mac, addresses) or self.names.latest(device.mac or device.address)
        return DeviceRecord(
            id=device.id_text,
            name=name,
            macs=[mac] if (mac := mac_text(device.mac)) else [],
            addresses=list(filter(None, map(address_text, addresses))),
            vlan=device.vlan,
            roles=roles,
            services=sorted((PROTOCOL_NAMES[protocol], port) for protocol, port in device.services),
            first_seen=device.first_seen,
            last_seen=device.last_seen,
            learned=min((self.watched.now - device.appeared) / LEARNING, 1),
        )

    def rename(self, names: Mapping[str, str]) -> None:
        """Takes the owner's names, by device id."""
        self.names.by_id = {int(device, 16): name for device, name in names.items()}

    def forget(self, device_id: str) -> None:
        if device := self.devices.get(int(device_id, 16)):
            self._forget([device])

    def _forget(self, gone: Iterable[Device]) -> None:
        devices = list(dict.fromkeys(gone))  # one may be due for several reasons
        if not (ids := {device.id for device in devices}):
            return
        self._identities.remove(devices)
        self._contacts.forget(ids)
        self._changed -= ids
        for device in devices:
            self._roles.forget(device)
            self.names.forget(device.mac or device.address)
            self._forgotten.append(device.id_text)
        for period in self._periods.values():
            for device_id in ids.intersection(period):
                del period[device_id]
        for hour in [hour for hour in self._hours if hour[0] in ids]:
            del self._hours[hour]

    def state(self) -> dict[str, Any]:
        """One key for each device, so that the store writes only those that changed."""
        whole = {
            "watched": self.watched.now,
            "subnets": self.network.state(),
            "ipv6_gateways": [one.mac for one in self.devices.values() if self.network.routes_ipv6_alone(one.mac)],
            "names": self.names.state(),
        }
        devices = {DEVICE_KEY + one.id_text: device_state(one, self._roles_of(one)) for one in self.devices.values()}
        return {"inventory": whole, **devices}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Into a new inventory. Raises ValueError, and changes nothing, if the state is damaged."""
        whole = SavedInventory.model_validate(state.get("inventory", {}))
        devices = [SavedDevice.model_validate(value) for key, value in state.items() if key.startswith(DEVICE_KEY)]
        self.watched.now, self._was_restored = whole.watched, True
        self.network.restore(whole.subnets)
        self.names.restore(whole.names)
        for saved in devices:
            if self._identities.has_room_for(device := saved.device()):
                self._identities.add(device)
                if (routes_ipv6_alone := device.mac in whole.ipv6_gateways) or "gateway" in saved.roles:
                    self.network.restore_gateway(device.mac, routes_ipv6_alone)
                self._roles.restore(device, saved.roles)

    def restore_contacts(self, contacts: Iterable[ContactRecord]) -> None:
        """So that a known domain is not new after a restart, and a lasting connection keeps its name."""
        named = (one for one in contacts if one.name and one.address)
        self._restored_contacts += ((int(one.device, 16), parse_address(one.address), one.name or "") for one in named)
        self._was_restored = True

    def _resume(self, second: int, time: int) -> None:
        """Finishes a restore, now that the clock is known."""
        self._identities.restore_addresses(second)
        for device in self.devices.values():
            self._restored_contacts += ((device.id, peer, domain) for peer, (domain, _) in device.named_peers.items())
        if self._restored_contacts:
            self._peer_names.restore(self._restored_contacts, second)
            self._contacts.restore(self._restored_contacts, second)
        for device in self.devices.values():
            if not device.last_seen:  # the first format kept only how long ago
                ages = self.watched.now - np.array([device.appeared, device.last_active])
                device.first_seen, device.last_seen = np.maximum(time - ages * PERIOD * SECOND, 1).tolist()
                self._changed.add(device.id)
        self._forget(self._identities.idle(time))  # a short run may never end a round
        self._restored_contacts, self._was_restored = [], False
