"""Several attempts at one task, each made in sight of the feedback on the last."""

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from llenvs.core.adapted import RewardLike
from llenvs.core.environment import Environment, StepResult, check_inner
from llenvs.core.log import LogSetting
from llenvs.core.reward import Reward
from llenvs.core.scoring import check_rewards
from llenvs.core.signal import SignalBundle
from llenvs.core.state import Action, Observation, State
from llenvs.errors import InputError, check_choice, check_count, check_finite
from llenvs.runtime.bridge import gather
from llenvs.wrappers.attempts import Attempt, KeptSignal, discounted_total, replayed
from llenvs.wrappers.critic import BlindCritic
from llenvs.wrappers.drafts import SUBMIT, Draft, read_draft
from llenvs.wrappers.redaction import shown_feedback

INSTRUCTION = f"Write an improved answer in full, or reply with only {SUBMIT} to stand by your last one."
DISCOUNT = 0.8


@dataclass(frozen=True, slots=True, kw_only=True)
class RefinementState(State):
    """`task` is the inner environment's state, which is all that rewards see. `paid` leaves out turn costs."""

    task: State
    attempts: tuple[Attempt, ...] = ()
    paid: float = 0.0

    def attempt_of(self, draft: Draft) -> Attempt | None:
        """The latest attempt with the same draft."""
        return next((each for each in reversed(self.attempts) if each.draft.key == draft.key), None)


