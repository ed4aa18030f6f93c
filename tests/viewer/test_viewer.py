import json
import signal
import subprocess
import sys

import pytest

from llenvs import Action, InputError, JudgeReward, Veto, environment_registry
from llenvs.quality import audit, calibrate
from llenvs.store.parts import part_path
from llenvs.testing import JudgeServer, ScriptedBackend
from llenvs.viewer import Viewer, write_html
from tests.viewer.helpers import EPISODES, MARKUP, a_label, ask, labels


def test_a_person_can_inspect_a_run_and_model_text_stays_text(page, address):
    def listed(count):
        page.get_by_role("heading", name=f"{count} episode{'s' * (count != 1)}", exact=True).wait_for()

    def stayed_text():
        assert page.locator("main img, main script").count() == 0
        assert page.title().endswith("llenvs")

    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address)
    page.get_by_text(f"Down. {MARKUP}").wait_for()
    assert page.locator(".tile b").all_inner_texts()[:3] == [f"{(30 + (31 * 8 + 28) / 9) / 59:.3f}", "60", "1.7%"]
    page.get_by_label("Score over time").locator("path").first.wait_for(state="attached")
    stayed_text()

    page.get_by_text("1 wrong but scored high").click()
    listed(1)
    page.keyboard.press("j")
    page.get_by_text("Prompt and reply").click()
    shown = page.locator(".detail pre:visible").all_inner_texts()
    assert [MARKUP in text for text in shown].count(True) == 5  # Question, response, rationale, prompt and reply.
    stayed_text()

    page.get_by_role("link", name="Episodes").click()
    listed(EPISODES)
    page.get_by_role("button", name="total").click()
    page.get_by_role("button", name="total ↑").click()
    page.get_by_role("button", name="total ↓").wait_for()
    assert page.locator(".list tbody td:last-child").first.inner_text() == "1.89"
    page.get_by_role("button", name="Next").click()
    page.get_by_text("51 to 60").wait_for()
    assert page.locator(".list tbody td:last-child").last.inner_text() == "failed"
    for text, count in (("%_", 1), ("verdict TEXT", 59), ("no such words", 0)):
        page.get_by_label("Search").fill(text)
        listed(count)

    page.get_by_role("link", name="Reports").click()
    page.get_by_label("Score mapping").locator("path").wait_for(state="attached")
    assert page.locator(".matrix td").all_inner_texts() == ["28", "1", "1", "30"]
    stayed_text()

    page.get_by_role("link", name="Overview").click()
    page.get_by_label("Environment").select_option("refined")
    page.get_by_label("Score by turn").locator("circle").nth(1).wait_for()
    assert all(url.startswith(address) for url in requests)


def test_an_environment_chosen_before_the_header_is_redrawn_keeps_the_new_tab(page, address):
    page.goto(f"{address}#tab=reports")
    page.get_by_label("Environment").evaluate(
        """(menu) => {
            location.hash = "tab=overview";
            menu.value = "refined";
            menu.dispatchEvent(new Event("change"));
        }"""
    )
    assert page.evaluate("location.hash") == "#tab=overview&environment=refined"


CALL = {"id": "c1", "type": "function", "function": {"name": "search", "arguments": json.dumps({"query": MARKUP})}}
OPENAI_TURNS = [
    {"role": "assistant", "content": None, "tool_calls": [CALL], "reasoning_content": "Look it up."},
    {"role": "tool", "tool_call_id": "c1", "content": f"Found a needle. {MARKUP}"},
    {"role": "assistant", "content": "It is 4."},
]
ANTHROPIC_TURNS = [
    {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "search", "input": {"query": MARKUP}}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": f"Found a needle. {MARKUP}"}]},
    {"role": "assistant", "content": [{"type": "text", "text": "It is 4."}]},
]


