"""List the devices on the network, or show one and whom it talks to."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from peewit.cli import options
from peewit.errors import PeewitError
from peewit.text import counted, inert

if TYPE_CHECKING:
    from peewit.devices.records import ContactRecord, DeviceRecord
    from peewit.store.reader import StoreReader

_PEERS_LISTED, _PORTS_LISTED = 3, 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument("device", nargs="?", metavar="NAME", help="show the device with this name, address, MAC or id")
    which.add_argument("--forget", metavar="NAME", help="remove this device, and all that was learned about it")
    parser.add_argument(
        "--rename", metavar="NEW_NAME", help='give the device NAME a name of your own; "" removes that name again'
    )
    options.add(parser, "--json")
    options.add_sensor_choice(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.rename is not None and arguments.device is None:
        raise PeewitError("say which device to rename, as in `peewit devices 192.168.1.20 --rename Camera`")
    config = options.read_config(arguments)

    from peewit.cli.lookup import find_state, nothing_found
    from peewit.service.names import rename
    from peewit.store.reader import read_store
    from peewit.views.devices import find_device, label, list_devices, with_contacts

    folder = find_state(config)
    wanted = arguments.device if arguments.forget is None else arguments.forget
    with read_store(folder) as store:
        devices = list_devices(folder, store)
        if wanted is not None:
            devices = [find_device(devices, wanted, exactly=arguments.forget is not None)]
        if arguments.rename is not None:
            rename(folder, devices[0].id, arguments.rename)
            devices = [find_device(list_devices(folder, store), devices[0].id)]
        if config.json_output:
            for device in devices:
                print(json.dumps(with_contacts(device, store)))
        elif not devices:
            print(nothing_found("devices", folder))
            if store.newest is not None or store.learned():
                print("If your network has public IPv4 addresses, name it in the setting `home_networks`.")
        elif wanted is None:
            _list(devices, store)
        elif arguments.forget is None:
            _show(devices[0], store)
    if arguments.forget is not None:
        _forget(folder, devices[0].id)
        if not config.json_output:
            print(inert(f"Forgot {label(devices[0])} ({devices[0].id}). If it is seen again, it is learned afresh."))
    return 0


def _list(devices: "list[DeviceRecord]", store: "StoreReader") -> None:
    from peewit.cli.layout import print_table
    from peewit.store.vendors import vendor_of
    from peewit.views.devices import main_address
    from peewit.views.wording import local

    rows = []
    for device in devices:
        own = store.peers(device.id)
        more = f" and {len(own) - _PEERS_LISTED} more" if own[_PEERS_LISTED:] else ""
        name = device.name or ("(gateway)" if "gateway" in device.roles else "-")
        seen = f"{local(device.last_seen):%Y-%m-%d %H:%M}"
        talks_to = ", ".join(own[:_PEERS_LISTED]) + more
        address = (main_address(device) or "-") + (f" (VLAN {device.vlan})" if device.vlan else "")
        rows.append((device.id, name, address, vendor_of(device.macs) or "-", seen, talks_to))
    print_table(("ID", "NAME", "ADDRESS", "VENDOR", "LAST SEEN", "TALKS TO"), rows)


def _show(device: "DeviceRecord", store: "StoreReader") -> None:
    from peewit.cli.layout import print_facts, print_table
    from peewit.store.vendors import vendor_of
    from peewit.views.devices import label
    from peewit.views.wording import ROLES, local, service

    incidents = store.incidents(involving=(device.macs, device.addresses))
    latest = f"{counted(len(incidents), 'incident')}, the latest {incidents[-1].id}" if incidents else ""
    print_facts(
        [
            ("Device", f"{label(device)} ({device.id})"),
            ("Vendor", vendor_of(device.macs) or ""),
            ("MAC", ", ".join(device.macs)),
            ("Address", ", ".join(device.addresses) + (f", on VLAN {device.vlan}" if device.vlan else "")),
            ("Role", ", ".join(ROLES[role] for role in device.roles)),
            ("Offers", ", ".join(service(*offered) for offered in device.services)),
            ("Seen", f"{local(device.first_seen):%Y-%m-%d %H:%M} to {local(device.last_seen):%Y-%m-%d %H:%M %Z}"),
            ("Learning", f"{device.learned:.0%} done" if device.learned < 1 else ""),
            ("Incidents", latest),
        ]
    )
    rows = list(map(_contact_row, _with_ports_gathered(store.contacts(device.id))))
    if rows:
        print()
        print_table(("TALKS TO", "ADDRESS", "ON", "SENT", "RECEIVED", "LAST SEEN"), rows, right=("SENT", "RECEIVED"))


def _with_ports_gathered(contacts: "list[ContactRecord]") -> "list[list[ContactRecord]]":
    """A peer-to-peer camera meets each peer on many ports. Those make one line, and the busiest lines come first."""
    by_peer: dict[tuple[str, str], list[ContactRecord]] = {}
    for contact in contacts:
        by_peer.setdefault((contact.name or contact.address, contact.protocol), []).append(contact)
    lines = [
        line for own in by_peer.values() for line in ([own] if len(own) > _PORTS_LISTED else [[one] for one in own])
    ]
    return sorted(lines, key=lambda line: -sum(one.bytes_sent + one.bytes_received for one in line))


def _contact_row(contacts: "list[ContactRecord]") -> tuple[str, ...]:
    from peewit.views.wording import local, service, size

    busiest, others = contacts[0], len(contacts) - 1
    return (
        busiest.name or "-",
        busiest.address,
        service(busiest.protocol, busiest.port) + (f" and {others} more ports" if others else ""),
        size(sum(one.bytes_sent for one in contacts)),
        size(sum(one.bytes_received for one in contacts)),
        f"{local(max(one.last_seen for one in contacts)):%Y-%m-%d %H:%M}",
    )


def _forget(folder: Path, device: str) -> None:
    """The request tells the sensor, now or at its next start. If none is running, the rows are deleted here."""
    from peewit.service.names import ask_to_forget
    from peewit.service.state import hold, is_held, release
    from peewit.store.writer import StoreWriter

    ask_to_forget(folder, device)
    if not is_held(folder):
        lock, writer = hold(folder), StoreWriter(folder)
        writer.forget([device])
        writer.close()
        release(lock)
        if writer.problem:
            raise PeewitError(writer.problem)
