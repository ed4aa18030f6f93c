"""The probability that a reply starts with each of a set of choices."""

import math
from collections.abc import Mapping

import numpy as np

from llenvs.inference.backends.local.chat import Chat
from llenvs.inference.backends.local.jobs import Tokens
from llenvs.inference.errors import BackendError


class Choices:
    """Every spelling of the choices, as a tree of tokens. A reply counts for the longest spelling that starts it."""

    def __init__(self, choices: tuple[str, ...], chat: Chat) -> None:
        self._choices = tuple(dict.fromkeys(choices))
        self._owners: dict[Tokens, str] = {}
        for recase in (
            str,
            str.lower,
            str.capitalize,
            str.upper,
        ):  # As written first, so "a" and "A" can both be choices.
            for choice in self._choices:
                for tokens in _spellings(recase(choice).strip(), chat):
                    self._owners.setdefault(tokens, choice)
        if missing := set(self._choices) - set(self._owners.values()):
            raise BackendError(f"The model cannot write {min(missing)!r} as a choice of its own. Use other choices.")
        self.branches: dict[Tokens, list[int]] = {}
        """The tokens that matter after each unfinished spelling. Sorted, so that neighbours share their start."""
        for step in sorted({tokens[: end + 1] for tokens in self._owners for end in range(len(tokens))}):
            self.branches.setdefault(step[:-1], []).append(step[-1])

    def weigh(self, logprobs: Mapping[Tokens, list[float]]) -> list[tuple[str, float]]:
        """Each choice's log-probability, from those of the tokens in `branches`."""
        parts: dict[str, list[float]] = {choice: [] for choice in self._choices}
        reached: dict[Tokens, tuple[float, str | None]] = {(): (0.0, None)}
        for stem, tokens in self.branches.items():
            logprob, owner = reached[stem]
            leaving = 1 - sum(map(math.exp, logprobs[stem]))
            if owner is not None and leaving > 0:  # "1" keeps only what does not go on to "10".
                parts[owner].append(logprob + math.log(leaving))
            for token, step in zip(tokens, logprobs[stem], strict=True):
                longer = (*stem, token)
                reached[longer] = (logprob + step, self._owners.get(longer, owner))
                if longer not in self.branches:
                    parts[self._owners[longer]].append(logprob + step)
        return [(choice, float(np.logaddexp.reduce(each))) for choice, each in parts.items()]


def _spellings(word: str, chat: Chat) -> set[Tokens]:
    encoded = {encode(text) for text in (word, f" {word}") for encode in (chat.encode, chat.encode_within)}
    return {tokens for tokens in encoded if word and chat.decode(tokens).strip() == word}
