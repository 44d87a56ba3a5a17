"""Bounded memory of keys, updated a batch at a time with the result of updating it a row at a time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from peewit.columns import Column
from peewit.keys import Groups, Spans, changes, running_total

NEVER = -(1 << 40)  # the second at which an unknown key was last seen


class Table:
    """A hash table whose entries are rows of NumPy columns. Slot 0 is never used.

    It only forgets in `trim`, which the caller runs at points fixed by the traffic, so that what is remembered does
    not depend on how the traffic was batched.
    """

    def __init__(
        self, capacity: int, lifetime: int, worth_keeping: Callable[["Table"], Column], **columns: DTypeLike
    ) -> None:
        self.capacity, self.lifetime, self._worth_keeping = capacity, lifetime, worth_keeping
        self.forgotten = 0  # entries dropped before their time
        self._used = 1
        self._columns = {name: np.zeros(256, kind) for name, kind in {"key": "u8", "seen": "i8", **columns}.items()}
        self._reindex(1)

    def __len__(self) -> int:
        return self._used - 1

    def __getitem__(self, name: str) -> Column:
        return self._columns[name][: self._used]

    def slots(self, keys: Column) -> Column:
        """The slot of each of these distinct keys. A new one starts zeroed, and last seen `NEVER`."""
        if (self._used + len(keys)) * 3 > len(self._index):
            self._reindex(self._used + len(keys))
        slots = self.find(keys)
        new = np.flatnonzero(slots == 0)
        if len(new):
            first, self._used = self._used, self._used + len(new)
            for name, column in self._columns.items():
                if self._used > len(column):
                    self._columns[name] = np.zeros((self._used * 3 // 2, *column.shape[1:]), column.dtype)
                    self._columns[name][:first] = column[:first]
                else:
                    column[first : self._used] = 0
            self["key"][first:] = keys.take(new)
            self["seen"][first:] = NEVER
            slots[new] = np.arange(first, self._used)
            self._enter(first)
        return slots

    def find(self, keys: Column) -> Column:
        """The slot of each key, or 0."""
        known = self["key"]
        places = (keys >> self._shift).view(np.int64)
        slots = self._index.take(places).astype(np.intp)
        astray = np.flatnonzero((known.take(slots) != keys) & (slots != 0))
        places, keys = places.take(astray), keys.take(astray)
        while len(astray):
            places = self._next(places, keys)
            slots[astray] = found = self._index.take(places)
            again = np.flatnonzero((known.take(found) != keys) & (found != 0))
            astray, places, keys = astray.take(again), places.take(again), keys.take(again)
        return slots

    def trim(self, now: int, share: float) -> None:
        """Comes back under `share` of the capacity: forgets the expired, then the worthless, then the oldest."""
        capacity = int(self.capacity * share)
        if len(self) <= capacity:
            return
        seen = self["seen"]
        alive = seen >= now - self.lifetime
        alive[0] = False
        keep = np.flatnonzero(alive)
        if (excess := len(keep) - capacity * 5 // 8) > 0:
            rank = (seen + self._worth_keeping(self) * (self.lifetime + 1)).take(keep)
            kept = keep[rank > np.partition(rank, excess - 1)[excess - 1]]
            self.forgotten += len(keep) - len(kept)
            keep = kept
        for column in self._columns.values():
            column[1 : len(keep) + 1] = column.take(keep, axis=0)
        self._used = len(keep) + 1
        self._reindex(capacity)

    def _reindex(self, room: int) -> None:
        bits = max(room * 3, 1023).bit_length()
        self._shift = np.uint64(64 - bits)
        self._index = np.zeros(1 << bits, np.int32)
        self._enter(1)

    def _enter(self, first: int) -> None:
        """Puts the slots from `first` on in the index."""
        slots, keys = np.arange(first, self._used, dtype=np.int32), self["key"][first:]
        places = (keys >> self._shift).view(np.int64)
        while len(slots):
            holders = self._index.take(places)
            self._index[places] = np.where(holders == 0, slots, holders)
            lost = np.flatnonzero(self._index.take(places) != slots)
            slots, keys = slots.take(lost), keys.take(lost)
            places = self._next(places.take(lost), keys)

    def _next(self, places: Column, keys: Column) -> Column:
        """Double hashing: an odd step visits every place."""
        return (places + (keys.view(np.int64) >> 20 | 1)) & (len(self._index) - 1)


class LastSeen:
    """When each key last occurred, and with what values."""

    def __init__(self, capacity: int, lifetime: int, values: int = 0) -> None:
        self._names = [f"value{number}" for number in range(values)]
        columns = dict.fromkeys(self._names, "u8")
        self.table = Table(capacity, lifetime, lambda table: table["again"], again="?", **columns)

    def swap(self, keys: Column, seconds: Column, *values: Column) -> list[Column]:
        """For rows in time order: the second of the key's previous row (or `NEVER`), then that row's values."""
        groups = Groups(keys)
        slots = self.table.slots(groups.keys.take(groups.starts))
        self.table["again"][slots] = (groups.sizes > 1) | (self.table["seen"].take(slots) != NEVER)
        earlier = []
        for name, column in zip(["seen", *self._names], [seconds, *values], strict=True):
            ordered = column.take(groups.order)
            previous = np.empty_like(ordered)
            previous[1:] = ordered[:-1]
            previous[groups.starts] = self.table[name].take(slots)
            self.table[name][slots] = ordered.take(groups.stops - 1)
            earlier.append(groups.unsort(previous))
        earlier[0][earlier[0] < seconds - self.table.lifetime] = NEVER
        return earlier


class Counts(NamedTuple):
    """For each counter and row: the key's sum in this period up to the end of the row's second, and in the last."""

    current: Column
    previous: Column

    @property
    def total(self) -> Column:
        return self.current + self.previous


class Tally:
    """Counters for each key over the current period and the one before. Integers, so batching cannot round them."""

    def __init__(self, capacity: int, period: int, counters: int = 1) -> None:
        self._period = period
        kind = np.dtype((np.int32, (counters,)))
        self.table = Table(capacity, 2 * period, self._counted_twice, current=kind, previous=kind)

    @staticmethod
    def _counted_twice(table: Table) -> Column:
        return (table["current"] + table["previous"]).max(axis=1) > 1

    def add(self, keys: Column, seconds: Column, *amounts: Column) -> Counts:
        """Adds rows that are in time order."""
        groups, table = Groups(keys), self.table
        slots = table.slots(groups.keys.take(groups.starts))
        seconds = seconds.take(groups.order)
        periods = seconds // self._period
        cells = Spans(groups.first | changes(seconds))
        blocks = Spans(groups.first | changes(periods))
        total = running_total(np.array(amounts, np.int32).take(groups.order, axis=1))

        # Each block, one key in one period, goes on from the table if it is the key's first, else from the last block.
        opening, period = blocks.index.take(groups.starts), periods.take(blocks.starts)
        age = period.take(opening) - table["seen"].take(slots) // self._period
        stored = table["current"].take(slots, axis=0).T
        base = -total.take(blocks.starts, axis=1)
        base[:, opening] += stored * (age == 0)
        sums = base + total.take(blocks.stops, axis=1)
        previous = np.empty_like(sums)
        previous[:, 1:] = sums[:, :-1] * (period[1:] == period[:-1] + 1)
        previous[:, opening] = stored * (age == 1) + table["previous"].take(slots, axis=0).T * (age == 0)

        closing = blocks.index.take(groups.stops - 1)
        table["seen"][slots] = seconds.take(groups.stops - 1)
        table["current"][slots] = sums.take(closing, axis=1).T
        table["previous"][slots] = previous.take(closing, axis=1).T

        block, cell_stop = groups.unsort(blocks.index), groups.unsort(cells.stops.take(cells.index))
        return Counts(base.take(block, axis=1) + total.take(cell_stop, axis=1), previous.take(block, axis=1))


class Distinct:
    """Tells a `Tally` which rows bring something new, so that it counts distinct things."""

    def __init__(self, capacity: int, period: int) -> None:
        self._period = period
        self._last = LastSeen(capacity, 2 * period)
        self.table = self._last.table

    def amounts(self, things: Column, seconds: Column) -> tuple[Column, Column]:
        """Two counters: things that are new in this period, and those among them that the last did not have."""
        age = seconds // self._period - self._last.swap(things, seconds)[0] // self._period
        return age > 0, age > 1

    @staticmethod
    def count(counts: Counts) -> Column:
        """The number of distinct things, from a tally whose first two counters are `amounts`."""
        return counts.previous[0] + counts.current[1]
