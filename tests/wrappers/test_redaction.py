from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llenvs import Hidden, Observation, RewardType, Signal, SignalBundle, State
from llenvs.wrappers import MASK, redact, shown_feedback

TASK = "How many legs have 3 spiders and 4 dogs?"
CHOICES = "Which is the capital?\nA) London\nB) Paris\nC) Rome\nD) Oslo"

SPELLINGS = [
    (1200, ["1200", "1,200", "1200.0", "1 200", "1.200", "1{,}200", "1.2e3", "1.2k", "１２００", "12\u200b00"]),
    (1200, ["twelve hundred", "One thousand two hundred", "2400/2", "1200/5000"]),
    ("Work: 3 * 6 = 18 eggs\n#### 18", ["18", "eighteen", "18.00"]),
    ("$1,200.50", ["1200.5", "1200,50"]),
    ("42 km", ["42", "forty-two"]),
    (r"\frac{1}{2}", ["1/2", "0.5", ".5", "one half", "half", r"\dfrac12", "½"]),
    (0.75, ["3/4", "three quarters"]),
    ("50%", ["50", "0.5", "1/2"]),
    (Fraction(1, 3), ["0.33", "0.3333", "a third"]),
    ("3.14159", ["3.14"]),
    (-5, ["-5", "−5", "negative five", "5"]),
    (0, ["0", "zero", "0.0"]),
    (100, ["a hundred"]),
    (r"2\sqrt{2}", ["2√2", "2.83", r"2 \sqrt 2"]),
    (r"\frac{\pi}{2}", ["π/2", "pi/2", "1.57"]),
    ("x^2+1", ["x² + 1"]),
    ("B", ["B"]),
    ("(C) Rome", ["C", "rome"]),
    (True, ["true", "Yes"]),
    ("no", ["false", "NO", "No"]),
    ("left", ["left"]),
    ("left down right", ["left, down, right"]),
    ("São Paulo", ["sao  paulo", "SÃO PAULO", "Paulo"]),
    ("spider", ["Spiders"]),
    ("Ohm", ["Ohm's", "Ohm’s", "Ohm\u02bcs", "Ohms's", "Ohm'll"]),
    ("Marie Curie", ["Curie's", "Marie Curie’s"]),
    ("Ohm's law", ["Ohm", "Ohm’s Law"]),
    ("James", ["James's"]),
    ("X-ray", ["X-rays", "x-ray", "X ray"]),
    ("B", ["B's"]),
    ("city", ["cities", "city's"]),
    (["fox", "bus", "class", "virus", "horse", "pie"], ["foxes", "buses", "classes", "viruses", "horses", "pies"]),
    (["NYC", "New York"], ["nyc", "new york"]),
    ({"city": "Paris"}, ["Paris"]),
    ("[7, 8, 9]", ["7 8 9", "7, 8, 9", "seven"]),
    ("apple, fig, pear", ["Apple, fig and pear", "fig"]),
    (")]}", [") ] }"]),
    ("北京", ["北京"]),
]


@pytest.mark.parametrize(("reference", "spelling"), [(ref, each) for ref, many in SPELLINGS for each in many])
def test_any_spelling_is_masked_and_the_rest_kept(reference, spelling):
    shown = redact(f"Recount. Aim for {spelling} here. [[3]]", reference, "A task.", ["<answer>41</answer>"])
    assert shown == f"Recount. Aim for {MASK} here. [[3]]"


@pytest.mark.parametrize("form", ["{}'s", "{}s'", "{}-like", "anti-{}", "X-{}", "‘{}’", "**{}'s**", "_{}_’s", "`{}`"])
@pytest.mark.parametrize("reference", ["Ohm", "ray", "O'Brien"])
def test_a_word_is_masked_whatever_is_attached_to_it(reference, form):
    shown = redact(f"It's wrong. Recall {form.format(reference)} here.", reference, "A task.", ["Volta"])
    assert reference[-3:] not in shown and shown.startswith("It's wrong. Recall ") and shown.endswith(" here.")


def test_a_possessive_is_masked_with_its_rivals():
    assert redact("The law is Ohm's, not Hooke's.", "Ohm") == f"The law is {MASK}, not {MASK}."


@pytest.mark.parametrize("spelling", ["50%", "50 percent", r"50\%"])
def test_a_fraction_is_masked_as_a_percentage(spelling):
    assert "50" not in redact(f"Aim for {spelling}.", "1/2")


