"""Sifts a batch's MQTT packets for the segments that can tell something."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from peewit.columns import Column, Columns
from peewit.decode.mqtt.messages import CONNACK
from peewit.decode.mqtt.ports import connection_keys
from peewit.decode.mqtt.routine import ordinary_messages
from peewit.decode.packets import ACK, FIN, RST, SYN, Packets, Payloads

_SAMPLE_BITS = 15  # a client's topic is noted once in this many bits of bytes
_FEW = 512  # segments; with more, asking for each whether it is followed costs more than grouping them


@dataclass
class Telling(Columns):
    row: Column
    key: Column  # of the connection
    from_client: Column
    tls: Column
    sends: Column  # it carries a client's bytes, and neither opens nor closes
    seq: Column
    end: Column  # the sequence number after its bytes
    length: Column
    start: Column  # in the payloads' data
    captured: Column
    sampled: Column
    covered: Column  # bytes of the ordinary messages that it seems to begin with; the last may reach beyond it
    publishes: Column  # among those messages
    routine: Column  # they fill it exactly, and none needs a note

    def is_all_routine_outside(self, followed: Mapping[int, object]) -> bool:
        """A quick test, which may miss, that there is nothing to do but count."""
        count = len(self.row)
        return (
            count <= _FEW and np.count_nonzero(self.routine) == count and followed.keys().isdisjoint(self.key.tolist())
        )


def sift(
    packets: Packets, payloads: Payloads, rows: Column, from_client: Column, tls_port: int | None
) -> tuple[Column, Telling | None]:
    """The rows that show a connection to be open; and those that can tell something, if any can."""
    flags = packets.flags.take(rows)
    tls = np.where(from_client, packets.dst_port.take(rows), packets.src_port.take(rows)) == tls_port
    has_bytes, steady = packets.payload_length.take(rows) > 0, flags & (SYN | FIN | RST | ACK) == ACK
    connected, sends = rows, has_bytes & from_client
    tells = sends.copy()
    # Of all that a broker sends, only its answer to a login matters.
    if len(answers := (has_bytes > (from_client | tls)).nonzero()[0]):
        tells[answers] = payloads.data.take(payloads.start.take(rows.take(answers))) == CONNACK << 4
    if np.count_nonzero(steady) < len(rows):
        handshake, numbered = flags & (SYN | ACK), packets.seq.take(rows) != 0  # a closed port's reset has no number
        acknowledges = handshake == ACK
        connected = rows[acknowledges & ((flags & RST == 0) | numbered)]
        tells &= acknowledges
        tells |= (flags & (FIN | RST) != 0) & (flags & SYN == 0) & numbered
        tells |= (handshake == SYN | ACK) & ~from_client
        sends &= steady
    if not len(at := tells.nonzero()[0]):
        return connected, None
    return connected, _describe(packets, payloads, *(column.take(at) for column in (rows, from_client, tls, sends)))


def _describe(
    packets: Packets, payloads: Payloads, rows: Column, from_client: Column, tls: Column, sends: Column
) -> Telling:
    seq, length = packets.seq.take(rows), packets.payload_length.take(rows)
    start, captured, end = payloads.start.take(rows), payloads.captured.take(rows), seq + length.view(np.uint32)
    covered, publishes = np.zeros(len(rows), np.int32), np.zeros(len(rows), np.uint16)
    for is_tls, chosen in (True, sends & tls), (False, sends > tls):
        if count := np.count_nonzero(chosen):
            at = slice(None) if count == len(rows) else chosen.nonzero()[0]
            covered[at], publishes[at] = ordinary_messages(payloads.data, start[at], captured[at], length[at], is_tls)
    routine, sampled = sends & (covered == length), from_client > tls
    if np.count_nonzero(sampled):
        sampled &= seq ^ end >= 1 << _SAMPLE_BITS
        routine &= ~sampled | (publishes == 0)
    keys = connection_keys(packets, rows, from_client)
    return Telling(
        rows, keys, from_client, tls, sends, seq, end, length, start, captured, sampled, covered, publishes, routine
    )
