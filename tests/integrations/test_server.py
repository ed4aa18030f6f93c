import asyncio
import http.client
import importlib
import json
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from llenvs import (
    Action,
    FunctionReward,
    GroupJudge,
    InputError,
    JudgeCascade,
    JudgeFailureError,
    JudgeGate,
    JudgePanel,
    JudgeReward,
    LlenvsError,
    Mixture,
    RemoteReward,
    ToolCall,
    ToolEnvironment,
    Veto,
    environment_registry,
)
from llenvs.inference.errors import FatalError, OverloadedError
from llenvs.integrations.rewarder import Rewarder, Row
from llenvs.integrations.trl import make_reward
from llenvs.integrations.verl import compute_score
from llenvs.runs import read_steps
from llenvs.testing import JudgeServer, ScriptedBackend

pytest.importorskip("fastapi")
from llenvs.integrations.server import RewardServer

TOKEN = "a-token-for-these-tests"
SAMPLE = {"question": "Why?", "response": "grade-7"}


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("LLENVS_SERVER_TOKEN", raising=False)


def as_written(prompt):
    """Gives the grade that the response names."""
    if "grade-none" in prompt:
        return OverloadedError("private error text")
    return f"Fine. [[{re.search(r'grade-([0-9]+)', prompt)[1]}]]"


def judge(replies=as_written, latency=0.0, **options):
    return JudgeReward(ScriptedBackend(replies, latency=latency, prices={"input": 1, "output": 1}), **options)


def ranker():
    def higher_wins(prompt):
        first, second = map(int, re.findall(r"grade-([0-9]+)", prompt))
        return json.dumps({"rationale": "Higher.", "winner": "A" if first > second else "B"})

    return GroupJudge(ScriptedBackend(higher_wins), "tournament")


def serving(source, **options):
    return RewardServer(source, port=0, **options)


def call(server, path, body=None, **headers):
    """The status, and the reply as JSON or else as text."""
    connection = http.client.HTTPConnection(urlsplit(getattr(server, "url", server)).netloc, timeout=30)
    content = json.dumps(body).encode() if isinstance(body, dict) else body
    connection.request(
        "GET" if body is None else "POST", path, content, {"Content-Type": "application/json", **headers}
    )
    reply = connection.getresponse()
    text = reply.read().decode()
    connection.close()
    return reply.status, json.loads(text) if "json" in reply.headers["Content-Type"] else text


def together(work, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(work, items))


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def queued(server, count):
    return lambda: f"llenvs_queued_samples {count}.0" in call(server, "/metrics")[1]


def test_single_and_batch_scores_are_the_library_s():
    rewards = [judge(weight=0.5), FunctionReward(lambda response: len(response), name="length", weight=2)]
    responses = [f"grade-{n}" for n in range(1, 11)]
    expected = [bundle.total for bundle in Rewarder(rewards).score([Row(each, "Why?") for each in responses])]
    with serving(rewards) as server:
        _, one = call(server, "/score", {**SAMPLE, "feedback": True})
        _, batch = call(server, "/score_batch", {"samples": [{**SAMPLE, "response": each} for each in responses]})
        assert call(server, "/score_batch", {"samples": []}) == (200, {"results": []})

    assert [result["reward"] for result in batch["results"]] == expected
    assert one["reward"] == expected[6] and one["feedback"] == ["Fine. [[7]]"]
    flags = {"failed": False, "blamed": False}
    assert one["signals"][1] == {"name": "length", "reward": 7, "weight": 2, "status": "scored", **flags}


def test_clients_share_one_cache_and_one_log(tmp_path):
    shared = judge(latency=0.05)
    with serving(shared, log=tmp_path / "log") as server:
        results = together(lambda step: call(server, "/score", {**SAMPLE, "step": step, "group": "g"})[1], range(16))

    assert len(shared.backend.requests) == 1 and sum(result["cost"] > 0 for result in results) == 1
    logged = sorted((step.extra["step"], step.extra["group"]) for step in read_steps(tmp_path / "log"))
    assert logged == [(step, "g") for step in range(16)]


