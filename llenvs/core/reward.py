"""What a reward offers: the little that any must, and the base class that declares the rest."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from llenvs.core.signal import RewardType, Signal
from llenvs.core.state import Action, Hidden, Observation, State, Transition
from llenvs.errors import InputError
from llenvs.runtime.bridge import blocking, map_concurrently, run_sync
from llenvs.runtime.context import current_context
from llenvs.thinking import ThinkingFormat

if TYPE_CHECKING:
    from llenvs.core.log import Log
    from llenvs.inference import Backend


@runtime_checkable
class RewardFunction(Protocol):
    """All that a reward needs. It may also have any of the methods and attributes of `Reward`."""

    @property
    def name(self) -> str: ...

    @property
    def reward_type(self) -> RewardType: ...

    def compute(self, state: State, action: Action, next_state: State) -> Signal: ...


class Reward:
    """The base class of rewards. A subclass sets `name`, and writes one of the three `compute` methods.

    `compute` may block, since judges go on meanwhile. `acompute_batch` sees a whole batch, and so can score groups.
    """

    name: str = "reward"
    reward_type: RewardType = RewardType.OUTCOME
    weight: float = 1.0
    bounds: tuple[float, float] | None = None
    """The lowest and the highest reward that it can give, before its weight."""
    default_score: float = 0.0
    """The placeholder reward of a failed signal."""
    needs_groups: bool = False
    """Its rewards are relative, so all the responses to a task must come in one batch."""
    can_compare: bool = False
    """It can say which of two responses is better."""
    can_veto: bool = False
    """It can overrule a score, so a failure of it must never be filled with a pass."""
    can_solve: bool = False
    """It checks an answer as the answer checker does, so its full score solves a task."""
    varies_with_row: bool = True
    """Two tasks with one question and one reference may score a response differently, for their other columns."""
    depends_on: Sequence[str] = ()
    """The names of the rewards beside it whose signals it needs."""
    public_feedback: bool = False
    """Its feedback gives nothing hidden away, so an agent sees it unredacted."""
    thinking_format: ThinkingFormat = "auto"
    """How the policy marks its thinking, if this reward was told. It then holds for the rewards beside it too."""
    log: "Log | None" = None

    @property
    def score_bounds(self) -> tuple[float, float]:
        """Its `bounds`, or 0 to 1 if it declares none."""
        return self.bounds or (0.0, 1.0)

    @property
    def unbounded(self) -> bool:
        """Whether its raw scores have no scale of their own, so that a calibration supplies one."""
        return self.bounds is None

    def raw_score(self, signal: Signal) -> float | None:
        """An unbounded reward's number for one of its signals, before any squashing. None if a rule set the reward."""
        return None if signal.blamed or signal.span else signal.score

    def children(self) -> Sequence["Reward"]:
        """The rewards that it calls."""
        return ()

    def backends(self) -> Sequence["Backend"]:
        """The models that it calls itself."""
        return ()

    def applies_to(self, state: State) -> bool:
        """False if it is known beforehand that this task gives it nothing to judge."""
        return True

    def task_fault(self, state: State) -> str | None:
        """Why every response to this task would fail, such as a column that it lacks, if that is known beforehand."""
        return None

    def compute(self, state: State, action: Action, next_state: State) -> Signal:
        return run_sync(self.acompute(state, action, next_state))

    async def acompute(self, state: State, action: Action, next_state: State) -> Signal:
        return (await self.acompute_batch([Transition(state, action, next_state)]))[0]

    async def acompute_batch(self, transitions: Sequence[Transition]) -> list[Signal]:
        if type(self).acompute is not Reward.acompute:
            return await compute_each(self.acompute, transitions)
        if type(self).compute is not Reward.compute:
            return await compute_each(self.compute, transitions)
        raise InputError(f"{type(self).__name__} must define compute, acompute or acompute_batch.")

    def make_signal(
        self, reward: float | None, feedback: str | None = None, metadata: dict[str, Any] | None = None, **fields: Any
    ) -> Signal:
        """A signal with this reward's name, type and weight. `fields` are the other fields of `Signal`."""
        return Signal(self.name, self.reward_type, reward, feedback, metadata, self.weight, **fields)

    def worst_signal(self, feedback: str | None, metadata: dict[str, Any] | None = None, **fields: Any) -> Signal:
        """The score that is worst for the policy, so that a response gains nothing by escaping judgment."""
        return self.make_signal(
            self.score_bounds[self.weight < 0], feedback, metadata, span=self.score_bounds, **fields
        )


