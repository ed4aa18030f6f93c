"""Fits to scores that have no scale of their own, such as a reward model's logits."""

import json
import pickle

import numpy as np
import pytest
import yaml
from typer.testing import CliRunner

from llenvs import Backend, FunctionReward, InputError, JudgeCascade, JudgeGate, JudgePanel, JudgeReward, RewardModel
from llenvs.cli import app
from llenvs.config import parse_config
from llenvs.inference import Completion
from llenvs.inference.errors import ContextOverflowError
from llenvs.quality import calibrate, save_fit
from llenvs.testing import ScriptedBackend


class Replaying(Backend):
    """A classifier whose raw score is the one that the response names."""

    async def _complete(self, request):
        response = request.messages[-1]["content"]
        if response == "too long":
            raise ContextOverflowError("Too long.")
        return Completion(str(logit(response)) if response.startswith("{") else "0")


def logit(response):
    return json.loads(response)["rm"]


def reward_model(**options):
    return RewardModel(Replaying("replaying"), name="rm", **options)


def llm():
    return JudgeReward(ScriptedBackend(lambda prompt: f"[[{prompt.split('llm')[1][3:].split('}')[0]}]]"), name="llm")


def labelled(size=300):
    """The logits span -26 to 39, where a sigmoid ties most of them."""
    draw = np.random.default_rng(0)
    merit = draw.uniform(0, 1, size)
    logits = (-26 + 65 * merit + draw.normal(0, 4, size)).round(2)
    scores = (1 + 9 * np.clip(merit + draw.normal(0, 0.08, size), 0, 1)).round(1)
    rows = [{"rm": float(a), "llm": float(b)} for a, b in zip(logits, scores, strict=True)]
    return [
        {**row, "human": round(1 + 4 * float(merit[n]), 2), "question": f"q{n}", "response": json.dumps(row)}
        for n, row in enumerate(rows)
    ]


def rewards(judge, responses):
    return [signal.reward for signal in judge.score_batch(["q"] * len(responses), responses)]


def rmse(judge, rows):
    paid = np.array(rewards(judge, [row["response"] for row in rows]))
    return np.sqrt(np.mean((1 + 4 * paid - [row["human"] for row in rows]) ** 2))


def with_logits(*logits):
    return [json.dumps({"rm": each, "llm": 5}) for each in logits]


def saved(report, folder):
    save_fit(report, folder / "fit.yaml")
    return folder / "fit.yaml"


def rm(response):
    return logit(response)


WAYS_TO_LOAD = [
    reward_model,
    lambda **options: JudgePanel([rm], **options),
    lambda **options: JudgePanel([reward_model()], **options),
    lambda **options: JudgeGate(rm, lambda: 1.0, **options),
]


@pytest.mark.parametrize("load", WAYS_TO_LOAD)
@pytest.mark.parametrize(
    ("judge", "judge_scale"),
    [("rm", (-40, 50)), ("rm", None), (rm, None), (JudgePanel([rm]), None), (reward_model(), None)],
)
def test_a_mapping_pays_a_logit_what_the_fit_implies(tmp_path, load, judge, judge_scale):
    rows = labelled()
    report = calibrate(rows, "human", judge, scale=(1, 5), judge_scale=judge_scale, fit="mapping")
    loaded = load(calibration=saved(report, tmp_path))
    assert rmse(loaded, rows) == pytest.approx(report["rmse"], abs=0.03) and report["rmse"] < 0.3
    paid = rewards(loaded, with_logits(-20, 0.1, 20, 30, 45, 49))
    assert paid[1] == pytest.approx(26.1 / 65, abs=0.04) and (np.diff(paid) > 0).all()


@pytest.mark.parametrize("member", [reward_model(), rm])
@pytest.mark.parametrize(
    ("judges", "judge_scale"),
    [
        (["rm", "llm"], {"rm": (-40, 50), "llm": (1, 10)}),
        (["rm", "llm"], {"llm": (1, 10)}),
        ([reward_model(), llm()], None),
    ],
)
def test_a_panels_members_each_keep_their_own_scale(tmp_path, member, judges, judge_scale):
    rows = labelled()
    report = calibrate(rows, "human", judges, scale=(1, 5), judge_scale=judge_scale, fit="panel")
    assert min(report["fit"]["calibration"]["weights"].values()) > 0.2 and report["rmse"] < 0.22
    panel = JudgePanel([llm(), member], calibration=saved(report, tmp_path))
    assert rmse(panel, rows) == pytest.approx(report["rmse"], abs=0.02)


def test_a_cascade_is_unsure_on_the_scale_that_it_was_fitted_on():
    fit = {"unsure": [0.4, 0.6], "scales": {"cheap": [-10, 10], "costly": [1, 10]}}
    cascade = JudgeCascade([reward_model(), llm()], calibration=fit)
    assert rewards(cascade, with_logits(-5, 1.5, 5)) == pytest.approx([0.25, 4 / 9, 0.75])


def test_a_judge_that_is_off_the_shared_scale_is_told_to_give_its_own():
    with pytest.raises(InputError, match="--scale-of rm=LOW,HIGH"):
        calibrate(labelled(), "human", ["rm", "llm"], scale=(1, 5), judge_scale=(1, 10), fit="panel")


def test_one_scale_for_unlike_members_is_refused_when_it_is_loaded(tmp_path):
    report = calibrate(labelled(), "human", ["rm", "llm"], scale=(1, 5), judge_scale=(-40, 50), fit="panel")
    with pytest.raises(InputError, match="read 'llm' on a scale of -40 to 50"):
        JudgePanel([reward_model(), llm()], calibration=saved(report, tmp_path))


