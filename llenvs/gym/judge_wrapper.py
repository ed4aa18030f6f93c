"""Judge rewards for any Gymnasium environment."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

import gymnasium
from gymnasium.utils import RecordConstructorArgs

from llenvs.core.adapted import RewardLike
from llenvs.core.failures import FailureMonitor
from llenvs.core.inputs import as_action
from llenvs.core.reward import fault_of_every_task, thinking_format_of
from llenvs.core.scoring import check_rewards, score_transitions
from llenvs.core.signal import SignalBundle
from llenvs.core.state import Action, Hidden, Observation, State, Transition
from llenvs.core.veto import lowest_total
from llenvs.errors import InputError, check_choice
from llenvs.gym import steps
from llenvs.gym.env import GymEnv
from llenvs.runtime.bridge import run_sync
from llenvs.thinking import ThinkingFormat, checked_format
from llenvs.turns import Message, is_chat
from llenvs.wrappers import shown_feedback


class JudgeWrapper(gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Adds the weighted total of `judge`, which is one reward or several, to the reward of `env`.

    `info` gains `signals`, `scored`, `feedback`, `judge_failed`, `vetoed` and `env_reward`. A judge may name a task's
    columns only around a `GymEnv`, and with no `reference`. A `Veto` that trips also takes away what `env` paid above 0
    for the step or the episode that it judged. Where a veto of `env` has tripped in what it judges, `judge` adds
    its lowest total.

    Args:
        per: `step` judges each action, given the observation before it. `episode` judges the transcript once, at the
            last step, with actions as the assistant's turns and observations as the user's. Put any `TimeLimit` inside
            the wrapper, so that it sees the end.
        task: What the agent is meant to do. It heads the judge's question.
        observation_to_text, action_to_text: Give the text that the judge reads.
        reference: Gives an episode's reference from the `info` of its reset.
        max_failure_rate, thinking: As for `GymEnv`.
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        judge: RewardLike | Iterable[RewardLike],
        *,
        per: Literal["step", "episode"] = "step",
        task: str = "",
        observation_to_text: Callable[[Any], str] = str,
        action_to_text: Callable[[Any], str] = str,
        reference: Callable[[dict[str, Any]], Any] | None = None,
        max_failure_rate: float = 0.2,
        thinking: ThinkingFormat = "auto",
    ) -> None:
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"JudgeWrapper takes one gymnasium.Env, not {type(env).__name__}.")
        check_choice("per setting", per, ["step", "episode"])
        self.judges = check_rewards(judge if isinstance(judge, Iterable) else [judge])
        RecordConstructorArgs.__init__(
            self,
            judge=self.judges,
            per=per,
            task=task,
            observation_to_text=observation_to_text,
            action_to_text=action_to_text,
            reference=reference,
            max_failure_rate=max_failure_rate,
            thinking=thinking,
            _disable_deepcopy=True,
        )
        super().__init__(env)
        self.per, self.task, self.reference = per, task, reference
        self.observation_to_text, self.action_to_text = observation_to_text, action_to_text
        if thinking == "auto" and isinstance(own := env.unwrapped, GymEnv):
            thinking = own.environment.thinking
        self.thinking = thinking_format_of(self.judges, checked_format(thinking))
        self._monitor = FailureMonitor(max_failure_rate)
        self._episode: steps.Progress | None = None
        self._turns: list[Message] = []
        self._failed, self._vetoed_inside, self._env_return = False, False, 0.0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        if self.reference is None and isinstance(own := self.env.unwrapped, GymEnv):
            hidden = steps.under_way(own._episode).state.hidden
        else:
            hidden = Hidden(self.reference(info) if self.reference else None)
            if self._episode is None and (fault := fault_of_every_task(self.judges, [self._state("", hidden)])):
                raise InputError(
                    "JudgeWrapper has a task's columns only around a GymEnv, and with no reference=. "
                    f"Write what the column holds into task= or the judge. {fault}"
                )
        self._episode = steps.Progress(self._state(_text(self.observation_to_text, observation), hidden), task_index=0)
        self._turns, self._failed, self._vetoed_inside, self._env_return = [], False, False, 0.0
        return observation, self._info(info, reward=0.0)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        state = steps.under_way(self._episode).state
        response = self._response(action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        seen, done = _text(self.observation_to_text, observation), bool(terminated or truncated)
        next_state = self._state(seen, state.hidden).labelled(done=done)
        self._episode = steps.Progress(next_state if self.per == "step" else state, task_index=0, done=done)
        self._env_return += float(reward)
        self._vetoed_inside = bool(info.get("vetoed")) or (self._vetoed_inside and self.per == "episode")
        if self.per == "episode":
            self._turns += [*response.messages, {"role": "user", "content": seen}]
            if not done:
                return observation, float(reward), terminated, truncated, self._info(info, float(reward))
            response = Action.from_messages(self._turns, response.truncated)
        transition = Transition(state, response, next_state).split_thinking(self.thinking)
        (bundle,) = run_sync(score_transitions(self.judges, [transition]))
        self._monitor.check([bundle])
        self._failed |= bundle.failed
        drafts = [turn.text for turn in transition.action.messages if turn.role == "assistant"]
        info = self._info(info, float(reward), bundle, shown_feedback(bundle, state, drafts, self.judges))
        info["judge_failed"] |= done and self._failed  # An earlier step's placeholder is still in the return.
        info["vetoed"] |= self._vetoed_inside
        forfeit = max(self._env_return if self.per == "episode" else float(reward), 0.0) if bundle.vetoed else 0.0
        added = min(bundle.total, lowest_total(self.judges)) if self._vetoed_inside else bundle.total
        return observation, float(reward) - forfeit + added, terminated, truncated, info

    def _response(self, action: Any) -> Action:
        if self.action_to_text is str and (isinstance(action, Action) or (is_chat(action) and action)):
            return as_action(action)
        return Action(_text(self.action_to_text, action))

    def _state(self, observation: str, hidden: Hidden) -> State:
        return State(Observation(f"{self.task}\n\n{observation}" if self.task else observation), hidden)

    def _info(
        self, info: dict[str, Any], reward: float, bundle: SignalBundle | None = None, feedback: Iterable[str] = ()
    ) -> dict[str, Any]:
        ours = steps.reward_info(self.judges, bundle, list(feedback))
        if info.keys() >= ours.keys():  # Judges further in have reported too, and their failure must not be lost.
            ours = {
                "signals": info["signals"] | ours["signals"],
                "scored": info["scored"] | ours["scored"],
                "feedback": "\n\n".join(filter(None, [info["feedback"], ours["feedback"]])),
                "judge_failed": info["judge_failed"] or ours["judge_failed"],
                "vetoed": info["vetoed"] or ours["vetoed"],
            }
        return {"env_reward": reward} | info | ours


def _text(convert: Callable[[Any], str], value: Any) -> str:
    text = convert(value)
    if not isinstance(text, str):
        raise InputError(f"observation_to_text and action_to_text must return a string, not {type(text).__name__}.")
    return text
