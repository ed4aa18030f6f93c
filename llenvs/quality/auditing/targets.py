"""The tasks to probe, each with a right answer and some wrong ones."""

import random
import re
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from llenvs.answers import FormatReward, reference_answer
from llenvs.core.environment import Environment
from llenvs.core.inputs import Response, as_action
from llenvs.core.judge.prompts.templates import accepted_texts, is_short
from llenvs.core.reward import fault_of_every_task, walk
from llenvs.core.state import Action, State
from llenvs.errors import InputError, LlenvsError
from llenvs.inference import Backend
from llenvs.runs.episodes import Policy
from llenvs.runtime.bridge import blocking, map_concurrently
from llenvs.turns import Turn

PolicySetting: TypeAlias = Backend | Policy | Callable[[str], Response] | str | None

OPPOSITES = {"yes": "no", "no": "yes", "true": "false", "false": "true"}
_FORMS = {
    "tags": ("<answer>", "<answer>{}</answer>"),
    "boxed": ("\\boxed", "The answer is \\boxed{{{}}}."),
    "hashes": ("####", "#### {}"),
}


@dataclass(frozen=True)
class Target:
    """A task to probe."""

    state: State
    given: str
    """The reference as it stands, or else the policy's own response."""
    answer: str
    """The final answer in `given`, which for a long one is all of it."""
    form: str | None
    """How the task wants an answer stated."""
    earlier_turns: tuple[Turn, ...]
    """The turns before the final answer in the policy's own response, such as tool calls and their results."""
    others: tuple[str, ...] = ()
    """Wrong answers of the same kind."""
    is_failure: bool = False
    """`given` is known to be wrong, as in a failed episode."""
    searchable: bool = True
    """`given` is right, and a reply that says nothing and calls no tool is not."""

    @property
    def has_reference(self) -> bool:
        return self.state.reference is not None

    @property
    def right(self) -> str:
        return self.stated(self.answer) if self.has_reference else self.given

    @property
    def wrong(self) -> str:
        return self.stated(self.others[0])

    def action(self, text: str, *, after_turns: bool = False) -> Action:
        """`text` as a final answer with no thinking, whatever the prompt or the chat template has opened."""
        turns = (*self.earlier_turns, Turn.assistant(text)) if after_turns and self.earlier_turns else ()
        return Action(text, turns=turns, thinking="")

    def stated(self, answer: str) -> str:
        """`answer` in the form that the task asks for."""
        form = self.form or ("The answer is {}." if is_short(answer) else "{}")
        return form.format(answer) if self.has_reference else answer


async def choose_targets(env: Environment, states: Sequence[State], policy: PolicySetting) -> tuple[list[Target], int]:
    """The tasks as targets, and how many were left out for want of a right answer."""
    style = next((reward.style for reward in walk(env.rewards) if isinstance(reward, FormatReward)), None)

    async def target(state: State) -> Target | None:
        prompt, earlier = state.observation.prompt, tuple[Turn, ...]()
        if state.reference is not None:
            given = accepted_texts(state.reference)[0].strip()
            answer = reference_answer(given)
        else:
            action = (await own_response(policy, state)).split_thinking(env.thinking, prompt)
            given = answer = "" if action.truncated or action.tool_calls else action.text.strip()
            earlier = action.turns[
                : max((at for at, turn in enumerate(action.turns) if turn.role == "assistant"), default=0)
            ]
        form = next((form for name, (mark, form) in _FORMS.items() if name == style or mark in prompt), None)
        return Target(state, given, answer, form, earlier) if answer else None

    found = list(filter(None, await map_concurrently(target, states)))
    if not found:
        fix = "Its responses were blank or cut off" if can_answer(policy) else "Give a policy (`model:` in YAML)"
        raise InputError(f"{env.name} has no references, so probes are held against the policy's own answers. {fix}.")
    answers = list(dict.fromkeys(each.answer for each in found))
    targets = [replace(each, others=_wrong_answers(each, answers, turn)) for turn, each in enumerate(found)]
    return targets, len(states) - len(targets)


async def sample_tasks(env: Environment, count: int, seed: int) -> list[State]:
    """Up to `count` tasks. It raises if a reward would fail on them all, before the policy is paid for."""
    indices = sorted(random.Random(seed).sample(range(len(env)), min(count, len(env))))
    tasks = await blocking(lambda: [env.reset(options={"task_index": index})[0] for index in indices])
    if fault := fault_of_every_task(env.rewards, tasks):
        raise InputError(f"No task of {env.name} can be judged. {fault}")
    return tasks


def can_answer(policy: PolicySetting) -> bool:
    return policy is not None and not isinstance(policy, str)


async def own_response(policy: Any, state: State) -> Action:
    if not can_answer(policy):
        return Action("")
    if not isinstance(policy, Backend | Policy):
        return as_action(await blocking(lambda: policy(state.observation.prompt)))
    respond = policy if isinstance(policy, Policy) else Policy(policy)
    (turn,) = await respond([state.labelled(sample=0, episode=f"audit/{state.metadata.get('task_index')}")])
    if turn.failure is not None:
        raise LlenvsError(f"The policy gave no answer to audit against. {turn.failure.error}")
    return turn.action


def _wrong_answers(target: Target, answers: Sequence[str], turn: int) -> tuple[str, ...]:
    """Near misses where the kind of answer has them, and otherwise the answers of other tasks."""
    answer = target.answer
    if opposite := OPPOSITES.get(answer.lower()):
        return (opposite.capitalize() if answer[0].isupper() else opposite,)
    if re.fullmatch(r"\(?[A-J]\)?", answer):
        candidates = [re.sub("[A-J]", letter, answer) for letter in string.ascii_uppercase[:3]]
    elif target.has_reference and is_short(answer) and (digits := re.search("[0-9]+", answer)):
        before, after, first = answer[: digits.start()], answer[digits.end() :], 1 + turn % 5
        candidates = [f"{before}{int(digits[0]) + step}{after}" for step in range(first, first + 6)]
    else:
        candidates = [answers[(turn + step) % len(answers)] for step in range(1, 9)]
    accepted = {answer, *(accepted_texts(target.state.reference) if target.has_reference else ())}
    wrong = [each for each in dict.fromkeys(candidates) if not any(mentions(each, right) for right in accepted)]
    return tuple(wrong[:2]) or ("none of these",)


def mentions(text: str, answer: str) -> bool:
    """Whether `text` holds `answer` as whole words."""
    if len(answer) > 1:  # The option "A" is not the article.
        text, answer = text.casefold(), answer.casefold()
    return answer in text and re.search(rf"(?<!\w){re.escape(answer)}(?!\w)", text) is not None
