"""Reads a manifest: a CSV file that says what each capture holds."""

import csv
import re
from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from pathlib import Path

from peewit.detect.metadata import BENIGN
from peewit.detect.verdict import KINDS
from peewit.errors import PeewitError

_MAC = re.compile(r"([0-9a-f]{2}[:-]){5}[0-9a-f]{2}")
_REQUIRED = ("path", "category", "attackers")
_CATEGORIES = (BENIGN, *KINDS, "mqtt")
_USES = ("any", "evaluate", "weak")


@dataclass(frozen=True)
class Parties:
    networks: tuple[IPv4Network | IPv6Network, ...] = ()
    macs: tuple[int, ...] = ()
    anyone: bool = False  # many or forged sources

    def __bool__(self) -> bool:
        return bool(self.networks or self.macs or self.anyone)

    def has(self, ip: str | None, mac: str | None) -> bool:
        by_address = ip is not None and any(ip_address(ip) in network for network in self.networks)
        return by_address or (mac is not None and int(mac.replace(":", ""), 16) in self.macs)


@dataclass(frozen=True)
class Capture:
    path: Path
    name: str  # the path as the manifest gives it
    category: str
    origin: str
    use: str = "any"
    attackers: Parties = Parties()
    victims: Parties = Parties()
    start: float | None = None  # Unix seconds
    end: float | None = None
    active_seconds: float | None = None
    extra: dict[str, str] = field(default_factory=dict, hash=False)  # every column, as text


def read_manifest(path: Path) -> list[Capture]:
    """The labelled captures. Rows of kind `format` have no label and are left out."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines(keepends=True)
        header, separator = _find_header(lines)
        reader = csv.reader(lines[header:], delimiter=separator, skipinitialspace=True)
        names = [name.strip().lower() for name in next(reader)]
        captures = []
        for cells in reader:
            row = dict(zip(names, map(str.strip, cells), strict=False))
            if any(row.values()) and row.get("kind", "").lower() != "format" and row.get("path", "").lower() != "path":
                try:
                    captures.append(_capture(path.parent, row))
                except ValueError as error:
                    raise ValueError(f"line {header + reader.line_num}: {error}") from error
    except OSError as error:
        raise PeewitError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise PeewitError(f"{path}: not UTF-8 text") from error
    except (ValueError, csv.Error) as error:
        raise PeewitError(f"{path}: {error}") from error
    if not captures:
        raise PeewitError(f"{path}: lists no captures")
    return captures


def _find_header(lines: list[str]) -> tuple[int, str]:
    for number, line in enumerate(lines[:20]):
        for separator in ",;\t|":
            if {name.strip().strip('"').lower() for name in line.split(separator)}.issuperset(_REQUIRED):
                return number, separator
    raise ValueError(f"no header row with the columns {', '.join(_REQUIRED)}")


def _capture(folder: Path, row: dict[str, str]) -> Capture:
    name, category, use = row.get("path"), row.get("category", "").lower(), row.get("use", "").lower() or "any"
    if not name:
        raise ValueError("the path is empty")
    for column, value, choices in ("category", category, _CATEGORIES), ("use", use, _USES):
        if value not in choices:
            raise ValueError(f"{column} {value!r} is not one of {', '.join(choices)}")
    attackers, victims = _parties(row.get("attackers", "")), _parties(row.get("victims", ""))
    if category != BENIGN and not attackers:
        raise ValueError("an attack needs attackers: addresses, MACs, or * for many")
    if attackers.anyone and not victims.networks:
        raise ValueError("attackers * needs the victims' addresses")
    start, end, active = (_number(column, row.get(column)) for column in ("start", "end", "active_seconds"))
    origin = row.get("origin") or name  # with no origins given, each capture is its own
    return Capture(folder / name, name, category, origin, use, attackers, victims, start, end, active, row)


def _parties(text: str) -> Parties:
    words = text.lower().replace(",", " ").split()
    macs = tuple(int(re.sub("[:-]", "", word), 16) for word in words if _MAC.fullmatch(word))
    networks = tuple(ip_network(word, strict=False) for word in words if word != "*" and not _MAC.fullmatch(word))
    return Parties(networks, macs, "*" in words)


def _number(column: str, text: str | None) -> float | None:
    try:
        return float(text) if text else None
    except ValueError:
        raise ValueError(f"{column} {text!r} is not a number of seconds, written like 1700000000.5") from None
