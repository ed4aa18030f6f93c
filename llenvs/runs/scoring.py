"""`llenvs score`: grade the responses in a file, or in a run."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from pathlib import Path
from typing import Any

from llenvs.adapters.layout import find_layout
from llenvs.analysis.episodes import is_store
from llenvs.analysis.summary import Summary, flag_low_scores
from llenvs.analysis.tasks import episode_name
from llenvs.answers import AnswerReward
from llenvs.config import Backends, EvalConfig, load_config
from llenvs.core.inputs import in_sample, response_key
from llenvs.core.labels import row_labels
from llenvs.core.records import step_record
from llenvs.core.reward import any_needs_groups
from llenvs.core.state import State
from llenvs.core.tasks import Task, TaskEnvironment
from llenvs.errors import InputError, check_choice
from llenvs.files import read_rows
from llenvs.runs.batched import BatchEngine
from llenvs.runs.bulk_checker import FEWEST_ROWS, BulkAnswerReward
from llenvs.runs.engine import Executor, Observer, play_jobs
from llenvs.runs.episodes import Consecutive, Job, Played
from llenvs.runs.folder import file_digest
from llenvs.runs.rescoring import copy_labels, stored_jobs
from llenvs.runs.response_files import Columns as Columns
from llenvs.runs.response_files import ResponseFile
from llenvs.store.schema import locate
from llenvs.text import digest
from llenvs.thinking import ThinkingFormat, checked_format

_READING_OPTIONS, _CHECKER_OPTIONS = ("column_names", "sheet"), ("extractor", "comparison")
_LAYOUT_OPTIONS = signature(find_layout).parameters.keys() - {"rows", "question_column", "answer_column", "answered"}


class ResponseEnvironment(TaskEnvironment):
    """A file's rows. Each is a task of its own, but for a group judge the rows with one question are a group."""

    tasks: ResponseFile

    @cached_property
    def grouped(self) -> bool:
        return any_needs_groups(self.rewards)

    def start(self, task_index: int) -> State:
        return self.first_state(self.tasks[task_index], {})

    def first_state(self, task: Task, labels: Mapping[str, Any]) -> State:
        own = row_labels(task.hidden.row, self.tag_columns)
        if self.grouped:
            own["group"] = digest(task.observation.question)[:16]
        return State(task.observation, task.hidden, {**own, **labels})


@dataclass(frozen=True)
class _FileJob(Job):
    """Grades a file's rows in bulk. Each episode is one turn that is already written, so nothing is stepped."""

    env: ResponseEnvironment

    async def first_states(self, episodes: Sequence[int]) -> list[State]:
        name = self.env.name
        return [
            self.env.first_state(
                task, {"environment": name, "task_index": row, "episode": episode_name(name, row, 0), "sample": 0}
            )
            for row, task in zip(episodes, self.env.tasks.take(episodes), strict=True)
        ]

    async def play_from(self, states: Sequence[State]) -> Played:
        pairs = zip(states, await self.respond(states), strict=True)
        actions = [reply.action.split_thinking(self.env.thinking, state.observation.prompt) for state, reply in pairs]
        bundles = await self.env.grade(states, actions)
        steps = zip(states, actions, bundles, strict=True)
        return [step_record(state, action, own, own.total, True, own.failed) for state, action, own in steps], bundles


