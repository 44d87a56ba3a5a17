"""The trainer's commands that only make sense on captures."""

from typing import Any


def add_commands(subparsers: Any) -> None:
    pass
