"""Files of code tasks load with no options, and keep their tests and solutions from the agent."""

import csv
import json

import pytest

from llenvs import Action, CodeReward, InputError, JudgeGate, JudgeReward, environment_registry
from llenvs.testing import ScriptedBackend
from tests.code.helpers import DOUBLE, RIGHT, fenced, needs_bubblewrap

SOLUTION = "def double(x):\n    return x + x"
ASSERTS = ["assert double(1) == 2", "assert double(4321) == 8642"]
PAIRS = {"inputs": ["1\n", "4321\n"], "outputs": ["2\n", "8642\n"]}
PROGRAM = "print(2 * int(input()))"

# A row, what its prompt shows, and a right response.
LAYOUTS = {
    "HumanEval": (DOUBLE | {"canonical_solution": "    return x + x"}, DOUBLE["prompt"], RIGHT),
    "MBPP": (
        {
            "text": "Double it.",
            "code": SOLUTION,
            "test_list": ASSERTS,
            "test_setup_code": "",
            "challenge_test_list": [],
        },
        ASSERTS[0],
        RIGHT,
    ),
    "sanitized MBPP": (
        {"prompt": "Double it.", "code": SOLUTION, "test_list": ASSERTS, "test_imports": ["import math"]},
        ASSERTS[0],
        RIGHT,
    ),
    "asserts in one text": ({"text": "Double it.", "test_list": "\n".join(ASSERTS)}, ASSERTS[0], RIGHT),
    "a spreadsheet's headers": ({"Question": "Double it.", "Test List": ASSERTS}, ASSERTS[0], RIGHT),
    "APPS": (
        {"question": "Double it.", "solutions": json.dumps([SOLUTION]), "input_output": json.dumps(PAIRS)},
        "Double it.",
        PROGRAM,
    ),
    "APPS with a function": (
        {
            "question": "Double it.",
            "starter_code": "def double(x):\n\t",
            "input_output": json.dumps({"fn_name": "double", "inputs": [[1], [4321]], "outputs": [2, 8642]}),
        },
        "def double(x):",
        RIGHT,
    ),
    "CodeContests": (
        {
            "name": "1_A",
            "description": "Double it.",
            "public_tests": {"input": ["1\n"], "output": ["2\n"]},
            "private_tests": {"input": [], "output": []},
            "generated_tests": {"input": ["4321\n"], "output": ["8642\n"]},
            "solutions": {"language": [3], "solution": [SOLUTION]},
        },
        "Double it.",
        PROGRAM,
    ),
    "pairs": (
        {"problem": "Double it.", "solution": SOLUTION, "tests": [{"input": "4321", "output": "8642"}]},
        "Double it.",
        PROGRAM,
    ),
    "two columns": ({"question": "Double it.", **PAIRS}, "Double it.", PROGRAM),
}


def written(row, path):
    if path.suffix == ".jsonl":
        path.write_text(json.dumps(row))
    else:
        with path.open("w", newline="") as file:  # Lists are written as Python, as pandas does.
            csv.writer(file).writerows([row, row.values()])
    return str(path)


@needs_bubblewrap
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout(name, suffix, tmp_path):
    row, shown, right = LAYOUTS[name]
    path = written(row, tmp_path / f"tasks{suffix}")
    env = environment_registry.get(path, "huggingface", extra_rewards=[CodeReward()])
    state, _ = env.reset()
    assert shown in state.observation.prompt and state.reference is None
    assert "x + x" not in state.observation.prompt and "4321" not in state.observation.prompt
    responses = [Action(fenced(code)) for code in (right, "double = lambda x: 2\nprint(2)")]
    assert [result.reward for result in env.step_batch([state] * 2, responses)] == [1, 0]


def test_code_runs_only_where_the_user_asked_for_it():
    env = environment_registry.get([LAYOUTS["pairs"][0]], "huggingface")
    with pytest.raises(InputError, match="No reward applies"):
        env.step(env.reset()[0], Action(SOLUTION))


def test_a_named_solution_is_for_judges_and_not_the_answer_checker():
    env = environment_registry.get([LAYOUTS["MBPP"][0]], "huggingface", answer_column="code")
    assert env.reset()[0].reference == SOLUTION and not env.rewards


def test_a_template_gives_the_whole_prompt():
    env = environment_registry.get([LAYOUTS["MBPP"][0]], "huggingface", prompt_template="Task: {text}")
    assert env.reset()[0].observation.prompt == "Task: Double it."


@needs_bubblewrap
def test_other_tasks_in_the_file_keep_their_checker():
    rows = [{"question": "2 + 2?", "answer": "4"}, {"question": "Double it.", "answer": "4", "test_list": ASSERTS}]
    env = environment_registry.get(rows, "huggingface", extra_rewards=[CodeReward()])
    states = [env.reset()[0] for _ in rows]
    assert [result.reward for result in env.step_batch(states, [Action("4")] * 2)] == [1, 0]


def test_an_input_with_no_output_is_refused():
    with pytest.raises(InputError, match="2 inputs and 1 outputs"):
        environment_registry.get([{"question": "Double it.", **PAIRS, "outputs": ["2"]}], "huggingface")


def reviewed(rows, response):
    """The bundle for a response to each row, with a gated reviewer that likes everything."""
    review = JudgeGate(JudgeReward(ScriptedBackend("[[10]]"), "helpfulness", weight=0.2))
    env = environment_registry.get(rows, "huggingface", extra_rewards=[review, CodeReward()])
    states = [env.reset()[0] for _ in rows]
    return [result.rewards for result in env.step_batch(states, [Action(response)] * len(rows))]


@needs_bubblewrap
@pytest.mark.parametrize(("response", "scores"), [(RIGHT, [1.2, 0, 0.2]), ("4", [0, 1.2, 0.2])])
def test_a_gate_follows_the_tests_where_the_checker_does_not_apply(response, scores):
    rows = [
        {"question": "Write double(x).", "tests": ASSERTS, "answer": None},
        {"question": "What is 1 + 3?", "tests": [], "answer": "4"},
        {"question": "Say anything.", "tests": None, "answer": None},
    ]
    assert [bundle.score for bundle in reviewed(rows, response)] == scores


@needs_bubblewrap
@pytest.mark.parametrize("tests", [["double(1) == 2"], [{"input": "1", "wanted": "2"}], "print(double(1))"])
def test_a_row_with_only_unreadable_tests_fails_and_earns_no_review(tests):
    (bundle,) = reviewed([{"question": "Write double(x).", "tests": tests}], "pass")
    assert bundle.score is None and "Give a list of asserts" in bundle.by_name("code").error