def score_file(
    path: str | os.PathLike[str],
    config: EvalConfig | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    columns: Columns = Columns(),
    sample: float = 1.0,
    flag_below: float | None = None,
    tag_columns: Sequence[str] = (),
    thinking: ThinkingFormat | None = None,
    batch: bool = False,
    place: Executor | None = None,
    observers: Sequence[Observer] = (),
    **options: Any,
) -> Summary:
    """Grade each row's response with the config's top-level judges and rewards, into the run folder `out`.

    Rows with a reference also get the `correctness` signal, unless the config says `checker: false`. A response may be
    text or a list of chat messages. With no response column, each conversation in `messages` is split: the turns
    before the assistant's first are the question, and the rest are the response. A `tools` column holds the task's
    tool schemas, as a list or its JSON. A row whose `finish_reason` is `length` counts as cut off.

    When a run or a log is judged again, the config's judges replace its own, a `RemoteReward` among them, and its other
    signals are kept, as are a tool episode's costs. A judge that served as a veto is kept too, unless the config has
    `vetoes` of its own, which may be empty. Of a refinement episode the last draft is judged, as one turn with no turn
    cost. A group judge ranks the responses to one question, and in a training log those of one step and group. A store
    keeps no task's other columns, so a template or a reward that reads them needs the environment in the config.

    Args:
        path: A file of rows. It may also be a run or a log, whose responses are then judged again, with their
            thinking split as it was then unless a format is named.
        columns: The question, response and reference columns. Those left out are inferred.
        sample: The share of rows to grade, the same ones every time. The others stay unscored.
        flag_below: The summary lists the rows whose reward is lower.
        tag_columns: Columns to break the figures down by, besides the usual ones.
        thinking: How the responses mark their thinking, in place of the config's `thinking`.
        batch: Send the calls through the providers' Batch APIs.
        options: The options of a task file: `context_columns`, `choices_column`, `answer_format`, `prompt_template`,
            `system_prompt`, `final_turn`, `decimal_mark`, `date_order`, `column_names`, `sheet`, `extractor` and
            `comparison`. Context is shown only if it is named, since an unknown column might be a response.
    """
    options = checked_options(options)
    config = with_thinking(config if isinstance(config, EvalConfig) else load_config(config), thinking)
    backends, inputs = config.backends(), config.grading_fields()
    if stored := is_store(path):
        if columns != Columns() or tag_columns or options:
            raise InputError(f"{path} is a run, which has no columns to choose. Leave them out.")
        if locate(path).resolve() == locate(out).resolve():
            raise InputError(f"{out} is the run itself, whose scores would be lost. Choose a new folder with --out.")
        jobs, inputs["source run"] = stored_jobs(path, config, backends, sample)
        inputs["environments"] = config.score_affecting_fields()["environments"]
    else:
        jobs = [make_job(path, config, backends, columns, sample, tag_columns, **options)]
        inputs["data file"] = file_digest(path)
        inputs |= {"tag columns": list(tag_columns)} if tag_columns else {}  # Stored rows would lack a new one.
        inputs |= {"file options": options} if options else {}
    summary = play_jobs(
        jobs,
        out,
        {**inputs, "columns": columns, "sample": sample},
        budget=backends.budget,
        max_failure_rate=config.max_failure_rate,
        observers=observers,
        engine_class=BatchEngine if batch else None,
        place=place,
    )
    if stored:
        copy_labels(path, out)
    if flag_below is not None:
        summary["flagged"] = flag_low_scores(out, flag_below)
    return summary


def with_thinking(config: EvalConfig, thinking: str | None) -> EvalConfig:
    """The config with another top-level thinking format, if one is given."""
    return config if thinking is None else config.model_copy(update={"thinking": checked_format(thinking)})


def checked_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options of a task file that are set. An unknown one raises."""
    for name in options:
        check_choice("file option", name, [*_READING_OPTIONS, *_CHECKER_OPTIONS, *_LAYOUT_OPTIONS])
    return {name: value for name, value in options.items() if value is not None}


def make_job(
    path: str | os.PathLike[str],
    config: EvalConfig,
    backends: Backends,
    columns: Columns,
    sample: float,
    tags: Sequence[str] = (),
    **options: Any,
) -> Job:
    """The job that grades a file's rows. Every row is checked, so a bad one is found before anything is paid for."""
    if not config.judges and any(each.judges for each in config.environments):
        raise InputError("The config's judges belong to its environments. Give a top-level `judge:` to score a file.")
    reading, checking, layout = (
        {name: options[name] for name in names if name in options}
        for names in (_READING_OPTIONS, _CHECKER_OPTIONS, _LAYOUT_OPTIONS)
    )
    rows = read_rows(path, **reading)
    file = ResponseFile(rows, Path(path).name, columns, **layout)
    if file.has_references and config.checker:
        file.rewards = ((BulkAnswerReward if len(rows) >= FEWEST_ROWS else AnswerReward)(**checking),)
    elif checking:
        raise InputError(f"No checker grades {rows.name}, so leave out {' and '.join(checking)}.")
    env = ResponseEnvironment(file, config.build_rewards(None, backends), thinking=config.thinking, tag_columns=tags)
    grouped = env.grouped
    if not env.rewards:
        lack = "has no references" if config.checker else "is scored with `checker: false`,"
        raise InputError(f"{rows.name} {lack} and the config has no judge, so nothing would grade it.")

    groups: dict[str | int, list[int]] = defaultdict(list)
    for index, (question, action) in enumerate(file.checked()):
        # A group is sampled whole, since its members are scored against each other.
        if (grouped or sample != 1) and in_sample(question, "" if grouped else response_key(action), sample):
            groups[question if grouped else index].append(index)
    return _FileJob(env, file.respond, list(groups.values()) if grouped or sample != 1 else Consecutive(len(rows), 1))
