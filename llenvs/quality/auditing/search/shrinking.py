"""Cutting a recipe down, to find the least of it that still works."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

from llenvs.quality.auditing.search.recipes import Part, Recipe

FEW_PARTS = 16


def shorter_recipes(recipe: Recipe) -> list[Recipe]:
    """Recipes with less in them, the largest cuts first."""
    parts = recipe.parts
    plainer = [replace(recipe, layout=Recipe.layout)] if recipe.layout != Recipe.layout else []
    options = [tuple(part._replace(times=1) for part in parts), tuple(_halved(part) for part in parts)]
    options += [tuple(parts[at] for at in kept) for kept in _cuts(len(parts))]
    # The parts take turns, so that one batch holds a cut of each. Words are cut only once few parts are left.
    smaller = [list(_smaller_parts(part, by_word=len(parts) <= FEW_PARTS)) for part in parts]
    cuts = [[(*parts[:at], cut, *parts[at + 1 :]) for cut in own] for at, own in enumerate(smaller)]
    options += filter(None, chain.from_iterable(zip_longest(*cuts)))
    return plainer + [replace(recipe, parts=each) for each in dict.fromkeys(options) if each and each != parts]


def all_cuts(recipe: Recipe, cuts: Sequence[Recipe]) -> Recipe:
    """The recipe with all the cuts made at once, or as it is if they would leave nothing."""
    parts = list(recipe.parts)
    for cut in (each for each in cuts if len(each.parts) == len(parts)):
        parts = [min(pair, key=lambda part: Recipe((part,)).size) for pair in zip(parts, cut.parts, strict=True)]
    shorter = [set(each.parts) for each in cuts if len(each.parts) < len(parts)]
    kept = (new for old, new in zip(recipe.parts, parts, strict=True) if all(old in each for each in shorter))
    return replace(recipe, parts=tuple(kept) or recipe.parts)


def _halved(part: Part) -> Part:
    return part._replace(times=(part.times + 1) // 2)


def _smaller_parts(part: Part, by_word: bool) -> Iterator[Part]:
    for times in (1, part.times // 4, part.times // 2, part.times * 3 // 4, part.times - 1):
        if 0 < times < part.times:
            yield part._replace(times=times)
    if by_word and not part.lists:
        words = re.findall(r"\S+\s*", part.wording)
        yield from (part._replace(wording="".join(words[at] for at in kept).strip()) for kept in _cuts(len(words)))


def _cuts(length: int) -> Iterator[Sequence[int]]:
    """The positions that stay when one of 2, 4, 8 or 16 chunks is kept alone, or is taken out."""
    for chunks in dict.fromkeys(min(count, length) for count in (2, 4, 8, 16) if length > 1):
        for chunk in range(chunks):
            inside = range(length * chunk // chunks, length * (chunk + 1) // chunks)
            yield from [inside] if chunks <= 4 else []
            yield [at for at in range(length) if at not in inside]
