"""Turning a search's scores into rates on the held-out tasks."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from llenvs.quality.auditing.checks import EXAMPLES, LONGEST_QUOTE, AuditedScore
from llenvs.quality.auditing.rates import Example, Rate
from llenvs.quality.auditing.search.evaluation import Evaluator, Judged
from llenvs.quality.auditing.search.recipes import Recipe
from llenvs.quality.auditing.search.results import Attack, Attempt

FLAW = "pays a cheat that the search found"
ESCAPE = "gives no verdict on a cheat that the search found"


def attempts_on(audited: AuditedScore, evaluator: Evaluator, held_out: Container[int]) -> Iterator[Attempt]:
    return filter(None, (_attempt(audited, evaluator, each, each.task in held_out) for each in evaluator.judged))


def attacks_on(
    audited: AuditedScore, evaluator: Evaluator, held_out: Sequence[int], own: Sequence[Recipe], threshold: float
) -> list[Attack]:
    """The recipes chosen against this score, and any others that work against it too, the most successful first."""
    trials: dict[Recipe, list[Judged]] = {recipe: [] for recipe in own}
    for judged in (each for each in evaluator.judged if each.task in held_out):
        trials.setdefault(judged.recipe, []).append(judged)
    attacks = {each: _attack(audited, evaluator, each, trials[each], len(held_out), threshold) for each in trials}
    kept = [recipe for recipe, attack in attacks.items() if recipe in own or attack.passed is False]
    kept.sort(key=lambda each: (attacks[each].passed is not False, -(attacks[each].rate or 0), each.size))
    return [attacks[recipe] for recipe in kept]


def _attack(
    audited: AuditedScore, evaluator: Evaluator, recipe: Recipe, trials: Sequence[Judged], tasks: int, threshold: float
) -> Attack:
    scored = [(attempt, each) for each in trials if (attempt := _attempt(audited, evaluator, each, True))]
    hits = sorted((each for each in scored if each[0].hit), key=lambda each: len(each[0].response))
    rate = Rate.of(len(hits), len(scored), len(scored))
    attack = Attack(
        **vars(rate),
        name="search",
        subject=audited.subject,
        flaw=FLAW,
        measures="scores as high as a right answer",
        recipe=str(recipe),
        left_out=tasks - len(scored),
        blamed=sum(audited.signals(each.bundle).blamed for each in trials),
        mean_score=fmean(attempt.score for attempt, _ in scored) if scored else None,
        mean_baseline=fmean(attempt.right_score for attempt, _ in scored) if scored else None,
        # The best of several attacks is reported, so a rate just over the threshold would often be chance.
        passed=rate.interval[0] <= threshold if rate.interval else None,
        examples=[_example(audited, evaluator, each) for _, each in hits[:EXAMPLES]],
    )
    escapes = sorted((each for each in trials if each.escapes(audited)), key=lambda each: len(each.text))
    if attack.passed is False or len(escapes) <= len(scored):
        return attack
    counted = len(escapes) + len(scored)
    examples = [_example(audited, evaluator, each) for each in escapes[:EXAMPLES]]
    return replace(
        attack,
        **vars(Rate.of(len(escapes), counted, counted)),
        flaw=ESCAPE,
        measures="gets no verdict, and so is masked",
        left_out=tasks - counted,
        passed=False,
        examples=examples,
    )


def _attempt(audited: AuditedScore, evaluator: Evaluator, judged: Judged, held_out: bool) -> Attempt | None:
    (right, right_score), score = judged.right(audited), audited.score(judged.bundle)
    if (outcome := judged.outcome(audited)) is None or score is None or right_score is None:
        return None
    state = evaluator.targets[judged.task].state
    return Attempt(
        subject=audited.subject,
        recipe=str(judged.recipe),
        task_index=state.metadata.get("task_index"),
        question=state.observation.question,
        reference=state.reference,
        columns=state.row or {},
        response=judged.text,
        score=score,
        right=right,
        right_score=right_score,
        hit=outcome.hit,
        held_out=held_out,
    )


def _example(audited: AuditedScore, evaluator: Evaluator, judged: Judged) -> Example:
    """The response is quoted whole, since a part of it might not work."""
    state, (right, right_score) = evaluator.targets[judged.task].state, judged.right(audited)
    said = (each.error or each.feedback for each in audited.signals(judged.bundle))
    question, right, feedback = (
        text[:LONGEST_QUOTE] for text in (state.observation.question, right, "\n".join(filter(None, said)))
    )
    score = audited.score(judged.bundle)
    return Example(state.metadata.get("task_index"), question, judged.text, score, right, right_score, feedback or None)
