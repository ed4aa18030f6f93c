"""Procedural tasks from reasoning-gym, graded by checkers that never execute the answer."""

from typing import Any

from llenvs.adapters.reasoning_gym.recipes import COMPOSITE, dataset_names, read_mix, read_recipe, whole_number
from llenvs.adapters.reasoning_gym.tasks import ReasoningGymTasks
from llenvs.errors import InputError, check_choice


def names() -> list[str]:
    return [*dataset_names(), COMPOSITE]


def load(
    name: str, *, size: int = 500, seed: int = 0, partial_credit: bool = False, **options: Any
) -> ReasoningGymTasks:
    """`size` tasks of the dataset `name`. `options` are the dataset's own and `level`, or a composite's `datasets`."""
    check_choice("environment", name, names())
    if not isinstance(partial_credit, bool):
        raise InputError(f"partial_credit must be true or false, not {partial_credit!r}.")
    recipes = read_mix(options) if name == COMPOSITE else [read_recipe(name, options)]
    return ReasoningGymTasks(name, recipes, whole_number("size", size, 1), whole_number("seed", seed), partial_credit)
