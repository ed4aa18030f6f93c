import json
import math
import os
import re
from collections import defaultdict
from contextlib import closing
from itertools import combinations
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
from scipy import stats

from llenvs import Action, InputError, JudgeGate, RubricJudge, environment_registry
from llenvs.analysis.breakdown import MOST_VALUES, Breakdown
from llenvs.analysis.score_table import read_scores
from llenvs.analysis.statistics import paired_p_value
from llenvs.analysis.summary import summarize
from llenvs.answers import AnswerReward
from llenvs.cli.diff import diff as print_diff
from llenvs.cli.report import print_summary
from llenvs.config import parse_config
from llenvs.inference.errors import OverloadedError
from llenvs.quality import diff
from llenvs.runs import run, score_file
from llenvs.store import connect
from llenvs.testing import JudgeServer, ScriptedBackend

IFBENCH = Path(os.environ.get("LLENVS_DATA", "missing"), "ifbench.jsonl")


def only(summary):
    [environment] = summary["environments"].values()
    return environment


def written(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def scored(tmp_path, rows, name="run", **options):
    return only(score_file(written(tmp_path / f"{name}.jsonl", rows), parse_config({}), tmp_path / name, **options))


def attempt(task, right, **columns):
    return {"question": f"Task {task}?", "reference": "1", "response": "1" if right else "2", **columns}


def means(figures):
    return {value: (each["episodes"], each["reward"]["mean"]) for value, each in figures.items()}


def play(env, answers):
    states = [env.reset(options={"task_index": index})[0] for index in answers]
    env.step_batch(states, [Action(text) for text in answers.values()])


def test_a_scored_file_is_broken_down_by_its_usual_columns_and_named_ones(tmp_path):
    rows = [
        attempt(0, True, Subject="algebra", level=10, tags=["short", "word", "word"], info={"by": "x"}),
        attempt(1, False, Subject="algebra", level=2.0, tags="short, odd", info={"by": "y"}),
        attempt(2, False, Subject="geometry", level=0, tags='["odd"]', category="long " * 50, unnamed="z"),
        attempt(3, True, Subject=None, level="", tags={"language": "de"}),
    ]
    by = scored(tmp_path, rows, tag_columns=["info.by"])["by"]
    assert list(by) == ["level", "info.by", "language", "subject", "tags"]
    assert list(means(by["level"]).items()) == [("0", (1, 0)), ("2", (1, 0)), ("10", (1, 1))]
    assert means(by["subject"]) == {"algebra": (2, 0.5), "geometry": (1, 0)}
    assert means(by["tags"]) == {"odd": (2, 0), "short": (2, 0.5), "word": (1, 1)}
    assert means(by["info.by"]) == {"x": (1, 1), "y": (1, 0)}
    alone = scored(tmp_path, rows[:2], "alone")
    assert by["subject"]["algebra"]["reward"].items() <= alone["reward"].items()
    with pytest.raises(InputError, match="tag columns"):
        scored(tmp_path, rows[:2], "alone", tag_columns=["info.by"])
    with pytest.raises(InputError, match="Did you mean 'unnamed'"):
        scored(tmp_path, rows[2:], "typo", tag_columns=["unamed"])


def test_a_label_keeps_its_most_frequent_values(tmp_path):
    rows = [attempt(n, True, topic=f"t{n}") for n in range(MOST_VALUES + 9)] + [attempt(0, True, topic="usual")] * 2
    topics = scored(tmp_path, rows)["by"]["topic"]
    assert len(topics) == MOST_VALUES and "usual" in topics


def test_reasoning_gym_tasks_carry_their_data_set_and_level(tmp_path):
    parts = [{"name": "gcd", "level": 0}, {"name": "lcm", "level": 1}, "leg_counting"]
    env = environment_registry.get("composite", datasets=parts, size=20, log=tmp_path / "log.db")
    states = [env.start(index) for index in range(20)]
    play(env, {at: f"<answer>{s.reference}</answer>" * (s.metadata["dataset"] == "gcd") for at, s in enumerate(states)})
    by = only(summarize(tmp_path / "log.db"))["by"]
    assert {name: mean for name, (_, mean) in means(by["dataset"]).items()} == {"gcd": 1, "lcm": 0, "leg_counting": 0}
    assert by["level"] == {"0": by["dataset"]["gcd"], "1": by["dataset"]["lcm"]}


def test_steps_logged_after_the_scores_were_read_are_left_out(tmp_path):
    rows = [attempt(n, True, origin=f"s{n}") for n in range(3)]
    env = environment_registry.get(rows, "huggingface", tag_columns="origin", log=tmp_path / "log.db")
    play(env, {0: "1", 1: "2"})
    with closing(connect(tmp_path / "log.db")) as db:
        table = read_scores(db, env.name)
        play(env, {2: "1"})
        assert means(Breakdown(db, env.name, table).by_label()["origin"]) == {"s0": (1, 1), "s1": (1, 0)}


def test_pass_at_k_is_the_unbiased_estimator(tmp_path):
    passes = [0, 1, 3, 10]
    rows = [attempt(task, n < right, level=right) for n in range(10) for task, right in enumerate(passes)]
    figures = scored(tmp_path, rows)
    for k in range(1, 11):
        every_draw = [any(n < right for n in draw) for right in passes for draw in combinations(range(10), k)]
        assert figures["pass_at_k"][str(k)] == pytest.approx(fmean(every_draw))
    assert figures["by"]["level"]["3"]["pass_at_k"]["5"] == pytest.approx(11 / 12)
    assert figures["signals"]["correctness"]["pass_at_k"] == figures["pass_at_k"]
    large = scored(tmp_path, [attempt(0, n < 2) for n in range(200)], "large")["pass_at_k"]
    assert large["100"] == pytest.approx(1 - math.comb(198, 100) / math.comb(200, 100)) and large["200"] == 1


def test_pass_at_k_leaves_out_tasks_with_too_few_attempts(tmp_path):
    rows = [attempt(0, True), *[attempt(1, False)] * 2, attempt(2, True), attempt(2, False), attempt(3, False)]
    assert scored(tmp_path, rows)["pass_at_k"] == {"1": 0.375}
    assert scored(tmp_path, rows[:5], "most")["pass_at_k"] == {"1": 0.5, "2": 0.5}


def test_criteria_are_counted_through_a_gate_and_without_failures(tmp_path):
    def reply(prompt):
        if "outage" in prompt:
            return OverloadedError("Busy.")
        return json.dumps({name: {"score": "yes" if f"is-{name}" in prompt else "no"} for name in ("kind", "brief")})

    gate = JudgeGate(AnswerReward(), RubricJudge(ScriptedBackend(reply), ["kind", "brief"]), name="gated")
    rows = [attempt(n, True) for n in range(4)]
    env = environment_registry.get(rows, "huggingface", checker=False, extra_rewards=[gate], log=tmp_path / "log.db")
    play(env, {n: f"{text} <answer>1</answer>" for n, text in enumerate(["is-kind", "is-kind is-brief", "", "outage"])})
    criteria = only(summarize(tmp_path / "log.db"))["criteria"]["gated"]
    assert [(name, each["unmet"], each["scored"]) for name, each in criteria.items()] == [
        ("brief", 2, 3),
        ("kind", 1, 3),
    ]


@pytest.mark.skipif(not IFBENCH.exists(), reason="LLENVS_DATA has no ifbench.jsonl")
def test_the_rates_of_criteria_are_those_of_ifbench(tmp_path):
    rows = [json.loads(line) for line in IFBENCH.read_text().splitlines()]
    verdicts, own = defaultdict(list), []
    for number, row in enumerate(rows):
        for name, followed in zip(row["instruction_ids"], row["followed_strict"], strict=True):
            verdicts[name].append(followed)
        rubric = [{"name": name, "description": f"row {number}"} for name in row["instruction_ids"]]
        own.append({"prompt": row["prompt"], "response": row["response"], "rubric": rubric})

    def reply(prompt):
        followed = rows[int(re.search(r'"criterion_1" .*: row (\d+)', prompt)[1])]["followed_strict"]
        return json.dumps({f"criterion_{n}": {"score": "yes" if met else "no"} for n, met in enumerate(followed, 1)})

    with JudgeServer(reply) as server:
        model = {"model": "judge", "base_url": server.url, "api_key": "key"}
        config = parse_config({"judge": {"type": "rubric", "name": "rubric", "criteria": "rubric", "model": model}})
        figures = only(score_file(written(tmp_path / "rows.jsonl", own), config, tmp_path / "run"))
    found = {name: (each["met_rate"], each["scored"]) for name, each in figures["criteria"]["rubric"].items()}
    assert found == {name: (round(fmean(met), 10), len(met)) for name, met in verdicts.items()}


def test_p_values_match_the_sign_test_the_permutation_test_and_students():
    assert paired_p_value([1] * 30 + [-1] * 14 + [0] * 9, range(53)) == pytest.approx(stats.binomtest(30, 44).pvalue)
    changes = np.random.default_rng(0).normal(0.3, 1, 40)
    exact = stats.permutation_test([changes[:9]], np.mean, permutation_type="samples").pvalue
    assert paired_p_value(changes[:9], range(9)) == pytest.approx(exact)
    assert paired_p_value(changes, range(40)) == pytest.approx(stats.ttest_1samp(changes, 0).pvalue)
    assert [paired_p_value([1] * 50, [7, 9] * 25), paired_p_value([0], [0]), paired_p_value([], [])] == [0.5, 1, None]


@pytest.fixture
def two_logs(tmp_path):
    """The second policy also solves the hard tasks, and is kind in those alone."""
    judge = RubricJudge(
        ScriptedBackend(lambda p: json.dumps({"kind": {"score": "yes" if "Thanks" in p else "no"}})),
        ["kind"],
        name="rubric",
        weight=0,
    )
    for log, reply in (("a.db", "<answer>2</answer>"), ("b.db", "Thanks. <answer>1</answer>")):
        for name in ("sums", "legs"):
            rows = [attempt(f"{name} {n}", True, difficulty="[/hard]" if n % 2 else "easy") for n in range(8)]
            env = environment_registry.get(rows, "huggingface", extra_rewards=[judge], log=tmp_path / log)
            env.name = name
            for _ in range(2):
                play(env, {n: reply if n % 2 else "<answer>1</answer>" for n in range(8)})
    return tmp_path / "a.db", tmp_path / "b.db"


def test_a_diff_is_pooled_and_broken_down(two_logs):
    result = diff(*two_logs)
    sums, pooled = result["environments"]["sums"], result["pooled"]["signals"]["total"]
    assert (sums["signals"]["total"]["p_value"], pooled["p_value"]) == (2 / 2**4, 2 / 2**8)
    assert (pooled["n"], pooled["change"], result["pooled"]["pairs"]) == (16, 0.5, 16)
    changes = {value: each["signals"]["correctness"]["change"] for value, each in sums["by"]["difficulty"].items()}
    assert changes == {"[/hard]": 1, "easy": 0}
    assert [sums["criteria"]["rubric"]["kind"][key] for key in ("a", "b", "n")] == [0, 0.5, 8]


def test_the_commands_print_the_breakdowns(two_logs, capsys):
    print_summary(summarize(two_logs[1]))
    print_diff(*two_logs)
    printed = " ".join(capsys.readouterr().out.split())
    for line in ("pass@1 1.000, pass@2 1.000", "[/hard] 1.000 0.510 to 1.000 8/8", "kind 0.500 0.053 to 0.947 8/16"):
        assert line in printed
    assert "[/hard] 0.000 1.000 +1.000" in printed and re.search(
        r"All environments: 16 pairs .* 0\.008 8 0 16", printed
    )


def test_a_refinement_keeps_its_labels_also_when_it_is_judged_again(tmp_path):
    rows = [attempt(n, True, author=f"a{n}") for n in range(2)]
    tasks = {"name": str(written(tmp_path / "tasks.jsonl", rows)), "adapter": "huggingface", "context_columns": False}
    with JudgeServer(lambda prompt: "[[10]]" if "candidate_response" in prompt else "<answer>2</answer>") as server:
        model = {"model": "m", "base_url": server.url}
        environments = [{**tasks, "tag_columns": ["author"], "iterative": {"max_turns": 2}}]
        first = run(parse_config({"model": model, "environments": environments, "samples": 2}), tmp_path / "run")
        again = score_file(tmp_path / "run", parse_config({"judge": {"model": model}}), tmp_path / "again")
    assert means(only(first)["by"]["author"]) == {"a0": (2, 0), "a1": (2, 0)}
    assert means(only(again)["by"]["author"]) == {"a0": (2, 1), "a1": (2, 1)}
    assert only(first)["pass_at_k"] == {"1": 0, "2": 0}
