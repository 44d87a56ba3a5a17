"""Log lines on standard error: one line each, with outside text kept inert."""

import contextlib
import io
import logging
import os
import sys
from pathlib import Path

from peewit.text import inert


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        # sys.stderr is looked up each time, because a progress bar replaces it to keep lines above itself.
        with contextlib.suppress(OSError):
            print(f"peewit: {level}{inert(record.getMessage())}", file=sys.stderr, flush=True)


def start_logging() -> None:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # started with it closed
            setattr(sys, name, Path(os.devnull).open("w", encoding="utf-8"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a device's name need not fit the terminal's encoding
    logger = logging.getLogger("peewit")
    logger.handlers = [_Handler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