@pytest.mark.parametrize(("turns", "served"), [(OPENAI_TURNS, True), (ANTHROPIC_TURNS, False)])
def test_turns_are_shown_as_a_conversation_and_blame_beside_failure(page, tmp_path, turns, served):
    def polite(response):
        return "idiot" not in response

    judge = JudgeReward(ScriptedBackend(lambda prompt: "Hm." if "baffling" in prompt else "[[10]]"))
    tasks, log = [{"question": "What is 2 + 2?", "answer": 4}], tmp_path / "log.db"
    env = environment_registry.get(tasks, "huggingface", extra_rewards=[judge, Veto(polite)], log=log)
    actions = [Action.from_messages(turns), Action("A baffling reply."), Action("It is 4, idiot."), Action("It is 5.")]
    env.step_batch([env.reset()[0]] * 4, actions)
    write_html(log, tmp_path / "report.html")
    with Viewer(log, rater="me") as viewer:
        page.goto(viewer.url if served else (tmp_path / "report.html").as_uri())
        page.get_by_text("1, given the worst score").wait_for()
        assert page.locator(".tile b").all_inner_texts()[:4] == ["0.750", "4", "0.0%", "25.0%"]
        page.get_by_text("1, given the worst score").click()
        page.get_by_role("heading", name="1 episode", exact=True).wait_for()
        assert "blamed 0.00" in page.locator(".list tbody").inner_text()

        page.get_by_role("button", name="Blamed only").click()
        page.get_by_text("It is 4, idiot.").click()
        page.get_by_text("vetoed: the total is 0.00").wait_for()
        page.get_by_label("Search").fill("a needle")
        page.get_by_role("heading", name="1 episode", exact=True).wait_for()
        page.locator(".list tbody tr").click()
        page.get_by_role("heading", name="Result of search").wait_for()
        shown = [json.dumps({"query": MARKUP}, separators=",:"), f"Found a needle. {MARKUP}", "It is 4."]
        assert page.locator(".turn pre:visible").all_inner_texts() == shown
        assert page.locator("main img, main script").count() == 0
        to_label = json.loads(ask(viewer.url + "to_label", {"environment": env.name, "step": 1})[1])["episode"]
        assert [each["role"] for each in to_label["messages"]] == ["assistant", "tool", "assistant"]


def test_labels_are_given_blind_from_the_keyboard_and_calibrate_reads_them(page, viewer, run):
    replies = []
    page.on("response", lambda reply: reply.url.endswith("to_label") and replies.append(reply))
    page.goto(viewer.url + "#tab=label")
    page.get_by_role("button", name="Wrong or right").click()

    def press(key, labelled):
        before = page.locator("[data-step]").get_attribute("data-step")
        page.keyboard.press(key)
        page.locator(f"[data-step]:not([data-step='{before}'])").wait_for()
        assert page.locator("main h2").inner_text() == f"{labelled} of {EPISODES} labelled"
        return before

    first = press("1", 1)
    press("u", 0)
    assert (labels(run), press("s", 0)) == ([], first)
    for labelled in range(1, 14):
        press("1" if "I am sure" in page.locator("pre").last.inner_text() else "0", labelled)
    assert not any(word in reply.text() for reply in replies for word in ("Verdict text", "reward", "signal"))
    found = calibrate(run)
    assert found["agreement"] == 1
    assert found["n"] + found["left_out"] == 13
    assert {label.rater for label in labels(run)} == {"me"}


def test_another_site_can_neither_read_nor_label_even_with_the_address(page, viewer, run):
    attempt = """async ([url, label]) => {
        const body = JSON.stringify(label), headers = {"Content-Type": "application/json"};
        await fetch(url + "label", {method: "POST", mode: "no-cors", body}).catch(() => {});
        const asked = [fetch(url), ...["run", "label"].map(name => fetch(url + name, {method: "POST", headers, body}))];
        return (await Promise.allSettled(asked)).map(each => each.status);
    }"""
    with JudgeServer() as other_site:
        page.route(other_site.url, lambda route: route.fulfill(body="<p>Another site", content_type="text/html"))
        page.goto(other_site.url)
        assert page.evaluate(attempt, [viewer.url, a_label(viewer)]) == ["rejected"] * 3
    assert not labels(run)
    page.goto(viewer.url)
    assert page.evaluate(attempt, [viewer.url, a_label(viewer)]) == ["fulfilled"] * 3
    assert len(labels(run)) == 1


