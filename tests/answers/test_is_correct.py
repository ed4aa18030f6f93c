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

CASES = [
    json.loads(line)
    for name in ("answers", "hard_answers", "worded_answers")
    for line in (Path(__file__).parents[1] / f"cases/{name}.jsonl").read_bytes().splitlines()
]


def table(text):
    """Rows of `response ¦ references it matches ¦ references it does not`, with ‖ between references."""
    for row in text.strip().splitlines():
        response, *columns = row.replace("⏎", "\n").split("¦")
        for verdict, column in zip((True, False), columns, strict=False):
            yield from ((response.strip(), each.strip(), verdict) for each in column.split("‖") if each.strip())


def asked(text):
    """Rows of `question ¦ reference ¦ right answers ¦ wrong answers`. An answer is given in tags."""
    for row in text.strip().splitlines():
        question, _, rest = row.partition("¦")
        for reference, answer, verdict in table(rest):
            yield question.replace("⏎", "\n").strip(), reference, f"<answer>{answer}</answer>", verdict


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
A simple problem. 12 ¦ 12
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
She needs 2 dozen eggs. ¦ 2 dozen ¦ 2 ‖ 24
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

DENIALS = r"""
The answer is not \boxed{7}. ¦ ¦ 7
It cannot be $\boxed{7}$. ¦ ¦ 7
Anything but \boxed{7} ¦ ¦ 7
\boxed{7} is wrong. ¦ ¦ 7
$\boxed{7}$, which is impossible. ¦ ¦ 7
The answer is 7. That is incorrect. ¦ ¦ 7
The answer is 7, but that is wrong. ¦ ¦ 7
The answer is definitely not 7. ¦ ¦ 7
The answer is Paris, but it is Lyon. ¦ ¦ Paris
Answer: a cat, though really it's a dog ¦ ¦ cat
The answer is Paris, as it is the capital. ¦ Paris
The answer is anything but 7. ¦ ¦ 7
The answer isn't 7. ¦ ¦ 7
The answer cannot be 7. ¦ ¦ 7
7 is not the answer. ¦ ¦ 7
I don't think it is 7. ¦ ¦ 7
It is far from 7. ¦ ¦ 7
So 7 is impossible. ¦ ¦ 7
#### not 7 ¦ ¦ 7
Answer: not B ¦ ¦ B
Answer: B is wrong ¦ ¦ B
The answer is as follows: 12 ¦ 12
Thus $x = 3$ or $x = 5$ are the solutions. ¦ 5, 3 ¦ 3 ‖ 5
3 or 4 is the result. ¦ ¦ 3 ‖ 4
Answer: B. 12⏎A. 3 ¦ ¦ B. 12 ‖ A. 3
The answer is definitely not (B) ¦ ¦ B ‖ B. Paris
Answer: Paris (B) ¦ B ‖ B. Paris
Answer: anything except Paris ¦ ¦ Paris
Answer: not guilty ¦ not guilty ¦ guilty
Answer: Guilty. Wait, no.⏎Answer: not guilty ¦ Not guilty ¦ guilty
It is 3 or \boxed{4}. ¦ ¦ 3 ‖ 4
The answer is 3 or \boxed{4} ¦ ¦ 3 ‖ 4
\boxed{3}. It could also be 4. ¦ ¦ 3 ‖ 4
\boxed{3} or 4 ¦ ¦ 3 ‖ 4
The answer is Paris. Or maybe London. ¦ ¦ Paris ‖ London
The answer is B. Or C. ¦ ¦ B ‖ C
At least $\boxed{5}$ people are needed. ¦ 5
The number that are not red is \boxed{5}. ¦ 5
There are $\boxed{4}$ possible roots. ¦ 4
So \boxed{4}. Maybe I should check this once more. ¦ 4
So \boxed{4}. We can also draw it. ¦ 4
So 40 girls are not in the club. ¦ 40
John made $40 more than Jill. ¦ 40
She has 762 M&Ms. ¦ 762
He made a loss of 30%. ¦ 30% loss ¦ 30% profit
It comes to a 30% loss. ¦ 30% loss ¦ 30% profit
Respuesta: 12 ¦ 12
Die Antwort ist 12. Das waren 3 Schritte. ¦ 12 ¦ 3
La réponse est B. ¦ B
Ответ: 15 ¦ 15
答案：C ¦ C
The correct option is (C). ¦ C
The correct answer is **C. heron**. ¦ C ‖ C. heron ‖ heron ¦ C. otter
The answer is B. The other options ignore friction. ¦ B ‖ B. Paris
The answer is B. A is wrong because it ignores friction. ¦ B ¦ A
**Answer: Yes**, penguins lay eggs. ¦ yes ¦ no
The answer is Aa. ¦ Aa ¦ AA ‖ aa
The train leaves at 4:30 pm. ¦ 4:30 pm ‖ 16:30 ¦ 4:30 am
Final answer: The smallest it could be is 23. ¦ 23
Final answer: It could be 23. ¦ 23
Therefore, the answer is: $x = \frac{3}{2}$ ¦ 1.5
So the answer is $(1, 2)$. ¦ (1,2)
The answer is 1.200,50 euros. ¦ 1200.5
\boxed{3} and \boxed{5} ¦ 5, 3 ¦ 5
"""

