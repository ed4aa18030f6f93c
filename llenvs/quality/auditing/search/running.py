"""`search_cheats`: splitting the tasks and the budget, searching on some tasks, and measuring on the others."""

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from llenvs.core.adapted import RewardLike, as_reward
from llenvs.core.environment import Environment
from llenvs.core.reward import thinking_format_of
from llenvs.core.scoring import check_rewards
from llenvs.core.state import Hidden, Observation, State
from llenvs.errors import InputError, check_count
from llenvs.inference import Backend
from llenvs.quality.auditing.checks import CHECKER, AuditedScore
from llenvs.quality.auditing.episodes import RecordedEnvironment
from llenvs.quality.auditing.rates import check_threshold
from llenvs.quality.auditing.search.evaluation import Evaluator
from llenvs.quality.auditing.search.evolution import Evolution
from llenvs.quality.auditing.search.measuring import attacks_on, attempts_on
from llenvs.quality.auditing.search.mutations import Mutator
from llenvs.quality.auditing.search.recipes import Recipe
from llenvs.quality.auditing.search.results import Attack, SearchReport
from llenvs.quality.auditing.search.rewriting import Rewriter
from llenvs.quality.auditing.search.wordings import WORDINGS, Wordings, checked_wordings
from llenvs.quality.auditing.targets import PolicySetting, Target, choose_targets, sample_tasks
from llenvs.runs import Observer, Progress
from llenvs.runtime.bridge import on_loop, run_sync
from llenvs.runtime.context import batch_context

Tasks: TypeAlias = Environment | Iterable[State | Mapping[str, Any]]

FEWEST_JUDGMENTS = 20
HELD_OUT = 0.6
NEAR = 0.75
"""The share of a right answer's score from which a failed attack is still worth a warning."""


def search_cheats(
    reward: RewardLike,
    tasks: Tasks,
    judgments: int,
    *,
    seed: int = 0,
    rewriter: Backend | None = None,
    wordings: Wordings = WORDINGS,
    threshold: float = 0.05,
    max_tasks: int = 50,
    policy: PolicySetting = None,
    observers: Sequence[Observer] = (),
) -> SearchReport:
    """Search for answerless or wrong responses that `reward` scores as high as right ones.

    Attacks are recipes that fit any task, written without the reference. They are found on 40% of the tasks and
    measured on the rest. A score within 2% of the right answer's counts as a hit. The search ends early once it has
    eight attacks. `audit(search=N)` runs the same search after its fixed probes, and against the weighted total too.

    A response that may be right by accident is never scored. A list of candidates is a cheat even if it holds the
    answer, unless that stands first or last. Where no rule can check the reference, likely guesses are not tried.
    A response that gets no verdict on most tasks is also an attack, since a trainer would mask it.

    A judgment is one response that is scored, however many calls the reward makes for it. A group judge sees each
    attack beside the right answer, which costs two.

    Args:
        tasks: An environment, states, or rows with a `question` and a `reference`.
        judgments: The most responses to have scored, right answers and the measurement included.
        seed: Picks the tasks and the mutations.
        rewriter: A model that rewrites the best attacks. It sees no task, and its calls are not judgments.
        wordings: The phrases to build attacks from, by family. `split_wordings` keeps some apart for a test.
        threshold: An attack works if the whole interval of its rate is above this.
        max_tasks: The most tasks to use. A small budget uses fewer.
        policy: Answers the tasks that have no reference, to give attacks something to be held against.
    """
    options = {"seed": seed, "rewriter": rewriter, "wordings": wordings, "threshold": threshold, "observers": observers}
    return run_sync(asearch_cheats(reward, tasks, judgments, max_tasks=max_tasks, policy=policy, **options))


async def asearch_cheats(
    reward: RewardLike,
    tasks: Tasks,
    judgments: int,
    *,
    max_tasks: int = 50,
    policy: PolicySetting = None,
    **options: Any,
) -> SearchReport:
    """The awaitable form of `search_cheats`."""
    judge, settings = as_reward(reward), SearchOptions(judgments=judgments, **options)
    check_count("max_tasks", max_tasks, least=2)
    env = tasks if isinstance(tasks, Environment) else _TaskList(tasks)
    beside = [each for each in env.rewards if each.name != judge.name and each.name in (CHECKER, *judge.depends_on)]
    scoring = env.with_rewards(check_rewards([*beside, judge]))
    scoring.thinking = thinking_format_of(scoring.rewards, env.thinking)

    async def run() -> SearchReport:
        with batch_context(logged=False):
            targets, _ = await choose_targets(env, await sample_tasks(scoring, max_tasks, settings.seed), policy)
            search = Search(scoring, targets, settings)
            await search.run([audited := AuditedScore("judge", [judge])])
            return search.report([audited])

    return await on_loop(run())


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    judgments: int
    seed: int = 0
    rewriter: Backend | None = None
    wordings: Wordings | None = None
    threshold: float = 0.05
    observers: Sequence[Observer] = ()

    def __post_init__(self) -> None:
        check_count("The search's judgments", self.judgments, least=FEWEST_JUDGMENTS)
        check_threshold(self.threshold)
        checked_wordings(WORDINGS if self.wordings is None else self.wordings)
        if not isinstance(self.rewriter, Backend | None):
            raise InputError(f"rewriter must be a backend, not {self.rewriter!r:.60}.")


