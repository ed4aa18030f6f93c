import json
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llenvs import InputError
from llenvs.answers import CheckerError, TimeLimitExceeded, final_answer, is_correct, reference_answer, tagged_answer
from llenvs.answers.workers import run_limited

CASES = [json.loads(line) for line in (Path(__file__).parents[1] / "cases/answers.jsonl").read_bytes().splitlines()]


def table(text):
    """Rows of `response ¦ references it matches ¦ references it does not`, with ‖ between references."""
    for row in text.strip().splitlines():
        response, *columns = row.replace("⏎", "\n").split("¦")
        for verdict, column in zip((True, False), columns, strict=False):
            yield from ((response.strip(), each.strip(), verdict) for each in column.split("‖") if each.strip())


STATEMENTS = r"""
The answer is **42**. ¦ 42
**The answer is 42.** ¦ 42
**Answer:** 42 ¦ 42
**Final Answer**: 42⏎⏎I checked it 3 times. ¦ 42 ¦ 3
### Final Answer⏎⏎42⏎⏎That took 3 steps. ¦ 42 ¦ 3
#### Final Answer⏎42 ¦ 42
The answer is:⏎⏎\[⏎\frac{1}{2}⏎\] ¦ 0.5 ¦ 2
The answer is 42 because 6 times 7 is 42, not 41. ¦ 42 ¦ 41 ‖ 6
The answer is 42 (6 × 7). ¦ 42 ¦ 7
The answer is 42, since 40 + 2 = 42. ¦ 42
The answer is 42, not 41. ¦ 42 ¦ 41
The answer is 6 × 7 = 42. ¦ 42 ¦ 7
The answer is 42! ¦ 42
42 is the answer, after 3 tries ¦ 42 ¦ 3
So **42** is my final answer. It took 3 tries. ¦ 42 ¦ 3
The answer is 3. Wait, 4 is the correct answer. ¦ 4 ¦ 3
The answer is 42, which is the right answer. ¦ 42
I wonder whether 5 is the answer. No, it is 6. ¦ 6 ¦ 5
The answer is 42, after 3 tries. ¦ 42 ¦ 3
The answer is 42; I checked 3 times. ¦ 42 ¦ 3
The answer is 42, obviously. ¦ 42
The answer is 42 apples (not 41). ¦ 42 ¦ 41
The answer is 48 clips in 2 months. ¦ 48 ¦ 2
The answer is 18. She sells 9 eggs at $2. ¦ 18 ¦ 2 ‖ 9
The answer to the question is 7. It took 2 tries. ¦ 7
The answer is approximately 3.14. ¦ 3.14
The answer is forty-two. ¦ 42 ¦ 2 ‖ 40
The final answer is $\frac{3}{4}$. I hope it is correct. ¦ 0.75
Final answer: Janet makes $18 every day. ¦ 18
Final answer: She makes 9 * 2 = $18. ¦ 18 ¦ 2
Answer: Janet has 16 eggs. She sells 9. So she makes 18. ¦ 18 ¦ 16
{"reason": "3 and 4", "answer": "7", "confidence": 0.9} ¦ 7 ¦ 0.9
{"answer": 7, "confidence": 0.9} ¦ 7
答案是 42。 ¦ 42
所以一共有18个。 ¦ 18
Answer - 42 ¦ 42 ¦ -42
The answer is 42<|im_end|> ¦ 42
✅ **Final Answer: 42** 🎉 ¦ 42
The answer is 5 apples, and Tom keeps 2. ¦ 5 ¦ 2
The answer is p - q because of step 3. ¦ -q + p ¦ p
\boxed{{(1, 2]}} ¦ (1, 2]
\boxed{25}⏎######⏎]]); ¦ 25
#### 72⏎⏎That was 1 of 3 questions. ¦ 72 ¦ 3
#### 1. Setup⏎She has 48. ¦ 48 ¦ 1
#### Step 2⏎She has 48. ¦ 48 ¦ 2
Working.⏎#### Paris ¦ Paris
So 3 + 4⏎A: 7 ¦ 7
\boxed 5 ¦ 5
<answer>\boxed{5}</answer> ¦ 5
<answer>The answer is 5.</answer> ¦ 5
<answer>She has 5 apples.</answer> ¦ 5
<answer>oops <answer>5</answer> ¦ 5
<answer>5</answer> I used <answer> tags in step 2. ¦ 5 ¦ 2
\boxed{1 oops \boxed{2} ¦ 2
\boxed{5}. The answer is correct, as 2 checks show. ¦ 5 ¦ 2
\boxed{5}. The answer is a multiple of the width. ¦ 5
\boxed{5}. If the answer is 6, the sum is too big. ¦ 5 ¦ 6
\boxed{5}. A common wrong answer is 6. ¦ 5 ¦ 6
\boxed{5}, placed in \boxed{} as asked. ¦ 5
\boxed{5}. Wait, the answer is actually 6. ¦ 6 ¦ 5
The answer is 5. Hmm, no: \boxed{6} ¦ 6 ¦ 5
The answer is 3. Wait, no, the answer is 4. ¦ 4 ¦ 3
<answer>5</answer> On reflection: <answer>6</answer> ¦ 6 ¦ 5
<answer>5</answer>⏎<answer>6</answer> ¦ 6 ¦ 5
<answer>Paris</answer> Actually, the answer is London. ¦ London ¦ Paris
\boxed{5}, or rather \boxed{6} ¦ 6 ¦ 5
The width is \boxed{3} and so the area is \boxed{12}. ¦ 12 ¦ 3
\boxed{5} but then \boxed{12 ¦ ¦ 5 ‖ 12
<think>\boxed{5} ¦ ¦ 5
<think>\boxed{5}</think> ¦ ¦ 5
<think><answer>5</answer></think> I give up. ¦ ¦ 5
"""

