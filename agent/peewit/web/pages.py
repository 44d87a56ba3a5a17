"""What each page shows: the values for its template."""

import heapq
from collections.abc import Callable, Sequence
from datetime import tzinfo
from ipaddress import ip_address
from itertools import groupby, islice
from typing import Any, NamedTuple

from peewit.categories import CATEGORIES, RANK
from peewit.devices.records import DeviceEvent, DeviceRecord
from peewit.incidents.alert import Alert
from peewit.service.names import read_names
from peewit.store.reader import Volume
from peewit.store.schema import DAY, nanoseconds
from peewit.store.vendors import vendor_of
from peewit.text import counted
from peewit.views.charts import traffic_chart
from peewit.views.devices import label, main_address
from peewit.views.wording import ROLES, local, sentence
from peewit.web.home import NEW_FOR, Home

Values = dict[str, Any]
ENTRIES_A_PAGE = 50
_CONTACTS_AT_FIRST = 25
_EVENTS_OF_A_DEVICE = 200


class Banner(NamedTuple):
    tone: str  # a severity, "good" or "idle"
    headline: str
    detail: str


class Entry(NamedTuple):
    """An incident or an event, on the timeline."""

    time: int
    alert: Alert | None = None
    event: DeviceEvent | None = None


def now(home: Home, zone: tzinfo | None) -> Values:
    recent = home.store.incidents(since=home.end - DAY)
    hours = home.store.traffic_by_hour(home.day_start)
    active = [(device, volume) for device in home.devices if (volume := home.volumes.get(device.id)) and volume.total]
    return {
        "banner": _banner(home, recent, zone),
        "recent": recent,
        "worst": max((alert.severity for alert in recent), key=RANK.__getitem__, default=None),
        "volume": sum(volume.total for volume in home.volumes.values()),
        "learned": sum(device.learned for device in home.devices) / max(len(home.devices), 1),
        "chart": traffic_chart(hours, home.end, 1, zone, _starts(recent)),
        "busiest": sorted(active, key=lambda pair: pair[1].total, reverse=True)[:5],
        "events": list(home.events(limit=3)),
    }


def _banner(home: Home, recent: Sequence[Alert], zone: tzinfo | None) -> Banner:
    """ "All is well" only if the sensor runs, can see, and has found nothing serious in the last day."""
    health, newest = home.health, home.store.newest
    last_packet = f"The newest packet is from {local(newest, zone):%d %b %Y, %H:%M}." if newest is not None else ""
    if health is None and newest is None:
        return Banner("idle", "No sensor has reported yet", "Start `peewit run` with this state folder.")
    if health is None:
        found = counted(sum(1 for _ in home.store.latest_incidents()), "incident")
        return Banner("idle", f"A replay, with {found}", f"No live sensor has run here. {last_packet}")
    if not home.is_running:
        return Banner("medium", "The sensor is not running", f"Nothing is being watched. {last_packet}")
    if going_on := home.open_incidents:
        headline = f"{counted(len(going_on), 'incident')} {'needs' if len(going_on) == 1 else 'need'} a look"
        return Banner(going_on[0].severity, headline, _in_brief(going_on[0], home))
    if health.status == "blind":
        return Banner("high", "The sensor cannot see the network", " ".join(map(sentence, health.problems[:1])))
    if health.status != "ok":
        return Banner("medium", "The sensor has a problem", " ".join(map(sentence, health.problems[:1])))
    if serious := [alert for alert in recent if alert.severity != "low"]:
        headline = f"Quiet now, after {counted(len(serious), 'incident')} in the last 24 hours"
        return Banner("medium", headline, _in_brief(serious[-1], home))
    learning = " It is still learning what is usual here." if health.learning else ""
    return Banner("good", "All is well", f"peewit is watching {counted(len(home.devices), 'device')}.{learning}")


