"""Many episodes of one environment, stepped as one batch."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from llenvs.core.environment import Environment
from llenvs.core.failures import FailureMonitor
from llenvs.core.inputs import Response
from llenvs.errors import InputError, check_choice, check_count
from llenvs.gym import steps
from llenvs.gym.spaces import AnyText
from llenvs.thinking import ThinkingFormat
from llenvs.turns import Message


class GymVectorEnv(VectorEnv[tuple[str, ...], Sequence[Response], NDArray[Any]]):
    """Many episodes of one environment, with all the judge calls of a step in flight together.

    Members draw their tasks from one shuffled pass. In `reset`, `options["task_index"]` is one index for all, one for
    each group or one for each member. In `info`, `signals`, `scored`, `feedback`, `judge_failed` and `vetoed` always
    describe the step just taken.

    All of Gymnasium's vector wrappers that suit text work. Its observation wrappers refuse the same-step mode, so
    choose another for them.

    Args:
        group_size: So many neighbouring members get the same tasks in the same order. None waits for the others, so
            episodes of several turns drift apart: collect them by `final_info["group"]`.
        autoreset_mode: With `SameStep`, a finished member's observation, `task_index`, `turn` and `group` are its next
            episode's, and `final_obs` and `final_info` hold the finished one's. `NextStep` discards the action after
            each episode's end. `Disabled` waits for `reset(options={"reset_mask": mask})`.
        max_failure_rate, thinking: As for `GymEnv`.
    """

    def __init__(
        self,
        env: Environment,
        num_envs: int,
        *,
        group_size: int = 1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
        render_mode: str | None = None,
        max_failure_rate: float = 0.2,
        thinking: ThinkingFormat = "auto",
    ) -> None:
        self._to_close = env
        env = steps.prepared(env, render_mode, thinking)
        self.num_envs, self.group_size = check_count("num_envs", num_envs), check_count("group_size", group_size)
        if num_envs % group_size:
            raise InputError(f"num_envs, {num_envs}, must be a multiple of group_size, {group_size}.")
        if not isinstance(autoreset_mode, AutoresetMode):
            check_choice("autoreset mode", autoreset_mode, [mode.value for mode in AutoresetMode])
        self.environment, self.render_mode, self.autoreset_mode = env, render_mode, AutoresetMode(autoreset_mode)
        self.metadata = {"render_modes": steps.RENDER_MODES, "render_fps": 1, "autoreset_mode": self.autoreset_mode}
        self.single_observation_space, self.single_action_space = AnyText(), AnyText()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._monitor = FailureMonitor(max_failure_rate)
        self._queues: _TaskQueues | None = None
        self._episodes: dict[int, steps.Progress] = {}
        self._groups = [0] * self.num_envs
        self._frames = [""] * self.num_envs

    @property
    def messages(self) -> tuple[list[Message], ...]:
        """The latest observations, as a chat model takes them."""
        return tuple(episode.state.observation.as_messages() for episode in self._episodes.values())

    @property
    def tools(self) -> tuple[list[Mapping[str, Any]], ...]:
        """The schemas of the tools that each member may call, to go with `messages`."""
        return tuple(list(episode.state.observation.tools) for episode in self._episodes.values())

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[tuple[str, ...], dict[str, Any]]:
        """`options` may hold a `reset_mask`, and a `task_index` for all members, for each group or for each member."""
        indices, mask = steps.read_options(options, "task_index", "reset_mask")
        members = self._members(mask)
        chosen = None if indices is None else self._chosen(indices, members)
        if seed is not None and not isinstance(seed, int | np.integer):
            raise InputError(f"seed must be one whole number, from which all members draw their tasks; not {seed!r}.")
        super().reset(seed=None if seed is None else int(seed))
        if seed is not None or self._queues is None:
            order = steps.TaskOrder(self.environment, self.np_random)
            self._queues = _TaskQueues(order, self.num_envs, self.group_size)
        if len(members) == self.num_envs:
            self._queues.clear()
        self._begin(members, chosen)
        blank = steps.reward_info(self.environment.rewards)
        return self._observations(), self._batched({member: self._position(member) | blank for member in members})

    def step(
        self, actions: Sequence[Response]
    ) -> tuple[tuple[str, ...], NDArray[Any], NDArray[Any], NDArray[Any], dict[str, Any]]:
        """After a same-step reset, `info` still holds the step's signals, feedback and `judge_failed`."""
        everyone, given = range(self.num_envs), self._checked(actions)
        finished = set()
        if self.autoreset_mode == AutoresetMode.NEXT_STEP:
            finished = {member for member, episode in self._episodes.items() if episode.done}
        states = {each: steps.under_way(self._episodes.get(each)).state for each in everyone if each not in finished}
        checked = {each: steps.read_action(self.environment, state, given[each]) for each, state in states.items()}
        results = self.environment.step_batch(list(states.values()), list(checked.values()))
        self._monitor.check(result.rewards for result in results)

        rewards, terminated, truncated = (np.zeros(self.num_envs, kind) for kind in (float, bool, bool))
        outcomes = dict.fromkeys(everyone, steps.reward_info(self.environment.rewards))
        for (member, state), result in zip(states.items(), results, strict=True):
            rewards[member], terminated[member], truncated[member] = result.reward, result.terminated, result.truncated
            outcomes[member] = steps.step_info(self.environment, state, checked[member], result)
            self._episodes[member] = self._episodes[member].after(result)
        final = {}
        if self.autoreset_mode == AutoresetMode.SAME_STEP:
            final = self._final(terminated | truncated, outcomes)
            finished = {member for member in everyone if self._episodes[member].done}
        self._begin(sorted(finished))
        if self.render_mode is not None:
            for (member, state), result in zip(states.items(), results, strict=True):
                self._show(member, steps.frame(state, checked[member], result, outcomes[member]))
        info = self._batched({member: self._position(member) | outcomes[member] for member in everyone})
        return self._observations(), rewards, terminated, truncated, info | final

    def render(self) -> Any:
        return tuple(self._frames) if self.render_mode == "ansi" else None

    def close_extras(self, **_: Any) -> None:
        self._to_close.close()

    def _checked(self, actions: Any) -> list[Response]:
        if isinstance(actions, str | bytes | Mapping) or not isinstance(actions, Iterable):
            raise InputError(f"actions must be a list of {self.num_envs} strings, not {type(actions).__name__}.")
        checked = list(actions)
        if len(checked) != self.num_envs:
            raise InputError(f"Got {len(checked)} actions for {self.num_envs} environments. Give one for each.")
        return checked

    def _members(self, mask: Any) -> list[int]:
        if mask is None:
            return list(range(self.num_envs))
        mask = np.asarray(mask)
        if mask.shape != (self.num_envs,) or mask.dtype != bool:
            raise InputError(f"reset_mask must be {self.num_envs} booleans, one for each environment.")
        if not self._episodes and not mask.all():
            raise steps.NoEpisodeError("The first reset() must start every environment. Leave out reset_mask.")
        return [member for member in range(self.num_envs) if mask[member]]

    def _chosen(self, indices: Any, members: Sequence[int]) -> dict[int, steps.Progress]:
        listed = list(indices) if np.ndim(indices) else [indices]
        if len(listed) not in (1, self.num_envs // self.group_size, self.num_envs):
            raise InputError(f"Got {len(listed)} task indices. Give one for all, for each group or for each member.")
        share = self.num_envs // len(listed)
        episodes = {at: steps.start(self.environment, listed[at]) for at in {member // share for member in members}}
        return {member: episodes[member // share] for member in members}

    def _begin(self, members: Sequence[int], chosen: Mapping[int, steps.Progress] | None = None) -> None:
        assert self._queues is not None
        numbers: dict[tuple[int, int], int] = {}
        for member in members:
            steps.leave(self.environment, self._episodes.get(member))
        for member in members:
            if chosen is None:
                group, episode = self._queues.next(member)
            else:
                episode = chosen[member]
                key = member // self.group_size, episode.task_index
                group = numbers[key] = numbers[key] if key in numbers else self._queues.new_group()
            self._episodes[member], self._groups[member] = episode, group
            self._show(member, episode.state.observation.prompt)

    def _show(self, member: int, frame: str) -> None:
        self._frames[member] = frame
        if self.render_mode == "human":
            print(frame)

    def _observations(self) -> tuple[str, ...]:
        return tuple(steps.as_text(episode.state.observation) for episode in self._episodes.values())

    def _position(self, member: int) -> dict[str, Any]:
        return self._episodes[member].info | {"group": self._groups[member]}

    def _final(self, done: NDArray[Any], outcomes: Mapping[int, dict[str, Any]]) -> dict[str, Any]:
        """Gymnasium's keys for the episodes that ended. They are there on every step, with masks that say for whom."""
        observations = np.where(done, np.array(self._observations(), object), np.array(None))
        infos = _stacked([self._position(member) | outcome for member, outcome in outcomes.items()], done)
        return {"final_obs": observations, "_final_obs": done.copy(), "final_info": infos, "_final_info": done.copy()}

    def _batched(self, infos: Mapping[int, dict[str, Any]]) -> dict[str, Any]:
        blank = {"task_index": 0, "turn": 0, "group": 0} | steps.reward_info(self.environment.rewards)
        blank |= {name: type(value)() for name, value in self._episodes[0].labels.items()}
        everyone = range(self.num_envs)
        return _stacked([infos.get(each, blank) for each in everyone], np.array([each in infos for each in everyone]))


class _TaskQueues:
    """Gives the members of a group the same tasks in the same order, each at its own pace, so that none waits."""

    def __init__(self, order: steps.TaskOrder, members: int, group_size: int) -> None:
        self._order, self._group_size = order, group_size
        self._waiting: list[deque[tuple[int, steps.Progress]]] = [deque() for _ in range(members)]
        self._groups = 0

    def next(self, member: int) -> tuple[int, steps.Progress]:
        """The group and the task of the member's next episode."""
        if not self._waiting[member]:
            first = member - member % self._group_size
            entry = self.new_group(), self._order.next()
            for queue in self._waiting[first : first + self._group_size]:
                queue.append(entry)
        return self._waiting[member].popleft()

    def new_group(self) -> int:
        self._groups += 1
        return self._groups - 1

    def clear(self) -> None:
        for queue in self._waiting:
            queue.clear()


def _stacked(infos: Sequence[Mapping[str, Any]], present: NDArray[Any]) -> dict[str, Any]:
    """Infos with equal keys in Gymnasium's layout: an array for each key, and its mask under `_key`."""
    stacked: dict[str, Any] = {}
    for key, first in infos[0].items():
        column = [info[key] for info in infos]
        kind = object if isinstance(first, str) else type(first)
        stacked[key] = _stacked(column, present) if kind is dict else np.array(column, kind)
        stacked[f"_{key}"] = present.copy()
    return stacked