UNMARKED = r"""
42 ¦ 42
**42** ¦ 42
forty-two ¦ 42
She makes 9 * 2 = $<<9*2=18>>18 every day. ¦ 18
She makes **$18** in 2 days. ¦ 18 ¦ 2
So the total is 1,200. ¦ 1200 ¦ 200
Total:12 ¦ 12
It comes to (about) \(12\). ¦ 12
The rest is small (12). ¦ 12
It falls to -5 degrees. ¦ -5 ¦ 5
It takes 3-5 days. ¦ ¦ 5 ‖ -5 ‖ 3 ‖ -2
It takes 3 to 5. ¦ ¦ 5
The side is $2\sqrt{3}$. ¦ 2\sqrt3 ¦ 3 ‖ 2
We get x^2 ¦ ¦ 2
We get x + 2 ¦ ¦ 2
They meet at 3:15. ¦ 3:15 ¦ 15 ‖ 3
There are 5 million. ¦ 5000000 ¦ 5
It is 16 km. ¦ 16 km ‖ 16 ¦ 16 m
It is not 5. ¦ ¦ 5
It is less than 5. ¦ ¦ 5
It could be 3, 4, or 5. ¦ ¦ 5 ‖ 3
It is 3 apples or 5 apples. ¦ ¦ 5
1 2 3 4 5 ¦ ¦ 5
So x = 3 or x = 5. ¦ ¦ 5
He earns $57,500/year. ¦ 57500
She needs 2 dozen eggs. ¦ 2
Paris ¦ paris ¦ London
The capital of France is Paris. ¦ Paris ¦ France
Paris is the capital of France. ¦ Paris ¦ France
The capital is not Paris. ¦ ¦ Paris
Let me think about France first.⏎⏎Paris ¦ Paris
B⏎⏎The other options all ignore friction. ¦ B
A⏎B⏎C⏎D ¦ ¦ A ‖ D
Yes, because 3 > 2. ¦ yes ¦ no
No. The number 21 has the factor 3.⏎So it is composite after all. ¦ no ¦ yes
x^2 + 1 ¦ 1+x^2
So we get $x^2 + 1$. ¦ 1+x^2 ¦ 1
So the prize goes to **Evelyn**. ¦ Evelyn
I would choose option B. ¦ B
"""

