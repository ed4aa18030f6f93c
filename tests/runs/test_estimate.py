import json
import random
import socket
import subprocess
import sys

import pytest

from llenvs import InputError
from llenvs.config import parse_config
from llenvs.runs import estimate, estimate_file, estimate_run, run, score_file
from llenvs.testing import JudgeServer

PRICES = {"input": 2.0, "output": 10.0}
MODEL = {"model": "some-model", "prices": PRICES}
JUDGE = {"model": MODEL}


@pytest.fixture
def write(tmp_path):
    def write(rows):
        (path := tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    return write


@pytest.fixture
def rows(write):
    """Three questions with four responses each, one of them right."""
    question = "What is left when a number is taken away from itself, if that number is"
    return write(
        {"question": f"{question} {n // 4}?", "response": f"First.\n\nSo <answer>{n % 4}</answer>", "answer": 0}
        for n in range(12)
    )


def test_an_estimate_warns_of_no_verdict_that_it_made_up(rows, caplog):
    estimate_file(rows, parse_config({"judge": {**JUDGE, "template": "helpfulness"}}))
    assert not caplog.text


def holds(line, usage):
    return all(line[figure][0] <= used <= line[figure][1] for figure, used in usage.items())


@pytest.mark.parametrize(
    ("judge", "calls"),
    [
        (JUDGE, [12, 12]),
        ({**JUDGE, "template": "correctness", "scoring": "expected"}, [12, 12]),
        ({**JUDGE, "scoring": "expected"}, [12, 12]),
        ({**JUDGE, "verdict_format": "json"}, [12, 12]),
        ({**JUDGE, "template": "Rate {question} {response}", "score_range": [50, 100]}, [12, 12]),
        ({**JUDGE, "gate": {}}, [3, 3]),
        ({**JUDGE, "type": "steps"}, [15, 24]),
        ({**JUDGE, "type": "pairwise"}, [24, 24]),
        ({**JUDGE, "type": "group"}, [3, 3]),
        ({**JUDGE, "type": "group", "method": "tournament"}, [36, 36]),
        ({**JUDGE, "type": "rubric", "criteria": ["Short.", "Kind."], "calls": "each"}, [24, 24]),
        ({**JUDGE, "type": "rubric", "criteria": ["Short.", "Kind."], "score_range": [1, 5]}, [12, 12]),
        ({"type": "panel", "judges": [JUDGE, {**JUDGE, "template": "helpfulness"}]}, [24, 24]),
        ({"type": "cascade", "stages": [JUDGE, {**JUDGE, "template": "helpfulness"}]}, [12, 24]),
    ],
)
def test_each_way_of_judging_counts_its_own_calls(rows, judge, calls):
    assert estimate_file(rows, parse_config({"judge": judge}))["total"]["calls"] == calls


def test_the_range_holds_what_a_run_then_takes(rows, tmp_path):
    with JudgeServer("It is a fair answer, though it shows no work at all. [[6]]") as server:
        model = {**MODEL, "base_url": server.url}
        environments = [{"name": str(rows), "adapter": "huggingface"}]
        policy = {"model": {**model, "model": "policy"}, "inference": {"temperature": 1}, "samples": 2}
        config = parse_config({"judge": {"model": model}, "environments": environments, **policy})
        for_file, for_run = estimate_file(rows, config), estimate_run(config)
        assert not server.requests
        (scored,) = score_file(rows, config, tmp_path / "scored")["environments"].values()
        (played,) = run(config, tmp_path / "played")["environments"].values()
    assert holds(for_file["judges"][0], scored["signals"]["judge"]["usage"])
    assert holds(for_run["policy"], played["policy_usage"])
    assert (for_file["policy"], for_run["episodes"], for_run["policy"]["calls"]) == (None, 24, [24, 24])
    assert played["signals"]["judge"]["usage"]["cost"] <= for_run["judges"][0]["cost"][1]


def test_refinement_ranges_from_one_turn_to_all_and_the_judge_reads_the_longest_response():
    environments = [{"name": "leg_counting", "size": 500, "seed": 1}]
    settings = {"model": MODEL, "inference": {"max_tokens": 4000}, "iterative": {"max_turns": 3}}
    found = estimate_run(parse_config({"environments": environments, "judge": JUDGE, **settings}))
    assert found["policy"]["calls"] == found["judges"][0]["calls"] == [500, 1500]
    assert found["policy"]["completion_tokens"][1] == 1500 * 4000
    assert 1500 * 4000 < found["judges"][0]["prompt_tokens"][1] < 1500 * 5000


def test_prices_are_listed_given_halved_or_said_to_be_unknown(rows):
    models = {
        "given": MODEL,
        "listed": {"backend": "anthropic", "model": "claude-haiku-4-5"},
        "local": {"backend": "local", "model": "no/such-model"},
        "unknown": {"model": "home-made"},
    }
    config = parse_config({"judge": [{"name": name, "model": model} for name, model in models.items()]})
    found = estimate_file(rows, config)
    given, listed, local, unknown = found["judges"]
    for line, (reading, writing) in ((given, (2, 10)), (listed, (1, 5))):
        tokens = zip(line["prompt_tokens"], line["completion_tokens"], strict=True)
        assert line["cost"] == pytest.approx([(read * reading + written * writing) / 1e6 for read, written in tokens])
    assert (local["cost"], unknown["cost"], found["unpriced"]) == ([0, 0], None, ["home-made"])
    assert found["total"]["cost"][1] == pytest.approx(given["cost"][1] + listed["cost"][1])
    halved = estimate_file(rows, config, batch=True)["total"]["cost"]
    assert halved == pytest.approx([end / 2 for end in found["total"]["cost"]])
    assert estimate_file(rows, parse_config({"judge": {"model": models["unknown"]}}))["total"]["cost"] is None


def test_a_sample_of_a_large_file_bounds_the_whole(write, monkeypatch):
    draw = random.Random(1)
    path = write({"question": f"Q{n}", "response": "word " * int(draw.lognormvariate(5, 1) + 1)} for n in range(1000))
    config = parse_config({"judge": JUDGE})
    low, high = estimate_file(path, config)["total"]["prompt_tokens"]
    monkeypatch.setattr(estimate, "SAMPLED_ROWS", 200)
    found = estimate_file(path, config)["total"]
    assert found["calls"] == [1000, 1000]
    assert 0.8 * low < found["prompt_tokens"][0] < low < high < found["prompt_tokens"][1] < 1.2 * high
    part = estimate_file(path, config, sample=0.1)
    assert 70 < part["episodes"] == part["total"]["calls"][1] < 130


def test_nothing_is_called_or_written(rows, tmp_path, monkeypatch):
    (tmp_path / "costly.py").write_text("def reward(response):\n    raise AssertionError")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("A connection was made."))
    model = {"model": "gpt-6-luna", "api_key_env": "UNSET_KEY", "cache": "a.db"}
    judge = {"model": model, "log": "b.db", "cache": "c.db", "gate": {"signal": "reward"}}
    found = estimate_file(rows, parse_config({"judge": judge, "rewards": ["costly:reward"]}))
    assert found["total"]["calls"] == [0, 12]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["costly.py", "rows.jsonl"]


