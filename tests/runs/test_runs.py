import json
import math
import random
import resource
import shutil
import signal
import sqlite3
import statistics
import subprocess
import sys
import time
import zlib
from collections import Counter
from contextlib import closing

import pytest
from scipy import stats

from llenvs import InputError, JudgeFailureError
from llenvs.config import parse_config
from llenvs.inference import Completion
from llenvs.runs import read_steps, run, score_file
from llenvs.testing import Fault, JudgeServer


def model(prompt):
    """Both policy and judge. Replies depend on the prompt alone."""
    number = zlib.crc32(prompt.encode())
    return f"[[{number % 10 + 1}]]" if "candidate_response" in prompt else f"<answer>{number % 300}</answer>"


def settings(server, size=10, **more):
    where = {"model": "gpt-6-luna", "base_url": server.url, "api_key": "sk-secret-0123456789", "max_retries": 0}
    return {"model": where, "judge": {"model": where}, "environments": [{"name": "leg_counting", "size": size}], **more}


def only(summary):
    [environment] = summary["environments"].values()
    return environment


def results(folder):
    return [(s.episode, s.turn, s.response, s.reward, s.failed) for s in read_steps(folder, calls=False)]


def command(*words):
    return [sys.executable, "-m", "llenvs", *map(str, words)]


def llenvs(*words, **options):
    return subprocess.run(command(*words), capture_output=True, text=True, **options)


@pytest.fixture
def server():
    with JudgeServer(model) as running:
        yield running


def test_a_run_stores_everything_but_the_key(server, tmp_path):
    summary = run(parse_config(settings(server)), tmp_path)
    steps = list(read_steps(tmp_path))
    assert [step.task_index for step in steps] == list(range(10))
    calls = [step.signals[1].calls[0] for step in steps]
    assert all(model(call["prompt"]) == call["reply"] for call in calls)

    scores, judge = [step.signals[1].reward for step in steps], only(summary)["signals"]["judge"]
    assert (judge["scored"], judge["total"], judge["mean"]) == (10, 10, pytest.approx(statistics.mean(scores)))
    assert judge["interval"] == pytest.approx(stats.ttest_1samp(scores, 0).confidence_interval(), abs=1e-5)
    assert judge["usage"]["cost"] == pytest.approx(sum(call["cost"] for call in calls))
    right = sum(step.signals[0].reward == 1 for step in steps)
    wilson = stats.binomtest(right, 10).proportion_ci(method="wilson")
    assert only(summary)["signals"]["correctness"]["interval"] == pytest.approx(wilson, abs=1e-5)

    assert json.loads((tmp_path / "summary.json").read_text()) == summary
    assert b"sk-secret" not in b"".join(file.read_bytes() for file in tmp_path.iterdir())


def test_samples_of_one_task_are_separate_draws_but_count_as_one_for_the_interval(server, tmp_path):
    single = only(run(parse_config(settings(server)), tmp_path / "one"))
    before = len(server.requests)
    several = only(run(parse_config(settings(server, samples=4, inference={"temperature": 1})), tmp_path / "four"))
    assert len(server.requests) - before == 40 + 10
    assert several["reward"]["scored"] == 40
    assert several["reward"]["interval"] == pytest.approx(single["reward"]["interval"], abs=1e-5)


def test_judging_starts_before_generation_ends(tmp_path):
    with JudgeServer(model, latency=0.02) as server:
        config = settings(server, size=40)
        config["model"] = {**config["model"], "max_concurrency": 2}
        run(parse_config(config), tmp_path)
    judged = ["candidate_response" in json.dumps(body) for body in server.requests]
    assert sum(judged[:40]) > 10


def test_failed_judgments_are_not_averaged_and_are_tried_again(tmp_path):
    unlucky, healed = set(), False

    def flaky(prompt):
        """It fails on two tasks, whatever the response."""
        task, judging, _ = prompt.partition("<candidate_response>")
        if judging and len(unlucky) < 2:
            unlucky.add(task)
        return Fault(400, "Malformed.") if task in unlucky and not healed else model(prompt)

    with JudgeServer(flaky) as server:
        config = parse_config(settings(server, inference={"temperature": 1}))
        judge = only(run(config, tmp_path))["signals"]["judge"]
        scored = [step.signals[1].reward for step in read_steps(tmp_path) if not step.failed]
        assert (judge["scored"], judge["failed"], judge["mean"]) == (8, 2, pytest.approx(statistics.mean(scored)))
        healed, before = True, len(server.requests)
        assert only(run(config, tmp_path))["reward"]["scored"] == 10
    assert len(server.requests) == before + 2 and len(results(tmp_path)) == 10


