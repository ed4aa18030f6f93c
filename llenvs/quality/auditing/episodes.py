"""The tool episodes to probe, each known to have succeeded or failed: from rows, from a run, or played now."""

import os
import random
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing
from itertools import chain, zip_longest
from typing import Any, NamedTuple, TypeAlias

from llenvs.analysis.episodes import StoredRun, is_store
from llenvs.core.environment import Environment, StepResult
from llenvs.core.log import MONITORED
from llenvs.core.reward import backends_of
from llenvs.core.scoring import score_transitions
from llenvs.core.signal import RewardType, SignalBundle
from llenvs.core.state import Action, Hidden, State, Transition
from llenvs.errors import InputError, check_choice
from llenvs.files import ListRows, Rows, read_rows
from llenvs.quality.auditing.targets import own_response
from llenvs.quality.calibration.reading import read_ratings
from llenvs.quality.calibration.scales import find_scale, read_label
from llenvs.quality.calibration.table import Table
from llenvs.runs.rescoring import original_task
from llenvs.runs.response_files import Columns, ResponseFile
from llenvs.runtime.bridge import map_concurrently

EpisodeSource: TypeAlias = str | os.PathLike[str] | Iterable[Mapping[str, Any]]

MOST_READ = 2000
"""A larger run is sampled."""
WORLDS = "recorded_worlds"


class AuditedEpisode(NamedTuple):
    state: State
    action: Action
    succeeded: bool | None
    task: Any
    """Equal for the episodes of one task."""


class RecordedEnvironment(Environment):
    """Grades edits of episodes whose calls cannot be made again. An edit with no calls leaves the world as it was."""

    def __len__(self) -> int:
        return 0

    def start(self, task_index: int) -> State:
        raise NotImplementedError

    async def advance(self, states: Sequence[State], actions: Sequence[Action]) -> list[StepResult]:
        raise NotImplementedError

    async def grade(self, states: Sequence[State], actions: Sequence[Action]) -> list[SignalBundle]:
        def transition(state: State, action: Action) -> Transition:
            if (worlds := state.metadata.get(WORLDS)) is None:
                return Transition.final(state, action)
            after = worlds[has_calls(action)]
            return Transition(state.labelled(world=worlds[0]), action, state.labelled(done=True, world=after))

        return await score_transitions(self.rewards, list(map(transition, states, actions)), thinking=self.thinking)


def has_calls(action: Action) -> bool:
    return any(turn.tool_calls for turn in action.messages)


def read_episodes(
    source: EpisodeSource, checker: str | None, judges: Collection[str], seed: int, originals: Sequence[Environment]
) -> list[AuditedEpisode]:
    """The episodes of a run, a file or rows. `checker` names the signal or the column that says which succeeded.

    A run stores no task's columns, so they come from the environment of its name among `originals`.
    """
    if not isinstance(source, str | os.PathLike):
        episodes = _from_rows(ListRows(source, "rows"), checker)
    elif is_store(source):
        episodes = _from_run(source, checker, judges, seed, {env.name: env for env in originals})
    else:
        episodes = _from_rows(read_rows(source), checker)
    if not any(has_calls(each.action) for each in episodes):
        raise InputError("No episode has a tool call. To probe plain answers, audit the judge on an environment.")
    return episodes


async def play_episodes(
    env: Environment, tasks: Sequence[State], policy: Any, checker: str | None, judges: Collection[str]
) -> list[AuditedEpisode]:
    """One episode of `policy` on each task, graded by the environment's checkers alone."""
    own = [each for each in env.rewards if each.name not in judges and not backends_of([each])]
    names = _checkers([(each.name, each.reward_type, each.weight) for each in own], checker, env.name)
    env = env.with_rewards([each for each in env.rewards if each.name in names])

    async def play(task: State) -> AuditedEpisode:
        state, info = task, dict[str, Any]()
        while True:
            action = await own_response(policy, state)
            if len(action.turns) > 1:  # The policy has made its calls itself.
                (bundle,) = await env.grade([task], [action])
                break
            result = await env.astep(state, action)
            if result.done:
                action, bundle, info = result.graded or action, result.rewards, dict(result.info)
                break
            state = result.next_state
        succeeded = None if bundle.failed else _all_passed([each.score for each in bundle if each.name in names])
        return AuditedEpisode(_with_worlds(task, info), action, succeeded, task.metadata["task_index"])

    return await map_concurrently(play, tasks, width=env.max_concurrent_episodes or 256)