@pytest.mark.parametrize("load", [WAYS_TO_LOAD[0], WAYS_TO_LOAD[2]])
def test_a_response_that_cannot_be_read_gets_less_than_any_logit(load):
    judge = load(calibration={"mapping": [[0, 0.2], [1, 0.9]], "scales": {"rm": [-30, -10]}})
    assert rewards(judge, ["too long", "", *with_logits(-30)]) == pytest.approx([0, 0, 0.2])


def test_a_score_beyond_the_fit_is_not_clamped_in_silence(caplog):
    mapping = {"mapping": [[0, 0], [1, 0.9]]}
    judge = pickle.loads(pickle.dumps(reward_model(calibration=mapping | {"scales": {"rm": [-10, 10]}})))
    assert rewards(judge, with_logits(0)) == [0.45] and not caplog.text
    assert rewards(judge, with_logits(12)) == [0.9] and "gave 12, and its calibration covers -10 to 10" in caplog.text
    assert rewards(JudgePanel([rm], calibration=mapping), with_logits(1.1)) == [0.9] and "covers 0 to 1" in caplog.text


@pytest.mark.parametrize(
    ("load", "parts"),
    [
        *((load, {}) for load in WAYS_TO_LOAD),
        (lambda **options: JudgePanel([llm(), rm], **options), {"weights": {"rm": 0.01, "llm": 0.99}}),
        (lambda **options: JudgePanel([llm(), reward_model()], **options), {"weights": {"rm": 0.5, "llm": 0.5}}),
        (lambda **options: JudgeCascade([rm, llm()], **options), {"unsure": [0.4, 0.6]}),
    ],
)
def test_a_fit_that_records_no_scale_is_refused_for_logits(load, parts):
    with pytest.raises(InputError, match=r"does not record the scale.*scales: \{rm:"):
        rewards(load(calibration={"mapping": [[0, 0], [1, 1]], **parts}), with_logits(0.1, -4))


@pytest.mark.parametrize("bounds", [None, (0, 1)])
def test_a_fit_that_records_no_scale_still_maps_shares_and_warns_if_they_may_be_logits(caplog, bounds):
    panel = JudgePanel([FunctionReward(rm, bounds=bounds)], calibration={"mapping": [[0, 0.2], [1, 0.6]]})
    assert rewards(panel, with_logits(0, 0.5, 1)) == pytest.approx([0.2, 0.4, 0.6])
    assert caplog.text.count("read as shares of 0 to 1") == (bounds is None)


def test_a_fit_to_a_reward_models_recorded_rewards_maps_its_squashed_score():
    rows = labelled()
    paid = rewards(reward_model(scale=15), [row["response"] for row in rows])
    recorded = [row | {"paid": each} for row, each in zip(rows, paid, strict=True)]
    report = calibrate(recorded, "human", "paid", scale=(1, 5), judge_scale=(0, 1), fit="mapping")
    loaded = reward_model(scale=15, calibration=report["fit"]["calibration"])
    assert rmse(loaded, rows) == pytest.approx(report["rmse"], abs=0.03) and report["rmse"] < 0.3


def test_a_second_fit_replaces_the_first():
    rows = labelled()
    first = calibrate(rows, "human", reward_model(), scale=(1, 5), fit="mapping")["fit"]["calibration"]
    again = calibrate(rows, "human", reward_model(calibration=first), scale=(1, 5), fit="mapping")
    assert again["fit"]["calibration"] == first


@pytest.mark.parametrize("scales", [{"rm": [1, 1]}, {"rm": [0, "9"]}, [0, 1], {"a": [0, 2], "b": [0, 2]}])
def test_bad_scales_in_a_fit_are_refused(scales):
    with pytest.raises(InputError, match="scales must"):
        reward_model(calibration={"mapping": [[0, 0], [1, 1]], "scales": scales})


def test_the_command_takes_a_scale_for_each_column(tmp_path):
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, labelled())))
    command = f"calibrate {tmp_path}/rows.jsonl --human human --judge-column rm --judge-column llm --scale 1 5"
    command += f" --fit panel --save {tmp_path}/fit.yaml --scale-of llm=1,10 --scale-of"
    assert CliRunner().invoke(app, f"{command} rm=-40,50").exit_code == 0
    fit = yaml.safe_load((tmp_path / "fit.yaml").read_text())
    assert fit["scales"] == {"rm": [-40, 50], "llm": [1, 10]}
    members = [{"type": "reward_model", "model": "some/model", "name": name} for name in ("rm", "llm")]
    [panel] = parse_config({"judge": {"type": "panel", "judges": members, "calibration": fit}}).build_judges()
    assert panel.calibration.scales == fit["scales"]
    for mistake in ("rn=-40,50", "rm=-40", "rm=low,high"):
        assert CliRunner().invoke(app, f"{command} {mistake}").exit_code != 0


def test_a_reward_model_scores_both_responses_of_a_pair():
    low, high = with_logits(-1, 2)
    sides = [
        {"response_a": high, "response_b": low, "human": "a"},
        {"response_a": low, "response_b": high, "human": "b"},
    ]
    rows = [{"question": f"q{number}", **sides[number % 2]} for number in range(20)]
    assert calibrate(rows, "human", reward_model())["agreement"] == 1
