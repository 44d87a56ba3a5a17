"""What every protocol's table of events has in common."""

from collections.abc import Iterable, Sequence
from dataclasses import field
from functools import cache
from typing import Self, cast

import numpy as np

from peewit.columns import Column, Columns, Int32, Int64

NO_FLOW = -1


class Events(Columns):
    """Base of the protocols' tables, whose rows are in the order of their packets."""

    # The packet that showed the event: its row in the batch that was read, and later in the window that holds it.
    packet: Int64
    # The packet's record in the window's `Flows`, or NO_FLOW. Parsers leave it out, and the flow meter fills it in.
    flow: Int32 = field(default=cast(Column, None), kw_only=True)

    def __post_init__(self) -> None:
        if self.flow is None:
            self.flow = np.full(len(self.packet), NO_FLOW, np.int32)

    def __len__(self) -> int:
        return len(self.packet)

    @classmethod
    @cache
    def none(cls) -> Self:
        return cls.blank(0)

    @classmethod
    def merged(cls, parts: Iterable[Self]) -> Self:
        """Tables about the same packets as one."""
        filled = [part for part in parts if len(part)]
        if len(filled) < 2:
            return filled[0] if filled else cls.none()
        return cls.in_order(filled)

    @classmethod
    def in_order(cls, parts: Sequence[Self]) -> Self:
        """The same for parts whose own rows may be in any order."""
        joined = cls.join(parts) if parts else cls.none()
        return joined[joined.packet.argsort(kind="stable")] if len(joined) > 1 else joined
