"""What the MQTT reader tells detection beyond its marks: the rare events that need a name."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from peewit.columns import Column, Columns
from peewit.keys import changes

LONGEST_NAME = 128  # bytes kept of a client id or a topic


class Event(IntEnum):
    CONNECTS = auto()
    PUBLISHES = auto()  # a sample of the messages, and every large one
    SUBSCRIBES_WIDELY = auto()
    MALFORMED = auto()
    SPEAKS_OUT_OF_TURN = auto()  # the connection opens with something other than a CONNECT
    LEAVES = auto()
    FOLLOWS_BROKER_OUT = auto()  # the client closes after the broker did, so it was alive when it was dropped
    ACCEPTED = auto()
    DROPPED = auto()


FIRST_FROM_BROKER = Event.ACCEPTED  # the events before it are noted on a client's packets


class Note(NamedTuple):
    event: Event
    client: bytes | None  # its id; None if the CONNECT was not seen
    text: bytes = b""  # the topic, the filter, or what is malformed
    size: int = 0


Noted = dict[int, list[Note]]  # by row


@dataclass
class Notes(Columns):
    """Many of them, as columns."""

    packet: Column
    event: Column
    client: Column
    text: Column
    size: Column

    @classmethod
    def of(cls, noted: Noted) -> Self:
        packets = [row for row, notes in noted.items() for _ in notes]
        fields = zip(*chain.from_iterable(noted.values()), strict=True) if noted else [()] * len(Note._fields)
        return cls(*map(np.array, (packets, *fields), (np.intp, np.uint8, object, object, np.int64)))

    @classmethod
    def alike(
        cls, event: Event, packets: Column, clients: Column, texts: Column | None = None, sizes: Column | int = 0
    ) -> Self:
        count = len(packets)
        texts = np.full(count, b"", object) if texts is None else texts
        return cls(packets, np.full(count, event, np.uint8), clients, texts, np.full(count, sizes, np.int64))


NO_NOTES = Notes.of({})


class NoteQueue:
    """Notes wait here until their packets, which are marked NOTED, are judged."""

    def __init__(self) -> None:
        self._waiting = NO_NOTES  # `packet` counts the noted packets
        self._added = self._taken = 0

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, parts: Sequence[Notes]) -> Column:
        """Takes in a batch's notes, and gives their rows. Those on one packet keep their order."""
        notes = Notes.join(parts)
        notes = notes[notes.packet.argsort(kind="stable")]
        rows, notes.packet = notes.packet, changes(notes.packet).cumsum() + (self._added - 1)
        self._added = int(notes.packet[-1]) + 1
        self._waiting = Notes.join([self._waiting, notes]) if len(self._waiting) else notes
        return rows

    def take(self, rows: Column) -> Notes:
        """The notes on the next noted packets, which now have these rows."""
        if not len(rows):
            return NO_NOTES
        first, self._taken = self._taken, self._taken + len(rows)
        count = self._waiting.packet.searchsorted(self._taken)
        notes, self._waiting = self._waiting[:count], self._waiting[count:]
        notes.packet = rows.take(notes.packet - first)
        return notes
