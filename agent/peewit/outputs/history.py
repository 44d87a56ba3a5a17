"""The latest alerts, in the state folder. They are only ever appended, which an SD card bears best."""

import contextlib
import json
import os
from collections.abc import Sequence
from pathlib import Path

from peewit.errors import PeewitError
from peewit.incidents.alert import Alert
from peewit.outputs.base import Output
from peewit.stored import DAMAGE, create_privately, refuse_newer
from peewit.text import reason

HISTORY_FILE, OLDER_FILE = "history.jsonl", "history-older.jsonl"
FORMAT_VERSION = 1  # the alert's schema
FILE_BYTES = 1 << 20


class History(Output):
    has_readers = False

    def __init__(self, folder: Path) -> None:
        check_version(folder)
        self._path = folder / HISTORY_FILE
        self._problems: list[str] = []

    def emit(self, alerts: Sequence[Alert]) -> None:
        # The newline comes first, so that a line which a power cut tore does not spoil the next.
        lines = "".join("\n" + alert.model_dump_json() for alert in alerts)
        try:
            if self._path.exists() and self._path.stat().st_size >= FILE_BYTES:
                self._path.replace(self._path.with_name(OLDER_FILE))
            with contextlib.suppress(FileExistsError):
                os.close(create_privately(self._path))
            with self._path.open("ab") as stream:
                stream.write(lines.encode())
            self._problems = []
        except OSError as error:
            self._problems = [f"cannot write {self._path}: {reason(error)}"]

    def problems(self) -> list[str]:
        return self._problems


def check_version(folder: Path) -> None:
    """Raises PeewitError if a newer peewit wrote the latest alert."""
    path = folder / HISTORY_FILE
    with contextlib.suppress(OSError, *DAMAGE), path.open("rb") as stream:
        refuse_newer(path, json.loads(stream.read(4 * FILE_BYTES).rpartition(b"\n")[2])["schema"], FORMAT_VERSION)


def read_history(folder: Path) -> list[Alert]:
    """The newest alert of each incident, in the order in which they opened."""
    newest: dict[str, Alert] = {}
    for path in folder / OLDER_FILE, folder / HISTORY_FILE:
        try:
            with path.open("rb") as stream:
                lines = stream.read(4 * FILE_BYTES).splitlines()
        except FileNotFoundError:
            continue
        except OSError as error:
            raise PeewitError(f"cannot read {path}: {reason(error)}") from None
        for line in lines:
            with contextlib.suppress(*DAMAGE):
                refuse_newer(path, json.loads(line)["schema"], FORMAT_VERSION)
                alert = Alert.model_validate_json(line)
                newest[alert.id] = alert
    return list(newest.values())
