"""Remakes images/demo.svg from what `peewit demo` prints to a terminal:  python docs/picture.py"""

import contextlib
import io
import os
import re
import subprocess
import sys
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

COLUMNS = 88


def shown_by(*arguments: str) -> str:
    ours, theirs = os.openpty()
    terminal = {"TERM": "xterm", "COLUMNS": str(COLUMNS), "LANG": "C.UTF-8"}
    process = subprocess.Popen(
        [sys.executable, "-m", "peewit", *arguments], stdout=theirs, stderr=subprocess.DEVNULL, env=terminal
    )
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):  # how Linux says that the other side has closed
        while chunk := os.read(ours, 4096):
            shown += chunk
    if process.wait():
        sys.exit("the command failed")
    return shown.decode().replace("\r\n", "\n").rstrip()


if __name__ == "__main__":
    console = Console(record=True, width=COLUMNS, file=io.StringIO())
    console.print(Text("$ peewit demo"), Text.from_ansi(shown_by("demo")), sep="\n")
    picture = console.export_svg(title="peewit", theme=MONOKAI, unique_id="demo")
    picture = re.sub(r"@font-face \{.*?\}", "", picture, flags=re.S)  # it would fetch a font from the web
    (Path(__file__).parent / "images/demo.svg").write_text(picture, encoding="utf-8")