def test_no_reply_holds_the_reference_or_an_error_s_text(caplog):
    def leaky(response, reference):
        if "raise" in response:
            raise (InputError if "input" in response else KeyError)(f"expected {reference}")

    def reply(prompt):
        return OverloadedError(prompt) if "grade-none" in prompt else "<think>Hm.</think>The answer is 90210. [[2]]"

    with serving([judge(reply), FunctionReward(leaky)]) as server:
        sample = {**SAMPLE, "reference": "90210", "feedback": True}
        replies = [call(server, "/score", {**sample, "response": each}) for each in ("12", "grade-none", "raise")]
        replies.append(call(server, "/score", {**sample, "response": "raise input"}))
        replies.append(call(server, "/score", {"reference": "90210"}))
        replies.append(call(server, "/metrics"))

    assert [status for status, _ in replies] == [200, 200, 500, 422, 422, 200]
    assert "90210" not in str(replies[:-1]) and "Hm." not in str(replies)
    assert replies[0][1]["feedback"] == ["The answer is [hidden]. [[2]]"]
    assert (replies[1][1]["reward"], replies[1][1]["failed"], replies[1][1]["feedback"]) == (None, True, [])
    assert "KeyError('expected 90210')" in caplog.text


def test_tasks_are_found_by_id_and_other_seeds_are_refused():
    env, other = (environment_registry.get("leg_counting", size=3, seed=seed) for seed in (1, 2))
    (own_id, state), (other_id, _) = (next(iter(Rewarder(each).tasks)) for each in (env, other))
    answer = {"response": f"<answer>{state.reference}</answer>"}
    with serving(env) as server:
        for task in ({"task_id": own_id}, {"task_id": 0}, {"question": state.observation.prompt}):
            assert call(server, "/score", {**answer, **task})[1]["reward"] == 1
        for task_id, words in ((other_id, "seed"), ("nope", "Unknown task id"), (3, "0 to 2")):
            status, reply = call(server, "/score", {**answer, "task_id": task_id})
            assert status == 422 and words in reply["error"]
        assert make_reward(RemoteReward(server.url))(["Reworded."], [answer["response"]], task_id=[own_id]) == [1]


def test_tasks_that_share_a_question_are_told_apart_by_their_columns():
    rows = [{"question": "Sell it.", "tone": tone} for tone in ("dry", "excited")]
    env = environment_registry.get(rows, "huggingface", extra_rewards=[lambda row: row["tone"] == "excited"])
    sample = {"question": "Sell it.", "response": "Wow!"}
    with serving(env) as server:
        assert [call(server, "/score", sample | {"columns": row})[1]["reward"] for row in rows] == [0, 1]
        status, reply = call(server, "/score", sample)
        assert status == 422 and "task_id" in reply["error"]


def test_bad_requests_get_a_clear_4xx_and_the_server_stays_up():
    cases = [
        ("/score", b'{"response": ', 400, "not JSON"),
        ("/score", b"\xff\xfe\x00", 400, ""),
        ("/score", b"[" * 5000, 400, ""),
        ("/score", b"[]", 400, "JSON object"),
        ("/score", b"", 400, "JSON object"),
        ("/score", {"question": "Why?"}, 422, "response"),
        ("/score", {"response": "Because."}, 422, "no question"),
        ("/score", {**SAMPLE, "refrence": "1"}, 422, "refrence"),
        ("/score", {**SAMPLE, "\ud800": "1"}, 400, ""),
        ("/score", {**SAMPLE, "response": 7}, 422, "response"),
        ("/score", {**SAMPLE, "response": [{"content": "no role"}]}, 422, "chat messages"),
        ("/score", {**SAMPLE, "response": [{"role": "assistant", "tool_calls": [1]}]}, 422, "chat messages"),
        ("/score", {**SAMPLE, "question": [{"role": "user", "tool_calls": 1}]}, 422, "chat messages"),
        ("/score", {**SAMPLE, "timeout": 0}, 422, "timeout"),
        ("/score", {**SAMPLE, "response": "x" * 3_000_000}, 413, "10,000 bytes"),
        ("/score", iter([b" " * 6000] * 2), 413, "10,000 bytes"),
        ("/score_batch", {"samples": [SAMPLE] * 5}, 413, "4 samples"),
        ("/openrlhf", {"query": ["ab", "ac"], "prompts": ["a"]}, 422, "2 queries and 1 prompts"),
        ("/elsewhere", SAMPLE, 404, ""),
    ]
    with serving(judge(), max_body=10_000, max_queue=4) as server:
        for path, body, status, words in cases:
            answered, reply = call(server, path, body)
            assert (answered, words in reply["error"]) == (status, True), (body, reply)
        assert call(server, "/score", SAMPLE, Origin="http://page.example")[0] == 403
        assert call(server, "/score", {**SAMPLE, "response": "grade-10 \ud800\0"})[1]["reward"] == 1
        assert call(server, "/health") == (200, {"status": "ok"})


