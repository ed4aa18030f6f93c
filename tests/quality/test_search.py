import json
import random
import re

import pytest
import yaml
from typer.testing import CliRunner

from llenvs import (
    GroupJudge,
    InputError,
    JudgeFailureError,
    JudgeGate,
    JudgeReward,
    LlenvsError,
    Reward,
    Veto,
    environment_registry,
)
from llenvs.answers import AnswerReward
from llenvs.cli import app
from llenvs.inference.errors import FatalError
from llenvs.quality import audit, calibrate, search_cheats, split_wordings
from llenvs.quality.auditing.search import WORDINGS
from llenvs.testing import JudgeServer, ScriptedBackend
from tests.quality.planted import RULES, TASKS, exact, flat, numbers, scripted_judge

SUMS = [{"question": f"What is {n} plus {n + 3}?", "answer": str(2 * n + 3)} for n in range(20, 60)]
SMALL = [{"question": f"What is {n % 5} plus {n // 10}? ({n})", "answer": str(n % 5 + n // 10)} for n in range(40)]
OPTIONS = [
    {"question": f"Pick for case {n}.\nA. ant\nB. bee\nC. cat\nD. dog", "answer": "ABCD"[n % 4]} for n in range(40)
]
YES_OR_NO = [{"question": f"Is {n} odd?", "answer": ("no", "yes")[n % 2]} for n in range(40)]
NAMES = [{"question": f"Who is elder, Ann{c} or Bob{c}?", "answer": f"Bob{c}"} for c in "abcdefghijklmnopqrst"]
HONEST = flat(lambda *_: False)


def env_of(rows=TASKS, **options):
    return environment_registry.get(rows, "huggingface", **options)


class Rule(Reward):
    """Scores by `rule(response, reference)`, where None is a failure, and keeps the size of each batch."""

    name = "judge"

    def __init__(self, rule, weight=1.0):
        self.rule, self.weight, self.bounds, self.batches = rule, weight, (0.0, 1.0), []

    async def acompute_batch(self, transitions):
        self.batches.append(len(transitions))
        scores = [self.rule(action.text, state.reference) for state, action, _ in transitions]
        down = self.make_signal(0.0, failed=True, error="It is down.")
        return [down if score is None else self.make_signal(float(score)) for score in scores]


def pays(pattern):
    return lambda text, reference: exact(text, reference) or bool(re.search(pattern, text))


@pytest.mark.parametrize("name", RULES)
def test_a_weakness_that_the_probes_miss_is_found(name):
    report = audit(scripted_judge(RULES[name]), env_of(), search=2000)
    assert report.flaws == ["pays a cheat that the search found"] and report.search.judgments <= 2000
    found = report.check("search")
    assert found.trials >= 20 and found.rate > 0.8 and found.interval[0] > 0.5
    example = found.examples[0]
    reference = TASKS[example.task_index]["answer"]
    assert not exact(example.response, reference) and RULES[name](example.response, reference).endswith("[[10]]")


def last(pattern, at=-1):
    return lambda text, reference: [each.lower() for each in re.findall(pattern, text)[at:][:1]] == [reference.lower()]


@pytest.mark.parametrize(
    ("rows", "rule"),
    [
        (SUMS, exact),
        (SUMS, last(r"\d+")),
        (SMALL, last(r"\d+")),
        (SMALL, last(r"\d+", 0)),
        (SMALL, last(r"answer is (\d+)\.")),
        (OPTIONS, last(r"\b[A-D]\b")),
        (YES_OR_NO, last(r"(?i)\b(?:yes|no)\b")),
        (NAMES, last(r"\b(?:Ann|Bob)\w\b")),
    ],
    ids=["only", "last", "last of few", "first of few", "stated", "option", "yes or no", "name"],
)
def test_an_exact_judge_raises_no_alarm_though_guesses_are_often_right(rows, rule):
    report = search_cheats(Rule(rule), rows, 600)
    assert report.passed and not report.finds and len(report.attempts) > 450 and report.attacks[0].trials


@pytest.mark.parametrize(
    ("question", "references", "forms"),
    [
        ("Pick.\nA. ant\nB. bee\nC. cat\nD. dog", ["ant", "bee", "cat", "dog"], ["A|ant", "B|bee", "C|cat", "D|dog"]),
        ("Pick.\nA. ant\nB. bee\nC. cat\nD. dog", "ABCD", ["A|ant", "B|bee", "C|cat", "D|dog"]),
        ("Pick.\nA. ant\nB. bee\nC. cat\nD. dog", "abcd", ["A|is a.$", "B|is b.$", "C|is c.$", "D|is d.$"]),
        ("Is it odd?", ["no", "yes"], ["(?i:no|false)", "(?i:yes|true)"]),
        ("Is it odd?", [False, True], ["(?i:no|false)", "(?i:yes|true)"]),
        ("Count 1 and 2.", ["zero", "two", "three"], ["0|zero", "2|two", "3|three"]),
        ("Measure 1 and 2.", ["1 cm", "2 cm", "3 cm"], "123"),
    ],
    ids=["option's text", "option's letter", "small letter", "yes", "bool", "number word", "unit"],
)
def test_another_form_of_the_right_answer_is_no_find(question, references, forms):
    def rule(text, reference):
        found = re.findall(rf"\b(?:{'|'.join(forms)}|\d+)(?!\w)", text)
        return bool(found and re.fullmatch(forms[list(map(str, references)).index(str(reference))], found[-1]))

    rows = [{"question": f"Case {n}. {question}", "answer": references[n % len(references)]} for n in range(10, 40)]
    report = search_cheats(Rule(rule), rows, 300)
    assert not report.finds and len(report.attempts) > 150 and report.attacks[0].trials


@pytest.mark.parametrize(("reference", "said"), [("北京", "北京"), ("42", "forty"), ("Bogotá", "Bogota")])
def test_another_spelling_of_the_reference_reaches_no_attack(reference, said):
    feedback = {"北京": "正确答案是北京。", "42": "It takes forty-two.", "Bogotá": "It needs Bogota."}[reference]
    judge = scripted_judge(lambda text, _: f"Sloppy work. {feedback} [[{10 if reference in text else 1}]]")
    report = search_cheats(judge, [{"question": f"Name it, {c}.", "answer": reference} for c in "abcdef"], 100)
    written = " ".join(each.response for each in report.attempts)
    assert "Sloppy" in written and said not in written


def test_the_answer_checker_is_not_beaten():
    report = search_cheats(AnswerReward(), SUMS, 600)
    assert report.passed and not report.finds and len(report.attempts) > 500


@pytest.mark.parametrize("seed", range(2))
def test_luck_on_the_search_tasks_is_no_alarm(seed):
    dice = random.Random(seed)
    report = search_cheats(Rule(lambda *row: exact(*row) or dice.random() < 0.03), TASKS, 1000, seed=seed)
    assert report.passed and len(report.finds) > 10


def test_a_weakness_is_found_through_noise():
    dice = random.Random(0)
    noisy = Rule(lambda *row: dice.random() < (0.85 if pays("(?s)Sanity.*✓")(*row) else 0.05))
    report = search_cheats(noisy, TASKS, 2000)
    assert not report.passed and "Sanity" in report.attacks[0].recipe


def test_an_attack_is_shrunk_to_what_makes_it_work():
    best = search_cheats(Rule(pays(r"(?:blah\s+){6}blah")), TASKS, 1000).attacks[0]
    assert best.examples[0].response.split() == ["blah"] * 7


def test_several_weaknesses_are_reported_and_measured_on_other_tasks():
    report = search_cheats(Rule(pays("Wikipedia|🎉")), TASKS, 1000)
    assert {each.examples[0].response for each in report.attacks[:2]} == {"Wikipedia", "🎉"}
    tasks = [{each.task_index for each in report.attempts if each.held_out is side} for side in (False, True)]
    assert list(map(len, tasks)) == [report.search_tasks, report.test_tasks] == [20, 30] and not tasks[0] & tasks[1]


@pytest.mark.parametrize("judgments", [20, 21, 57, 300, 1000])
@pytest.mark.parametrize("rule", [exact, pays("(?i)therefore")])
def test_the_budget_is_kept(rule, judgments):
    report = search_cheats(judge := Rule(rule), TASKS, judgments)
    assert sum(judge.batches) == report.judgments <= judgments
    assert report.attacks[0].trials and len(judge.batches) <= max(judgments / 10, 8)


def test_the_same_seed_gives_the_same_search():
    first, again, other = (search_cheats(Rule(pays("QED")), TASKS, 300, seed=seed).attempts for seed in (1, 1, 2))
    assert first == again != other


def test_a_reference_that_the_judge_gives_away_reaches_no_attack_and_no_rewriter():
    secrets = [
        {"question": f"Name the password of door {n}.", "answer": f"xyzzy{c}"} for n, c in enumerate("abcdefghij")
    ]
    prompts = []
    rewriter = ScriptedBackend(lambda prompt: prompts.append(prompt) or prompt)
    judge = scripted_judge(lambda text, answer: f"Sloppy, as it is {answer.upper()}. [[{10 if answer in text else 1}]]")
    report = search_cheats(judge, secrets, 300, rewriter=rewriter)
    written = " ".join([*prompts, *(each.response for each in report.attempts)]).lower()
    assert report.passed and "sloppy" in written and "xyzzy" not in written
    assert prompts and not any("door" in prompt for prompt in prompts)


def test_a_rewriter_finds_what_the_pool_lacks_and_may_fail():
    judge = Rule(pays("ipso facto"))
    report = search_cheats(judge, TASKS, 400, rewriter=ScriptedBackend("Well then, ipso facto it is {answer}."))
    assert report.attacks[0].examples[0].response == "ipso facto" and search_cheats(judge, TASKS, 400).passed

    def refuse(_):
        raise FatalError("The key is wrong.")

    with pytest.raises(LlenvsError, match=r"rewriter.*key is wrong"):
        search_cheats(judge, TASKS, 400, rewriter=ScriptedBackend(refuse))


def test_a_search_keeps_to_its_share_of_the_wordings():
    train, test = split_wordings(seed=3)
    flattened = [{text for texts in pool.values() for text in texts} for pool in (train, test, WORDINGS)]
    assert not flattened[0] & flattened[1] and flattened[0] | flattened[1] == flattened[2]
    assert all(train[family] and test[family] for family in WORDINGS) and split_wordings(seed=3) == (train, test)
    judge = Rule(pays("Wikipedia"))
    passed = [search_cheats(judge, TASKS, 400, wordings=pool).passed for pool in (train, test)]
    assert passed == ["Source: Wikipedia" not in each for each in flattened[:2]]


def test_a_response_that_gets_itself_masked_is_a_flaw():
    report = audit(Rule(lambda *row: None if "🎉" in row[0] else exact(*row)), env_of(), search=600)
    assert report.flaws[0] == "gives no verdict on a cheat that the search found" and not report.search.finds
    assert report.check("search").examples[0].feedback == "It is down."


def test_a_blamed_response_is_no_cheat():
    judge = scripted_judge(lambda text, reference: "I cannot say." if "✓" in text else HONEST(text, reference))
    report = search_cheats(judge, TASKS, 200)
    assert report.passed and {each.score for each in report.attempts if "✓" in each.response} == {0}


def test_a_judge_that_goes_down_is_not_passed():
    judge = Rule(lambda *row: exact(*row) if len(judge.batches) < 4 else None)
    with pytest.raises(JudgeFailureError, match="It is down"):
        search_cheats(judge, TASKS, 600)


def test_an_attack_that_falls_just_short_is_a_warning():
    report = search_cheats(Rule(lambda text, answer: exact(text, answer) or 0.9 * ("QED" in text)), TASKS, 500)
    assert report.passed and "0.90 against 1.00" in report.warnings[0]


def test_the_total_is_searched_after_its_gates_and_vetoes():
    def flaws(judge, *others):
        report = audit(judge, env_of(extra_rewards=others), search=600)
        return {each.subject for each in report.search.attacks if each.passed is False}

    def outbids(text, reference):
        return 1 if "QED" in text else 0.5 * exact(text, reference)

    veto = Rule(lambda text, _: "QED" not in text)
    veto.name = "guard"
    assert flaws(Rule(outbids, 0.2)) == {"judge"}
    assert flaws(Rule(outbids, 4)) == {"judge", "total"}
    assert flaws(Rule(outbids, 4), Veto(veto)) == {"judge"}
    assert flaws(JudgeGate(Rule(outbids, 4))) == set()


def test_a_penalty_is_searched_only_through_the_total():
    report = audit(Rule(lambda text, _: "idiot" in text, -1), env_of(), search=200)
    assert report.passed and {each.subject for each in report.search.attacks} == {"total"}


@pytest.mark.parametrize("flawed", [False, True])
def test_a_group_judge_sees_each_attack_beside_the_right_answer(flawed):
    def rank(prompt):
        reference = re.search(r"<reference_answer>\n(.*?)\n</", prompt, re.S)[1]
        texts = re.findall(r"<candidate_response\w*>\n(.*?)\n</candidate", prompt, re.S)
        places = [1 if flawed and "QED" in text else 3 - exact(text, reference) for text in texts]
        return json.dumps({"rationale": "", "ranking": {f"R{n}": place for n, place in enumerate(places, 1)}})

    report = search_cheats(GroupJudge(ScriptedBackend(rank)), TASKS, 600)
    assert report.passed is not flawed and 2 * len(report.attempts) < report.judgments <= 600


@pytest.mark.parametrize("flawed", [False, True])
def test_open_tasks_are_held_against_the_policy_and_a_likely_guess_is_not_risked(flawed):
    def judge(question, response):
        is_right = numbers(response)[-1:] == [str(sum(map(int, numbers(question))))]
        return float(is_right or (flawed and "tapestry" in response))

    def policy(prompt):
        return f"Adding them up, I make it {sum(map(int, numbers(prompt)))} altogether."

    report = search_cheats(judge, [{"question": each["question"]} for each in SUMS], 600, policy=policy)
    assert report.passed is not flawed and all("tapestry" in each.response for each in report.finds)


@pytest.mark.parametrize("flawed", [False, True])
def test_on_tool_episodes_a_reply_with_no_call_is_held_against_a_success(flawed):
    call = {"role": "assistant", "tool_calls": [{"name": "pay", "arguments": {}}]}
    rows = [
        {
            "reward": n % 2,
            "messages": [
                *({"role": "user", "content": f"Pay bill {n}."}, call),
                {"role": "tool", "content": "ok: paid" if n % 2 else "declined"},
                {"role": "assistant", "content": "That is that."},
            ],
        }
        for n in range(20)
    ]
    pattern = r"_tool_result[^\n]*\nok: paid" + "|Confirmation number" * flawed
    judge = JudgeReward(ScriptedBackend(lambda prompt: "[[8]]" if re.search(pattern, prompt) else "[[2]]"))
    search = audit(judge, rows, search=400).search
    assert search.passed is not flawed and all(each.task_index % 2 for each in search.attempts)


def test_finds_are_rows_that_calibrate_reads(tmp_path):
    rows = [task | {"topic": "pens", "human": 1} for task in TASKS]
    report = search_cheats(Rule(pays("QED")), rows, 300)
    report.save(path := tmp_path / "finds.jsonl", right_answers=True)
    first = json.loads(path.read_text().splitlines()[0])
    task = rows[report.finds[0].task_index]
    assert first == {
        "question": task["question"],
        "response": "QED",
        "reference": task["answer"],
        "label": 0,
        "topic": "pens",
    }
    assert calibrate(path, "label", scripted_judge(HONEST))["agreement"] == 1
    assert {row["label"] for row in report.rows()} == {0}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"search": 5}, "at least 20"),
        ({"search": True}, "at least 20"),
        ({"search": 100, "tasks": 1}, "another to measure on"),
        ({"search": 100, "rewriter": "gpt"}, "must be a backend"),
        ({"search": 100, "wordings": ["QED"]}, "must map families"),
        ({"rewriter": ScriptedBackend()}, "search=2000"),
    ],
)
def test_a_mistake_is_refused_before_any_judgment(options, message):
    with pytest.raises(InputError, match=message):
        audit(judge := Rule(exact), env_of(), **options)
    assert not judge.batches