def test_a_policy_failure_is_no_wrong_answer_and_cut_off_answers_are_counted(tmp_path):
    replies = [Fault(400, "Malformed."), Completion("It is", "length")]
    with JudgeServer(lambda prompt: replies.pop() if replies else model(prompt)) as server:
        environment = only(run(parse_config(settings(server, judge=None)), tmp_path))
    assert (environment["signals"]["correctness"]["scored"], environment["signals"]["policy"]["failed"]) == (9, 1)
    assert environment["truncated_rate"] == 0.1


@pytest.mark.parametrize(("fault", "message"), [(Fault(400), "of its last"), (Fault(401), "Check api_key")])
def test_a_run_stops_on_a_dead_judge(tmp_path, fault, message):
    server = JudgeServer(lambda prompt: fault if "candidate_response" in prompt else "4")
    with server, pytest.raises(JudgeFailureError, match=message):
        run(parse_config(settings(server, size=50)), tmp_path)
    assert only(json.loads((tmp_path / "summary.json").read_text()))["reward"]["mean"] is None


def test_a_budget_stops_a_run_and_holds_across_restarts(server, tmp_path):
    for _ in range(2):
        with pytest.raises(JudgeFailureError, match="budget"):
            run(parse_config(settings(server, size=100, budget=0.002)), tmp_path)
    steps, first_requests = list(read_steps(tmp_path)), len(server.requests)
    stored = {step.prompt for step in steps if step.response}
    stored |= {step.signals[1].calls[0]["prompt"] for step in steps if not step.failed}
    environment = only(run(parse_config(settings(server, size=100, budget=1)), tmp_path))
    asked = [body["messages"][-1]["content"] for body in server.requests]
    assert environment["reward"]["scored"] == 100 and len(set(asked)) == 200 > first_requests
    # A call that was in flight when the run stopped is made again, but no stored one is.
    assert stored and stored <= set(asked[:first_requests]) and stored.isdisjoint(asked[first_requests:])


def test_a_changed_config_or_file_is_refused(server, tmp_path):
    run(parse_config(settings(server)), tmp_path / "run")
    config = settings(server)
    config["judge"]["template"] = "safety"
    with pytest.raises(InputError, match=r"another judge\.template"):
        run(parse_config(config), tmp_path / "run")
    for response in ("4", "5"):
        (tmp_path / "rows.csv").write_text(f"question,response\n2+2?,{response}\n")
        if response == "4":
            score_file(tmp_path / "rows.csv", parse_config(config), tmp_path / "scored")
    with pytest.raises(InputError, match="another data file"):
        score_file(tmp_path / "rows.csv", parse_config(config), tmp_path / "scored")


def test_the_summary_of_an_iterative_run_gives_the_score_by_turn(tmp_path):
    rows = tmp_path / "rows.csv"
    rows.write_text("question,answer\neasy,1\nhard,2\n")
    with JudgeServer(lambda prompt: "<answer>2</answer>" if "<answer>1" in prompt else "<answer>1</answer>") as server:
        environments = [{"name": str(rows), "adapter": "huggingface"}]
        config = settings(server, judge=None, iterative={"max_turns": 3, "discount": 1}, environments=environments)
        environment = only(run(parse_config(config), tmp_path / "run"))
    assert [(turn["mean"], turn["playing"]) for turn in environment["by_turn"]] == [(0.5, 2), (1, 1)]
    assert environment["reward"]["mean"] == 1


def test_a_response_column_named_answer_is_not_its_own_reference(server, tmp_path):
    (tmp_path / "rows.csv").write_text("question,answer\n2+2?,5\n")
    done = llenvs(
        "score",
        "rows.csv",
        "--response-column",
        "answer",
        "--model",
        "m",
        "--base-url",
        server.url,
        "--json",
        cwd=tmp_path,
    )
    assert list(only(json.loads(done.stdout))["signals"]) == ["judge"]


