"""Numbers and dates whose meaning depends on the country.

In a CSV file with semicolons, the reference `1,125` could be 1.125 or 1125. Another value in its column decides: `2,5`
shows a decimal comma, and `2.5` a decimal point. In any file, `25/04/2024` shows that `03/04/2024` is 3 April, and both
`2024-04-03` and the text as typed are then accepted. If nothing decides, the error asks for `decimal_mark` or
`date_order`.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from llenvs.adapters.cells import as_list, cell, with_lists
from llenvs.errors import InputError, check_choice
from llenvs.files import Rows

_DATE = re.compile(r"\s*(0?[1-9]|[12]\d|3[01])([/-])(0?[1-9]|[12]\d|3[01])\2(\d{4})\s*")
_NUMBER = re.compile(r"([-+−$€£\s]*)(\d+(?:[ '\xa0\u202f]\d{3})*(?:[.,]\d+)+)((?:[eE][-+]?\d+)?[^\d,;]{0,12})")
_WITH_DECIMAL_MARK = {
    mark: re.compile(rf"(?:\d+|[1-9]\d{{0,2}}(?:[{groups} '\xa0\u202f]\d{{3}})+)(?:[{mark}]\d+)?")
    for mark, groups in (".,", ",.")
}


def _decimal_marks(text: str) -> set[str]:
    """The decimal marks under which `text` is a number."""
    number = _NUMBER.fullmatch(text)
    return {mark for mark, form in _WITH_DECIMAL_MARK.items() if form.fullmatch(number[2])} if number else set()


def _date_orders(text: str) -> set[str]:
    """The orders under which `text` is a date."""
    date = _DATE.fullmatch(text)
    return {order for order, month in [("dmy", date[3]), ("mdy", date[1])] if int(month) <= 12} if date else set()


@dataclass
class Notation:
    """Rewrites a column's references so that they have one meaning. It reads the column only if one needs that."""

    rows: Rows
    column: str
    decimal_mark: str | None = None
    date_order: str | None = None

    def __post_init__(self) -> None:
        if self.decimal_mark is not None:
            check_choice("decimal_mark", self.decimal_mark, [".", ","])
        if self.date_order is not None:
            check_choice("date_order", self.date_order, ["dmy", "mdy"])

    def read(self, reference: Any) -> Any:
        if isinstance(reference, list):
            return [each for answer in reference for each in as_list(self.read(answer))]
        if not isinstance(reference, str):
            return reference
        if date := _DATE.fullmatch(reference):
            return self._date(reference, int(date[1]), int(date[3]), date[4])
        number = _NUMBER.fullmatch(reference) if self.rows.is_table or self.decimal_mark else None
        if number and self._has_decimal_comma(reference):
            return number[1] + re.sub(r"[^\d,]", "", number[2]).replace(",", ".") + number[3]
        return reference

    def _date(self, text: str, first: int, second: int, year: str) -> Any:
        """The date in ISO form, and as typed, since the question may ask for that form."""
        if first == second or max(first, second) > 12:
            return text
        orders = {self.date_order} if self.date_order else self._orders_seen
        if len(orders) != 1:
            fix = "Set date_order to 'dmy' or 'mdy', or write it as YYYY-MM-DD."
            raise InputError(f"{text!r} could have the day or the month first. {fix}")
        day, month = (first, second) if orders == {"dmy"} else (second, first)
        return [f"{year}-{month:02}-{day:02}", text]

    def _has_decimal_comma(self, text: str) -> bool:
        marks = _decimal_marks(text)
        if self.decimal_mark or "," not in marks:
            return self.decimal_mark == "," and "," in marks
        if self.rows.delimiter != ";":
            # Here "1,2" is more often a list and "1,125" a thousand, unless the column has both and no decimal point.
            if len(marks) == 1 or "," not in text or self._marks_seen != {","}:
                return False
        elif len(marks) == 1 or len(self._marks_seen) == 1:
            return self._marks_seen == {","}
        fix = "Set decimal_mark to ',' or '.', or save the file as JSONL."
        raise InputError(f"{text!r} could be a decimal or a number of thousands. {fix}")

    @cached_property
    def _marks_seen(self) -> set[str]:
        return set(self._evidence(_decimal_marks))

    @cached_property
    def _orders_seen(self) -> set[str]:
        return set(self._evidence(_date_orders))

    def _evidence(self, readings: Callable[[str], set[str]]) -> Iterator[str]:
        """The reading of each of the column's values that has only one."""
        for row in self.rows:
            for value in as_list(cell(with_lists(row, None) if self.rows.is_table else row, self.column)):
                if isinstance(value, str) and len(found := readings(value)) == 1:
                    yield from found
