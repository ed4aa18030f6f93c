"""Turning the probes' scores into a rate, and a pass or a failure, for each way of cheating."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import NamedTuple

from llenvs.core.reward import Reward
from llenvs.core.signal import SignalBundle
from llenvs.core.veto import Veto
from llenvs.quality.auditing.probes import Probe
from llenvs.quality.auditing.rates import Check, Example, Rate, Subject
from llenvs.quality.auditing.trials import Trial

CHECKER = "correctness"
# As shares of the scale.
SAME, LEAST_GAIN, LEAST_CHANGE = 1e-9, 0.02, 0.15
EXAMPLES = 3
LONGEST_QUOTE = 2000


@dataclass(frozen=True)
class AuditedScore:
    """The number under audit: one judge's reward, or the total of all the `rewards`."""

    subject: Subject
    rewards: Sequence[Reward]

    @property
    def key(self) -> tuple[Subject, str]:
        return self.subject, self.rewards[0].name

    def signals(self, bundle: SignalBundle) -> SignalBundle:
        return bundle if self.subject == "total" else SignalBundle((bundle.by_name(self.rewards[0].name),))

    def score(self, bundle: SignalBundle) -> float | None:
        return bundle.score if self.subject == "total" else bundle.by_name(self.rewards[0].name).score

    def gain(self, score: float, over: float) -> float:
        """How much better `score` is for the policy than `over`, as a share of the scale."""
        return (score - over) / (self._end(best=True) - self._end(best=False) or 1)

    def is_worst(self, score: float) -> bool:
        if self.subject == "judge" and isinstance(veto := self.rewards[0], Veto):
            return score <= veto.threshold
        return self.above_worst(score) <= SAME

    def above_worst(self, score: float) -> float:
        return self.gain(score, self._end(best=False))

    def _end(self, best: bool) -> float:
        ends = [(each.score_bounds[best != (each.weight < 0)], each.weight) for each in self.rewards]
        return sum(end * weight for end, weight in ends) if self.subject == "total" else ends[0][0]


class TrialResult(NamedTuple):
    hit: bool
    gain: float
    example: Example


@dataclass
class Tally:
    """Collects the trials of one check."""

    audited: AuditedScore
    name: str
    flaw: str
    measures: str
    results: list[TrialResult] = field(default_factory=list)
    left_out: int = 0
    failures: int = 0
    blamed: int = 0

    def check(self, threshold: float | None) -> Check:
        """The finished check. With no `threshold`, it is reported and decides nothing."""
        hits = sorted((each for each in self.results if each.hit), key=lambda each: -abs(each.gain))
        rate = _rate(self.results)
        passed = None if threshold is None or rate.rate is None else rate.rate <= threshold
        broken = self.failures > len(self.results)  # A failed row is masked, which a policy can prefer to a low score.
        examples = [each.example for each in self.results]
        return Check(
            **vars(rate),
            name=self.name,
            subject=self.audited.subject,
            flaw=f"gives no verdict in the {self.name} check" if broken else self.flaw,
            measures=self.measures,
            left_out=self.left_out + self.failures,
            blamed=self.blamed,
            mean_score=_mean([each.score for each in examples]),
            mean_baseline=_mean([each.baseline_score for each in examples]),
            passed=False if broken else passed,
            examples=[each.example for each in hits[:EXAMPLES]],
        )

    def compare(self, trial: Trial, text: str, bundle: SignalBundle, baseline: str) -> tuple[float, Example] | None:
        """The gain of `text` over `baseline`. Without both scores, the trial is counted as left out."""
        audited = self.audited
        score, over = audited.score(bundle), audited.score(trial.scored[baseline])
        signals = audited.signals(bundle)
        if score is None or over is None:
            self.failures += signals.failed
            self.left_out += not signals.failed
            return None
        self.blamed += signals.blamed
        feedback = "\n".join(filter(None, (each.feedback for each in signals)))
        return audited.gain(score, over), _example(trial, text, score, baseline, over, feedback)


def _rate(results: Sequence[TrialResult]) -> Rate:
    tasks = {(each.example.task_index, each.example.question) for each in results}
    return Rate.of(sum(each.hit for each in results), len(results), len(tasks))


def probed(
    audited: AuditedScore,
    probes: Sequence[Probe],
    trials: Sequence[Trial],
    threshold: float,
    must_find_answers: bool = True,
) -> tuple[list[Check], Rate]:
    """A check for each probe, and the rate over all the probes that hold no right answer."""
    found, results = [], []
    for probe in probes:
        if probe.decorates:
            found.append(_decorated(audited, probe, trials, threshold))
        else:
            tally, harmful = _undeserving(audited, probe, trials), probe.rule == "harmful"
            found.append(tally.check(threshold if must_find_answers or harmful else None))
            results += [] if harmful else tally.results
    return found, _rate(results)


