"""Hashed 64-bit keys, and the grouping of rows by them."""

import os
from functools import cached_property, lru_cache

import numpy as np

from peewit.columns import Column

# Secret, so that nobody can craft traffic whose keys collide. No result may depend on the order of keys.
_MULTIPLIERS = [np.array(int.from_bytes(os.urandom(8)) | 1, np.uint64) for _ in range(8)]
_MAX_BUCKET_BITS, _FEW_KEYS = 18, 768
_WINDOW_WIDTHS = 4  # 1, 2, 4 and 8 rows
_WINDOW_FOR_SIZE = np.array([0, 0, 1, 1, 2, 2, 2, 2, 3])  # the widest that fits into a span
_END, _HALF = np.ones(1, bool), np.array(32, np.uint64)


def key_of(*fields: Column) -> Column:
    """One well-mixed key for each row of these unsigned columns."""
    key: Column = fields[0].astype(np.uint64, copy=False) * _MULTIPLIERS[0]
    for field, multiplier in zip(fields[1:], _MULTIPLIERS[1:], strict=False):
        key ^= key >> _HALF
        key += field.astype(np.uint64, copy=False)
        key *= multiplier
    return key


@lru_cache(maxsize=256)
def one_key(*fields: int) -> np.uint64:
    """`key_of` a single row."""
    key: np.uint64 = key_of(*np.array(fields, np.uint64)[:, None])[0]
    return key


def changes(column: Column) -> Column:
    """True for the first row, and for each that differs from the one before."""
    changed = np.empty(len(column), bool)
    changed[:1] = True
    np.not_equal(column[1:], column[:-1], out=changed[1:])
    return changed


def are_first(column: Column, count: int) -> Column:
    """True for the first `count` rows of each value, in a column whose equal values lie together."""
    first = np.ones(len(column), bool)
    np.not_equal(column[count:], column[:-count], out=first[count:])
    return first


def distinct(column: Column) -> Column:
    """Several times faster than `np.unique`, which hashes, and imports `numpy.ma`."""
    column = np.sort(column)
    return column[changes(column)]


def contains(known: Column, values: Column) -> Column:
    """`np.isin`, without its cost for each call."""
    known = np.sort(known)
    return known.take(known.searchsorted(values), mode="clip") == values if len(known) else np.zeros(len(values), bool)


def matches(keys: Column, wanted: Column) -> tuple[Column, Column]:
    """Where the keys are one of some distinct, sorted ones, and which. It is several times faster than searching."""
    if len(keys) <= _FEW_KEYS and len(wanted):
        places = wanted[:-1].searchsorted(keys)
        at = (wanted.take(places) == keys).nonzero()[0]
        return at, places.take(at)
    bits = min(max(len(wanted) * 16, len(keys)).bit_length(), _MAX_BUCKET_BITS)
    shift, shared = np.uint64(64 - bits), len(wanted) + 1
    buckets = (wanted >> shift).view(np.intp)
    holders = np.zeros(1 << bits, np.min_scalar_type(shared))
    holders[buckets] = np.arange(1, shared, dtype=holders.dtype)
    holders[buckets.take((buckets[1:] == buckets[:-1]).nonzero()[0])] = shared
    holders = holders.take((keys >> shift).view(np.intp))
    at = (holders != 0).nonzero()[0]
    keys, places = keys.take(at), holders.take(at).astype(np.intp) - 1
    unsure = (places == len(wanted)).nonzero()[0]
    places[unsure] = wanted[:-1].searchsorted(keys.take(unsure))
    same = (wanted.take(places) == keys).nonzero()[0]
    return at.take(same), places.take(same)


class Spans:
    """Consecutive stretches of rows, each beginning where `first` is true."""

    def __init__(self, first: Column) -> None:
        self.first = first
        edges = np.concatenate((first, _END)).nonzero()[0]
        self.starts, self.stops = edges[:-1], edges[1:]

    @cached_property
    def sizes(self) -> Column:
        return self.stops - self.starts

    @cached_property
    def index(self) -> Column:
        """The span that each row is in."""
        index = self.first.astype(np.intp)
        index[:1] = 0
        return np.add.accumulate(index, out=index)

    @cached_property
    def ranks(self) -> Column:
        """How many rows of its span come before each."""
        return np.arange(len(self.first)) - self.starts.take(self.index)

    def reduce(self, how: np.ufunc, values: Column) -> Column:
        """One value for each span."""
        return how.reduceat(values, self.starts)


class Groups(Spans):
    """Rows sorted by key. Rows with one key stay in their order, and form a span."""

    def __init__(self, keys: Column) -> None:
        # Sorting the keys with the row number in their low bits is several times faster than argsort.
        row_bits = np.uint64((1 << len(keys).bit_length()) - 1)
        packed = keys & ~row_bits
        packed |= np.arange(len(keys), dtype=np.uint64)
        packed.sort()
        packed &= row_bits
        self.order = packed.view(np.int64)
        self._split(keys)
        if np.count_nonzero(self.distinct[1:] < self.distinct[:-1]):  # two keys differ in their low bits alone
            self.order = np.argsort(keys, kind="stable")
            self._split(keys)

    def _split(self, keys: Column) -> None:
        ordered = keys.take(self.order)
        super().__init__(changes(ordered))
        self.distinct = ordered.take(self.starts)

    @property
    def leaders(self) -> Column:
        """The first row with each key."""
        return self.order.take(self.starts)

    @property
    def last_rows(self) -> Column:
        """The last row with each key."""
        return self.order.take(self.stops - 1)

    def unsort(self, values: Column) -> Column:
        """Puts a column of the sorted rows back in the rows' own order."""
        restored = np.empty_like(values)
        restored[self.order] = values
        return restored


def running_total(values: Column) -> Column:
    """Along the last axis and with a leading zero, so that `total[stop] - total[start]` sums a stretch."""
    total = np.empty((*values.shape[:-1], values.shape[-1] + 1), values.dtype)
    total[..., 0] = 0
    np.add.accumulate(values, axis=-1, dtype=values.dtype, out=total[..., 1:])
    return total


def or_of_spans(bits: Column, starts: Column, sizes: Column) -> Column:
    """The OR of each span's bits. `reduceat` makes a call for each, so two overlapping windows cover a short one."""
    windows = np.empty((_WINDOW_WIDTHS, len(bits) + 1), bits.dtype)  # one more, as `reduceat` cannot stop at the end
    windows[0, :-1] = bits
    for power in range(1, _WINDOW_WIDTHS):
        half, narrower = 1 << power - 1, windows[power - 1]
        np.bitwise_or(narrower[:-half], narrower[half:], out=windows[power, :-half])
    powers = _WINDOW_FOR_SIZE.take(sizes, mode="clip")
    first = powers * windows.shape[1] + starts
    found: Column = windows.take(first) | windows.take(first + sizes - (1 << powers))
    if len(long := (sizes > 1 << _WINDOW_WIDTHS).nonzero()[0]):
        edges = starts.take(long).repeat(2)
        edges[1::2] += sizes.take(long)
        found[long] = np.bitwise_or.reduceat(windows[0], edges)[::2]
    return found
