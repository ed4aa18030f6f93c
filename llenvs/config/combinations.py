"""The `mixture` and `curriculum` keys of an environment."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pydantic import ConfigDict, Field, NonNegativeFloat, PositiveInt

from llenvs.config.section import Section
from llenvs.core.environment import Environment
from llenvs.errors import InputError
from llenvs.wrappers import Curriculum, Mixture

if TYPE_CHECKING:
    from llenvs.config.evaluation import EnvironmentConfig


class MixtureConfig(Section):
    """The arguments of `Mixture`. A list gives `members`, each of which may have a `weight`."""

    model_config = ConfigDict(json_schema_extra={"type": ["object", "array"]})

    members: "list[EnvironmentConfig]" = Field(min_length=1)
    weights: list[NonNegativeFloat] | None = None

    def build(self, name: str, members: Sequence[Environment]) -> Environment:
        if len(named := {member.name: member for member in members}) < len(members):
            raise InputError(f"Two members of {name} have one name. Give each its own label.")
        return Mixture(named, self.weights, name=name)


class CurriculumConfig(Section):
    """The arguments of `Curriculum`. A list gives `levels`, where a number N stands for `{level: N}` and a string for
    `{name: ...}`.
    """

    model_config = ConfigDict(json_schema_extra={"type": ["object", "array"]})

    levels: "list[EnvironmentConfig]" = Field(min_length=1)
    promote_at: float | None = None
    demote_at: float | None = None
    window: PositiveInt | None = None
    signal: str | None = None
    flat_weight: float | None = None

    def build(self, name: str, members: Sequence[Environment]) -> Environment:
        options = {key: value for key, value in self.given(excluding=["levels"]).items() if value is not None}
        return Curriculum(members, name=name, **options)


MEMBERS = {"mixture": "members", "curriculum": "levels"}


def with_members_written_out(environment: dict[str, Any]) -> dict[str, Any]:
    """An environment's keys, with those that a member does not set for itself copied into it."""
    if not (kinds := [kind for kind in MEMBERS if environment.get(kind) is not None]):
        return environment
    if len(kinds) > 1:
        raise InputError("Give mixture or curriculum. To have both, put one in the members of the other.")
    (kind,) = kinds
    key, section = MEMBERS[kind], environment[kind]
    section = dict(section) if isinstance(section, dict) else {key: section}
    if not isinstance(section.get(key), list):
        raise InputError(f"{kind} takes a list of environments, alone or as `{key}` beside its options.")
    shared = {name: value for name, value in environment.items() if name not in (kind, "label")}
    members = [each if isinstance(each, dict) else _from_shorthand(each) for each in section[key]]
    if kind == "mixture" and any("weight" in each for each in members):
        if "weights" in section:
            raise InputError("Give each member's weight, or a list of weights, and not both.")
        section["weights"] = [each.get("weight", 1) for each in members]
        members = [{name: value for name, value in each.items() if name != "weight"} for each in members]
    return {**environment, kind: {**section, key: [shared | each for each in members]}}


def _from_shorthand(member: Any) -> dict[str, Any]:
    return {"level": member} if isinstance(member, int) else {"name": member}
