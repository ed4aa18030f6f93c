"""An agent loop that plays an llenvs environment. It needs verl to import."""

import time
import uuid
from collections.abc import Mapping
from functools import cache
from typing import Any

from verl.experimental.agent_loop.agent_loop import AgentLoopBase, AgentLoopOutput
from verl.experimental.agent_loop.tool_parser import ToolParser
from verl.tools.schemas import OpenAIFunctionToolSchema

from llenvs.errors import InputError
from llenvs.integrations.episode_tokens import TokenEpisode, TokenRunner, Tools
from llenvs.integrations.policy import Policy
from llenvs.integrations.rewarder import Rewarder, Row
from llenvs.integrations.verl.reward import can_drop, labels_of, scores_of, shared_rewarder
from llenvs.runtime.bridge import blocking
from llenvs.text import as_python, from_json, to_json
from llenvs.thinking import split_thinking
from llenvs.turns import ToolCall, Turn

_OPTIONS = ("log", "log_sample", "log_max_bytes", "host_timeout", "workers", "thinking")


class EnvironmentLoop(AgentLoopBase):  # type: ignore[misc]
    """Plays one episode of a row that `export_tasks` made. verl builds one for each rollout.

    Args:
        config: A YAML config with `environments`. The other options are those of `compute_score`.
    """

    def __init__(self, *args: Any, config: str | None = None, drop_failed: bool | None = None, **options: Any) -> None:
        super().__init__(*args, **options)
        own = {"workers": self.rollout_config.agent.num_workers} | {k: options[k] for k in _OPTIONS if k in options}
        rewarder = shared_rewarder(config, **own)
        if not rewarder.tasks.environments:
            raise InputError(f"The agent loop has nothing to play. Add `environments:` to {config}.")
        template_options = to_json(dict(self.apply_chat_template_kwargs))
        self._runner, self._stops = _runner(
            rewarder, self.tokenizer, template_options, self.rollout_config.multi_turn.format
        )
        self._drop_failed = can_drop(self.config) if drop_failed is None else drop_failed

    async def run(self, sampling_params: dict[str, Any], **row: Any) -> Any:
        episode, outputs, request = await blocking(lambda: self._start(row)), [], uuid.uuid4().hex
        seconds = {"generate_sequences": 0.0, "tool_calls": 0.0}
        if self._stops and episode.start.observation.tools:
            sampling_params = {**sampling_params, "stop_token_ids": self._stops}
        try:
            while episode.playing:
                room, started = int(episode.limit) - len(episode.context), time.monotonic()
                settings = {**sampling_params, "max_tokens": room}
                output = await self.server_manager.generate(
                    request_id=request, prompt_ids=episode.context, sampling_params=settings
                )
                outputs.append(output)
                seconds["generate_sequences"] += (generated := time.monotonic()) - started
                await self._runner.add_turns([episode], [output.token_ids[:room]], [(output.log_probs or [])[:room]])
                seconds["tool_calls"] += time.monotonic() - generated
        finally:
            await episode.close()
        scores = scores_of(self._runner.rewarder, self._runner.outcome(episode), self._drop_failed)
        # The asynchronous trainers judge a rollout's age by the oldest and the newest weights that wrote it.
        oldest = {key: value for key, value in outputs[0].extra_fields.items() if key == "min_global_steps"}
        return AgentLoopOutput(
            prompt_ids=episode.prompt_ids,
            response_ids=episode.completion_ids,
            response_mask=episode.mask,
            response_logprobs=episode.logprobs if outputs[0].log_probs else None,
            routed_experts=outputs[-1].routed_experts,
            reward_score=scores["score"],
            num_turns=2 * len(outputs),
            metrics=seconds,
            extra_fields={**outputs[-1].extra_fields, **oldest, "reward_extra_info": scores},
        )

    def _start(self, row: dict[str, Any]) -> TokenEpisode:
        messages, info = list(as_python(row["raw_prompt"])), row.get("extra_info") or {}
        state = self._runner.rewarder.task_of(Row("", messages, task_id=info.get("task_id"), columns=info))
        ids, longest = self._runner.prompt_ids(messages, state.observation.tools), self.rollout_config.prompt_length
        if len(ids) > longest:
            raise InputError(
                f"A prompt has {len(ids):,} tokens with its tools, over {longest:,}. Raise data.max_prompt_length."
            )
        limit = min(len(ids) + self.rollout_config.response_length, self.rollout_config.max_model_len or 2**62)
        return TokenEpisode(state.labelled(**labels_of(row, row.get("data_source"))), ids, limit)


@cache
def _runner(rewarder: Rewarder, tokenizer: Any, template_options: str, format: str) -> tuple[TokenRunner, list[int]]:
    """The runner that a worker's rollouts share, and the tokens at which a turn with calls must be stopped."""
    policy = Policy(None, tokenizer, template_options=from_json(template_options.encode()))
    # The environment reads this format itself, and tells the agent of a malformed call, unless decoding drops the tags.
    if format == "hermes" and tokenizer.decode(policy.encode("<tool_call>"), skip_special_tokens=True):
        return TokenRunner(rewarder, policy, None), []
    parser = ToolParser.get_tool_parser(format, tokenizer)

    async def parse(ids: list[int], context: list[int], tools: Tools) -> Turn | None:
        # verl's parsers would also make the calls that a policy only thought about. That of gpt-oss reads channels.
        thinking = "none" if format == "gpt-oss" else "auto"
        split = split_thinking(tokenizer.decode(ids), thinking, tokenizer.decode(context[-32:]))  # type: ignore[arg-type]
        schemas = [_in_verls_form(tool["function"]) for tool in tools]
        try:
            text, calls = await parser.extract_tool_calls(policy.encode(split.answer), schemas)
        except Exception:  # No text of the policy's may end its rollout.
            return None
        text = tokenizer.decode(policy.encode(text or ""), skip_special_tokens=True).strip()
        said, thought = ("", text) if format == "gpt-oss" else (text, split.thinking)
        return Turn.assistant(said, [ToolCall(call.name, call.arguments) for call in calls], thought)

    return TokenRunner(rewarder, policy, parse), parser.stop_token_ids


def _in_verls_form(function: Mapping[str, Any]) -> Any:
    """A tool's schema with one type for each parameter, by which verl's parsers read its value."""
    fields = function["parameters"].get("properties", {})
    types = {name: {"type": field.get("anyOf", [field])[0].get("type", "object")} for name, field in fields.items()}
    return OpenAIFunctionToolSchema(
        type="function", function={**function, "parameters": {"type": "object", "properties": types}}
    )
