"""What every part of a config shares."""

import difflib
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo, model_validator

from llenvs.errors import unknown


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, hide_input_in_errors=True
    )
    operational: ClassVar[frozenset[str]] = frozenset()
    """Fields that cannot change a score, so a run may be resumed with other values."""

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        # Where other keys are passed on, only a near miss of ours is surely a mistake.
        passed_on = cls.model_config.get("extra") == "allow"
        for key in data if isinstance(data, dict) else ():
            near = difflib.get_close_matches(str(key).lower(), cls.model_fields, cutoff=0.75)
            if key not in cls.model_fields and (not passed_on or (near and abs(len(near[0]) - len(str(key))) < 2)):
                raise unknown("key", key, cls.model_fields)
        return data

    def given(self, *, excluding: tuple[str, ...] = ()) -> dict[str, Any]:
        """The keys that the file sets, so that the others keep the defaults of the object built from them."""
        return {name: value for name, value in self if name in self.model_fields_set and name not in excluding}

    def essence(self) -> dict[str, Any]:
        """All that decides the scores, as plain values."""
        return {name: _essence(value) for name, value in self if name not in self.operational}


def _essence(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_essence(each) for each in value]
    if isinstance(value, dict):
        return {key: _essence(value[key]) for key in sorted(value, key=str)}
    return value.essence() if isinstance(value, Section) else value


def folder_of(info: ValidationInfo) -> Path:
    """The folder that holds the config file."""
    return Path((info.context or {}).get("folder", ".")).absolute()


def beside_config(name: str, info: ValidationInfo) -> str:
    """`name`, or its full path if it is a relative path to something beside the config."""
    path = folder_of(info) / name
    return str(path) if ("." in name or "/" in name) and path.exists() else name


NameOrPath = Annotated[str, AfterValidator(beside_config)]
