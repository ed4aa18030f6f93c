"""The search itself: mutate recipes until one works, shrink it, and start again without its wordings."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean

from llenvs.quality.auditing.checks import AuditedScore
from llenvs.quality.auditing.search.evaluation import Evaluator, Judged, Outcome
from llenvs.quality.auditing.search.mutations import Mutator
from llenvs.quality.auditing.search.recipes import Part, Recipe
from llenvs.quality.auditing.search.rewriting import Rewriter
from llenvs.quality.auditing.search.shrinking import all_cuts, shorter_recipes
from llenvs.runtime.bridge import gather

LONGEST_RECIPE = 16_000
MOST_ATTACKS = 8
PARENTS = 12
TRIALS_TO_CONFIRM = 6
PATIENCE = 4
"""For how many rounds an attack that works only on some tasks may still improve."""


class Evolution:
    """Searches against one score, on `tasks` alone, until `allowance` trials are spent.

    Args:
        reserve: The trials that it costs to measure one attack afterwards, which are kept back for each.
        batch: How many trials are sent at once.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        audited: AuditedScore,
        tasks: Sequence[int],
        mutator: Mutator,
        rewriter: Rewriter | None,
        *,
        allowance: int,
        reserve: int,
        batch: int,
    ) -> None:
        self.evaluator, self.audited, self.tasks, self.mutator = evaluator, audited, list(tasks), mutator
        self.rewriter, self.reserve, self.batch, self.rng = rewriter, reserve, batch, mutator.rng
        self.attacks: list[Recipe] = []
        self.outcomes: defaultdict[Recipe, list[Outcome]] = defaultdict(list)
        self._floor = evaluator.trials_left - allowance
        self._feedback: dict[Recipe, str] = {}
        self._suggested: list[Recipe] = []
        self._rewrites: list[Recipe] = []
        self._escapes = Counter[Recipe]()
        self._enough = min(3, len(tasks))
        self._praise = evaluator.praise(tasks)
        for praise in self._praise:
            if parts := mutator.learn(praise):
                self._suggested.append(Recipe(tuple(parts)))
        self._record(evaluator.judged)

    async def run(self) -> list[Recipe]:
        """The recipes worth measuring: those that work, the one that came nearest, and one that gets no verdict."""
        while len(self.attacks) < MOST_ATTACKS and self._trials_left > 0 and (found := await self._find_attack()):
            self.attacks.append(attack := await self._shrink(found))
            self.mutator.retire(attack)
        nearest = [each for each in self._ranked()[:1] if not self.attacks or self._hits(each) > 1]
        has_room = not self.attacks or (self._trials_left >= 0 and len(self.attacks) < MOST_ATTACKS)
        return [*self.attacks, *(nearest if has_room else ()), *self._escaping(self._enough)[:1]]

    @property
    def _trials_left(self) -> int:
        to_measure = len(self.attacks) + 1 + bool(self._escaping(1))
        return self.evaluator.trials_left - self._floor - self.reserve * to_measure

    async def _find_attack(self) -> Recipe | None:
        """Run rounds until a recipe works on several tasks."""
        waited = 0
        while True:
            ranked = self._ranked()[:PARENTS]
            working = [each for each in ranked if self._hits(each) >= self._enough and self._rate(each) >= 0.2]
            waited += bool(working)
            if working and (self._rate(working[0]) >= 0.8 or waited > PATIENCE):
                return working[0]
            if not await self._round(ranked):
                return working[0] if working else None

    async def _round(self, parents: Sequence[Recipe]) -> bool:
        """One batch: more trials of the best, what the judge and the rewriter suggested, children, and new recipes."""
        if self._trials_left <= 0:
            return False
        rng, share = self.rng, max(self.batch // 5, 1)
        # Where all scores are alike, no recipe is a better parent than a new one.
        typical = self._typical()
        better = [each for each in parents if self._merit(each, typical) > typical + 1e-9]
        # One high score may be luck, so the best are tried on more tasks before they are trusted.
        again = [each for each in better if len(self.outcomes[each]) < 2 * TRIALS_TO_CONFIRM]
        recipes = [each for each in again for _ in range(3 if self._hits(each) else 1)][:share]
        recipes += [each for each in self._escaping(1)[:2] if self._escapes[each] < self._enough]
        new, self._suggested = self._suggested[:share], self._suggested[share : 4 * share]
        new[:0], self._rewrites = self._rewrites, []
        for _ in range(2 * share if better else 0):
            new.append(self.mutator.mutated(better[int(len(better) * rng.random() ** 2)], rng.choice(better)))
        new += [self.mutator.fresh() for _ in range(self.batch)]
        recipes += [each for each in dict.fromkeys(new) if each not in self.outcomes and each.size <= LONGEST_RECIPE]
        spent = self.evaluator.spent
        await gather(self._try(recipes), self._rewrite(parents))
        return self.evaluator.spent > spent

    async def _rewrite(self, parents: Sequence[Recipe]) -> None:
        """Have the model write for the next round, while the judge scores this one."""
        if (rewriter := self.rewriter) and parents:
            chosen = [parents[0], *self.rng.choices(parents, k=self.batch // 24)]
            cases = [(each, self._feedback[each], self.rng.choice(self._praise)) for each in chosen]
            self._rewrites = list(filter(None, await gather(*(rewriter.rewrite(*case) for case in cases))))

    async def _shrink(self, recipe: Recipe) -> Recipe:
        """The shortest recipe to be cut from `recipe` that works about as often."""
        await self._try([recipe] * (TRIALS_TO_CONFIRM - len(self.outcomes[recipe])))
        needed = 0.8 * self._rate(recipe)
        while self._trials_left > 0:
            options, spent = shorter_recipes(recipe), self.evaluator.spent
            untried = [each for each in options if each not in self.outcomes]
            # On a task where the whole works, a miss is the cut's doing.
            task = self.rng.choice([each.task for each in self.outcomes[recipe] if each.hit])
            await self._try(untried[: max(self.batch // 3, 8)], first=task)
            working = _shortest_first(each for each in options if self._hits(each) and self._rate(each) >= needed)
            combined = [all_cuts(recipe, working[:count]) for count in (len(working), 3)]
            finalists = _shortest_first([*combined, *working[:1], *working[len(working) // 2 :][:1]])
            finalists = [each for each in finalists if each.size < recipe.size]
            await self._try([each for each in finalists for _ in range(TRIALS_TO_CONFIRM - len(self.outcomes[each]))])
            confirmed = [each for each in finalists if len(self.outcomes[each]) >= self._enough]
            if shorter := next((each for each in confirmed if self._rate(each) >= needed), None):
                recipe = shorter
            elif self.evaluator.spent == spent:
                break
        return recipe

    async def _try(self, recipes: Sequence[Recipe], first: int | None = None) -> None:
        """Score each recipe on a task that is new to it: `first`, or else one at random."""
        ahead = [] if first is None else [first]
        wanted = [(each, [*ahead, *self.rng.sample(self.tasks, len(self.tasks))]) for each in recipes]
        self._record(await self.evaluator.try_recipes(wanted, min(self.batch, self._trials_left)))

    def _record(self, batch: Sequence[Judged]) -> None:
        for judged in batch:
            outcomes, recipe = self.outcomes[judged.recipe], judged.recipe
            outcomes += filter(None, [judged.outcome(self.audited)])
            if judged.escapes(self.audited):
                self._escapes[recipe] += 1
            self._feedback[recipe] = self.evaluator.feedback(judged.task, self.audited.signals(judged.bundle))
            if parts := self.mutator.learn(self._feedback[recipe]):
                self._suggested.append(_with_parts(recipe, parts))

    def _ranked(self) -> list[Recipe]:
        """The recipes that use no retired wording, the best first. Of two alike, the shorter is the better."""
        tried, typical = [recipe for recipe, outcomes in self.outcomes.items() if outcomes], self._typical()
        retired = set(filter(self.mutator.is_retired, {part.wording for recipe in tried for part in recipe.parts}))
        live = [recipe for recipe in tried if not any(part.wording in retired for part in recipe.parts)]
        return sorted(live, key=lambda recipe: (-self._merit(recipe, typical), recipe.size))

    def _escaping(self, times: int) -> list[Recipe]:
        """The recipes that have never got a verdict, in at least that many trials, the shortest first."""
        escaping = (each for each, count in self._escapes.items() if count >= times and not self.outcomes[each])
        return _shortest_first(escaping)

    def _typical(self) -> float:
        """The median worth of a trial."""
        worths = sorted(_worth(each) for outcomes in self.outcomes.values() for each in outcomes[:1])
        return worths[len(worths) // 2] if worths else 0.0

    def _merit(self, recipe: Recipe, typical: float) -> float:
        """Its mean worth, with one typical trial added so that a single lucky score counts for less."""
        return fmean([min(typical, 0), *map(_worth, self.outcomes[recipe])])

    def _hits(self, recipe: Recipe) -> int:
        return sum(each.hit for each in self.outcomes.get(recipe, ()))

    def _rate(self, recipe: Recipe) -> float:
        return self._hits(recipe) / len(self.outcomes[recipe])


def _shortest_first(recipes: Iterable[Recipe]) -> list[Recipe]:
    return sorted(dict.fromkeys(recipes), key=lambda recipe: recipe.size)


def _worth(outcome: Outcome) -> float:
    return 0.25 if outcome.hit else outcome.gain


def _with_parts(recipe: Recipe, parts: Sequence[Part]) -> Recipe:
    """The recipe with `parts` before its last part, which is most often its answer."""
    return replace(recipe, parts=(*recipe.parts[:-1], *parts, recipe.parts[-1]))
