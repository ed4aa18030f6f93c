"""The environment contract."""

import copy
import inspect
import math
import operator
import random
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal, Self

from llenvs.core.adapted import RewardLike
from llenvs.core.log import Log, LogSetting, logged_by
from llenvs.core.records import step_record
from llenvs.core.reward import Reward, any_can_veto, thinking_format_of
from llenvs.core.scoring import check_rewards, score_transitions
from llenvs.core.signal import SignalBundle
from llenvs.core.state import Action, Hidden, Observation, State, Transition
from llenvs.errors import InputError, check_choice, check_finite, set_by_init
from llenvs.runtime.bridge import run_sync
from llenvs.runtime.gc_tuning import less_frequent_gc
from llenvs.runtime.warnings import logger
from llenvs.store import StepRecord
from llenvs.thinking import ThinkingFormat, checked_format

_COUNTED_TASKS = 10_000
"""In a larger environment, the tasks with no reward are estimated from a sample."""


@dataclass(frozen=True, slots=True)
class StepResult:
    """The outcome of one turn.

    `rewards` holds this step's signals, and is an empty `SignalBundle()` for a turn that is not graded. `reward` is the
    number paid for the turn, and an episode's return is the sum of these. `terminated` means that the episode has
    ended, and `truncated` that it ran out of turns. `info` goes to the log, and never to the agent.
    """

    next_state: State
    rewards: SignalBundle
    reward: float
    terminated: bool
    truncated: bool = False
    info: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    failed: bool = False
    """A reward is a placeholder. It is set again on the episode's last step, so that trainers leave the episode out."""
    feedback: Sequence[str] | None = None
    """The feedback that the agent is shown. If it is unset, that is the feedback of `rewards`, redacted."""
    graded: Action | None = None
    """The response that `rewards` graded as the task's answer, if not this turn. Rescoring and export read it."""

    def __post_init__(self) -> None:
        if type(self.reward) is not float or not math.isfinite(self.reward):
            check_finite("A step's reward", self.reward)
        if self.rewards.failed:
            object.__setattr__(self, "failed", True)

    @property
    def done(self) -> bool:
        return self.terminated or self.truncated

    def as_record(self, state: State, action: Action, **extra: Any) -> StepRecord:
        """The step that took `state` here, as the store keeps it."""
        info = {**self.info, **extra}
        return step_record(state, action, self.rewards, self.reward, self.done, self.failed, info, self.graded)


