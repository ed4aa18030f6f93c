"""`llenvs distill`, with tiny random students. They train on a GPU where there is one."""

import json
import random
import sys

import pytest
import yaml

from llenvs import InputError, JudgeReward, RewardModel
from llenvs.cli import main
from llenvs.config import load_config, parse_config
from llenvs.core.judge.methods.reward_model import encode_inputs
from llenvs.inference.errors import BackendError, RefusedError
from llenvs.quality import distill
from llenvs.runs import export_run, read_steps, score_file
from llenvs.testing import JudgeServer, ScriptedBackend

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")
from transformers import AutoModelForSequenceClassification, AutoTokenizer  # noqa: E402

from tests.tiny_model import save_tiny_classifier, save_tiny_model  # noqa: E402

QUICK = {"tokens": 1500, "rounds": 0, "search": 0}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return save_tiny_classifier(tmp_path_factory.mktemp("tiny"), initializer_range=0.05)


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def sums(tasks=20):
    return [
        {"question": f"{n} + 1?", "reference": str(n + 1), "response": f"A: {n + step}", "score": step == 1}
        for n in range(10, 10 + tasks)
        for step in (1, 2)
    ]


def marked(tasks=40):
    """Responses of random lengths, of which those with a "z" score 1."""
    rng = random.Random(0)
    return [
        {"question": f"q{n}", "response": "zx"[k % 2] * rng.randint(20, 40), "score": 1 - k % 2}
        for n in range(tasks)
        for k in range(4)
    ]


