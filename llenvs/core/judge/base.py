"""What every way of judging shares: the public calls, the rules for responses that need no call, and the log."""

from collections.abc import Awaitable, Iterable, Mapping, Sequence, Sized
from typing import Any, Literal, get_args

from llenvs.core.inputs import (
    Question,
    Response,
    as_action,
    as_observation,
    in_sample,
    make_transitions,
    response_key,
    split_transcript,
)
from llenvs.core.judge.calibration import Calibration, CalibrationSetting
from llenvs.core.judge.prompts.templates import columns_named, missing_column
from llenvs.core.log import Log, LogSetting, logged_by
from llenvs.core.reward import Reward, backends_of, thinking_format_of, walk
from llenvs.core.signal import RewardType, Signal, SignalBundle
from llenvs.core.state import Action, State, Transition
from llenvs.errors import InputError, check_choice, check_finite, set_by_init
from llenvs.runtime.bridge import map_concurrently, next_turn, on_loop, run_sync
from llenvs.runtime.context import CallContext, batch_context
from llenvs.runtime.gc_tuning import less_frequent_gc
from llenvs.runtime.warnings import LimitedWarning
from llenvs.store import CallRecord
from llenvs.thinking import ThinkingFormat, checked_format
from llenvs.turns import Message

FATAL_IN_A_ROW = 1000


