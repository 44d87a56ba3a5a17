"""Turns the segments of MQTT connections into events."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from peewit.columns import Column
from peewit.decode.packets import ACK, FIN, RST, SYN, Packets, Payloads
from peewit.protocols.logins import Logins
from peewit.protocols.mqtt import sessions
from peewit.protocols.mqtt.connections import FOREVER, PLAIN, TLS, Batch, ConnectionTable
from peewit.protocols.mqtt.events import MqttFaults, MqttPublishes, MqttSegments, MqttSessions, MqttSubscribes
from peewit.protocols.mqtt.framing import CONNACK, MqttFraming, TlsFraming
from peewit.protocols.mqtt.messages import read_plain
from peewit.protocols.mqtt.ports import Ports
from peewit.protocols.mqtt.refusals import Refusals
from peewit.protocols.mqtt.streams import Reassembler, Segments, finish, new_bytes
from peewit.tables import LastSeen

_MAX_TOPICS = 8192
# The reader runs ahead of the flow meter's rounds, so its tables forget by its own count of segments.
_SEGMENTS_A_ROUND = 24_576


class MqttTables(NamedTuple):
    segments: MqttSegments
    sessions: MqttSessions
    publishes: MqttPublishes
    subscribes: MqttSubscribes
    faults: MqttFaults
    logins: Logins


class MqttReader:
    def __init__(self, ports: Collection[int]) -> None:
        self.ports, self.has_seen_any = Ports(ports), False
        self._connections, self._refusals = ConnectionTable(self.ports), Refusals()
        self._topics = LastSeen(_MAX_TOPICS, FOREVER, 1)
        self.tables = [self._connections.table, self._refusals.table, self._topics.table]
        for table in self.tables:
            table.is_trimmed_by_owner = True
        self._reassemblers = {PLAIN: Reassembler(MqttFraming()), TLS: Reassembler(TlsFraming())}
        self._segments = 0  # read so far

    def read(self, packets: Packets, payloads: Payloads, is_tcp: Column, likely: Column) -> MqttTables:
        """`likely` are the rows whose payload begins as a CONNECT does."""
        rows, from_client = self.ports.select(packets, payloads, is_tcp, likely)
        segments, found = MqttSegments.none(), []
        if len(rows):
            self.has_seen_any, published = True, np.zeros(len(packets), np.uint16)
            connected, at = _sift(packets, payloads, rows, from_client)
            while len(some := at[: _SEGMENTS_A_ROUND - self._segments % _SEGMENTS_A_ROUND]):
                chosen = rows.take(some), from_client.take(some)
                with self._connections.batch(packets, payloads, *chosen, self._segments + 1) as batch:
                    self._read_clients(batch, published)
                    sessions.read_outcomes(batch, self._refusals)
                found += batch.events
                at, self._segments = at[len(some) :], self._segments + len(some)
                for table in self.tables if self._segments % _SEGMENTS_A_ROUND == 0 else ():
                    table.trim(self._segments, 1)
            segments = MqttSegments(connected, published.take(connected))
        kinds = MqttSessions, MqttPublishes, MqttSubscribes, MqttFaults, Logins
        return MqttTables(segments, *(kind.in_order([one for one in found if type(one) is kind]) for kind in kinds))  # type: ignore[arg-type, misc]

    def _read_clients(self, batch: Batch, published: Column) -> None:
        """Also fills in how many messages each packet publishes."""
        state, packets, payloads, rows = batch.state, batch.packets, batch.payloads, batch.sends
        columns, packet = (packets.seq, packets.payload_length, payloads.start, payloads.captured), batch.packet[rows]
        seq, length, start, captured = (column.take(packet).astype(np.intp, copy=False) for column in columns)
        segments = new_bytes(state, Segments(rows, batch.connection.take(rows), seq, length, start, captured, rows))
        modes = state.mode.take(segments.connection)
        for mode, reassembler in self._reassemblers.items():
            if len(chosen := (modes == mode).nonzero()[0]):
                some = segments if len(chosen) == len(segments) else segments[chosen]
                for found in reassembler.read(state, some, payloads.data):
                    published[batch.packet.take(found.segments.row)] = np.minimum(found.published, 0xFFFF)
                    if mode == PLAIN:
                        read_plain(batch, found, self._topics)
                if mode == TLS:
                    sessions.read_tls(batch, some)
        finish(state, segments)


def _sift(packets: Packets, payloads: Payloads, rows: Column, from_client: Column) -> tuple[Column, Column]:
    """The rows that show a connection to be open, and the places of those that can change its state."""
    flags, matters = packets.flags.take(rows) & (SYN | FIN | RST | ACK), payloads.captured.take(rows) > 0
    # Of all that a broker sends, only its answer to a login matters.
    answers = (matters > from_client).nonzero()[0]
    matters[answers] = payloads.data.take(payloads.start.take(rows.take(answers))) == CONNACK << 4
    if np.count_nonzero(flags != ACK):
        is_numbered = packets.seq.take(rows) != 0  # a closed port's reset has no number
        acknowledges = (flags & (SYN | ACK) == ACK) & ((flags & RST == 0) | is_numbered)
        matters &= acknowledges
        matters |= (flags & (FIN | RST) != 0) & (flags & SYN == 0) & is_numbered
        matters |= (flags == SYN | ACK) & ~from_client
        rows = rows[acknowledges]
    return rows, matters.nonzero()[0]
