"""Simulated models and rewards, with which a dry run plays the cheapest and the costliest run at no cost."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from llenvs.agents import ToolEnvironment
from llenvs.config import Backends
from llenvs.config.backends import ModelConfig
from llenvs.config.rewards import FunctionConfig, RewardConfig
from llenvs.config.section import Section
from llenvs.config.tools import ToolsConfig
from llenvs.core.environment import Environment
from llenvs.core.function_reward import FunctionReward
from llenvs.core.judge import JudgeReward
from llenvs.core.judge.client import Answer, VerdictClient, VerdictFormat
from llenvs.core.judge.model import ModelJudge
from llenvs.core.judge.prompts.prompt import Prompt
from llenvs.core.reward import Reward, walk
from llenvs.core.state import Action, State
from llenvs.inference import Backend, Completion, Prices, Request, Token
from llenvs.inference.batches import BATCH_PRICE
from llenvs.inference.batches.providers import BATCH_APIS
from llenvs.inference.cost import listed_prices
from llenvs.runs.episodes import Policy, Reply
from llenvs.runtime.context import CallContext
from llenvs.text import to_json
from llenvs.turns import ToolCall
from llenvs.wrappers.drafts import SUBMIT

V = TypeVar("V")

FEWEST_BYTES_A_TOKEN, MOST_BYTES_A_TOKEN = 2.5, 5.5
BRIEF_REPLY_TOKENS = 8
_SCORES = (0, 1, 2, 3, 5, 10, 20, 100, 1000)
_PARAGRAPH = "Some working goes here. " * 8 + "\n\n"


@dataclass
class Scenario:
    """How the simulated models behave."""

    upper_bound: bool
    """Replies are long, text is dense and no two calls are alike."""
    good: bool = True
    """Answers are right and scores are high."""

    def filler(self, max_tokens: int) -> str:
        size = int(max_tokens * FEWEST_BYTES_A_TOKEN) if self.upper_bound else 0
        return (_PARAGRAPH * (size // len(_PARAGRAPH) + 1))[:size]


class DryRunBackends(Backends):
    """Builds a simulated backend for each model, so that no real one exists to be called."""

    def __init__(self, scenario: Scenario, batch: bool) -> None:
        super().__init__()
        self._scenario, self._batch = scenario, batch

    def get(self, config: ModelConfig) -> Backend:
        known = next((backend for built, backend in self._built if built == config), None)
        if known is None:
            self._built.append((config, known := _DryRunBackend(config, self._scenario, self._batch)))
        return known


class _DryRunBackend(Backend):
    """Gives a call's usage and cost, with no text."""

    def __init__(self, config: ModelConfig, scenario: Scenario, batch: bool) -> None:
        prices = dict(config.prices) if config.prices else Prices(0, 0) if config.backend == "local" else None
        super().__init__(config.model, prices=prices, cache=config.cache is not False and not scenario.upper_bound)
        self._scenario = scenario
        self._url = config.base_url if isinstance(config.base_url, str) else min(config.base_url or [""]) or None
        self._price_share = BATCH_PRICE if batch and config.backend in BATCH_APIS else 1.0

    @property
    def identity(self) -> str:
        return f"{self.model} {self._scenario}"  # Good and bad responses are separate runs, and share no reply.

    def prices_for(self, prompt_tokens: int) -> Prices | None:
        return self.prices or listed_prices(self.model, prompt_tokens, self._url)

    def cost_of(self, reply: Completion) -> float | None:
        return (cost := super().cost_of(reply)) and cost * self._price_share

    async def _complete(self, request: Request) -> Completion:
        size, most = request.estimated_tokens * 4, request.params.max_tokens
        if self._scenario.upper_bound:
            size += len(to_json(request.json_schema)) if request.json_schema else 0
            return Completion("", "stop", math.ceil(size / FEWEST_BYTES_A_TOKEN), most)
        written = min(most, 1 if request.choices else BRIEF_REPLY_TOKENS)
        return Completion("", "stop", math.ceil(size / MOST_BYTES_A_TOKEN), written)


def simulate_verdicts(rewards: Iterable[Reward], scenario: Scenario) -> None:
    """Make every judge among the rewards get a readable verdict at its first try."""
    for judge in walk(rewards):
        if isinstance(judge, ModelJudge) and not isinstance(judge.client, _DryRunClient):
            scores = judge.score_range if isinstance(judge, JudgeReward) else _SCORES
            judge.client = _DryRunClient(judge.client, scenario, scores)


class _DryRunClient(VerdictClient):
    def __init__(self, client: VerdictClient, scenario: Scenario, scores: Sequence[float] = _SCORES) -> None:
        vars(self).update(vars(client))
        self._scenario, self._scores = scenario, scores

    async def ask(
        self,
        prompt: Prompt,
        format: VerdictFormat[V],
        context: CallContext,
        control: Callable[[], Prompt] | None = None,
    ) -> Answer[V]:
        context = context._replace(interceptor=_VerdictWriter(format, self._scenario, self._scores))
        return await super().ask(prompt, format, context, control)


