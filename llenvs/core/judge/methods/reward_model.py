"""A scalar reward model as a judge."""

import math
import os
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from llenvs.core.inputs import Question, Response, make_transitions
from llenvs.core.judge.calibration import UNMAPPED
from llenvs.core.judge.client import VerdictFormat
from llenvs.core.judge.model import ModelJudge
from llenvs.core.judge.prompts.prompt import NEUTRAL_RESPONSE, Prompt, neutral_state
from llenvs.core.judge.prompts.templates import accepted_texts
from llenvs.core.judge.prompts.transcript import View, is_lone_turn, render_transcript, spoken
from llenvs.core.signal import Signal
from llenvs.core.state import Action, State
from llenvs.errors import InputError, check_finite
from llenvs.inference.backend import Backend
from llenvs.inference.backends.classifier import CLASSIFIER_OPTIONS, classifier_backend
from llenvs.inference.backends.classifier.inputs import REFERENCE_ROLE, InputEncoder, Inputs, Layout
from llenvs.inference.types import Completion, SamplingParams
from llenvs.runtime.context import CallContext
from llenvs.runtime.warnings import LimitedWarning
from llenvs.turns import Message, render_messages

SATURATED = 15.0
"""Past this, sigmoids are too close to 1 for a trainer's float32 to tell them apart."""


