import pytest

from llenvs import InputError
from llenvs.files import find_column


@pytest.mark.parametrize(
    ("columns", "role", "found"),
    [
        (["id", " Question "], "question", " Question "),
        (["prompt", "messages"], "question", "prompt"),
        (["messages"], "question", "messages"),
        (["problem", "solution", "answer"], "reference", "answer"),
        (["problem", "solution"], "reference", "solution"),
        (["question", "answer", "Ground Truth"], "reference", "Ground Truth"),
        (["question", "answer", "Ground Truth"], "response", "answer"),
        (["question", "answer", "completion"], "reference", "answer"),
        (["question", "answer", "completion"], "response", "completion"),
        (["question", "response", "label"], "reference", None),
        (["question", "answer"], "response", None),
        (["problem", "solution", "answer"], "response", None),
    ],
)
def test_inferred(columns, role, found):
    assert find_column(columns, role, required=False) == found


def test_a_name_ignores_case_and_spaces_unless_one_is_exact():
    assert find_column(["My Text "], "question", "my_text") == "My Text "
    assert find_column(["Text", "text"], "question", "text") == "text"


def test_a_column_that_holds_the_response_is_not_its_own_reference():
    assert find_column(["question", "answer"], "reference", required=False, taken=["answer"]) is None


@pytest.mark.parametrize(
    ("columns", "role", "name", "message"),
    [
        (["a", "b"], "question", None, "Found no question column.*Columns found: 'a', 'b'"),
        (["text", "b"], "question", "txt", "Did you mean 'text'.*Columns found: 'text', 'b'"),
        (["instruction", "input"], "question", None, "could be in 'instruction' or 'input'"),
        (["answer", "target"], "reference", None, "could be in 'answer' or 'target'"),
        (["Answer", "answer"], "reference", None, "could be in 'Answer' or 'answer'"),
        (["question", "answer"], "response", None, "could hold the response or the reference"),
        (["question"], "questoin", None, "Did you mean 'question'"),
    ],
)
def test_doubt_is_an_error(columns, role, name, message):
    with pytest.raises(InputError, match=message):
        find_column(columns, role, name)


def test_an_optional_column_must_still_be_clear():
    with pytest.raises(InputError, match="No reference column named"):
        find_column(["a"], "reference", "b", required=False)
    with pytest.raises(InputError, match="could be in"):
        find_column(["gold", "reference"], "reference", required=False)
