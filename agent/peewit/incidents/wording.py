"""Says in plain words what happened."""

from peewit.incidents.alert import Evidence, Party
from peewit.incidents.incident import Incident

# What the source did, by the feature that told most. The first that fits is used.
_DEEDS: dict[str, list[tuple[str, str]]] = {
    "dos": [
        ("service_connections_held", "held {value} connections open to {target}{port}"),
        ("service_messages", "flooded {target}{port} with messages: {value} within ten seconds"),
        ("target_messages", "flooded {target}{port} with messages: {value} within two seconds"),
        ("target_connections", "flooded {target}{port} with connections: {value} within ten seconds"),
        ("target_request_rate", "flooded {target}{port} with requests: {packets} packets in {span}"),
        ("service_requests", "flooded {target}{port} with requests: {packets} packets in {span}"),
        ("target_requests", "flooded {target}{port} with requests: {packets} packets in {span}"),
        ("", "flooded {target}{port} with {packets} {protocol} packets in {span}"),
    ],
    "recon": [
        ("source_ports_probed", "probed {value} {protocol} ports on {target} in {span}"),
        ("", "probed {target}{port} by {protocol} in {span}"),
    ],
    "bruteforce": [
        ("service_logins_failed", "guessed passwords on {target}{port}: {value} logins failed"),
        ("service_logins_refused", "guessed passwords on {target}{port}: {value} logins refused"),
        ("service_logins_tried", "guessed passwords on {target}{port}: {value} logins tried"),
        ("", "guessed passwords on {target}{port} for {span}"),
    ],
    "web": [
        ("service_injections", "sent {value} requests with injected code to {target}{port}"),
        ("service_paths_missed", "asked {target}{port} for {value} pages that are not there"),
        ("", "probed the web server on {target}{port} for {span}"),
    ],
    "anomaly": [
        ("bytes_to_new_places", "sent {value} bytes to {target}, where it has not sent before"),
        ("hosts_contacted", "contacted {value} hosts in ten minutes, far more than it ever does"),
        ("flows_started", "tried {value} connections in ten minutes, far more than it ever does"),
        ("", "sent unusual traffic to {target}{port} for {span}"),
    ],
    "spoofing": [("", "sent forged traffic to {target}{port} for {span}")],
}


def summary(incident: Incident, source: Party, target: Party, evidence: list[Evidence]) -> str:
    telling = incident.strongest or incident.latest
    who = _called(source)
    if incident.protocol == "mqtt" and not incident.sources.count:
        who = "an MQTT client"  # a subscriber is not told who publishes
    elif telling.client and source.ip:
        who += f' (client "{telling.client}")'
    topic = f' on the topic "{telling.topic}"' if telling.topic else ""
    return f"{who} {telling.deed or _deed(incident, target, evidence)}{topic}"


def _deed(incident: Incident, target: Party, evidence: list[Evidence]) -> str:
    values = {"": 0.0} | {item.feature: item.value for item in evidence}
    feature, words = next(deed for deed in _DEEDS[incident.first.kind] if deed[0] in values)
    protocol = incident.protocol or "ip"
    return words.format(
        value=f"{values[feature]:,.0f}",
        target=_called(target),
        port=f" port {target.port}" if target.port else "",
        packets=f"{incident.packets:,}",
        protocol=protocol.upper(),
        span=_span((incident.latest.last_seen - incident.first.first_seen) / 1e9),
    )


def _called(party: Party) -> str:
    address = party.ip or party.mac
    if address is None:
        return f"{party.count:,} hosts" if party.count > 1 else "an unknown host"
    called = f"{party.name} ({address})" if party.name else address
    return called if party.count == 1 else f"{called} and {party.count - 1:,} more"


def _span(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"
