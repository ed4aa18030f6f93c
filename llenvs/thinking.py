"""Splitting a model's thinking from its answer, in the formats that reasoning models use.

The values of `thinking=` say what counts as thinking. A message's `reasoning_content` always does.

- `auto`: a block in any known format that begins the response, or that the prompt ends by opening. A closing tag with
  no opening one may or may not end thinking. Checkers then read only what follows it and judges see everything, so that
  nothing is paid or hidden by mistake, and a warning says so once. A second block is treated in the same way.
- `opened`: all up to `</think>`, since the chat template opens the block (R1-Distill, Qwen3.5, GLM). A response that
  never closes it earns nothing.
- `think`, `mistral`: only a leading `<think>` block, or only a leading `[THINK]` block.
- `gpt-oss`, `gemma`: only that model's channels.
- `none`: nothing, so all of the text is the answer.

Except under `none`, checkers also skip a `<thinking>` block that begins a line, as prompts often ask for one. Judges
still see it.
"""

import re
from typing import Literal, NamedTuple, TypeAlias, get_args

from llenvs.errors import check_choice

ThinkingFormat: TypeAlias = Literal["auto", "opened", "think", "mistral", "gpt-oss", "gemma", "none"]
"""How the policy marks its thinking. "opened" is a block that the chat template opens out of sight."""


class Markers(NamedTuple):
    opening: str
    closing: str


FORMATS = {
    "think": Markers("<think>", "</think>"),
    "mistral": Markers("[THINK]", "[/THINK]"),
    "gpt-oss": Markers("<|channel|>", "<|channel|>final<|message|>"),
    "gemma": Markers("<|channel>thought", "<channel|>"),
}

_CLOSINGS = {each: re.compile(re.escape(each.closing)) for each in FORMATS.values()}
_CLOSINGS[FORMATS["gpt-oss"]] = re.compile(r"<\|channel\|>final(?: ?<\|constrain\|>\w{1,20})?<\|message\|>")
_ANY_CLOSING = re.compile("|".join(each.pattern for each in _CLOSINGS.values()))
_OPENINGS = tuple(each.opening for each in FORMATS.values())
_PROMPTED = Markers("<thinking>", "</thinking>")
"""Tags that prompts often ask for. No server strips them, so users see what they hold, and judges must see it too."""
_OPENING_OF_A_LINE = re.compile(rf"^[ \t]*+(?:{'|'.join(map(re.escape, (*_OPENINGS, _PROMPTED.opening)))})", re.M)
_PROMPTED_BLOCK = re.compile(rf"^[ \t]*+{_PROMPTED.opening}", re.M)
JUDGE_CLOSING = re.compile(rf"{_ANY_CLOSING.pattern}|</thinking>|</reasoning>")
_JUDGE_OPENINGS = (*_OPENINGS, "<thinking>", "<reasoning>")
# What is left of gpt-oss's channels once a tokenizer has dropped its special tokens.
_BARE_ANALYSIS, _BARE_FINAL = re.compile(r"analysis(?=[A-Z0-9])|analysis(?=.*assistantfinal)", re.S), "assistantfinal"
_CHANNEL_TOKENS = re.compile(r"^analysis<\|message\|>|<\|end\|>(?:<\|start\|>assistant)?\Z|<\|return\|>\s*\Z")


class Split(NamedTuple):
    answer: str
    """What checkers read: the text that is surely no thinking."""
    shown: str
    """What judges see: all but the text that is surely thinking."""
    thinking: str = ""
    unfinished: bool = False
    """The thinking never ended, so there is no answer."""


def checked_format(name: str | None) -> ThinkingFormat:
    check_choice("thinking format", name or "auto", get_args(ThinkingFormat))
    return name or "auto"  # type: ignore[return-value]


def opened_by(prompt: str) -> Markers | None:
    """The markers of the thinking block that `prompt` ends by opening, if it does."""
    ending = prompt[-64:].rstrip()
    if not ending.endswith((">", "]", "thought")):
        return None
    return next((each for each in FORMATS.values() if ending.endswith(each.opening)), None)


def split_thinking(response: str, format: ThinkingFormat = "auto", prompt: str = "") -> Split:
    """Split off the thinking that `response` begins with, or that `prompt` or the chat template opened.

    The first closing marker ends it. What later markers enclose is not paid as the answer, and not hidden either.
    """
    opened = opened_by(prompt) or (FORMATS["think"] if format == "opened" else None)
    if format == "none" or not (opened or _may_have_markers(response)):
        return Split(response, response)
    text, known = response.lstrip().removeprefix("<|start|>assistant"), opened or FORMATS.get(format)
    possible = [known] if known else FORMATS.values()
    for markers in possible:
        if text.startswith(markers.opening):
            return _until(markers, text if _CLOSINGS[markers].match(text) else text.removeprefix(markers.opening))
    if opened:
        return _until(opened, response)
    if text.startswith("analysis") and (format == "gpt-oss" or (format == "auto" and _BARE_ANALYSIS.match(text))):
        thinking, closed, answer = text.removeprefix("analysis").partition(_BARE_FINAL)
        answer = answer.lstrip()
        return Split(answer, response, thinking) if format == "auto" else Split(answer, answer, thinking, not closed)
    if format == "auto" and (lone := list(_ANY_CLOSING.finditer(response))):
        return Split(sure_answer(response), response, response[: lone[-1].start()])
    has_block = any(each.opening in text for each in possible) or _PROMPTED_BLOCK.search(text)
    return Split(sure_answer(response) if has_block else response, response)


def sure_answer(text: str) -> str:
    """What follows the last closing marker, up to any line that opens another block."""
    if not _may_have_markers(text):
        return text
    *earlier, rest = _ANY_CLOSING.split(text)
    if _PROMPTED_BLOCK.search(rest):
        *thought, rest = rest.split(_PROMPTED.closing)
        earlier += thought
    return _OPENING_OF_A_LINE.split(rest.lstrip() if earlier else rest, 1)[0]


def after_thinking(reply: str) -> str:
    """What a judge wrote once it had finished thinking. Some chat templates show only the closing marker."""
    if not _may_have_markers(reply):
        return reply
    if _BARE_ANALYSIS.match(reply):
        return reply.rpartition(_BARE_FINAL)[2] if _BARE_FINAL in reply else ""
    rest = JUDGE_CLOSING.split(reply)[-1]
    return "" if rest.lstrip().startswith(_JUDGE_OPENINGS) else rest


def _may_have_markers(text: str) -> bool:
    """A quick test that most texts fail, and that every text with a marker passes."""
    tagged = "<" in text and ("think" in text or "channel" in text or "reasoning>" in text)
    return tagged or "THINK]" in text or "analysis" in text


def _until(markers: Markers, text: str) -> Split:
    thinking, *rest = _CLOSINGS[markers].split(text, 1)
    shown = "".join(rest).lstrip()
    if markers is FORMATS["gpt-oss"]:
        thinking, shown = _CHANNEL_TOKENS.sub("", thinking), _CHANNEL_TOKENS.sub("", shown)
    return Split(sure_answer(shown), shown, thinking, unfinished=not rest)
