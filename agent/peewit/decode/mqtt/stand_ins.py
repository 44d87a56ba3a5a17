"""Brief connections take room in the reader's tables as others do. Else what is forgotten would depend on batches."""

from bisect import bisect_left
from dataclasses import dataclass
from itertools import islice, repeat
from typing import Any, Self

import numpy as np

from peewit.columns import Column, Columns
from peewit.decode.mqtt.brief import Brief
from peewit.decode.mqtt.sessions import Session
from peewit.decode.mqtt.tables import Table, Tables

# Nothing that follows can change a session that was answered and that its client has left, so one serves for all.
_LEFT = Session(first_seq=0, answered=True, closed_by=True)
_NEVER = 1 << 62


@dataclass
class _Edits(Columns):
    row: Column
    table: Column
    key: Column
    entry: Column  # None takes the key out

    @classmethod
    def of(cls, table: Table[int, Any], rows: Column, keys: Column, entries: Column | bool | None) -> Self:
        return cls(rows, np.full(len(rows), table, object), keys, np.full(len(rows), entries, object))


class StandIns:
    def __init__(self, brief: Brief | None, tables: Tables, others: int) -> None:
        """`others` is the number of the batch's other connections."""
        self.next_row = _NEVER
        if not brief:
            return
        (opening, streams, closed), keys = tables, brief.keys
        parts = [_Edits.of(closed, brief.end_rows, keys, np.fromiter(zip(brief.ends.tolist(), repeat(_LEFT)), object))]
        for table, most_at_once, entered, left in (
            (opening, brief.most_opening, brief.first_rows, brief.login_rows),
            (streams, brief.most_open, brief.login_rows, brief.end_rows),
        ):
            if len(table) + others + most_at_once > table.most:  # else they come and go without a trace
                at = entered < left
                parts += _Edits.of(table, entered[at], keys[at], True), _Edits.of(table, left[at], keys[at], None)
        edits = _Edits.join(parts)
        edits = edits[edits.row.argsort()]
        self._edits = zip(edits.table.tolist(), edits.key.tolist(), edits.entry.tolist(), strict=True)
        self._rows, self._done = [*edits.row.tolist(), _NEVER], 0
        self.next_row = self._rows[0]

    def catch_up(self, row: int) -> None:
        """Makes the edits that come before this row."""
        if row <= self.next_row:
            return
        first, self._done = self._done, bisect_left(self._rows, row, self._done)
        self.next_row = self._rows[self._done]
        for table, key, entry in islice(self._edits, self._done - first):
            if entry:
                table.remember(key, entry)
            else:
                del table[key]
