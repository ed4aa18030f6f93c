"""The base class of every part of a config."""

import difflib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo, model_validator

from llenvs.config.changes import Fields
from llenvs.config.secrets import without_secrets
from llenvs.errors import check_choice, unknown


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, hide_input_in_errors=True
    )
    operational: ClassVar[frozenset[str]] = frozenset()
    """Fields that cannot change a score, so a run may be resumed with other values."""

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        keys = data if isinstance(data, dict) else ()
        if cls.model_config.get("extra") == "allow":
            check_misspellings(keys, cls.model_fields)
        else:
            for key in keys:
                check_choice("key", key, cls.model_fields)
        return data

    def given(self, *, excluding: Collection[str] = ()) -> dict[str, Any]:
        """The keys that the file sets, so that the others keep the defaults of the object built from them."""
        return {name: value for name, value in self if name in self.model_fields_set and name not in excluding}

    def score_affecting_fields(self) -> dict[str, Any]:
        """Every field that can change a score, as plain values with no secret. A run stores them, to compare later."""
        values = {name: _plain(value) for name, value in self if name not in self.operational}
        defaults = {name: _plain(field.default) for name, field in type(self).model_fields.items()}
        at_default = {name for name in values.keys() & defaults if values[name] == defaults[name]}
        return Fields(without_secrets(values), at_default)

    def __repr_args__(self) -> Any:
        return without_secrets(dict(super().__repr_args__())).items()


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, dict):
        return {key: _plain(value[key]) for key in sorted(value, key=str)}
    return value.score_affecting_fields() if isinstance(value, Section) else value


def check_misspellings(keys: Iterable[Any], known: Collection[str]) -> None:
    """Refuse a key that is nearly one of `known`. This is for sections that pass their other keys on."""
    for key in keys:
        near = difflib.get_close_matches(str(key).lower(), known, cutoff=0.75)
        if key not in known and near and abs(len(near[0]) - len(str(key))) < 2:
            raise unknown("key", key, known)


def folder_of(info: ValidationInfo) -> Path:
    """The folder that holds the config file."""
    return Path((info.context or {}).get("folder", ".")).absolute()


def beside_config(name: str, info: ValidationInfo) -> str:
    """`name`, or its full path if it is a relative path to something beside the config."""
    path = folder_of(info) / name
    return str(path) if ("." in name or "/" in name) and path.exists() else name


NameOrPath = Annotated[str, AfterValidator(beside_config)]
