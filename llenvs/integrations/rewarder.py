"""What every trainer's adapter shares: rows in, and one weighted bundle for each out."""

import copy
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import chain, compress
from typing import Any, NamedTuple, TypeAlias, TypeVar

from llenvs.agents import ToolEnvironment
from llenvs.config import EnvironmentConfig, EvalConfig, load_config
from llenvs.core.adapted import RewardLike
from llenvs.core.environment import Environment, StepResult
from llenvs.core.failures import FailureMonitor
from llenvs.core.groups import group_key
from llenvs.core.inputs import Question, Response, as_action, make_transitions
from llenvs.core.log import Log, LogSetting, logged_by
from llenvs.core.reward import Reward, any_needs_groups, backends_of, thinking_format_of, walk
from llenvs.core.scoring import check_rewards, score_transitions
from llenvs.core.signal import RewardType, Signal, SignalBundle
from llenvs.core.state import Action, State, Transition
from llenvs.errors import InputError
from llenvs.integrations.filling import Filler
from llenvs.integrations.task_ids import Tasks, place_of
from llenvs.runtime.bridge import blocking, gather, run_sync
from llenvs.runtime.context import batch_context
from llenvs.text import to_json
from llenvs.thinking import ThinkingFormat, checked_format
from llenvs.wrappers.combination import Combination

Source: TypeAlias = RewardLike | Sequence[RewardLike] | Environment | EvalConfig | str | os.PathLike[str]
"""A judge or other reward, several of them, an environment, or a YAML config."""

K = TypeVar("K")
T = TypeVar("T")

SHARE_OF_HOST_TIMEOUT = 0.9
COSTS = "turn and call costs"
"""Names the signal that charges a whole tool episode for its turns and calls."""
_NO_ACTION = Action()


class Row(NamedTuple):
    """A response, and what it answers: an environment's task, or a question that brings its own reference."""

    response: Response
    question: Question | None = None
    reference: Any = None
    task_id: str | int | None = None
    columns: Mapping[str, Any] | None = None
    """For a template's other placeholders, or to tell apart an environment's tasks that share a question."""
    labels: Mapping[str, Any] | None = None
    """Kept in the log under `extra`, such as `step` and `group`."""
    thinking: ThinkingFormat = "auto"
    """The format that the tokenizer and the rendered prompt show. One that the user set outranks it."""


class Scored(NamedTuple):
    transition: Transition
    bundle: SignalBundle
    filled: SignalBundle
    """The bundle with its failed signals filled in, for a trainer that cannot mask a row."""


