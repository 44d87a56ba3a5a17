"""Keeps the process within its CPU and memory. A Pi's kernel ignores memory limits by default, so it is done here."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import psutil

from peewit.errors import PeewitError
from peewit.governor import BATCH_SIZES, MAX_LEVEL, SMALLEST_BATCH, WHOLE_ROUNDS, MemoryGovernor
from peewit.process import keep_freed_memory, trim_heap, unmap_startup_code

MB = 1 << 20
USUAL_MEMORY = 128  # MB, for which the tables are sized
UNLIMITED_CPU = 1000  # percent
READING_MEMORY = 20  # MB for a file's buffer and batches, beyond what live capture needs
# Memory that the tables and batches may still take after start-up, in MB, at the top and at the lowest level.
FULL_GROWTH, LEAST_GROWTH = 48, 27
HIGH_WATER, LOW_WATER = 0.96, 0.9  # shares of the memory budget: step down above one, back up below the other
# For each batch size, the share above which it shrinks. The rest is room for a change of traffic within one window.
CROWDED = dict(zip(BATCH_SIZES, (0.94, 0.94, 0.94, 0.95, 0.96, 0.96), strict=True))
# MB of the libraries' code that are resident once the model has run and an alert has been written. Quiet traffic needs
# less, and the first attack then brings in the rest at once, so room is kept for that too.
CODE_IN_USE = 21
CROWDED_AT_FIRST, FIRST_ROUNDS = 0.86, 2  # then tables are still filling, and libraries paging in
# Unused CPU is saved up for this long, so any ten seconds use at most 1.1 times the budget, plus one batch.
BURST_SECONDS = 1.0
STEP_SECONDS = 1.0  # a step shows its effect with the next window
TRIM_SECONDS = 0.2
CALM_SECONDS = 10.0
LONGEST_REST = 1.0


class Usage(NamedTuple):
    clock: float  # monotonic seconds
    cpu: float  # seconds used so far
    memory: float  # resident MB
    code: float = CODE_IN_USE  # of those, the MB that are mapped from files


def process_meter() -> Callable[[], Usage]:
    process = psutil.Process()

    def measure() -> Usage:
        memory = process.memory_info()
        code = getattr(memory, "shared", memory.rss)  # only Linux tells, and only there is code unmapped
        return Usage(time.monotonic(), time.process_time(), memory.rss / MB, code / MB)

    return measure


class Budget:
    """Measures the process, live and in replay, and tells the memory governor how sparingly to work.

    When memory runs short it first gives back the heap's gaps, then shrinks the batches, and only then raises the
    level. When even the last level costs too much CPU, it rests.
    """

    def __init__(
        self,
        max_memory: float,
        max_cpu: float,
        governor: MemoryGovernor,
        meter: Callable[[], Usage] | None = None,
        reserved: float = 0,
        max_level: int = MAX_LEVEL,
    ) -> None:
        """`reserved` is the MB that the source of packets will take later."""
        self._reserved = reserved
        self._governor = governor
        self._meter = meter = meter or process_meter()
        self._max_level = max_level
        self.usage = self._at_start = meter()
        self._stepped_at = self._trimmed_at = -math.inf
        self._calm_since, self._has_shrunk = self.usage, False
        self.cause = "memory"
        self.set_limits(max_memory, max_cpu)
        self._credit = self._share * BURST_SECONDS

    @property
    def level(self) -> int:
        return self._governor.level

    def set_limits(self, max_memory: float, max_cpu: float) -> None:
        taken = self._at_start.memory + self._reserved
        room = max_memory - taken
        if room < LEAST_GROWTH and self._max_level:
            smallest = math.ceil(taken + LEAST_GROWTH) + 1  # start-up varies a little between runs
            raise PeewitError(f"a memory budget of {max_memory:g} MB is too small; the smallest is {smallest} MB")
        self._max_memory = max_memory
        self._share = max_cpu / 100
        # A flood fills the tables within one window, too fast to react to. So a budget that is tight is kept from the
        # start: the usual one by small batches, and one below that by a level too.
        if room < FULL_GROWTH:
            self._governor.batch = SMALLEST_BATCH
        shortage = max(0.0, FULL_GROWTH - room) / (FULL_GROWTH - LEAST_GROWTH) * (max_memory < USUAL_MEMORY)
        self._top_level = min(1 + math.ceil(shortage * self._max_level), self._max_level) if shortage else 0
        self._governor.level = max(self.level, self._top_level)

    def keep(self) -> None:
        """To be called after each batch."""
        if rest := self.update():
            time.sleep(rest)

    def update(self) -> float:
        """Measures, moves `level`, and returns the seconds to rest before more work."""
        before, now = self.usage, self._meter()
        self.usage = now
        earned = (now.clock - before.clock) * self._share - (now.cpu - before.cpu)
        self._credit = min(max(self._credit + earned, -self._share * CALM_SECONDS), self._share * BURST_SECONDS)
        # Gaps in the heap creep upwards under a flood, and would leave no room for the next batch's peak.
        memory, governor = now.memory, self._governor
        if self._has_shrunk:  # the last large batch has only now been judged, and its memory is still in the heap
            trim_heap()
            self._trimmed_at, memory = now.clock, self._meter().memory
        is_early = governor.rounds <= FIRST_ROUNDS and governor.batch == WHOLE_ROUNDS
        crowded = CROWDED_AT_FIRST if is_early else CROWDED[governor.batch]
        expected = memory + (0 if is_early else max(CODE_IN_USE - now.code, 0))
        self._has_shrunk = shrinks = expected > self._max_memory * crowded and governor.batch > SMALLEST_BATCH
        if shrinks:
            unmap_startup_code()  # again, as the first connection, alert and save have brought much of it back
            governor.shrink_batches()
        trim_above = LOW_WATER if self._max_level else crowded  # trimming costs page faults
        if shrinks or (memory > self._max_memory * trim_above and now.clock - self._trimmed_at >= TRIM_SECONDS):
            trim_heap()
            self._trimmed_at, memory = now.clock, self._meter().memory
        # The first level only halves the tables, so a passing peak is reason enough for it.
        over_memory = (memory if self.level else now.memory) > self._max_memory * HIGH_WATER
        if over_memory or self._credit < 0:
            self._step_down("memory" if over_memory else "CPU")
        elif now.clock - self._calm_since.clock >= CALM_SECONDS:
            self._step_up_if_calm()
        return min(max(0.0, -self._credit / self._share), LONGEST_REST)

    def _step_down(self, cause: str) -> None:
        self._calm_since = self.usage
        if self.usage.clock - self._stepped_at >= STEP_SECONDS:
            self._governor.level = min(self.level + 1, self._max_level)
            self.cause = cause
            self._stepped_at = self.usage.clock

    def _step_up_if_calm(self) -> None:
        since, now = self._calm_since, self.usage
        self._calm_since = now
        load = (now.cpu - since.cpu) / (now.clock - since.clock) / self._share
        if self.level > self._top_level and load < 0.5:
            trim_heap()
            if self._meter().memory < self._max_memory * LOW_WATER:
                self._governor.level = self._top_level if load < 0.15 else self.level - 1


def replay_budget(governor: MemoryGovernor, max_memory: float | None = None, max_cpu: float | None = None) -> Budget:
    """A replay keeps within the usual memory by means that change no alert. Given a limit, it may also shed."""
    keep_freed_memory()
    unmap_startup_code()
    if max_memory is None and max_cpu is None:
        return Budget(USUAL_MEMORY, UNLIMITED_CPU, governor, max_level=0)
    return Budget(max_memory or math.inf, max_cpu or UNLIMITED_CPU, governor, reserved=READING_MEMORY)
