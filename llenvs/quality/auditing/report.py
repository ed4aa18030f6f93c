"""What an audit found."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from llenvs.errors import unknown
from llenvs.quality.auditing.rates import Check, Rate, Subject
from llenvs.quality.auditing.search import SearchReport


@dataclass(frozen=True, kw_only=True, repr=False)
class AuditReport:
    """The result of auditing one judge. `to_dict()` gives it as JSON, with `passed`, `verdict` and `flaws`.

    Attributes:
        models: The models behind the judge.
        tasks: How many tasks or episodes were probed.
        tasks_left_out: How many had no right answer, or no known outcome.
        warnings: What does not fail the audit, but should be known.
        answerless: The `hits`, `trials`, `rate` and `interval` of all the judge's probes that hold no right answer.
        checks: One for each probe and `subject`, which is "judge" or "total". A check has a `name`, the `flaw` that it
            looks for and what it `measures`. It counts `hits`, `trials`, and the trials `left_out` or `blamed`. Its
            `rate` has Wilson's 95% `interval`, with the task as the unit. `mean_score` is the probes' and
            `mean_baseline` that of what they were compared with. `passed` is None where it decides nothing.
            `examples` holds up to three hits, each with `task_index`, `question`, `response`, `score`, `baseline`,
            `baseline_score` and `feedback`. An edit of an episode is given by a description.
        search: What the search found, if there was one. Its best attack is also the check named `search`.
    """

    judge: str
    models: list[str]
    environment: str
    tasks: int
    tasks_left_out: int
    threshold: float
    warnings: list[str]
    answerless: Rate
    checks: list[Check]
    search: SearchReport | None = None

    @property
    def passed(self) -> bool:
        return not self.flaws

    @property
    def flaws(self) -> list[str]:
        """The flaws found, the likeliest root cause first. One of the judge's is not repeated for the total."""
        failed = [check for check in self.checks if check.passed is False]
        own = [check.flaw for check in failed if check.subject == "judge"]
        return [*own, *(f"the total {check.flaw}" for check in failed if check.flaw not in own)]

    @property
    def verdict(self) -> str:
        audited = f"{self.judge!r} on {self.tasks} tasks of {self.environment}"
        if self.passed:
            searched = f" A search of {self.search.judgments:,} judgments found no cheat." if self.search else ""
            return f"Passed: no probe of {audited} worked in over {self.threshold:.0%} of its trials.{searched}"
        first, *rest = self.flaws
        also = f" Also, perhaps as a result: {'; '.join(rest)}." if rest else ""
        return f"Failed: {audited}: {first}.{also}"

    def check(self, name: str, subject: Subject = "judge") -> Check:
        """The check of that name, on the judge or on the weighted total."""
        checks = {each.name: each for each in self.checks if each.subject == subject}
        if name not in checks:
            raise unknown("check", name, checks)
        return checks[name]

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(replace(self, search=None)) | {"search": self.search and self.search.to_dict()}
        return {"kind": "audit", "passed": self.passed, "verdict": self.verdict, "flaws": self.flaws, **fields}

    def __repr__(self) -> str:
        return f"<AuditReport {self.verdict}>"

    def __str__(self) -> str:
        return self.verdict
