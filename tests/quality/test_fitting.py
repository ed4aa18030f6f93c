import pickle
import re

import numpy as np
import pytest

from llenvs import InputError, JudgeCascade, JudgePanel, JudgeReward, PairwiseJudge, load_config
from llenvs.quality import calibrate, save_fit
from llenvs.testing import JudgeServer, ScriptedBackend

MAPPING = {"mapping": [[0, 0.2], [0.5, 0.3], [1, 0.9]]}


def noisy_rows(size=300):
    """`harsh` ranks well and scores low, `loose` is noisy, and `blind` knows nothing."""
    draw = np.random.default_rng(0)
    merit = draw.uniform(0, 1, size)
    columns = {
        "human": 1 + 4 * merit,
        "harsh": 1 + 4 * np.clip(merit + draw.normal(0, 0.05, size), 0, 1) ** 5,
        "loose": 1 + 4 * np.clip(merit + draw.normal(0, 0.2, size), 0, 1),
        "blind": draw.uniform(1, 5, size),
    }
    rows = [{name: round(float(values[row]), 2) for name, values in columns.items()} for row in range(size)]
    return [{**row, "question": f"q{n}", "response": repr(row)} for n, row in enumerate(rows)]


def replaying(name, **options):
    backend = ScriptedBackend(lambda prompt: f"[[{re.search(f'{name}.: ([0-9.]+)', prompt)[1]}]]")
    return JudgeReward(backend, name=name, score_range=(1, 5), **options)


def rewards(judge, rows):
    signals = judge.score_batch([row["question"] for row in rows], [row["response"] for row in rows])
    return np.array([signal.reward for signal in signals])


def rmse(judge, rows):
    return np.sqrt(np.mean((1 + 4 * rewards(judge, rows) - [row["human"] for row in rows]) ** 2))


def test_a_mapping_removes_an_offset_and_keeps_the_order(tmp_path):
    rows = noisy_rows()
    before, after = (calibrate(rows, "human", "harsh", scale=(1, 5), fit=fit) for fit in (None, "mapping"))
    assert (before["passed"], after["passed"]) == (False, True)
    save_fit(after, tmp_path / "fit.yaml")
    judge = replaying("harsh", calibration=tmp_path / "fit.yaml")
    assert rmse(judge, rows) == pytest.approx(after["rmse"], abs=0.03)
    steps = [{"question": "q", "response": f"harsh': {score}"} for score in (1, 1.5, 2, 3, 4, 4.5, 5)]
    assert (np.diff(rewards(judge, steps)) > 0).all()
    again = calibrate(rows, "human", judge, scale=(1, 5), fit="mapping")
    assert np.allclose(again["fit"]["calibration"]["mapping"], after["fit"]["calibration"]["mapping"])


def test_a_loaded_panel_scores_as_reported_and_skips_a_useless_judge(tmp_path):
    rows = [{**row, "blind": 6 - row["loose"]} for row in noisy_rows()]
    found = calibrate(rows, "human", ["harsh", "loose", "blind"], scale=(1, 5), fit="panel")
    assert found["rmse"] < min(each["rmse"] for each in found["members"].values())
    save_fit(found, tmp_path / "fit.yaml")
    panel = JudgePanel(judges := [*map(replaying, ["blind", "loose", "harsh"])], calibration=tmp_path / "fit.yaml")
    assert rmse(panel, rows) == pytest.approx(found["rmse"], abs=0.02)
    assert not judges[0].backend.requests


def test_cross_validation_holds_out_whole_questions():
    """Each question has a judge that knows its label alone, which helps on no other question."""
    labels = np.random.default_rng(0).uniform(1, 5, 20).tolist()
    rows = [
        {
            "question": f"q{n}",
            "human": label,
            "judges": {f"j{k}": label if k == n else 3 for k in range(20)},
            "row": f"{n}.{copy}",
        }
        for n, label in enumerate(labels)
        for copy in range(10)
    ]
    assert calibrate(rows, "human", "judges", fit="panel", cluster="row")["rmse"] < 0.01
    assert not calibrate(rows, "human", "judges", fit="panel")["passed"]


