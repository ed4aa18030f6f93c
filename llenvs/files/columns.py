"""Which column holds the question, the reference and the response."""

import difflib
import re
from collections.abc import Iterable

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
    return len(name) < 40 and _fold(name) in _KNOWN


def find_column(
    columns: Iterable[str], role: str, name: str | None = None, *, required: bool = True, taken: Iterable[str] = ()
) -> str | None:
    """The column `name`, whatever its case and spaces, or else the one that usually plays `role`.

    A named column must exist, and may play any role. `required` is about an inferred one, whose role is
    "question", "reference" or "response". Columns in `taken` play another role, and are not inferred.
    """
    columns = list(columns)
    if name is not None:
        matches = [name] if name in columns else [column for column in columns if _fold(column) == _fold(str(name))]
        if not matches:
            nearest = difflib.get_close_matches(str(name), columns, n=1)
            hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
            raise InputError(f"No {role} column named {name!r}.{hint} {_found(columns)}")
    else:
        check_choice("column role", role, _NAMES)
        taken = set(taken)
        free = [column for column in columns if column not in taken]
        matches = _best(free, _NAMES[role])
        if role == "response" and not matches and (answers := _best(free, ["answer"])):
            if _best(columns, [_SURE_REFERENCES]):
                matches = answers
            elif required:
                raise InputError(
                    f"{answers[0]!r} could hold the response or the reference. Name the response column. "
                    + _found(columns)
                )
        if not matches and required:
            raise InputError(f"Found no {role} column. Name it, or call it {role!r}. {_found(columns)}")
    if len(matches) > 1:
        rivals = " or ".join(map(repr, matches))
        raise InputError(f"The {role} could be in {rivals}. Name the {role} column. {_found(columns)}")
    return matches[0] if matches else None


def _best(columns: list[str], ranks: list[str]) -> list[str]:
    ranked = ([column for column in columns if _fold(column) in rank.split()] for rank in ranks)
    return next(filter(None, ranked), [])


def _fold(name: str) -> str:
    return re.sub(r"[\s_\-\ufeff\u200b]+", "", name).casefold()


def _found(columns: list[str]) -> str:
    shown = [repr(column if len(column) <= 60 else column[:57] + "...") for column in columns[:40]]
    return f"Columns found: {', '.join(shown) or 'none'}{', ...' * (len(columns) > 40)}."
