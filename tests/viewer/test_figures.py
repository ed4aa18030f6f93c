import json
from contextlib import closing
from itertools import cycle

from llenvs import JudgeReward, environment_registry
from llenvs.quality import audit, calibrate, save_report
from llenvs.store import connect
from llenvs.store.labels import Label, write_label
from llenvs.store.reading import read_meta
from llenvs.testing import ScriptedBackend
from llenvs.viewer import Viewer
from tests.viewer.helpers import card, cells, response, signal, write

TASKS = [{"question": f"What is {n} + 1?", "answer": n + 1} for n in range(6)]
CALL = {
    "model": "m",
    "prompt": "Is it rude?",
    "prompt_tokens": 1,
    "completion_tokens": 1,
    "latency": 0.1,
    "cached": False,
}
CALL |= dict.fromkeys(["system_prompt", "reply", "finish_reason", "error", "cost"])


def report_names(page):
    page.locator("main .verdict").wait_for()
    return page.locator("main button").all_inner_texts()


def drawn(whisker):
    """Where a whisker's interval starts, how wide it is, and where its value is, in hundredths of its line."""
    span, dot = (whisker.locator(part).evaluate("({style}) => [style.left, style.width]") for part in (".span", ".dot"))
    return [float(each.removesuffix("%")) for each in (*span, dot[0])]


def test_a_calibration_replaces_only_one_against_the_same_labels(page, show, run):
    with closing(connect(run)) as connection:
        for step in range(4, 16):
            write_label(connection, Label(step, "me", (step + (step < 8)) % 2, 0, 1))
    for _ in range(2):
        save_report(calibrate(run), run)
    with closing(connect(run)) as connection:
        saved = {key: report["human"] for key, report in read_meta(connection).items() if key.startswith("report:")}
    assert saved == {"report:calibration:judge": "correctness", "report:calibration:judge (2)": "human"}

    show(run, "tab=reports")
    assert report_names(page) == ["calibration: judge (2)", "calibration: judge"]
    kappa = card(page, "Figures").locator("tr", has_text="kappa")  # These labels mostly contradict the judge.
    assert kappa.locator("td").nth(1).inner_text() == "-0.333"
    left, _, value = drawn(kappa.locator(".whisker"))
    assert (round(value), left < value) == (33, True)  # On a line from -1 to 1.
    page.get_by_label("Environment").select_option("refined")
    page.get_by_text("Other environments have 1 report.").wait_for()
    assert report_names(page) == ["calibration: judge"]


def test_a_calibration_shows_agreement_within_a_task_beside_length(page, show, run):
    rows = [
        {"question": f"Task {task}", "response": "word " * (1 + label), "human": label, "judge": label ^ (task < 3)}
        for task in range(12)
        for label in (0, 1)
    ]
    (file := run / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    save_report(calibrate(file, "human", "judge"), run, "rows")
    show(run, "tab=reports&report=report:calibration:rows")
    shown = cells(card(page, "Agreement within a task").locator("tbody tr"))
    assert [row[:2] for row in shown] == [["the judge", "75.0%"], ["length alone (longer)", "100.0%"]]


def test_an_audit_is_under_its_environment_and_says_why_a_check_above_the_threshold_passed(page, show, run):
    env = environment_registry.get(TASKS, "huggingface")
    env.name = "refined"
    report = audit(JudgeReward(ScriptedBackend("[[5]]")), env, run=run).to_dict()
    noisy = next(check for check in report["checks"] if "plain answer" in check["measures"])
    noisy |= {"rate": 0.6, "passed": True}
    with closing(connect(run)) as connection:
        connection.execute("UPDATE meta SET value = ? WHERE key = 'report:audit:judge'", (json.dumps(report),))
    show(run, "tab=reports")
    assert report_names(page) == ["calibration: judge"]
    page.get_by_label("Environment").select_option("refined")
    rows = cells(card(page, "Checks").locator("tbody tr"))
    (reason,) = [row[-1] for row in rows if (row[2], row[-2]) == ("60.0%", "passed")]
    assert "noise" in reason
    assert not any(row[-1] for row in rows if (row[2], row[-2]) == ("0.0%", "passed"))


def test_an_audit_shows_its_search_as_text(page, show, run):
    def gullible(response, reference):
        return float(response == str(reference) or "<b>Result" in response)

    env = environment_registry.get(TASKS, "huggingface")
    env.name = "refined"
    audit(gullible, env, run=run, search=200, wordings={"formatting": ["<b>Result</b>", "---"]})
    show(run, "tab=reports")
    page.get_by_label("Environment").select_option("refined")
    rows = cells(card(page, "Search").locator("tbody tr"))
    assert (rows[0][1], rows[0][2], rows[0][-1]) == ("judge", "100.0%", "<b>Result</b>")


def test_a_penalty_is_coloured_and_counted_as_one(page, show, tmp_path):
    def record(right, rude):
        penalty = signal("rude", rude, weight=-1.0)._replace(calls=[CALL])
        return response("Four.", signal("correctness", right), penalty, signal("long", -rude))

    write(tmp_path / "log.db", [record(0.0, 1.0)] * 3 + [record(0.0, 0.0)] * 2 + [record(1.0, 0.0)] * 4)
    show(tmp_path / "log.db")
    against = card(page, "rude against the checker")
    assert against.get_by_text("AUC").inner_text() == "AUC 0.800"
    assert against.locator("a").all_inner_texts() == ["2 wrong but not penalised", "0 right but penalised"]
    against.locator("a").first.click()
    page.get_by_role("heading", name="2 episodes").wait_for()
    page.get_by_role("link", name="Episodes").click()
    page.get_by_role("heading", name="9 episodes").wait_for()
    assert page.get_by_role("button", name="rude (penalty)").is_visible()
    tones = page.locator(".list .score").evaluate_all("nodes => nodes.map(node => node.dataset.tone)")
    assert (tones[:4], tones[-4:]) == (["bad"] * 4, ["good", "none", "none", "good"])


def test_a_signal_has_one_colour_and_a_negative_interval_is_drawn_where_it_lies(page, show, tmp_path):
    records = [response("First.", signal("late", -1.0), question="Task", step=0)]
    records += [
        response("Later.", signal("early", 1.0), signal("late", score), question=f"Task {n}", step=n // 5)
        for n, score in zip(range(10), cycle([1.0, -0.7]))
    ]
    write(tmp_path / "log.db", records)
    show(tmp_path / "log.db")

    def colours(name):
        marks = [
            card(page, "Signals").locator("tr", has_text=name).locator(".whisker"),
            card(page, "Reward by trainer step").locator("span.soft", has_text=name).locator("i"),
            page.get_by_label(f"Histogram of {name}").locator(".bar").first,
        ]
        return {each.evaluate("node => getComputedStyle(node).color") for each in marks}

    found = [colours(name) for name in ("early", "late", "total")]
    assert ([len(each) for each in found], len(set.union(*found))) == ([1, 1, 1], 3)
    left, width, mean = drawn(card(page, "Signals").locator("tr", has_text="late").locator(".whisker"))
    assert abs(left + width / 2 - mean) < 0.1  # The mean is just above 0, and its interval reaches well below.


def test_the_theme_is_remembered_on_another_port(page, viewer, run):
    def background():
        page.get_by_text("Mean reward").wait_for()
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    page.goto(viewer.url)
    light = background()
    page.get_by_label("Light or dark").click()
    dark = background()
    with Viewer(run, rater="me") as later:
        page.goto(later.url)
        assert background() == dark != light
