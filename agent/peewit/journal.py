"""Priorities for lines that go to systemd's journal."""

import contextlib
import os
from typing import TextIO


def journal_prefix(stream: TextIO, priority: int) -> str:
    """What gives a line this syslog priority, if the stream leads to the journal. See systemd.exec(5)."""
    if journal := os.environ.get("JOURNAL_STREAM"):
        with contextlib.suppress(OSError, ValueError):
            found = os.fstat(stream.fileno())
            if journal == f"{found.st_dev}:{found.st_ino}":
                return f"<{priority}>"
    return ""
