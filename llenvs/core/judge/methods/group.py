"""Relative rewards for the responses to one task."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from llenvs.core.groups import groups_of
from llenvs.core.inputs import Question, Response, as_action
from llenvs.core.judge.base import split_as_named, usage_metadata
from llenvs.core.judge.client import Answer, Fault, most_severe
from llenvs.core.judge.methods.comparing import Winner
from llenvs.core.judge.methods.ranking import Group, Listwise, Rank, Ranker, Standing, Tournament
from llenvs.core.judge.model import ModelJudge
from llenvs.core.signal import Signal
from llenvs.core.state import State, Transition
from llenvs.errors import InputError, check_choice
from llenvs.inference.backend import Backend
from llenvs.runtime.bridge import gather, map_concurrently, on_loop, run_sync
from llenvs.runtime.context import CallContext, current_context
from llenvs.text import digest, to_json

_ALONE = Standing(0.5, {})


class GroupJudge(ModelJudge):
    """Gives each response its chance of beating one drawn from its group's distinct responses, so one alone gets 0.5.

    A tie counts half, and identical responses get the same reward. Last place is above 0, which is kept for a response
    that is blank or blamed. The responses in one batch that have the same question, task and reference form a group,
    and a `group` in a state's metadata stands in for its task. `llenvs run` makes groups with `samples`, and `llenvs
    score` from the rows that share a question.

    A listwise ranking is shuffled, so position bias becomes noise. In a tournament it becomes ties. A tournament of n
    responses takes n(n - 1) calls up to 8, and then at most 2 n log2 n, so close responses that never met can swap
    places.

    When a call gives no ranking, each response is tried alone, and the rest are ranked without those that are blamed. A
    group that is too long for one call plays a tournament. If pairs still break the judge, the responses in the most
    such pairs are blamed. An outage fails the whole group, since every rank depends on each call.

    The group's calls and cost are on its first judged signal, and `metadata["group"]` ties its signals together. The
    feedback gives only the place, since the rationale, which is in the metadata, describes the other responses.

    Args:
        method: "listwise" ranks a group in one call. "tournament" plays pairs and fits Bradley-Terry strengths.
        instructions: What makes a response better.
        seed: Changes the order in which responses are shown, which otherwise follows from their text alone.
        options: The arguments of `ModelJudge`, such as `name`, `weight` and `log`.
    """

    needs_groups = True

    def __init__(
        self,
        backend: Backend,
        method: Literal["listwise", "tournament"] = "listwise",
        *,
        instructions: str | None = None,
        seed: int = 0,
        system_prompt: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(backend, **options)
        check_choice("group method", method, ["listwise", "tournament"])
        self.method, self.seed = method, seed
        self._instructions = instructions
        self._tournament = Tournament(instructions, system_prompt)
        self._ranker = Listwise(instructions, system_prompt) if method == "listwise" else self._tournament

    def score_group(
        self, question: Question, responses: Sequence[Response], ground_truth: Any = None, **columns: Any
    ) -> list[Signal]:
        return run_sync(self.ascore_group(question, responses, ground_truth, **columns))

    async def ascore_group(
        self, question: Question, responses: Sequence[Response], ground_truth: Any = None, **columns: Any
    ) -> list[Signal]:
        if isinstance(responses, str):
            raise InputError("responses must be a list of the group's responses.")
        size, responses = len(responses), split_as_named(question, responses, columns)
        return await self.ascore_batch([question] * size, responses, [ground_truth] * size, rows=[columns] * size)

    async def aboth_orders(self, state: State, a: Response, b: Response) -> tuple[Winner | None, ...]:
        """The winner of a group of two with `a` shown first, and with `b` shown first."""
        pair = [self._render(as_action(each).split_thinking(self.thinking_format)) for each in (a, b)]
        return await on_loop(self._ranker.both_orders(Group(self.client, current_context(), state), *pair))

    async def _judge_batch(self, transitions: Sequence[Transition], context: CallContext) -> list[Signal]:
        settled = [self._settled(state, action) or self._unanswered(action) for state, action, _ in transitions]
        signals = {row: signal for row, signal in enumerate(settled) if signal}

        async def judge(rows: list[int]) -> None:
            if rows := [row for row in rows if row not in signals]:
                group = Group(self.client, context, transitions[rows[0]].state)
                texts = [self._render(transitions[row].action).strip() for row in rows]
                signals.update(zip(rows, await self._judge_group(group, texts), strict=True))

        await map_concurrently(judge, groups_of(transition.state for transition in transitions))
        return [signals[row] for row in range(len(transitions))]

    async def _judge_group(self, group: Group, texts: Sequence[str]) -> list[Signal]:
        distinct = sorted(set(texts))
        method, ranks = await self._rank(group, distinct)
        rewards = [rank.reward for rank in ranks.values() if isinstance(rank, Standing)]
        name = self._identity(group.state, distinct)[:16]
        shared = {"model": self.backend.model, "template": method, "group": name, "group_size": len(texts)}
        signals = []
        for rank in (ranks[text] for text in texts):
            if isinstance(rank, Standing):
                place = 1 + sum(reward > rank.reward for reward in rewards)
                feedback = f"Placed {place} of {len(rewards)} in its group."
                metadata = {**shared, "place": place, **rank.details}
                signals.append(
                    self.make_signal(rank.reward, feedback, metadata, disagreement=float(not rank.consistent))
                )
            else:
                signals.append(self._without_verdict(rank, shared, ()))
        # On one signal only, so that each call is logged and paid for once.
        metadata = {**(signals[0].metadata or {}), **usage_metadata(group.calls)}
        return [replace(signals[0], metadata=metadata, calls=group.calls), *signals[1:]]

    async def _rank(self, group: Group, texts: list[str]) -> tuple[str, dict[str, Rank]]:
        """Rank the texts. After a failure, try each alone to find those that cause it, and rank the rest again."""

        async def ranked(ranker: Ranker, blame: bool) -> dict[str, Rank]:
            # Each sampled verdict sees another order, so that a preference for a position averages out.
            identity = f"{self._identity(group.state, texts)}{group.context.sample or ''}"
            shuffled = sorted(texts, key=lambda text: digest(identity + text))
            ranks = await ranker.rank(group, shuffled, blame=blame) if len(texts) > 1 else [_ALONE] * len(texts)
            return dict(zip(shuffled, ranks, strict=True))

        ranker = self._ranker
        ranks = await ranked(ranker, blame=False)
        if not _any_fault(ranks, Fault.UNTESTED):
            return ranker.name, ranks
        group.context = group.context._replace(retry_errors=False)
        failures = await gather(*(ranker.try_alone(group, text) for text in texts))
        left_out = {text: failure for text, failure in zip(texts, failures, strict=True) if failure}
        if unblamed := [failure for failure in left_out.values() if failure.fault is not Fault.RESPONSE]:
            # Ranks among fewer rivals would not be the group's, so the others fail too.
            return ranker.name, {text: left_out.get(text) or most_severe(unblamed) for text in texts}
        texts = [text for text in texts if text not in left_out]
        ranks = await ranked(ranker, blame=True)
        if ranker is not self._tournament and _any_fault(ranks, Fault.RESPONSE):
            ranks = await ranked(ranker := self._tournament, blame=True)  # Pairs may work where the whole does not.
        return ranker.name, ranks | left_out

    def _identity(self, state: State, texts: Sequence[str]) -> str:
        return digest(to_json([self.seed, state.observation.question, texts]))


def _any_fault(ranks: dict[str, Rank], fault: Fault) -> bool:
    return any(isinstance(rank, Answer) and rank.fault is fault for rank in ranks.values())
