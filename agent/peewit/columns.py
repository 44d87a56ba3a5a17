"""The batch type that every stage passes on: equally long NumPy columns with names."""

import mmap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from itertools import chain
from typing import Annotated, Any, Self, dataclass_transform

import numpy as np
from numpy.typing import DTypeLike, NDArray

Column = NDArray[Any]
# Declared with these, a batch can be allocated before it is filled.
Bool = Annotated[Column, np.bool_]
Int8 = Annotated[Column, np.int8]
Int32 = Annotated[Column, np.int32]
Int64 = Annotated[Column, np.int64]
UInt8 = Annotated[Column, np.uint8]
UInt16 = Annotated[Column, np.uint16]
UInt32 = Annotated[Column, np.uint32]
UInt64 = Annotated[Column, np.uint64]
SECOND = 1_000_000_000  # times are int64 nanoseconds
_TUPLES_AT_ONCE = 2048
_LEAST_RUN = 600  # rows


def untouched(count: int, kind: DTypeLike) -> Column:
    """A column that takes memory only as it is written. One from the heap would take pages that others had used."""
    if np.dtype(kind) == object:
        return np.zeros(count, object)
    return np.frombuffer(mmap.mmap(-1, count * np.dtype(kind).itemsize, access=mmap.ACCESS_COPY), kind)


def slices(count: int, most: int) -> Iterator[slice]:
    """Slices that cover `count` rows in order, at most `most` at a time."""
    return (slice(first, first + most) for first in range(0, count, most))


def as_tuples(*columns: Column) -> Iterator[tuple[Any, ...]]:
    """The rows in Python's own numbers, which are made a few at a time, as each takes 32 bytes or more."""
    parts = ((column[some].tolist() for column in columns) for some in slices(len(columns[0]), _TUPLES_AT_ONCE))
    return chain.from_iterable(zip(*part, strict=True) for part in parts)


@dataclass_transform(eq_default=False, field_specifiers=(field,))
@dataclass(eq=False, repr=False)
class Columns:
    """Each subclass is a dataclass whose fields are all columns of one length."""

    def __init_subclass__(cls) -> None:
        dataclass(cls, eq=False, repr=False)  # generating those methods would slow the start

    @classmethod
    def blank(cls, count: int, allocate: Callable[[int, DTypeLike], Column] = np.zeros) -> Self:
        return cls(**{one.name: allocate(count, one.type.__metadata__[0]) for one in fields(cls)})  # type: ignore[union-attr]

    @classmethod
    def from_columns(cls, columns: dict[str, Column]) -> Self:
        """From all of its columns, by name. For a few rows, `__init__` would take as long as making those."""
        batch = object.__new__(cls)
        batch.__dict__ = columns
        return batch

    def replacing(self, **columns: Column) -> Self:
        return self.from_columns(self.__dict__ | columns)

    def __len__(self) -> int:
        for column in self.__dict__.values():
            return len(column)
        return 0

    def __getitem__(self, which: slice | Column) -> Self:
        if isinstance(which, slice):
            return self.from_columns({name: column[which] for name, column in self.__dict__.items()})
        rows = which.nonzero()[0] if which.dtype == bool else which
        return self.from_columns({name: column.take(rows, 0) for name, column in self.__dict__.items()})

    def leaving_out(self, rows: Column) -> Self:
        """The rows are in order. Where they are few, the runs between them are copied whole."""
        if len(rows) * _LEAST_RUN > len(self):
            return self[np.delete(np.arange(len(self)), rows)]
        runs = list(map(slice, [0, *(rows + 1).tolist()], [*rows.tolist(), None]))
        return self.from_columns(
            {name: np.concatenate([column[run] for run in runs]) for name, column in vars(self).items()}
        )

    def put(self, start: int, part: Self) -> None:
        """Overwrites the rows from `start` on."""
        for name, column in vars(part).items():
            getattr(self, name)[start : start + len(column)] = column

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The parts end to end, in newly allocated columns."""
        columns = list(map(vars, parts))
        return cls.from_columns({name: np.concatenate([part[name] for part in columns]) for name in columns[0]})
