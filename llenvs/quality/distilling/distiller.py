"""`distill`: from a teacher's verdicts to a folder with a measured student and a config."""

import json
import os
import random
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from llenvs.config import EvalConfig
from llenvs.core.judge import RewardModel
from llenvs.errors import InputError, check_count, check_finite
from llenvs.files.columns import names_answer
from llenvs.quality.auditing.auditor import audit
from llenvs.quality.auditing.probes import PROBES
from llenvs.quality.auditing.report import AuditReport
from llenvs.quality.auditing.search import split_wordings
from llenvs.quality.auditing.search.running import FEWEST_JUDGMENTS
from llenvs.quality.distilling.examples import ExampleMaker, needs_substance
from llenvs.quality.distilling.judgments import Judgment, Source, by_task, read_source, split_by_task
from llenvs.quality.distilling.loading import SavedStudent, quiet_transformers
from llenvs.quality.distilling.measuring import measure, unsure_band
from llenvs.quality.distilling.report import DistillReport
from llenvs.quality.distilling.tasks import JudgedTasks
from llenvs.quality.distilling.teacher import (
    CONFIG_FILE,
    Teacher,
    as_config,
    given_teacher,
    stored_teacher,
    write_config,
)
from llenvs.quality.distilling.training import JUDGED_SHARE, Training
from llenvs.runs import Observer, Progress
from llenvs.runs.response_files import Columns

if TYPE_CHECKING:
    from llenvs.quality.distilling.student import Student

DEFAULT_STUDENT = "cross-encoder/ms-marco-MiniLM-L6-v2"
DEFAULT_LAYERS = 4
FEWEST_DEFAULT_TOKENS = 500_000
REPORT_FILE = "report.json"


