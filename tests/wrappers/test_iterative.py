import itertools
import pickle
import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llenvs import (
    Action,
    FunctionReward,
    Hidden,
    InputError,
    JudgeReward,
    Observation,
    SignalBundle,
    State,
    environment_registry,
)
from llenvs.core.judge import GroupJudge, JudgeGate
from llenvs.inference.errors import UnreachableError
from llenvs.testing import ScriptedBackend
from llenvs.wrappers import IterativeEnvironment, shown_feedback

QUESTION = "How many legs have the animals?"
RIGHT = "<answer>1200</answer>"


def tasks(reference="1200", question=QUESTION, **options):
    row = {"question": question} if reference is None else {"question": question, "answer": reference}
    return environment_registry.get([row], "huggingface", **options)


def judge_of(replies, **options):
    return JudgeReward(ScriptedBackend(replies, cache=False), "iterative_feedback", **options)


def play(env, *turns):
    """The results of the turns, up to the episode's end."""
    state, results = env.reset(options={"task_index": 0})[0], []
    for turn in turns:
        results.append(env.step(state, turn if isinstance(turn, Action) else Action(turn)))
        state = results[-1].next_state
        if results[-1].done:
            break
    return results


def earned(results, discount=1.0):
    return sum(result.reward * discount**turn for turn, result in enumerate(results))


def test_the_agent_sees_its_attempts_and_the_judge_only_the_task():
    judge = judge_of(["Count the crabs. [[2]]", "Now the bees. [[4]]", "Good. [[10]]"])
    env = IterativeEnvironment(tasks(system_prompt="Be brief."), 3, (judge,))
    first, second, third = play(env, "first try", "<think>private</think>second try", RIGHT)

    observation = second.next_state.observation
    assert [turn["role"] for turn in observation.messages] == ["system", "user", *["assistant", "user"] * 2]
    for text in ("Be brief.", QUESTION, "first try", "Count the crabs.", "second try", "Now the bees.", "<submit/>"):
        assert text in observation.prompt
        assert any(text in turn["content"] for turn in observation.messages)
    assert "private" not in observation.prompt
    prompts = judge.backend.prompts
    assert prompts[1] == prompts[0].replace("first try", "second try")
    assert (first.done, second.done, third.terminated, third.truncated) == (False, False, True, False)
    assert [result.reward for result in (first, second, third)] == pytest.approx(
        [0, 0, 1 / 9 + 0.8 * 2 / 9 + 0.64 * 15 / 9]
    )
    assert first.next_state.metadata == {"environment": env.name, "task_index": 0, "turn": 1, "done": False}
    assert [reward.name for reward in env.rewards] == ["correctness", "judge"]


@pytest.mark.parametrize("options", [{"answer_column": False}, {"answer_column": "short"}])
@pytest.mark.parametrize(
    ("column", "shown"),
    [("Answer", "[hidden]"), ("Model Answer", "[hidden]"), ("solution", "[hidden]"), ("style", "brevity")],
)
def test_a_column_that_the_judge_quotes_is_masked_if_it_is_an_answer(column, shown, options):
    template = f"By {{{column.replace(' ', '_')}}}, rate {{response}}"
    judge = JudgeReward(ScriptedBackend("Think of brevity. [[2]]"), template)
    rows = [{"question": "The soul of wit?", "short": "7", column: "brevity"}]
    env = IterativeEnvironment(environment_registry.get(rows, "huggingface", extra_rewards=[judge], **options))
    assert play(env, "Puns")[0].feedback == (f"Think of {shown}. [[2]]",)


def test_an_answer_that_a_judges_instructions_name_is_masked():
    judge = GroupJudge(ScriptedBackend(), instructions="The key is {answer}.")
    bundle = SignalBundle((judge.make_signal(0.0, "Think of brevity."),))
    task = State(Observation("Q"), Hidden(None, {"answer": "brevity"}))
    assert shown_feedback(bundle, task, judges=[judge]) == ["Think of [hidden]."]


def test_a_judge_of_the_inner_environment_sees_only_the_task():
    judge = judge_of("Count the crabs. [[2]]")
    play(IterativeEnvironment(tasks(extra_rewards=(judge,))), "first try", "second try")
    assert judge.backend.prompts[1] == judge.backend.prompts[0].replace("first try", "second try")


def test_an_extra_reward_can_wait_for_the_inner_checker():
    judge = judge_of("[[10]]")
    results = play(IterativeEnvironment(tasks(), 3, (JudgeGate(judge),)), "wrong", RIGHT)
    assert ([result.rewards.total for result in results], len(judge.backend.requests)) == ([0, 2], 1)


def test_history_is_limited_and_the_last_turn_truncates():
    results = play(IterativeEnvironment(tasks(), 4, max_history=2), "alpha", "beta", "gamma", "delta")
    prompt = results[2].next_state.observation.prompt
    assert [text in prompt for text in (QUESTION, "alpha", "beta", "gamma")] == [True, False, True, True]
    assert (results[3].terminated, results[3].truncated) == (False, True)


