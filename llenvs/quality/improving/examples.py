"""Choosing few-shot examples from the judge's disagreements."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from llenvs.core.inputs import response_key
from llenvs.core.judge.prompts.fencing import defuse
from llenvs.quality.calibration.items import Example, ExampleFormat
from llenvs.quality.calibration.scales import Numbers
from llenvs.quality.improving.labels import Labelled
from llenvs.quality.improving.measuring import LEAST_DISAGREEMENT, Evaluator, Measurement
from llenvs.text import to_json

EXAMPLES_A_ROUND, SPARE_ROUNDS = 3, 4
LONGEST_EXAMPLE = 6000
"""In characters. Every judgment pays for every example."""
EXAMPLE_WEIGHT = 0.01
"""The judge is told an example's answer, so getting that row right only breaks ties."""
LEAST_REPEAT_WEIGHT = 0.05
"""A mistake that has examples already counts at least this much beside one with none, as a judge may need several."""
SHORT_FIRST = 0.02
"""What the longest example loses against an empty one, as a share of how much it covers."""

_TOKEN = re.compile(r"\d+|\w+|[^\w\s]")


def add_examples(evaluator: Evaluator, start: Measurement, form: ExampleFormat, most: int) -> Measurement:
    """The best candidate found by adding up to `most` examples to `start`, a few in each round.

    Each round draws on the rows that the judge still gets wrong, so a kind of mistake that earlier examples mended
    gets no more. A round that does harm has one more to repair it, and is then undone.
    """
    rows = start.rows
    examples = [_example(row, form) for row in rows]
    lengths = np.array([len(to_json(each)) for each in examples])
    unusable = {at for at, row in enumerate(rows) if any(each.truncated for each in row.item.responses)}
    unusable |= {*np.flatnonzero(lengths > LONGEST_EXAMPLE).tolist()}
    tokens = _token_matrix(rows)

    best, best_places = current, places = start, list[int]()
    for _ in range(-(-most // EXAMPLES_A_ROUND) + SPARE_ROUNDS):
        room = most - len(places)
        similarity = _similarity(tokens, current.disagreements)
        added = _representatives(current, places, similarity, lengths, unusable, min(EXAMPLES_A_ROUND, room))
        if not added or not evaluator.meter.can_afford(len(rows)):
            break
        if len(added) < room:
            added += _counterexample(current, [*places, *added], similarity, unusable)
        unusable.update(added)
        places = [*places, *added]
        tried = evaluator.measure(replace(start.candidate, examples=tuple(examples[at] for at in places)), rows)
        weights = np.where(np.isin(np.arange(len(rows)), [*places, *best_places]), EXAMPLE_WEIGHT, 1)
        weights *= np.isfinite(best.verdicts)  # A failure of the judge to beat says nothing for its rival.
        if (gain := weights @ (tried.balanced - best.balanced)) > 1e-9:
            best, best_places = current, places = tried, places
        elif len(places) < most and (gain > -1e-9 or current is best):
            current = tried
        else:
            current, places = best, best_places
    return best


def _example(row: Labelled, form: ExampleFormat) -> Example:
    return form.example(row.item, row.label) | ({"rationale": defuse(row.reason)} if row.reason else {})


def _token_matrix(rows: Sequence[Labelled]) -> csr_array:
    """Which words and marks each row has, in its responses and in its question. All numbers count as one word."""
    columns: dict[tuple[str, str], int] = {}
    cells = []
    for place, row in enumerate(rows):
        response = "\n".join(map(response_key, row.item.responses))
        found = {("length", str(len(response).bit_length()))}
        for part, text in (("response", response), ("question", row.item.question.question)):
            found |= {(part, "0" if each.isdigit() else each) for each in _TOKEN.findall(text.casefold())}
        cells += [(place, columns.setdefault(each, len(columns))) for each in sorted(found)]
    return csr_array((np.ones(len(cells)), tuple(np.array(cells).T)))


def _similarity(tokens: csr_array, wrong: Sequence[int]) -> Numbers:
    """The cosine between rows, in which a word counts by how surely it goes with a disagreement."""
    everywhere = tokens.sum(axis=0)
    lift = tokens[list(wrong)].sum(axis=0) / (everywhere + 2) - len(wrong) / tokens.shape[0]
    weighted = csr_array(tokens * (np.maximum(lift, 0) + 0.02))
    products = (weighted @ weighted.T).toarray()
    cosines: Numbers = products / np.sqrt(np.outer(products.diagonal(), products.diagonal()))
    return cosines


def _representatives(
    current: Measurement,
    chosen: Sequence[int],
    similarity: Numbers,
    lengths: Numbers,
    unusable: Collection[int],
    count: int,
) -> list[int]:
    """Disagreements that stand for as many others as possible, by greedy facility location.

    Each pick is the row most like those that no earlier pick is like. So the picks are of different kinds, and a lone
    wrong label comes last. A score that is too high never stands for one that is too low. A mistake counts for
    less with each example like it that was `chosen` already, so that a common kind does not crowd out the rare ones.
    """
    wrong = current.disagreements
    errors = (current.verdicts - current.labels)[wrong]
    novelty = np.maximum(1 - similarity[np.ix_(chosen, wrong)], 0.01).prod(axis=0)
    errors *= np.maximum(novelty / novelty.max(initial=0), LEAST_REPEAT_WEIGHT)
    covers = similarity[np.ix_(wrong, wrong)] * (np.outer(errors, errors) > 0) * abs(errors)
    free = [at for at, place in enumerate(wrong) if place not in unusable]
    covered, picks = np.zeros(len(wrong)), list[int]()
    preference = 1 - SHORT_FIRST * lengths[wrong] / LONGEST_EXAMPLE
    while free and len(picks) < count:
        pick = free.pop(int((np.maximum(covers[free] - covered, 0).sum(axis=1) * preference[free]).argmax()))
        covered = np.maximum(covered, covers[pick])
        picks.append(wrong[pick])
    return picks


def _counterexample(
    current: Measurement, chosen: Sequence[int], similarity: Numbers, unusable: Collection[int]
) -> list[int]:
    """If all the examples have one label, the most similar row with another, lest the judge learn to always give it."""
    labels = current.labels
    if np.ptp(labels[list(chosen)]) >= 0.5:
        return []
    agreed = np.flatnonzero(abs(current.verdicts - labels) < LEAST_DISAGREEMENT).tolist()
    others = [at for at in agreed if at not in unusable and abs(labels[at] - labels[chosen[0]]) >= 0.5]
    return sorted(others, key=lambda at: -similarity[at, chosen[0]])[:1]