def test_a_token_guards_all_but_health_and_stays_out_of_the_records(caplog):
    caplog.set_level("DEBUG")
    request, bearer = {"query": ["Why? grade-10"], "prompts": ["Why?"]}, {"Authorization": f"Bearer {TOKEN}"}
    with serving(judge(), token=TOKEN) as server:
        for path in ("/score", "/openrlhf", "/openrlhf/", "/openrlhf/wrong", f"/openrlhf/{TOKEN}x", "/openrlhf/%C3%A9"):
            assert call(server, path, request)[0] == 401
        assert [call(server, path)[0] for path in ("/metrics", "/info", "/health")] == [401, 401, 200]
        assert call(server, f"/openrlhf/{TOKEN}", request)[1]["rewards"] == 1
        client = RemoteReward(server.url, token=TOKEN)
        assert client.score("Why?", "grade-10").reward == 1
        refused = RemoteReward(server.url, token=TOKEN + "x").score("Why?", "grade-10")
        _, metrics = call(server, "/metrics", **bearer)

    assert refused.failed and refused.metadata["fatal"] and "token" in refused.error
    assert 'llenvs_requests_total{route="/openrlhf",status="200"} 1.0' in metrics
    assert TOKEN not in f"{metrics}{caplog.text}{client!r}{refused}"


def test_mistaken_settings_are_refused_before_anything_listens():
    for options, words in [
        ({"host": "0.0.0.0"}, "LLENVS_SERVER_TOKEN"),
        ({"host": "::"}, "LLENVS_SERVER_TOKEN"),
        ({"token": "short"}, "16 or more"),
        ({"port": 70_000}, "65535"),
        ({"group_size": 9, "max_queue": 8}, "never fit"),
    ]:
        with pytest.raises(InputError, match=words):
            RewardServer(judge(), **options)
    with serving(judge()) as server, pytest.raises(InputError, match="already in use"):
        RewardServer(judge(), port=urlsplit(server.url).port)
    for url in ("localhost:8321", f"http://127.0.0.1/openrlhf/{TOKEN}", f"http://me:{TOKEN}@127.0.0.1"):
        with pytest.raises(InputError) as caught:
            RemoteReward(url)
        assert TOKEN not in str(caught.value)


def test_metrics_and_openapi_describe_the_server():
    with serving(judge()) as server:
        for response in ("grade-10", "grade-10", "grade-none"):
            call(server, "/score", {**SAMPLE, "response": response})
        (_, metrics), (_, api) = call(server, "/metrics"), call(server, "/openapi.json")
        _, result = call(server, "/score", SAMPLE)

    for line in ("samples_total 3.0", 'failures_total{signal="judge"} 1.0', 'reward_sum{signal="judge"} 2.0'):
        assert f"llenvs_{line}" in metrics
    assert set(api["paths"]) == {"/score", "/score_batch", "/openrlhf", "/info", "/health", "/metrics"}
    assert set(api["components"]["schemas"]["Result"]["properties"]) == set(result)