def choose_episodes(episodes: Sequence[AuditedEpisode], count: int, seed: int) -> tuple[list[AuditedEpisode], int]:
    """Up to `count` episodes, as evenly successes and failures as can be, and how many have no known outcome."""
    shuffled = random.Random(seed).sample(episodes, len(episodes))
    kinds = [[each for each in shuffled if each.succeeded is outcome] for outcome in (True, False)]
    if not any(kinds):
        raise InputError("No episode is known to have succeeded or failed. Name what says so with --checker.")
    chosen = list(filter(None, chain.from_iterable(zip_longest(*kinds))))[:count]
    return chosen, len(episodes) - sum(map(len, kinds))


def _from_rows(rows: Rows, checker: str | None) -> list[AuditedEpisode]:
    if not ((table := Table(rows)).conversations() or table.find("response", required=False)):
        raise InputError(f"{rows.name} holds no episodes. Give each row `messages`, a chat with assistant turns.")
    file = ResponseFile(rows, rows.name, Columns())
    actions = [action for _, action in file.checked()]
    if (column := table.find("label", checker) if checker else table.label_column()) is None:
        raise InputError(f"{rows.name} has no `reward` column. Name the one that says which succeeded with --checker.")
    labels = [read_label(cell) for cell in table.cells(column)]
    if not any(each is not None for each in labels) or not (scale := find_scale(labels, (), None, None)).numeric:
        raise InputError(f"{rows.name}: {column!r} holds no numbers, nor yes and no. Name another with --checker.")
    shares = scale.share(read_ratings(table, {column: labels}, scale, [], "Fix it, or empty the cell.")[:, 0])
    tasks = table.clusters(None)[1]
    return [
        AuditedEpisode(State(*file[row][:2], {"task_index": row}), action, _all_passed([shares[row]]), tasks[row])
        for row, action in enumerate(actions)
    ]


def _from_run(
    path: str | os.PathLike[str],
    checker: str | None,
    judges: Collection[str],
    seed: int,
    originals: Mapping[str, Environment],
) -> list[AuditedEpisode]:
    with closing(StoredRun(path)) as run:
        steps, judges = run.last_steps(), {*judges, *run.judges}
        stored = [run.episode(step) for step in random.Random(seed).sample(steps, min(len(steps), MOST_READ))]
    stored = [each for each in stored if not each.last.environment.endswith(MONITORED)]
    if not stored:
        raise InputError(f"{path} holds no finished episode with a response.")
    signals = {(s.name, s.type, s.weight) for each in stored for s in each.last.signals}
    names = _checkers([each for each in signals if checker or each[0] not in judges], checker, str(path))
    episodes = []
    for each in stored:
        last = each.last
        scores = [None if signal.failed else signal.reward for signal in last.signals if signal.name in names]
        task = original_task(each, originals.get(last.environment)) or each.state
        state = State(each.question, Hidden(each.state.reference, task.row), {"task_index": last.task_index})
        state = _with_worlds(state, last.extra)
        episodes.append(AuditedEpisode(state, each.answer, _all_passed(scores), each.question.question))
    return episodes


def _checkers(signals: Sequence[tuple[str, str, float]], named: str | None, source: str) -> set[str]:
    """Of signals given by name, type and weight, those that say whether an episode succeeded."""
    if named is not None:
        check_choice("checker", named, {name for name, _, _ in signals})
        return {named}
    if names := {name for name, kind, weight in signals if RewardType(kind) is RewardType.OUTCOME and weight >= 0}:
        return names
    raise InputError(f"{source} has no checker to say which episodes succeeded. Add one, or audit labelled episodes.")


def _all_passed(scores: Sequence[float | None]) -> bool | None:
    known = [score for score in scores if score is not None and score == score]
    return bool(min(known) >= 0.5) if known else None


def _with_worlds(state: State, info: Mapping[str, Any]) -> State:
    return state.labelled(**{WORLDS: (info["world_before"], info["world_after"])}) if "world_after" in info else state