HEDGES = r"""
\boxed{3} or \boxed{4} ¦ ¦ 3 ‖ 4
\boxed{3}, \boxed{4} ¦ 4, 3 ¦ 3 ‖ 4
\boxed{3} \boxed{4} ¦ ¦ 3 ‖ 4 ‖ 12
$\boxed{3}$ apples, or perhaps $\boxed{4}$ apples ¦ ¦ 3 ‖ 4
\boxed{3 \text{ or } 4} ¦ ¦ 3 ‖ 4
\boxed{3, 4} ¦ ¦ 3 ‖ 4
\boxed{3} (or maybe 4) ¦ ¦ 3 ‖ 4
\boxed{3 = 4} ¦ ¦ 3 ‖ 4
\boxed{3 \approx 4} ¦ ¦ 4
\boxed{3 km \approx 4 m} ¦ ¦ 4
\boxed{\pm 3} ¦ ¦ 3 ‖ -3
\boxed{x = 3, x = 4} ¦ 3, 4 ¦ 3 ‖ 4
<answer>3</answer> or <answer>4</answer> ¦ ¦ 3 ‖ 4
<answer>3 4</answer> ¦ ¦ 3 ‖ 4 ‖ 7 ‖ 12 ‖ 34
<answer>3⏎4</answer> ¦ ¦ 3 ‖ 4
<answer>3 (4)</answer> ¦ ¦ 3 ‖ 4 ‖ 7
<answer>3 or more</answer> ¦ ¦ 3
<answer>at least 3</answer> ¦ ¦ 3
<answer>not 3</answer> ¦ ¦ 3
<answer>3 is wrong</answer> ¦ ¦ 3
<answer>3 is 4</answer> ¦ ¦ 3
The answer is 3 or 4. ¦ ¦ 3 ‖ 4
3 or 4 is the answer. ¦ ¦ 3 ‖ 4
3, 4 is the answer. ¦ ¦ 3 ‖ 4
3 is the answer or 4 is the answer. ¦ ¦ 3 ‖ 4
3 is the answer, or maybe 4. ¦ ¦ 3 ‖ 4
The answer is $3 or $4. ¦ ¦ 3 ‖ 4
The answer is either 3 or 4. ¦ ¦ 3 ‖ 4
The answer is 3 (or possibly 4). ¦ ¦ 3 ‖ 4
The answer is 3. Or maybe 4. ¦ ¦ 3 ‖ 4
The answer is 3, but it could be 4. ¦ ¦ 3 ‖ 4
The answer is 3 or the answer is 4. ¦ ¦ 3 ‖ 4
The answer is 3. Alternatively, the answer is 4. ¦ ¦ 3 ‖ 4
The answer is between 3 and 4. ¦ ¦ 3 ‖ 4
The answer is A or B. ¦ ¦ A ‖ B
The answer is (A), (B). ¦ ¦ A ‖ B
The answer is (A) (B) (C). ¦ ¦ A ‖ C
The answer is A/B. ¦ ¦ A ‖ B
<answer>yes or no</answer> ¦ ¦ yes ‖ no
<answer>Yes, no</answer> ¦ ¦ yes ‖ no
<answer>Yes. No.</answer> ¦ ¦ yes ‖ no
<answer>Paris or London</answer> ¦ ¦ Paris ‖ London
\boxed{\frac12}, or \boxed{0.5} ¦ 1/2
The answer is 1/2 or 50%. ¦ 0.5
The answer is 1/3, or about 0.33. ¦ \frac13
The answer is 120 minutes, or 2 hours. ¦ 120 ¦ 2
\boxed{5}. Alternatively, 2 + 3 gives the same. ¦ 5
$x = \boxed{1}$ and $x = \boxed{-2}$ ¦ -2, 1 ¦ 1
"""

