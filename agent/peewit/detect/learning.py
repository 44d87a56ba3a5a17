"""River's running statistics. River is loaded late, as that takes an eighth of a replay too short to learn from."""

from functools import cache
from importlib import import_module
from typing import Any


@cache
def river_stats() -> Any:
    return import_module("river.stats")
