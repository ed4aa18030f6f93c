"""Seeded rows for width.py. No two responses are alike, so nothing gains from text that repeats."""

import random
from functools import cache

GROUP = 8
PROSE = (
    "we take each part of the price and add it to what was left so that the total can be checked again by hand "
    "because one crate holds fewer apples than another café or naïve shop would sell in about three weeks"
)
FIGURES = [
    "Then {a} + {b} = {c}.",
    "It costs ${a:,}.{d:02}, which is {d}% more.",
    "So x = [[{a}, {b}], [{d}]] holds {d}/{b} of it.\n\n",
    r"That gives $\frac{{{a}}}{{{b}}} \approx {e:.3f}$.",
    "\n- **Step {d}:** {a} − {b} km\n",
]


@cache
def sentences():
    """Half are prose, and half are dense with numbers."""
    draw, words, made = random.Random(0), PROSE.split(), []
    for _ in range(10_000):
        a, b = draw.randrange(100, 99_999), draw.randrange(100, 999)
        made.append(" ".join(draw.choices(words, k=draw.randrange(4, 14))).capitalize() + ".")
        made.append(draw.choice(FIGURES).format(a=a, b=b, c=a + b, d=draw.randrange(1, 99), e=a / b))
    return made


def make_rows(count, length, batch):
    """Rows whose responses have about `length` characters. Each question has eight, and a third are right."""
    draw, rows = random.Random(batch), []
    endings = ["The answer is {}.", r"\boxed{{{}}}", "<answer>{}</answer>", "So there are {} in all."]
    for number in range(count):
        right = batch + number // GROUP
        working = " ".join(draw.choices(sentences(), k=max(length - 40, 0) // 40))
        response = f"Try {batch}-{number}. {working}\n{draw.choice(endings).format(right + number % 3)}"
        rows.append({"question": f"What is {batch} plus {number // GROUP}?", "response": response, "reference": right})
    return [{**row, "reference": str(row["reference"])} for row in rows]


def as_code_task(row):
    """The row as a task with two tests of standard input. Its working stays before the program."""
    right = int(row["reference"])
    tests = [{"input": str(given), "output": str(given + right)} for given in (1, 2)]
    response = f"{row['response']}\n```python\nprint(int(input()) + {right})\n```"
    return {"question": f"Read a number, and print it plus {right}.", "tests": tests, "response": response}


def save_classifier_files(folder):
    """The tokenizer and config of a served reward model, which a client needs. There are no weights."""
    from tokenizers import ByteLevelBPETokenizer
    from transformers import LlamaConfig, PreTrainedTokenizerFast

    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator(sentences()[:2000], vocab_size=2000, special_tokens=["<|end|>"], show_progress=False)
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|end|>{% endfor %}"
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer, eos_token="<|end|>", chat_template=template)
    tokenizer.save_pretrained(folder)
    shape = {"architectures": ["LlamaForSequenceClassification"], "num_labels": 1, "max_position_embeddings": 2**18}
    LlamaConfig(**shape).save_pretrained(folder)
    return folder