def test_vetoes_are_counted_and_the_user_s_are_not_called(rows, tmp_path, monkeypatch):
    (tmp_path / "strict.py").write_text("def safe(response):\n    raise AssertionError")
    monkeypatch.syspath_prepend(tmp_path)
    vetoes = [{"model": {**MODEL, "model": "guard"}, "log": str(tmp_path / "veto.db")}, "strict:safe"]
    rewards = [{"path": "strict:safe", "name": "own", "bounds": [0, 1]}]
    found = estimate_file(rows, parse_config({"judge": JUDGE, "vetoes": vetoes, "rewards": rewards}))
    assert [(line["name"], line["calls"]) for line in found["judges"]] == [("judge", [12, 12]), ("veto", [12, 12])]
    assert not (tmp_path / "veto.db").exists()


def test_duplicates_are_paid_once_at_the_low_end_unless_the_cache_is_off(write):
    path = write([{"question": "Q?", "response": "R"}] * 5)
    judges = [JUDGE, {**JUDGE, "cache": False}, {"model": {**MODEL, "cache": False}}, {**JUDGE, "cache": True}]
    calls = [estimate_file(path, parse_config({"judge": judge}))["total"]["calls"] for judge in judges]
    assert calls == [[1, 5], [5, 5], [5, 5], [1, 5]]


def test_a_bad_row_is_named(write):
    with pytest.raises(InputError, match="2"):
        estimate_file(write([{"question": "Q", "response": "R"}, {"question": "Q"}]), parse_config({"judge": JUDGE}))


def test_the_command_line(rows, tmp_path):
    environments = [{"name": str(rows), "adapter": "huggingface"}]
    config = {"environments": environments, "model": {"model": "home-made"}, "judge": JUDGE, "budget": 0.001}
    (tmp_path / "config.yaml").write_text(json.dumps(config))

    def llenvs(*arguments):
        command = [sys.executable, "-m", "llenvs", *arguments, "--dry-run"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    shown = llenvs("run", "config.yaml")
    assert "No price is known for home-made" in shown and "budget of $0.001" in shown
    printed = json.loads(llenvs("score", rows, "-c", "config.yaml", "--batch", "--json"))
    assert printed == estimate_file(rows, tmp_path / "config.yaml", batch=True)
    assert not (tmp_path / "runs").exists()
