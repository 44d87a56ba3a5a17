"""The files that a user names for a command's results."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from peewit.errors import PeewitError
from peewit.text import reason


def check_destination(path: Path, option: str) -> None:
    """Refuses at the start a file that could not be written at the end, or that a slip of the hand would destroy."""
    if _is_capture(path):
        raise PeewitError(f"{option} would overwrite the capture {path}")
    if path.is_dir():
        raise PeewitError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise PeewitError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise PeewitError(f"cannot write {path}: permission denied")


def check_apart(results: Mapping[str, Path | None], inputs: Mapping[str | Path | None, str]) -> None:
    """Refuses a result, by its option, that is another's file or an input. `inputs` says what each is called."""
    if not any(results.values()):
        return
    taken = {os.path.realpath(path): name for path, name in inputs.items() if path}
    for option, path in results.items():
        if path and not _is_special(path):
            if (real := os.path.realpath(path)) in taken:
                raise PeewitError(f"{option} would overwrite {taken[real]} {path}")
            taken[real] = f"the {option} file"


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream whose bytes take the file's place only once all are written, so that a failure leaves the old one."""
    real = Path(os.path.realpath(path))
    draft = real.with_name(f".{real.name}.{os.getpid()}.part")
    try:
        if _is_special(path):
            with path.open("ab") as stream:
                yield stream
            return
        try:
            with draft.open("wb") as stream:
                if real.exists():
                    draft.chmod(real.stat().st_mode)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(real)
        finally:
            draft.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise PeewitError(f"cannot write {path}: {reason(error)}") from None


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as stream:
        stream.write(content)


def _is_special(path: Path) -> bool:
    """A pipe, a device, or a stream that the shell has opened: none can be replaced."""
    return (path.exists() and not path.is_file()) or str(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))


def _is_capture(path: Path) -> bool:
    if _is_special(path) or not path.exists():
        return False
    from peewit.capture.files import is_capture

    return is_capture(path)
