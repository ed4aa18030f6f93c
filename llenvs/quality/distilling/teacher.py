"""Finding the teacher's config, and writing the config that puts the student before it."""

import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import SecretStr

from llenvs.analysis.episodes import is_store
from llenvs.config import EvalConfig, load_config
from llenvs.config.judges import judge_registry
from llenvs.config.loading import parse_config
from llenvs.config.secrets import without_secrets
from llenvs.config.section import Section
from llenvs.core.judge.prompts.templates import columns_named
from llenvs.errors import InputError
from llenvs.quality.distilling.judgments import STUDENT
from llenvs.store import connect
from llenvs.store.reading import read_meta
from llenvs.text import from_json, to_json
from llenvs.thinking import ThinkingFormat

CONFIG_FILE = "judge.yaml"
MONITORED_SHARE = 0.05
_CASCADE_KEYS = ("weight", "reward_type", "gate", "log")
"""The teacher's keys that move to the cascade which replaces it."""
_OWN_PLACEHOLDERS = ("question", "ground_truth", "response", "response_a", "response_b", "earlier_steps")


@dataclass(frozen=True)
class Teacher:
    """A judge's section of a config, as plain values with no key in them."""

    section: dict[str, Any]
    thinking: ThinkingFormat
    is_from_run: bool

    @property
    def rates_safety(self) -> bool:
        return self.section.get("template") == "safety"

    @property
    def columns(self) -> list[str]:
        """The task's columns that it or a judge inside it reads."""
        return list(_columns(self.section))


def given_teacher(config: EvalConfig, name: str) -> Teacher:
    """The config's judge of this name, or else its only judge."""
    sections = [_plain(each) for owner in (config, *config.task_sets) for each in owner.judges]
    distinct = [each for place, each in enumerate(sections) if each not in sections[:place]]
    named = [each for each in distinct if each.get("name", "judge") == name.removesuffix(".reward")] or distinct
    if len(named) != 1:
        raise InputError(f"The config has {len(named)} judges that could be {name!r}. Give one with just the teacher.")
    return Teacher(_without_student(named[0]), config.thinking, is_from_run=False)


def stored_teacher(source: str | os.PathLike[str], name: str) -> Teacher | None:
    """The judge of this name in a run's config. A log and a file have none, nor does a run whose judges vary."""
    if not is_store(source):
        return None
    with closing(connect(source)) as connection:
        stored = read_meta(connection).get("config", {})
    judges = [owner.get("judge") for owner in (stored, *stored.get("environments", ()))]
    sections = [each for judge in judges for each in (judge if isinstance(judge, list) else [judge]) if each]
    named = list({to_json(each): each for each in sections if each.get("name") == name}.values())
    if len(named) != 1:
        return None
    try:
        (section,) = parse_config({"judge": _without_defaults(named[0])}).judges
    except InputError:  # Its type is no longer installed, or an older version stored other keys.
        return None
    return Teacher(
        _without_student(_plain(section, defaults=False)), stored.get("thinking") or "auto", is_from_run=True
    )


def as_config(config: EvalConfig | str | os.PathLike[str] | None) -> EvalConfig | None:
    return config if config is None or isinstance(config, EvalConfig) else load_config(config)


def write_config(
    folder: Path, teacher: Teacher | None, weight: float, unsure: tuple[float, float], verdict: str
) -> None:
    """Write `judge.yaml`: the student and then the teacher, or the student alone if the teacher is not known."""
    student: dict[str, Any] = {"type": "reward_model", "model": "."}
    if teacher is None:
        config: dict[str, Any] = {"judge": {**student, "name": "judge", "weight": weight}}
    else:
        stage: dict[str, Any] = {**teacher.section, "name": "teacher"}
        own = {key: stage.pop(key) for key in _CASCADE_KEYS if key in stage}
        stages = [{**student, "name": STUDENT}, stage]
        if (truncated := stage.get("truncated")) is not None:
            stages[0]["truncated"] = truncated
        judge: dict[str, Any] = {"type": "cascade", "name": teacher.section.get("name", "judge"), **own}
        config = {"judge": judge | {"unsure": list(unsure), "monitor": MONITORED_SHARE, "stages": stages}}
        if teacher.thinking != "auto":
            config["thinking"] = teacher.thinking
    header = (
        f"# {' '.join(verdict.split())}\n"
        "# `model: .` is the folder that holds this file. Add your environments, other rewards and vetoes here.\n"
    )
    (folder / CONFIG_FILE).write_text(header + yaml.safe_dump(config, sort_keys=False, allow_unicode=True), "utf-8")


def _columns(section: Any) -> Iterator[str]:
    """A gate's columns do not count, since it stays in front of the student."""
    for key, value in section.items() if isinstance(section, dict) else ():
        if key in ("template", "instructions") and isinstance(value, str):
            yield from columns_named(value, _OWN_PLACEHOLDERS)
        elif key in ("criteria", "baseline") and isinstance(value, str):
            yield value
        elif key not in ("gate", "examples"):
            yield from (name for each in (value if isinstance(value, list) else [value]) for name in _columns(each))


def _without_student(section: dict[str, Any]) -> dict[str, Any]:
    """The section, or the teacher inside it if it is a cascade that `write_config` wrote."""
    match section.get("stages"):
        case [{"type": "reward_model", "name": name}, dict() as teacher] if name == STUDENT:
            outer = {key: section[key] for key in _CASCADE_KEYS if key in section}
            return {**teacher, **outer, "name": section.get("name", "judge")}
    return section


def _plain(value: Any, defaults: bool = True) -> Any:
    """A config's value as YAML would hold it. A run stores every default, and without `defaults` those are dropped."""
    if isinstance(value, list | tuple):
        return [_plain(each, defaults) for each in value]
    if not isinstance(value, Section):
        return from_json(to_json(value).encode())
    fields = type(value).model_fields
    given = {key: _plain(each, defaults) for key, each in value.given().items() if not isinstance(each, SecretStr)}
    optional = () if defaults else [key for key, each in fields.items() if not each.is_required()]
    unset = {key: _plain(fields[key].default, defaults) for key in optional}
    return without_secrets({key: each for key, each in given.items() if unset.get(key, ...) != each})


def _without_defaults(stored: Any) -> Any:
    """A stored judge without the keys that are at their defaults, some of which mean another thing when written out."""
    if isinstance(stored, list):
        return list(map(_without_defaults, stored))
    if not isinstance(stored, dict) or not {"type", "name"} <= stored.keys():
        return stored
    fields = judge_registry.section(stored["type"]).model_fields
    defaults = without_secrets({key: _plain(each.default) for key, each in fields.items() if not each.is_required()})
    return {key: _without_defaults(value) for key, value in stored.items() if defaults.get(key, ...) != value}
