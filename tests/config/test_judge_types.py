"""Judge types from other packages, and options that are declared once."""

import json
import pickle
import subprocess
import sys
from typing import Literal

import jsonschema
import pytest
import yaml

from llenvs import InputError, JudgeReward, Reward, SamplingParams
from llenvs.config import EvalConfig, judge_registry, load_config, parse_config
from llenvs.quality import audit_config
from llenvs.testing import JudgeServer

PLUGIN = """
from __future__ import annotations
from typing import TYPE_CHECKING
from llenvs import JudgeReward

if TYPE_CHECKING:
    from decimal import Decimal

class ToneJudge(JudgeReward):
    def __init__(self, backend, tone: str, margin: Decimal | None = None, **options):
        super().__init__(backend, f"Is this {tone}? {{response}}", **options)
"""


class StrictJudge(JudgeReward):
    def __init__(self, level: Literal["mild", "harsh"] = "mild", banned: tuple[str, ...] = (), **options):
        super().__init__(**{"name": "strict", **options})
        self.level, self.banned = level, banned


class Length(Reward):
    def __init__(self, path: str, per: float = 10, model: str = "none"):
        self.per = per

    def compute(self, state, action, next_state):
        return self.make_signal(len(action.text) / self.per)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(judge_registry, "_classes", dict(judge_registry._classes))
    judge_registry.register("strict", StrictJudge)
    judge_registry.register("length", Length)


def test_a_registered_type_takes_its_own_options_and_those_of_its_bases():
    with JudgeServer("[[10]]") as server:
        section = {"type": "strict", "model": {"model": "m", "base_url": server.url}, "level": "harsh", "banned": ["x"]}
        config = parse_config({"judge": {**section, "weight": 2, "template": "safety", "inference": {"max_tokens": 9}}})
        (judge,) = pickle.loads(pickle.dumps(config)).build_rewards()
        assert (judge.level, judge.banned, judge.weight, judge.template.name) == ("harsh", ["x"], 2, "safety")
        assert judge.sampling_params == SamplingParams(max_tokens=9)
        (panel,) = parse_config({"judge": {"type": "panel", "judges": [section]}}).build_rewards()
        assert panel.score("Q", "An answer.").reward == 1


def test_a_type_needs_no_model_and_is_named_after_itself():
    config = parse_config(
        {
            "judge": {"type": "length", "path": "p", "model": "tiny"},
            "vetoes": {"type": "length", "path": "p", "floor": 0},
        }
    )
    assert [each.name for each in config.build_rewards()] == ["length", "veto"]


@pytest.mark.parametrize(
    ("section", "message"),
    [
        (
            {"type": "strict", "model": {"model": "m"}, "levl": "mild"},
            "judge: Unknown key 'levl'. Did you mean 'level'",
        ),
        ({"type": "strict", "model": {"model": "m"}, "level": "kind"}, "judge.level: .*'mild' or 'harsh'"),
        ({"type": "strict"}, "judge.model is missing"),
        ({"type": "strict", "model": {"model": "m"}, "thinking": "x"}, "'hide', .*'gemma'"),
        ({"type": "strcit"}, "Did you mean 'strict'"),
        ({"type": "length", "path": "p", "weight": 2}, "Unknown key 'weight'"),
        ({"type": "panel", "judges": [{"type": "length"}]}, r"judge.judges\[0\].path is missing"),
    ],
)
def test_mistakes_in_a_registered_type_get_one_line(section, message):
    with pytest.raises(InputError, match=message):
        parse_config({"judge": section})


def test_a_type_that_names_itself_stands_beside_an_unnamed_judge_and_is_audited():
    with JudgeServer("[[10]]") as server:
        plain = {"model": {"model": "m", "base_url": server.url}}
        config = {"judge": [plain, {"type": "strict", **plain}], "environments": [{"name": "leg_counting", "size": 1}]}
        assert [report.judge for report in audit_config(parse_config(config))] == ["judge", "strict"]


def test_a_type_cannot_take_a_name_in_use():
    with pytest.raises(InputError, match="taken by RubricJudge"):
        judge_registry.register("rubric", StrictJudge)
    with pytest.raises(InputError, match="subclass"):
        judge_registry.register("other", len)


def test_the_schema_covers_every_type():
    validator = jsonschema.Draft202012Validator(EvalConfig.model_json_schema())
    strict = {"type": "strict", "model": {"model": "m"}, "level": "harsh"}
    vetoes = ["a:b", {**strict, "threshold": 0.2}]
    assert validator.is_valid({"judge": {"type": "panel", "judges": [strict, "a:b"]}, "vetoes": vetoes})
    assert not validator.is_valid({"judge": {"type": "panel", "judges": [{**strict, "level": "kind"}]}})


def test_an_installed_package_adds_a_type_by_its_entry_point(tmp_path):
    (tmp_path / "tone_judge.py").write_text(PLUGIN)
    (info := tmp_path / "tone_judge-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: tone-judge\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[llenvs.judges]\ntone = tone_judge:ToneJudge\n")
    (tmp_path / "rows.jsonl").write_text('{"question": "Hello?", "response": "Good morning."}\n')
    with JudgeServer(lambda prompt: "[[10]]" if "Is this polite?" in prompt else "[[1]]") as server:
        judge = {"type": "tone", "tone": "polite", "model": {"model": "m", "base_url": server.url}, "name": "tone"}
        (tmp_path / "config.yaml").write_text(yaml.safe_dump({"judge": judge}))
        command = [sys.executable, "-m", "llenvs", "score", "rows.jsonl", "-c", "config.yaml", "--json"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["environments"]["rows.jsonl"]["signals"]["tone"]["mean"] == 1


@pytest.mark.parametrize("criteria", ["[{name: a, description: Short, clear.}]", "{a: {description: Short, clear.}}"])
def test_a_criterion_that_a_comma_cut_short_is_refused(criteria, tmp_path):
    path = tmp_path / "rubric.yaml"
    path.write_text(f"judge: {{type: rubric, model: {{model: m}}, criteria: {criteria}}}")
    with pytest.raises(InputError, match=r"'clear\.'.*quotes"):
        load_config(path)