class IterativeEnvironment(Environment):
    """Lets an agent refine its answer to each task of a single-turn environment.

    An episode terminates when the task is solved or the agent writes `<submit/>`. Alone, the tag submits the last
    draft, or an empty answer if there is none. Beside other text it submits that text. In thinking or a code block it
    does nothing. `StepResult.info` holds `solved`, `submitted`, `repeated`, `feedback` and `judge_failed`.

    The first attempt's total counts in full, and later gains are discounted. On a task worth 1, a right answer earns 1,
    0.8 or 0.64 on the first, second or third turn. Totals of -10 and then -2 earn -10 + 0.8 * 8 = -3.6. Losses are
    never discounted. A negative total is charged on the turn that earns it, and refunded if a later attempt does
    better. Otherwise a trainer that discounts later rewards would pay the agent for putting off the loss. A vetoed
    attempt gets the veto's total and solves nothing. A judge that ranks a group is refused.

    A draft seen earlier in the episode keeps its scores and calls no judge. Changes to thinking, blank lines or the
    spacing within a line make no new draft. Changes to words, line breaks, indentation or the spacing inside `<answer>`
    do.

    A failed judgment gives no feedback, solves nothing and pays nothing while the episode goes on. If that draft comes
    again or is submitted, only the failed rewards are called again. `judge_failed` on the last step means that the
    return cannot be trusted, because the last attempt has no verdict or, under "best", any attempt has none.

    Args:
        pay: What an episode is paid for. "last" is the last attempt's total and "best" the highest, both paid at the
            end. "improvement" has the same sum as "last", paid as the change in each turn.
        discount: Multiplies a gain over earlier attempts once for each turn before it. Unset, it is 0.8, or 1 if
            `turn_cost` is given.
        turn_cost: Charged for each turn after the first. Keep it small, or giving up becomes worthwhile.
        checker: The signal whose full score solves a task. By default, passing a `CodeReward`'s tests does too. None
            leaves every task to `solved_by`.
        solved_by: A signal that also solves a task, by reaching `solved_at` before its weight.
        critic: Takes the critique from a second call that sees only what the agent saw and wrote. True asks the first
            judge's model with the `iterative_feedback` template. It may also be a judge, or the name of one. The call
            is logged and billed as the signal `critic`, which has no weight, and if it fails the attempt goes without a
            critique. The judges' own feedback is not shown, unless it is public. A critique or public feedback is not
            redacted.
        max_history: How many of the latest attempts an observation shows. It always shows the task and its system
            message, and never thinking.
        instruction: What the agent is told after the latest feedback.
        log: It keeps the feedback as shown, and each judgment whole. By default the inner environment's.
    """

    recovers_from_failures = grades_each_turn = pays_vetoes = True
    _pays_each_turn = False

    def __init__(
        self,
        inner: Environment,
        max_turns: int = 3,
        extra_rewards: Iterable[RewardLike] = (),
        *,
        pay: Literal["last", "best", "improvement"] = "last",
        discount: float | None = None,
        turn_cost: float | None = None,
        checker: str | None = "correctness",
        solved_by: str | None = None,
        solved_at: float = 1.0,
        critic: RewardLike | str | bool | None = None,
        max_history: int = 4,
        instruction: str = INSTRUCTION,
        log: LogSetting = None,
    ) -> None:
        check_inner(inner)
        check_choice("pay setting", pay, ["last", "best", "improvement"])
        if discount is None:
            discount = DISCOUNT if turn_cost is None else 1.0
        if not isinstance(discount, int | float) or not 0 < discount <= 1:
            raise InputError(f"discount must be above 0 and at most 1, not {discount!r}.")
        if turn_cost is not None and not (isinstance(turn_cost, int | float) and 0 <= turn_cost < math.inf):
            raise InputError(f"turn_cost must be a number of at least 0, or stalling would pay; not {turn_cost!r}.")
        check_finite("solved_at", solved_at)
        if solved_by is None and solved_at != 1:
            raise InputError("solved_at is a threshold on a signal. Name that signal in solved_by.")
        rewards = check_rewards([*inner.rewards, *extra_rewards])
        if ranking := next((each for each in rewards if each.needs_groups and (each.weight or each.can_veto)), None):
            raise InputError(
                f"{ranking.name!r} ranks a group, so an agent would gain by stalling until its rivals have finished."
                " Use a judge that scores each attempt alone."
            )
        for name in {checker, solved_by} - {None, "correctness"}:
            check_choice("signal", name, [reward.name for reward in rewards])
        for reward in rewards:
            if reward.name == solved_by and reward.bounds and solved_at > reward.bounds[1]:
                low, high = reward.bounds
                raise InputError(
                    f"{solved_by!r} scores from {low:g} to {high:g}, so it would never reach {solved_at:g}. "
                    "Give solved_at on that scale."
                )
        critics = [BlindCritic.of(critic, rewards)] if critic else []
        super().__init__(inner.name, [*rewards, *critics], log=log or inner.log, thinking=inner.thinking)
        self.inner, self.instruction, self._only_public_feedback = inner, instruction, bool(critics)
        self.max_turns, self.max_history = check_count("max_turns", max_turns), check_count("max_history", max_history)
        self.pay, self.discount, self.turn_cost = pay, discount, float(turn_cost or 0)
        self.pays_last_step = pay != "best"
        self.checker, self.solved_by, self.solved_at = checker, solved_by, solved_at

    def __len__(self) -> int:
        return len(self.inner)

    def start(self, task_index: int) -> State:
        return self.inner.start(task_index).labelled(turn=0)

    async def advance(self, states: Sequence[State], actions: Sequence[Action]) -> list[StepResult]:
        episodes = [_as_episode(state) for state in states]
        drafts = [
            read_draft(action, episode.attempts[-1].draft if episode.attempts else None)
            for episode, action in zip(episodes, actions, strict=True)
        ]
        pairs = list(zip(episodes, drafts, strict=True))
        new = [at for at, (episode, draft) in enumerate(pairs) if episode.attempt_of(draft) is None]
        seen = sorted(set(range(len(pairs))) - set(new))
        batches = await gather(
            self._grade_drafts(self.rewards, [pairs[at] for at in new]), *(self._repeat(*pairs[at]) for at in seen)
        )
        attempts = dict(zip([*new, *seen], (attempt for batch in batches for attempt in batch), strict=True))
        return [self._result(episode, attempts[at]) for at, episode in enumerate(episodes)]

    def has_reward(self, state: State) -> bool:
        return self.inner.with_rewards(self.rewards).has_reward(state)

    def paying_each_turn(self) -> Self:
        env = copy.copy(self)
        env._pays_each_turn = True
        return env

    def close(self) -> None:
        self.inner.close()

    async def _grade_drafts(
        self, rewards: Sequence[Reward], pairs: Sequence[tuple[RefinementState, Draft]]
    ) -> list[Attempt]:
        """Step the inner environment with all the rewards in one bundle, so that vetoes and gates reach across it."""
        tasks, actions = [episode.task for episode, _ in pairs], [draft.action for _, draft in pairs]
        results = await self.inner.with_rewards(rewards).advance(tasks, actions) if pairs else []
        if not all(result.done for result in results):
            raise InputError(f"{self.name} takes several turns of its own. Only a single-turn one can be refined.")
        if any(len(result.rewards) < len(rewards) for result in results):
            raise InputError(f"{self.name} does not use all its rewards. Score with `self.grade` in its `advance`.")
        return [
            Attempt(draft, result.rewards, result.reward, result.failed, self._feedback(episode, draft, result))
            for (episode, draft), result in zip(pairs, results, strict=True)
        ]

    async def _repeat(self, episode: RefinementState, draft: Draft) -> list[Attempt]:
        """The attempt for a draft that was seen before. It keeps its verdicts, and only failed rewards run again."""
        earlier = episode.attempt_of(draft)
        assert earlier is not None
        if not earlier.failed:
            return [earlier._replace(draft=draft, rewards=SignalBundle(tuple(map(replayed, earlier.rewards))))]
        pairs = zip(self.rewards, earlier.rewards, strict=False)
        rewards = [reward if signal.failed else KeptSignal(reward, signal) for reward, signal in pairs]
        return await self._grade_drafts(rewards, [(episode, draft)])

    def _feedback(self, episode: RefinementState, draft: Draft, result: StepResult) -> tuple[str, ...]:
        if self._only_public_feedback:
            return tuple(shown_feedback(SignalBundle(tuple(s for s in result.rewards if s.public)), episode.task))
        if result.feedback is not None:
            return tuple(result.feedback)
        # A critique can quote only this draft. Of the others, only the answers in the agent's view are read again.
        earlier = [attempt.draft.answer for attempt in episode.attempts[-self.max_history :]]
        return tuple(shown_feedback(result.rewards, episode.task, [*earlier, draft.action.text], self.rewards))

    def _result(self, episode: RefinementState, attempt: Attempt) -> StepResult:
        attempts, draft = (*episode.attempts, attempt), attempt.draft
        solved = self._solved(attempt.rewards)
        terminated = solved or draft.submitted
        done = terminated or len(attempts) >= self.max_turns
        failed = attempt.failed
        if self.pay == "best" and done:  # A draft that never got its verdict may have been the best.
            failed = any({each.draft.key: each.failed for each in attempts}.values())
        due = self._due(attempts, done)
        observation = self._observation(episode.task.observation, attempts, done)
        info = {
            "solved": solved,
            "submitted": draft.submitted,
            "repeated": episode.attempt_of(draft) is not None,
            "feedback": list(attempt.feedback),
            "judge_failed": failed,
        }
        return StepResult(
            RefinementState(observation, episode.hidden, task=episode.task, attempts=attempts, paid=due),
            attempt.rewards,
            due - episode.paid - (self.turn_cost if episode.attempts else 0.0),
            terminated,
            done and not terminated,
            info,
            failed=failed,
            feedback=attempt.feedback,
            graded=draft.action,
        )

    def _solved(self, bundle: SignalBundle) -> bool:
        scores = {signal.name: signal.score for signal in bundle if not signal.blamed}
        thresholds = [(self.checker, 1.0), (self.solved_by, self.solved_at)]
        if self.checker == "correctness":
            thresholds += [(reward.name, 1.0) for reward in self.rewards if reward.can_solve]
        return not bundle.vetoed and any(
            name and (score := scores.get(name)) is not None and score >= least for name, least in thresholds
        )

    def _due(self, attempts: Sequence[Attempt], done: bool) -> float:
        """What the episode should have been paid by now. A placeholder counts only if the episode ends on it."""
        totals = [attempt.total for attempt in attempts if not attempt.failed]
        if done and attempts[-1].failed and not (totals and self.pay == "best"):
            return attempts[-1].total
        if not totals:
            return 0.0
        worth = discounted_total(attempts, max(totals) if self.pay == "best" else totals[-1], self.discount)
        if done or self.pay == "improvement" or self._pays_each_turn:
            return worth
        # A loss is charged at once. Left to the end, a trainer's own discount would shrink it with every turn stalled.
        return min(0.0, worth)

    def _observation(self, task: Observation, attempts: Sequence[Attempt], done: bool) -> Observation:
        messages, shown = [], attempts[-self.max_history :]
        for number, attempt in enumerate(shown, len(attempts) - len(shown) + 1):
            heading = f"attempt {number} of {self.max_turns}"
            parts = [f"Feedback on {heading}:", *attempt.feedback] if attempt.feedback else [f"That was {heading}."]
            if number == len(attempts) and not done:
                parts.append(self.instruction)
            # Some providers reject an empty turn.
            messages.append({"role": "assistant", "content": attempt.draft.action.text.strip() or "(no answer)"})
            messages.append({"role": "user", "content": "\n\n".join(parts)})
        return task.followed_by(messages)


def _as_episode(state: State) -> RefinementState:
    if isinstance(state, RefinementState):
        return state
    if state.metadata.get("turn"):
        raise InputError("This state has lost its earlier attempts. Step the `next_state` that the last step gave.")
    return RefinementState(state.observation, state.hidden, task=state)
