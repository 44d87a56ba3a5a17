"""Picks the flow records that belong to channels, and says which device and peer each is about."""

import numpy as np

from peewit.columns import SECOND, Column
from peewit.decode.packets import port_set
from peewit.detect.channels.tracking import Records
from peewit.devices.device import Device
from peewit.devices.inventory import Inventory
from peewit.devices.periods import HOUR, LEARNING, PERIOD
from peewit.flows.history import CLOSE, DATA, OPEN, REFUSE, either_side
from peewit.flows.records import CLIENT, SERVER, Flows
from peewit.keys import Groups, Spans, changes, contains, key_of

REMOTE_CONTROL = {
    22: "SSH",
    23: "Telnet",
    2323: "Telnet",
    139: "SMB",
    445: "SMB",
    3389: "RDP",
    5555: "ADB",
} | dict.fromkeys(range(5900, 5904), "VNC")
_IS_REMOTE_CONTROL = port_set(*REMOTE_CONTROL)
# DNS has detectors of its own. DHCP and the name services of a LAN answer whoever asks.
_IS_HOUSEKEEPING = port_set(53, 67, 68, 137, 138, 546, 547, 1900, 5353, 5355)
_IS_STUN = port_set(3478, 3479, 5349, *range(19302, 19310))
_NTP_PORT, _NTP_BYTES = 123, 48
_IDLE_CONNECTION = 120 * SECOND  # from then on, its keep-alives count as exchanges


def channel_records(flows: Flows, inventory: Inventory) -> Records:
    parties = inventory.parties
    at = _carrying(flows)
    client_inside, server_inside = (inside.take(at) for inside in parties.inside)
    port: Column = flows.ports[SERVER].take(at).astype(np.intp)
    is_tcp = flows.is_tcp.take(at)
    is_login: Column = _IS_REMOTE_CONTROL.take(port) & is_tcp
    # A client that is not known to be inside may be in a home with public addresses.
    if not client_inside.all():
        kept = (client_inside | (flows.established.take(at) & (is_login | ~server_inside))).nonzero()[0]
        at, client_inside, server_inside, port, is_tcp, is_login = (
            one.take(kept) for one in (at, client_inside, server_inside, port, is_tcp, is_login)
        )
    is_inbound = server_inside & ~client_inside
    was_opened = flows.history_so_far.take(at) & OPEN != 0  # else it is a guess which side is the client
    is_login &= server_inside & was_opened
    has_inbound = is_inbound.any()

    def of_device(ends: tuple[Column, Column]) -> Column:
        column = ends[CLIENT].take(at)
        return np.where(is_inbound, ends[SERVER].take(at), column) if has_inbound else column

    device, domain, second = of_device(parties.devices), parties.domain_key.take(at), flows.second.take(at)
    own = np.where(device, device, of_device(flows.hosts))
    peer = np.where(domain, domain, of_device(flows.hosts[::-1]))
    service = (port << 2 | is_tcp.view(np.uint8) * 2 | is_inbound).view(np.uint64)
    is_profiled, is_learned = _stages(inventory, device, second)
    is_new = flows.is_new.take(at)
    return Records(
        row=at,
        key=key_of(own, peer, service),
        device=device,
        second=second,
        packets=flows.count.take(at),
        sent=of_device(flows.payload),
        received=of_device(flows.payload[::-1]),
        is_new=is_new,
        is_answered=flows.answered.take(at),
        is_led_by_peer=flows.server_first.take(at) & ~is_new & was_opened,
        is_inbound=is_inbound,
        on_stun_port=_IS_STUN.take(port),
        is_login=is_login,
        is_mining=contains(flows.events.mining.flow, at),
        is_profiled=is_profiled,
        is_learned=is_learned,
    )


def _carrying(flows: Flows) -> Column:
    """The TCP and UDP records that carry data, open a connection or keep one alive."""
    history = flows.history
    carries = (history & either_side(DATA) != 0) | (flows.is_new & (history & OPEN != 0))
    carries |= (flows.first_clock - flows.started >= _IDLE_CONNECTION) & (
        history & either_side(CLOSE | REFUSE | OPEN) == 0
    )
    at, dns = (carries & flows.is_udp & ~flows.to_group).nonzero()[0], flows.events.dns
    carries &= flows.is_tcp
    if len(at):
        own_port, port = (ports.take(at) for ports in flows.ports)
        is_time = (port == _NTP_PORT) & (flows.payload[CLIENT].take(at) == flows.packets[CLIENT].take(at) * _NTP_BYTES)
        is_disguised = contains(dns.flow[dns.is_other_protocol], at)
        carries[at] = ~(_IS_HOUSEKEEPING.take(port) | is_time | (own_port == 53)) | is_disguised
    return carries.nonzero()[0]


def _fixed_function_until(inventory: Inventory, device: Device) -> int:
    """Malware that visits many sites must not pass for a computer before its channels have been judged."""
    as_computer = inventory.since("general-purpose", device) + HOUR * PERIOD
    return min(as_computer, inventory.since("gateway", device), inventory.since("resolver", device))


def _stages(inventory: Inventory, devices: Column, seconds: Column) -> tuple[Column, Column]:
    """Whether each record's device has a baseline kept, and whether it is a fixed-function one that has been learned.

    A baseline is kept from a device's second hour on, which spares the work for those that only pass by.
    """
    profiled, learned = np.zeros((2, len(devices)), bool)
    if inventory.watched.now < HOUR or not len(at := devices.nonzero()[0]):
        return profiled, learned
    groups = Groups(key_of(devices.take(at)))
    known = [inventory.devices[one] for one in devices.take(at.take(groups.leaders)).tolist()]
    periods = Spans(changes(seconds.take(at) // PERIOD))
    now = np.array(list(map(inventory.watched.at, seconds.take(at.take(periods.starts)).tolist()))).take(periods.index)
    which = groups.unsort(groups.index)
    age = now - np.array([one.appeared for one in known]).take(which)
    if age.max() >= HOUR:
        until = np.array([_fixed_function_until(inventory, one) for one in known]).take(which)
        profiled[at] = (age >= HOUR) & (seconds.take(at) < until)
        learned[at] = profiled.take(at) & (age >= LEARNING)
    return profiled, learned
