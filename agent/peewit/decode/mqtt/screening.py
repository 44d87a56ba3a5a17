"""Finds the connections that log in, publish and leave within one batch, with nothing amiss."""

import numpy as np

from peewit.columns import Column
from peewit.decode.mqtt.brief import Brief
from peewit.decode.mqtt.connects import connects_at
from peewit.decode.mqtt.messages import CONNACK, DISCONNECT, PUBLISH
from peewit.decode.mqtt.ports import TLS_PORT
from peewit.decode.mqtt.tables import Tables
from peewit.decode.mqtt.telling import Telling
from peewit.decode.packets import FIN, RST, SYN, Packets, gather
from peewit.keys import Spans, running_total

_WORTH_RECOGNISING = 16  # closes; fewer connections are quicker read one by one


def find_brief(packets: Packets, data: Column, told: Telling, connections: Spans, tables: Tables) -> Brief | None:
    """`told` is sorted by connection."""
    flags = packets.flags.take(told.row)
    if np.count_nonzero(flags & (FIN | RST)) < _WORTH_RECOGNISING:
        return None
    return _Screening(data, told, connections).run(packets, flags, tables)


class _Screening:
    """Rules connections out, check by check. A place is a segment's number in `told`."""

    def __init__(self, data: Column, told: Telling, connections: Spans) -> None:
        self._data, self._told, self._connections = data, told, connections
        self._is_brief = np.ones(len(connections.starts), bool)

    def run(self, packets: Packets, flags: Column, tables: Tables) -> Brief | None:
        told, connections, places = self._told, self._connections, np.arange(len(flags))
        shakes_hands, closes = flags & SYN != 0, flags & (FIN | RST) != 0
        speaks = told.from_client & (told.length > 0)

        login, answer = self._first(~shakes_hands), self._first(~told.from_client & ~shakes_hands)
        self._is_brief &= (packets.dst_port.take(told.row.take(login)) != TLS_PORT) & ~closes.take(answer)
        self._rule_out_any(shakes_hands > connections.first)
        name_start, name_stop = self._check_login(login, answer)
        if np.count_nonzero(self._is_brief) * 2 < _WORTH_RECOGNISING:
            return None

        leaving = self._first(closes | self._check_messages(speaks.nonzero()[0], login))
        end = self._first(closes & (told.from_client | (flags & RST != 0)))
        self._is_brief &= told.from_client.take(leaving)
        self._rule_out_any(speaks & (places > end.take(connections.index)))

        # It must not be forgotten while it lasts, nor meet what is remembered of an earlier one.
        rows = [told.row.take(at) for at in (connections.starts, login, answer, leaving, end, connections.stops - 1)]
        first_row, login_row, _, _, end_row, last_row = rows
        opened = self._between(shakes_hands, first_row, login_row)
        joined = self._between(speaks > told.routine, login_row, end_row)
        self._is_brief &= (opened < tables.opening.most) & (joined < tables.streams.most)
        self._is_brief &= self._between(closes, end_row, last_row) < tables.closed.most
        keys = told.key.take(connections.starts)
        self._rule_out_known(keys, tables)
        if not len(at := self._is_brief.nonzero()[0]):
            return None

        last_close = connections.reduce(np.maximum, places * (closes & told.from_client))
        ends = np.where(last_close > 0, told.end.take(last_close), packets.ack.take(end_row))
        return Brief(
            self._is_brief.take(connections.index),
            int(opened.take(at).max()) + 1,
            int(joined.take(at).max()) + 1,
            *(column.take(at) for column in (keys, name_start, name_stop, ends, *rows[:-1])),
        )

    def _check_login(self, login: Column, answer: Column) -> tuple[Column, Column]:
        """Gives where each client id starts and stops."""
        told, length = self._told, self._told.length.take(login)
        sound, name_start, name_stop = connects_at(self._data, told.start.take(login), length)
        self._is_brief &= sound & told.sends.take(login) & (told.captured.take(login) == length)
        first, size, _, code = gather(self._data, told.start.take(answer), 4).T
        self._is_brief &= (first == CONNACK << 4) & (size >= 2) & (size < 128) & (code == 0)
        self._is_brief &= told.captured.take(answer) >= 4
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
        stop = length.cumsum()  # as if they were all one stream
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
