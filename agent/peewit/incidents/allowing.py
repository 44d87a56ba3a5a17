"""Takes out of a verdict what the owner's rules allow, and no more."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from ipaddress import ip_network

from peewit.addresses import parse_address
from peewit.columns import SECOND
from peewit.decode.logins import TELNET_PORTS
from peewit.detect.verdict import KINDS, Host, Side, Verdict
from peewit.incidents.settings import Rule, mac_number

_MOST_ADDRESSES = 8  # of one device; a MAC with more is a gateway's, or a forger's
# The flows of a flooded server's other clients are flagged with the flood. Less than both of these is theirs.
_BYSTANDER_PACKETS, _BYSTANDER_SHARE = 100, 0.25

OwnMac = Callable[[Host, int], int]


class Allowance:
    def __init__(self, rules: Sequence[Rule], own_mac: OwnMac) -> None:
        self._rules, self._own_mac = rules, own_mac
        texts = {text for rule in rules for text in (rule.source, rule.target) if text}
        self._macs = {text: mac for text in texts if (mac := mac_number(text)) is not None}
        networks = {text: ip_network(text) for text in texts - set(self._macs)}
        self._ranges = {
            text: (parse_address(str(net[0])), parse_address(str(net[-1]))) for text, net in networks.items()
        }

    def split(self, verdict: Verdict) -> tuple[Verdict | None, Verdict | None]:
        """The part that is allowed, and the rest."""
        allowed = None
        for rule in self._rules:
            if _is_about(rule, verdict):
                part, rest = self._split_by(rule, verdict)
                allowed = allowed or part
                if rest is None:
                    return allowed, None
                verdict = rest
        return allowed, verdict

    def _split_by(self, rule: Rule, verdict: Verdict) -> tuple[Verdict | None, Verdict | None]:
        shares: dict[str, float] = {}  # of the packets that the rule covers, by field of the verdict
        inside: dict[str, Side | Counter[int]] = {}
        outside: dict[str, Side | Counter[int]] = {}
        for name, text, side in ("source", rule.source, verdict.source), ("target", rule.target, verdict.target):
            if text:
                named = self._named(text, side, verdict)
                shares[name] = named.total() / max(side.packets.total(), 1)
                inside[name], outside[name] = Side(named, side.stands_for), Side(side.packets - named, side.stands_for)
        if rule.port:
            at_port = Counter({rule.port: verdict.ports[rule.port]})
            shares["ports"] = min(at_port.total() / max(verdict.packets, 1), 1)
            inside["ports"], outside["ports"] = at_port, verdict.ports - at_port
        least = min(shares, key=shares.__getitem__, default="")
        share = shares.get(least, 1)
        if not share:
            return None, verdict
        allowed, rest = (
            _part(verdict, share, inside),
            _part(verdict, 1 - share, {least: outside[least]} if least else {}),
        )
        bystanders = 1 - share < _BYSTANDER_SHARE and rest.packets < _BYSTANDER_PACKETS
        return allowed, None if share == 1 or (bystanders and verdict.kind == "dos") else rest

    def _named(self, text: str, side: Side, verdict: Verdict) -> Counter[Host]:
        if text in self._ranges:
            first, last = self._ranges[text]
            hosts = [host for host in side.packets if host.address is not None and first <= host.address <= last]
        else:
            hosts = [host for host in side.packets if host.mac == self._macs[text]]
            if len(hosts) > _MOST_ADDRESSES:
                hosts = []
            elif not _is_on_link(verdict):
                hosts = [host for host in hosts if self._own_mac(host, verdict.second)]
        return Counter({host: side.packets[host] for host in hosts})


def _is_on_link(verdict: Verdict) -> bool:
    return (verdict.kind == "spoofing" and verdict.protocol != "mqtt") or verdict.protocol == "arp"


def _part(verdict: Verdict, share: float, fields: dict[str, Side | Counter[int]]) -> Verdict:
    ports = Counter({port: max(round(packets * share), 1) for port, packets in verdict.ports.items()})
    scaled = replace(
        verdict, packets=max(round(verdict.packets * share), 1), support=verdict.support * share, ports=ports
    )
    return replace(scaled, **fields)  # type: ignore[arg-type]


def _is_about(rule: Rule, verdict: Verdict) -> bool:
    if rule.expires and verdict.time >= rule.expires.timestamp() * SECOND:
        return False
    if (rule.category and KINDS[rule.category] != verdict.kind) or (rule.port == 0 and verdict.ports):
        return False
    if rule.topic and (verdict.topic is None or not _covers(rule.topic, verdict.topic)):
        return False
    # A device that may scan the whole network must still be reported when a worm takes it over.
    seeks_telnet = sum(verdict.ports[port] for port in TELNET_PORTS) * 2 > verdict.packets
    if rule.category == "recon" and not rule.target and not rule.port:
        return not seeks_telnet
    return seeks_telnet or rule.category != "mirai"


def _covers(pattern: str, topic: str) -> bool:
    wanted, levels = pattern.split("/"), topic.split("/")
    if wanted[-1] == "#":
        wanted, levels = wanted[:-1], levels[: len(wanted) - 1]
    return len(wanted) == len(levels) and all(one in ("+", other) for one, other in zip(wanted, levels, strict=True))