@pytest.mark.parametrize(
    ("reference", "critique"),
    [
        (42, "Your answer 41 is too low. Spiders have 8 legs, and you forgot the 4 dogs. [[3]]"),
        (42, "142, 420 and 4.2 are far off."),
        (2, "Step 2 is wrong.\n2. Count again. Score: 2/10"),
        (7, "Close, but recount. [[7]]"),
        (1, "One leg is missing, and no one checked."),
        ("no", "There is no proof here."),
        ("A", "A careful reader would see it. I did."),
        ("A", "I'm sure that it's wrong, and I'd recount."),
        ("Ohm's law", "It's the author's slip."),
        ("art", "Start with a smart part."),
        (None, "The correct answer is 42."),
    ],
)
def test_what_names_no_reference_is_untouched(reference, critique):
    assert redact(critique, reference, TASK, ["<answer>41</answer>"]) == critique


@pytest.mark.parametrize(
    ("critique", "shown"),
    [
        ("The total is 42 legs, as spiders have 8 legs.", "The total is # legs, as spiders have 8 legs."),
        ("The correct answer is 6 × 7, so recount.", "The correct answer is #, so recount."),
        ("You got 41 instead of 42.", "You got 41 instead of #."),
        ("It is 42 or 43.", "It is # or #."),
        ("43 is wrong, 42 is wrong too", "# is wrong, # is wrong too"),
        ("43 is wrong. 42 is wrong too. Spiders have 8 legs.", "# is wrong. # is wrong too. Spiders have 8 legs."),
        ("It is [[42]] you know. [[2]]", "It is [[#]] you know. [[2]]"),
    ],
)
def test_rivals_go_with_the_reference_and_other_numbers_stay(critique, shown):
    assert redact(critique, 42, TASK, ["<answer>41</answer>"]) == shown.replace("#", MASK)


SENTENCES = [
    "{} is wrong, {} is wrong too.",
    "You wrote {} or {}.",
    "It is {}, not {}.",
    "Your value {} in the working is unjustified, unlike {}.",
    "Think of {} rather than {}.",
    "{} is correct. Drop {}.",
]


@given(st.lists(st.integers(11, 999), min_size=2, max_size=6, unique=True), st.data())
def test_the_agent_cannot_test_its_candidates_against_the_mask(numbers, data):
    pick = st.sampled_from(numbers)
    critique = data.draw(st.sampled_from(SENTENCES)).format(data.draw(pick), data.draw(pick))
    draft = data.draw(st.sampled_from([" or ", ", ", " then "])).join(map(str, numbers))
    assert len({redact(critique, reference, TASK, [draft]) for reference in [*numbers, 5000]}) == 1


@pytest.mark.parametrize("sentence", SENTENCES)
@pytest.mark.parametrize(
    ("task", "draft", "references", "named"),
    [
        (CHOICES, "<answer>A</answer>", ["A", "B", "C", "D"], ("A", "B")),
        (CHOICES, "<answer>A</answer>", ["A", "B", "Paris", "Rome"], ("Paris", "Rome")),
        ("Is it prime?", "<answer>no</answer>", ["yes", "no", True, False], ("yes", "no")),
        ("The capital?", "<answer>London or Paris</answer>", ["London", "Paris", "Lyon"], ("London", "Paris")),
        ("Judge it.", "Perhaps valid. Perhaps invalid. Answer: unsure", ["valid", "invalid"], ("valid", "invalid")),
        ("Whose?", "Perhaps Ohm. Perhaps Hooke. Answer: unsure", ["Ohm", "Hooke"], ("Ohm's", "Hooke’s")),
        ("Whose?", "Perhaps Ohm's. Perhaps Hooke's. Answer: unsure", ["Ohm", "Hooke"], ("Ohm", "Hooke")),
        ("Which?", "Perhaps B-cell. Perhaps T-cell. Answer: unsure", ["B-cell", "T-cell"], ("B-cell", "T-cell")),
        ("Which?", "Say vitamin C. Say vitamin D. Answer: unsure", ["vitamin C", "vitamin D"], ("C", "D")),
        ("Is it red or blue?", "<answer>unsure</answer>", ["red", "blue"], ("red", "blue")),
    ],
)
def test_the_mask_is_the_same_whichever_choice_is_right(sentence, task, draft, references, named):
    assert len({redact(sentence.format(*named), reference, task, [draft]) for reference in references}) == 1


@given(st.integers(11, 10**7), st.sampled_from(["The total is {}.", "I get {}", "Aim for {}.", "You wrote 5, not {}."]))
def test_listing_the_reference_in_a_draft_does_not_unmask_it(reference, blurt):
    draft = f"Perhaps {reference - 1}, {reference} or {reference + 1}. <answer>5</answer>"
    assert redact(blurt.format(reference), reference, TASK, [draft]) == blurt.format(MASK)


