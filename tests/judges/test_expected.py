import math
import re
from statistics import fmean

import pytest

from llenvs import AnthropicBackend, InputError, JudgeReward, OpenAIBackend
from llenvs.inference.types import Completion, Token
from llenvs.testing import Fault, JudgeServer, ScriptedBackend


def written(*pieces):
    """A reply of certain tokens, and of uncertain ones given as probabilities, of which the first was drawn."""
    choices = [piece if isinstance(piece, dict) else {piece: 1.0} for piece in pieces]
    tokens = [Token(next(iter(each)), [(text, math.log(p)) for text, p in each.items()]) for each in choices]
    return Completion("".join(token.text for token in tokens), tokens=tokens)


def score(reply, template="correctness", **options):
    with JudgeServer(reply) as server:
        judge = JudgeReward(OpenAIBackend("m", base_url=server.url), template, scoring="expected", **options)
        signal = judge.score("q", "r", "reference")
    assert server.requests[0]["logprobs"]
    return signal


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([{"7": 0.5, "9": 0.25, "The": 0.25}], 23 / 3),
        ([{"7": 0.25, " 7": 0.25, "9": 0.5}], 8),
        (["Step ", {"7": 0.5, "2": 0.5}, " holds. [[", {"7": 0.5, "9": 0.5}, "]] as 7 did"], 8),
        (["<think>", "[[", {"2": 0.5, "3": 0.5}, "]]", "</think>", {"7": 0.5, "9": 0.5}, "<|im_end|>"], 8),
        (["Très bien ✓ Score:", {" 7": 0.5, " 9": 0.5}, "/10"], 8),
        ([{"10": 0.5, "1": 0.25, "9": 0.25}], 7.5),
        ([{"1": 0.5, "8": 0.5}, {"0": 0.8, "\n": 0.2}], 0.4 * 10 + 0.1 * 1 + 0.5 * 8),
        ([{"1": 0.5, "2": 0.5}, {"\n": 0.9, "0": 0.1}], 0.45 * 1 + 0.05 * 10 + 0.5 * 2),
        ([{"1": 0.5, "2": 0.5}], 1.5),
        ([{"9": 0.5, "1": 0.5}], 9.5),
        ([{"2": 0.5, "1": 0.5}], 1.5),
    ],
)
def test_the_token_at_the_verdicts_position_is_weighed(pieces, expected):
    signal = score(written(*pieces))
    assert signal.metadata["raw_score"] == pytest.approx(expected)
    assert sum(signal.metadata["probabilities"].values()) == pytest.approx(1)


def test_json_and_yes_or_no():
    reply = written('{"rationale": "', {"3": 0.5, "1": 0.5}, ' slips", "score":', {" 3": 0.5, " 5": 0.5}, "}")
    assert score(reply, verdict_format="json").metadata["raw_score"] == pytest.approx(4)
    reply = written({"Yes": 0.5, " yes": 0.1, "No": 0.2, "Maybe": 0.2})
    assert score(reply, "reference_match").reward == pytest.approx(0.75)


@pytest.mark.parametrize("reply", ["7", Fault(400, "logprobs is not supported with this model")])
def test_without_logprobs_it_says_so(reply):
    signal = score(reply)
    assert (signal.failed, signal.metadata["fatal"]) == (True, True)
    assert "logprobs" in signal.error


def test_anthropic_has_no_logprobs():
    with JudgeServer("7") as server:
        signal = JudgeReward(AnthropicBackend("m", base_url=server.anthropic_url), scoring="expected").score("q", "r")
    assert signal.failed
    assert "logprobs" in signal.error


def test_a_verdict_off_the_choices_is_no_verdict():
    assert score(written("7", ".", "5")).failed
    with pytest.raises(InputError, match="whole numbers within 0 to 10"):
        JudgeReward(ScriptedBackend(), scoring="expected", score_range=(0, 100))


def test_llm_rubrics_published_rmse(data_rows):
    rows = data_rows("llmrubric_dialogues")

    def recorded(prompt):
        probabilities = rows[int(re.match(r"\d+", prompt)[0])]["score_probs"]
        return written(dict(sorted(zip("1234", probabilities, strict=True), key=lambda each: -each[1])))

    with JudgeServer(recorded) as server:
        backend = OpenAIBackend("m", base_url=server.url)
        judge = JudgeReward(backend, "{question} {response}", scoring="expected", score_range=(1, 4), normalize=False)
        signals = judge.score_batch([str(n) for n in range(len(rows))], [row["messages"] for row in rows])
    errors = [signal.reward - row["human_score"] for signal, row in zip(signals, rows, strict=True)]
    assert round(math.sqrt(fmean(error**2 for error in errors)), 6) == 0.918676
