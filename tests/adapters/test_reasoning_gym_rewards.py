"""Grading: 1 for every right answer, 0 for the rest, and nothing executed."""

import asyncio
import dataclasses
import pickle
import runpy
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reasoning_gym.dataset import ProceduralDataset
from reasoning_gym.factory import DATASETS

from llenvs import Action, JudgeReward, environment_registry
from llenvs.adapters.reasoning_gym.checkers import CHECKERS
from llenvs.core.state import Hidden, Observation, State
from llenvs.errors import InputError
from llenvs.testing import ScriptedBackend

get = environment_registry.get
sweep = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "reasoning_gym_sweep.py"))["sweep"]


def signal(name, response, gold, facts=None, question="?", **options):
    """The signal for `response` on a task of dataset `name` that is written out in the test."""
    row = {"question": question, "answer": gold, "metadata": facts or {}, "dataset": name, "part": 0}
    result = get(name, **options).step(State(Observation(question), Hidden(gold, row)), Action(response))
    return result.rewards.by_name("correctness")


def test_every_dataset_has_a_checker():
    assert {*CHECKERS, "composite"} == set(environment_registry.names("reasoning_gym"))


@pytest.mark.parametrize("name", sorted(CHECKERS))
def test_sweep(name, tmp_path):
    faults, counts, _ = sweep(name, tmp_path, items=2)
    assert faults == []
    assert counts["right", "valid"] == 4


@pytest.mark.parametrize(
    ("response", "reward"),
    [
        *[(right, 1) for right in ["16", "16.0", "16 legs", r"\boxed{16}", "The answer is 16.", "So 16 legs in all."]],
        ("<answer>\n16\n</answer>", 1),
        (r"<answer>\boxed{16}</answer>", 1),
        ("<answer>3</answer> Wait, no. <answer>16</answer>", 1),
        ("<think>3?</think><answer>16</answer>", 1),
        *[(wrong, 0) for wrong in ["", "116", "-16", "16.5", "32/2", "4**16", "15 or 16", "<answer>15, 16</answer>"]],
        ("<answer>15</answer> or <answer>16</answer>", 0),
        ("<answer>15</answer> I first thought 16", 0),
        ("<think><answer>16</answer>", 0),
        ("<think><answer>16</answer></think>", 0),
        pytest.param("<answer>" * 125_000, 0, id="1 MB of tags"),
    ],
)
def test_finding_the_answer(response, reward):
    assert signal("leg_counting", response, "16").reward == reward


@pytest.mark.parametrize("form", ["%s", "\\boxed{%s}", "I turned it 3 times. The answer is:\n%s", "So.\nAnswer: %s"])
def test_a_grid_needs_no_tags(form):
    assert signal("rotate_matrix", form % "1 2\n3 4", "1 2\n3 4").reward == 1
    assert signal("rotate_matrix", form % "1 2\n3 4", "4").reward == 0


@pytest.mark.parametrize("form", ["%s", "The answer is %s", "<answer>The answer is %s</answer>"])
def test_a_response_is_one_guess(form):
    lines = ["ant, bee, cat", "dog, elk, fox"]
    golds = [*lines, ", ".join(lines)]
    assert sum(signal("word_sorting", form % "\n".join(lines), gold).reward for gold in golds) == 1


@pytest.mark.parametrize("level", [None, 0, 4])
def test_repeating_the_premises_concludes_nothing(level):
    env = get("propositional_logic", size=30, level=level)
    for state in (env.reset()[0] for _ in range(30)):
        facts = state.row["metadata"]
        first = facts["premises"][0]
        answers = [facts["example_answer"], first, f"¬¬{first}", f"{first} ∨ P", " ∧ ".join(facts["premises"])]
        assert [env.step(state, Action(f"<answer>{each}</answer>")).reward for each in answers] == [1, 0, 0, 0, 0]


@pytest.mark.parametrize(("name", "told"), [("countdown", True), ("gcd", False)])
@pytest.mark.parametrize("template", ["correctness", "reference_match"])
def test_a_judge_is_told_that_a_solution_is_one_of_many(name, told, template):
    backend = ScriptedBackend("[[1]]")
    env = get(name, extra_rewards=(JudgeReward(backend, template),))
    state = pickle.loads(pickle.dumps(env.reset()[0]))
    env.step(state, Action("1"))
    prompt = backend.requests[0].messages[-1]["content"]
    assert state.reference in prompt
    assert ("one example" in prompt) == told