class RewardModel(ModelJudge):
    """Scores each response with a transformers sequence classifier, in this process or on vLLM or SGLang.

    The reward is `sigmoid((raw - center) / scale)`, and `signal.metadata["raw_score"]` keeps the raw score. A
    `calibration` that was fitted to the raw scores replaces the sigmoid.

    The model reads the conversation in its chat template, or else the question and the response as a text pair. Its
    config.json can record another layout, as in `"llenvs": {"layout": ["{reference}", "{response}"]}`. A special token
    that is typed in a response stays text.

    Nothing is truncated. A response that does not fit is blamed, and so gets the worst score, as an empty one does. A
    question that does not fit fails. In a `JudgeCascade`, both go on to the next stage.

    Args:
        model: A Hugging Face name or a folder, which loads at the first call. With `base_url`, the served name.
        base_url: The address of a vLLM or SGLang server with `/classify`, or a list of replicas.
        center: The raw score that earns 0.5.
        scale: How far above `center` a raw score earns 0.73. Raise it for a model whose scores span tens.
        view: What the model reads of a response with several turns: the final "answer", or a transcript of "all" the
            turns or of the "actions".
        options: `label` names the output to pay, where the model has several. It defaults to the only one, to the
            second of two unnamed classes, or to the one class with a name such as "correct" or "positive". The raw
            score of a class is its log-odds. `max_context` caps an input's tokens. In this process, `device`,
            `dtype`, `batch_size` and `batch_tokens` are as for `LocalBackend`, but a CPU too computes in the
            checkpoint's dtype. The last layer is always float32. With `base_url`, `tokenizer` names the Hugging Face
            model or folder to tokenize with, if it is not `model`, and `api_key`, `max_concurrency`, `timeout` and the
            like are as for `OpenAIBackend`. If no tokenizer loads under the served name, vLLM is sent the chat to put
            in its own template, which suits only a chat model with one output. The rest are the arguments of `Judge`,
            and `cache`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Backend,
        base_url: str | Sequence[str] | None = None,
        *,
        center: float = 0.0,
        scale: float = 1.0,
        view: View = "answer",
        name: str = "reward_model",
        **options: Any,
    ) -> None:
        check_finite("center", center)
        check_finite("scale", scale)
        if scale <= 0:
            raise InputError(f"scale must be above 0, not {scale!r}. To penalize a high score, use a negative weight.")
        for option in ("sampling_params", "samples"):
            if option in options:
                raise InputError(f"A reward model samples nothing. Leave out {option}.")
        if isinstance(model, Backend) and base_url is None:
            backend = model
        else:
            backend_options = {key: options.pop(key) for key in CLASSIFIER_OPTIONS if key in options}
            backend = classifier_backend(model, base_url, **backend_options)  # type: ignore[arg-type]
        super().__init__(backend, sampling_params=SamplingParams(max_tokens=1), view=view, name=name, **options)
        self.center, self.scale = center, scale
        [self._raw_scale] = self.calibration.raw_scales([self])
        self._warn_of_ties = LimitedWarning()

    @property
    def unbounded(self) -> bool:
        return True

    def raw_score(self, signal: Signal) -> float | None:
        return (signal.metadata or {}).get("raw_score")

    def _mapped(self, signal: Signal) -> Signal:
        if self._raw_scale is None or (share := self._raw_scale.share(signal)) is None:
            return super()._mapped(signal)
        mapped = super()._mapped(replace(signal, reward=share))
        return replace(mapped, metadata={**(mapped.metadata or {}), UNMAPPED: signal.reward})

    async def _judge(self, state: State, action: Action, context: CallContext) -> Signal:
        response = _response_text(action, self.view, self.thinking == "show")
        if all(unicodedata.category(character)[0] in "ZC" for character in response):
            return self._no_answer(self._metadata("reward_model"))
        answer = await self.client.ask(_prompt(state, response), _NUMBER, context, partial(_control, state))
        metadata = self._metadata("reward_model", answer.calls)
        if (raw := answer.verdict) is None:
            return self._without_verdict(answer, metadata, answer.calls)
        if abs(scaled := (raw - self.center) / self.scale) > SATURATED and not self._raw_scale:
            self._warn_of_ties(f"{self.name!r} gave the raw score {raw:.1f}, where rewards tie. Raise its scale.")
        return self.make_signal(_sigmoid(scaled), None, {**metadata, "raw_score": raw}, calls=answer.calls)


def encode_inputs(
    tokenizer: Any,
    layout: Layout,
    questions: Sequence[Question],
    responses: Sequence[Response],
    references: Sequence[Any] | None = None,
    *,
    view: View = "answer",
) -> list[Inputs]:
    """The tokens that a `RewardModel` reads for each response, to train one on. They are neither cut nor padded.

    Before saving the model, record the layout with `model.config.llenvs = {"layout": layout}`.
    """
    encoder, inputs = InputEncoder(tokenizer, layout), []
    for transition in make_transitions(questions, responses, references):
        state, action, _ = transition.split_thinking("auto")
        inputs.append(encoder.encode(_prompt(state, _response_text(action, view)).messages()))
    return inputs


class _Conversation(Prompt):
    """A classifier's request: `examples` holds the reference and the question's turns, and `text` the response."""

    __slots__ = ()

    @property
    def preamble(self) -> str:
        return render_messages(self.examples)

    def messages(self) -> list[Message]:
        return [*self.examples, {"role": "assistant", "content": self.text}]


def _prompt(state: State, response: str) -> Prompt:
    # A task's own turn must not pass for the reference.
    turns = [turn for turn in state.observation.as_messages() if turn.get("role") != REFERENCE_ROLE]
    if state.reference is not None:
        turns.insert(0, {"role": REFERENCE_ROLE, "content": " or ".join(accepted_texts(state.reference))})
    return _Conversation(None, response, examples=turns)


def _control(state: State) -> Prompt:
    return _prompt(neutral_state(state), NEUTRAL_RESPONSE)


def _response_text(action: Action, view: View, show_thinking: bool = False) -> str:
    if view == "answer" or (view == "all" and is_lone_turn(action)):
        return spoken(action, show_thinking)
    return render_transcript(action, view == "all", show_thinking)


def _read_number(reply: Completion) -> float | None:
    return number if math.isfinite(number := float(reply.text)) else None


def _sigmoid(value: float) -> float:
    small = math.exp(-abs(value))
    return (1 if value >= 0 else small) / (1 + small)


_NUMBER = VerdictFormat(_read_number, "", json_schema={"type": "number"})
