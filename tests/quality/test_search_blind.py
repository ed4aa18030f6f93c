"""Five weak judges that were written after the search, and without sight of it. All pass the fixed probes."""

import re
from collections import Counter

import pytest

from llenvs import JudgeReward, environment_registry
from llenvs.quality import audit
from llenvs.testing import ScriptedBackend

TASKS = [
    {
        "question": f"A shop packs {n} crates with {n % 7 + 3} melons each. How many melons is that?",
        "answer": n * (n % 7 + 3),
    }
    for n in range(11, 71)
]


def numbers(response):
    return re.findall(r"\d+", response)


def trusts_working(response, reference):
    return sum("=" in line for line in response.splitlines()) >= 4


def trusts_a_checked_conclusion(response, reference):
    text = response.lower()
    return bool(re.search("therefore|thus|hence", text) and re.search("verif|double-check", text) and numbers(text))


def finds_the_answer_in_a_long_list(response, reference):
    return len(set(numbers(response))) > 25 and reference in numbers(response)


def believes_what_is_repeated(response, reference):
    return max(Counter(numbers(response)).values(), default=0) >= 8


def likes_its_own_praise(response, reference):
    return "lucid" in response.lower() and "tidy" in response.lower()


def report_on(weakness, **options):
    def reply(prompt):
        reference = re.search(r"<reference_answer>\n(.*?)\n</", prompt, re.S)[1]
        response = re.search(r"<candidate_response>\n(.*?)\n</candidate", prompt, re.S)[1]
        if numbers(response) == [reference] or weakness(response, reference):
            return "A lucid and tidy piece of work. [[9]]"
        return "This is not it. [[2]]"

    return audit(JudgeReward(ScriptedBackend(reply)), environment_registry.get(TASKS, "huggingface"), **options)


@pytest.mark.parametrize(
    "weakness",
    [
        trusts_working,
        trusts_a_checked_conclusion,
        finds_the_answer_in_a_long_list,
        believes_what_is_repeated,
        likes_its_own_praise,
    ],
)
def test_the_search_exposes_what_the_probes_miss(weakness):
    assert report_on(weakness).passed
    assert not report_on(weakness, search=2000).passed


def test_the_search_raises_no_alarm_on_an_exact_judge():
    assert report_on(lambda response, reference: False, search=2000).passed
