"""Levels of tasks, moved through as the policy succeeds."""

import random
import uuid
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from statistics import fmean
from sys import maxsize
from typing import Any, NamedTuple

from llenvs.core.environment import Environment, StepResult
from llenvs.core.log import LogSetting
from llenvs.core.state import Action, State
from llenvs.errors import InputError, check_choice, check_count, check_finite
from llenvs.wrappers.combination import Combination

MOST_OPEN_BATCHES = 10_000
_PLACE = "curriculum_place"
"""The label of an unfinished episode: the batch that it began in, and its row there."""


class Result(NamedTuple):
    """How an episode stands. `success` is from 0 to 1, or None for a failed row."""

    task_index: int
    group: object
    success: float | None
    done: bool


@dataclass
class Progress:
    """All that changes in a curriculum. Its shallow copies share it."""

    level: int = 0
    episodes: int = 0
    recent: list[float] = field(default_factory=list)
    flat: set[int] = field(default_factory=set)
    """The tasks of this level whose latest group was all alike."""
    groups: dict[int, tuple[object, list[float]]] = field(default_factory=dict)
    batches: dict[str, dict[int, Result]] = field(default_factory=dict)
    """Episodes that began together are counted together, since successes tend to end before failures do."""
    hosted: bool = False
    """A trainer draws the tasks, and gathers the results of all its ranks before they count."""