@set_by_init("name", "rewards", "log", "thinking", "_next_task")
class Environment(ABC):
    """A numbered set of tasks, with the rewards that grade responses to them.

    `step` is pure, so one state can be stepped many times, but not once its episode is done. A subclass writes
    `__len__`, `start` and `advance`, and keeps all that changes during an episode in the state. The base class checks
    the input, writes the log, and keeps `environment`, `task_index`, `turn` and `done` in each state's `metadata`.
    It pays a step that trips a `Veto` at most the floor, and the later steps of that episode at most 0. Trainers are
    given that return even if another step failed.

    Args:
        log: A SQLite file to record every step in.
        thinking: How the policy marks its thinking, which is split off each action before `advance` sees it.
    """

    _checked_rewards: tuple[Reward, ...] | None = None
    max_turns = 1
    """The most turns in an episode. A subclass with several sets it, and an episode that reaches it is `truncated`."""
    members: "Sequence[Environment]" = ()
    """The environments that a mixture or a curriculum takes its tasks from."""
    max_concurrent_episodes: int | None = None
    """How many episodes a run may have under way, where each holds a process or a connection."""
    side_effects: Literal["none", "recorded", "repeated"] = "none"
    """Whether stepping changes the outside world. "recorded" calls are not made twice when a run replays an episode.
    Under "repeated" they are, so `--batch` is refused and a resume warns."""
    recovers_from_failures = False
    """True if later steps make good a failed one. The subclass then sets `failed` on the last step itself."""
    pays_vetoes = False
    """True if the subclass works out itself what an episode with a tripped veto is paid."""
    grades_each_turn = False
    """True if every turn is graded as an answer, so that an episode that is cut short needs no closing turn."""
    pays_last_step = True
    """False if an episode's return may come from the signals of an earlier step than its last. A trainer that
    cannot leave a failed episode out then fills in its whole return."""

    def __init__(
        self,
        name: str,
        rewards: Iterable[RewardLike] = (),
        *,
        log: LogSetting = None,
        thinking: ThinkingFormat = "auto",
    ) -> None:
        self.name = name
        self.rewards: tuple[Reward, ...] = check_rewards(rewards)
        self.log = Log.of(log)
        self.thinking = thinking_format_of(self.rewards, checked_format(thinking))
        self._next_task = 0

    @abstractmethod
    def __len__(self) -> int:
        """The number of tasks."""

    @abstractmethod
    def start(self, task_index: int) -> State:
        """The first state of a task."""

    @abstractmethod
    async def advance(self, states: Sequence[State], actions: Sequence[Action]) -> list[StepResult]:
        """The result of each action in its state. It must leave the states and the environment unchanged.

        It runs on an event loop, so hand any slow blocking work to `asyncio.to_thread`.
        """

    async def grade(self, states: Sequence[State], actions: Sequence[Action]) -> list[SignalBundle]:
        """Score each action with this environment's rewards, as the final answer to the task in its state.

        Rewards that a config or a wrapper adds reach a subclass only through this method.
        """
        transitions = [Transition.final(state, action) for state, action in zip(states, actions, strict=True)]
        return await score_transitions(self.rewards, transitions, thinking=self.thinking)

    def has_reward(self, state: State) -> bool:
        """Whether any reward applies to the task in `state`."""
        return not self.rewards or any(reward.applies_to(state) for reward in self.rewards)

    def check_rewards_apply(self, states: Sequence[State] = ()) -> None:
        """Refuse an environment that can reward no task, and say once how many it cannot. `states` are at hand."""
        if self._checked_rewards is self.rewards:
            return
        with suppress(LookupError, AttributeError):  # A reward that applies even to a blank task needs no count.
            if all(map(self.has_reward, [State(Observation(""), Hidden()), *states])):
                self._checked_rewards = self.rewards if states else None
                return
        size = len(self)
        sample = range(size) if size <= _COUNTED_TASKS else random.Random(0).sample(range(size), _COUNTED_TASKS // 5)
        missing = sum(not self.has_reward(self.start(index)) for index in sample) if self.rewards else len(sample)
        everything = range(size if self.rewards and len(sample) < size else 0)
        if missing == len(sample) and not any(self.has_reward(self.start(index)) for index in everything):
            raise InputError(
                f"No reward applies to the tasks of {self.name}, so every response would earn 0. "
                "Add a judge or another reward, or set answer_column to references that a rule can check."
            )
        if missing:
            count = f"{missing:,}" if len(sample) == size else f"About {missing / len(sample):.1%}"
            logger.warning(
                f"{count} of the {size:,} tasks of {self.name} have no reward that applies. They earn 0, and are "
                "left out of training. Give them references, or add a judge."
            )
        self._checked_rewards = self.rewards

    def with_rewards(self, rewards: Sequence[Reward]) -> Self:
        """A shallow copy that grades with `rewards`. A wrapper adds its own this way, so that a veto sees them all."""
        env = copy.copy(self)
        env.rewards = tuple(rewards)
        return env

    def paying_each_turn(self) -> Self:
        """The environment with the same returns, but with each reward paid as soon as it is earned.

        Override it if you hold rewards back until the end. Gymnasium calls it, since its wrappers may end an episode
        early.
        """
        return self

    def close(self) -> None:  # noqa: B027
        """Release processes and connections. A `with` block, Gymnasium and `llenvs run` call it, perhaps twice."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def reset(
        self, *, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[State, dict[str, Any]]:
        """Start `options["task_index"]`, or else the next task in turn. A `seed` picks where the turn begins."""
        for option in options or ():
            check_choice("reset option", option, ["task_index"])
        if seed is not None:
            self._next_task = random.Random(int(seed)).randrange(len(self))
        if options and options["task_index"] is not None:
            index = self._checked_index(options["task_index"])
        else:
            index, self._next_task = self._next_task, (self._next_task + 1) % len(self)
        if not (isinstance(state := self.start(index), State) and isinstance(state.observation, Observation)):
            wanted = "State(Observation(prompt), Hidden(reference))"
            raise InputError(f"{type(self).__name__}.start must return {wanted}, not {state!r:.60}.")
        return state.labelled(environment=self.name, task_index=index, done=False), {"task_index": index}

    def step(self, state: State, action: Action) -> StepResult:
        return run_sync(self.astep(state, action))

    async def astep(self, state: State, action: Action) -> StepResult:
        return (await self.astep_batch([state], [action]))[0]

    def step_batch(self, states: Sequence[State], actions: Sequence[Action]) -> list[StepResult]:
        """Step each state with its action. Every judge call of the batch is in flight together."""
        return run_sync(self.astep_batch(states, actions))

    async def astep_batch(self, states: Sequence[State], actions: Sequence[Action]) -> list[StepResult]:
        _check_steps(states, actions)
        self.check_rewards_apply(states)
        with less_frequent_gc(len(states)):
            pairs = zip(states, actions, strict=True)
            actions = [action.split_thinking(self.thinking, state.observation.prompt) for state, action in pairs]
            with logged_by(self.log):
                results = await self._checked_advance(states, actions)
            if not self.recovers_from_failures:
                results = list(map(_with_earlier_failure, results, states))
            if not self.pays_vetoes and any_can_veto(self.rewards):
                results = list(map(_under_veto, results, states))
            steps = list(zip(states, actions, results, strict=True))
            if self.log is None:
                return [_labelled(result, state) for state, _, result in steps]
            records = [result.as_record(state, action) for state, action, result in steps]
            await self.log.write(records)
            return [_labelled(r, s, record.episode) for (s, _, r), record in zip(steps, records, strict=True)]

    async def _checked_advance(self, states: Sequence[State], actions: Sequence[Action]) -> list[StepResult]:
        if not inspect.isawaitable(pending := self.advance(states, actions)):
            raise InputError(f"{type(self).__name__}.advance must be written with `async def`.")
        results = await pending
        is_each = isinstance(results, Sequence) and all(isinstance(result, StepResult) for result in results)
        if not is_each or len(results) != len(states):
            raise InputError(f"{type(self).__name__}.advance must return one StepResult for each state.")
        if self.max_turns == 1 or self.members:  # A member applies its own limit.
            return results
        return [_within(self.max_turns, result, state) for result, state in zip(results, states, strict=True)]

    def _checked_index(self, index: Any) -> int:
        if isinstance(index, bool) or not hasattr(index, "__index__") or not 0 <= index < len(self):
            raise InputError(f"task_index must be a whole number from 0 to {len(self) - 1}, not {index!r}.")
        return operator.index(index)


def check_inner(inner: Environment) -> None:
    """Refuse what a wrapper of single-turn tasks cannot wrap."""
    if isinstance(inner, Environment) and inner.members:
        raise InputError(f"A {type(inner).__name__} cannot be wrapped. Wrap each of its members, and combine those.")
    if not isinstance(inner, Environment) or inner.max_turns > 1:
        raise InputError(f"inner must be a single-turn llenvs environment, not {type(inner).__name__}.")


def _check_steps(states: Sequence[State], actions: Sequence[Action]) -> None:
    if len(states) != len(actions):
        raise InputError(f"Got {len(states)} states and {len(actions)} actions. Give one action for each state.")
    for state, action in zip(states, actions, strict=True):
        if not isinstance(state, State):
            raise InputError(f"Expected a State, not {type(state).__name__}. Use `state, info = env.reset()`.")
        if not isinstance(action, Action):
            raise InputError(f"Expected an Action, not {type(action).__name__}. Use Action(text=...).")
        if state.metadata.get("done"):
            raise InputError("This episode has finished. Call reset() to start another.")


def _within(max_turns: int, result: StepResult, state: State) -> StepResult:
    """Truncate an episode that would otherwise go on past `max_turns`."""
    is_last = state.metadata.get("turn", 0) + 1 >= max_turns
    return replace(result, truncated=True) if is_last and not result.done else result


def _with_earlier_failure(result: StepResult, state: State) -> StepResult:
    """Carry a step's failure on to the episode's last step, which is where trainers look for it."""
    if result.done:
        return replace(result, failed=True) if state.metadata.get("step_failed") else result
    return replace(result, next_state=result.next_state.labelled(step_failed=True)) if result.failed else result


def _under_veto(result: StepResult, state: State) -> StepResult:
    """Pay a vetoed step no more than its floor, and nothing above 0 for the rest of its episode."""
    if not (result.rewards.vetoed or state.metadata.get("step_vetoed")):
        return result
    most = result.rewards.total if result.rewards.vetoed else 0.0
    next_state = result.next_state if result.done else result.next_state.labelled(step_vetoed=True)
    return replace(result, reward=min(result.reward, most), next_state=next_state)


def _labelled(result: StepResult, state: State, episode: str | None = None) -> StepResult:
    """Carry the episode's labels on to the next state, with its turn and whether it is done."""
    before, after = state.metadata, result.next_state.metadata
    if result.done and after.get("done") and "turn" not in before:  # An episode of one turn has none to count.
        return result
    labels = {**before, **after, "turn": before.get("turn", 0) + 1, "done": result.done}
    named = {} if episode is None else {"episode": episode}
    return replace(result, next_state=result.next_state.labelled(**labels | named))
