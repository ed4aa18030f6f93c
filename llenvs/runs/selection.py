"""Using a judge at inference time, to choose among a policy's responses to one question."""

import inspect
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from llenvs.core.adapted import RewardLike
from llenvs.core.environment import Environment, StepResult
from llenvs.core.failures import JudgeFailureError
from llenvs.core.inputs import Question, make_transitions
from llenvs.core.log import LogSetting
from llenvs.core.reward import fault_of_every_task
from llenvs.core.scoring import check_rewards
from llenvs.core.signal import SignalBundle
from llenvs.core.state import Action, State
from llenvs.core.tasks import Task, TaskEnvironment
from llenvs.errors import InputError, check_choice, check_count
from llenvs.files import find_column
from llenvs.inference import Backend, SamplingParams
from llenvs.inference.errors import BackendError, FatalError
from llenvs.inference.types import checked_params
from llenvs.runs.episodes import Policy
from llenvs.runtime.bridge import run_sync
from llenvs.thinking import ThinkingFormat
from llenvs.wrappers import IterativeEnvironment

Judges: TypeAlias = RewardLike | Sequence[RewardLike]


@dataclass(frozen=True)
class Choice:
    """A response with its signals. On the chosen one, `candidates` holds them all, in the order they were made."""

    action: Action
    signals: SignalBundle
    candidates: Sequence["Choice"] = field(default=(), repr=False)

    @property
    def text(self) -> str:
        """The response, without its thinking."""
        return self.action.text

    @property
    def score(self) -> float | None:
        """The weighted total, or None if a judge failed."""
        return self.signals.score

    @property
    def sound(self) -> bool:
        """It has a verdict, and was neither vetoed nor blamed. The chosen one is unsound only if all were."""
        return self.score is not None and not (self.signals.vetoed or self.signals.blamed)


def best_of_n(policy: Backend, question: Question, judge: Judges, n: int = 4, **options: Any) -> Choice:
    """Sample `n` responses, and return the best one. `options` are those of `abest_of_n`."""
    _check_options(options, abest_of_n)
    return run_sync(abest_of_n(policy, question, judge, n, **options))


def refine(policy: Backend, question: Question, judge: Judges, max_turns: int = 3, **options: Any) -> Choice:
    """Let the policy revise its response after each critique, and return the best draft. See `arefine`."""
    return run_sync(arefine(policy, question, judge, max_turns, **options))


async def abest_of_n(
    policy: Backend,
    question: Question,
    judge: Judges,
    n: int = 4,
    *,
    reference: Any = None,
    row: Mapping[str, Any] | None = None,
    sampling_params: SamplingParams = SamplingParams(temperature=1.0),
    thinking: ThinkingFormat = "auto",
    log: LogSetting = None,
) -> Choice:
    """Sample `n` responses at once, score them as one group, and return the best.

    The result has `text`, `score`, `signals`, `sound` and, for every response, `candidates`. A response that was vetoed
    or blamed, or whose judge failed, is not `sound` and never wins over one that is. Ties go to a response that was not
    cut off, and then to the earliest. A failed call of the policy is skipped unless it leaves no response. A fatal
    error such as a bad key is raised.

    Args:
        question: Text or chat messages.
        judge: A reward or a list of them, which may hold vetoes.
        reference: Shown to the judge alone.
        row: The question's columns, for a template or a rubric that names some. They too are hidden from the policy.
            As in a file of tasks, one with a usual name such as `answer` is the reference, unless that is given.
        sampling_params: The policy's.
    """
    _check_policy(policy, sampling_params)
    if check_count("n", n) > 1 and sampling_params.temperature == 0:
        raise InputError("At temperature 0 the responses would be copies. Set a temperature above 0, such as 1.")
    env = _environment(question, reference, row, judge, thinking, log)
    states = [_first_state(env, sample) for sample in range(n)]
    return _best([choice for choice, _ in await _play(policy, sampling_params, env, states)])


