"""A dictionary that cannot outgrow its limit."""

from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Recent(dict[Key, Value]):
    """Forgets the key that was set longest ago."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self._limit = limit

    def __setitem__(self, key: Key, value: Value) -> None:
        self.pop(key, None)
        self.setdefault(key, value)
        if len(self) > self._limit:
            del self[next(iter(self))]
