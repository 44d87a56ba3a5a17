"""Reads a store, also while its sensor runs. Rows that are damaged are skipped."""

import json
import logging
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import TypeAdapter

from peewit.devices.records import ContactRecord, DeviceEvent, DeviceRecord
from peewit.errors import PeewitError
from peewit.incidents.alert import Alert
from peewit.store import version1
from peewit.store.retention import KEPT_DAYS
from peewit.store.schema import DAY, STORE_FILE, connect, create_tables, put_incident, version_of
from peewit.stored import DAMAGE
from peewit.text import reason

log = logging.getLogger(__name__)

T = TypeVar("T")
_EARLIEST = -(2**63)
_TRAFFIC = "CAST(total(bytes_sent) AS INTEGER), CAST(total(bytes_received) AS INTEGER) FROM traffic"


class Volume(NamedTuple):
    sent: int = 0
    received: int = 0

    @property
    def total(self) -> int:
        return self.sent + self.received


@contextmanager
def read_store(folder: Path) -> Iterator["StoreReader"]:
    """The store as it is at this moment. Raises PeewitError if it cannot be read."""
    path = folder / STORE_FILE
    try:
        with closing(_connect(path)) as database:
            database.execute("BEGIN")
            yield StoreReader(database)
    except (sqlite3.Error, UnicodeDecodeError) as error:
        is_damaged = getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        advice = "; the sensor saves what it can of it at its next start" if is_damaged else ""
        raise PeewitError(f"cannot read {path}: {reason(error)}{advice}") from None


def _connect(path: Path) -> sqlite3.Connection:
    try:
        if path.exists():
            database = connect(path, "ro", timeout=5)
            if version_of(database):
                return database
            database.close()
        alerts = version1.read_incidents(path.parent)
    except OSError as error:
        raise PeewitError(f"cannot read {error.filename or path}: {reason(error)}") from None
    # No sensor of this release has run here yet, so all there is lies in the old files.
    database = sqlite3.connect(":memory:")
    create_tables(database)
    with database:
        for alert in alerts:
            put_incident(database, alert, migrated=True)
    return database


