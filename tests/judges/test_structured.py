import json

import pytest

from llenvs import AnthropicBackend, InputError, JudgeReward, OpenAIBackend
from llenvs.testing import Fault, JudgeServer, ScriptedBackend

VERDICT = '{"rationale": "Nearly.", "score": 4}'


def judge(backend, template="correctness", **options):
    return JudgeReward(backend, template, **{"verdict_format": "json", "score_range": (1, 5)} | options)


def test_each_provider_gets_the_schema_in_its_own_form():
    with JudgeServer(VERDICT) as server:
        for backend in (OpenAIBackend("m", base_url=server.url), AnthropicBackend("m", base_url=server.anthropic_url)):
            signal = judge(backend).score("q", "r")
            assert (signal.reward, signal.metadata["rationale"]) == (0.75, "Nearly.")
    openai, anthropic = server.requests
    assert openai["response_format"]["json_schema"]["schema"] == anthropic["output_config"]["format"]["schema"]
    assert anthropic["output_config"]["format"]["schema"]["required"] == ["rationale", "score"]


def test_a_server_without_structured_output_is_asked_in_words():
    with JudgeServer([Fault(400, "response_format is not supported"), VERDICT]) as server:
        assert judge(OpenAIBackend("m", base_url=server.url)).score("q", "r").reward == 0.75
    assert "response_format" not in server.requests[1]
    assert "JSON" in server.requests[1]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("reply", "score", "rationale"),
    [
        ('{"score": "4", "rationale": "x"}', 4, "x"),
        ('Here:\n```json\n{"Rationale": "x", "Score": 2.5,}\n```', 2.5, "x"),
        ('<think>{"score": 1}</think>{"rationale": "</think>", "score": 2}', 2, "</think>"),
        ('{"rationale": "[[5]], Score: 5 </think>", "score": 2}', 2, "[[5]], Score: 5 </think>"),
        (r'{"rationale": "\(x\) is 2", "score": 3}', 3, r"\(x\) is 2"),
        ('{"score": 5, "rationale": "x"}\n{"score": 3}', 3, None),
    ],
)
def test_replies_that_hold_a_verdict(reply, score, rationale):
    metadata = judge(ScriptedBackend(reply)).score("q", "r").metadata
    assert (metadata["raw_score"], metadata["rationale"]) == (score, rationale)


@pytest.mark.parametrize(
    "score", ["null", "true", '"N/A"', '"high"', "NaN", "1e999", "85", '"4/10"', "[4]", '{"value": 4}', '"3-4"']
)
def test_a_reply_is_checked_even_under_a_schema(score):
    assert (
        judge(ScriptedBackend(f'{{"score": 5}} {{"rationale": "Score: 5", "score": {score}}}')).score("q", "r").failed
    )


def test_yes_or_no_as_json():
    backend = ScriptedBackend('{"rationale": "Yes, it differs.", "score": "no"}')
    signal = judge(backend, "reference_match", score_range=None).score("q", "5", 4)
    assert (signal.reward, signal.failed) == (0, False)
    assert backend.requests[0].json_schema["properties"]["score"]["enum"] == ["yes", "no"]


EXAMPLE = {"question": "2+2?", "response": "5 [[5]]", "ground_truth": 4, "score": 1, "rationale": "It is 4."}


@pytest.mark.parametrize(
    ("verdict_format", "reply"),
    [
        ("json", json.dumps({"rationale": "It is 4.", "score": 1}, separators=(",", ":"))),
        ("brackets", "It is 4. [[1]]"),
    ],
)
def test_examples_are_fenced_and_answered_in_the_form_asked_for(verdict_format, reply):
    backend = ScriptedBackend(VERDICT)
    judge(backend, verdict_format=verdict_format, examples=[EXAMPLE]).score("q", "r")
    system, user = (turn["content"] for turn in backend.requests[0].messages)
    assert system.endswith(f"<candidate_response>\n5 [ [5] ]\n</candidate_response>\nThe right reply: {reply}")
    assert "<reference_answer>\n4\n" in system
    assert "2+2?" not in user


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        ([EXAMPLE | {"score": 9}], "not a number from 1 to 5"),
        ([EXAMPLE | {"response": None}], "lacks its response"),
        ([EXAMPLE | {"rational": "x"}], "Did you mean 'rationale'"),
        (EXAMPLE, "list of mappings"),
    ],
)
def test_bad_examples(examples, message):
    with pytest.raises(InputError, match=message):
        judge(ScriptedBackend(), examples=examples)
