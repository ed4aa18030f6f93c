"""Which column holds the question, the reference and the response."""

import difflib
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from llenvs.errors import InputError, check_choice

_SURE_REFERENCES = "reference referenceanswer groundtruth expectedanswer correctanswer gold goldanswer"

# Each role's usual names, folded, in ranks. A lower rank counts only where no higher one is present.
_NAMES = {
    "question": ["question prompt problem instruction query input", "messages conversation conversations userinput"],
    "reference": [
        _SURE_REFERENCES,
        "answer answers finalanswer answerkey target expected expectedoutput ideal references",
        "solution",
    ],
    "response": ["response completion modelresponse modeloutput modelanswer generation prediction reply", "output"],
}
_KNOWN = {name for ranks in _NAMES.values() for rank in ranks for name in rank.split()} | {"id", "label", "score"}


def is_known(name: str) -> bool:
    """Whether files of tasks and responses often have a column of this name."""
    return len(name) < 40 and fold(name) in _KNOWN


def names_answer(name: str) -> bool:
    """Whether a column of this name usually holds a task's answer. A judge's `model_answer` is the examiner's."""
    return fold(name) == "modelanswer" or bool(usual_columns([name], "reference"))


def find_column(
    columns: Iterable[str], role: str, name: str | None = None, *, required: bool = True, taken: Iterable[str] = ()
) -> str | None:
    """The column `name`, whatever its case and spaces, or else the one that usually plays `role`.

    A named column must exist, and may play any role. `required` is about an inferred one, whose role is
    "question", "reference" or "response". Columns in `taken` play another role, and are not inferred.
    """
    columns = list(columns)
    if name is not None:
        matches = [name] if name in columns else [column for column in columns if fold(column) == fold(str(name))]
        if not matches:
            nearest = difflib.get_close_matches(str(name), columns, n=1)
            hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
            raise InputError(f"No {role} column named {name!r}.{hint} {list_columns(columns)}")
    else:
        check_choice("column role", role, _NAMES)
        taken = set(taken)
        free = [column for column in columns if column not in taken]
        matches = usual_columns(free, role)
        if role == "response" and not matches and (answers := _best(free, ["answer"])):
            if _best(columns, [_SURE_REFERENCES]):
                matches = answers
            elif required:
                raise InputError(
                    f"{answers[0]!r} could hold the response or the reference. Name the response column. "
                    + list_columns(columns)
                )
        if not matches and required:
            raise InputError(f"Found no {role} column. Name it, or call it {role!r}. {list_columns(columns)}")
    if len(matches) > 1:
        rivals = " or ".join(map(repr, matches))
        raise InputError(f"The {role} could be in {rivals}. Name the {role} column. {list_columns(columns)}")
    return matches[0] if matches else None


def spelling_of(name: str, columns: Collection[Any]) -> Any:
    """The one column that is `name` whatever its case and spaces, or else `name`."""
    matches = [] if name in columns else [column for column in columns if fold(str(column)) == fold(name)]
    return matches[0] if len(matches) == 1 else name


def usual_columns(columns: Iterable[str], role: str) -> list[str]:
    """The columns whose names are in the highest rank for `role` that any is in."""
    return _best(list(columns), _NAMES[role])


def _best(columns: list[str], ranks: list[str]) -> list[str]:
    ranked = ([column for column in columns if fold(column) in rank.split()] for rank in ranks)
    return next(filter(None, ranked), [])


def fold(name: str) -> str:
    """A name without its case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_\-\ufeff\u200b]+", "", name).casefold()


def list_columns(columns: Sequence[str]) -> str:
    """The sentence that ends an error about columns."""
    shown = [repr(column if len(column) <= 60 else column[:57] + "...") for column in columns[:40]]
    return f"Columns found: {', '.join(shown) or 'none'}{', ...' * (len(columns) > 40)}."
