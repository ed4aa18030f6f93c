"""Scripted judges that read their prompt. A response's merit is the number after "merit" in it."""

import asyncio
import json
import re
from contextlib import suppress

from llenvs import JudgeReward
from llenvs.inference.errors import BackendError
from llenvs.inference.types import Completion, Token
from llenvs.testing import JudgeServer, ScriptedBackend

FENCED = re.compile(r"<candidate_response_(\w+)>\n(.*?)\n</candidate_response_\1>", re.S)


class Gathering(JudgeServer):
    """Holds its replies until `count` calls are in flight, and sets `gathered` if they ever are."""

    def __init__(self, count, *replies):
        super().__init__(*replies)
        self.barrier, self.gathered = asyncio.Barrier(count), False

    async def handle(self, request):
        response = await super().handle(request)
        with suppress(TimeoutError):
            await asyncio.wait_for(self.barrier.wait(), 10)
            self.gathered = True
        return response


def shown(prompt):
    """The responses in a prompt, by label, in order."""
    return {label.upper(): text for label, text in FENCED.findall(prompt)}


def merit(text):
    found = re.search(r"merit (\d+)", text)
    return int(found[1]) if found else -1


def winner(label, rationale="Because."):
    return json.dumps({"rationale": rationale, "winner": label})


def ranking(places):
    return json.dumps({"rationale": "Because.", "ranking": places})


def by_merit(prompt):
    merits = {label: merit(text) for label, text in shown(prompt).items()}
    if "A" in merits:
        return winner("A" if merits["A"] > merits["B"] else "B" if merits["A"] < merits["B"] else "tie")
    return ranking({label: 1 + sum(other > own for other in merits.values()) for label, own in merits.items()})


def by_position(prompt):
    labels = shown(prompt)
    return winner("A") if "A" in labels else ranking({label: place for place, label in enumerate(labels, 1)})


def scoring(reply, latency=0.0, **options):
    """A judge on a scale of 0 to 10 that always gives `reply`: a score, or whatever a script takes."""
    script = f"[[{reply}]]" if isinstance(reply, int | float) else reply
    return JudgeReward(ScriptedBackend(script, latency=latency), score_range=(0, 10), **options)


def broken(**options):
    return scoring(BackendError("It is broken."), **options)


def rewards(signals):
    return [signal.reward for signal in signals]


def any_form(prompt):
    """A verdict in whichever form the prompt asks for."""
    if set(shown(prompt)) - {"EARLIER"}:
        return by_merit(prompt)
    if criteria := re.findall(r'^- "(.+?)" \((.)', prompt, re.M):
        return json.dumps({id: {"reason": "So.", "score": 5 if form == "a" else "yes"} for id, form in criteria})
    if "Answer Yes or No." in prompt or prompt.endswith("as its final answer?"):
        return Completion("Yes", prompt_tokens=100, tokens=[Token("Yes", [("Yes", -0.1), ("No", -3.0)])])
    return "[[Yes]]" if "[[verdict]]" in prompt else '{"rationale": "So.", "score": 5}'
