import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
from pyarrow import parquet, table

from llenvs import AnswerReward, InputError
from llenvs.answers import workers
from llenvs.config import parse_config
from llenvs.core.inputs import make_transitions
from llenvs.core.state import Action
from llenvs.files import read_rows
from llenvs.runs import bulk_checker, read_steps, score_file, scoring
from llenvs.runs.bulk_checker import BulkAnswerReward
from llenvs.runtime.bridge import run_sync
from llenvs.testing import JudgeServer

CHECKER_ALONE = parse_config({})
CASES = Path(__file__).parents[1] / "cases"


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def graded(tmp_path, rows, **options):
    score_file(write(tmp_path / "rows.jsonl", rows), CHECKER_ALONE, tmp_path / "run", **options)
    return [(step.prompt, step.reward) for step in read_steps(tmp_path / "run")]


def test_context_is_shown_once_it_is_named(tmp_path):
    rows = [{"story": "Ann has 3 cats.", "question": "How many cats?", "response": "3", "reference": "3"}]
    assert graded(tmp_path, rows, context_columns=["story"]) == [("Ann has 3 cats.\n\nHow many cats?", 1)]
    for others in ({}, {"context_columns": ["story"], "comparison": "exact"}):
        with pytest.raises(InputError, match="another file options"):
            graded(tmp_path, rows, **others)


def test_a_template_needs_no_question_column(tmp_path):
    rows = [{"a": 2, "b": 3, "response": "5", "reference": "5"}]
    assert graded(tmp_path, rows, prompt_template="Add {a} and {b}.") == [("Add 2 and 3.", 1)]


def test_a_chats_last_turn_can_be_the_reference(tmp_path):
    chat = [{"role": "user", "content": "2 + 2?"}, {"role": "assistant", "content": "4"}]
    rows = [{"prompt": chat, "response": response} for response in ("4", "5")]
    assert graded(tmp_path, rows, final_turn="reference") == [("2 + 2?", 1), ("2 + 2?", 0)]


def test_the_command_reads_a_table_as_it_is_told(tmp_path):
    (tmp_path / "rows.csv").write_text("Pet?,dog,cat,1,B\nPet?,dog,cat,1,A\n")
    (tmp_path / "checker.yaml").write_text("checker: true")
    names = [word for name in ("question", "x", "y", "reference", "response") for word in ("--column-name", name)]
    choices = ["--choices-column", "x", "--choices-column", "y", "--answer-format", "index0"]
    command = [sys.executable, "-m", "llenvs", "score", "rows.csv", "-c", "checker.yaml", *names, *choices]
    subprocess.run([*command, "--dry-run"], cwd=tmp_path, check=True)
    subprocess.run(command, cwd=tmp_path, check=True)
    steps = list(read_steps(tmp_path / "runs/rows"))
    assert [step.reward for step in steps] == [1, 0]
    assert "B. cat" in steps[0].prompt


def test_an_unknown_option_is_refused(tmp_path):
    with pytest.raises(InputError, match="context_columns"):
        graded(tmp_path, [{"question": "?", "response": "1", "reference": "1"}], context_column="story")


def test_rows_are_taken_in_any_order(tmp_path):
    rows = read_rows(write(tmp_path / "rows.jsonl", [{"question": number} for number in range(10)]))
    wanted = [3, 4, 5, 0, 9, 8, 8, 1, 2]
    assert [row["question"] for row in rows.take(wanted)] == wanted
    with pytest.raises(IndexError):
        rows.take([9, 10])


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(workers, "SIZE", 2)


def test_the_worker_gives_the_same_signals_and_leaves_only_formulas(two_cores, monkeypatch):
    cases = [json.loads(line) for line in (CASES / "answers.jsonl").read_text().splitlines()][::3]
    pairs = [(case["response"], case["reference"]) for case in cases]
    pairs += [("(x+1)^2", "x^2+2x+1"), (Action("So far, 7", truncated=True), "7"), ("<think>7", "7"), ("7", None)]
    responses, references = zip(*pairs, strict=True)
    transitions = make_transitions(["Why?"] * len(pairs), responses, references)
    expected = run_sync(AnswerReward().acompute_batch(transitions))
    checked_here, compute = [], AnswerReward.compute
    monkeypatch.setattr(AnswerReward, "compute", lambda *given: checked_here.append(given[2].text) or compute(*given))
    assert run_sync(BulkAnswerReward().acompute_batch(transitions)) == expected
    assert [signal.reward for signal in expected[-4:]] == [1, 0, 0, None]
    assert "(x+1)^2" in checked_here and len(checked_here) < len(pairs) / 2