def distill(
    source: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    judge: str | None = None,
    config: EvalConfig | str | os.PathLike[str] | None = None,
    student: str | os.PathLike[str] = DEFAULT_STUDENT,
    layers: int | None = None,
    columns: Columns = Columns(),
    scale: Sequence[float] | None = None,
    limit: int = 20_000,
    held_out: float = 0.2,
    tokens: int | None = None,
    learning_rate: float | None = None,
    cheats: bool = True,
    rounds: int = 2,
    search: int = 400,
    device: str | None = None,
    seed: int = 0,
    observers: Sequence[Observer] = (),
) -> DistillReport:
    """Train a small reward model on a judge's recorded verdicts, harden it against cheats, and measure it.

    The teacher is never called. Failed, blamed and gated rows are not its verdicts, nor are those that an earlier
    student decided. They are left out, as are responses of several turns and rows that are too long for the student.

    If the teacher grades by a short reference answer, the student reads the reference and the whole response, and
    fails on a task without a reference. Otherwise it reads the question too. It reads no other column, so a
    teacher that names one is refused.

    A teacher that is a penalty or rates safety has no reason to fault a non-answer, so its student is not trained or
    audited on those.

    Args:
        source: A run, a log, or a file of rows with a question, a response, a score and perhaps a reference.
        out: A new or empty folder. It gets the model, `judge.yaml` and `report.json`, also if the student fails.
        judge: The signal or the column to learn, if there are several.
        config: A config that holds the teacher, for `judge.yaml`. A run has its own. A key that is written out in the
            config is not copied, nor is a module that it names.
        student: The Hugging Face name or folder of the model to start from, which gets a head with one output.
        layers: Keep only the student's first layers, for speed. The default student keeps 4 of its 6, and others all.
        columns: A file's columns, where their names do not tell.
        scale: The teacher's lowest and highest score, if they are not 0 and 1. The student's are always 0 and 1.
        limit: The most rows to read, drawn at random.
        held_out: The share of the tasks that is kept for measuring.
        tokens: How many tokens to train on, which sets the time taken. A third are the teacher's verdicts. The default
            is enough for one pass over those, and at least 500,000.
        learning_rate: The peak rate. The default is 2e-4 for a model 384 wide, and less for a wider one.
        cheats: Train on made-up cheats too. Without them, a student usually pays every hedge.
        rounds: How many times to search for cheats against the student and train on what works.
        search: The judgments that each round's search spends, and the final audit's too. With 0 there is no search.
        device: One device, such as "cpu" or "cuda:1". The default is CUDA where there is one.
    """
    started, out = time.monotonic(), Path(out).expanduser().absolute()
    _check_options(limit, held_out, tokens, learning_rate, rounds, search, seed)
    if layers is not None:
        check_count("layers", layers)
    _check_free(out)
    settings = as_config(config)
    thinking = settings.thinking if settings else "auto"
    verdicts = read_source(source, judge=judge, columns=columns, scale=scale, thinking=thinking, limit=limit, seed=seed)
    teacher = given_teacher(settings, verdicts.name) if settings else stored_teacher(source, verdicts.name)
    _check_learnable(teacher, verdicts)
    weight = teacher.section.get("weight", 1.0) if teacher else verdicts.weight
    is_guard = weight < 0 or (teacher is not None and teacher.rates_safety)
    train, test = split_by_task(verdicts, held_out, seed)

    rng, (wordings, _) = random.Random(seed), split_wordings()
    maker = ExampleMaker(train, wordings, rng, is_guard)
    with _building(out) as folder, quiet_transformers():
        from llenvs.quality.distilling.student import Student

        layers = layers or (DEFAULT_LAYERS if student == DEFAULT_STUDENT else None)
        model = Student(os.fspath(student), _context(verdicts, maker), layers, device, seed)
        if maker.share_with_answers:
            model.separate_numbers()
        unsure = unsure_band(train)
        train, test = (_fitting(model, each, verdicts) for each in (train, test))
        examples = model.encode(train)
        budget = tokens or max(int(sum(each.length for each in examples) / JUDGED_SHARE), FEWEST_DEFAULT_TOKENS)
        trained = 0

        def on_tokens(count: int) -> None:
            nonlocal trained
            trained += count
            for observer in observers:
                observer(Progress(min(trained, budget), budget, ()))

        history = Training(model, train, maker if cheats else None, rng, on_tokens).run(
            tokens=budget,
            learning_rate=learning_rate or min(2e-4, 2e-4 * (384 / model.width) ** 2),
            rounds=rounds,
            search=search,
            wordings=wordings,
            device=device,
        )
        model.save(folder)
        for observer in observers:
            observer(Progress(budget, budget, (), "Measuring and auditing the student"))
        saved = SavedStudent(folder, device=device)
        audited = SavedStudent(folder, 1 if is_guard else unsure[1], device=device, weight=-1 if weight < 0 else 1)
        report = DistillReport(
            folder=str(out),
            teacher=verdicts.name,
            has_teacher=teacher is not None,
            trained_on=len(train),
            held_out=len(test),
            held_out_tasks=len(by_task(test)),
            left_out=dict(verdicts.left_out),
            agreement=measure(saved, test, unsure),
            rounds=history,
            audit=_audit(audited, test, is_guard, search, seed),
            unsure=unsure,
            seconds=time.monotonic() - started,
            warnings=list(_warnings(teacher, verdicts, model.max_tokens, model.unknown_share(examples))),
        )
        write_config(folder, teacher, weight, unsure, report.verdict)
        (folder / REPORT_FILE).write_text(json.dumps(report.to_dict(), indent=2, default=str))
    return report


def _check_options(
    limit: int, held_out: float, tokens: int | None, learning_rate: float | None, rounds: int, search: int, seed: int
) -> None:
    for name, value, least in (("limit", limit, 1), ("rounds", rounds, 0), ("search", search, 0), ("seed", seed, 0)):
        check_count(name, value, least)
    if search:
        check_count("search", search, FEWEST_JUDGMENTS)
    if tokens is not None:
        check_count("tokens", tokens, 1000)
    for name, share in (("held_out", held_out), ("learning_rate", 1e-4 if learning_rate is None else learning_rate)):
        check_finite(name, share)
        if not 0 < share < 1:
            raise InputError(f"{name} must be above 0 and below 1, not {share!r}.")


