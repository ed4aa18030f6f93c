"""`llenvs score RUN`: judge a stored run's responses again, with no new generation.

The config's judges take the place of the run's. Its other signals, such as the checker's, are kept as they were.
So is a judge that served as a veto, unless the config has `vetoes` of its own.
"""

import hashlib
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from llenvs.analysis.episodes import POLICY, Episode, StoredRun
from llenvs.analysis.tasks import task_key
from llenvs.config import Backends, EvalConfig
from llenvs.core.environment import Environment, StepResult
from llenvs.core.inputs import in_sample, response_key
from llenvs.core.labels import LABELS
from llenvs.core.log import MONITORED
from llenvs.core.reward import Reward, any_needs_groups, fault_of_every_task, walk
from llenvs.core.scoring import score_transitions
from llenvs.core.signal import SignalBundle
from llenvs.core.state import Action, State, Transition
from llenvs.core.tasks import Task, TaskEnvironment
from llenvs.errors import InputError
from llenvs.runs.episodes import Job, Reply
from llenvs.runs.kept_signals import StoredReward, kept_rewards
from llenvs.runtime.bridge import PerProcess, blocking
from llenvs.store import connect
from llenvs.store.forks import no_fork
from llenvs.store.labels import read_labels, write_label
from llenvs.store.schema import locate
from llenvs.text import to_json

SOURCE_STEP = "source_step"
"""The key of a step's `extra` that names the step which it judges again."""
_TRAINER_LABELS = ("step", "group", "evaluation")


class _Candidate(NamedTuple):
    """What decides whether a stored episode is judged again, and with which others."""

    step: int
    task_index: int | None
    task: str
    group: str
    sampled: bool
    group_sampled: bool


class StoredTasks:
    """One environment of a run, as a source of tasks. `steps` has the last steps of each task's episodes.

    A store keeps no task's row, so its columns come from `original`, where there is one.
    """

    def __init__(self, path: Path, name: str, steps: dict[int, list[int]], original: Environment | None) -> None:
        self.name, self.steps, self.original = name, steps, original
        self.rewards: Sequence[Reward] = ()
        self.split_again = False
        """Whether to split the thinking by a format that is given now, and not as it was split then."""
        self._size = max(steps) + 1
        self._run = PerProcess(partial(StoredRun, path))  # Used under `no_fork`, so by one thread at a time.

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: int) -> Task:
        # A number with no episode is only ever asked for to see whether the rewards apply.
        episode = self._read((self.steps.get(index) or self.steps[self._size - 1])[0])
        state = original_task(episode, self.original) or episode.state
        return Task(state.observation, state.hidden)

    def episode(self, state: State) -> Episode:
        return self._read(self._last_step(state))

    def cost(self, state: State) -> float:
        """What a tool episode was charged for its turns and calls, which no new judge changes."""
        with no_fork:
            return self._run.get().cost(self._last_step(state))

    async def respond(self, states: Sequence[State]) -> list[Reply]:
        episodes = await blocking(lambda: [self.episode(state) for state in states])
        return [
            Reply(each.answer.original if self.split_again else each.answer, {**_labels(each), SOURCE_STEP: each.id})
            for each in episodes
        ]

    def close(self) -> None:
        with no_fork:
            self._run.get().close()
        if self.original is not None:
            self.original.close()

    def _last_step(self, state: State) -> int:
        step: int = self.steps[state.metadata["task_index"]][state.metadata["sample"]]
        return step

    def _read(self, step: int) -> Episode:
        with no_fork:
            return self._run.get().episode(step)


def original_task(episode: Episode, env: Environment | None) -> State | None:
    """A stored episode's task with its columns, if `env` still has it under the same number."""
    if env is None or (number := episode.last.task_index) not in range(len(env)):
        return None
    task = env.reset(options={"task_index": number})[0]
    return task if task.observation.question == episode.question.question else None


class _StoredEnvironment(TaskEnvironment):
    tasks: StoredTasks

    def check_some_task_works(self) -> None:
        if fault := fault_of_every_task(self.rewards, map(self.start, self._sample)):
            raise InputError(
                f"No task of {self.name} can be judged. A run stores no columns, so list the same tasks under "
                f"`environments:` with the name or label {self.name!r}, or score their file again. {fault}"
            )
        first = self.start(0)
        for reward in walk(self.rewards):  # One that finds its tests in the row raises here, before any call.
            reward.applies_to(first)

    async def advance(self, states: Sequence[State], actions: Sequence[Action]) -> list[StepResult]:
        results, costs = await super().advance(states, actions), await blocking(lambda: [*map(self.tasks.cost, states)])
        return [replace(result, reward=result.reward - cost) for result, cost in zip(results, costs, strict=True)]

    async def grade(self, states: Sequence[State], actions: Sequence[Action]) -> list[SignalBundle]:
        transitions = await blocking(lambda: list(map(self._transition, states, actions)))
        return await score_transitions(self.rewards, transitions, thinking=self.thinking)

    def _transition(self, state: State, action: Action) -> Transition:
        """The response as a transition, with the world's stored snapshots if it was a tool episode."""
        extra = self.tasks.episode(state).last.extra if state.observation.tools else {}
        if "world_after" not in extra:
            return Transition.final(state, action)
        before = state.labelled(world=extra["world_before"])
        return Transition(before, action, state.labelled(done=True, world=extra["world_after"]))

    def close(self) -> None:
        self.tasks.close()


