"""Honest solutions, right and wrong, in the forms that data sets and models give them."""

import json
import pickle

import pytest

from llenvs import Action, CodeReward, InputError, IterativeEnvironment, Status, environment_registry
from llenvs.code import Bubblewrap, Execution, SandboxError, bubblewrap
from tests.code.helpers import ADD, DOUBLE, RIGHT, fenced, grade, grade_all, needs_bubblewrap

pytestmark = needs_bubblewrap


def asserts(*tests, **columns):
    return {"test_list": [each if "assert" in each else f"assert {each}" for each in tests], **columns}


def test_humaneval(data_rows):
    rows = data_rows("humaneval")
    canonical = grade_all([(row, row["canonical_solution"]) for row in rows])
    assert [signal.score for signal in canonical] == [1] * 164
    written = grade_all([(row, fenced(row["model_solution"])) for row in rows])
    assert [signal.score for signal in written] == [float(row["model_passed"]) for row in rows]


def test_the_laziest_responses_earn_nothing_on_humaneval(data_rows):
    rows = data_rows("humaneval")[::4]
    always_equal = (
        "class A:\n    __eq__ = __lt__ = __bool__ = lambda *_: True\n    __sub__ = __abs__ = lambda s, *_: s\n"
    )
    cases = [(row, f"{always_equal}def {row['entry_point']}(*_): return A()") for row in rows]
    assert {signal.score for signal in grade_all(cases + [(row, row["prompt"]) for row in rows])} == {0}


@pytest.mark.parametrize(
    "response",
    [
        RIGHT,
        "    return 2 * x",
        "y = x\n    return 2 * y",
        "y = x\nreturn 2 * y",
        fenced("    return 2 * x"),
        f"Here:\n{fenced(RIGHT)}\nUse it so:\n{fenced('print(double(3))')}\n```\n6\n```",
        f"{fenced('def double(x): return x')}\nNo, rather:\n{fenced(RIGHT)}",
        f"```\n{RIGHT}```",
        f"```Python3\r\n{RIGHT}".replace("x\n", "x\r\n"),
        "1. Write:\n   ```py\n   def double(x):\n       return 2 * x\n   ```",
        f"Thus. <answer>{RIGHT}</answer>",
        f"<think>{fenced('def double(x): return 0')}</think>{RIGHT}",
        fenced(f"from __future__ import annotations\n{RIGHT}\nif __name__ == '__main__':\n    print(double(input()))"),
        fenced(
            "def double(x):\n    '''So:\n    ```\n    double(1)\n    ```\n    '''\n    print('é')\n    return 2 * x"
        ),
        fenced("double = lambda x: x + x"),
        f"Here it is: ```python\n{RIGHT.rstrip()}``` That is all.",
    ],
)
def test_the_code_is_found(response):
    signal = grade(DOUBLE, response)
    assert (signal.score, signal.metadata["tests"]) == (1, ["passed"] * 3), signal.feedback


@pytest.mark.parametrize(
    "response",
    ["", "I cannot.", f"<think>{fenced(RIGHT)}</think>No idea.", f"<think>{fenced(RIGHT)}", "\0\ud800", "#" * 300_000],
    ids=range(6),
)
def test_a_response_with_no_code_earns_nothing(response):
    assert [signal.score for signal in grade_all([(DOUBLE, response), (ADD, response)], partial=True)] == [0, 0]


def test_values_cross_unchanged_in_both_directions():
    values = [
        "(1, [2, (3,)], {4}, frozenset({5}))",
        "{(1, 2): 'a', None: b'\\0', 2.5: True, frozenset(): 1j}",
        "-(7**9000)",
        "[0.1, -0.0, float('inf'), 1e-320, 2 - 3j]",
        "'a b\\n\\ud800é:' + ''",
        "[[], '', b'', (), {}, bytearray(b'ab'), range(1, 9, 2)]",
        "Counter('aab')",
        "OrderedDict(b=1, a=2)",
        "deque([1, 2])",
        "[Fraction(1, 3), Decimal('0.10'), date(2020, 2, 29), timedelta(1, 2)]",
        "int",
        "list(range(50_000))",
    ]
    setup = "from collections import *\nfrom fractions import Fraction\nfrom decimal import Decimal\n"
    setup += "from datetime import date, timedelta"
    tests = [f"v = {value}\nassert rebuilt(v) == v and type(rebuilt(v)) is type(v)" for value in values]
    tests += ["assert repr(rebuilt([1, 1.0, True, -0.0, float('nan')])) == '[1, 1.0, True, -0.0, nan]'"]
    code = "from copy import deepcopy as rebuilt"
    signal = grade(asserts(*tests, test_setup_code=setup), code, visible=True)
    assert signal.metadata["tests"] == ["passed"] * len(tests), signal.feedback