@pytest.mark.parametrize(("reference", "options"), [(None, {}), ("1200", {}), ("1200", {"checker": None})])
def test_a_threshold_solves_a_task(reference, options):
    judge = judge_of(["[[5]]", "[[9]]"])
    env = IterativeEnvironment(tasks(reference), 3, (judge,), solved_by="judge", solved_at=0.8, **options)
    assert [result.terminated for result in play(env, "a poem", "a better poem")] == [False, True]


def test_a_placeholder_solves_nothing():
    judge = judge_of(UnreachableError("down"), default_score=1.0)
    assert not play(IterativeEnvironment(tasks(None), 3, (judge,), solved_by="judge"), "a poem")[0].done


@pytest.mark.parametrize(
    "submit", ["<submit/>", " <submit />\n", "`<SUBMIT/>`.", "<think>Good enough.</think><submit/>"]
)
def test_submit_alone_stands_for_the_last_draft(submit):
    judge = judge_of(["[[10]]", "[[1]]"])
    _, last = play(IterativeEnvironment(tasks(), 5, (judge,)), "a draft", submit)
    assert (last.terminated, last.reward, len(judge.backend.requests)) == (True, 1.0, 1)


def test_submit_beside_a_draft_is_not_graded():
    judge = judge_of("[[10]]")
    (result,) = play(IterativeEnvironment(tasks(), 5, (judge,)), "a draft <submit/>")
    assert result.terminated
    assert "submit" not in judge.backend.prompts[0]


def test_submit_with_no_draft_is_an_empty_answer():
    (result,) = play(IterativeEnvironment(tasks(), 5, (judge_of("[[10]]"),)), "<submit/>")
    assert (result.terminated, result.reward) == (True, 0)


@pytest.mark.parametrize(
    "text",
    [
        "<think><submit/>?</think>a draft",
        "<think><submit/>",
        "<submit/>?</think>a draft",
        "```xml\n<a><submit/></a>\n```",
    ],
)
def test_submit_in_thinking_or_code_submits_nothing(text):
    assert not play(IterativeEnvironment(tasks()), text)[0].done


def test_thinking_that_the_prompt_opens_is_opened_again():
    (result,) = play(IterativeEnvironment(tasks(question="Count.\n<think>")), "private</think>a draft")
    prompt = result.next_state.observation.prompt
    assert prompt.endswith("<think>")
    assert "private" not in prompt


@pytest.mark.parametrize(
    "again",
    [
        "So it is\n<answer>7</answer>",
        "  So  it\tis \r\n\n<answer> 7\n</answer>\n",
        "<think>New thoughts.</think>So it is\n<answer>7</answer>",
        "So it\u200b is\n<answer>7</answer> <submit/>",
    ],
)
def test_a_draft_seen_before_keeps_its_score(again):
    judge = judge_of(["[[4]]", "[[1]]", "[[10]]"])
    first, _, third = play(IterativeEnvironment(tasks(), 3, (judge,)), "So it is\n<answer>7</answer>", "other", again)
    assert third.reward == third.rewards.total == first.rewards.total
    assert len(judge.backend.requests) == 2
    assert not third.rewards.by_name("judge").calls


def test_mended_indentation_is_a_new_draft():
    env = IterativeEnvironment(tasks(), 2, (judge_of(["[[1]]", "[[10]]"]),))
    assert earned(play(env, "def f():\nreturn 1", "def f():\n    return 1")) == 0.8


def test_only_the_failed_judgment_of_a_draft_is_made_again():
    noisy = judge_of(["[[1]]", "[[10]]"], name="noisy")
    flaky = judge_of([UnreachableError("secret error"), "[[10]]"], name="flaky")
    first, second = play(IterativeEnvironment(tasks(), 3, (noisy, flaky)), "a draft", "<submit/>")
    assert first.info["judge_failed"]
    assert "secret error" not in first.next_state.observation.prompt + str(first.info)
    assert (second.info["judge_failed"], second.reward) == (False, 1.0)


@pytest.mark.parametrize(
    ("pay", "replies", "failed", "total"),
    [
        ("last", ["[[10]]", UnreachableError("down")], True, 0.5),
        ("last", [UnreachableError("down"), "[[1]]"], False, 0.0),
        ("improvement", [UnreachableError("down"), "[[1]]"], False, 0.0),
        ("best", [UnreachableError("down"), "[[1]]"], True, 0.0),
    ],
)
def test_the_episode_fails_with_its_deciding_judgment(pay, replies, failed, total):
    results = play(IterativeEnvironment(tasks(), 2, (judge_of(replies, default_score=0.5),), pay=pay), "one", "two")
    assert (results[-1].info["judge_failed"], earned(results)) == (failed, total)


def quality(response):
    return int(response.split()[-1]) / 4


@pytest.mark.parametrize(
    ("options", "rewards"),
    [
        ({}, [0, 0, 0.45]),
        ({"discount": 1}, [0, 0, 0.5]),
        ({"pay": "best"}, [0, 0, 0.85]),
        ({"pay": "improvement"}, [0.25, 0.6, -0.4]),
        ({"turn_cost": 0.125}, [0, -0.125, 0.375]),
    ],
)
def test_ways_to_pay(options, rewards):
    env = IterativeEnvironment(tasks(), 3, (FunctionReward(quality),), **options)
    assert [result.reward for result in play(env, "draft 1", "draft 4", "draft 2")] == pytest.approx(rewards)


