"""Explains an alert to the owner: its figures, its parties, and what to do about it."""

import re

from peewit.incidents.alert import Alert, Category, Evidence, Party

ADVICE: dict[Category, str] = {
    "ddos": "Many addresses, perhaps forged, are overloading the target. If it is reachable from the internet, close "
    "that port on the router; if not, one of your own devices is sending this.",
    "dos": "The source is overloading the target. Unless it is a load test, disconnect the source: it is faulty or "
    "has been taken over.",
    "mirai": "The source is looking for Telnet logins, as infected cameras and routers do. Disconnect it, reset it, "
    "and change its password before it goes back.",
    "recon": "The source is finding out which devices or services exist. Inventory tools, hubs and some apps do that; "
    "a camera, plug or speaker has no reason to.",
    "spoofing": "The source is posing as another device, which lets it read or change that device's traffic. Some "
    "parental-control boxes work this way; otherwise find it by its MAC and disconnect it.",
    "web": "The source is trying known weaknesses of a web interface. Update the target, and check that it is not "
    "reachable from the internet.",
    "bruteforce": "The source keeps failing to log in. A device with an old password does that too; otherwise block "
    "the source, and make sure that the target's password is strong.",
    "anomaly": "This is unusual here, which need not mean an attack. Think of what has changed, such as an update or "
    "a new backup; if nothing has, keep an eye on the source.",
}
_NAMES = {"target_messages": "messages from anyone", "target_stray_packets": "weighted stray packets"}


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def in_figures(item: Evidence) -> str:
    name = _NAMES.get(item.feature) or re.sub("^(source|target|service)_", "", item.feature).replace("_", " ")
    return f"{name} {_figure(item.value)}" + ("" if item.usual is None else f" (usually {_figure(item.usual)})")


def grounds(alert: Alert) -> str:
    figures = ", ".join(map(in_figures, alert.evidence))
    return f"{alert.detector}, {alert.confidence:.0%} sure" + (f": {figures}" if figures else "")


def meaning(item: Evidence) -> str:
    """Empty for the figures of direct checks, which the summary explains."""
    from peewit.features.catalogue import CATALOGUE

    return f"{CATALOGUE[item.feature].meaning}." if item.feature in CATALOGUE else ""


def in_full(party: Party) -> str:
    port = f"port {party.port}" if party.port else None
    crowd = f"{party.count:,} hosts in all" if party.count > 1 else None
    return ", ".join(filter(None, (party.name, party.ip, party.mac, port, crowd))) or "unknown"