class Rewarder:
    """Scores a trainer's rows, logs them, and raises `JudgeFailureError` once training should stop.

    With environments, a row's task is found by its id, or else by its question. A row that brings a reference and no
    id is graded by a config's top-level rewards, unless that would skip the vetoes of an environment that asks its
    question. With no environment, ids are ignored. A blank reference is no reference, as in a task file.

    Args:
        log: By default the environment's. Budgets keep their spend beside it, for all processes and restarts.
        max_failure_rate: As for `FailureMonitor`. By default the config's, or 0.2.
        host_timeout: Seconds that the trainer waits for a reward. Judgments not made in nine tenths of it fail.
        thinking: How the policy marks its thinking. By default as the config, the environment or a judge says.
    """

    def __init__(
        self,
        source: Source,
        *,
        log: LogSetting = None,
        max_failure_rate: float | None = None,
        host_timeout: float | None = None,
        thinking: ThinkingFormat = "auto",
    ) -> None:
        if host_timeout is not None and not host_timeout > 0:
            raise InputError(f"host_timeout must be above 0 seconds, not {host_timeout!r}.")
        config = load_config(source) if isinstance(source, str | os.PathLike) else source
        environments, self.rewards = _environments_and_rewards(config)
        if not environments and not self.rewards:
            raise InputError("Nothing would grade the responses. Give a judge, a reward or an environment.")
        self.log = Log.of(log) or next((env.log for env in environments if env.log), None)
        self.tasks = Tasks([with_log(env, None) for env in environments])
        settings = config if isinstance(config, EvalConfig) else EvalConfig()
        self.monitor = FailureMonitor(settings.max_failure_rate if max_failure_rate is None else max_failure_rate)
        self.filler, self.host_timeout = Filler(), host_timeout
        self.system_prompt = settings.system_prompt
        self._with_own_vetoes = {
            env.name for env, section in zip(environments, settings.environments, strict=False) if _has_vetoes(section)
        }

        self._thinking: dict[str | None, ThinkingFormat] = {env.name: env.thinking for env in environments}
        self._thinking[None] = thinking_format_of(self.rewards, settings.thinking)
        if checked_format(thinking) != "auto":
            self._thinking = dict.fromkeys(self._thinking, thinking)

        self.all_rewards = [*(reward for env in environments for reward in env.rewards), *self.rewards]
        self.names = list(dict.fromkeys(reward.name for reward in self.all_rewards))
        """The name of every reward."""
        self.has_costs = any(each.turn_cost or each.call_cost for env in environments for each in _with_tools(env))
        self.needs_groups = any_needs_groups(self.all_rewards)
        """All the responses to a task must come in one call."""
        self.has_tools = any(map(_with_tools, environments))
        self.backends = backends_of(self.all_rewards)
        self.budgets = list(dict.fromkeys(each.budget for each in self.backends if each.budget))
        self.logs = [each for each in (self.log, *(reward.log for reward in walk(self.all_rewards))) if each]
        self._sharers = 1
        for number, budget in enumerate(self.budgets if self.logs else ()):
            budget.keep_in(f"{self.logs[0].path}.spent{number or ''}")

    def rewards_of(self, environment: str | None, task_index: int | None = None) -> Sequence[Reward]:
        """An environment's rewards, or the top-level ones. In a mixture or a curriculum, those of the task's member."""
        if environment is None:
            return self.rewards
        env = self.tasks.environments[environment]
        return (env.owner(task_index) if isinstance(env, Combination) and task_index is not None else env).rewards

    def share_budgets(self, processes: int | None) -> None:
        """Take an equal part of each budget that has no ledger. Raises if the number of `processes` is unknown."""
        for budget in self.budgets:
            if budget.ledger is None and processes is None:
                raise InputError(
                    "Each of the trainer's reward workers would spend the whole budget."
                    " Set `log` to have them share it, or `workers` to their number."
                )
            if budget.ledger is None and processes:
                budget.dollars *= self._sharers / processes
        self._sharers = processes or 1

    def score(self, rows: Sequence[Row]) -> list[SignalBundle]:
        return run_sync(self.ascore(rows))

    async def ascore(self, rows: Sequence[Row]) -> list[SignalBundle]:
        """A bundle for each row. Its `score` is None where the row must be left out of training."""
        return await self.ascore_transitions(await self.atransitions(rows))

    async def ascore_and_fill(self, rows: Sequence[Row]) -> list[Scored]:
        transitions = await self.atransitions(rows)
        return self.fill(transitions, await self.ascore_transitions(transitions))

    async def atransitions(self, rows: Sequence[Row]) -> list[Transition]:
        """The first half of `ascore`: each row with its task, and with its thinking split off."""
        # Making a task can be slow, and would hold up other callers' judgments.
        return await blocking(lambda: self._transitions(rows)) if self.tasks.environments else self._transitions(rows)

    async def ascore_transitions(self, transitions: Sequence[Transition]) -> list[SignalBundle]:
        with self.deadline(), logged_by(self.log):
            bundles = await self._bundles(transitions)
        if self.log is not None:
            await self.log.record(transitions, bundles)
        self.monitor.check(bundles)
        return bundles

    def fill(self, transitions: Sequence[Transition], bundles: Sequence[SignalBundle]) -> list[Scored]:
        """Each bundle beside its filled copy."""
        states = [transition.state for transition in transitions]
        rewards = [self.rewards_of(*place_of(state)) for state in states]
        filled = self.filler.fill(list(map(group_key, states)), rewards, bundles)
        return list(map(Scored, transitions, bundles, filled))

    def unscored(self, transition: Transition, error: str) -> Scored:
        """A response that could not reach its rewards, so that they all fail."""
        rewards = self.rewards_of(*place_of(transition.state)) or self.all_rewards
        rewards = list({reward.name: reward for reward in rewards}.values())
        bundle = SignalBundle(
            tuple(reward.make_signal(reward.default_score, failed=True, error=error) for reward in rewards)
        )
        return Scored(transition, bundle, *self.filler.fill([group_key(transition.state)], [rewards], [bundle]))

    def deadline(self) -> AbstractContextManager[object]:
        """Begin a batch, whose judgments fail before the host stops waiting."""
        return batch_context(self.host_timeout and self.host_timeout * SHARE_OF_HOST_TIMEOUT)

    def task_of(self, row: Row) -> State:
        """The first state of the task that a row answers."""
        if row.task_id is None:
            return self.tasks.by_question(_question(row), row.columns)
        return self.tasks.by_id(row.task_id, row.question, row.columns)

    def action_of(self, row: Row, state: State) -> Action:
        """A row's response, with its thinking split off."""
        action, given = as_action(row.response), self._thinking[state.metadata.get("environment")]
        if given == "auto" and row.thinking != "auto":
            return action.split_thinking(row.thinking)
        return action.split_thinking(given, state.observation.prompt)

    def _transitions(self, rows: Sequence[Row]) -> list[Transition]:
        are_loose = list(map(self._is_loose, rows))
        loose = list(compress(rows, are_loose))
        references, columns = [_reference(row) for row in loose], [row.columns or {} for row in loose]
        made = iter(make_transitions(list(map(_question, loose)), [_NO_ACTION] * len(loose), references, columns))
        transitions, starts = [], dict[str, State]()
        for row, is_loose in zip(rows, are_loose, strict=True):
            if is_loose:
                state = next(made).state
            elif (key := _task_key(row)) in starts:  # A group's task is made once.
                state = starts[key]
            else:
                state = starts[key] = self.task_of(row)
            state = state.labelled(**row.labels) if row.labels else state
            if row.task_id is None and "group" in state.metadata and place_of(state) in self.tasks.ambiguous:
                # A group that was named after its prompt must not join two tasks.
                state = state.labelled(group=f"{state.metadata['group']}/{state.metadata['task_index']}")
            transitions.append(Transition.final(state, self.action_of(row, state)))
        return transitions

    def _is_loose(self, row: Row) -> bool:
        """Whether a row is graded by the top-level rewards, and not as an environment's task."""
        if not self.tasks.environments:
            return True
        if row.task_id is not None or _reference(row) is None or not self.rewards:
            return False
        return not self._with_own_vetoes or self._with_own_vetoes.isdisjoint(self.tasks.askers(_question(row)))

    async def _bundles(self, transitions: Sequence[Transition]) -> list[SignalBundle]:
        if not self.tasks.environments:
            return await score_transitions(self.rewards, transitions)

        async def score(name: str | None, positions: list[int]) -> list[SignalBundle]:
            own = [transitions[position] for position in positions]
            if name is None:
                return await score_transitions(self.rewards, own)
            states, actions = [each.state for each in own], [each.action for each in own]
            if _with_tools(env := self.tasks.environments[name]):  # Each response is a whole episode.
                bundles = await env.grade(states, actions)
                return list(map(_with_costs, map(self.tasks.owner, states), actions, bundles))
            return list(map(_bundle_of, await env.astep_batch(states, actions)))

        return await in_batches([transition.state.metadata.get("environment") for transition in transitions], score)


