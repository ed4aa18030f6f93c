"""Procedural tasks from reasoning-gym, graded by checkers that never execute the answer.

A task depends only on the dataset, its options, the seed and the index, in any process and at any `size`. Its seed is a
hash of those, so the tasks are not the ones that `reasoning_gym.create_dataset` gives for the same seed.

Global random state and stdout are left alone. The twelve datasets that would disturb them, or that depend on the hash
seed or NumPy's print settings, make their tasks in a worker process, so their first `reset` waits for it to start.

`state.hidden.row` holds `question`, `answer`, `metadata`, `dataset`, `level` and `part` (the place in a mix). Its
`metadata` can hold a solution. In puzzles with many solutions, such as `countdown`, the reference is one of them, and a
judge is told so. `boxnet`, `graph_color`, `propositional_logic`, `rubiks_cube` and `rush_hour` have no reference.
"""

import sys
from typing import Any

from llenvs.adapters.reasoning_gym.generation import check_splittable
from llenvs.adapters.reasoning_gym.recipes import COMPOSITE, dataset_names, read_mix, read_recipe
from llenvs.adapters.reasoning_gym.reward import Correctness
from llenvs.adapters.reasoning_gym.tasks import ReasoningGymTasks
from llenvs.adapters.splits import SPLITS
from llenvs.errors import InputError, check_choice, check_count


def names() -> list[str]:
    return [*dataset_names(), COMPOSITE]


def load(
    name: str,
    *,
    size: int = 500,
    seed: int = 0,
    split: str | None = None,
    checker: bool = True,
    partial_credit: bool = False,
    **options: Any,
) -> ReasoningGymTasks:
    """Load `size` tasks of the dataset `name`. Each is made at `reset`, so a large size costs nothing.

    Args:
        seed: Any whole number from 0. Two seeds give unrelated tasks, which a small dataset still repeats by chance.
        split: `train` or `test`. A hash of its text puts each question in one of them, a fifth in `test`, and a task is
            drawn again until it falls in its split. So a test task takes five times as long to make, and two wordings
            of one problem are two questions. A dataset that shows fewer than 200 distinct questions is refused:
            `tower_of_hanoi`, and at level 0 `coin_flip`, `jugs`, `leg_counting`, `n_queens`, `products` and
            `propositional_logic`. Finding that out takes at least 30 draws, which is minutes for `knight_swap` at level
            0.
        checker: False leaves out the `correctness` signal. Judges still see the reference.
        partial_credit: Pay a wrong answer the library's own score, computed in a worker with a time limit. Such scores
            are easy to game: `142` earns 0.67 against `42`. A wrong answer still earns 0 if it is empty, if the library
            would pay it in full, or if its scorer would execute it.
        level: A curriculum level from 0, or one for each attribute, as in `{num_animals: 2}`. A level past the top
            means the top. `acre`, `gsm_symbolic` and `list_functions` have no levels.
        datasets: The parts of a `composite`: names, a mapping from names to weights, or dicts with a `name`, a `weight`
            and options, which may be under `config`. A dataset may appear twice.
        options: Any other option is a field of the dataset's own configuration, and wins over `level`.
    """
    if not isinstance(name, str) or {".", "/"} & set(name):
        raise InputError(f"{name!r:.60} is no reasoning_gym task. For your own rows, set the adapter to huggingface.")
    check_choice("environment", name, names())
    for option, value in [("checker", checker), ("partial_credit", partial_credit)]:
        if not isinstance(value, bool):
            raise InputError(f"{option} must be true or false, not {value!r}.")
    if partial_credit and not checker:
        raise InputError("checker=False leaves no use for partial_credit. Leave out one.")
    recipes = tuple(read_mix(options) if name == COMPOSITE else [read_recipe(name, options)])
    size = min(check_count("size", size), sys.maxsize)  # The most that `len` can give.
    if split is not None:
        check_choice("split", split, SPLITS)
        for recipe in recipes:
            check_splittable(recipe)
    rewards = (Correctness(recipes, partial_credit),) if checker else ()
    return ReasoningGymTasks(name, recipes, size, check_count("seed", seed, 0), rewards, split)
