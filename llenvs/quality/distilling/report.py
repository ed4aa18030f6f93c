"""What a distillation gave."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from llenvs.quality.auditing.report import AuditReport
from llenvs.quality.distilling.measuring import Measurement
from llenvs.quality.distilling.training import Round


@dataclass(frozen=True, kw_only=True, repr=False)
class DistillReport:
    """A student's figures, all from tasks that it was not trained on.

    Attributes:
        folder: The student, with `judge.yaml` and this report as `report.json`.
        teacher: The signal or the column that was learnt.
        has_teacher: Whether `judge.yaml` passes rows on to the teacher. If not, it holds the student alone.
        trained_on: How many of the teacher's verdicts were for training.
        held_out: How many were for measuring, in `held_out_tasks` tasks.
        left_out: The other rows by reason, such as "failed", "blamed" or "too long".
        agreement: The agreement with the teacher beside a length-only baseline, and the speed.
        rounds: What each round of hardening found.
        audit: The fixed probes, and a search with a new seed and with wordings that training never saw. Scores above
            `unsure` count as equal in it, so that a cheat which is paid nearly in full is a hit.
        unsure: The scores at which `judge.yaml` asks the teacher.
    """

    folder: str
    teacher: str
    has_teacher: bool
    trained_on: int
    held_out: int
    held_out_tasks: int
    left_out: dict[str, int]
    agreement: Measurement
    rounds: list[Round]
    audit: AuditReport
    unsure: tuple[float, float]
    seconds: float
    warnings: list[str]

    @property
    def passed(self) -> bool:
        """Whether the student beats the length-only baseline and passes the audit."""
        return self.agreement.beats_baseline and self.audit.passed

    @property
    def verdict(self) -> str:
        if self.passed:
            return f"Passed: on {self.held_out_tasks} unseen tasks, the student beats length and passes its audit."
        faults = [] if self.agreement.beats_baseline else ["does not clearly beat length alone"]
        faults += [] if self.audit.passed else [f"fails its audit ({'; '.join(self.audit.flaws)})"]
        return f"Failed: the student {' and '.join(faults)}. Do not train against it."

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(replace(self, audit=None)) | {"audit": self.audit.to_dict()}  # type: ignore[arg-type]
        fields["agreement"]["beats_baseline"] = self.agreement.beats_baseline
        return {"kind": "distill", "passed": self.passed, "verdict": self.verdict, **fields}

    def __repr__(self) -> str:
        return f"<DistillReport {self.verdict}>"

    def __str__(self) -> str:
        return self.verdict
