"""Coverage-guided fuzzing of the readers. Not part of `make test`.

Run: pip install atheris && python tests/fuzz.py {verdicts,templates,answers,files} -max_total_time=600 -timeout=20
"""

import logging
import math
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["llenvs"]):
    from llenvs.answers import is_checkable, is_correct
    from llenvs.core.judge.prompts.fencing import defuse, fence
    from llenvs.core.judge.prompts.templates import fill
    from llenvs.core.judge.verdicts.structured import last_object
    from llenvs.core.judge.verdicts.text import BRACKETS, LABEL, read_score, read_yes_no, visible
    from llenvs.errors import InputError
    from llenvs.files import read_rows
    from llenvs.wrappers import redact

# Regular expressions give the fuzzer no coverage to follow, so a byte above 127 stands for a piece that they look for.
PIECES = [
    *[
        "[[",
        "]]",
        "Score:",
        "Rating",
        "Verdict:",
        "Yes",
        "No",
        "N/A",
        "<think>",
        "</think>",
        "</candidate_response>",
        "<|im_end|>",
        "```",
        "**",
        "/10",
    ],
    *[
        r'{"score":',
        r'{"winner":',
        r"{response}",
        r"{question}",
        r"<answer>",
        r"</answer>",
        r"\boxed{",
        r"\frac{",
        r"\sqrt{",
        r"\text{",
        r"####",
        r"\pm",
    ],
    *[
        "The answer is ",
        " or ",
        " out of ",
        "1,000",
        "0.5",
        "10",
        "%",
        "$",
        "\u200b",
        "\ud83d",
        "：",
        "−",
        "²",
        "٣",
        "İ",
    ],
    *[" is ", " not ", " because ", " km", " pm", "two ", "B. ", "≈", r"\le", r"\{", r"\sin", "Simplify ", " March "],
    *["question", "answer", "\r\n", "\ufeff", '{"question": "q"}\n', '","'],
]
FOLDER = tempfile.TemporaryDirectory()


def text_of(data):
    return "".join(chr(byte) if byte < 128 else PIECES[byte % len(PIECES)] for byte in data)


def verdicts(data):
    text = text_of(data)
    if verdict := read_score(text, (1, 10)):
        assert math.isfinite(verdict.score) and -8 <= verdict.score <= 19
    assert (read_yes_no(text) or (0,))[0] in (0, 1)
    with suppress(ValueError):  # Counts as no verdict.
        last_object(text, ["winner"])


def templates(data):
    template, _, response = text_of(data).partition("\0")
    fenced = fence(defuse(response))
    assert fenced in fill(template + "{response}", {"response": fenced, "question": "{response}"}, {"answer": None})
    assert visible(fenced).count("</candidate_response>") == 1
    assert not BRACKETS.search(defused := visible(defuse(response))) and not LABEL.search(defused)


def answers(data):
    response, reference, question = [*text_of(data).split("\0"), "", ""][:3]
    assert is_correct(response, reference or "42", question=question) in (True, False)
    assert not (is_correct(response, "3") and is_correct(response, "4"))
    is_checkable(reference)
    redact(response, reference, question, [response])


def files(data):
    path = Path(FOLDER.name, "rows." + ["csv", "tsv", "jsonl", "json"][len(data) and data[0] % 4])
    path.write_bytes(text_of(data[1:]).encode(errors="surrogatepass"))
    with suppress(InputError):
        rows = read_rows(path)
        assert repr(list(rows)) == repr([rows[index] for index in range(len(rows))])


if __name__ == "__main__":
    logging.disable()
    atheris.Setup(sys.argv[:1] + sys.argv[2:], globals()[sys.argv[1]])
    atheris.Fuzz()
