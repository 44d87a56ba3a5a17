"""The list of recordings and their labels."""

import csv
import fcntl
import os
from pathlib import Path

COLUMNS = (
    *("path", "kind", "category", "origin", "use", "attackers", "victims", "start", "end", "label_basis", "packets"),
    *("seconds", "active_seconds", "notes", "scenario", "tool", "seed", "allowed", "pace", "protocol"),
)


def read(folder: Path) -> dict[str, dict[str, str]]:
    """The rows whose recordings exist, by path."""
    path = folder / "manifest.csv"
    if not path.exists():
        return {}
    with path.open(newline="") as file:
        return {row["path"]: row for row in csv.DictReader(file) if (folder / row["path"]).exists()}


def add(folder: Path, row: dict[str, str]) -> None:
    """Replaces the manifest in one step, so that it can be read, and added to, while recordings land."""
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        rows = read(folder) | {row["path"]: row}
        unfinished = folder / "manifest.part"
        with unfinished.open("w", newline="") as file:
            writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows[path] for path in sorted(rows))
        unfinished.replace(folder / "manifest.csv")
    finally:
        os.close(lock)
