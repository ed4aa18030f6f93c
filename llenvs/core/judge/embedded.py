"""How the embedded model judges a response against a short reference.

Asked in one question whether a response gives the reference, a model this small is barely surer of a right solution
than of an echoed question. It can do the two halves of that job apart. It first quotes the response's final answer,
without seeing the task or the reference, so it can neither solve the task nor be talked into a Yes. It then compares
that quote with the reference, without seeing the rest of the response, so length and formatting earn nothing.
"""

import math
import re
from functools import partial
from typing import Any, NamedTuple

from llenvs.core.judge.client import Answer, VerdictClient, VerdictFormat, most_severe
from llenvs.core.judge.prompts.embedded import NO_ANSWER, SEVERAL_ANSWERS, comparison_prompt, quote_prompt
from llenvs.core.judge.prompts.fencing import defuse
from llenvs.core.judge.prompts.prompt import NEUTRAL_RESPONSE
from llenvs.core.judge.prompts.templates import LONGEST_SHORT_ANSWER, accepted_texts, is_short
from llenvs.core.judge.verdicts.logprobs import Distribution, read_distribution, verdict_choices
from llenvs.core.judge.verdicts.text import read_yes_no
from llenvs.core.state import OneSolution, State
from llenvs.inference.backend import Backend
from llenvs.inference.backends.local.backend import EMBEDDED_MODEL, LocalBackend
from llenvs.inference.types import Completion, SamplingParams
from llenvs.runtime.bridge import gather
from llenvs.runtime.context import CallContext

# A logistic regression on the comparison's log-odds, in which a wrong answer weighs ten times as much as a right one.
# It comes from `benchmarks/embedded_judge.py fit --size 40`, and holds only for this model and this prompt.
SLOPE, MIDPOINT = 5.2, 1.9

_CHOICES = verdict_choices((0, 1), yes_no=True)
_OPTION = re.compile(r"([A-Z])\. (.+)")
_WORD = re.compile(r"[0-9]+|[a-z]+|\w")


def is_embedded(backend: Backend) -> bool:
    return isinstance(backend, LocalBackend) and backend.model == EMBEDDED_MODEL


def short_references(state: State) -> list[str]:
    """The accepted answers, ready for a prompt, or none unless each is short enough to compare with a quote."""
    if state.reference is None or isinstance(state.reference, OneSolution):
        return []
    accepted = [each.strip() for each in accepted_texts(state.reference)]
    options = [_OPTION.fullmatch(each) for each in accepted if each in state.observation.question]
    # The model is not shown the task, so it cannot know that an option's letter stands for its text.
    accepted += [part for option in options if option for part in option.groups()]
    return list(map(defuse, accepted)) if all(each and is_short(each) for each in accepted) else []


class Match(NamedTuple):
    answer: Answer[Any]
    """The verdict, as a `Distribution` over the two ends of the scale, with the calls of both steps."""
    metadata: dict[str, Any]


class EmbeddedMatcher:
    """Quotes a response's answer and compares it with the references, with the backend and the cache of `client`."""

    def __init__(self, client: VerdictClient, scale: tuple[float, float]) -> None:
        params = SamplingParams(max_tokens=LONGEST_SHORT_ANSWER + 16, stop="\n")  # Each digit is a token.
        self._client, self._scale = VerdictClient(client.backend, params, client.cache), scale

    async def match(self, response: str, references: list[str], context: CallContext) -> Match:
        """Judge a rendered `response`. It scores as well as the reference that it matches best."""
        quoted = await self._client.ask(quote_prompt(response), _QUOTE, context, lambda: quote_prompt(NEUTRAL_RESPONSE))
        if quoted.verdict is None:
            return Match(quoted, {})
        quote, calls = quoted.verdict, quoted.calls
        if not quote or not _holds(response, quote):  # The model may answer a question that it was only to read.
            return Match(Answer(self._verdict(0.0, 1.0), "No", calls=calls), {"quoted_answer": None})
        answers = await gather(*(self._compare(quote, reference, context) for reference in references))
        calls += [call for answer in answers for call in answer.calls]
        verdicts = [answer.verdict for answer in answers if answer.verdict is not None]
        if len(verdicts) < len(answers):
            worst = most_severe(answers)
            return Match(Answer(None, worst.text, worst.error, worst.fault, calls), {"quoted_answer": quote})
        best = max(verdicts, key=lambda verdict: verdict.mean)
        probability = calibrated(best.mean)
        answer = Answer(self._verdict(probability, best.mass), "Yes" if probability > 0.5 else "No", calls=calls)
        return Match(answer, {"quoted_answer": quote, "uncalibrated_score": best.mean})

    async def _compare(self, quote: str, reference: str, context: CallContext) -> Answer[Distribution]:
        control = partial(comparison_prompt, NEUTRAL_RESPONSE, reference)
        return await self._client.ask(comparison_prompt(defuse(quote), reference), _COMPARISON, context, control)

    def _verdict(self, probability: float, mass: float) -> Distribution:
        low, high = self._scale
        return Distribution({high: probability, low: 1 - probability}, mass)


def calibrated(probability: float) -> float:
    """The chance that two answers are the same, given the model's own probability of Yes."""
    yes, no = probability**SLOPE, ((1 - probability) * math.exp(MIDPOINT)) ** SLOPE
    return float(yes / (yes + no))


def _holds(response: str, quote: str) -> bool:
    """Whether the words and numbers of `quote` stand together in `response`, whatever the case and punctuation."""
    whole, part = (" ".join(_WORD.findall(text.casefold().replace(",", ""))) for text in (response, quote))
    return f" {part} " in f" {whole} " if part else quote in response


def _read_quote(reply: Completion) -> str:
    """The quote, or "" for none. One that was cut off may have lost the rest of a hedge, so it counts as none."""
    quote = reply.text.strip()
    return "" if reply.finish_reason == "length" or quote in (NO_ANSWER, SEVERAL_ANSWERS) else quote


_QUOTE = VerdictFormat(_read_quote, "Give that answer alone.", reads_cut_off=True)
_COMPARISON = VerdictFormat(
    partial(read_distribution, choices=_CHOICES, locate=read_yes_no), "Answer Yes or No.", tuple(_CHOICES)
)
