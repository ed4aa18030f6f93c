"""The `judge:` and `vetoes:` sections. A judge's keys are the arguments of its constructor."""

from collections.abc import Callable
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, TypeAlias

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Discriminator,
    SerializeAsAny,
    Tag,
    ValidationInfo,
    WithJsonSchema,
    create_model,
    field_validator,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from llenvs.config.backends import Backends, ClassifierConfig, InferenceConfig, ModelConfig
from llenvs.config.rewards import FunctionConfig, RewardConfig
from llenvs.config.section import Section, check_misspellings, folder_of
from llenvs.config.signatures import fields_for, options_of
from llenvs.core.judge import (
    GroupJudge,
    Judge,
    JudgeCascade,
    JudgeGate,
    JudgePanel,
    JudgeReward,
    PairwiseJudge,
    RewardModel,
    RubricJudge,
    StepJudge,
    TrajectoryJudge,
)
from llenvs.core.judge.calibration import Calibration
from llenvs.core.judge.methods.criteria import Criterion, as_criteria
from llenvs.core.judge.prompts.prompter import Prompter, verdict_style
from llenvs.core.judge.prompts.templates import DEFAULT_SCALE
from llenvs.core.reward import Reward, RewardFunction
from llenvs.core.veto import Veto
from llenvs.errors import InputError, check_choice
from llenvs.inference import Backend, SamplingParams

ENTRY_POINTS = "llenvs.judges"
LATE_REFERENCE = "$lateRef"
"""Stands for `$ref` while pydantic writes the JSON Schema, since it refuses a reference that it did not make."""

_KEY_OF_ARGUMENT = {"backend": "model", "sampling_params": "inference"}


class BaseJudgeConfig(Section):
    """What the sections of all judge types share. `type` picks the class, and `gate` puts a `JudgeGate` round it."""

    judge_class: ClassVar[type[Reward]]
    operational: ClassVar = frozenset({"deadline", "log", "cache"})
    excluded_keys: ClassVar[frozenset[str]] = frozenset()
    """Keys of the base classes' constructors that this type does not take."""

    if TYPE_CHECKING:  # `_section_for` adds the fields.
        type: str
        name: str
        gate: Section | None

    @field_validator("calibration", mode="before", check_fields=False)
    @classmethod
    def _read_calibration(cls, given: Any, info: ValidationInfo) -> Any:
        """Read the file now, so that a run notices when its numbers have changed."""
        setting = folder_of(info) / Path(given).expanduser() if isinstance(given, str) else given
        return Calibration.of(setting).as_values() if isinstance(given, str | dict) else given

    def _arguments(self, backends: Backends) -> dict[str, Any]:
        given = self.given()
        keys = {argument: _KEY_OF_ARGUMENT.get(argument, argument) for argument in options_of(self.judge_class)}
        return {argument: _built(given[key], backends) for argument, key in keys.items() if key in given}

    def build(self, backends: Backends) -> Reward:
        arguments, options = self._arguments(backends), options_of(self.judge_class)
        log = self.gate and arguments.pop("log", None)  # The gate's log also has the responses that it skips.
        judge = self.judge_class(**arguments)
        if "name" not in options:
            judge.name = self.name
        if self.gate is None:
            return judge
        return JudgeGate(judge, log=log, **{key: _built(value, backends) for key, value in self.gate.given().items()})

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle by the judge's class, since a generated class cannot be imported."""
        return _blank_section, (self.type, self.judge_class), self.__getstate__()


def _built(value: Any, backends: Backends) -> Any:
    """The object that a config value stands for."""
    if isinstance(value, list):
        return [_built(each, backends) for each in value]
    if isinstance(value, ModelConfig):
        return backends.get(value)
    if isinstance(value, BaseJudgeConfig):
        return value.build(backends)
    return value.build() if isinstance(value, FunctionConfig | InferenceConfig) else value


