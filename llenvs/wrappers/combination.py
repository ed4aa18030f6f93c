"""Several environments as one, and the one that draws from them by weight."""

import copy
import math
import random
from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from sys import maxsize
from typing import Any, Self, TypeVar

from llenvs.core.environment import Environment, StepResult
from llenvs.core.log import LogSetting
from llenvs.core.reward import Reward
from llenvs.core.signal import SignalBundle
from llenvs.core.state import Action, State
from llenvs.errors import InputError, check_amount, check_choice, check_finite
from llenvs.runtime.bridge import gather

T = TypeVar("T")


class Combination(Environment):
    """Each task is a member's, and that member steps and grades it. A task's index never changes its meaning."""

    recovers_from_failures = pays_vetoes = True  # Each member has marked its own.

    def __init__(self, name: str, members: Sequence[Environment], log: LogSetting) -> None:
        for member in members:
            if not isinstance(member, Environment):
                raise InputError(f"Expected an llenvs environment, not {member!r:.60}. Use environment_registry.get().")
        if len(formats := {member.thinking for member in members} - {"auto"}) > 1:
            raise InputError(f"One policy has one thinking format, and the members of {name} have {len(formats)}.")
        log = log or next((member.log for member in members if member.log), None)
        super().__init__(name, log=log, thinking=formats.pop() if formats else "auto")
        self.members = [copy.copy(member) for member in members]
        for member in self.members:
            member.log = None
        # Names can repeat here. A task's own rewards are its `owner`'s.
        self.rewards = tuple({id(reward): reward for member in members for reward in member.rewards}.values())
        self.max_turns = max(member.max_turns for member in members)
        self.max_concurrent_episodes = min(filter(None, (m.max_concurrent_episodes for m in members)), default=None)
        self.side_effects = max((m.side_effects for m in members), key=["none", "recorded", "repeated"].index)
        self._draws = 0

    @abstractmethod
    def locate(self, task_index: int) -> tuple[int, int]:
        """The number of a task's member, and its index there."""

    @abstractmethod
    def choose(self, position: int) -> int:
        """The task to play now at this position of a pass. Only a curriculum makes it another than `position`."""

    def owner(self, task_index: int) -> Environment:
        """The innermost environment that a task comes from."""
        member, index = self.locate(task_index)
        env = self.members[member]
        return env.owner(index) if isinstance(env, Combination) else env

    def draw(self, position: int) -> State:
        """The first state of `choose(position)`. Its episodes form a group, and count towards a curriculum."""
        self._draws += 1
        return super().reset(options={"task_index": self.choose(position)})[0].labelled(draw=self._draws)

    def reset(
        self, *, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[State, dict[str, Any]]:
        if options and options != {"task_index": None}:
            return super().reset(seed=seed, options=options)
        position = self._next_task if seed is None else random.Random(int(seed)).randrange(len(self))
        state, self._next_task = self.draw(position), (position + 1) % len(self)
        return state, {"task_index": state.metadata["task_index"]}

    def state_dict(self) -> dict[str, Any]:
        """The place in the tasks and the progress of every curriculum, as JSON values to keep with a checkpoint."""
        members = [each.state_dict() if isinstance(each, Combination) else None for each in self.members]
        return {"kind": type(self).__name__, "next_task": self._next_task, "members": members}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Go on from a `state_dict`."""
        if not isinstance(saved, Mapping):
            raise InputError(f"Expected what state_dict() gave, not {saved!r:.60}. Load a file with json.load first.")
        shape = [isinstance(each, Combination) for each in self.members]
        if saved.get("kind") != type(self).__name__ or shape != [each is not None for each in saved["members"]]:
            raise InputError(f"The saved progress does not fit {self.name}. Give it the members that it had then.")
        self._next_task = saved["next_task"] % len(self)
        for member, own in zip(self.members, saved["members"], strict=True):
            if isinstance(member, Combination):
                member.load_state_dict(own)

    async def advance(self, states: Sequence[State], actions: Sequence[Action]) -> list[StepResult]:
        results = await self._by_member(lambda member: member.astep_batch, states, actions)
        return [
            replace(result, next_state=result.next_state.labelled(task_index=state.metadata["task_index"]))
            for state, result in zip(states, results, strict=True)
        ]

    async def grade(self, states: Sequence[State], actions: Sequence[Action]) -> list[SignalBundle]:
        return await self._by_member(lambda member: member.grade, states, actions)

    def observe(self, states: Sequence[State], stepped: Sequence[StepResult]) -> list[StepResult]:
        """Tell the curricula of steps, and give the results to go on from. A host calls it if it steps a member."""
        results, handed = list(stepped), list(map(self._handed_over, states))
        for number, member in enumerate(self.members):
            if isinstance(member, Combination):
                rows = [at for at, (owner, _) in enumerate(handed) if owner == number]
                observed = member.observe([handed[at][1] for at in rows], [results[at] for at in rows])
                for at, result in zip(rows, observed, strict=True):
                    results[at] = result
        return results

    def has_reward(self, state: State) -> bool:
        member, own = self._handed_over(state)
        return self.members[member].has_reward(own)

    def check_rewards_apply(self, states: Sequence[State] = ()) -> None:
        for member in self.members:
            member.check_rewards_apply()

    def with_rewards(self, rewards: Sequence[Reward]) -> Self:
        raise InputError(f"Each member of {self.name} has its own rewards. Use the members one by one.")

    def paying_each_turn(self) -> Self:
        env = copy.copy(self)
        env.members = [member.paying_each_turn() for member in self.members]
        return env

    def close(self) -> None:
        for member in self.members:
            member.close()

    def _handed_over(self, state: State) -> tuple[int, State]:
        """The state's member, and the state with that member's own task index."""
        if "task_index" not in state.metadata:
            raise InputError(f"{self.name} needs a state's task_index to find its member. Use a state from reset().")
        member, index = self.locate(state.metadata["task_index"])
        return member, state.labelled(task_index=index)

    async def _by_member(
        self,
        method: Callable[[Environment], Callable[[list[State], list[Action]], Awaitable[list[T]]]],
        states: Sequence[State],
        actions: Sequence[Action],
    ) -> list[T]:
        """Call each member once with all its rows, so that groups stay whole."""
        rows: dict[int, dict[int, State]] = {}
        for at, (member, state) in enumerate(map(self._handed_over, states)):
            rows.setdefault(member, {})[at] = state

        async def call(member: int, own: dict[int, State]) -> dict[int, T]:
            env = copy.copy(self.members[member])
            env.thinking = self.thinking  # A host may have set it since.
            return dict(zip(own, await method(env)(list(own.values()), [actions[at] for at in own]), strict=True))

        results = {at: result for own in await gather(*map(call, rows, rows.values())) for at, result in own.items()}
        return [results[at] for at in range(len(states))]


class Mixture(Combination):
    """Interleaves the tasks of several environments by weight. Each state's `dataset` label is its member's name.

    The order is fixed, and every stretch of it follows the weights. The mixture is just long enough to hold every task
    of every member, so the others repeat while a large member with a small weight finishes. Give that one a `size` to
    shorten it. Members may be curricula, which then move separately. `llenvs audit` takes each member apart, and
    `llenvs score` on a run needs the members to share their rewards.

    Args:
        weights: Each member's share of the tasks, by name or in order. They are equal by default, and 0 leaves one out.
        log: By default that of the first member that has one.
    """

    def __init__(
        self,
        members: Mapping[str, Environment],
        weights: Mapping[str, float] | Sequence[float] | None = None,
        *,
        name: str = "mixture",
        log: LogSetting = None,
    ) -> None:
        if not isinstance(members, Mapping) or not members or not all(isinstance(key, str) for key in members):
            raise InputError('A Mixture takes named environments, such as {"sums": a, "legs": b}.')
        shares = _checked_weights(list(members), weights)
        super().__init__(name, [members[key] for key in shares], log)
        self.names, values = list(shares), list(shares.values())
        # Each member takes its share of the tasks that those before it leave.
        self._shares = [(weight / sum(values[at:])).as_integer_ratio() for at, weight in enumerate(values)]
        ends = [self._index_of(number, len(member) - 1) for number, member in enumerate(self.members)]
        self._size = min(max(ends) + 1, maxsize)

    def __len__(self) -> int:
        return self._size

    def start(self, task_index: int) -> State:
        member, index = self.locate(task_index)
        return self.members[member].start(index).labelled(dataset=self.names[member], task_index=task_index)

    def locate(self, task_index: int) -> tuple[int, int]:
        member = next(at for at in range(len(self.members)) if self._has(at, task_index))
        return member, self._count(member, task_index) % len(self.members[member])

    def choose(self, position: int) -> int:
        member, index = self.locate(position)
        env = self.members[member]
        chosen = env.choose(index) if isinstance(env, Combination) else index
        return position if chosen == index else self._index_of(member, chosen)

    def _has(self, member: int, task_index: int) -> bool:
        return self._count(member, task_index + 1) > self._count(member, task_index)

    def _count(self, member: int, tasks: int) -> int:
        """How many of the first `tasks` tasks are the member's."""
        for numerator, denominator in self._shares[: member + 1]:
            taken = -(-tasks * numerator // denominator)
            tasks -= taken
        return taken

    def _index_of(self, member: int, index: int) -> int:
        """Where a member's task first comes."""
        return bisect_left(range(maxsize), index + 1, key=lambda tasks: self._count(member, tasks)) - 1


def _checked_weights(names: list[str], weights: Mapping[str, float] | Sequence[float] | None) -> dict[str, Fraction]:
    """The weights above 0, by name."""
    if weights is None:
        weights = [1] * len(names)
    if not hasattr(weights, "__len__") or len(weights) != len(names):
        raise InputError(f"Give one weight for each of {', '.join(names)}, not {weights!r:.60}.")
    named = weights if isinstance(weights, Mapping) else dict(zip(names, weights, strict=True))
    for name, weight in named.items():
        check_choice("member", name, names)
        check_finite(f"The weight of {name}", weight)
        check_amount(f"The weight of {name}", weight)
    if not math.fsum(named.values()):
        raise InputError("Every weight is 0. Give at least one member a weight above 0.")
    return {name: Fraction(str(float(named[name]))) for name in names if named[name]}