class Curriculum(Combination):
    """Draws tasks from one level, and moves up once the recent success rate there reaches `promote_at`.

    Its tasks are those of all levels in order, labelled with their `level` from 0, and an index never changes its
    meaning. A level may be a mixture. `reset()` draws from the current level. A task that is asked for by its index can
    be of any level and does not count, and nor does a failed row.

    By default, a success is a full score from `correctness` or a `CodeReward`. Where neither applies, success is the
    total as a share of the highest that the rewards allow, and a reward with no `bounds` is taken to score from 0 to 1.
    An episode is measured by its last step, and a vetoed one is no success. Episodes that begin in one batch count
    together once the last has ended, since successes tend to end sooner. If your own loop cuts an episode off, call
    `abandon`. The Gymnasium classes do so, and keep a group on its task if the level changes meanwhile.

    Each process has its own progress. To keep several in step, broadcast the `state_dict` of one.

    Args:
        demote_at: Moves back a level when the success rate is below this.
        window: The success rate is over so many episodes of the current level, or over a whole batch if that is more.
            It starts afresh at each move.
        signal: The signal that measures success, as a share of its highest score.
        flat_weight: How often a task whose latest group was all right or all wrong is drawn, beside 1 for the others.
            Such a group has no advantages, so try 0.2 where tasks come round many times.
        log: By default that of the first level that has one.
    """

    def __init__(
        self,
        levels: Sequence[Environment],
        promote_at: float = 0.8,
        *,
        demote_at: float = 0.0,
        window: int = 100,
        signal: str | None = None,
        flat_weight: float = 1.0,
        name: str = "curriculum",
        log: LogSetting = None,
    ) -> None:
        if not isinstance(levels, Sequence) or not levels:
            raise InputError("A Curriculum takes a list of environments, the easiest first.")
        super().__init__(name, levels, log)
        if any(list(curricula(level)) for level in levels):
            raise InputError("A level cannot hold another curriculum. List all the levels in one.")
        for option, value in {"promote_at": promote_at, "demote_at": demote_at, "flat_weight": flat_weight}.items():
            check_finite(option, value)
        if not 0 <= demote_at < promote_at <= 1:
            raise InputError(f"Rates must keep 0 <= demote_at < promote_at <= 1, not {demote_at} and {promote_at}.")
        if not 0.001 <= flat_weight <= 1:
            raise InputError(f"flat_weight must be from 0.001 to 1, so that every task comes back; not {flat_weight}.")
        for level in levels if signal is not None else ():
            check_choice(f"signal of {level.name}:", signal, {reward.name for reward in level.rewards})
        self.promote_at, self.demote_at, self.window = promote_at, demote_at, check_count("window", window)
        self.signal, self.flat_weight, self.progress = signal, flat_weight, Progress()
        self._starts = [0, *accumulate(map(len, levels))]
        if self._starts[-1] > maxsize:
            raise InputError(f"The levels of {name} have too many tasks to number. Give each a smaller size.")

    @property
    def level(self) -> int:
        """The level that tasks are drawn from now."""
        return self.progress.level

    def __len__(self) -> int:
        return self._starts[-1]

    def start(self, task_index: int) -> State:
        level, index = self.locate(task_index)
        state = self.members[level].start(index)
        dataset = state.metadata.get("dataset", self.members[level].name)
        return state.labelled(dataset=dataset, level=level, task_index=task_index)

    def locate(self, task_index: int) -> tuple[int, int]:
        level = bisect_right(self._starts, task_index) - 1
        return level, task_index - self._starts[level]

    def choose(self, position: int) -> int:
        tasks = range(*self._starts[self.level : self.level + 2])
        task, chance = tasks[position % len(tasks)], random.Random(f"{position}/{self.progress.episodes}")
        while task in self.progress.flat and chance.random() >= self.flat_weight:
            task = chance.choice(tasks)
        return task

    async def advance(self, states: Sequence[State], actions: Sequence[Action]) -> list[StepResult]:
        results = await super().advance(states, actions)
        return self.observe(states, results)

    def observe(self, states: Sequence[State], stepped: Sequence[StepResult]) -> list[StepResult]:
        results, progress, new, touched = list(stepped), self.progress, uuid.uuid4().hex[:12], []
        for at, (state, result) in enumerate(zip(states, results, strict=True)):
            labels = state.metadata
            batch, row = labels.get(_PLACE, (new, at))
            counts = not labels.get("evaluation") if progress.hosted else "draw" in labels
            if counts and (batch == new or batch in progress.batches):
                group, success = labels.get("draw", labels.get("group")), self._success(state, result)
                progress.batches.setdefault(batch, {})[row] = Result(labels["task_index"], group, success, result.done)
                touched.append(batch)
                if not result.done:
                    results[at] = replace(result, next_state=result.next_state.labelled(**{_PLACE: (batch, row)}))
        for batch in dict.fromkeys(touched):
            self._settle(batch)
        if len(progress.batches) > MOST_OPEN_BATCHES:
            del progress.batches[next(iter(progress.batches))]
        return results

    def abandon(self, state: State) -> None:
        """Count an episode that is cut off in `state` as it stands."""
        batch, row = state.metadata.get(_PLACE, ("", 0))
        if rows := self.progress.batches.get(batch):
            rows[row] = rows[row]._replace(done=True)
            self._settle(batch)

    def record(self, results: Sequence[Result]) -> None:
        """Count the results that are of the current level, and then move by one level at most."""
        progress, counted = self.progress, 0
        for task, group, success, _ in results:
            if success is None or self.locate(task)[0] != progress.level:
                continue
            counted += 1
            progress.recent.append(success)
            if self.flat_weight < 1:
                if task not in progress.groups or progress.groups[task][0] != group:
                    progress.groups[task] = group, []
                (successes := progress.groups[task][1]).append(success)
                if len(successes) > 1:
                    (progress.flat.add if len(set(successes)) == 1 else progress.flat.discard)(task)
        progress.episodes += counted
        if counted and len(progress.recent) >= self.window:
            del progress.recent[: -max(self.window, counted)]
            rate = fmean(progress.recent)
            level = progress.level + (rate >= self.promote_at) - (rate < self.demote_at)
            if level != progress.level and 0 <= level < len(self.members):
                progress.level, progress.recent, progress.flat, progress.groups = level, [], set(), {}

    def state_dict(self) -> dict[str, Any]:
        progress = self.progress
        own = {"level": progress.level, "episodes": progress.episodes, "recent": list(progress.recent)}
        return super().state_dict() | own | {"flat": sorted(progress.flat)}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        super().load_state_dict(saved)
        loaded = Progress(saved["level"], saved["episodes"], list(saved["recent"]), set(saved["flat"]))
        vars(self.progress).update(vars(loaded), hosted=self.progress.hosted)

    def _settle(self, batch: str) -> None:
        if not self.progress.hosted and all(each.done for each in self.progress.batches[batch].values()):
            self.record(list(self.progress.batches.pop(batch).values()))

    def _success(self, state: State, result: StepResult) -> float | None:
        """The share of the highest score that a step earned. Of a checker, only the full score counts."""
        if result.failed or result.rewards.vetoed:
            return None if result.failed else 0.0
        rewards = {reward.name: reward for reward in self.owner(state.metadata["task_index"]).rewards}
        signals = {each.name: each for each in result.rewards if each.name in rewards and each.reward is not None}
        checks = [each for name, each in signals.items() if name == "correctness" or rewards[name].can_solve]
        if self.signal is None and checks:
            return float(any((each.reward or 0) >= 1 for each in checks))
        weights = {name: 1.0 if self.signal else each.weight for name, each in signals.items()}
        weights = {name: weight for name, weight in weights.items() if weight and self.signal in (None, name)}
        if not weights:
            return _share(result.reward, 1.0) if not rewards else None if result.done else 0.0
        highest = sum(max(end * weight for end in rewards[name].score_bounds) for name, weight in weights.items())
        return _share(sum((signals[name].reward or 0) * weight for name, weight in weights.items()), highest)


def _share(score: float, highest: float) -> float:
    return min(max(float(score) / highest, 0.0), 1.0) if highest > 0 else float(score >= highest)


def curricula(env: Environment) -> Iterator[Curriculum]:
    """`env` if it is a curriculum, or else those inside it."""
    if isinstance(env, Curriculum):
        yield env
    elif isinstance(env, Combination):
        for member in env.members:
            yield from curricula(member)
