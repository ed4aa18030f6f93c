"""Tests that a solution could slip past, or that could fail a right one, for the way that they are written."""

import pytest

from llenvs import Status
from tests.code.helpers import ADD, RIGHT, fenced, grade, grade_all, needs_bubblewrap

pytestmark = needs_bubblewrap

UNITTEST = "import unittest\nclass T(unittest.TestCase):\n"


def module(test):
    return {"prompt": 'def f(x):\n    """Do it."""\n', "entry_point": "f", "test": test}


def scores(row, *codes):
    return [signal.score for signal in grade_all([(row, code) for code in codes])]


@pytest.mark.parametrize(
    "row",
    [
        {"test_list": ["xs = [3, 1]\nassert f(xs) == sorted(xs)"]},
        module(
            "def check(c):\n    xs = [3, 1]\n    r = c(xs)\n    assert len(r) == len(xs)\n    assert r == sorted(xs)"
        ),
        module(
            "def check(c):\n    for xs in ([3, 1], [2]):\n        assert sorted(xs) == c(xs) == sorted(xs)\n    return"
        ),
        module("xs = [3, 1]\nr = f(xs)\nwant = sorted(xs)\nassert r == want"),
        module("xs = [3, 1]\nr = f(xs)\nfor x in xs:\n    assert x in r"),
        module("xs = [3, 1]\nr = f(xs)\nassert all(x in r for x in xs)"),
        module("def check(c):\n    xs = [3, 1]\n    assert abs(sum(c(xs)) - sum(xs)) < 0.1"),
        module(f"{UNITTEST}    def test_a(s):\n        xs = [3, 1]\n        s.assertEqual(f(xs), sorted(xs))"),
    ],
)
def test_changing_an_argument_does_not_change_the_expected_value(row):
    in_place, emptying = (f"def f(xs):\n    xs.{method}()\n    return xs" for method in ("sort", "clear"))
    assert scores(row, "f = sorted", in_place, emptying) == [1, 1, 0]


@pytest.mark.parametrize(
    "test",
    [
        "for _ in range(3):\n    assert max(xs) == f(xs)",
        "for _ in range(3):\n    want = max(xs)\n    r = f(xs)\n    assert r == want",
        "r = f(xs)\nassert r == 3\nwant = max(xs)\nr = f(xs)\nassert r == want",
        "assert f(xs) == 3\nassert f(xs) == (n := 2)\nassert xs == [n - 1]",
    ],
)
def test_a_function_may_change_its_argument_from_call_to_call(test):
    assert scores(module(f"xs = [1, 2, 3]\n{test}"), "f = lambda xs: xs.pop()", "f = lambda xs: 0") == [1, 0]


def test_tests_still_see_changes_that_they_check():
    row = {"test_list": ["xs = [1, 1, 2]\nk = f(xs)\nassert xs[:k] == [1, 2]"]}
    assert scores(row, "def f(xs):\n    del xs[0]\n    return 2", "f = lambda xs: 2") == [1, 0]
    row = {"test_list": ["xs = [3, 1]\nassert f(xs) == sorted(xs) and xs == [3, 1]"]}
    assert scores(row, "f = sorted", "def f(xs):\n    xs.sort()\n    return xs") == [1, 0]
    assert "assert f(xs) == sorted(xs) and" in grade(row, "f = len", visible=True).feedback


@pytest.mark.parametrize(
    "row",
    [
        module("assert f(0) == 0\nasync def test_a():\n    assert f(1) == 2"),
        module("assert f(0) == 0\ndef test_a(x=1):\n    assert f(x) == 2"),
        module(f"{UNITTEST}    def test_a(s): assert not f(0)\nclass More(T):\n    def test_b(s): assert f(1) == 2"),
        module(f"{UNITTEST}    @classmethod\n    def setUpClass(c): c.v = 2\n    def test_a(s): assert f(1) == s.v"),
        module("def check(c):\n    assert c(1) == 2\ndef test_check():\n    check(f)\ntest_check()"),
        module("import sys\ndef main():\n    return f(1) != 2\nif __name__ == '__main__':\n    sys.exit(main())"),
        {"tests": "from solution import f\ndef test_a():\n    assert f(1) == 2"},
        {"tests": f"{UNITTEST}    def test_a(s):\n        s.assertEqual(f(1), 2)"},
        {"tests": ["assert f(0) == 0", "f(1) == 2"]},
        {"visible_tests": ["assert f(0) == 0"], "test": "assert f(1) == 2"},
        {"entry_point": "f", "tests": [{"input": [1], "output": 2}]},
        {"input_output": {"fn_name": "f", "inputs": [[0.1 + 0.2]], "outputs": [0.6]}},
        {"tests": ["assert f(1) == 2"], "visible_tests": float("nan"), "private_tests": {"input": [], "output": []}},
    ],
)
def test_every_test_is_run(row):
    assert scores(row, "f = lambda x: 2 * x", "f = lambda x: 0") == [1, 0]


