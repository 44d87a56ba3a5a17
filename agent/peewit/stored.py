"""The rules that every file in the state folder keeps."""

import contextlib
import logging
import os
from pathlib import Path

from peewit.errors import PeewitError
from peewit.text import reason

log = logging.getLogger(__name__)


def refuse_newer(path: Path | None, version: int, known: int) -> None:
    if version > known:
        raise PeewitError(
            f"{path} has format version {version}, from a newer peewit; this one reads up to {known}. "
            "Upgrade, or use another state folder"
        )


def set_aside(path: Path, why: str) -> None:
    aside = path.with_name(path.name + ".damaged")
    try:
        path.replace(aside)
        log.warning("%s is damaged (%s); it was set aside as %s", path, why, aside.name)
    except OSError as error:
        log.warning("%s is damaged (%s) and could not be set aside: %s", path, why, reason(error))


def write_privately(path: Path, text: str) -> None:
    """Replaces the file in one step, so that a crash or a power cut leaves the old text or the new."""
    draft = path.with_name(path.name + ".new")
    try:
        draft.unlink(missing_ok=True)
        with open(draft, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as stream:
            stream.write(text)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise
