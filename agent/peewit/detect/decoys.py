"""Keeps a scanner from getting others blamed by forging their addresses beside its own."""

from collections.abc import Callable

from peewit.detect.verdict import Verdict


def without_decoys(verdicts: list[Verdict], address_of: Callable[[int, int, int], int | None]) -> list[Verdict]:
    """Where one MAC scans one host under several addresses at once, keeps the address that it gives in ARP."""
    scans: dict[object, list[Verdict]] = {}
    for verdict in verdicts:
        if verdict.kind == "recon" and len(verdict.source.packets) == len(verdict.target.packets) == 1:
            [source], [target] = verdict.source.packets, verdict.target.packets
            scans.setdefault((verdict.second, source.mac, target.address), []).append(verdict)
    decoys: set[int] = set()
    for together in (group for group in scans.values() if len(group) > 1):
        [source] = together[0].source.packets
        own = address_of(source.mac, 0, together[0].second)
        if any(verdict.subject == own for verdict in together):
            decoys.update(id(verdict) for verdict in together if verdict.subject != own)
    return [verdict for verdict in verdicts if id(verdict) not in decoys]