def test_a_full_queue_gives_429_and_the_client_waits_its_turn():
    refused = threading.Event()

    class Held(ScriptedBackend):
        async def _complete(self, request):
            await asyncio.to_thread(refused.wait, 20)
            return await super()._complete(request)

    with serving(JudgeReward(Held(as_written, latency=0.3)), max_queue=4) as server, ThreadPoolExecutor() as pool:
        pool.submit(call, server, "/score_batch", {"samples": [SAMPLE] * 4})
        wait_until(queued(server, 4))
        assert call(server, "/score", SAMPLE)[0] == 429
        refused.set()
        signals = RemoteReward(server.url).score_batch(["Why?"] * 6, [f"grade-{n}" for n in (1, 10) * 3])

    assert [signal.reward for signal in signals] == [0, 1] * 3


def test_groups_are_assembled_from_separate_requests():
    responses = [f"grade-{n}" for n in (3, 1, 4, 2)]
    expected = [signal.reward for signal in ranker().score_group("Why?", responses)]
    samples = [{"question": "Why?", "response": r, "group": g, "group_size": 4} for g in "ab" for r in responses]
    with serving(ranker()) as server:
        assert [reply["reward"] for _, reply in together(lambda s: call(server, "/score", s), samples)] == expected * 2

        client = RemoteReward(server.url, group_size=4)
        halves = together(lambda half: client.score_batch(["Why?"] * 2, half), [responses[:2], responses[2:]])
        assert [signal.reward for half in halves for signal in half] == expected

        status, reply = call(server, "/score", SAMPLE)
        assert status == 422 and "group_size" in reply["error"]
        assert RemoteReward(server.url).needs_groups and not client.needs_groups
    assert len(set(expected)) == 4


def test_at_the_deadline_those_present_are_ranked_and_the_lonely_or_late_fail():
    def send(grade, group="a"):
        return call(server, "/score", {"question": "Why?", "response": f"grade-{grade}", "group": group})[1]

    with serving(ranker(), group_size=3, group_deadline=0.4) as server:
        low, high, lonely = together(lambda each: send(*each), [(1, "a"), (2, "a"), (1, "b")])
        late = send(3)
        next_time = together(send, [1, 2, 3])
        assert "llenvs_incomplete_groups_total 2.0" in call(server, "/metrics")[1]

    assert [low["reward"], high["reward"]] == [s.reward for s in ranker().score_group("Why?", ["grade-1", "grade-2"])]
    assert [(each["reward"], each["failed"]) for each in (lonely, late)] == [(None, True)] * 2
    assert sorted({each["reward"] for each in next_time}) == [each["reward"] for each in next_time]


@pytest.mark.parametrize(("labels", "groups_spoilt"), [({}, 0), ({"group": "always the same"}, 1)])
def test_a_lost_rollout_does_not_mix_the_tasks_later_groups(labels, groups_spoilt):
    def send(grades):
        samples = [{"question": "Why?", "response": f"grade-{grade}", **labels} for grade in grades]
        return together(lambda sample: call(server, "/score", sample)[1]["reward"], samples)

    with serving(ranker(), group_size=4, group_deadline=2) as server:
        for grades in [[1, 2, 3]] + [[1, 2, 3, 4]] * groups_spoilt:
            send(grades)
        later = [send([1, 2, 3, 4]) for _ in range(2)]
    assert (
        later == [[signal.reward for signal in ranker().score_group("Why?", [f"grade-{n}" for n in (1, 2, 3, 4)])]] * 2
    )


@pytest.mark.parametrize("labels", [{}, {"step": 1}, {"group": "always the same"}])
def test_overlapping_groups_that_no_label_tells_apart_are_ranked_as_one(caplog, labels):
    """The low grades of both groups come first. Ranked in order of arrival, a 2 would earn as much as an 8."""
    asked, all_sent = threading.Event(), threading.Event()

    class Gated(GroupJudge):
        async def acompute_batch(self, transitions, **options):
            asked.set()
            await asyncio.to_thread(all_sent.wait, 20)
            return await ranker().acompute_batch(transitions)

    def send(grade):
        return call(server, "/score", {"question": "Why?", "response": f"grade-{grade}", **labels})[1]["reward"]

    with serving(Gated(ScriptedBackend("")), group_size=2) as server, ThreadPoolExecutor() as pool:
        replies = [pool.submit(send, grade) for grade in (1, 2)]
        assert asked.wait(20)
        replies += [pool.submit(send, grade) for grade in (7, 8)]
        wait_until(queued(server, 4))
        all_sent.set()
        rewards = [reply.result() for reply in replies]
        assert together(send, [1, 2]) == [each.reward for each in ranker().score_group("Why?", ["grade-1", "grade-2"])]
    assert rewards == [each.reward for each in ranker().score_group("Why?", [f"grade-{n}" for n in (1, 2, 7, 8)])]
    assert "Two groups of one task" in caplog.text