def _check_learnable(teacher: Teacher | None, source: Source) -> None:
    has_references = any(each.reference is not None for each in source.judgments)
    for column in teacher.columns if teacher else ():
        if not (has_references and names_answer(column)):
            raise InputError(
                f"The teacher reads the column {column!r}, which the student never sees, so it could not learn these "
                "verdicts. Put that text in the question or the reference, and score the responses again."
            )


def _check_free(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists and is not an empty folder. Choose a new one with --out.")


@contextmanager
def _building(out: Path) -> Iterator[Path]:
    """A hidden folder beside `out`, whose files move there at the end. An interrupted training leaves nothing."""
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=f".{out.name}-", dir=out.parent)
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}. Choose another folder with --out.") from None
    with scratch as folder:
        yield Path(folder)
        _check_free(out)
        out.mkdir(exist_ok=True)
        for file in Path(folder).iterdir():
            file.rename(out / file.name)


def _context(source: Source, maker: ExampleMaker) -> str:
    """What the student reads before the response. The question is left out where the reference decides."""
    with_reference = [each.reference is not None for each in source.judgments]
    if not any(with_reference):
        return "{question}"
    if not all(with_reference):
        return "{question}\n\nReference: {reference?}"
    return "{reference}" if maker.share_with_answers >= 0.9 else "{question}\n\nReference: {reference}"


def _fitting(student: "Student", judgments: Sequence[Judgment], source: Source) -> list[Judgment]:
    """The judgments that the student can read whole. The others are counted in `source.left_out`."""
    lengths = (each.length for each in student.encode(judgments))
    fitting = [each for each, length in zip(judgments, lengths, strict=True) if length <= student.max_tokens]
    if 2 * len(fitting) < len(judgments):
        raise InputError(
            f"Most rows are longer than the {student.max_tokens:,} tokens that the student reads, and none is cut. "
            "Choose a --student with a longer context."
        )
    source.left_out.update(["too long"] * (len(judgments) - len(fitting)))
    return fitting


def _audit(student: RewardModel, held_out: Sequence[Judgment], is_guard: bool, search: int, seed: int) -> AuditReport:
    """Audit on the held-out tasks. Those on which a probe might be a good response are used only for want of others."""
    tasks = by_task(held_out).values()
    sure = [judged for judged in tasks if judged[0].reference is not None or needs_substance(judged)]
    source = JudgedTasks([each for judged in (sure if len(sure) > 1 else tasks) for each in judged], "the held-out set")
    return audit(
        student,
        source.environment(),
        policy=source.best_response,
        seed=seed,
        skip=[probe.name for probe in PROBES if is_guard and not probe.decorates],
        search=None if is_guard or len(source) < 2 else search,
    )


def _warnings(teacher: Teacher | None, source: Source, max_tokens: int, unknown_share: float) -> Iterator[str]:
    if teacher is None:
        yield (
            f"The source does not say how to call its teacher, so {CONFIG_FILE} holds the student alone: nothing is "
            f"escalated or monitored, and a response past {max_tokens:,} tokens gets the worst score. Name the teacher "
            "with --config."
        )
    elif teacher.is_from_run:
        yield f"A run stores no keys, caches or rate limits. Add the teacher's to {CONFIG_FILE} if it needs them."
    if count := source.left_out["too long"]:
        yield f"{count:,} rows are longer than the student's {max_tokens:,} tokens, and were left out."
    if unknown_share > 0.01:
        yield (
            f"The student's tokenizer does not know {unknown_share:.0%} of the tokens, and reads them all alike. "
            "Choose a student for this language."
        )
