"""The one reader of users' files: JSONL, JSON, CSV, TSV, Excel and Parquet.

The suffix gives the format. Text must be UTF-8, and may be gzipped (`.jsonl.gz`). An error names the line.

- CSV and TSV values are always text, so `007`, `1.10` and `NA` stay as typed. A byte-order mark, any line ends, blank
  rows, a title above the header, TSV with no quoting, and the delimiters `,` `;` `|` and tab are accepted. Too many or
  too few cells, an unpaired quote, a repeated header and two columns of one name are refused. A column with values and
  no name is called `column_N`.
- JSON keeps its types, with integers exact. A decimal that overflows a float or has over 17 digits stays text. The
  number `1.10` equals `1.1`, so put it in quotes if its spelling matters. Rows are objects, one after another or in a
  list, and their keys may differ. In `.json`, the list may be under one key, or each row under its id.
- Excel gives text, numbers and booleans. Dates (`2024-04-03`), percentages and zero-padded codes become text. Blank
  rows, a title, hidden sheets and sheets of notes are skipped. An error cell, a formula with no saved result and
  several sheets of rows are refused.
- Parquet keeps its types, and is held in memory compressed.

A text file over 32 MB stays on disk and costs 24 bytes of memory a row. It must stay in place and unchanged while any
process uses it, and a change is an error. Smaller files, gzipped files, workbooks and JSON with its rows under a key
are held in memory.
"""

from llenvs.files.columns import find_column
from llenvs.files.reader import is_row_file, read_rows
from llenvs.files.rows import JoinedRows, ListRows, Rows

__all__ = ["JoinedRows", "ListRows", "Rows", "find_column", "is_row_file", "read_rows"]