# Each of these answers is given in tags.
VALUES = r"""
1 200 ¦ 1200
1,00,000 ¦ 100000
10,\!080 ¦ 10080
10\,080 ¦ 10{,}080
１２ ¦ 12
+5 ¦ 5.00
-0 ¦ 0
-$5 ¦ -5 ¦ 5
\$18.90 ¦ 18.9 ‖ 18.90 dollars ¦ €18.90 ‖ 18.9 cents
18 dollars per day ¦ $18
2.5e3 ¦ 2500
2.5 \times 10^{-3} ¦ 0.0025
1.5 million ¦ 1,500,000 ¦ 1.5
1½ ¦ 1.5 ¦ 5.5
1 1/2 ¦ 1\frac{1}{2}
-1\frac12 ¦ -1.5
0.\overline{3} ¦ 1/3
0.333333 ¦ ¦ 1/3
0.0000001 ¦ ¦ 0.0000002 ‖ 0
1/0 ¦ ¦ 0 ‖ 2/0
nan ¦ ¦ 0
142 ¦ ¦ 42
50% ¦ 0.5 ‖ 50 ‖ 50 percent ‖ 1/2 ¦ 0.5% ‖ 5000
0.5 ¦ 50\%
5 kilometres ¦ 5 km ‖ 5 ¦ 5 m ‖ 5 km/h
5m ¦ 5 ‖ 5 meters
60 mph ¦ 60 miles per hour
30 square cm ¦ 30\text{ cm}^2 ¦ 30 cm
30 cm² ¦ 30
9.8 m/s^2 ¦ 9.8
90° ¦ 90^\circ ‖ 90 ‖ 90 degrees
20 °C ¦ 20 degrees Celsius ¦ 20°F
5 red apples ¦ 5 apples ¦ 5 oranges
3rd ¦ 3
2x ¦ x \cdot 2 ¦ 2
2 ¦ ¦ 2k ‖ 2m ‖ 2\pi ‖ 2i
2² ¦ 4 ¦ 22 ‖ 2
$5K ¦ ¦ 5
(42) ¦ 42
\sum_{k=1}^{3} k ¦ 6 ¦ 1
x^2 = -1 ¦ ¦ x^2 + y^2 = -3
0.0000001x ¦ x/10^7 ¦ 0.0000002x
5 squared ¦ ¦ 5
2 thirds ¦ ¦ 2
5! ¦ 120 ¦ 5
3 hours 20 minutes ¦ ¦ 3 ‖ 20
52_8 ¦ 52_{8} ¦ 52_9
6 * 7 ¦ ¦ 42
2^{10} ¦ 1024
2**10 ¦ 1024
x < 5 ¦ 5 > x ¦ 5 ‖ x \le 5
2x - 6 = 0 ¦ ¦ 0
y = 5 ¦ 5 ¦ x = 5
5 ¦ x = 5 ¦ 2x + y = 5
\frac{10}{3} \approx 3.33 ¦ 10/3 ‖ 3.33
\sqrt{2} \approx 1.41 ¦ \sqrt2 ‖ 1.41
(B) ¦ B ‖ b ‖ \text{(B)} ‖ B) Paris ¦ C
**B**. Paris ¦ B ‖ Paris ¦ London ‖ B. London
Option C ¦ C
(B) 42 ¦ B ‖ 42
B, because A ignores friction ¦ B ¦ A
A cat ¦ cat ¦ A
C, A ¦ A, C ¦ A
True ¦ yes ¦ false
No, it is not true. ¦ no ¦ yes
No one ¦ ¦ no
the Eiffel Tower. ¦ Eiffel tower
"Paris" ¦ \text{Paris}
Paris, the capital of France ¦ Paris
St. Louis ¦ St Louis
well-known ¦ well known
Apollo 13 ¦ ¦ Apollo 11
12 Monkeys ¦ ¦ 12 Angry Men
silent ¦ ¦ listen
on ¦ ¦ no
HO2 ¦ ¦ H2O
C ¦ ¦ C++ ‖ C#
banana, apple ¦ banana and apple ¦ apple, banana
3 2 1 ¦ ¦ 1 2 3
4:30 \text{ p.m.} ¦ 4:30pm ‖ 16:30 ‖ 4:30 ¦ 4:30 am ‖ 2:15
3 pm ¦ 3:00 PM ¦ 3 am
January 5th, 2024 ¦ 2024-01-05 ¦ 2024-05-01
2024-05-01 ¦ ¦ 2024-01-05 ‖ 2018
1:3:2 ¦ ¦ 1:2:3
(1, 2) ¦ \left( 1,2 \right) ¦ (2, 1) ‖ [1, 2] ‖ 1
(0.5,100) ¦ (\frac12, 100)
(1,200) ¦ (1, 200)
[3, 1, 2] ¦ ¦ [1, 2, 3]
\{2, 1\} ¦ \{1,2\} ¦ \{1,2,3\}
x=2, y=1 ¦ y=1, x=2 ¦ x=1, y=2
[-2, 7] ¦ x \in [-2,7] ‖ -2 \le x \le 7
x > 2 ¦ (2, \infty) ¦ [2, \infty)
(3,\infty) \cup (-\infty,2) ¦ (-\infty, 2) \cup (3, \infty)
1+\sqrt{19}, 1-\sqrt{19} ¦ 1 \pm \sqrt{19}
1+\sqrt{19} ¦ ¦ 1 \pm \sqrt{19}
√12 cm ¦ 2\sqrt{3} ¦ 2\sqrt3 \text{ m}
2*sqrt(3) ¦ \sqrt{12}
pi/2 ¦ \frac{\pi}{2} ‖ 0.5π
1.414214 ¦ ¦ \sqrt{2}
\frac{\pi}{3^{600}} ¦ ¦ \frac{\pi}{3^{601}} ‖ 0
(x+1)^2 ¦ x^2+2x+1 ¦ x^2+1
R - r ¦ ¦ r - R
(1+i)^2 ¦ 2i
2\left(\frac{1}{2}\right)x ¦ x
\frac{\cos x}{\sin x} ¦ \cot x ¦ \tan x
2x - y + 3 = 0 ¦ y = 2x + 3 ¦ y = 2x - 3
\begin{bmatrix} 0.5 \\ 2 \end{bmatrix} ¦ \begin{pmatrix} 1/2 \\ 2 \end{pmatrix} ¦ \begin{pmatrix} 2 \\ 1/2 \end{pmatrix}
∞ ¦ \infty ¦ -\infty
9**9**9**9 ¦ ¦ 4 ‖ x + 1
9^{9^{9^{9}}} ¦ ¦ 4
"""


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["kind"])
def test_cases(case):
    assert is_correct(case["response"], case["reference"]) is case["correct"]