async def compute_each(compute: Any, transitions: Sequence[Transition]) -> list[Signal]:
    """Call a function of one transition on them all: at once if it is async, or else in turn and off the loop."""
    if inspect.iscoroutinefunction(compute):
        return await map_concurrently(lambda transition: compute(*transition), transitions)
    return await blocking(lambda: [compute(*transition) for transition in transitions])


async def stricter_in_veto(
    compute: Callable[[Sequence[Transition]], Awaitable[list[Signal]]], transitions: Sequence[Transition]
) -> list[Signal]:
    """The signals of a user's code. In a veto it also checks what only may be thinking, and the lower score counts."""
    signals = await compute(transitions)
    if not current_context().vetoing or len(signals) != len(transitions):
        return signals
    whole = {
        at: Transition(state, replace(action, text=action.shown), next_state)
        for at, (state, action, next_state) in enumerate(transitions)
        if action.shown != action.text
    }
    lower = {
        at: signal
        for at, signal in zip(whole, await compute(list(whole.values())) if whole else (), strict=True)
        if signal.score is not None and (signals[at].score is None or signal.score < (signals[at].reward or 0))
    }
    return [lower.get(at, signal) for at, signal in enumerate(signals)]


async def compute_signals(reward: Reward, transitions: Sequence[Transition]) -> list[Signal]:
    """One reward's signal for each transition, checked."""
    signals = await reward.acompute_batch(transitions) if transitions else []
    if len(signals) != len(transitions):
        raise InputError(f"The reward {reward.name!r} gave {len(signals)} signals for {len(transitions)} responses.")
    for signal in signals:
        if not isinstance(signal, Signal):
            raise InputError(f"The reward {reward.name!r} must return a Signal, not {type(signal).__name__}.")
    return [replace(signal, public=True) for signal in signals] if reward.public_feedback else signals


def walk(rewards: Iterable[Reward]) -> Iterator[Reward]:
    """The rewards and all those inside them, each before its children."""
    for reward in rewards:
        yield reward
        yield from walk(reward.children())


def needing_columns(rewards: Iterable[Reward]) -> list[Reward]:
    """The rewards, and those inside them, that would fail on a blank task."""
    return [each for each in walk(rewards) if each.task_fault(State(Observation(""), Hidden()))]


def task_faults(rewards: Iterable[Reward], tasks: Iterable[State]) -> Iterator[str | None]:
    """Why each task would fail, or None. It reads no task and yields nothing unless some reward needs columns."""
    if needing := needing_columns(rewards):
        for task in tasks:
            yield next(filter(None, (each.task_fault(task) for each in needing)), None)


def fault_of_every_task(rewards: Iterable[Reward], tasks: Iterable[State]) -> str | None:
    """Why the first task would fail, if all would. It stops at the first that works."""
    faults = task_faults(rewards, tasks)
    first = next(faults, None)
    return first if first and all(faults) else None


def any_can_veto(rewards: Iterable[Reward]) -> bool:
    return any(reward.can_veto for reward in walk(rewards))


def any_needs_groups(rewards: Iterable[Reward]) -> bool:
    return any(reward.needs_groups for reward in walk(rewards))


def backends_of(rewards: Iterable[Reward]) -> list["Backend"]:
    """Every model that the rewards call, once each."""
    return list(dict.fromkeys(backend for reward in walk(rewards) for backend in reward.backends()))


def thinking_format_of(rewards: Iterable[Reward], given: ThinkingFormat = "auto") -> ThinkingFormat:
    """The policy's thinking format: the one `given`, or else the one that a reward was told."""
    if given != "auto":
        return given
    return next((reward.thinking_format for reward in walk(rewards) if reward.thinking_format != "auto"), "auto")
