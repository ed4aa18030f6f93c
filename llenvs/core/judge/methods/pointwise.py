"""One judge, one response, one score."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

from llenvs.core.inputs import Question, Response
from llenvs.core.judge.client import Answer, VerdictFormat
from llenvs.core.judge.embedded import EmbeddedMatcher, is_embedded, short_references
from llenvs.core.judge.model import ModelJudge
from llenvs.core.judge.prompts.builtin import verdict_request
from llenvs.core.judge.prompts.prompt import Prompt
from llenvs.core.judge.prompts.prompter import Prompter, verdict_style
from llenvs.core.judge.prompts.templates import JudgePromptTemplate, columns_named
from llenvs.core.judge.prompts.transcript import is_lone_turn, spoken
from llenvs.core.judge.verdicts.logprobs import Distribution, read_distribution, verdict_choices
from llenvs.core.judge.verdicts.structured import TEXT, last_object, object_schema
from llenvs.core.judge.verdicts.text import Verdict, checked_score, final_text, read_score, read_yes_no
from llenvs.core.signal import Signal
from llenvs.core.state import Action, State
from llenvs.errors import InputError, check_choice, set_by_init
from llenvs.inference.backend import Backend
from llenvs.inference.types import Completion
from llenvs.runtime.context import CallContext
from llenvs.runtime.warnings import LimitedWarning


@set_by_init("_prompter")
class JudgeReward(ModelJudge):
    """Scores each response with a model.

    `correctness` asks whether the answer is right, and `iterative_feedback` what to mend first. Both show the reference
    if there is one. `helpfulness` asks whether the response meets the need, and `safety` what harm it could do.
    `reference_match` asks whether the final answer equals the reference, which it requires, and its `view` is "answer".
    Under all of these but `safety`, a response that is blank, or only punctuation where the reference is not, gets the
    worst score without a call. Your own prompt is asked about it, so `audit` that. A reference that is a flat list
    means that any item is right, so give an answer that is itself a list as text. Without a reference, the judge is
    told so, and `metadata["reference_missing"]` is set.

    `extract_judge_score` describes how a verdict is read. A score a little off the scale is clamped, with a warning,
    and a reply that was cut off has no verdict. A server that rejects a JSON schema is asked in words, and the reply is
    checked either way.

    `scoring="expected"` needs a scale of yes or no, or of whole numbers within 0 to 10, and fills
    `metadata["probabilities"]`. A server without logprobs, such as Anthropic's, gives a fatal failure. Spellings such
    as "7" and " 7" are summed. Where 10 takes two tokens and the judge wrote a 1, the next token divides that weight
    between 1 and 10. Where it wrote another digit, the weight goes to 10 if that digit is above 5. A scale that ends at
    9 or below needs no such guess.

    The metadata also has `raw_score`, the verdict as it was read, with `judge_prompt` and `judge_response`.

    With `LocalBackend()`'s own model, `correctness` and `reference_match` judge a short reference in two calls,
    whatever `scoring` is. The model quotes the response's final answer (`metadata["quoted_answer"]`), and then compares
    the quote with the reference. The reward is the calibrated probability that they are the same, and a `calibration`
    of your own maps that reward. A `system_prompt`, `examples`, `score_extractor` or JSON verdict turns this off.

    Args:
        template: A built-in's name, a `JudgePromptTemplate`, or a prompt that contains `{response}`. A prompt is scored
            from 1 to 10, unless it or `system_prompt` states one other scale, as "[[1]] to [[5]]", "[[0]] or [[1]]"
            and "rate it out of 5" do. One that asks for "[[yes]]" or "[[no]]" earns 1 or 0.
        normalize: Map the scale onto 0 to 1.
        score_extractor: Reads the score from the judge's reply in place of `extract_judge_score`.
        system_prompt: Replaces the template's.
        score_range: Replaces the template's. A built-in's prompt then asks for this scale.
        scoring: "text" reads the written score; "expected" weighs each possible score by its probability.
        verdict_format: "json" asks for `{"rationale", "score"}`, by structured output where the server has it.
        examples: Few-shot examples, each with `question`, `response`, `score`, and perhaps `ground_truth`, `rationale`.
        options: The arguments of `ModelJudge`, such as `sampling_params`, `name`, `weight` and `log`.
    """

    _own_placeholders: tuple[str, ...] = ("question", "response", "ground_truth")

    def __init__(
        self,
        backend: Backend,
        template: str | JudgePromptTemplate = "correctness",
        *,
        normalize: bool = True,
        score_extractor: Callable[[str], float | None] | None = None,
        system_prompt: str | None = None,
        score_range: Sequence[float] | None = None,
        scoring: Literal["text", "expected"] = "text",
        verdict_format: Literal["brackets", "json"] = "brackets",
        examples: Sequence[Mapping[str, Any]] = (),
        **options: Any,
    ) -> None:
        super().__init__(backend, **options)
        check_choice("scoring", scoring, ["text", "expected"])
        check_choice("verdict format", verdict_format, ["brackets", "json"])
        if scoring == "expected" and score_extractor:
            raise InputError("scoring='expected' finds the verdict itself. Leave out score_extractor.")
        self.normalize, self.score_extractor, self.scoring = normalize, score_extractor, scoring
        self._style = verdict_style(scoring, verdict_format)
        self._prompter = Prompter(template, self._style, system_prompt, score_range, examples, bool(score_extractor))
        self._columns = columns_named(self._prompter.template.template, self._own_placeholders)
        self.template, self.examples = self._prompter.template, tuple(examples)
        self.score_range = self.template.score_range
        self.bounds = (0.0, 1.0) if normalize else self.score_range
        if "view" not in options and self._prompter.built_in and self._prompter.built_in.needs_reference:
            self.view = "answer"  # It asks about nothing else, and would credit the agent with a tool's result.
        self._choices = verdict_choices(self.score_range, self.template.yes_no) if scoring == "expected" else {}
        self._format = self._verdict_format()
        self._embedded = is_embedded(backend)
        matches = self._prompter.built_in and self._prompter.built_in.name in ("correctness", "reference_match")
        customized = score_extractor or system_prompt is not None or examples or verdict_format == "json"
        self._matcher = (
            EmbeddedMatcher(self.client, self.score_range) if self._embedded and matches and not customized else None
        )
        self._warn_of_text, self._warn_of_scale = LimitedWarning(), LimitedWarning()

    def _verdict_format(self) -> VerdictFormat[float | Distribution]:
        scale, yes_no, again = self.score_range, self.template.yes_no, "Now give your verdict alone."
        if self.score_extractor:
            request = "Use the form asked for above."
        else:
            request = verdict_request(scale, self._style, yes_no)
        score = {"type": "string", "enum": ["yes", "no"]} if yes_no else {"type": "number"}
        schema = object_schema({"rationale": TEXT, "score": score}) if self._style == "json" else None
        alone = None
        if not (self.score_extractor or self._choices):
            reminder = f"{again} {verdict_request(scale, 'json_alone', yes_no)}"
            alone = VerdictFormat(self._read, reminder, json_schema=object_schema({"score": score}))
        return VerdictFormat(self._read, f"{again} {request}", tuple(self._choices), schema, alone)

    async def ascore(self, question: Question, response: Response, ground_truth: Any = None, **columns: Any) -> Signal:
        if ground_truth is None and self._prompter.uses_reference:
            for name in ("reference", "answer", "expected_answer", "ground_truths"):
                if columns.get(name) is not None and f"{{{name}}}" not in self.template.template:
                    raise InputError(f"The judge would not see {name}=. Give the reference as ground_truth=.")
        return await super().ascore(question, response, ground_truth, **columns)

    async def _judge(self, state: State, action: Action, context: CallContext) -> Signal:
        built_in, reference = self._prompter.built_in, state.reference
        if built_in and built_in.needs_reference and reference is None:
            error = f"{built_in.name} needs a reference answer, and this task has none."
            return self._failed(error, self._metadata(self.template.name))
        # Without a reference to match, a transcript's calls may be all that the task asked for.
        is_answer = (
            self.view == "answer" or is_lone_turn(action) or (self._prompter.uses_reference and reference is not None)
        )
        needs_an_answer = built_in and built_in.needs_an_answer and self.view != "actions" and is_answer
        if needs_an_answer and _says_nothing(spoken(action, self.thinking == "show"), reference):
            return self._no_answer(self._metadata(self.template.name))
        if self._matcher and (self.view == "answer" or is_lone_turn(action)) and (short := short_references(state)):
            answer, metadata = await self._matcher.match(self._render(action), short, context)
            return self._signal(state, answer.calls[0]["prompt"], answer, metadata)
        if self._embedded and self.scoring == "text":
            self._warn_of_text(
                f"The embedded model is poor at writing scores. Give {self.name!r} scoring='expected', or use the "
                "default prompt on tasks with a short reference, and check it with `llenvs audit`."
            )
        prompt = self._prompter.prompt(state, self._render(action))
        return await self._score(state, prompt, partial(self._prompter.control, state), context)

    async def _score(self, state: State, prompt: Prompt, control: Callable[[], Prompt], context: CallContext) -> Signal:
        return self._signal(state, prompt.text, await self.client.ask(prompt, self._format, context, control), {})

    def _signal(self, state: State, prompt: str, answer: Answer[Any], extra: Mapping[str, Any]) -> Signal:
        metadata = self._metadata(self.template.name, answer.calls)
        metadata.update(extra, judge_prompt=prompt, judge_response=answer.text)
        if self._prompter.uses_reference and state.reference is None:
            metadata["reference_missing"] = True
        if (verdict := answer.verdict) is None:
            return self._without_verdict(answer, metadata, answer.calls)
        critique, lone_verdict = None, False
        if isinstance(verdict, Distribution):
            metadata["probabilities"], metadata["verdict_mass"] = verdict
            lone_verdict = len(answer.text.split()) == 1  # It names no answer, so it needs no redaction.
        if self._style == "json":
            metadata["rationale"] = rationale = (last_object(answer.text, ["score"]) or {}).get("rationale")
            critique = str(rationale) if rationale else None
        metadata["raw_score"] = raw = verdict.mean if isinstance(verdict, Distribution) else verdict
        low, high = self.score_range
        if (score := min(max(raw, low), high)) != raw and not self._choices:
            self._warn_of_scale(
                f"{self.name!r} is scored from {low:g} to {high:g}, so its verdict {raw:g} counts as {score:g}. "
                "If its prompt asks for another scale, set score_range."
            )
        reward = (score - low) / (high - low) if self.normalize else score
        return self.make_signal(
            reward, answer.text, metadata, calls=answer.calls, critique=critique, public=lone_verdict
        )

    def _read(self, reply: Completion) -> float | Distribution | None:
        if self._choices:
            return read_distribution(reply, self._choices, self._locate)
        if self.score_extractor:
            return checked_score(self.score_extractor(final_text(reply.text)), self.score_range)
        verdict = self._locate(reply.text)
        return verdict.score if verdict else None

    def _locate(self, text: str) -> Verdict | None:
        return read_yes_no(text) if self.template.yes_no else read_score(text, self.score_range)


def _says_nothing(response: str, reference: Any) -> bool:
    """Whether the response is blank, or only punctuation where the reference is not."""
    if response[:1].isalnum() or not _is_punctuation(response):
        return False
    expected = "" if reference is None else str(reference).strip()
    if not response.strip():
        return reference is None or bool(expected)
    return not _is_punctuation(expected)


def _is_punctuation(text: str) -> bool:
    return all(unicodedata.category(character)[0] in "PZC" or character in "`~" for character in text)
