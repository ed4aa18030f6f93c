"""Grading each step of a solution, or each turn of a transcript."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any, Literal

from llenvs.core.inputs import Question, Response
from llenvs.core.judge.methods.pointwise import JudgeReward
from llenvs.core.judge.prompts.builtin import (
    LENGTH_RULE,
    QUESTION_BLOCK,
    REFERENCE_BLOCK,
    SECRECY_RULE,
    SYSTEM_PROMPT,
    verdict_request,
)
from llenvs.core.judge.prompts.fencing import RESPONSE_TAG
from llenvs.core.judge.prompts.prompter import verdict_style
from llenvs.core.judge.prompts.templates import JudgePromptTemplate
from llenvs.core.judge.prompts.transcript import RESULT_ROLES, is_lone_turn, render_text, render_turns, spoken
from llenvs.core.signal import RewardType, Signal
from llenvs.core.state import Action, State
from llenvs.errors import InputError, check_choice, check_count
from llenvs.inference.backend import Backend
from llenvs.runtime.bridge import map_concurrently, run_sync
from llenvs.runtime.context import CallContext
from llenvs.thinking import after_thinking

_TEMPLATE = "\n\n".join(
    [
        "Check one step of an attempt at the task. A step is sound if what it states is true, any tool call in it is "
        f"fit for its purpose, and it moves the task on. Later steps may finish the work. {LENGTH_RULE}",
        QUESTION_BLOCK,
        REFERENCE_BLOCK,
        f"The steps before it, which are not graded here:\n<{RESPONSE_TAG}_earlier>\n{{earlier_steps}}\n"
        f"</{RESPONSE_TAG}_earlier>",
        "The step to check:\n{response}",
        f"Is this step sound? {SECRECY_RULE}",
    ]
)
_NONE = "(none)"
_BREAKS = {"paragraphs": re.compile(r"\n[ \t\r]*+\n"), "lines": re.compile("\n")}


class StepJudge(JudgeReward):
    """Judges each step in the light of those before it, all at once, and gives one `PROCESS` reward.

    `metadata["steps"]` has each step's text, reward and feedback.

    Args:
        template: A prompt that also names `{earlier_steps}`. `{response}` is then the one step.
        split: How a response of one turn is divided: into "paragraphs" or "lines", by a function that returns its
            steps, or not at all ("turns"). "auto" takes paragraphs if there are several. A transcript goes by turns.
        aggregate: "min", which padding with easy steps cannot raise, or "mean". Under a negative weight, "min" takes
            the highest score, which is then the worst.
        max_steps: Past this many, neighbouring steps are judged together, so that a response cannot run up the bill.
        options: The arguments of `JudgeReward`.
    """

    _own_placeholders = (*JudgeReward._own_placeholders, "earlier_steps")

    def __init__(
        self,
        backend: Backend,
        template: str | JudgePromptTemplate | None = None,
        *,
        split: Literal["auto", "turns", "paragraphs", "lines"] | Callable[[str], Sequence[str]] = "auto",
        aggregate: Literal["min", "mean"] = "min",
        max_steps: int = 32,
        reward_type: RewardType | str = RewardType.PROCESS,
        **options: Any,
    ) -> None:
        if template is None:
            # For the other forms of verdict, the request is added to any template.
            brackets = verdict_style(options.get("scoring"), options.get("verdict_format")) == "brackets"
            request = f" Justify your verdict briefly. {verdict_request((0, 1), 'brackets', True)}" if brackets else ""
            template = JudgePromptTemplate(_TEMPLATE + request, "step", system_prompt=SYSTEM_PROMPT, yes_no=True)
        super().__init__(backend, template, reward_type=reward_type, **options)
        if "{earlier_steps}" not in self.template.template:
            raise InputError("The template has no {earlier_steps}, so each step would be judged blind. Add it.")
        if not callable(split):
            check_choice("split", split, ["auto", "turns", *_BREAKS])
        check_choice("aggregate", aggregate, ["min", "mean"])
        self.split, self.aggregate, self.max_steps = split, aggregate, check_count("max_steps", max_steps)

    def score_steps(
        self, question: Question, response: Response, ground_truth: Any = None, **columns: Any
    ) -> list[Signal]:
        """Give a `STEP` signal for each step. A response that was settled with no call has one, for the whole."""
        return run_sync(self.ascore_steps(question, response, ground_truth, **columns))

    async def ascore_steps(
        self, question: Question, response: Response, ground_truth: Any = None, **columns: Any
    ) -> list[Signal]:
        whole = await self.ascore(question, response, ground_truth, **columns)
        return [replace(signal, reward_type=RewardType.STEP) for signal in whole.parts or [whole]]

    async def _judge(self, state: State, action: Action, context: CallContext) -> Signal:
        if not (steps := self._steps(action)):
            return self._no_answer(self._metadata(self.template.name))

        async def judge(number: int) -> Signal:
            prompt = self._prompter.prompt(state, steps[number], earlier_steps="\n\n".join(steps[:number]) or _NONE)
            control = partial(self._prompter.control, state, earlier_steps=_NONE)
            signal = await self._score(state, prompt, control, context)
            step = {
                "text": steps[number],
                "reward": signal.reward,
                "feedback": signal.feedback,
                "failed": signal.failed,
            }
            return replace(signal, metadata=step)

        signals = await map_concurrently(judge, range(len(steps)))
        calls = [call for signal in signals for call in signal.calls]
        metadata = self._metadata(self.template.name, calls) | {"steps": [signal.metadata for signal in signals]}
        if errors := [signal for signal in signals if signal.error]:
            cause = max(errors, key=lambda signal: (signal.fatal, signal.blamed))
            return replace(cause, metadata=metadata, calls=calls, parts=signals)
        rewards = [signal.reward or 0.0 for signal in signals]
        weakest = rewards.index(max(rewards) if self.weight < 0 else min(rewards))
        critique = after_thinking(signals[weakest].feedback or "").strip()
        feedback = f"Step {weakest + 1} of {len(steps)} scored {'highest' if self.weight < 0 else 'lowest'}. {critique}"
        reward = rewards[weakest] if self.aggregate == "min" else fmean(rewards)
        return self.make_signal(reward, feedback, metadata, calls=calls, parts=signals)

    def _steps(self, action: Action) -> list[str]:
        """The steps, each ready for a prompt."""
        by_turn = self.view != "answer" and not is_lone_turn(action)
        steps = self._turns(action) if by_turn else self._pieces(spoken(action, self.thinking == "show"))
        size = -(-len(steps) // self.max_steps) or 1
        joined = ["\n".join(steps[start : start + size]) for start in range(0, len(steps), size)]
        return joined if by_turn else list(map(render_text, joined))

    def _pieces(self, text: str) -> list[str]:
        for split in _BREAKS if self.split == "auto" else [self.split]:
            pieces = split(text) if callable(split) else [text] if split == "turns" else _split(text, split)
            if len(steps := [piece.strip("\r\n") for piece in pieces if piece.strip()]) > 1:
                break
        return steps

    def _turns(self, action: Action) -> list[str]:
        """Each assistant turn, with the user's turn before it and the tool results after it."""
        turns, steps = action.messages, list[list[str]]()
        agent_spoke = True
        for turn, text in zip(turns, render_turns(turns, self.view == "all", self.thinking == "show"), strict=True):
            is_result = turn.role in RESULT_ROLES or bool(turn.blocks("tool_result"))
            if not steps or (agent_spoke and not is_result):
                steps.append([])
                agent_spoke = False
            steps[-1] += filter(None, [text])
            agent_spoke |= turn.role == "assistant"
        if not agent_spoke and len(steps) > 1:  # The user's last words are no step of the agent's.
            steps[-2:] = [steps[-2] + steps[-1]]
        return ["\n".join(step) for step in steps if step]


def _split(text: str, unit: str) -> list[str]:
    """Split `text` into paragraphs or lines. A fenced block of code stays in one piece."""
    pieces: list[list[str]] = []
    in_code = False
    for piece in _BREAKS[unit].split(text):
        if not in_code:
            pieces.append([])
        pieces[-1].append(piece)
        in_code ^= piece.count("```") % 2 == 1
    return [("\n" if unit == "lines" else "\n\n").join(piece) for piece in pieces]