async def arefine(
    policy: Backend,
    question: Question,
    judge: Judges,
    max_turns: int = 3,
    *,
    reference: Any = None,
    row: Mapping[str, Any] | None = None,
    sampling_params: SamplingParams = SamplingParams(),
    thinking: ThinkingFormat = "auto",
    log: LogSetting = None,
    **options: Any,
) -> Choice:
    """Play one episode of an `IterativeEnvironment`, with these `options`, and return its best draft.

    It also stops at the highest total that the rewards' bounds allow. Other arguments are as for `abest_of_n`.
    """
    _check_options(options, arefine, IterativeEnvironment)
    _check_policy(policy, sampling_params)
    env = IterativeEnvironment(_environment(question, reference, row, judge, thinking, log), max_turns, **options)
    weighted = [(each.weight, each.bounds or (-float("inf"), float("inf"))) for each in env.rewards if each.weight]
    highest = sum(max(weight * low, weight * high) for weight, (low, high) in weighted)
    state, drafts = _first_state(env, 0), list[Choice]()
    while not state.metadata["done"]:
        try:
            ((draft, result),) = await _play(policy, sampling_params, env, [state])
        except BackendError as error:
            if not drafts or isinstance(error, FatalError):
                raise
            break
        drafts.append(draft)
        if draft.sound and draft.signals.total >= highest:
            break
        state = result.next_state
    return _best(drafts)


def _check_options(options: Mapping[str, Any], *takers: Callable[..., Any]) -> None:
    known = {name for each in takers for name in inspect.signature(each).parameters} - {"inner", "options"}
    for name, value in options.items():
        if name in inspect.signature(SamplingParams).parameters:
            raise InputError(f"{name} is a sampling parameter. Give sampling_params=SamplingParams({name}={value!r}).")
        check_choice("option", name, known)


def _check_policy(policy: Backend, params: SamplingParams) -> None:
    if not isinstance(policy, Backend):
        raise InputError(f"The policy must be a backend, such as OpenAIBackend(model), not {policy!r:.60}.")
    checked_params(params)


class _OneTask(list[Task]):
    name, rewards = "question", ()


def _environment(
    question: Question,
    reference: Any,
    row: Mapping[str, Any] | None,
    judge: Judges,
    thinking: ThinkingFormat,
    log: LogSetting,
) -> Environment:
    if not isinstance(row, Mapping | None):
        raise InputError(f"row must be a mapping of columns, not {row!r:.60}.")
    if reference is None and row and (column := find_column(map(str, row), "reference", required=False)):
        reference = row[column]
    ((state, _, _),) = make_transitions([question], [""], [reference], [row or {}])
    given: Any = judge if isinstance(judge, list | tuple) else [judge]
    if fault := fault_of_every_task(rewards := check_rewards(given), [state]):
        raise InputError(f"The question cannot be judged. Give its columns as row={{...}}. {fault}")
    env = TaskEnvironment(_OneTask([Task(state.observation, state.hidden)]), rewards, log, thinking)
    if not env.has_reward(state):
        raise InputError("No reward applies to the question. Give a judge, or the reference that a checker needs.")
    return env


def _first_state(env: Environment, sample: int) -> State:
    return env.reset()[0].labelled(sample=sample, episode=uuid.uuid4().hex)


async def _play(
    policy: Backend, params: SamplingParams, env: Environment, states: Sequence[State]
) -> list[tuple[Choice, StepResult]]:
    """One turn in each state. Those in which the policy gave no reply are left out, unless that is all of them."""
    replies = await Policy(policy, params)(states)
    failures = [reply.failure for reply in replies if reply.failure is not None]
    if fatal := next((each for each in failures if each.fatal), None):
        raise FatalError(f"The policy cannot go on. {fatal.error}")
    if len(failures) == len(replies):
        raise BackendError(f"The policy gave no response. {failures[0].error}")
    states = [state for state, reply in zip(states, replies, strict=True) if reply.failure is None]
    prompt = states[0].observation.prompt
    actions = [reply.action.split_thinking(env.thinking, prompt) for reply in replies if reply.failure is None]
    results = await env.astep_batch(states, actions)
    if broken := next((each for result in results for each in result.rewards if each.fatal_error), None):
        raise JudgeFailureError(f"{broken.name!r} cannot go on. {broken.fatal_error}")
    return [(Choice(r.graded or action, r.rewards), r) for action, r in zip(actions, results, strict=True)]


def _best(candidates: Sequence[Choice]) -> Choice:
    """The highest sound total. Ties go to a response that was not cut off, and then to the earliest."""

    def rank(each: Choice) -> tuple[bool, bool, bool, float, bool]:
        signals, cut_off = each.signals, each.action.truncated or each.action.unfinished
        return each.sound, not signals.vetoed, not signals.blamed, each.score or 0.0, not cut_off

    return replace(max(candidates, key=rank), candidates=tuple(candidates))
