"""A plain function as a reward."""

import asyncio
import inspect
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from typing import Any, SupportsFloat

from llenvs.core.reward import Reward, stricter_in_veto
from llenvs.core.signal import RewardType, Signal
from llenvs.core.state import State, Transition
from llenvs.errors import InputError, checked_range, unknown
from llenvs.runtime.bridge import blocking, map_concurrently

_SUPPLIED: dict[str, Callable[[Transition], Any]] = {
    "state": lambda step: step.state,
    "action": lambda step: step.action,
    "next_state": lambda step: step.next_state,
    "question": lambda step: step.state.observation.question,
    "prompt": lambda step: step.state.observation.prompt,
    "response": lambda step: step.action.text,
    "thinking": lambda step: step.action.thinking,
    "messages": lambda step: list(step.action.messages),
    "ground_truth": lambda step: step.state.reference,
    "reference": lambda step: step.state.reference,
    "row": lambda step: step.state.row,
    "world": lambda step: _world_of(step.next_state),
}


class FunctionReward(Reward):
    """Calls `function`, plain or async, with the arguments that it names, plus `args`.

    It may name `question`, `response` (the final answer), `thinking`, `messages` (the response's turns),
    `ground_truth`, `row`, `world` (as a tool episode left it), `state`, `action` and `next_state`. It returns a number,
    None where it does not apply, or a `Signal`. An exception in it is raised, and so is a NaN.

    Judges go on while a blocking function runs. Under a sync call it runs in the caller's thread, one row at a time, so
    it need not be thread-safe and may use signals.

    Args:
        threads: Above 1, a blocking function runs on that many rows at once.
        bounds: The lowest and the highest number that it returns, which a `Veto` needs to know.
        public_feedback: Show its feedback to an agent unredacted.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        reward_type: RewardType | str = RewardType.OUTCOME,
        weight: float = 1.0,
        args: Mapping[str, Any] | None = None,
        threads: int = 1,
        bounds: Sequence[float] | None = None,
        public_feedback: bool = False,
    ) -> None:
        self.function = function
        self.name = name or str(getattr(function, "__name__", type(function).__name__))
        self.reward_type = RewardType(reward_type)
        self.weight = weight
        self.args = dict(args or {})
        self.threads = threads
        self.bounds = None if bounds is None else checked_range("bounds", bounds)
        self.public_feedback = public_feedback
        parameters = inspect.signature(function).parameters
        self._wanted = [each for each in parameters if each in _SUPPLIED and each not in self.args]
        for each, parameter in parameters.items():
            variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if parameter.default is parameter.empty and not variadic and each not in (*_SUPPLIED, *self.args):
                if each in ("prompts", "completions"):
                    raise InputError(
                        f"{self.name} takes a batch, as TRL's reward functions do. "
                        "Have it take one `response`, and return one number."
                    )
                raise unknown(f"parameter of {self.name}", each, _SUPPLIED)
        try:
            inspect.signature(function).bind(**dict.fromkeys(self._wanted), **self.args)
        except TypeError as error:
            raise InputError(f"The arguments do not fit {self.name}: {error}.") from None

    async def acompute_batch(self, transitions: Sequence[Transition]) -> list[Signal]:
        return await stricter_in_veto(self._signals, [transition.split_thinking() for transition in transitions])

    async def _signals(self, transitions: Sequence[Transition]) -> list[Signal]:
        if inspect.iscoroutinefunction(self.function) or inspect.iscoroutinefunction(type(self.function).__call__):
            values = await map_concurrently(self._call, transitions)
        elif self.threads > 1:
            values = await asyncio.to_thread(self._call_in_threads, transitions)
        else:
            values = await blocking(lambda: [self._call(transition) for transition in transitions])
        return [self._signal(value) for value in values]

    def _call(self, transition: Transition) -> Any:
        return self.function(**{name: _SUPPLIED[name](transition) for name in self._wanted}, **self.args)

    def _call_in_threads(self, transitions: Sequence[Transition]) -> list[Any]:
        variables = copy_context()  # A judge that the function calls is under the batch's call context.
        with ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(lambda transition: variables.copy().run(self._call, transition), transitions))

    def _signal(self, value: Any) -> Signal:
        if isinstance(value, Signal):
            span = value.span or (self.bounds if value.blamed else None)
            return replace(value, name=self.name, span=span).with_weight(value.weight * self.weight)
        if value is not None and not isinstance(value, SupportsFloat):
            raise InputError(f"{self.name} must return a number, None or a Signal, not {type(value).__name__}.")
        return self.make_signal(None if value is None else float(value))


def _world_of(state: State) -> Any:
    if (world := state.world) is None:
        raise InputError(
            "A reward asks for `world`, and this response has none. Play it in a ToolEnvironment with one."
        )
    return world
