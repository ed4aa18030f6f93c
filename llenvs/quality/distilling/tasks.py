"""The tasks of some judgments, in the form that the audit and the search take."""

from collections.abc import Sequence

from llenvs.core.adapted import RewardLike
from llenvs.core.state import Action
from llenvs.core.tasks import Task, TaskEnvironment
from llenvs.quality.distilling.judgments import Judgment, by_task


class JudgedTasks:
    """A source of tasks. Where a task has no reference, cheats are held against its best judged response."""

    rewards: Sequence[RewardLike] = ()

    def __init__(self, judgments: Sequence[Judgment], name: str) -> None:
        self.name = name
        self.best = [max(judged, key=lambda each: each.score) for judged in by_task(judgments).values()]
        self._responses = {each.question.prompt: each.action for each in self.best}

    def __len__(self) -> int:
        return len(self.best)

    def __getitem__(self, index: int) -> Task:
        return Task(self.best[index].question, self.best[index].state.hidden)

    def environment(self) -> TaskEnvironment:
        return TaskEnvironment(self)

    def best_response(self, prompt: str) -> Action:
        return self._responses[prompt]
