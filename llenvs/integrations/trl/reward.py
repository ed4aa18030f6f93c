"""The reward function that TRL calls."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import chain
from typing import Any

from llenvs.core.groups import group_key
from llenvs.core.inputs import as_observation
from llenvs.core.log import LogSetting
from llenvs.core.state import Hidden, State
from llenvs.errors import InputError
from llenvs.files import find_column
from llenvs.integrations.chat_format import MARKER, defused
from llenvs.integrations.episodes import EpisodeRunner, LiveEpisode
from llenvs.integrations.machines import split_caches
from llenvs.integrations.outcomes import Outcome, metrics
from llenvs.integrations.policy import Policy
from llenvs.integrations.rewarder import Rewarder, Row, Source
from llenvs.integrations.task_rows import refuse_curricula
from llenvs.integrations.trl.breakdown import BreakdownMetrics
from llenvs.integrations.trl.curriculum import log_levels
from llenvs.integrations.trl.dataset import task_id_in
from llenvs.integrations.trl.environment import TrlEnvironment, finished_episode, make_environment
from llenvs.integrations.trl.ranks import Ranks
from llenvs.integrations.trl.rollout import OUTCOME, play
from llenvs.runtime.bridge import gather, run_sync
from llenvs.thinking import ThinkingFormat


def make_reward(
    source: Source,
    *,
    name: str | None = None,
    reference_column: str | None = None,
    log: LogSetting = None,
    max_failure_rate: float | None = None,
    host_timeout: float | None = None,
    thinking: ThinkingFormat = "auto",
    tokenizer: Any = None,
    eos_token_ids: Collection[int] | None = None,
) -> "TrlReward":
    """One reward function for all the rewards of an environment or a YAML config, or for judges on any dataset.

    Each step logs `NAME/SIGNAL`, the mean of a signal's scored rows, with `NAME/failure_rate`, `NAME/blamed_rate`,
    `NAME/truncated_rate` and `NAME/cost`, the dollars spent on all ranks. The same figures and the `total` are logged
    for each environment, data set, level and tag, as in `NAME/level/2/total`. `NAME/SIGNAL/met/CRITERION` is the share
    that met a rubric's criterion. Only the first 64 environments, data sets and levels, 24 tags and 64 criteria get
    metrics, and the summary of a log has more.

    With TRL's own `tools=`, checkers read the last assistant turn and judges see every turn. A completion that ends on
    a tool call or its result is `truncated`. A group judge gathers the groups that are split over ranks, and refuses
    ranks with no `torch.distributed` group.

    Args:
        name: What TRL logs it as. By default the judge's or the environment's.
        reference_column: For judges with no environment. By default the column with a usual name, if there is one.
        log: A path or a `Log`. By default the environment's. Each row's `extra` has its `step`, `group` and `rank`, and
            `evaluation` in the trainer's evaluation. With no log or ledger, ranks take equal shares of a budget, and a
            restart begins at zero.
        max_failure_rate: Training stops when more of the recent judgments fail. By default the config's, or 0.2.
        host_timeout: Seconds that the trainer waits. Judgments still unfinished at nine tenths of it fail, so that the
            trainer's own timeout never fires. By default `ddp_timeout` on several ranks, and otherwise none.
        thinking: How the policy marks its thinking. By default as its tokenizer and chat template show.
        tokenizer: The policy's. By default the trainer's, which AsyncGRPOTrainer does not pass on.
        eos_token_ids: A completion that ends in none of these is `truncated`. By default the trainer's.
    """
    rewarder = Rewarder(
        source, log=log, max_failure_rate=max_failure_rate, host_timeout=host_timeout, thinking=thinking
    )
    own_name = None if isinstance(source, os.PathLike) else getattr(source, "name", None)
    return TrlReward(rewarder, name or own_name or "llenvs", reference_column, tokenizer, eos_token_ids)


class TrlReward:
    """Gives None for a row whose judge failed, which TRL leaves out of its group's baseline.

    Beside another reward function TRL would count a None as 0, so there the failed signal is filled in. It is filled
    too in a call with `completion_ids` and no `trainer_state`, since that is how `AsyncGRPOTrainer` calls.
    """

    def __init__(
        self,
        rewarder: Rewarder,
        name: str,
        reference_column: str | None,
        tokenizer: Any,
        eos_token_ids: Collection[int] | None,
    ) -> None:
        self.__name__ = name
        self.rewarder = rewarder
        self._reference_column, self._tokenizer, self._eos_token_ids = reference_column, tokenizer, eos_token_ids
        self._policy: tuple[int, Policy] | None = None
        self._joined, self._breakdown = False, BreakdownMetrics()

    def __call__(
        self,
        prompts: Sequence[Any],
        completions: Sequence[Any],
        completion_ids: Sequence[Sequence[int]] | None = None,
        *,
        trainer_state: Any = None,
        log_metric: Callable[[str, float], object] | None = None,
        **columns: Any,
    ) -> list[float | None]:
        # TRL passes neither its tokenizer nor its settings, but `log_metric` is a method of the trainer.
        trainer = getattr(log_metric, "__self__", None)
        trainer = trainer if hasattr(trainer, "reward_funcs") else None
        if trainer is not None and log_metric is not None and trainer.model.training:
            log_levels(self.rewarder, self.__name__, log_metric)
        # Only a trainer is sure to call on every rank. Anyone else would be left waiting for the others.
        in_step, grouped = trainer_state is not None, self.rewarder.needs_groups
        ranks = self._join(trainer, required=grouped and in_step) if in_step or grouped else Ranks()

        # AsyncGRPOTrainer passes tokens and nothing of itself, so other functions cannot be ruled out.
        is_async = completion_ids is not None and trainer_state is None and log_metric is None
        if is_async:
            refuse_curricula(self.rewarder.tasks.environments.values(), "AsyncGRPOTrainer")

        def rows() -> list[Row]:
            labels = _labels(trainer_state, trainer, ranks)
            return self._rows(prompts, completions, completion_ids, columns, self._policy_of(trainer), labels)

        if OUTCOME in columns:
            by_rank = ranks.gather(lambda: list(columns[OUTCOME]))
        elif (played := columns.get("environments")) and isinstance(played[0], TrlEnvironment):
            if grouped and ranks.count > 1:
                raise InputError(
                    "A group judge cannot rank tool episodes that are on several ranks. Use another judge."
                )
            by_rank = ranks.gather(lambda: run_sync(self._finish(played, rows())))
        elif (trainer is not None or is_async) and self.rewarder.has_tools:
            raise InputError(
                "These tasks need their tools. Give GRPOTrainer environment_factory=reward.environment_factory,"
                " or rollout_func=reward.rollout."
            )
        elif grouped and ranks.count > 1:
            by_rank = self._score_whole_groups(ranks.gather(rows), ranks)
        else:
            by_rank = ranks.gather(lambda: self._score(rows()))
        outcomes = list(chain(*by_rank))
        if log_metric is not None and outcomes:
            names, environments = self.rewarder.names, len(self.rewarder.tasks.environments)
            for name, value in chain(metrics(outcomes, names), self._breakdown(outcomes, names, environments)):
                log_metric(f"{self.__name__}/{name}", value)

        bundles = [outcome.bundle for outcome in outcomes]
        if is_async or (trainer is not None and _reward_sources(trainer) > 1):
            rewards = [self.rewarder.rewards_of(outcome.environment, outcome.task_index) for outcome in outcomes]
            bundles = self.rewarder.filler.fill([outcome.group for outcome in outcomes], rewards, bundles)
        start = sum(map(len, by_rank[: ranks.own]))
        return [bundle.score for bundle in bundles[start : start + len(by_rank[ranks.own])]]

    def environment_factory(self) -> TrlEnvironment:
        """An `environment_factory` that gives the policy a `ToolEnvironment`'s tools, and each rollout a world.

        Set TRL's `max_tool_calling_iterations` to the environment's `max_turns`, since later turns are not graded. TRL
        runs the loop, so a malformed call ends the episode as its final answer, and the log has one step for each
        episode. An unknown tool gets TRL's error, which repeats the name, markers and all. Rewards never read that
        text. A simulated user, several environments, a mixture, and tools named `reset` or `get_reward` are refused.

        The tokenizer is unknown until the first batch has been scored, so in that batch only the markers of common chat
        templates are broken up in results. Give `make_reward` the `tokenizer` to cover all from the start.
        """
        return make_environment(self.rewarder, self._defuse)

    def rollout(self, prompts: Sequence[Any], trainer: Any) -> dict[str, Any]:
        """A `rollout_func` that plays each episode to its end. The environment's tokens are masked out of the loss.

        Leave out `tools` and `environment_factory`. Without it, only a refinement's first attempt is scored. An episode
        may fill the model's context, or vLLM's `max_model_len`, and every turn stays in it, whatever `max_history`
        says. Tool calls are read by TRL's parser for the chat template, or else as `<tool_call>` blocks. It generates
        through two private methods of `GRPOTrainer`, and is tested on TRL 1.21 with transformers, and with TRL's vLLM
        client on a scripted server.
        """
        if not self.rewarder.tasks.environments or self.rewarder.needs_groups:
            raise InputError("A rollout plays an environment, with no group judge. Give that to make_reward.")
        ranks = self._join(trainer)
        labels, states = _labels(trainer.state, trainer, ranks), []

        def start() -> None:
            for prompt in prompts:
                task = self.rewarder.task_of(Row("", prompt, task_id=task_id_in(prompt)))
                states.append(task.labelled(**_in_group(labels, prompt, task_id_in(prompt))))

        ranks.gather(start)
        return play(trainer, self._policy_of(trainer), self.rewarder, ranks, prompts, states)

    def _defuse(self, result: str) -> str:
        """TRL tokenizes a result as part of the template. Its tokenizer is known once it has asked for rewards."""
        policy = self._policy[1] if self._policy else self._policy_of(None)
        return defused(result, policy.format.marker_pattern if policy.format else MARKER)

    async def _finish(self, played: Sequence[TrlEnvironment], rows: Sequence[Row]) -> list[Outcome]:
        runner, endings = EpisodeRunner(self.rewarder), await gather(*map(finished_episode, played, rows))
        await runner.finish(episodes := [LiveEpisode(ending.session.task) for ending in endings], endings)
        return list(map(runner.outcome, episodes))

    def _policy_of(self, trainer: Any) -> Policy:
        if self._policy is None or self._policy[0] != id(trainer):
            self._policy = id(trainer), Policy(trainer, self._tokenizer, self._eos_token_ids)
        return self._policy[1]

    def _join(self, trainer: Any, required: bool = False) -> Ranks:
        """This process's rank. The first call on several divides the budgets and caches between them."""
        ranks = Ranks.current(required=required)
        if ranks.count > 1 and not self._joined:
            self._joined = True
            self.rewarder.share_budgets(ranks.count)
            if ranks.count > int(os.environ.get("LOCAL_WORLD_SIZE") or 1):
                split_caches(self.rewarder)
        if ranks.count > 1 and trainer is not None:
            self.rewarder.host_timeout = self.rewarder.host_timeout or trainer.args.ddp_timeout
        return ranks

    def _rows(
        self,
        prompts: Sequence[Any],
        completions: Sequence[Any],
        completion_ids: Sequence[Sequence[int]] | None,
        keywords: Mapping[str, Any],
        policy: Policy,
        labels: Mapping[str, Any],
    ) -> list[Row]:
        if isinstance(prompts, str) or isinstance(completions, str):
            raise InputError("prompts and completions must be lists, with one item for each completion.")
        size = len(prompts)
        lists = {name: value for name, value in keywords.items() if _is_list(value)}
        has_tasks = bool(self.rewarder.tasks.environments)
        key = "task_id" if has_tasks else find_column(lists, "reference", self._reference_column, required=False)
        needed = {"completions": completions, "completion_ids": completion_ids, str(key): lists.get(str(key))}
        for name, values in needed.items():
            if values is not None and len(values) != size:
                raise InputError(f"Got {size} prompts and {len(values)} {name}. Give as many of each.")
        names = [name for name, values in lists.items() if len(values) == size]
        rows, rendered = [], dict[str, str]()
        for position, (prompt, completion) in enumerate(zip(prompts, completions, strict=True)):
            columns = {name: lists[name][position] for name in names}
            own = _in_group(labels, prompt, value := columns.get(str(key)))
            if own["group"] not in rendered:
                rendered[own["group"]] = policy.render(prompt)
            ids = () if completion_ids is None else completion_ids[position]
            action, thinking = policy.read(completion, ids, rendered[own["group"]])
            row = Row(action, prompt, columns=columns, labels=own, thinking=thinking)
            rows.append(row._replace(task_id=value) if has_tasks else row._replace(reference=value))
        return rows

    def _score(self, rows: Sequence[Row]) -> list[Outcome]:
        transitions = run_sync(self.rewarder.atransitions(rows))
        bundles = run_sync(self.rewarder.ascore_transitions(transitions))
        return [
            Outcome.of(bundle, state.metadata["group"], state, action.truncated)
            for (state, action, _), bundle in zip(transitions, bundles, strict=True)
        ]

    def _score_whole_groups(self, by_rank: list[list[Row]], ranks: Ranks) -> list[list[Outcome]]:
        """Score groups that are split over ranks. The ranks take them in turn, so each is judged and logged once."""
        turns: dict[str, int] = {}
        owners = [
            [turns.setdefault((row.labels or {})["group"], len(turns) % ranks.count) for row in rows]
            for rows in by_rank
        ]
        own = [row for row, owner in zip(chain(*by_rank), chain(*owners), strict=True) if owner == ranks.own]
        scored = [iter(outcomes) for outcomes in ranks.gather(lambda: self._score(own))]
        return [[next(scored[owner]) for owner in of_rank] for of_rank in owners]


def _is_list(value: Any) -> bool:
    return isinstance(value, Collection) and hasattr(value, "__getitem__") and not isinstance(value, str | Mapping)


def _reward_sources(trainer: Any) -> int:
    """How many rewards TRL adds up. An environment's own `get_reward` has a name there too."""
    return max(len(trainer.reward_funcs), len(getattr(trainer, "reward_func_names", ())))


def _labels(trainer_state: Any, trainer: Any, ranks: Ranks) -> dict[str, Any]:
    labels = {"step": getattr(trainer_state, "global_step", None), "rank": ranks.own}
    return labels if trainer is None or trainer.model.training else {**labels, "evaluation": True}


def _in_group(labels: Mapping[str, Any], prompt: Any, task: Any) -> dict[str, Any]:
    """`labels` with the name of a prompt's group, which is the same on every rank."""
    return {**labels, "group": group_key(State(as_observation(prompt), Hidden(task), labels))[:16]}