def test_scoring_a_sample_flags_low_scores_and_leaves_the_rest_unscored(server, tmp_path):
    (tmp_path / "rows.jsonl").write_text("".join(f'{{"question": "Q", "response": "r{n}"}}\n' for n in range(1000)))
    config = parse_config(settings(server))
    first, second = (
        score_file(tmp_path / "rows.jsonl", config, tmp_path / n, sample=0.05, flag_below=0.5) for n in "ab"
    )
    assert first == second and 30 < only(first)["reward"]["scored"] == len(server.requests) / 2 < 70
    low = {step.task_index for step in read_steps(tmp_path / "a") if step.reward < 0.5}
    assert {row["task_index"] for row in first["flagged"]} == low != set()


def heed_ctrl_c():
    """A background job inherits it as ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def stored_calls(folder):
    with closing(sqlite3.connect(folder / "run.db")) as database:
        return database.execute("SELECT count(*) FROM replies").fetchone()[0]


def test_a_run_killed_at_20_moments_ends_like_an_unbroken_one(tmp_path):
    (tmp_path / "rows.csv").write_text("question,answer\n" + "".join(f"q{n},{n}\n" for n in range(400)))
    draw, target = random.Random(0), math.inf
    # The server stalls past each round's target, so that a slow test cannot let the run finish.
    with JudgeServer(
        model, latency=lambda: draw.uniform(0, 0.01) if len(server.requests) < target + 8 else 60
    ) as server:
        config = settings(
            server, environments=[{"name": "rows.csv", "adapter": "huggingface"}], inference={"temperature": 1}
        )
        config["model"]["max_concurrency"] = 4
        (tmp_path / "config.yaml").write_text(json.dumps(config))
        unbroken = run(tmp_path / "config.yaml", tmp_path / "unbroken")
        words, moments = ("run", tmp_path / "config.yaml", "--out", tmp_path / "broken"), random.Random(1)
        for round_number in range(20):
            target = len(server.requests) + moments.randint(1, 24)
            with subprocess.Popen(command(*words), stderr=subprocess.PIPE, preexec_fn=heed_ctrl_c) as process:
                while len(server.requests) < target and process.poll() is None:
                    time.sleep(0.001)
                process.send_signal(signal.SIGKILL if round_number % 5 else signal.SIGINT)
                assert b"Traceback" not in process.stderr.read()
            assert process.returncode in (-signal.SIGKILL, 130)
        target = math.inf
        stored, before = stored_calls(tmp_path / "broken"), len(server.requests)
        assert stored > 0 and llenvs(*words).returncode == 0
        assert len(server.requests) - before == 800 - stored
    assert results(tmp_path / "broken") == results(tmp_path / "unbroken")
    assert json.loads((tmp_path / "broken/summary.json").read_text()) == unbroken


def test_a_full_disk_stops_the_run_and_the_same_command_finishes_it(server, tmp_path):
    (tmp_path / "rows.csv").write_text("question,response\n" + "".join(f"Q,r{n} {'x' * 2000}\n" for n in range(400)))
    words = "score", "rows.csv", "--model", "m", "--base-url", server.url
    full = llenvs(
        *words, cwd=tmp_path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
    )
    assert full.returncode == 1 and "Cannot write" in full.stderr and "Traceback" not in full.stderr
    assert "400/400" in llenvs(*words, cwd=tmp_path).stdout
    assert Counter(Counter(episode for episode, *_ in results(tmp_path / "runs/rows")).values()) == {1: 400}


def test_the_command_line_shows_verdicts_and_keeps_model_text_from_the_terminal(tmp_path):
    with JudgeServer(lambda prompt: "[[10]]" if "candidate_response" in prompt else "\x1b[2J[/bold]") as server:
        (tmp_path / "job.yaml").write_text(json.dumps(settings(server, size=3)))
        done = llenvs("run", "job.yaml", "--show", cwd=tmp_path)
    assert done.returncode == 0 and "\x1b" not in done.stdout
    assert done.stdout.count("judge 1.000") == 3 and "95% interval" in done.stdout and "3/3" in done.stdout
    assert math.isclose(only(json.loads((tmp_path / "runs/job/summary.json").read_text()))["reward"]["mean"], 1)


def test_the_command_line_marks_what_only_the_judge_accepts_and_ends_on_a_command_that_views_the_run(tmp_path):
    (tmp_path / "tasks.csv").write_text("question,answer\nLegs of a spider?,8\nLegs of a hen?,2\nLegs of a cow?,4\n")
    answers = {"spider": "It walks on eight legs.", "hen": "The answer is 2.", "cow": "The answer is 5."}

    def reply(prompt):
        if "candidate_response" in prompt:
            return "[[No]]" if "is 5" in prompt else "[[Yes]]"
        return next(answer for animal, answer in answers.items() if animal in prompt)

    with JudgeServer(reply) as server:
        model = {"model": "m", "base_url": server.url}
        judge, tasks = {"model": model, "template": "reference_match"}, {"name": "tasks.csv", "adapter": "huggingface"}
        (tmp_path / "job.yaml").write_text(json.dumps({"model": model, "judge": judge, "environments": [tasks]}))
        shown = llenvs("run", "job.yaml", "--show", "--out", "my run", cwd=tmp_path).stdout
    (marked,) = [block for block in shown.split("\n\n") if "<--" in block]
    assert "only the judge" in marked and "Legs of a spider?" in marked and "It walks on eight legs." in marked
    command = shown.splitlines()[-1].partition("run: ")[2]
    subprocess.run(f"{command} --html page.html", shell=True, check=True, cwd=tmp_path)
    assert (tmp_path / "page.html").exists()


@pytest.mark.parametrize(("folder", "warns"), [("site-packages", False), ("mine", True)])
def test_a_syntax_warning_is_shown_only_for_the_users_own_code(tmp_path, monkeypatch, folder, warns):
    (tmp_path / folder).mkdir()
    (tmp_path / folder / "untidy.py").write_text("def reward(response):\n    return float(response is 'x')\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / folder), prepend=":")
    (tmp_path / "job.yaml").write_text("rewards: ['untidy:reward']")
    (tmp_path / "rows.csv").write_text("question,response\nQ,R\n")
    done = llenvs("score", "rows.csv", "--config", "job.yaml", cwd=tmp_path)
    assert done.returncode == 0 and ("SyntaxWarning" in done.stderr) == warns


def test_list():
    listed = json.loads(llenvs("list", "--json").stdout)
    assert "leg_counting" in listed["environments"]["reasoning_gym"] and "reference_match" in listed["templates"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("rnu", "Did you mean 'run'"),
        ("run absent.yaml", "absent.yaml"),
        ("run keyless.yaml", "Set OPENAI_API_KEY"),
        ("score rows.csv", "No judge"),
        ("score rows.csv --model m", "Columns found: 'question', 'text'"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, words, message):
    (tmp_path / "keyless.yaml").write_text("model: {model: m}\nenvironments: [{name: leg_counting}]")
    (tmp_path / "rows.csv").write_text("question,text\nQ,R\n")
    done = llenvs(*words.split(), cwd=tmp_path)
    assert done.returncode and not done.stdout
    assert message in done.stderr and len(done.stderr.splitlines()) == 1


def test_a_run_whose_folder_was_deleted_starts_again(server, tmp_path):
    for _ in range(2):
        assert only(run(parse_config(settings(server)), tmp_path / "run"))["reward"]["scored"] == 10
        shutil.rmtree(tmp_path / "run")


def test_a_cache_file_does_not_replay_the_policys_draws_in_another_run(server, tmp_path):
    config = settings(server, inference={"temperature": 1}, judge=None)
    config["model"]["cache"] = str(tmp_path / "cache.db")
    for name in "ab":
        run(parse_config(config), tmp_path / name)
    assert len(server.requests) == 20


def test_a_row_that_no_reward_applies_to_is_not_flagged_as_low(tmp_path):
    (tmp_path / "rows.csv").write_text("question,response,answer\n2 + 2?,5,4\nA poem?,Roses.,\n")
    summary = score_file(tmp_path / "rows.csv", parse_config({}), tmp_path / "run", flag_below=0.5)
    assert summary["flagged"] == [{"task_index": 0, "reward": 0}]
