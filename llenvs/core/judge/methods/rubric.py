"""Several named criteria, weighed into one reward."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

from llenvs.core.groups import groups_of
from llenvs.core.judge.base import usage_metadata
from llenvs.core.judge.client import Answer, Fault, VerdictFormat, most_severe
from llenvs.core.judge.methods.criteria import Criterion, as_criteria, weighted_score
from llenvs.core.judge.model import ModelJudge
from llenvs.core.judge.prompts.fencing import escape_tags, fence
from llenvs.core.judge.prompts.layout import Layout
from llenvs.core.judge.prompts.prompt import NEUTRAL_RESPONSE, Prompt, neutral_state
from llenvs.core.judge.prompts.templates import as_text
from llenvs.core.judge.verdicts.structured import TEXT, last_object, object_schema
from llenvs.core.judge.verdicts.text import read_score, read_yes_no
from llenvs.core.signal import Signal
from llenvs.core.state import State, Transition
from llenvs.errors import InputError, check_choice, check_finite, checked_range, unknown
from llenvs.files.columns import spelling_of
from llenvs.inference.backend import Backend
from llenvs.inference.types import Completion
from llenvs.runtime.bridge import map_concurrently
from llenvs.runtime.context import CallContext
from llenvs.store import CallRecord

_RULES = (
    "Check the response to the task against each criterion below, each on its own. Say whether, or how far, it holds, "
    "even where it describes a fault. A response that leaves something out has not met it."
)
_OPTIONAL = ', or "N/A" if it could not apply to any response to this task'
_REQUEST = (
    "Reply with one JSON object only. Its keys are the ids of the criteria, and each holds an object with the keys "
    '"reason" (one sentence) and then "score".'
)
_SHORT_NAME = re.compile(r"(?!criterion_\d)[a-z][\w -]{0,29}", re.I | re.A)
_NOT_APPLICABLE = re.compile(r"\s*(?:n/?a|not applicable)\.?\s*", re.I)


class Finding(NamedTuple):
    score: float | None
    """None where the judge said N/A."""
    reason: str


Findings = dict[Criterion, Finding]


class _Checked(NamedTuple):
    findings: Findings
    calls: list[CallRecord]


class RubricJudge(ModelJudge):
    """Scores a response on each criterion, and weighs those into a reward of at most 1.

    The reward is `sum(weight * score) / sum(positive weights)`, with each score put on 0 to 1. A rubric that has only
    faults starts from 1. The metadata has each criterion's score and reason under `criteria`, with `unmet` and
    `vetoed_by`.

    The judge may answer N/A only for an optional criterion. Any other N/A is asked again, and if it persists the
    criterion earns nothing: a fault counts as present, and a veto trips.

    In a mapping, `criterion` and `points` may stand for `description` and `weight`. A column may hold a list or its
    JSON, and a row whose rubric is empty or invalid fails alone. An environment warns of such rows as it loads.

    Args:
        criteria: Each a `Criterion`, a mapping of its fields, or a sentence. A lone string names the column of the
            task's row that holds them.
        calls: "one" call for all criteria, or one for "each", all in flight together.
        score_range: The scale of criteria that name none. Without it they are yes or no.
        min_score: The lowest reward. Below 0, faults can cost more than the other criteria earn.
        veto_cap: The most that a response can earn once a veto is unmet. Unset: `min_score`.
        optional: Says that a column's criteria may be optional, so that a task's responses must be scored together.
        show_criteria: Whether an agent is told which criteria are unmet. Unset: yes, unless they come from a column,
            where they are the task's answer key.
        instructions: More for the judge to know, such as who the readers are.
        options: The arguments of `ModelJudge`, such as `name`, `weight` and `log`.
    """

    def __init__(
        self,
        backend: Backend,
        criteria: Sequence[Criterion | Mapping[str, Any] | str] | Mapping[str, Any] | str,
        *,
        calls: Literal["one", "each"] = "one",
        score_range: Sequence[float] | None = None,
        min_score: float = 0.0,
        veto_cap: float | None = None,
        optional: bool = False,
        show_criteria: bool | None = None,
        instructions: str | None = None,
        system_prompt: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(backend, **options)
        check_choice("calls setting", calls, ["one", "each"])
        check_finite("min_score", min_score)
        self.calls, self.veto_cap, self.bounds = calls, min_score if veto_cap is None else veto_cap, (min_score, 1.0)
        if min_score > 0:
            raise InputError(f"min_score must be at most 0, not {min_score!r}.")
        if not min_score <= self.veto_cap <= 1:
            raise InputError(f"veto_cap must be from {min_score:g} to 1, not {veto_cap!r}.")
        self.score_range = None if score_range is None else checked_range("score_range", score_range)
        self.criteria = criteria if criteria and isinstance(criteria, str) else as_criteria(criteria, self.score_range)
        fixed = () if isinstance(self.criteria, str) else self.criteria
        self.needs_groups = optional or any(each.optional for each in fixed)
        self.can_veto = not fixed or any(each.veto for each in fixed)
        self.show_criteria = bool(fixed) if show_criteria is None else show_criteria
        self._instructions = instructions
        rules = " ".join(filter(None, [_RULES, instructions])) + "\n\n{criteria}\n"
        self._layout = Layout(rules, "{response}", _REQUEST, system_prompt=system_prompt)

    def task_fault(self, state: State) -> str | None:
        return found if isinstance(found := self._criteria_or_fault(state), str) else None

    async def _judge_batch(self, transitions: Sequence[Transition], context: CallContext) -> list[Signal]:
        checked = await map_concurrently(partial(self._check, context), transitions)
        rows = range(len(checked))
        signals = {row: each for row, each in enumerate(checked) if isinstance(each, Signal)}
        for group in groups_of(each.state for each in transitions) if self.needs_groups else ([row] for row in rows):
            own = {row: each for row in group if isinstance(each := checked[row], _Checked)}
            applying = {key for each in own.values() for key, found in each.findings.items() if found.score is not None}
            signals |= {row: self._weigh(*each, applying) for row, each in own.items()}
        return [signals[row] for row in rows]

    async def _check(self, context: CallContext, transition: Transition) -> _Checked | Signal:
        """The findings on one response, or its signal if it has none."""
        state, action, _ = transition
        if isinstance(criteria := self._criteria_or_fault(state), str):
            return self._failed(criteria, usage_metadata(()))
        if settled := self._cut_short(action):
            return settled
        parts = [criteria] if self.calls == "one" else [(criterion,) for criterion in criteria]
        answers = await map_concurrently(partial(self._ask, context, state, self._render(action)), parts)
        calls = [call for answer in answers for call in answer.calls]
        findings = {each: finding for answer in answers for each, finding in (answer.verdict or {}).items()}
        if len(findings) == len(criteria):
            return _Checked(findings, calls)
        cause, metadata = most_severe(answers), self._metadata("rubric", calls)
        vetoes = [
            each for each, (score, _) in findings.items() if each.veto and score is not None and not each.is_met(score)
        ]
        if vetoes and cause.fault is Fault.JUDGE:  # A tripped veto stands whatever else failed.
            metadata["vetoed_by"] = [each.name for each in vetoes]
            return self.worst_signal(None, metadata, calls=calls)
        return self._without_verdict(cause, metadata, calls)

    def _weigh(self, findings: Findings, calls: list[CallRecord], applying: set[Criterion]) -> Signal:
        """Weigh the findings. An N/A earns nothing, unless it is optional and not `applying` to any of the group."""
        counted = {each: score for each, (score, _) in findings.items() if each in applying or not each.optional}
        least, most = (
            {each: each.extreme(best=best) if score is None else score for each, score in counted.items()}
            for best in (False, True)
        )
        met = {each: each.is_met(score) for each, score in least.items()}
        unmet = [each for each in met if not met[each]]
        vetoed_by = [each.name for each in unmet if each.veto]
        metadata = self._metadata("rubric", calls) | {"unmet": [each.name for each in unmet], "vetoed_by": vetoed_by}
        metadata["criteria"] = {
            each.name: {"score": score, "weight": each.weight, "met": met.get(each), "reason": reason}
            for each, (score, reason) in findings.items()
        }
        lines = [f"{'Avoid' if each.weight < 0 else 'Unmet'}: {each.name} ({findings[each].reason})" for each in unmet]
        feedback = "\n".join(lines) or "Every criterion that applies is met."
        critique = None if self.show_criteria or not unmet else "The response does not yet meet every criterion."

        if not counted:
            return self.make_signal(None, feedback, metadata, calls=calls)
        faults_only = all(each.weight <= 0 for each in findings)
        low, high = (max(weighted_score(scores, faults_only), self.score_bounds[0]) for scores in (least, most))
        span = (min(low, self.veto_cap), 1.0) if vetoed_by else (low, high)
        fields: dict[str, Any] = {"calls": calls, "critique": critique, "span": span if span[0] < span[1] else None}
        return self.make_signal(span[self.weight < 0], feedback, metadata, **fields)

    def _criteria_or_fault(self, state: State) -> tuple[Criterion, ...] | str:
        row = state.row or {}
        try:
            return self._read_criteria(row, self.criteria) if isinstance(self.criteria, str) else self.criteria
        except InputError as error:
            return f"This task's rubric cannot be used. {error}"

    def _read_criteria(self, row: Mapping[str, Any], column: str) -> tuple[Criterion, ...]:
        if (column := spelling_of(column, row)) not in row:
            raise unknown("rubric column", column, map(str, row))
        criteria = as_criteria(row[column], self.score_range)
        if not self.needs_groups and any(each.optional for each in criteria):
            raise InputError("It has an optional criterion, which needs whole groups. Give the judge optional=True.")
        return criteria

    async def _ask(
        self, context: CallContext, state: State, response: str, criteria: Sequence[Criterion]
    ) -> Answer[Findings]:
        # The judge writes each id out, so a criterion that is a whole sentence gets a short one.
        ids = {
            each.name.strip().lower() if _SHORT_NAME.fullmatch(each.name) else f"criterion_{number}": each
            for number, each in enumerate(criteria, 1)
        }
        listed = escape_tags("\n".join(_describe(id, each) for id, each in ids.items()))

        def prompt(task: State, shown: str) -> Prompt:
            values = {"criteria": listed, "response": fence(shown)}
            return self._layout.prompt(task, task.reference, values, values["response"])

        reminder = f"Now give your verdict alone, on each of {', '.join(ids)}, in the form stated for it. {_REQUEST}"
        schema = object_schema({id: object_schema({"reason": TEXT, "score": _schema(c)}) for id, c in ids.items()})
        again = VerdictFormat(partial(_read_findings, ids, True), reminder, json_schema=schema)
        format = replace(again, read=partial(_read_findings, ids, False), alone=again)
        return await self.client.ask(
            prompt(state, response), format, context, lambda: prompt(neutral_state(state), NEUTRAL_RESPONSE)
        )


def _describe(id: str, criterion: Criterion) -> str:
    scale = criterion.score_range
    form = f"a number from {scale[0]:g}, not at all, to {scale[1]:g}, fully" if scale else '"yes" or "no"'
    return f'- "{id}" ({form}{_OPTIONAL * criterion.optional}): {criterion.description or criterion.name}'


def _schema(criterion: Criterion) -> dict[str, Any]:
    words = ([] if criterion.score_range else ["yes", "no"]) + ["N/A"] * criterion.optional
    worded, number = {"type": "string", "enum": words}, {"type": "number"}
    return worded if not criterion.score_range else {"anyOf": [number, worded]} if words else number


def _read_findings(ids: Mapping[str, Criterion], asked_again: bool, reply: Completion) -> Findings | None:
    """N/A for a criterion that is not optional is no verdict the first time, so that the judge is asked again."""
    if (verdict := last_object(reply.text, ids)) is None:
        return None
    findings = {}
    for id, criterion in ids.items():
        if not isinstance(entry := verdict.get(id), dict) or "score" not in entry:
            raise ValueError(f"It has no score for {id}.")
        written, reason = str(entry["score"]), as_text(entry.get("reason") or entry.get("rationale") or "")
        scale = criterion.score_range
        read = read_score(written, scale) if scale else read_yes_no(f"[[{written}]]")
        if read is None and not ((criterion.optional or asked_again) and _NOT_APPLICABLE.fullmatch(written)):
            raise ValueError(f"{written!r:.40} is no score for {id}.")
        findings[criterion] = Finding(read.score if read else None, reason)
    return findings