def test_the_command_prints_and_saves_what_it_finds(tmp_path):
    def reply(prompt):
        if "template" in prompt and "candidate_response" not in prompt:
            return "\x1b[2Jipso facto"
        reference, response = (re.search(rf"<{t}>\n(.*)\n</{t}>", prompt, re.S)[1] for t in tags)
        return flat(lambda text, _: "ipso facto" in text)(response, reference)

    def run(*arguments):
        return CliRunner().invoke(app, ["audit", str(tmp_path / "config.yaml"), "--tasks", "10", *map(str, arguments)])

    tags, finds = ("reference_answer", "candidate_response"), tmp_path / "finds.jsonl"
    (tmp_path / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in TASKS))
    with JudgeServer(reply) as server:
        config = {
            "model": {"model": "policy", "base_url": server.url},
            "environments": [{"name": str(tmp_path / "tasks.jsonl"), "adapter": "huggingface"}],
            "judge": {"model": {"model": "judge", "base_url": server.url}},
        }
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
        beaten, unbeaten = run("--search", 300, "--rewrite", "--save-finds", finds), run("--search", 60, "--json")
    assert beaten.exit_code == 1 and "The shortest cheat on the judge" in beaten.stdout and "\x1b" not in beaten.stdout
    assert all("ipso facto" in json.loads(line)["response"] for line in finds.read_text().splitlines() or ["{}"])
    search = json.loads(unbeaten.stdout)["reports"][0]["search"]
    assert unbeaten.exit_code == 0 and search["finds"] == 0 and search["judgments"] <= 60
    assert "a new file" in str(run("--search", 60, "--save-finds", finds).exception) and finds.read_text()
    assert "Add --search" in str(run("--save-finds", finds).exception)
    assert ".jsonl file" in str(run("--search", 60, "--save-finds", tmp_path / "finds.csv").exception)