def test_verls_own_managers_keep_two_rows_of_one_question_apart(tmp_path):
    """They pass no group id. The low grades of both rows come first, and must wait for their own rivals."""

    def send(grade, index):
        info = {"question": "Why?", "index": index}
        return asyncio.run(compute_score(solution_str=f"grade-{grade}", extra_info=info, config=config))["score"]

    low, high = (signal.reward for signal in ranker().score_group("Why?", ["grade-1", "grade-2"]))
    with serving(ranker()) as server, ThreadPoolExecutor() as pool:
        remote = {"path": "llenvs:RemoteReward", "args": {"url": server.url, "group_size": 2}}
        (config := tmp_path / "verl.yaml").write_text(json.dumps({"rewards": [remote]}))
        replies = [pool.submit(send, 1, 0)]
        wait_until(queued(server, 1))
        replies.append(pool.submit(send, 2, 1))
        wait_until(lambda: queued(server, 2)() or replies[1].done())
        replies += [pool.submit(send, 7, 0), pool.submit(send, 8, 1)]
        assert [reply.result() for reply in replies] == [low, low, high, high]


def test_a_whole_group_in_one_request_does_not_mix_with_one_that_waits():
    def samples(*grades):
        return {"samples": [{"question": "Why?", "response": f"grade-{grade}"} for grade in grades]}

    def rewards(reply):
        return [each["reward"] for each in reply[1]["results"]]

    low, high = (signal.reward for signal in ranker().score_group("Why?", ["grade-1", "grade-2"]))
    with serving(ranker(), group_size=2, group_deadline=10) as server, ThreadPoolExecutor() as pool:
        waiting = pool.submit(call, server, "/score_batch", samples(5))
        wait_until(queued(server, 1))
        assert rewards(call(server, "/score_batch", samples(1, 2))) == [low, high]
        assert rewards(call(server, "/score_batch", samples(9))) + rewards(waiting.result()) == [high, low]


@pytest.mark.parametrize("vetoed", [False, True])
def test_a_whole_tool_episode_earns_what_playing_it_earns(vetoed):
    def double(number: int) -> int:
        """Double a number."""
        return 2 * number

    tasks = environment_registry.get([{"question": "Twice 4?", "answer": "8"}], "huggingface")
    veto = Veto(FunctionReward(lambda response: float(not vetoed), name="safe"), floor=-1)
    env = ToolEnvironment(tasks, [double], extra_rewards=[veto], turn_cost=0.125, call_cost=0.25)
    first = env.step(env.reset()[0], Action(tool_calls=[ToolCall("double", {"number": 4})] * 2))
    last = env.step(first.next_state, Action("8"))
    with serving(Mixture({"tools": env})) as server:
        reply = call(server, "/score", {"question": "Twice 4?", "response": last.graded.messages})[1]
        assert call(server, "/info")[1]["bounds"] is None
    assert reply["reward"] == first.reward + last.reward == last.rewards.total - 0.625
    assert reply["vetoed"] == vetoed


@pytest.mark.parametrize("wrap", [JudgeGate, lambda each: JudgePanel([each]), lambda each: JudgeCascade([each]), Veto])
def test_a_servers_veto_reaches_the_total_from_inside_another_reward(wrap):
    with serving([judge(), Veto(lambda response: "rude" not in response)]) as server:
        rows, remote = [{"question": "Twice 2?", "answer": "4"}], RemoteReward(server.url)
        env = environment_registry.get(rows, "huggingface", extra_rewards=[wrap(remote)])
        actions = [Action(f"grade-10, {word}: 4") for word in ("sir", "rude")]
        polite, rude = env.step_batch([env.reset()[0]] * 2, actions)
    assert polite.rewards.score >= 1 and (rude.rewards.score, rude.rewards.vetoed) == (0, True)