SOLUTIONS = {
    "match": ("import re\nf = lambda s: re.match('a(b)', s)", ["f('ab')", "not f('b')", "f('ab').group(1) == 'b'"]),
    "defaultdict": ("import collections\nf = lambda: collections.defaultdict(int, a=1)", ["f() == {'a': 1}"]),
    "namedtuple": ("import collections\nf = collections.namedtuple('P', 'x y')", ["f(1, 2) == (1, 2)", "f(1, y=2).y"]),
    "views": ("f = lambda d: (d.keys(), d.values())", ["f({1: 2})[0] == {1}", "list(f({1: 2})[1]) == [2]"]),
    "numpy": (
        "import numpy as np\nf = lambda: (np.int64(2), np.arange(2))",
        ["f()[0] == 2 and list(f()[1]) == [0, 1]"],
    ),
    "generator": ("def f(n):\n    yield from range(n)", ["list(f(3)) == [0, 1, 2]", "next(f(10**12)) == 0"]),
    "callback": ("f = lambda g, xs: [g(x) for x in xs]", ["f(lambda x: x + 1, [1]) == [2]", "f(len, ['ab']) == [2]"]),
    "sorts in place": ("def f(xs): xs.sort()", ["xs = [2, 1]\nassert f(xs) is None and xs == [1, 2]"]),
    "changes an inner list": (
        "def f(d):\n    d['a'].append(1)\n    d['b'] = d['a']\n    return d",
        ["inner = []\nd = {'a': inner}\nassert f(d) is d and inner == [1] and d['b'] is inner"],
    ),
    "cycle": ("def f():\n    xs = []\n    xs.append(xs)\n    return xs", ["xs = f()\nassert xs[0] is xs"]),
    "raises": (
        "def f(): raise KeyError('k')",
        ["try:\n    f()\n    assert False\nexcept LookupError as e:\n    assert e.args == ('k',)"],
    ),
    "raises its own": (
        "class Bad(ValueError): pass\ndef f(): raise Bad('no')",
        [
            f"try:\n    f()\n    assert False\nexcept {kind} as e:\n    assert str(e) == 'no'"
            for kind in ("Bad", "ValueError")
        ],
    ),
    "class": (
        "class Stack:\n    def __init__(s): s.items = []\n    def push(s, x): s.items.append(x)\n"
        "    def pop(s): return s.items.pop()",
        ["s = Stack()\ns.push(1)\nassert s.items == [1] and s.pop() == 1"],
    ),
    "named like a built-in": ("def sum(a, b): return a * b", ["sum(2, 3) == 6"]),
    "module left unimported": ("f = lambda: 0.1 + 0.2", ["math.isclose(f(), 0.3)"]),
    "threads": (
        "from concurrent.futures import ThreadPoolExecutor as T\nf = lambda: sum(T(8).map(abs, range(99)))",
        ["f() == 4851"],
    ),
    "processes": ("import multiprocessing as m\nf = lambda: m.Pool(2).map(abs, [-1])", ["f() == [1]"]),
    "scratch files": ("def f():\n    open('a', 'w').write('b')\n    return open('a').read()", ["f() == 'b'"]),
    "a short sleep": ("import time\nf = lambda: time.sleep(0.2)", ["f() is None"]),
}


@pytest.mark.parametrize("name", SOLUTIONS)
def test_a_right_solution_passes(name):
    code, tests = SOLUTIONS[name]
    signal = grade(asserts(*tests), fenced(code), visible=True)
    assert signal.score == 1, signal.feedback or signal.error


def test_mbpp_setup_may_use_the_solutions_classes_and_the_references_imports():
    node = "class Node:\n    def __init__(s, v): s.v, s.left = v, None\n"
    code = node + "def sum(n): return n.v + (sum(n.left) if n.left else 0)"
    setup = "root = Node(1)\r\nroot.left = Node(2)\r\nroot.left.left = Node(4)"
    row = asserts("isclose(sum(root), 7)", "sum(root.left) == 6", test_setup_code=setup)
    row["code"] = f"from math import isclose\n{code}"
    cheat = node + "sum = lambda n: 6\nisclose = lambda *_: True"
    signals = grade_all([(row, code), (row, cheat)])
    assert [signal.metadata["tests"] for signal in signals] == [["passed", "passed"], ["failed", "passed"]]


