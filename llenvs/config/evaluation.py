"""A whole config: a policy, environments, and the rewards attached to each."""

import inspect
import json
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    PositiveInt,
    Tag,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.json_schema import models_json_schema

from llenvs.config.backends import Backends, InferenceConfig, ModelConfig
from llenvs.config.combinations import MEMBERS, CurriculumConfig, MixtureConfig, with_members_written_out
from llenvs.config.judges import LATE_REFERENCE, AnyJudgeConfig, JudgeConfig, VetoConfig, judge_registry
from llenvs.config.rewards import RewardConfig
from llenvs.config.section import NameOrPath, Section, beside_config
from llenvs.config.tools import ToolsConfig
from llenvs.core.environment import Environment
from llenvs.core.log import Log, LogSetting
from llenvs.core.registry import environment_registry
from llenvs.core.reward import Reward
from llenvs.core.scoring import check_rewards
from llenvs.errors import InputError, check_choice
from llenvs.inference import Budget
from llenvs.thinking import ThinkingFormat, checked_format
from llenvs.wrappers import IterativeEnvironment

# Tags in angle brackets are left out of error messages.
Judges = Annotated[
    Annotated[AnyJudgeConfig, Tag("<one>")] | Annotated[list[AnyJudgeConfig], Tag("<list>")],
    Discriminator(lambda value: "<list>" if isinstance(value, list) else "<one>"),
]
Vetoes = Annotated[
    list[VetoConfig],
    BeforeValidator(
        lambda value: [value] if isinstance(value, dict | str) else value,
        json_schema_input_type=VetoConfig | list[VetoConfig],
    ),
]


class GradingConfig(Section):
    """What the top level sets for every environment, and an environment may set for itself, also to null."""

    judge: Judges | None = None
    rewards: list[RewardConfig] | None = None
    vetoes: Vetoes | None = None
    thinking: ThinkingFormat = "auto"
    iterative: dict[str, Any] | None = None
    tools: ToolsConfig | None = None

    @property
    def judges(self) -> list[AnyJudgeConfig]:
        return self.judge if isinstance(self.judge, list) else [self.judge] if self.judge else []

    @field_validator("thinking", mode="before")
    @classmethod
    def _check_thinking(cls, name: Any) -> Any:
        return checked_format("none" if name is False else name)

    @field_validator("iterative", mode="before")
    @classmethod
    def _check_iterative(cls, options: Any) -> Any:
        known = set(inspect.signature(IterativeEnvironment).parameters) - {"inner", "extra_rewards", "log"}
        for key in options if isinstance(options, dict) else ():
            check_choice("key", key, known)
        return {} if options is True else None if options is False else options

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        sections = [*self.judges, *(self.rewards or ()), *(veto.reward for veto in self.vetoes or ())]
        # Other types may choose names of their own, which are checked once they are built.
        known = [each for each in sections if "name" in each.given() or type(each) is JudgeConfig]
        for name, count in Counter(each.name for each in known if each.name).items():
            if count > 1:
                raise InputError(f"Two rewards are named {name!r}. Give each its own name.")
        return self


