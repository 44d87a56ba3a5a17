"""Log lines on standard error: one line each, with outside text kept inert."""

import contextlib
import io
import logging
import sys

from peewit.text import inert


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        # sys.stderr is looked up each time, because a progress bar replaces it to keep lines above itself.
        with contextlib.suppress(OSError):
            print(f"peewit: {level}{inert(record.getMessage())}", file=sys.stderr, flush=True)


def start_logging() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a device's name need not fit the terminal's encoding
    logger = logging.getLogger("peewit")
    logger.handlers = [_Handler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