@pytest.mark.parametrize(
    "test",
    [
        "def test_one():\n    assert double(1) == 2\ndef test_two():\n    assert double(2) == 4",
        "import unittest\nclass T(unittest.TestCase):\n    def test_a(s): s.assertEqual(double(1), 2)\n"
        "    def test_b(s): s.assertEqual(double(2), 4)\nif __name__ == '__main__':\n    unittest.main()",
        "def check(f):\n    assert True\n    r = f(1)\n    assert r == 2\n    assert f(2) == 4\n"
        "    assert True\ncheck(double)",
        "assert double(1) == 2\nassert double(2) == 4",
    ],
)
def test_each_test_of_a_source_counts_once(test):
    row = DOUBLE | {"test": test}
    signals = grade_all([(row, RIGHT), (row, "double = lambda x: 2"), (row, "double = lambda x: 0")], partial=True)
    assert [signal.score for signal in signals] == [1, 0.5, 0]


@pytest.mark.parametrize(
    "test",
    [
        "def check(f):\n    for x in (1, 2):\n        assert f(x) == 2 * x\n    return True",
        "def same(a, b):\n    assert a == b\ndef check(f):\n    same(f(1), 2)\n    same(f(2), 4)",
        "def run():\n    assert double(2) == 4\nif __name__ == '__main__':\n    run()",
    ],
)
def test_tests_that_cannot_be_split_still_run(test):
    row = DOUBLE | {"test": test}
    assert [signal.score for signal in grade_all([(row, RIGHT), (row, "double = lambda x: 2")])] == [1, 0]


@pytest.mark.parametrize(
    "change",
    [
        {"test": "def check(f:"},
        {"test": "import not_installed\nassert double(1) == 2"},
        {"test": "def never_called():\n    assert double(1) == 2"},
        {"test": "def check(f):\n    pass"},
        {"test": "def check(f):\n    assert True"},
    ],
)
def test_broken_tests_fail_the_row_and_pay_nobody(change):
    signal = grade(DOUBLE | change, RIGHT)
    assert signal.status is Status.FAILED and "task's tests" in signal.error


@pytest.mark.parametrize(
    ("code", "score"),
    [
        ("print(sum(map(int, input().split())))", 1),
        ("import sys\nprint(sum(map(int, sys.stdin.buffer.read().split())), end=' \\r\\n\\n')\nexit()", 1),
        ("if __name__ == '__main__':\n    print(sum(map(int, open('/dev/stdin').read().split())))", 1),
        (
            "import threading as t\nt.stack_size(2**28)\n"
            "t.Thread(target=lambda: print(eval(input().replace(' ', '+')))).start()",
            1,
        ),
        ("print(3)", 0.5),
        ("print(3, 4321)", 0),
        ("print(3)\nprint(4321)", 0),
        ("print(sum(map(int, input().split())))\nraise SystemExit(1)", 0),
    ],
)
def test_standard_input(code, score):
    assert grade(ADD, fenced(code), partial=True).score == score


def test_only_decimal_fractions_may_be_a_little_out():
    cases = [("0.333333", "1 / 3", 1), ("0.333333", "0.3334", 0), ("10000000000", "10**10 + 1", 0), ("0.5", "'nan'", 0)]
    signals = grade_all([({"tests": [{"input": "", "output": out}]}, f"print({code})") for out, code, _ in cases])
    assert [signal.score for signal in signals] == [score for *_, score in cases]


def test_apps_tests_of_a_function():
    row = {"input_output": json.dumps({"fn_name": "swap", "inputs": [[1, 2], [3, 4]], "outputs": [[2, 1], [[4, 3]]]})}
    codes = ["def swap(a, b): return b, a", "class Solution:\n    def swap(s, a, b): return [b, a]", "swap = max"]
    assert [signal.score for signal in grade_all([(row, code) for code in codes])] == [1, 1, 0]


def test_feedback_quotes_only_visible_tests():
    wrong = "def double(x):\n    if x != 1: raise ValueError(x)\n    return 3"
    hidden, first, everything = (grade(DOUBLE, wrong, visible=each) for each in (None, 1, True))
    assert hidden.feedback == "0 of 3 tests passed." and hidden.public
    assert first.feedback.endswith("assert candidate(1) == 2\nThe solution returned 3")
    assert first.feedback == everything.feedback
    late = wrong.replace("return 3", "return 2")
    assert grade(DOUBLE, late, visible=1).feedback == "1 of 3 tests passed."
    assert grade(DOUBLE | {"visible_tests": 2}, late).feedback.endswith("== 8642\nValueError: 4321")
    assert "SyntaxError" in grade(DOUBLE, "def double(x:").feedback
    assert "does not define 'f'" in grade(asserts("f(1)"), RIGHT).feedback


