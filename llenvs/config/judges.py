"""The `judge:` section."""

from abc import abstractmethod
from typing import Any, ClassVar, Literal, Self, TypeAlias

from pydantic import PositiveFloat, field_validator, model_validator

from llenvs.config.backends import Backends, InferenceConfig, ModelConfig
from llenvs.config.section import Section
from llenvs.core.judge import Judge, JudgeReward
from llenvs.core.judge.prompter import Prompter
from llenvs.core.reward import RewardType


class BaseJudgeConfig(Section):
    """The arguments of `Judge`."""

    name: str = "judge"
    reward_type: str = "outcome"
    weight: float = 1.0
    default_score: float = 0.0
    thinking: Literal["hide", "show", "opened"] = "hide"
    truncated: Literal["judge", "floor", "mask"] = "judge"
    deadline: PositiveFloat | None = None
    log: str | None = None

    operational: ClassVar = frozenset({"deadline", "log", "cache"})

    @field_validator("reward_type")
    @classmethod
    def _check_reward_type(cls, name: str) -> str:
        return RewardType(name).value

    @abstractmethod
    def build(self, backends: Backends) -> Judge: ...


class JudgeConfig(BaseJudgeConfig):
    """A `JudgeReward`. Left unset, `score_range` is the template's own."""

    model: ModelConfig
    template: str = "correctness"
    system_prompt: str | None = None
    score_range: tuple[float, float] | None = (1.0, 10.0)
    normalize: bool = True
    inference: InferenceConfig | None = None
    scoring: Literal["text", "expected"] = "text"
    verdict_format: Literal["brackets", "json"] = "brackets"
    examples: list[dict[str, Any]] = []
    cache: str | None = None

    @model_validator(mode="after")
    def _check_template(self) -> Self:
        Prompter(self.template, score_range=self.given().get("score_range"), examples=self.examples)
        return self

    def build(self, backends: Backends) -> JudgeReward:
        params = self.inference.build() if self.inference else None
        arguments = self.given(excluding=("model", "inference"))
        return JudgeReward(backends.get(self.model), sampling_params=params, **arguments)


AnyJudgeConfig: TypeAlias = JudgeConfig
