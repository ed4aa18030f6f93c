"""Models and their sampling parameters."""

import dataclasses
from importlib.metadata import entry_points
from typing import Any, ClassVar, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, SecretStr, field_validator, model_validator

from llenvs.config.section import NameOrPath, Section
from llenvs.errors import InputError, check_choice
from llenvs.inference import Backend, Budget, Prices, SamplingParams
from llenvs.inference.backends.classifier import classifier_backend
from llenvs.inference.dispatcher import Traffic

_LOCAL_KEYS = ("device", "dtype", "batch_size", "batch_tokens", "max_context")
_SERVER_KEYS = ("base_url", "api_key", "api_key_env")
_TRAFFIC_KEYS = [field.name for field in dataclasses.fields(Traffic)]


class InferenceConfig(Section):
    """The fields of `SamplingParams`."""

    temperature: NonNegativeFloat | None = 0.0
    max_tokens: PositiveInt = 512
    top_p: float | None = Field(default=None, gt=0, le=1)
    stop: list[str] | str = []
    seed: int | None = None
    reasoning_effort: str | None = None
    extra_body: dict[str, Any] | None = None

    def build(self) -> SamplingParams:
        return SamplingParams(**dict(self))


class PricesConfig(Section):
    """Dollars for a million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cache_read: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None


class ModelConfig(Section):
    """A backend and its arguments. `options` holds those of a backend from another package."""

    backend: str = "openai"
    model: NameOrPath
    base_url: str | list[str] | None = None
    api_key: SecretStr | None = Field(default=None, exclude=True, repr=False)
    api_key_env: str | None = None
    max_concurrency: PositiveInt | None = None
    timeout: PositiveFloat | None = None
    max_retries: int | None = Field(default=None, ge=0)
    outage_wait: NonNegativeFloat | None = None
    requests_per_minute: PositiveFloat | None = None
    tokens_per_minute: PositiveFloat | None = None
    hedge: bool | None = None
    cache: bool | str | None = Field(default=None, union_mode="left_to_right")
    prices: PricesConfig | None = None
    device: str | None = None
    dtype: str | None = None
    batch_size: PositiveInt | None = None
    batch_tokens: PositiveInt | None = None
    max_context: PositiveInt | None = None
    options: dict[str, Any] = {}

    operational: ClassVar = frozenset(
        {*_TRAFFIC_KEYS, "api_key", "api_key_env", "cache", "prices", "device", "batch_size", "batch_tokens"}
    )

    @field_validator("backend")
    @classmethod
    def _check_backend(cls, name: str) -> str:
        check_choice("backend", name, entry_points(group="llenvs.backends").names)
        return name

    @model_validator(mode="after")
    def _check_keys_apply(self) -> Self:
        # max_concurrency and timeout are accepted everywhere, so that a config can switch backend by one line.
        foreign = {"local": _SERVER_KEYS, "openai": _LOCAL_KEYS, "anthropic": _LOCAL_KEYS}.get(self.backend, ())
        for key in foreign:
            if getattr(self, key) is not None:
                raise InputError(f"{key} does not apply to the {self.backend} backend. Leave it out.")
        return self

    def _arguments(self) -> dict[str, Any]:
        arguments = {name: value for name, value in self if value is not None and name not in ("backend", "options")}
        if self.api_key is not None:
            arguments["api_key"] = self.api_key.get_secret_value()
        if self.prices is not None:
            arguments["prices"] = Prices(**dict(self.prices))
        return arguments

    def build(self, budget: Budget | None = None) -> Backend:
        arguments = self._arguments()
        if self.backend == "local":
            arguments = {name: value for name, value in arguments.items() if name not in _TRAFFIC_KEYS}
            arguments.setdefault("batch_size", self.max_concurrency)
        if budget is not None:
            arguments["budget"] = budget
        backend: Backend = entry_points(group="llenvs.backends")[self.backend].load()(**arguments, **self.options)
        return backend


class ClassifierConfig(ModelConfig):
    """The keys of a `reward_model` judge that describe its model."""

    label: int | str | None = None
    tokenizer: NameOrPath | None = None

    def build(self, budget: Budget | None = None) -> Backend:
        return classifier_backend(**self._arguments(), budget=budget if self.prices else None)


class Backends:
    """Builds each distinct model once, so that its judges share a cache, and puts them all under one budget."""

    def __init__(self, budget: Budget | None = None) -> None:
        self.budget = budget
        self._built: list[tuple[ModelConfig, Backend]] = []

    def get(self, config: ModelConfig) -> Backend:
        for known, backend in self._built:
            if known == config:
                return backend
        self._built.append((config, config.build(self.budget)))
        return self._built[-1][1]

    def all(self) -> list[Backend]:
        return [backend for _, backend in self._built]