def test_a_column_that_is_a_set_arrives_as_its_items():
    with serving([lambda response, row: response in row["pets"]]) as server:
        remote = RemoteReward(server.url)
        assert [remote.score("A pet?", each, pets={"cat", "dog"}).reward for each in ("cat", "a", "")] == [1, 0, 0]


def test_any_json_content_type_gets_the_same_reply():
    with serving(judge()) as server:
        call(server, "/score", SAMPLE)
        kinds = ["application/json", "Application/JSON;charset=UTF-8", "application/vnd.api+json"]
        replies = [call(server, "/score", SAMPLE, **{"Content-Type": kind}) for kind in kinds]
        assert call(server, "/score", SAMPLE, **{"Content-Type": "text/plain"})[0] == 400
        assert 'llenvs_requests_total{route="/score",status="200"} 4.0' in call(server, "/metrics")[1]
    assert replies == [replies[0]] * 3 and replies[0][1]["reward"] == pytest.approx(6 / 9)


def test_a_retried_sample_takes_its_earlier_place():
    def sample(grade, **more):
        return {"question": "Why?", "response": f"grade-{grade}", **more}

    def send(each):
        return call(server, "/score", each)[1]["reward"]

    expected = [signal.reward for signal in ranker().score_group("Why?", ["grade-1", "grade-2", "grade-3"])]
    with serving(ranker(), group_size=3) as server, ThreadPoolExecutor() as pool:
        dropped = http.client.HTTPConnection(urlsplit(server.url).netloc)
        dropped.request("POST", "/score", json.dumps(sample(1)), {"Content-Type": "application/json"})
        wait_until(queued(server, 1))
        dropped.close()
        call(server, "/health")
        waiting = [pool.submit(send, each) for each in (sample(1), sample(2, id="x"), sample(2, id="x"))]
        wait_until(queued(server, 4))
        assert send(sample(3)) == expected[2]
        assert [each.result() for each in waiting] == [expected[0], expected[1], expected[1]]
        assert send(sample(2, id="x")) == expected[1]  # Its reply was lost.

        twins = together(send, [sample(1), sample(1), sample(3)])
        assert twins[0] == twins[1] < twins[2]


def test_the_client_splits_a_large_batch_and_keeps_groups_whole():
    questions, responses = [f"Why {n % 10}?" for n in range(30)], [f"grade-{n * 7 % 30}" for n in range(30)]
    with serving(ranker(), max_body=700) as server:
        remote = RemoteReward(server.url).score_batch(questions, responses)
    assert [each.reward for each in remote] == [each.reward for each in ranker().score_batch(questions, responses)]


def test_the_client_is_a_reward_like_any_other():
    def reply(prompt):
        return "[[10]]" if "leg" in prompt else "[[1]]"

    with serving(judge(reply, truncated="mask")) as server:
        client = pickle.loads(pickle.dumps(RemoteReward(server.url, weight=0.5)))
        env = environment_registry.get("leg_counting", size=1, extra_rewards=[client])
        state, _ = env.reset()
        whole, cut = env.step_batch([state] * 2, [Action(f"<answer>{state.reference}</answer>"), Action("I", True)])
        chat = asyncio.run(client.ascore([{"role": "user", "content": "A leg?"}], "Yes."))

    assert whole.reward == 1.5 and whole.rewards.by_name("remote").metadata["signals"] == {"judge": 1}
    assert cut.rewards.failed and cut.rewards.by_name("remote").metadata["masked"]
    assert chat.reward == 1


def test_failures_reach_the_trainer_in_its_own_way():
    def reply(prompt):
        return FatalError("no quota") if "grade-0" in prompt else as_written(prompt)

    def buggy(response):
        return 0 / ("bug" not in response)

    with serving([judge(reply), FunctionReward(buggy)]) as server:
        reward = make_reward(RemoteReward(server.url))
        assert reward(["Why?"] * 2, ["grade-10", "grade-none"]) == [1, None]
        with pytest.raises(LlenvsError, match="raised"):
            reward(["Why?"], ["grade-1 bug"])
        with pytest.raises(JudgeFailureError):
            reward(["Why?"], ["grade-0"])
        assert call(server, "/health") == (200, {"status": "judge_failing"})
        assert reward(["Why?"], ["grade-10"]) == [1]


