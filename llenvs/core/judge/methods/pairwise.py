"""One response against another."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from llenvs.core.inputs import as_action
from llenvs.core.judge.client import Fault, most_severe
from llenvs.core.judge.methods.comparing import RIVAL, Comparer, Winner, read_comparison
from llenvs.core.judge.methods.pairs import POINTS, Match, PairComparer
from llenvs.core.judge.model import ModelJudge
from llenvs.core.judge.prompts.prompt import NEUTRAL_RESPONSE
from llenvs.core.judge.prompts.templates import as_text, columns_named
from llenvs.core.signal import Signal
from llenvs.core.state import Action, State
from llenvs.errors import unknown
from llenvs.files.columns import spelling_of
from llenvs.inference.backend import Backend
from llenvs.runtime.bridge import gather
from llenvs.runtime.context import CallContext
from llenvs.store import CallRecord
from llenvs.turns import is_chat

_OUTCOMES = {"a": "beat", "tie": "tied with", "b": "lost to"}


class PairwiseJudge(ModelJudge, Comparer):
    """Compares two responses in both orders. As a reward: 1, 0.5 or 0 for a win, tie or loss against a baseline.

    Orders that disagree make a tie that is not `consistent`, and a failure in either order fails the comparison.
    Identical texts tie without a call. A response that is blank or blamed, or whose thinking never ends, loses.

    As a reward, a task with no baseline, or a blank one, fails. A reference that serves as the baseline is not also
    shown as the truth. The feedback gives only the outcome, since the rationale, which is in the metadata, describes
    the baseline. A reply without a JSON verdict may end with `[[A>>B]]`, `[[A=B]]`, `[[B]]`, `[RESULT] A` or the like.

    Args:
        template: A whole prompt with `{response_a}` and `{response_b}`, in place of the built-in one.
        instructions: What makes a response better, for the built-in prompt.
        verdict_reader: Reads "A" (the response shown first), "B", "tie" or None from a reply, in place of its JSON.
        baseline: The column of the task's row that holds the baseline. Unset: `baseline`, or else the reference.
        examples: Judged pairs, each with `question`, `a`, `b`, `winner`, and perhaps `ground_truth`, `rationale`.
        options: The arguments of `ModelJudge`, such as `name`, `weight` and `log`.
    """

    def __init__(
        self,
        backend: Backend,
        template: str | None = None,
        *,
        instructions: str | None = None,
        verdict_reader: Callable[[str], str | None] | None = None,
        baseline: str | None = None,
        examples: Sequence[Mapping[str, Any]] = (),
        system_prompt: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(backend, **options)
        self.baseline, self.examples = baseline, tuple(examples)
        self._instructions = instructions
        self._comparer = PairComparer(instructions, system_prompt, template, verdict_reader, examples)
        self._columns = columns_named(template or "", ("question", "ground_truth", "response_a", "response_b"))
        self._template_name = "pairwise" if template is None else "custom"

    def _settled(self, state: State, action: Action) -> Signal | None:
        sides = [action, self._rival(state)] if RIVAL in state.metadata else [action]
        settled = [ModelJudge._settled(self, state, side) or self._unanswered(side) for side in sides]
        if len(sides) == 1 or not (absent := [signal for signal in settled if signal]):
            return settled[0]
        # A comparison holds both responses to the same rules.
        masked = next((signal for signal in absent if signal.failed), None)
        return masked or self._forfeited([bool(each) for each in settled], str(absent[0].feedback))

    async def _judge(self, state: State, action: Action, context: CallContext) -> Signal:
        comparing, reference = RIVAL in state.metadata, state.reference
        column = spelling_of(self.baseline, state.row) if self.baseline else "baseline"
        if comparing:
            rival = self._rival(state)
        elif (given := (state.row or {}).get(column)) is not None and given == given:  # Not pandas' NaN.
            rival = _as_baseline(given)
        elif self.baseline is None and reference is not None:
            rival, reference = _as_baseline(reference), None  # Shown as the truth too, it could never lose.
        else:
            return self._failed(self._why_no_baseline(state), self._metadata(self._template_name))
        if self._unanswered(rival):
            error = "This task's baseline is blank, so any response would beat it."
            return self._failed(error, self._metadata(self._template_name))
        pair = self._render(action), self._render(rival)
        if pair[0].strip() == pair[1].strip():
            return self._decided("tie", "The two responses are the same.")

        control = None if comparing else (NEUTRAL_RESPONSE, pair[1])
        match = await self._comparer.play(self.client, context, state, reference, pair, control)
        if match.winner is None:
            return await self._undecided(match, state, pair, context)
        # An agent may be shown the feedback, and the rationale would give the baseline away.
        feedback = match.rationale if comparing else f"The response {_OUTCOMES[match.winner]} the baseline."
        metadata = self._describe(match, match.calls) | {"rationale": match.rationale}
        return self.make_signal(
            POINTS[match.winner], feedback, metadata, calls=match.calls, disagreement=float(not match.consistent)
        )

    async def _undecided(self, match: Match, state: State, pair: Sequence[str], context: CallContext) -> Signal:
        """In a comparison either response may be the cause, so each is tried alone, and one that is blamed loses."""
        cause, calls = most_severe(match), match.calls
        if cause.untested:
            context = context._replace(retry_errors=False)
            tried = await gather(
                *(self._comparer.play_alone(self.client, context, state, state.reference, text) for text in pair)
            )
            calls = [*calls, *(call for each in tried for call in each.calls)]
            blamed = [each.winner is None and most_severe(each).fault is Fault.RESPONSE for each in tried]
            if any(blamed):
                return self._forfeited(blamed, "The judge could not judge the response.", calls)
        return self._without_verdict(cause, self._describe(match, calls), calls)

    def _average(self, samples: Sequence[Signal]) -> Signal:
        signal = super()._average(samples)
        if signal.error or "winner" not in (metadata := signal.metadata or {}):
            return signal
        outcome = read_comparison(signal)
        return replace(signal, metadata={**metadata, "winner": outcome.winner, "consistent": outcome.consistent})

    def _rival(self, state: State) -> Action:
        rival: Action = state.metadata[RIVAL]
        return rival.split_thinking(self.thinking_format, state.observation.prompt)

    def _describe(self, match: Match, calls: Sequence[CallRecord]) -> dict[str, Any]:
        outcome = {"winner": match.winner, "consistent": match.consistent, "orders": match.orders}
        return self._metadata(self._template_name, calls) | outcome

    def _forfeited(self, absent: Sequence[bool], why: str, calls: Sequence[CallRecord] = ()) -> Signal:
        winner: Winner = "tie" if all(absent) else "b" if absent[0] else "a"
        return self._decided(winner, f"Decided without the judge. {why}", calls)

    def _decided(self, winner: Winner, rationale: str, calls: Sequence[CallRecord] = ()) -> Signal:
        outcome = {"winner": winner, "consistent": True, "rationale": rationale}
        metadata = self._metadata(self._template_name, calls) | outcome
        return self.make_signal(POINTS[winner], rationale, metadata, calls=calls)

    def _why_no_baseline(self, state: State) -> str:
        if self.baseline is None:
            return "This task has no baseline to play against. Give it a `baseline` column or a reference."
        if spelling_of(self.baseline, state.row) in state.row:
            return f"This task's {self.baseline!r} is empty, so there is no baseline to play against."
        return str(unknown("baseline column", self.baseline, map(str, state.row)))


def _as_baseline(baseline: Any) -> Action:
    """The baseline as a response: a transcript, or the first of several accepted answers, without its thinking."""
    if is_chat(baseline) and len(baseline):
        return as_action(baseline).split_thinking()
    several = isinstance(baseline, list | tuple) and baseline and isinstance(baseline[0], str)
    return Action(as_text(baseline[0] if several else baseline)).split_thinking()