class _PointwiseConfig(BaseJudgeConfig):
    """Left unset, `score_range` is the template's own, which for most is 1 to 10."""

    score_range: tuple[float, float] | None = DEFAULT_SCALE

    @model_validator(mode="after")
    def _check_template(self) -> Self:
        given = self.given()
        Prompter(
            given.get("template", "correctness"),
            verdict_style(given.get("scoring"), given.get("verdict_format")),
            system_prompt=given.get("system_prompt"),
            score_range=given.get("score_range"),
            examples=given.get("examples", ()),
            has_extractor=bool(given.get("score_extractor")),
        )
        return self


class _RubricConfig(BaseJudgeConfig):
    criteria: Any

    @field_validator("criteria")
    @classmethod
    def _check_criteria(cls, criteria: Any) -> Any:
        if not isinstance(criteria, str):
            as_criteria(criteria)
            for each in criteria.values() if isinstance(criteria, dict) else criteria:
                for key, value in each.items() if isinstance(each, dict) else ():
                    if value is None and key not in Criterion.__annotations__:
                        raise InputError(f"A criterion has the stray key {key!r}. Put text that has a comma in quotes.")
        return criteria


_CLASSIFIER_FIELDS: dict[str, Any] = {
    key: (field.annotation, field)
    for key, field in ClassifierConfig.model_fields.items()
    if key not in ("backend", "options", "cache")
}


class _RewardModelConfig(create_model("_Classifier", __base__=BaseJudgeConfig, **_CLASSIFIER_FIELDS)):  # type: ignore[misc]
    """The model's keys stand beside the judge's, as they do in the constructor."""

    operational: ClassVar = BaseJudgeConfig.operational | ModelConfig.operational
    excluded_keys: ClassVar = frozenset({"inference", "samples"})

    def _arguments(self, backends: Backends) -> dict[str, Any]:
        given = self.given()
        keys = {key: given.pop(key) for key in _CLASSIFIER_FIELDS if key in given}
        model = ClassifierConfig.model_construct(backend="served" if self.base_url else "local", **keys)
        return {"model": backends.get(model)} | {key: given[key] for key in given if key not in ("type", "gate")}


_CHECKED_ON_LOADING: dict[str, type[BaseJudgeConfig]] = {
    "pointwise": _PointwiseConfig,
    "rubric": _RubricConfig,
    "reward_model": _RewardModelConfig,
}


class JudgeRegistry:
    """The judge types that `type:` can name: those built in, registered, or in the `llenvs.judges` entry points.

    A type is any subclass of `Reward`. Its keys are the arguments of its constructor, and of the base classes that its
    `**options` reach. Their annotations check the values, and go into the JSON Schema that `llenvs init` writes. In
    YAML, `backend` is `model`, `sampling_params` is `inference`, a reward is a judge's keys or `module:name`, and a
    function is `module:name`. An argument that YAML cannot express is left out.
    """

    def __init__(self, **built_in: type[Reward]) -> None:
        self._classes: dict[str, Any] = built_in

    def register(self, name: str, judge_class: type[Reward]) -> None:
        """Add a judge type for this process, without an entry point."""
        if not (isinstance(judge_class, type) and issubclass(judge_class, Reward)):
            raise InputError(f"The judge type {name!r} must be a subclass of Judge or Reward, not {judge_class!r:.60}.")
        if self._classes.setdefault(name, judge_class).__qualname__ != judge_class.__qualname__:
            raise InputError(
                f"The judge type {name!r} is taken by {self._classes[name].__name__}. Choose another name."
            )
        self._classes[name] = judge_class  # A notebook may define its class again.

    def names(self) -> list[str]:
        return list(dict.fromkeys([*self._classes, *entry_points(group=ENTRY_POINTS).names]))

    def section(self, name: str) -> type[BaseJudgeConfig]:
        """The model of a judge type's YAML."""
        if not isinstance(name, str) or name not in self._classes:
            check_choice("judge type", name, self.names())
            try:
                self.register(name, entry_points(group=ENTRY_POINTS)[name].load())
            except (ImportError, AttributeError) as error:
                raise InputError(f"Cannot load the judge type {name!r}: {error}. Reinstall its package.") from None
        return _section_for(name, self._classes[name])


judge_registry = JudgeRegistry(
    pointwise=JudgeReward,
    steps=StepJudge,
    trajectory=TrajectoryJudge,
    pairwise=PairwiseJudge,
    group=GroupJudge,
    rubric=RubricJudge,
    reward_model=RewardModel,
    panel=JudgePanel,
    cascade=JudgeCascade,
)


