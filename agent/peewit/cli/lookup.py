"""Finds the state folder of the sensor on this machine, and an incident in it."""

import contextlib
import os
from pathlib import Path

from peewit.config.schema import Config
from peewit.errors import PeewitError
from peewit.incidents.alert import Alert
from peewit.outputs.history import read_history
from peewit.service.state import is_held, state_path

SERVICE_STATE = Path("/var/lib/peewit")  # of the shipped unit


def find_state(config: Config) -> Path:
    """The one that is named; or else that of a running sensor; or else the one that was used last."""
    usual = state_path(config)
    candidates = [usual]
    if not config.state_dir and not os.environ.get("STATE_DIRECTORY"):
        with contextlib.suppress(OSError):
            candidates += [] if config.sensor else usual.parent.iterdir()
        candidates += [] if config.sensor and os.access(usual, os.F_OK) else [SERVICE_STATE]
    found = [path for path in candidates if os.path.isdir(path)]  # noqa: PTH112 (never raises)
    if not found:
        raise PeewitError(
            f"no sensor has kept its state in {usual}; if it ran under sudo use that, or give --state-dir"
        )
    chosen = max(found, key=lambda path: (is_held(path), path.stat().st_mtime))
    if not os.access(chosen, os.R_OK | os.X_OK):
        raise PeewitError(f"no right to read {chosen}; use sudo")
    return chosen


def find_incident(folder: Path, wanted: str) -> Alert:
    """The start of an id is enough."""
    found = [alert for alert in read_history(folder) if wanted and alert.id.startswith(wanted.lower())]
    if len(found) != 1:
        fault = "several incidents begin with" if found else "there is no incident"
        advice = "`peewit incidents` lists them, but not a replay's. For another sensor, give its --state-dir"
        raise PeewitError(f"{fault} {wanted} in {folder}; {advice}")
    return found[0]
