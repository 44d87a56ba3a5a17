"""What the reader remembers is bounded."""

from collections import OrderedDict
from itertools import islice
from typing import Any, NamedTuple, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Table(OrderedDict[Key, Value]):
    """Forgets the key that it has held longest."""

    def __init__(self, most: int) -> None:
        super().__init__()
        self.most = most

    def remember(self, key: Key, value: Value) -> None:
        self[key] = value
        if len(self) > self.most:
            self.popitem(last=False)

    def at_risk(self, newcomers: int) -> list[Key] | None:
        """The keys that this many more could push out. None if they could push out each other."""
        return None if newcomers > self.most else list(islice(self, max(len(self) + newcomers - self.most, 0)))


class Tables(NamedTuple):
    """Of connections, by their keys."""

    opening: Table[int, Any]
    streams: Table[int, Any]
    closed: Table[int, Any]