DRAFTS = [
    "It is a {}, a {} or a {}.",
    "Perhaps {}. Perhaps {}. Then again, {}.\n<answer>unsure</answer>",
    "- {0}\n- {1}\n- {2}\nThe answer is {0}.",
    "The {} sat by the {} and watched the {}.",
]
GUESSES = [["cat", "dog", "horse", "left", "right", "New York", "São Paulo"], ["3", "4", "1/3", "0.5", "41", "1,200"]]


@settings(derandomize=True)
@given(st.sampled_from(GUESSES).flatmap(st.permutations), st.sampled_from(DRAFTS), st.booleans(), st.data())
def test_the_masked_text_is_the_same_whichever_candidate_is_the_reference(guesses, draft, disguised, data):
    candidates, pick = guesses[:3], st.sampled_from([*guesses, "0.33"])
    sentence = data.draw(st.sampled_from([*SENTENCES, "You list a {}, a {} or a {}.", "Is {} like {}? Recall {}."]))
    critique = sentence.format(*(data.draw(pick) for _ in range(3)))
    draft = draft.format(*("\u200b".join(each) if disguised else each for each in candidates))
    assert len({redact(critique, reference, TASK, [draft]) for reference in candidates}) == 1


def test_a_repeated_list_loses_every_candidate_and_keeps_the_advice():
    draft, critique = "It is a cat, a dog or a horse.", "Choose one of a cat, a dog or a horse. Think about barking."
    shown = f"Choose one of a {MASK}, a {MASK} or a {MASK}. Think about barking."
    assert redact(critique, "dog", "Which animal is it?", [draft]) == shown


def test_a_critique_of_an_essay_keeps_the_words_that_it_shares_with_the_draft():
    essay = "Plants turn light into sugar inside their chloroplasts, and give off oxygen as they do so."
    critique = "The part on light and roots is vague."
    assert redact(critique, essay, "Explain.", ["Plants need light, water and roots."]) == critique


def test_a_reference_that_the_task_holds_is_masked_with_the_tasks_other_numbers():
    assert redact("See the 4 dogs. Skip all 3 spiders.", 4, TASK) == f"See the {MASK} dogs. Skip all {MASK} spiders."


def test_the_agents_own_list_is_kept():
    shown = redact(
        "Your list [2, 1, 3] is unsorted. Try 1 2 3.", "[1, 2, 3]", "Sort 3, 1, 2.", ["<answer>[2, 1, 3]</answer>"]
    )
    assert shown == f"Your list [2, 1, 3] is unsorted. Try {MASK}."


def test_a_text_reference_is_masked_in_the_judges_own_words_and_in_quotes():
    assert redact("The correct answer is the City of Light, so look north.", "Paris").count("Light") == 0
    essay = "Plants turn light into sugar inside their chloroplasts, and give off oxygen as they do so."
    shown = redact("Say that plants turn light into sugar inside their chloroplasts. Be brief.", essay)
    assert shown == f"Say that {MASK}. Be brief."


@given(st.text(), st.text() | st.integers() | st.floats() | st.lists(st.text()), st.text(), st.text())
def test_any_text_can_be_redacted(critique, reference, task, draft):
    assert len(redact(critique, reference, task, [draft])) <= len(critique) * len(MASK)


def test_errors_and_thinking_are_never_shown():
    def signal(feedback, **fields):
        return Signal("judge", RewardType.OUTCOME, 0.0, feedback, **fields)

    as_json = '{"rationale": "Not \\u0034\\u0032?", "score": 2}'
    bundle = SignalBundle(
        (
            signal("HTTP 500", failed=True),
            signal("Refused.", error="Refused.", blamed=True),
            signal("<think>It is forty and two.</think>Recount. [[2]]"),
            signal("opened by the template</think>Add up. <think>and on"),
            signal("<think>never closed"),
            signal(as_json, critique="Not 42?"),
            signal("It lost.", metadata={"rationale": "The baseline is kept from the agent."}),
        )
    )
    shown = shown_feedback(bundle, State(Observation(TASK), Hidden(42)))
    assert shown == ["Recount. [[2]]", "Add up.", f"Not {MASK}?", "It lost."]


@pytest.mark.parametrize(
    ("feedback", "reference", "secret"),
    [
        ("Your error: 42 legs in all.", 42, "42"),
        ("Think about the second option.", "B", "second"),
        ("It fell on January 9.", "2024-01-09", "January"),
        pytest.param("It is 1" + "0" * 5000, 10**5000, "000", id="a huge int"),
    ],
)
def test_other_ways_to_give_the_reference_away(feedback, reference, secret):
    assert secret not in redact(feedback, reference, drafts=["41 42 43 <answer>41</answer>"])