class StoreReader:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._query = database.execute
        status = dict(self._query("SELECT name, value FROM status"))
        newest, health = status.get("newest"), status.get("health")
        self.newest: int | None = newest if isinstance(newest, int) else None  # the time of the newest packet
        self.health_json: str | None = health if isinstance(health, str) else None
        self.oldest = _EARLIEST if self.newest is None else max(self.newest - KEPT_DAYS * DAY, _EARLIEST)

    def devices(self) -> list[DeviceRecord]:
        rows = self._query(
            "SELECT id, last_seen, learned, details_json FROM device JOIN device_seen ON device = id"
            " WHERE last_seen >= ?",
            (self.oldest,),
        )

        def device(id: str, last_seen: int, learned: float, details: str) -> DeviceRecord:
            fields = {"id": id, "last_seen": last_seen, "learned": learned} | json.loads(details)
            return _adapter(DeviceRecord).validate_python(fields)

        return list(_sound(rows, device))

    def contacts(self, device: str) -> list[ContactRecord]:
        """The busiest first."""
        rows = self._query(
            "SELECT device, nullif(peer, address), address, protocol, nullif(port, -1), bytes_sent, bytes_received,"
            " first_seen, last_seen FROM contact WHERE device = ? AND last_seen >= ?"
            " AND typeof(peer) || typeof(address) || typeof(protocol) = 'texttexttext'"
            " AND typeof(port) || typeof(bytes_sent) || typeof(bytes_received) || typeof(first_seen)"
            " || typeof(last_seen) = 'integerintegerintegerintegerinteger'"
            " ORDER BY bytes_sent + bytes_received DESC",
            (device, self.oldest),
        )
        return list(map(ContactRecord._make, rows))

    def peers(self, device: str) -> list[str]:
        """The domains that a device contacts, and after them the addresses that have none. The busiest first."""
        rows = self._query(
            "SELECT CAST(peer AS TEXT) FROM contact WHERE device = ? AND last_seen >= ?"
            " GROUP BY peer ORDER BY min(peer = address), total(bytes_sent + bytes_received) DESC",
            (device, self.oldest),
        )
        return [peer for (peer,) in rows]

    def traffic_by_hour(self, since: int, device: str | None = None) -> dict[int, Volume]:
        # Naming the hours lets SQLite look one device up in each, instead of reading every device's rows.
        rows = self._query(
            f"SELECT hour, {_TRAFFIC} WHERE hour IN (SELECT hour FROM hour WHERE hour >= ?)"
            + (" AND device = ?" if device else "")
            + " GROUP BY hour",
            (max(since, self.oldest), device) if device else (max(since, self.oldest),),
        )
        return {hour: Volume(sent, received) for hour, sent, received in rows}

    def traffic_by_device(self, since: int, until: int) -> dict[str, Volume]:
        rows = self._query(f"SELECT device, {_TRAFFIC} WHERE hour BETWEEN ? AND ? GROUP BY device", (since, until))
        return {device: Volume(sent, received) for device, sent, received in rows}

    def latest_events(self, *, device: str | None = None, limit: int = -1) -> Iterator[DeviceEvent]:
        rows = self._query(
            "SELECT event_json FROM event WHERE time >= ? AND device = coalesce(?, device) ORDER BY time DESC LIMIT ?",
            (self.oldest, device, limit),
        )
        return _sound(rows, _adapter(DeviceEvent).validate_json)

    def devices_that_joined(self, since: int) -> set[str]:
        rows = self._query("SELECT device FROM event WHERE kind = 'new_device' AND time >= ?", (since,))
        return {device for (device,) in rows}

    def incidents(self, **filters: Any) -> list[Alert]:
        """Like `latest_incidents`, but in the order in which they began."""
        return list(self.latest_incidents(**filters))[::-1]

    def latest_incidents(
        self,
        *,
        id_prefix: str = "",
        since: int = _EARLIEST,
        severities: Sequence[str] = (),
        only_open: bool = False,
        involving: tuple[Sequence[str], Sequence[str]] | None = None,
        limit: int = -1,
    ) -> Iterator[Alert]:
        """The newest alert of each incident. `involving` is MACs and addresses."""
        conditions = ["(state != 'closed' OR (coalesce(kept_from >= ?, 1) AND last_seen >= ?))", "instr(id, ?) = 1"]
        values: list[Any] = [self.oldest, since, id_prefix]
        if only_open:
            conditions.append("state != 'closed'")
        if severities:
            conditions.append(f"severity IN ({_marks(severities)})")
            values += severities
        if involving:
            # An address may have been another device's, so it counts only where the alert has no MAC.
            macs, addresses = involving
            unless_mac = "{0}_mac IS NULL AND " if macs else ""
            side = f"{{0}}_mac IN ({_marks(macs)}) OR ({unless_mac}{{0}}_ip IN ({_marks(addresses)}))"
            conditions.append(f"({side.format('source')} OR {side.format('target')})")
            values += [*macs, *addresses] * 2
        query = f"SELECT alert_json FROM incident WHERE {' AND '.join(conditions)} ORDER BY first_seen DESC, rowid DESC"
        return _sound(self._query(f"{query} LIMIT ?", [*values, limit]), Alert.model_validate_json)

    def learned(self) -> dict[str, Any]:
        learned = {}
        for name, zipped in self._query("SELECT name, zipped_json FROM learned"):
            try:
                learned[str(name)] = json.loads(zlib.decompress(zipped))
            except (zlib.error, *DAMAGE):
                log.warning("what was learned about %s is damaged in the store, and will be learned again", name)
        return learned


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


def _sound(rows: Iterable[tuple[Any, ...]], parse: Callable[..., T]) -> Iterator[T]:
    for row in rows:
        try:
            parsed = parse(*row)
        except DAMAGE:
            continue
        yield parsed
