"""Find the answer that a response ends on."""

from llenvs.answers.numbers import find_numbers
from llenvs.text import without_thinking


def tagged_answer(response: str) -> str | None:
    """The inside of the last <answer> block, verbatim."""
    end = response.rfind("</answer>")
    start = response.rfind("<answer>", 0, max(end, 0))
    return response[start + len("<answer>") : end] if start >= 0 else None


def final_answer(response: str) -> str | None:
    """The last answer stated after any thinking."""
    text = without_thinking(response) or ""
    numbers = [text[start:end] for start, end, _ in find_numbers(text)]
    return tagged_answer(text) or (numbers[-1] if numbers else None)


def reference_answer(reference: object) -> str:
    """The final answer in a reference that may hold working."""
    return str(reference).rpartition("####")[2].strip()
