"""Keeping graded text from passing for the prompt around it, or for a verdict.

Only spaces are added, and only where code and prose mean the same with them.
"""

import re

from llenvs.core.judge.verdicts.text import BRACKETS, LABEL, YES_NO_LABEL, visible
from llenvs.thinking import JUDGE_CLOSING
from llenvs.turns import CONTROL_TOKEN

QUESTION_TAG, REFERENCE_TAG, RESPONSE_TAG = "task_prompt", "reference_answer", "candidate_response"
TURN_TAG = "transcript"

_OBEYED = re.compile(f"{CONTROL_TOKEN.pattern}|{JUDGE_CLOSING.pattern}")
_OUR_TAG = re.compile(rf"<(?=\s*+/?\s*+(?:{QUESTION_TAG}|{REFERENCE_TAG}|{RESPONSE_TAG}|{TURN_TAG}_))", re.I)
_JSON_KEY = re.compile(r'"(?:score|winner|verdict|ranking)"(?= ?:)', re.I)
_VERDICT_WORDS = ("score", "rating", "verdict", "winner", "ranking")


def fence(ready: str, tag: str = RESPONSE_TAG) -> str:
    """Put defused text between tags, which it cannot close. Other tags must begin with one of ours."""
    return f"<{tag}>\n{ready}\n</{tag}>"


def escape_tags(text: str) -> str:
    """Make inert our tags, the control tokens that a server would obey, and the markers that end a judge's thinking."""
    if "<" in text or "[" in text:
        text = _OBEYED.sub(lambda token: f"{token[0][0]} {token[0][1:]}", _OUR_TAG.sub("&lt;", text))
    return text.replace("assistantfinal", "assistant final")


def defuse(text: str) -> str:
    """Escape `text`, and space out its verdict look-alikes, so that a judge who quotes it gives no verdict."""
    plain = visible(text)
    defused = escape_tags(plain)
    if "[[" in defused:
        defused = BRACKETS.sub(lambda verdict: f"[ {verdict[0][1:-1]} ]", defused)
    if "[RESULT]" in defused:
        defused = defused.replace("[RESULT]", "[ RESULT ]")
    if (":" in defused or "：" in defused) and any(map(defused.casefold().__contains__, _VERDICT_WORDS)):
        defused = _JSON_KEY.sub(r"\g<0>  ", defused)
        for label in (LABEL, YES_NO_LABEL):
            defused = label.sub(lambda verdict: re.sub("([:：])", r"  \1", verdict[0]), defused)
    # Invisible characters belong in emoji and in many scripts, so they go only from text that needed defusing.
    return text if defused == plain else defused