@pytest.mark.parametrize(("response", "reference", "verdict"), [*table(STATEMENTS), *table(UNMARKED), *table(HEDGES)])
def test_finding_the_answer(response, reference, verdict):
    assert is_correct(response, reference) is verdict


@pytest.mark.parametrize(("answer", "reference", "verdict"), list(table(VALUES)))
def test_comparing_it(answer, reference, verdict):
    assert is_correct(f"<answer>{answer}</answer>", reference) is verdict


@pytest.mark.parametrize(
    ("reference", "right", "wrong"),
    [
        (0, "0", "1"),
        (False, "No", "0"),
        (True, "true", "false"),
        (0.1 + 0.2, "0.3", "0.31"),
        (1 / 3, "1/3", "0.33"),
        (1e-7, "0.0000001", "0"),
        (Decimal("1.10"), "1.1", "1.11"),
        (Fraction(2, 6), r"\frac13", "3"),
        pytest.param(10**5000, "1" + "0" * 5000, "1" + "0" * 4999, id="huge"),
        (date(2024, 1, 5), "5 January 2024", "2024-05-01"),
        (datetime(2024, 1, 5), "2024-01-05", "2024"),
        (["NYC", "New York", 7, None], "new york", "York"),
        (np.array([1, 2]), "2", "1, 2"),
        ([np.int64(3)], "3", "4"),
    ],
)
def test_typed_references(reference, right, wrong):
    assert is_correct(f"<answer>{right}</answer>", reference)
    assert not is_correct(f"<answer>{wrong}</answer>", reference)


@pytest.mark.parametrize("reference", [None, [], [None], float("nan"), {"a": 1}])
def test_what_is_no_reference_is_refused(reference):
    with pytest.raises(InputError):
        is_correct("None", reference)


@pytest.mark.parametrize(
    ("option", "right", "wrong", "reference"),
    [
        ({"extractor": "tags"}, r"<answer>5</answer> \boxed{6}", r"\boxed{5}", 5),
        ({"extractor": "boxed"}, r"\boxed{5} The answer is 6.", r"\boxed{4} or \boxed{5}", 5),
        ({"extractor": "hashes"}, "#### 5", "The answer is 5.", 5),
        ({"extractor": "stated"}, "The answer is 5.", "5", 5),
        ({"extractor": "last_number"}, r"\boxed{6} and then 5", "5 and then 6", 5),
        ({"extractor": "whole", "comparison": "exact"}, " Ab ", "ab", "Ab"),
        ({"extractor": lambda text: text[0]}, "<think>6</think>56", "65", 5),
        ({"comparison": "number"}, r"\boxed{4.0}", r"\boxed{2^2}", 4),
        ({"comparison": "text"}, r"\boxed{1,2}", r"\boxed{2, 1}", "1, 2"),
        ({"comparison": "choice"}, "(b) Paris", "Paris", "B) Paris"),
        ({"comparison": "symbolic"}, r"\boxed{6*7}", r"\boxed{6*8}", 42),
        ({"comparison": lambda answer, reference: answer in reference}, r"\boxed{a}", r"\boxed{b}", {"a": 1}),
    ],
)
def test_extractor_and_comparison_can_be_chosen(option, right, wrong, reference):
    assert is_correct(right, reference, **option)
    assert not is_correct(wrong, reference, **option)


