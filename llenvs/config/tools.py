"""The `tools:` section, which makes each environment a `ToolEnvironment`."""

from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from llenvs.agents import MCPServer, SimulatedUser, ToolEnvironment, python_tool
from llenvs.config.backends import Backends, InferenceConfig, ModelConfig
from llenvs.config.rewards import FunctionConfig
from llenvs.config.section import Section, folder_of
from llenvs.core.environment import Environment


class ToolConfig(FunctionConfig):
    """A function named as `module:name`, or `python` for the tool that runs code in a sandbox."""

    @field_validator("path")
    @classmethod
    def _check_path(cls, path: str) -> str:
        return path if path == "python" else super()._check_path(path)

    def build(self) -> Any:
        return python_tool() if self.path == "python" else super().build()


class MCPConfig(Section):
    """The arguments of `MCPServer`. A command runs in the config's folder. A run stores no `url`, `env` or `headers`.

    To serve the world of `llenvs init agent` this way, replace its `world:` with `mcp: {command: python library.py,
    reset_tool: reset, snapshot_tool: snapshot}`.
    """

    command: str | list[str] | None = None
    url: str | None = Field(default=None, exclude=True, repr=False)
    env: dict[str, str] | None = Field(default=None, exclude=True, repr=False)
    headers: dict[str, str] | None = Field(default=None, exclude=True, repr=False)
    shared: bool = False
    reset_tool: str | None = None
    snapshot_tool: str | None = None

    operational: ClassVar = frozenset({"url", "env", "headers"})  # They may hold keys, so a run must not store them.
    _folder: Path = PrivateAttr(Path())

    @model_validator(mode="after")
    def _note_folder(self, info: ValidationInfo) -> Self:
        self._folder = folder_of(info)
        return self

    def build(self) -> MCPServer:
        return MCPServer(**self.given(), cwd=self._folder)


class UserConfig(Section):
    """The model that plays the user, and the column that holds its instruction."""

    model: ModelConfig
    inference: InferenceConfig = InferenceConfig()
    column: str | None = None

    def build(self, backends: Backends) -> SimulatedUser:
        return SimulatedUser(backends.get(self.model), self.column, self.inference.build())


class ToolsConfig(Section):
    """The arguments of `ToolEnvironment`, with Python objects named as `module:name`. A list gives `functions`.

    It goes at the top level or in one environment. `--dry-run` calls no tool, and its upper bound has the agent use
    every turn, each with one call and a result of full length.
    """

    model_config = ConfigDict(json_schema_extra={"type": ["object", "array"]})

    functions: list[ToolConfig] = []
    world: FunctionConfig | None = None
    mcp: list[MCPConfig] | MCPConfig = []
    user: UserConfig | None = None
    health_check: FunctionConfig | None = None
    max_turns: PositiveInt | None = None
    turn_cost: NonNegativeFloat | None = None
    call_cost: NonNegativeFloat | None = None
    timeout: PositiveFloat | None = None
    retries: NonNegativeInt | None = None
    max_calls: PositiveInt | None = None
    max_result_chars: PositiveInt | None = None

    operational: ClassVar = frozenset({"retries"})

    @model_validator(mode="before")
    @classmethod
    def _from_functions_alone(cls, data: Any) -> Any:
        return {"functions": data} if isinstance(data, list) else data

    def build(self, inner: Environment, backends: Backends) -> ToolEnvironment:
        given = self.given(excluding=("functions", "mcp", "user")).items()
        options = {key: value.build() if isinstance(value, FunctionConfig) else value for key, value in given}
        servers = self.mcp if isinstance(self.mcp, list) else [self.mcp]
        return ToolEnvironment(
            inner,
            [*(each.build() for each in self.functions), *(each.build() for each in servers)],
            user=self.user.build(backends) if self.user else None,
            **{key: value for key, value in options.items() if value is not None},
        )
