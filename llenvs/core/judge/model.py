"""The base of the judges that call a model themselves."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from llenvs.core.judge.base import Judge, usage_metadata
from llenvs.core.judge.client import Answer, Fault, VerdictClient
from llenvs.core.judge.prompts.transcript import View, is_lone_turn, render_response
from llenvs.core.judge.sampling import average, params_for_samples
from llenvs.core.signal import Signal
from llenvs.core.state import Action, Transition
from llenvs.errors import check_choice, check_count, set_by_init
from llenvs.inference.backend import Backend
from llenvs.inference.cache import CacheSetting
from llenvs.inference.types import SamplingParams
from llenvs.runtime.bridge import gather
from llenvs.runtime.context import CallContext
from llenvs.store import CallRecord


@set_by_init("backend", "client", "samples", "view")
class ModelJudge(Judge):
    """A judge that asks one model, through `client`.

    The response stands between `<candidate_response>` tags that it cannot close. Look-alike verdicts, chat control
    tokens and closing thinking tags in it gain spaces, as in `[ [10] ]`, while code such as `x[[1]]` is unchanged. Each
    turn stands between tags that no text can write. If a transcript overflows the judge's context, the middles of the
    longest tool results are cut, with a note, and every call is kept.

    A signal's metadata names the `model` and the `template`, and lists the `calls`. `prompt_tokens`,
    `completion_tokens`, `cost` and `latency` are totals over those, unusable replies included, and `cached` says
    whether every reply was replayed. `skipped` says why no call was needed.

    Args:
        samples: How many verdicts to sample, concurrently, and average. Each is paid for and cached apart, and a
            temperature of 0 becomes 1. A sample that blames the response counts as the worst score, and the row fails
            if over half of the samples do. `metadata["samples"]` lists their rewards, and the feedback is that of the
            sample nearest to the mean. `scoring="expected"` already averages over all verdicts in one call.
        cache: Replaces the backend's.
        view: What the judge sees of a response with several turns: "all" of them, the "actions" (tool calls, their
            results and the user's turns, without the agent's prose), or the final "answer".
        options: The arguments of `Judge`, such as `name`, `weight` and `log`.
    """

    examples: Sequence[Mapping[str, Any]] = ()
    """Its few-shot examples, which `calibrate` leaves out of its figures."""

    def __init__(
        self,
        backend: Backend,
        *,
        sampling_params: SamplingParams | None = None,
        samples: int = 1,
        cache: CacheSetting | None = None,
        view: View = "all",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        check_choice("view", view, get_args(View))
        self.samples = check_count("samples", samples)
        if self.samples > 1 and isinstance(sampling_params, SamplingParams | None):
            sampling_params = params_for_samples(sampling_params or SamplingParams())
        self.client = VerdictClient(backend, sampling_params, cache)
        self.backend, self.sampling_params, self.view = backend, self.client.params, view

    def backends(self) -> Sequence[Backend]:
        return [self.backend]

    async def _judge_samples(self, transitions: Sequence[Transition], context: CallContext) -> list[Signal]:
        if self.samples == 1:
            return await self._judge_batch(transitions, context)
        contexts = [context._replace(sample=number) for number in range(self.samples)]
        columns = await gather(*(self._judge_batch(transitions, each) for each in contexts))
        return [self._average(row) for row in zip(*columns, strict=True)]

    def _average(self, samples: Sequence[Signal]) -> Signal:
        return average(samples, self.score_bounds)

    def _render(self, action: Action) -> str:
        """The response as this judge sees it, ready to be fenced."""
        return render_response(action, self.view, self.thinking == "show")

    def _unanswered(self, action: Action) -> Signal | None:
        """The worst score if the judge would see nothing, which could otherwise win a tie by its position."""
        is_text = self.view == "answer" or is_lone_turn(action)
        return self._no_answer({}) if is_text and not self._render(action).strip() else None

    def _no_answer(self, metadata: dict[str, Any]) -> Signal:
        return self.worst_signal("The response gives no answer.", {**metadata, "skipped": "no answer"})

    def _metadata(self, template: str, calls: Sequence[CallRecord] = ()) -> dict[str, Any]:
        return {"model": self.backend.model, "template": template, **usage_metadata(calls)}

    def _without_verdict(self, answer: Answer[Any], metadata: dict[str, Any], calls: Sequence[CallRecord]) -> Signal:
        error = answer.error or "No verdict."
        if answer.fault is Fault.RESPONSE:
            return self.worst_signal(error, metadata, blamed=True, error=error, calls=calls)
        return self._failed(error, metadata, fatal=answer.fault is Fault.FATAL, calls=calls)
