"""What `gymnasium.make` and `gymnasium.make_vec` call."""

import inspect
from collections.abc import Iterable
from typing import Any

import gymnasium

from llenvs.agents import ToolEnvironment
from llenvs.core.environment import Environment
from llenvs.core.registry import environment_registry
from llenvs.errors import InputError, check_count
from llenvs.gym.env import GymEnv
from llenvs.gym.vector import GymVectorEnv
from llenvs.wrappers.iterative import IterativeEnvironment

ADAPTERS = {"llenvs/ReasoningGym-v0": "reasoning_gym", "llenvs/HuggingFace-v0": "huggingface"}


def register_environments() -> None:
    for name, adapter in ADAPTERS.items():
        # Our classes check the order of calls themselves, so `make` returns them with no wrapper.
        gymnasium.register(
            name,
            entry_point=f"{__name__}:make_env",
            vector_entry_point=f"{__name__}:make_vector_env",
            order_enforce=False,
            disable_env_checker=True,
            kwargs={"adapter": adapter},
        )


def make_env(**options: Any) -> GymEnv:
    own = _take(options, ["render_mode", "max_failure_rate"])
    return GymEnv(_environment(**options), **own)


def make_vector_env(num_envs: int, **options: Any) -> GymVectorEnv:
    if "max_episode_steps" in options:
        raise InputError("A vector environment has no TimeLimit. Give max_turns in place of max_episode_steps.")
    own = _take(options, set(GymVectorEnv.__init__.__kwdefaults__ or ()) - {"thinking"})
    return GymVectorEnv(_environment(**options), num_envs, **own)


def _environment(adapter: str, name: Any = None, **options: Any) -> Environment:
    if name is None:
        raise InputError("Say which tasks to load, as in name='leg_counting' or name='tasks.jsonl'.")
    if options.keys() & {"tools", "world", "user"}:
        own = _take(options, inspect.signature(ToolEnvironment).parameters.keys() - {"extra_rewards", "log"})
        return ToolEnvironment(environment_registry.get(name, adapter, **options), **own)
    max_turns = options.pop("max_turns", 1)
    refinement = _take(options, set(IterativeEnvironment.__init__.__kwdefaults__ or ()) - {"log"})
    if check_count("max_turns", max_turns) == 1 and refinement:
        raise InputError(f"{min(refinement)} applies to several turns. Set max_turns above 1, or leave it out.")
    env = environment_registry.get(name, adapter, **options)
    return env if max_turns == 1 else IterativeEnvironment(env, max_turns, **refinement)


def _take(options: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: options.pop(name) for name in names if name in options}
