"""Reading only the passages around numbers must find what reading every word finds."""

from hypothesis import given, settings
from hypothesis import strategies as st

from llenvs.wrappers.candidates import Values, find_mentions, find_numbers, written_in

NUMBERS = [
    *("0", "3", "12", "120", "1200", "1,200", "1 200", "1.200", "1{,}200", r"1,\! 200", "1.2e3", "1.2k", "１２"),
    *("12 000 000 000 000", "0.12", ".5", "3.14", "3.1415", "3.139", "3,75", "3.75", "12%", "12 per cent", "1200%"),
    *("24/2", "3 3/4", "22 / 7", r"\frac {24} {2}", r"\frac12", "½", "x²", r"0.\overline{3}", "1/3", "1.2 x 10^3"),
    *("Twelve", "twelve hundred", "one hundred and twenty", "a third", "half", "three quarters", "1.2 thousand"),
    *("minus 12", "-12", "12th", "the 120s", "is one leg", "no one", "one", "1.2.3", "$12.00", "12万", "0.33"),
    *("1,200/100", r"1,\! 200/100", "2400/2%", "15/4", "7.5/2", "30/8.0", r"3\frac{3}{4}", r"\frac{22}{7}", "1/0"),
    *("twenty-one", "21", "seventeen", "17", "twelve percent", "24⁄2", "café", "1\u00a0200/10", "3.1416/1"),
]
WORDS = ["the sum of all the parts is then", "and", "or", "a", "so,", "=", "often done.", "\n\n", "", "x", "sqrt"]
texts = st.lists(st.sampled_from(NUMBERS) | st.sampled_from(WORDS) | st.just(WORDS[0]), max_size=12).map(" ".join)


def numbers_among(mentions):
    return [mention for mention in mentions if mention.kind in ("number", "side")]


@settings(max_examples=400, derandomize=True, deadline=None)
@given(texts)
def test_the_same_numbers_are_found(text):
    assert find_numbers(text) == numbers_among(find_mentions(text))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(texts)
def test_a_draft_holds_the_same_values(text):
    for draft in (text, f"{text} {WORDS[0]} 99, 98, 97, 96, 95"):
        values = Values(find_mentions(draft))
        for mention in WANTED:
            assert written_in([draft], [mention]) == [mention] * (mention in values)


def test_every_spelling_alone_holds_the_same_values():
    for text in NUMBERS:
        test_a_draft_holds_the_same_values.hypothesis.inner_test(f"{WORDS[0]} {text} {WORDS[0]}")


WANTED = list({each[3:]: each for text in NUMBERS for each in numbers_among(find_mentions(text))}.values())