async def in_batches(keys: Sequence[K], work: Callable[[K, list[int]], Awaitable[list[T]]]) -> list[T]:
    """A result for each position, from one `work(key, positions)` for each distinct key. They run together."""
    positions: dict[K, list[int]] = {}
    for position, key in enumerate(keys):
        positions.setdefault(key, []).append(position)
    batches = await gather(*map(work, positions, positions.values()))
    results = dict(zip(chain(*positions.values()), chain(*batches), strict=True))
    return [results[position] for position in range(len(keys))]


def finished_action(response: Response, truncated: bool = False) -> Action:
    """A whole rollout as an action. One that ends on a tool call, or on its result, was cut off before its answer."""
    action = as_action(response, truncated)
    ends_early = action.tool_calls or (action.turns and action.turns[-1].role == "tool")
    return replace(action, truncated=True) if ends_early else action


def _with_tools(env: Environment) -> list[ToolEnvironment]:
    """The environment or those of its members that offer tools."""
    return [env] if isinstance(env, ToolEnvironment) else [*chain(*map(_with_tools, env.members))]


def _with_costs(env: Environment, episode: Action, bundle: SignalBundle) -> SignalBundle:
    """A whole episode's signals, with one that makes their total the return that playing it would give."""
    if not isinstance(env, ToolEnvironment) or not (env.turn_cost or env.call_cost):
        return bundle
    cost, applies = env.cost_of(episode), bundle.failed or bundle.score is not None
    signals = [each if each.floor is None else replace(each, floor=each.floor - cost) for each in bundle]
    return SignalBundle((*signals, Signal(COSTS, RewardType.PROCESS, 0.0 - cost if applies else None)))


def _bundle_of(result: StepResult) -> SignalBundle:
    """A step's signals. An environment may also pay a number with none."""
    if result.rewards.signals:
        return result.rewards
    return SignalBundle((Signal("reward", RewardType.OUTCOME, result.reward, failed=result.failed),))


def _environments_and_rewards(source: Any) -> tuple[list[Environment], tuple[Reward, ...]]:
    if isinstance(source, EvalConfig):
        backends = source.backends()
        return source.build_environments(backends), check_rewards(source.build_rewards(None, backends))
    if isinstance(source, Environment):
        return [source], ()
    return [], check_rewards(source if isinstance(source, list | tuple) else [source])


def with_log(env: Environment, log: Log | None) -> Environment:
    """A shallow copy that writes to `log`."""
    env = copy.copy(env)
    env.log = log
    return env


def _task_key(row: Row) -> str:
    """Equal for rows that are sure to answer one task."""
    columns = "" if isinstance(row.task_id, str) else to_json(dict(row.columns or {}))
    return repr((row.task_id, row.question)) + columns


def _has_vetoes(section: EnvironmentConfig) -> bool:
    return bool(section.vetoes) or any(map(_has_vetoes, section.members))


def _reference(row: Row) -> Any:
    return None if isinstance(row.reference, str) and not row.reference.strip() else row.reference


def _question(row: Row) -> Question:
    if row.question is None:
        raise InputError("A response has no question, and no task id that an environment could look up. Give one.")
    return row.question
