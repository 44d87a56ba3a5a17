"""The state folder: what was learned, and which incidents are open."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from peewit.config.schema import Config
from peewit.errors import PeewitError
from peewit.incidents.alert import Alert
from peewit.outputs.base import track_open
from peewit.stored import DAMAGE, refuse_newer, set_aside, write_privately
from peewit.text import reason

FORMAT_VERSION = 1
LEARNED_FILE, OPEN_FILE, RULES_FILE = "learned.json", "open-incidents.json", "allowed.json"
MAX_FILE_BYTES = 16 << 20


def state_path(config: Config) -> Path:
    """Where the live sensor of this configuration keeps its state."""
    if config.state_dir:
        return config.state_dir
    if from_systemd := os.environ.get("STATE_DIRECTORY"):
        return Path(from_systemd.partition(":")[0])
    base = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111 (never raises)
    return Path(base, "peewit", config.sensor_name(replay=False))


def is_held(path: Path) -> bool:
    try:
        if (lock := _lock(path)) is not None:
            os.close(lock)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def check_versions(path: Path) -> None:
    """Raises PeewitError if a newer peewit wrote this folder's files."""
    for file in (path / LEARNED_FILE, path / OPEN_FILE, path / RULES_FILE):
        with contextlib.suppress(OSError, *DAMAGE):
            read_stored(file)


def read_stored(file: Path) -> Any:
    if file.stat().st_size > MAX_FILE_BYTES:
        raise ValueError("too large")
    stored = from_json(file.read_bytes())  # `json` would let through text that cannot be written again
    refuse_newer(file, stored["version"], FORMAT_VERSION)
    return stored


def _lock(path: Path) -> int | None:
    """Locks the folder itself: that needs no write, and the kernel lets go when the process dies."""
    if sys.platform == "win32":
        return None
    import fcntl

    handle = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(handle)
        raise
    return handle


class StateFolder:
    """Held by one process at a time. A disk that fails is a problem to report, never a reason to stop detecting."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._failures: dict[str, str] = {}  # by file
        self._written: dict[str, int] = {}  # each file's hash, to spare the card a write that changes nothing
        self._lock: int | None = None
        self._open: dict[str, Alert] = {}
        check_versions(path)
        try:
            path.mkdir(0o700, parents=True, exist_ok=True)
            self._lock = _lock(path)
        except BlockingIOError:
            raise PeewitError(
                f"another peewit is using {path}; stop it, or give another --sensor and --state-dir"
            ) from None
        except (FileExistsError, NotADirectoryError):
            raise PeewitError(f"the state folder {path} is not a folder") from None
        except OSError as error:
            self._failed(LEARNED_FILE, error)

    def problems(self) -> list[str]:
        return list(dict.fromkeys(self._failures.values()))

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def load_learned(self, restore: Callable[[dict[str, Any]], None]) -> None:
        self._load(LEARNED_FILE, "learned", restore)

    def save_learned(self, learned: dict[str, Any]) -> None:
        self._save(LEARNED_FILE, "learned", learned)

    def left_open(self) -> list[Alert]:
        """Alerts that close the incidents which the last run, ending in a crash, could not."""

        def restore(stored: list[Any]) -> None:
            self._open = {alert.id: alert for alert in map(Alert.model_validate, stored)}

        self._load(OPEN_FILE, "incidents", restore)
        now = datetime.now(UTC)
        return [
            alert.model_copy(update={"state": "closed", "time": max(now, alert.time)}) for alert in self._open.values()
        ]

    def note_open(self, alerts: Sequence[Alert]) -> None:
        if alerts:
            track_open(self._open, alerts)
            self._save(OPEN_FILE, "incidents", [alert.model_dump(mode="json") for alert in self._open.values()])

    def _load(self, name: str, key: str, restore: Callable[[Any], None]) -> None:
        file = self.path / name
        try:
            restore(read_stored(file)[key])
        except FileNotFoundError:
            pass
        except OSError as error:
            self._failures[name] = f"cannot read {file}: {reason(error)}"
        except DAMAGE as error:
            set_aside(file, reason(error).partition("\n")[0][:200])

    def _save(self, name: str, key: str, content: Any) -> None:
        text = json.dumps({"version": FORMAT_VERSION, key: content}, separators=(",", ":"))
        if self._written.get(name) == hash(text):
            return
        try:
            write_privately(self.path / name, text)
        except OSError as error:
            self._failed(name, error)
        else:
            self._written[name] = hash(text)
            self._failures.clear()

    def _failed(self, name: str, error: OSError) -> None:
        self._failures[name] = f"cannot save state in {self.path}: {reason(error)}"
