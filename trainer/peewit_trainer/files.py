"""Writing a result without ever leaving half a file."""

import os
from pathlib import Path

from peewit.errors import PeewitError


def check_writable(path: Path) -> None:
    """Refuses a hopeless destination before the work rather than after it."""
    if path.is_dir():
        raise PeewitError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise PeewitError(f"cannot write {path}: there is no folder {path.parent}")


def write_atomically(path: Path, content: bytes) -> None:
    check_writable(path)
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise PeewitError(f"cannot write {path}: {error.strerror}") from error
    finally:
        draft.unlink(missing_ok=True)