def test_the_server_admits_only_its_own_page(viewer, run):
    root, label = viewer.url.rsplit("/", 2)[0], a_label(viewer)
    assert root.startswith("http://127.0.0.1:")
    assert [ask(url)[0] for url in (viewer.url, viewer.url[:-1], root, f"{root}/guess/")] == [200, 200, 403, 403]
    assert ask(viewer.url, Host="rebound.invalid")[0] == 403
    assert ask(viewer.url + "label", label, Origin="http://other.invalid")[0] == 403
    assert ask(viewer.url + "label", label, **{"Content-Type": "text/plain"})[0] == 404
    for bad in ({"value": 7}, {"value": "x"}, {"name": "another"}, {"step": 10**6}, {"step": 10**30}):
        assert ask(viewer.url + "label", label | bad)[0] == 400
    assert not labels(run)
    assert ask(viewer.url + "label", label)[0] == 200
    assert "scale of 0 to 1" in ask(viewer.url + "label", label | {"scale": [1, 5]})[1]


def test_reloading_shows_what_a_training_run_has_added(tmp_path):
    judge = JudgeReward(ScriptedBackend(), log=tmp_path / "train.db")
    with Viewer(tmp_path / "train.db", rater="me") as viewer:
        for count in (0, 1, 2):
            assert json.loads(ask(viewer.url + "run", {})[1])["environments"] == [""] * bool(count)
            assert json.loads(ask(viewer.url + "episodes", {"environment": ""})[1])["count"] == count
            judge.score("q", f"response {count}")


def test_a_label_stays_with_its_episode_when_a_log_gains_a_part(tmp_path):
    def write(part):
        JudgeReward(ScriptedBackend(), log=part_path(tmp_path / "train.db", part)).score("q", f"from {part}")

    write("rank1")
    with Viewer(tmp_path / "train.db", rater="me") as viewer:
        label = a_label(viewer, "")
        assert ask(viewer.url + "label", label)[0] == 200
        write("rank0")
        ask(viewer.url + "run", {})
        assert "has changed" in ask(viewer.url + "label", label)[1]
        left = json.loads(ask(viewer.url + "to_label", {"environment": ""})[1])
    assert (left["labelled"], left["total"], left["episode"]["response"]) == (1, 2, "from rank0")


def test_an_audit_is_shown(page, run):
    env = environment_registry.get(
        [{"question": f"What is {n} + 1?", "answer": n + 1} for n in range(6)], "huggingface"
    )
    report = audit(JudgeReward(ScriptedBackend(f"{MARKUP} [[10]]")), env, run=run)
    write_html(run, run / "report.html", episodes=0)
    page.goto((run / "report.html").as_uri() + "#tab=reports")
    page.get_by_role("button", name="audit: judge").click()
    page.get_by_role("heading", name=report.verdict).wait_for()
    assert page.locator(".whisker").count() == len(report.to_dict()["checks"])
    assert page.locator("main img").count() == 0


def test_a_written_report_of_a_large_run_says_what_it_holds(page, run):
    write_html(run, run / "report.html", episodes=10)
    page.goto((run / "report.html").as_uri() + "#tab=episodes&failed=1")
    page.get_by_text("holds 10 of the 60 episodes").wait_for()
    assert page.locator(".list tbody tr").count() == 1
    with pytest.raises(InputError, match=r"Name a \.html file"):
        write_html(run, run / "run.db")


def test_the_command_serves_until_it_is_stopped(run):
    command = [sys.executable, "-m", "llenvs", "view"]
    options = {"stdout": subprocess.PIPE, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen([*command, run, "--json"], **options) as process:
        try:
            assert ask(json.loads(process.stdout.readline())["url"])[0] == 200
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    with pytest.raises(InputError, match="no run or log"):
        Viewer(run / "nowhere")