def command(monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", ["llenvs", "distill", *map(str, arguments)])
    with pytest.raises(SystemExit) as stopped:
        main()
    return stopped.value.code or 0, *capsys.readouterr()


def test_a_student_that_learns_its_teacher_passes(tmp_path, tiny, monkeypatch, capsys):
    penalty = tmp_path / "penalty.yaml"
    penalty.write_text("judge: {model: {model: m, base_url: 'http://127.0.0.1:1/v1', api_key: secret}, weight: -2}")
    options = ["--student", tiny, "--tokens", 30_000, "--learning-rate", 3e-3, "--config", penalty, "--json"]
    status, out, _ = command(monkeypatch, capsys, write(tmp_path / "r.jsonl", marked()), "-o", tmp_path / "s", *options)
    report = json.loads(out)
    assert (status, report["passed"]) == (0, True)
    assert [each["judgments"] for each in report["rounds"]] == [0, 0]  # A penalty has no cheats to search for.
    assert report["agreement"]["student"]["auc"] == report["agreement"]["student"]["within_task"] == 1
    assert report["agreement"]["length_baseline"]["auc"] < 0.8
    assert (report["trained_on"], report["held_out"], report["held_out_tasks"]) == (128, 32, 8)
    assert report == json.loads((tmp_path / "s/report.json").read_text())
    assert load_config(tmp_path / "s/judge.yaml").judges[0].weight == -2
    assert "secret" not in (tmp_path / "s/judge.yaml").read_text()


def test_a_student_that_agrees_but_can_be_cheated_fails(tmp_path, tiny):
    rows = write(tmp_path / "r.jsonl", [row | {"response": f"{row['question']} {row['response']}"} for row in marked()])
    report = distill(rows, tmp_path / "s", student=tiny, cheats=False, search=0, tokens=30_000, learning_rate=3e-3)
    assert report.agreement.beats_baseline and not report.passed
    assert report.audit.check("wrong_answer").rate == 1  # It pays another task's response, if that has a "z".
    assert "fails its audit" in report.verdict in (tmp_path / "s/judge.yaml").read_text()


def test_a_student_no_better_than_length_exits_with_1(tmp_path, tiny, monkeypatch, capsys):
    rows = [{**row, "score": len(row["response"]) > 30} for row in marked()]
    options = ["--student", tiny, "--tokens", 1500, "--rounds", 0, "--search", 0]
    status, out, _ = command(monkeypatch, capsys, write(tmp_path / "r.jsonl", rows), "-o", tmp_path / "s", *options)
    assert status == 1
    assert "does not clearly beat length alone" in out and "holds the student alone" in out


@pytest.mark.parametrize("kind", ["encoder", "decoder"])
def test_the_folder_is_an_ordinary_model(tmp_path, tiny, kind):
    start = tiny if kind == "encoder" else save_tiny_model(tmp_path / "llama")
    seen, folder = [], tmp_path / "s"
    options = {"tokens": 3000, "rounds": 1, "search": 40, "layers": 1, "observers": [seen.append]}
    report = distill(write(tmp_path / "r.jsonl", sums()), folder, student=start, **options)
    assert 0 < report.rounds[0].judgments <= 40 and report.rounds[0].found and report.audit.search
    assert seen[-1].finished == seen[-1].total == 3000
    network = AutoModelForSequenceClassification.from_pretrained(folder)
    layout = network.config.llenvs["layout"]
    assert "{reference}" in layout[0] and "{question}" not in layout[0] and network.config.num_hidden_layers == 1
    (inputs,) = encode_inputs(AutoTokenizer.from_pretrained(folder), layout, ["1 + 1?"], ["A: 2"], ["2"])
    plain = network(**{name: torch.tensor([row]) for name, row in inputs.items()}).logits.sigmoid().item()
    (alone,) = load_config(folder / "judge.yaml").build_judges()
    for judge in (RewardModel(folder), RewardModel(folder, device="cpu"), alone):
        assert judge.score("1 + 1?", "A: 2", "2").reward == pytest.approx(plain, abs=1e-5)
    assert not AutoTokenizer.from_pretrained(folder).chat_template


def test_a_runs_config_escalates_to_its_teacher(tmp_path, tiny):
    with JudgeServer(lambda prompt: "[[No]]" if "wrong" in prompt else "[[Yes]]") as server:
        judge = {"model": {"model": "m", "base_url": server.url}, "template": "reference_match", "weight": 0.5}
        judge |= {"name": "grader"}
        rows = [{**row, "response": row["response"] + " wrong" * (not row["score"])} for row in sums()]
        score_file(file := write(tmp_path / "r.jsonl", rows), parse_config({"judge": judge}), tmp_path / "run")
        report = distill(tmp_path / "run", tmp_path / "s", student=tiny, **QUICK)
        assert (report.teacher, report.has_teacher, report.trained_on + report.held_out) == ("grader", True, 40)
        (moved := tmp_path / "s").rename(moved := tmp_path / "moved")
        written = yaml.safe_load((moved / "judge.yaml").read_text())["judge"]
        assert (written["name"], written["weight"], written["monitor"]) == ("grader", 0.5, 0.05)
        assert written["stages"][1] == {key: judge[key] for key in ("model", "template")} | {"name": "teacher"}

        # A student that has barely been trained is unsure of everything.
        write(file, [*rows[:2], {**rows[0], "response": "long " * 100 + rows[0]["response"]}])
        score_file(file, moved / "judge.yaml", tmp_path / "again")
    signals = [step.signals[-1] for step in read_steps(tmp_path / "again")]
    assert [(each.reward, each.metadata["stage"], each.status) for each in signals] == [
        (reward, 1, "scored") for reward in (1, 0, 1)
    ]


def test_no_key_of_the_teacher_is_copied(tmp_path, tiny):
    options = {"region": "eu", "auth_token": "SECRET", "client": {"headers": {"X-Mine": "SECRET"}}}
    model = {"model": "m", "base_url": "http://127.0.0.1:9/v1", "api_key": "SECRET", "options": options}
    config = parse_config({"judge": {"model": model}})
    distill(write(tmp_path / "r.jsonl", sums()), tmp_path / "s", config=config, student=tiny, **QUICK)
    assert not any(b"SECRET" in file.read_bytes() for file in (tmp_path / "s").iterdir())
    assert "region: eu" in (tmp_path / "s/judge.yaml").read_text()


def test_failed_and_blamed_rows_of_a_log_are_not_verdicts(tmp_path, tiny):
    def reply(prompt):
        if "task down" in prompt:
            return BackendError("Down.")
        return RefusedError("No.") if "forbidden" in prompt else "[[10]]" if "zz" in prompt else "[[1]]"

    rows = [*marked(15), {"question": "task down", "response": "ab"}, {"question": "q1", "response": "forbidden"}]
    rows += [{"question": "q2", "response": "ab zz " * 100}]
    judge = JudgeReward(ScriptedBackend(reply), "helpfulness", log=tmp_path / "log.db")
    judge.score_batch([row["question"] for row in rows], [row["response"] for row in rows])
    report = distill(tmp_path / "log.db", tmp_path / "a", student=tiny, **QUICK)
    assert report.left_out == {"failed": 1, "blamed": 1, "too long": 1}
    assert (report.trained_on + report.held_out, report.has_teacher) == (60, False)

    export_run(tmp_path / "log.db", tmp_path / "table.csv")
    exported = distill(tmp_path / "table.csv", tmp_path / "b", student=tiny, **QUICK)
    assert (exported.teacher, exported.trained_on + exported.held_out) == ("judge.reward", 60)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"score": 1}, {}, "one score"),
        ({"score": 7}, {}, "r.jsonl, line 1: .*--scale LOW HIGH"),
        ({"score": "splendid"}, {}, "no score"),
        ({"status": "failed"}, {}, "on 0 tasks .* 40 failed"),
        ({"question": "same"}, {}, "on 1 tasks"),
        ({"response": "long " * 100}, {}, "longer context"),
        ({}, {"judge": "scroe"}, "Did you mean 'score'"),
        ({}, {"held_out": 1}, "held_out must"),
        ({}, {"search": 3}, "search must"),
        ({}, {"device": "meta"}, "Use cpu or cuda"),
        ({}, {"device": "cuda:99"}, "such as 'cpu'"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(tmp_path, tiny, change, options, message):
    rows = write(tmp_path / "r.jsonl", [row | change for row in sums()])
    with pytest.raises(InputError, match=message):
        distill(rows, tmp_path / "s", student=tiny, **QUICK | options)
    assert list(tmp_path.iterdir()) == [rows]


def test_a_row_is_too_long_for_the_student_where_it_is_for_the_saved_model(tmp_path):
    start = save_tiny_classifier(tmp_path / "roberta", "roberta")  # Of its 256 positions, tokens can have 255.
    rows = sums() + [row | {"response": "a " * (250 + row["score"])} for row in sums(5)]
    report = distill(write(tmp_path / "r.jsonl", rows), tmp_path / "s", student=start, **QUICK)
    assert report.left_out == {"too long": 5}


def test_running_out_of_memory_names_the_fix_and_leaves_nothing(tmp_path, tiny):
    def full(module, inputs):
        raise torch.OutOfMemoryError

    rows = write(tmp_path / "r.jsonl", sums())
    with torch.nn.modules.module.register_module_forward_pre_hook(full), pytest.raises(InputError, match="--layers"):
        distill(rows, tmp_path / "s", student=tiny, **QUICK)
    assert list(tmp_path.iterdir()) == [rows]


def test_a_folder_with_files_is_never_written_to(tmp_path, monkeypatch, capsys):
    rows = write(tmp_path / "r.jsonl", sums())
    status, _, error = command(monkeypatch, capsys, rows, "--out", tmp_path)
    assert (status, error.count("\n")) == (1, 1) and "not an empty folder" in error
    assert list(tmp_path.iterdir()) == [rows]


def test_a_folder_that_is_no_model_is_refused(tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="Cannot load the student"):
        distill(write(tmp_path / "r.jsonl", sums()), tmp_path / "s", student=tmp_path / "empty")


def test_distilling_again_learns_from_the_teacher_and_not_from_the_old_student(tmp_path, tiny):
    with JudgeServer(lambda prompt: "[[10]]" if "zz" in prompt else "[[1]]") as server:
        teacher = {"model": {"model": "m", "base_url": server.url}, "template": "helpfulness", "name": "teacher"}
        stages = [{"type": "reward_model", "model": tiny, "name": "student"}, teacher]
        judge = {"type": "cascade", "stages": stages, "unsure": [0, 0], "monitor": 0.5, "weight": 2}
        score_file(write(tmp_path / "r.jsonl", marked()), parse_config({"judge": judge}), tmp_path / "run")
    report = distill(tmp_path / "run", tmp_path / "s", student=tiny, **QUICK)
    checked = sum("monitor" in step.signals[0].metadata for step in read_steps(tmp_path / "run"))
    assert (report.trained_on + report.held_out, report.left_out) == (checked, {"judged by a student": 160 - checked})
    written = yaml.safe_load((tmp_path / "s/judge.yaml").read_text())["judge"]
    assert (written["weight"], written["stages"][1]) == (2, teacher)


def test_a_members_token_is_not_copied(tmp_path, tiny):
    remote = {"path": "llenvs:RemoteReward", "args": {"url": "http://127.0.0.1:9", "token": "SECRET"}}
    own = {
        "model": {"model": "m", "base_url": "http://127.0.0.1:9/v1"},
        "inference": {"extra_body": {"auth": "SECRET"}},
    }
    config = parse_config({"judge": {"type": "panel", "judges": [remote, own]}})
    distill(write(tmp_path / "r.jsonl", sums()), tmp_path / "s", student=tiny, config=config, **QUICK)
    assert "SECRET" not in (tmp_path / "s/judge.yaml").read_text()
    assert load_config(tmp_path / "s/judge.yaml").judges[0].stages[1].judges[0].args == {"url": "http://127.0.0.1:9"}


@pytest.mark.parametrize(
    "keys",
    [
        {"template": "For {question} in the {tone} tone, rate {response}"},
        {"type": "rubric", "criteria": "tone"},
        {"type": "rubric", "criteria": ["Is apt"], "instructions": "The tone is {tone}."},
    ],
)
@pytest.mark.parametrize("in_panel", [False, True])
def test_a_teacher_that_reads_a_column_is_refused(tmp_path, tiny, keys, in_panel):
    judge = {"model": {"model": "m"}, **keys}
    config = parse_config({"judge": {"type": "panel", "judges": [judge, judge | {"name": "b"}]} if in_panel else judge})
    with pytest.raises(InputError, match="column 'tone', which the student never sees"):
        distill(write(tmp_path / "r.jsonl", sums()), tmp_path / "s", config=config, student=tiny, **QUICK)
    assert not (tmp_path / "s").exists()


def test_a_teacher_may_name_the_reference_as_a_column(tmp_path, tiny):
    config = parse_config({"judge": {"model": {"model": "m"}, "template": "Is {response} like {reference}?"}})
    assert distill(write(tmp_path / "r.jsonl", sums()), tmp_path / "s", config=config, student=tiny, **QUICK).trained_on