def test_a_json_object_may_be_boxed():
    assert signal("codeio", '<answer>{"answer":1}</answer>', '{"answer": 1}').reward == 1
    assert signal("codeio", r'So \boxed{{"a": 1}}', '{"a": 1}').reward == 1


HANOI = {"num_disks": 1, "num_pegs": 3, "start_peg": 1, "target_peg": 3}
LOGIC = {"premises": ["P", "(P → Q)"], "variables": ["P", "Q", "R"]}
SURVO = {"puzzle": [[0, 0, 5], [0, 0, 5], [5, 5, 10]], "candidate_numbers": [1, 4, 4, 1]}
RUSH = {"board_config": "oooooooooBooAAoBoooooooooooooooooooo"}

# The dataset, its reference and metadata, other right answers, and wrong ones.
CASES = [
    ("game_of_life_halting", "False", {}, ["false", "False."], ["True"]),
    ("gsm_symbolic", "5", {}, ["$5", "5.00"], ["-5", "5 or 6"]),
    ("complex_arithmetic", "1.0 - 2.0i", {"result": (1, -2)}, ["1-2i"], ["nan", "1+2i"]),
    (
        "puzzle24",
        "9*3*8/9",
        {"numbers": [9, 9, 3, 8]},
        ["8×3+9−9", "3*8*(9/9) = 24"],
        ["1*2*3*4", "3*8", "24", "3*8*9//9", "3*8+9%9", "3*8*9/9 = 25"],
    ),
    ("countdown", "2*3+2", {"numbers": [2, 3, 2], "target": 8}, ["2+3*2"], ["2**3*(2/2)", "2+3+2", "8"]),
    (
        "simple_integration",
        "x**2 + C",
        {"integrand": "2*x", "variable": "x"},
        ["x^2", "(x+1)*(x-1) + 7", "X**2 + C"],
        ["Integral(2*x, x)", "integrate(2*x)", "x*abs(x)", "1.0000001*x**2", "C*x**2", "exp(exp(exp(99*x)))"],
    ),
    (
        "intermediate_integration",
        "log(x) + C",
        {"integrand": "1/x", "variable": "x"},
        ["ln|x| + C", "log(2*x)"],
        ["log(x)/2", "x.func", "log"],
    ),
    ("polynomial_multiplication", "x**2 - 1", {"variables": ["x"]}, ["-1 + x^2"], ["(x+1)*(x-1)", "x**2 + 1"]),
    ("polynomial_equations", "-1.5, 0.0", {}, ["0, -1.5000"], ["0", "-1.5001, 0", "-1.5, 0, junk"]),
    ("number_sorting", "['1.2', '3.0']", {}, ["[1.2, 3]"], ["[1, 3]", "[3, 1.2]"]),
    ("number_filtering", "[]", {}, ["[ ]"], [",", "[0]"]),
    (
        "coin_flip",
        "3.051757812e-05",
        {"rational": {"numerator": 1, "denominator": 32768}},
        ["1/32768", "0.0000305", "0.00305%"],
        ["0", "0.0001", "0.0000306"],
    ),
    ("power_function", "1234.5", {}, ["1.23e+3", "1.23 × 10^3"], ["1.24e3", "1.2e3"]),
    ("pool_matrix", "4.62", {"solution": [[4.625]]}, ["4.63"], ["4.64", "4.6"]),
    ("fraction_simplification", r"$\frac{2}{3}$", {}, ["2/3", r"\dfrac{2}{3}"], ["4/6", "0.667"]),
    ("prime_factorization", "2 × 2 × 3", {"factors": [2, 2, 3]}, ["3 * 2^2", "2² × 3"], ["4 × 3", "2 × 3"]),
    ("time_intervals", "3 days", {}, ["3"], ["3 or 4", "4 days"]),
    ("game_of_life", "[[0,1],[1,0]]", {}, ["```json\n[[0, 1],\n [1, 0]]\n```"], ["[[0,1,1],[1,0,1]]", "[0,1,1,0]"]),
    ("spiral_matrix", "1 2 3", {}, ["[1, 2, 3]"], ["range(1, 4)"]),
    ("codeio", '{"a": 1, "b": true}', {}, ["{'b': True, 'a': 1.0}"], ['{"a": true, "b": 1}']),
    ("survo", "1 4 5\n4 1 5\n5 5 10", SURVO, ["4 1 5\n1 4 5\n5 5 10"], ["2 3 5\n3 2 5\n5 5 10"]),
    (
        "tower_of_hanoi",
        "Move disk 1 from Peg 1 to Peg 3",
        HANOI,
        ["1. Move disk 1 from Peg 1 to Peg 2\n2. Move disk 1 from Peg 2 to Peg 3"],
        ["Move disk 1 from Peg 2 to Peg 3", "Move disk 1 from Peg 1 to Peg 9"],
    ),
    ("tsumego", "A3", {"board": ["OX.O", "...X", "....", "OO.."]}, ["a3", "C4"], ["C1", "B3"]),
    ("rush_hour", None, RUSH, ["B-1 A+4", "B+2, A+6"], ["A+4", "A+4 B-1 A+4", "B-2 A+4", "B-1 A+3"]),
    (
        "propositional_logic",
        None,
        LOGIC,
        ["Q", "Q ∨ R", "¬¬Q"],
        ["P", "¬P ∨ Q", "P ∨ R", "P ∧ (P → Q)", "R", "R ∨ ¬R", "junk ∨ Q"],
    ),
]


