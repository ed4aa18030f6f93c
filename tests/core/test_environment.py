import asyncio
import pickle
import sqlite3
import threading
from contextlib import closing

import numpy as np
import pytest

from llenvs import (
    Action,
    FunctionReward,
    InputError,
    JudgeReward,
    RewardType,
    Signal,
    SignalBundle,
    environment_registry,
)
from llenvs.core.records import observation_of
from llenvs.core.reward import backends_of
from llenvs.runs import read_steps, summarize
from llenvs.testing import ScriptedBackend

ROWS = [{"question": f"{n} + {n}?", "answer": 2 * n} for n in range(4)]


def make(*rewards, **options):
    return environment_registry.get(ROWS, "huggingface", extra_rewards=rewards, **options)


def step(env, text="0"):
    return env.step(env.reset(options={"task_index": 0})[0], Action(text))


class Plain:
    name, reward_type = "plain", RewardType.FORMAT

    def __init__(self, compute):
        self.compute = compute


def test_a_bundle_weighs_and_finds_its_signals():
    first = Signal("a", RewardType.OUTCOME, 0.5, "Good.", weight=2)
    bundle = SignalBundle([first, Signal("b", RewardType.FORMAT, 1.0, weight=-0.25), Signal("c", RewardType.FORMAT)])
    assert (bundle.total, bundle.failed, bundle.feedback_texts()) == (0.75, False, ["Good."])
    assert bundle.by_name("a") is first and [s.name for s in bundle.by_type(RewardType.FORMAT)] == ["b", "c"]


def test_step_is_pure_and_everything_pickles():
    env = make(JudgeReward(ScriptedBackend("[[10]]"), weight=0.5))
    state, info = env.reset(options={"task_index": 2})
    results = env.step_batch([state] * 3, [Action("4"), Action("5"), Action("4")])
    assert [(result.reward, result.done) for result in results] == [(1.5, True), (0.5, True), (1.5, True)]
    assert (info, len(env), state.metadata["done"]) == ({"task_index": 2}, 4, False)
    env_copy, state_copy, results_copy = pickle.loads(pickle.dumps((env, state, results)))
    assert results_copy == results and asyncio.run(env_copy.astep(state_copy, Action("4"))).reward == 1.5


def test_resets_take_tasks_in_turn_and_a_seed_rewinds():
    env = make()
    assert [env.reset()[1]["task_index"] for _ in range(5)] == [0, 1, 2, 3, 0]
    assert [env.reset(seed=3), env.reset()] == [env.reset(seed=3), env.reset()]


def test_a_blocking_reward_runs_in_the_callers_thread_while_the_judge_goes_on():
    judged = threading.Event()

    def wait_for_the_judge():
        return judged.wait(30) and threading.current_thread() is threading.main_thread()

    env = make(FunctionReward(wait_for_the_judge), JudgeReward(ScriptedBackend(lambda _: judged.set() or "[[1]]")))
    assert step(env).rewards.by_name("wait_for_the_judge").reward == 1


def test_a_function_gets_what_it_names():
    async def describe(question, response, ground_truth, row, scale):
        return scale * ((question, response, ground_truth, row) == ("0 + 0?", "0", 0, ROWS[0]))

    assert step(make(FunctionReward(describe, args={"scale": 3}, weight=2))).reward == 1 + 6


def test_a_function_can_run_on_many_rows_at_once():
    together = threading.Barrier(4, timeout=30)
    env = make(FunctionReward(lambda: together.wait(), name="slow", threads=4))
    results = env.step_batch([env.reset()[0] for _ in range(4)], [Action("")] * 4)
    assert sorted(result.reward for result in results) == [0, 1, 2, 3]


