"""Reads in bulk the connections that log in, publish and leave within one batch, with nothing amiss."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from peewit.columns import Column
from peewit.decode import marks as mark
from peewit.decode.marks import Marks
from peewit.decode.mqtt.connects import connects_at
from peewit.decode.mqtt.messages import CONNACK, DISCONNECT, PUBLISH
from peewit.decode.mqtt.notes import LONGEST_NAME, Event, Notes
from peewit.decode.mqtt.ports import TLS_PORT
from peewit.decode.mqtt.routine import publishes_at
from peewit.decode.mqtt.tables import Table
from peewit.decode.mqtt.telling import Telling
from peewit.decode.packets import FIN, RST, SYN, Packets, gather
from peewit.keys import Spans, changes, running_total

_WORTH_RECOGNISING = 16  # connections; fewer are quicker read one by one

Tables = tuple[Table[int, Any], Table[int, Any], Table[int, Any]]  # of opening, open and closed connections


class Brief:
    """A place is a segment's number in `told`. Columns of places have one for each connection."""

    @classmethod
    def among(cls, packets: Packets, data: Column, told: Telling, connections: Spans, tables: Tables) -> Self | None:
        flags = packets.flags.take(told.row)
        if np.count_nonzero(flags & (FIN | RST)) < _WORTH_RECOGNISING:
            return None
        brief = cls(packets, data, told, connections, flags, tables)
        return brief if len(brief.keys) else None

    def __init__(
        self, packets: Packets, data: Column, told: Telling, connections: Spans, flags: Column, tables: Tables
    ) -> None:
        self._data, self._told, self._connections = data, told, connections
        self._is_brief = np.ones(len(connections.starts), bool)
        shakes_hands, self._closes = flags & SYN != 0, flags & (FIN | RST) != 0
        speaks = told.from_client & (told.length > 0)

        login = self._first(~shakes_hands)
        self._is_brief &= packets.dst_port.take(told.row.take(login)) != TLS_PORT
        self._rule_out_any(shakes_hands > connections.first)
        answer = self._first(~told.from_client & ~shakes_hands)
        name_start, name_stop = self._check_login(login, answer)
        disconnects = self._check_messages(speaks.nonzero()[0], login)

        leaving = self._first(self._closes | disconnects)
        end = self._first(self._closes & (told.from_client | (flags & RST != 0)))
        self._is_brief &= told.from_client.take(leaving)
        self._rule_out_any(speaks & (np.arange(len(told)) > end.take(connections.index)))

        # It must not be forgotten while it lasts, nor meet what is remembered of an earlier one.
        opening, streams, closed = tables
        rows = [told.row.take(places) for places in (connections.starts, login, end, connections.stops - 1)]
        opened = self._between(shakes_hands, rows[0], rows[1])
        joined = self._between(speaks > told.routine, rows[1], rows[2])
        self._is_brief &= (opened < opening.most) & (joined < streams.most)
        self._is_brief &= self._between(self._closes, rows[2], rows[3]) < closed.most
        keys = told.key.take(connections.starts)
        self._rule_out_known(keys, tables)

        at = self._is_brief.nonzero()[0]
        self._inside = self._is_brief.take(connections.index)
        self.others = (~self._inside).nonzero()[0]
        self.keys = keys.take(at)
        self.first_rows, self.login_rows, self.end_rows = (column.take(at) for column in rows[:3])
        self.most_opening, self.most_open = (int(column.take(at).max(initial=0)) + 1 for column in (opened, joined))
        self._answer_rows, self._leaving_rows = told.row.take(answer.take(at)), told.row.take(leaving.take(at))
        self._names = _texts(data, name_start.take(at), name_stop.take(at))
        # Where the client's bytes ended: by its last close, or else by the broker's reset.
        last = np.maximum.reduceat(np.arange(len(told)) * (self._closes & told.from_client), connections.starts).take(
            at
        )
        self.ends = np.where(last > 0, told.end.take(last), packets.ack.take(self.end_rows))

    def mark(self, found: Marks) -> None:
        told = self._told
        found.marks[told.row[self._closes & self._inside]] |= mark.MQTT
        found.messages[told.row[self._inside]] = told.publishes[self._inside]

    def notes(self) -> Iterator[Notes]:
        told, named = self._told, self._names.astype(bool)
        yield Notes.alike(Event.CONNECTS, self.login_rows, self._names)
        yield Notes.alike(Event.ACCEPTED, self._answer_rows[named], self._names[named])
        at = (self._inside & (told.publishes > 0) & ~told.routine).nonzero()[0]
        if len(at := at[changes(told.key.take(at)) | told.sampled.take(at)]):
            start = told.start.take(at)
            sizes, topic_start, topic_stop = publishes_at(self._data, start, told.captured.take(at))
            names = self._names.take(self.keys.searchsorted(told.key.take(at)))
            topics = _texts(self._data, start + topic_start, start + topic_stop)
            yield Notes.alike(Event.PUBLISHES, told.row.take(at), names, topics, sizes)
        yield Notes.alike(Event.LEAVES, self._leaving_rows, self._names)

    def _check_login(self, login: Column, answer: Column) -> tuple[Column, Column]:
        """Gives where each client id starts and stops."""
        told, length = self._told, self._told.length.take(login)
        sound, name_start, name_stop = connects_at(self._data, told.start.take(login), length)
        self._is_brief &= sound & told.sends.take(login) & (told.captured.take(login) == length)
        first, size, _, code = gather(self._data, told.start.take(answer), 4).T
        self._is_brief &= (first == CONNACK << 4) & (size >= 2) & (size < 128) & (code == 0)
        self._is_brief &= (told.captured.take(answer) >= 4) & ~self._closes.take(answer)
        return name_start, name_stop

    def _check_messages(self, at: Column, login: Column) -> Column:
        """Checks that these segments, the clients', hold only ordinary messages. Gives those with a DISCONNECT."""
        told = self._told
        is_login = at == login.take(self._connections.index.take(at))
        start, length, covered = told.start.take(at), told.length.take(at), told.covered.take(at)
        first, size = gather(self._data, start + np.minimum(covered, told.captured.take(at)), 2).T
        leaves = (first == DISCONNECT << 4) & (size < 128) & (covered + size + 2 == length)
        leaves &= told.captured.take(at) == length
        # A segment that begins with no message must lie in the rest of the last one.
        stop = length.cumsum()
        begins = is_login | leaves | (covered > 0)
        reach = stop + np.where(is_login | leaves, 0, covered - length)
        reach = reach.take(np.maximum.accumulate(np.arange(len(at)) * begins))
        sound = reach >= stop
        sound[1:] &= told.seq.take(at[1:]) == told.end.take(at[:-1])
        sound[1:] &= ~begins[1:] | (reach[:-1] == stop[:-1])
        # A topic is noted from a segment's first message.
        sound &= told.routine.take(at) | (told.publishes.take(at) == 0) | (self._data.take(start) >> 4 == PUBLISH)
        self._is_brief[self._connections.index.take(at[~(sound | is_login)])] = False
        disconnects = np.zeros(len(told), bool)
        disconnects[at] = leaves
        return disconnects

    def _first(self, chosen: Column) -> Column:
        """The first such place of each connection. One without any is not brief."""
        places, starts = chosen.nonzero()[0], self._connections.starts
        first = np.append(places, len(chosen)).take(running_total(chosen.astype(np.intp)).take(starts))
        has_any = first < self._connections.stops
        self._is_brief &= has_any
        return np.where(has_any, first, starts)

    def _rule_out_any(self, amiss: Column) -> None:
        self._is_brief[self._connections.index[amiss]] = False

    def _rule_out_known(self, keys: Column, tables: Tables) -> None:
        at = self._is_brief.nonzero()[0]
        listed = keys.take(at).tolist()
        for table in tables:
            if table and not table.keys().isdisjoint(listed):
                self._is_brief[at[np.fromiter(map(table.__contains__, listed), bool)]] = False

    def _between(self, chosen: Column, after: Column, through: Column) -> Column:
        """How many such segments, of any connection, lie after the one row and up to the other."""
        counts = np.bincount(self._told.row[chosen], minlength=self._told.row.max() + 1).cumsum()
        return counts.take(through) - counts.take(after)


def _texts(data: Column, start: Column, stop: Column) -> Column:
    buffer, spans = data.data, zip(start.tolist(), np.minimum(stop, start + LONGEST_NAME).tolist(), strict=True)
    return np.array([buffer[start:stop].tobytes() for start, stop in spans], object)
