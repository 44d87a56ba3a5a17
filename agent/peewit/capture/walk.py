"""Finds where length-prefixed records start, without running Python for each of them.

Each record's place follows from the size of the one before, so the walk is serial by nature. It is made parallel so:

1. The buffer is cut into stretches of about 5 kB. In each, the file format guesses where one record starts.
2. A cursor is put on each guess, and NumPy advances all cursors together, one record a step, until each has reached
   the place where the next cursor began (`_race`).
3. A payload can imitate a record, so a guess may be false, and the places that the cursors visited are only candidates.
   A run of candidates is accepted when the chain from the true first record lands on it: from there on, the cursor
   took the same steps as a serial walk would.
4. The gaps between accepted runs are walked one record at a time (`_walk_in_order`).

The result is always that of a serial walk. Bad guesses cost only time. Small buffers are walked serially, and a buffer
whose records all have one size needs no walk.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from peewit.columns import Column
from peewit.keys import changes

STRETCH = 5116  # bytes
SEARCHED = 320  # bytes of each stretch searched for a start; large records may have none there, but are quick to walk
FEWEST_CURSORS = 8  # with fewer, a step of NumPy costs more than walking each in Python
STEPS_A_ROUND = 16
_MANY_CURSORS = 100
_MIN_PARALLEL_BYTES = 1 << 18  # bytes
_MIN_SERIAL_BYTES = 1600  # bytes

# Takes the buffer, the offset of a true record and the stretches' offsets. Gives at most one likely start a stretch.
Guess = Callable[[Column, int, Column], Column]


@dataclass(frozen=True)
class RecordLayout:
    """How a record states its size."""

    order: str  # "<" or ">"
    size_at: int  # offset of the u32 that holds it
    overhead: int  # bytes of the record which that number leaves out
    smallest: int


def walk(data: Column, begin: int, end: int, layout: RecordLayout, guess: Guess | None) -> tuple[Column, int]:
    """The offsets of the records from `begin` on, and that of the first which is incomplete.

    A record that claims less than the smallest size may end the walk or be returned, and nothing after it is sound.
    """
    if guess is None or end - begin < _MIN_PARALLEL_BYTES:
        return _walk_in_order(data, begin, end, end, layout)
    sizes: Column = np.ndarray((end + 1,), layout.order + "u4", data, layout.size_at, (1,))
    # Under a flood, or with a short snap length, every record may be of one size.
    size = int(sizes[begin]) + layout.overhead
    if layout.smallest <= size <= end - begin:
        alike = sizes[begin : end - size + 1 : size]
        if (alike[:8] == alike[0]).all() and (alike == alike[0]).all():
            stop = begin + len(alike) * size
            rest, at = _walk_in_order(data, stop, end, end, layout)
            return np.append(np.arange(begin, stop, size), rest), at
    guesses = guess(data, begin, np.arange(begin + STRETCH, end - 2 * SEARCHED, STRETCH))
    if len(guesses) < FEWEST_CURSORS:
        return _walk_in_order(data, begin, end, end, layout)
    candidates = _race(data, sizes, np.append(begin, guesses), end, layout)
    # A run of candidates ends where a cursor missed the next one's start. Its last record is left to the walk in order.
    lasts = candidates.searchsorted(guesses) - 1
    missed = candidates[lasts] + sizes[candidates[lasts]] + layout.overhead != guesses
    run_ends = np.append(lasts[missed], len(candidates) - 1)

    pieces, at = [], begin
    while True:
        first = candidates.searchsorted(at)
        if first < len(candidates) and candidates[first] == at:
            last = run_ends[run_ends.searchsorted(first)]
            pieces.append(candidates[first:last])
            at, first = int(candidates[last]), last + 1
        # Walk a minimum distance before looking for a candidate again, so that many false ones cost little.
        until = max(int(candidates[first]), at + _MIN_SERIAL_BYTES) if first < len(candidates) else end + 1
        piece, at = _walk_in_order(data, at, until, end, layout)
        pieces.append(piece)
        if at < until:
            return np.concatenate(pieces), at


def _race(data: Column, sizes: Column, cursors: Column, end: int, layout: RecordLayout) -> Column:
    """Every offset visited as each cursor advances to where the next one began, in rising order."""
    limits, size_bytes = np.append(cursors[1:], end), data[layout.size_at :]
    trails, overhead = [], np.array(layout.overhead)  # NumPy would convert a Python number in every step
    may_stand_still = layout.overhead < layout.smallest  # a cursor on a false guess can read a size of zero
    while len(cursors) >= FEWEST_CURSORS:
        trail = np.empty((STEPS_A_ROUND + 1, len(cursors)), np.intp)
        trail[0] = cursors
        for step in trail[1:]:
            if len(cursors) >= _MANY_CURSORS:
                size_bytes.take(cursors)  # fetches them into the cache together; `sizes` would wait for each in turn
            step[:] = sizes[cursors]
            if may_stand_still:
                np.maximum(step, layout.smallest, out=step)
            if layout.overhead:
                step += overhead
            step += cursors
            cursors = np.minimum(step, limits, out=step)
        trails.append(trail[:-1])
        running = (cursors < limits).nonzero()[0]
        cursors, limits = cursors.take(running), limits.take(running)
    # A cursor's steps are in order already. A cursor that has finished repeats the next cursor's start.
    legs = np.concatenate(trails, axis=1)
    offsets: Column = legs.T.take(legs[0].argsort(kind="stable"), axis=0).ravel()
    offsets = offsets[changes(offsets)]
    return offsets[: offsets.searchsorted(end)]


def _walk_in_order(data: Column, at: int, until: int, end: int, layout: RecordLayout) -> tuple[Column, int]:
    read_size = struct.Struct(f"{layout.order}{layout.size_at}xI").unpack_from
    view, overhead, smallest = data.data, layout.overhead, layout.smallest
    starts = []
    while at < until:
        size = read_size(view, at)[0] + overhead
        if size < smallest or at + size > end:
            break
        starts.append(at)
        at += size
    return np.array(starts, np.intp), at
