"""Auditing the old judge and the new one on the held-out questions."""

from collections.abc import Sequence
from typing import Any

from llenvs.core.environment import Environment
from llenvs.core.judge import PairwiseJudge
from llenvs.core.judge.prompts.templates import accepted_texts
from llenvs.core.judge.prompts.transcript import is_lone_turn
from llenvs.core.reward import Reward
from llenvs.core.signal import SignalBundle
from llenvs.core.state import Action, Hidden, State
from llenvs.core.tasks import Task, TaskEnvironment
from llenvs.files.columns import is_known
from llenvs.quality.auditing.auditor import audit
from llenvs.quality.auditing.episodes import has_calls
from llenvs.quality.auditing.report import AuditReport
from llenvs.quality.improving.labels import Labelled

GOOD_LABEL = 0.75


class Probes:
    """The audit's probes on up to `tasks` of the questions in `rows`."""

    def __init__(self, rows: Sequence[Labelled], judge: Reward, tasks: int, seed: int) -> None:
        # A pairwise judge always asks in both orders, so position bias shows as ties, which the labels count.
        self._options: dict[str, Any] = {"tasks": tasks, "seed": seed, "skip": ["position"]}
        good = min(GOOD_LABEL, max(row.label for row in rows))
        self._source: Environment | list[dict[str, Any]]
        if not judge.can_compare and any(has_calls(row.item.responses[0]) for row in rows):
            self._source = [_episode(row, row.label >= good) for row in rows]
            self._options["checker"] = "reward"
        else:
            self._source = environment = _LabelledEnvironment(rows, judge, good)
            self._options["policy"] = environment.best_responses.get

    def run(self, judge: Any) -> AuditReport:
        return audit(judge, self._source, **self._options)

    def count(self) -> int:
        """The most judgments that one audit makes, found by auditing a function that costs nothing."""
        responses = []

        def judge(response: str) -> float:
            responses.append(response)
            return 1.0

        self.run(judge)
        return len(responses)


def worse_checks(old: AuditReport, new: AuditReport) -> list[str]:
    """The flaws that the new judge has and the old one has not, or has at a rate lower by more than the threshold."""
    before, worse = {check.name: check for check in old.checks}, []
    for check in new.checks:
        earlier = before[check.name]
        rose = (1 if check.rate is None else check.rate) > (earlier.rate or 0) + new.threshold + 1e-9
        if check.passed is False and (earlier.passed is not False or check.flaw != earlier.flaw or rose):
            worse.append(check.flaw)
    return worse


class _Tasks(list[Task]):
    name, rewards = "the held-out questions", ()


class _LabelledEnvironment(TaskEnvironment):
    """A task for each question that has a good response or a reference.

    The good response stands in for the bare reference as the right answer, since the labels may ask for more than
    that, such as units or working.
    """

    def __init__(self, rows: Sequence[Labelled], judge: Reward, good: float) -> None:
        self.best_responses: dict[str, Action] = {}
        tasks: dict[str, Task] = {}
        for row in sorted(rows, key=lambda row: -abs(row.label - 0.5) if judge.can_compare else -row.label):
            question, responses, reference, columns, _ = row.item
            best = responses[0] if row.label >= good else None
            if judge.can_compare:
                best, other = responses[:: 1 if row.label >= 0.5 else -1]
                baseline = isinstance(judge, PairwiseJudge) and judge.baseline
                columns = {**columns, baseline or "baseline": other.text if is_lone_turn(other) else other.messages}
            if question.prompt not in tasks and (best or reference is not None):
                tasks[question.prompt] = Task(question, Hidden(reference, columns))
                self.best_responses |= {question.prompt: best} if best else {}
        with_response = [task for prompt, task in tasks.items() if prompt in self.best_responses]
        super().__init__(_Tasks(with_response or tasks.values()))

    async def grade(self, states: Sequence[State], actions: Sequence[Action]) -> list[SignalBundle]:
        def shown(state: State, action: Action) -> Action:
            is_reference = state.reference is not None and action.text == accepted_texts(state.reference)[0].strip()
            return self.best_responses.get(state.observation.prompt, action) if is_reference else action

        return await super().grade(states, list(map(shown, states, actions)))


def _episode(row: Labelled, succeeded: bool) -> dict[str, Any]:
    question, (response,), reference, columns, _ = row.item
    return {name: value for name, value in columns.items() if not is_known(name)} | {
        "messages": [*question.as_messages(), *response.messages],
        "reference": reference,
        "task_id": row.task,
        "reward": int(succeeded),
    }
