"""The one place that decides how much the pipeline may keep, live and in replay. Every table registers here."""

from collections.abc import Iterable
from typing import NamedTuple

from peewit.tables import Table


class _Level(NamedTuple):
    table_share: float  # of each table's capacity
    flood_packets: int | None  # that one flood keeps in a second of a batch; the rest are shed


_LEVELS = _Level(1.0, None), _Level(0.5, None), _Level(0.5, 2048), _Level(0.25, 512)
# The most frames that are judged in one go: more than a round, three reads of a file, two, one, and parts of one.
BATCH_SIZES = 1 << 20, 84_000, 60_000, 36_000, 18_000, 8192
WHOLE_ROUNDS, SMALLEST_BATCH = BATCH_SIZES[0], BATCH_SIZES[-1]
MAX_LEVEL = len(_LEVELS) - 1


class MemoryGovernor:
    def __init__(self) -> None:
        self.tables: list[Table] = []
        # The budget sets these. Smaller batches are slower but change no alert. Levels can.
        self.batch = WHOLE_ROUNDS
        self.level = 0
        self.rounds = 0  # ended so far

    def register(self, tables: Iterable[Table]) -> None:
        self.tables += tables

    def shrink_batches(self) -> None:
        self.batch = next((size for size in BATCH_SIZES if size < self.batch), SMALLEST_BATCH)

    @property
    def flood_packets(self) -> int | None:
        return _LEVELS[self.level].flood_packets

    @property
    def evicted(self) -> int:
        """Entries that were forgotten before their time, for want of room."""
        return sum(table.evicted for table in self.tables)

    def end_round(self, second: int) -> None:
        """Tables forget only here, at points that the traffic alone fixes, so alerts do not depend on batch size."""
        self.rounds += 1
        for table in self.tables:
            if not table.is_trimmed_by_owner:
                table.trim(second, _LEVELS[self.level].table_share if table.shrinks else 1)
