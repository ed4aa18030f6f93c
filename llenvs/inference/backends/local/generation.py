"""Writing a batch of replies, each under its own sampling parameters."""

import random

import torch
from torch import Tensor

from llenvs.inference.backends.local.chat import overflow
from llenvs.inference.backends.local.jobs import Job
from llenvs.inference.backends.local.model import Model
from llenvs.inference.errors import BackendError
from llenvs.inference.types import Completion


def generate(model: Model, jobs: list[Job], budget: int, context: int) -> None:
    """Finishes each job as its reply ends, and drops its row from the batch."""
    replies = [_Reply(job, model, context) for job in jobs]
    longest = max(job.request.params.max_tokens for job in jobs)
    logits, batch = model.reader.begin([job.prompt for job in jobs], budget, longest)
    while True:
        picks = torch.stack([reply.pick(row) for reply, row in zip(replies, logits, strict=True)])
        sound = logits.amax(-1).isfinite()
        for reply, token in zip(replies, picks.where(sound, -1).tolist(), strict=True):
            reply.add(token)
        rows = [row for row, reply in enumerate(replies) if reply.job.wanted]
        if not rows:
            return
        if len(rows) < len(replies):
            batch.keep(torch.tensor(rows, device=model.device))
            replies, picks = [replies[row] for row in rows], picks[rows]
        logits = batch.extend(picks)


def not_finite(model: Model) -> BackendError:
    return BackendError(f"{model.name!r} gave logits that are not numbers. Try dtype='float32'.")


class _Reply:
    def __init__(self, job: Job, model: Model, context: int) -> None:
        self.job, self._model, self._context = job, model, context
        self._params = job.request.params
        self._stops = [stop for stop in self._params.stop if stop]
        self._tokens: list[int] = []
        # A generator of its own keeps a draw apart from its batch-mates and from a trainer's random state.
        seed = None if self._params.seed is None else repr((self._params.seed, job.request.sample, job.prompt))
        self._generator = torch.Generator(model.device).manual_seed(random.Random(seed).getrandbits(63))

    def pick(self, logits: Tensor) -> Tensor:
        temperature, top_p = self._params.temperature, self._params.top_p
        if temperature is not None and temperature < 1e-6:
            return logits.argmax()
        weights = (logits / (temperature or 1.0)).softmax(-1)
        if top_p is not None and top_p < 1:
            ranked, order = weights.sort(descending=True)
            weights[order[1:]] = ranked[1:] * (ranked.cumsum(-1)[:-1] < top_p)
        # The winner of a race of exponential clocks is a fair draw, and rounding in the weights seldom changes it.
        return (weights / torch.empty_like(weights).exponential_(generator=self._generator)).argmax()

    def add(self, token: int) -> None:
        """Takes the next token, or -1 where the logits were unusable."""
        if token < 0:
            self.job.finish(not_finite(self._model))
            return
        self._tokens.append(token)
        if token in self._model.end_tokens:
            self._finish(self._tokens[:-1], stopped=True)
        elif (stopped := self._at_stop()) or len(self._tokens) == self._params.max_tokens:
            self._finish(self._tokens, stopped=stopped)
        elif len(self.job.prompt) + len(self._tokens) >= self._context:
            self.job.finish(overflow(f"The prompt has {len(self.job.prompt):,} tokens", self._context))

    def _at_stop(self) -> bool:
        # A token holds at least one byte, so only the last few can hold a new stop string.
        return any(stop in self._model.chat.decode(self._tokens[-4 * len(stop) - 1 :]) for stop in self._stops)

    def _finish(self, tokens: list[int], *, stopped: bool) -> None:
        text = self._model.chat.decode(tokens)
        end = min((text.index(stop) for stop in self._stops if stop in text), default=None)
        self.job.finish(
            Completion(
                self.job.opening + text[:end],
                "stop" if stopped else "length",
                prompt_tokens=len(self.job.prompt),
                completion_tokens=len(self._tokens),
                model=self._model.name,
            )
        )
