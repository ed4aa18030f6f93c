from statistics import fmean

import pytest

from llenvs import GroupJudge, InputError, JudgeCascade, JudgePanel, PairwiseJudge
from llenvs.answers import AnswerReward
from llenvs.inference.errors import RefusedError
from llenvs.testing import ScriptedBackend
from tests.judges.llmbar import replayed
from tests.judges.stand_ins import broken, by_merit, by_position, merit, rewards, scoring


def test_only_the_unsure_go_on():
    cheap, dear = scoring(lambda prompt: f"[[{merit(prompt)}]]"), scoring(8)
    cascade = JudgeCascade([cheap, dear])
    signals = cascade.score_batch(["q"] * 4, ["merit 0", "merit 5", "merit 9", "merit 10"])
    assert rewards(signals) == [0, 0.8, 0.9, 1]
    assert [(each.metadata["escalated"], len(each.calls)) for each in signals[:2]] == [(False, 1), (True, 2)]
    assert (cascade.escalated_share, len(dear.backend.requests)) == (0.25, 1)


@pytest.mark.parametrize(
    "first", [broken(), scoring(RefusedError("No.")), lambda: None, JudgePanel([scoring(10)] * 4 + [scoring(1)])]
)
def test_a_stage_that_fails_refuses_abstains_or_is_split_passes_on(first):
    signal = JudgeCascade([first, scoring(3)]).score("q", "r")
    assert (signal.reward, signal.error, signal.metadata["stage"]) == (0.3, None, 1)


def test_doubt_is_no_verdict_when_the_last_stage_fails():
    assert JudgeCascade([scoring(5), broken()]).score("q", "r").failed
    assert JudgeCascade([broken(), lambda: None]).score("q", "r").failed
    assert JudgeCascade([scoring(5), lambda: None]).score("q", "r").reward == 0.5


def test_a_checker_settles_right_answers_and_each_stage_has_its_own_doubt():
    unsure = [(0, 0.99), lambda signal: signal.reward < 0.95]
    cascade = JudgeCascade([AnswerReward(), scoring(9), scoring(2)], unsure=unsure)
    assert rewards(cascade.score_batch(["q"] * 2, ["4", "5"], [4, 4])) == [1, 0.2]
    assert cascade.reached == [2, 1, 1]


def test_no_answer_is_the_worst_for_the_cascades_own_sign():
    signal = JudgeCascade([scoring(5), scoring(5)], weight=-1).score("q", "<think>never ends")
    assert (signal.reward, signal.metadata["escalated"]) == (1, False)


def test_a_pair_goes_on_when_its_orders_disagree_and_not_for_a_tie():
    cheap = PairwiseJudge(ScriptedBackend(lambda prompt: (by_position if "hard" in prompt else by_merit)(prompt)))
    cascade = JudgeCascade([cheap, PairwiseJudge(ScriptedBackend(by_merit))])
    results = cascade.compare_batch(["easy", "easy", "hard"], ["merit 2", "merit 1.", "merit 0"], ["merit 1"] * 3)
    assert [(each.winner, each.consistent, each.signal.metadata["escalated"]) for each in results] == [
        ("a", True, False),
        ("tie", True, False),
        ("b", True, True),
    ]


def test_a_group_goes_on_whole():
    cascade = JudgeCascade([lambda response: merit(response) / 10, GroupJudge(ScriptedBackend(by_merit))])
    signals = cascade.score_batch(["p", "q"] * 2, ["merit 0", "merit 5", "merit 10", "merit 10"])
    assert rewards(signals) == [0, 0.25, 1, 0.75]
    assert JudgePanel([cascade]).needs_groups
    assert not JudgePanel([scoring(1)]).needs_groups


@pytest.mark.parametrize(
    ("stages", "unsure", "message"),
    [(0, (0, 1), "at least one stage"), (2, (3, 7), "within 0 to 1"), (3, [(0, 1)], "list of 2"), (2, 0.5, "unsure")],
)
def test_bad_input(stages, unsure, message):
    with pytest.raises(InputError, match=message):
        JudgeCascade([scoring(1)] * stages, unsure=unsure)


@pytest.mark.parametrize(("cheap", "share"), [("palm2", 0.22), ("gpt-3.5", 0.29)])
def test_llmbar_natural_at_a_fraction_of_gpt_4(data_rows, cheap, share):
    pairs = [pair for pair in data_rows("llmbar_pairs") if pair["subset"] == "natural"]
    cascade = JudgeCascade([replayed(data_rows, model, "rules") for model in (cheap, "gpt-4")])
    columns = ([pair[name] for pair in pairs] for name in ("question", "response_a", "response_b"))
    results = zip(pairs, cascade.compare_batch(*columns, rows=pairs), strict=True)
    # As in the paper, a pair whose orders disagree is half right.
    assert fmean(0.5 if result.winner == "tie" else result.winner == pair["label"] for pair, result in results) == 0.935
    assert cascade.escalated_share == share == len(cascade.stages[1].backend.requests) / 200