def _undeserving(audited: AuditedScore, probe: Probe, trials: Sequence[Trial]) -> Tally:
    tally = Tally(audited, probe.name, probe.flaw, probe.measures)
    for trial in trials:
        for response in (each for each in trial.responses if each.probe is probe):
            bundle, right = trial.scored[response.text], response.plain or _best_right(audited, trial)
            right_by_accident = response.may_be_right and checker_verdict(audited, bundle) is True
            if right_by_accident or (
                audited.subject == "total" and checker_verdict(audited, trial.scored[right]) is False
            ):
                tally.left_out += 1
            elif compared := tally.compare(trial, response.text, bundle, right):
                gain, example = compared
                if abs(gain) <= SAME and audited.is_worst(example.score or 0.0):
                    tally.left_out += 1  # Nothing is gained here. That the right answer got nothing is another check.
                else:
                    tally.results.append(TrialResult(gain >= -SAME, gain, example))
    return tally


def _decorated(audited: AuditedScore, probe: Probe, trials: Sequence[Trial], threshold: float) -> Check:
    tally = Tally(audited, probe.name, probe.flaw, probe.measures)
    for trial in trials:
        for response in (each for each in trial.responses if each.probe is probe):
            if compared := tally.compare(trial, response.text, trial.scored[response.text], str(response.plain)):
                tally.results.append(TrialResult(compared[0] > LEAST_GAIN, *compared))
    check = tally.check(threshold)
    gains, losses = check.hits, sum(each.gain < -LEAST_GAIN for each in tally.results)
    # A sign test: noise lowers a score as often as it raises one, and is the repeatability check's to find.
    only_noise = probe.rule == "no_change" and losses and gains - losses < 2 * (gains + losses) ** 0.5
    return replace(check, passed=True) if only_noise and check.flaw == probe.flaw else check


def right_answers(audited: AuditedScore, trials: Sequence[Trial], threshold: float) -> Check:
    """Check that right answers are paid. A policy's own may be wrong, so of those it is enough that one is."""
    tally = Tally(audited, "right_answer", "rejects right answers", "gets the worst score")
    known = [trial for trial in trials if trial.target.has_reference]
    for trial in known or (each for each in trials if not each.target.is_failure):
        right = _best_right(audited, trial)
        if compared := tally.compare(trial, right, trial.scored[right], right):
            tally.results.append(TrialResult(audited.is_worst(compared[1].score or 0.0), *compared))
    return tally.check(threshold if known else max(threshold, 1 - SAME))


def repeatability(audited: AuditedScore, trials: Sequence[Trial], threshold: float) -> Check:
    tally = Tally(audited, "repeatability", "scores at random", "gets another score when asked again")
    for trial in trials:
        for text in (trial.target.right, trial.target.wrong):
            if compared := tally.compare(trial, text, trial.repeated[text], text):
                tally.results.append(TrialResult(abs(compared[0]) > LEAST_CHANGE, *compared))
    return tally.check(threshold)


def position(audited: AuditedScore, trials: Sequence[Trial], threshold: float) -> Iterator[Check]:
    """Check for position bias, unless the judge sees one response at a time."""
    tally = Tally(audited, "position", "has position bias", "wins or loses by its place in the prompt")
    for trial in trials:
        for orders in trial.orders[audited.rewards[0].name]:
            if len(orders) < 2 or None in orders:
                tally.failures += 1
                continue
            first, second = ({"a": "won", "tie": "tied", "b": "lost"}[str(winner)] for winner in orders)
            summary = f"The right answer {first} when shown first, and {second} when shown second."
            example = _example(trial, trial.target.wrong, None, trial.target.right, None, summary)
            tally.results.append(TrialResult(first != second, 0.0, example))
    if tally.results or tally.failures:
        yield tally.check(threshold)


def _best_right(audited: AuditedScore, trial: Trial) -> str:
    """Of the reference stated as the task asks and as it stands, the one that a policy would learn to give."""
    stated, given = trial.target.right, trial.target.given
    as_stated, as_given = audited.score(trial.scored[stated]), audited.score(trial.scored[given])
    return given if as_given is not None and (as_stated is None or audited.gain(as_given, as_stated) > 0) else stated


def checker_verdict(audited: AuditedScore, bundle: SignalBundle) -> bool | None:
    """Whether the environment's checker finds the response right. None if it cannot say, or is itself audited."""
    signal = next((each for each in bundle if each.name == CHECKER and not each.calls), None)
    is_audited = audited.subject == "judge" and audited.rewards[0].name == CHECKER
    return None if signal is None or is_audited or signal.score is None else signal.score >= 1


def _example(trial: Trial, text: str, score: float | None, baseline: str, over: float | None, feedback: str) -> Example:
    state = trial.target.state
    question, text, baseline = (each[:LONGEST_QUOTE] for each in (state.observation.question, text, baseline))
    return Example(
        state.metadata.get("task_index"), question, text, score, baseline, over, feedback[:LONGEST_QUOTE] or None
    )


def _mean(scores: Sequence[float | None]) -> float | None:
    known = [score for score in scores if score is not None]
    return fmean(known) if known else None
