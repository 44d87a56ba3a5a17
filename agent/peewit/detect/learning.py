"""River's running statistics. River is loaded late: that takes an eighth of a short replay, which never asks it."""

from functools import cache
from importlib import import_module
from typing import Any


@cache
def river_stats() -> Any:
    return import_module("river.stats")