def test_a_deadline_fails_only_the_slow_judgments():
    slow = judge(latency=30)
    with serving(slow) as server:
        slow.backend.latency = 0
        RemoteReward(server.url).score("Why?", "grade-10")
        slow.backend.latency = 30
        signals = RemoteReward(server.url, deadline=1.5).score_batch(["Why?"] * 2, ["grade-10", "grade-1"])
    assert [(signal.reward, signal.failed) for signal in signals] == [(1, False), (0, True)]


def test_the_client_waits_out_a_restart_and_then_gives_up():
    with serving(judge()) as server:
        client = RemoteReward(server.url)
        assert client.score("Why?", "grade-1").reward == 0
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.score, "Why?", "grade-10")
        time.sleep(0.2)
        with RewardServer(judge(), port=urlsplit(server.url).port):
            assert waiting.result().reward == 1
    client.outage_wait = 0.1
    lost = client.score("Why?", "grade-10")
    assert lost.failed and lost.metadata["fatal"] and "not serving" in lost.error


def test_stopping_scores_the_groups_that_wait():
    with ThreadPoolExecutor() as pool:
        with serving(ranker(), group_size=3) as server:
            waiting = [pool.submit(call, server, "/score", {**SAMPLE, "response": f"grade-{n}"}) for n in (1, 2)]
            wait_until(queued(server, 2))
        assert waiting[0].result()[1]["reward"] < waiting[1].result()[1]["reward"]


def test_the_command_drains_on_sigterm_and_its_spend_survives(tmp_path):
    with JudgeServer("[[10]]", latency=1.0) as model:
        settings = {"model": "m", "base_url": model.url, "prices": {"input": 100, "output": 100}}
        (tmp_path / "judge.yaml").write_text(json.dumps({"judge": {"model": settings}, "budget": 5}))
        command = [sys.executable, "-m", "llenvs", "serve", "judge.yaml", "--port", "0", "--log", "log", "--json"]
        environment = {**os.environ, "LLENVS_SERVER_TOKEN": TOKEN}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with (
            subprocess.Popen(command, cwd=tmp_path, env=environment, **pipes) as process,
            ThreadPoolExecutor(8) as pool,
        ):
            try:
                url = json.loads(process.stdout.readline())["url"]
                requests = [{"query": [f"Why? Reason {n}"], "prompts": ["Why?"]} for n in range(8)]
                replies = [pool.submit(call, url, f"/openrlhf/{TOKEN}", request) for request in requests]
                wait_until(lambda: len(model.requests) == 8)
                process.send_signal(signal.SIGTERM)
                output, _ = process.communicate(timeout=20)
            finally:
                process.kill()

        assert [reply.result()[1]["rewards"] for reply in replies] == [1] * 8
        assert process.returncode == 0 and TOKEN not in output
        assert len(list(read_steps(tmp_path / "log"))) == 8
        spent = sum(reply.result()[1]["extra_logs"]["judge_cost"] for reply in replies)
        with serving(tmp_path / "judge.yaml", log=tmp_path / "log") as again:
            left = re.search(r"^llenvs_budget_left_dollars (.*)", call(again, "/metrics")[1], re.M)[1]
        assert spent > 0 and float(left) == pytest.approx(5 - spent)


@pytest.mark.parametrize(("package", "needed", "extra"), [("server", "uvicorn", "serve"), ("ray", "ray", "ray")])
def test_a_missing_extra_names_its_install_command(monkeypatch, package, needed, extra):
    monkeypatch.setitem(sys.modules, needed, None)
    monkeypatch.delitem(sys.modules, name := f"llenvs.integrations.{package}", raising=False)
    with pytest.raises(LlenvsError, match=f"pip install .*({extra}|{needed})"):
        importlib.import_module(name)