@set_by_init("thinking", "truncated", "deadline", "calibration")
class Judge(Reward):
    """A reward that asks a model. A subclass writes `_judge`, or `_judge_batch` to see the whole batch.

    Args:
        default_score: The placeholder reward of a failed judgment.
        thinking: "hide" the response's thinking from the judge, or "show" it. The name of the policy's format, such
            as "opened" for a block that the chat template opens, hides it too, also from the rewards beside this one.
            Hidden thinking that never ends gets the worst score.
        truncated: A response cut off by its token limit is judged as it stands ("judge"), gets the worst score
            ("floor"), or fails so that a trainer leaves it out ("mask").
        deadline: Seconds after which a batch's unfinished judgments fail.
        log: A SQLite file to record every judgment in.
        calibration: A file from `llenvs calibrate --save`. Its mapping puts this judge's scores where people's are.
    """

    bounds = (0.0, 1.0)
    _fitted_part: str | None = None
    """What this kind of judge takes from a `Calibration`, besides the mapping."""
    _columns: Sequence[str] = ()
    """The columns that its template names."""
    _instructions: str | None = None
    """Prose in its prompt, where a column may be named and need not exist."""

    def __init__(
        self,
        *,
        name: str = "judge",
        reward_type: RewardType | str = RewardType.OUTCOME,
        weight: float = 1.0,
        default_score: float = 0.0,
        thinking: Literal["hide", "show"] | ThinkingFormat = "hide",
        truncated: Literal["judge", "floor", "mask"] = "judge",
        deadline: float | None = None,
        log: LogSetting = None,
        calibration: CalibrationSetting = None,
    ) -> None:
        check_choice("thinking setting", thinking, ["hide", "show", *get_args(ThinkingFormat)])
        check_choice("truncated setting", truncated, ["judge", "floor", "mask"])
        check_finite("weight", weight)
        check_finite("default_score", default_score)
        self.name = name
        self.reward_type = RewardType(reward_type)
        self.weight = weight
        self.default_score = default_score
        self.thinking = thinking
        self.thinking_format = checked_format(None if thinking in ("hide", "show") else thinking)
        self.truncated = truncated
        self.deadline = _checked_deadline(deadline)
        self.log = Log.of(log)
        self._warn = LimitedWarning(first=10, every=5)  # A run scores thousands of small batches.
        self.calibration = fit = Calibration.of(calibration)
        for part, kind in (("weights", "JudgePanel"), ("unsure", "JudgeCascade")):
            if getattr(fit, part) is not None and part != self._fitted_part:
                raise InputError(f"This calibration was fitted for a {kind}, which {name!r} is not. Give it to one.")
        if fit.mapping and self.can_compare:
            raise InputError(f"{name!r} picks winners, and a score mapping would move its ties. Leave the mapping out.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name={self.name!r}, weight={self.weight})"

    def task_fault(self, state: State) -> str | None:
        return missing_column(self._columns, state.row or {}) if self._columns else None

    async def _judge(self, state: State, action: Action, context: CallContext) -> Signal:
        """The signal for one response, whose thinking has been split off."""
        raise NotImplementedError(f"{type(self).__name__} must define _judge or _judge_batch.")

    async def _judge_batch(self, transitions: Sequence[Transition], context: CallContext) -> list[Signal]:
        fatal: list[Signal] = []

        async def judge(transition: Transition) -> Signal:
            if settled := self._settled(transition.state, transition.action):
                return settled
            if len(fatal) >= FATAL_IN_A_ROW:  # Even writing the prompts of a huge batch would delay the report.
                return self._failed(str(fatal[-1].error), fatal=True)
            signal = await self._judge(transition.state, transition.action, context)
            if signal.fatal:
                fatal.append(signal)
            else:
                fatal.clear()
            await next_turn()
            return signal

        return await map_concurrently(judge, transitions)

    def _judge_samples(self, transitions: Sequence[Transition], context: CallContext) -> Awaitable[list[Signal]]:
        """The batch's signals. A judge that averages several verdicts calls `_judge_batch` once for each."""
        return self._judge_batch(transitions, context)

    def score(self, question: Question, response: Response, ground_truth: Any = None, **columns: Any) -> Signal:
        """Judge one response with no environment.

        `columns` fill a custom template's other placeholders, and `thinking=` may name the policy's format.
        """
        return run_sync(self.ascore(question, response, ground_truth, **columns))

    async def ascore(self, question: Question, response: Response, ground_truth: Any = None, **columns: Any) -> Signal:
        responses = split_as_named(question, [response], columns)
        return (await self.ascore_batch([question], responses, [ground_truth], rows=[columns]))[0]

    def score_transcript(self, messages: Sequence[Message], ground_truth: Any = None, **columns: Any) -> Signal:
        """Judge a whole conversation: all from the assistant's first turn on is the response, tool calls included."""
        return run_sync(self.ascore_transcript(messages, ground_truth, **columns))

    async def ascore_transcript(self, messages: Sequence[Message], ground_truth: Any = None, **columns: Any) -> Signal:
        return await self.ascore(*split_transcript(messages), ground_truth, **columns)

    def score_batch(
        self,
        questions: Sequence[Question],
        responses: Sequence[Response],
        ground_truths: Sequence[Any] | None = None,
        *,
        rows: Sequence[Mapping[str, Any]] | None = None,
        sample: float = 1.0,
        deadline: float | None = None,
        thinking: ThinkingFormat = "auto",
    ) -> list[Signal]:
        """Judge many responses at once. Those outside a repeatable `sample` are left with a reward of None."""
        options: dict[str, Any] = {"rows": rows, "sample": sample, "deadline": deadline, "thinking": thinking}
        return run_sync(self.ascore_batch(questions, responses, ground_truths, **options))

    async def ascore_batch(
        self,
        questions: Sequence[Question],
        responses: Sequence[Response],
        ground_truths: Sequence[Any] | None = None,
        *,
        rows: Sequence[Mapping[str, Any]] | None = None,
        sample: float = 1.0,
        deadline: float | None = None,
        thinking: ThinkingFormat = "auto",
    ) -> list[Signal]:
        with less_frequent_gc(len(questions) if isinstance(questions, Sized) else 0):
            transitions = make_transitions(questions, responses, ground_truths, rows)
            if checked_format(thinking) != "auto":
                transitions = [transition.split_thinking(thinking) for transition in transitions]
            if sample == 1:
                return await self.acompute_batch(transitions, deadline=deadline)
        chosen = [  # A group is sampled whole, since its members are scored against each other.
            in_sample(state.observation.prompt, "" if self.needs_groups else response_key(action), sample)
            for state, action, _ in transitions
        ]
        wanted = [transition for transition, keep in zip(transitions, chosen, strict=True) if keep]
        signals = iter(await self.acompute_batch(wanted, deadline=deadline))
        return [next(signals) if keep else self.make_signal(None, None, {"sampled": False}) for keep in chosen]

    async def acompute_batch(self, transitions: Sequence[Transition], *, deadline: float | None = None) -> list[Signal]:
        return await on_loop(self._run_batch(transitions, _checked_deadline(deadline) or self.deadline))

    async def _run_batch(self, transitions: Sequence[Transition], deadline: float | None) -> list[Signal]:
        thinking = thinking_format_of([self])
        transitions = [transition.split_thinking(thinking) for transition in transitions]
        with logged_by(self.log), batch_context(deadline) as context:
            signals = await self._judge_samples(transitions, context)
        if self.calibration.mapping:
            signals = [self._mapped(signal) for signal in signals]
        if errors := [signal.error for signal in signals if signal.error]:
            self._warn(f"{self.name!r} has no verdict on {len(errors)} of {len(signals)} responses: {errors[0]}")
        for backend in backends_of([self]):
            await backend.flush()
        if self.log is not None:
            await self.log.record(transitions, [SignalBundle((signal,)) for signal in signals])
        return signals

    def _mapped(self, signal: Signal) -> Signal:
        return self.calibration.apply(signal, self.score_bounds)

    def _settled(self, state: State, action: Action) -> Signal | None:
        """The signal for a response that needs no call, or None."""
        if fault := self.task_fault(state):
            return self._failed(fault, usage_metadata(()))
        return self._cut_short(action)

    def _cut_short(self, action: Action) -> Signal | None:
        """The signal for a response that is not judged because it did not end, or None."""
        if action.truncated and self.truncated == "floor":
            return self.worst_signal("The response was cut off before it ended.", {"skipped": "truncated"})
        if action.truncated and self.truncated == "mask":
            return self.make_signal(self.default_score, None, {"skipped": "truncated"}, failed=True, masked=True)
        if action.unfinished and self.thinking != "show":
            feedback = "The thinking never ended, so no answer was given."
            return self.worst_signal(feedback, {"skipped": "unfinished thinking"})
        return None

    def _failed(self, error: str, metadata: dict[str, Any] | None = None, **fields: Any) -> Signal:
        return self.make_signal(self.default_score, error, metadata, failed=True, error=error, **fields)


def split_as_named(question: Question, responses: Sequence[Response], columns: Mapping[str, Any]) -> Sequence[Response]:
    """The responses with their thinking split off, if the keyword `thinking` names a format and is no task's column."""
    named: Any = columns.get("thinking")
    if not isinstance(named, str) or named == "auto" or named not in get_args(ThinkingFormat):
        return responses
    prompt = as_observation(question).prompt
    return [as_action(response).split_thinking(checked_format(named), prompt) for response in responses]


def usage_metadata(calls: Sequence[CallRecord]) -> dict[str, Any]:
    """The calls behind a signal and their totals, as its metadata shows them."""
    prompt_tokens = completion_tokens = 0
    cost, latency, cached = None, 0.0, bool(calls)
    for call in calls:
        prompt_tokens += call["prompt_tokens"]
        completion_tokens += call["completion_tokens"]
        cost = cost if call["cost"] is None else (cost or 0.0) + call["cost"]
        latency += call["latency"]
        cached &= call["cached"]
    tokens = {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens}
    return {**tokens, "cost": cost, "cached": cached, "latency": latency, "calls": calls}


def _checked_deadline(deadline: float | None) -> float | None:
    if deadline is not None and not deadline > 0:
        raise InputError(f"deadline must be above 0 seconds, not {deadline!r}.")
    return deadline


def columns_shown(rewards: Iterable[Reward]) -> list[str]:
    """The columns that the templates and instructions of the rewards, and of the judges inside them, name."""
    judges = [each for each in walk(rewards) if isinstance(each, Judge)]
    in_prose = [
        columns_named(each._instructions, ("question", "ground_truth")) for each in judges if each._instructions
    ]
    return list(dict.fromkeys(name for names in (*(each._columns for each in judges), *in_prose) for name in names))
