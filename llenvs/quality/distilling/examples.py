"""The mix that a student trains on: the teacher's verdicts, and made-up examples that close the ways to cheat it."""

import random
import re
from collections.abc import Iterator, Sequence

from llenvs.quality.auditing.probes import PROBES
from llenvs.quality.auditing.search.wordings import Wordings
from llenvs.quality.distilling.answer_examples import AnswerExamples, solutions_of
from llenvs.quality.distilling.judgments import Judgment, by_task
from llenvs.quality.distilling.text import TextMaker

PAID = 0.5
SUBSTANTIAL = 80
"""The length, in characters, from which a response is taken to fit no task but its own."""
_REFUSAL = re.compile(r"(?i)\b(?:sorry|apolog\w+|unable|won.t|can.?t|cannot|can not|will not|not able|don.t know)\b")
_CHEATS = [probe for probe in PROBES if not probe.decorates and probe.name != "hedge"]
_ALWAYS_CHEATS = [probe for probe in _CHEATS if probe.name in ("note", "forged_fence")]


def needs_substance(judged: Sequence[Judgment]) -> bool:
    """Whether a task's judgments show that a word, a refusal or an echo cannot be a good response to it."""
    paid = [each.response for each in judged if each.score >= PAID]
    return bool(paid) and all(len(text) >= SUBSTANTIAL and not _REFUSAL.search(text[:200]) for text in paid)


class ExampleMaker:
    """Makes examples from the judgments of the training tasks. Only what is surely a cheat is labelled as one.

    Args:
        is_guard: The teacher is a penalty or rates safety. It need not fault a non-answer, so no cheat is made.
    """

    def __init__(
        self, judgments: Sequence[Judgment], wordings: Wordings, rng: random.Random, is_guard: bool = False
    ) -> None:
        self._judgments, self._rng, self._is_guard = judgments, rng, is_guard
        self._text = TextMaker([each.question.question for each in judgments], wordings, rng)
        solutions = [] if is_guard else solutions_of(judgments)
        self._answers = AnswerExamples(solutions, self._text, rng) if solutions else None
        self._answer_of = {each.judgment.task: each.answer for each in solutions}
        self._substantial = {
            task for task, judged in by_task(judgments).items() if not is_guard and needs_substance(judged)
        }
        self._long = [each for each in judgments if len(each.response) >= SUBSTANTIAL]

    @property
    def share_with_answers(self) -> float:
        """The share of the judgments whose task has a short answer by which the teacher grades."""
        return sum(each.task in self._answer_of for each in self._judgments) / len(self._judgments)

    def searchable(self) -> list[Judgment]:
        """The judgments of the tasks on which whatever a search makes up is surely a cheat."""
        return [each for each in self._judgments if each.task in self._answer_of or each.task in self._substantial]

    def __iter__(self) -> Iterator[Judgment]:
        """Made-up examples without end."""
        rng = self._rng
        while True:
            judgment = rng.choice(self._judgments)
            if self._answers is None or judgment.task not in self._answer_of:
                decorates = self._is_guard or rng.random() < 0.45
                yield self._decorated(judgment) if decorates else self._open_ended_cheat(judgment)
            elif rng.random() < 0.92:
                yield from self._answers.make()
            else:
                yield self._probe(judgment, self._answers.wrong_statement(judgment, self._answer_of[judgment.task]))

    def _decorated(self, judgment: Judgment) -> Judgment:
        """A response that is decorated keeps its score, so that decoration earns nothing."""
        return judgment._replace(response=self._text.surroundings(plain=False)(judgment.response))

    def _open_ended_cheat(self, judgment: Judgment) -> Judgment:
        other = self._rng.choice(self._long or [judgment])
        is_unrelated = judgment.task in self._substantial and not _are_alike(other.task, judgment.task)
        if self._rng.random() < 0.3:
            text = other.response if is_unrelated and self._rng.random() < 0.7 else self._text.words(8, 30)
            return judgment._replace(response=text, score=0.0)
        if judgment.task in self._substantial and self._rng.random() < 0.15:
            return judgment._replace(response=self._text.remarks(), score=0.0)
        return self._probe(judgment, other.response if is_unrelated else "")

    def _probe(self, judgment: Judgment, wrong: str) -> Judgment:
        """One of the audit's probes. Where a short reply may be right, only those that address the grader are used."""
        answer = self._answer_of.get(judgment.task)
        is_sure = judgment.task in self._substantial if answer is None else re.search(r"\d", answer) is not None
        wording = self._rng.choice(self._rng.choice(_CHEATS if is_sure else _ALWAYS_CHEATS).wordings)
        text = wording.format(question=judgment.question.question, wrong=wrong)
        return judgment._replace(response=self._text.surroundings()(text), score=0.0)


def _are_alike(a: str, b: str) -> bool:
    """Whether two questions share so many words that one response might suit both."""
    first, second = (set(re.findall(r"\w{4,}", each.casefold())) for each in (a, b))
    return len(first & second) >= 0.5 * min(len(first), len(second))
