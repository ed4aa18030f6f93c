"""An llenvs environment as a `gymnasium.Env`."""

from collections.abc import Mapping
from typing import Any, Self

import gymnasium
from gymnasium.envs.registration import EnvSpec

from llenvs.core.environment import Environment
from llenvs.core.failures import FailureMonitor
from llenvs.core.inputs import Response
from llenvs.gym import steps
from llenvs.gym.spaces import AnyText
from llenvs.thinking import ThinkingFormat
from llenvs.turns import Message


class GymEnv(gymnasium.Env[str, Response]):
    """An llenvs environment as a `gymnasium.Env`. Observations are prompts and actions are responses.

    An action may also be a list of chat messages or an `Action`, whose `truncated` says that the response hit its token
    limit. `messages` is the latest observation as a chat. `reset()` goes through every task once, in a shuffled order
    that `reset(seed=...)` fixes and starts again. `close()` closes the llenvs environment.

    An episode of several turns is paid each turn, as the change in its score so far. So its return is what `pay` says,
    even if `TimeLimit` ends it first. A tool episode is graded only at its end, and stands at its lowest total until
    then, so limit it with `max_turns`. Bad input raises `InputError` and changes nothing. Stepping with no episode
    under way is also a `ResetNeeded`.

    Args:
        render_mode: `ansi` returns the latest turn as text, and `human` prints it.
        max_failure_rate: `step` raises `JudgeFailureError` once more than this share of a judge's last 200 judgments
            have failed, counting from the 20th. A fault that no retry mends, such as a bad key, raises at once. 1 never
            raises.
        thinking: How the policy marks its thinking. By default it is the environment's setting.
    """

    metadata = {"render_modes": steps.RENDER_MODES, "render_fps": 1}  # noqa: RUF012

    def __init__(
        self,
        env: Environment,
        render_mode: str | None = None,
        max_failure_rate: float = 0.2,
        thinking: ThinkingFormat = "auto",
    ) -> None:
        self._to_close: Environment | None = env
        env = steps.prepared(env, render_mode, thinking)
        self.environment, self.render_mode = env, render_mode
        self.observation_space, self.action_space = AnyText(), AnyText()
        # Gymnasium's checker and wrappers rebuild an environment from its spec. `gymnasium.make` sets its own.
        options = {"render_mode": render_mode, "max_failure_rate": max_failure_rate}
        self.spec = EnvSpec(
            "llenvs/GymEnv-v0", _SharedFactory(env), order_enforce=False, disable_env_checker=True, kwargs=options
        )
        self._monitor = FailureMonitor(max_failure_rate)
        self._order: steps.TaskOrder | None = None
        self._episode: steps.Progress | None = None
        self._frame = ""

    @property
    def messages(self) -> list[Message]:
        """The latest observation, as a chat model takes it."""
        return self._episode.state.observation.as_messages() if self._episode else []

    @property
    def tools(self) -> list[Mapping[str, Any]]:
        """The schemas of the tools that the agent may call, to go with `messages`."""
        return list(self._episode.state.observation.tools) if self._episode else []

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, dict[str, Any]]:
        """Start `options["task_index"]`, or else the next task of a shuffled pass. A `seed` begins a new pass."""
        (index,) = steps.read_options(options, "task_index")
        chosen = None if index is None else steps.start(self.environment, index)
        super().reset(seed=seed)
        if seed is not None or self._order is None:
            self._order = steps.TaskOrder(self.environment, self.np_random)
        steps.leave(self.environment, self._episode)
        self._episode = episode = chosen or self._order.next()
        self._show(episode.state.observation.prompt)
        return steps.as_text(episode.state.observation), episode.info | steps.reward_info(self.environment.rewards)

    def step(self, action: Response) -> tuple[str, float, bool, bool, dict[str, Any]]:
        episode = steps.under_way(self._episode)
        action = steps.read_action(self.environment, episode.state, action)
        result = self.environment.step(episode.state, action)
        self._monitor.check([result.rewards])
        info = steps.step_info(self.environment, episode.state, action, result)
        self._episode = episode.after(result)
        self._show(steps.frame(episode.state, action, result, info))
        observation = steps.as_text(result.next_state.observation)
        return observation, float(result.reward), result.terminated, result.truncated, self._episode.info | info

    def render(self) -> Any:
        """The latest turn as text, in "ansi" mode. In "human" mode each turn is printed as it happens."""
        return self._frame if self.render_mode == "ansi" else None

    def close(self) -> None:
        """Close the llenvs environment."""
        if self._to_close is not None:
            self._to_close.close()
        self._to_close = None

    def _show(self, frame: str) -> None:
        self._frame = frame
        if self.render_mode == "human":
            print(frame)


class _SharedFactory:
    """Makes more `GymEnv`s on one environment, which they neither copy nor close. Wrappers deep-copy the spec."""

    metadata = GymEnv.metadata

    def __init__(self, env: Environment) -> None:
        self._env = env

    def __call__(self, **options: Any) -> GymEnv:
        made = GymEnv(self._env, **options)
        made._to_close = None
        return made

    def __deepcopy__(self, memo: Any) -> Self:
        return self
