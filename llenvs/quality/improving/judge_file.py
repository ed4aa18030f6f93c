"""The user's config file: finding its judge, building variants of that, and writing the file again."""

import copy
import io
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString

from llenvs.config import Backends, ModelConfig, load_config, parse_config
from llenvs.core.judge import StepJudge, TrajectoryJudge
from llenvs.core.judge.prompts.builtin import SYSTEM_PROMPT
from llenvs.core.reward import Reward
from llenvs.errors import InputError, check_choice
from llenvs.files.yaml_file import read_yaml
from llenvs.quality.calibration.items import Example
from llenvs.runs.reward_code import code_digests
from llenvs.text import digest, to_json

Keys = tuple[str | int, ...]

_HOLD_JUDGES = ("judge", "judges", "stages", "vetoes")
_HOLD_ENVIRONMENTS = ("environments", "mixture", "members", "curriculum", "levels")


@dataclass(frozen=True)
class Candidate:
    """A change to the judge. The default is the judge as it is."""

    instructions: str | None = None
    """Replaces the user's `system_prompt`."""
    examples: tuple[Example, ...] = ()
    """Follow those that the judge has."""


class JudgeFile:
    """A config file, and the judge in it that is called `name`. The name is needed only if there are several."""

    def __init__(self, path: str | os.PathLike[str], name: str | None) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"config must be the path of a YAML file, not {path!r:.60}.")
        self.path = Path(path).expanduser()
        self.budget = load_config(path).budget
        self._data, self._text = read_yaml(path, "config"), self.path.read_bytes()
        self._folder = (self.path.parent / Path(self._data.get("base_folder") or "").expanduser()).resolve()
        self._keys, self.name = self._find(name)
        self._section: dict[str, Any] = _at(self._data, self._keys)
        self.instructions = str(self._section.get("system_prompt") or "").removeprefix(SYSTEM_PROMPT).strip()
        self.is_calibrated = any(each.get("calibration") for each in (*self._parents(), self._section))
        self.is_part = bool(self._section.get("gate") or {"judges", "stages"} & {*self._keys})
        section = self._parsed(Candidate()).judges[0]
        self._options, self._class = type(section).model_fields, section.judge_class
        self.model: ModelConfig = section.given()["model"]

    @property
    def takes_instructions(self) -> bool:
        return "system_prompt" in self._options

    @property
    def takes_examples(self) -> bool:
        """Whether a labelled response can be an example. Judges of steps and of trajectories ask other questions."""
        return "examples" in self._options and not issubclass(self._class, StepJudge | TrajectoryJudge)

    def changes(self, candidate: Candidate) -> dict[str, Any]:
        """The keys that the candidate sets in the judge's section."""
        changes: dict[str, Any] = {}
        if candidate.instructions is not None:
            # A system prompt is never filled as a template is, so braces in the instructions stay text.
            changes["system_prompt"] = f"{SYSTEM_PROMPT}\n\n{candidate.instructions}"
        if candidate.examples:
            changes["examples"] = [*(self._section.get("examples") or ()), *candidate.examples]
        return changes

    def build(self, candidate: Candidate, backends: Backends) -> tuple[Reward, str]:
        """The candidate as a judge, and a digest of all that decides its scores."""
        config = self._parsed(candidate)
        (judge,), fields = config.build_judges(backends=backends), config.grading_fields()
        return judge, digest(to_json([fields, code_digests(fields)]))

    def write(self, candidate: Candidate, out: Path) -> None:
        """Write the whole config with the candidate in it. It may hold a key, so it gets the original's permissions."""
        edits = [(self._keys, key, value) for key, value in self.changes(candidate).items()]
        if out.parent.resolve() != self._folder or "base_folder" in self._data:
            edits.append(((), "base_folder", os.path.relpath(self._folder, out.parent.resolve())))
        wanted = copy.deepcopy(self._data)
        for keys, key, value in edits:
            _at(wanted, keys)[key] = value
        text = yaml.safe_dump(wanted, sort_keys=False, allow_unicode=True, width=120)
        with suppress(YAMLError, yaml.YAMLError):
            # An edit in place also changes any section that merges this one in, so the result is checked.
            if yaml.safe_load(commented := self._edited(edits)) == wanted:
                text = commented
        out.touch(0o600)
        out.write_text(text, encoding="utf-8")
        shutil.copymode(self.path, out)

    def _edited(self, edits: Sequence[tuple[Keys, str, Any]]) -> str:
        """The file's text with the edits, and with its comments, anchors and order."""
        editor, written = YAML(), io.StringIO()
        editor.preserve_quotes, editor.width = True, 1_000_000
        editor.indent(mapping=2, sequence=4, offset=2)
        document = editor.load(self._text)
        for keys, key, value in edits:
            for depth in range(len(keys) + 1):
                _at(document, keys[:depth]).fa.set_block_style()
            section = _at(document, keys)
            if isinstance(own := section.get(key), list):  # The user's examples keep their comments.
                section[key] = [*own, *_styled(value[len(own) :])]
            elif key in section:
                section[key] = _styled(value)
            else:  # Not at the end, where it would follow the comment that opens the next section.
                section.insert(len(section) - 1, key, _styled(value))
        editor.dump(document, written)
        return written.getvalue()

    def _parsed(self, candidate: Candidate) -> Any:
        """A config of the candidate alone, which no gate skips and no log records."""
        own = {key: value for key, value in self._section.items() if key not in ("gate", "log")}
        if "vetoes" in self._keys[-2:]:
            own = {key: value for key, value in own.items() if key not in ("threshold", "floor")} | {"name": self.name}
        thinking = [each["thinking"] for each in self._parents() if "thinking" in each] or ["auto"]
        return parse_config({"judge": own | self.changes(candidate), "thinking": thinking[-1]}, self._folder)

    def _parents(self) -> list[dict[str, Any]]:
        parents = (_at(self._data, self._keys[:depth]) for depth in range(len(self._keys)))
        return [each for each in parents if isinstance(each, dict)]

    def _find(self, name: str | None) -> tuple[Keys, str]:
        found = {}
        for keys in _model_judges(self._data, ()):
            section = _at(self._data, keys)  # By identity, since YAML's aliases put one section in several places.
            found[id(section)] = keys, str(section.get("name", "veto" if "vetoes" in keys[-2:] else "judge"))
        names = [each for _, each in found.values()]
        if not names:
            raise InputError(f"{self.path} has no judge with a prompt to improve. Add one under `judge:`.")
        if name is not None:
            check_choice("judge", name, names)
        elif len(set(names)) > 1:
            raise InputError(f"{self.path} has the judges {', '.join(dict.fromkeys(names))}. Pick one with --judge.")
        first, *others = (each for each in found.values() if name in (None, each[1]))
        if others:
            raise InputError(f"{self.path} has several judges named {first[1]!r}. Give each its own name.")
        return first


def _model_judges(value: Any, keys: Keys, is_judge: bool = False) -> Iterator[Keys]:
    """Where the judges that ask a model are, also in panels, cascades, vetoes and environments."""
    if isinstance(value, list):
        for place, each in enumerate(value):
            yield from _model_judges(each, (*keys, place), is_judge)
    elif isinstance(value, dict):
        if is_judge and isinstance(value.get("model"), dict):
            yield keys
        for key in (*_HOLD_JUDGES, *_HOLD_ENVIRONMENTS):
            yield from _model_judges(value.get(key), (*keys, key), key in _HOLD_JUDGES)


def _at(data: Any, keys: Keys) -> Any:
    return reduce(getitem, keys, data)


def _styled(value: Any) -> Any:
    """The value with its text quoted or in a block, so that no YAML reader takes "no" or "1:30" for something else."""
    if isinstance(value, dict):
        return {key: _styled(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_styled, value))
    if not isinstance(value, str):
        return value
    is_block = "\n" in value and value == value.strip() and value.replace("\n", "").isprintable()
    return LiteralScalarString(value) if is_block else DoubleQuotedScalarString(value)