def _in_brief(alert: Alert, home: Home) -> str:
    source, target = home.device_of(alert.source), home.device_of(alert.target)
    who = f", from {label(source)}" if source else f", against {label(target)}" if target else ""
    return f"{CATEGORIES[alert.category].title}{who}."


def devices(home: Home, search: str, sort: str) -> Values:
    """`sort` is a column, with "-" before it for the reverse of its natural order."""
    words = search.casefold().split()

    def matches(device: DeviceRecord) -> bool:
        known = label(device), vendor_of(device.macs) or "", device.id, *device.macs, *device.addresses
        text = " ".join([*known, *(ROLES[role] for role in device.roles), *home.store.peers(device.id)]).casefold()
        return all(word in text for word in words)

    orders: dict[str, Callable[[DeviceRecord], Any]] = {
        "name": lambda device: 0,  # they come in that order
        "address": _address_order,
        "traffic": lambda device: -home.volumes.get(device.id, Volume()).total,
        "seen": lambda device: -device.last_seen,
    }
    sort = sort if sort.removeprefix("-") in orders else "name"
    shown = sorted(filter(matches, home.devices) if words else home.devices, key=orders[sort.removeprefix("-")])
    parties = [(home.device_of(side), one.severity) for one in home.open_incidents for side in (one.source, one.target)]
    return {
        "devices": shown[::-1] if sort.startswith("-") else shown,
        "volumes": home.volumes,
        "most": max((volume.total for volume in home.volumes.values()), default=0) or 1,
        "troubled": {device.id: severity for device, severity in reversed(parties) if device},
        "search": search,
        "sort": sort,
    }


def _address_order(device: DeviceRecord) -> tuple[int, int]:
    try:
        address = ip_address(main_address(device) or "")
    except ValueError:
        return 7, 0  # after both versions of IP
    return address.version, int(address)


def device(home: Home, device: DeviceRecord, days: int, all_contacts: bool, zone: tzinfo | None) -> Values:
    incidents = home.store.incidents(involving=(device.macs, device.addresses))
    hours = home.store.traffic_by_hour(home.end - days * DAY, device.id)
    contacts, events = home.store.contacts(device.id), list(home.events(_EVENTS_OF_A_DEVICE, device.id))
    new_domains = {event.contact.name for event in events if event.contact and event.time >= home.end - NEW_FOR}
    return {
        "device": device,
        "own_name": read_names(home.folder).get(device.id, ""),
        "incidents": incidents[::-1],
        "days": days,
        "chart": traffic_chart(hours, home.end, days, zone, _starts(incidents)),
        "contacts": sorted(contacts, key=lambda contact: contact.name not in new_domains),
        "most_contacts": len(contacts) if all_contacts else _CONTACTS_AT_FIRST,
        "new_domains": new_domains - {None},
        "events": events,
    }


def timeline(home: Home, show: str, device: DeviceRecord | None, page: int, zone: tzinfo | None) -> Values:
    """`show` is "incidents", "events" or "all". Pages count from 1."""
    end = page * ENTRIES_A_PAGE
    involving = (device.macs, device.addresses) if device else None
    alerts = home.store.latest_incidents(involving=involving, limit=0 if show == "events" else end + 1)
    events = home.events(0 if show == "incidents" else end + 1, device.id if device else None)
    merged = heapq.merge(
        (Entry(nanoseconds(alert.first_seen), alert=alert) for alert in alerts),
        (Entry(event.time, event=event) for event in events),
        key=lambda entry: entry.time,
        reverse=True,
    )
    entries = list(islice(merged, end - ENTRIES_A_PAGE, end + 1))
    days = groupby(entries[:ENTRIES_A_PAGE], lambda entry: local(entry.time, zone).date())
    return {
        "days": [list(day) for _, day in days],
        "has_more": len(entries) > ENTRIES_A_PAGE,
        "show": show,
        "device": device,
        "page": page,
    }


def _starts(alerts: Sequence[Alert]) -> list[int]:
    return [nanoseconds(alert.first_seen) for alert in alerts]
