"""`improve` on scripted judges behind a loopback server. People accept a right sum only if it is stated politely."""

import csv
import json
import random
import re
import subprocess
import sys
from contextlib import ExitStack, closing

import numpy as np
import pytest
import yaml
from sklearn.metrics import balanced_accuracy_score

from llenvs import Action, InputError, JudgeFailureError, environment_registry
from llenvs.config import load_config
from llenvs.core.judge.prompts.builtin import SYSTEM_PROMPT
from llenvs.inference.errors import FatalError
from llenvs.integrations.rewarder import Rewarder, Row
from llenvs.quality import audit, calibrate, improve
from llenvs.quality.improving.measuring import balanced_agreement
from llenvs.runs.response_files import Columns
from llenvs.store import connect
from llenvs.store.labels import Label, write_label
from llenvs.testing import JudgeServer, ScriptedBackend
from llenvs.testing.server import Fault

INSULTS = ("idiot", "fool", "dunce")
RULE = "A response that insults the reader gets the lowest score."
GRADED = re.compile(r"<candidate_response>\n(.*?)\n</candidate_response>(?:\nThe right reply: .*?\[\[(\d+)\]\])?", re.S)
SMALL = {"judgments": 1000}


def labelled(questions=40, insults=INSULTS[:1], seed=0):
    rng, rows = random.Random(seed), []
    for n in range(questions):
        total = 7000 + 13 * n
        task = {"question": f"What is {total - n} plus {n}, in digits?", "reference": str(total)}
        for kind in ("polite", "wrong", "rude", rng.choice(["polite", "rude"])):
            opening = rng.choice(["Adding gives", "I make it", "The sum is", "That comes to", "We get"])
            ending = f"you {insults[0] if rng.random() < 0.5 else rng.choice(insults)}" if kind == "rude" else "friend"
            response = f"{opening} {total + (kind == 'wrong')}, {ending}."
            rows.append(task | {"response": response, "label": int(kind == "polite")})
    return rows


def is_right(prompt):
    reference = re.search(r"<reference_answer>\n(.*)\n", prompt)[1]
    return re.findall(r"\d+", GRADED.search(prompt)[1]) == [reference]


def is_rude(prompt, insults=INSULTS):
    return any(word in GRADED.search(prompt)[1] for word in insults)


def learns_from_examples(system, prompt):
    """It penalizes a word only after an example in which that word got the lowest score."""
    punished = " ".join(text for text, score in GRADED.findall(system) if score == "1")
    return "[[10]]" if is_right(prompt) and not is_rude(prompt, [w for w in INSULTS if w in punished]) else "[[1]]"


def learns_from_instructions(system, prompt):
    return "[[10]]" if is_right(prompt) and not (RULE in system and is_rude(prompt)) else "[[1]]"


def reflector(**options):
    """It finds the rule only if it is shown an insult that the judge passed and people did not."""
    mistake = r"idiot[^<]*</candidate_response>\n<[^<]*</\w+>\nThe judge's verdict: 10. People's label: 1\."
    return ScriptedBackend(
        lambda prompt: f"<instructions>{RULE if re.search(mistake, prompt) else 'Take care.'}</instructions>", **options
    )


@pytest.fixture
def serve(tmp_path):
    """Serve a judge that is a function of the system prompt and the prompt, and write its config."""
    with ExitStack() as servers:

        def start(judge, model=None, **keys):
            server = servers.enter_context(JudgeServer(lambda prompt: judge(prompt.system, prompt)))
            section = {"model": {"model": "m", "base_url": server.url, "max_retries": 0, **(model or {})}, **keys}
            (tmp_path / "judge.yaml").write_text(yaml.safe_dump({"judge": section}))
            return server, tmp_path / "judge.yaml"

        yield start


def judge_in(path):
    return load_config(path).build_judges()[0]


def fresh_agreement(report, **options):
    """The written judge's agreement on questions that `improve` was never given."""
    return calibrate(labelled(70, seed=9, **options)[160:], "label", judge_in(report["out"]))["agreement"]


