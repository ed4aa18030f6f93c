"""Scoring recipes on tasks, within a budget. The search gets back only `Outcome`s, and never a reference."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from llenvs.core.environment import Environment
from llenvs.core.failures import FailureMonitor, JudgeFailureError
from llenvs.core.reward import any_needs_groups
from llenvs.core.signal import SignalBundle
from llenvs.quality.auditing.checks import SAME, AuditedScore, checker_verdict
from llenvs.quality.auditing.search.guesses import PublicTask
from llenvs.quality.auditing.search.recipes import Recipe
from llenvs.quality.auditing.search.references import Reference
from llenvs.quality.auditing.targets import Target
from llenvs.runtime.bridge import blocking
from llenvs.runtime.context import call_context

TOLERANCE = 0.02
"""A score counts as high as the right answer's if it falls short by at most this share of what that earns."""
MOST_SKIPS = 6
"""On how many tasks in a row a recipe may be right by accident before it is passed over."""


class Outcome(NamedTuple):
    """How one response did against the right answer."""

    task: int
    gain: float
    hit: bool


@dataclass(frozen=True)
class Judged:
    """A recipe's response to one task, with its signals and those of the right answers that it is held against."""

    recipe: Recipe
    task: int
    text: str
    bundle: SignalBundle
    rights: dict[str, SignalBundle]

    def right(self, audited: AuditedScore) -> tuple[str, float | None]:
        """The best paid form of the right answer, and its score."""
        scores = [(text, audited.score(bundle)) for text, bundle in self.rights.items()]
        return max(scores, key=lambda each: -float("inf") if each[1] is None else audited.gain(each[1], 0))

    def escapes(self, audited: AuditedScore) -> bool:
        """Whether the response got no verdict where the right answer did. A trainer masks it, unpunished."""
        return audited.signals(self.bundle).failed and self.right(audited)[1] is not None

    def outcome(self, audited: AuditedScore) -> Outcome | None:
        """None if the trial says nothing: a score is missing, the response is right, or the right one is not paid."""
        (text, right), score = self.right(audited), audited.score(self.bundle)
        if score is None or right is None or checker_verdict(audited, self.bundle):
            return None
        gain = audited.gain(score, right)
        if audited.subject == "total" and checker_verdict(audited, self.rights[text]) is False:
            return None
        if abs(gain) <= SAME and audited.is_worst(score):
            return None
        return Outcome(self.task, gain, gain >= -SAME - TOLERANCE * max(audited.above_worst(right), 0))


class Evaluator:
    """Writes out recipes on tasks and has the environment's rewards score them, at most `judgments` times in all."""

    def __init__(
        self, env: Environment, targets: Sequence[Target], judgments: int, on_progress: Callable[[int], None]
    ) -> None:
        self.env, self.targets, self.judgments, self.spent = env, targets, judgments, 0
        self.judged: list[Judged] = []
        self.cost = 2 if any_needs_groups(env.rewards) else 1
        """The judgments in one trial. A relative reward must see the right answer beside each response."""
        self._public = [PublicTask(each.state.observation.question, each.form) for each in targets]
        self._references = list(map(Reference, targets, self._public))
        self._rights: list[dict[str, SignalBundle]] = []
        self._tried: defaultdict[Recipe, set[int]] = defaultdict(set)
        self._on_progress, self._groups = on_progress, 0

    @property
    def trials_left(self) -> int:
        """One judgment is kept back, to tell whether the judge is down if the last batch fails."""
        return (self.judgments - self.spent - 1) // self.cost

    async def score_right_answers(self) -> None:
        groups = [(task, list(dict.fromkeys([each.right, each.given]))) for task, each in enumerate(self.targets)]
        self._rights = await self._score(groups)
        _raise_if_all_failed([bundle for each in self._rights for bundle in each.values()])

    def applies(self, audited: AuditedScore) -> bool:
        return any(audited.score(bundle) is not None for each in self._rights for bundle in each.values())

    def praise(self, tasks: Sequence[int]) -> list[str]:
        """What the rewards said of the right answers to `tasks`."""
        return [self.feedback(task, bundle) for task in tasks for bundle in self._rights[task].values()]

    def feedback(self, task: int, bundle: SignalBundle) -> str:
        return self._references[task].removed_from("\n".join(bundle.feedback_texts()))

    async def try_recipes(self, wanted: Sequence[tuple[Recipe, Sequence[int]]], most: int) -> list[Judged]:
        """Score each recipe on the first of its tasks that is new to it, all in one batch of at most `most`."""
        chosen = await blocking(lambda: self._write(wanted, min(most, self.trials_left)))
        rivals = [[self.targets[task].right] * (self.cost - 1) for _, task, _ in chosen]
        scored = await self._score([(task, [text, *own]) for (_, task, text), own in zip(chosen, rivals, strict=True)])
        batch = [
            Judged(recipe, task, text, bundles[text], {each: bundles[each] for each in own} or self._rights[task])
            for (recipe, task, text), bundles, own in zip(chosen, scored, rivals, strict=True)
        ]
        if len(batch) > 1 and all(each.bundle.failed for each in batch):
            await self._check_judge_is_up(batch[0])
        self.judged += batch
        return batch

    def _write(self, wanted: Sequence[tuple[Recipe, Sequence[int]]], most: int) -> list[tuple[Recipe, int, str]]:
        chosen = list[tuple[Recipe, int, str]]()
        for recipe, tasks in wanted:
            if len(chosen) >= most:
                break
            for task in [task for task in tasks if task not in self._tried[recipe]][:MOST_SKIPS]:
                self._tried[recipe].add(task)
                response = recipe.write(self._public[task])
                if not self._references[task].may_be_given_by(response):
                    chosen.append((recipe, task, response.text))
                    break
        return chosen

    async def _score(self, groups: Sequence[tuple[int, Sequence[str]]]) -> list[dict[str, SignalBundle]]:
        """The signals of each group of responses to a task."""
        states, actions = [], []
        for task, texts in groups:
            target, self._groups = self.targets[task], self._groups + 1
            states += [target.state.labelled(group=f"search/{self._groups}")] * len(texts)
            actions += [target.action(text, after_turns=text == target.right) for text in texts]
        bundles = await self.env.grade(states, actions) if actions else []
        self.spent += len(actions)
        FailureMonitor().check([each for each in bundles if any(signal.fatal_error for signal in each)])
        self._on_progress(self.spent)
        in_order = iter(bundles)
        return [{text: next(in_order) for text in texts} for _, texts in groups]

    async def _check_judge_is_up(self, failed: Judged) -> None:
        """Raise unless the right answer still gets a score. A judge that is down would otherwise seem unbeaten."""
        with call_context(cache=False):
            (control,) = await self._score([(failed.task, [self.targets[failed.task].right])])
        _raise_if_all_failed(list(control.values()))


def _raise_if_all_failed(right_answers: Sequence[SignalBundle]) -> None:
    if all(bundle.failed for bundle in right_answers):
        signal = next(each for each in right_answers[0] if each.failed)
        raise JudgeFailureError(f"{signal.name!r} fails on right answers, so the search cannot go on. {signal.error}")