@given(
    drafts=st.lists(st.integers(-4, 4), min_size=1, max_size=4),
    stalls=st.lists(st.tuples(st.integers(0, 3), st.sampled_from(["{}", " {}\n", "<think>Hm.</think>{}"])), max_size=4),
    pay=st.sampled_from(["last", "best", "improvement"]),
    turn_cost=st.sampled_from([0, 0.1]),
    discount=st.floats(0.1, 1),
)
def test_stalling_never_pays(drafts, stalls, pay, turn_cost, discount):
    def episode(turns, max_turns=20):
        # The worst noise: every new roll of this judge is kinder than the last.
        rolls = itertools.count()
        rewards = FunctionReward(quality), FunctionReward(lambda: next(rolls) / 64, name="noise")
        return play(IterativeEnvironment(tasks(None), max_turns, rewards, pay=pay, turn_cost=turn_cost), *turns)

    honest = [f"draft {number}" for number in drafts]
    stalled = list(honest)
    for place, form in sorted(stalls, reverse=True):
        if place < len(honest):
            stalled.insert(place + 1, form.format(honest[place]))
    direct = episode([*honest[:-1], f"{honest[-1]} <submit/>"])
    totals = [result.rewards.total for result in direct]
    assert earned(direct) == pytest.approx((max(totals) if pay == "best" else totals[-1]) - turn_cost * len(honest[1:]))
    assert earned(episode([*stalled, "<submit/>"])) <= earned(direct) + 1e-9
    assert earned(episode(stalled, max_turns=len(stalled))) <= earned(direct) + 1e-9
    # Under a discount, no stalled episode beats submitting one of its drafts at once.
    at_once = [episode([*honest[:stop], f"{honest[stop]} <submit/>"]) for stop in range(len(honest))]
    assert earned(episode([*stalled, "<submit/>"]), discount) <= max(earned(each, discount) for each in at_once) + 1e-9


def test_the_log_keeps_what_was_shown_and_the_original(tmp_path):
    judge = judge_of("It should be 1,200. [[2]]")
    play(IterativeEnvironment(tasks(log=tmp_path / "log.db"), 2, (judge,)), "one", "two")
    with sqlite3.connect(tmp_path / "log.db") as database:
        steps = database.execute("SELECT episode, turn, extra FROM steps ORDER BY turn").fetchall()
        dump = "\n".join(database.iterdump())
    assert [(episode, turn) for episode, turn, _ in steps] == [(steps[0][0], 0), (steps[0][0], 1)]
    assert "It should be [hidden]." in steps[0][2]
    assert "It should be 1,200." in dump


def test_states_are_pure_and_picklable():
    env = IterativeEnvironment(tasks(), 3, (judge_of("[[10]]"),))
    state = pickle.loads(pickle.dumps(play(env, "first")[0].next_state))
    results = env.step_batch([state] * 100, [Action(f"draft {n}") for n in range(99)] + [Action("<submit/>")])
    assert [result.done for result in results] == [False] * 99 + [True]
    assert len(state.attempts) == 1
    assert pickle.loads(pickle.dumps(env)).step(state, Action(RIGHT)).reward == 1.8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[({"max_turns": value}, "max_turns") for value in (0, -1, 2.5, True, "3", None)],
        ({"max_history": 0}, "max_history"),
        ({"pay": "bets"}, "Did you mean 'best'"),
        ({"turn_cost": -0.1}, "turn_cost"),
        ({"solved_by": "jugde"}, "Unknown signal"),
        ({"extra_rewards": [GroupJudge(ScriptedBackend())]}, "ranks a group"),
        ({"solved_at": 0.9}, "solved_by"),
        ({"extra_rewards": [FunctionReward(quality, name="correctness")]}, "Two rewards"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(InputError, match=message):
        IterativeEnvironment(tasks(), **options)


def test_bad_states_leave_the_environment_usable():
    env = IterativeEnvironment(tasks(), 2)
    first, last = (result.next_state for result in play(env, "one", "two"))
    with pytest.raises(InputError, match="finished"):
        env.step(last, Action("three"))
    with pytest.raises(InputError, match="earlier attempts"):
        env.step(State(first.observation, first.hidden, first.metadata), Action("two"))
    with pytest.raises(InputError, match="single-turn"):
        IterativeEnvironment(env)
    assert env.step(first, Action(RIGHT)).reward == 0.8


def test_a_score_that_the_judge_cannot_reach_is_refused():
    with pytest.raises(InputError, match="from 0 to 1, so it would never reach 9"):
        IterativeEnvironment(tasks(None), 3, [judge_of("[[9]]")], solved_by="judge", solved_at=9)
    env = IterativeEnvironment(tasks(None), 3, [judge_of("[[9]]", normalize=False)], solved_by="judge", solved_at=9)
    assert play(env, "A draft.")[0].info["solved"]
