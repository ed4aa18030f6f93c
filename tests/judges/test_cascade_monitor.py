import pytest

from llenvs import InputError, JudgeCascade
from tests.judges.stand_ins import merit, rewards, scoring

RESPONSES = [f"response {number}" for number in range(400)]


def test_a_repeatable_sample_of_sure_verdicts_goes_to_the_last_stage(caplog):
    cascade = JudgeCascade([scoring(10), scoring(9)], monitor=0.1)
    signals = cascade.score_batch(["q"] * 400, RESPONSES)
    checked = [each for each in signals if "monitor" in each.metadata]
    assert 20 < len(checked) == cascade.monitor.checked == cascade.reached[1] < 60
    assert {(each.reward, each.metadata["monitor"]) for each in checked} == {(0.9, "agreed")}
    assert rewards(cascade.score_batch(["q"] * 400, RESPONSES[::-1])) == rewards(signals)[::-1]
    assert "disagreed" not in caplog.text


def test_a_first_stage_that_overpays_is_reported(caplog):
    cascade = JudgeCascade([scoring(10), scoring(0)], monitor=0.2)
    cascade.score_batch(["q"] * 400, RESPONSES)
    assert (cascade.monitor.overpaid, cascade.monitor.underpaid) == (cascade.monitor.checked, 0)
    assert caplog.text.count("the last stage disagreed with 30 of the latest 30") == 1


def test_an_unsure_verdict_is_no_disagreement():
    cascade = JudgeCascade([scoring(lambda prompt: f"[[{merit(prompt)}]]"), scoring(10)], monitor=1)
    signals = cascade.score_batch(["q"] * 2, ["merit 4", "merit 0"])
    assert [each.metadata.get("monitor") for each in signals] == [None, "disagreed"]
    assert (cascade.monitor.checked, cascade.monitor.underpaid) == (1, 1)


@pytest.mark.parametrize("share", [-0.1, 5, True, "all"])
def test_the_sample_is_a_share(share):
    with pytest.raises(InputError, match="monitor must be a share"):
        JudgeCascade([scoring(1), scoring(1)], monitor=share)
