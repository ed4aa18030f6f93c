"""CSV and TSV. Every cell is text, exactly as typed."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from statistics import mode
from typing import Any, NamedTuple

from llenvs.errors import InputError
from llenvs.files.columns import is_known
from llenvs.files.rows import Row, Rows, check_distinct
from llenvs.files.text_rows import Source, TextRows, byte_length

_DELIMITERS = ",;\t|"
_SAMPLE = 30


class _Record(NamedTuple):
    cells: list[str]
    start: int
    end: int
    line: int

    @property
    def extent(self) -> int:
        """How many cells there are up to the last that is filled."""
        return max(place for place, cell in enumerate(self.cells, 1) if cell.strip())

    @property
    def known(self) -> int:
        return sum(map(is_known, self.cells))


class _QuoteError(InputError):
    """A quote does not pair up."""


def read_table(source: Source, usual_delimiter: str) -> Rows:
    dialect = _find_dialect(source, usual_delimiter)
    try:
        return CsvRows(source, dialect)
    except _QuoteError as error:
        # Many programs write TSV with no quoting. One wholly quoted cell shows that this one did not.
        if dialect["delimiter"] == "\t":
            with suppress(InputError):
                rows = CsvRows(source, dialect | {"quoting": csv.QUOTE_NONE})
                if not any(re.fullmatch(r'"([^"]|"")*+"', cell) for row in rows for cell in row.values()):
                    return rows
        raise InputError(str(error)) from None


class CsvRows(TextRows):
    def __init__(self, source: Source, dialect: dict[str, Any]) -> None:
        super().__init__(source)
        self._dialect = dialect
        self._places: dict[str, int] = {}
        if table := _from_header(_sample(source, dialect)):
            self._scan(*table)
        else:
            next(_records(source, dialect), None)  # Raises if the file is broken rather than empty.
        self.columns = tuple(self._places)

    def _scan(self, header: _Record, *sample: _Record) -> None:
        source = self._source
        width = _row_width(header, sample)
        names = [cell.strip() for cell in header.cells[:width]]
        names += [""] * (width - len(names))
        unused = {place for place, name in enumerate(names) if not name}
        for cells, start, end, line in _records(source, self._dialect):
            if start <= header.start:
                continue
            if len(cells) != width or (width > len(header.cells) and "".join(cells[len(header.cells) :]).strip()):
                raise source.error(line, _wrong_width(len(cells), header, self._dialect["delimiter"]))
            if cells == header.cells and width > 1:
                raise source.error(line, "this row repeats the header. Remove it.")
            if unused:
                unused = {place for place in unused if not cells[place].strip()}
            self._starts.append(start)
            self._ends.append(end)
            self._lines.append(line)
        kept = [(name or f"column_{place + 1}", place) for place, name in enumerate(names) if place not in unused]
        check_distinct([name for name, _ in kept], f"{self.name}, line {header.line}")
        self._places = dict(kept)
        with source.text() as file:
            first = file.readline()
        self._line_end = first[len(first.rstrip("\r\n")) :] or "\n"

    def _parse(self, text: str) -> Row:
        # A file saved with other line ends has them inside its cells too.
        cells = next(_reader([text.replace(self._line_end, "\n")], self._dialect))
        return {name: cells[place] for name, place in self._places.items()}


def _reader(lines: Any, dialect: dict[str, Any]) -> Any:
    csv.field_size_limit(2**31 - 1)  # The default, which only the process as a whole can lift, is 128 KB.
    return csv.reader(lines, strict=True, **dialect)


def _records(source: Source, dialect: dict[str, Any]) -> Iterator[_Record]:
    """The records that are not blank."""
    start = end = source.start
    line = 1

    def lines() -> Iterator[str]:
        nonlocal end
        with source.text() as file:
            for text in file:
                end += byte_length(text)
                yield text

    reader = _reader(lines(), dialect)
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield _Record(cells, start, end, line)
            start, line = end, reader.line_num + 1
    except csv.Error as error:
        fix = 'Put the whole cell in quotes, and write each " inside it as "".'
        raise _QuoteError(source.error(line, f"a quote in this row does not pair up ({error}). {fix}")) from None


def _sample(source: Source, dialect: dict[str, Any]) -> list[_Record]:
    """The first records, as far as this dialect can read them."""
    records: list[_Record] = []
    with suppress(_QuoteError):
        records.extend(islice(_records(source, dialect), _SAMPLE))
    return records


def _find_dialect(source: Source, usual: str) -> dict[str, Any]:
    """The delimiter that gives a header of known names, then rows of its width."""

    def fit(dialect: dict[str, Any]) -> tuple[float, ...]:
        table = _from_header(_sample(source, dialect))
        if not table or table[0].extent < 2:
            return (table[0].known if table and dialect["delimiter"] == usual else 0, 0, 0)
        header, *rows = table
        even = sum(len(row.cells) == len(header.cells) for row in rows) / max(len(rows), 1)
        return (header.known, even, -header.line)

    dialect = max(({"delimiter": delimiter} for delimiter in dict.fromkeys(usual + _DELIMITERS)), key=fit)
    # A space after the delimiter belongs to the value, unless the header has one after each delimiter too.
    spaced = dialect | {"skipinitialspace": True}
    names = [cell for header in _from_header(_sample(source, dialect))[:1] for cell in header.cells[1:] if cell]
    return spaced if names and all(name.startswith(" ") for name in names) else dialect


def _from_header(records: list[_Record]) -> list[_Record]:
    """The records from the header on. Those above it are a title."""

    def follows_title(place: int) -> bool:
        return all(_is_title(above, records[place]) for above in records[:place])

    def rank(place: int) -> tuple[int, bool]:
        header, below = records[place], records[place + 1 :]
        width = mode(len(record.cells) for record in below or [header])
        return header.known, header.extent > 1 and len(header.cells) == width

    return records[max(filter(follows_title, range(len(records))), key=rank, default=0) :]


def _is_title(above: _Record, header: _Record) -> bool:
    """A title is narrower than the header, or is prose where the header has the usual column names."""
    prose = header.known > 1 or (header.known == header.extent and not above.cells[0].strip().isidentifier())
    return above.extent < header.extent or (prose and not above.known)


def _row_width(header: _Record, sample: tuple[_Record, ...]) -> int:
    """The header's width, unless only the header, or only the rows, end with a delimiter."""
    width = mode(len(record.cells) for record in (*sample, header))
    surplus = header.cells[width:] + [cell for record in sample for cell in record.cells[len(header.cells) :]]
    return len(header.cells) if "".join(surplus).strip() else width


def _wrong_width(found: int, header: _Record, delimiter: str) -> str:
    expected = len(header.cells)
    counts = f"this row has {found} cell{'s' * (found != 1)}, but the header on line {header.line} has {expected}."
    if found > expected:
        return f"{counts} Put quotes around a cell that holds {delimiter!r}."
    if found < expected:
        return f"{counts} Add a {delimiter!r} for each empty cell, and quotes around a cell that holds a line break."
    return f"this row and the rows around it do not all end with {delimiter!r}. Give each the header's cells."
