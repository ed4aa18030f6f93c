"""Sorting a backend's requests into batches and running them, on the model's thread."""

import math
from collections import defaultdict, deque
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import islice

import torch

from llenvs.inference.backends.local.chat import overflow
from llenvs.inference.backends.local.choices import Choices
from llenvs.inference.backends.local.devices import as_backend_error, is_out_of_memory
from llenvs.inference.backends.local.generation import generate, not_finite
from llenvs.inference.backends.local.jobs import Job, Limits, Tokens
from llenvs.inference.backends.local.model import Model
from llenvs.inference.errors import BackendError
from llenvs.inference.types import Completion, Token

_JOBS_A_STEP = 512
_FEWEST_TOKENS = 32
_CACHED_PASSES = 32  # A generating batch caches the prompt tokens of at most this many forward passes.


class Worker:
    def __init__(self, model: Model, limits: Limits, arrivals: deque[Job]) -> None:
        self.model, self._arrivals = model, arrivals
        on_cpu = model.device.type == "cpu"
        self._batch_size = limits.batch_size or (16 if on_cpu else 64)
        self._batch_tokens = limits.batch_tokens or (512 if on_cpu else 2048)
        self._context = min(limits.max_context or model.context, model.context)
        self._choices = lru_cache(64)(partial(Choices, chat=model.chat))
        self.waiting: list[Job] = []
        """Jobs that wait for a place in a generating batch, oldest first."""

    @torch.inference_mode()
    def step(self) -> None:
        """Weighs the choices that have arrived, then generates one batch, so that neither starves the other."""
        count = min(len(self._arrivals), _JOBS_A_STEP - len(self.waiting))
        jobs = [job for job in (self._arrivals.popleft() for _ in range(count)) if self._admit(job)]
        self.waiting += [job for job in jobs if not job.request.choices]
        self._run(self._weigh, [job for job in jobs if job.request.choices], self._batch_tokens)
        self._run(partial(generate, self.model, context=self._context), self._next_batch(), self._batch_tokens)
        self.waiting = [job for job in self.waiting if job.wanted]

    def _admit(self, job: Job) -> bool:
        if not job.wanted:
            return False
        try:
            job.prompt, job.opening = self.model.chat.prompt(job.request, self._context)
            if job.request.choices:
                longest = max(map(len, self._choices(tuple(job.request.choices)).branches))
                if len(job.prompt) + longest > self._context:
                    raise overflow(f"The prompt has {len(job.prompt):,} tokens", self._context)
        except Exception as error:
            job.finish(as_backend_error(error, self.model.name, self.model.device))
        return job.wanted

    def _next_batch(self) -> list[Job]:
        """The oldest job, with those nearest to it in length."""
        batch: list[Job] = []
        width = 0
        nearest = sorted(self.waiting, key=lambda job: abs(len(job.prompt) - len(self.waiting[0].prompt)))
        for job in islice(nearest, self._batch_size):
            width = max(width, len(job.prompt))
            if batch and width * (len(batch) + 1) > _CACHED_PASSES * self._batch_tokens:
                break
            batch.append(job)
        return batch

    def _run(self, work: Callable[[list[Job], int], None], jobs: list[Job], budget: int) -> None:
        """Finish every job. A batch that fails is halved, so that one job's fault or size costs no other its reply."""
        jobs = sorted((job for job in jobs if job.wanted), key=lambda job: job.prompt)
        if not jobs:
            return
        try:
            work(jobs, budget)
            return
        except Exception as error:
            if is_out_of_memory(error):
                self.model.reader.forget()
            smaller = max(budget // 2, min(budget, _FEWEST_TOKENS)) if is_out_of_memory(error) else budget
            if len(jobs) == 1 and smaller == budget:
                jobs[0].finish(as_backend_error(error, self.model.name, self.model.device))
                return
        # Outside the handler, whose traceback holds on to the failed pass's tensors.
        for half in (jobs[: len(jobs) // 2], jobs[len(jobs) // 2 :]):
            self._run(work, half, smaller)

    def _weigh(self, jobs: list[Job], budget: int) -> None:
        choices = {job: self._choices(tuple(job.request.choices)) for job in jobs}
        sequences = (((job, stem), job.prompt + stem) for job in jobs if job.wanted for stem in choices[job].branches)
        found: dict[Job, dict[Tokens, list[float]]] = defaultdict(dict)
        for keys, logits in self.model.reader.read(sequences, budget):
            places = [(row, token) for row, (job, stem) in enumerate(keys) for token in choices[job].branches[stem]]
            rows, tokens = map(list, zip(*places, strict=True))
            logprobs = iter(logits.log_softmax(-1)[rows, tokens].tolist())
            for job, stem in keys:
                found[job][stem] = list(islice(logprobs, len(choices[job].branches[stem])))
                if len(found[job]) == len(choices[job].branches):
                    job.finish(self._verdict(job, choices[job], found.pop(job)))

    def _verdict(self, job: Job, choices: Choices, found: dict[Tokens, list[float]]) -> Completion | BackendError:
        if any(math.isnan(logprob) for logprobs in found.values() for logprob in logprobs):
            return not_finite(self.model)
        weights = choices.weigh(found)
        best, _ = max(weights, key=lambda pair: pair[1])
        return Completion(best, prompt_tokens=len(job.prompt), tokens=(Token(best, weights),), model=self.model.name)
