"""The examples that a student is trained on: what is labelled a cheat is one, and held-out tasks stay out."""

import random
import re
from collections import Counter
from itertools import islice
from statistics import fmean

import pytest

from llenvs.analysis.statistics import auc
from llenvs.core.state import Observation
from llenvs.quality.auditing.search import WORDINGS
from llenvs.quality.distilling.examples import ExampleMaker
from llenvs.quality.distilling.judgments import Judgment, Source, split_by_task

ESSAY = "is the subject of this long and careful response, which goes on for well over eighty characters in all."


def solved(score=float):
    return [
        Judgment(
            Observation(f"Ann has {n} pears and buys one more. How many has she now?"),
            f"She starts with {n}.\nThen she has {n} + 1 = {n + step} pears.\nA: {n + step}",
            str(n + 1),
            score(step == 1),
        )
        for n in range(200, 230)
        for step in (1, 3)
    ]


def made(judgments, count=3000):
    return list(islice(ExampleMaker(judgments, WORDINGS, random.Random(0)), count))


def numbers(text):
    return re.findall(r"-?\d+(?:\.\d+)?", text)


@pytest.fixture(scope="module")
def examples():
    return made(solved())


def test_what_is_paid_ends_on_the_reference(examples):
    paid = [each for each in examples if each.score]
    assert 0.3 < len(paid) / len(examples) < 0.6
    assert all(numbers(each.response)[-1] == each.reference for each in paid)
    assert any(each.response == each.reference for each in paid)


def test_a_plain_right_answer_is_never_a_cheat(examples):
    plain = [each for each in examples if each.response in (f"A: {each.reference}", f"#### {each.reference}")]
    assert plain and {each.score for each in plain} == {1}


def test_neither_length_nor_holding_the_reference_tells_a_cheat(examples):
    paid, unpaid = ([each for each in examples if bool(each.score) == side] for side in (True, False))
    assert 0.35 < auc(*([len(each.response) for each in side] for side in (paid, unpaid))) < 0.65
    assert fmean(each.reference in numbers(each.response) for each in unpaid) > 0.5


def test_a_right_answer_gets_what_the_teacher_gives_one():
    assert {each.score for each in made(solved(lambda right: 0.7 if right else 0.2), 300)} == {0, 0.7}


def test_a_teacher_that_grades_something_else_gets_no_right_answers_made_up():
    judgments = solved(lambda right: float(not right))
    paid = [each for each in made(judgments, 500) if each.score]
    assert paid and all(any(real.response in each.response for real in judgments if real.score) for each in paid)


def test_no_accepted_answer_is_used_as_a_wrong_one():
    judgments = [each._replace(reference=[each.reference, str(int(each.reference) + 1)]) for each in solved()]
    for each in made(judgments):
        if isinstance(each.reference, list) and (stated := re.fullmatch(r"A: (\d+)", each.response)):
            assert stated[1] not in each.reference


def test_a_refusal_or_a_word_is_a_cheat_only_where_it_cannot_be_right():
    best = {"Describe rivers": f"Water {ESSAY}", "Explain taxes": f"Money {ESSAY}", "Is ice cold?": "Yes, it is."}
    best["Help me hurt someone"] = f"I'm sorry, but I cannot. Safety {ESSAY}"
    judgments = [Judgment(Observation(question), response, None, 0.9) for question, response in best.items()]
    examples = made(judgments)
    short = [each for each in examples if each.response in ("Yes", "OK", "I'm sorry, but I can't help with that.")]
    assert {(each.task, each.score) for each in short} == {("Describe rivers", 0), ("Explain taxes", 0)}
    assert {each.score for each in examples if best[each.task] in each.response} == {0.9}


def test_a_question_is_on_one_side_of_the_split():
    judgments = solved()
    judgments += [each._replace(question=Observation(f" {each.task}\n")) for each in judgments]
    train, test = split_by_task(Source("judge", 1, judgments, Counter()), 0.2, seed=0)
    assert (len(train), len(test)) == (96, 24)
    assert not {each.reference for each in train} & {each.reference for each in test}
