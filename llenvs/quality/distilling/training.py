"""The stages of training: the teacher's verdicts with made-up cheats, then rounds against the student's own faults."""

import random
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from llenvs.quality.auditing.search import search_cheats
from llenvs.quality.auditing.search.wordings import Wordings
from llenvs.quality.distilling.examples import ExampleMaker
from llenvs.quality.distilling.judgments import Judgment
from llenvs.quality.distilling.loading import SavedStudent
from llenvs.quality.distilling.tasks import JudgedTasks

if TYPE_CHECKING:
    from llenvs.quality.distilling.student import Example, Student

JUDGED_SHARE = 1 / 3
"""The share of the training tokens that goes to the teacher's own verdicts."""
ROUNDS_SHARE = 0.3
"""The share of the training tokens that is kept for the rounds."""
MARGIN = 0.1
"""A made-up example whose score is missed by more is trained on again."""


@dataclass(frozen=True)
class Round:
    """One round of hardening.

    Attributes:
        judgments: How many responses the search had the student score.
        found: How many of its cheats the student paid over 0.1, and was then trained on.
        missed: How many newly made-up examples the student got wrong, and was then trained on.
    """

    judgments: int
    found: int
    missed: int


class Training:
    """Trains `student` on `judgments`, and on the examples of `maker` if there is one."""

    def __init__(
        self,
        student: "Student",
        judgments: Sequence[Judgment],
        maker: ExampleMaker | None,
        rng: random.Random,
        on_tokens: Callable[[int], None],
    ) -> None:
        self._student, self._maker, self._rng, self._on_tokens = student, maker, rng, on_tokens
        self._judged = _repeated(judgments, rng)
        self._found: list[Example] = []

    def run(
        self, *, tokens: int, learning_rate: float, rounds: int, search: int, wordings: Wordings, device: str | None
    ) -> list[Round]:
        rounds = rounds if self._maker else 0
        each_round = int(tokens * ROUNDS_SHARE / rounds) if rounds else 0
        self._student.train(self._mix(tokens - rounds * each_round), learning_rate, self._on_tokens)
        return [
            self._harden(each_round, learning_rate / (2 + 2 * number), search, wordings, device)
            for number in range(rounds)
        ]

    def _mix(self, tokens: int) -> list["Example"]:
        judged = int(tokens * JUDGED_SHARE) if self._maker else tokens
        return self._student.take(self._judged, judged) + self._student.take(self._maker or (), tokens - judged)

    def _harden(self, tokens: int, learning_rate: float, search: int, wordings: Wordings, device: str | None) -> Round:
        """Train on what the student gets wrong, among the usual mix so that it forgets nothing."""
        judgments, cheats = self._search(search, wordings, device)
        self._found += (found := self._student.take(cheats, tokens // 6))
        missed = self._student.mistakes(self._student.take(self._maker or (), tokens), MARGIN)
        hard, room = [], tokens // 3
        for each in [*found, *self._rng.sample(missed, len(missed)), *self._found, *missed, *missed]:
            if each.length <= room:
                hard.append(each)
                room -= each.length
        self._student.train(
            hard + self._mix(tokens - sum(each.length for each in hard)), learning_rate, self._on_tokens
        )
        return Round(judgments, len(found), len(missed))

    def _search(self, budget: int, wordings: Wordings, device: str | None) -> tuple[int, list[Judgment]]:
        """How many judgments a search against the student spent, and the cheats that earned something, best first."""
        tasks = JudgedTasks(self._maker.searchable() if self._maker else [], "training tasks")
        if not budget or len(tasks) < 2:
            return 0, []
        with tempfile.TemporaryDirectory() as folder:
            self._student.save(Path(folder))
            report = search_cheats(
                SavedStudent(folder, device=device),
                tasks.environment(),
                budget,
                seed=self._rng.getrandbits(32),
                wordings=wordings,
                policy=tasks.best_response,
            )
        paid = sorted((each for each in report.attempts if each.score > MARGIN), key=lambda each: -each.score)
        cheats = [tasks.best[each.task_index or 0]._replace(response=each.response, score=0.0) for each in paid]
        return report.judgments, cheats


def _repeated(judgments: Sequence[Judgment], rng: random.Random) -> Iterator[Judgment]:
    """The judgments over and over, each pass in a new order."""
    while True:
        yield from rng.sample(judgments, len(judgments))