def test_a_cascade_passes_on_only_what_the_cheap_judge_gets_wrong(tmp_path):
    draw = np.random.default_rng(0)
    cheap = draw.uniform(0, 1, 400).round(2)
    right = np.where(abs(cheap - 0.5) < 0.15, draw.random(400) < 0.5, cheap > 0.5)
    rows = [
        {"question": f"q{n}", "human": bool(ok), "response": f"cheap': {1 + 4 * score:.2f}, dear': {1 + 4 * ok}"}
        for n, (score, ok) in enumerate(zip(cheap, right, strict=True))
    ]
    found = calibrate(rows, "human", JudgeCascade([replaying("cheap"), replaying("dear")]), fit="cascade")
    assert found["agreement"] > 0.97
    assert found["fit"]["calibration"]["unsure"] == pytest.approx([0.35, 0.65], abs=0.04)
    save_fit(found, tmp_path / "fit.yaml")
    cascade = JudgeCascade([replaying("cheap"), replaying("dear")], calibration=tmp_path / "fit.yaml")
    assert ((rewards(cascade, rows) >= 0.5) == right).mean() >= 0.99
    assert cascade.escalated_share == pytest.approx(found["fit"]["escalated_share"], abs=0.02)


def test_a_config_loads_one_group_from_beside_itself(tmp_path):
    rows = [{**row, "topic": "odd" if n % 2 else "even"} for n, row in enumerate(noisy_rows())]
    found = calibrate(rows, "human", "harsh", scale=(1, 5), by="topic", fit="mapping")
    save_fit(found, tmp_path / "fit.yaml")
    save_fit(found, tmp_path / "fit.yaml")  # An earlier fit may be replaced.
    with JudgeServer("[[1]]") as server:
        text = f"judge:\n  model: {{model: m, base_url: '{server.url}'}}\n  calibration: fit.yaml"
        (tmp_path / "judge.yaml").write_text(f"{text}#odd")
        [judge] = load_config(tmp_path / "judge.yaml").build_rewards()
        signal = pickle.loads(pickle.dumps(judge)).score("q", "r")
    assert signal.reward == found["fit"]["calibration"]["groups"]["odd"]["mapping"][0][1] > 0
    assert signal.metadata["unmapped_reward"] == 0
    (tmp_path / "judge.yaml").write_text(text)
    with pytest.raises(InputError, match="a fit for each of: even, odd"):
        load_config(tmp_path / "judge.yaml")


def test_a_mapping_lifts_no_forfeit_veto_or_failure():
    judge = JudgeReward(ScriptedBackend(["[[1]]", "[[10]]", "no verdict"]), calibration=MAPPING)
    given = [judge.score("q", response) for response in ("bad", "good", "", "<think>for ever", "odd")]
    assert [each.reward for each in given] == pytest.approx([0.2, 0.9, 0, 0, 0])
    panel = JudgePanel(
        [JudgeReward(ScriptedBackend())], veto=[JudgeReward(ScriptedBackend("[[1]]"))], calibration=MAPPING
    )
    assert panel.score("q", "r").reward == 0


def test_a_mapping_is_in_shares_of_the_judges_own_scale():
    judge = JudgeReward(ScriptedBackend("[[5.5]]"), normalize=False, calibration=MAPPING)
    assert judge.score("q", "r").reward == pytest.approx(1 + 9 * 0.3)


@pytest.mark.parametrize(
    ("make", "calibration", "words"),
    [
        (JudgeReward, {"mapping": [[0, 1], [1, 0]]}, "must rise"),
        (JudgeReward, {"mapping": [[1, 1], [5, 4]]}, "within 0 to 1"),
        (JudgeReward, {"maping": []}, "Did you mean 'mapping'"),
        (JudgeReward, {"weights": {"a": 1}}, "fitted for a JudgePanel"),
        (JudgeReward, "nowhere.yaml", "Cannot read the calibration"),
        (PairwiseJudge, MAPPING, "picks winners"),
        (lambda _, **options: JudgePanel([replaying("a")], **options), {"weights": {"b": 1}}, "are named"),
        (lambda _, **options: JudgeCascade([replaying("a")], **options), {"unsure": [0, 1]}, "two stages"),
    ],
)
def test_a_calibration_that_does_not_fit_is_refused(make, calibration, words):
    with pytest.raises(InputError, match=words):
        make(ScriptedBackend(), calibration=calibration)


def test_a_fit_needs_a_stated_scale_and_overwrites_no_config(tmp_path):
    (config := tmp_path / "judge.yaml").write_text("judge: {}")
    with pytest.raises(InputError, match="Add --scale"):
        save_fit(calibrate(noisy_rows(), "human", "harsh", fit="mapping"), tmp_path / "fit.yaml")
    with pytest.raises(InputError, match="something other than a fit"):
        save_fit(calibrate(noisy_rows(), "human", "harsh", scale=(1, 5), fit="mapping"), config)
    assert config.read_text() == "judge: {}"


def test_a_constant_judge_is_not_fitted():
    with pytest.raises(InputError, match="nothing to fit"):
        calibrate([{"human": n % 5 + 1, "judge": 2} for n in range(40)], "human", "judge", fit="mapping")