def test_an_exception_in_a_users_reward_is_raised():
    with pytest.raises(ZeroDivisionError):
        step(make(Plain(lambda *_: 1 / 0)))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: environment_registry.get("leg_countng"), "Did you mean 'leg_counting'"),
        (lambda: environment_registry.get("x", "hugingface"), "Did you mean 'huggingface'"),
        (lambda: make(JudgeReward(ScriptedBackend(), name="correctness")), "Two rewards are named 'correctness'"),
        (lambda: make(3), "is no reward"),
        (lambda: make(FunctionReward), "Give an instance"),
        (lambda: FunctionReward(lambda respons: 1), "Did you mean 'response'"),
        (lambda: step(make(FunctionReward(lambda: float("nan")))), "finite"),
        (lambda: step(make(Plain(lambda *_: 1.0))), "must return a Signal"),
        (lambda: make().step(step(make()).next_state, Action("0")), "has finished"),
        (lambda: make().step(make().reset()[0], "0"), "Expected an Action"),
        (lambda: make().step_batch([], [Action("0")]), "0 states and 1 actions"),
        (lambda: make().reset(options={"task_index": -1}), "from 0 to 3"),
        (lambda: make().reset(options={"index": 1}), "task_index"),
    ],
)
def test_mistakes_name_their_cause(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()


def test_nothing_is_written_unless_asked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    step(make(JudgeReward(ScriptedBackend())))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("text", ["0", "", "a\0b", "Decide"])
def test_a_log_holds_every_call_whole(tmp_path, text):
    result = step(make(JudgeReward(ScriptedBackend(["Hm.", "[[10]]"]), "safety"), log=tmp_path / "log.db"), text)
    [stored] = read_steps(tmp_path / "log.db")
    assert (stored.prompt, stored.response, stored.reference, stored.reward) == ("0 + 0?", text, 0, result.reward)
    assert stored.signals[1].calls == result.rewards.by_name("judge").calls
    assert [call["reply"] for call in stored.signals[1].calls] == ["Hm.", "[[10]]"]
    assert summarize(tmp_path / "log.db")["environments"]["rows"]["signals"]["judge"]["mean"] == 1


def test_a_locked_log_does_not_hold_up_scoring_and_catches_up(tmp_path):
    env = make(log=tmp_path / "log.db")
    with closing(sqlite3.connect(tmp_path / "log.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert [step(env).reward for _ in range(3)] == [1, 1, 1]
        assert other.execute("SELECT count(*) FROM steps").fetchone() == (0,)
    while len(list(read_steps(tmp_path / "log.db"))) < 3:
        threading.Event().wait(0.05)


def test_a_log_that_was_deleted_is_written_afresh(tmp_path):
    first = make(log=tmp_path / "log.db")
    step(first, "old")
    for file in tmp_path.iterdir():
        file.unlink()
    step(make(log=tmp_path / "log.db"), "new")
    assert [each.response for each in read_steps(tmp_path / "log.db")] == ["new"]


def test_numpys_booleans_are_logged_as_booleans(tmp_path):
    env = make(Plain(lambda *_: Signal("plain", RewardType.FORMAT, 1.0, failed=np.False_)), log=tmp_path)
    env.step(env.reset()[0], Action("0", truncated=np.False_))
    [logged] = read_steps(tmp_path)
    assert not logged.truncated and not logged.signals[1].failed


def test_a_reward_outside_a_list_is_pointed_out():
    with pytest.raises(InputError, match="must be a list"):
        environment_registry.get(ROWS, "huggingface", extra_rewards=JudgeReward(ScriptedBackend()))


def test_a_weight_that_is_no_number_cannot_reach_the_total():
    with pytest.raises(InputError, match="weight"):
        step(make(FunctionReward(lambda: 1, weight=float("nan"))))


def test_a_logged_chat_is_read_back_turn_by_turn(tmp_path):
    chat = [{"role": "system", "content": "Go on:\nUser: hello"}, {"role": "user", "content": "Why?"}]
    JudgeReward(ScriptedBackend(), log=tmp_path).score(chat, "R")
    [logged] = read_steps(tmp_path)
    assert observation_of(logged).question == logged.prompt


def test_an_answer_is_found_however_much_text_follows_it():
    assert step(make(), "#### 0\n\n" + "That is all there is to it. " * 2000).reward == 1


def test_rows_with_different_keys_are_not_padded_with_none(tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"question": "A?", "info": {"a": 1}}\n{"question": "B?", "info": {"b": 2}}\n')
    env = environment_registry.get(str(tmp_path / "rows.jsonl"), "huggingface")
    assert [env.reset()[0].row["info"] for _ in range(2)] == [{"a": 1}, {"b": 2}]


def test_a_plain_reward_may_declare_what_a_subclass_does():
    judge = JudgeReward(ScriptedBackend("[[10]]"))

    class Own:
        name, reward_type, compute = "own", RewardType.OUTCOME, judge.compute

        def children(self):
            return [judge]

        def applies_to(self, state):
            return state.observation.prompt == "b"

    env = environment_registry.get([{"question": "a"}, {"question": "b"}], "huggingface", extra_rewards=[Own()])
    assert backends_of(env.rewards) == [judge.backend]
    assert [env.has_reward(env.start(index)) for index in (0, 1)] == [False, True]


def test_a_reward_function_in_trls_form_is_explained():
    with pytest.raises(InputError, match="take one `response`"):
        make(lambda completions, **columns: [1.0] * len(completions))