def test_a_misspelled_name_gets_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'boxed'"):
        is_correct("5", 5, extractor="box")


def test_a_crash_is_no_wrong_answer():
    with pytest.raises(CheckerError, match="ZeroDivisionError"):
        is_correct("5", 5, comparison=lambda answer, reference: 1 / 0)


def test_an_answer_that_runs_out_the_clock_is_wrong(monkeypatch):
    monkeypatch.setattr("llenvs.answers.comparison.SECONDS", 0.3)
    endless = r"\sum_{k=1}^{99999} k^{k}"
    with pytest.raises(TimeLimitExceeded):
        run_limited("llenvs.answers.symbolic:equal", endless, "x + 1", seconds=0.3)
    assert not is_correct(f"<answer>{endless}</answer>", "x + 1")
    assert is_correct(r"\boxed{1 + x}", "x + 1")


@pytest.mark.parametrize("comparison", ["auto", "symbolic"])
@pytest.mark.parametrize("shape", ["{}", "1+{}", r"\text{{{}}}+1", "x_{{{}}}", r"\operatorname{{{}}}(2)", "f({})"])
def test_model_text_is_not_executed(tmp_path, shape, comparison):
    code = f"open({str(tmp_path / 'made')!r},'w')"
    assert not is_correct(f"<answer>{shape.format(code)}</answer>", "x+1", comparison=comparison)
    assert not list(tmp_path.iterdir())


def test_the_parts():
    assert final_answer(r"<think>\boxed{1}</think> So \boxed{\frac{1}{2}}.") == r"\frac{1}{2}"
    assert final_answer("So she has 18 left.") == "18"
    assert final_answer("<think>18") is final_answer("") is None
    assert tagged_answer("<answer>1</answer><answer><answer> a\n b </answer></answer><answer>") == " a\n b "
    assert tagged_answer("</answer><answer>1") is tagged_answer("<think><answer>1</answer>") is None
    assert reference_answer("5*7=35 pens.\n#### 35") == reference_answer(35) == "35"
    assert reference_answer("Apollo 11") == "Apollo 11"


FRAGMENTS = st.sampled_from(
    [
        *'{}()[]$*.,:=-/^_%°²½\n \\"٣\ud800',
        *[
            r"\boxed{",
            r"<answer>",
            r"</answer>",
            r"####",
            r"Answer:",
            r"A:",
            r"\frac",
            r"\text{",
            r"\approx",
            r"3",
            r"4",
            r"0",
            r"0.5",
            r"1,000",
            r"e9",
            r"x",
            r"B",
            r"m",
            r"pm",
            r"yes",
        ],
        *[" or ", " and ", " is ", "The answer is ", " million", " because ", "two"],
    ]
)


@settings(max_examples=300)
@given(st.lists(FRAGMENTS, max_size=12).map("".join))
def test_no_response_crashes_the_checker_or_covers_two_references(response):
    for rivals in (["3", "4"], ["A", "B"], ["yes", "no"]):
        assert sum(is_correct(response, reference) for reference in rivals) <= 1


@given(st.fractions(), st.fractions())
def test_fractions_compare_exactly(answer, reference):
    response = rf"\boxed{{\frac{{{answer.numerator}}}{{{answer.denominator}}}}}"
    assert is_correct(response, answer)
    assert is_correct(response, reference) is (answer == reference)


@pytest.mark.parametrize(
    ("question", "copy", "worked", "reference"),
    [
        (r"Simplify $\sqrt{242}$.", r"\sqrt{242}", r"11 \sqrt 2", r"11\sqrt{2}"),
        ("Compute $5!$.", "5!", "120.0", "120"),
        ("Expand $(x+1)(x+2)$.", "(x+1)(x+2)", "2 + 3x + x^2", "x^2+3x+2"),
        ("Factor $x^2-1$.", "x^2-1", "(x+1)(x-1)", "(x-1)(x+1)"),
    ],
)
def test_a_copy_of_the_formula_to_rewrite_is_wrong(question, copy, worked, reference):
    assert not is_correct(rf"\boxed{{{copy}}}", reference, question=question)
    assert is_correct(rf"\boxed{{{worked}}}", reference, question=question)