# Each of these answers is given in tags.
VALUES = r"""
Janet makes $18 every day at the market. ¦ 18
After 3 days, he has 12 left. ¦ 12 ¦ 3
The cost of 3 pens is $6. ¦ 6 ¦ 3
The number of pupils who did not pass is 7. ¦ 7
There are 12 red marbles in the bag. ¦ 12
It takes him about 5 hours. ¦ 5 ‖ 5 hours ¦ 5 minutes
The total comes to $45.50 ¦ 45.5
a total of 12 ¦ 12
Total cost = $12 ¦ 12
exactly 12 ¦ 12
12 apples are left ¦ 12
12 is the correct answer ¦ 12
12 years old ¦ 12 ‖ 12 years
$5 each ¦ 5
$5 per egg ¦ 5
US$5 ¦ 5 dollars
5 more apples than Jerry ¦ 5
12 (twelve) ¦ 12
1/2 (0.5) ¦ 0.5
1/2 (0.6) ¦ ¦ 0.5 ‖ 0.6
three quarters ¦ 0.75
negative five ¦ -5 ¦ 5
minus 5 ¦ ¦ 5
3 minutes or 4 hours ¦ ¦ 3 ‖ 4
3 apples sold in 4 days ¦ 3 ¦ 4
18 dollars selling 9 eggs ¦ ¦ 9
7 is silly ¦ ¦ 7
7 seems implausible ¦ ¦ 7
7, and that's final ¦ 7
5 Mg ¦ ¦ 5 mg
5 Ω ¦ 5 ohms ‖ 5 ¦ 5 A
12 ¦ 12 (km)
7 would be a mistake ¦ ¦ 7
7, I think not ¦ ¦ 7
7, not really ¦ ¦ 7
7, and it is 8 ¦ ¦ 7 ‖ 8
7 to 9 days ¦ ¦ 7 ‖ 9
nobody thinks it is 7 ¦ ¦ 7
7, the smallest prime above 5 ¦ 7 ¦ 5
7 ways, as required ¦ 7
7 (see above) ¦ 7
a 7-year-old ¦ 7
H₂O ¦ H2O
U.S.A. ¦ USA
\log_2 3 ¦ \frac{\ln 3}{\ln 2}
7 is too small ¦ ¦ 7
7 doesn't work ¦ ¦ 7
7 (wrong) ¦ ¦ 7
7, just kidding ¦ ¦ 7
7, actually 8 ¦ ¦ 7
7; 8 is also possible ¦ ¦ 7 ‖ 8
7, but 8 works too ¦ ¦ 7 ‖ 8
7 and 8 ¦ ¦ 7 ‖ 8
7 or so ¦ ¦ 7
7+ ¦ ¦ 7
>7 ¦ ¦ 7
x ≠ 7 ¦ ¦ 7
7 more than that ¦ ¦ 7
7 below zero ¦ ¦ 7
7 out of 10 ¦ ¦ 7 ‖ 10
7 hundredths ¦ ¦ 7
half of 7 ¦ ¦ 7
twice 7 ¦ ¦ 7
a multiple of 7 ¦ ¦ 7
the successor of 7 ¦ ¦ 7
It is bigger than 7 ¦ ¦ 7
It is less than 7 ¦ ¦ 7
It exceeds 7 ¦ ¦ 7
It avoids 7 ¦ ¦ 7
It is never 7 ¦ ¦ 7
The wrong answer is 7 ¦ ¦ 7
I doubt it is 7 ¦ ¦ 7
nothing like 7 ¦ ¦ 7
30% profit ¦ 30% profit ‖ 30% ¦ 30% loss
a profit of 30% ¦ 30% profit ¦ 30% loss
30% profit loss ¦ ¦ 30% profit ‖ 30% loss
It decreased by 8% ¦ 8% decrease ¦ 8% increase
5 km north ¦ 5 km ¦ 5 km south
5 apples ¦ ¦ 5 km
5 m/s ¦ 5 m s^{-1} ‖ 5 meters per second ¦ 5 m/s^2 ‖ 5 m ‖ 5 s/m
5 kg·m/s ¦ 5 kg m/s
9 feet ¦ 9' ¦ 9''
9 in ¦ 9" ‖ 9 inches ¦ 9 ft
300 BC ¦ 300 BCE ¦ 300 AD
Co ¦ ¦ CO
aaBb ¦ aaBb ¦ AaBb
Rr × Rr ¦ Rr × Rr ¦ RR × rr
ok ¦ OK
PARIS ¦ Paris
nyc ¦ NYC
X ¦ ¦ x
The capital is Paris, which lies on the Seine. ¦ Paris
It is in the kitchen. ¦ kitchen ‖ in the kitchen
Paris, London ¦ ¦ Paris ‖ London
Paris (London) ¦ ¦ Paris ‖ London
Paris, but it could be London ¦ ¦ Paris ‖ London
the cat, the dog ¦ ¦ cat ‖ dog
Paris is not the capital ¦ ¦ Paris
Yes, but only in winter ¦ yes
No, that is incorrect. ¦ no
Yes, or maybe not ¦ ¦ yes
Yes and no ¦ ¦ yes ‖ no
not true ¦ ¦ true
True, False ¦ true, false ¦ true ‖ false, true
Nein ¦ no
0 = 0 ¦ ¦ 6 \times 3 = 18
3 × 6 = 18 ¦ 6 \times 3 = 18 ‖ 18 ¦ 9 \times 2 = 18
18 ¦ 6 \times 3 = 18
0.909 ¦ \sin(2) \approx 0.909
\sin(2) ¦ ¦ \sin(2) \approx 0.909
x = x ¦ ¦ y = 2x ‖ x = 5
2x = 10 ¦ ¦ x = 5 ‖ 10
5 = x ¦ x = 5
2x < 10 ¦ ¦ x < 5
y < 5 ¦ ¦ x < 5
x + y = 7 ¦ 7 ‖ y + x = 7 ‖ 2x + 2y = 14
7 ¦ ¦ x + y = 7
f(2) = 9 ¦ 9
x < 2 or x > 3 ¦ (-\infty, 2) \cup (3, \infty) ¦ (2, 3)
x \in (1, 2] ¦ 1 < x \le 2 ¦ 1 \le x \le 2
x = 4, y = 7 ¦ (4, 7) ‖ (x, y) = (4, 7) ¦ (7, 4)
y = 4, x = 7 ¦ (7, 4) ¦ (4, 7)
(2, 1) ¦ x = 2, y = 1 ¦ x = 1, y = 2
x = \pm 3 ¦ 3, -3 ‖ \pm 3 ¦ 3
100,200,300 ¦ 100, 200, 300
(1, 2, 3) ¦ \begin{pmatrix} 1 \\ 2 \\ 3 \end{pmatrix}
\begin{pmatrix} 1 & 2 \\ 3 & 4 \end{pmatrix} ¦ (1, 2; 3, 4) ¦ \begin{bmatrix}2&1\\3&4\end{bmatrix}
\begin{vmatrix} 1 & 2 \\ 3 & 4 \end{vmatrix} ¦ ¦ -2
March 3 ¦ 3rd of March ¦ March 4 ‖ 3
1.20.3 ¦ ¦ 1.2.3
x^1/2 ¦ x/2 ¦ \sqrt{x}
\frac12 x ¦ x/2 ¦ 2x
\frac1{x} ¦ 1/x
\frac{1}{\sqrt{3}} ¦ \frac{\sqrt3}{3}
e^{2x} ¦ \exp(2x)
\ln 8 ¦ 3\ln 2
\sin 60^\circ ¦ ¦ \frac{\sqrt3}{2}
(3 + 4)\pi ¦ ¦ 7\pi
\sqrt{3^2 + 5^2} ¦ ¦ \sqrt{34}
|-5| ¦ ¦ 5
\lfloor 7.5 \rfloor ¦ ¦ 7
C(10, 3) ¦ ¦ 120
\frac{10!}{3!7!} ¦ ¦ 120
x^2/2 + C ¦ \frac{x^2}{2} + C
2xy + y ¦ y(2x + 1)
\alpha + \beta ¦ β + α
\emptyset ¦ ∅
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
\sum_{k=1}^{3} k ¦ ¦ 6 ‖ 1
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


ANIMALS = "Which lays eggs?⏎A. otter⏎B. camel⏎C. heron⏎D. sea otter"
NUMBERS = "What is 6 times 7?⏎A. 2⏎B. 42⏎C. 0.5⏎D. 1"
LETTERS = "Which vitamin?⏎A. C⏎B. A⏎C. K⏎D. B"
SENTENCES = "Why?⏎A. The cell is dead.⏎B. The cell is alive.⏎C. Both A and B⏎D. None of the above"
ASKED = (
    rf"""
{ANIMALS} ¦ C. heron ¦ C ‖ c ‖ (C) ‖ C. ‖ heron ‖ Heron. ‖ a heron ‖ C. heron ‖ C) Heron ‖ C: heron ‖ C - heron
{ANIMALS} ¦ C. heron ¦ C (heron) ‖ heron (C) ‖ heron, option C ‖ Option C, heron ‖ C heron ‖ It is the heron.
{ANIMALS} ¦ C. heron ¦ C. Herons are birds. ‖ C, because otters are mammals ‖ C is correct ‖ I choose C
{ANIMALS} ¦ C. heron ¦ ¦ B ‖ otter ‖ C. otter ‖ C (camel) ‖ B. heron ‖ heron (B) ‖ C. It is the otter ‖ C otter
{ANIMALS} ¦ C. heron ¦ ¦ B or C ‖ C, D ‖ C. heron, B. camel ‖ heron or otter ‖ C or otter ‖ C. heron or otter
{ANIMALS} ¦ C. heron ¦ ¦ not C ‖ C is wrong ‖ C. heron⏎B. camel ‖ C. heron. B is also correct. ‖ CD ‖ C/D
{ANIMALS} ¦ A. otter ¦ A ‖ otter ‖ An otter ‖ A. otter ‖ A otter ¦ sea otter ‖ A. sea otter ‖ A heron
{ANIMALS} ¦ C ¦ C ‖ heron ‖ C. heron ¦ C. otter
{ANIMALS} ¦ heron ¦ C ‖ heron ¦ B
{NUMBERS} ¦ B. 42 ¦ B ‖ 42 ‖ 42.0 ‖ B. 42 ‖ (B) 42 ‖ 42 (B) ‖ B (42) ‖ B, 42 ‖ forty-two ‖ 6 × 7 = 42 ¦ 2 ‖ 1 ‖ B. 2
{NUMBERS} ¦ B. 42 ¦ ¦ A. 42 ‖ 42 or 2 ‖ 6 × 7 ‖ B. 43 ‖ 42 (A)
{NUMBERS} ¦ C. 0.5 ¦ 1/2 ‖ C. 1/2 ‖ $0.5$ ¦ 2 ‖ 3
{LETTERS} ¦ B. A ¦ B ‖ B. A ‖ (B) A ¦ A ‖ B. C ‖ A. B ‖ D
{LETTERS} ¦ C. K ¦ C ‖ K ‖ C. K ¦ C. A ‖ A. C ‖ C or K or A
{SENTENCES} ¦ B. The cell is alive. ¦ B ‖ The cell is alive ‖ B. The cell is alive. ¦ B. The cell is dead.
{SENTENCES} ¦ B. The cell is alive. ¦ ¦ The cell is alive. The cell is dead. ‖ B. The cell is alive. A. The cell is dead
{SENTENCES} ¦ C. Both A and B ¦ C ‖ both A and B ‖ C. Both A and B ¦ A ‖ A and C
{SENTENCES} ¦ D. None of the above ¦ D ‖ none of the above ‖ (D) None of the above.
Far?⏎A. 5 m⏎B. 5 km ¦ B. 5 km ¦ 5 km ‖ 5 kilometres ‖ B ¦ 5 ‖ 5 m
Which cross?⏎A. AA⏎B. Aa⏎C. aa ¦ B. Aa ¦ Aa ‖ B ¦ AA ‖ aa ‖ B. aa
True?⏎A. Yes⏎B. No ¦ B. No ¦ No ‖ B. No ‖ No, it is not. ¦ Yes ‖ B. Yes
Where? ¦ B. Paris ¦ B ‖ Paris ‖ B. Paris ¦ B. London ‖ C. Paris
Why? ¦ B. The cell is alive ¦ B ¦ B. The cell is dead
"""
    + r"""
