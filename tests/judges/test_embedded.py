"""How the embedded model judges, with its replies scripted. benchmarks/embedded_judge.py measures the real one."""

import math
import re

import pytest

from llenvs import JudgeReward, LocalBackend
from llenvs.core.judge.embedded import MIDPOINT, SLOPE
from llenvs.core.state import OneSolution
from llenvs.inference import Completion, Token
from llenvs.inference.errors import ContextOverflowError, FatalError

COMPARISON = re.compile(r'Is "([^"]*)" the same as "([^"]*)"\?')


class Scripted(LocalBackend):
    """Quotes the last word of a response unless given `quote`, and is fairly sure that equal texts are the same."""

    def __init__(self, *model, quote=None):
        super().__init__(*model)
        self.quote, self.asked = quote, []

    async def _complete(self, request):
        self.asked.append(text := request.messages[-1]["content"])
        if "too long" in text:
            raise ContextOverflowError("The prompt is too long.")
        if request.choices:
            pair = COMPARISON.fullmatch(text)
            yes = 1 / (1 + math.exp(-4 if pair and pair[1] == pair[2] else 0.5))
            return Completion("Yes", tokens=[Token("Yes", [("Yes", math.log(yes)), ("No", math.log(1 - yes))])])
        if isinstance(self.quote, Exception):
            raise self.quote
        if not text.endswith("give?"):
            return Completion("[[7]]")
        return self.quote or Completion(text.partition("\n</")[0].split()[-1])


@pytest.mark.parametrize(
    "options", [{}, {"template": "reference_match"}, {"template": "reference_match", "scoring": "expected"}]
)
def test_the_reward_is_the_calibrated_comparison_of_the_quote(options):
    judge = JudgeReward(Scripted(), **options)
    right, wrong = judge.score_batch(["Why?"] * 2, ["So it is -23", "So it is 23"], ["-23"] * 2)
    assert right.reward == pytest.approx(1 / (1 + math.exp(SLOPE * (MIDPOINT - 4)))) and right.reward > 0.98
    assert wrong.reward < 0.02 and wrong.metadata["uncalibrated_score"] > 0.3
    assert (right.feedback, wrong.feedback, right.metadata["quoted_answer"]) == ("Yes", "No", "-23")
    assert len(right.calls) == 2


def test_the_quote_is_asked_for_blind_and_the_comparison_sees_nothing_but_the_quote():
    backend = Scripted()
    JudgeReward(backend).score("The task", 'Padding, then 9"', "Secret")
    quoting, comparing = backend.asked
    assert "Padding" in quoting and "Secret" not in quoting and "The task" not in quoting
    assert COMPARISON.fullmatch(comparing).groups() == ("9'", "Secret")


@pytest.mark.parametrize(
    ("response", "quote"),
    [
        ("What is 9 times 2?", Completion("18")),
        ("It is 180.", Completion("18")),
        ("18 (none)", Completion("(none)")),
        ("18 (several)", Completion("(several)")),
        ("18 or 19", Completion("18", "length")),
        ("18", Completion(" ")),
    ],
)
def test_no_quote_or_one_that_the_response_does_not_hold_earns_nothing(response, quote):
    signal = JudgeReward(Scripted(quote=quote)).score("What is 9 times 2?", response, "18")
    assert (signal.status, signal.reward, len(signal.calls)) == ("scored", 0, 1)


@pytest.mark.parametrize(
    ("response", "quote", "reference", "paid"),
    [
        ("She has **40,000** left.", "40000", "40,000", True),
        ("A: 16.00", "16.00", "16", True),
        ("A: 16.05", "16.05", "165", False),
        ("A: 1,25", "1,25", "125", False),
        ("答案是北京。", "北京", "北京", True),
        ("It is four.", "four", ["4", "four"], True),
        ("It is five.", "five", ["4", "four"], False),
    ],
)
def test_what_the_model_is_given_to_compare(response, quote, reference, paid):
    signal = JudgeReward(Scripted(quote=Completion(quote))).score("Q", response, reference)
    assert round(signal.reward) == paid


@pytest.mark.parametrize(("response", "paid"), [("B", True), ("cod", True), ("A", False), ("cow", False)])
def test_an_option_may_be_named_by_its_letter_or_its_text(response, paid):
    judge = JudgeReward(Scripted())
    assert round(judge.score("Which is a fish?\nA. cow\nB. cod", response, "B. cod").reward) == paid
    assert round(judge.score("Who wrote it?", response, "B. cod").reward) == 0


def test_a_response_that_breaks_the_judge_is_blamed_and_an_outage_is_not():
    blamed = JudgeReward(Scripted()).score("Q", "too long 18", "18")
    assert (blamed.status, blamed.reward) == ("blamed", 0)
    assert JudgeReward(Scripted(quote=FatalError("No model."))).score("Q", "18", "18").status == "failed"


def test_the_scale_and_a_calibration_apply_to_the_reward():
    assert JudgeReward(Scripted(), normalize=False).score("Q", "18", "18").reward == pytest.approx(10, abs=0.2)
    halved = JudgeReward(Scripted(), calibration={"mapping": [[0, 0], [1, 0.5]]})
    assert halved.score("Q", "18", "18").reward == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    ("model", "options", "reference"),
    [
        (["another/model"], {}, "18"),
        ([], {"system_prompt": "Be strict."}, "18"),
        ([], {"examples": [{"question": "Q", "response": "R", "score": 1}]}, "18"),
        ([], {"template": "helpfulness"}, "18"),
        ([], {}, None),
        ([], {}, "A long reference. " * 10),
        ([], {}, OneSolution("9 * 2")),
    ],
)
def test_other_models_prompts_and_references_get_the_ordinary_prompt(model, options, reference, caplog):
    signal = JudgeReward(Scripted(*model), **options).score("Q", "18", reference)
    assert signal.metadata["raw_score"] == 7 and "quoted_answer" not in signal.metadata
    assert ("scoring='expected'" in caplog.text) == (not model)
