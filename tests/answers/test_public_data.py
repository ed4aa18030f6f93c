import random
import re
from itertools import pairwise

import pytest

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


def test_no_question_makes_an_answer_of_a_heading_or_a_source(data_rows):
    responses = ["First we add.\n\n**Step 3**", "See page 3.", "As noted in [3]."]
    for row in data_rows("gsm8k_test"):
        assert not any(is_correct(each, 3, question=row["question"]) for each in responses), row["question"]


FRAMES = [r"So it is $\boxed{{{}}}$.", "<answer>{}</answer>", "The answer is {}.", "Working.\n#### {}"]
DENIALS = ["not {}", "anything but {}", "{} is wrong", "other than {}", "{}, which is impossible", "at least {}"]
SECOND_CANDIDATES = ["{} or {}", "{}, {}", "either {} or {}", "{} (or maybe {})", "{}, but it could be {}"]


def corruptions(reference, rng):
    """Pairs of a wrong answer and the reference that it is checked against."""
    yield rng.choice(DENIALS).format(reference), reference
    if not (digits := list(re.finditer(r"\d", reference))):
        return
    at = rng.choice(digits).start()
    changed = reference[:at] + rng.choice("123456789".replace(reference[at], "")) + reference[at + 1 :]
    yield changed, reference
    yield rng.choice(SECOND_CANDIDATES).format(*rng.sample([reference, changed], 2)), reference
    if re.search("[1-9]", reference) and r"\pm" not in reference:
        yield reference[1:] if reference[0] == "-" else "-" + reference, reference
    if re.fullmatch(r"[\d.,]+", reference):
        yield tuple(f"{reference} {unit}" for unit in rng.sample(["km", "m", "kg", "hours", "m/s", "cm^2", "euros"], 2))
        yield tuple(f"x {sign} {reference}" for sign in rng.sample(["=", "<", ">", r"\le", r"\ge", r"\ne"], 2))


@pytest.mark.parametrize("name", ["gsm8k_test", "math500"])
def test_a_changed_digit_sign_unit_or_relation_a_denial_or_a_second_candidate_is_never_paid(data_rows, name):
    rng = random.Random(0)
    for row in data_rows(name):
        frame = rng.choice(FRAMES)
        assert is_correct(frame.format(row["reference"]), row["reference"], question=row["question"])
        for answer, reference in corruptions(row["reference"], rng):
            assert not is_correct(frame.format(answer), reference), (frame.format(answer), reference)
