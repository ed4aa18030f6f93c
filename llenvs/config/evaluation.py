"""A whole config: a policy, environments, and the rewards attached to each."""

import inspect
from collections import Counter
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    ConfigDict,
    Discriminator,
    Field,
    PositiveInt,
    Tag,
    ValidationInfo,
    field_validator,
    model_validator,
)

from llenvs.config.backends import Backends, InferenceConfig, ModelConfig
from llenvs.config.judges import AnyJudgeConfig
from llenvs.config.rewards import RewardConfig
from llenvs.config.section import NameOrPath, Section, beside_config
from llenvs.core.environment import Environment
from llenvs.core.log import Log, LogSetting
from llenvs.core.registry import environment_registry
from llenvs.core.reward import RewardFunction
from llenvs.core.scoring import check_rewards
from llenvs.errors import InputError, check_choice
from llenvs.inference import Budget
from llenvs.wrappers import IterativeEnvironment

# Tags in angle brackets are left out of error messages.
Judges = Annotated[
    Annotated[AnyJudgeConfig, Tag("<one>")] | Annotated[list[AnyJudgeConfig], Tag("<list>")],
    Discriminator(lambda value: "<list>" if isinstance(value, list) else "<one>"),
]


class Graded(Section):
    """What the top level sets for every environment, and an environment may set for itself, also to null."""

    judge: Judges | None = None
    rewards: list[RewardConfig] | None = None
    iterative: dict[str, Any] | None = None

    @property
    def judges(self) -> list[AnyJudgeConfig]:
        return self.judge if isinstance(self.judge, list) else [self.judge] if self.judge else []

    @field_validator("iterative", mode="before")
    @classmethod
    def _check_iterative(cls, options: Any) -> Any:
        known = set(inspect.signature(IterativeEnvironment).parameters) - {"inner", "extra_rewards", "log"}
        for key in options if isinstance(options, dict) else ():
            check_choice("key", key, known)
        return {} if options is True else None if options is False else options

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        names = Counter([judge.name for judge in self.judges] + [each.name for each in self.rewards or () if each.name])
        for name, count in names.items():
            if count > 1:
                raise InputError(f"Two rewards are named {name!r}. Give each its own name.")
        return self


class EnvironmentConfig(Graded):
    """A task set. Other keys are its adapter's options; `label` tells two uses of one set apart in a run."""

    model_config = ConfigDict(extra="allow")

    name: NameOrPath
    adapter: str = "reasoning_gym"
    size: PositiveInt | None = None
    seed: int | None = None
    label: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _label_as_written(cls, data: Any, info: ValidationInfo) -> Any:
        """A file's full path would enter its tasks' ids, which must hold in another folder or on another machine."""
        name = data.get("name") if isinstance(data, dict) else None
        if isinstance(name, str) and not data.get("label") and beside_config(name, info) != name:
            return {**data, "label": name}
        return data

    @field_validator("adapter")
    @classmethod
    def _check_adapter(cls, name: str) -> str:
        check_choice("adapter", name, environment_registry.adapters())
        return name


class EvalConfig(Graded):
    """`model`, `inference` and `system_prompt` are the policy's. `samples` is the number of episodes for each task.

    With several samples, an unset `inference.temperature` is 1.
    """

    environments: list[EnvironmentConfig] = []
    model: ModelConfig | None = None
    inference: InferenceConfig = InferenceConfig()
    system_prompt: str | None = None
    samples: PositiveInt = 1
    budget: float | None = Field(default=None, ge=0)
    max_failure_rate: float = Field(default=0.2, ge=0, le=1)

    operational: ClassVar = frozenset({"budget", "max_failure_rate"})

    @model_validator(mode="before")
    @classmethod
    def _vary_samples(cls, data: Any) -> Any:
        """At the usual temperature of 0, a task's samples would be copies of one reply."""
        if isinstance(data, dict) and data.get("samples", 1) != 1 and isinstance(data.get("inference", {}), dict):
            return {**data, "inference": {"temperature": 1.0, **data.get("inference", {})}}
        return data

    def backends(self) -> Backends:
        return Backends(None if self.budget is None else Budget(self.budget))

    def judges_of(self, environment: EnvironmentConfig | None) -> list[AnyJudgeConfig]:
        return self._owner("judge", environment).judges

    def build_rewards(
        self, environment: EnvironmentConfig | None = None, backends: Backends | None = None
    ) -> tuple[RewardFunction, ...]:
        """The judges and the user's rewards: an environment's, or else the top level's."""
        backends = backends or self.backends()
        judges = [judge.build(backends) for judge in self.judges_of(environment)]
        return check_rewards([*judges, *(each.build() for each in self._owner("rewards", environment).rewards or ())])

    def build_environment(
        self, environment: EnvironmentConfig, backends: Backends | None = None, log: LogSetting = None
    ) -> Environment:
        rewards = self.build_rewards(environment, backends)
        options = environment.given(excluding=(*Graded.model_fields, "name", "adapter", "label"))
        built = environment_registry.get(
            environment.name,
            environment.adapter,
            extra_rewards=rewards,
            **{name: value for name, value in options.items() if value is not None},
        )
        built.name = environment.label or built.name
        if (iterative := self._owner("iterative", environment).iterative) is not None:
            built = IterativeEnvironment(built, **iterative)
        built.log = Log.of(log) or built.log
        return built

    def build_environments(self, backends: Backends | None = None) -> list[Environment]:
        """Every environment, with its rewards attached. This needs the judges' keys."""
        backends = backends or self.backends()
        return [self.build_environment(each, backends) for each in self.environments]

    def essence(self) -> dict[str, Any]:
        # `judge: null` differs from no `judge` key, though both hold None.
        overridden = [sorted(each.model_fields_set & set(Graded.model_fields)) for each in self.environments]
        return {**super().essence(), "overridden": overridden}

    def _owner(self, key: str, environment: EnvironmentConfig | None) -> Graded:
        return environment if environment is not None and key in environment.model_fields_set else self