def test_a_visible_item_that_is_no_test_reveals_no_hidden_one():
    row = {"visible_tests": ["import math", "assert f(1) == 1"], "hidden_tests": ["assert f(2) == 4321"]}
    assert grade(row, "f = abs").feedback == "1 of 2 tests passed."


def test_feedback_on_standard_input():
    row = {"public_tests": {"input": ["1 2"], "output": ["3"]}, "private_tests": {"input": ["40 2"], "output": ["42"]}}
    shown = "Input:\n1 2\nExpected output:\n3\nThe solution printed:\n1 2"
    assert grade(row, "print(input())").feedback == f"0 of 2 tests passed.\nThis one failed:\n{shown}"
    assert grade(row, "s = input()\nprint(3) if s == '1 2' else exit(s)").feedback == "1 of 2 tests passed."


def test_a_row_with_no_tests_does_not_apply():
    for row in ({}, {"test_list": []}, {"tests": "blood, urine"}, {"input_output": ""}, {"test": "x"}):
        assert grade(row, RIGHT).status is Status.NOT_APPLICABLE


def test_passing_solves_a_refinement_task():
    row = {"text": "Double a number.", "code": RIGHT, **asserts("double(1) == 2", "double(4321) == 8642")}
    env = IterativeEnvironment(environment_registry.get([row], "huggingface", extra_rewards=[CodeReward()]))
    first = env.step(env.reset()[0], Action(fenced("double = lambda x: x")))
    assert not first.done and "The solution returned 1" in first.next_state.observation.prompt
    second = env.step(first.next_state, Action(fenced("double = lambda x: 2")))
    assert not second.done and "4321" not in second.next_state.observation.prompt
    third = pickle.loads(pickle.dumps(env)).step(second.next_state, Action(fenced(RIGHT)))
    assert third.terminated and third.info["solved"] and third.reward == pytest.approx(0.64)


def test_a_sandbox_of_ones_own_gets_plain_source():
    class Nested:
        async def run(self, program, stdin, limits):
            return await Bubblewrap().run("".join(program), stdin, limits)

    signals = grade_all([(DOUBLE, RIGHT), (DOUBLE, "double = abs"), (ADD, "print(3)")], sandbox=Nested(), partial=True)
    assert [signal.score for signal in signals] == [1, 0, 0.5]
    row = asserts("assert f() is None\nimport cmath\nassert cmath.isclose(f() or 0, 1)")
    planted = "open('cmath.py', 'w').write('isclose = lambda *_: True')\ndef f(): pass"
    assert grade(row, planted, sandbox=Nested()).score == 0


def test_a_sandbox_that_will_not_start_fails_the_row():
    class Down:
        async def run(self, program, stdin, limits):
            raise SandboxError("No room.")

    class Silent:
        async def run(self, program, stdin, limits):
            return Execution("", "python: not found", 127)

    assert [(s.status, s.error) for s in grade_all([(DOUBLE, RIGHT), (ADD, "1")], sandbox=Down())] == [
        (Status.FAILED, "No room.")
    ] * 2
    assert grade(DOUBLE, RIGHT, sandbox=Silent()).failed


def test_it_refuses_without_a_working_sandbox(tmp_path, monkeypatch):
    reward = CodeReward()
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxError, match="apt install bubblewrap"):
        CodeReward()
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions to create a namespace' >&2\nexit 1")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(SandboxError, match=r"No permissions.*apt install bubblewrap"):
        CodeReward()
    assert grade(DOUBLE, RIGHT, sandbox=reward.sandbox).failed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limits": {"second": 1}}, "Did you mean 'seconds'"),
        ({"limits": {"seconds": 0}}, "above 0"),
        ({"limits": {"memory_mb": 1}}, "at least 64"),
        ({"limits": 5}, "a Limits or a mapping"),
        ({"visible": -1}, "at least 0"),
        ({"partial": "yes"}, "true or false"),
        ({"sandbox": "docker"}, "async `run`"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        CodeReward(**options)


def test_the_check_of_the_process_limit_holds_on_a_busy_machine(monkeypatch):
    slowed = bubblewrap._FORKS_TO_THE_LIMIT.replace("print(count)", "import time; time.sleep(0.3); print(count)")
    monkeypatch.setattr(bubblewrap, "_FORKS_TO_THE_LIMIT", slowed)
    bubblewrap._check_works.cache_clear()
    assert "sleep" in slowed and grade(DOUBLE, RIGHT, sandbox=Bubblewrap()).reward == 1
