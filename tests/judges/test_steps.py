import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llenvs import InputError, JudgeReward, OpenAIBackend, RewardType, StepJudge
from llenvs.inference.errors import ContextOverflowError, RefusedError, UnreachableError
from llenvs.testing import ScriptedBackend
from tests.judges.stand_ins import Gathering, rewards, shown

TRANSCRIPT = [
    {"role": "system", "content": "Use the tools."},
    {"role": "user", "content": "Weather in Oslo?"},
    {
        "role": "assistant",
        "content": "<think>secret</think>",
        "tool_calls": [{"type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}],
    },
    {"role": "tool", "content": "-3 C"},
    {"role": "assistant", "content": "It is -3 C.\n\nWrap up."},
    {"role": "user", "content": "And in Rome?"},
    {"role": "assistant", "content": "A slip."},
]


def graded(prompt):
    return re.search(r"<candidate_response>\n(.*)\n</candidate_response>", prompt, re.S)[1]


def spotting_slips(prompt):
    return "Not so. [[No]]" if "slip" in graded(prompt) else "[[Yes]]"


def judge(script=spotting_slips, **options):
    return StepJudge(ScriptedBackend(script), **options)


def test_a_whole_transcript_is_graded_with_its_tool_calls_and_without_its_thinking():
    whole = JudgeReward(ScriptedBackend("[[10]]"), "helpfulness")
    assert whole.score_transcript(TRANSCRIPT).reward == 1
    (prompt,) = whole.backend.prompts
    assert all(
        part in graded(prompt)
        for part in ('name="weather"', "-3 C\n</transcript_tool_result>", "And in Rome?", "A slip.")
    )
    assert "Weather in Oslo?" in prompt.replace(graded(prompt), "")
    assert "secret" not in prompt
    with pytest.raises(InputError, match="no assistant turn"):
        whole.score_transcript(TRANSCRIPT[:2])


def test_each_turn_is_graded_with_what_came_before_and_nothing_after():
    steps = judge()
    signal = steps.score_transcript(TRANSCRIPT)
    assert (signal.reward, signal.reward_type, len(signal.calls)) == (0, RewardType.PROCESS, 3)
    assert [step["reward"] for step in signal.metadata["steps"]] == [1, 1, 0]
    assert signal.feedback == "Step 3 of 3 scored lowest. Not so. [[No]]"
    second = steps.backend.prompts[1]
    assert shown(second)["EARLIER"].endswith("-3 C\n</transcript_tool_result>")
    assert graded(second) == "<transcript_assistant>\nIt is -3 C.\n\nWrap up.\n</transcript_assistant>"
    assert "Rome" not in second


def test_step_signals_and_the_mean():
    signals = judge().score_steps("q", "one\na slip\nthree\nfour")
    assert (rewards(signals), {each.reward_type for each in signals}) == ([1, 0, 1, 1], {RewardType.STEP})
    assert judge(aggregate="mean").score("q", "one\na slip\nthree\nfour").reward == 0.75
    assert rewards(judge().score_steps("q", " \n")) == [0]


@pytest.mark.parametrize(
    ("options", "text", "steps"),
    [
        ({}, "a\nb\n\nc", ["a\nb", "c"]),
        ({}, "a\n\n```\nb\n\n  c\n```\n\nd", ["a", "```\nb\n\n  c\n```", "d"]),
        ({"split": "lines"}, "a\r\nb\r\n\r\nc", ["a", "b", "c"]),
        ({"split": "turns"}, "a\n\nb", ["a\n\nb"]),
        ({"split": str.split, "max_steps": 2}, "a b c", ["a\nb", "c"]),
    ],
)
def test_splitting(options, text, steps):
    assert [step["text"] for step in judge(**options).score("q", text).metadata["steps"]] == steps


@settings(max_examples=50)
@given(st.lists(st.sampled_from(["\n", "\n\n", "Assistant: ", "User: ", "Tool: ", "```", "x"]), max_size=20))
def test_no_way_of_writing_keeps_text_from_the_judge(pieces):
    text = "".join([*pieces, "x"])
    signal = judge(max_steps=3).score("q", text)
    steps = [
        re.sub(r"^\(A transcript.*|</?transcript_assistant>", "", step["text"]) for step in signal.metadata["steps"]
    ]
    assert all(step.strip() for step in steps)
    assert "".join("".join(steps).split()) == "".join(text.split())
    assert len(signal.calls) <= 3


@pytest.mark.parametrize(
    ("fault", "failed"),
    [(UnreachableError("Down."), True), (RefusedError("No."), False), (ContextOverflowError("Too long."), False)],
)
def test_a_step_without_a_verdict_decides_the_whole(fault, failed):
    signal = judge(lambda prompt: fault if "poison" in prompt else "[[Yes]]", aggregate="mean").score(
        "q", "a\npoison\nc"
    )
    assert (signal.reward, signal.failed, signal.error) == (0, failed, str(fault))


def test_steps_are_in_flight_together():
    with Gathering(3, '{"rationale": "Sound.", "score": "yes"}') as server:
        steps = StepJudge(OpenAIBackend("m", base_url=server.url), verdict_format="json")
        assert steps.score("q", "a\nb\nc").reward == 1
    assert server.gathered and len(server.requests) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [({"template": "helpfulness"}, "earlier_steps"), ({"split": "line"}, "'lines'"), ({"max_steps": 0}, "at least 1")],
)
def test_bad_input(options, message):
    with pytest.raises(InputError, match=message):
        judge(**options)


def test_a_harmless_step_does_not_erase_a_penalty():
    backend = ScriptedBackend(lambda prompt: "[[10]]" if "rude" in prompt.partition("Step:")[2] else "[[1]]")
    rudeness = StepJudge(backend, "{earlier_steps} Rate its offence. Step: {response}", weight=-1)
    assert [rudeness.score("q", text).reward for text in ("Thanks.", "rude", "rude\n\nThanks.")] == [0, 1, 1]
