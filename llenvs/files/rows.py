"""What every source of rows offers."""

import operator
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, chain, groupby
from typing import Any, TypeAlias, overload

from llenvs.errors import InputError

Row: TypeAlias = dict[str, Any]


class Rows(Sequence[Row]):
    """Rows that can be pickled, and read from any thread or forked process.

    `columns` holds every name that some row has. A row lacks the names that its source left out. In a CSV file or a
    sheet (`is_table`), no cell holds a list or a mapping. `delimiter` is that of a CSV file.
    """

    name: str
    columns: tuple[str, ...]
    is_table = False
    delimiter = ""

    @abstractmethod
    def _read(self, start: int, stop: int) -> list[Row]:
        """The rows from `start` up to `stop`, which are in range."""

    def where(self, index: int) -> str:
        """The place of a row, for a message."""
        return f"{self.name}, row {range(len(self))[index] + 1}"

    @overload
    def __getitem__(self, index: int) -> Row: ...

    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...

    def __getitem__(self, index: int | slice) -> Row | list[Row]:
        if isinstance(index, slice):
            span = range(len(self))[index]
            return self._read(span.start, span.stop) if span and span.step == 1 else [self[i] for i in span]
        start = range(len(self))[operator.index(index)]
        return self._read(start, start + 1)[0]

    def take(self, indices: Sequence[int]) -> list[Row]:
        """The rows at `indices`. Those that follow one another are read together, which is several times faster."""
        rows: list[Row] = []
        for offset, run in groupby(range(len(indices)), lambda place: indices[place] - place):
            start = len(rows) + offset
            rows += self._read(start, range(len(self))[start + len(list(run)) - 1] + 1)
        return rows

    def __iter__(self) -> Iterator[Row]:
        return chain.from_iterable(self[start : start + 256] for start in range(0, len(self), 256))

    def __repr__(self) -> str:
        return f"<{len(self)} rows of {self.name}: {', '.join(self.columns)}>"


class ListRows(Rows):
    """Rows that are in memory already."""

    def __init__(self, rows: Iterable[Mapping[str, Any]], name: str) -> None:
        self.name = name
        self._rows: list[Row] = []
        for number, row in enumerate(rows, 1):
            if not isinstance(row, Mapping):
                raise InputError(f'{name}, row {number}: expected {{"question": ...}}, not a {type(row).__name__}.')
            self._rows.append({str(column): value for column, value in row.items()})
        self.columns = tuple(dict.fromkeys(chain.from_iterable(self._rows)))

    def __len__(self) -> int:
        return len(self._rows)

    def _read(self, start: int, stop: int) -> list[Row]:
        return [dict(row) for row in self._rows[start:stop]]


class JoinedRows(Rows):
    """The shards of one data set, end to end."""

    def __init__(self, parts: Iterable[Rows], name: str) -> None:
        self.name = name
        self._parts = list(parts)
        self._starts = [0, *accumulate(map(len, self._parts))]
        self.columns = tuple(dict.fromkeys(chain.from_iterable(part.columns for part in self._parts)))
        if self._parts:
            self.is_table, self.delimiter = self._parts[0].is_table, self._parts[0].delimiter

    def __len__(self) -> int:
        return self._starts[-1]

    def where(self, index: int) -> str:
        part, offset = self._locate(range(len(self))[index])
        return part.where(offset)

    def _read(self, start: int, stop: int) -> list[Row]:
        rows: list[Row] = []
        while missing := stop - start - len(rows):
            part, offset = self._locate(start + len(rows))
            rows += part[offset : offset + missing]
        return rows

    def _locate(self, index: int) -> tuple[Rows, int]:
        number = bisect_right(self._starts, index) - 1
        return self._parts[number], index - self._starts[number]


def check_distinct(columns: Sequence[str], where: str, fix: str = "Rename one.") -> None:
    """Refuse two columns of one name, since a row would keep only one of them."""
    seen = set()
    for column in columns:
        if column in seen:
            raise InputError(f"{where}: two columns are named {column!r}. {fix}")
        seen.add(column)