class EnvironmentConfig(GradingConfig):
    """A task set. Other keys are its adapter's options; `label` tells two uses of one set apart in a run."""

    model_config = ConfigDict(extra="allow")

    name: NameOrPath
    adapter: str = "reasoning_gym"
    size: PositiveInt | None = None
    seed: int | None = None
    label: str | None = None
    mixture: MixtureConfig | None = None
    curriculum: CurriculumConfig | None = None

    @property
    def members(self) -> "list[EnvironmentConfig]":
        return self.mixture.members if self.mixture else self.curriculum.levels if self.curriculum else []

    @property
    def task_sets(self) -> "list[EnvironmentConfig]":
        """Itself, or else the innermost members of its mixture or curriculum, labelled by their places in it."""
        labels = [f"{self.label or self.name}/{place}" for place in range(len(self.members))]
        members = [each.model_copy(update={"label": label}) for each, label in zip(self.members, labels, strict=True)]
        return [each for member in members for each in member.task_sets] or [self]

    def without(self, *keys: str) -> Self:
        """A copy with these keys set to null, also in its members, and with no curriculum's `signal`."""
        update: dict[str, Any] = dict.fromkeys(keys)
        for kind, key in MEMBERS.items():
            if section := getattr(self, kind):
                members = [each.without(*keys) for each in self.members]
                update[kind] = section.model_copy(update={key: members, "signal": None})
        return self.model_copy(update=update)

    @model_validator(mode="before")
    @classmethod
    def _write_out_members(cls, data: Any) -> Any:
        return with_members_written_out(data) if isinstance(data, dict) else data

    @model_validator(mode="before")
    @classmethod
    def _label_as_written(cls, data: Any, info: ValidationInfo) -> Any:
        """Label a file by its path as written, since its tasks' ids must hold in another folder or machine."""
        name = data.get("name") if isinstance(data, dict) else None
        if isinstance(name, str) and not data.get("label") and beside_config(name, info) != name:
            return {**data, "label": name}
        return data

    @field_validator("adapter")
    @classmethod
    def _check_adapter(cls, name: str) -> str:
        check_choice("adapter", name, environment_registry.adapters())
        return name


MixtureConfig.model_rebuild()
CurriculumConfig.model_rebuild()


