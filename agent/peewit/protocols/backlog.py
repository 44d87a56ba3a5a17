"""Sets the packets that the parsers want aside, so that those of several batches are parsed in one go.

A parser's many NumPy calls cost about the same for ten packets as for a thousand, and in most traffic few packets
concern any parser.
"""

import numpy as np

from peewit.columns import Column
from peewit.decode.packets import Packets, Payloads
from peewit.decode.text import joined
from peewit.keys import running_total
from peewit.protocols.reader import ProtocolEvents, ProtocolReader

# With this many packets, or bytes of their payloads, waiting for more gains nothing.
ENOUGH_PACKETS, ENOUGH_BYTES = 20_000, 2 << 20


class Backlog:
    """Events are numbered from the first packet of the batch in hand, so those of earlier ones are negative."""

    def __init__(self, reader: ProtocolReader) -> None:
        self._reader = reader
        self._packets: list[Packets] = []
        self._payloads: list[Payloads] = []  # `start` and `frame` count from the first of all parts
        self._waiting = self._bytes = self._passed = 0  # the last counts every packet since the first that waits

    def add(self, packets: Packets, payloads: Payloads) -> list[ProtocolEvents]:
        """Returns the events of any packets that need wait no longer."""
        rows, sizes = self._reader.wanted(packets, payloads)
        offsets = running_total(sizes.astype(np.intp))
        if 2 * len(rows) >= ENOUGH_PACKETS or 2 * offsets[-1] >= ENOUGH_BYTES:
            return [*self.read(), self._reader.read(packets, payloads)]
        if len(rows):
            data = joined(payloads.data, payloads.start.take(rows), sizes, offsets[:-1])
            starts, numbers = offsets[:-1] + self._bytes, rows + self._passed
            self._packets.append(packets[rows])
            self._payloads.append(Payloads(data, starts, payloads.captured.take(rows), numbers))
            self._waiting, self._bytes = self._waiting + len(rows), self._bytes + len(data)
        events = self.read() if self._waiting >= ENOUGH_PACKETS or self._bytes >= ENOUGH_BYTES else []
        self._passed += len(packets) * bool(self._waiting)
        return events

    def read(self) -> list[ProtocolEvents]:
        """The events of the packets that wait."""
        if not self._waiting:
            return []
        packets = Packets.join(self._packets)
        payloads = Payloads(*map(np.concatenate, zip(*(vars(part).values() for part in self._payloads), strict=True)))
        numbers: Column = payloads.frame - self._passed
        self._packets, self._payloads = [], []
        self._waiting = self._bytes = self._passed = 0
        events = self._reader.read(packets, payloads)
        return [events.each(lambda table: table.replacing(packet=numbers.take(table.packet)))]
