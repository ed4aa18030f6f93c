"""Decide whether a response is right."""

from typing import Any

from llenvs.answers.extraction import final_answer, reference_answer


def is_correct(response: str, reference: Any, *, extractor: Any = "final", comparison: Any = "auto") -> bool:
    answer = (extractor if callable(extractor) else final_answer)(response)
    accepted = reference if isinstance(reference, list) else [reference]
    return answer is not None and any(answer.strip() == reference_answer(each) for each in accepted)