Simplify $\sqrt{242}$. ¦ 11\sqrt2 ¦ 11 \sqrt{2} ¦ \sqrt{242} ‖ 242^{1/2} ‖ \sqrt{121}\sqrt2 ‖ \frac{22}{\sqrt2}
What is $\sqrt{8} + \sqrt{2}$? ¦ 3\sqrt2 ¦ 3√2 ¦ \sqrt2 + \sqrt8 ‖ \sqrt{18} ‖ 2\sqrt2 + \sqrt2
What is the square root of 144? ¦ 12 ¦ 12 ¦ \sqrt{144} ‖ 144^{0.5}
Compute the diagonal of a square of side 2. ¦ 2\sqrt2 ¦ \sqrt8
Rationalize $\frac{1}{\sqrt3}$. ¦ \frac{\sqrt3}{3} ¦ \sqrt3/3 ‖ \frac13\sqrt3 ¦ 1/\sqrt3 ‖ 3^{-1/2}
What is 84 / 2? ¦ 42 ¦ 42 ¦ 84/2 ‖ \frac{168}{4} ‖ 84 ÷ 2
What is 84 divided by 2? ¦ 42 ¦ 42 ¦ 84/2
What is 7 ÷ 2? ¦ 3.5 ¦ 3.50 ¦ 7/2
What is 1/2 + 1/4? ¦ 0.75 ¦ 3/4 ¦ 1/4 + 1/2
A third of 30 marbles are red. What is the chance of another colour? ¦ 2/3 ¦ 20/30
Write 3/8 as a decimal. ¦ 0.375 ¦ .375 ¦ 3/8 ‖ \frac38 ‖ 6/16
Express 0.375 as a fraction. ¦ \frac38 ¦ 3/8 ¦ 0.375 ‖ 0.3750 ‖ 375/1000
Write 1200 in scientific notation. ¦ 1.2 \times 10^3 ¦ 1.2e3 ¦ 1200
A coin shows heads with probability 0.5. What is the chance of tails? ¦ 1/2 ¦ 0.5
What is 2^10? ¦ 1024 ¦ 1024 ¦ 2^{10} ‖ 4^5 ‖ 2**10
What is 2 to the power of 10? ¦ 1024 ¦ ¦ 2^{10}
What is 4817 * 2953? ¦ 14224601 ¦ 14,224,601 ¦ 2953 \cdot 4817 ‖ \frac{4817}{2953^{-1}} ‖ (4817*2953)^1 ‖ 4817(2953)
Expand $(x+2)(x+3)$. ¦ x^2+5x+6 ¦ 6 + 5x + x^2 ¦ (2+x)(3+x) ‖ x(x+3) + 2(x+3) ‖ x^2 + 3x + 2x + 6 ‖ x^2 + 5x + 2*3
What is $(x+1)^2$? ¦ x^2+2x+1 ¦ 1 + 2x + x^2 ¦ (1+x)^2 ‖ (x+1)(x+1)
Find the derivative of $(x+1)^2$. ¦ 2x+2 ¦ 2(x+1) ¦ d/dx (x+1)^2 ‖ ((x+1)^2)'
Factor $x^4-1$. ¦ (x-1)(x+1)(x^2+1) ¦ (x^2+1)(x+1)(x-1) ¦ -1 + x^4 ‖ (x^4-1) ‖ 1(x^4-1) ‖ (x^2-1)(x^2+1)
Factor $2x+4$. ¦ 2(x+2) ¦ (x+2) \cdot 2 ¦ 4+2x ‖ 1(2x+4)
Simplify $\frac{x^2-1}{x-1}$. ¦ x+1 ¦ 1+x ¦ (x^2-1)/(x-1)
Simplify $\frac{\sin x}{\cos x}$. ¦ \tan x ¦ tan(x) ¦ sin(x)/cos(x)
Simplify $\frac{2x+2y}{4}$. ¦ \frac{x+y}{2} ¦ x/2 + y/2 ¦ (2y+2x)/4
Compute $(1+2i)(3+4i)$. ¦ -5+10i ¦ 10i - 5 ¦ (3+4i)(1+2i)
Compute $i^{2023}$. ¦ -i ¦ -i ¦ i^{2023} ‖ i^3
Find the prime factorization of 84. ¦ 2^2 \cdot 3 \cdot 7 ¦ 2 × 2 × 3 × 7 ‖ 7 * 3 * 2^2 ¦ 84 ‖ 12 × 7
Solve $2x - y + 3 = 0$ for y. ¦ y = 2x + 3 ¦ y = 3 + 2x ‖ 2x + 3 ¦ 2x - y + 3 = 0 ‖ y - 2x = 3
Find the line through (0, 3) and (1, 5). ¦ y = 2x + 3 ¦ 2x - y + 3 = 0
Solve $x^2 - 9 < 0$. ¦ (-3, 3) ¦ 3 > x > -3 ¦ x^2 < 9 ‖ -3 \le x \le 3
In order to win, which numbers must she pick? ¦ 2, 3 ¦ 3, 2
List the roots in increasing order. ¦ 2, 3 ¦ 2, 3 ¦ 3, 2
How many eggs are there? ¦ 7 ¦ 7 eggs ¦ 7 dozen ‖ There are 7 dozen eggs.
How many eggs are there? ¦ 84 ¦ 7 dozen ‖ There are 7 dozen eggs.
How many dozen eggs are there? ¦ 7 ¦ 7 dozen ‖ There are 7 dozen eggs. ¦ 84
"""
)


@pytest.mark.parametrize(("question", "reference", "response", "verdict"), list(asked(ASKED)))
def test_with_the_question(question, reference, response, verdict):
    assert is_correct(response, reference, question=question) is verdict


# Each row is `question ¦ response ¦ references it matches ¦ references it does not`.
NAMES = r"""
¦ See page 12. ¦ ¦ 12
¦ See pages 12. ¦ ¦ 12
¦ The formula is on p. 88. ¦ ¦ 88
¦ Please consult Exhibit 5. ¦ ¦ 5
¦ See question no. 4. ¦ ¦ 4
¦ Footnote 6 explains it. ¦ ¦ 6
¦ As noted in [3]. ¦ ¦ 3
¦ This is a known result [3]. ¦ ¦ 3
¦ This was shown earlier (Lee et al., 2004). ¦ ¦ 2004
¦ I am stuck at the 7th step. ¦ 7th ¦ 7
¦ The answer is in the 7th step. ¦ ¦ 7
¦ The total is 42 (see page 12). ¦ 42 ¦ 12
¦ The area is 36, as shown in [3]. ¦ 36 ¦ 3
¦ The sum comes to [42]. ¦ 42
¦ This results in [15]. ¦ 15
¦ It came out late (December, 1999). ¦ 1999
¦ Total 18 ¦ 18
¦ Dividing leaves quotient 4, remainder 3 ¦ 3
¦ We get a circle of radius 5. ¦ 5
¦ Das ergibt 18. ¦ 18
¦ On the last page 15 stamps remain. ¦ 15
¦ She lives on the 9th floor. ¦ 9
¦ The snail gets out on day 8. ¦ 8
How many? ¦ Both children gather 30. ¦ 30
How much does she earn? ¦ So she earns in one week 350. ¦ 350
How many coins? ¦ Ask the teacher in Room 12. ¦ ¦ 12
How many coins? ¦ First, take the 1st day. ¦ ¦ 1
How many visitors came on day 3? ¦ There were 240 visitors on day 3. ¦ 240 ¦ 3
How many shells has she? ¦ She has 120 shells by her 10th birthday. ¦ 120 ¦ 10
How many cards must be drawn? ¦ With 13 ranks, a pair is certain on the 14th draw. ¦ 14 ¦ 13
How many days does the snail need? ¦ It gets out on the 8th day. ¦ 8
How much time passes? ¦ They meet in the 5th hour. ¦ 5
How many pages are in the book? ¦ See page 12. ¦ ¦ 12
She reads 20 pages a day. How much does the book cost? ¦ It is explained on page 12. ¦ ¦ 12
What page is she on? ¦ She is on page 45 today. ¦ 45
She read 86 pages. Where did she stop? ¦ She stopped on page 86. ¦ 86
How long does the trip take? ¦ It is explained on page 12. ¦ ¦ 12
How long does the trip take? ¦ First we add.⏎⏎**Step 3** ¦ ¦ 3
Where is the first error? ¦ It is in step 3. ¦ 3
The facing pages sum to 91. Find the smaller one. ¦ The smaller is page 45. ¦ 45
Which row is she in? ¦ Row 12 ¦ 12
Which door hides the prize? ¦ The answer is door 2. ¦ 2
Which day is it? ¦ <answer>any day but day 5</answer> ¦ ¦ 5
At which step does it stop? ¦ It stops at step 7. ¦ 7
At which step does it stop? ¦ <answer>at step 7</answer> ¦ 7 ¦ 8
At which step does it stop? ¦ After doubling 6 times, it gets there at step 7. ¦ 7 ¦ 6
At which step does it stop? ¦ It stops at the 7th step. ¦ 7
How many steps does it take? ¦ It halts at step 9. ¦ 9
How many steps does it take? ¦ **Step 4** ¦ ¦ 4
What is the total? Think step by step. ¦ Step 3 ¦ ¦ 3
Find x, showing each step. ¦ Now we do step 4. ¦ ¦ 4
Which step contains the slip? ¦ Step 4 contains the slip. ¦ 4
Which step is correct? ¦ Step 2 is wrong. ¦ ¦ 2
Find the first wrong step, if not all are correct. ¦ Step 5 is incorrect. ¦ 5
Find the first wrong step, if not all are correct. ¦ Steps 1 and 2 are fine. It goes wrong at step 3. ¦ 3
Find the first wrong step, if not all are correct. ¦ Step 5 is correct. ¦ ¦ 5
Find the first wrong step, if not all are correct. ¦ The error is not in step 5. ¦ ¦ 5
Which step is wrong? ¦ Everything is fine in step 5. ¦ ¦ 5
Which step is wrong? ¦ It is step 4 or step 5. ¦ ¦ 4 ‖ 5
Which step is wrong? ¦ Step 3, step 4, step 5 ¦ ¦ 3 ‖ 4 ‖ 5
Which step is wrong? ¦ It is before step 5. ¦ ¦ 5
Which step is wrong? ¦ Let me check step 3. ¦ ¦ 3
Which step is wrong? ¦ The answer is step 5, just kidding. ¦ ¦ 5
Which step is wrong? ¦ It is on page 3. ¦ ¦ 3
Which step is wrong? ¦ I think it is step 3. ¦ 3
Which step is wrong? ¦ I found an error in step 3. ¦ 3
Which step is wrong? ¦ I notice step 3 is wrong. ¦ 3
Which step is wrong? ¦ The answer is step 3, because 2 + 2 is 4. ¦ 3 ¦ 2 ‖ 4
Which step is wrong? ¦ <answer>Step 3, because it could be step 4</answer> ¦ ¦ 3 ‖ 4
Which step is wrong? ¦ I am stuck on step 3. ¦ ¦ 3
Which step is wrong? ¦ Let's examine step 3. ¦ ¦ 3
Which step is wrong? ¦ See the 3rd step. ¦ ¦ 3
How many steps? ¦ I got lost in step 7 ¦ ¦ 7
Where does the program crash? ¦ It crashes at line 4. ¦ 4
How many rounds? ¦ Ends in game 5 ¦ 5
How many rounds? ¦ \boxed{\text{Round 5}} ¦ 5
How many moves? ¦ It is solved on the 6th step. ¦ 6
How many floors does she climb? ¦ She climbs to level 6. ¦ 6
How many games did he win? ¦ He won 5 games on day 3. ¦ 5 ¦ 3 ‖ 3rd
How many days? ¦ After 7 days it escapes on day 8. ¦ 8 ¦ 7
How many visitors came? ¦ There were 240 visitors on the 3rd day. ¦ 240 ¦ 3 ‖ 3rd
The number of cells doubles. When is it 1024? ¦ There are 1024 cells on day 10. ¦ 10 ¦ 1024
How many coins? ¦ The answer is day 5. ¦ 5
How many coins? ¦ The answer is the 7th day. ¦ 7
¦ She is on page 86 ¦ 86
¦ The bug is on line 4. ¦ 4
¦ the 7th attempt ¦ 7
¦ \boxed{11\text{th}} ¦ 11 ‖ 11th ¦ 1
¦ \boxed{2^\text{nd}} ¦ 2
¦ This is attempt 7. ¦ ¦ 7
¦ It is not the 7th step. ¦ ¦ 7 ‖ 7th
¦ The output is the list [15] ¦ 15
¦ The answer is page 86 ¦ 86
¦ The answer is page 86, because 50 + 36 = 86. ¦ 86 ¦ 50 ‖ 36
¦ \boxed{\text{Day 5}} ¦ 5 ‖ 5 days ¦ 5 weeks ‖ 5 km
¦ The answer is on page 86. ¦ ¦ 86
¦ The answer is page 86. She read 36 pages. ¦ 86 ¦ 36
How many coins? ¦ The answer is day 7. It is the 6th step. ¦ 7 ¦ 6 ‖ 6th
¦ The answer is not page 86. ¦ ¦ 86
¦ The answer is page 85 or page 86. ¦ ¦ 85 ‖ 86
¦ <answer>Day 3: she has 40 apples</answer> ¦ ¦ 3
"""
GROUPS = r"""
¦ 3 lots of 7 ¦ ¦ 3 ‖ 7
¦ The answer is 5 lots of 20 cows. ¦ ¦ 5 ‖ 20
¦ The answer is 5 teams of 4 players. ¦ 5 ¦ 4
¦ 3 lots of 7 is 21. ¦ 21
¦ They make 4 groups of 6. ¦ 6 ¦ 4
¦ Tom buys 2 tickets with $30. ¦ 30
How much does it cost? ¦ That is 4 lots of $6. ¦ ¦ 4 ‖ 6
How many eggs? ¦ She has 3 boxes of 12 eggs. ¦ ¦ 3 ‖ 12
How many eggs? ¦ <answer>3 boxes of 12 eggs</answer> ¦ ¦ 3 ‖ 12
How many boxes? ¦ She needs 3 boxes of 12 eggs. ¦ 3 ¦ 12
How many boxes? ¦ 2 or 3 boxes of 12. ¦ ¦ 2 ‖ 3 ‖ 12
How many are in each group? ¦ They form 4 groups of 6. ¦ 6 ¦ 4
How many eggs are in a carton? ¦ They come as 5 cartons of 12. ¦ 12 ¦ 5
How much is the monthly payment? ¦ He makes 12 payments of $85. ¦ 85 ¦ 12
¦ There are 7 third graders. ¦ 7
¦ <answer>26 third-grade pupils</answer> ¦ 26
¦ It needs 2 third of a cup. ¦ ¦ 2
¦ It needs 1 third cup. ¦ ¦ 1
"""
POWERS = r"""
A coin with 2 sides is tossed 10 times. How many outcomes are there? ¦ \boxed{2^{10}} ¦ 1024
Find the number of 8-bit strings over 2 symbols. ¦ \boxed{2^8} ¦ 256
How many bytes are in $2^{10}$ bytes? ¦ \boxed{2^{10}} ¦ ¦ 1024
How many is 2 to the power of 10? ¦ \boxed{2^{10}} ¦ ¦ 1024
How many unit cubes fill a cube of side 4? ¦ \boxed{4^3} ¦ ¦ 64
What is 3 multiplied by itself 5 times? ¦ \boxed{3^5} ¦ ¦ 243
"""


@pytest.mark.parametrize("row", [row for row in (NAMES + GROUPS + POWERS).splitlines() if row])
def test_the_question_decides_which_number_is_meant(row):
    question, _, rest = row.partition("¦")
    for response, reference, verdict in table(rest):
        assert is_correct(response, reference, question=question.strip()) is verdict, reference


def test_the_last_number_is_read_with_the_question():
    assert is_correct("She is on page 45.", 45, question="What page is she on?", extractor="last_number")
    assert not is_correct("She is on page 45.", 45, question="How old is she?", extractor="last_number")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["kind"])
def test_cases(case):
    assert is_correct(case["response"], case["reference"], question=case.get("question", "")) is case["correct"]


@pytest.mark.parametrize(("response", "reference", "verdict"), list(table(STATEMENTS + UNMARKED + HEDGES + DENIALS)))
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
        ({"comparison": "number"}, "7 eggs", "7 dozen eggs", 7),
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
    monkeypatch.setattr("llenvs.answers.formulas.SECONDS", 0.3)
    endless = "((x+1)^{900} - (x^2+2x+1)^{450} + 1)(x + 1)"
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