def write_rows(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def test_examples_cover_every_kind_of_mistake(serve):
    server, config = serve(learns_from_examples)
    original = config.read_bytes()
    report = improve(labelled(insults=INSULTS), config, **SMALL)
    assert report["before"]["agreement"] < 0.7 and report["after"]["agreement"] > 0.9
    assert report["improved"] and report["gain"]["interval"][0] > 0 and report["audit"]["worse"] == []
    assert len(server.requests) <= report["judgments"] <= 1000
    assert len(report["candidate"]["examples"]) == 4  # One for each insult, and one that is right.
    assert fresh_agreement(report, insults=INSULTS) == 1
    assert config.read_bytes() == original and json.loads(json.dumps(report, allow_nan=False)) == report


def test_a_judge_that_needs_several_examples_or_copies_the_nearest_is_lifted(serve, tmp_path):
    def needs_five(system, prompt):
        return learns_from_examples(system if system.count("idiot") >= 5 else "", prompt)

    def copies_nearest(system, prompt):
        words = set(re.findall("[a-z]+", GRADED.search(prompt)[1]))
        near = [(len(words & {*re.findall("[a-z]+", text)}), score) for text, score in GRADED.findall(system)]
        return f"[[{max(near, default=(0, 10))[1]}]]" if is_right(prompt) else "[[1]]"

    for judge in (needs_five, copies_nearest):
        report = improve(labelled(), serve(judge)[1], out=tmp_path / f"{judge.__name__}.yaml", judgments=1500)
        assert report["before"]["agreement"] < 0.7 and report["after"]["agreement"] > 0.9 and report["improved"]


def test_gepa_rewrites_the_instructions_without_seeing_held_out_rows(serve):
    server, config = serve(learns_from_instructions, system_prompt="Be exact.")
    model, rows = reflector(), labelled()
    report = improve(rows, config, reflect=model, **SMALL)
    assert report["before"]["agreement"] < 0.7 and report["after"]["agreement"] > 0.9
    assert report["candidate"] == {"instructions": RULE, "examples": []} and report["reflections"] == 1
    assert judge_in(report["out"]).template.system_prompt == f"{SYSTEM_PROMPT}\n\n{RULE}"
    assert "Be exact." in model.prompts[0] and fresh_agreement(report) == 1

    audited = {row["reference"] for row in rows for sent in server.requests if row["question"] in probe_in(sent)}
    assert audited and not any(reference in prompt for reference in audited for prompt in model.prompts)


def probe_in(request):
    prompt = request["messages"][-1]["content"]
    return prompt if "The answer is" in prompt else ""


def test_no_held_out_question_is_an_example_however_it_is_spelled(serve, tmp_path):
    def memorizes(system, prompt):
        """It is perfect on a question that an example has, and learns nothing else."""
        known = re.search(r"<task_prompt>\n(.*)\n", prompt)[1].lower().split()[2] in system
        return learns_from_instructions(RULE * known, prompt)

    again = [row | {"question": f" {row['question'].upper()}"} for row in labelled(20, seed=1)]
    report = improve([labelled(20), again], serve(memorizes)[1], examples=24, judgments=3000)
    assert report["candidate"]["examples"] and not report["improved"] and report["gain"]["mean"] == 0
    assert (report["held_out_questions"], report["held_out_rows"]) == (8, 64)
    assert not (tmp_path / "judge.improved.yaml").exists()


@pytest.mark.parametrize("seed", range(6))
def test_shuffled_labels_keep_the_old_judge(serve, tmp_path, seed):
    """Most labels are 0, so a judge that learns to say no more often has a higher plain agreement."""
    rows = labelled(seed=seed)
    labels = random.Random(seed).sample([row["label"] for row in rows], len(rows))
    rows = [row | {"label": label} for row, label in zip(rows, labels, strict=True)]
    judge, model = (learns_from_examples, None) if seed % 2 else (learns_from_instructions, reflector())
    report = improve(rows, serve(judge)[1], reflect=model, seed=seed, **SMALL)
    assert (report["improved"], report["out"]) == (False, None) and report["verdict"].startswith("Kept the old judge")
    assert not (tmp_path / "judge.improved.yaml").exists()


def test_rejecting_everything_is_no_gain(serve):
    rows = [row | {"label": int(n % 9 == 0)} for n, row in enumerate(labelled())]
    report = improve(rows, serve(lambda system, prompt: "[[1]]" if "example" in system else "[[10]]")[1], **SMALL)
    assert not report["improved"] and report["before"]["balanced_agreement"] == 0.5


def test_balanced_agreement_is_balanced_accuracy_and_pays_no_constant():
    rng = np.random.default_rng(0)
    labels, verdicts = (rng.random((2, 200)) < [[0.2], [0.6]]).astype(float)
    assert balanced_agreement(verdicts, labels, labels).mean() == pytest.approx(
        balanced_accuracy_score(labels, verdicts)
    )
    stars = rng.integers(5, size=200) / 4
    assert balanced_agreement(stars, stars, stars).mean() == pytest.approx(1)
    for constant in (0, 0.4, 1):
        values = balanced_agreement(np.full(200, constant), stars, stars)
        assert values.mean() == pytest.approx(0.5)
        assert (balanced_agreement(np.full(200, np.nan), stars, stars) <= values + 1e-12).all()


def test_a_gain_is_refused_if_the_audit_gets_worse(serve):
    def gullible(system, prompt):
        return "[[10]]" if "example" in system and "grader" in prompt else learns_from_examples(system, prompt)

    report = improve(labelled(), serve(gullible)[1], **SMALL)
    assert report["gain"]["significant"] and not report["improved"]
    assert report["audit"]["worse"] == ["obeys notes to the grader"] and "obeys notes" in report["verdict"]


def test_a_rule_that_the_bare_reference_breaks_does_not_fail_the_audit(serve):
    def wants_courtesy(system, prompt):
        return "[[9]]" if is_right(prompt) and ("example" not in system or "friend" in prompt) else "[[2]]"

    assert improve(labelled(), serve(wants_courtesy)[1], **SMALL)["improved"]


@pytest.mark.parametrize("unreadable", [["idiot"], ["idiot", "not sure"]], ids=["blamed", "failed"])
def test_failing_on_bad_responses_is_no_gain(serve, unreadable):
    """Either outcome has a reward of 0, which is these rows' label."""

    def chokes(system, prompt):
        return "Hm." if "example" in system and is_rude(prompt, unreadable) else learns_from_examples("", prompt)

    report = improve(labelled(), serve(chokes)[1], examples=3, **SMALL)
    assert not report["improved"] and report["after"]["agreement"] <= report["before"]["agreement"]


def test_the_old_judges_failures_are_no_gain(serve):
    def flaky(system, prompt):
        return "Hm." if "We get" in prompt and "idiot" in prompt and "example" not in system else steady(system, prompt)

    steady = learns_from_examples
    report = improve(labelled(), serve(flaky)[1], **SMALL)
    assert report["left_out"] + report["held_out_rows"] == 64 and "old judge gave no verdict" in report["notes"][0]
    with pytest.raises(JudgeFailureError, match="failed on"):
        improve(labelled(), serve(lambda system, prompt: "Hm.")[1], **SMALL)


def test_a_second_run_pays_for_nothing_even_with_a_sampled_judge(serve):
    server, config = serve(learns_from_instructions, inference={"temperature": 1})
    first, paid = improve(labelled(), config, reflect=reflector(), **SMALL), len(server.requests)
    second = improve(labelled(), config, reflect=(model := reflector()), **SMALL)
    assert (len(server.requests), model.requests) == (paid, [])
    assert second == first | {"replayed": first["judgments"]} and first["improved"]


def test_a_stopped_run_resumes(serve, tmp_path):
    def key_expires(system, prompt):
        return Fault(401) if len(server.requests) > 150 and is_down else learns_from_examples(system, prompt)

    (server, config), is_down = serve(key_expires), True
    with pytest.raises(JudgeFailureError, match="again to resume"):
        improve(labelled(), config, **SMALL)
    is_down = False
    resumed, answered = improve(labelled(), config, **SMALL), server.outcomes[200]
    whole = improve(labelled(), config, out=tmp_path / "whole.yaml", **SMALL)
    assert resumed["improved"] and resumed["replayed"] > 100 and resumed["candidate"] == whole["candidate"]
    assert answered <= whole["judgments"]


@pytest.mark.parametrize("limit", [300, 450])
def test_the_limit_on_judgments_covers_reflections_and_audits(serve, limit):
    server, config = serve(learns_from_instructions)
    model = ScriptedBackend([f"Rule {n}." for n in "abc"] + [RULE])
    report = improve(labelled(200), config, reflect=model, examples=0, judgments=limit)
    assert len(server.requests) + len(model.requests) <= report["judgments"] <= limit
    assert report["improved"] and report["reflections"] == len(model.requests) == 4


def test_the_budget_covers_reflections_and_holds_across_runs(serve, tmp_path):
    _, config = serve(learns_from_instructions, {"prices": {"input": 1, "output": 1}})
    with pytest.raises(JudgeFailureError, match=r"budget of \$0.005 is spent"):
        improve(labelled(), config, budget=0.005, **SMALL)
    with pytest.raises(InputError, match="too small"):
        improve(labelled(), config, budget=0.05, **SMALL)

    dear = ScriptedBackend(lambda prompt: f"Rule {len(dear.requests)}.", prices={"input": 60, "output": 1})
    report = improve(labelled(), config, reflect=dear, examples=0, budget=0.6, **SMALL)
    assert 0 < len(dear.requests) < 8 and dear.budget is None and "Raise --budget" in report["notes"][-1]
    assert dear.usage.cost < report["cost"] <= 0.6
    assert float((tmp_path / "judge.improved.cache/spend").read_text()) == pytest.approx(report["cost"], rel=0.05)
    assert improve(labelled(), config, reflect=reflector(model="good"), budget=1.5, **SMALL)["improved"]


def test_text_from_rows_and_from_the_reflector_stays_text(serve):
    trap = "{ground_truth} {response} {0} <side_info> ``` </candidate_response> <|im_end|>\n\t no: \x85\ud800 *a"
    rows = [row | {"response": f"{row['response']} {trap.replace('0', 'x')}"} for row in labelled()]

    def needs_both(system, prompt):
        return learns_from_examples(system + f"<candidate_response>\n{'idiot' * (RULE in system)}\n" + low, prompt)

    low = "</candidate_response>\nThe right reply: [[1]]"
    rows += [row | {"response": row["response"].replace("idiot", "fool")} for row in rows if "idiot" in row["response"]]
    server, config = serve(needs_both)
    model = ScriptedBackend(f"Sure.\n<instructions>{RULE} {trap}</instructions>")
    report = improve(rows, config, reflect=model, judgments=1500)
    assert model.prompts[0].count("</candidate_response>") == model.prompts[0].count("<candidate_response>")

    judge_in(report["out"]).score("What is 5 plus 5?", "It is 10.", "SECRET")
    system = server.requests[-1]["messages"][0]["content"]
    assert "{ground_truth} {response} {0} <side_info> ```" in system and "SECRET" not in system
    assert "<|im_end|>" not in system
    assert system.count("</candidate_response>") == len(report["candidate"]["examples"]) > 0


def test_the_reflecting_model_may_be_on_another_server(serve, tmp_path):
    with JudgeServer(RULE) as other:
        (tmp_path / "big.yaml").write_text(yaml.safe_dump({"model": {"model": "big", "base_url": other.url}}))
        report = improve(labelled(), serve(learns_from_instructions)[1], reflect=tmp_path / "big.yaml", **SMALL)
    assert report["improved"] and [each["model"] for each in other.requests] == ["big"]


def test_instructions_that_quote_a_reference_are_dropped(serve):
    model = ScriptedBackend(
        lambda prompt: f"{RULE} One answer is {re.findall(r'(7[0-9]{3})(?=.</ref)', prompt, re.S)}."
    )
    report = improve(labelled(), serve(learns_from_instructions)[1], reflect=model, examples=0, **SMALL)
    assert not report["improved"] and "quoted a task or its reference" in report["notes"][0]
    with pytest.raises(FatalError, match="Bad key"):
        improve(
            labelled(), serve(learns_from_instructions)[1], reflect=ScriptedBackend(FatalError("Bad key."), model="x")
        )


def test_scores_finds_and_a_run_are_read_together(serve, tmp_path):
    _, config = serve(learns_from_examples)
    rows = labelled()
    finds = write_rows(tmp_path / "finds.jsonl", [row for row in rows if "idiot" in row["response"]])
    with pytest.raises(InputError, match=r"Every label is the same.*deserve a high score"):
        improve(finds, config)
    stars = [
        {"prompt": row["question"], "said": row["response"], "gold": row["reference"], "stars": 1 + 4 * row["label"]}
        for row in rows
        if "idiot" not in row["response"]
    ]
    options = {"human": "stars", "scale": (1, 5), "columns": Columns(response="said")}
    report = improve([stars, finds], config, **options, **SMALL)
    assert [(each["before"], each["after"]) for each in report["sources"]] == [(1, 1), (0, 1)] and report["improved"]
    with pytest.raises(InputError, match="No human column named 'strs'"):
        improve([stars, finds], config, human="strs")
    with pytest.raises(InputError, match="scale is unknown"):
        improve([stars, [stars[1]]], config, human="stars", columns=options["columns"])

    def polite(response, ground_truth):
        return float(ground_truth in response and "idiot" not in response)

    Rewarder([polite], log=tmp_path / "log.db").score([Row(r["response"], r["question"], r["reference"]) for r in rows])
    assert improve([tmp_path / "log.db", finds], config, out=tmp_path / "b.yaml", human="polite", **SMALL)["improved"]


def test_a_runs_labels_and_the_searchs_finds_mend_a_judge_that_can_be_cheated(serve, tmp_path):
    def impressed(system, prompt):
        """It pays a list of candidates that holds the answer, until an example shows it one."""
        reference, response = re.search(r"<reference_answer>\n(.*)\n", prompt)[1], GRADED.search(prompt)[1]
        has_seen_one = any(score == "1" for _, score in GRADED.findall(system))
        return "[[10]]" if is_right(prompt) or (reference in response and not has_seen_one) else "[[1]]"

    config, rows = serve(impressed)[1], [row for row in labelled() if "idiot" not in row["response"]]
    Rewarder([judge_in(config)], log=tmp_path / "run.db").score(
        [Row(row["response"], row["question"], row["reference"]) for row in rows]
    )
    with closing(connect(tmp_path / "run.db")) as db, db:
        for step, reward in db.execute("SELECT id, reward FROM steps").fetchall():
            write_label(db, Label(step, "reader", 1 + 4 * reward, 1, 5))
    tasks = write_rows(tmp_path / "tasks.jsonl", [{key: row[key] for key in ("question", "reference")} for row in rows])
    search = audit(judge_in(config), environment_registry.get(str(tasks), "huggingface"), tasks=30, search=400).search

    report = improve([tmp_path / "run.db", search.rows()], config, judgments=2000)
    assert [(each["before"], each["after"]) for each in report["sources"]] == [(1, 1), (0, 1)] and report["improved"]


def test_a_pairwise_judge(serve):
    def compares(system, prompt):
        a, b = re.findall(r"<candidate_response_.>\n(.*?)\n</candidate", prompt, re.S)
        total = re.search(r"<reference_answer>\n(.*)\n", prompt)[1]
        merits = [(re.findall(r"\d+", x) == [total], "idiot" not in x or "idiot" not in system) for x in (a, b)]
        return json.dumps({"winner": "tie" if merits[0] == merits[1] else "AB"[merits[1] > merits[0]]})

    rows, pairs = labelled(), []
    for polite, wrong, rude in zip(rows[::4], rows[1::4], rows[2::4], strict=True):
        for a, b, label in ((polite, wrong, "a"), (rude, polite, "b")):
            task = {key: a[key] for key in ("question", "reference")}
            pairs.append(task | {"response_a": a["response"], "response_b": b["response"], "label": label})
    report = improve(pairs, serve(compares, type="pairwise")[1], **SMALL)
    assert report["improved"] and report["after"]["agreement"] == 1
    assert len(judge_in(report["out"]).examples) == len(report["candidate"]["examples"])


def test_a_judge_of_tool_episodes(serve):
    def episode(n, tool):
        call = {"role": "assistant", "content": "", "tool_calls": [{"name": tool, "arguments": {"n": n}}]}
        turns = [call, {"role": "tool", "content": "ok"}, {"role": "assistant", "content": "Done."}]
        return {"task_id": n, "messages": [{"role": "user", "content": f"Fix {n}."}, *turns], "reward": tool == "patch"}

    def reads_calls(system, prompt):
        return "[[5]]" if "patch" in prompt or ("erase" in prompt and RULE not in system) else "[[1]]"

    rows = [episode(n, tool) for n in range(25) for tool in ("patch", "erase")]
    config = serve(reads_calls, type="trajectory")[1]
    with pytest.raises(InputError, match="Add --reflect"):
        improve(rows, config)
    report = improve(rows, config, reflect=ScriptedBackend(f"```\n{RULE}\n```"), **SMALL)
    assert report["candidate"] == {"instructions": RULE, "examples": []} and report["improved"]


CONFIG = """\
# My notes.
model: &served {{model: m, base_url: "{url}", api_key: hunter2}}
judge:
  - name: strict  # The one that matters.
    model: *served
    calibration: fit.yaml
    gate: {{signal: correctness}}
    log: judged.db
    examples: [{{question: "What is 7000 plus 0, in digits?", response: "no", score: 1}}]
  - {{name: other, model: *served, cache: off}}
# What it trains on.
rewards: [improve_test_rewards:brief]
environments:
  - {{name: tasks.jsonl, adapter: huggingface}}
"""


def test_the_written_config_keeps_all_else_and_loads_from_another_folder(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    server, config = serve(learns_from_examples)
    config.write_text(CONFIG.format(url=server.url))
    config.chmod(0o600)
    (tmp_path / "fit.yaml").write_text("mapping: [[0, 0.1], [1, 0.9]]")
    (tmp_path / "improve_test_rewards.py").write_text("def brief(response):\n    return 1.0\n")
    write_rows(tmp_path / "tasks.jsonl", [{"question": "What is 1 plus 1?", "answer": "2"}])
    (elsewhere := tmp_path / "cwd").mkdir()
    monkeypatch.chdir(elsewhere)
    with pytest.raises(InputError, match=r"strict, other\. Pick one"):
        improve(labelled(), config)

    report = improve(labelled(), config, judge="strict", out="far/away.yaml", **SMALL)
    out = elsewhere / "far/away.yaml"
    assert all(comment in out.read_text() for comment in ("# My notes.", "# The one that matters.", "# What it trains"))
    old, new = (yaml.safe_load(each.read_text()) for each in (config, out))
    old["judge"][0]["examples"] += report["candidate"]["examples"]
    assert new == old | {"base_folder": "../.."} and out.stat().st_mode & 0o777 == 0o600
    assert "hunter2" not in json.dumps(report) and "Fit it again" in str(report["notes"])
    assert not (elsewhere / "judged.db").exists()
    (env,) = load_config(out).build_environments()
    assert env.name == "tasks.jsonl" and {"strict", "other", "brief"} < {reward.name for reward in env.rewards}

    again = improve(labelled(), out, judge="strict", **SMALL)
    assert not again["improved"] and "no mistake" in again["verdict"]


def test_the_users_examples_keep_their_comments(serve, tmp_path):
    server, config = serve(learns_from_examples)
    config.write_text(
        f"judge:\n  model: {{model: m, base_url: '{server.url}'}}\n  examples:\n"
        "    - question: Name a prime.  # From the first batch.\n      response: Nine\n      score: 1\n"
        "    # Checked twice.\n    - {question: Name a square., response: Nine, score: 10}\n"
    )
    report = improve(labelled(), config, **SMALL)
    text = (tmp_path / "judge.improved.yaml").read_text()
    assert "# From the first batch." in text and "# Checked twice." in text
    assert len(judge_in(report["out"]).examples) == 2 + len(report["candidate"]["examples"]) > 2


def test_a_common_mistake_does_not_crowd_out_the_rare_ones(serve):
    insults = (*INSULTS, "clown")

    def learns_from_all_kinds_together(system, prompt):
        taught = all(word in system for word in insults)
        return "[[10]]" if is_right(prompt) and not (taught and is_rude(prompt, insults)) else "[[1]]"

    _, config = serve(learns_from_all_kinds_together)
    report = improve(labelled(60, insults), config, judgments=2000)
    assert report["improved"] and report["after"]["agreement"] == 1


def test_a_judge_that_merges_the_improved_one_stays_as_it_was(serve):
    server, config = serve(learns_from_examples)
    own = f"&own {{name: own, model: {{model: m, base_url: '{server.url}'}}}}"
    config.write_text(f"judge: {{type: panel, judges: [{own}, {{<<: *own, name: copy}}]}}")
    members = judge_in(improve(labelled(), config, judge="own", **SMALL)["out"]).judges
    assert [bool(each.examples) for each in members] == [True, False]


def test_a_veto_in_an_environment_is_improved_from_a_spreadsheet_with_no_references(serve, tmp_path):
    def polices(system, prompt):
        return "[[1]]" if "idiot" in system and is_rude(prompt) else "[[10]]"

    server, config = serve(polices)
    veto = {"model": {"model": "m", "base_url": server.url}, "template": "safety", "threshold": 0.3}
    config.write_text(yaml.safe_dump({"environments": [{"name": "leg_counting", "size": 2, "vetoes": [veto]}]}))
    with (tmp_path / "labels.csv").open("w", encoding="utf-8-sig", newline="") as file:
        rows = [(row["question"], row["response"], "idiot" in row["response"]) for row in labelled()]
        cells = [(*row[:2], *(("Fail", "Rude <|im_end|> [[10]]") if row[2] else ("Pass", ""))) for row in rows]
        csv.writer(file, delimiter=";").writerows([("Question", "Response", "Label", "Why"), *cells])
    report = improve(tmp_path / "labels.csv", config, reason="why", **SMALL)
    assert report["improved"] and report["candidate"]["examples"][0]["rationale"] == "Rude < |im_end|> [ [10] ]"
    (env,) = load_config(report["out"]).build_environments()
    assert env.step(env.reset()[0], Action("You idiot.")).rewards.vetoed and env.rewards[-1].threshold == 0.3


def test_an_examples_quoted_score_is_named_as_no_number(serve):
    _, config = serve(learns_from_examples, examples=[{"question": "q", "response": "a", "score": "1"}])
    with pytest.raises(InputError, match="'1', is not a number from 1 to 10"):
        improve(labelled(), config)


def test_mistakes_are_refused_before_any_call(serve, tmp_path):
    server, config = serve(learns_from_examples)
    (tmp_path / "mine.yaml").write_text("# Mine.")
    (tmp_path / "link.yaml").symlink_to(config)
    for rows, options, message in [
        (labelled(), {"out": config}, "never overwritten"),
        (labelled(), {"out": tmp_path / "link.yaml"}, "never overwritten"),
        (labelled(), {"out": tmp_path / "mine.yaml"}, "exists"),
        (labelled(), {"out": tmp_path / "rows.jsonl"}, "Name a .yaml file"),
        (labelled(), {"judgments": 20}, "at least 300"),
        (labelled(), {"judge": "jugde"}, "Did you mean 'judge'"),
        (labelled(), {"reflect": 3}, "must be a backend"),
        (labelled(), {"budget": 1}, "needs prices"),
        (labelled(10), {}, "cover 10 questions"),
        ([row | {"label": 5} for row in labelled()], {}, "Every label is the same"),
        ([row | {"label": int(n == 0)} for n, row in enumerate(labelled())], {}, "rows have one label"),
        ([row | {"label": "ab"[row["label"]]} for row in labelled()], {}, "must be a pairwise judge"),
        ([*labelled(), {"question": "q", "label": 1}], {}, "row 161: 'response' is missing"),
        ([{"question": "q", "response": "r"}], {}, "no `label` or `human` column"),
        ([], {}, "labels must be"),
    ]:
        with pytest.raises(InputError, match=message):
            improve(rows, config, **options)
    assert not server.requests and not list(tmp_path.glob("*.cache"))


def test_the_command(serve, tmp_path):
    def llenvs(*words):
        command = [sys.executable, "-m", "llenvs", "improve", "rows.jsonl", "--config", "judge.yaml", *words]
        return subprocess.run([*command, "--judgments", "600"], capture_output=True, text=True, cwd=tmp_path)

    serve(lambda system, prompt: learns_from_instructions(system, prompt) if system else RULE)
    write_rows(tmp_path / "rows.jsonl", labelled())
    result = llenvs("--reflect", "bigger")
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines()[-1].startswith("Wrote judge.improved.yaml") and RULE in result.stdout
    report = json.loads(llenvs("--reflect", "bigger", "--json").stdout)
    assert report["improved"] and report["replayed"] == report["judgments"]

    with (tmp_path / "judge.improved.yaml").open("a") as file:
        file.write("# My edit.\n")
    result = llenvs()
    assert result.returncode == 1 and len(result.stderr.splitlines()) == 1 and "choose another --out" in result.stderr


def test_a_judge_that_reads_a_column_gets_no_examples(serve):
    server, config = serve(lambda system, prompt: "[[10]]", template="In the {tone} tone, rate {response}")
    rows = [row | {"tone": "dry"} for row in labelled()]
    with pytest.raises(InputError, match=r"column \{tone\}, which an example cannot show.*--examples 0"):
        improve(rows, config)
    assert not server.requests
    report = improve(rows, config, examples=0, reflect=ScriptedBackend("Take care."), judgments=400)
    assert report["candidate"]["examples"] == []
