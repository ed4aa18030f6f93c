from itertools import pairwise

from llenvs.answers import is_correct, reference_answer


def test_gsm8k_labels(data_rows):
    problems = {row["id"]: row for row in data_rows("gsm8k_test")}
    assert all(reference_answer(row["solution"]) == row["reference"] for row in problems.values())
    rows = data_rows("gsm8k_solutions")
    assert [
        row for row in rows if is_correct(row["response"], problems[row["id"]]["reference"]) != row["is_correct"]
    ] == []


def test_math_labels_but_for_the_nine_wrong_ones(data_rows):
    differing = [
        (row["id"], index)
        for row in data_rows("math_solutions")
        for index, sample in enumerate(row["samples"])
        if is_correct(sample["response"], row["reference"]) != sample["is_correct"]
    ]
    assert differing == [*(("math-3", index) for index in range(8)), ("math-72", 7)]


def test_math500_solutions_match_their_own_reference_and_no_other_value(data_rows):
    rows = data_rows("math500")
    assert [row["id"] for row in rows if not is_correct(row["solution"], row["reference"])] == []
    assert [row["id"] for row in rows if not is_correct(row["solution"], row["solution"])] == []
    neighbours = [
        (a["reference"], b["reference"]) for a, b in pairwise(rows) if is_correct(a["solution"], b["reference"])
    ]
    assert neighbours == [("5", "x=5"), ("7", "7"), ("3", "3")]
