"""Making tasks: options, mixes, levels, and the same task in any process."""

import decimal
import os
import pickle
import random
import re
import subprocess
import sys
from collections import Counter
from datetime import datetime

import numpy as np
import pytest
import yaml
from dateutil.parser import parse
from reasoning_gym.factory import CURRICULA

from llenvs import Action, environment_registry
from llenvs.adapters.reasoning_gym.repairs import is_pure
from llenvs.errors import InputError

get = environment_registry.get


def states(name, size=20, **options):
    env = get(name, size=size, **options)
    return [env.reset()[0] for _ in range(size)]


def prompts(name, size=20, **options):
    return [state.observation.prompt for state in states(name, size, **options)]


def test_a_task_asks_for_tags_and_pays_its_reference():
    env = get(name="leg_counting", adapter="reasoning_gym", size=100, seed=42)
    state, _ = env.reset(options={"task_index": 3})
    assert len(env) == 100
    assert "<answer></answer>" in state.observation.prompt
    signal = env.step(state, Action(f"<answer>{state.hidden.expected_answer}</answer>")).rewards.by_name("correctness")
    assert (signal.reward, signal.feedback, signal.failed) == (1.0, None, False)


@pytest.mark.parametrize("name", ["leg_counting", "acre", "gsm_symbolic", "word_ladder"])
def test_a_task_depends_on_seed_and_index_but_not_on_size(name):
    huge = get(name, size=10**12)
    assert [huge.reset()[0].observation.prompt for _ in range(5)] == prompts(name, 5)
    assert huge.reset(options={"task_index": 10**12 - 1})[0].hidden.expected_answer
    assert not set(prompts(name, seed=42)) & set(prompts(name, seed=43))


def test_another_process_makes_the_same_tasks_and_steps_ours():
    names = [
        "isomorphic_strings",
        "ransom_note",
        "polynomial_multiplication",
        "word_ladder",
        "list_functions",
        "codeio",
    ]
    env = get("composite", datasets=names, size=40)
    ours = [env.reset()[0] for _ in range(40)]
    script = """
import pickle, random, sys
from llenvs import Action
before = random.getstate()
env, ours = pickle.load(sys.stdin.buffer)
for index in reversed(range(40)):
    assert env.reset(options={"task_index": index})[0] == ours[index]
    assert env.step(ours[index], Action(ours[index].reference)).reward == 1
assert random.getstate() == before
"""
    environment = {**os.environ, "PYTHONHASHSEED": "123"}
    subprocess.run([sys.executable, "-c", script], input=pickle.dumps((env, ours)), env=environment, check=True)


def test_global_state_and_output_are_left_alone(capfd):
    def snapshot():
        return random.getstate(), repr(np.random.get_state()), decimal.getcontext().prec

    before = snapshot()
    for name in ["bf", "codeio", "decimal_arithmetic", "list_functions", "pool_matrix", "rectangle_count"]:
        states(name, 10)
    assert snapshot() == before
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("code", "pure"),
    [
        ("import math, numpy as np  # os\nfrom collections import Counter", True),
        ("import math, socket", False),
        ("def f():\n    from os.path import exists", False),
        ("open('data.txt', 'w')", False),
        ("from datetime import date\ndate.today()", False),
    ],
)
def test_codeio_runs_only_programs_that_just_compute(code, pure):
    assert is_pure({"code_sample": code, "input_generator": ""}) == pure


def test_codeio_difficulties_do_not_disturb_each_other():
    first = prompts("codeio", 3, difficulty=6)
    assert prompts("codeio", 3, difficulty=8) != first
    assert prompts("codeio", 3, difficulty=6) == first


def test_a_mix_from_yaml_follows_its_weights_and_options():
    options = yaml.safe_load("""
        datasets:
          - {name: leg_counting, weight: 3, min_animals: 2, max_animals: 2}
          - {name: leg_counting, config: {min_animals: 7, max_animals: 7}}
          - {name: spiral_matrix, level: 1}
    """)
    rows = [state.row for state in states("composite", 500, **options)]
    shares = Counter((row["dataset"], row["metadata"].get("num_animals")) for row in rows)
    expected = {("leg_counting", 2): 300, ("leg_counting", 7): 100, ("spiral_matrix", None): 100}
    assert shares == pytest.approx(expected, abs=35)