def _parse_judge(value: Any, info: ValidationInfo) -> Any:
    if not isinstance(value, dict):
        return value
    return judge_registry.section(value.get("type", "pointwise")).model_validate(value, context=info.context)


def _is_reward(value: Any) -> bool:
    """Whether a member is the user's own reward. A judge type from another package may have a `path` too."""
    return isinstance(value, str | RewardConfig) or (
        isinstance(value, dict) and "path" in value and "type" not in value
    )


AnyJudgeConfig: TypeAlias = Annotated[
    SerializeAsAny[BaseJudgeConfig],
    BeforeValidator(_parse_judge),
    WithJsonSchema({LATE_REFERENCE: "#/$defs/AnyJudgeConfig"}),
]
# Tags in angle brackets are left out of error messages.
MemberConfig: TypeAlias = Annotated[
    Annotated[AnyJudgeConfig, Tag("<judge>")] | Annotated[RewardConfig, Tag("<reward>")],
    Discriminator(lambda value: "<reward>" if _is_reward(value) else "<judge>"),
]
_SECTIONS = {Reward: MemberConfig, RewardFunction: MemberConfig, SamplingParams: InferenceConfig}
_SECTIONS |= {Backend: ModelConfig, Callable: FunctionConfig}  # type: ignore[dict-item]

_GATE_OPTIONS = {
    name: each for name, each in options_of(JudgeGate).items() if name not in ("judge", *options_of(Judge))
}
GateConfig = create_model(
    "GateConfig", __base__=Section, __doc__="The arguments of `JudgeGate`.", **fields_for(_GATE_OPTIONS, _SECTIONS)
)


@cache
def _section_for(name: str, judge_class: Any) -> type[BaseJudgeConfig]:
    """Generate the model of a judge type's YAML."""
    base = _CHECKED_ON_LOADING.get(name, BaseJudgeConfig)
    options = options_of(judge_class)
    if "backend" in options:  # It may have no annotation.
        options["backend"] = options["backend"].replace(annotation=Backend)
    fields = {_KEY_OF_ARGUMENT.get(each, each): field for each, field in fields_for(options, _SECTIONS).items()}
    fields = {"type": (Literal[name], name if name == "pointwise" else ...), **fields}
    fields |= {"gate": (GateConfig | None, None)} | ({} if "name" in fields else {"name": (str, name)})
    section = create_model(
        "JudgeConfig" if name == "pointwise" else f"{name.title().replace('_', '').replace('-', '')}Config",
        __base__=base,
        __doc__=f"The arguments of `{judge_class.__name__}`.",
        **{key: field for key, field in fields.items() if key not in (*base.model_fields, *base.excluded_keys)},
    )
    section.judge_class = judge_class
    return section


def _blank_section(name: str, judge_class: Any) -> BaseJudgeConfig:
    return object.__new__(_section_for(name, judge_class))


JudgeConfig = judge_registry.section("pointwise")


class VetoConfig(Section):
    """A judge's keys or a `module:name` reward's, with the arguments of `Veto`. A judge's `name` is `veto` if unset."""

    model_config = ConfigDict(json_schema_extra={"type": ["object", "string"], "additionalProperties": True})

    reward: SkipJsonSchema[MemberConfig]
    threshold: float = options_of(Veto)["threshold"].default
    floor: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _split_keys(cls, data: Any, info: ValidationInfo) -> Any:
        """Parse the reward's keys here, so that an error names the place where the file has them."""
        if not isinstance(data, dict | str):
            return data
        rest = {"path": data} if isinstance(data, str) else dict(data)
        check_misspellings(rest, ["threshold", "floor"])
        own = {key: rest.pop(key) for key in ("threshold", "floor") if key in rest}
        if _is_reward(rest):
            return {**own, "reward": RewardConfig.model_validate(rest, context=info.context)}
        return {**own, "reward": _parse_judge({"name": "veto", **rest}, info)}

    def build(self, backends: Backends) -> Veto:
        return Veto(_built(self.reward, backends), self.threshold, self.floor)