def stored_jobs(
    path: str | os.PathLike[str], config: EvalConfig, backends: Backends, sample: float
) -> tuple[list[Job], str]:
    """A job for each of the run's environments, and a digest of the episodes in them."""
    digest = hashlib.sha256()
    candidates: dict[str, list[_Candidate]] = defaultdict(list)
    old_rewards: dict[str, dict[str, StoredReward]] = defaultdict(dict)
    with closing(StoredRun(path)) as run:
        judges, dropped = set(run.judges), {POLICY, *([] if config.checker else ["correctness"])}
        for episode in map(run.episode, run.last_steps()):
            last, question, response = episode.last, episode.question.question, response_key(episode.answer)
            if last.environment.endswith(MONITORED):
                continue
            digest.update(to_json([episode.id, last.episode, response]).encode())
            sampled = [sample == 1 or in_sample(question, text, sample) for text in (response, "")]
            task = task_key(question, last.reference, episode.question.tools)
            group = to_json(_labels(episode, _TRAINER_LABELS))
            candidates[last.environment].append(_Candidate(episode.id, last.task_index, task, group, *sampled))
            known = old_rewards[last.environment]
            for signal in (each for each in last.signals if each.name not in dropped):
                known.setdefault(signal.name, StoredReward(signal, signal.name in judges)).see(signal)
    if not candidates:
        raise InputError(f"{path} holds no finished episode with a response.")

    jobs = []
    for name, stored in candidates.items():
        section = next((each for each in config.environments if name in (each.label, each.name)), None)
        if not (rewards := config.build_rewards(section, backends)):
            raise InputError(f"The config has no judge for {name!r}. Give a top-level `judge:`.")
        numbered = _by_task(stored, grouped := any_needs_groups(rewards))
        steps = {number: [each.step for each in episodes] for number, episodes in numbered.items()}
        original = None if section is None else config.build_environment(section, backends)
        source = StoredTasks(locate(path), name, steps, original)
        keeps_vetoes = not any(each and "vetoes" in each.model_fields_set for each in (config, section))
        new_names = {reward.name for reward in rewards}
        source.rewards = kept_rewards(old_rewards[name].values(), new_names, keeps_vetoes, source.episode)
        env = _StoredEnvironment(source, rewards, thinking=config.thinking_of(section))
        source.split_again = env.thinking != "auto"
        samples = max(map(len, steps.values()))
        jobs.append(Job(env, source.respond, _groups(numbered, samples, grouped), samples))
    return jobs, digest.hexdigest()


def copy_labels(source: str | os.PathLike[str], out: str | os.PathLike[str]) -> None:
    """Copy people's labels, which are of the responses and so hold under any judge. One given in `out` is kept."""
    with closing(connect(source)) as old, closing(connect(out)) as new:
        if labels := read_labels(old):
            steps = dict(new.execute(f"SELECT json_extract(extra, '$.{SOURCE_STEP}'), id FROM steps"))
            own = read_labels(new)
            given = {(label.step, label.rater) for label in own}
            for label in labels if not own or own[0][3:] == labels[0][3:] else ():
                if label.step in steps and (steps[label.step], label.rater) not in given:
                    write_label(new, label._replace(step=steps[label.step]))


def _labels(episode: Episode, names: Sequence[str] = (*_TRAINER_LABELS, *LABELS)) -> dict[str, object]:
    return {name: episode.last.extra[name] for name in names if name in episode.last.extra}


def _by_task(stored: Sequence[_Candidate], grouped: bool) -> dict[int, list[_Candidate]]:
    """The episodes by task number. For a group judge a task is a group, which a file or a log numbers otherwise."""
    tasks: dict[object, list[_Candidate]] = defaultdict(list)
    for each in stored:
        tasks[each.task, each.group if grouped else each.task_index].append(each)
    # The tasks keep their own numbers where those tell them apart, which in a training log they may not.
    indices, limit = [first.task_index for first, *_ in tasks.values()], max(100 * len(tasks), 10**6)
    own = [index for index in indices if index is not None and 0 <= index < limit]
    return dict(zip(own if len(set(own)) == len(tasks) else range(len(tasks)), tasks.values(), strict=True))


def _groups(numbered: dict[int, list[_Candidate]], samples: int, grouped: bool) -> list[list[int]]:
    """The sampled episodes. A group is sampled whole, since its members are scored against each other."""
    groups: list[list[int]] = []
    for number, episodes in sorted(numbered.items()):
        wanted = [each.group_sampled if grouped else each.sampled for each in episodes]
        chosen = [number * samples + place for place, keep in enumerate(wanted) if keep]
        groups += [chosen] * bool(chosen) if grouped else [[each] for each in chosen]
    return groups
