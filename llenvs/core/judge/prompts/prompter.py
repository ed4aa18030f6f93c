"""The prompt for one response: a template, fitted to the judge's scale, form of verdict and examples."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from llenvs.core.inputs import as_action
from llenvs.core.judge.prompts.builtin import (
    BUILT_INS,
    JUDGE_TEMPLATES,
    QUESTION_BLOCK,
    REFERENCE_BLOCK,
    VerdictStyle,
    verdict_request,
)
from llenvs.core.judge.prompts.fencing import escape_tags, fence
from llenvs.core.judge.prompts.few_shot import RULES, few_shot_for
from llenvs.core.judge.prompts.prompt import NEUTRAL_RESPONSE, Prompt, neutral_state, question_text
from llenvs.core.judge.prompts.scales import asks_yes_or_no
from llenvs.core.judge.prompts.templates import (
    JudgePromptTemplate,
    as_text,
    fill,
    reference_text,
)
from llenvs.core.judge.prompts.transcript import render_response
from llenvs.core.state import State
from llenvs.errors import InputError, check_choice, checked_range
from llenvs.text import to_json
from llenvs.turns import is_chat


class Prompter:
    """Writes the prompt for each response. `JudgeReward` describes the arguments."""

    def __init__(
        self,
        template: str | JudgePromptTemplate,
        verdict: VerdictStyle = "brackets",
        system_prompt: str | None = None,
        score_range: Sequence[float] | None = None,
        examples: Sequence[Mapping[str, Any]] = (),
        has_extractor: bool = False,
    ) -> None:
        given, reads_brackets = resolve_template(template, system_prompt), verdict == "brackets" and not has_extractor
        if reads_brackets and score_range is None and asks_yes_or_no(given.template):
            given = replace(given, yes_no=True)
        scale = given.score_range if score_range is None else checked_range("score_range", score_range)
        if given.yes_no and scale != given.score_range:
            raise InputError(f"{given.name} asks for yes or no, so it takes no score_range.")
        # By its text, so that a copy of a built-in with another scale asks for that scale too.
        self.built_in = next((each for each in BUILT_INS.values() if each.write().template == given.template), None)
        if self.built_in:
            text = self.built_in.write(scale, verdict).template
            self._text_without_reference = self.built_in.write(scale, verdict, reference=False).template
        else:
            request = "" if verdict == "brackets" else f"\n\n{verdict_request(scale, verdict, given.yes_no)}"
            text = self._text_without_reference = given.template + request
        self._is_few_shot = self.built_in == BUILT_INS["reference_match"] and verdict == "alone"
        self.uses_reference = "{ground_truth}" in text
        shown = [_example(each, scale, verdict, given.yes_no) for each in examples]
        system = [given.system_prompt if system_prompt is None else system_prompt, *shown]
        self.template = replace(
            given, template=text, score_range=scale, system_prompt="\n\n".join(filter(None, system)) or None
        )

    def prompt(self, state: State, response: str, **values: str) -> Prompt:
        """The prompt for a rendered `response`. Other `values` are ready for a prompt too."""
        reference, graded = state.reference, fence(response)
        values["question"], values["response"] = question_text(state), graded
        if self.uses_reference:
            values["ground_truth"] = reference_text(reference)
        if self._is_few_shot and (few_shot := few_shot_for(reference)):
            system = f"{self.template.system_prompt or ''} {RULES}".lstrip()
            return Prompt(system, fill(few_shot.template, values, {}), graded, few_shot.examples)
        text = self._text_without_reference if reference is None else self.template.template
        return Prompt(self.template.system_prompt, fill(text, values, state.row or {}), graded)

    def control(self, state: State, **values: str) -> Prompt:
        """The same prompt round a neutral response."""
        return self.prompt(neutral_state(state), NEUTRAL_RESPONSE, **values)


def verdict_style(scoring: str | None, verdict_format: str | None) -> VerdictStyle:
    """The form in which a judge with these options, which may be unset, is asked for its verdict."""
    if verdict_format == "json":
        return "json"
    return "alone" if scoring == "expected" else "brackets"


def resolve_template(template: str | JudgePromptTemplate, system_prompt: str | None) -> JudgePromptTemplate:
    if isinstance(template, JudgePromptTemplate):
        return template
    if not isinstance(template, str):
        raise InputError(f"template must be a name, a prompt or a JudgePromptTemplate, not {template!r:.60}.")
    if template not in JUDGE_TEMPLATES and ("{" in template or len(template.split()) > 2):
        return JudgePromptTemplate(template, system_prompt=system_prompt)
    check_choice("template", template, JUDGE_TEMPLATES)
    return JUDGE_TEMPLATES[template]


def check_example(example: Mapping[str, Any], required: Sequence[str]) -> None:
    if not isinstance(example, Mapping):
        raise InputError(f"examples must be a list of mappings with {', '.join(required)}, not of {example!r:.60}.")
    for key in example:
        check_choice("key of an example", key, [*required, "ground_truth", "rationale"])
    if missing := [key for key in required if example.get(key) is None]:
        raise InputError(f"An example lacks its {missing[0]}.")


def render_example(response: Any) -> str:
    """An example's response, as the judge will see real ones."""
    return render_response(as_action(response if is_chat(response) else as_text(response)).split_thinking())


def _example(example: Mapping[str, Any], scale: tuple[float, float], verdict: VerdictStyle, yes_no: bool) -> str:
    check_example(example, ["question", "response", "score"])
    score, rationale = example["score"], example.get("rationale") or ""
    if yes_no:
        score = {"yes": 1, "no": 0}.get(str(score).lower(), score)
    if not isinstance(score, int | float) or not scale[0] <= score <= scale[1]:
        raise InputError(f"An example's score, {score!r}, is not a number from {scale[0]:g} to {scale[1]:g}.")
    written = ("Yes" if score else "No") if yes_no else f"{score:g}"
    replies = {
        "alone": written,
        "brackets": f"{rationale} [[{written}]]".strip(),
        "json": to_json({"rationale": rationale, "score": written.lower() if yes_no else score}),
    }
    reference = example.get("ground_truth")
    blocks = ["A graded example:", QUESTION_BLOCK, *([] if reference is None else [REFERENCE_BLOCK]), "{response}"]
    values = {
        "question": escape_tags(as_text(example["question"])),
        "ground_truth": reference_text(reference),
        "response": fence(render_example(example["response"])),
    }
    return fill("\n".join(blocks), values, {}) + f"\nThe right reply: {replies[verdict]}"
