"""Find an adapter by name and make an environment from it."""

import inspect
from collections.abc import Iterable, Sequence
from importlib.metadata import entry_points
from typing import Any, Protocol

from llenvs.core.adapted import RewardLike
from llenvs.core.environment import Environment
from llenvs.core.log import Log, LogSetting
from llenvs.core.reward import thinking_format_of
from llenvs.core.scoring import check_rewards
from llenvs.core.tasks import TaskEnvironment, TaskSource
from llenvs.errors import InputError, check_choice
from llenvs.thinking import ThinkingFormat, checked_format


class Adapter(Protocol):
    """A source of task sets: a module or object named in the `llenvs.adapters` entry points."""

    def names(self) -> Sequence[str]:
        """The task sets that it knows by name."""

    def load(self, name: Any, **options: Any) -> TaskSource | Environment:
        """Single-turn tasks, or a new environment of any kind."""


class EnvironmentRegistry:
    def __init__(self) -> None:
        self._registered: dict[str, Adapter] = {}

    def register(self, name: str, adapter: Adapter) -> None:
        """Add an adapter for this process, without an entry point."""
        self._registered[name] = adapter

    def adapters(self) -> list[str]:
        return sorted({*self._registered, *entry_points(group="llenvs.adapters").names})

    def names(self, adapter: str) -> list[str]:
        return sorted(self._call(adapter, "names"))

    def get(
        self,
        name: Any,
        adapter: str = "reasoning_gym",
        *,
        extra_rewards: Iterable[RewardLike] = (),
        log: LogSetting = None,
        thinking: ThinkingFormat = "auto",
        tag_columns: str | Sequence[str] = (),
        **options: Any,
    ) -> Environment:
        """Make the environment `name`, graded by its own checker and by `extra_rewards`. `options` go to the adapter.

        An environment in which no reward applies to any task is refused when it is stepped or run. If only some tasks
        have no reward, one log line says how many (an estimate, above 10,000 tasks), and the trainers' data sets leave
        them out.
        """
        loaded = self._call(adapter, "load", name, **options)
        if inspect.isclass(loaded):
            raise InputError(f"The adapter {adapter!r} returned the class {loaded.__name__}. Return an instance of it.")
        if not isinstance(loaded, Environment):
            return TaskEnvironment(loaded, extra_rewards, log, thinking, tag_columns)
        if tag_columns:
            raise InputError(f"{loaded.name} labels its own states, and has no rows to read. Leave out tag_columns.")
        env = loaded.with_rewards(check_rewards([*loaded.rewards, *extra_rewards]))
        env.log = Log.of(log) or env.log
        env.thinking = thinking_format_of(env.rewards, env.thinking if thinking == "auto" else checked_format(thinking))
        return env

    def _call(self, adapter: str, method: str, /, *arguments: Any, **options: Any) -> Any:
        """Call a method of an adapter, and say so plainly if it has none that takes these arguments."""
        found = self._adapter(adapter)
        try:
            inspect.signature(getattr(found, method)).bind(*arguments, **options)
        except (AttributeError, TypeError) as error:
            fix = "Register an instance, not its class." if inspect.isclass(found) else "Mend it, or the options."
            raise InputError(f"Cannot call {method} of the adapter {adapter!r}: {error}. {fix}") from None
        try:
            return getattr(found, method)(*arguments, **options)
        except TypeError as error:  # An adapter often passes its options on, so its signature does not show them.
            if any(f"unexpected keyword argument {option!r}" in str(error) for option in options):
                raise InputError(f"The adapter {adapter!r} refuses an option: {error}. Check its spelling.") from error
            raise

    def _adapter(self, name: str) -> Adapter:
        if name not in self._registered:
            check_choice("adapter", name, self.adapters())
            self._registered[name] = entry_points(group="llenvs.adapters")[name].load()
        return self._registered[name]


environment_registry = EnvironmentRegistry()
