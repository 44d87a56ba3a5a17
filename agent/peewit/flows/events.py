"""Keeps protocol events until their packets' window is complete, and then ties each to its flow record."""

from collections.abc import Iterable
from itertools import chain

import numpy as np

from peewit.flows.grouping import Grouped
from peewit.protocols.events import NO_FLOW, Events
from peewit.protocols.reader import ProtocolEvents

_HELD, _DUPLICATE = NO_FLOW - 1, NO_FLOW - 2


class EventQueue:
    """Events are numbered by packet as `PacketBuffer` lays those out: first the held packets, then the waiting."""

    def __init__(self) -> None:
        self._parts: dict[str, list[Events]] = {name: [] for name in vars(ProtocolEvents())}
        self._packets = 0
        self.size = 0  # bytes

    def add(self, events: Iterable[ProtocolEvents], packets: int) -> None:
        """Takes in events that are numbered from the first of the next so many packets."""
        for name, table in chain.from_iterable(vars(some).items() for some in events):
            if len(table):
                self._parts[name].append(table.replacing(packet=table.packet + self._packets))
                self.size += _size(table)
        self._packets += packets

    def take(self, grouped: Grouped) -> ProtocolEvents:
        """The events of a span of packets, less those of duplicates. Those of its held packets also come again."""
        count, held = len(grouped.span.packets), grouped.held
        due = {}
        for name, parts in self._parts.items():
            if parts:
                due[name], later = _split(parts, count)
                parts[:] = [part.replacing(packet=part.packet - (count - len(held))) for part in later]
        self._packets -= count - len(held)
        if due:
            flows = grouped.records()
            flows[held], flows[grouped.duplicates] = _HELD, _DUPLICATE
        for name, table in due.items():
            table = table.replacing(flow=flows.take(table.packet))
            if len(table) and table.flow.min() < NO_FLOW:
                if len(again := table[table.flow == _HELD]):
                    self._parts[name].insert(0, again.replacing(packet=held.searchsorted(again.packet)))
                table = table[table.flow != _DUPLICATE] if len(grouped.duplicates) else table
                table = table.replacing(flow=np.maximum(table.flow, NO_FLOW))
            due[name] = table
        self.size = sum(_size(part) for parts in self._parts.values() for part in parts)
        return ProtocolEvents(**due)  # type: ignore[arg-type]


def _size(table: Events) -> int:
    return sum([column.nbytes for column in vars(table).values()])


def _split(parts: list[Events], count: int) -> tuple[Events, list[Events]]:
    """The events of the first so many packets, and the rest. Uses up the parts, so that no column is held twice."""
    kind, due, later = type(parts[0]), [], []
    for part in parts:
        if (stop := part.packet.searchsorted(count)) < len(part):
            later.append(part[np.arange(stop, len(part))])  # a view would keep the whole part alive
            part = part[:stop]
        due.append(dict(vars(part)))
    parts.clear()
    del part
    if len(due) == 1:
        return kind.from_columns(due[0]), later
    return kind.from_columns({name: np.concatenate([one.pop(name) for one in due]) for name in list(due[0])}), later