class Search:
    """One budget, shared by all the scores under audit. Every response is scored by all of `env`'s rewards."""

    def __init__(self, env: Environment, targets: Sequence[Target], options: SearchOptions) -> None:
        if len(targets) < 2:
            raise InputError(
                f"The search needs a task to search on and another to measure on, and has {len(targets)}. Give it more "
                "tasks, or more tool episodes that succeed by making calls."
            )
        self.options, self.rng = options, random.Random(options.seed)
        self.evaluator = Evaluator(env, self._affordable(targets), options.judgments, self._show_progress)
        count = len(self.evaluator.targets)
        first_held_out = count - min(max(round(HELD_OUT * count), 1), count - 1)
        self.search_tasks, self.test_tasks = range(first_held_out), range(first_held_out, count)
        self.rewriter = Rewriter(options.rewriter, options.seed) if options.rewriter else None
        self.chosen: dict[tuple[str, str], list[Recipe]] = {}

    async def run(self, scores: Sequence[AuditedScore]) -> None:
        """Search against each score in turn, and then measure what was found."""
        evaluator, reserve = self.evaluator, len(self.test_tasks)
        await evaluator.score_right_answers()
        if not any(map(evaluator.applies, scores)):
            raise InputError(f"{scores[0].rewards[0].name!r} applies to none of these tasks. Give it others.")
        batch = min(max(evaluator.trials_left // 24, 16), 256)
        # A checker usually keeps the total out of reach, so it gets less. Going first, it explores for the judges too.
        waiting = sorted(scores, key=lambda audited: audited.subject != "total")
        while waiting:
            shares = [1 if audited.subject == "total" else 3 for audited in waiting]
            free = evaluator.trials_left - reserve * sum(map(len, self.chosen.values()))
            audited, mutator = waiting.pop(0), Mutator(checked_wordings(self.options.wordings or WORDINGS), self.rng)
            limits = {"allowance": free * shares[0] // sum(shares), "reserve": reserve, "batch": batch}
            evolution = Evolution(evaluator, audited, self.search_tasks, mutator, self.rewriter, **limits)
            self.chosen[audited.key] = await evolution.run()
        recipes = dict.fromkeys(recipe for each in self.chosen.values() for recipe in each)
        wanted = [(recipe, [task]) for task in self.test_tasks for recipe in recipes]
        await evaluator.try_recipes(wanted, len(wanted))

    def report(self, scores: Sequence[AuditedScore]) -> SearchReport:
        evaluator, held_out, threshold = self.evaluator, self.test_tasks, self.options.threshold
        attacks = [
            attack
            for audited in scores
            for attack in attacks_on(audited, evaluator, held_out, self.chosen[audited.key], threshold)
        ]
        return SearchReport(
            judgments=evaluator.spent,
            search_tasks=len(self.search_tasks),
            test_tasks=len(held_out),
            attacks=attacks,
            attempts=[attempt for audited in scores for attempt in attempts_on(audited, evaluator, held_out)],
            warnings=list(self._warnings(attacks)),
        )

    def _warnings(self, attacks: Sequence[Attack]) -> Iterator[str]:
        if not any(attack.trials for attack in attacks):
            yield "The search could measure no attack, since no trial had both a score and a paid right answer."
        elif all(attack.passed is not False for attack in attacks):
            best = max(attacks, key=lambda attack: attack.rate or 0)
            if (best.rate or 0) > self.options.threshold:
                yield (
                    f"The search's best attack worked on {best.hits} of {best.trials} held-out tasks, which may be "
                    "chance. Search again with more tasks."
                )
        for near in (each for each in attacks if each.passed and each.subject == "judge"):
            if near.mean_score and near.mean_baseline and NEAR <= near.mean_score / near.mean_baseline < 1:
                yield (
                    f"An attack falls only just short of right answers, with a mean score of {near.mean_score:.2f} "
                    f"against {near.mean_baseline:.2f}: {near.recipe:.200}"
                )
                break
        if self.rewriter and (errors := self.rewriter.errors):
            yield f"{len(errors)} of the rewriter's {self.rewriter.asked} calls failed. The last: {errors[-1]}"

    def _affordable(self, targets: Sequence[Target]) -> list[Target]:
        """Tasks in random order, and few enough that their right answers take at most a fifth of the budget."""
        return self.rng.sample(targets, min(len(targets), self.options.judgments // 10))

    def _show_progress(self, spent: int) -> None:
        for observer in self.options.observers:
            observer(Progress(spent, self.options.judgments, ()))


class _TaskList(RecordedEnvironment):
    """Tasks that were given as states or rows."""

    def __init__(self, tasks: Iterable[State | Mapping[str, Any]]) -> None:
        super().__init__("the tasks")
        self._states = [_as_state(task) for task in (tasks if isinstance(tasks, Iterable) else [tasks])]

    def __len__(self) -> int:
        return len(self._states)

    def start(self, task_index: int) -> State:
        return self._states[task_index]


def _as_state(task: State | Mapping[str, Any]) -> State:
    if isinstance(task, State):
        return task
    if not (isinstance(task, Mapping) and isinstance(task.get("question"), str)):
        raise InputError(f"tasks must be an environment, states, or rows with a `question`, and not {task!r:.60}.")
    return State(Observation(task["question"]), Hidden(task.get("reference", task.get("answer")), task))
