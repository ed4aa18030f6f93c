"""The reward for code that passes its task's tests."""

from collections.abc import Mapping
from typing import Any

from llenvs.code.bubblewrap import Bubblewrap
from llenvs.code.extraction import find_code
from llenvs.code.rows import Pair, Tests, read_tests
from llenvs.code.running import Results, run_pairs, run_suite
from llenvs.code.sandbox import Limits, Sandbox, SandboxError
from llenvs.code.suites import build_suite
from llenvs.core.reward import Reward
from llenvs.core.signal import Signal
from llenvs.core.state import Action, State
from llenvs.errors import InputError, check_choice, check_count, check_finite

MOST_CHARACTERS = 200_000
"""Longer code is not run."""


class CodeReward(Reward):
    """Runs the code in a response against the tests in its task's row, and pays 1 if all pass.

    The feedback gives the number that passed, any error in loading the code, any limit exceeded, and the first visible
    test that failed. The metadata has `passed`, `total`, `limit`, and in `tests` each test's outcome: `passed`,
    `failed` or `unfinished`.

    A row with no tests is `not_applicable`. A row fails only if its sandbox will not start or its tests are broken, and
    both are known before any of the solution runs. Tests are broken if they assert nothing or a tuple, if they use a
    module that the sandbox lacks, if a test function is never called or needs a pytest fixture, or if a column for
    tests holds something else.

    Args:
        sandbox: Where the code runs. By default a `Bubblewrap`, which raises `SandboxError` if it cannot work here.
        partial: Pay the share of the tests that pass. That includes visible ones, whose answers the agent can copy.
        visible: How many of each task's first tests the feedback may quote, or True for all. By default those that the
            row marks in `public_tests` or in `visible_tests`, which may be a count, or else the assert that an MBPP
            prompt shows.
        limits: A `Limits`, or some of its fields. A solution that exceeds one earns 0, also with `partial`.
    """

    bounds = (0.0, 1.0)
    public_feedback = True
    can_solve = True

    def __init__(
        self,
        sandbox: Sandbox | None = None,
        *,
        partial: bool = False,
        visible: int | bool | None = None,
        limits: Limits | Mapping[str, Any] | None = None,
        name: str = "code",
        weight: float = 1.0,
    ) -> None:
        check_finite("weight", weight)
        if not isinstance(partial, bool):
            raise InputError(f"partial must be true or false, not {partial!r}.")
        if not isinstance(visible, bool | None):
            check_count("visible", visible, 0)
        self.name, self.weight, self.partial, self.visible = name, weight, partial, visible
        self.limits, self.sandbox = as_limits(limits), as_sandbox(sandbox)

    def applies_to(self, state: State) -> bool:
        tests = read_tests(state.row)
        return bool(tests.cases or tests.unread)

    async def acompute(self, state: State, action: Action, next_state: State) -> Signal:
        try:
            tests = read_tests(state.row)
            if tests.unread:
                raise InputError(
                    f"The task's tests in {tests.unread!r} cannot be read. "
                    'Give a list of asserts or of {"input": ..., "output": ...}, or in visible_tests a count.'
                )
            if not tests.cases:
                return self.make_signal(None)
            answer = action.split_thinking(self.thinking_format, state.observation.prompt).text
            results = await self._run(state.row, tests, answer)
        except (SandboxError, InputError) as error:
            return self.make_signal(self.default_score, failed=True, error=str(error))
        passed = sum(outcome.passed for outcome in results.outcomes)
        share = 0.0 if results.limit else passed / results.total
        outcomes = ["passed" if outcome.passed else "failed" for outcome in results.outcomes]
        metadata = {
            "passed": passed,
            "total": results.total,
            "tests": outcomes + ["unfinished"] * (results.total - len(outcomes)),
            "limit": results.limit,
        }
        feedback = self._feedback(results, self._count_visible(state, tests, results.total))
        return self.make_signal(share if self.partial else float(share == 1), feedback, metadata, public=True)

    async def _run(self, row: Mapping[str, Any], tests: Tests, answer: str) -> Results:
        pairs = [case for case in tests.cases if isinstance(case, Pair) and case.function is None]
        suite = None if len(pairs) == len(tests.cases) else build_suite(row, tests.cases)
        code = find_code(answer, suite.names if suite else ())
        if not code.strip() or len(code) > MOST_CHARACTERS:
            problem = f"It is over {MOST_CHARACTERS:,} characters long." if code.strip() else "The response has none."
            return Results(len(suite.tests if suite else pairs), [], error=problem)
        if suite is None:
            return await run_pairs(self.sandbox, self.limits, pairs, code)
        return await run_suite(self.sandbox, self.limits, suite, code)

    def _count_visible(self, state: State, tests: Tests, total: int) -> int:
        if self.visible is not None:
            return total if self.visible is True else self.visible
        if tests.visible is not None:
            return tests.visible
        return int(tests.example is not None and tests.example in state.observation.question)

    def _feedback(self, results: Results, visible: int) -> str:
        """The count, and the first visible failure.

        Visible tests run first, so that a solution cannot carry what it saw of a hidden one into their errors.
        """
        if results.error and not results.limit:
            return f"The code could not be run. {results.error}"
        parts = [f"{sum(outcome.passed for outcome in results.outcomes)} of {results.total} tests passed."]
        if results.limit:
            parts.insert(0, f"The solution exceeded {self.limits.describe(results.limit)}, so it earns nothing.")
        if failure := next((outcome for outcome in results.outcomes[:visible] if not outcome.passed), None):
            parts += ["This one failed:", failure.case, failure.error]
        return "\n".join(parts)


def as_limits(given: Limits | Mapping[str, Any] | None) -> Limits:
    if given is None or isinstance(given, Limits):
        return given or Limits()
    if not isinstance(given, Mapping):
        raise InputError(f'limits must be a Limits or a mapping, such as {{"seconds": 5}}, not {given!r}.')
    for name in given:
        check_choice("limit", name, Limits.__annotations__)
    return Limits(**given)


def as_sandbox(given: Sandbox | None) -> Sandbox:
    if given is None:
        return Bubblewrap()
    if isinstance(given, type) or not isinstance(given, Sandbox):
        raise InputError(f"sandbox must be an object with an async `run`, such as Bubblewrap(), not {given!r:.60}.")
    return given
