"""What the Gymnasium classes share: their checks, the order of tasks, and the `info` that an agent may see."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.error import ResetNeeded

from llenvs.agents.environment import ToolState
from llenvs.core.environment import Environment, StepResult
from llenvs.core.inputs import Response, as_action
from llenvs.core.reward import Reward
from llenvs.core.signal import Signal, SignalBundle
from llenvs.core.state import Action, Observation, State
from llenvs.errors import InputError, check_choice
from llenvs.inference.backends.local.tools import with_tools_as_text
from llenvs.runtime.warnings import LimitedWarning
from llenvs.thinking import ThinkingFormat, checked_format, opened_by
from llenvs.turns import as_turns, render_messages
from llenvs.wrappers import shown_feedback
from llenvs.wrappers.combination import Combination
from llenvs.wrappers.curriculum import curricula

RENDER_MODES = ["ansi", "human"]

_warn_of_ungraded = LimitedWarning(every=600)


class NoEpisodeError(InputError, ResetNeeded):
    """There is no episode under way to step."""


class Progress(NamedTuple):
    """Where an episode stands."""

    state: State
    task_index: int
    labels: Mapping[str, Any] = {}
    turn: int = 0
    done: bool = False

    @property
    def info(self) -> dict[str, Any]:
        return {"task_index": self.task_index, "turn": self.turn, **self.labels}

    def after(self, result: StepResult) -> "Progress":
        return Progress(result.next_state, self.task_index, self.labels, self.turn + 1, result.done)


class TaskOrder:
    """Every task once in each pass, shuffled by a random start and stride so that no list of them is kept."""

    def __init__(self, env: Environment, random: np.random.Generator) -> None:
        self._env, self._size, self._random = env, len(env), random
        self._left = self._position = self._stride = 0

    def next(self) -> Progress:
        if not self._left:
            self._left = self._size
            self._position, self._stride = map(int, self._random.integers(self._size, size=2))
            while math.gcd(self._stride, self._size) != 1:
                self._stride += 1
        self._left -= 1
        self._position = (self._position + self._stride) % self._size
        if isinstance(self._env, Combination):
            return _begun(self._env, self._env.draw(self._position))
        return start(self._env, self._position)


def prepared(env: Environment, render_mode: str | None, thinking: ThinkingFormat) -> Environment:
    """Check `env`, and make it pay each turn, since wrappers such as TimeLimit end an episode without telling it."""
    if not isinstance(env, Environment):
        raise InputError(f"Expected an llenvs environment, not {type(env).__name__}. Use environment_registry.get().")
    if render_mode is not None:
        check_choice("render mode", render_mode, RENDER_MODES)
    if checked_format(thinking) != "auto":
        env = copy.copy(env)
        env.thinking = thinking
    return env.paying_each_turn()


def as_text(observation: Observation) -> str:
    """The observation as one string. Any tools are described in it, with the way to call them."""
    if not observation.tools:
        return observation.prompt
    functions = [tool.get("function", tool) for tool in observation.tools]
    text = render_messages(with_tools_as_text(as_turns(observation.as_messages()), functions))
    return f"{text}\n\n{opened.opening}" if (opened := opened_by(observation.prompt)) else text


def read_options(options: Mapping[str, Any] | None, *names: str) -> list[Any]:
    """The value of each of `names`, or None."""
    for option in options or ():
        check_choice("reset option", option, names)
    return [(options or {}).get(name) for name in names]


def start(env: Environment, task_index: Any) -> Progress:
    state, info = env.reset(options={"task_index": task_index})
    return _begun(env, state) if env.members else Progress(state, info["task_index"])


def _begun(env: Environment, state: State) -> Progress:
    """A first state of a mixture or a curriculum. Every member has the same labels, as a vector env needs."""
    labels: dict[str, Any] = {"dataset": str(state.metadata["dataset"])}
    if [*curricula(env)]:  # Outside a curriculum, a row's own level may be text.
        labels["level"] = level if isinstance(level := state.metadata.get("level"), int) else 0
    return Progress(state, state.metadata["task_index"], labels)


def leave(env: Environment, episode: Progress | None) -> None:
    """Let a curriculum count an episode that was cut off from outside, such as by TimeLimit."""
    if episode is not None and not episode.done:
        if isinstance(episode.state, ToolState):
            _warn_of_ungraded(
                "A tool episode was cut off before it was graded, so it earned the lowest total. "
                "Limit it with max_turns, and not with TimeLimit or max_episode_steps."
            )
        for curriculum in curricula(env):
            curriculum.abandon(episode.state)


def under_way(episode: Progress | None) -> Progress:
    if episode is None:
        raise NoEpisodeError("No episode has begun. Call reset() first.")
    if episode.done:
        raise NoEpisodeError("This episode has finished. Call reset() to start another.")
    return episode


def read_action(env: Environment, state: State, response: Response) -> Action:
    """A string, a list of messages or an Action, with its thinking split off."""
    return as_action(response).split_thinking(env.thinking, state.observation.prompt)


def reward_info(
    rewards: Sequence[Reward], bundle: SignalBundle | None = None, feedback: Sequence[str] = ()
) -> dict[str, Any]:
    """The same keys and types whatever happened, since a vector env takes each dtype from its first member."""
    names = [reward.name for reward in rewards]
    signals: dict[str, Signal] = {signal.name: signal for signal in bundle or ()}
    renamed = [signal for signal in bundle or () if signal.name not in names]
    if bundle is not None and len(bundle) == len(names) and renamed and all(each.weight for each in renamed):
        signals = dict(zip(names, bundle, strict=True))  # A reward may give its signal another name.
    return {
        "signals": {name: float(signals[name].reward or 0) if name in signals else 0.0 for name in names},
        "scored": {name: name in signals and signals[name].score is not None for name in names},
        "feedback": "\n\n".join(feedback),
        "judge_failed": bundle is not None and bundle.failed,
        "vetoed": bundle is not None and bundle.vetoed,
    }


def step_info(env: Environment, state: State, action: Action, result: StepResult) -> dict[str, Any]:
    if (feedback := result.feedback) is None:
        feedback = shown_feedback(result.rewards, state, [(result.graded or action).text], env.rewards)
    return reward_info(env.rewards, result.rewards, feedback) | {"judge_failed": result.failed}


def frame(state: State, action: Action, result: StepResult, info: Mapping[str, Any]) -> str:
    """A step as `render` shows it."""
    reward = f"Reward: {result.reward:g}" + (" (the judge failed)" if info["judge_failed"] else "")
    feedback = info["feedback"] and f"Feedback: {info['feedback']}"
    return "\n\n".join(filter(None, [state.observation.prompt, f"Response: {action.original.text}", feedback, reward]))