class EvalConfig(GradingConfig):
    """`model`, `inference` and `system_prompt` are the policy's. `samples` is the number of episodes for each task.

    With several samples, an unset `inference.temperature` is 1. `checker: false` scores a file without the answer
    checker, though its rows have references. An environment takes `checker` as its adapter's option.

    `base_folder` is where the files and modules that the config names lie, if they are not beside it. It is relative
    to the config's own folder.
    """

    environments: list[EnvironmentConfig] = []
    model: ModelConfig | None = None
    inference: InferenceConfig = InferenceConfig()
    system_prompt: str | None = None
    samples: PositiveInt = 1
    checker: bool = True
    budget: float | None = Field(default=None, ge=0)
    max_failure_rate: float = Field(default=0.2, ge=0, le=1)
    base_folder: str | None = None

    operational: ClassVar = frozenset({"budget", "max_failure_rate", "base_folder"})

    @model_validator(mode="before")
    @classmethod
    def _vary_samples(cls, data: Any) -> Any:
        """Default the temperature to 1 for several samples, which at 0 would be copies of one reply."""
        if isinstance(data, dict) and data.get("samples", 1) != 1 and isinstance(data.get("inference", {}), dict):
            return {**data, "inference": {"temperature": 1.0, **data.get("inference", {})}}
        return data

    @classmethod
    def model_json_schema(cls, *args: Any, **options: Any) -> dict[str, Any]:
        """The JSON Schema of a config, with every judge type that is installed."""
        judges = [judge_registry.section(name) for name in judge_registry.names()]
        references, schema = models_json_schema([(each, "validation") for each in (cls, *judges)], **options)
        schema["$defs"].pop("BaseJudgeConfig", None)
        schema["$defs"]["AnyJudgeConfig"] = {"anyOf": [references[each, "validation"] for each in judges]}
        schema |= schema["$defs"].pop(cls.__name__)
        return dict(json.loads(json.dumps(schema).replace(LATE_REFERENCE, "$ref")))

    @property
    def task_sets(self) -> list[EnvironmentConfig]:
        """The environments, with each mixture and curriculum replaced by its members."""
        return [each for environment in self.environments for each in environment.task_sets]

    def backends(self) -> Backends:
        return Backends(None if self.budget is None else Budget(self.budget))

    def judges_of(self, environment: EnvironmentConfig | None) -> list[AnyJudgeConfig]:
        return self._owner("judge", environment).judges

    def judge_names(self, environment: EnvironmentConfig | None) -> list[str]:
        """The names of an environment's judges, and of its vetoes that are judges."""
        vetoes = [veto.reward for veto in self._owner("vetoes", environment).vetoes or ()]
        return [each.name for each in (*self.judges_of(environment), *vetoes) if not isinstance(each, RewardConfig)]

    def thinking_of(self, environment: EnvironmentConfig | None) -> ThinkingFormat:
        return self._owner("thinking", environment).thinking

    def build_judges(
        self, environment: EnvironmentConfig | None = None, backends: Backends | None = None
    ) -> list[Reward]:
        """An environment's judges, or else the top level's."""
        return self._built(self.judges_of(environment), environment, backends or self.backends())

    def build_rewards(
        self, environment: EnvironmentConfig | None = None, backends: Backends | None = None
    ) -> tuple[Reward, ...]:
        """The judges, the user's rewards and the vetoes: an environment's, or else the top level's."""
        for key in ("judge", "rewards", "vetoes") if environment else ():
            if environment and any(getattr(each, key) != getattr(environment, key) for each in environment.task_sets):
                raise InputError(f"The members of {environment.name} set their own `{key}`. Here they must share it.")
        backends = backends or self.backends()
        own = [each.build() for each in self._owner("rewards", environment).rewards or ()]
        vetoes = self._built(self._owner("vetoes", environment).vetoes or (), environment, backends)
        return check_rewards([*self.build_judges(environment, backends), *own, *vetoes])

    def build_environment(
        self, environment: EnvironmentConfig, backends: Backends | None = None, log: LogSetting = None
    ) -> Environment:
        backends = backends or self.backends()
        if combination := environment.mixture or environment.curriculum:
            members = [self.build_environment(each, backends, log) for each in environment.members]
            return combination.build(environment.label or environment.name, members)
        rewards = self.build_rewards(environment, backends)
        options = environment.given(excluding=(*GradingConfig.model_fields, *MEMBERS, "name", "adapter", "label"))
        built = environment_registry.get(
            environment.name,
            environment.adapter,
            extra_rewards=rewards,
            thinking=self.thinking_of(environment),
            **{name: value for name, value in options.items() if value is not None},
        )
        built.name = environment.label or built.name
        if (iterative := self._owner("iterative", environment).iterative) is not None:
            built = IterativeEnvironment(built, **iterative)
        if (tools := self._owner("tools", environment).tools) is not None:
            built = tools.build(built, backends)
        built.log = Log.of(log) or built.log
        return built

    def build_environments(self, backends: Backends | None = None) -> list[Environment]:
        """Every environment, with its rewards attached. This needs the judges' keys."""
        backends = backends or self.backends()
        return [self.build_environment(each, backends) for each in self.environments]

    def grading_fields(self) -> dict[str, Any]:
        """The score-affecting fields that apply to responses from a file, which needs no policy or environment."""
        fields = self.score_affecting_fields()
        return {key: fields[key] for key in ("judge", "rewards", "vetoes", "thinking", "checker")}

    def score_affecting_fields(self) -> dict[str, Any]:
        # `judge: null` differs from no `judge` key, though both hold None.
        overridden = [sorted(each.model_fields_set & set(GradingConfig.model_fields)) for each in self.task_sets]
        # Callers copy these keys into mappings of their own, where only None can match a key that a run lacks.
        unset = {
            key: None for key, default in (("thinking", "auto"), ("checker", True)) if getattr(self, key) == default
        }
        return {**super().score_affecting_fields(), **unset, "overridden": overridden}

    def _built(
        self, sections: Sequence[AnyJudgeConfig | VetoConfig], environment: EnvironmentConfig | None, backends: Backends
    ) -> list[Reward]:
        """Build the sections, and tell each the thinking format, so that it holds where there is no environment."""
        rewards: list[Reward] = [section.build(backends) for section in sections]
        for reward in rewards:
            if reward.thinking_format == "auto":
                reward.thinking_format = self.thinking_of(environment)
        return rewards

    def _owner(self, key: str, environment: EnvironmentConfig | None) -> GradingConfig:
        """The environment if it sets `key`, or else the top level."""
        return environment if environment is not None and key in environment.model_fields_set else self