@pytest.mark.parametrize(("name", "gold", "facts", "right", "wrong"), CASES, ids=[case[0] for case in CASES])
def test_other_right_answers_pay_and_wrong_ones_do_not(name, gold, facts, right, wrong):
    signals = {answer: signal(name, f"<answer>{answer}</answer>", gold, facts) for answer in right + wrong}
    assert [answer for answer, each in signals.items() if each.reward] == right
    assert not any(each.failed for each in signals.values())


@pytest.fixture(scope="module")
def one_of_each():
    envs = [get(name) for name in {checker: name for name, checker in CHECKERS.items()}.values()]
    return [(env, env.reset()[0]) for env in envs]


PIECES = [*"[](){},:=+-*/^'\" \n.|%¬∨xPAUe019", "**", "sin", "1e308", "9" * 400, "null", "True", "\0", "²", "٣"]


@settings(max_examples=60)
@given(pieces=st.lists(st.sampled_from(PIECES), max_size=8))
def test_a_malformed_answer_is_wrong_and_no_failure(one_of_each, pieces):
    for env, state in one_of_each:
        assert not env.step(state, Action(f"<answer>{''.join(pieces)}</answer>")).rewards.failed


def test_a_checker_crash_is_a_failure():
    crashed = signal("countdown", "1+2", "1+2", facts={"numbers": [1, 2]})
    assert (crashed.failed, crashed.reward) == (True, 0.0)
    assert "target" in crashed.error


def test_partial_credit_is_opt_in_and_never_full(tmp_path):
    def partial(name, response, gold, facts=None):
        return signal(name, f"<answer>{response}</answer>", gold, facts, partial_credit=True).reward

    assert signal("leg_counting", "142", "42").reward == 0
    assert partial("leg_counting", "142", "42") == pytest.approx(2 / 3)
    assert partial("leg_counting", "42", "42") == 1
    assert partial("game_of_life_halting", "True", "False") == 0
    assert partial("coin_flip", "1e999999999", "0.5", {"rational": {"numerator": 1, "denominator": 2}}) == 0
    assert partial("spiral_matrix", f"open({str(tmp_path / 'made')!r}, 'w')", "1 2") == 0
    assert not list(tmp_path.iterdir())


def test_a_mix_grades_each_task_by_its_own_dataset():
    env = get("composite", datasets={"countdown": 1, "n_queens": 1, "gcd": 1}, size=12)
    states = [env.reset()[0] for _ in range(12)]
    results = asyncio.run(env.astep_batch(states, [Action(state.reference) for state in states]))
    assert [result.reward for result in results] == [1] * 12
    with pytest.raises(InputError, match="another environment"):
        get("lcm").step(states[0], Action("1"))


def test_a_dataset_that_the_user_registers_keeps_its_scorer(monkeypatch):
    class Even(ProceduralDataset):
        def __init__(self, config):
            super().__init__(config, config.seed, config.size)

        def __getitem__(self, index):
            return {"question": "Name an even number.", "answer": None, "metadata": {}}

        def score_answer(self, answer, entry):
            return 1.0 - int(answer) % 2

    monkeypatch.setitem(DATASETS, "even", (Even, dataclasses.make_dataclass("Config", ["seed", "size"])))
    env = get("even")
    state, _ = env.reset()
    assert [env.step(state, Action(text)).reward for text in ("8", "7", "eight")] == [1, 0, 0]
