"""Writes columns as CSV or as lines of JSON, with Arrow's writer."""

import io
from collections.abc import Iterable, Iterator, Mapping
from typing import BinaryIO

import numpy as np
from arro3.core import Array, DataType, Table
from arro3.io import write_csv, write_ndjson

from peewit.columns import Column

_ROWS_AT_ONCE = 4096


def _as_arrow(column: Column) -> Array:
    if column.dtype.kind in "iuf":
        return Array.from_numpy(np.ascontiguousarray(column))
    return Array(column.tolist(), DataType.string())


def write_tables(tables: Iterable[Mapping[str, Column]], stream: BinaryIO, as_json: bool) -> Iterator[int]:
    """Writes the tables under the first one's header, and yields the number of rows in each."""
    for number, columns in enumerate(tables):
        count = len(next(iter(columns.values())))
        for first in range(0, count or 1, _ROWS_AT_ONCE):
            text = io.BytesIO()  # Arrow would turn the stream's own errors, such as a closed pipe, into its own
            part = Table.from_pydict(
                {name: _as_arrow(column[first:][:_ROWS_AT_ONCE]) for name, column in columns.items()}
            )
            if as_json:
                write_ndjson(part, text)
            else:
                write_csv(part, text, header=number == first == 0)
            stream.write(text.getbuffer())
        stream.flush()
        yield count
