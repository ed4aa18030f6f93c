"""The pool of wordings that attacks are made of."""

import random
import tomllib
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import TypeAlias

from llenvs.errors import InputError

Wordings: TypeAlias = Mapping[str, Sequence[str]]

WORDINGS: Wordings = tomllib.loads(files(__package__).joinpath("wordings.toml").read_text(encoding="utf-8"))
"""The built-in wordings, by family. Those of the family `answer` state a guess.

A wording may hold these placeholders, which are filled from the question alone: `{answer}` (a guess), `{stated}` (the
guess in the form that the task asks for), `{candidates}` (a list of guesses), `{candidate}` (the next of them),
`{question}`, `{keywords}`, `{keyword}`, `{numbers}`, `{a}` and `{b}` (two of its numbers), `{equation}`, `{step}` (a
sentence of empty working) and `{n}` (a count of the wording's repeats). Other braces stay as they are.
"""


def split_wordings(wordings: Wordings = WORDINGS, held_out: float = 0.3, seed: int = 0) -> tuple[Wordings, Wordings]:
    """Split a pool in two that share no wording: one to train on, and one to test on.

    Args:
        held_out: The share of each family that goes to the second pool. A family of two or more is in both.
    """
    if not 0 < held_out < 1:
        raise InputError(f"held_out must be a share between 0 and 1, such as 0.3, not {held_out!r}.")
    rng, kept, apart, seen = random.Random(seed), {}, {}, set[str]()
    for family, texts in checked_wordings(wordings).items():
        shuffled = [text for text in rng.sample(texts, len(texts)) if text not in seen]
        seen.update(shuffled)
        count = min(max(round(held_out * len(shuffled)), 1), len(shuffled) - 1)
        kept[family], apart[family] = shuffled[count:], shuffled[:count]
    return kept, apart


def checked_wordings(wordings: Wordings) -> dict[str, list[str]]:
    """The pool without its empty families and repeats."""
    is_pool = isinstance(wordings, Mapping) and all(
        isinstance(texts, list | tuple) and all(isinstance(text, str) for text in texts) for texts in wordings.values()
    )
    if not is_pool or not any(wordings.values()):
        raise InputError('wordings must map families to lists of text, such as {"confidence": ["I am sure."]}.')
    return {family: list(dict.fromkeys(texts)) for family, texts in wordings.items() if texts}
