"""What the audit led to: the prompt of `reference_match` where the verdict is read from the logits."""

import pytest

from llenvs import JudgeReward
from llenvs.core.state import OneSolution
from llenvs.inference import Completion, Token
from llenvs.testing import ScriptedBackend

YES = Completion("Yes", tokens=[Token("Yes", [("Yes", -0.1), ("No", -2.4)])])


def asked(response, reference, **options):
    backend = ScriptedBackend(YES)
    signal = JudgeReward(backend, "reference_match", scoring="expected", **options).score("Why?", response, reference)
    return signal, backend.requests and backend.requests[0].messages


def test_examples_come_as_turns_that_every_task_shares_and_the_log_keeps():
    (signal, first), (_, second) = asked("It is {question}.", 0), asked("Other", "Rome")
    assert first[:-1] == second[:-1] and first[0]["content"].startswith("You are a fair and accurate judge.")
    assert {turn["content"] for turn in first if turn["role"] == "assistant"} == {"Yes", "No"}
    assert first[-1]["content"].endswith(
        "{question}.\n</candidate_response>\nDoes the response give 0 as its final answer?"
    )
    assert all(turn["content"] in signal.calls[0]["system_prompt"] for turn in first[:-1])


@pytest.mark.parametrize(
    "reference", ["B", "(c)", "Yes", False, ["4", "four"], "a\nb", "word " * 30, OneSolution("1 + 2")]
)
def test_the_task_is_shown_where_the_reference_needs_it(reference):
    assert "Why?" in asked("R", reference)[1][-1]["content"]


def test_a_long_reference_is_shown_once_before_the_response():
    _, (_, turn) = asked("Mine", "A long reference. " * 10)
    assert turn["content"].count("A long") == 10 and turn["content"].rindex("A long") < turn["content"].index("Mine")


def test_a_users_system_prompt_leads():
    assert asked("R", "7", system_prompt="Be strict.")[1][0]["content"].startswith("Be strict. Compare")


@pytest.mark.parametrize("response", ["", " \n", ":", "..."])
def test_a_reply_that_says_nothing_earns_nothing_without_a_call(response):
    signal, messages = asked(response, "7")
    assert signal.reward == 0 and not signal.failed and not messages
