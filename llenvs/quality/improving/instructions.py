"""Rewriting the judge's instructions with GEPA (Agrawal et al., 2025), which keeps the proposals that score better."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gepa.api import optimize
from gepa.core.adapter import EvaluationBatch

from llenvs.quality.improving.judge_file import Candidate
from llenvs.quality.improving.labels import Labelled
from llenvs.quality.improving.measuring import Evaluator, Measurement, balanced_agreement
from llenvs.quality.improving.reflection import Reflector

COMPONENT = "instructions"
MINIBATCH = 8
MOST_ROUNDS, PATIENCE = 100, 8
"""The search ends after `PATIENCE` proposals in a row that do not beat the best."""


def rewrite_instructions(
    evaluator: Evaluator, start: Measurement, reflector: Reflector, spare: int, seed: int
) -> Measurement:
    """The best candidate that GEPA finds from `start`, leaving `spare` judgments for what comes after it."""
    adapter, wrong = _Adapter(evaluator, start, reflector, spare), start.disagreements
    if wrong and not adapter.should_stop(None):
        # A reflection needs mistakes to learn from, and some right verdicts to show what must not change.
        right = sorted({*range(len(start.rows))} - {*wrong})[: max(len(wrong) // 2, MINIBATCH // 2)]
        studied = [start.rows[place] for place in (*wrong, *right)]
        optimize(
            {COMPONENT: evaluator.file.instructions},
            trainset=studied,
            valset=list(start.rows),
            adapter=adapter,  # type: ignore[arg-type]
            reflection_minibatch_size=min(MINIBATCH, len(studied)),
            stop_callbacks=adapter.should_stop,
            logger=adapter,
            seed=seed,
        )
    if error := adapter.error or reflector.fatal_error:
        raise error
    return adapter.best


class _Adapter:
    """What GEPA calls to score instructions and to get new ones. It notes the best that were scored on all rows."""

    def __init__(self, evaluator: Evaluator, start: Measurement, reflector: Reflector, spare: int) -> None:
        self._evaluator, self._start, self._reflector, self._spare = evaluator, start, reflector, spare
        self._judged = {row for row, verdict in zip(start.rows, start.verdicts, strict=True) if np.isfinite(verdict)}
        self.best, self._best_score, self._calls_at_best = start, sum(self._scores(start)), 0
        self.error: Exception | None = None

    def evaluate(self, batch: list[Labelled], candidate: dict[str, str], capture_traces: bool = False) -> Any:
        text = candidate[COMPONENT]
        measured = self._evaluator.measure(
            Candidate(None if text == self._evaluator.file.instructions else text), batch
        )
        scores = self._scores(measured)
        if batch == list(self._start.rows) and sum(scores) > self._best_score + 1e-9:
            self.best, self._best_score, self._calls_at_best = measured, sum(scores), self._reflector.calls
        traces = [measured] * len(batch) if capture_traces else None
        return EvaluationBatch(measured.verdicts.tolist(), scores, traces)

    def make_reflective_dataset(self, candidate: Any, eval_batch: Any, components_to_update: Any) -> dict[str, Any]:
        return {COMPONENT: [{"measurement": eval_batch.trajectories[0]}]}

    def propose_new_texts(
        self, candidate: dict[str, str], reflective_dataset: Mapping[str, Sequence[Any]], components_to_update: Any
    ) -> dict[str, str]:
        """Ask the reflector. GEPA's own prompt is not used, since it asks for each task's facts to be copied."""
        measured: Measurement = reflective_dataset[COMPONENT][0]["measurement"]
        try:
            proposal = self._reflector.propose(candidate[COMPONENT], measured) if measured.disagreements else None
        except Exception as error:  # GEPA would log it and go on.
            proposal, self.error = None, error
        return {} if proposal is None else {COMPONENT: proposal}

    def should_stop(self, gepa_state: Any) -> bool:
        reflector, meter = self._reflector, self._evaluator.meter
        if reflector.out_of_money:
            meter.stopped_by = "budget"
        return bool(
            self.error
            or reflector.fatal_error
            or reflector.out_of_money
            or not self.best.disagreements
            or reflector.calls - self._calls_at_best >= PATIENCE
            or (gepa_state and gepa_state.i >= MOST_ROUNDS)
            or not meter.can_afford(1 + len(self._start.rows) + self._spare)
        )

    def log(self, message: str) -> None:
        """Drop GEPA's log, which would go to standard output."""

    def _scores(self, measured: Measurement) -> list[float]:
        """Each row's balanced agreement, moved so that 1 is perfect. Rows that the old judge failed on stay at 1."""
        labels, population = measured.labels, self._start.labels
        lost = balanced_agreement(labels, labels, population) - balanced_agreement(
            measured.verdicts, labels, population
        )
        return [1 - float(each) * (row in self._judged) for row, each in zip(measured.rows, lost, strict=True)]