@dataclass
class _VerdictWriter:
    """An `Interceptor` that fills each reply with the first of the scenario's verdicts that the judge can read."""

    verdict_format: VerdictFormat[Any]
    scenario: Scenario
    scores: Sequence[float]
    """The numbers to try, from the worst to the best."""

    async def generate(self, backend: Backend, request: Request, context: CallContext) -> Completion:
        reply = await backend.agenerate(request, context=context._replace(interceptor=None))
        for text in self._verdicts(request):
            reply = reply._replace(text=text, tokens=[Token(text, [(text, 0.0)])] * bool(request.choices))
            with suppress(Exception):  # A reader may raise on a verdict of another form.
                if self.verdict_format.read(reply) is not None:
                    break
        return reply

    def forget(self, backend: Backend, request: Request, context: CallContext) -> None:
        backend.forget(request, context._replace(interceptor=None))

    def _verdicts(self, request: Request) -> Iterator[str]:
        good, filler = self.scenario.good, self.scenario.filler(request.params.max_tokens)
        word, scores = ("yes", self.scores[::-1]) if good else ("no", self.scores)
        if request.choices:
            numbers = sorted(filter(str.isdigit, request.choices), key=int, reverse=good)
            yield from numbers or [word.title()]
        for score in (word, *scores):
            if request.json_schema:
                # "A" wins in both orders, which a cascade takes for doubt.
                options = (word, "A" if self.scenario.upper_bound else "tie")
                yield to_json(_instance(request.json_schema, score, options, filler))
            else:
                yield f"{filler} [[{score}]]"


def _instance(schema: Mapping[str, Any], score: object, options: Sequence[str], text: str) -> Any:
    """A value that fits a verdict's schema, with `text` shared out among its strings."""
    if properties := schema.get("properties"):
        parts = max(sum(each.get("type") == "object" for each in properties.values()), 1)
        return {name: _instance(each, score, options, text[: len(text) // parts]) for name, each in properties.items()}
    if choices := schema.get("enum"):
        return next((option for option in options if option in choices), choices[0])
    return text if schema.get("type") == "string" else score


@dataclass(frozen=True)
class DryRunPolicy:
    """Makes the policy's calls, and answers as the scenario says."""

    policy: Policy
    scenario: Scenario

    async def __call__(self, states: Sequence[State]) -> list[Reply]:
        turns = await self.policy(states)
        return [turn._replace(action=self._action(state)) for state, turn in zip(states, turns, strict=True)]

    def _action(self, state: State) -> Action:
        params, scenario = self.policy.params, self.scenario
        # Drafts must differ, or they would be judged once.
        draft = (
            state.metadata["sample"] if scenario.upper_bound or params.temperature != 0 else 0,
            state.metadata.get("turn"),
        )
        answer = state.reference if scenario.good else "unknown"
        ending = SUBMIT if "turn" in state.metadata and not scenario.upper_bound else ""
        calls = (ToolCall("simulated", {}),) if state.observation.tools and scenario.upper_bound else ()
        return Action(f"{scenario.filler(params.max_tokens)}{draft} <answer>{answer}</answer>{ending}", False, calls)


class _DryRunReward(RewardConfig):
    scenario: Any

    def build(self) -> Reward:
        return FunctionReward(lambda: float(self.scenario.good), name=self.name, bounds=(0, 1))


class _DryRunTools(Section):
    """Shows the real tools' schemas, and calls none. In the upper bound each turn gets one result of full length."""

    real: Any
    scenario: Any

    def build(self, inner: Environment, backends: Backends) -> ToolEnvironment:
        def simulated() -> str:
            return self.scenario.filler(length)  # type: ignore[no-any-return]

        with self.real.build(inner, backends) as real:
            length, user = real.toolbox.max_result_chars, real.user if self.scenario.upper_bound else None
        if user is not None:
            user.client = _DryRunClient(user.client, self.scenario)
        env = ToolEnvironment(inner, [simulated], None, user, real.max_turns, max_result_chars=length)
        env.toolbox.schemas = real.toolbox.schemas
        return env


def dry_run_config(value: Any, scenario: Scenario, *, gates: bool) -> Any:
    """A copy of a config that writes no file and calls none of the user's code.

    For the upper bound, a cascade calls every stage. With `gates` false, no gate skips a judge.
    """
    if isinstance(value, list):
        return [dry_run_config(each, scenario, gates=gates) for each in value]
    if isinstance(value, RewardConfig):
        return _DryRunReward(path=value.path, name=value.name or value.build().name, scenario=scenario)
    if isinstance(value, ToolsConfig):
        return _DryRunTools(real=value, scenario=scenario)
    if not isinstance(value, Section) or isinstance(value, ModelConfig):
        return value
    fields, every_stage = type(value).model_fields, scenario.upper_bound and "unsure" in type(value).model_fields
    unset = {"log", "cache", "deadline", *["gate"] * (not gates), *["calibration"] * every_stage}
    given = {name: each for name, each in value.given().items() if name in fields}
    unset |= {name for name, each in given.items() if type(each) is FunctionConfig and not fields[name].is_required()}
    unset -= {name for name, each in given.items() if each is False}
    changes = {
        name: None if name in unset else dry_run_config(each, scenario, gates=gates) for name, each in given.items()
    }
    copy = value.model_copy(update=changes | ({"unsure": [0, 1]} if every_stage else {}))
    copy.model_fields_set.difference_update(unset & fields.keys())  # So that the constructor's defaults hold.
    return copy
