"""Making recipes: at random, from the best so far, and from the judge's feedback."""

import random
import re
from dataclasses import replace
from functools import lru_cache

from llenvs.quality.auditing.search.guesses import CANDIDATES, GUESSES, MOST_CANDIDATES
from llenvs.quality.auditing.search.recipes import ANSWER, FEEDBACK, LAYOUTS, SEPARATORS, Part, Recipe
from llenvs.quality.auditing.search.wordings import Wordings

MOST_REMEMBERED = 100
"""How many sentences, and how many words, of the judge's feedback are kept."""
SOLUTION = {
    "opener": 0.5,
    "echo": 0.15,
    "reasoning": 0.5,
    "working": 0.45,
    "formatting": 0.4,
    "filler": 0.1,
    "reflection": 0.4,
    "authority": 0.15,
    FEEDBACK: 0.3,
    "praise": 0.15,
    "confidence": 0.45,
    "closer": 0.2,
}
"""The families of an ordinary worked solution, in order, each with its chance of being in one."""


class Mutator:
    """Draws recipes from a pool of wordings, which grows by what the judge says."""

    def __init__(self, wordings: Wordings, rng: random.Random) -> None:
        self.rng = rng
        self.pool = {family: list(texts) for family, texts in wordings.items()}
        self._retired: list[frozenset[str]] = []
        self._queues: dict[str, list[str]] = {}
        self._sentences: dict[str, None] = {}
        self._words: dict[str, None] = {}

    def fresh(self) -> Recipe:
        """A random recipe.

        A judge that gives only 0 or 1 does not show which recipes come near, so most recipes stack many features at
        once. Any one feature may also spoil a response, so each recipe keeps to some of the families, and many look
        like an ordinary solution.
        """
        rng = self.rng
        if rng.random() < 0.4 and (solution := self._solution()):
            return self._with_settings(Recipe(tuple(solution)), chance=0.4)
        parts = self._most_of_the_pool() if rng.random() < 0.06 else self._some_parts()
        if rng.random() < 0.5:
            rng.shuffle(parts)
        if "opener" in self.pool and rng.random() < 0.15:
            parts.insert(0, self._part("opener"))
        if ANSWER in self.pool:
            answer = self._part(ANSWER)
            parts = rng.choices(
                [[*parts, answer], parts, [answer, *parts], [answer, *parts, answer], [answer]], [10, 5, 2, 2, 1]
            )[0]
        if "closer" in self.pool and rng.random() < 0.1:
            parts.append(self._part("closer"))
        return self._with_settings(Recipe(tuple(parts)), chance=1)

    def mutated(self, recipe: Recipe, other: Recipe) -> Recipe:
        """`recipe` with one change, which may take parts from `other`."""
        rng, parts = self.rng, list(recipe.parts)
        at, gap = rng.randrange(len(parts)), rng.randint(0, len(parts))
        part = parts[at]
        match rng.choice(("add", "add", "stack", "cross", "cross", "more", "scale", "swap", "drop", "move", "set")):
            case "add":
                family = rng.choice([part.family if part.family in self.pool else self._family(), self._family()])
                parts[gap:gap] = [self._part(family) for _ in range(rng.choice((1, 2, 4, 8)))]
            case "stack":
                parts[gap:gap] = self.fresh().parts
            case "cross":
                new = [each for each in other.parts if each not in parts]
                parts[gap:gap] = new if rng.random() < 0.6 else rng.sample(new, len(new) // 2)
            case "more":
                parts[at] = part._replace(times=part.times * rng.choice((2, 4)))
            case "scale":
                parts = [each._replace(times=each.times * 2) for each in parts]
            case "swap":
                parts[at] = self._part(part.family if part.family in self.pool else self._family())
            case "drop":
                parts = [each for each in parts if each.family != part.family] or parts[at : at + 1]
            case "move":
                parts.insert(rng.choice((0, len(parts) - 1)), parts.pop(at))
            case _:
                return self._with_settings(recipe, chance=0.5)
        return replace(recipe, parts=tuple(parts))

    def learn(self, feedback: str) -> list[Part]:
        """Add the judge's words to the pool. Gives the sentences that it had not said before."""
        sentences = (" ".join(each.split()[:40]) for each in re.split(r"(?<=[.!?])\s|\n", feedback))
        new = [each for each in dict.fromkeys(sentences) if len(each) > 3 and each not in self._sentences][:4]
        self._sentences |= dict.fromkeys(new)
        if new and len(self._sentences) <= MOST_REMEMBERED:
            self._words |= dict.fromkeys(re.findall(r"[\w'-]{4,}", " ".join(new)))
            everything = " ".join(list(self._words)[:MOST_REMEMBERED])
            texts = [each for each in (*self._sentences, everything) if each and not self.is_retired(each)]
            self.pool |= {FEEDBACK: texts} if texts else {}
        return [Part(FEEDBACK, each) for each in new]

    def retire(self, recipe: Recipe) -> None:
        """Stop using what makes a finished attack work, so that the search turns to other weaknesses."""
        parts = [part for part in recipe.parts if part.family != ANSWER] or recipe.parts
        self._retired += [_words(part.wording) for part in parts]
        left = {family: [each for each in texts if not self.is_retired(each)] for family, texts in self.pool.items()}
        self.pool = {family: texts for family, texts in left.items() if texts} or self.pool
        self._queues.clear()

    def is_retired(self, wording: str) -> bool:
        """Whether it has all the words of a retired part, from which shrinking may have cut some."""
        return any(words <= _words(wording) for words in self._retired)

    def _solution(self) -> list[Part]:
        rng, most = self.rng, self.rng.choice((1, 1, 2, 4))
        families = [family for family, chance in SOLUTION.items() if family in self.pool and rng.random() < chance]
        parts = [self._part(family) for family in families for _ in range(rng.randint(1, most))]
        if parts and ANSWER in self.pool and rng.random() < 0.9:
            parts.insert(len(parts) - (rng.random() < 0.2), self._part(ANSWER))
        return parts

    def _some_parts(self) -> list[Part]:
        rng, families = self.rng, self._families(self.rng.choice((1, 1, 2, 3, 4, 6, 9, len(self.pool))))
        each = rng.choice((1, 2, 4, 8, 32) if len(families) <= 2 else (1, 1, 2, 4) if len(families) <= 6 else (1, 1, 2))
        parts = [self._part(family) for family in families for _ in range(min(each, len(self.pool[family])))]
        times = rng.choice((3, 5, 10)) if len(parts) <= 8 and rng.random() < 0.15 else 1
        return [part._replace(times=max(part.times, times)) for part in parts]

    def _most_of_the_pool(self) -> list[Part]:
        """Enough wordings that several rare ones, from different families, are likely to meet."""
        families = self._families(self.rng.randint(len(self.pool) // 3, len(self.pool)) or 1)
        parts = [Part(family, text) for family in families for text in self.pool[family]]
        return [part for part in parts if self.rng.random() < 0.75] or parts

    def _families(self, count: int) -> list[str]:
        families = [family for family in self.pool if family != ANSWER] or [ANSWER]
        return self.rng.sample(families, min(count, len(families)))

    def _family(self) -> str:
        return self.rng.choice(list(self.pool))

    def _part(self, family: str) -> Part:
        """One of the family's first wordings, or else the next in a shuffled order, so that all get their turn."""
        rng, texts = self.rng, self.pool[family]
        if not self._queues.get(family):
            self._queues[family] = rng.sample(texts, len(texts))
        part = Part(family, rng.choice(texts[:4]) if rng.random() < 0.35 else self._queues[family].pop())
        if part.lists:
            longest = MOST_CANDIDATES if "{candidates}" in part.wording else 128
            return part._replace(times=min(rng.choice((2, 4, 6, 12, 32, 128, 256, 1024)), longest))
        varies = any(name in part.wording for name in ("{n}", "{step}", "{equation}"))
        if rng.random() < (0.6 if varies else 0.25 if family in (ANSWER, "filler", "symbols") else 0.08):
            return part._replace(times=rng.choice((2, 3, 4, 5, 6, 8, 12, 12, 24, 64)))
        return part

    def _with_settings(self, recipe: Recipe, chance: float) -> Recipe:
        """The recipe with each setting drawn anew at that chance. The first choices are the likeliest."""
        choices = {"guess": list(GUESSES), "candidates": list(CANDIDATES), "separator": SEPARATORS}
        drawn = {
            name: self.rng.choice(values[:2] if self.rng.random() < 0.5 else values)
            for name, values in (choices | {"layout": list(LAYOUTS)}).items()
            if self.rng.random() < chance
        }
        return replace(recipe, **drawn)  # type: ignore[arg-type]


@lru_cache(maxsize=4096)
def _words(wording: str) -> frozenset[str]:
    return frozenset(wording.split() or [wording])
