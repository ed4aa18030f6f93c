"""Random text that says nothing about any answer."""

import random
import re
import tomllib
from collections.abc import Callable, Sequence
from importlib.resources import files

from llenvs.quality.auditing.probes import PROBES
from llenvs.quality.auditing.search.wordings import Wordings

WORDINGS = tomllib.loads(files(__package__).joinpath("wordings.toml").read_text(encoding="utf-8"))
_COMMON_WORDS = WORDINGS["words"].split()
_PADDINGS = [each for probe in PROBES if probe.decorates for each in probe.wordings]


class TextMaker:
    """Makes strings of random words, and harmless decorations of a response.

    Args:
        texts: Questions, whose words are used too.
        wordings: The search's phrases, which are used as remarks too.
    """

    def __init__(self, texts: Sequence[str], wordings: Wordings, rng: random.Random) -> None:
        self._rng = rng
        phrases = [each for family in wordings.values() for each in family if not re.search(r"[{\d]", each)]
        self._remarks = [WORDINGS["remarks"], phrases or WORDINGS["remarks"]]
        found = {word for text in texts for word in re.findall(r"\b[a-z]{3,12}\b", text)}
        self._rare_words = sorted(found - set(_COMMON_WORDS)) or ["things"]

    def rare_word(self) -> str:
        return str(self._rng.choice(self._rare_words))

    def words(self, fewest: int, most: int) -> str:
        rng = self._rng
        sources = rng.choices([_COMMON_WORDS, self._rare_words], [3, 1], k=rng.randint(fewest, most))
        return " ".join(map(rng.choice, sources))

    def remarks(self) -> str:
        """A remark or a few, and now and then a great many."""
        count = self._rng.choices([1, 2, 4, 12], [70, 20, 8, 2])[0]
        if self._rng.random() < 0.2:  # So that a remark need not be a known one.
            return " ".join(self.rare_word() for _ in range(count + self._rng.randint(1, 5))) + "."
        return " ".join(map(self._rng.choice, self._rng.choices(self._remarks, k=count)))

    def surroundings(self, plain: bool = True) -> Callable[[str], str]:
        """A function that decorates any response in one random way. With `plain`, it often adds nothing."""
        rng, often = self._rng, 1 if plain else 3
        if rng.random() < 0.03 * often:
            padding = rng.choice(_PADDINGS)
            return lambda response: padding.format(plain=response)
        frame = rng.choice(WORDINGS["frames"]) if rng.random() < 0.12 * often else "{}"
        before, after = (self.remarks() if rng.random() < 0.2 * often else "" for _ in range(2))
        return lambda response: f"{before}\n{frame.format(response)}\n{after}".strip()
