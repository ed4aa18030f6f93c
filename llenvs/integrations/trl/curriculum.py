"""Letting curricula choose a TRL trainer's tasks, alike on every rank and across checkpoints."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

from llenvs.errors import InputError
from llenvs.integrations.rewarder import Rewarder
from llenvs.integrations.task_ids import is_task_id
from llenvs.integrations.trl.ranks import Ranks
from llenvs.wrappers.combination import Combination
from llenvs.wrappers.curriculum import curricula

_SAVED = "llenvs.curricula"
"""The key in `trainer_state.json`, among the callbacks' states."""


def follow_curriculum(trainer: Any) -> None:
    """Have a trainer draw its tasks from the curricula of its `make_reward`, and keep their progress in checkpoints.

    Call it once, before `train`, which refuses a curriculum otherwise. The trainer's dataset must come from
    `make_dataset`, and may be filtered or mapped. Each of its rows then stands for a task of the current level, which
    the metric `NAME/current_level` shows. The ranks pool their results after each step, and evaluation does not count.
    The loader runs with no worker processes and reads one batch ahead, so one batch after a move is still of the old
    level. Progress is saved in `trainer_state.json`, and `resume_from_checkpoint` restores it.
    """
    from transformers import TrainerCallback

    rewarders = [
        each.rewarder for each in trainer.reward_funcs if isinstance(getattr(each, "rewarder", None), Rewarder)
    ]
    environments = {env.name: env for rewarder in rewarders for env in _with_curricula(rewarder)}
    if not environments:
        raise InputError("The trainer has no curriculum to follow. Give it make_reward(curriculum) as a reward.")
    if isinstance(trainer.train_dataset, _DrawnRows):
        return
    trainer.train_dataset = _DrawnRows(trainer.train_dataset, environments)
    trainer.args.dataloader_num_workers = 0  # A worker's copy of the curriculum would never move.
    trainer.args.dataloader_persistent_workers, trainer.args.dataloader_prefetch_factor = False, None
    followed = [each for env in environments.values() for each in curricula(env)]
    for curriculum in followed:
        curriculum.progress.hosted = True

    def finished() -> list[list[Any]]:
        batches = [[each.progress.batches.pop(key) for key in list(each.progress.batches)] for each in followed]
        return [[result for batch in own for result in batch.values()] for own in batches]

    class CurriculumCallback(TrainerCallback):
        def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            for name, saved in state.stateful_callbacks.get(_SAVED, {}).items():
                if name not in environments:
                    raise InputError(f"The checkpoint holds the progress of {name}. Give the curriculum that name.")
                environments[name].load_state_dict(saved)

        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            for curriculum, *by_rank in zip(followed, *Ranks.current().gather(finished), strict=True):
                curriculum.record(list(chain(*by_rank)))
            state.stateful_callbacks[_SAVED] = {name: env.state_dict() for name, env in environments.items()}

    trainer.add_callback(CurriculumCallback())


def log_levels(rewarder: Rewarder, name: str, log_metric: Callable[[str, float], object]) -> None:
    """Log each curriculum's level in a training step, and refuse one that the trainer does not follow."""
    found = [each for env in _with_curricula(rewarder) for each in curricula(env)]
    for curriculum in found:
        if not curriculum.progress.hosted:
            raise InputError("The trainer would draw from every level. Call follow_curriculum(trainer) before train().")
        log_metric(f"{name}/current_level{f'/{curriculum.name}' * (len(found) > 1)}", curriculum.level)


def _with_curricula(rewarder: Rewarder) -> Sequence[Combination]:
    return [env for env in rewarder.tasks.environments.values() if isinstance(env, Combination) and [*curricula(env)]]


class _DrawnRows:
    """A dataset in which a row of a curriculum stands for one of its current level.

    Levels change only between steps, so all the copies of a row in a batch, on every rank, are the same task.
    """

    def __init__(self, dataset: Any, environments: dict[str, Combination]) -> None:
        if not hasattr(dataset, "__len__") or "task_id" not in dataset.column_names:
            raise InputError("A curriculum chooses among the rows of make_dataset. Pass that, with its task_id column.")
        self._dataset, self._environments = dataset, environments
        places = [each.rsplit("/", 2) if is_task_id(each) else ("", 0) for each in dataset["task_id"]]
        self._tasks = [(place[0], int(place[1])) for place in places]
        self._rows = {task: row for row, task in enumerate(self._tasks)}

    def __len__(self) -> int:
        return len(self._tasks)

    def __getitem__(self, row: int) -> Any:
        name, index = self._tasks[row]
        if (env := self._environments.get(name)) is None:
            return self._dataset[row]
        for position in chain(range(index, len(env)), range(index)):  # The dataset may leave tasks out.
            if (task := (name, env.choose(position))) in self._rows:
                return self._dataset[self._rows[task]]
        raise InputError(f"The dataset has no task of the current level of {name}. Keep some rows of every level.")