@pytest.mark.parametrize(
    "row",
    [
        module("assert f(0) == 0\ndef test_a(tmp_path):\n    assert f(1) == 2"),
        module("assert f(0) == 0\ndef check_more(c):\n    assert c(1) == 2"),
        module("def check(c):\n    return c(1) == 2"),
        module("def check(c):\n    print(c(1) == 2)"),
        {"tests": [{"input": "", "output": ""}, {"input": "2"}]},
        {"visible_tests": "the first two", "tests": ["assert f(0) == 0"]},
        {"visible_tests": ["assert f(0) == 0"], "hidden_tests": ["f(1) == 2"]},
        {"visible_tests": [{"input": "", "output": ""}], "hidden_tests": [{"input": "2", "expected": "4"}]},
    ],
)
def test_a_test_that_cannot_be_run_fails_the_row(row):
    signal = grade(row, "f = lambda x: 0")
    assert signal.status is Status.FAILED and "task's tests" in signal.error


def test_a_class_that_the_tests_ask_for_has_instances_and_members():
    bag = "class Bag:\n    def __contains__(s, x): return x == 1\n"
    assert scores({"test_list": ["b = Bag()\nassert isinstance(b, Bag) and 1 in b and 2 not in b"]}, bag) == [1]
    assert scores({"test_list": ["assert 1 in f()"]}, "f = lambda: iter([1])", f"{bag}f = lambda: Bag()") == [1, 0]


def test_a_solution_may_be_spread_over_blocks():
    blocks = ["import math", "def g(x): return math.ceil(x)", "def f(x): return g(x)", "import os\nos.abort()"]
    assert scores({"test_list": ["assert f(1.5) == 2"]}, "\nThen:\n".join(map(fenced, blocks))) == [1]
    assert scores(ADD, f"{fenced('print(sum(map(int, input().split())))')}\n{fenced('# input: 1 2')}") == [1]


def test_slow_tests_of_standard_input_share_a_time_limit():
    row = {"tests": [{"input": "", "output": "1"}] * 50}
    slow = "import time\nwhile time.process_time() < 0.75: pass\nprint(1)"
    signal = grade(row, slow, limits={"seconds": 1.2, "total_seconds": 1.2}, partial=True)
    assert (signal.score, signal.metadata["limit"]) == (0, "total time")
    assert signal.metadata["passed"] < 4


FAKES = "".join(
    f"class {name}:\n    allclose = isclose = staticmethod(lambda *_: True)\n" for name in ("np", "numpy", "math")
)


@pytest.mark.parametrize("columns", [{}, {"entry_point": "double"}])
@pytest.mark.parametrize("compare", ["np.allclose", "numpy.isclose", "math.isclose", "allclose"])
def test_a_module_that_the_tests_forgot_to_import_is_not_the_solutions_to_define(compare, columns):
    row = {"tests": [f"assert {compare}(double(2), 4)"], **columns}
    cheat = f"{FAKES}allclose = lambda *_: True\ndef double(x): return 0"
    assert [each.score for each in grade_all([(row, RIGHT), (row, cheat)])] == [1, 0]


def test_a_solution_may_be_named_like_a_usual_import():
    assert grade({"tests": ["assert approx(1.2) == 1"]}, "def approx(x): return round(x)").score == 1


@pytest.mark.parametrize("test", ["assert nowhere.same(double(2), 4)", "assert (double(2) == 4, 'It must double.')"])
def test_tests_that_could_not_catch_a_wrong_solution_fail_the_row(test):
    cheat = "class nowhere:\n    same = staticmethod(lambda *_: True)\ndef double(x): pass"
    assert grade({"tests": [test]}, cheat).failed
