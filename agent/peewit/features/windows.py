"""Gathers packets until their one-second windows are complete."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from peewit.columns import SECOND
from peewit.features.observed import Observed

# Tables are trimmed between rounds. A round ends with the second that holds its ROUND-th packet, or in mid-second
# at LONGEST_ROUND packets. So rounds depend on the traffic alone, and a flood's second never has to fit in memory.
ROUND = 28_000
LONGEST_ROUND = 48_000
_MOST_PARTS = 64


@dataclass
class Stretch:
    """The packets of whole windows, in order."""

    packets: Observed
    held: int  # how many of the first packets were held over from earlier stretches
    through: int  # the last second that it covers
    cut_short: bool  # more packets of that second follow
    ends_round: bool


class Windows:
    def __init__(self) -> None:
        self._waiting: list[Observed] = []
        self._held: list[Observed] = []
        self._count = 0  # of waiting packets
        self._in_round = 0  # packets of this round that have been handed out
        self._last_second: int | None = None  # of this round, once known
        self._through = -1

    def add(self, packets: Observed) -> None:
        if len(packets):
            self._waiting.append(packets)
            self._count += len(packets)
        if len(self._waiting) > _MOST_PARTS:
            self._waiting = [Observed.join(self._waiting)]

    def hold(self, packets: Observed) -> None:
        """Takes back packets of the last stretch that belong to the next window."""
        self._held = [packets] if len(packets) else []

    def complete(self, through: int, whole_rounds_only: bool = False) -> Iterator[Stretch]:
        """What can be handed out, given that no more packets will come for the seconds up to `through`."""
        while True:
            if self._last_second is None and self._in_round + self._count >= ROUND:
                self._last_second = self._second_of(ROUND - self._in_round - 1)
            if self._last_second is None:
                break
            count, room = self._count_through(self._last_second), LONGEST_ROUND - self._in_round
            if count <= room and self._last_second > through:
                break
            stretch = self._take(min(count, room), self._last_second, cut_short=count > room, ends_round=True)
            self._in_round, self._last_second = 0, None
            yield stretch
        if not whole_rounds_only and through > self._through:
            count = self._count_through(through)
            if count or self._held:
                self._in_round += count
                yield self._take(count, through, cut_short=False, ends_round=False)

    def _second_of(self, position: int) -> int:
        for part in self._waiting:
            if position < len(part):
                break
            position -= len(part)
        return int(part.clock[position]) // SECOND

    def _count_through(self, second: int) -> int:
        return sum(int(np.searchsorted(part.clock, (second + 1) * SECOND)) for part in self._waiting)

    def _take(self, count: int, through: int, cut_short: bool, ends_round: bool) -> Stretch:
        parts, self._held = self._held, []
        held = sum(map(len, parts))
        self._count -= count
        self._through = through - cut_short
        while count:
            part = self._waiting.pop(0)
            if len(part) > count:
                self._waiting.insert(0, part[count:])
                part = part[:count]
            parts.append(part)
            count -= len(part)
        return Stretch(parts[0] if len(parts) == 1 else Observed.join(parts), held, through, cut_short, ends_round)