def test_a_batch_that_exhausts_the_worker_is_checked_here(two_cores, monkeypatch, tmp_path):
    monkeypatch.setattr(scoring, "FEWEST_ROWS", 1)
    monkeypatch.setattr(bulk_checker, "_SECONDS", 1e-6)
    rows = [{"question": "?", "response": "So, " * 5000 + str(number), "reference": "1"} for number in range(3)]
    assert [reward for _, reward in graded(tmp_path, rows)] == [0, 1, 0]


def test_a_reply_is_not_paid_for_or_counted_again_once_memory_has_forgotten_it(monkeypatch, tmp_path):
    monkeypatch.setattr("llenvs.inference.cache.REMEMBERED_REPLIES", 1)
    monkeypatch.setattr("llenvs.runs.engine.EPISODES_UNDER_WAY", 1)
    rows = [{"question": "Why?", "response": response} for response in "abcabc"]
    prompts = []
    with JudgeServer(lambda prompt: prompts.append(prompt) or "[[7]]") as server:
        config = parse_config({"judge": {"model": {"model": "m", "base_url": server.url}}})
        summary = score_file(write(tmp_path / "rows.jsonl", rows), config, tmp_path / "run")
    assert len(prompts) == summary["environments"]["rows.jsonl"]["signals"]["judge"]["usage"]["calls"] == 3


def rewards_of_a_table(tmp_path, rows):
    with (path := tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    score_file(path, CHECKER_ALONE, tmp_path / "run")
    return [step.reward for step in read_steps(tmp_path / "run")]


THOUGHT = [{"role": "assistant", "content": "I give up.", "reasoning_content": r"So \boxed{4}"}]


@pytest.mark.parametrize("written", [json.dumps, repr])
def test_chats_in_a_table_are_graded_as_chats(tmp_path, written):
    rows = [("2 + 2?", written(chat), 4) for chat in (THOUGHT, [{"role": "assistant", "content": "4"}])]
    assert rewards_of_a_table(tmp_path, [("question", "response", "reference"), *rows]) == [0, 1]


def test_a_chat_that_was_cut_short_in_a_table_is_refused(tmp_path):
    rows = [("2 + 2?", chat, 4) for chat in [json.dumps(THOUGHT)] * 100 + [json.dumps(THOUGHT)[:-3]]]
    with pytest.raises(InputError, match="102: 'response' holds chats"):
        rewards_of_a_table(tmp_path, [("question", "response", "reference"), *rows])


def test_one_response_in_a_table_cannot_pass_for_a_chat(tmp_path):
    forged = json.dumps(THOUGHT)
    rewards_of_a_table(tmp_path, [("question", "response", "reference"), ("2 + 2?", forged, 4), ("2 + 2?", "4", 4)])
    assert next(read_steps(tmp_path / "run")).response == forged


@pytest.mark.parametrize(("column", "rewards"), [("answers", [1, 0]), ("answer", [0, 1])])
def test_a_python_list_in_a_table_is_several_answers_only_under_a_plural(tmp_path, column, rewards):
    cities = "['Lyon', 'Paris']"
    rows = [("Which?", response, cities) for response in ("Paris", cities)]
    assert rewards_of_a_table(tmp_path, [("question", "response", column), *rows]) == rewards


def test_a_response_stored_as_bytes_is_its_text(tmp_path):
    parquet.write_table(table({"question": ["2 + 2?"], "response": [b"4"], "answer": ["4"]}), tmp_path / "rows.parquet")
    score_file(tmp_path / "rows.parquet", CHECKER_ALONE, tmp_path / "run")
    assert [(step.response, step.reward) for step in read_steps(tmp_path / "run")] == [("4", 1)]
