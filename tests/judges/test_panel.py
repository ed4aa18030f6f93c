import pytest

from llenvs import Action, InputError, JudgePanel, JudgeReward, OpenAIBackend, PairwiseJudge
from llenvs.core.judge.prompts.prompt import NEUTRAL_RESPONSE
from llenvs.inference.errors import FatalError, RefusedError
from llenvs.testing import ScriptedBackend
from tests.judges.stand_ins import Gathering, broken, by_merit, by_position, scoring


def score(*arguments, **options):
    return JudgePanel(*arguments, **options).score("q", "r")


@pytest.mark.parametrize(
    ("aggregate", "scores", "expected"),
    [
        ("mean", [2, 7, 9], 0.6),
        ("median", [9, 2, 7], 0.7),
        ("median", [9, 2, 7, 3], 0.5),
        ("min", [7, 2, 9], 0.2),
        ("majority", [0, 6, 7], 1),
        ("majority", [10, 4, 3], 0),
        ("majority", [10, 4], 0.5),
    ],
)
def test_aggregates_and_disagreement(aggregate, scores, expected):
    signal = score(map(scoring, scores), aggregate)
    assert signal.reward == pytest.approx(expected)
    assert signal.metadata["disagreement"] == pytest.approx((max(scores) - min(scores)) / 10)
    assert [member["raw_score"] for member in signal.metadata["members"]] == scores
    assert len(signal.calls) == len(scores)


@pytest.mark.parametrize(("aggregate", "expected"), [("mean", 0.42), ("median", 0.1), ("majority", 0)])
def test_a_members_weight_is_its_say(aggregate, expected):
    assert score([scoring(1, weight=3), scoring(8), scoring(10)], aggregate).reward == pytest.approx(expected)


@pytest.mark.parametrize(("aggregate", "expected"), [("mean", 0.7), ("median", 0.7), ("majority", 1)])
def test_a_failed_member_is_left_out(aggregate, expected):
    signal = score([scoring(6), broken(), scoring(8)], aggregate)
    assert (signal.reward, signal.failed, signal.error) == (pytest.approx(expected), False, None)
    assert signal.metadata["members"][1]["error"] == "It is broken."
    assert "broken" not in signal.feedback


def test_a_failed_member_fails_the_row_under_min_as_a_veto_or_below_the_quorum():
    for signal in (
        score([scoring(6), broken(), scoring(8)], "min", quorum=1),
        score([scoring(6)], veto=[broken()]),
        score([scoring(6), broken(), scoring(8)], quorum=3),
        score([scoring(6), broken(), broken()]),
    ):
        assert signal.failed
        assert "It is broken." in signal.error
    assert score([scoring(6), broken(), broken()], quorum=1).reward == 0.6
    assert score([broken(), scoring(FatalError("Bad key."))]).metadata["fatal"]


def test_a_veto_brings_the_reward_to_the_bottom():
    assert score([scoring(8)], veto=[scoring(9)]).reward == 0.8
    vetoed = score([scoring(8)], veto=[scoring(2, name="safety")])
    assert (vetoed.reward, vetoed.metadata["vetoed_by"]) == (0, ["safety"])


def test_a_member_that_does_not_apply_is_not_missed():
    assert score([lambda: None, lambda: None, scoring(6)], "min").reward == 0.6
    nobody = score([lambda: None])
    assert (nobody.reward, nobody.failed) == (None, False)


def test_breaking_a_member_gains_nothing_whatever_the_panels_sign():
    refusing = scoring(lambda prompt: "[[5]]" if NEUTRAL_RESPONSE in prompt else RefusedError("No."))
    assert score([refusing, scoring(8)]).reward == 0.4
    assert score([refusing, scoring(8)], weight=-1).reward == 0.9
    alone = score([refusing], weight=-1)
    assert (alone.reward, alone.error, alone.failed) == (1, "No.", False)


def test_scales_are_kept_if_shared_and_otherwise_made_alike():
    assert score([scoring(4, normalize=False), scoring(8, normalize=False)]).reward == 6
    assert score([scoring(4, normalize=False), scoring(8)]).reward == pytest.approx(0.6)


def test_masking_and_the_deadline_reach_through():
    masked = JudgePanel([scoring(5, truncated="mask")]).score("q", Action("cut", truncated=True))
    assert (masked.failed, masked.metadata["masked"]) == (True, True)
    assert score([scoring(6), scoring(0, latency=60)], deadline=3).reward == 0.6


def test_feedback_has_each_members_words_and_none_of_their_thinking():
    assert score([scoring("<think>a</think>One. [[1]]"), scoring("<think>b</think>Two. [[2]]")]).feedback == (
        "One. [[1]]\n\nTwo. [[2]]"
    )


def test_members_are_in_flight_together():
    with Gathering(3) as server:
        score([JudgeReward(OpenAIBackend(model, base_url=server.url)) for model in "abc"])
    assert server.gathered and len(server.requests) == 3


def test_a_panel_of_pairwise_judges_compares():
    sound, biased = (PairwiseJudge(ScriptedBackend(script)) for script in (by_merit, by_position))
    agreed, split = (JudgePanel([sound, other]).compare("q", "merit 1", "merit 2") for other in (sound, biased))
    assert [(each.winner, each.consistent) for each in (agreed, split)] == [("b", True), ("b", False)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: JudgePanel([]), "at least one judge"),
        (lambda: JudgePanel(scoring(1)), "must be a list"),
        (lambda: JudgePanel(["gpt"]), "is no reward"),
        (lambda: JudgePanel([scoring(1)], quorum=2), "panel's size, 1"),
        (lambda: JudgePanel([scoring(1)], quorum=0), "panel's size, 1"),
        (lambda: JudgePanel([scoring(1)], "average"), "Unknown aggregate"),
        (lambda: JudgePanel([scoring(1, weight=-1)]), "weight above 0"),
        (lambda: JudgePanel([scoring(1)], thinking="show"), "on its judges"),
        (lambda: JudgePanel([scoring(1)]).compare("q", "a", "b"), "pairwise judges alone"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
