"""What llenvs stored at version 1 of the store opens whole. tests/fixtures/make.py wrote it."""

import json
import multiprocessing
import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from llenvs import InputError, JudgeReward
from llenvs.analysis.episodes import StoredRun
from llenvs.runs import read_steps, run, score_file, summarize
from llenvs.store import StoreError, connect
from llenvs.store.labels import Label, read_labels, write_label
from llenvs.testing import JudgeServer, ScriptedBackend
from tests.fixtures import make

EXPECTED = json.loads((make.FOLDER / "expected.json").read_text())
NEW_KEYS = {"blamed", "blamed_share", "failed_share", "by", "criteria", "pass_at_k"}


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    shutil.copytree(make.FOLDER, tmp_path, dirs_exist_ok=True)
    for format in ("sft", "dpo"):  # What version 1 gave of a refinement.
        monkeypatch.setitem(make.EXPORTS[format], "drafts", "first")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("own_rewards", None)


@pytest.fixture
def server():
    with JudgeServer(make.model, port=make.PORT) as running:
        yield running


def old_keys(value):
    return {k: old_keys(v) for k, v in value.items() if k not in NEW_KEYS} if isinstance(value, dict) else value


def version(file):
    with closing(sqlite3.connect(file)) as db:
        return db.execute("PRAGMA user_version").fetchone()[0]


def described(path):
    with closing(StoredRun(path)) as stored:
        episodes = map(stored.episode, stored.last_steps())
        answers = [[each.id, each.question.question, each.answer.original.text] for each in episodes]
    found = make.describe(path)
    return {**found, "summary": old_keys(found["summary"]), "answers": answers}


@pytest.mark.parametrize("path", ["run", "log.db"])
def test_the_same_summary_labels_steps_answers_and_exports(path):
    for _ in range(2):  # As it is migrated, and after.
        for key, value in described(path).items():
            assert value == EXPECTED[path][key] and value, key
    assert version("run/run.db" if path == "run" else path) == 2


def test_the_migration_types_turns_and_statuses():
    steps = list(read_steps("run"))
    assert list(steps[0].messages) == make.CHAT
    judged = {step.prompt: step.signals[1].status for step in steps if not step.turn}
    assert [judged[task] for task in ("slow", "down", "refused")] == ["scored", "failed", "blamed"]
    reward = summarize("run")["environments"]["refined"]["reward"]
    assert (reward["failed_share"], reward["blamed_share"]) == (0.25, 0.25)
    with closing(StoredRun("run")) as stored:
        answers = {(each.answer.thinking, each.answer.text) for each in map(stored.episode, stored.last_steps())}
    assert ("Again.", "<answer>40</answer>") in answers


def test_a_migration_that_breaks_leaves_the_file_as_it_was(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("llenvs.store.rows.insert", lambda db, *_: db.execute("SELECT absent"))
        with pytest.raises(StoreError):
            connect("run")
    assert version("run/run.db") == 1
    assert described("run") == EXPECTED["run"]


def test_parts_of_different_versions_read_as_one_and_an_old_part_is_left_alone():
    JudgeReward(ScriptedBackend("[[10]]"), log=make.Log("log.db", part="new")).score(make.CHAT, "New.")
    steps = list(read_steps("log.db"))
    assert sorted(step.response for step in steps) == sorted(["New.", *(s[0][4] for s in EXPECTED["log.db"]["steps"])])
    assert all(list(step.messages) == make.CHAT for step in steps if not step.turn)
    assert [version(f"log{part}.db") for part in ("", ".part-node", ".part-new")] == [2, 1, 2]


def read_without_the_right_to_write(folder, outbox):
    if os.getuid() == 0:  # Root may write anywhere.
        os.setuid(65534)
    os.chdir(outbox)
    found = {name: described(folder / name) for name in ("run", "log.db")}
    with closing(connect(folder / "run")) as db, pytest.raises(sqlite3.Error, match="readonly"):
        write_label(db, read_labels(db)[0]._replace(rater="another"))
    return found


@pytest.mark.parametrize("migrated", [False, True])
def test_a_read_only_copy_opens(migrated):
    described("run")  # So that all is imported while it can be read.
    with tempfile.TemporaryDirectory() as scratch:
        os.chmod(scratch, 0o777)
        folder = shutil.copytree(make.FOLDER, Path(scratch, "copy"))
        for name in ("run", "log.db", "log.part-node.db") if migrated else ():
            connect(folder / name, create=True).close()
        for path in (folder, *folder.rglob("*")):
            path.chmod(0o555)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            found = pool.apply(read_without_the_right_to_write, (folder, scratch))
    assert found == {name: EXPECTED[name] for name in found}


@pytest.mark.parametrize("judge", make.JUDGES)
def test_every_judge_but_a_rubric_finds_its_replies_in_the_cache(server, judge):
    config = make.judges_config(cache="cache.db")
    config = config.model_copy(update={"judge": [each for each in config.judges if each.name in (judge, "pointwise")]})
    [found] = score_file("responses.jsonl", config, "out")["environments"].values()
    expected = EXPECTED["cached"]["environments"]["responses.jsonl"]["signals"][judge]
    # A rubric's prompt no longer offers N/A for every criterion, so its old verdicts answer another question.
    assert len(server.requests) == {"rubric": 4, "each": 8}.get(judge, 0)
    assert (found["signals"][judge]["scored"], found["signals"][judge]["mean"]) == (4, expected["mean"])


def test_an_unfinished_run_resumes_and_repeats_no_episode(server):
    before = {step.episode: step.time for step in read_steps("unfinished") if step.done}
    summary = run(make.run_config(), "unfinished")
    assert [each["reward"]["scored"] for each in summary["environments"].values()] == [8, 8]
    after = {step.episode: step.time for step in read_steps("unfinished") if step.done}
    assert 0 < len(before) < 16 and before.items() < after.items()
    with pytest.raises(InputError, match="another thinking"):
        run(make.run_config(thinking="opened"), "unfinished")


def test_an_unfinished_file_resumes_under_every_judge(server):
    [before] = summarize("unfinished_score")["environments"].values()
    [after] = score_file("responses.jsonl", make.judges_config(), "unfinished_score")["environments"].values()
    assert (before["reward"]["scored"], after["reward"]["scored"]) == (2, 4)
    assert all("Assistant: 1" in json.dumps(body) for body in server.requests)


def test_rescoring_grades_the_last_drafts_and_keeps_the_labels(server):
    score_file("run", make.config(judge=make.POINTWISE), "again")
    assert sorted(step.response for step in read_steps("again")) == sorted(a for *_, a in EXPECTED["run"]["answers"])
    with closing(connect("again")) as db:
        assert [label[1:] for label in read_labels(db)] == [Label(*each)[1:] for each in EXPECTED["run"]["labels"]]


def test_a_saved_fit_gives_the_same_reward():
    judge = JudgeReward(ScriptedBackend(make.model), calibration="fit.yaml")
    assert judge.score("6 × 7?", "41").reward == EXPECTED["fitted"] != 4 / 9
