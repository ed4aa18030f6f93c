"""The `rewards:` section: the user's own Python rewards."""

import filecmp
import importlib
import inspect
import pkgutil
import re
import sys
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import ConfigDict, PositiveInt, PrivateAttr, ValidationInfo, field_validator, model_validator

from llenvs.config.section import Section, folder_of
from llenvs.core.adapted import AdaptedReward
from llenvs.core.function_reward import FunctionReward
from llenvs.core.reward import Reward, RewardFunction
from llenvs.core.signal import RewardType
from llenvs.errors import InputError, checked_range, unknown


class FunctionConfig(Section):
    """One of the user's functions, named as `module:name`. Nothing is imported until `build`."""

    model_config = ConfigDict(json_schema_extra={"type": ["object", "string"]})

    path: str

    _folder: Path = PrivateAttr(Path())

    @model_validator(mode="before")
    @classmethod
    def _from_path_alone(cls, data: Any) -> Any:
        return {"path": data} if isinstance(data, str) else data

    @field_validator("path")
    @classmethod
    def _check_path(cls, path: str) -> str:
        if not re.fullmatch(r"\w[\w.]*:\w[\w.]*", path):
            raise InputError(f"Python code is named as module:name, such as my_rewards:brevity, not {path!r}.")
        return path

    @model_validator(mode="after")
    def _note_folder(self, info: ValidationInfo) -> Self:
        self._folder = folder_of(info)
        return self

    def build(self) -> Any:
        """Import what `path` names."""
        # The folders stay on the path, since unpickling the reward in a worker imports its module again.
        sys.path += [folder for folder in map(str, (self._folder, Path.cwd())) if folder not in sys.path]
        importlib.invalidate_caches()
        try:
            self._check_origin()
            return pkgutil.resolve_name(self.path)
        except ImportError as error:
            raise InputError(f"Cannot import {self.path}: {error}. Put its module beside the config.") from None
        except AttributeError as error:
            if error.name is None or error.name not in self.path:
                raise
            names = [name for name in dir(error.obj) if not name.startswith("_")]
            raise unknown(f"reward in {self.path.partition(':')[0]}", error.name, names) from None

    def _check_origin(self) -> None:
        """Raise if Python would use another module of the same name, such as another config's `rewards.py`."""
        module = self.path.partition(":")[0]
        beside = self._folder / f"{module.replace('.', '/')}.py"
        if beside.is_file():
            found = getattr(importlib.import_module(module), "__file__", None)
            if found is None or not filecmp.cmp(found, beside, shallow=False):
                raise InputError(f"Python takes {module!r} to be {found or 'a built-in'}, not {beside}. Rename one.")


class RewardConfig(FunctionConfig):
    """A function, a reward class or a reward object, named as `module:name`. The module may lie beside the config.

    `args` are arguments for the class, or further ones for the function. `name`, `weight` and `reward_type` replace the
    reward's own. `bounds` are its lowest and highest rewards, which a veto needs. `public_feedback` shows an agent its
    feedback unredacted. With `threads`, a blocking function runs on that many rows at once.
    """

    args: dict[str, Any] = {}
    name: str | None = None
    weight: float | None = None
    reward_type: str | None = None
    threads: PositiveInt = 1
    bounds: tuple[float, float] | None = None
    public_feedback: bool | None = None

    operational: ClassVar = frozenset({"threads"})

    @field_validator("bounds", mode="before")
    @classmethod
    def _check_bounds(cls, ends: Any) -> Any:
        return None if ends is None else checked_range("bounds", ends)

    def build(self) -> Reward:
        reward = self._instance()
        overrides = self.name, self.reward_type, self.weight, self.bounds, self.public_feedback
        if isinstance(reward, Reward) and all(each is None for each in overrides):
            return reward
        reward_type = None if self.reward_type is None else RewardType(self.reward_type)
        adapted = AdaptedReward(reward, self.name, reward_type, self.weight)
        adapted.bounds = self.bounds or adapted.bounds
        if self.public_feedback is not None:
            adapted.public_feedback = self.public_feedback
        return adapted

    def _instance(self) -> RewardFunction:
        target, args = super().build(), self.args
        if inspect.isclass(target):
            try:
                inspect.signature(target).bind(**args)
            except TypeError as error:
                raise InputError(f"The args do not fit {self.path}: {error}.") from None
            target, args = target(**args), {}
        if isinstance(target, RewardFunction):
            if args:
                raise InputError(f"{self.path} is already built, so it takes no args.")
            return target
        if not callable(target):
            raise InputError(f"{self.path} is no reward. Name a function, or a class with compute.")
        return FunctionReward(target, args=args, threads=self.threads)
