"""Bounded memory of keys, updated a batch at a time with the result of updating it a row at a time."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from peewit.columns import Column, untouched
from peewit.keys import Groups, Spans, changes, key_of, matches, running_total

NEVER = -(1 << 40)  # the second at which an unknown key was last seen
_FEW = 512  # entries
_ZERO = np.zeros(1, np.intp)
_FEW_KEYS, _BUCKETS_A_KEY, _MAX_BUCKET_BITS = 64, 64, 16


class Table:
    """Entries as rows of NumPy columns, oldest first. Slot 0 is a blank that no key has.

    It only forgets in `trim`, which the caller runs at points fixed by the traffic, so that what is remembered does
    not depend on how the traffic was batched.
    """

    def __init__(
        self, capacity: int, lifetime: int, worth_keeping: Callable[["Table"], Column], **columns: DTypeLike
    ) -> None:
        self.capacity, self.lifetime, self._worth_keeping = capacity, lifetime, worth_keeping
        self.evicted = 0  # entries dropped before their time
        self.is_trimmed_by_owner = False  # and not by the memory governor
        self.shrinks = True  # whether a tight memory budget lowers its capacity
        self._stores = {name: np.zeros(1, kind) for name, kind in {"key": "u8", "seen": "i8", **columns}.items()}
        for store in self._stores.values():
            store[0] = None if store.dtype == object else 0
        self._used = 1  # slots; after them, the stores have zeros to grow into
        self["seen"][0] = NEVER

    def __len__(self) -> int:
        return self._used - 1

    def __getitem__(self, name: str) -> Column:
        return self._stores[name][: self._used]

    def slots(self, keys: Column, may_add: Column | bool = True) -> Column:
        """The slot of each of these distinct, sorted keys, until the next `trim`.

        A new key gets a slot that starts as the blank, or else 0 where `may_add` is false.
        """
        slots = np.zeros(len(keys), np.intp)
        entries, places = matches(self["key"][1:], keys)
        slots[places] = entries + 1
        if len(places) < len(keys) and len(new := ((slots == 0) & may_add).nonzero()[0]):
            first, end = self._used, self._used + len(new)
            if end > len(self._stores["key"]):
                self._move(2 * max(end, self.capacity // 2, _FEW))
            self._used = end
            slots[new], self["key"][first:], self["seen"][first:] = np.arange(first, end), keys.take(new), NEVER
        return slots

    def find(self, key: np.uint64) -> int:
        """The key's slot, or 0."""
        return int((self["key"] == key).argmax())

    def clear(self) -> None:
        self._stores = {name: store[:1].copy() for name, store in self._stores.items()}
        self._used = 1

    def trim(self, now: int, share: float) -> None:
        """Comes back under `share` of the capacity: forgets the expired, then the worthless, then the oldest."""
        capacity = int(self.capacity * share)
        if len(self._stores["key"]) > 3 * (needed := max(len(self), capacity // 2, _FEW)):
            self._move(2 * needed)  # gives back what a flood made it take
        if len(self) <= min(capacity, _FEW):
            return
        alive = self["seen"] >= now - self.lifetime
        # Every lookup passes over the whole table, so one that is mostly expired is worth clearing early.
        count = int(np.count_nonzero(alive))
        if len(self) <= min(capacity, 2 * count + _FEW):
            return
        if count > (room := capacity * 3 // 4):
            rank = self["seen"] + self._worth_keeping(self) * alive * (self.lifetime + 1)
            alive = rank > np.partition(rank, -room - 1)[-room - 1]
            self.evicted += count - int(np.count_nonzero(alive))
        alive[0] = True
        kept = alive.nonzero()[0]
        for store in self._stores.values():
            store[: len(kept)], store[len(kept) : self._used] = store.take(kept), 0
        self._used = len(kept)

    def _move(self, room: int) -> None:
        """Outside the heap, where columns that come and go would leave gaps."""
        for name, old in self._stores.items():
            self._stores[name] = (np.zeros if old.dtype.hasobject else untouched)(room, old.dtype)
            self[name][:] = old[: self._used]


class LastSeen:
    """When each key last occurred, and with what values."""

    def __init__(self, capacity: int, lifetime: int, values: int = 0) -> None:
        columns = {f"value{number}": "u8" for number in range(values)}
        self._names = "seen", *columns
        self.table = Table(capacity, lifetime, lambda table: table["again"], again="?", **columns)

    def swap(self, keys: Column, seconds: Column, *values: Column) -> list[Column]:
        """For rows in time order: the second of the key's previous row (or `NEVER`), then that row's values."""
        if not len(keys):
            return [seconds.copy(), *values]
        groups, table = Groups(keys), self.table
        slots, first, last = table.slots(groups.distinct), groups.leaders, groups.last_rows
        places = (~groups.first).nonzero()[0]
        repeats, previous = groups.order.take(places), groups.order.take(places - 1)
        earlier = []
        for name, column in zip(self._names, (seconds, *values), strict=True):
            store, found = table[name], np.empty_like(column)
            found[first], found[repeats] = store.take(slots), column.take(previous)
            store[slots] = column.take(last)
            earlier.append(found)
        table["again"][slots] = earlier[0].take(last) != NEVER
        np.putmask(earlier[0], earlier[0] < seconds - table.lifetime, NEVER)
        return earlier


class Cells:
    """Rows in time order, sorted by key. Those of one key in one second are a cell, as they get the same counts."""

    def __init__(self, keys: Column, seconds: Column) -> None:
        groups = Groups(keys)
        self.keys, self._order, seconds = groups.distinct, groups.order, seconds.take(groups.order)
        cells = Spans(groups.first | changes(seconds))
        self._stops, self.of_rows = cells.stops, groups.unsort(cells.index)
        self.begins_key, self.seconds = groups.first.take(cells.starts), seconds.take(cells.starts)

    def running_totals(self, amounts: Sequence[Column]) -> Column:
        """For each column of amounts: zero, and then the sum through each cell."""
        total = running_total(np.array(amounts, np.int32).take(self._order, axis=1))
        if len(self._stops) == len(self._order):
            return total
        return total.take(np.concatenate((_ZERO, self._stops)), axis=1)


class Counts(NamedTuple):
    """For each counter and cell: the key's sum in this period up to the end of the cell's second, and in the last."""

    current: Column
    previous: Column
    cells: Column  # the cell of each row

    @property
    def total(self) -> Column:
        """For each counter and row."""
        total: Column = self.current + self.previous
        return total.take(self.cells, axis=1)


class PeriodCounter:
    """Counters for each key over the current period and the one before. Integers, so batching cannot round them."""

    def __init__(self, capacity: int, period: int, counters: int = 1) -> None:
        self._period = period
        self._names = [f"{which}{number}" for which in ("current", "previous") for number in range(counters)]
        columns, nothing = dict.fromkeys(self._names, "i4"), np.empty((counters, 0), np.int32)
        self._no_counts = Counts(nothing, nothing, np.empty(0, np.intp))
        self.table = Table(
            capacity, 2 * period, lambda table: reduce(np.add, (table[name] for name in columns)) > counters, **columns
        )

    def add(self, keys: Column, seconds: Column, *amounts: Column) -> Counts:
        """Adds rows that are in time order."""
        return self.add_to(Cells(keys, seconds), *amounts) if len(keys) else self._no_counts

    def add_to(self, cells: Cells, *amounts: Column) -> Counts:
        """Adds rows that have been sorted into cells, which counters of the same rows can share."""
        slots, total = self.table.slots(cells.keys), cells.running_totals(amounts)
        periods = cells.seconds // self._period
        # A block is the cells of one key in one period. They all start from the same sums.
        blocks = Spans(cells.begins_key | changes(periods))
        periods, before, last = periods.take(blocks.starts), total.take(blocks.starts, axis=1), blocks.stops - 1
        if len(periods) == len(slots):
            sums = self._stored(slots, periods)
        else:
            by_key = Spans(cells.begins_key.take(blocks.starts))
            sums, last = self._stored(slots.take(by_key.index), periods), last.take(by_key.stops - 1)
            follows = (periods[1:] - periods[:-1] == 1) > by_key.first[1:]
            sums[1, :, 1:] += (before[:, 1:] - before[:, :-1]) * follows
        sums[0] -= before
        if len(periods) < len(cells.seconds):
            sums = sums.take(blocks.index, axis=2)
        sums[0] += total[:, 1:]
        for name, column in zip(["seen", *self._names], [cells.seconds, *sums[0], *sums[1]], strict=True):
            self.table[name][slots] = column if len(last) == len(column) else column.take(last)
        return Counts(sums[0], sums[1], cells.of_rows)

    def _stored(self, slots: Column, periods: Column) -> Column:
        """What the table holds of each of these periods, and of the one before it."""
        age = periods - self.table["seen"].take(slots) // self._period
        stored = np.empty((len(self._names), len(slots)), np.int32)
        for name, column in zip(self._names, stored, strict=False):
            self.table[name].take(slots, out=column, mode="wrap")  # the default mode would go through a buffer
        sums = stored.reshape(2, -1, len(slots))
        if np.count_nonzero(is_stale := age != 0):
            moved_back = sums[0] * (age == 1)
            sums *= ~is_stale
            sums[1] += moved_back
        return sums


class Distinct:
    """Tells a `PeriodCounter` which rows bring something new, so that it counts distinct things."""

    def __init__(self, capacity: int, period: int) -> None:
        self._period = period
        self._last = LastSeen(capacity, 2 * period)
        self.table = self._last.table

    def amounts(self, things: Column, seconds: Column) -> tuple[Column, Column]:
        """Two counters: things that are new in this period, and those among them that the last did not have."""
        if not len(things):
            return np.empty(0, bool), np.empty(0, bool)
        age = seconds // self._period - self._last.swap(things, seconds)[0] // self._period
        return age > 0, age > 1

    @staticmethod
    def count(counts: Counts) -> Column:
        """The number of distinct things, from a counter whose first two counters are `amounts`."""
        count: Column = counts.previous[0] + counts.current[1]
        return count.take(counts.cells)


class Bindings:
    """What each key was last bound to, such as the domain of an address. Looking a key up adds no entry."""

    def __init__(self, capacity: int, lifetime: int, **columns: DTypeLike) -> None:
        self._names = list(columns)
        self.table = Table(capacity, lifetime, lambda table: table["used"], used="?", **columns)

    def follow(self, keys: Column, at: Column, seconds: Column, *values: Column) -> list[Column]:
        """The first keys are bound to the values, and the rest are looked up. Gives the values that those find.

        `at` orders both in time, and indexes `seconds`. At the same place, a binding comes before a look-up.
        """
        bound, table = len(values[0]), self.table
        if not bound and (not len(keys) or not len(table)):
            return [table[name].take(np.zeros(len(keys), np.intp)) for name in self._names]
        in_time = at.argsort(kind="stable")
        groups = Groups(keys.take(in_time))
        rows = in_time.take(groups.order)
        # For each row, the latest row of its key that binds, or else its key's first row.
        is_asking = rows >= bound
        latest = rows.take(np.maximum.accumulate(np.arange(len(rows)) * (groups.first >= is_asking)))
        last = latest.take(groups.stops - 1)
        is_bound = last < bound
        slots = table.slots(groups.distinct, is_bound)
        if len(asking := is_asking.nonzero()[0]):
            source, asked = np.empty((2, len(asking)), np.intp)
            places = rows.take(asking) - bound
            source[places], asked[places] = latest.take(asking), slots.take(groups.index.take(asking))
            found = self._find(asked, source, values)
        else:
            found = [table[name].take(asking) for name in self._names]
        rebound, last = slots[is_bound], last[is_bound]
        for name, column in zip(self._names, values, strict=True):
            table[name][rebound] = column.take(last)
        table["seen"][slots] = seconds.take(at.take(rows.take(groups.stops - 1)))
        table["seen"][0] = NEVER
        return found

    def _find(self, slots: Column, sources: Column, values: Sequence[Column]) -> list[Column]:
        """For each look-up: the values that its source binds, if that is a row that binds, or else its slot's."""
        table, here = self.table, (sources < len(values[0])).nonzero()[0]
        stored = slots * (table["seen"].take(slots) != NEVER)
        found, sources = [table[name].take(stored) for name in self._names], sources.take(here)
        for column, result in zip(values, found, strict=True):
            result[here] = column.take(sources)
        table["used"][stored] = table["used"][slots.take(here)] = True
        table["used"][0] = False
        return found


class _Index:
    """Finds hashed keys among sorted ones by their high bits, without a search."""

    def __init__(self, keys: Column, values: Column) -> None:
        order = keys.argsort()
        self._keys, self._values = np.zeros(len(keys) + 2, np.uint64), np.zeros(len(keys) + 2, np.int64)
        # The first place is for keys that are not there, and no key steps beyond the last.
        self._keys[1:-1], self._keys[-1], self._values[1:-1] = keys.take(order), (1 << 64) - 1, values.take(order)
        bits = min((len(keys) * _BUCKETS_A_KEY).bit_length(), _MAX_BUCKET_BITS)
        self._shift = np.uint64(64 - bits)
        buckets = (self._keys[1:-1] >> self._shift).view(np.intp)
        sharing = Spans(changes(buckets))
        self._starts = np.zeros(1 << bits, np.min_scalar_type(len(self._keys)))
        self._starts[buckets.take(sharing.starts)] = sharing.starts + 1
        self._steps = int(sharing.sizes.max()) - 1

    def look_up(self, keys: Column, default: int) -> Column:
        places = self._starts.take((keys >> self._shift).view(np.intp)).astype(np.intp)
        for _ in range(self._steps):
            places += self._keys.take(places) < keys
        places *= self._keys.take(places) == keys
        self._values[0] = self._values[-1] = default
        return self._values.take(places)


class ColumnMap(dict[int, int]):
    """A small dictionary that can also be asked about a whole array of unsigned keys."""

    _index: _Index | None = None

    def __setitem__(self, key: int, value: int) -> None:
        self._index = None
        super().__setitem__(key, value)

    def __delitem__(self, key: int) -> None:
        self._index = None
        super().__delitem__(key)

    def look_up(self, keys: Column, default: int) -> Column:
        if not self:
            return np.full(keys.shape, default)
        if keys.size <= _FEW_KEYS + (0 if self._index else len(self)):  # too few to pay for the index
            found = map(self.get, keys.ravel().tolist(), repeat(default))
            return np.fromiter(found, np.int64, keys.size).reshape(keys.shape)
        if self._index is None:
            known, values = np.fromiter(self, np.uint64, len(self)), np.fromiter(self.values(), np.int64, len(self))
            self._index = _Index(key_of(known), values)
        return self._index.look_up(key_of(keys), default)