def test_options_take_their_type_from_plain_values():
    dated = prompts("time_intervals", task_types=["date"], min_date="2020-01-01", max_date="2020-12-31")
    assert all("2020" in prompt for prompt in dated)
    env = get("rearc", board_format_opts={"col_delimiter": ",", "array_brackets": True})
    state, _ = env.reset()
    assert state.reference.startswith("[[")
    assert env.step(state, Action(state.reference)).reward == 1


def test_levels_make_tasks_harder_and_options_win_over_them():
    def most_animals(**options):
        return max(state.row["metadata"]["num_animals"] for state in states("leg_counting", **options))

    assert most_animals(level=0) < most_animals(level=3) == most_animals(level={"num_animals": 3})
    assert most_animals(level=3, max_animals=1) == 1


@pytest.mark.parametrize("level", [0, 1, 2, 3, 99])
def test_every_curriculum_loads_at_every_level(level):
    assert all(len(get(name, level=level, size=2)) == 2 for name in CURRICULA)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("leg_countng", {}, "Did you mean 'leg_counting'"),
        ("leg_counting", {"max_animal": 3}, "Did you mean 'max_animals'"),
        ("leg_counting", {"sead": 3}, "Did you mean 'seed'"),
        ("leg_counting", {"max_animals": "many"}, "max_animals cannot be 'many'"),
        ("leg_counting", {"min_animals": 9, "max_animals": 2}, "max_animals must be >= min_animals"),
        ("leg_counting", {"size": 0}, "size must be a whole number of at least 1"),
        ("leg_counting", {"seed": 1.5}, "seed must be a whole number"),
        ("leg_counting", {"level": -1}, "level must be a whole number of at least 0"),
        ("leg_counting", {"level": {"animals": 1}}, "Did you mean 'num_animals'"),
        ("leg_counting", {"partial_credit": "no"}, "true or false"),
        ("acre", {"level": 1}, "no curriculum"),
        ("composite", {}, "needs `datasets`"),
        ("composite", {"datasets": ["gdc"]}, "Did you mean 'gcd'"),
        ("composite", {"datasets": {"gcd": 0}}, "above 0"),
        ("composite", {"datasets": [{"name": "gcd", "seed": 1}]}, "Set seed on the composite"),
    ],
)
def test_bad_input_gets_one_line(name, options, message):
    with pytest.raises(InputError, match=message) as raised:
        get(name, **options)
    assert "\n" not in str(raised.value)


def test_options_that_allow_no_task_say_so():
    with pytest.raises(InputError, match="No puzzles found"):
        get("rush_hour", min_moves=900, max_moves=901).reset()


@pytest.mark.parametrize("name", ["boxnet", "graph_color", "propositional_logic", "rubiks_cube", "rush_hour"])
def test_an_example_solution_is_no_reference(name):
    assert states(name, 1)[0].reference is None


def test_time_references_agree_with_their_questions():
    for state in states("time_intervals", 100, task_types=["time_ms"]):
        start, end = (parse(text) for text in re.findall(r"\d\d:[\d:]+\.\d+", state.row["question"]))
        assert state.reference == (datetime.min + (end - start)).strftime("%H:%M:%S.%f")[:-3]
    assert not any(re.search(r"day\) \d", prompt) for prompt in prompts("time_intervals", 200))


@pytest.mark.parametrize(
    ("name", "options"),
    [("jugs", {"level": 1}), ("sokoban", {"level": 0}), ("tsumego", {})],
)
def test_every_reference_is_a_solution(name, options):
    env = get(name, **options)
    tasks = [env.reset()[0] for _ in range(8)]
    assert all(env.step(state, Action(state.reference)).reward == 1 for state in tasks)


def test_a_large_life_board_is_shown_whole():
    assert "..." not in prompts("game_of_life_halting", 1, grid_size_x=40, grid_size_y=40)[0]
